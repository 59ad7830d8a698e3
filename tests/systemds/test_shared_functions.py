"""Layers of different kinds call one DML function. SystemDS must not compile one call's numbers into the other."""

import pytest

from tests.support.caffe_oracle import data, layer, net_file
from tests.support.dml import assert_matches_cpu
from tests.support.keras_oracle import chain, keras, randomize, saved
from translator import translate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("channels", "groups"), [(4, (2, 4)), (2, (1, 4)), (8, (4, 4)), (16, (2, 1))])
def test_a_convolution_and_a_deconvolution_with_kernels_of_one_shape(channels, groups):
    settings = "convolution_param {{ num_output: 8 kernel_size: 3 group: {} weight_filler {{ type: 'xavier' }} }}"
    first = layer("Convolution", settings.format(groups[0]), "x", "middle")
    second = layer("Deconvolution", settings.format(groups[1]), "middle")
    assert_matches_cpu(translate(net_file(data("x", 2, channels, 5, 6), first, second), "out"))


def test_recurrent_layers_of_one_size_with_other_activations():
    layers = keras.layers
    steps = [
        layers.SimpleRNN(12, "relu", return_sequences=True),
        layers.LSTM(3, "softsign", return_sequences=True),
        layers.GRU(4, "tanh", "hard_sigmoid"),
    ]
    assert_matches_cpu(translate(saved(randomize(chain(keras, (4, 3), *steps)), "model.keras"), "out"))
