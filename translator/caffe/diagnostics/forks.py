"""Warnings for text and blobs that are valid in BVLC's Caffe, but mean something else in a fork."""

from collections.abc import Iterable, Mapping, Sequence

from nnlib.graph import ops
from nnlib.graph.core import Param
from translator.caffe.diagnostics.limitations import all_nodes
from translator.caffe.files.prototxt import CaffeLayer
from translator.model.core import Model

Offsets = Mapping[CaffeLayer, tuple[int, ...]]
"""Those that HED's fork finds for the Crop layers that state none."""


def describe_crops(model: Model, offsets: Offsets, layers: Sequence[CaffeLayer]) -> None:
    differing = {layer: found for layer, found in offsets.items() if any(found)}
    for layer, found in differing.items():
        subject = f"Layer {layer.name!r} (Crop, top {layer.spec.top[0]!r})"
        if layer.aligns:
            model.notes.append(f"{subject} aligns its bottoms, at the offset {found}")
        else:
            model.warnings.append(
                f"{subject} has no crop_param, and cuts at the offset (0, 0) as in BVLC's Caffe. The fork behind HED "
                f"and the first FCNs aligns its bottoms, at the offset {found}. For a net of that fork, pass "
                "--align-crops"
            )
    if differing or any(layer.aligns for layer in offsets):
        model.warnings += _balanced_losses(layers)


def _balanced_losses(layers: Sequence[CaffeLayer]) -> list[str]:
    names = dict.fromkeys(layer.name for layer in layers if layer.spec.type == "SigmoidCrossEntropyLoss")
    if not names:
        return []
    return [
        f"The SigmoidCrossEntropyLoss {_listed(names)} weighs all cells alike, as in BVLC's Caffe. If the net is from "
        "HED's fork, it trains otherwise there: that weighs each class by the other's share of the image"
    ]


def unscaled_statistics(model: Model) -> list[str]:
    """BVLC's Caffe never stores a BatchNorm's sums without counting them. The parameters must have been loaded."""
    factors: dict[str, str] = {}
    for node in (node for node in all_nodes(model) if isinstance(node.op, ops.BatchNorm)):
        blobs = {role: x for role, x in node.named_operands() if isinstance(x, Param)}
        count = blobs.pop("count", None)
        if count and not count.value.any() and any(blob.value.any() for blob in blobs.values()):
            factors[node.layer] = count.name
    if not factors:
        return []
    return [
        f"The BatchNorm {_listed(factors)} stores a factor of 0 with statistics that are not 0. As in BVLC's Caffe, "
        "the mean and variance are then taken as 0. NVIDIA's fork writes such blobs, and uses the statistics as they "
        f"are: for that, set each factor to 1, as in net.params[{next(iter(factors.values()))!r}] = [1], and save"
    ]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
