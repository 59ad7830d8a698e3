"""Ops that move values without changing them."""

import itertools
from collections.abc import Sequence

from nnlib.common import Shape, geometry
from nnlib.graph import Tensor, ops, replaced
from translator.common.errors import TranslationError
from translator.emit.dml.lowering import DmlLowering, Expression, count_elements, fixed_sizes, lower, size_argument


@lower.register
def _reshape(
    op: ops.Reshape | ops.Flatten | ops.FoldSteps | ops.UnfoldSteps | ops.UnflattenLike,
    dml: DmlLowering,
    x: Tensor,
    *_: Tensor,
) -> Tensor:
    return x


def emit_transpose(dml: DmlLowering, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Permute the axes of `x`. That needs no step if only axes of size 1 move."""
    if earlier := dml.transposes.get((dml.storage_of(x), x.shape)):  # two in a row are one
        x, earlier_axes = earlier
        axes = [earlier_axes[axis] for axis in axes]
    shape = tuple(x.shape[axis] for axis in axes)
    moved = [axis for axis in axes if x.shape[axis] != 1]
    if moved == sorted(moved):
        return dml.view(x, shape)
    if axes[0] != 0:  # a parameter, then, which becomes one row
        return dml.view(emit_transpose(dml, dml.view(x, (1, *x.shape)), (0, *(axis + 1 for axis in axes))), shape)
    y = dml.call("transpose", shape, X=x, shape=x.shape[1:], axes=tuple(axes[1:]))
    dml.transposes[y, shape] = x, axes
    return y


@lower.register
def _transpose(op: ops.Transpose, dml: DmlLowering, x: Tensor) -> Tensor:
    return dml.formula("t({0})", ["t({dout})"], x) if op.axes == (1, 0) else emit_transpose(dml, x, op.axes)


def emit_padding(dml: DmlLowering, x: Tensor, margins: Sequence[tuple[int, int]], fill: float = 0.0) -> Tensor:
    """Add `margins` to the last axes of `x`; negative ones crop."""
    if not any(map(any, margins)):
        return x
    size = fixed_sizes(x.shape[-len(margins) :])
    before, after = zip(*margins, strict=True)
    shape = x.shape[: -len(margins)] + tuple(map(sum, zip(size, before, after, strict=True)))
    if max(before + after) > 0:
        return dml.call("pad", shape, X=x, size=size, before=before, after=after, fill=fill)
    return dml.call("crop", shape, X=x, size=size, before=tuple(-n for n in before), after=tuple(-n for n in after))


@lower.register
def _pad(op: ops.Pad, dml: DmlLowering, x: Tensor) -> Tensor:
    return emit_padding(dml, x, geometry.margin_pairs("padding", op.padding, x.rank - 2))


@lower.register
def _crop(op: ops.Crop, dml: DmlLowering, x: Tensor) -> Tensor:
    return emit_padding(
        dml, x, [(-before, -after) for before, after in geometry.margin_pairs("cropping", op.cropping, x.rank - 2)]
    )


def emit_slice(dml: DmlLowering, x: Tensor, starts: Sequence[int], shape: Shape) -> Tensor:
    """Keep `shape` of the last axes of `x`, from `starts` on."""
    axes = zip(starts, fixed_sizes(shape), fixed_sizes(x.shape[x.rank - len(shape) :]), strict=True)
    return emit_padding(dml, x, [(-start, start + kept - size) for start, kept, size in axes])


@lower.register
def _crop_like(op: ops.CropLike, dml: DmlLowering, x: Tensor, like: Tensor) -> Tensor:
    axis = op.axis % x.rank
    offsets = list(geometry.per_axis("offset", op.offset, x.rank - axis))
    if axis == 0:
        start = offsets.pop(0)
        x = dml.call("slice_rows", x.shape, X=x, start=start, end=Expression(f"{start} + nrow({{}})", (like,)))
    return emit_slice(dml, x, offsets, like.shape[max(axis, 1) :])


@lower.register
def _split(op: ops.Split, dml: DmlLowering, x: Tensor) -> list[Tensor]:
    axis = op.axis % x.rank
    if axis:
        bounds = geometry.cut_points(fixed_sizes(x.shape)[axis], op.at)
        rest = x.shape[axis + 1 :]
        return [emit_slice(dml, x, [a] + [0] * len(rest), (b - a, *rest)) for a, b in itertools.pairwise(bounds)]
    cuts = (
        op.at
        if isinstance(op.at, tuple)
        else [Expression(f"nrow({{}}) * {i} / {op.at}", (x,)) for i in range(1, op.at)]
    )
    parts = itertools.pairwise([0, *cuts, Expression("nrow({})", (x,))])
    return [dml.call("slice_rows", X=x, start=start, end=end) for start, end in parts]


@lower.register
def _concat(op: ops.Concat, dml: DmlLowering, joined: Tensor, *others: Tensor) -> Tensor:
    axis = op.axis % joined.rank
    for x in others:
        if axis:
            shape = replaced(x.shape, axis, fixed_sizes(joined.shape)[axis] + fixed_sizes(x.shape)[axis])
            joined = dml.call("concat", shape, A=joined, B=x, outer=count_elements(x.shape[1:axis]))
        else:
            joined = dml.call("stack", A=joined, B=x)
    return joined


def emit_resampling(dml: DmlLowering, x: Tensor, axis: int, count: int, start: float, step: float) -> Tensor:
    """Sample `count` positions along an axis, from `start` at intervals of `step`."""
    shape = replaced(x.shape, axis, count)
    inner = count_elements(x.shape[axis + 1 :])
    return dml.call("resample", shape, X=x, size=x.shape[axis], inner=inner, start=start, step=step, count=count)


@lower.register
def _strided_slice(op: ops.StridedSlice, dml: DmlLowering, x: Tensor) -> Tensor:
    axis = op.axis % x.rank
    if not axis and x.shape[0]:  # a parameter, then, which becomes one row
        x = dml.view(x, (1, *x.shape))
        axis = 1
    if not axis:
        raise TranslationError("it slices the batch, which DML cannot express. Cut the network with --outputs")
    kept = op.cells(fixed_sizes(x.shape)[axis])
    rest = x.shape[axis + 1 :]
    if kept.step != 1 and len(kept) > 1:
        return emit_resampling(dml, x, axis, len(kept), kept.start, kept.step)
    return emit_slice(dml, x, [kept.start] + [0] * len(rest), (len(kept), *rest))


@lower.register
def _tile(op: ops.Tile, dml: DmlLowering, x: Tensor) -> Tensor:
    axis = op.axis % x.rank
    if not axis:
        rows = Expression(f"{op.times} * nrow({{}})", (x,))
        return dml.call("broadcast", X=x, rows=rows, columns=count_elements(x.shape[1:]), inner=1)
    block = count_elements(x.shape[axis:])
    return dml.call("repeat", X=x, shape=(1, block), to=(op.times, block))


@lower.register
def _broadcast_like(op: ops.BroadcastLike, dml: DmlLowering, x: Tensor, like: Tensor) -> Tensor:
    if op.axis % x.rank:
        return _tile(ops.Tile(op.axis, fixed_sizes(like.shape)[op.like_axis]), dml, x)
    rows = size_argument(like, op.like_axis)
    return dml.call("broadcast", X=x, rows=rows, columns=count_elements(x.shape[1:]), inner=1)


@lower.register
def _extract_patches(op: ops.ExtractPatches, dml: DmlLowering, x: Tensor) -> Tensor:
    sweeps = geometry.sweeps(fixed_sizes(x.shape[1:-1]), op.window, op.stride, op.padding, op.dilation)
    x = emit_padding(dml, x, [*((sweep.before, sweep.after) for sweep in sweeps), (0, 0)])
    *steps, _ = (count_elements(x.shape[axis + 1 :]) for axis in range(1, x.rank))
    between_windows = [step * sweep.stride for step, sweep in zip(steps, sweeps, strict=True)]
    within_window = [step * sweep.dilation for step, sweep in zip(steps, sweeps, strict=True)]
    shape = (*(sweep.count for sweep in sweeps), *(sweep.window for sweep in sweeps), x.shape[-1])
    return dml.call("strided_copy", X=x, shape=shape, steps=(*between_windows, *within_window, 1))
