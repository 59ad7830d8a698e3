"""Warnings for text and blobs that are valid in BVLC's Caffe, but mean something else in a fork."""

from collections.abc import Mapping, Sequence

from nnlib.graph import Param, ops
from translator.caffe.diagnostics.limitations import collect_nodes
from translator.caffe.diagnostics.notes import quote_names
from translator.caffe.files import schema
from translator.caffe.files.prototxt import CaffeLayer, CaffeNet
from translator.caffe.loss_outputs import find_cut_layers
from translator.caffe.net.inputs import is_data_layer
from translator.caffe.net.wiring import Blob, Wiring
from translator.model.core import Model

Offsets = Mapping[CaffeLayer, tuple[int, ...]]
"""The offsets that HED's fork computes for the Crop layers that state none."""


def warn_of_unread_settings(inputs: Mapping[str, Blob]) -> list[str]:
    """Return a warning for each data layer that may prepare its data in ways that are not known."""
    warnings = []
    for layer in filter(is_data_layer, dict.fromkeys(blob.producer for blob in inputs.values())):
        if layer.is_fork_input:
            cause = "is not known and has no bottoms, so its tops are inputs"
        elif layer.unknown_field:
            cause = f"has the field {layer.unknown_field}, which is ignored"
        else:
            continue
        warnings.append(
            f"Layer {layer.name!r} ({layer.spec.type}) {cause}. Prepare arrays as that layer does: image files get "
            "only BVLC's fields of transform_param"
        )
    return warnings


def warn_of_cut_layers(wiring: Wiring) -> list[str]:
    return [
        f"Layer {layer.name!r} ({layer.spec.type}) cannot be translated. {reason}, and the outputs end before it"
        for layer, reason in find_cut_layers(wiring).items()
    ]


def warn_of_nd_rounding(model: Model, layers: Sequence[CaffeLayer]) -> list[str]:
    """Return a warning if the size of an NdPooling's top depends on its rounding, on which the forks disagree."""
    names = {layer.name for layer in layers if layer.spec.type == "NdPooling"}
    pools = [node for node in model.graph.nodes if node.layer in names and isinstance(node.op, ops.Pool)]
    rounding = [node.layer for node in pools if getattr(node.op, "ceil", False)]
    if not rounding:
        return []
    return [f"NdPooling rounds sizes up in {quote_names(rounding)}, as video-caffe does. Other forks round down"]


def describe_precision(model: Model, net: CaffeNet) -> None:
    """Add a note if NVIDIA's fork would predict in another precision."""
    stated = {schema.enum_name(net.spec, f"default_forward_{part}") for part in ("type", "math")}
    stated |= {schema.enum_name(layer.spec, f"forward_{part}") for layer in net.layers for part in ("type", "math")}
    if others := sorted(stated - {"FLOAT"}):
        model.notes.append(f"The net asks for {' and '.join(others)}, but is computed in float32")


def describe_crops(model: Model, offsets: Offsets, layers: Sequence[CaffeLayer]) -> None:
    """Add a note or a warning for each Crop whose aligned offset is not BVLC's 0."""
    differing = {layer: offset for layer, offset in offsets.items() if any(offset)}
    for layer, offset in differing.items():
        subject = f"Layer {layer.name!r} (Crop, top {layer.spec.top[0]!r})"
        if layer.auto_aligns:
            model.notes.append(f"{subject} aligns its bottoms, at the offset {offset}")
        else:
            model.warnings.append(
                f"{subject} has no crop_param, and cuts at the offset (0, 0) as in BVLC's Caffe. The fork behind HED "
                f"and the first FCNs aligns its bottoms, at the offset {offset}. For a net of that fork, pass "
                "--align-crops"
            )
    if differing or any(layer.auto_aligns for layer in offsets):
        model.warnings += _warn_of_balanced_losses(layers)


def _warn_of_balanced_losses(layers: Sequence[CaffeLayer]) -> list[str]:
    names = dict.fromkeys(layer.name for layer in layers if layer.spec.type == "SigmoidCrossEntropyLoss")
    if not names:
        return []
    return [
        f"The SigmoidCrossEntropyLoss {quote_names(names)} weighs all cells alike, as in BVLC's Caffe. If the net is "
        "from HED's fork, it trains otherwise there: that weighs each class by the other's share of the image"
    ]


def warn_of_unscaled_statistics(model: Model) -> list[str]:
    """Return a warning if a BatchNorm has statistics but a factor of 0, which BVLC's Caffe never stores.

    The parameters' values must have been loaded.
    """
    factors: dict[str, str] = {}
    for node in collect_nodes(model):
        if not isinstance(node.op, ops.BatchNorm):
            continue
        blobs = {role: x for role, x in node.named_operands() if isinstance(x, Param)}
        count = blobs.pop("count", None)
        if count and not count.value.any() and any(blob.value.any() for blob in blobs.values()):
            factors[node.layer] = count.name
    if not factors:
        return []
    example = next(iter(factors.values()))
    return [
        f"The BatchNorm {quote_names(factors)} stores a factor of 0 with statistics that are not 0. As in BVLC's "
        "Caffe, the mean and variance are then taken as 0. NVIDIA's fork writes such blobs, and uses the statistics as "
        f"they are: for that, set each factor to 1, as in net.params[{example!r}] = [1], and save"
    ]
