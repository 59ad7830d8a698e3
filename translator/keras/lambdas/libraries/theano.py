"""The methods of Theano's tensors, which are much like NumPy's."""

from typing import Any

from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.library import defines
from translator.keras.lambdas.libraries.forwarding import to_function, to_keras_op
from translator.keras.lambdas.libraries.tensorflow import cast

_METHODS = {
    **{name: to_keras_op(name.capitalize(), "x / axis dtype keepdims") for name in ("mean", "prod", "sum")},
    **{name: to_keras_op(name.capitalize(), "x / axis keepdims") for name in ("argmax", "argmin", "max", "min")},
    **{name: to_keras_op(name.capitalize(), "x / axis") for name in ("std", "var")},
    "astype": cast,
    "clip": to_keras_op("Clip", "x / a_min>x_min a_max>x_max"),
    "dot": to_keras_op("Dot", "x y /"),
    "repeat": to_keras_op("Repeat", "x / repeats axis"),
    "reshape": to_function("reshape", "x / shape"),
    "swapaxes": to_keras_op("Swapaxes", "x / axis1 axis2"),
}
for _name, _method in _METHODS.items():
    defines(f"<theano>.{_name}")(_method)


@defines("<theano>.dimshuffle", "<theano>.transpose")
def dimshuffle(evaluator: Evaluator, x: Any, *pattern: Any) -> Any:
    """Reorder the axes. An "x" inserts one, and one that is left out is dropped."""
    entries = evaluator.to_plain(pattern[0] if len(pattern) == 1 and not isinstance(pattern[0], int) else pattern)
    if not entries:
        return evaluator.tf("transpose", x)
    kept = [entry for entry in entries if entry != "x"]
    dropped = [axis for axis in range(evaluator.rank_of(x)) if axis not in kept]
    y = evaluator.tf("transpose", x, perm=kept + dropped) if kept != sorted(kept) or dropped else x
    key = [None if entry == "x" else slice(None) for entry in entries] + [0] * len(dropped)
    return evaluator.tf("__operators__.getitem", y, key=key)


@defines("<theano>.flatten")
def flatten(evaluator: Evaluator, x: Any, ndim: Any = 1) -> Any:
    return evaluator.tf("reshape", x, shape=[*evaluator.shape_of(x)[: ndim - 1], -1])
