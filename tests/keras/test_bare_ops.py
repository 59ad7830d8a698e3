"""Functions called outside any layer, against Keras 3 and tf_keras. The rows share one model, for speed."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import ops

from tests.support.compare import as_list, assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import saved

SHAPE = (4, 6)
VECTOR, MATRIX = normal((6,), 7), normal((6, 3), 8)
MARGINS = [[0, 0], [2, 1], [1, 3]]
v1 = tf.compat.v1


def arithmetic(m, x, y):
    """`m` is tf.math or keras.ops, where they spell alike."""
    positive = x * x + 0.5
    return [
        *(x + y, 2 - x, x - VECTOR, x * y, -x, x / positive, 3 / positive, x / 4, x // 0.75, x % 0.75, y % positive),
        *(x**3, positive**-1.5, 2.0**x, m.square(x), m.sqrt(positive), m.rsqrt(positive), m.reciprocal(positive)),
        *(m.maximum(x, y), m.maximum(0.0, x), m.minimum(x, VECTOR), m.divide_no_nan(x, m.maximum(y, 0.0))),
        *(m.abs(x), m.exp(x), m.expm1(x), m.log(positive), m.log1p(positive), m.sin(x), m.cos(x), m.erf(x), m.tanh(x)),
        *(m.floor(x), m.ceil(x), m.round(x), m.sign(x), m.sigmoid(x), m.log_sigmoid(x), m.softplus(x)),
    ]


def logic(m, x, y):
    a, b, whole = x > 0.5, y <= x, m.round(x)
    return [
        *(a, b, x < y, x >= VECTOR, m.greater(0.5, x), m.less_equal(0.0, whole), whole >= 1, whole < 0),
        *(m.equal(whole, 1.0), m.not_equal(whole, m.round(y))),
        *(m.logical_and(a, b), m.logical_or(a, b), m.logical_xor(a, b), m.logical_not(a)),
    ]


def indexing(x):
    return [
        *(x[:, 1], x[:, -1], x[:, 1:3], x[:, ::2, -4:], x[:, :0:-1, 5:1:-2], x[:, :, None], x[:, None, 2, None, 1:]),
        *(x[:, 3, 4], x[:, 1:9]),
    ]


def in_tensorflow(x, y):
    image, whole = x[:, :, :, None] * VECTOR[:4], tf.cast(x * 3, "int32")
    batch, steps, width = tf.unstack(tf.shape(x))
    return {
        "arithmetic": [
            *arithmetic(tf.math, x, y),
            *(tf.add_n([x, y, x]), tf.math.squared_difference(x, y), tf.nn.bias_add(x, VECTOR), tf.identity(x) * 2),
            *(tf.clip_by_value(x, -0.5, 1), tf.clip_by_value(x, 0, np.inf), tf.clip_by_value(x, -1.0, y * y)),
            x * tf.stop_gradient(x),
        ],
        "activations": [
            *(tf.nn.relu(x), tf.nn.relu6(x * 5), tf.nn.leaky_relu(x, 0.1), tf.nn.elu(x), tf.nn.selu(x), tf.nn.gelu(x)),
            *(tf.nn.gelu(x, True), tf.nn.silu(x), tf.nn.silu(x, 2.0), tf.nn.softsign(x), tf.nn.softmax(x)),
            *(tf.nn.softmax(x, 1), tf.nn.log_softmax(x), tf.math.erfc(x)),
        ],
        "logic": [
            *logic(tf.math, x, y),
            *(tf.where(x > 0, x, y), tf.where(x > y, -1e9, x), v1.where(x[:, 0, 0] > 0, x, y)),
            *(tf.reduce_any(x > 1, 1), tf.reduce_all(x > -1, -1, True), tf.math.is_finite(tf.where(x > 0, x, -np.inf))),
        ],
        "types": [
            *(whole, whole // 2, whole % 3, whole / 7, tf.cast(whole, "bool"), tf.reduce_sum(whole, 1)),
            *(tf.reduce_mean(tf.cast(whole, "float32"), 1), tf.reduce_mean(tf.cast(x > 0, "float32"), 1)),
            *(tf.one_hot(whole, 4), tf.one_hot(whole, 3, 0.9, 0.05, axis=1)),
        ],
        "reductions": [
            *(tf.reduce_sum(x, 1), tf.reduce_mean(x, [1, 2], True), tf.reduce_max(x, -1), tf.reduce_min(x, 1)),
            *(tf.reduce_prod(x, 1), tf.math.reduce_variance(x, -1), tf.math.reduce_std(x, [1, 2], True)),
            *(tf.reduce_logsumexp(x, 1), *tf.nn.moments(x, [2]), tf.argmax(x, -1), tf.argmin(x, 1)),
            *(tf.norm(x, axis=-1), tf.norm(x, 1, 1), tf.norm(x, np.inf, 1, True), tf.norm(x, 3, 2)),
            *(tf.norm(x, axis=[1, 2]), tf.math.l2_normalize(x, 1), tf.math.l2_normalize(x, [1, 2], 30.0)),
        ],
        "products": [
            *(tf.matmul(x, MATRIX), tf.matmul(x, y, transpose_b=True), tf.matmul(x, y, transpose_a=True)),
            *(tf.matmul(x[:, 0], MATRIX), tf.tensordot(x, MATRIX, 1)),
        ],
        "axes": [
            *(tf.reshape(x, [-1, 3, 8]), tf.transpose(x, [0, 2, 1]), tf.linalg.matrix_transpose(x)),
            *(tf.expand_dims(x, 1), tf.expand_dims(x, -1), tf.squeeze(x[:, :1], 1), *indexing(x)),
            *(tf.slice(x, [0, 1, 2], [-1, 2, -1]), tf.reverse(x, [1, 2]), tf.gather(x, [3, 0, 0], axis=2)),
        ],
        "joining": [
            *(tf.concat([x, y, x], 1), tf.stack([x, y], -1), *tf.split(x, 2, -1), *tf.split(x, [1, -1, 2], 2)),
            *(*tf.unstack(x, axis=1), tf.tile(x, [1, 2, 3]), tf.repeat(x, 2, 1), tf.zeros_like(x), tf.ones_like(x)),
        ],
        "images": [
            *(tf.pad(x, MARGINS), tf.pad(x, MARGINS, constant_values=2), tf.pad(x[:, 0], MARGINS[:2])),
            *(tf.pad(x, MARGINS, "REFLECT"), tf.pad(x, MARGINS, "SYMMETRIC"), tf.pad(image, [*MARGINS, [0, 0]])),
            *(tf.image.resize(image, (7, 4)), tf.image.resize(image, (7, 4), "nearest")),
            *(v1.image.resize_bilinear(image, (7, 4)), v1.image.resize_bilinear(image, (7, 4), align_corners=True)),
            *(v1.image.resize_nearest_neighbor(image, (7, 4)), tf.nn.depth_to_space(image, 2)),
        ],
        "sizes": [
            *(tf.reshape(x, [batch, steps * 2, width // 2]), tf.reshape(x, [tf.shape(y)[0], -1]), x[:, : steps - 1]),
            tf.reshape(x, tf.concat([tf.shape(x)[:2], [2, 3]], 0)),
            tf.reshape(x, tf.stack([batch, tf.reduce_prod(tf.shape(x)[1:])])),
            x / tf.sqrt(tf.cast(width, "float32")),
            tf.concat([tf.ones((batch, 1, 6)), x], 1),
            tf.concat([tf.tile(VECTOR[None, None], [batch, 2, 1]), x], 1),
            tf.broadcast_to(x[:, :1], tf.shape(y)),
        ],
    }


def in_keras(x, y):
    image, whole = x[:, :, :, None] * VECTOR[:4], ops.cast(x * 3, "int32")
    return {
        "arithmetic": [
            *arithmetic(ops, x, y),
            *(ops.clip(x, -0.5, 1), ops.clip(x, 0, np.inf), x * ops.stop_gradient(x), ops.copy(x) * 2),
        ],
        "activations": [
            *(ops.relu(x), ops.relu6(x * 5), ops.leaky_relu(x, 0.1), ops.elu(x, 0.5), ops.selu(x), ops.gelu(x)),
            *(ops.gelu(x, False), ops.silu(x), ops.softsign(x), ops.softmax(x), ops.log_softmax(x, 1)),
            *(ops.hard_sigmoid(x * 3), ops.hard_silu(x * 3), ops.hard_tanh(x), keras.activations.relu(x, 0.1, 1, 0.2)),
        ],
        "logic": [
            *logic(ops, x, y),
            *(ops.where(x > 0, x, y), ops.where(whole, -1e9, x), ops.logical_and(whole, y), ops.all(whole, -1, True)),
            ops.any(ops.not_equal(whole, 0), 1),
        ],
        "types": [
            *(whole, whole // 2, whole % 3, whole / 7, ops.cast(whole, "bool"), ops.mean(whole, 1), ops.trunc(x)),
            *(ops.one_hot(whole, 4), ops.one_hot(whole, 3, axis=1)),
        ],
        "reductions": [
            *(ops.sum(x, 1), ops.mean(x, (1, 2), True), ops.max(x, -1), ops.amin(x, 1), ops.prod(x, 1), ops.var(x, -1)),
            *(ops.std(x, (1, 2), True), ops.logsumexp(x, 1), *ops.moments(x, [2]), ops.argmax(x, -1)),
            *(ops.argmin(x, 1, True), ops.norm(x, axis=-1), ops.norm(x, 1, 1), ops.norm(x, "fro", (1, 2))),
            *(ops.normalize(x), ops.normalize(x, 1, epsilon=2.0), ops.normalize(x, order=1)),
        ],
        "products": [
            *(x @ MATRIX, x @ ops.swapaxes(y, 1, 2), ops.matmul(x, VECTOR), ops.dot(x, MATRIX)),
            *(ops.einsum("bid,bjd->bij", x, y), ops.einsum("bij->bj", x), ops.einsum("bij->bji", x)),
            ops.tensordot(x, MATRIX, [[2], [0]]),
        ],
        "axes": [
            *(ops.reshape(x, (-1, 3, 8)), ops.transpose(x, (0, 2, 1)), ops.moveaxis(image, -1, 1), *indexing(x)),
            *(x[..., 2], ops.expand_dims(x, (1, -1)), ops.squeeze(x[:, :1], 1), ops.flip(x, 2), ops.take(x, 2, 1)),
        ],
        "joining": [
            *(ops.concatenate([x, y, x], 1), ops.stack([x, y], -1), *ops.split(x, 2, -1), *ops.split(x, [1, 4], 2)),
            *(*ops.unstack(x, axis=1), ops.tile(x, (2, 3)), ops.repeat(x, 2, 1), ops.zeros_like(x)),
            *(ops.ones_like(x, "bool"), ops.full_like(x, 2.5)),
        ],
        "images": [
            *(ops.pad(x, MARGINS), ops.pad(x, MARGINS, constant_values=2), ops.pad(x, MARGINS, "reflect")),
            *(ops.pad(x, MARGINS, "symmetric"), ops.image.resize(image, (7, 4))),
            ops.image.resize(image, (7, 4), "nearest", data_format="channels_first"),
        ],
    }


def as_graph_ops(x, y):
    """One row for each way in which a graph op differs from its function. Building these is slow."""
    return [
        *(tf.add_n([2 - x, y / 4]), tf.nn.leaky_relu(x, 0.1), tf.where(x > y, 0.5, x), x[:, None, 1, ..., :0:-2]),
        *(tf.one_hot(tf.cast(x, "int32"), 3, 0.9, 0.1, axis=1), tf.squeeze(tf.reduce_mean(x, 1, True), 1)),
        *(tf.matmul(x, y, transpose_b=True), tf.einsum("bij,bkj->bki", x, y), tf.concat(tf.split(x, 2, 2), 1)),
        *(tf.stack(tf.split(x, [3, 3], 2), 1), tf.pad(x, MARGINS, "REFLECT"), tf.pad(x, MARGINS, constant_values=2)),
        tf.reshape(tf.transpose(x, [0, 2, 1]), [tf.shape(x)[0], 3, -1]),
    ]


def model_of(k, rows, shape=SHAPE):
    x, y = k.Input(shape), k.Input(shape)
    return k.Model([x, y], tf.nest.flatten(rows(x, y)))


def assert_same(model, path="model.h5", run=None):
    """Compare outputs of any type, and the inputs' gradients through those that are floats."""
    net = translated(saved(model, path))
    inputs = [normal((3, *SHAPE), seed) for seed in range(2)]
    got = as_list(net.predict(*inputs))
    douts = [normal(y.shape, 100 + i) for i, y in enumerate(got)]
    outputs, want_dinputs = (run or run_eagerly)(model, inputs, douts)
    for (name, declared), y, want in zip(net.outputs.items(), got, outputs, strict=True):
        assert_close(y, np.asarray(want, "float32"), what=name)
        assert all(size in (None, real) for size, real in zip(declared, y.shape, strict=True)), name
    for gradient, want in zip(net.gradients(inputs, douts)[0], want_dinputs, strict=True):
        assert_close(gradient, want, what="an input gradient")
    return net


def weighted_sum(outputs, douts):
    return sum(tf.reduce_sum(tf.cast(y, "float32") * dy) for y, dy in zip(outputs, douts, strict=True))


def run_eagerly(model, inputs, douts):
    tensors = [tf.constant(x) for x in inputs]
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        outputs = tf.nest.flatten(model(tensors))
        loss = weighted_sum(outputs, douts)
    return outputs, tape.gradient(loss, tensors, unconnected_gradients="zero")


def run_in_session(model, inputs, douts):
    gradients = tf.gradients(weighted_sum(model.outputs, douts), model.inputs, unconnected_gradients="zero")
    with v1.Session() as session:
        return session.run([model.outputs, gradients], dict(zip(model.inputs, inputs, strict=True)))


@pytest.mark.parametrize(
    ("k", "rows", "path"),
    [(tf_keras, in_tensorflow, "model.h5"), (keras, in_keras, "model.keras")],
    ids=["tf", "keras"],
)
def test_every_family(k, rows, path):
    assert_same(model_of(k, rows), path)


@pytest.mark.parametrize(
    ("k", "cast", "path"), [(tf_keras, tf.cast, "model.keras"), (keras, ops.cast, "model.h5")], ids=["tf", "keras"]
)
def test_arguments_in_the_other_format(k, cast, path):
    assert_same(model_of(k, lambda x, y: [x[:, None, :0:-1, 2], y * VECTOR, cast(x, "int32")]), path)


def test_graph_ops():
    with tf.Graph().as_default():
        model = model_of(tf_keras, as_graph_ops)
        assert {type(layer).__name__ for layer in model.layers} == {"InputLayer", "TensorFlowOpLayer"}
        assert_same(model, run=run_in_session)


def test_free_sizes_are_followed_through_layers():
    def rows(x, y):
        batch, steps = tf.shape(x)[0], tf.shape(x)[1]
        heads = tf.transpose(tf.reshape(tf_keras.layers.Dense(4)(x), [batch, steps, 2, -1]), [0, 2, 1, 3])
        scores = tf.matmul(heads, heads, transpose_b=True)
        return [
            tf.reshape(tf.transpose(heads, [0, 2, 1, 3]), [batch, steps, 4]),
            *(tf.reshape(scores, [batch, 1, 2, steps, steps]), tf.reshape(x, [-1, steps * 2, 3])),
            *(x[:, : steps - 1], tf.fill([batch, steps, 2], 0.5), tf.pad(y, MARGINS, "REFLECT"), y[:, -1]),
            tf.image.resize(scores, tf.shape(scores)[1:3] * 2),
        ]

    assert_same(model_of(tf_keras, rows, (None, 6)))


def test_ops_across_the_batch():
    def rows(x, y):
        lines = tf.reshape(tf.nn.softmax(tf.reshape(x, [-1, 6])), [tf.shape(x)[0], 4, 6])
        return [lines, x - tf.reduce_mean(x), y * tf.reduce_max(x, 0), tf.concat([x, y], 0), x[::-1], tf.reduce_sum(y)]

    assert_same(model_of(tf_keras, rows))


def test_the_masks_that_keras_3_saves():
    words, extra = keras.Input((None,), dtype="int32"), keras.Input((None, 2))
    joined = keras.layers.Concatenate()([keras.layers.Embedding(5, 3, mask_zero=True)(words), extra])
    model = keras.Model([words, extra], keras.layers.GlobalAveragePooling1D()(joined))
    inputs = [np.array([[1, 4, 0, 0], [2, 0, 3, 1]]), normal((2, 4, 2))]
    assert_close(translated(saved(model)).predict(*inputs), model(inputs))


@pytest.mark.parametrize(("k", "cast"), [(tf_keras, tf.cast), (keras, ops.cast)], ids=["tf", "keras"])
def test_a_mask_outlives_only_a_cast_that_changes_nothing(k, cast):
    words = k.Input((4,), dtype="int32")
    x = k.layers.Embedding(5, 3, mask_zero=True)(words)
    model = k.Model(words, [k.layers.GlobalAveragePooling1D()(y) for y in (cast(x, "float32"), x * 2)])
    given = np.array([[1, 4, 0, 0], [2, 0, 3, 1]])
    for got, want in zip(translated(saved(model)).predict(given), model(given), strict=True):
        assert_close(got, want)


def test_unsupported_ops_and_settings_come_up_together():
    model = model_of(keras, lambda x, y: [ops.cumsum(x, 1), ops.max(y, 1, initial=3.0)])
    assert_names(refusal(saved(model)), "2 layers", "Cumsum", "initial = 3.0")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (lambda x, y: tf.reduce_mean(tf.cast(x, "int32")[:, 1:] * 2, 1), ["reduce_mean", "integer"]),
        (lambda x, y: tf.reduce_mean(tf.where(x > y, 1, 0), 1), ["reduce_mean", "integer"]),
        (lambda x, y: tf.cast(x, "uint8"), ["dtype", "uint8"]),
        (lambda x, y: x / tf.cast(tf.shape(x)[0], "float32"), ["free size"]),
        (lambda x, y: x[:, : tf.shape(y)[1]], ["an index", "--input-shape"]),
        (lambda x, y: tf.pow(x, y), ["exponent"]),
        (lambda x, y: tf.pad(x, [[1, 0], [0, 0], [0, 0]]), ["paddings"]),
        (lambda x, y: tf.image.resize(x[:, :, :, None], (2, 2), antialias=True), ["antialias"]),
        (lambda x, y: tf.image.resize(x[:, :, :, None], (2, 2), "bicubic"), ["bicubic"]),
    ],
)
def test_what_cannot_be_matched_is_refused(rows, words):
    assert_names(refusal(saved(model_of(tf_keras, rows, (None, 6)))), *words)


def test_the_mean_of_an_integer_input_is_refused():
    x = tf_keras.Input((4,), dtype="int32")
    assert "integer" in refusal(saved(tf_keras.Model(x, tf.reduce_mean(x, 1))))
