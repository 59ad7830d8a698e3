"""Keras 3 and tf_keras as oracles, for values and gradients."""

import json
import warnings

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.support.compare import as_list, assert_close, normal, translated

KERASES = {"keras3": keras, "tf_keras": tf_keras}
both = pytest.mark.parametrize("k", KERASES.values(), ids=KERASES)
formats = pytest.mark.parametrize("path", ["model.h5", "model.keras"])
each_format_once = pytest.mark.parametrize(
    ("k", "path"),
    [
        pytest.param(keras, "model.keras", id="keras3-zip"),
        pytest.param(tf_keras, "model.h5", id="tf_keras-hdf5"),
        pytest.param(keras, "model.h5", id="keras3-hdf5", marks=pytest.mark.slow),
        pytest.param(tf_keras, "model.keras", id="tf_keras-zip", marks=pytest.mark.slow),
    ],
)


def chain(k, shape, *layers):
    x = y = k.Input(shape)
    for layer in layers:
        y = layer(y)
    return k.Model(x, y)


def fan_out(k, inputs, results):
    return k.Model(inputs, tf.nest.flatten(results))


def randomize(model, seed=0):
    """Initial biases and statistics are 0 or 1, which hides mistakes."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        if "variance" in weight.name:
            weight.assign(rng.uniform(0.5, 2, weight.shape).astype("float32"))
        elif "count" not in weight.name:
            weight.assign(rng.normal(0, 0.5, weight.shape).astype("float32"))
    for layer in model.layers:
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    return model


def saved(model, path="model.h5"):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.save(path)
    return path


def edited(path, change):
    """Apply `change` to the config inside an HDF5 model."""
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(config["config"])
        file.attrs["model_config"] = json.dumps(config)
    return path


def written_by(version, path):
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = version
    return path


def inputs_for(model, free=7):
    return [
        normal([2, *(size or free + axis for axis, size in enumerate(x.shape[1:]))], i)
        for i, x in enumerate(model.inputs)
    ]


def assert_matches(model, path="model.h5", training=False, inputs=None, whole=(), **options):
    """Compare outputs, input gradients and weight gradients.

    `whole` lists further inputs that need no gradient, and `options` go to `translate`.
    """
    net = translated(saved(randomize(model), path), **options)
    inputs = inputs or inputs_for(model)
    tensors = [tf.constant(x) for x in inputs]
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        result = model(tensors if len(tensors) > 1 else tensors[0], training=training)
        outputs = tf.nest.flatten(result)
    douts = [normal(y.shape, 100 + i) for i, y in enumerate(outputs)]
    weights = model.trainable_weights
    want_dinputs, want_grads = tape.gradient(outputs, [tensors, weights], list(map(tf.constant, douts)), "zero")

    if not training:
        for got, want in zip(as_list(net.predict(*inputs)), outputs, strict=True):
            assert got.dtype == "float32"
            assert_close(got, want)
    for declared, output in zip(net.outputs.values(), outputs, strict=True):
        assert all(size in (None, real) for size, real in zip(declared, output.shape, strict=True))
    dinputs, grads = net.gradients(inputs, douts, training=training)
    for position, (got, want) in enumerate(zip(dinputs, want_dinputs, strict=True)):
        if position not in whole:
            assert_close(np.zeros(want.shape) if got is None else got, want, what="an input gradient")

    # The outputs have shown the weights' conversion to be right, so it can bring Keras's gradients into our layout.
    for weight, gradient in zip(weights, want_grads, strict=True):
        weight.assign(tf.convert_to_tensor(gradient))
    converted = translated(saved(model, path), "gradients", **options).params
    trained = [name for name in grads if not np.array_equal(converted[name], net.params[name])]
    assert len([name for name in trained if not name.endswith("recurrent_bias")]) == len(weights)
    # A bias before a batch norm in training has a gradient of zero, which both sides give as rounding noise.
    floor = 0.1 * max((np.abs(converted[name]).max() for name in trained), default=0) if training else 1e-6
    for name in trained:
        assert_close(grads[name], converted[name], what=name, floor=floor)
    return net


def assert_predicts_alike(model, path, inputs, **options):
    net = translated(path, **options)
    for got, want in zip(as_list(net.predict(*inputs)), as_list(model(inputs)), strict=True):
        assert_close(got, want)
    return net
