"""Ops that move values without changing them."""

import itertools
from collections.abc import Sequence

from nnlib.common import Shape, geometry
from nnlib.graph import Tensor, ops, replaced
from translator.common.errors import TranslationError
from translator.emit.dml.lowering import Code, DmlLowering, cells, lower, sizes


@lower.register
def _reshape(
    op: ops.Reshape | ops.Flatten | ops.FoldSteps | ops.UnfoldSteps, to: DmlLowering, x: Tensor, *_: Tensor
) -> Tensor:
    return x


def transposed(to: DmlLowering, x: Tensor, axes: Sequence[int]) -> Tensor:
    if earlier := to.transposes.get((to.holder(x), x.shape)):  # two in a row are one
        x, axes = earlier[0], [earlier[1][axis] for axis in axes]
    shape = tuple(x.shape[axis] for axis in axes)
    moved = [axis for axis in axes if x.shape[axis] != 1]
    if moved == sorted(moved):
        return to.view(x, shape)
    if axes[0] != 0:  # a parameter, then, which becomes one row
        return to.view(transposed(to, to.view(x, (1, *x.shape)), (0, *(axis + 1 for axis in axes))), shape)
    y = to.call("transpose", shape, X=x, shape=x.shape[1:], axes=tuple(axes[1:]))
    to.transposes[y, shape] = x, axes
    return y


@lower.register
def _transpose(op: ops.Transpose, to: DmlLowering, x: Tensor) -> Tensor:
    return to.formula("t({0})", ["t({dout})"], x) if op.axes == (1, 0) else transposed(to, x, op.axes)


def padded(to: DmlLowering, x: Tensor, margins: Sequence[tuple[int, int]], fill: float = 0.0) -> Tensor:
    """Add `margins` to the last axes of `x`; negative ones crop."""
    if not any(map(any, margins)):
        return x
    size, (before, after) = sizes(x.shape[-len(margins) :]), zip(*margins, strict=True)
    shape = x.shape[: -len(margins)] + tuple(map(sum, zip(size, before, after, strict=True)))
    if max(before + after) > 0:
        return to.call("pad", shape, X=x, size=size, before=before, after=after, fill=fill)
    return to.call("crop", shape, X=x, size=size, before=tuple(-n for n in before), after=tuple(-n for n in after))


@lower.register
def _pad(op: ops.Pad, to: DmlLowering, x: Tensor) -> Tensor:
    return padded(to, x, geometry.margin_pairs("padding", op.padding, x.rank - 2))


@lower.register
def _crop(op: ops.Crop, to: DmlLowering, x: Tensor) -> Tensor:
    return padded(
        to, x, [(-before, -after) for before, after in geometry.margin_pairs("cropping", op.cropping, x.rank - 2)]
    )


def region(to: DmlLowering, x: Tensor, starts: Sequence[int], shape: Shape) -> Tensor:
    """Keep `shape` of the last axes of `x`, from `starts` on."""
    axes = zip(starts, sizes(shape), sizes(x.shape[x.rank - len(shape) :]), strict=True)
    return padded(to, x, [(-start, start + kept - size) for start, kept, size in axes])


@lower.register
def _crop_like(op: ops.CropLike, to: DmlLowering, x: Tensor, like: Tensor) -> Tensor:
    offsets = list(geometry.per_axis("offset", op.offset, x.rank - op.axis))
    if op.axis == 0:
        start = offsets.pop(0)
        x = to.call("slice_rows", x.shape, X=x, start=start, end=Code(f"{start} + nrow({{}})", (like,)))
    return region(to, x, offsets, like.shape[max(op.axis, 1) :])


@lower.register
def _split(op: ops.Split, to: DmlLowering, x: Tensor) -> list[Tensor]:
    axis = op.axis % x.rank
    if axis:
        bounds = geometry.cut_points(sizes(x.shape)[axis], op.at)
        rest = x.shape[axis + 1 :]
        return [region(to, x, [a] + [0] * len(rest), (b - a, *rest)) for a, b in itertools.pairwise(bounds)]
    cuts = op.at if isinstance(op.at, tuple) else [Code(f"nrow({{}}) * {i} / {op.at}", (x,)) for i in range(1, op.at)]
    parts = itertools.pairwise([0, *cuts, Code("nrow({})", (x,))])
    return [to.call("slice_rows", X=x, start=start, end=end) for start, end in parts]


@lower.register
def _concat(op: ops.Concat, to: DmlLowering, joined: Tensor, *others: Tensor) -> Tensor:
    axis = op.axis % joined.rank
    for x in others:
        if axis:
            shape = replaced(x.shape, axis, sizes(joined.shape)[axis] + sizes(x.shape)[axis])
            joined = to.call("concat", shape, A=joined, B=x, outer=cells(x.shape[1:axis]))
        else:
            joined = to.call("stack", A=joined, B=x)
    return joined


def resampled(to: DmlLowering, x: Tensor, axis: int, count: int, start: float, step: float) -> Tensor:
    shape, inner = replaced(x.shape, axis, count), cells(x.shape[axis + 1 :])
    return to.call("resample", shape, X=x, size=x.shape[axis], inner=inner, start=start, step=step, count=count)


@lower.register
def _strided_slice(op: ops.StridedSlice, to: DmlLowering, x: Tensor) -> Tensor:
    axis = op.axis % x.rank
    if not axis:
        raise TranslationError("it slices the batch, which DML cannot express. Cut the network with --outputs")
    kept, rest = op.cells(sizes(x.shape)[axis]), x.shape[axis + 1 :]
    if kept.step != 1 and len(kept) > 1:
        return resampled(to, x, axis, len(kept), kept.start, kept.step)
    return region(to, x, [kept.start] + [0] * len(rest), (len(kept), *rest))


@lower.register
def _tile(op: ops.Tile, to: DmlLowering, x: Tensor) -> Tensor:
    axis = op.axis % x.rank
    if not axis:
        rows = Code(f"{op.times} * nrow({{}})", (x,))
        return to.call("broadcast", X=x, rows=rows, columns=cells(x.shape[1:]), inner=1)
    block = cells(x.shape[axis:])
    return to.call("repeat", X=x, shape=(1, block), to=(op.times, block))
