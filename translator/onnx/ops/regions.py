"""Pooling over regions of interest. A region is a row of its image's index and its corners."""

import numpy as np

from nnlib.graph import ops
from translator.onnx.ops.elementwise import round_half_away, truncate
from translator.onnx.ops.shaping import as_indices, pad_spatial
from translator.onnx.table import spells
from translator.onnx.wires import DOUBLE, FLOAT, INTEGER, Wire


def _read_regions(rois: Wire) -> tuple[Wire, Wire]:
    """Return each region's image, and the corners (R, 4)."""
    rows = rois.reshape([-1, 5])
    return as_indices(truncate(rows.take(0, axis=1)), "a region's image"), rows.slice(1, 1)


@spells(ops.RoiPool)
def _spell_roi_pool(op: ops.RoiPool, x: Wire, rois: Wire) -> Wire:
    return x.op("MaxRoiPool", rois.reshape([-1, 5]), pooled_shape=[op.height, op.width], spatial_scale=float(op.scale))


@spells(ops.RoiAlign)
def _spell_roi_align(op: ops.RoiAlign, x: Wire, rois: Wire) -> Wire:
    images, corners = _read_regions(rois)
    return x.op(
        "RoiAlign",
        corners,
        images,
        coordinate_transformation_mode="output_half_pixel",
        output_height=op.height,
        output_width=op.width,
        sampling_ratio=op.samples or 0,
        spatial_scale=float(op.scale),
    )


def _cut_into_bins(start: Wire, stop: Wire, bins: int, size: Wire) -> tuple[Wire, Wire]:
    """Return each bin's first cell along an axis, and the one after its last: both (R, bins)."""
    # The quotient and the product round in float32, and that decides where a bin ends.
    step = (stop - start).op("Max", 0.1) / np.full(bins + 1, bins)
    edges = (step * np.arange(bins + 1) + start).clip(0, size.cast(FLOAT))
    return edges.slice(1, 0, -1).op("Floor").cast(INTEGER), edges.slice(1, 1).op("Ceil").cast(INTEGER)


@spells(ops.PsRoiPool)
def _spell_ps_roi_pool(op: ops.PsRoiPool, x: Wire, rois: Wire) -> Wire:
    """A bin's sum is four entries of a summed-area table. That holds doubles, or the differences would lose digits."""
    images, corners = _read_regions(rois)
    left, top, right, bottom = ((round_half_away(corners) + np.array([0, 0, 1, 1])).cast(FLOAT) * op.scale).split(1, 4)
    first_row, end_row = (each.unsqueeze(2) for each in _cut_into_bins(top, bottom, op.bins, x.size(2)))
    first_column, end_column = (each.unsqueeze(1) for each in _cut_into_bins(left, right, op.bins, x.size(3)))

    channels = (x.shape[1] or 0) // op.bins**2
    padded = pad_spatial(x, [(1, 0), (1, 0)], channels_last=False).cast(DOUBLE)
    table = padded.op("CumSum", x.integers(2)).op("CumSum", x.integers(3))
    table = table.reshape([0, channels, -1]).transpose([0, 2, 1]).reshape([-1, channels])
    planes = images.unsqueeze(1, 2) * op.bins**2 + np.arange(op.bins**2).reshape(op.bins, op.bins)

    def sum_before(row: Wire, column: Wire) -> Wire:
        return table.take((planes * (x.size(2) + 1) + row) * (x.size(3) + 1) + column)

    def sum_left_of(column: Wire) -> Wire:
        return sum_before(end_row, column) - sum_before(first_row, column)

    areas = ((end_row - first_row) * (end_column - first_column)).op("Max", 1).cast(DOUBLE).unsqueeze(3)
    return ((sum_left_of(end_column) - sum_left_of(first_column)) / areas).cast(FLOAT).transpose([0, 3, 1, 2])
