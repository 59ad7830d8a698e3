"""Making and choosing boxes. A box is (left, top, right, bottom): in SSD as shares of the image, else in pixels.

The functions work on the host, because they are small and choosing boxes is serial, and answer on the arrays' device.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import NoReturn

import numpy as np

from nnlib.common.arrays import Array, namespace, on_host
from nnlib.common.errors import check_choice

__all__ = ["detect", "detect_backward", "prior_boxes", "propose_regions"]

CODINGS = ("corner", "corner_size", "center_size")
_recorded_regions: ContextVar[list[Array] | None] = ContextVar("recorded_regions", default=None)


def prior_boxes(
    features: Array,
    image: Array,
    *,
    widths: Sequence[float],
    heights: Sequence[float],
    variances: Sequence[float],
    offset: float = 0.5,
    step: Sequence[float] | None = None,
    image_size: Sequence[int] | None = None,
    clip: bool = False,
) -> Array:
    """Make SSD's prior boxes (1, 2, 4 P): one of each width and height around each cell of `features`, and `variances`.

    Only the (N, C, H, W) shapes of the arrays are read. Cell i has its centre at (i + offset) * step pixels. `step` and
    `image_size` are (vertical, horizontal); without them the cells cover `image`. `clip` keeps boxes inside the image.
    """
    extent = np.array(image_size or image.shape[2:])
    cells = features.shape[2:]
    centers = (np.indices(cells).reshape(2, -1).T + offset) * (step or extent / cells)
    centers = centers[:, None, ::-1]
    half_sizes = np.transpose([widths, heights]) / 2
    boxes = np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1) / np.tile(extent[::-1], 2)
    boxes_and_variances = [boxes.clip(0, 1) if clip else boxes, np.broadcast_to(variances, boxes.shape)]
    return namespace(features).asarray(np.reshape(boxes_and_variances, (1, 2, -1)), features.dtype)


def decode_boxes(shifts: Array, priors: Array, coding: str) -> Array:
    sizes = priors[..., 2:] - priors[..., :2]
    if coding != "center_size":
        return priors + (shifts if coding == "corner" else shifts * np.tile(sizes, 2))
    centers = (priors[..., :2] + priors[..., 2:]) / 2 + shifts[..., :2] * sizes
    half_sizes = np.exp(shifts[..., 2:]) * sizes / 2
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)


def _areas(starts: Array, ends: Array) -> Array:
    sizes = np.maximum(ends - starts, 0)
    return sizes[:, 0] * sizes[:, 1]


def non_maximum_suppression(boxes: Array, overlap: float, decay: float = 1.0, limit: int | None = None) -> list[int]:
    """Go through `boxes` in order, and keep each that overlaps no kept one by more than `overlap`, up to `limit`."""
    starts, ends = boxes[:, :2], boxes[:, 2:]
    areas = _areas(starts, ends)
    max_iou = np.zeros(len(boxes), boxes.dtype)
    kept: list[int] = []
    begin = 0
    while len(kept) != limit and (remaining := np.flatnonzero(max_iou[begin:] <= overlap)).size:
        best = begin + int(remaining[0])
        kept.append(best)
        begin = best + 1
        intersection = _areas(np.maximum(starts[begin:], starts[best]), np.minimum(ends[begin:], ends[best]))
        union = np.where(intersection > 0, areas[begin:] + areas[best] - intersection, 1)
        max_iou[begin:] = np.fmax(max_iou[begin:], intersection / union)
        if overlap > 0.5:
            overlap *= decay
    return kept


def _top_indices(scores: Array, count: int | None) -> Array:
    return np.argsort(-scores, kind="stable")[:count]


def detect(
    shifts: Array,
    scores: Array,
    priors: Array,
    prior_scores: Array | None = None,
    prior_shifts: Array | None = None,
    *,
    classes: int,
    background: int = 0,
    coding: str = "corner",
    use_variances: bool = True,
    shared_boxes: bool = True,
    threshold: float | None = None,
    candidates: int | None = None,
    overlap: float = 0.3,
    decay: float = 1.0,
    keep: int | None = None,
    clip: bool = False,
    objectness: float = 0.01,
) -> Array:
    """Decode boxes and apply non-maximum suppression.

    The result is (1, 1, D, 7): a row (sample, class, score, *box) per detection, by sample, class and falling score.

    scores: (N, P * classes). shifts: (N, P * 4), or without `shared_boxes` (N, P * classes * 4); `coding` says how they
    move the `priors`. In each class but the `background`, the best `candidates` above `threshold` compete: one that
    overlaps a better survivor by more than `overlap` drops out, and while that is above 0.5 each survivor multiplies it
    by `decay`. Each sample then keeps its best `keep`. If none has a detection, each gets the row (sample, -1, ... -1).
    `clip` cuts the boxes to the image before they compete.

    RefineDet has a first stage. Its `prior_shifts`, (N, P * 4), move the priors first, and a prior whose second of two
    `prior_scores`, (N, P * 2), is below `objectness` counts as class 0 with a score of 1.
    """
    check_choice("coding", coding, CODINGS)
    anchors, variances = on_host(priors)[0].reshape(2, -1, 1, 4)
    samples = len(scores)
    expected = [(samples, len(anchors) * width) for width in (4 if shared_boxes else 4 * classes, classes)]
    if [(len(array), math.prod(array.shape[1:])) for array in (shifts, scores)] != expected:
        raise ValueError(f"{len(anchors)} priors do not fit shifts of {shifts.shape} and scores of {scores.shape}")
    offsets = on_host(shifts).reshape(samples, len(anchors), -1, 4)
    factors = variances if use_variances else 1
    if prior_shifts is not None:
        anchors = decode_boxes(on_host(prior_shifts).reshape(samples, len(anchors), 1, 4) * factors, anchors, coding)
    boxes = decode_boxes(offsets * factors, anchors, coding)
    if clip:
        boxes = boxes.clip(0, 1)
    all_scores = on_host(scores).reshape(samples, -1, classes)
    if prior_scores is not None:
        is_empty = on_host(prior_scores).reshape(samples, -1, 2)[..., 1:] < objectness
        all_scores = np.where(is_empty, np.arange(classes) == 0, all_scores)
    detections = []
    for sample, sample_scores in enumerate(all_scores):
        rows = [np.empty((0, 7))]
        for label in range(classes):
            if label == background:
                continue
            class_scores = sample_scores[:, label]
            class_boxes = boxes[sample, :, 0 if shared_boxes else label]
            chosen = np.flatnonzero(class_scores > (-math.inf if threshold is None else threshold))
            chosen = chosen[_top_indices(class_scores[chosen], candidates)]
            chosen = chosen[non_maximum_suppression(class_boxes[chosen], overlap, decay)]
            sample_and_label = np.broadcast_to([sample, label], (len(chosen), 2))
            rows.append(np.column_stack([sample_and_label, class_scores[chosen], class_boxes[chosen]]))
        sample_rows = np.concatenate(rows)
        detections.append(sample_rows[np.sort(_top_indices(sample_rows[:, 2], keep))])
    result = np.concatenate(detections)
    if not len(result):
        result = np.column_stack([np.arange(samples), np.full((samples, 6), -1)])
    return namespace(scores).asarray(result[None, None], scores.dtype)


def detect_backward(dout: Array) -> NoReturn:
    """Raise ValueError, since `detect` has no gradient and zeros would pass for one."""
    raise ValueError("detect (DetectionOutput) has no gradient. Translate with --outputs set to the blobs that feed it")


@contextlib.contextmanager
def record_regions() -> Iterator[list[Array]]:
    """Collect what each call of `propose_regions` proposes. Faster R-CNN's outputs are no boxes without that."""
    recorded: list[Array] = []
    token = _recorded_regions.set(recorded)
    try:
        yield recorded
    finally:
        _recorded_regions.reset(token)


def propose_regions(
    scores: Array,
    shifts: Array,
    image_info: Array,
    *,
    widths: Sequence[float],
    heights: Sequence[float],
    stride: int,
    offset: float,
    min_size: float,
    candidates: int,
    overlap: float,
    keep: int,
    keep_small: bool = False,
) -> tuple[Array, Array]:
    """Turn a region proposal network's outputs into regions (R, 5), as `roi_pool` takes them, and scores (R, 1).

    Cell i has A anchors of `widths` and `heights` around pixel i * stride + offset. scores: (N, 2 A, H, W), with the
    background's first. shifts: (N, 4 A, H, W). image_info: (N, 3), each image's height, width and the scale by which it
    was resized; a fourth value is the width's own scale.

    The moved anchors are cut to the image. Those below `min_size` times the scale drop out, or with `keep_small` score
    0. Of an image's best `candidates`, one that overlaps a better survivor by more than `overlap` drops out, and the
    first `keep` remain. Of equal scores, the earlier cell's wins. No gradient passes.
    """
    count = len(widths)
    samples, _, *cells = scores.shape
    if (scores.shape[1], shifts.shape) != (2 * count, (samples, 4 * count, *cells)):
        raise ValueError(f"{count} anchors do not fit scores of {scores.shape} and shifts of {shifts.shape}")
    if len(image_info) != samples:
        raise ValueError(f"im_info is {image_info.shape} for {samples} images. Give it a row for each")
    all_scores = on_host(scores)[:, count:].transpose(0, 2, 3, 1).reshape(samples, -1)
    all_shifts = on_host(shifts).transpose(0, 2, 3, 1).reshape(samples, -1, 4)
    if np.isnan(all_scores).any() or np.isnan(all_shifts).any():
        raise ValueError("the scores or shifts of the region proposals hold NaN")
    centers = np.indices(cells).reshape(2, -1).T[:, None, ::-1] * stride + offset
    half_sizes = np.transpose([widths, heights]) / 2
    anchors = np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1).reshape(-1, 4).astype(shifts.dtype)
    tables = []
    for sample, info in enumerate(on_host(image_info).reshape(samples, -1)):
        image_size = info[1::-1]
        scale = info[2:4][::-1]
        if not ((image_size >= 1).all() and (scale >= 0).all()):
            raise ValueError(f"im_info is {info.tolist()}, but must be the image's height, width and scale")
        with np.errstate(over="ignore"):
            boxes = decode_boxes(all_shifts[sample], anchors, "center_size").clip(0, np.tile(image_size - 1, 2))
        covered = boxes + np.array([0, 0, 1, 1], boxes.dtype)  # a box includes its last row and column
        is_large = (covered[:, 2:] - covered[:, :2] >= min_size * scale).all(axis=1)
        sample_scores = np.where(is_large, all_scores[sample], 0)
        chosen = np.flatnonzero(is_large | keep_small)
        chosen = chosen[_top_indices(sample_scores[chosen], candidates)]
        chosen = chosen[non_maximum_suppression(covered[chosen], overlap, limit=keep)]
        tables.append(np.column_stack([np.full(len(chosen), sample), boxes[chosen], sample_scores[chosen]]))
    table = np.concatenate(tables)
    if not len(table):
        raise ValueError(f"no proposed region is {min_size:g} pixels wide and high, times the scale. Check im_info")
    recorded = _recorded_regions.get()
    if recorded is not None:
        recorded.append(table[:, :5])
    xp = namespace(scores)
    return xp.asarray(table[:, :5], scores.dtype), xp.asarray(table[:, 5:], scores.dtype)
