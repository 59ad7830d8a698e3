"""Ops with spatial axes, channels first.

The built-ins take one or two undilated axes, padded alike at both ends. Other padding is added first. For other windows
the input is unfolded, which leaves the built-in a window of one column.
"""

import math
from collections.abc import Sequence

from nnlib.common import Sweep, geometry
from nnlib.graph import Tensor, ops, replaced
from nnlib.layers.resizing import sampling_grid
from translator.emit.dml.lowering import DmlLowering, cells, lower, sizes
from translator.emit.dml.ops.shaping import padded, resampled

# Loses every maximum. Not minus infinity, which times zero is NaN.
_NEVER_WINS = -1e300


def _is_plain(sweeps: Sequence[Sweep]) -> bool:
    return len(sweeps) <= 2 and all(sweep.span == sweep.window for sweep in sweeps)


def _is_even(sweep: Sweep) -> bool:
    """Whether the same padding at the end as at the start gives the same windows."""
    return (sweep.size + 2 * sweep.before - sweep.window) // sweep.stride + 1 == sweep.count


def _reach(sweep: Sweep) -> int:
    """How far the last window ends past the input."""
    return (sweep.count - 1) * sweep.stride + sweep.span - sweep.before - sweep.size


def _unpadded(sweep: Sweep, after: int) -> Sweep:
    """Return the same windows on an input that holds the padding."""
    return sweep._replace(size=sweep.before + sweep.size + after, before=0, after=0)


def _lists(sweeps: Sequence[Sweep], *names: str) -> dict[str, tuple[int, ...]]:
    return {name: tuple(getattr(sweep, name) for sweep in sweeps) for name in names}


def _plain(sweeps: Sequence[Sweep]) -> dict[str, tuple[int, ...]]:
    """Describe one or two axes to a built-in."""
    lists = _lists([Sweep(1, 1, 1, 1, 0, 0, 1), *sweeps][-2:], "size", "window", "stride", "before")
    lists["padding"] = lists.pop("before")
    return lists


def _general(sweeps: Sequence[Sweep]) -> dict[str, tuple[int, ...]]:
    return _lists(sweeps, "size", "window", "stride", "dilation", "before", "count")


def _taps_and_positions(sweeps: Sequence[Sweep]) -> tuple[int, int]:
    return math.prod(sweep.window for sweep in sweeps), math.prod(sweep.count for sweep in sweeps)


def _pointwise(sweeps: Sequence[Sweep]) -> dict[str, tuple[int, ...]]:
    """Describe to a built-in the convolution that is left after unfolding."""
    return {"size": (1, _taps_and_positions(sweeps)[1]), "window": (1, 1), "stride": (1, 1), "padding": (0, 0)}


def _evened(to: DmlLowering, x: Tensor, sweeps: Sequence[Sweep], fill: float) -> tuple[Tensor, Sequence[Sweep]]:
    if all(map(_is_even, sweeps)):
        return x, sweeps
    x = padded(to, x, [(sweep.before, _reach(sweep)) for sweep in sweeps], fill)
    return x, [_unpadded(sweep, _reach(sweep)) for sweep in sweeps]


def _unfolded(to: DmlLowering, x: Tensor, sweeps: Sequence[Sweep], fill: float) -> Tensor:
    return to.call("unfold", (*x.shape[:2], *_taps_and_positions(sweeps)), X=x, **_general(sweeps), fill=fill)


@lower.register
def _conv(op: ops.Conv, to: DmlLowering, x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    sweeps: Sequence[Sweep]
    sweeps = geometry.sweeps(sizes(x.shape[2:]), sizes(kernel.shape[2:]), op.stride, op.padding, op.dilation)
    if _is_plain(sweeps):
        x, sweeps = _evened(to, x, sweeps, 0.0)
        return to.call("conv", X=x, W=kernel, b=bias, **_plain(sweeps), groups=op.groups)
    x = _unfolded(to, x, sweeps, 0.0)
    return to.call("conv", X=x, W=kernel, b=bias, **_pointwise(sweeps), groups=op.groups)


@lower.register
def _conv_transpose(
    op: ops.ConvTranspose, to: DmlLowering, x: Tensor, kernel: Tensor, bias: Tensor | None = None
) -> Tensor:
    options = op.stride, op.padding, op.dilation, op.output_padding
    sweeps = geometry.transposed_sweeps(sizes(x.shape[2:]), sizes(kernel.shape[2:]), *options)
    shape = to.node.results[0].shape
    if not _is_plain(sweeps):
        unfolded = (*shape[:2], *_taps_and_positions(sweeps))
        y = to.call("conv_transpose", unfolded, X=x, W=kernel, **_pointwise(sweeps), groups=op.groups)
        y = to.call("fold", X=y, **_general(sweeps))
    elif all(map(_is_even, sweeps)):
        return to.call("conv_transpose", X=x, W=kernel, b=bias, **_plain(sweeps), groups=op.groups)
    else:
        whole = [_unpadded(sweep, _reach(sweep)) for sweep in sweeps]
        untrimmed = (*shape[:2], *(sweep.size for sweep in whole))
        y = to.call("conv_transpose", untrimmed, X=x, W=kernel, **_plain(whole), groups=op.groups)
        y = padded(to, y, [(-sweep.before, -_reach(sweep)) for sweep in sweeps])
    return to.call("shift", X=y, b=bias, inner=cells(shape[2:])) if bias else y


def _pooling_sweeps(op: ops.Pool, x: Tensor) -> Sequence[Sweep]:
    return geometry.sweeps(sizes(x.shape[2:]), op.window, op.stride, op.padding, ceil=op.ceil)


@lower.register
def _max_pool(op: ops.MaxPool, to: DmlLowering, x: Tensor) -> Tensor:
    sweeps = _pooling_sweeps(op, x)
    if _is_plain(sweeps):
        x, sweeps = _evened(to, x, sweeps, _NEVER_WINS)
        return to.call("max_pooling", X=x, **_plain(sweeps))
    x = _unfolded(to, x, sweeps, _NEVER_WINS)
    return to.call("max_pooling", X=x, size=x.shape[2:], window=(x.shape[2], 1), stride=(1, 1), padding=(0, 0))


@lower.register
def _max_pool_positions(op: ops.MaxPoolPositions, to: DmlLowering, x: Tensor) -> Tensor:
    sweeps = _pooling_sweeps(op, x)
    (taps, places), columns = _taps_and_positions(sweeps), cells(to.node.results[0].shape[1:])
    x = _unfolded(to, x, sweeps, _NEVER_WINS)
    winners = to.call("top_k", X=x, size=taps, inner=places, k=1, last_wins=False, columns=columns)
    return to.call("window_positions", X=winners, **_lists(sweeps, "size", "window", "stride", "before", "count"))


@lower.register
def _unpool(op: ops.Unpool, to: DmlLowering, x: Tensor, positions: Tensor) -> Tensor:
    return to.call("unpool", X=x, positions=positions, cells=cells(x.shape[2:]), area=cells(op.size), to_all=op.to_all)


@lower.register
def _avg_pool(op: ops.AvgPool, to: DmlLowering, x: Tensor) -> Tensor:
    def suits_built_in(sweep: Sweep) -> bool:
        """It always divides by the whole window."""
        before, after = (sweep.before, sweep.after) if op.count_padding else (0, 0)
        return _is_even(sweep) and sweep.before <= before and _reach(sweep) <= after

    sweeps = _pooling_sweeps(op, x)
    if op.count_padding and not (_is_plain(sweeps) and all(map(suits_built_in, sweeps))):
        x = padded(to, x, [(sweep.before, sweep.after) for sweep in sweeps])
        sweeps = [_unpadded(sweep, sweep.after) for sweep in sweeps]
    if _is_plain(sweeps) and all(map(suits_built_in, sweeps)):
        return to.call("avg_pooling", X=x, **_plain(sweeps))
    return to.call("window_mean", X=x, **_lists(sweeps, "size", "window", "stride", "before", "count"))


@lower.register
def _global_max_pool(op: ops.GlobalMaxPool, to: DmlLowering, x: Tensor) -> Tensor:
    return to.call(op.name, X=x, cells=cells(x.shape[2:]), share_ties=op.share_ties)


@lower.register
def _global_avg_pool(op: ops.GlobalAvgPool, to: DmlLowering, x: Tensor) -> Tensor:
    return to.call(op.name, X=x, cells=cells(x.shape[2:]))


@lower.register
def _upsample(op: ops.Upsample, to: DmlLowering, x: Tensor) -> Tensor:
    method = ("half_pixel" if op.half_pixel else "linear") if isinstance(op, ops.UpsampleLinear) else "nearest"
    factor = tuple(geometry.positive_per_axis("factor", op.factor, x.rank - 2))
    return to.call("upsample", X=x, size=x.shape[2:], factor=factor, method=method)


@lower.register
def _resize(op: ops.Resize, to: DmlLowering, x: Tensor) -> Tensor:
    olds, news = sizes(x.shape[2:]), sizes(to.node.results[0].shape[2:])
    for axis, (old, new) in enumerate(zip(olds, news, strict=True), start=2):
        start, step = sampling_grid(old, new, op.align)
        if op.nearest:
            shape, inner = replaced(x.shape, axis, new), cells(x.shape[axis + 1 :])
            x = to.call("nearest", shape, X=x, size=old, inner=inner, step=step, count=new, align=op.align)
        else:
            x = resampled(to, x, axis, new, start, step)
    return x
