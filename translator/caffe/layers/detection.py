"""Object detection: SSD's PriorBox and DetectionOutput."""

import math
import operator

import numpy as np

from nnlib.graph import Tensor, ops
from translator.caffe.files.schema import Message, enum_name
from translator.caffe.lowering.fields import has_any_field, read_float, read_floats, read_positive_int
from translator.caffe.lowering.table import LayerCall, lowers
from translator.common import limits
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal

_RATIO_TOLERANCE = 1e-6


def _read_positive_floats(settings: Message, name: str) -> list[float]:
    values = list(read_floats(settings, name))
    if min(values, default=1) <= 0:
        raise TranslationError(f"{name} is {values}. Make each positive")
    return values


def _compute_box_sizes(settings: Message) -> list[tuple[float, float]]:
    """Return each cell's boxes as (width, height)."""
    other_ratios = len(settings.aspect_ratio) * (2 if settings.flip else 1)
    boxes = len(settings.min_size) * (1 + other_ratios) + len(settings.max_size)
    if boxes > limits.PRIOR_BOXES:
        raise TranslationError(f"it has {boxes:,} boxes a cell, but the limit is {limits.PRIOR_BOXES:,}. Give fewer")
    min_sizes = _read_positive_floats(settings, "min_size")
    max_sizes = _read_positive_floats(settings, "max_size")
    has_larger_max_sizes = len(max_sizes) == len(min_sizes) and all(map(operator.lt, min_sizes, max_sizes))
    if not min_sizes or (max_sizes and not has_larger_max_sizes):
        raise TranslationError(
            f"min_size is {min_sizes}, and max_size {max_sizes}. "
            "Give a min_size, and no max_size or a larger one for each"
        )
    ratios = [1.0]
    for ratio in _read_positive_floats(settings, "aspect_ratio"):
        if all(abs(ratio - known) >= _RATIO_TOLERANCE for known in ratios):
            ratios += [ratio, 1 / ratio] if settings.flip else [ratio]
    sizes: list[tuple[float, float]] = []
    for position, side in enumerate(map(int, min_sizes)):  # SSD cuts both sizes to whole pixels
        squares = [side, math.sqrt(side * int(max_sizes[position]))] if max_sizes else [side]
        sizes += [(square, square) for square in squares]
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


def _read_height_and_width(settings: Message, both: str, stem: str) -> tuple[float, ...] | None:
    """Read the field `both`, which serves both axes, or else <stem>_h and <stem>_w. None if neither is set."""
    names = [f"{stem}_h", f"{stem}_w"]
    has_single = settings.HasField(both)
    has_pair = has_any_field(settings, *names)
    if not has_single and not has_pair:
        return None
    values = tuple(read_float(settings, name) for name in ([both, both] if has_single else names))
    if min(values) <= 0 or (has_single and has_pair):
        raise TranslationError(f"it needs a positive {both}, or else a positive {' and '.join(names)}. Set one form")
    return values


@lowers("PriorBox")
def prior_box(call: LayerCall, features: Tensor, image: Tensor) -> Tensor:
    settings = call.spec.prior_box_param
    variances = _read_positive_floats(settings, "variance") or [0.1]
    if len(variances) not in (1, 4):
        raise TranslationError(f"variance is {variances}. Give one value, or four")
    with np.errstate(over="ignore"):
        boxes = np.array(_compute_box_sizes(settings), "float32")
    widths = tuple(shortest_decimal("a box's size", size) for size in boxes[:, 0].tolist())
    heights = tuple(shortest_decimal("a box's size", size) for size in boxes[:, 1].tolist())
    image_size = _read_height_and_width(settings, "img_size", "img")
    op = ops.PriorBoxes(
        widths,
        heights,
        tuple(variances * (4 // len(variances))),
        read_float(settings, "offset"),
        _read_height_and_width(settings, "step", "step"),
        tuple(map(int, image_size)) if image_size else None,
        settings.clip,
    )
    return call.apply(op, features, image)


@lowers("DetectionOutput")
def detection_output(
    call: LayerCall,
    locations: Tensor,
    scores: Tensor,
    priors: Tensor,
    arm_scores: Tensor | None = None,
    arm_locations: Tensor | None = None,
) -> Tensor:
    """Lower SSD's DetectionOutput. RefineDet's has two more bottoms, from its anchor refinement module."""
    settings = call.spec.detection_output_param
    nms = settings.nms_param
    overlap = read_float(nms, "nms_threshold")
    decay = read_float(nms, "eta")
    if overlap < 0 or not 0 < decay <= 1:
        raise TranslationError(
            f"nms_threshold is {overlap}, and eta {decay}. Set them to at least 0, and within (0, 1]"
        )
    op = ops.Detect(
        classes=read_positive_int(settings, "num_classes"),
        background=settings.background_label_id,
        coding=enum_name(settings, "code_type").lower(),
        use_variances=not settings.variance_encoded_in_target,
        shared_boxes=settings.share_location,
        threshold=read_float(settings, "confidence_threshold") if settings.HasField("confidence_threshold") else None,
        candidates=nms.top_k if nms.HasField("top_k") and nms.top_k >= 0 else None,
        overlap=overlap,
        decay=decay,
        keep=settings.keep_top_k if settings.keep_top_k >= 0 else None,
        clip=settings.clip,
        objectness=read_float(settings, "objectness_score"),
    )
    return call.apply(op, locations, scores, priors, arm_scores, arm_locations)
