"""Running a function of independent samples a batch at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nnlib.arrays import Array, namespace
from nnlib.layers import noise
from nnlib.manifest import Manifest
from nnlib.sparse import Batch, SparseBatch

# At sizes that the manifest does not know, a tensor is taken to be at most this many times the input.
_GROWTH = 16


def batch_size(manifest: Manifest, inputs: Sequence[Batch], budget: int) -> int:
    """Return for how many samples like these the largest tensor stays within `budget` values."""
    largest = manifest.largest_tensor
    for x, spec in zip(inputs, manifest.inputs.values(), strict=True):
        largest = max(largest, math.prod(x.shape[1:]) * (1 if x.shape[1:] == spec.shape[1:] else _GROWTH))
        lengths = [size for size, declared in zip(x.shape[1:], spec.shape[1:], strict=True) if declared is None]
        largest = max(largest, manifest.largest_step * max(lengths, default=0))
    return max(1, budget // largest)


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
