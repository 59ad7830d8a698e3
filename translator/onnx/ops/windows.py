"""Convolutions, pooling and resizing. ONNX has their channels first."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnlib.common import Sweep, geometry, spatial_axes
from nnlib.graph import Op, ops
from nnlib.layers.pooling import avg_pool
from nnlib.layers.resizing import nearest_cells
from translator.onnx.ops.shaping import as_indices, pad_spatial
from translator.onnx.table import NoOnnxFormError, Spelling, spells
from translator.onnx.wires import DOUBLE, FLOAT, INTEGER, Wire, join

_ANY_SIZE = 2**20
"""Stands for a free size, where that changes no padding."""
_COORDINATES = {"centers": "half_pixel", "corners": "align_corners", "origin": "asymmetric"}


def move_channels_first(x: Wire) -> Wire:
    return x.transpose([0, x.rank - 1, *range(1, x.rank - 1)])


def move_channels_last(y: Wire, rank: int) -> Wire:
    """`rank` is that of `y`, which a formula's result does not know."""
    return y.transpose([0, *range(2, rank), 1])


def spells_channels_first(*kinds: type[Op]) -> Callable[[Spelling], Spelling]:
    """Register a spelling, with transposes for an op that the change of layout has left with its channels last."""

    def register(spell: Spelling) -> Spelling:
        @functools.wraps(spell)
        def spell_in_any_layout(op: Any, x: Wire, *others: Wire | None) -> Wire:
            if not op.channels_last:
                return spell(op, x, *others)
            y = spell(replace(op, channels_last=False), move_channels_first(x), *others)
            return move_channels_last(y, x.rank)

        return spells(*kinds)(spell_in_any_layout)

    return register


def _sweeps_of(op: Any, sizes: Sequence[int | None], window: Any) -> Sequence[Sweep]:
    dilation = getattr(op, "dilation", 1)
    ceil = getattr(op, "ceil", False) and all(sizes)
    return geometry.sweeps([size or _ANY_SIZE for size in sizes], window, op.stride, op.padding, dilation, ceil)


def _overhang(sweep: Sweep) -> int:
    """Return how far the last window reaches beyond the padding."""
    return max(sweep.padded_size - sweep.before - sweep.size - sweep.after, 0)


def _padding_follows_size(op: Any, sizes: Sequence[int | None], sweeps: Sequence[Sweep]) -> bool:
    varies = any(
        size is None and sweep.stride > 1 and sweep.span > 1 for size, sweep in zip(sizes, sweeps, strict=True)
    )
    return varies and op.padding == "same"


def _describe_windows(op: Any, x: Wire, window: Any) -> tuple[Sequence[Sweep], dict[str, Any], bool]:
    """Return the geometry and the attributes for it, and whether those state the padding too."""
    sizes = x.shape[2:]
    sweeps = _sweeps_of(op, sizes, window)
    attributes = {"kernel_shape": [each.window for each in sweeps], "strides": [each.stride for each in sweeps]}
    if _padding_follows_size(op, sizes, sweeps):
        if any(each.dilation > 1 or each.span < each.stride for each in sweeps):  # runtimes pad these wrongly
            return sweeps, attributes, False
        return sweeps, attributes | {"auto_pad": "SAME_UPPER"}, True
    if isinstance(op, ops.AvgPool) and any(max(each.before, each.after) >= each.window for each in sweeps):
        return sweeps, attributes, False  # as after a layer of zero padding, but no runtime takes it
    if getattr(op, "ceil", False) and None in sizes:
        pads = [each.before for each in sweeps] + [each.after for each in sweeps]
        if getattr(op, "count_padding", False) and any(pads):  # runtimes differ in whether the overhang counts
            return sweeps, attributes, False
        return sweeps, attributes | {"pads": pads, "ceil_mode": 1}, True
    pads = [each.before for each in sweeps] + [each.after + _overhang(each) for each in sweeps]
    return sweeps, attributes | {"pads": pads}, True


def _compute_margins(op: Any, size: Wire, sweep: Sweep) -> tuple[Wire, Wire, Wire]:
    """Return the padding before and after an axis of any size, and the last window's overhang."""
    if op.padding == "same":
        total = ((size - 1) / sweep.stride * sweep.stride + sweep.span - size).op("Max", 0)
        return total / 2, total - total / 2, size.integers([0])
    padded = size + (sweep.before + sweep.after)
    last_start = (padded + (sweep.stride - 1 - sweep.span)) / sweep.stride * sweep.stride
    overhang = (last_start < size + sweep.before).where(last_start + sweep.span - padded, 0) * int(op.ceil)
    return size.integers([sweep.before]), size.integers([sweep.after]), overhang


def _pad_at_run_time(op: Any, x: Wire, sweeps: Sequence[Sweep], fill: float = 0) -> Wire:
    """Pad the spatial axes with `fill`, and the overhang with zeros."""
    margins = [_compute_margins(op, x.size(axis), each) for axis, each in enumerate(sweeps, 2)]
    before, after, overhang = (join([x.integers([0, 0]), *side]) for side in zip(*margins, strict=True))
    padded = x.op("Pad", join([before, after]), fill)
    return padded if op.padding == "same" else padded.op("Pad", join([before * 0, overhang]))


@spells_channels_first(ops.Conv)
def _spell_conv(op: ops.Conv, x: Wire, kernel: Wire, bias: Wire | None) -> Wire:
    sweeps, attributes, pads_itself = _describe_windows(op, x, kernel.shape[2:])
    padded = x if pads_itself else _pad_at_run_time(op, x, sweeps)
    dilations = [each.dilation for each in sweeps]
    return padded.op("Conv", kernel, *filter(None, [bias]), dilations=dilations, group=op.groups, **attributes)


@spells_channels_first(ops.ConvTranspose)
def _spell_conv_transpose(op: ops.ConvTranspose, x: Wire, kernel: Wire, bias: Wire | None) -> Wire:
    window: Any = kernel.shape[2:]
    options = op.stride, op.padding, op.dilation, op.output_padding
    sweeps = geometry.transposed_sweeps([_ANY_SIZE] * len(window), window, *options)
    trimmed = [(each.count - 1) * each.stride + each.span - each.before - each.size for each in sweeps]
    return x.op(
        "ConvTranspose",
        kernel,
        *filter(None, [bias]),
        kernel_shape=list(window),
        strides=[each.stride for each in sweeps],
        dilations=[each.dilation for each in sweeps],
        pads=[each.before for each in sweeps] + [max(cells, 0) for cells in trimmed],
        output_padding=[max(-cells, 0) for cells in trimmed],
        group=op.groups,
    )


@spells_channels_first(ops.MaxPool)
def _spell_max_pool(op: ops.MaxPool, x: Wire) -> Wire:
    values = x.provided_exact(x).cast(DOUBLE) if x.dtype == INTEGER else x
    sweeps, attributes, pads_itself = _describe_windows(op, x, op.window)
    padded = values if pads_itself else _pad_at_run_time(op, values, sweeps, -math.inf)
    return padded.op("MaxPool", **attributes).cast(x.dtype)


@spells_channels_first(ops.AvgPool)
def _spell_avg_pool(op: ops.AvgPool, x: Wire) -> Wire:
    sweeps, attributes, pads_itself = _describe_windows(op, x, op.window)
    if not pads_itself:
        counted = _pad_at_run_time(op, x.slice(0, 0, 1).slice(1, 0, 1).full_like(1), sweeps, op.count_padding)
        return _pad_at_run_time(op, x, sweeps).op("AveragePool", **attributes) / counted.op("AveragePool", **attributes)
    margins = [(each.before, each.after) for each in sweeps]
    counts_padding = op.count_padding and np.any(margins)
    if not (counts_padding and any(map(_overhang, sweeps))):
        return x.op("AveragePool", count_include_pad=int(counts_padding), **attributes)
    # Padding counts and overhang does not, which no attribute says. So each window's sum gets its own divisor.
    ones = np.ones((1, 1, *(each.size for each in sweeps)), "float32")
    options = {name: getattr(op, name) for name in ("window", "stride", "padding", "ceil", "count_padding")}
    return x.op("AveragePool", count_include_pad=0, **attributes) * avg_pool(ones, **options)


@spells_channels_first(ops.MaxPoolPositions)
def _spell_max_pool_positions(op: ops.MaxPoolPositions, x: Wire) -> Wire:
    _, attributes, pads_itself = _describe_windows(op, x, op.window)
    if not pads_itself:
        raise NoOnnxFormError("that pads a free size for these strides. Give --input-shape")
    _, name = x.owner.add("MaxPool", [x], 2, **attributes)
    cells = x.op("Shape").slice(0, 2).reduce("Prod", [0])
    return Wire(x.owner, name, INTEGER).op("Mod", cells).cast(FLOAT)  # ONNX counts through all channels


@spells(ops.Unpool)
def _spell_unpool(op: ops.Unpool, x: Wire, positions: Wire) -> Wire:
    sizes = geometry.positive_per_axis("size", op.size, x.rank - 2)
    zeros = x.like(0).expand([x.size(0), x.size(1), math.prod(sizes)])
    cells = as_indices(positions, "a position").reshape([0, 0, -1])
    planes = zeros.op("ScatterElements", cells, x.reshape([0, 0, -1]), axis=2)
    return planes.reshape([0, 0, *sizes])


@spells(ops.GlobalAvgPool, ops.GlobalMaxPool)
def _spell_global_pool(op: ops.GlobalAvgPool | ops.GlobalMaxPool, x: Wire) -> Wire:
    is_mean = isinstance(op, ops.GlobalAvgPool)
    if op.channels_last or x.dtype == INTEGER:
        return x.reduce("Mean" if is_mean else "Max", spatial_axes(x.rank, op.channels_last), op.keepdims)
    y = x.op("GlobalAveragePool" if is_mean else "GlobalMaxPool")
    return y if op.keepdims else y.op("Flatten")


def _scale_up(x: Wire, factor: Any, **attributes: str) -> Wire:
    factors = geometry.positive_per_axis("factor", factor, x.rank - 2)
    return x.op("Resize", None, x.owner.constant([1, 1, *factors], FLOAT), **attributes)


def _repeat_cells(x: Wire, factor: Any) -> Wire:
    return _scale_up(x, factor, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")


@spells_channels_first(ops.Upsample)
def _spell_upsample(op: ops.Upsample, x: Wire) -> Wire:
    if x.dtype == FLOAT:
        return _repeat_cells(x, op.factor)
    y = x
    for axis, factor in enumerate(geometry.positive_per_axis("factor", op.factor, x.rank - 2), 2):
        y = y.op("Gather", (x.size(axis) * factor).arange() / factor, axis=axis)
    return y


@spells_channels_first(ops.UpsampleLinear)
def _spell_upsample_linear(op: ops.UpsampleLinear, x: Wire) -> Wire:
    coordinates = _COORDINATES["centers" if op.half_pixel else "origin"]
    return _scale_up(x, op.factor, mode="linear", coordinate_transformation_mode=coordinates)


def _find_nearest_cells(x: Wire, axis: int, new: int, align: str) -> Wire:
    """ONNX's own Resize rounds otherwise, and so takes other cells at a near tie."""
    if old := x.shape[axis]:
        return x.integers(nearest_cells(old, new, align))
    size = x.size(axis)
    step = (size - 1).cast(FLOAT) / max(new - 1, 1) if align == "corners" else size.cast(FLOAT) / new
    places = step * (np.arange(new) + (0.5 if align == "centers" else 0))
    return (places + 0.5 if align == "corners" else places).cast(INTEGER).op("Min", size - 1)


@spells_channels_first(ops.Resize)
def _spell_resize(op: ops.Resize, x: Wire) -> Wire:
    sizes = geometry.positive_per_axis("size", op.size, x.rank - 2)
    if not op.nearest:
        shape = join([x.size(0), x.size(1), x.integers(sizes)])
        return x.op("Resize", None, None, shape, mode="linear", coordinate_transformation_mode=_COORDINATES[op.align])
    pairs = list(zip(x.shape[2:], sizes, strict=True))
    factors = [
        new // old
        for old, new in pairs
        if old and np.array_equal(nearest_cells(old, new, op.align), np.arange(old).repeat(new // old))
    ]
    if len(factors) == len(pairs) and x.dtype == FLOAT:
        return _repeat_cells(x, factors)
    y = x
    for axis, new in enumerate(sizes, 2):
        y = y.op("Gather", _find_nearest_cells(x, axis, new, op.align), axis=axis)
    return y


@spells(ops.ExtractPatches)
def _spell_extract_patches(op: ops.ExtractPatches, x: Wire) -> Wire:
    sweeps = _sweeps_of(op, x.shape[1:-1], op.window)
    if _padding_follows_size(op, x.shape[1:-1], sweeps):
        padded = move_channels_last(_pad_at_run_time(op, move_channels_first(x), sweeps), x.rank)
    else:
        padded = pad_spatial(x, [(each.before, each.after) for each in sweeps], channels_last=True)
    taps = []
    for cell in itertools.product(*(range(each.window) for each in sweeps)):
        tap = padded
        for axis, (sweep, index) in enumerate(zip(sweeps, cell, strict=True), 1):
            start = index * sweep.dilation
            tap = tap.slice(axis, start, start + 1 - sweep.span or None, sweep.stride)
        taps.append(tap)
    return join(taps, -1)
