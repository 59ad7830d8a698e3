"""Integers past 2^24, which float32 cannot hold: Keras's result, or a refusal."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy import sparse

import nnlib
from tests.support.command import failure
from tests.support.compare import assert_close, assert_names, translated
from tests.support.keras_oracle import both, chain, keras, saved, tf_keras
from translator import translate

EDGE = 2**24
LARGE = np.array([[EDGE + 1, 123456789]])
SMALL = np.array([[-7, 4093], [12, 0]])


def cast(x, dtype):
    return (keras.ops if isinstance(x, keras.KerasTensor) else tf).cast(x, dtype)


def model_of(k, function, dtype="int64"):
    x = k.Input((2,), dtype=dtype, name="ids")
    return k.Model(x, function(x))


def assert_exact(net, model, x):
    np.testing.assert_array_equal(net.predict(x).astype("float64"), np.asarray(model(tf.constant(x))))


DIGITS_COUNT = {
    "mod": lambda x: x % 10,
    "floor division": lambda x: cast(x // 10, "float32"),
    "difference": lambda x: cast(x[:, :1] - x[:, 1:], "float32"),
    "comparison": lambda x: cast(x[:, :1] > x[:, 1:], "float32"),
    "output": lambda x: x[:, ::-1],
    "after a cast": lambda x: cast(cast(x, "int32") % 7, "float32"),
}


@both
@pytest.mark.parametrize("function", DIGITS_COUNT.values(), ids=DIGITS_COUNT)
def test_an_input_whose_digits_count_is_exact_or_refused(k, function):
    net = translated(saved(model := model_of(k, function), "model.keras"))
    assert_exact(net, model, SMALL)
    assert_exact(net, model, np.array([[EDGE, EDGE - 1], [1 - EDGE, -EDGE]]))
    for x in LARGE, -LARGE, LARGE.astype("float64"), LARGE.tolist(), sparse.csr_array(LARGE):
        with pytest.raises(ValueError, match=r"input 'ids' holds -?16777217.*2\^24"):
            net.predict(x)


def test_every_way_in_refuses_a_large_integer_or_a_fraction():
    model = model_of(keras, lambda x: keras.layers.Embedding(10, 1)(x % 10))
    net, y = translated(saved(model, "model.keras")), np.zeros((1, 2, 1))
    calls = lambda x: net.gradients([x], [y]), lambda x: net.fit(x, y, loss="mse", optimizer="sgd")
    for call in calls:
        for x, shown in (LARGE, "16777217"), ([[3.5, 1]], "3.5"):
            with pytest.raises(ValueError, match=f"holds {shown}"):
                call(x)
    Path("x.csv").write_text("16777217,5\n")
    assert_names(failure("x.csv"), "x.csv", "16777217")


GROWING = {
    "product": lambda k, x: cast(x * 4099 % 7, "float32"),
    "square": lambda k, x: x * x,
    "merge layer": lambda k, x: k.layers.Multiply()([x, x + 6]) // 3,
    "large divisor": lambda k, x: (4096 - x) % 1000000007,
    "from a float": lambda k, x: cast(cast(x, "float32") * 4096.5, "int64") // 3,
}


@both
@pytest.mark.parametrize("function", GROWING.values(), ids=GROWING)
def test_a_result_that_outgrows_float32_is_refused(k, function):
    net = translated(saved(model := model_of(k, lambda x: function(k, x)), "model.keras"))
    assert_exact(net, model, SMALL)
    with pytest.raises(ValueError, match=r"integer arithmetic reaches .* 2\^24"):
        net.predict([[1, 5001]])


ROUNDED_THERE_TOO = {
    "cast": lambda k, x: cast(x * 1000 + 5, "float32") / 7,
    "mask": lambda k, x: cast(x > 0, "float32"),
    "dense": lambda k, x: k.layers.Dense(2)(x),
    "rescaling": lambda k, x: k.layers.Rescaling(1.0, -1e8)(x),
    "normalization": lambda k, x: k.layers.Normalization(mean=1e8, variance=1e14)(x),
    "float remainder": lambda k, x: cast(x, "float32") % 10.25,
}


@both
@pytest.mark.parametrize("function", ROUNDED_THERE_TOO.values(), ids=ROUNDED_THERE_TOO)
def test_a_large_integer_that_only_becomes_a_float_is_taken(k, function):
    net = translated(saved(model := model_of(k, lambda x: function(k, x)), "model.keras"))
    assert_close(net.predict(LARGE), model(tf.constant(LARGE)), 1e-6)


def test_pixels_and_indices_need_no_check():
    layers = keras.layers.Embedding(5, 2, mask_zero=True), keras.layers.LSTM(2)
    translated(saved(chain(keras, (3,), *layers)))
    translated(saved(model_of(keras, lambda x: x // 2, "uint8"), "model.keras"), "pixels")
    assert "check_exact" not in Path("out/model.py").read_text() + Path("pixels/model.py").read_text()
    assert nnlib.load("pixels").predict([[255, 3]]).tolist() == [[127, 1]]


@pytest.mark.parametrize(
    ("function", "dtype", "words"),
    [
        (lambda x: x - 20000001, "int64", ["subtract", "2^24"]),
        (lambda x: x + np.array([1, -20000001]), "int64", ["add", "2^24"]),
        (lambda x: x[:, :1] - x[:, 1:], "float64", ["'ids'", "float64"]),
    ],
)
def test_digits_that_no_run_can_miss_get_a_warning(function, dtype, words):
    (warning,) = translate(saved(model_of(tf_keras, function, dtype)), "out", target="python").warnings
    assert_names(warning, *words)
