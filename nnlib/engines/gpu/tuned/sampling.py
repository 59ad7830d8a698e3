"""Random numbers that are drawn on the device, from where the host's generator stands."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.random import PCG64, Generator

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import implements
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.shapes import empty
from nnlib.reference import sampling as reference

_THREADS = 2**16


@implements(reference.uniform, "gpu")
def uniform(like: Array, shape: Sequence[int], rng: Generator) -> Any:
    """Draw the very numbers that the reference draws, and leave `rng` in the same state."""
    if type(rng.bit_generator) is not PCG64:
        return NotImplemented
    y = empty(like, (math.prod(shape),), "float32")
    status = rng.bit_generator.state
    # A step gives two numbers. The host draws one that is left over from the last step, or that leaves one over.
    if start := status["has_uint32"]:
        y[0] = rng.random(dtype="float32")
    steps, is_odd = divmod(y.size - start, 2)
    if steps:
        halves = [half for name in ("state", "inc") for half in divmod(status["state"][name], 2**64)[::-1]]
        launch("uniform", min(steps, _THREADS), 1, y[start:], halves, steps)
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
