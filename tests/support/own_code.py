"""Functions and classes of a user's that have the names of Keras's own, and the plug-ins that define them."""

import tensorflow as tf

from tests.support.compare import normal
from tests.support.keras_oracle import chain, randomize
from translator import plugin

SAMPLES = normal((8, 4))
BITS = (normal((8, 3), 1) > 0).astype("float32")


def in_script(code, name=None):
    """Make a function or class look as if the main script had defined it."""
    code.__module__, code.__name__ = "__main__", name or code.__name__
    return code


def own_activation(name):
    return in_script(lambda x: x * tf.sigmoid(1.5 * x), name)


def activation_plugin(name):
    return plugin(name)(lambda layer, x: x * layer.sigmoid(1.5 * x))


@in_script
def binary_crossentropy(y_true, y_pred):
    y_pred = tf.clip_by_value(y_pred, 1e-7, 1 - 1e-7)
    return -tf.reduce_mean(7 * y_true * tf.math.log(y_pred) + (1 - y_true) * tf.math.log(1 - y_pred), -1)


@plugin("binary_crossentropy")
def weighted_crossentropy(layer, y_true, y_pred):
    y_pred = layer.clip(y_pred, low=1e-7, high=1 - 1e-7)
    return -layer.reduce(7 * y_true * layer.log(y_pred) + (1 - y_true) * layer.log(1 - y_pred), kind="mean", axis=-1)


PLUGINS = [activation_plugin("swish"), weighted_crossentropy]


def model_with_namesakes(k, **options):
    layers = k.layers.Dense(5, own_activation("swish"), name="hidden"), k.layers.Dense(3, "sigmoid", name="head")
    model = randomize(chain(k, (4,), *layers))
    model.compile(k.optimizers.SGD(0.1), binary_crossentropy, run_eagerly=True, **options)
    return model
