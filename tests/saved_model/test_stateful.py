"""States that only a trace shows: of exported models, subclassed models and custom layers."""

import numpy as np
import pytest
import tensorflow as tf

import nnlib
from tests.support.compare import assert_close, assert_names, refusal, translated
from tests.support.keras_oracle import both, keras, tf_keras
from tests.support.saved_models import calls_in, exported, randomized, saved_with_metadata
from tests.support.stateful import X, in_batches, regressor
from translator import translate

slow = pytest.mark.slow


def saved_module(step, rows=2):
    module = tf.Module()
    module.state = tf.Variable(tf.ones((rows, 3, 2)), trainable=False)
    spec = tf.TensorSpec((2, 3, 2), name="x")
    module.serve = tf.function(lambda x: step(module.state, x), input_signature=[spec], autograph=False)
    tf.saved_model.save(module, "saved")
    return module.serve


def two_updates(state, x):
    before = state * x
    state.assign(state / 2 + x)
    state.assign(tf.tanh(state))
    return before - state


def in_a_loop(state, x):
    state.assign(state / 2 + x)
    return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * state), (0, x))[1]


@pytest.mark.parametrize("step", [two_updates, in_a_loop])
def test_a_variable_is_carried_from_its_saved_value(step):
    function = saved_module(step)
    assert_close(translated("saved").predict(X), in_batches(function, X)[0])


@pytest.mark.parametrize(
    ("rows", "update"), [(1, lambda state, x: tf.reduce_mean(x, 0, keepdims=True)), (2, lambda state, x: state / 2)]
)
def test_a_variable_that_all_samples_share_is_refused(rows, update):
    saved_module(lambda state, x: (x * state, state.assign(update(state, x)))[0], rows)
    assert_names(refusal("saved"), "changes a variable", "a row for each sample")


@pytest.mark.parametrize("k", [keras, pytest.param(tf_keras, marks=slow)])
def test_an_exported_model(k):
    model = regressor(k)
    model(X[:2])
    net = translated(exported(model, [X]))
    assert calls_in() == ["dense", "lstm", "dense", "gru", "dense", *["stop_gradient"] * 3]
    assert_close(net.predict(X), in_batches(model, X)[0])
    net.reset_states(1)
    assert_close(net.predict(X[::2]), in_batches(regressor(k), X)[0][::2])


@slow
def test_an_exported_model_verifies():
    model = regressor(keras)
    model(X[:2])
    translation = translate(exported(model, [X]), "out", verify=True, report=True)
    assert "gradients agree" in translation.verification
    assert list(nnlib.load(translation).check())


def make_block(k):
    class Block(k.layers.Layer):
        def __init__(self):
            super().__init__()
            self.rnn = k.layers.SimpleRNN(2, stateful=True, return_sequences=True)

        def build(self, shape):
            self.rnn.build(shape)

        def call(self, x):
            return x + self.rnn(x)

    return Block()


@slow
@both
def test_a_live_model_is_translated_from_zeros_and_keeps_its_states(k):
    x = k.Input(batch_shape=(2, 3, 2))
    model = k.Model(x, k.layers.SimpleRNN(2, stateful=True)(make_block(k)(x)))
    first = model(X[:2])
    net = translated(model)
    assert_close(net.predict(X), np.concatenate([first, in_batches(model, X[2:])[0]]))


@slow
@pytest.mark.parametrize("calls", [1, 2])
def test_a_custom_layer(calls):
    y = x = tf_keras.Input(batch_shape=(2, 3, 2))
    block = make_block(tf_keras)
    for _ in range(calls):
        y = block(y)
    model = randomized(tf_keras.Model(x, y), [X[:2]])
    net = translated(saved_with_metadata(model))
    assert_close(np.concatenate([net.predict(X[:2]), net.predict(X[2:])]), in_batches(model, X)[0])
