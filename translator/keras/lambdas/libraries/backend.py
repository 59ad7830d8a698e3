"""The functions of `keras.backend`, as each version of Keras has them on TensorFlow and on Theano."""

import functools
from typing import Any

from nnlib.graph import ops
from translator.common.errors import TranslationError
from translator.keras.lambdas.evaluation import sequences
from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.library import defines
from translator.keras.lambdas.libraries import tensorflow
from translator.keras.lambdas.libraries.forwarding import to_function, to_keras_op

_EPSILON = 1e-7
_REDUCTION = "x / axis keepdims"
_FORWARDED = {
    **{
        name: to_function(f"math.{name}")
        for name in ("abs", "cos", "exp", "log", "sigmoid", "sign", "sin", "softplus", "softsign", "square", "tanh")
    },
    **{
        name: to_function(f"math.{name}", "x y /")
        for name in ("equal", "greater", "greater_equal", "less", "less_equal", "maximum", "minimum", "not_equal")
    },
    **{
        name: to_function(f"math.reduce_{name}", _REDUCTION)
        for name in ("all", "any", "logsumexp", "max", "min", "prod", "std", "sum")
    },
    "argmax": to_function("math.argmax", "x / axis=-1"),
    "argmin": to_function("math.argmin", "x / axis=-1"),
    "arange": to_function("range", "start / stop>limit step>delta dtype='int32'"),
    "concatenate": to_function("concat", "tensors / axis=-1"),
    "cumsum": to_function("math.cumsum", "x / axis"),
    "dot": to_keras_op("Dot", "x y /"),
    "elu": to_function("nn.elu", "x / alpha"),
    "expand_dims": to_function("expand_dims", "x / axis|dim=-1"),
    "eye": to_function("eye", "size / dtype name"),
    "gather": to_function("gather", "reference indices /"),
    "identity": to_function("identity", "x / name"),
    "lesser": to_function("math.less", "x y /"),
    "lesser_equal": to_function("math.less_equal", "x y /"),
    "one_hot": to_function("one_hot", "indices / num_classes|nb_classes>depth"),
    "ones": to_function("ones", "shape / dtype name"),
    "permute_dimensions": to_function("transpose", "x / pattern>perm"),
    "pow": to_function("math.pow", "x a /"),
    "random_normal": to_function("random.normal", "shape / mean stddev|std dtype seed"),
    "random_uniform": to_function("random.uniform", "shape / minval|low maxval|high dtype seed"),
    "relu": to_function("nn.relu", "x / alpha>negative_slope max_value threshold"),
    "repeat_elements": to_function("repeat", "x / rep>repeats axis"),
    "reshape": to_function("reshape", "x / shape"),
    "reverse": to_function("reverse", "x / axes>axis"),
    "shape": to_function("shape"),
    "slice": to_function("slice", "x / start>begin size"),
    "softmax": to_function("nn.softmax", "x / axis"),
    "squeeze": to_function("squeeze", "x / axis"),
    "stack": to_function("stack", "x / axis"),
    "stop_gradient": to_function("stop_gradient", "variables /"),
    "tile": to_function("tile", "x / n>multiples"),
    "transpose": to_function("transpose"),
    "var": to_function("math.reduce_variance", _REDUCTION),
    "zeros": to_function("zeros", "shape / dtype name"),
}
for _name, _function in _FORWARDED.items():
    defines(f"K.{_name}")(_function)

defines("K.epsilon", "keras.config.epsilon")(lambda evaluator: _EPSILON)
defines("K.floatx", "keras.config.floatx")(lambda evaluator: "float32")
defines("K.backend", "keras.config.backend")(lambda evaluator: evaluator.era.backend)
defines("K.ndim", "keras.ops.ndim")(lambda evaluator, x: evaluator.rank_of(x))
defines("K.dtype", "keras.ops.dtype")(lambda evaluator, x: evaluator.dtype_of(x))
defines("K.int_shape")(lambda evaluator, x: tuple(evaluator.shape_of(x)))
defines("K.learning_phase")(lambda evaluator: int(evaluator.is_training()))
defines("K.cast_to_floatx")(functools.partial(tensorflow.cast, dtype="float32"))
defines("K.flatten")(lambda evaluator, x: evaluator.tf("reshape", x, shape=[-1]))
defines("K.hard_sigmoid")(lambda evaluator, x: evaluator.apply_op(ops.HardSigmoid(0.2), x))
defines("K.image_dim_ordering")(lambda evaluator: "tf" if evaluator.is_channels_last() else "th")


@defines("K.image_data_format", "keras.config.image_data_format")
def layout_of(evaluator: Evaluator, data_format: Any = None) -> str:
    return "channels_last" if evaluator.is_channels_last(data_format) else "channels_first"


@defines("K.constant")
def constant(evaluator: Evaluator, value: Any, dtype: Any = None, shape: Any = None, name: Any = None) -> Any:
    return tensorflow.constant(evaluator, value, dtype or "float32", shape)


@defines("K.variable")
def variable(evaluator: Evaluator, value: Any, dtype: Any = None, name: Any = None) -> Any:
    """A Lambda neither trains nor saves a variable, so it stays at its initial value."""
    return constant(evaluator, value, dtype)


def _fill_like(spelling: str, evaluator: Evaluator, x: Any, dtype: Any = None, name: Any = None) -> Any:
    era = evaluator.era
    defaults_to_floats = era.standalone and era.version >= (2, 3)
    return evaluator.tf(spelling, x, dtype=dtype or ("float32" if defaults_to_floats else None))


defines("K.zeros_like")(functools.partial(_fill_like, "zeros_like"))
defines("K.ones_like")(functools.partial(_fill_like, "ones_like"))


@defines("K.mean")
def mean(evaluator: Evaluator, x: Any, axis: Any = None, keepdims: Any = False) -> Any:
    """TensorFlow truncates the mean of integers, and Theano does not."""
    function = to_keras_op("Mean", _REDUCTION) if evaluator.era.theano else to_function("math.reduce_mean", _REDUCTION)
    return function(evaluator, x, axis, keepdims)


@defines("K.sqrt")
def sqrt(evaluator: Evaluator, x: Any) -> Any:
    return evaluator.tf("math.sqrt", evaluator.tf("math.maximum", x, 0.0))


@defines("K.clip")
def clip(evaluator: Evaluator, x: Any, min_value: Any, max_value: Any) -> Any:
    if isinstance(min_value, int | float) and isinstance(max_value, int | float):
        max_value = max(min_value, max_value)
    return evaluator.tf("clip_by_value", x, clip_value_min=min_value, clip_value_max=max_value)


@defines("K.round")
def round_to_even(evaluator: Evaluator, x: Any) -> Any:
    if evaluator.era.version < (1, 2, 2):
        raise TranslationError(f"uses K.round, whose halves in {evaluator.era.label} are not implemented")
    return evaluator.tf("math.round", x)


@defines("K.l2_normalize")
def l2_normalize(evaluator: Evaluator, x: Any, axis: Any = None) -> Any:
    """The bound on the sum of squares is TensorFlow's own. On Theano it is Keras's epsilon, and at first was none."""
    era = evaluator.era
    epsilon = 1e-12
    if era.theano:
        epsilon = _EPSILON if era.version >= (2, 0, 8) else 0.0
    return evaluator.tf("math.l2_normalize", x, axis=axis, epsilon=epsilon)


@defines("K.batch_flatten")
def batch_flatten(evaluator: Evaluator, x: Any) -> Any:
    return evaluator.tf("reshape", x, shape=[evaluator.shape_of(x)[0], -1])


@defines("K.repeat")
def repeat(evaluator: Evaluator, x: Any, n: Any) -> Any:
    return evaluator.tf("tile", evaluator.tf("expand_dims", x, axis=1), multiples=[1, n, 1])


def _append_axes(evaluator: Evaluator, x: Any, count: int) -> Any:
    for _ in range(count):
        x = evaluator.tf("expand_dims", x, axis=-1)
    return x


@defines("K.batch_dot")
def batch_dot(evaluator: Evaluator, x: Any, y: Any, axes: Any = None) -> Any:
    """Multiply sample by sample. Until 2019 this was one matmul on TensorFlow, which reads the axes in its own way."""
    era = evaluator.era
    ranks = evaluator.rank_of(x), evaluator.rank_of(y)
    first, second = (axes, axes) if isinstance(axes, int) else axes or (ranks[0] - 1, max(ranks[1] - 2, 1))
    is_matmul = not era.theano and era.version <= (2, 2, 4)
    is_unusual = max(ranks) > 3 or min(first, second) < 0 or (era.version < (2,) and ranks[0] != ranks[1])
    if is_matmul and is_unusual and ranks != (2, 2):
        if era.tf_keras and era.version == (2, 2, 4):
            raise TranslationError(f"uses K.batch_dot with axes on which releases of {era.label} differ")
        return _batch_matmul(evaluator, x, y, None if axes is None and era.version < (2, 1, 6) else (first, second))
    return evaluator.apply_op(ops.Dot((range(ranks[0])[first], range(ranks[1])[second])), x, y)


def _batch_matmul(evaluator: Evaluator, x: Any, y: Any, axes: tuple[int, int] | None) -> Any:
    x_rank, y_rank = evaluator.rank_of(x), evaluator.rank_of(y)
    added = x_rank - y_rank if evaluator.era.version >= (2,) else 0
    x, y = _append_axes(evaluator, x, -added), _append_axes(evaluator, y, added)
    transposes_x = bool(axes and axes[0] != evaluator.rank_of(x) - 1)
    transposes_y = bool(axes and axes[1] == evaluator.rank_of(y) - 1)
    product = evaluator.tf("linalg.matmul", x, y, adjoint_a=transposes_x, adjoint_b=transposes_y)
    if not added:
        return product
    start = x_rank + y_rank - 3 if x_rank > y_rank else x_rank - 1
    return evaluator.tf("squeeze", product, axis=list(range(start, start + abs(added))))


@defines("K.switch")
def switch(evaluator: Evaluator, condition: Any, then_expression: Any, else_expression: Any) -> Any:
    """A condition of fewer axes meets the first ones, but on the early Theano back end the last ones."""
    if evaluator.rank_of(condition) and not (evaluator.era.theano and evaluator.era.version < (2, 0, 9)):
        then_expression = tensorflow.choose(evaluator, True, then_expression, None)
        missing = evaluator.rank_of(then_expression) - evaluator.rank_of(condition)
        condition = _append_axes(evaluator, condition, missing)
    return tensorflow.choose(evaluator, condition, then_expression, else_expression)


@defines("K.in_train_phase")
def in_train_phase(evaluator: Evaluator, x: Any, alt: Any, training: Any = None) -> Any:
    is_training = evaluator.is_training() if training is None else sequences.is_true(training)
    return tensorflow.choose(evaluator, is_training, x, alt)


@defines("K.in_test_phase")
def in_test_phase(evaluator: Evaluator, x: Any, alt: Any, training: Any = None) -> Any:
    return in_train_phase(evaluator, alt, x, training)


@defines("K.dropout")
def dropout(evaluator: Evaluator, x: Any, level: Any, noise_shape: Any = None, seed: Any = None) -> Any:
    return tensorflow.drop_out(evaluator, x, level, noise_shape)


@defines("K.bias_add")
def bias_add(evaluator: Evaluator, x: Any, bias: Any, data_format: Any = None) -> Any:
    """A bias has its channels last. For channels-first data it is reshaped, not transposed."""
    rank = evaluator.rank_of(x)
    if rank > 2 and not evaluator.is_channels_last(data_format):
        *spatial, channels = evaluator.shape_of(bias)
        bias = evaluator.tf("reshape", bias, shape=[channels, *(spatial or [1] * (rank - 2))])
    return evaluator.tf("math.add", x, bias)


def _pad(evaluator: Evaluator, x: Any, margins: Any, channels_last: bool) -> Any:
    """Pad the spatial axes. Keras 1 has one number for both ends of each."""
    pairs = [[margin, margin] if isinstance(margin, int) else margin for margin in margins]
    paddings = [[0, 0], *pairs, [0, 0]] if channels_last else [[0, 0], [0, 0], *pairs]
    return evaluator.tf("pad", x, paddings=paddings)


@defines("K.temporal_padding")
def temporal_padding(evaluator: Evaluator, x: Any, padding: Any = 1) -> Any:
    return _pad(evaluator, x, [padding], channels_last=True)


@defines("K.spatial_2d_padding", "K.spatial_3d_padding")
def spatial_padding(
    evaluator: Evaluator, x: Any, padding: Any = None, data_format: Any = None, dim_ordering: Any = None
) -> Any:
    default = "th" if evaluator.era.version < (1, 1) else None
    margins = padding or [1] * (evaluator.rank_of(x) - 2)
    return _pad(evaluator, x, margins, evaluator.is_channels_last(data_format or dim_ordering or default))


@defines("K.resize_images")
def resize_images(
    evaluator: Evaluator,
    x: Any,
    height_factor: Any,
    width_factor: Any,
    data_format: Any = None,
    interpolation: Any = "nearest",
    dim_ordering: Any = None,
) -> Any:
    layout = layout_of(evaluator, data_format or dim_ordering)
    size = [height_factor, width_factor]
    return evaluator.apply_layer("UpSampling2D", x, size=size, data_format=layout, interpolation=interpolation)


@defines("K.pool2d")
def pool2d(
    evaluator: Evaluator,
    x: Any,
    pool_size: Any,
    strides: Any = (1, 1),
    padding: Any = "valid",
    data_format: Any = None,
    pool_mode: Any = "max",
    border_mode: Any = None,
    dim_ordering: Any = None,
) -> Any:
    return evaluator.apply_layer(
        {"max": "MaxPooling2D", "avg": "AveragePooling2D"}[pool_mode],
        x,
        pool_size=pool_size,
        strides=strides,
        padding=border_mode or padding,
        data_format=layout_of(evaluator, data_format or dim_ordering),
    )
