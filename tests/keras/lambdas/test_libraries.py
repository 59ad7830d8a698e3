"""Each library function that a Lambda may call, against the library itself."""

import inspect
import itertools
import math
import operator

import numpy as np
import pytest

from tests.support.compare import assert_close, assert_names, normal, refusal, slow_after, translated
from tests.support.keras_oracle import keras, tf, tf_keras
from tests.support.lambda_files import dump, fan_out, one_lambda, written_by
from tests.support.lambda_oracle import assert_computes
from translator.keras.bare import BARE_OPS
from translator.keras.lambdas.evaluation.library import FUNCTIONS
from translator.keras.lambdas.libraries.forwarding import Forwarding

SHAPE = 4, 6, 3
A, B = "x[:, 0]", "x[:, 1]"
POSITIVE = "(x * x + 0.5)"
UNIT = "(x / 5)"


def calls(module, names, arguments):
    return [f"{module}.{name}({arguments})" for name in names.split()]


USUAL = [
    "x / 127.5 - 1.0",
    "x[:, 1:-1, :, :]",
    "(x - np.array([1.0, 2.0, 3.0])) / [0.229, 0.224, 0.225]",
    f"K.sqrt(K.maximum(K.sum(K.square({A} - {B}), axis=1, keepdims=True), K.epsilon()))",
    f"K.exp(-K.sum(K.abs({A} - {B}), axis=1))",
    "K.sqrt(x)",
    "K.l2_normalize(x, axis=-1)",
    "K.l2_normalize(x)",
    f"K.batch_dot({A}, {B}, axes=[2, 2])",
    "tf.image.resize(x, (7, 5))",
    "tf.image.resize(x, tf.shape(x)[1:3] * 2, method='nearest')",
    "tf.nn.depth_to_space(tf.concat([x] * 4, -1), 2)",
    "tf.nn.local_response_normalization(x, 1, 2.0, 0.1, 0.75)",
    "K.reshape(K.permute_dimensions(K.reshape(x, (-1, 4, 3, 6)), (0, 1, 3, 2)), K.shape(x))",
    "tf.split(x, num_or_size_splits=3, axis=-1)[1]",
    "K.one_hot(K.argmax(x), 3)",
    "K.argmax(x, 1)",
    "tf.reduce_mean([x, x * x, 2 * x], axis=0)",
]
BACKEND = [
    *calls("K", "abs cos exp sigmoid sign sin softplus softsign square tanh round hard_sigmoid relu elu softmax", "x"),
    *calls("K", "batch_flatten transpose flatten stop_gradient zeros_like ones_like expand_dims", "x"),
    *calls("K", "sum mean max min prod std var", "x, 2, True"),
    *calls("K", "sum mean max", "x, axis=(1, 2)"),
    *calls("K", "any all", "x > 1, axis=-1"),
    *calls("K", "equal not_equal less less_equal greater greater_equal maximum minimum", f"{A}, {B}"),
    *calls("K", "argmin cumsum softmax", "x, 1"),
    f"K.log({POSITIVE})",
    f"K.pow({POSITIVE}, 1.5)",
    "K.relu(x, 0.1, 1.0, 0.2)",
    "K.elu(x, alpha=0.5)",
    *calls("K", "clip", "x, -0.5, None"),
    "K.clip(x, 0.5, -0.5) + x",
    f"K.dot({A}, K.constant([[1, 2], [3, 4], [5, 6]]))",
    f"K.dot({A}, K.variable(np.arange(24).reshape(2, 3, 4)))",
    *[f"K.batch_dot({A}, {B}, {axes})" for axes in ("1", "-1", "(1, 1)")],
    f"K.batch_dot({A}, x[:, 1, 0])",
    f"K.batch_dot(x[:, 1, 0], {A}, axes=(1, 2))",
    "K.batch_dot(x[:, 0, 0], x[:, 1, 0], axes=1)",
    "K.batch_dot(x, x, axes=(2, 2))",
    "K.repeat_elements(x, 2, axis=2)",
    "K.repeat(x[:, 0, 0], 3)",
    "K.tile(x, [1, 2, 1, 3])",
    "K.resize_images(x, 2, 3, 'channels_last')",
    "K.resize_images(x, 2, 2, 'channels_first', interpolation='bilinear')",
    "K.switch(x > 0, x, x * x)",
    "K.switch(x[:, :, 0, 0] > 0, lambda: x, lambda: x * x)",
    "K.switch(K.sum(x) > 0, x, -x)",
    "K.bias_add(x, K.constant([1, 2, 3]))",
    "K.bias_add(x, K.constant([1, 2, 3, 4]), data_format='channels_first')",
    "K.bias_add(x, K.constant(np.arange(72).reshape(6, 3, 4)), 'channels_first')",
    "K.spatial_2d_padding(x)",
    "K.spatial_2d_padding(x, ((0, 1), (2, 0)), 'channels_first')",
    f"K.temporal_padding({A}, (2, 1))",
    "K.pool2d(x, (3, 3), padding='same', pool_mode='avg')",
    "K.pool2d(x, (2, 2), (2, 2))",
    "K.reverse(x, axes=2)",
    "K.squeeze(x[:, :1], 1)",
    "K.stack([x, -x], axis=2)",
    "K.gather(K.constant([[1, 2], [3, 4], [5, 6]]), K.argmax(x))",
    "x * K.arange(3, dtype='float32') + K.ones((6, 1)) + K.zeros(3) + K.eye(3)[0]",
    "x / K.sqrt(K.cast(K.shape(x)[-1], K.floatx()))",
    "x / K.cast_to_floatx(K.shape(x)[0])",
    "K.in_train_phase(x * 2, x, training=False)",
    "x * K.ndim(x) * K.int_shape(x)[2] * (K.dtype(x) == 'float32') * (K.backend() == 'tensorflow')",
]
TENSORFLOW = [
    *calls("tf", "abs atan cos cosh exp floor negative round sigmoid sign sin sinh square tanh identity", "x"),
    *calls("tf.math", "ceil erf expm1 log_sigmoid softplus", "x"),
    *calls("tf.math", "log log1p reciprocal rsqrt sqrt", POSITIVE),
    *calls("tf", "acos asin tan", UNIT),
    *calls("tf.nn", "elu gelu leaky_relu log_softmax relu relu6 selu silu swish softmax softsign tanh", "x"),
    *calls("tf", "add subtract multiply divide maximum minimum less atan2", f"{A}, {B}"),
    *calls("tf", "reduce_sum reduce_mean reduce_max reduce_min reduce_prod reduce_logsumexp", "x, 1, True"),
    *calls("tf", "argmax argmin cumsum expand_dims sort argsort", "x, 2"),
    *calls("tf.image", "rgb_to_grayscale rgb_to_yuv per_image_standardization flip_left_right flip_up_down", "x"),
    "tf.argmax(x)",
    "tf.scalar_mul(0.5, x)",
    "tf.math.reduce_std(input_tensor=x, axis=[1, 2])",
    f"tf.math.squared_difference({A}, y={B})",
    "tf.add_n([x, x * x])",
    f"tf.matmul({A}, {B}, True)",
    f"{A} @ tf.linalg.matrix_transpose({B})",
    f"tf.einsum('bij,bkj->bik', {A}, {B})",
    "tf.tensordot(x, tf.constant([1.0, 2.0, 3.0]), 1)",
    "tf.norm(x, 1, -1)",
    "tf.nn.l2_normalize(x, 1, 5.0)",
    "tf.nn.moments(x, [1, 2], keepdims=True)[1]",
    "tf.nn.top_k(x, 2)[0]",
    "tf.math.top_k(x, k=2).values",
    "tf.math.top_k(x, k=2).indices",
    "tf.nn.space_to_depth(x, 2)",
    "tf.nn.max_pool(x, [1, 2, 2, 1], [1, 2, 2, 1], 'VALID')",
    "tf.nn.avg_pool(x, 3, 2, 'SAME')",
    "tf.image.extract_patches(x, [1, 2, 2, 1], [1, 2, 2, 1], [1, 1, 1, 1], 'VALID')",
    "tf.image.crop_to_bounding_box(x, 1, 2, 2, 3)",
    "tf.image.grayscale_to_rgb(x[..., :1])",
    "tf.image.resize(x, [5, 5], tf.image.ResizeMethod.NEAREST_NEIGHBOR)",
    "tf.pad(x, [[0, 0], [1, 2], [2, 0], [0, 0]], 'REFLECT')",
    "tf.pad(x, tf.constant([[0, 0], [1, 1], [0, 0], [0, 0]]), constant_values=2)",
    "tf.slice(x, [0, 1, 0, 0], [-1, 2, 3, -1])",
    "tf.gather(x, [2, 0], axis=3)",
    "tf.unstack(x, axis=1)[-1]",
    "tf.split(x, [1, -1, 2], 2)[1]",
    "tf.transpose(x, [0, 3, 1, 2])",
    "tf.reverse(x, [1])",
    "tf.roll(x, 1, 2)",
    "tf.repeat(x, 2, 1)",
    "tf.squeeze(x[:, :1], [1])",
    "x[:, tf.newaxis, ..., np.newaxis]",
    "tf.where(x > 0, x, tf.zeros_like(x))",
    "tf.where(x[0, 0, 0] > 0, x, -x)",
    "tf.clip_by_value(x, -0.5, 0.7)",
    "tf.cast(tf.cast(x * 3, tf.int32) // 2, float)",
    "tf.cast(tf.round(x) == 0, x.dtype)",
    "tf.one_hot(tf.argmax(x, -1), 3, 2.0, -1.0, 1)",
    "x + tf.fill(tf.shape(x), 2.0) + tf.constant(1.5, shape=[3]) + tf.cast(tf.range(3), np.float32)",
    "tf.convert_to_tensor([x, -x])[1]",
    "tf.cond(tf.reduce_sum(x) > 0, lambda: x, lambda: -x)",
    "tf.keras.backend.sum(x, axis=1) + keras.backend.max(x, 1)",
    *calls("keras.activations", "relu hard_sigmoid swish softmax linear exponential", "x"),
    *[
        f"keras.applications.{name}.preprocess_input(x)"
        for name in ("vgg16", "mobilenet_v2", "densenet", "efficientnet")
    ],
]
TENSORFLOW_1 = [
    *calls("tf.compat.v1", "log rsqrt erf ceil", POSITIVE),
    "tf.compat.v1.reduce_sum(x, reduction_indices=1, keep_dims=True)",
    "tf.compat.v1.nn.l2_normalize(x, dim=1)",
    "tf.compat.v1.nn.softmax(x, dim=1)",
    "tf.compat.v1.argmax(x, dimension=1)",
    "tf.compat.v1.where(x[:, 0, 0, 0] > 0, x, -x)",
    "tf.compat.v1.to_float(tf.compat.v1.div(tf.compat.v1.to_int32(x * 4), 3))",
    "tf.compat.v1.space_to_depth(x, block_size=2)",
    *calls("tf.compat.v1.image", "resize resize_images resize_bilinear resize_nearest_neighbor", "x, (7, 9)"),
    "tf.compat.v1.image.resize_bicubic(x, (3, 4))",
    "tf.stop_gradient(tf.compat.v1.image.resize_area(x, (3, 4)))",
    "tf.compat.v1.image.resize_images(x, [7, 9], 0, True)",
    "tf.compat.v1.image.resize_bilinear(x, size=(3, 4), align_corners=True)",
]
KERAS_OPS = [
    *calls("ops", "abs exp floor gelu hard_sigmoid leaky_relu log_softmax normalize relu silu softmax sort tanh", "x"),
    *calls("ops", "sum mean max amin prod std var logsumexp argmax", "x, 1, True"),
    *calls("ops", "add subtract multiply divide true_divide maximum greater", f"{A}, {B}"),
    *calls("keras.ops", "expand_dims flip cumsum", "x, 2"),
    "ops.concatenate([x, x * x])",
    "ops.concatenate([x, x * x], axis=-1)",
    "ops.split(x, [1, 4], 2)[1]",
    "ops.reshape(x, (ops.shape(x)[0], -1))",
    "ops.reshape(x, ops.shape(x)[:-2] + (18,))",
    "ops.norm(x, 1, -1)",
    "ops.clip(x, -1, 0.5)",
    "ops.pad(x, [[0, 0], [1, 1], [0, 0], [0, 0]], 'reflect')",
    "ops.where(x > 0, x, 0.0)",
    "ops.take(x, [1, 0], axis=1)",
    "ops.take_along_axis(x, ops.argmax(x, 3, True), 3)",
    "ops.swapaxes(x, 1, 2)",
    "ops.image.resize(x, (5, 7))",
    "ops.one_hot(ops.argmax(x, axis=-1), 3)",
    f"ops.matmul({A}, ops.transpose({B}, (0, 2, 1)))",
    "ops.cast(x > 0, 'float32') * ops.arange(3, dtype='float32')",
    "keras.activations.hard_sigmoid(x) + K.hard_sigmoid(x)",
]
STATIC = [
    "x * np.float32(2) + np.mean([1, 2]) + np.prod(x.shape[1:]) + np.ones((6, 1), 'float32')",
    "x * np.linspace(0, 1, 6)[:, None] + np.exp(np.arange(3) / 2).reshape(1, -1) + np.eye(3).sum(axis=0)",
    "x * math.log(8, 2) * math.ceil(2.1) * max(1, 2) * min([3, 4]) * round(2.5) * float(len(x.shape)) * pow(2, 3)",
    "x[tuple([slice(None)] * 2 + [slice(1, None, 2)])]",
    "sum(map(lambda pair: pair[0] * pair[1], zip(tf.unstack(x, axis=1), reversed(range(4)))))",
    "x * isinstance([x], (list, tuple)) * (x.shape.ndims == 4) * (x.shape[1:] == (4, 6, 3))",
    "x + np.arange(4 * 6 * 3 * 20).reshape(20, 4, 6, 3).astype('float32')[1]",
    "x + tf.constant(np.ones((1100, 3), 'float32'))[7]",
]
GROUPS = {"usual": USUAL, "keras_ops": KERAS_OPS, "backend": BACKEND, "tensorflow": TENSORFLOW}
GROUPS |= {"tensorflow_1": TENSORFLOW_1, "static": STATIC}


@pytest.mark.parametrize("group", slow_after(2, GROUPS))
def test_values_and_gradients(group):
    modules = {"K": tf_keras.backend, "keras": tf_keras, "tf": tf, "np": np, "math": math, "ops": keras.ops}
    version = "2.15.0"
    if group == "keras_ops":
        modules["keras"] = keras
        version = keras.__version__
    texts = {text: f"lambda x: {text}" for text in GROUPS[group]}
    config = fan_out({f"row_{i}": dump(text) for i, text in enumerate(texts.values())}, SHAPE)
    functions = {name: eval(text, modules) for name, text in texts.items()}
    assert_computes(translated(**written_by(version, config)), functions, normal((2, *SHAPE)))


def real_parameters(path):
    """Return the parameters of each version of a library's function that is installed."""
    module, _, name = path.partition(".")
    roots = {"tf": [tf, tf.compat.v1], "K": [tf_keras.backend], "keras": [keras]}.get(module, [])
    for root in roots:
        try:
            yield list(inspect.signature(operator.attrgetter(name)(root)).parameters)
        except AttributeError:
            continue


def test_signatures_have_the_real_order():
    faults = []
    for path, function in FUNCTIONS.items():
        if isinstance(function, Forwarding):
            assert (function.dialect, function.spelling) in BARE_OPS
            ours = [entry.partition("=")[0].partition(">")[0] for entry in function.signature.replace("/", "").split()]
            for real in real_parameters(path):
                pairs = zip(ours[1:], real[1:], strict=False)
                faults += [(path, name, theirs) for name, theirs in pairs if theirs not in name.split("|")]
    assert faults == []


@pytest.mark.parametrize("function", ["tf.reduce_logsumexp", "K.logsumexp", "ops.logsumexp"])
def test_logsumexp_of_infinite_scores(function):
    x = np.float32([[-np.inf, -np.inf], [-np.inf, 2], [np.inf, 2], [1, 2]])
    net = translated(**one_lambda(f"lambda x: {function}(x, 1)", (2,)))
    np.testing.assert_allclose(net.predict(x), tf.reduce_logsumexp(x, 1), rtol=1e-6)


@pytest.mark.parametrize("function", ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"])
def test_comparing_infinities_and_nan(function):
    x = np.float32(list(itertools.product([-np.inf, -3e38, 0, 3e38, np.inf, np.nan], repeat=2)))
    net = translated(**one_lambda(f"lambda x: tf.{function}({A}, {B})", (2,)))
    np.testing.assert_array_equal(net.predict(x), getattr(tf, function)(x[:, 0], x[:, 1]))


def test_tensorflow_0_had_the_axis_first():
    net = translated(**one_lambda("lambda x: tf.concat(1, tf.split(2, 2, tf.mul(x, 2.0)))", version="1.2.2"))
    x = normal((2, 4, 6))
    assert_close(net.predict(x), np.concatenate(np.split(2 * x, 2, 2), 1))


@pytest.mark.parametrize(("version", "oracle"), [("2.2.4", tf.compat.v1), ("2.4.0", tf)])
def test_the_version_of_keras_tells_that_of_tensorflow(version, oracle):
    model = one_lambda("lambda x: tf.image.resize(x, (7, 9))", SHAPE, version)
    x = normal((2, *SHAPE))
    assert_close(translated(**model, backend="tensorflow").predict(x), oracle.image.resize(x, (7, 9)))


@pytest.mark.parametrize("version", ["2.3.1", "2.2.4-tf"])
@pytest.mark.parametrize("text", ["tf.image.resize(x, (7, 9))", "tf.nn.dropout(x, 0.8)", "x == 0"])
def test_what_differs_is_refused_where_both_tensorflows_ran(version, text):
    assert_names(refusal(**one_lambda(f"lambda x: {text}", SHAPE, version), backend="tensorflow"), text, "TensorFlow")


@pytest.mark.parametrize(
    ("text", "mean", "deviation"),
    [
        (
            "x + K.exp(0.5 * x) * K.random_normal(shape=(K.shape(x)[0], K.int_shape(x)[1]), stddev=2.0)",
            1,
            2 * math.e**0.5,
        ),
        ("x + tf.random.uniform(tf.shape(x), -3, 3)", 1, 3**0.5),
        ("keras.random.normal(ops.shape(x), 5.0)", 5, 1),
        ("K.dropout(x, 0.2)", 1, 0.5),
        ("tf.nn.dropout(x, 0.2)", 1, 0.5),
        ("tf.compat.v1.nn.dropout(x, 0.2)", 1, 2),
    ],
)
def test_random_functions_draw_in_inference_too(text, mean, deviation):
    y = translated(**one_lambda(f"lambda x: {text}", (100,))).predict(np.ones((2000, 100), "float32"))
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.05)
