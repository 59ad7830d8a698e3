"""Element-wise functions and activations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnlib.graph import Op, Tensor, ops
from translator.keras.bare.arguments import apply_op, argument_error, as_tensor, read_axes, read_number
from translator.keras.bare.arithmetic import multiply, rescale
from translator.keras.bare.folding import Lower, always, folds, survives_rounding
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call

_UNARY: dict[str, tuple[Op, str, str, str]] = {
    "erf": (ops.Erf(), "math.erf", "Erf", "Erf"),
    "hard_sigmoid": (ops.HardSigmoid(1 / 6), "", "", "HardSigmoid"),
    "hard_silu": (ops.HardSilu(), "", "", "HardSilu"),
    "hard_tanh": (ops.Clip(-1.0, 1.0), "", "", "HardTanh"),
    "log_sigmoid": (ops.LogSigmoid(), "math.log_sigmoid", "", "LogSigmoid"),
    "mish": (ops.Mish(), "", "", "Mish"),
    "relu6": (ops.Relu(ceiling=6.0), "nn.relu6", "Relu6", "Relu6"),
    "selu": (ops.Selu(), "nn.selu", "Selu", "Selu"),
    "sigmoid": (ops.Sigmoid(), "math.sigmoid", "Sigmoid", "Sigmoid"),
    "softplus": (ops.Softplus(), "math.softplus nn.softplus", "Softplus", "Softplus"),
    "softsign": (ops.Softsign(), "nn.softsign math.softsign", "Softsign", "Softsign"),
    "trunc": (ops.Rounded("inward"), "", "", "Trunc"),
}

# These also fold, by the function before the op.
_MATHEMATICAL: dict[str, tuple[Callable[[Any], Any], Op, str, str, str]] = {
    "acos": (np.arccos, ops.Acos(), "math.acos", "Acos", "Arccos"),
    "asin": (np.arcsin, ops.Asin(), "math.asin", "Asin", "Arcsin"),
    "atan": (np.arctan, ops.Atan(), "math.atan", "Atan", "Arctan"),
    "cos": (np.cos, ops.Cos(), "math.cos", "Cos", "Cos"),
    "cosh": (np.cosh, ops.Cosh(), "math.cosh", "Cosh", "Cosh"),
    "exp": (np.exp, ops.Exp(), "math.exp", "Exp", "Exp"),
    "sign": (np.sign, ops.Rounded("sign"), "math.sign", "Sign", "Sign"),
    "sin": (np.sin, ops.Sin(), "math.sin", "Sin", "Sin"),
    "sinh": (np.sinh, ops.Sinh(), "math.sinh", "Sinh", "Sinh"),
    "tan": (np.tan, ops.Tan(), "math.tan", "Tan", "Tan"),
    "tanh": (np.tanh, ops.Tanh(), "math.tanh", "Tanh", "Tanh"),
}


def _make_unary(op: Op) -> Lower:
    return lambda call, x: apply_op(call, op, x)


for _name, (_op, *_spellings) in _UNARY.items():
    bare(_name, *_spellings)(_make_unary(_op))
for _name, (_function, _op, *_spellings) in _MATHEMATICAL.items():
    bare(_name, *_spellings)(folds(_function)(_make_unary(_op)))


@bare("log", "math.log", "Log", "Log")
@folds(np.log, always)
def log(call: Call, x: Any) -> Any:
    return apply_op(call, ops.Log(), x)


@bare("log", "", "", "Log2")
def log2(call: Call, x: Any) -> Any:
    return multiply(call, log(call, x), 1 / math.log(2))


@bare("log", "", "", "Log10")
def log10(call: Call, x: Any) -> Any:
    return multiply(call, log(call, x), 1 / math.log(10))


@bare("xlogy", "math.xlogy", "Xlogy")
def xlogy(call: Call, x: Any, y: Any) -> Any:
    """Lower x * log(y), which is 0 wherever `x` is."""
    x = as_tensor(call, x)
    return multiply(call, x, log(call, apply_op(call, ops.Where(), x, y, 1)))


@bare("atan2", "math.atan2", "Atan2", "Arctan2", y="x1", x="x2")
def atan2(call: Call, y: Any, x: Any) -> Tensor:
    return apply_op(call, ops.Atan2(), y, x)


@bare("floor", "math.floor", "Floor", "Floor")
@folds(lambda n: float(np.floor(n)), survives_rounding)
def floor(call: Call, x: Any) -> Any:
    return call.apply(ops.Rounded("down"), call.as_floats(as_tensor(call, x)))


@bare("ceil", "math.ceil", "Ceil", "Ceil")
@folds(lambda n: float(np.ceil(n)), survives_rounding)
def ceil(call: Call, x: Any) -> Any:
    return call.apply(ops.Rounded("up"), call.as_floats(as_tensor(call, x)))


@folds(np.round, survives_rounding)
def _round(call: Call, x: Any) -> Any:
    return apply_op(call, ops.Rounded("even"), x)


@bare("round", "math.round math.rint", "Round Rint", "Round")
def round_to_even(call: Call, x: Any, decimals: Any = 0) -> Any:
    if decimals != 0:
        raise argument_error("decimals", decimals, "0")
    return _round(call, x)


@bare("log1p", "math.log1p", "Log1p", "Log1p")
def log1p(call: Call, x: Any) -> Tensor:
    return call.apply(ops.Log(), rescale(call, x, shift=1))


@bare("expm1", "math.expm1", "Expm1", "Expm1")
def expm1(call: Call, x: Any) -> Tensor:
    return rescale(call, apply_op(call, ops.Exp(), x), shift=-1)


@bare("erfc", "math.erfc", "Erfc", "Erfc")
def erfc(call: Call, x: Any) -> Tensor:
    return rescale(call, apply_op(call, ops.Erf(), x), -1, 1)


@bare("relu", "nn.relu", "Relu", "Relu ReLU")
def relu(call: Call, x: Any, negative_slope: Any = 0, max_value: Any = None, threshold: Any = 0) -> Tensor:
    ceiling = None if max_value is None else read_number("max_value", max_value)
    return apply_op(
        call, ops.Relu(read_number("the slope", negative_slope), read_number("threshold", threshold), ceiling), x
    )


@bare("leaky_relu", "nn.leaky_relu", "LeakyRelu", "LeakyRelu", alpha="negative_slope")
def leaky_relu(call: Call, x: Any, alpha: Any = 0.2) -> Tensor:
    return relu(call, x, alpha)


@bare("elu", "nn.elu", "Elu", "Elu")
def elu(call: Call, x: Any, alpha: Any = 1) -> Tensor:
    return apply_op(call, ops.Elu(read_number("alpha", alpha)), x)


@bare("silu", "nn.silu nn.swish", "", "Silu")
def silu(call: Call, x: Any, beta: Any = 1) -> Tensor:
    if beta == 1:
        return apply_op(call, ops.Silu(), x)
    return apply_op(call, ops.Multiply(), x, call.apply(ops.Sigmoid(), rescale(call, x, beta)))


def tanh_gelu(call: Call, x: Tensor) -> Tensor:
    """Build GELU's tanh approximation, using that (1 + tanh(u)) / 2 is sigmoid(2u)."""
    factor = 2 * math.sqrt(2 / math.pi)
    cubic = call.apply(ops.Add((factor, factor * 0.044715)), x, call.apply(ops.Power(3.0), x))
    return call.apply(ops.Multiply(), x, call.apply(ops.Sigmoid(), cubic))


@bare("gelu", "nn.gelu", "", "Gelu")
def gelu(call: Call, x: Any, approximate: bool = False) -> Tensor:
    return tanh_gelu(call, as_tensor(call, x)) if approximate else apply_op(call, ops.Gelu(), x)


def _make_softmax(op: type[ops.Softmax | ops.LogSoftmax], default_axis: int | None) -> Lower:
    def lower(call: Call, x: Any, axis: Any = default_axis) -> Tensor:
        x = as_tensor(call, x)
        axes = read_axes(x, axis)
        if axes == [x.rank - 1]:
            return call.apply(op(-1), x)
        return call.apply(op(axes[0] if len(axes) == 1 else tuple(axes)), x)

    return lower


# No axis means the last one to TensorFlow, and all of them to Keras.
bare("softmax", "nn.softmax compat.v1.nn.softmax compat.v1.math.softmax", "Softmax", axis="dim")(
    _make_softmax(ops.Softmax, -1)
)
bare("softmax", "", "", "Softmax")(_make_softmax(ops.Softmax, None))
bare("log_softmax", "nn.log_softmax compat.v1.math.log_softmax", "LogSoftmax", axis="dim")(
    _make_softmax(ops.LogSoftmax, -1)
)
bare("log_softmax", "", "", "LogSoftmax")(_make_softmax(ops.LogSoftmax, None))
