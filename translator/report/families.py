"""What sort of work a layer does, told from its ops, and a short label for it."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any

from nnlib.graph import ops
from nnlib.graph.ops.activations import Elementwise
from nnlib.graph.ops.arithmetic import Aligned, Broadcasting
from nnlib.graph.ops.recurrent import Recurrent
from nnlib.graph.ops.spatial import GlobalPool, Pool
from translator.model.core import SourceLayer
from translator.report.operations import MOVES


class Family(StrEnum):
    INPUT = "input"
    CONVOLUTION = "convolution"
    DENSE = "dense"
    SEQUENCE = "sequence"
    POOLING = "pooling"
    MERGE = "merge"
    NORMALIZATION = "normalization"
    ACTIVATION = "activation"
    SHAPE = "shape"
    OTHER = "other"


_SIGNS: dict[Family, Any] = {
    Family.SEQUENCE: Recurrent | ops.Matmul,
    Family.CONVOLUTION: ops.Conv | ops.ConvTranspose,
    Family.DENSE: ops.Dense | ops.Embedding,
    Family.POOLING: Pool | GlobalPool | ops.Reduce | ops.Upsample | ops.Resize | ops.Unpool,
    Family.NORMALIZATION: ops.BatchNorm | ops.Lrn | ops.Standardize | ops.L2Normalize | Aligned,
    Family.MERGE: Broadcasting | ops.Concat | ops.Dot,
    Family.ACTIVATION: Elementwise | ops.Prelu | ops.Softmax | ops.LogSoftmax | ops.Sparsemax,
    Family.SHAPE: MOVES,
}
"""The first of them that a layer has decides."""
_SHORTER = {"Normalization": "Norm", "Convolution": "Conv", "Pooling": "Pool", "Padding": "Pad", "Average": "Avg"}
_SHORTER |= {"Concatenate": "Concat", "MultiHead": ""}


def family_of(layer: SourceLayer) -> Family:
    if not layer.reads and not layer.nodes:
        return Family.INPUT
    found = (family for family, sign in _SIGNS.items() if any(isinstance(node.op, sign) for node in layer.nodes))
    family = next(found, Family.OTHER)
    if family is Family.MERGE and not layer.reads[1:]:  # arithmetic with constants
        return Family.NORMALIZATION if layer.params else Family.OTHER
    return family


def label_of(layer: SourceLayer) -> str:
    """The class, then its window, stride and own activation, as in "Conv2D 3x3 s2 relu"."""
    kind, family = layer.kind, family_of(layer)
    last = layer.nodes[-1].op if layer.nodes else None
    activation = last.name if last and isinstance(last, _SIGNS[Family.ACTIVATION]) else ""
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
        if isinstance(op := node.op, ops.Conv | ops.ConvTranspose | Pool):
            window = op.window if isinstance(op, Pool) else node.present[1].shape[2:]
            sizes = [window] * (node.results[0].rank - 2) if isinstance(window, int) else window
            strides = [op.stride] if isinstance(op.stride, int) else op.stride
            stride = by(strides if len(set(strides)) > 1 else strides[:1])
            return by(sizes) + f" s{stride}" * (stride != "1")
    return ""
