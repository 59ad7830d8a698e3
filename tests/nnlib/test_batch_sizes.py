"""`predict` keeps its largest tensor within the budget, at whatever sizes the input comes."""

import numpy as np
import pytest

import nnlib
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import translated
from tests.support.keras_oracle import keras, saved

BUDGET = 2**20
layers = keras.layers


def attention(x):
    return layers.MultiHeadAttention(2, 2)(x, x)


def from_keras(shape, function):
    x = keras.Input(shape)
    return saved(keras.Model(x, function(x)), "model.keras")


def from_caffe():
    return net_file(data("x", 1, 1, 8, 8), layer("Convolution", "convolution_param { num_output: 64 kernel_size: 1 }"))


CASES = {
    "attention": (lambda: from_keras((None, 4), attention), (300, 4), "attention"),
    "dot product": (lambda: from_keras((None, 4), lambda x: layers.Dot(2)([x, x])), (400, 4), "dot"),
    "attention after a stride": (
        lambda: from_keras((None, 1), lambda x: attention(layers.Conv1D(2, 16, 16)(x))),
        (4000, 1),
        "attention",
    ),
    "a wide convolution": (lambda: from_keras((None, None, 1), layers.Conv2D(96, 1)), (30, 50, 1), "conv"),
    "a larger image than declared": (from_caffe, (1, 40, 50), "conv"),
}


@pytest.mark.parametrize(("source", "sample", "function"), CASES.values(), ids=CASES)
def test_batches_fill_the_budget_and_stay_within_it(source, sample, function, monkeypatch):
    net = translated(source())
    real = getattr(nnlib, function)
    sizes = []

    def watched(*operands, **options):
        y = real(*operands, **options)
        sizes.append(y[1].probabilities.size if function == "attention" else y.size)
        return y

    monkeypatch.setattr(nnlib, function, watched)
    monkeypatch.setattr(nnlib.engines.cpu.device, "_MOST_BUDGET", BUDGET)
    net.predict(np.ones((40, *sample), "float32"))
    assert BUDGET / 2 < max(sizes) <= BUDGET
