"""Detectors' layers as plain loops, one value at a time, for what OpenCV lacks or ignores."""

import itertools
import math

import numpy as np


def _interpolate(plane, y, x):
    height, width = plane.shape
    if not (-1 <= y <= height and -1 <= x <= width):
        return 0
    y = min(max(y, 0), height - 1)
    x = min(max(x, 0), width - 1)
    (top, left), (below, beside) = (int(y), int(x)), (min(int(y) + 1, height - 1), min(int(x) + 1, width - 1))
    upper = plane[top, left] + (x - left) * (plane[top, beside] - plane[top, left])
    lower = plane[below, left] + (x - left) * (plane[below, beside] - plane[below, left])
    return upper + (y - top) * (lower - upper)


def roi_align(features, rois, height, width, scale, ratio):
    y = np.zeros((len(rois), features.shape[1], height, width))
    for r, c, i, j in np.ndindex(y.shape):
        left, top, right, bottom = rois[r, 1:] * np.float32(scale)  # these stay float32, as in Detectron
        bin_height = max(bottom - top, 1) / height
        bin_width = max(right - left, 1) / width
        down, across = (ratio if ratio > 0 else math.ceil(side) for side in (bin_height, bin_width))
        for a, b in np.ndindex(down, across):
            row = top + i * bin_height + (a + 0.5) * bin_height / down
            column = left + j * bin_width + (b + 0.5) * bin_width / across
            y[r, c, i, j] += _interpolate(features[int(rois[r, 0]), c], row, column) / (down * across)
    return y


def reorg(x, stride, reverse):
    """Return each sample's values in memory order, moved by Darknet's index arithmetic."""
    _, channels, height, width = x.shape
    flat = x.reshape(len(x), -1)
    y = np.zeros_like(flat)
    for narrow, (c, i, j) in enumerate(np.ndindex(channels, height, width)):
        offset, plane = divmod(c, channels // stride**2)
        row = (plane * height + i) * stride + offset // stride
        wide = (row * width + j) * stride + offset % stride
        y[:, wide if reverse else narrow] = flat[:, narrow if reverse else wide]
    return y


def _pixel_iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]) + 1, 0) * max(min(a[3], b[3]) - max(a[1], b[1]) + 1, 0)
    return shared / (sum((box[2] - box[0] + 1) * (box[3] - box[1] + 1) for box in (a, b)) - shared)


def proposals(scores, shifts, info, scales, keep_small):
    """Return one image's rows of left, top, right, bottom and score, by py-faster-rcnn's default settings."""
    sizes = [(w * scale, h * scale) for (w, h), scale in itertools.product([(23, 12), (16, 16), (11, 22)], scales)]
    rows = []
    for i, j, a in np.ndindex(*scores.shape[1:], len(sizes)):
        w, h = sizes[a]
        dx, dy, dw, dh = shifts[4 * a : 4 * a + 4, i, j].tolist()
        x, y = 16 * j + 8 + dx * w, 16 * i + 8 + dy * h
        left, right = (min(max(x + side * w * math.exp(dw), 0), info[1] - 1) for side in (-0.5, 0.5))
        top, bottom = (min(max(y + side * h * math.exp(dh), 0), info[0] - 1) for side in (-0.5, 0.5))
        is_large = min(right - left, bottom - top) + 1 >= 16 * info[2]
        if is_large or keep_small:
            rows.append([left, top, right, bottom, scores[len(sizes) + a, i, j] * is_large])
    kept = []
    for row in sorted(rows, key=lambda row: -row[4]):
        if all(_pixel_iou(row, other) <= 0.7 for other in kept):
            kept.append(row)
    return np.array(kept[:300])


def second_stage(regions, scores, deltas, image_shape, threshold):
    """Return one image's rows of class, score and box, best first, by py-faster-rcnn's and py-R-FCN's defaults."""
    height, width, _ = image_shape
    found = []
    for number in range(1, scores.shape[1]):
        rows = []
        for (left, top, right, bottom), score, moves in zip(regions.tolist(), scores[:, number], deltas, strict=True):
            dx, dy, dw, dh = moves[4:] if len(moves) == 8 else moves[4 * number : 4 * number + 4]
            w, h = right - left + 1, bottom - top + 1
            x, y = left + w / 2 + dx * w, top + h / 2 + dy * h
            left, right = (min(max(x + side * w * math.exp(dw), 0), width - 1) for side in (-0.5, 0.5))
            top, bottom = (min(max(y + side * h * math.exp(dh), 0), height - 1) for side in (-0.5, 0.5))
            rows.append([number, score, left, top, right, bottom])
        kept = []
        for row in sorted(rows, key=lambda row: -row[1]):
            if all(_pixel_iou(row[2:], other[2:]) <= 0.3 for other in kept):
                kept.append(row)
        found += [row for row in kept if row[1] >= threshold]
    return sorted(found, key=lambda row: -row[1])
