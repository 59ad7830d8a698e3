"""Running a function of independent samples a batch at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from nnlib.arrays import Array, namespace
from nnlib.layers import noise
from nnlib.sparse import Batch, SparseBatch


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
