"""Random numbers that are drawn on the device, from where the host's generator stands."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import implements
from nnlib.engines.gpu.capture import refuse_capture
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.shapes import empty
from nnlib.reference import sampling as reference

_THREADS = 2**16


def _state_words(rng: Generator) -> list[int]:
    state = rng.bit_generator.state["state"]
    return [half for name in ("state", "inc") for half in divmod(state[name], 2**64)[::-1]]


def _fill(y: Array, stored: Array | None, words: list[int], first: int) -> None:
    launch("uniform", min(y.size // 2 + 1, _THREADS), 1, y, stored, words, first, y.size)


class CapturedGenerator(Generator):
    """Stands for each step's generator while a graph is captured. The kernels read its state from the device."""

    def __init__(self, xp: Any) -> None:
        super().__init__(PCG64(0))
        self._start = self.bit_generator.state
        self._stored = xp.zeros(4, "uint64")
        self._drawn = 0

    @property
    def has_drawn_on_host(self) -> bool:
        return self.bit_generator.state != self._start

    def fill(self, y: Array) -> None:
        _fill(y, self._stored, [0] * 4, self._drawn)
        self._drawn += y.size

    def follow(self, rng: Generator) -> None:
        """Let the next replay draw what `rng`, which has drawn nothing yet, would."""
        if self._drawn:
            self._stored[...] = namespace(self._stored).asarray(np.array(_state_words(rng), "uint64"))


@implements(reference.uniform, "gpu")
def uniform(like: Array, shape: Sequence[int], rng: Generator) -> Any:
    """Draw the very numbers that the reference draws, and leave `rng` in the same state."""
    if type(rng.bit_generator) is not PCG64:
        return NotImplemented
    y = empty(like, (math.prod(shape),), "float32")
    if isinstance(rng, CapturedGenerator):
        rng.fill(y)
        return y.reshape(shape)
    refuse_capture()
    # A step gives two numbers. The host draws one that is left over from the last step, or that leaves one over.
    if start := rng.bit_generator.state["has_uint32"]:
        y[0] = rng.random(dtype="float32")
    steps, is_odd = divmod(y.size - start, 2)
    if steps:
        _fill(y[start : start + 2 * steps], None, _state_words(rng), 0)
        rng.bit_generator.advance(steps)
    if is_odd:
        y[-1] = rng.random(dtype="float32")
    return y.reshape(shape)


@implements(reference.normal, "gpu")
def normal(like: Array, rng: Generator) -> Any:
    """Draw by the Box-Muller method. These are other numbers than NumPy's, which rejects some draws as it goes."""
    xp = namespace(like)
    pairs = uniform(like, (2, *like.shape), rng)
    if pairs is NotImplemented:
        return NotImplemented
    return xp.sqrt(-2 * xp.log1p(-pairs[0])) * xp.cos(2 * math.pi * pairs[1])
