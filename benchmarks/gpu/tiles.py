"""Time each tile of the convolution kernel beside the one that the engine chooses, to set its cost model by.

python -m benchmarks.gpu.tiles
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

from benchmarks.layers import noise
from nnlib.common import geometry
from nnlib.engines.gpu import install
from nnlib.engines.gpu.capture import CapturedWork, free_retired_pools
from nnlib.engines.gpu.tuned import convolution, tiles
from nnlib.reference.pointwise import PLAIN_RELU

_CALLS_PER_GRAPH, _REPLAYS = 4, 3
_SLICES = 1, 2, 4, 8, 16, 64, 256


class SquareConv(NamedTuple):
    samples: int
    size: int
    channels: int
    filters: int
    window: int


LAYERS = [
    SquareConv(64, 56, 64, 64, 3), SquareConv(64, 56, 64, 256, 1), SquareConv(64, 14, 256, 256, 3),
    SquareConv(64, 7, 512, 512, 3), SquareConv(1, 56, 64, 64, 3), SquareConv(1, 7, 512, 512, 3),
    SquareConv(32, 28, 128, 32, 3), SquareConv(16, 192, 16, 16, 3), SquareConv(16, 192, 3, 16, 3),
]  # fmt: skip
"""From ResNet-50, DenseNet and a U-Net."""


def _microseconds(call: Callable[[], Any], like: Any) -> float:
    """In a graph, so that Python's share is left out."""
    from benchmarks.gpu.timing import time_call

    free_retired_pools()
    call()
    work = CapturedWork(lambda _: [call() for _ in range(_CALLS_PER_GRAPH)][-1], [like])
    return 1e6 * min(time_call(lambda: work.replay([like])) for _ in range(_REPLAYS)) / _CALLS_PER_GRAPH


def _compare_tilings(title: str, call: Callable[[], Any], like: Any) -> None:
    with mock.patch.object(tiles, "choose_tiling", wraps=tiles.choose_tiling) as choice:
        call()
    shape = choice.call_args.args[0]
    chosen = tiles.choose_tiling(shape, like)
    operations = 2 * math.prod(shape[:3])
    time = _microseconds(call, like)
    print(f"{title}: {time:.1f} us, {operations / time / 1e6:.1f} TFLOP/s by {chosen.tile[:5]} in {chosen.slices}")
    for tile in tiles.TILES if chosen.tile in tiles.TILES else tiles.UNPACKED_TILES:
        times = {}
        for tiling in {tiles.cut_product(shape, tile, min(count, tiles.most_slices(shape))) for count in _SLICES}:
            with mock.patch.object(tiles, "choose_tiling", return_value=tiling):
                times[tiling.slices] = _microseconds(call, like)
        print(f"  {tile[:5]} by slices:", *(f"{slices}: {times[slices]:.1f}" for slices in sorted(times)), sep="  ")


def main(layers: list[SquareConv]) -> None:
    cupy = install.load_cupy()
    like = cupy.zeros(1, "float32")
    for layer in layers:
        samples, size, channels, filters, window = layer
        x, dy = (cupy.asarray(noise(samples, size, size, width)) for width in (channels, filters))
        kernel = convolution.arrange_kernel(cupy.asarray(noise(filters, channels, window, window)))
        sweeps = geometry.sweeps((size, size), window, 1, "same")
        forward = functools.partial(convolution.forward, x, kernel, None, sweeps, 1, None, PLAIN_RELU)
        _compare_tilings(f"{layer} forward", forward, like)
        if window > 1:
            backward = functools.partial(convolution.backward_kernel, dy, x, sweeps, 1)
            _compare_tilings(f"{layer} kernel's gradient", backward, like)


if __name__ == "__main__":
    main(LAYERS)
