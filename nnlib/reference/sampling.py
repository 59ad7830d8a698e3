"""Random float32 numbers, in the namespace of `like`."""

from collections.abc import Sequence

from nnlib.common.arrays import Array, Generator, namespace
from nnlib.common.dispatch import tunable


@tunable
def uniform(like: Array, shape: Sequence[int], rng: Generator) -> Array:
    return namespace(like).asarray(rng.random(shape, "float32"))


@tunable
def normal(like: Array, rng: Generator) -> Array:
    return namespace(like).asarray(rng.standard_normal(like.shape, "float32"))
