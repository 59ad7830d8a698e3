"""SSD's PriorBox and DetectionOutput."""

import math

import numpy as np

from nnlib.graph import ops
from nnlib.graph.core import Tensor
from translator.caffe.files.schema import Message, enum_name
from translator.caffe.lowering.table import LayerCall, lowers, number, positive
from translator.common import limits
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal

_SAME_RATIO = 1e-6


def _positives(settings: Message, name: str) -> list[float]:
    values = [shortest_decimal(name, value) for value in getattr(settings, name)]
    if min(values, default=1) <= 0:
        raise TranslationError(f"{name} is {values}. Make each positive")
    return values


def _box_sizes(settings: Message) -> list[tuple[float, float]]:
    """Return each cell's boxes as (width, height)."""
    boxes = len(settings.min_size) * (1 + len(settings.aspect_ratio) * (1 + settings.flip)) + len(settings.max_size)
    if boxes > limits.PRIOR_BOXES:
        raise TranslationError(f"it has {boxes:,} boxes a cell, but the limit is {limits.PRIOR_BOXES:,}. Give fewer")
    least, most = _positives(settings, "min_size"), _positives(settings, "max_size")
    if not least or (most and (len(most) != len(least) or any(b <= a for a, b in zip(least, most, strict=True)))):
        raise TranslationError(
            f"min_size is {least}, and max_size {most}. Give a min_size, and no max_size or a larger one for each"
        )
    ratios = [1.0]
    for ratio in _positives(settings, "aspect_ratio"):
        if all(abs(ratio - known) >= _SAME_RATIO for known in ratios):
            ratios += [ratio, 1 / ratio] if settings.flip else [ratio]
    sizes: list[tuple[float, float]] = []
    for position, side in enumerate(map(int, least)):  # SSD cuts both sizes to whole pixels
        squares = [side, math.sqrt(side * int(most[position]))] if most else [side]
        sizes += [(square, square) for square in squares]
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


def _pair(settings: Message, both: str, stem: str) -> tuple[float, ...] | None:
    """Read `both`, or else its _h and _w forms."""
    names = [f"{stem}_h", f"{stem}_w"]
    if not any(map(settings.HasField, [both, *names])):
        return None
    values = tuple(number(settings, name) for name in ([both, both] if settings.HasField(both) else names))
    if min(values) <= 0 or (settings.HasField(both) and any(map(settings.HasField, names))):
        raise TranslationError(f"it needs a positive {both}, or else a positive {' and '.join(names)}. Set one form")
    return values


@lowers("PriorBox")
def prior_box(call: LayerCall, features: Tensor, image: Tensor) -> Tensor:
    settings = call.spec.prior_box_param
    variances = _positives(settings, "variance") or [0.1]
    if len(variances) not in (1, 4):
        raise TranslationError(f"variance is {variances}. Give one value, or four")
    with np.errstate(over="ignore"):
        boxes = np.array(_box_sizes(settings), "float32")
    widths, heights = (tuple(shortest_decimal("a box's size", size) for size in sizes) for sizes in boxes.T.tolist())
    extent = _pair(settings, "img_size", "img")
    op = ops.PriorBoxes(
        widths,
        heights,
        tuple(variances * (4 // len(variances))),
        number(settings, "offset"),
        _pair(settings, "step", "step"),
        tuple(map(int, extent)) if extent else None,
        settings.clip,
    )
    return call.apply(op, features, image)


@lowers("DetectionOutput")
def detection_output(call: LayerCall, shifts: Tensor, scores: Tensor, priors: Tensor) -> Tensor:
    settings = call.spec.detection_output_param
    suppression = settings.nms_param
    overlap, decay = number(suppression, "nms_threshold"), number(suppression, "eta")
    if overlap < 0 or not 0 < decay <= 1:
        raise TranslationError(
            f"nms_threshold is {overlap}, and eta {decay}. Set them to at least 0, and within (0, 1]"
        )
    op = ops.Detect(
        classes=positive(settings, "num_classes"),
        background=settings.background_label_id,
        coding=enum_name(settings, "code_type").lower(),
        use_variances=not settings.variance_encoded_in_target,
        shared_boxes=settings.share_location,
        threshold=number(settings, "confidence_threshold") if settings.HasField("confidence_threshold") else None,
        candidates=suppression.top_k if suppression.HasField("top_k") and suppression.top_k >= 0 else None,
        overlap=overlap,
        decay=decay,
        keep=settings.keep_top_k if settings.keep_top_k >= 0 else None,
    )
    return call.apply(op, shifts, scores, priors)
