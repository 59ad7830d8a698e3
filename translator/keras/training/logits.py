"""Decides whether Keras's cross-entropy finds the logits behind an output.

Keras attaches them to the tensor that a softmax or sigmoid returns. So it matters whether a later layer that changes
no value hands on that very tensor, or a copy.
"""

from collections.abc import Mapping
from enum import Enum, auto

from nnlib.graph import Node, Tensor, ops
from translator.keras.config.network import KerasLayer
from translator.keras.files.era import Era
from translator.keras.lowering.wrappers import COPY


class Route(Enum):
    """How an output follows from the last layer that changes its values."""

    DIRECT = auto()
    COPIED = auto()
    THROUGH_NOISE = auto()
    """From a softmax or sigmoid, whose tensor is handed on in inference but not in training."""


def copies_tensor(layer: KerasLayer, era: Era) -> bool:
    """Whether a layer that changes no value returns a new tensor, which lacks the logits."""
    if layer.kind in ("Average", "Concatenate", COPY):
        return True
    copies_in_keras_2 = layer.kind in ("Identity", "op identity", "Dropout") or layer.kind.startswith("SpatialDropout")
    return copies_in_keras_2 and era.version < (3,)


def find_route(makers: Mapping[Tensor, Node], output: Tensor, is_copied: bool, era: Era) -> Route:
    """Walk back from an output through any noise layers, to see how a softmax or sigmoid reaches it."""
    last = node = makers.get(output)
    while node and isinstance(node.op, ops.Noise) and not node.op.training:
        is_copied |= type(node.op) is ops.Dropout and era.version < (3,)
        node = makers.get(node.present[0])
    if not node or not isinstance(node.op, ops.Softmax | ops.Sigmoid):
        return Route.DIRECT
    if is_copied:
        return Route.COPIED
    return Route.DIRECT if node is last else Route.THROUGH_NOISE
