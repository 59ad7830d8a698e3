"""Running a function of independent samples a batch at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nnlib.common.arrays import Array, namespace
from nnlib.common.shapes import Shape
from nnlib.common.sparse import Batch, SparseBatch
from nnlib.data.detections import find_joiners
from nnlib.layers import noise
from nnlib.storage.manifest import Manifest

# Where a folder of format 1 has free sizes, a tensor is taken to be at most this many times the input.
_GROWTH = 16


def batch_size(manifest: Manifest, inputs: Sequence[Batch], budget: int) -> int:
    """Return for how many samples like these the largest tensor stays within `budget` values."""
    return max(1, int(budget // values_per_sample(manifest, inputs)))


def values_per_sample(manifest: Manifest, inputs: Sequence[Batch]) -> float:
    """Return how many values of the largest tensor belong to each sample like these."""
    pairs = zip(inputs, manifest.inputs.values(), strict=True)
    return max(_largest_tensor(manifest, x.shape[1:], spec.shape[1:]) for x, spec in pairs)


def _largest_tensor(manifest: Manifest, sample: tuple[int, ...], declared: Shape) -> float:
    """Estimate its values from the shape of one input's sample."""
    values = math.prod(sample)
    largest = manifest.largest_tensor
    if sample == declared:
        return max(values, largest)
    free = [size for size, fixed in zip(sample, declared, strict=True) if fixed is None]
    if not free:  # a Caffe net may be given larger images than it declares
        return max(values, largest * max(1, values / math.prod(filter(None, declared))))
    if not manifest.growth:
        return max(values * _GROWTH, largest, manifest.largest_step * max(free))
    side = math.prod(free) ** (1 / len(free))
    return max(values, largest, *(factor * side**order for order, factor in enumerate(manifest.growth)))


def find_dependence(manifest: Manifest) -> str | None:
    """Return how a sample's result depends on the others in its batch, and what to do about it."""
    if manifest.states:
        return f"it carries the states {list(manifest.states)} from batch to batch. Use nnlib.load(...).predict"
    if manifest.whole_batch_outputs:
        return f"the output {manifest.whole_batch_outputs[0]!r} has no row for each sample. Cut it off with --outputs"
    if manifest.padded_together:
        return "it pads each text to the longest in its batch. Give its TextVectorization an output_sequence_length"
    if not manifest.independent_samples:
        return "the samples of a batch depend on each other. Use nnlib.load(...).predict on whole batches"
    return None


def batch_slices(count: int, size: int) -> list[slice]:
    """Cut `count` samples into nearly equal batches of at most `size`."""
    pieces = -(-count // size)
    return [slice(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]


def map_batches(function: Callable[..., Sequence[Array]], inputs: Sequence[Batch], size: int) -> list[Array]:
    """Apply `function` to `size` samples at a time, and return its results joined in new arrays.

    The samples that are all zero in sparse inputs are computed only once, unless the function is random.
    """
    count = len(inputs[0])
    results: list[Array] = []

    def compute(samples: slice | Array, result_rows: slice | Array) -> None:
        outputs = function(*(x[samples] for x in inputs))
        if not results:
            results.extend([namespace(y).empty((count, *y.shape[1:]), y.dtype) for y in outputs])
        for result, y in zip(results, outputs, strict=True):
            result[result_rows] = y

    sparse = [x for x in inputs if isinstance(x, SparseBatch)]
    if len(sparse) == len(inputs):
        is_nonzero = np.any([x.nonzero_samples() for x in sparse], axis=0)
        all_zero = np.flatnonzero(~is_nonzero)
        others = np.flatnonzero(is_nonzero)
        if all_zero.size:
            draws_before = noise.draws
            compute(all_zero[:1], all_zero)
            if noise.draws == draws_before:
                for rows in batch_slices(len(others), size):
                    compute(others[rows], others[rows])
                return results
    for rows in batch_slices(count, size):
        compute(rows, rows)
    return results


def map_detector(
    function: Callable[..., Sequence[Array]], inputs: Sequence[Batch], size: int, manifest: Manifest
) -> list[Array]:
    """As `map_batches`, for a model with outputs that list detections or priors."""
    batches = batch_slices(len(inputs[0]), size)
    results = [function(*(x[rows] for x in inputs)) for rows in batches]
    joiners = find_joiners(manifest)
    joined = []
    for name, parts in zip(manifest.outputs, zip(*results, strict=True), strict=True):
        if name in joiners:
            joined.append(joiners[name]([(rows.start, y) for rows, y in zip(batches, parts, strict=True)]))
        else:
            joined.append(namespace(parts[0]).concatenate(parts))
    return joined
