"""Saving models as SavedModels, and comparing their translations with TensorFlow."""

import contextlib
import io
import json
import re
import warnings
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.support.compare import as_list, assert_close, normal, translated


def call(model, inputs, **options):
    return model(list(inputs) if len(inputs) > 1 else inputs[0], **options)


def randomize_weights(weights):
    """Replace the initial zeros and ones, which hide mistakes."""
    rng = np.random.default_rng(0)
    for weight in weights:
        values = rng.uniform(0.5, 2, weight.shape) if "variance" in weight.name else rng.normal(0, 0.4, weight.shape)
        if "count" not in weight.name:
            weight.assign(values.astype("float32"))
    return weights


def randomized(model, inputs):
    call(model, list(map(tf.constant, inputs)))
    randomize_weights(model.weights)
    return model


@contextlib.contextmanager
def _quietly():
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        yield


def saved_as(model, path):
    with _quietly():
        model.save(path)
    return path


def saved_with_metadata(model, path="saved", **options):
    with _quietly():
        model.save(path, save_format="tf", **options)
    return path


def exported(model, inputs, path="saved"):
    """Save the inference graph alone, as `export` does. The batch size is free, and so is any that the model frees."""
    shapes = [x.shape for x in getattr(model, "inputs", None) or inputs]
    specs = [tf.TensorSpec((None, *shape[1:]), inputs[i].dtype, f"x{i}") for i, shape in enumerate(shapes)]
    with _quietly():
        if hasattr(model, "save_spec"):
            model.export(path)
        else:
            model.export(path, input_signature=[specs if len(specs) > 1 else specs[0]])
    return path


def _tensorflow_variables(weights):
    return [weight if isinstance(weight, tf.Variable) else weight.value for weight in weights]


def assert_same_function(net, function, inputs, weights, training=False):
    """Compare outputs and gradients with those of `function`, whose results are in the order of the net's."""
    tensors = list(map(tf.constant, inputs))
    variables = _tensorflow_variables(weights)
    floats = [x for x in tensors if x.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(floats + variables)
        outputs = tf.nest.flatten(function(*tensors))
    douts = [normal(y.shape, 100 + i) for i, y in enumerate(outputs)]
    want_dinputs, want_grads = tape.gradient(outputs, [floats, variables], list(map(tf.constant, douts)), "zero")
    if not training:
        for got, want in zip(as_list(net.predict(*inputs)), outputs, strict=True):
            assert_close(got, want)
    dinputs, grads = net.gradients(inputs, douts, training=training)
    dfloats = [dx for dx, x in zip(dinputs, tensors, strict=True) if x.dtype.is_floating]
    for got, want in zip(dfloats, want_dinputs, strict=True):
        assert_close(got, tf.convert_to_tensor(want), what="an input gradient")

    # Random weights are all different, so sorting by their values pairs them in any layout.
    ours = _sorted_by_weight([(net.params[name], gradient) for name, gradient in grads.items()])
    theirs = _sorted_by_weight(zip(variables, map(tf.convert_to_tensor, want_grads), strict=True))
    assert_close(ours[0], theirs[0], 0, "a weight")
    assert_close(ours[1], theirs[1], what="a weight's gradient")


def _sorted_by_weight(pairs):
    columns = np.hstack([np.zeros((2, 1)), *(np.stack([np.ravel(w), np.ravel(dw)]) for w, dw in pairs)])
    return columns[:, np.lexsort(columns[::-1])]


def learned_weights(model):
    """Those of frozen layers too, whose gradients the scripts also give."""
    return [weight for weight in model.weights if "moving_" not in weight.name and "seed" not in weight.name]


def assert_trace_matches(function, inputs, owner=None, free=(), **options):
    """Save `function` as a bare graph, and compare its translation. `owner` has its weights; `free` lists free axes."""
    tensors = list(map(tf.constant, inputs))
    function(*tensors)
    weights = randomize_weights(owner.weights) if owner else []
    module = tf.Module()
    module.held = _tensorflow_variables(getattr(owner, "variables", ()))
    specs = [
        tf.TensorSpec([None if axis in (0, *free) else size for axis, size in enumerate(x.shape)], x.dtype, f"x{i}")
        for i, x in enumerate(inputs)
    ]
    module.serve = tf.function(lambda *xs: function(*xs), input_signature=specs, autograph=False)
    with _quietly():
        tf.saved_model.save(module, "saved")
    net = translated("saved", **options)
    assert_same_function(net, function, inputs, [weight for weight in weights if "moving_" not in weight.name])
    return net


def calls_in(folder="out"):
    """Return the names of the layer functions that `forward` calls."""
    forward = Path(folder, "model.py").read_text().partition("def forward")[2].partition("\ndef ")[0]
    return re.findall(r"\bnn\.([a-z]\w*)\(", forward)


def keeps_samples_apart():
    return json.loads(Path("out/model.json").read_text())["independent_samples"]
