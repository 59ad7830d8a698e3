"""Casts, identities and one-hot encoding."""

from typing import Any

from nnlib.common import DType
from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    apply_op,
    argument_error,
    as_boolean,
    as_tensor,
    read_axis,
    read_integer,
    read_number,
)
from translator.keras.bare.folding import always, are_constant, folds, is_order_known, survives_rounding
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call, move_axis

_OTHER_FLOATS = ("float16", "bfloat16", "float64")
_FLOATS = ("float32", *_OTHER_FLOATS)
_INTEGERS = ("int32", "int64")
_NARROW_INTEGERS = ("int8", "int16", "uint8", "uint16", "uint32")


def pass_through(call: Call, x: Any) -> Any:
    """Return `x` with its mask. Keras keeps a mask on the tensor object, so only ops that return it keep the mask."""
    if isinstance(x, Tensor) and x in call.masks:
        call.result_masks = [call.masks[x]]
    return x


def warn_of_other_precision(call: Call, dtype: str) -> None:
    if dtype in _OTHER_FLOATS:
        call.warnings.append(f"The source computes in {dtype} and the translation in float32, so last digits differ")


@folds(float, always)
def to_floats(call: Call, x: Any) -> Any:
    return call.as_floats(as_tensor(call, x))


@folds(int, survives_rounding)
def to_integers(call: Call, x: Any) -> Any:
    return call.as_integers(as_tensor(call, x))


@folds(bool, lambda size: is_order_known(size, 0))
def to_booleans(call: Call, x: Any) -> Any:
    return as_boolean(call, x)


@bare("cast", "cast", "Cast", "Cast", dtype="DstT")
def cast(call: Call, x: Any, dtype: Any) -> Any:
    if dtype not in (*_FLOATS, *_INTEGERS, *_NARROW_INTEGERS, "bool"):
        raise argument_error("dtype", dtype, "a float, an integer or bool")
    warn_of_other_precision(call, dtype)
    if dtype == "bool":
        return to_booleans(call, x)
    if dtype in _FLOATS:
        y = to_floats(call, x)
        return pass_through(call, y) if dtype == "float32" else y
    call.integer_type = dtype
    y = to_integers(call, x)
    return y if dtype in _INTEGERS else apply_op(call, ops.CheckRange(dtype), y)


@bare("cast", "convert_to_tensor", "", "ConvertToTensor")
def convert_to_tensor(call: Call, x: Any, dtype: Any = None) -> Any:
    return pass_through(call, x) if dtype is None else cast(call, x, dtype)


@bare("identity", "identity guarantee_const", "Identity Snapshot GuaranteeConst", "Copy")
def identity(call: Call, x: Any) -> Any:
    return x


@bare("identity", "debugging.check_numerics", "CheckNumerics CheckNumericsV2 PreventGradient")
def drop_check(call: Call, x: Any, message: Any = None) -> Any:
    """Return `x`. These ops only make the source fail: at NaN and infinity, or when it is asked for a gradient."""
    return x


@bare("identity", "", "IdentityN")
def identities(call: Call, *xs: Any) -> tuple[Any, ...]:
    """Lower the IdentityN that tf.custom_gradient leaves in a graph, as in tf.nn.swish."""
    call.warnings.append(f"{call.name!r} may have had a gradient of its own, which the file does not hold")
    return xs


@bare("identity", "ensure_shape", "EnsureShape")
def ensure_shape(call: Call, x: Any, shape: Any = None) -> Any:
    """Return `x`: the shape is only an assertion."""
    return x


@bare("stop_gradient", "stop_gradient", "StopGradient", "StopGradient")
def stop_gradient(call: Call, x: Any) -> Any:
    return x if are_constant(x) or as_tensor(call, x).dtype is DType.INTEGER else apply_op(call, ops.StopGradient(), x)


@bare("one_hot", "one_hot", "OneHot", dtype="T")
def one_hot(
    call: Call, x: Any, depth: Any, on_value: Any = None, off_value: Any = None, axis: Any = -1, dtype: Any = None
) -> Tensor:
    y = apply_op(call, ops.OneHot(read_integer("depth", depth)), x)
    axis = read_axis(y.rank, axis)
    if axis != y.rank - 1:
        y = move_axis(call, y, -1, axis)
    if not dtype:
        dtype = "int32" if int in (type(on_value), type(off_value)) else None
    on = 1.0 if on_value is None else read_number("on_value", on_value)
    off = 0.0 if off_value is None else read_number("off_value", off_value)
    if dtype in _INTEGERS:  # float32 would round large ones
        on, off = int(on_value or on), int(off_value or off)
    if (on, off) != (1, 0):
        y = apply_op(call, ops.Where(), y, on, off)
    return as_tensor(call, convert_to_tensor(call, y, dtype))


@bare("one_hot", "", "", "OneHot")
def one_hot_of_any_type(call: Call, x: Any, num_classes: Any, axis: Any = -1, dtype: Any = None) -> Tensor:
    x = as_tensor(call, x)
    if x.dtype is DType.FLOAT:
        x = call.apply(ops.Rounded("inward"), x)
    return one_hot(call, x, num_classes, axis=axis, dtype=dtype)
