"""What had to be assumed of a detector's layers."""

from collections.abc import Sequence

from translator.caffe.diagnostics.notes import quote_names
from translator.caffe.files.proposal_layer import PYTHON_PROPOSAL, kind_of, read_python_proposal
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.layers.regions import ROI_ALIGN
from translator.caffe.lowering.fields import read_float, read_floats
from translator.model.core import Model


def describe_assumptions(model: Model, layers: Sequence[CaffeLayer]) -> None:
    built_in = [layer for layer in layers if not layer.plugin]
    model.notes += [_describe_proposal(layer) for layer in built_in if kind_of(layer.spec) == PYTHON_PROPOSAL]
    unsure = [
        layer.name
        for layer in built_in
        if layer.spec.type in ROI_ALIGN and not layer.spec.roi_align_param.HasField("sampling_ratio")
    ]
    if unsure:
        model.warnings.append(
            f"The ROIAlign {quote_names(unsure)} averages bilinear samples, one for each cell of a bin, as in "
            "Detectron. Other forks take a maximum or sample elsewhere under the same name, and the text cannot tell "
            "them apart. Check with --verify-output; stating sampling_ratio in roi_align_param ends this warning"
        )


def _describe_proposal(layer: CaffeLayer) -> str:
    settings = read_python_proposal(layer.spec)
    return (
        f"Layer {layer.name!r} is taken to be py-faster-rcnn's ProposalLayer, with anchors of size "
        f"{settings.base_size}, ratios {list(read_floats(settings, 'ratio'))} and scales "
        f"{list(read_floats(settings, 'scale'))}. The net does not hold cfg.TEST, so its defaults are assumed: "
        f"RPN_PRE_NMS_TOP_N {settings.pre_nms_topn}, RPN_POST_NMS_TOP_N {settings.post_nms_topn}, RPN_NMS_THRESH "
        f"{read_float(settings, 'nms_thresh')}, RPN_MIN_SIZE {settings.min_size}. For others, edit the calls of "
        "propose_regions in model.py"
    )
