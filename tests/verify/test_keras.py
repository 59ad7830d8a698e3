"""Keras 3 and tf_keras as oracles: what passes, what is found, what they misread, and what they never get."""

import sys
import zipfile
from pathlib import Path

import h5py
import pytest
import safetensors.numpy

import nnlib
from tests.support.compare import assert_names
from tests.support.keras_oracle import (
    both,
    chain,
    edited,
    formats,
    keras,
    randomize,
    saved,
    tf_keras,
)
from tests.support.old_files import unpack
from tests.support.verifying import plant, unverified, verified

pytestmark = pytest.mark.usefixtures("started")


def branching(k):
    """Nested, shared, frozen and bare, with two inputs and two outputs."""
    a, b = k.Input((None, None, 2), name="a"), k.Input((3,), name="b")
    inner = chain(
        k,
        (None, None, 2),
        k.layers.Conv2D(3, 3, activation="relu", name="same"),
        k.layers.BatchNormalization(name="norm"),
    )
    inner.trainable = False
    shared = k.layers.Dense(3, name="same")
    pooled = k.layers.GlobalMaxPooling2D(name="pool")(inner(a))
    return randomize(k.Model([a, b], [shared(pooled) + shared(b), k.layers.Softmax(name="soft")(b)]))


def masked(k, *layers):
    return randomize(chain(k, (None,), k.layers.Embedding(7, 3, mask_zero=True, name="words"), *layers))


def small(k, *layers):
    return saved(randomize(chain(k, (4,), k.layers.Dense(4, name="first"), *layers)))


@both
@formats
def test_every_layer_and_gradient_is_compared(k, path):
    if k is keras and path == "model.h5":
        model = small(k, k.layers.ELU())  # it cannot load its bare ops
        counts = "2 layers, 1 output and 2 gradients"
    else:
        model = saved(branching(k), path)
        counts = "7 layers, 2 outputs and 5 gradients"
    assert f"Verified: {counts} agree with {'Keras 3' if k is keras else 'tf_keras'}" in verified(model)
    assert max(nnlib.load("out").check().values()) < 1e-5


@both
def test_a_cut_at_another_size_from_json(k):
    model = branching(k)
    Path("model.json").write_text(model.to_json(), "utf-8-sig")
    model.save_weights(weights := "model.weights.h5" if k is keras else "weights.h5")
    text = verified("model.json", weights=weights, outputs=["pool"], input_shape=(5, 4, 2))
    assert_names(text, "(2, 5, 4, 2)", "Verified: 3 layers, 1 output and 3 gradients")


def test_a_live_model_with_steps_and_masks():
    layers = tf_keras.layers
    steps = (
        layers.Bidirectional(layers.GRU(2, return_sequences=True)),
        layers.TimeDistributed(layers.LayerNormalization()),
    )
    assert "Verified: " in verified(masked(tf_keras, *steps, layers.SimpleRNN(2)))
    words = safetensors.numpy.load_file("out/check.safetensors")["input/0"]
    assert not words[0, -4:].any()
    assert not words[1, :4].any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("k", "layers"),
    [
        (keras, lambda L: [L.SpectralNormalization(L.Dense(2)), L.Dense(3, lora_rank=1), L.RNN([L.GRUCell(2)])]),
        (tf_keras, lambda L: [L.LocallyConnected1D(2, 2, implementation=2), L.RNN([L.LSTMCell(2), L.GRUCell(2)])]),
    ],
)
def test_layers_whose_weights_keras_holds_in_another_form(k, layers):
    assert "Verified: " in verified(saved(randomize(chain(k, (4, 3), *layers(k.layers))), "model.keras"))


def test_half_precision_has_its_own_tolerance():
    assert "Verified: " in verified(small(keras, keras.layers.Dense(3, "tanh", dtype="mixed_float16")))


def test_rounding_is_told_from_a_fault(monkeypatch):
    """Subtracting a large mean leaves few digits, and different ones in each program."""
    shift = keras.layers.Rescaling(1, 3000)
    model = saved(randomize(chain(keras, (8,), shift, keras.layers.LayerNormalization(name="norm"))))
    assert "Verified: " in verified(model)
    plant(monkeypatch, "layer_norm", lambda y: y * 1.2)
    assert "'norm'" in unverified(model)


def transposed_kernel(gradients):
    dx, dkernel, dbias = gradients
    return dx, dkernel.T, dbias


@pytest.mark.parametrize(
    ("function", "spoil", "culprit"),
    [("tanh_backward", lambda dx: dx * 1.01, "first"), ("dense_backward", transposed_kernel, "last")],
)
def test_a_wrong_gradient_is_found(function, spoil, culprit, monkeypatch):
    plant(monkeypatch, function, spoil)
    verdict = unverified(small(keras, keras.layers.Activation("tanh"), keras.layers.Dense(4, name="last")))
    assert_names(verdict, "the outputs agree", f"first gradient that differs is that of '{culprit}'")


def test_dropout_that_stays_on_cannot_be_judged():
    x = tf_keras.Input((30,))
    model = tf_keras.Model(x, tf_keras.layers.Dropout(0.5, name="drop")(x, training=True))
    assert_names(unverified(saved(model)), "random numbers", "'drop'")


@pytest.mark.parametrize(
    ("era", "model", "words"),
    [
        ("2.2.4-theano", "sequences", ["does not flip the kernels"]),
        ("2.2.4-theano", "images_channels_last", ["pads 'same' as TensorFlow does"]),
        ("2.2.4-tensorflow", "images_channels_last", ["half-pixel"]),
        ("1.2.2-tensorflow", "sequences", ["neither Keras 3 nor tf_keras reads Keras 1"]),
    ],
)
def test_what_todays_loaders_misread_is_said(era, model, words):
    path, options = unpack(era, model)
    assert_names(unverified(path, **options), *words)


def test_keras_3_misreads_an_old_hard_sigmoid(monkeypatch):
    model = small(tf_keras, tf_keras.layers.Activation("hard_sigmoid", name="gate"))
    assert "agree with tf_keras" in verified(model)
    monkeypatch.setitem(sys.modules, "tf_keras", None)
    assert_names(unverified(model), "slope 1/6", "'gate'")


def test_keras_3_loses_a_mask():
    model = masked(keras, keras.layers.SimpleRNN(2, return_sequences=True), keras.layers.SimpleRNN(2, name="top"))
    assert_names(unverified(saved(model, "model.keras")), "loses the mask", "'top'")


HIDDEN_CODE = {
    "module": {"module": "pathlib", "class_name": "Zeros", "config": {}},
    "keras.utils": {"module": "keras.utils", "class_name": "Zeros", "config": {}},
    "class": {"module": "keras.initializers", "class_name": "get", "config": {}},
    "function": {"module": "builtins", "class_name": "function", "config": "print"},
    "registered name": {"module": "keras.initializers", "class_name": "Zeros", "registered_name": "get", "config": {}},
    "bytecode": {"class_name": "__lambda__", "config": {"value": ["", None, None]}},
    "TensorFlow's function": {"class_name": "TFOpLambda", "config": {"function": "io.read_file"}},
}


@pytest.mark.parametrize("name", HIDDEN_CODE)
def test_code_where_translating_never_looks_is_not_loaded(name, started):
    path = edited(small(keras), lambda config: config["layers"][1]["config"].update(bias_initializer=HIDDEN_CODE[name]))
    assert "holds or names code" in unverified(path)
    assert started == []


def test_a_lambda_behind_the_cut_is_not_loaded(started):
    path = small(tf_keras, tf_keras.layers.Lambda(lambda x: x * 2, name="twice"))
    assert "Lambda 'twice'" in unverified(path, outputs=["first"])
    assert started == []


def test_a_link_where_translating_never_looks_is_not_loaded(started):
    with h5py.File(path := small(keras), "r+") as file:
        file["optimizer_weights"] = h5py.ExternalLink("other.h5", "/")
    assert "Keras is not given this file" in unverified(path)
    assert started == []


def test_keras_gets_only_an_archives_known_members(monkeypatch):
    with zipfile.ZipFile(path := saved(branching(keras), "model.keras"), "a") as archive:
        archive.writestr("assets/../stray", "x")
    members = []
    load = keras.models.load_model

    def listing(path, *arguments, **options):
        members.extend(zipfile.ZipFile(path).namelist())
        return load(path, *arguments, **options)

    monkeypatch.setattr(keras.models, "load_model", listing)
    assert "Verified: " in verified(path)
    assert sorted(members) == ["config.json", "metadata.json", "model.weights.h5"]
