"""Each layer's family, which its ops decide, and its label in the diagram."""

from collections.abc import Iterable, Sequence

from nnlib.graph import Family, ops
from translator.model.core import SourceLayer


def family_of(layer: SourceLayer) -> Family:
    if not layer.reads and not layer.nodes:
        return Family.INPUT
    present = {node.op.family for node in layer.nodes}
    family = next((family for family in Family if family in present), Family.OTHER)
    if family is Family.MERGE and len(layer.reads) < 2:  # arithmetic with constants
        return Family.NORMALIZATION if layer.params else Family.OTHER
    return family


def label_of(layer: SourceLayer) -> str:
    """Return the reader's short name for the layer, then its window, stride and activation: "Conv2D 3x3 s2 relu"."""
    words = [layer.label or layer.kind, _format_window(layer)]
    if family_of(layer) in (Family.CONVOLUTION, Family.DENSE) and layer.nodes[-1].op.family is Family.ACTIVATION:
        words.append(layer.nodes[-1].op.name)
    return " ".join(filter(None, words))


def join_sizes(sizes: Iterable[object]) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, sizes))


def _format_window(layer: SourceLayer) -> str:
    for node in layer.nodes:
        op = node.op
        if isinstance(op, ops.Pool) or op.family is Family.CONVOLUTION:
            window = op.window if isinstance(op, ops.Pool) else node.present[1].shape[2:]
            sizes = [window] * (node.results[0].rank - 2) if isinstance(window, int) else window
            stride = _format_stride(getattr(op, "stride", 1))
            return join_sizes(sizes) if stride == "1" else f"{join_sizes(sizes)} s{stride}"
    return ""


def _format_stride(stride: int | Sequence[int]) -> str:
    """Write one number if all axes have the same."""
    strides = [stride] if isinstance(stride, int) else stride
    return join_sizes(strides if len(set(strides)) > 1 else strides[:1])
