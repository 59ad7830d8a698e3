"""Convolution, pooling and resizing, with the channels first.

SystemDS's built-ins take one or two undilated axes, padded alike at both ends. Other padding is added first. For other
windows the input is unfolded (im2col), which leaves the built-in a window of one column.
"""

import math
from collections.abc import Sequence

from nnlib.common import Shape, Sweep, geometry
from nnlib.graph import Tensor, ops, replaced
from nnlib.layers.resizing import sampling_grid
from translator.emit.dml.lowering import DmlLowering, columns_of, count_elements, fixed_sizes, lower
from translator.emit.dml.ops.shaping import emit_padding, emit_resampling

# Loses every maximum. Not minus infinity, which times zero is NaN.
_MAX_POOL_FILL = -1e300


def _suits_builtin(sweeps: Sequence[Sweep]) -> bool:
    return len(sweeps) <= 2 and all(sweep.span == sweep.window for sweep in sweeps)


def _has_symmetric_padding(sweep: Sweep) -> bool:
    """Whether the same padding at the end as at the start gives the same windows."""
    return (sweep.size + 2 * sweep.before - sweep.window) // sweep.stride + 1 == sweep.count


def _overhang_of(sweep: Sweep) -> int:
    """Return how far the last window ends past the input."""
    return (sweep.count - 1) * sweep.stride + sweep.span - sweep.before - sweep.size


def _absorb_padding(sweep: Sweep, after: int) -> Sweep:
    """Return the same windows on an input that holds the padding."""
    return sweep._replace(size=sweep.before + sweep.size + after, before=0, after=0)


def _collect_arguments(sweeps: Sequence[Sweep], *names: str) -> dict[str, tuple[int, ...]]:
    return {name: tuple(getattr(sweep, name) for sweep in sweeps) for name in names}


def _builtin_arguments(sweeps: Sequence[Sweep]) -> dict[str, tuple[int, ...]]:
    """Describe one or two axes to a built-in."""
    lists = _collect_arguments([Sweep(1, 1, 1, 1, 0, 0, 1), *sweeps][-2:], "size", "window", "stride", "before")
    lists["padding"] = lists.pop("before")
    return lists


def _unfold_arguments(sweeps: Sequence[Sweep]) -> dict[str, tuple[int, ...]]:
    return _collect_arguments(sweeps, "size", "window", "stride", "dilation", "before", "count")


def _count_taps_and_positions(sweeps: Sequence[Sweep]) -> tuple[int, int]:
    return math.prod(sweep.window for sweep in sweeps), math.prod(sweep.count for sweep in sweeps)


def _pointwise_arguments(sweeps: Sequence[Sweep]) -> dict[str, tuple[int, ...]]:
    """Describe to a built-in the convolution that is left after unfolding."""
    return {"size": (1, _count_taps_and_positions(sweeps)[1]), "window": (1, 1), "stride": (1, 1), "padding": (0, 0)}


def _pad_if_asymmetric(
    dml: DmlLowering, x: Tensor, sweeps: Sequence[Sweep], fill: float
) -> tuple[Tensor, Sequence[Sweep]]:
    if all(map(_has_symmetric_padding, sweeps)):
        return x, sweeps
    x = emit_padding(dml, x, [(sweep.before, _overhang_of(sweep)) for sweep in sweeps], fill)
    return x, [_absorb_padding(sweep, _overhang_of(sweep)) for sweep in sweeps]


def _emit_unfold(dml: DmlLowering, x: Tensor, sweeps: Sequence[Sweep], fill: float) -> Tensor:
    return dml.call(
        "unfold", (*x.shape[:2], *_count_taps_and_positions(sweeps)), X=x, **_unfold_arguments(sweeps), fill=fill
    )


def _call_in_groups(
    dml: DmlLowering, op: ops.Conv | ops.ConvTranspose, result: Shape | None = None, **arguments: object
) -> Tensor:
    """Call the op's function, or the one that has what several groups need."""
    if op.groups == 1:
        return dml.call(op.name, result, **arguments)
    return dml.call(f"grouped_{op.name}", result, **arguments, groups=op.groups)


@lower.register
def _conv(op: ops.Conv, dml: DmlLowering, x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    sweeps: Sequence[Sweep]
    sweeps = geometry.sweeps(
        fixed_sizes(x.shape[2:]), fixed_sizes(kernel.shape[2:]), op.stride, op.padding, op.dilation
    )
    if _suits_builtin(sweeps):
        x, sweeps = _pad_if_asymmetric(dml, x, sweeps, 0.0)
        return _call_in_groups(dml, op, X=x, W=kernel, b=bias, **_builtin_arguments(sweeps))
    x = _emit_unfold(dml, x, sweeps, 0.0)
    return _call_in_groups(dml, op, X=x, W=kernel, b=bias, **_pointwise_arguments(sweeps))


@lower.register
def _conv_transpose(
    op: ops.ConvTranspose, dml: DmlLowering, x: Tensor, kernel: Tensor, bias: Tensor | None = None
) -> Tensor:
    options = op.stride, op.padding, op.dilation, op.output_padding
    sweeps = geometry.transposed_sweeps(fixed_sizes(x.shape[2:]), fixed_sizes(kernel.shape[2:]), *options)
    shape = dml.node.results[0].shape
    if not _suits_builtin(sweeps):
        unfolded = (*shape[:2], *_count_taps_and_positions(sweeps))
        y = _call_in_groups(dml, op, unfolded, X=x, W=kernel, **_pointwise_arguments(sweeps))
        y = dml.call("fold", X=y, **_unfold_arguments(sweeps))
    elif all(map(_has_symmetric_padding, sweeps)):
        return _call_in_groups(dml, op, X=x, W=kernel, b=bias, **_builtin_arguments(sweeps))
    else:
        whole = [_absorb_padding(sweep, _overhang_of(sweep)) for sweep in sweeps]
        untrimmed = (*shape[:2], *(sweep.size for sweep in whole))
        y = _call_in_groups(dml, op, untrimmed, X=x, W=kernel, **_builtin_arguments(whole))
        y = emit_padding(dml, y, [(-sweep.before, -_overhang_of(sweep)) for sweep in sweeps])
    return dml.call("shift", X=y, b=bias, inner=count_elements(shape[2:])) if bias else y


def _pooling_sweeps(op: ops.Pool, x: Tensor) -> Sequence[Sweep]:
    return geometry.sweeps(fixed_sizes(x.shape[2:]), op.window, op.stride, op.padding, ceil=op.ceil)


@lower.register
def _max_pool(op: ops.MaxPool, dml: DmlLowering, x: Tensor) -> Tensor:
    sweeps = _pooling_sweeps(op, x)
    if _suits_builtin(sweeps):
        x, sweeps = _pad_if_asymmetric(dml, x, sweeps, _MAX_POOL_FILL)
        return dml.call("max_pooling", X=x, **_builtin_arguments(sweeps))
    x = _emit_unfold(dml, x, sweeps, _MAX_POOL_FILL)
    return dml.call("max_pooling", X=x, size=x.shape[2:], window=(x.shape[2], 1), stride=(1, 1), padding=(0, 0))


@lower.register
def _max_pool_positions(op: ops.MaxPoolPositions, dml: DmlLowering, x: Tensor) -> Tensor:
    sweeps = _pooling_sweeps(op, x)
    taps, positions = _count_taps_and_positions(sweeps)
    columns = columns_of(dml.node.results[0])
    x = _emit_unfold(dml, x, sweeps, _MAX_POOL_FILL)
    winners = dml.call("top_k", X=x, size=taps, inner=positions, k=1, last_wins=False, columns=columns)
    return dml.call(
        "window_positions", X=winners, **_collect_arguments(sweeps, "size", "window", "stride", "before", "count")
    )


@lower.register
def _unpool(op: ops.Unpool, dml: DmlLowering, x: Tensor, positions: Tensor) -> Tensor:
    return dml.call(
        "unpool",
        X=x,
        positions=positions,
        cells=count_elements(x.shape[2:]),
        area=count_elements(op.size),
        to_all=op.to_all,
    )


@lower.register
def _avg_pool(op: ops.AvgPool, dml: DmlLowering, x: Tensor) -> Tensor:
    def divides_by_whole_window(sweep: Sweep) -> bool:
        """Whether every window's divisor is its full size, which is all that the built-in can do."""
        before, after = (sweep.before, sweep.after) if op.count_padding else (0, 0)
        return _has_symmetric_padding(sweep) and sweep.before <= before and _overhang_of(sweep) <= after

    sweeps = _pooling_sweeps(op, x)
    if op.count_padding and not (_suits_builtin(sweeps) and all(map(divides_by_whole_window, sweeps))):
        x = emit_padding(dml, x, [(sweep.before, sweep.after) for sweep in sweeps])
        sweeps = [_absorb_padding(sweep, sweep.after) for sweep in sweeps]
    if _suits_builtin(sweeps) and all(map(divides_by_whole_window, sweeps)):
        return dml.call("avg_pooling", X=x, **_builtin_arguments(sweeps))
    return dml.call("window_mean", X=x, **_collect_arguments(sweeps, "size", "window", "stride", "before", "count"))


@lower.register
def _global_pool(op: ops.GlobalMaxPool | ops.GlobalAvgPool, dml: DmlLowering, x: Tensor) -> Tensor:
    return dml.call(op.name, X=x, cells=count_elements(x.shape[2:]), **vars(op))


@lower.register
def _upsample(op: ops.Upsample, dml: DmlLowering, x: Tensor) -> Tensor:
    method = "nearest"
    if isinstance(op, ops.UpsampleLinear):
        method = "half_pixel" if op.half_pixel else "linear"
    factor = tuple(geometry.positive_per_axis("factor", op.factor, x.rank - 2))
    return dml.call("upsample", X=x, size=x.shape[2:], factor=factor, method=method)


@lower.register
def _resize(op: ops.Resize, dml: DmlLowering, x: Tensor) -> Tensor:
    old_sizes, new_sizes = fixed_sizes(x.shape[2:]), fixed_sizes(dml.node.results[0].shape[2:])
    for axis, (old, new) in enumerate(zip(old_sizes, new_sizes, strict=True), start=2):
        start, step = sampling_grid(old, new, op.align)
        if op.nearest:
            shape = replaced(x.shape, axis, new)
            inner = count_elements(x.shape[axis + 1 :])
            x = dml.call("nearest", shape, X=x, size=old, inner=inner, step=step, count=new, align=op.align)
        else:
            x = emit_resampling(dml, x, axis, new, start, step)
    return x


@lower.register
def _warp_perspective(op: ops.WarpPerspective, dml: DmlLowering, x: Tensor, transforms: Tensor) -> Tensor:
    options = vars(op) | {"size": dml.node.results[0].shape[2:]}
    return dml.call(op.name, X=x, transforms=transforms, shape=x.shape[1:], **options)
