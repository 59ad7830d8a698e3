"""Functions that a model calls outside any layer, in their three spellings."""

from typing import Any

from translator.floats import as_typed
from translator.graph import ops
from translator.graph.core import Op, Tensor
from translator.keras.era import Era
from translator.keras.lowering import Build, Call, lowers
from translator.keras.nodes import operands
from translator.keras.options import Options

_KINDS = {
    spelling: f"op {op}"
    for op, spellings in {
        "add": ("__operators__.add", "math.add", "Add", "AddV2"),
        "subtract": ("math.subtract", "Sub", "Subtract"),
        "multiply": ("math.multiply", "Mul", "Multiply"),
        "divide": ("math.truediv", "math.divide", "realdiv", "RealDiv", "Divide", "TrueDivide"),
    }.items()
    for spelling in spellings
}
_OPS: dict[str, Op] = {"add": ops.Add(), "subtract": ops.Subtract(), "multiply": ops.Multiply(), "divide": ops.Divide()}


def recognized(kind: str, config: dict[str, Any], era: Era) -> tuple[str, dict[str, Any]] | None:
    """Return the kind and the options of a bare op, or None for a layer."""
    if kind in ("TFOpLambda", "TensorFlowOpLayer"):
        function = config["function"] if kind == "TFOpLambda" else config["node_def"]["op"]
        return _KINDS.get(function, f"{kind} ({function})"), {}
    # In HDF5 only the missing `trainable` and `dtype` tell Keras 3's op Add from its layer Add.
    if era.version >= (3,) and not config.keys() & {"trainable", "dtype"}:
        return _KINDS.get(kind, f"the bare op {kind}"), {}
    return None


@lowers("op add", "op subtract", "op multiply", "op divide")
def arithmetic(options: Options) -> Build:
    name = options.kind.removeprefix("op ")
    options.takes_anything()

    def build(call: Call) -> Tensor:
        a, b = operands([*call.positional, *(call.keywords.get(key) for key in ("x", "y", "x1", "x2"))])
        left, right = (as_typed("a constant", x) if isinstance(x, int | float) else None for x in (a, b))
        if right is not None and (right or name != "divide"):
            scale = right if name == "multiply" else 1 / right if name == "divide" else 1.0
            return call.apply(ops.Rescale(scale, {"add": right, "subtract": -right}.get(name, 0.0)), a)
        if left is not None and name != "divide":
            scale = {"add": 1.0, "subtract": -1.0, "multiply": left}[name]
            return call.apply(ops.Rescale(scale, 0.0 if name == "multiply" else left), b)
        return call.apply(_OPS[name], call.tensor(a), call.tensor(b))

    return build
