"""TensorFlow's functions, under their names in versions 0, 1 and 2.

A signature lists only the parameters whose position is the same in TensorFlow 1 and 2. A path that starts with `tf1` or
`tf2` was reached through `tf.compat`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nnlib.graph import ops
from translator.common.errors import TranslationError
from translator.keras.bare import Dialect
from translator.keras.lambdas.evaluation import operators, sequences
from translator.keras.lambdas.evaluation.context import Evaluator, type_name
from translator.keras.lambdas.evaluation.library import define_constants, defines
from translator.keras.lambdas.evaluation.values import Opaque, TensorValue
from translator.keras.lambdas.libraries.forwarding import to_function

_X = "x|input|features|logits|tensor /"
_REDUCTION = "input_tensor / axis keepdims"
_MATH = {
    **dict.fromkeys((
        "abs", "acos", "asin", "atan", "ceil", "cos", "cosh", "erf", "erfc", "exp", "expm1", "floor", "is_finite",
        "is_inf", "is_nan", "log", "log1p", "log_sigmoid", "logical_not", "negative", "reciprocal", "rint", "round",
        "rsqrt", "sigmoid", "sign", "sin", "sinh", "softplus", "softsign", "sqrt", "square", "tan", "tanh",
    ), f"{_X} name"),
    **dict.fromkeys((
        "add", "divide", "divide_no_nan", "equal", "floordiv", "floormod", "greater", "greater_equal", "less",
        "less_equal", "logical_and", "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply",
        "multiply_no_nan", "not_equal", "pow", "squared_difference", "subtract", "truediv", "xlogy",
    ), "x y / name"),
    **dict.fromkeys((
        "reduce_all", "reduce_any", "reduce_euclidean_norm", "reduce_logsumexp", "reduce_max", "reduce_mean",
        "reduce_min", "reduce_prod", "reduce_std", "reduce_sum", "reduce_variance",
    ), _REDUCTION),
    "add_n": "inputs / name",
    "argmax": "input / axis",
    "argmin": "input / axis",
    "atan2": "y x / name",
    "cumsum": "x / axis exclusive reverse",
    "l2_normalize": "x / axis epsilon",
    "top_k": "input / k sorted",
}  # fmt: skip
"""Those in tf.math. TensorFlow 1 had them at the top."""
_OTHERS = {
    "argsort": "values / axis direction stable",
    "broadcast_to": "input / shape",
    "clip_by_value": "t / clip_value_min clip_value_max",
    "ensure_shape": "x / shape",
    "expand_dims": "input / axis",
    "eye": "num_rows / num_columns batch_shape dtype",
    "fill": "dims value /",
    "gather": "params indices / validate_indices",
    "gather_nd": "params indices /",
    "identity": "input / name",
    "image.extract_patches": "images / sizes|ksizes strides rates padding",
    "linalg.band_part": "input / num_lower num_upper",
    "linalg.diag": "diagonal /",
    "linalg.diag_part": "input /",
    "linalg.matmul": "a b / transpose_a transpose_b adjoint_a adjoint_b",
    "linalg.matrix_transpose": "a /",
    "nn.bias_add": "value bias / data_format",
    "nn.depth_to_space": "input / block_size",
    "nn.elu": _X,
    "nn.embedding_lookup": "params ids /",
    "nn.gelu": "features / approximate",
    "nn.l2_loss": "t /",
    "nn.leaky_relu": "features / alpha",
    "nn.local_response_normalization": "input / depth_radius bias alpha beta",
    "nn.log_softmax": "logits / axis",
    "nn.moments": "x / axes shift",
    "nn.relu": _X,
    "nn.relu6": _X,
    "nn.selu": _X,
    "nn.silu": "features / beta",
    "nn.softmax": "logits / axis",
    "nn.space_to_depth": "input / block_size",
    "norm": "tensor / ord axis keepdims",
    "one_hot": "indices / depth on_value off_value axis dtype",
    "ones": "shape / dtype",
    "ones_like": "input|tensor / dtype",
    "pad": "tensor / paddings mode",
    "random.normal": "shape / mean stddev dtype seed",
    "random.uniform": "shape / minval maxval dtype seed",
    "range": "start / limit delta dtype",
    "rank": "input /",
    "realdiv": "x y / name",
    "repeat": "input / repeats axis",
    "reshape": "tensor / shape name",
    "reverse": "tensor / axis",
    "roll": "input / shift axis",
    "sequence_mask": "lengths / maxlen dtype",
    "shape": "input /",
    "size": "input /",
    "slice": "input_ / begin size",
    "sort": "values / axis direction",
    "squeeze": "input / axis",
    "stack": "values / axis",
    "stop_gradient": "input /",
    "strided_slice": "input_ / begin end strides begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask",
    "tensordot": "a b / axes",
    "tile": "input / multiples",
    "transpose": "a / perm",
    "unstack": "value / num axis",
    "zeros": "shape / dtype",
    "zeros_like": "input|tensor / dtype",
}
_SYNONYMS = {
    "linalg.band_part": "matrix_band_part",
    "linalg.diag": "matrix_diag",
    "linalg.diag_part": "matrix_diag_part",
    "linalg.matmul": "matmul",
    "linalg.matrix_transpose": "matrix_transpose",
    "image.extract_patches": "extract_image_patches image.extract_image_patches",
    "math.divide_no_nan": "div_no_nan",
    "math.l2_normalize": "nn.l2_normalize linalg.l2_normalize",
    "math.multiply": "mul",
    "math.negative": "neg",
    "math.sigmoid": "nn.sigmoid",
    "math.softplus": "nn.softplus",
    "math.softsign": "nn.softsign",
    "math.subtract": "sub",
    "math.tanh": "nn.tanh",
    "math.top_k": "nn.top_k",
    "nn.depth_to_space": "depth_to_space",
    "nn.local_response_normalization": "nn.lrn",
    "nn.log_softmax": "math.log_softmax",
    "nn.silu": "nn.swish",
    "nn.softmax": "math.softmax",
    "nn.space_to_depth": "space_to_depth",
    "norm": "linalg.norm",
    "random.normal": "random_normal",
    "random.uniform": "random_uniform",
    "reverse": "reverse_v2",
    "stack": "pack",
    "unstack": "unpack",
}
_TYPES = ("bfloat16", "bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16")

for _spelling, _signature in ({f"math.{name}": signature for name, signature in _MATH.items()} | _OTHERS).items():
    _names = [_spelling, _spelling.removeprefix("math."), *_SYNONYMS.get(_spelling, "").split()]
    defines(*(f"tf.{name}" for name in _names))(to_function(_spelling, _signature))
for _module in ("tf", "tf.dtypes"):
    define_constants(_module, **{name: name for name in _TYPES}, half="float16", double="float64")
define_constants("tf", newaxis=None)
defines("tf.scalar_mul", "tf.math.scalar_mul")(to_function("math.multiply", "scalar x / name"))


def by_version(*names: str) -> Callable[[Callable[..., Any]], None]:
    """Register a function that TensorFlow 2 changed. Its first argument is the major version, or None if unknown."""

    def register(function: Callable[..., Any]) -> None:
        def in_own_version(evaluator: Evaluator, /, *positional: Any, **keywords: Any) -> Any:
            return function(evaluator.tensorflow_major, evaluator, *positional, **keywords)

        defines(*(f"tf.{name}" for name in names))(in_own_version)
        for major in (1, 2):
            defines(*(f"tf{major}.{name}" for name in names))(functools.partial(function, major))

    return register


def version_error(evaluator: Evaluator, what: str) -> TranslationError:
    return TranslationError(f"uses {what}, which differs in TensorFlow 1 and 2, and {evaluator.era.label} ran on both")


@defines("tf.cast", "tf.dtypes.cast", "K.cast", "keras.ops.cast")
def cast(evaluator: Evaluator, x: Any, dtype: Any, name: Any = None) -> Any:
    """Cast. A tensor that has the type already is returned itself, with its mask."""
    is_unchanged = isinstance(x, TensorValue) and evaluator.dtype_of(x) == type_name(dtype)
    return x if is_unchanged else evaluator.tf("cast", x, dtype=dtype)


for _name, _type in {"to_float": "float32", "to_int32": "int32", "to_int64": "int64"}.items():
    defines(f"tf.{_name}")(functools.partial(cast, dtype=_type))


@defines("tf.constant")
def constant(evaluator: Evaluator, value: Any, dtype: Any = None, shape: Any = None, name: Any = None) -> Any:
    x = value if isinstance(value, TensorValue) else TensorValue(evaluator.to_plain(value))
    if dtype is not None:
        x = cast(evaluator, x, dtype)
    if shape is None:
        return x
    return evaluator.tf("reshape", x, shape=shape) if evaluator.rank_of(x) else evaluator.tf("fill", shape, x)


@defines("tf.convert_to_tensor", "keras.ops.convert_to_tensor", "keras.ops.array")
def convert_to_tensor(evaluator: Evaluator, value: Any, dtype: Any = None, name: Any = None) -> Any:
    is_packed = isinstance(value, list | tuple) and any(isinstance(item, TensorValue) for item in value)
    return constant(evaluator, evaluator.tf("stack", value) if is_packed else value, dtype)


@defines("tf.div")
def divide_as_python_2(evaluator: Evaluator, x: Any, y: Any, name: Any = None) -> Any:
    return operators.binary(evaluator, "/2", convert_to_tensor(evaluator, x), y)


@defines("tf.concat", "tf.concat_v2")
def concat(evaluator: Evaluator, values: Any, axis: Any, name: Any = None) -> Any:
    if isinstance(values, int):  # TensorFlow 0 had the axis first
        values, axis = axis, values
    return evaluator.tf("concat", values, axis=axis)


@defines("tf.split")
def split(
    evaluator: Evaluator, value: Any, num_or_size_splits: Any, axis: Any = 0, num: Any = None, name: Any = None
) -> Any:
    if isinstance(value, int):  # TensorFlow 0 had the axis first
        value, axis = axis, value
    return evaluator.apply(Dialect.FUNCTION, "split", [value, num_or_size_splits], {"axis": axis})


@defines("tf.einsum", "tf.linalg.einsum", "keras.ops.einsum")
def einsum(evaluator: Evaluator, equation: Any, *inputs: Any, **options: Any) -> Any:
    return evaluator.apply(Dialect.NODE, "Einsum", list(inputs), {"equation": equation, **options})[0]


@by_version("where")
def where(
    major: int | None, evaluator: Evaluator, condition: Any, x: Any = None, y: Any = None, name: Any = None
) -> Any:
    """A vector of conditions meets the first axis in TensorFlow 1, and the last in 2."""
    is_vector = x is not None and evaluator.rank_of(condition) == 1 < evaluator.rank_of(x)
    if is_vector and major is None:
        (count,) = evaluator.shape_of(condition)
        first, *_, last = evaluator.shape_of(x)
        if first == last:
            raise version_error(evaluator, "tf.where with a vector of conditions")
        major = 1 if count == first else 2
    return evaluator.tf("compat.v1.where" if major == 1 else "where", condition, x=x, y=y)


def choose(evaluator: Evaluator, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return one of two values, each of which may be given by a function. A tensor chooses element by element."""

    def value_of(branch: Any) -> Any:
        is_value = isinstance(branch, TensorValue | int | float | list | tuple | np.ndarray)
        return branch if is_value else evaluator.invoke(branch)

    condition = sequences.static_number(condition)
    if not isinstance(condition, TensorValue):
        return value_of(if_true if sequences.is_true(condition) else if_false)
    x, y = value_of(if_true), value_of(if_false)
    # The branch that is not taken is computed too, so it must fit the other one.
    if evaluator.rank_of(condition) == 0 and evaluator.shape_of(x) != evaluator.shape_of(y):
        raise ValueError("the branches differ in shape")
    return evaluator.tf("where", condition, x=x, y=y)


@defines("tf.cond")
def cond(evaluator: Evaluator, pred: Any, true_fn: Any, false_fn: Any, name: Any = None) -> Any:
    return choose(evaluator, pred, true_fn, false_fn)


def drop_out(evaluator: Evaluator, x: Any, rate: Any, noise_shape: Any) -> Any:
    """Apply dropout in inference too, as the functions do, unlike the layer."""
    if not isinstance(rate, int | float) or not 0 <= rate < 1:
        raise ValueError("the rate must be a number from 0 to 1")
    if not rate:
        return TensorValue(x.value)
    sizes = evaluator.to_plain(noise_shape or [])
    if sizes:
        sizes = [1] * (evaluator.rank_of(x) - len(sizes)) + sizes
    call = evaluator.call
    call.warnings.append(
        f"Layer {call.name!r} applies dropout in inference too, so predictions are random, as in Keras"
    )
    shared_axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    return evaluator.apply_op(ops.Dropout(float(f"{rate:.15g}"), shared_axes, training=True), x)


@by_version("nn.dropout")
def dropout(
    major: int | None,
    evaluator: Evaluator,
    x: Any,
    share: Any = None,
    noise_shape: Any = None,
    seed: Any = None,
    name: Any = None,
    *,
    rate: Any = None,
    keep_prob: Any = None,
) -> Any:
    """The second parameter is the share that is kept in TensorFlow 1, and the one that is dropped in 2."""
    if share is not None:
        if major is None and share != 0.5:
            raise version_error(evaluator, "tf.nn.dropout")
        rate = 1 - share if major == 1 else share
    elif rate is None:
        rate = 1 - keep_prob
    return drop_out(evaluator, x, rate, noise_shape)


@defines("tf.name_scope", "tf.variable_scope", "tf.device", "K.name_scope")
def scope(evaluator: Evaluator, /, *names: Any, **options: Any) -> Any:
    return Opaque.SCOPE


@defines("tf.Print", "tf.check_numerics", "tf.debugging.check_numerics", "K.print_tensor")
def pass_on(evaluator: Evaluator, x: Any, /, *shown: Any, **options: Any) -> Any:
    return evaluator.tf("identity", x)


@defines("tf.is_tensor", "K.is_tensor", "keras.ops.is_tensor")
def is_tensor(evaluator: Evaluator, x: Any) -> bool:
    return isinstance(x, TensorValue)
