"""Two-stage detectors: region proposals, and averaging features over regions."""

import math
from collections.abc import Callable

from nnlib.graph import Tensor, ops
from translator.caffe.files.proposal_layer import PYTHON_PROPOSAL, kind_of, read_python_proposal
from translator.caffe.files.schema import Message
from translator.caffe.lowering.fields import read_float, read_floats, read_positive_int
from translator.caffe.lowering.table import LayerCall, check_image, lowers
from translator.common import limits
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal

ROI_ALIGN = ("ROIAlign", "RoIAlign")


def implied_bottom_shapes(spec: Message) -> dict[int, tuple[int, ...]]:
    """Return by position the sample shapes that a layer takes, whatever the net: those of im_info and of regions."""
    if kind_of(spec) in ("Proposal", PYTHON_PROPOSAL):
        return {2: (3,)}
    return {1: (5,)} if spec.type in ("ROIPooling", "PSROIPooling", *ROI_ALIGN) else {}


@lowers("PSROIPooling")
def ps_roi_pooling(call: LayerCall, x: Tensor, rois: Tensor) -> Tensor:
    check_image(x)
    settings = call.spec.psroi_pooling_param
    bins = read_positive_int(settings, "group_size")
    outputs = read_positive_int(settings, "output_dim")
    channels = call.sizes(x)[1]
    if channels != outputs * bins**2:
        raise TranslationError(
            f"output_dim is {outputs} and group_size {bins}, which need {outputs * bins**2} channels, but its bottom "
            f"has {channels}. Make them agree"
        )
    if not settings.HasField("spatial_scale"):
        raise TranslationError("spatial_scale is missing. Set it")
    return call.apply(ops.PsRoiPool(bins, read_float(settings, "spatial_scale")), x, rois)


@lowers(*ROI_ALIGN)
def roi_align(call: LayerCall, x: Tensor, rois: Tensor) -> Tensor:
    """Lower ROIAlign as Detectron defines it."""
    if call.spec.HasField("roi_pooling_param"):
        raise TranslationError(
            "it has roi_pooling_param. The forks that write ROIAlign so, such as Cascade R-CNN, each sample in a way "
            "of their own. Give a plug-in for yours; or if it is Detectron's, write roi_align_param with sampling_ratio"
        )
    settings = call.spec.roi_align_param
    height = read_positive_int(settings, "pooled_h")
    width = read_positive_int(settings, "pooled_w")
    samples = max(settings.sampling_ratio, 0) or None
    return call.apply(ops.RoiAlign(height, width, read_float(settings, "spatial_scale"), samples), x, rois)


@lowers("Proposal")
def proposal(call: LayerCall, scores: Tensor, shifts: Tensor, image_info: Tensor) -> list[Tensor]:
    """Lower PVANet's Proposal, which OpenCV and OpenVINO read too."""
    op = _make_proposal_op(call.spec.proposal_param, lambda size: math.floor(size + 0.5), keep_small=True)
    rois, roi_scores = _propose(call, op, scores, shifts, image_info)
    return [rois, call.apply(ops.Reshape(()), roi_scores)] if len(call.spec.top) > 1 else [rois]


@lowers(PYTHON_PROPOSAL)
def python_proposal(call: LayerCall, scores: Tensor, shifts: Tensor, image_info: Tensor) -> list[Tensor]:
    """Lower py-faster-rcnn's ProposalLayer. It rounds halves to even, and reads only one scale of `image_info`."""
    op = _make_proposal_op(read_python_proposal(call.spec), round, keep_small=False)
    if math.prod(call.sizes(image_info)[1:]) > 3:
        image_info = call.apply(ops.StridedSlice(axis=1, stop=3), call.apply(ops.Flatten(), image_info))
    rois, roi_scores = _propose(call, op, scores, shifts, image_info)
    return [rois, roi_scores] if len(call.spec.top) > 1 else [rois]


def _propose(call: LayerCall, op: ops.ProposeRegions, scores: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
    """Apply `op`. As in Caffe, later layers are sized and checked for the most regions that it can give."""
    results = call.apply_multi(op, scores, *others)
    for result in results:
        call.context.declared_shapes[result] = (call.sizes(scores)[0] * op.keep, *call.sizes(result)[1:])
    return results


def _make_proposal_op(settings: Message, to_whole: Callable[[float], int], keep_small: bool) -> ops.ProposeRegions:
    base = read_positive_int(settings, "base_size")
    ratios = read_floats(settings, "ratio")
    scales = read_floats(settings, "scale")
    if not 0 < len(ratios) * len(scales) <= limits.PRIOR_BOXES or min(ratios + scales) <= 0:
        raise TranslationError(
            f"ratio is {list(ratios[:20])}, and scale {list(scales[:20])}. "
            f"Give positive values of both, for at most {limits.PRIOR_BOXES:,} anchors a cell"
        )
    widths: list[float] = []
    heights: list[float] = []
    for ratio in ratios:
        width = to_whole(math.sqrt(base * base / ratio))
        height = to_whole(width * ratio)
        widths += [shortest_decimal("an anchor's size", width * scale) for scale in scales]
        heights += [shortest_decimal("an anchor's size", height * scale) for scale in scales]
    return ops.ProposeRegions(
        widths=tuple(widths),
        heights=tuple(heights),
        stride=read_positive_int(settings, "feat_stride"),
        offset=base / 2,
        min_size=float(settings.min_size),
        candidates=read_positive_int(settings, "pre_nms_topn"),
        overlap=read_float(settings, "nms_thresh"),
        keep=read_positive_int(settings, "post_nms_topn"),
        keep_small=keep_small,
    )
