"""What is read from traces runs on SystemDS as it does on the CPU."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import nnlib
from tests.support.compare import assert_close, normal, slow_after
from tests.support.dml import assert_matches_cpu
from tests.support.keras_oracle import chain
from tests.support.saved_models import exported, randomized, saved_with_metadata
from tests.support.tutorials import TUTORIALS, classes_for
from translator import translate


@pytest.mark.parametrize("name", slow_after(0, ["vision_transformer", "subclassed", "siamese"]))
def test_an_export(name):
    model, inputs = TUTORIALS[name](keras, classes_for(keras))
    assert_matches_cpu(translate(exported(randomized(model, inputs), inputs)).folder)


@pytest.mark.slow
def test_a_term_that_a_layer_adds_to_the_loss():
    class Divergence(tf_keras.layers.Layer):
        def call(self, x):
            self.add_loss(tf.reduce_mean(tf.exp(x) - x))
            return x

    x, y = normal((6, 4)), normal((6, 2), 1)
    model = randomized(chain(tf_keras, (4,), tf_keras.layers.Dense(3), Divergence(), tf_keras.layers.Dense(2)), [x])
    model.compile(tf_keras.optimizers.SGD(0.1), "mse")
    net = nnlib.load(translate(saved_with_metadata(model)), engine="systemds")
    losses = net.fit(x, y, batch_size=6, epochs=3, shuffle=False)["loss"]
    assert_close(np.array(losses), [model.train_on_batch(x, y) for _ in range(3)])
