"""Projective warps. They gather their pixels, since GridSample reflects and rounds otherwise, and cannot wrap."""

import functools
import itertools
import operator

from nnlib.common import geometry
from nnlib.graph import ops
from translator.onnx.ops.elementwise import round_half_away, truncate
from translator.onnx.ops.windows import spells_channels_first
from translator.onnx.wires import FLOAT, INTEGER, Wire


def _move_inside(at: Wire, length: Wire, fill_mode: str) -> Wire:
    if fill_mode == "constant":
        return at
    if fill_mode == "reflect":
        at = at.op("Mod", length * 2, fmod=1)
        at = (at < -length).where(at + length * 2, (at < 0).where(-at - 1, at))
        at = (at >= length).where(length * 2 - at - 1, at)
    elif fill_mode == "wrap":
        periods = truncate(at / (length - 1).op("Max", 1))
        at = at - length * (at < 0).where(periods - 1, (at > length - 1).where(periods, 0))
    return at.clip(0, length - 1)


def _find_neighbors(op: ops.WarpPerspective, at: Wire, size: Wire) -> list[tuple[Wire, Wire, Wire]]:
    """Return the cells that the coordinates read along one axis, each with whether it is inside and its weight."""
    length = size.cast(FLOAT)
    at = _move_inside(at, length, op.fill_mode)
    below = at.op("Floor")
    linear = [(below, 1 - (at - below)), (below + 1, at - below)]
    taps = [(round_half_away(at).cast(FLOAT), at * 0 + 1)] if op.nearest else linear  # the weight of a NaN is NaN
    return [(cell.cast(INTEGER), (cell >= 0) & (cell < length), weight) for cell, weight in taps]


@spells_channels_first(ops.WarpPerspective)
def _spell_warp_perspective(op: ops.WarpPerspective, x: Wire, transforms: Wire) -> Wire:
    sizes = [x.size(2), x.size(3)]
    if op.size is not None:
        sizes = [x.integers([size]) for size in geometry.positive_per_axis("size", op.size, 2)]
    a0, a1, a2, b0, b1, b2, c0, c1 = transforms.expand([x.size(0), 8]).unsqueeze(2).split(1, 8)
    down = sizes[0].arange().cast(FLOAT).unsqueeze(1)
    across = sizes[1].arange().cast(FLOAT)
    k = c0 * across + c1 * down + 1
    is_finite = ~k.equals(0)
    k = is_finite.where(k, 1)
    rows = _find_neighbors(op, (b0 * across + b1 * down + b2) / k, x.size(2))
    columns = _find_neighbors(op, (a0 * across + a1 * down + a2) / k, x.size(3))

    pixels = x.reshape([0, 0, -1]).transpose([0, 2, 1])
    terms = []
    for (row, has_row, row_weight), (column, has_column, column_weight) in itertools.product(rows, columns):
        is_inside = (has_row & has_column & is_finite).unsqueeze(3)
        values = pixels.op("GatherND", is_inside.where((row * x.size(3) + column).unsqueeze(3), 0), batch_dims=1)
        terms.append(is_inside.where(values, op.fill_value) * (row_weight * column_weight).unsqueeze(3))
    return functools.reduce(operator.add, terms).transpose([0, 3, 1, 2])
