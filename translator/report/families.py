"""What sort of work a layer does, told from its ops, and a short label for it."""

from collections.abc import Iterable

from nnlib.graph import Family, ops
from translator.model.core import SourceLayer

_SHORTER = {"Normalization": "Norm", "Convolution": "Conv", "Pooling": "Pool", "Padding": "Pad", "Average": "Avg"}
_SHORTER |= {"Concatenate": "Concat", "MultiHead": ""}


def family_of(layer: SourceLayer) -> Family:
    if not layer.reads and not layer.nodes:
        return Family.INPUT
    present = {node.op.family for node in layer.nodes}
    family = next((family for family in Family if family in present), Family.OTHER)
    if family is Family.MERGE and not layer.reads[1:]:  # arithmetic with constants
        return Family.NORMALIZATION if layer.params else Family.OTHER
    return family


def label_of(layer: SourceLayer) -> str:
    """The class, then its window, stride and own activation, as in "Conv2D 3x3 s2 relu"."""
    kind, family = layer.kind, family_of(layer)
    last = layer.nodes[-1].op if layer.nodes else None
    activation = last.name if last and last.family is Family.ACTIVATION else ""
    if kind == "Activation" and activation:
        return activation
    if kind in ("Pooling", "Eltwise") and last:  # whose method is a setting
        kind = type(last).__name__
    for word, short in _SHORTER.items():
        kind = kind.replace(word, short)
    return " ".join(filter(None, [kind, _window(layer), activation * (family in (Family.CONVOLUTION, Family.DENSE))]))


def by(sizes: Iterable[object]) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, sizes))


def _window(layer: SourceLayer) -> str:
    for node in layer.nodes:
        if isinstance(op := node.op, ops.Conv | ops.ConvTranspose | ops.Pool):
            window = op.window if isinstance(op, ops.Pool) else node.present[1].shape[2:]
            sizes = [window] * (node.results[0].rank - 2) if isinstance(window, int) else window
            strides = [op.stride] if isinstance(op.stride, int) else op.stride
            stride = by(strides if len(set(strides)) > 1 else strides[:1])
            return by(sizes) + f" s{stride}" * (stride != "1")
    return ""
