"""Making and choosing boxes. Until the last step, each candidate keeps its place and only a mask says which remain."""

import math
from typing import Any

import numpy as np

from nnlib.graph import ops
from nnlib.layers.detection import prior_boxes
from nnlib.training import keywords
from translator.onnx.ops.arithmetic import find_largest
from translator.onnx.table import NoOnnxFormError, spells
from translator.onnx.wires import DOUBLE, FLOAT, Wire, join, scan

_NO_LIMIT = 2**31 - 1


@spells(ops.PriorBoxes)
def _spell_prior_boxes(op: ops.PriorBoxes, features: Wire, image: Wire) -> Wire:
    """They depend on sizes alone."""
    sizes: Any = [x.shape[2:] for x in (features, image)]
    if not all(map(all, sizes)):
        raise NoOnnxFormError("for free sizes. Give --input-shape")
    options = {name: getattr(op, name) for name in keywords(prior_boxes)}
    return features.like(prior_boxes(*(np.zeros((1, 1, *each), "float32") for each in sizes), **options))


def _decode_boxes(shifts: Wire, priors: Wire, coding: str) -> Wire:
    starts, ends = priors.split(-1, 2)
    sizes = ends - starts
    if coding != "center_size":
        return priors + (shifts if coding == "corner" else shifts * join([sizes, sizes], -1))
    moves, growth = shifts.split(-1, 2)
    centers = (starts + ends) / 2 + moves * sizes
    half_sizes = growth.op("Exp") * sizes / 2
    return join([centers - half_sizes, centers + half_sizes], -1)


def _rank(scores: Wire, is_eligible: Wire, count: int | None) -> tuple[Wire, Wire]:
    """Return the best `count` scores along the last axis and their positions. One that is not eligible is -inf."""
    size = scores.size(-1)
    return find_largest(is_eligible.where(scores, -math.inf), size if count is None else size.op("Min", count), -1)


def _suppress(boxes: Wire, is_eligible: Wire, overlap: float, limit: int = _NO_LIMIT) -> Wire:
    """Return which of the ranked boxes (B, K, 4) survive non-maximum suppression: (B, K)."""
    starts, ends = boxes.split(-1, 2)
    boxes = join([starts, ends.op("Max", starts)], -1)  # ONNX would turn a box round that is inside out
    count = is_eligible.size(1)
    # Ranks stand for the scores, so that no runtime breaks a tie in its own way.
    ranks = is_eligible.where((count - count.arange()).cast(FLOAT), 0).unsqueeze(1)
    chosen = boxes.op("NonMaxSuppression", ranks, boxes.integers([limit]), [min(overlap, 1)], [0.5])
    cells = chosen.take([0, 2], axis=1)
    return is_eligible.full_like(False).op("ScatterND", cells, is_eligible.like(True).expand([chosen.size(0)]))


def _suppress_adaptively(boxes: Wire, is_eligible: Wire, overlap: float, decay: float) -> Wire:
    """As `_suppress`, but each survivor multiplies `overlap` by `decay` while that is above 0.5."""

    def area(starts: Wire, ends: Wire) -> Wire:
        return (ends - starts).op("Max", 0).reduce("Prod", [-1], keepdims=False)

    starts, ends = boxes.split(-1, 2)
    areas = area(starts, ends)

    def decide(states: list[Wire], entries: list[Wire]) -> list[Wire]:
        max_iou, limit = states
        position, is_candidate = entries
        start, end = starts.take(position, axis=1), ends.take(position, axis=1)
        is_kept = is_candidate & (max_iou.take(position, axis=1) <= limit.cast(FLOAT))
        intersection = area(starts.op("Max", start), ends.op("Min", end))
        iou = intersection / (areas + area(start, end) - intersection)
        max_iou = (is_kept & (iou > max_iou)).where(iou, max_iou)
        return [max_iou, (is_kept & (limit > 0.5)).where(limit * decay, limit), is_kept]

    first = [areas.full_like(0), boxes.owner.constant(overlap, DOUBLE).expand([areas.size(0), 1])]
    *_, is_kept = scan(decide, first, [areas.size(1).arange().unsqueeze(1), is_eligible.transpose([1, 0]).unsqueeze(2)])
    return is_kept.squeeze(2).transpose([1, 0])


def _number_along(axis: int, like: Wire, rank: int) -> Wire:
    """Return each cell's position along `axis`, as floats in the shape of `like`."""
    positions = like.size(axis).arange().cast(FLOAT).unsqueeze(*range(1, rank - axis))
    return positions.op("Expand", like.op("Shape"))


def _select_rows(rows: Wire, width: int, is_kept: Wire) -> Wire:
    return rows.reshape([-1, width]).op("Compress", is_kept.reshape([-1]), axis=0)


def _place_boxes(op: ops.Detect, shifts: Wire, priors: Wire, prior_shifts: Wire | None) -> Wire:
    """Return (N, P, 1, 4), or without `shared_boxes` (N, P, classes, 4)."""
    anchors, variances = priors.take(0).reshape([2, -1, 1, 4]).split(0, 2)
    factors = variances if op.use_variances else 1
    if prior_shifts:
        anchors = _decode_boxes(prior_shifts.reshape([0, -1, 1, 4]) * factors, anchors, op.coding)
    boxes = _decode_boxes(
        shifts.reshape([0, -1, 1 if op.shared_boxes else op.classes, 4]) * factors, anchors, op.coding
    )
    return boxes.clip(0, 1) if op.clip else boxes


@spells(ops.Detect)
def _spell_detect(
    op: ops.Detect, shifts: Wire, scores: Wire, priors: Wire, prior_scores: Wire | None, prior_shifts: Wire | None
) -> Wire:
    classes = np.arange(op.classes)
    scores = scores.reshape([0, -1, op.classes])
    if prior_scores:
        is_empty = prior_scores.reshape([0, -1, 2]).slice(2, 1) < op.objectness
        scores = is_empty.where(classes == 0, scores)
    scores = scores.transpose([0, 2, 1])
    threshold = -math.inf if op.threshold is None else op.threshold
    thresholds = np.where(classes == op.background, math.inf, threshold)
    scores, positions = _rank(scores, scores > thresholds[:, None], op.candidates)

    boxes = _place_boxes(op, shifts, priors, prior_shifts)
    cells = positions if op.shared_boxes else positions * op.classes + classes[:, None]
    boxes = boxes.reshape([0, -1, 4]).op("GatherND", cells.unsqueeze(3), batch_dims=1)
    class_boxes = boxes.reshape([-1, scores.size(2), 4])
    is_eligible = scores.op("Flatten", axis=2) > -math.inf
    if op.decay != 1 and op.overlap > 0.5:
        is_kept = _suppress_adaptively(class_boxes, is_eligible, op.overlap, op.decay)
    else:
        is_kept = _suppress(class_boxes, is_eligible, op.overlap)

    is_kept = is_kept.reshape([scores.size(0), -1])
    if op.keep is not None:
        best, places = _rank(scores.op("Flatten"), is_kept, op.keep)
        is_kept = is_kept.full_like(False).op("ScatterElements", places, best > -math.inf, axis=1)
    labels = [_number_along(0, scores, 3), _number_along(1, scores, 3), scores]
    rows = _select_rows(join([*(each.unsqueeze(3) for each in labels), boxes], 3), 7, is_kept)

    samples = scores.size(0)
    blanks = join([samples.arange().cast(FLOAT).unsqueeze(1), scores.like(-1).expand([samples, 6])], 1)
    return join([rows, _select_rows(blanks, 7, rows.size(0).equals(0).expand([samples]))]).unsqueeze(0, 1)


def _make_anchors(op: ops.ProposeRegions, scores: Wire) -> Wire:
    """Return (H * W * A, 4)."""
    height, width = scores.size(2), scores.size(3)
    cells = (height * width).arange()
    columns_and_rows = join([cells.op("Mod", width).unsqueeze(1), (cells / width).unsqueeze(1)] * 2, 1)
    half_sizes = np.transpose([op.widths, op.heights]) / 2
    centers = (columns_and_rows.cast(DOUBLE) * op.stride + op.offset).unsqueeze(1)
    return (centers + np.hstack([-half_sizes, half_sizes])).cast(FLOAT).reshape([-1, 4])


@spells(ops.ProposeRegions)
def _spell_propose_regions(op: ops.ProposeRegions, scores: Wire, shifts: Wire, image_info: Wire) -> list[Wire]:
    info = image_info.op("Flatten").unsqueeze(1)
    limits = info.take([1, 0, 1, 0], axis=2) - 1
    scales = info.slice(2, 2, 4).slice(2, step=-1)
    limits = limits.provided((limits >= 0).slice(2, 0, 2) & (scales >= 0), "im_info is not a height, width and scale")
    shifts = shifts.transpose([0, 2, 3, 1]).reshape([0, -1, 4])
    boxes = _decode_boxes(shifts, _make_anchors(op, scores), "center_size").clip(0, limits)

    last_cell = np.array([0, 0, 1, 1])  # a box includes its last row and column
    starts, ends = (boxes + last_cell).split(2, 2)
    is_wide, is_high = (ends - starts >= scales * op.min_size).split(2, 2)
    is_large = (is_wide & is_high).squeeze(2)
    scores = is_large.where(scores.slice(1, len(op.widths)).transpose([0, 2, 3, 1]).op("Flatten"), 0)
    scores, positions = _rank(scores, is_large | is_large.like(op.keep_small), op.candidates)
    boxes = boxes.op("GatherND", positions.unsqueeze(2), batch_dims=1)
    is_kept = _suppress(boxes + last_cell, scores > -math.inf, op.overlap, op.keep)
    rows = join([_number_along(0, scores, 2).unsqueeze(2), boxes, scores.unsqueeze(2)], 2)
    return _select_rows(rows, 6, is_kept).split(1, [5, 1])
