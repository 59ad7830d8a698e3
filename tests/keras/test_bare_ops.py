"""Functions called outside any layer, against Keras 3 and tf_keras. The rows share one model, for speed."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import ops

from tests.support.bare_cases import (
    MARGINS,
    SHAPE,
    VECTOR,
    as_graph_ops,
    in_keras,
    in_tensorflow,
    model_of,
    v1,
    with_the_length,
)
from tests.support.compare import as_list, assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import saved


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


@pytest.mark.parametrize("steps", [None, 4])
def test_sizes_as_numbers_and_shapes(steps):
    net = assert_same(model_of(tf_keras, with_the_length, (steps, 6)))
    assert net._manifest.independent_samples


def test_random_draws():
    def rows(x, y):
        shape = tf.shape(x)
        draws = tf.random.normal(shape, 1.0, 2.0), tf.random.uniform(shape, -1, 3), tf.random.normal(shape, x, 0.5)
        return [*draws, tf.random.uniform(shape, 2, 5, "int32")]

    model = model_of(tf_keras, rows)
    net = translated(saved(model))
    inputs = [np.ones((2000, *SHAPE), "float32")] * 2
    for got, again, want in zip(net.predict(*inputs), net.predict(*inputs), model(inputs), strict=True):
        assert (got.mean(), got.std()) == pytest.approx((np.mean(want), np.std(want)), abs=0.07)
        assert (got != again).any()
        assert (got[0] != got[1]).any()
    assert "predictions are random" in Path("out/README.md").read_text()


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (lambda x, y: tf.gather(x, tf.cast(y[:, 0], "int32"), batch_dims=1), "an index is 300"),
        (lambda x, y: tf.gather_nd(x, tf.cast(y[:, 0, :2] * [0, 0.02], "int32"), batch_dims=1), "an index is 6"),
        (lambda x, y: tf.cast(x + y, "uint8"), "uint8"),
    ],
)
def test_what_is_out_of_range_stops_the_run(rows, words):
    net = translated(saved(model_of(tf_keras, rows)))
    with pytest.raises(ValueError, match=words):
        net.predict(np.zeros((1, *SHAPE)), np.full((1, *SHAPE), 300.5))


def test_ops_across_the_batch():
    def rows(x, y):
        lines = tf.reshape(tf.nn.softmax(tf.reshape(x, [-1, 6])), [tf.shape(x)[0], 4, 6])
        batch = tf.shape(x)[0]
        return [
            *(lines, x - tf.reduce_mean(x), y * tf.reduce_max(x, 0), tf.concat([x, y], 0), x[::-1], tf.reduce_sum(y)),
            *(x / tf.cast(batch, "float32"), tf.pad(x, [[1, 0], [0, 0], [0, 2]]), tf.eye(batch), tf.nn.l2_loss(x)),
            tf.gather_nd(x, tf.stack([tf.range(batch), tf.argmax(y[:, :, 0], 1, "int32")], 1)),
            tf.sequence_mask(tf.argmax(y[:, 0], 1)),
        ]

    assert not assert_same(model_of(tf_keras, rows))._manifest.independent_samples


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
    model = model_of(keras, lambda x, y: [ops.cumprod(x, 1), ops.max(y, 1, initial=3.0)])
    assert_names(refusal(saved(model)), "2 layers", "Cumprod", "initial = 3.0")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (lambda x, y: tf.reduce_mean(tf.cast(x, "int32")[:, 1:] * 2, 1), ["reduce_mean", "integer"]),
        (lambda x, y: tf.reduce_mean(tf.where(x > y, 1, 0), 1), ["reduce_mean", "integer"]),
        (lambda x, y: tf.cast(x, "complex64"), ["dtype", "complex64"]),
        (lambda x, y: x[:, : tf.shape(y)[1] - tf.shape(x)[1] // 2], ["an index", "--input-shape"]),
        (lambda x, y: tf.pow(tf.cast(x, "int32"), tf.cast(y, "int32")), ["exponent"]),
        (lambda x, y: tf.gather(x, [0, 6], axis=2), ["an index is 6", "6 cells"]),
        (lambda x, y: tf.einsum("bij,bkj->bik", x, y), ["tf.einsum", "operands", "Lambda"]),
        (lambda x, y: tf.image.resize(x[:, :, :, None], (2, 2), antialias=True), ["antialias"]),
        (lambda x, y: tf.image.resize(x[:, :, :, None], (2, 2), "lanczos3"), ["lanczos3"]),
        (lambda x, y: tf.abs(tf.transpose(tf.signal.stft(x, 4, 2), [0, 1, 3, 2])), ["complex numbers"]),
    ],
)
def test_what_cannot_be_matched_is_refused(rows, words):
    assert_names(refusal(saved(model_of(tf_keras, rows, (None, 6)))), *words)


def test_the_mean_of_an_integer_input_is_refused():
    x = tf_keras.Input((4,), dtype="int32")
    assert "integer" in refusal(saved(tf_keras.Model(x, tf.reduce_mean(x, 1))))
