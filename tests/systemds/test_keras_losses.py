"""Keras's reductions, and what plug-ins define, in train.dml. Keras itself is the oracle."""

import numpy as np
import pytest

import nnlib
from tests.support.compare import assert_close, normal, translated
from tests.support.keras_oracle import keras, randomize, saved
from tests.support.own_code import BITS, PLUGINS, SAMPLES, in_script, model_with_namesakes, own_activation
from translator import plugin, translate


def assert_trains_as_keras(model, x, y, plugins=()):
    net = nnlib.load(translate(saved(model, "model.keras"), "out", plugins=plugins), "systemds")
    start, options = dict(net.params), {"epochs": 2, "batch_size": 5, "shuffle": False}
    got, want = net.fit(x, y, **options), model.fit(x, y, verbose=0, **options).history
    for name in want:
        assert_close(np.array(got[name]), want[name], what=name)
    for name, final in translated(saved(model, "final.keras"), "final", plugins=plugins).params.items():
        assert_close(net.params[name] - start[name], final - start[name], 1e-3, name, floor=1e-3)


def test_an_own_activation_loss_and_metric():
    def overshoot(y_true, y_pred):
        return keras.ops.relu(y_pred - y_true)

    defined = plugin("overshoot")(lambda layer, y_true, y_pred: layer.relu(y_pred - y_true))
    assert_trains_as_keras(
        model_with_namesakes(keras, metrics=["accuracy", overshoot]), SAMPLES, BITS, [*PLUGINS, defined]
    )


@pytest.mark.parametrize("reduction", [None, pytest.param("sum", marks=pytest.mark.slow)])
def test_reductions_and_an_accuracy_that_counts_padding(reduction):
    x, losses = keras.Input((4, 2)), keras.losses
    ends = {"a": "sigmoid", "b": "softmax", "c": None}
    model = randomize(keras.Model(x, [keras.layers.Dense(3, end, name=name)(x) for name, end in ends.items()]))
    terms = [
        losses.BinaryCrossentropy(axis=0 if reduction else -1, reduction=reduction),
        losses.SparseCategoricalCrossentropy(ignore_class=-1, reduction=reduction),
        losses.Huber(reduction=reduction),
    ]
    model.compile(keras.optimizers.SGD(0.02), terms, metrics={"b": ["accuracy"]}, run_eagerly=True)
    values, labels = normal((8, 4, 3), 1), np.arange(32).reshape(8, 4) % 7 % 3 - 1
    assert_trains_as_keras(model, normal((8, 4, 2)), [np.float32(values > 0), labels, values])


@pytest.mark.slow
def test_an_unrolled_layer_an_own_regulariser_and_a_loss_of_the_whole_batch():
    def l2(w):
        return 0.1 * keras.ops.sum(keras.ops.sum(w, 0) ** 2)

    def ratio(y_true, y_pred):
        return keras.ops.sum((y_true - y_pred) ** 2) / keras.ops.sum(y_true + 1)

    def total(layer, x):
        return layer.reduce(x, kind="sum", axis=(0, 1))

    plugins = [
        PLUGINS[0],
        plugin("l2")(lambda layer, w: 0.1 * layer.reduce(w, kind="sum", axis=0) ** 2),
        plugin("ratio")(lambda layer, y, p: total(layer, (y - p) ** 2) / total(layer, y + 1)),
    ]
    x = keras.Input((3, 2))
    layer = keras.layers.LSTM(3, own_activation("swish"), kernel_regularizer=in_script(l2))
    model = randomize(keras.Model(x, layer(x)))
    model.compile(keras.optimizers.SGD(0.1), ratio, run_eagerly=True)
    assert_trains_as_keras(model, normal((8, 3, 2)), BITS, plugins)
