"""Integers on SystemDS: Keras's digits below 2^53, and a refusal from there on."""

import numpy as np
import pytest

import nnlib
from tests.support.compare import assert_close
from tests.support.integer_cases import EXACT, LARGE, SMALL, model_of
from tests.support.keras_oracle import keras, saved
from translator import translate


def on_systemds(model):
    return nnlib.load(translate(saved(model, "model.keras"), "out"), "systemds")


def test_every_digit_is_that_of_keras():
    model = model_of(keras, lambda x: [function(keras, x) for function in EXACT.values()])
    x = np.concatenate([SMALL, LARGE, -LARGE])
    for name, got, want in zip(EXACT, on_systemds(model).predict(x), model(x), strict=True):
        assert got.dtype == ("int64" if "int" in want.dtype.name else "float32"), name
        np.testing.assert_array_equal(got, want, name)


def test_division_is_exact_up_to_the_limit():
    x = np.array([[sign * (2**53 - gap), b] for sign in (1, -1) for gap in (1, 2) for b in (3, -3, 10, 2**52 + 1)])
    net = on_systemds(model_of(keras, lambda x: [x[:, 0] % x[:, 1], x[:, 0] // x[:, 1]]))
    np.testing.assert_array_equal(net.predict(x), [x[:, 0] % x[:, 1], x[:, 0] // x[:, 1]])


def test_what_a_double_cannot_hold_is_refused():
    net = on_systemds(model_of(keras, lambda x: x * 4099 % 7))
    with pytest.raises(ValueError, match="holds 9007199254740993"):
        net.predict([[1, 2**53 + 1]])
    with pytest.raises(nnlib.EngineError, match=r"reaches 2\^53"):
        net.predict([[1, 2**45]])


@pytest.mark.slow
def test_training_keeps_the_digits_of_inputs_and_constants():
    model = model_of(keras, lambda x: keras.layers.Embedding(10, 1)((x + np.array([2**40 + 1, 3])) % 10))
    model.compile("sgd", "mse")
    net, x, y = on_systemds(model), np.concatenate([LARGE, LARGE * 999]), np.ones((2, 2, 1))
    history = net.fit(x, y, epochs=2, validation_data=(x.astype(float), y))
    want = model.fit(x, y, epochs=2, validation_data=(x, y), verbose=0).history
    assert_close(np.array([history["loss"], history["val_loss"]]), [want["loss"], want["val_loss"]])
    assert [2**40 + 1, 3] in [value.tolist() for value in net.params.values()]
