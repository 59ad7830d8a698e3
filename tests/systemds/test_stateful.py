"""Stateful models on SystemDS, against the CPU engine."""

import numpy as np
import pytest

import nnlib
from tests.support.caffe_sequences import FLAGS, STEPS, TARGETS, caffe_regressor
from tests.support.compare import assert_close
from tests.support.keras_oracle import keras, randomize, saved, tf_keras
from tests.support.stateful import LETTERS, X, Y, behind_a_lookup, regressor, with_first_state
from translator import translate

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


def assert_engines_agree(inputs, targets, size):
    first = [x[:size] for x in inputs]
    results = []
    for engine in "systemds", "cpu":
        net = nnlib.load("out", engine)
        y = net.predict(*inputs)
        _, gradients = net.gradients(first, [targets[:size]])
        history = net.fit(
            inputs, targets, epochs=2, optimizer="sgd", iter_size=2, validation_data=(first, targets[:size])
        )
        measures = [*history["loss"], *history["val_loss"], net.evaluate(inputs, targets)["loss"]]
        results.append([y, *gradients.values(), np.array(measures), net.predict(*first)])
    for got, want in zip(*results, strict=True):
        assert_close(got, want)


def test_states_are_carried_through_every_script():
    """Its layers differ in kind and size, and SystemDS must not give one the size of the other."""
    translate(saved(regressor(keras), "model.keras"), "out")
    assert_engines_agree([X], Y, 2)


@pytest.mark.parametrize("kind", ["LSTM", *(pytest.param(k, marks=pytest.mark.slow) for k in ("GRU", "SimpleRNN"))])
def test_one_stream(kind):
    """SystemDS fails to broadcast a single cell, which is what a step's mask then is."""
    layers = [keras.layers.Masking(), getattr(keras.layers, kind)(2, stateful=True)]
    model = randomize(keras.Sequential([keras.Input(batch_shape=(1, 3, 2)), *layers]))
    translate(saved(model, "model.keras"), "out")
    x = X.copy()
    x[1, 0] = 0
    net = nnlib.load("out", "systemds")
    assert_close(net.predict(x), np.concatenate([model(sample[None]) for sample in x]))
    cpu = nnlib.load("out")
    cpu.predict(x)
    assert_close(*(each.gradients([x[1:2]], [x[:1, 0]])[0][0] for each in (net, cpu)))


@pytest.mark.slow
@pytest.mark.parametrize(("k", "build", "x"), [(tf_keras, with_first_state, X), (keras, behind_a_lookup, LETTERS)])
def test_first_states_and_preprocessing(k, build, x):
    translate(saved(build(k), "model.keras"), "out")
    assert_engines_agree([x], Y, 2)


@pytest.mark.slow
def test_caffe():
    translate(caffe_regressor(), "out", stateful=True)
    assert_engines_agree([STEPS, FLAGS], TARGETS, 3)
