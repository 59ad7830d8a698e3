"""Seeded random networks against TensorFlow, OpenCV 4 and finite differences."""

import random
import runpy

import pytest

from tests.support import caffe_oracle, keras_oracle
from tests.support.compare import normal
from tests.support.finite_differences import assert_gradients
from tests.support.random_networks import random_caffe_net, random_keras_model

SEEDS = range(24)


def assert_own_gradients(net):
    inputs = [normal((3, *shape[1:]), i) for i, shape in enumerate(net.inputs.values())]
    for training in False, True:
        assert_gradients(runpy.run_path("out/model.py"), net.params, inputs, training, directions=1)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_keras_network(seed):
    k = list(keras_oracle.KERASES.values())[seed % 2]
    model = random_keras_model(k, random.Random(seed))
    assert_own_gradients(keras_oracle.assert_matches(model, ["model.h5", "model.keras"][seed // 2 % 2]))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_caffe_network(seed):
    assert_own_gradients(caffe_oracle.assert_matches(*random_caffe_net(random.Random(seed))))
