"""Turning the outputs of SSD and of Faster R-CNN into boxes in a photograph's pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnlib.command.boxes.placement import Placement
from nnlib.common.arrays import Array
from nnlib.layers.detection import decode_boxes, non_maximum_suppression

_OVERLAP = 0.3
"""py-faster-rcnn's TEST.NMS."""
_LAST_PIXEL = np.array([0, 0, 1, 1])
"""A box of Faster R-CNN includes its last row and column."""


class Detection(NamedTuple):
    class_number: int
    score: float
    box: Sequence[float]
    """Left, top, right and bottom."""


@dataclass(frozen=True)
class SingleShotDetector:
    """Its `output` is a table that `nnlib.detect` made."""

    output: str
    classes: int
    background: int

    @property
    def outputs(self) -> list[str]:
        return [self.output]

    def decode(
        self, results: Mapping[str, Array], sample: int, placement: Placement, threshold: float
    ) -> list[Detection]:
        table = results[self.output].reshape(-1, 7)
        rows = table[(table[:, 0] == sample) & (table[:, 1] >= 0) & (table[:, 2] >= threshold)]
        _check_not_nan(self.output, rows)
        boxes = placement.to_photograph(rows[:, 3:] * np.tile(placement.cropped, 2))
        return _list_detections(rows[:, 1], rows[:, 2], boxes.clip(0, np.tile(placement.photograph, 2)))


@dataclass(frozen=True)
class TwoStageDetector:
    """For each region that it proposes, it gives the classes' `scores`, and `deltas` that move the region's box."""

    scores: str
    deltas: str
    image_info: str
    """The input im_info."""
    classes: int
    background: int = 0

    @property
    def outputs(self) -> list[str]:
        return [self.scores, self.deltas]

    @property
    def regions(self) -> str:
        """The key among the results under which `decode` looks for the regions, which are seldom an output."""
        return f"the regions of {self.scores}"

    def decode(
        self, results: Mapping[str, Array], sample: int, placement: Placement, threshold: float
    ) -> list[Detection]:
        """Follow py-faster-rcnn's `im_detect` and `test_net`, which work in the photograph's pixels."""
        for name in self.outputs:
            _check_not_nan(name, results[name])
        is_own = results[self.regions][:, 0] == sample
        regions = placement.to_photograph(results[self.regions][is_own, 1:]) + _LAST_PIXEL
        scores = results[self.scores].reshape(len(is_own), self.classes)[is_own]
        deltas = results[self.deltas].reshape(len(is_own), -1, 4)[is_own].astype("float64")
        if deltas.shape[1] != self.classes:  # R-FCN has one box for the background, and one for all classes
            deltas = deltas[:, [-1] * self.classes]
        with np.errstate(over="ignore"):
            boxes = decode_boxes(deltas, regions[:, None], "center_size").clip(0, np.tile(placement.photograph - 1, 2))
        kept = np.zeros(scores.shape, bool)
        for number in range(self.background + 1, self.classes):
            rows = np.flatnonzero(scores[:, number] >= threshold)
            rows = rows[np.argsort(-scores[rows, number], kind="stable")]
            kept[rows[non_maximum_suppression(boxes[rows, number] + _LAST_PIXEL, _OVERLAP)], number] = True
        return _list_detections(kept.nonzero()[1], scores[kept], boxes[kept])


Detector = SingleShotDetector | TwoStageDetector


def _check_not_nan(name: str, values: Array) -> None:
    if np.isnan(values).any():
        raise ValueError(f"output {name!r} holds NaN, which is no box. Check the weights, and the input's scale")


def _list_detections(classes: Array, scores: Array, boxes: Array) -> list[Detection]:
    """Return them best first."""
    order = np.argsort(-scores, kind="stable")
    return [Detection(int(classes[i]), float(scores[i]), boxes[i].tolist()) for i in order]


def name_classes(detector: Detector, labels: Sequence[str]) -> list[str]:
    """Return a name for each class. The labels may leave out the background."""
    if not labels:
        return list(map(str, range(detector.classes)))
    has_background = 0 <= detector.background < detector.classes
    if len(labels) == detector.classes:
        return list(labels)
    if has_background and len(labels) == detector.classes - 1:
        return [*labels[: detector.background], "background", *labels[detector.background :]]
    background = f", of which number {detector.background} is the background" if has_background else ""
    raise ValueError(f"there are {len(labels)} labels, but the detector has {detector.classes} classes{background}")
