"""Keras 3's `keras.ops` and `keras.random`, and the activations of every version."""

import functools
from typing import Any

from translator.keras.bare.free_sizes import FreeSize
from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.library import defines
from translator.keras.lambdas.evaluation.values import TensorValue
from translator.keras.lambdas.libraries.forwarding import to_function, to_keras_op

_SIGNATURES = {
    **dict.fromkeys((
        "abs", "absolute", "arccos", "arcsin", "arctan", "ceil", "copy", "cos", "cosh", "erf", "exp", "expm1", "floor",
        "hard_sigmoid", "hard_silu", "hard_tanh", "isfinite", "isinf", "isnan", "log", "log10", "log1p", "log2",
        "log_sigmoid", "logical_not", "negative", "reciprocal", "relu", "relu6", "rsqrt", "selu", "sigmoid", "sign",
        "silu", "sin", "sinh", "size", "softplus", "softsign", "sqrt", "square", "tan", "tanh", "trunc",
    ), "x /"),
    **dict.fromkeys((
        "add", "arctan2", "divide", "divide_no_nan", "dot", "equal", "floor_divide", "greater", "greater_equal", "less",
        "less_equal", "logical_and", "logical_or", "logical_xor", "matmul", "maximum", "minimum", "mod", "multiply",
        "not_equal", "power", "subtract", "true_divide",
    ), "x1 x2 /"),
    **dict.fromkeys((
        "all", "amax", "amin", "any", "argmax", "argmin", "logsumexp", "max", "mean", "min", "prod", "std", "sum",
        "var",
    ), "x / axis keepdims"),
    **dict.fromkeys(("argsort", "log_softmax", "softmax", "sort"), "x / axis=-1"),
    **dict.fromkeys(("expand_dims", "flip", "squeeze", "stack"), "x / axis"),
    **dict.fromkeys(("ones", "zeros"), "shape / dtype"),
    **dict.fromkeys(("ones_like", "zeros_like"), "x / dtype"),
    **dict.fromkeys(("take", "take_along_axis"), "x / indices axis"),
    **dict.fromkeys(("tril", "triu"), "x / k"),
    "arange": "start / stop step dtype",
    "broadcast_to": "x / shape",
    "clip": "x / x_min x_max",
    "concatenate": "xs / axis=0",
    "cumsum": "x / axis dtype",
    "elu": "x / alpha",
    "eye": "N / M k dtype",
    "full": "shape fill_value / dtype",
    "full_like": "x / fill_value dtype",
    "gelu": "x / approximate=True",
    "image.extract_patches": "images / size strides dilation_rate padding data_format",
    "image.resize": "images / size interpolation antialias",
    "leaky_relu": "x / negative_slope",
    "moments": "x / axes keepdims",
    "moveaxis": "x / source destination",
    "norm": "x / ord axis keepdims",
    "normalize": "x / axis=-1 order epsilon",
    "one_hot": "x / num_classes axis dtype",
    "pad": "x / pad_width mode constant_values",
    "repeat": "x / repeats axis",
    "reshape": "x / newshape",
    "roll": "x / shift axis",
    "round": "x / decimals",
    "slice": "inputs / start_indices shape",
    "split": "x / indices_or_sections axis",
    "stop_gradient": "variable /",
    "swapaxes": "x / axis1 axis2",
    "tensordot": "x1 x2 / axes=2",
    "tile": "x / repeats",
    "top_k": "x / k sorted",
    "transpose": "x / axes",
    "unstack": "x / num axis",
    "where": "condition / x1 x2",
}  # fmt: skip
_ACTIVATIONS = (
    "exponential", "hard_sigmoid", "hard_silu", "hard_swish", "linear", "mish", "selu", "sigmoid", "silu", "softplus",
    "softsign", "swish", "tanh",
)  # fmt: skip

for _name, _signature in _SIGNATURES.items():
    _class = "".join(word.capitalize() for word in _name.rpartition(".")[2].split("_"))
    defines(f"keras.ops.{_name}")(to_keras_op(_class, _signature))

defines("keras.ops.swish")(to_keras_op("Silu"))
defines("keras.random.normal")(to_function("random.normal", "shape / mean stddev dtype seed"))
defines("keras.random.uniform")(to_function("random.uniform", "shape / minval maxval dtype seed"))
defines("keras.activations.elu")(to_function("nn.elu", "x / alpha"))
defines("keras.activations.gelu")(to_function("nn.gelu", "x / approximate"))
defines("keras.activations.leaky_relu")(to_function("nn.leaky_relu", "x / negative_slope"))
defines("keras.activations.relu")(to_function("nn.relu", "x / alpha|negative_slope>negative_slope max_value threshold"))
defines("keras.activations.softmax")(to_function("nn.softmax", "x / axis"))


def _activate(name: str, evaluator: Evaluator, x: Any) -> Any:
    return x if name == "linear" else evaluator.apply_layer("Activation", x, activation=name)


for _name in _ACTIVATIONS:
    defines(f"keras.activations.{_name}")(functools.partial(_activate, _name))


@defines("keras.ops.shape")
def shape(evaluator: Evaluator, x: Any) -> tuple[Any, ...]:
    return tuple(TensorValue(size) if isinstance(size, FreeSize) else size for size in evaluator.shape_of(x))
