"""Running a function of independent samples a batch at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nnlib.common.arrays import Array, namespace
from nnlib.common.shapes import Shape
from nnlib.common.sparse import Batch, SparseBatch
from nnlib.layers import noise
from nnlib.storage.manifest import Manifest

# Where a folder of format 1 has free sizes, a tensor is taken to be at most this many times the input.
_GROWTH = 16


def batch_size(manifest: Manifest, inputs: Sequence[Batch], budget: int) -> int:
    """Return for how many samples like these the largest tensor stays within `budget` values."""
    pairs = zip(inputs, manifest.inputs.values(), strict=True)
    largest = max(_largest_tensor(manifest, x.shape[1:], spec.shape[1:]) for x, spec in pairs)
    return max(1, int(budget // largest))


def _largest_tensor(manifest: Manifest, sample: tuple[int, ...], declared: Shape) -> float:
    """Estimate its values from the shape of one input's sample."""
    values, largest = math.prod(sample), manifest.largest_tensor
    free = [size for size, fixed in zip(sample, declared, strict=True) if fixed is None]
    if not free:  # a Caffe net may be given larger images than it declares
        return max(values, largest * max(1, values / math.prod(filter(None, declared))))
    if not manifest.growth:
        return max(values * _GROWTH, largest, manifest.largest_step * max(free))
    side = math.prod(free) ** (1 / len(free))
    return max(values, largest, *(factor * side**order for order, factor in enumerate(manifest.growth)))


def spans(count: int, size: int) -> list[slice]:
    """Cut `count` samples into nearly equal batches of at most `size`."""
    pieces = -(-count // size)
    return [slice(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]


def in_batches(function: Callable[..., Sequence[Array]], inputs: Sequence[Batch], size: int) -> list[Array]:
    """Return new arrays. The samples that sparse inputs leave empty are all alike, and so are computed once."""
    count, results = len(inputs[0]), list[Array]()

    def compute(samples: slice | Array, places: slice | Array) -> None:
        outputs = function(*(x[samples] for x in inputs))
        results[:] = results or [namespace(y).empty((count, *y.shape[1:]), y.dtype) for y in outputs]
        for result, y in zip(results, outputs, strict=True):
            result[places] = y

    filled = [x.filled() for x in inputs if isinstance(x, SparseBatch)]
    if len(filled) == len(inputs) and (empty := np.flatnonzero(~np.any(filled, axis=0))).size:
        draws, others = noise.draws, np.flatnonzero(np.any(filled, axis=0))
        compute(empty[:1], empty)
        if noise.draws == draws:
            for span in spans(len(others), size):
                compute(others[span], others[span])
            return results
    for span in spans(count, size):
        compute(span, span)
    return results
