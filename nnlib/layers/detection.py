"""The end of a single-shot detector. A box is (left, top, right, bottom), in shares of the image's width and height.

Both functions work on the host, because they are small and choosing boxes is serial, and answer on the arrays' device.
"""

import math
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from nnlib.common.arrays import Array, namespace, on_host
from nnlib.common.errors import check_choice

__all__ = ["detect", "detect_backward", "prior_boxes"]

CODINGS = ("corner", "corner_size", "center_size")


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
    """Return (1, 2, 4 P): a box of each width and height around each cell of `features`, then four `variances` each.

    Only the (N, C, H, W) shapes of the arrays are read. Cell i has its centre at (i + offset) * step pixels. `step` and
    `image_size` are (vertical, horizontal); without them the cells cover `image`. `clip` keeps boxes inside the image.
    """
    extent, cells = np.array(image_size or image.shape[2:]), features.shape[2:]
    centers = (np.indices(cells).reshape(2, -1).T + offset) * (step or extent / cells)
    centers, halves = centers[:, None, ::-1], np.transpose([widths, heights]) / 2
    boxes = np.concatenate([centers - halves, centers + halves], axis=-1) / np.tile(extent[::-1], 2)
    both = [boxes.clip(0, 1) if clip else boxes, np.broadcast_to(variances, boxes.shape)]
    return namespace(features).asarray(np.reshape(both, (1, 2, -1)), features.dtype)


def _decoded(shifts: Array, priors: Array, coding: str) -> Array:
    sizes = priors[..., 2:] - priors[..., :2]
    if coding != "center_size":
        return priors + (shifts if coding == "corner" else shifts * np.tile(sizes, 2))
    centers = (priors[..., :2] + priors[..., 2:]) / 2 + shifts[..., :2] * sizes
    halves = np.exp(shifts[..., 2:]) * sizes / 2
    return np.concatenate([centers - halves, centers + halves], axis=-1)


def _areas(starts: Array, ends: Array) -> Array:
    return np.maximum(ends - starts, 0).prod(axis=-1)


def _survivors(boxes: Array, overlap: float, decay: float) -> list[int]:
    """Go through `boxes` in order, and keep each that overlaps no kept one by more than `overlap`."""
    starts, ends = boxes[:, :2], boxes[:, 2:]
    areas, worst, kept, begin = _areas(starts, ends), np.zeros(len(boxes), boxes.dtype), [], 0
    while (free := np.flatnonzero(worst[begin:] <= overlap)).size:
        best = begin + int(free[0])
        kept.append(best)
        begin = best + 1
        shared = _areas(np.maximum(starts[begin:], starts[best]), np.minimum(ends[begin:], ends[best]))
        union = np.where(shared > 0, areas[begin:] + areas[best] - shared, 1)
        worst[begin:] = np.fmax(worst[begin:], shared / union)
        overlap *= decay if overlap > 0.5 else 1
    return kept


def _best(scores: Array, count: int | None) -> Array:
    return np.argsort(-scores, kind="stable")[:count]


def detect(
    shifts: Array,
    scores: Array,
    priors: Array,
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
) -> Array:
    """Return (1, 1, D, 7): a row (sample, class, score, *box) per detection, by sample, class and falling score.

    scores: (N, P * classes). shifts: (N, P * 4), or without `shared_boxes` (N, P * classes * 4); `coding` says how they
    move the `priors`. In each class but the `background`, the best `candidates` above `threshold` compete: one that
    overlaps a better survivor by more than `overlap` drops out, and while that is above 0.5 each survivor multiplies it
    by `decay`. Each sample then keeps its best `keep`. If none has a detection, each gets the row (sample, -1, ... -1).
    """
    check_choice("coding", coding, CODINGS)
    (anchors, variances), samples = on_host(priors)[0].reshape(2, -1, 1, 4), len(scores)
    wanted = [(samples, len(anchors) * width) for width in (4 if shared_boxes else 4 * classes, classes)]
    if [(len(array), math.prod(array.shape[1:])) for array in (shifts, scores)] != wanted:
        raise ValueError(f"{len(anchors)} priors do not fit shifts of {shifts.shape} and scores of {scores.shape}")
    moves = on_host(shifts).reshape(samples, len(anchors), -1, 4)
    boxes = _decoded(moves * variances if use_variances else moves, anchors, coding)
    found = []
    for sample, table in enumerate(on_host(scores).reshape(samples, -1, classes)):
        rows = [np.empty((0, 7))]
        for label in (label for label in range(classes) if label != background):
            own_scores, own_boxes = table[:, label], boxes[sample, :, 0 if shared_boxes else label]
            chosen = np.flatnonzero(own_scores > (-math.inf if threshold is None else threshold))
            chosen = chosen[_best(own_scores[chosen], candidates)]
            chosen = chosen[_survivors(own_boxes[chosen], overlap, decay)]
            names = np.broadcast_to([sample, label], (len(chosen), 2))
            rows.append(np.column_stack([names, own_scores[chosen], own_boxes[chosen]]))
        joined = np.concatenate(rows)
        found.append(joined[np.sort(_best(joined[:, 2], keep))])
    result = np.concatenate(found)
    if not len(result):
        result = np.column_stack([np.arange(samples), np.full((samples, 6), -1)])
    return namespace(scores).asarray(result[None, None], scores.dtype)


def detect_backward(dout: Array) -> NoReturn:
    """Raise ValueError: zeros would pass for a gradient."""
    raise ValueError("detect (DetectionOutput) has no gradient. Translate with --outputs set to the blobs that feed it")
