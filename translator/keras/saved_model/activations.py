"""Tells Keras's activations from a user's functions of the same names. The config cannot, but the trace can."""

import re

from translator.keras.config.network import KerasLayer
from translator.keras.saved_model.file import SavedModel
from translator.keras.saved_model.functions import read_trace, traces_of_call
from translator.keras.traces.scalars import ADDS, split_scalar
from translator.keras.traces.trace import ARGUMENT, VARIABLE, Output, both_orders

_SINGLE_OPS = {
    name: name.title() for name in ("elu", "relu", "selu", "sigmoid", "softmax", "softplus", "softsign", "tanh")
}
_PRODUCTS = ("BiasAdd", "Conv", "Depthwise", "Einsum", "MatMul")


def has_own_activation(saved: SavedModel, layer: KerasLayer, number: int) -> bool:
    """Whether the layer's trace fails to show the activation that its config names."""
    name = layer.config.get("activation")
    is_checked = layer.kind in ("Activation", "Dense", "EinsumDense") or re.search(r"Conv\dD", layer.kind)
    if not is_checked or not isinstance(name, str) or name == "linear" or not (traces := traces_of_call(saved, number)):
        return False
    x = _input_of(name, read_trace(saved, traces[0].inference).outputs[0])
    return not (x and _precedes_activation(x.below("Reshape", "Squeeze", "Cast")))


def _input_of(name: str, y: Output) -> Output | None:
    """Return the tensor to which Keras's activation of that name is applied to give `y`."""
    if name in _SINGLE_OPS:
        return next(iter(y.made_by(_SINGLE_OPS[name])), None)
    if name in ("silu", "swish"):
        for x, gate in both_orders(y.below("IdentityN").made_by("Mul")):
            if (argument := gate.made_by("Sigmoid")) and (
                argument == [x] or split_scalar(argument[0], "Mul") == (x, 1)
            ):
                return x
    # tf.nn.gelu names its ops, and only its approximation has a Tanh.
    if name == "gelu" and "Gelu/" in y.node.name:
        for half, gate in both_orders(y.made_by("Mul")):
            if (scaled := split_scalar(half, "Mul")) and not any(x.made_by("Tanh") for x in gate.node.inputs):
                return scaled[0]
    return None


def _precedes_activation(x: Output) -> bool:
    adds_bias = any(term.below("Reshape", "Cast").node.op == VARIABLE for term in x.made_by(*ADDS))
    return adds_bias or x.node.op == ARGUMENT or x.node.op.startswith(_PRODUCTS)
