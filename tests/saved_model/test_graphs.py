"""Keras's layers read from bare graphs: the numbers are TensorFlow's, and the script has a call for each layer."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.support.compare import assert_close, normal, slow_after, translated
from tests.support.keras_oracle import both
from tests.support.saved_models import assert_trace_matches, calls_in, keeps_samples_apart, randomized

LINE, IMAGE, VOLUME = (2, 9, 4), (2, 9, 8, 4), (2, 5, 6, 4, 3)
LAYERS = {
    # layer, input, free axes, calls
    "dilated": (lambda x: x.Conv2D(3, (3, 2), padding="same", dilation_rate=(2, 3)), IMAGE, (1, 2), ["conv"]),
    "dense on steps": (lambda x: x.Dense(3, "swish"), LINE, (1,), ["dense", "silu"]),
    "layer norm": (lambda x: x.LayerNormalization(), LINE, (1,), ["layer_norm"]),
    "dense on pixels": (lambda x: x.Dense(3, "softmax"), IMAGE, (1, 2), ["dense", "softmax"]),
    "conv": (lambda x: x.Conv2D(3, (3, 2), (2, 1), "same", activation="gelu"), IMAGE, (), ["conv", "gelu"]),
    "grouped": (lambda x: x.Conv2D(6, 3, groups=2), IMAGE, (), ["conv"]),
    "conv 1d": (lambda x: x.Conv1D(3, 4, 2, "same"), LINE, (1,), ["conv"]),
    "causal": (lambda x: x.Conv1D(3, 3, padding="causal", dilation_rate=2), LINE, (1,), ["pad", "conv"]),
    "conv 3d": (lambda x: x.Conv3D(2, 2, (1, 2, 1), "same"), VOLUME, (), ["conv"]),
    "depthwise": (lambda x: x.DepthwiseConv2D(3, 2, "same", depth_multiplier=2), IMAGE, (), ["conv"]),
    "depthwise 1d": (lambda x: x.DepthwiseConv1D(3, 2, depth_multiplier=2), LINE, (), None),
    "separable": (lambda x: x.SeparableConv2D(5, 3, dilation_rate=2), IMAGE, (), ["conv", "conv"]),
    "separable 1d": (lambda x: x.SeparableConv1D(5, 3, padding="same"), LINE, (), None),
    "transposed": (lambda x: x.Conv2DTranspose(3, (4, 3), (2, 3), "same"), IMAGE, (1, 2), ["conv_transpose"]),
    "transposed valid": (lambda x: x.Conv2DTranspose(3, (3, 1), 2), IMAGE, (1,), ["conv_transpose"]),
    "transposed 1d": (lambda x: x.Conv1DTranspose(3, 3, 2, "same"), LINE, (), None),
    "transposed 3d": (lambda x: x.Conv3DTranspose(2, 2, 2), VOLUME, (), ["conv_transpose"]),
    "max pool": (lambda x: x.MaxPooling2D(3, 2, "same"), IMAGE, (1, 2), ["max_pool"]),
    "average pool": (lambda x: x.AveragePooling2D(3, 2, "same"), IMAGE, (), ["avg_pool"]),
    "pool 1d": (lambda x: x.AveragePooling1D(2), LINE, (1,), ["avg_pool"]),
    "pool 3d": (lambda x: x.MaxPooling3D(2), VOLUME, (), ["max_pool"]),
    "global max": (lambda x: x.GlobalMaxPooling2D(keepdims=True), IMAGE, (1, 2), ["global_max_pool"]),
    "upsampling": (lambda x: x.UpSampling2D((2, 3)), IMAGE, (), 1),
    "free upsampling": (lambda x: x.UpSampling2D((2, 3)), IMAGE, (1, 2), 1),
    "bilinear": (lambda x: x.UpSampling2D(interpolation="bilinear"), IMAGE, (1, 2), 1),
    "batch norm": (lambda x: x.BatchNormalization(), IMAGE, (), ["batch_norm"]),
    "batch norm on axis 1": (lambda x: x.BatchNormalization(axis=1), LINE, (), ["batch_norm"]),
    "batch norm without scale": (lambda x: x.BatchNormalization(scale=False), LINE, (), ["batch_norm"]),
    "batch norm without shift": (lambda x: x.BatchNormalization(center=False), (3, 4), (), ["batch_norm"]),
    "layer norm on two axes": (lambda x: x.LayerNormalization(axis=(1, 2), epsilon=1e-6), LINE, (), ["layer_norm"]),
    "layer norm without scale": (lambda x: x.LayerNormalization(scale=False), LINE, (), ["layer_norm"]),
    "group norm": (lambda x: x.GroupNormalization(2), IMAGE, (), None),
    "einsum dense": (lambda x: x.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="de"), LINE, (), 2),
    "prelu": (lambda x: x.PReLU(shared_axes=[1]), LINE, (), None),
    "time distributed": (lambda x: x.TimeDistributed(x.Conv1D(2, 3)), (2, 3, 8, 4), (), None),
    "flatten": (lambda x: x.Flatten(), IMAGE, (), 1),
}


@both
@pytest.mark.parametrize("name", slow_after(3, LAYERS))
def test_a_layer(k, name):
    make, shape, free, calls = LAYERS[name]
    layer = make(k.layers)
    assert_trace_matches(layer, [normal(shape)], layer, free)
    assert calls in (None, calls_in(), len(calls_in())), calls_in()


RECURRENT = {
    "lstm": (lambda x: x.LSTM(3), ["dense", "lstm"]),
    "gru": (lambda x: x.GRU(3, return_sequences=True, return_state=True), ["dense", "gru"]),
    "simple": (lambda x: x.SimpleRNN(3, "relu", use_bias=False, return_sequences=True), ["dense", "rnn"]),
    "old gru": (lambda x: x.GRU(3, reset_after=False, recurrent_activation="hard_sigmoid"), ["dense", "gru"]),
    "gru without bias": (lambda x: x.GRU(3, use_bias=False), ["dense", "gru"]),
    "gates apart": (lambda x: x.LSTM(3, "elu", recurrent_dropout=0.2, dropout=0.1), ["dense", "lstm"]),
    "gru gates apart": (lambda x: x.GRU(3, recurrent_dropout=0.2, return_sequences=True), ["dense", "gru"]),
    "linear": (lambda x: x.LSTM(3, None, return_state=True, go_backwards=True), ["dense", "lstm"]),
    "backwards": (lambda x: x.GRU(3, go_backwards=True, return_sequences=True), ["dense", "gru", "strided_slice"]),
    "both ways": (
        lambda x: x.Bidirectional(x.LSTM(3, return_sequences=True)),
        ["dense", "lstm", "dense", "lstm", "concat"],
    ),
}


@both
@pytest.mark.parametrize("name", slow_after(1, RECURRENT))
def test_a_loop_becomes_its_recurrent_layer(k, name):
    make, calls = RECURRENT[name]
    layer = make(k.layers)
    assert_trace_matches(lambda x: layer(x, training=False), [normal(LINE)], layer, free=(1,))
    assert calls_in() == calls


@both
@pytest.mark.parametrize("name", slow_after(0, ["lstm", "gru", "simple", "backwards", "both ways"]))
@pytest.mark.parametrize("has_states", [False, True])
def test_a_loop_with_a_mask(k, name, has_states):
    layer = RECURRENT[name][0](k.layers)
    count = {"lstm": 2, "both ways": 4}.get(name, 1) * has_states
    x = normal((3, 6, 4))
    x[0, :2] = x[1, 3:] = x[2, 2] = 0

    def function(x, *states):
        return layer(x, mask=tf.reduce_any(tf.not_equal(x, 0), -1), initial_state=list(states) or None)

    assert_trace_matches(function, [x, *(normal((3, 3), seed) for seed in range(count))], layer)
    assert {"lstm", "gru", "rnn"} & set(calls_in())


OTHER_LOOPS = {
    "stacked cells": (lambda x: x.RNN([x.GRUCell(3), x.LSTMCell(2)], return_sequences=True), (2, 3, 4)),
    "another activation": (lambda x: x.LSTM(3, "gelu"), (2, 3, 4)),
    "unrolled": (lambda x: x.LSTM(3, unroll=True, return_sequences=True), (2, 3, 4)),
    "convolutional": (lambda x: x.ConvLSTM2D(2, 2, padding="same"), (2, 3, 4, 4, 2)),
}


@both
@pytest.mark.parametrize("name", slow_after(0, OTHER_LOOPS))
def test_any_other_loop_is_unrolled(k, name):
    make, shape = OTHER_LOOPS[name]
    layer = make(k.layers)
    assert_trace_matches(layer, [normal(shape)], layer)
    assert keeps_samples_apart()


@both
@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"use_causal_mask": True}, {"return_attention_scores": True}], ids=str)
@pytest.mark.parametrize("is_masked", [False, True])
def test_attention_on_a_free_length(k, options, is_masked):
    layer = k.layers.MultiHeadAttention(2, 3, 5)
    x = normal((3, 6, 4))
    x[0, :2] = x[1, 3:] = 0

    def function(x):
        is_real = tf.reduce_any(tf.not_equal(x, 0), -1)
        return layer(x, x, attention_mask=is_real[:, None] & is_real[..., None] if is_masked else None, **options)

    assert_trace_matches(function, [x], layer, free=(1,))
    assert "attention" in calls_in()


def test_attention_as_the_tutorial_writes_it():
    def split_heads(x):
        return tf.transpose(tf.reshape(x, (tf.shape(x)[0], -1, 2, 3)), [0, 2, 1, 3])

    def function(query, key, words):
        scores = tf.matmul(split_heads(query), split_heads(key), transpose_b=True)
        scores /= tf.math.sqrt(tf.cast(tf.shape(split_heads(key))[-1], "float32"))
        scores += tf.cast(tf.equal(words, 0), "float32")[:, None, None, :] * -1e9
        y = tf.transpose(tf.matmul(tf.nn.softmax(scores), split_heads(key)), [0, 2, 1, 3])
        return tf.reshape(y, (tf.shape(y)[0], -1, 6))

    words = np.int32([[1, 2, 3, 0], [4, 0, 0, 0]])
    assert_trace_matches(function, [normal((2, 4, 6)), normal((2, 4, 6), 1), words])
    assert calls_in()[-1] == "attention"


def test_a_kernel_that_is_read_two_ways_stays_one_parameter():
    class Tied(tf.Module):
        weights = (tf.Variable(normal((4, 3)), name="kernel"),)

    owner = Tied()
    (kernel,) = owner.weights
    owner.held = kernel
    net = assert_trace_matches(
        lambda x: tf.matmul(tf.tanh(x @ kernel), kernel, transpose_b=True), [normal((2, 4))], owner
    )
    assert len(net.params) == 1


def test_a_branch_on_a_known_size_is_taken():
    def function(x):
        tf.debugging.assert_positive(tf.shape(x)[1])
        return tf.cond(tf.shape(x)[1] > 3, lambda: tf.tanh(x), lambda: tf.math.lgamma(x))

    assert_trace_matches(function, [normal(LINE)], free=(1,), input_shape=LINE[1:])


@both
@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 4])
def test_a_model_that_was_exported_for_one_batch_size_takes_any(k, batch):
    layers = k.layers
    x = k.Input((4, 6, 2), batch_size=batch)
    y = layers.Reshape((8, 12))(layers.Conv2DTranspose(1, 3, 2, "same")(x))
    y = layers.LayerNormalization()(layers.Dense(5)(y))
    y = layers.LSTM(3, return_sequences=True)(layers.MultiHeadAttention(2, 2)(y, y))
    model = k.Model(x, layers.Dense(2)(layers.Flatten()(y)))
    samples = normal((3 * batch, 4, 6, 2))
    randomized(model, [samples[:batch]])
    module = tf.Module()
    module.held = [getattr(weight, "_value", weight) for weight in model.weights]
    module.serve = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec(x.shape)])
    tf.saved_model.save(module, "saved")
    assert_close(translated("saved").predict(samples), np.vstack([model(part) for part in np.split(samples, 3)]))


@both
@pytest.mark.slow
@pytest.mark.parametrize("mode", ["one_hot", "multi_hot", "count"])
def test_numbers_are_put_into_buckets_and_encoded(k, mode):
    buckets = k.layers.Discretization([-0.5, 0.1, 0.7])
    encoding = k.layers.CategoryEncoding(4, output_mode=mode)
    x = normal((6, 1 if mode == "one_hot" else 5))
    x[:3, 0] = 0.1, 0.7, -0.5
    assert_trace_matches(lambda x: encoding(buckets(x)) * x[:, :1], [x])


@pytest.mark.slow
def test_layers_inside_a_branch():
    inner = tf_keras.Sequential([tf_keras.layers.Conv2D(2, 3, dilation_rate=2), tf_keras.layers.BatchNormalization()])
    inner.build((None, *IMAGE[1:]))

    def function(x):
        return tf.cond(tf.shape(x)[1] > 3, lambda: inner(x), lambda: x[..., :2])

    assert_trace_matches(function, [normal(IMAGE)], inner, free=(1,), input_shape=IMAGE[1:])
