"""Ops that only move values, and those on sizes."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlib.common import geometry, spatial_axes
from nnlib.graph import ops
from translator.onnx.table import SPELLINGS, spells
from translator.onnx.wires import INTEGER, Wire, join

SPELLINGS.update(
    {
        ops.Arange: lambda op, limit: limit.op("ReduceMax", keepdims=0).cast(INTEGER).arange(),
        ops.AxisSize: lambda op, like: like.size(op.axis).reshape([]),
        ops.Concat: lambda op, *xs: join(xs, op.axis),
        ops.Embedding: lambda op, indices, table: table.take(as_indices(indices, "an index")),
        ops.Transpose: lambda op, x: x.transpose(op.axes),
    }
)


def as_indices(values: Wire, what: str) -> Wire:
    """Return integers for Gather, which refuses one that is too large, but would count a negative one from the end."""
    indices = values.cast(INTEGER)
    if values.array is not None and (values.array >= 0).all():
        return indices
    if values.dtype == INTEGER:
        return indices.provided(values >= 0, f"{what} is negative")
    return indices.provided((values >= 0) & values.equals(values.op("Floor")), f"{what} is negative or not whole")


def _replace_axes(x: Wire, start: int, stop: int | None, sizes: Sequence[int]) -> Wire:
    """0 copies the size of the axis at that position among the replaced ones."""
    first, last, _ = slice(start, stop).indices(x.rank)
    return x.reshape([*[0] * first, *sizes, *map(x.size, range(last, x.rank))])


@spells(ops.Reshape)
def _spell_reshape(op: ops.Reshape, x: Wire) -> Wire:
    return _replace_axes(x, op.start, op.stop, op.shape)


@spells(ops.Flatten)
def _spell_flatten(op: ops.Flatten, x: Wire) -> Wire:
    return _replace_axes(x, op.start, op.stop, [-1])


@spells(ops.FoldSteps)
def _spell_fold_steps(op: ops.FoldSteps, x: Wire) -> Wire:
    return _replace_axes(x, 0, 2, [-1])


@spells(ops.UnfoldSteps)
def _spell_unfold_steps(op: ops.UnfoldSteps, x: Wire, like: Wire) -> Wire:
    return x.reshape([-1, like.size(1), *map(x.size, range(1, x.rank))])


@spells(ops.UnflattenLike)
def _spell_unflatten_like(op: ops.UnflattenLike, x: Wire, like: Wire) -> Wire:
    axis = op.axis % x.rank
    return x.reshape([*[0] * axis, like.size(op.like_axis), -1, *map(x.size, range(axis + 1, x.rank))])


@spells(ops.BroadcastLike)
def _spell_broadcast_like(op: ops.BroadcastLike, x: Wire, like: Wire) -> Wire:
    sizes = [like.size(op.like_axis) if axis == op.axis % x.rank else 1 for axis in range(x.rank)]
    return x.expand(sizes)


@spells(ops.StridedSlice)
def _spell_strided_slice(op: ops.StridedSlice, x: Wire) -> Wire:
    if op.step > 0 or op.start is None or op.start >= -1 or x.shape[op.axis]:
        return x.slice(op.axis, op.start, op.stop, op.step)
    # Backwards from before the first entry, NumPy takes nothing, but ONNX takes that entry. So mirror the slice.
    stop = None if op.stop is None else -1 - op.stop
    return x.slice(op.axis, step=-1).slice(op.axis, -1 - op.start, stop, -op.step)


@spells(ops.Tile)
def _spell_tile(op: ops.Tile, x: Wire) -> Wire:
    return x.op("Tile", x.integers([op.times if axis == op.axis % x.rank else 1 for axis in range(x.rank)]))


@spells(ops.Split)
def _spell_split(op: ops.Split, x: Wire) -> list[Wire]:
    if isinstance(op.at, int):
        return x.split(op.axis, op.at)
    if size := x.shape[op.axis]:
        return x.split(op.axis, np.diff([0, *op.at, size]).tolist())
    return [x.slice(op.axis, start, stop) for start, stop in itertools.pairwise([0, *op.at, None])]


def pad_spatial(x: Wire, margins: Sequence[Sequence[int]], channels_last: bool) -> Wire:
    pairs = [(0, 0), *margins, (0, 0)] if channels_last else [(0, 0), (0, 0), *margins]
    return x.op("Pad", x.integers(np.transpose(pairs).ravel())) if np.any(pairs) else x


@spells(ops.Pad)
def _spell_pad(op: ops.Pad, x: Wire) -> Wire:
    return pad_spatial(x, geometry.margin_pairs("padding", op.padding, x.rank - 2), op.channels_last)


@spells(ops.Crop)
def _spell_crop(op: ops.Crop, x: Wire) -> Wire:
    margins = geometry.margin_pairs("cropping", op.cropping, x.rank - 2)
    for axis, (before, after) in zip(spatial_axes(x.rank, op.channels_last), margins, strict=True):
        x = x.slice(axis, before, -after or None) if before or after else x
    return x


@spells(ops.CropLike)
def _spell_crop_like(op: ops.CropLike, x: Wire, like: Wire) -> Wire:
    axes = range(op.axis % x.rank, x.rank)
    starts = x.integers(geometry.per_axis("offset", op.offset, len(axes)))
    sizes: Any = like.shape[axes[0] :]
    ends = x.integers(starts.array + sizes) if all(sizes) else starts + join(list(map(like.size, axes)))
    y = x.op("Slice", starts, ends, x.integers(axes))
    if all(sizes) and all(x.shape[axes[0] :]):
        return y
    # Slice would cut a crop short that does not fit. This fails the run instead.
    return y.reshape([*[0] * axes[0], *map(like.size, axes)])


@spells(ops.Gather)
def _spell_gather(op: ops.Gather, x: Wire, indices: Wire) -> Wire:
    axis = op.axis % x.rank
    shared = op.batch_axes
    indices = as_indices(indices, "an index")
    if not shared:
        return x.take(indices, axis)
    # GatherND takes from the first axis after the shared ones.
    moved = x.transpose([*range(shared), axis, *range(shared, axis), *range(axis + 1, x.rank)])
    taken = moved.op("GatherND", indices.unsqueeze(-1), batch_dims=shared)
    skipped_end = indices.rank + axis - shared
    rank = skipped_end + x.rank - axis - 1
    order = range(shared), range(indices.rank, skipped_end), range(shared, indices.rank), range(skipped_end, rank)
    return taken.transpose(list(itertools.chain(*order)))
