"""Element-wise functions and activations."""

import math
from typing import Any

from nnlib.graph import Op, Tensor, ops
from translator.keras.bare.arguments import applied, are_constant, axes_in, number, refusal, tensor
from translator.keras.bare.arithmetic import rescaled
from translator.keras.bare.sizes import folded
from translator.keras.bare.table import Lower, bare
from translator.keras.lowering.table import Call

_PLAIN: dict[str, tuple[Op, str, str, str]] = {
    "abs": (ops.Absolute(), "math.abs", "Abs", "Abs Absolute"),
    "cos": (ops.Cos(), "math.cos", "Cos", "Cos"),
    "erf": (ops.Erf(), "math.erf", "Erf", "Erf"),
    "exp": (ops.Exp(), "math.exp", "Exp", "Exp"),
    "hard_sigmoid": (ops.HardSigmoid(1 / 6), "", "", "HardSigmoid"),
    "hard_silu": (ops.HardSilu(), "", "", "HardSilu"),
    "hard_tanh": (ops.Clip(-1.0, 1.0), "", "", "HardTanh"),
    "log": (ops.Log(), "math.log", "Log", "Log"),
    "log_sigmoid": (ops.LogSigmoid(), "math.log_sigmoid", "", "LogSigmoid"),
    "mish": (ops.Mish(), "", "", "Mish"),
    "relu6": (ops.Relu(ceiling=6.0), "nn.relu6", "Relu6", "Relu6"),
    "selu": (ops.Selu(), "nn.selu", "Selu", "Selu"),
    "sigmoid": (ops.Sigmoid(), "math.sigmoid", "Sigmoid", "Sigmoid"),
    "sign": (ops.Rounded("sign"), "math.sign", "Sign", "Sign"),
    "sin": (ops.Sin(), "math.sin", "Sin", "Sin"),
    "softplus": (ops.Softplus(), "math.softplus nn.softplus", "Softplus", "Softplus"),
    "softsign": (ops.Softsign(), "nn.softsign math.softsign", "Softsign", "Softsign"),
    "tanh": (ops.Tanh(), "math.tanh", "Tanh", "Tanh"),
    "trunc": (ops.Rounded("inward"), "", "", "Trunc"),
}


def _plain(op: Op) -> Lower:
    return lambda call, x: applied(call, op, x)


for _name, (_op, *_spellings) in _PLAIN.items():
    bare(_name, *_spellings)(_plain(_op))


@bare("floor", "math.floor", "Floor", "Floor")
def floor(call: Call, x: Any) -> Any:
    return folded(lambda n: float(math.floor(n)), x) if are_constant(x) else applied(call, ops.Rounded("down"), x)


@bare("ceil", "math.ceil", "Ceil", "Ceil")
def ceil(call: Call, x: Any) -> Any:
    return folded(lambda n: float(math.ceil(n)), x) if are_constant(x) else applied(call, ops.Rounded("up"), x)


@bare("round", "math.round math.rint", "Round Rint", "Round")
def nearest(call: Call, x: Any, decimals: Any = 0) -> Tensor:
    if decimals != 0:
        raise refusal("decimals", decimals, "0")
    return applied(call, ops.Rounded("even"), x)


@bare("log1p", "math.log1p", "Log1p", "Log1p")
def log1p(call: Call, x: Any) -> Tensor:
    return call.apply(ops.Log(), rescaled(call, x, shift=1))


@bare("expm1", "math.expm1", "Expm1", "Expm1")
def expm1(call: Call, x: Any) -> Tensor:
    return rescaled(call, applied(call, ops.Exp(), x), shift=-1)


@bare("erfc", "math.erfc", "Erfc", "Erfc")
def erfc(call: Call, x: Any) -> Tensor:
    return rescaled(call, applied(call, ops.Erf(), x), -1, 1)


@bare("relu", "nn.relu", "Relu", "Relu ReLU")
def relu(call: Call, x: Any, negative_slope: Any = 0, max_value: Any = None, threshold: Any = 0) -> Tensor:
    ceiling = None if max_value is None else number("max_value", max_value)
    return applied(call, ops.Relu(number("the slope", negative_slope), number("threshold", threshold), ceiling), x)


@bare("leaky_relu", "nn.leaky_relu", "LeakyRelu", "LeakyRelu", alpha="negative_slope")
def leaky_relu(call: Call, x: Any, alpha: Any = 0.2) -> Tensor:
    return relu(call, x, alpha)


@bare("elu", "nn.elu", "Elu", "Elu")
def elu(call: Call, x: Any, alpha: Any = 1) -> Tensor:
    return applied(call, ops.Elu(number("alpha", alpha)), x)


@bare("silu", "nn.silu nn.swish", "", "Silu")
def silu(call: Call, x: Any, beta: Any = 1) -> Tensor:
    if beta == 1:
        return applied(call, ops.Silu(), x)
    return applied(call, ops.Multiply(), x, call.apply(ops.Sigmoid(), rescaled(call, x, beta)))


@bare("gelu", "nn.gelu", "", "Gelu")
def gelu(call: Call, x: Any, approximate: bool = False) -> Tensor:
    if not approximate:
        return applied(call, ops.Gelu(), x)
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    factor = 2 * math.sqrt(2 / math.pi)
    cubic = applied(call, ops.Add((factor, factor * 0.044715)), x, applied(call, ops.Power(3.0), x))
    return applied(call, ops.Multiply(), x, call.apply(ops.Sigmoid(), cubic))


def _along(op: type[ops.Softmax | ops.LogSoftmax], usual_axis: int | None) -> Lower:
    def lower(call: Call, x: Any, axis: Any = usual_axis) -> Tensor:
        x = tensor(call, x)
        axes = axes_in(x, axis)
        return call.apply(op(-1 if axes == [x.rank - 1] else axes[0] if len(axes) == 1 else tuple(axes)), x)

    return lower


# No axis means the last one to TensorFlow, and all of them to Keras.
bare("softmax", "nn.softmax compat.v1.nn.softmax compat.v1.math.softmax", "Softmax", axis="dim")(
    _along(ops.Softmax, -1)
)
bare("softmax", "", "", "Softmax")(_along(ops.Softmax, None))
bare("log_softmax", "nn.log_softmax compat.v1.math.log_softmax", "LogSoftmax", axis="dim")(_along(ops.LogSoftmax, -1))
bare("log_softmax", "", "", "LogSoftmax")(_along(ops.LogSoftmax, None))
