"""Whether a cross-entropy finds the logits behind an output.

Keras attaches them to the tensor that a softmax or sigmoid returns. So it matters whether a later layer that changes
no value hands on that very tensor, or a copy.
"""

from collections.abc import Mapping
from enum import Enum, auto

from nnlib.graph import ops
from nnlib.graph.core import Node, Tensor
from translator.keras.config.network import KerasLayer
from translator.keras.files.era import Era
from translator.keras.lowering.wrappers import COPY


class Route(Enum):
    """How an output follows from the last layer that changes its values."""

    DIRECT = auto()
    COPIED = auto()
    THROUGH_NOISE = auto()
    """From a softmax or sigmoid, whose tensor is handed on in inference but not in training."""


def copies(layer: KerasLayer, era: Era) -> bool:
    """Ask this of a layer that changes no value."""
    return layer.kind in ("Average", "Concatenate", COPY) or (
        era.version < (3,)
        and (layer.kind in ("Identity", "op identity", "Dropout") or layer.kind.startswith("SpatialDropout"))
    )


def route(makers: Mapping[Tensor, Node], output: Tensor, copied: bool, era: Era) -> Route:
    last = node = makers.get(output)
    while node and isinstance(node.op, ops.Noise) and not node.op.training:
        copied |= type(node.op) is ops.Dropout and era.version < (3,)
        node = makers.get(node.present[0])
    if not node or not isinstance(node.op, ops.Softmax | ops.Sigmoid):
        return Route.DIRECT
    return Route.COPIED if copied else Route.DIRECT if node is last else Route.THROUGH_NOISE
