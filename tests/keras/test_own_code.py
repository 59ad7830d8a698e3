"""The user's own activations and classes, above all those that have the names of Keras's."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_formats import architecture_of
from tests.support.keras_oracle import assert_matches, both, chain, edited, formats, keras, randomize, saved, tf_keras
from tests.support.own_code import activation_plugin, in_script, own_activation
from tests.support.plugin_files import stubs_for
from translator import plugin, translate
from translator.keras.layers.activations import FUNCTIONS


def warnings_of(path, **options):
    return translate(path, "warned", force=True, target="python", **options).warnings


def assert_defines(model, *plugins, path="model.keras"):
    assert_matches(model, path, plugins=plugins)
    assert [text for text in warnings_of(path, plugins=plugins) if "plug" in text] == []


LAYERS_WITH_ACTIVATIONS = {
    "dense": lambda L, f: L.Dense(2, f),
    "activation": lambda L, f: L.Activation(f),
    "convolution": lambda L, f: L.Conv1D(2, 2, activation=f),
    "wrapped": lambda L, f: L.TimeDistributed(L.Dense(2, f)),
    "gate": lambda L, f: L.LSTM(2, recurrent_activation=f),
    "cell": lambda L, f: L.RNN(L.GRUCell(2, activation=f)),
    "bidirectional": lambda L, f: L.Bidirectional(L.SimpleRNN(2, f, return_sequences=True)),
}


@pytest.mark.parametrize("user", LAYERS_WITH_ACTIVATIONS)
def test_an_activation_with_a_built_in_s_name_is_warned_of_and_can_be_defined(user):
    own = own_activation("softsign")
    with keras.utils.custom_object_scope({"softsign": own}):  # Bidirectional copies its layer through the config
        layer = LAYERS_WITH_ACTIVATIONS[user](keras.layers, own)
    model = chain(keras, (3, 2), layer, keras.layers.Activation("softsign"))
    (warning,) = warnings_of(saved(model))
    assert_names(warning, "'softsign' is custom code", '@plugin("softsign") def softsign(layer, x)')
    assert_defines(model, activation_plugin("softsign"))  # which leaves Keras's own alone


def test_an_architecture_shows_it_too():
    model = chain(keras, (3,), keras.layers.Activation(own_activation("swish")))
    assert "'swish' is custom code" in warnings_of(architecture_of(model))[0]


@formats
def test_a_plug_in_defines_what_tf_keras_does_not_mark(path):
    swish = own_activation("swish")
    model = chain(tf_keras, (3,), tf_keras.layers.Dense(3, swish), tf_keras.layers.Activation(swish, name="swish"))
    assert_defines(model, activation_plugin("swish"), path=path)


def test_a_plug_in_for_a_layer_leaves_the_function_of_that_name_alone():
    layers = tf_keras.layers.Dense(3, "tanh"), tf_keras.layers.Lambda(lambda x: 2 * x, name="tanh")
    assert_defines(chain(tf_keras, (3,), *layers), plugin("tanh")(lambda layer, x: 2 * x))


_sigmoid = tf.sigmoid
"""A global, which a file does not hold."""


@both
@pytest.mark.parametrize("kind", ["other name", "registered", "lambda", "layer"])
def test_the_stub_of_an_activation_is_a_file_to_complete(k, kind):
    class Gate(k.layers.Layer):
        def call(self, x):
            return x * tf.sigmoid(1.5 * x)

    function = {"other name": own_activation("bent"), "lambda": lambda x: x * _sigmoid(1.5 * x), "layer": Gate()}
    with k.utils.custom_object_scope({}):
        registered = k.utils.register_keras_serializable()(own_activation("swish"))
        model = randomize(chain(k, (3,), k.layers.Dense(3, function.get(kind, registered)), k.layers.Dense(2, "swish")))
        stub = stubs_for(saved(model, "model.keras"))
    del k.utils.get_custom_objects()["Custom>swish"]
    Path("layers.py").write_text(stub.replace("...", "x * layer.sigmoid(1.5 * x)"))
    assert_close(translated("model.keras", plugins="layers.py").predict(x := normal((2, 3))), model(x))


def test_a_name_stays_text_in_its_stub():
    def rename(config):
        config["layers"][1]["config"] |= {"activation": 'a")\nraise SystemExit#', "recurrent_activation": "class"}

    stub = stubs_for(edited(saved(chain(tf_keras, (3, 2), tf_keras.layers.GRU(2))), rename))
    Path("layers.py").write_text(stub.replace("...", "layer.tanh(x)"))
    assert len(re.findall("^@plugin", stub, re.MULTILINE)) == 2
    assert warnings_of("model.h5", plugins="layers.py") == ()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"return_sequences": True, "go_backwards": True}),
        ("GRU", {"reset_after": False, "return_sequences": True}),
        pytest.param("GRU", {"use_bias": False}, marks=pytest.mark.slow),
        pytest.param("SimpleRNN", {"return_sequences": True}, marks=pytest.mark.slow),
    ],
)
def test_an_unrolled_layer_keeps_masks_and_states(kind, options):
    x = tf_keras.Input((4, 2))
    first = tf_keras.Input((3,))
    layer = getattr(tf_keras.layers, kind)(3, own_activation("bent"), return_state=True, **options)
    results = layer(tf_keras.layers.Masking()(x), initial_state=[first, first] if kind == "LSTM" else [first])
    model = randomize(tf_keras.Model([x, first], results))
    inputs = normal((2, 4, 2)) * np.float32([[0, 1, 0, 1], [1, 1, 1, 0]])[..., None], normal((2, 3))
    net = translated(saved(model), plugins=activation_plugin("bent"))
    for got, want in zip(net.predict(*inputs), model(inputs), strict=True):
        assert_close(got, want)


def test_unrolling_needs_the_number_of_steps():
    path = saved(chain(tf_keras, (None, 2), tf_keras.layers.LSTM(2, own_activation("bent"))))
    assert "--input-shape" in refusal(path, plugins=activation_plugin("bent"))


def make_doubling_subclass(base):
    """Return a subclass of the same name, which doubles its input."""

    def call(self, inputs, *states, training=None):
        return base.call(self, 2 * inputs, *states)

    return in_script(type(base.__name__, (base,), {"call": call}))


@both
def test_a_layer_class_with_a_built_in_s_name_is_warned_of_and_can_be_defined(k):
    model = chain(k, (3,), make_doubling_subclass(k.layers.Dense)(3), k.layers.Dense(2))
    (warning,) = warnings_of(saved(model, "model.keras"))
    assert_names(warning, "'Dense' is custom code", '@plugin("Dense")')
    assert warnings_of("model.keras", outputs=model.layers[0].name) == ()
    dense = plugin("Dense", weights=["W", "b"])(lambda layer, x: 2 * x @ layer.weights["W"] + layer.weights["b"])
    assert_defines(model, dense)


@both
@formats
def test_classes_inside_other_layers_are_warned_of(k, path):
    L = k.layers
    lstm = in_script(type("LSTM", (L.LSTM,), {}))
    with k.utils.custom_object_scope({"LSTM": lstm}):
        bidirectional = L.Bidirectional(lstm(2), name="both")
    layers = [
        L.TimeDistributed(make_doubling_subclass(L.Dense)(2)),
        L.RNN(in_script(type("GRUCell", (L.GRUCell,), {}))(2), return_sequences=True, name="steps"),
        bidirectional,
        L.Dense(2, make_doubling_subclass(L.ReLU)()),
    ]
    warnings = " ".join(warnings_of(saved(chain(k, (3, 2), *layers), path)))
    assert_names(warnings, "'Dense' is", "'GRUCell' is", '"steps"', "'LSTM' is", '"both"', "'ReLU' is")


@both
def test_a_model_class_is_warned_of_and_a_nested_one_can_be_defined(k):
    own = in_script(type("Sequential", (k.Sequential,), {}))
    model = own([k.Input((3,)), k.layers.ReLU()], name="inner")
    assert "'Sequential' is custom code" in warnings_of(saved(model, "model.keras"))[0]
    assert "'Sequential' is custom code" in warnings_of(saved(chain(k, (3,), model), "model.keras"))[0]
    net = translated("model.keras", plugins=plugin("Sequential")(lambda layer, x: 2 * x))
    assert_close(net.predict(x := normal((2, 3))), 2 * x)


@both
@formats
def test_built_ins_get_no_warning(k, path):
    functions = "swish", k.activations.swish, tf.nn.swish, tf.nn.softmax, k.layers.ReLU(), k.activations.gelu
    x = k.Input((3,))
    y = k.Sequential([k.layers.Dense(3, function, kernel_regularizer="l2") for function in functions])(x)
    assert warnings_of(saved(k.Model(x, y[:, :2] * 2), path)) == ()


def test_keras_3_keeps_the_old_hard_sigmoid_in_its_legacy_back_end():
    assert_matches(chain(keras, (3,), keras.layers.Dense(3, keras.src.legacy.backend.hard_sigmoid)))


def test_a_function_that_early_keras_3_marks_is_not_taken_for_the_built_in():
    """Up to 3.10 at least, a function has the module "builtins", and an activation only if its name is new."""
    config = json.loads(chain(keras, (3,), keras.layers.Activation(own_activation("swish"))).to_json())
    config["config"]["layers"][1]["config"]["activation"] |= {"module": "builtins", "registered_name": "function"}
    Path("model.json").write_text(json.dumps(config))
    assert '@plugin("swish")' in refusal("model.json")


@pytest.mark.parametrize("module", [keras.ops, tf.nn], ids=["keras.ops", "tf.nn"])
def test_a_function_from_another_module_keeps_that_module_s_defaults(module):
    """keras.ops.gelu is the tanh approximation, which differs from keras.activations.gelu by up to 5e-4."""
    functions = [getattr(module, name) for name in FUNCTIONS if hasattr(module, name)]
    inputs = keras.Input((14,))
    model = keras.Model(inputs, [keras.layers.Activation(function)(inputs) for function in functions])
    x = np.linspace(-3.3, 3.3, 28, dtype="float32").reshape(2, 14)
    results = translated(saved(model, "model.keras")).predict(x)
    for function, got, want in zip(functions, results, model(x), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, err_msg=function.__name__)
