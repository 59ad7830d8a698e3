"""Tells Keras's layers and activations from a user's of the same names. The config cannot, but the trace can."""

import re

from translator.keras.config.network import KerasLayer
from translator.keras.saved_model.file import SavedModel
from translator.keras.saved_model.functions import read_trace, traces_of_call
from translator.keras.traces.scalars import ADDS, split_scalar
from translator.keras.traces.trace import ARGUMENT, VARIABLE, Output, both_orders, in_running_order

_SINGLE_OPS = {
    name: name.title() for name in ("elu", "relu", "selu", "sigmoid", "softmax", "softplus", "softsign", "tanh")
}
_FIRST_PARAMETERS = ("inputs", "query")
_MOVING_OPS = (ARGUMENT, VARIABLE, "Cast", "ExpandDims", "Reshape", "Squeeze", "Transpose")
_CONVOLUTION_OPS = (
    "Conv2D", "Conv3D", "Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNative", "Pad", "BiasAdd",
    "SpaceToBatchND", "BatchToSpaceND", *ADDS,
)  # fmt: skip
# What else Keras's classes do to their inputs and weights in inference, before any activation.
_OWN_OPS = {
    r"Activation|Flatten|Permute|Reshape|Dropout|SpatialDropout\dD|GaussianNoise": (),
    r"Dense|EinsumDense": ("MatMul", "Einsum", "BiasAdd", *ADDS),
    r"(Separable|Depthwise)?Conv\dD(Transpose)?": _CONVOLUTION_OPS,
    r"MaxPooling\dD": ("MaxPool", "MaxPool3D"),
    r"AveragePooling\dD": ("AvgPool", "AvgPool3D"),
    r"GlobalMaxPooling\dD": ("Max",),
    r"Embedding": ("ResourceGather", "GatherV2"),
    r"Add": ADDS,
    r"Multiply": ("Mul",),
    r"Concatenate": ("ConcatV2",),
}


def is_namesake(saved: SavedModel, layer: KerasLayer, number: int) -> bool:
    """Whether the layer's trace shows other code than that of the class and the activation which its config names."""
    traces = traces_of_call(saved, number)
    if not traces or layer.kind == "Lambda":
        return False
    function = traces[0].inference
    if function.parameters and function.parameters[0] not in _FIRST_PARAMETERS:
        return True
    own_ops = next((ops for pattern, ops in _OWN_OPS.items() if re.fullmatch(pattern, layer.kind)), None)
    activation = layer.config.get("activation", "linear")
    if own_ops is None or not isinstance(activation, str):
        return False
    y = read_trace(saved, function).outputs[0]
    x = y if activation == "linear" else _input_of(activation, y)
    return x is None or not _ops_on_values(x) <= {*_MOVING_OPS, *own_ops}


def _ops_on_values(y: Output) -> set[str]:
    """Return the ops that lead to `y` from the values of inputs and weights, and not only from their shapes."""
    nodes = set()
    for node in in_running_order([y]):
        if node.op in (ARGUMENT, VARIABLE) or (node.op != "Shape" and any(x.node in nodes for x in node.inputs)):
            nodes.add(node)
    return {node.op for node in nodes}


def _input_of(name: str, y: Output) -> Output | None:
    """Return the tensor to which Keras's activation of that name is applied to give `y`."""
    if name in _SINGLE_OPS:
        return next(iter(y.made_by(_SINGLE_OPS[name])), None)
    if name in ("silu", "swish"):
        for x, gate in both_orders(y.below("IdentityN").made_by("Mul")):
            argument = gate.made_by("Sigmoid")
            if argument and (argument == [x] or split_scalar(argument[0], "Mul") == (x, 1)):
                return x
    # tf.nn.gelu names its ops, and only its approximation has a Tanh.
    if name == "gelu" and "Gelu/" in y.node.name:
        for half, gate in both_orders(y.made_by("Mul")):
            scaled = split_scalar(half, "Mul")
            if scaled and not any(x.made_by("Tanh") for x in gate.node.inputs):
                return scaled[0]
    return None
