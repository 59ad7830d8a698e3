"""`nn2dml export --like` for a Keras model with a new head, or with other new widths."""

import json

import h5py
import pytest

from tests.support.compare import assert_close, assert_names, translated
from tests.support.editing import edit
from tests.support.keras_formats import small_model
from tests.support.keras_oracle import (
    both,
    chain,
    each_format_once,
    inputs_for,
    keras,
    randomize,
    saved,
    tf_keras,
)
from tests.support.keras_write_back import assert_loads_alike
from tests.support.write_back import perturb, refused
from translator import export, sync

slow = pytest.mark.slow


def headed(k, *tail):
    return randomize(chain(k, (4, 4, 2), k.layers.Conv2D(3, 2, name="conv"), *tail))


@each_format_once
@pytest.mark.parametrize("widths", [{"head": 5}, {"conv": 6, "norm": None, "steps": None, "memory": 1, "head": None}])
def test_new_widths_go_into_the_config(k, path, widths):
    layers = k.layers
    tail = [
        layers.BatchNormalization(name="norm"),
        layers.TimeDistributed(layers.Flatten()),
        layers.TimeDistributed(layers.Dense(2), name="steps"),
        layers.LSTM(3, name="memory"),
        layers.Dense(2, name="head"),
        layers.Softmax(),
    ]
    translated(saved(headed(k, *tail), path), skip_weights=widths)
    model = assert_loads_alike(k, perturb(), path)
    assert model.output_shape == (None, widths["head"] or 2)


@both
def test_a_new_head_in_a_nested_model(k):
    head = k.Sequential([k.Input((3, 3, 3)), k.layers.Conv2DTranspose(2, 2, name="head"), k.layers.ReLU()])
    translated(saved(headed(k, head), "model.keras"), skip_weights={"head": 4})
    assert assert_loads_alike(k, perturb(), "model.keras").output_shape == (None, 4, 4, 4)


@both
@pytest.mark.parametrize(("name", "outputs"), [("dense", 5), ("base/dense", 2)])
def test_a_new_width_for_one_of_two_layers_of_the_same_name(k, name, outputs):
    base = k.Sequential([k.Input((3,)), k.layers.Dense(3, name="dense"), k.layers.Dense(3, name="last")], name="base")
    model = randomize(chain(k, (3,), base, k.layers.Dense(2, name="dense")))
    translated(saved(model), skip_weights={"last": None, name: 5})
    assert assert_loads_alike(k, perturb(), "model.h5").output_shape == (None, outputs)


def test_a_new_head_in_an_old_sequential_whose_config_is_a_list():
    top = tf_keras.Sequential([tf_keras.layers.Dense(2, name="head", input_shape=(3,))], name="top")
    with h5py.File(saved(randomize(chain(tf_keras, (3,), tf_keras.layers.Dense(3, name="body"), top))), "r+") as file:
        config = json.loads(file.attrs["model_config"])
        nested = config["config"]["layers"][-1]
        nested["config"] = nested["config"]["layers"][1:]
        file.attrs["model_config"] = json.dumps(config)
    translated("model.h5", skip_weights={"body": 4, "head": 5})
    assert assert_loads_alike(tf_keras, perturb(), "model.h5").output_shape == (None, 5)


def sequential_decoder(k, layers):
    return k.Sequential(layers(input_shape=(2,)))


def functional_decoder(k, layers):
    return chain(k, (2,), *layers())


@pytest.mark.filterwarnings("ignore:Do not pass an `input_shape`")
@pytest.mark.parametrize("nest", [sequential_decoder, pytest.param(functional_decoder, marks=slow)])
@each_format_once
def test_a_new_width_before_a_nested_model(k, path, nest):
    def layers(**first):
        return [k.layers.Dense(6, name="expand", **first), k.layers.Reshape((2, 3))]

    model = randomize(chain(k, (3,), k.layers.Dense(2, name="code"), nest(k, layers)))
    translated(saved(model, path), skip_weights={"code": 4, "expand": None})
    assert assert_loads_alike(k, perturb(), path).layers[-1].input_shape == (None, 4)


@each_format_once
def test_a_new_width_before_a_model_that_runs_on_each_step(k, path):
    steps = k.layers.TimeDistributed(k.Sequential([k.Input((3, 3)), k.layers.Dense(2, name="head")]))
    translated(saved(headed(k, steps), path), skip_weights={"conv": 5, "head": None})
    assert_loads_alike(k, perturb(), path)


@both
def test_a_new_width_in_a_cut_folder_and_before_a_reshape_that_leaves_it_free(k):
    model = headed(k, k.layers.Reshape((9, -1), name="rows"), k.layers.Softmax())
    translated(saved(model), skip_weights={"conv": 5}, outputs=["rows"])
    net = perturb()
    loaded = k.models.load_model(export("out", "copy.h5", like="model.h5").folder)
    (x,) = inputs_for(loaded)
    assert_close(k.layers.Softmax()(net.predict(x)), loaded(x))


@pytest.mark.parametrize(
    ("tail", "options", "reason"),
    [
        (lambda: keras.layers.Dropout(0.5, (1, 1, 1, 1), name="drop"), {}, "'drop' states its `noise_shape`"),
        (lambda: keras.layers.Dense(2, name="top"), {"outputs": ["conv"]}, "'top/kernel', which the folder lacks"),
        (keras.layers.ReLU, {"weights": "x.weights.h5"}, "no config"),
    ],
)
def test_a_width_that_the_config_cannot_hold(tail, options, reason):
    model = headed(keras, tail())
    model.save_weights("x.weights.h5")
    translated(saved(model), skip_weights={"conv": 5}, **options)
    message = refused("copy.h5", options.get("weights", "model.h5"))
    assert_names(message, "'conv/kernel': it is (5, 2, 2, 2) in the folder, and (3, 2, 2, 2)", "'conv/bias'", reason)


def test_a_head_from_an_edit_goes_into_a_model_that_was_built_to_match():
    translated(saved(model := small_model(keras)), outputs=["first"])
    edit(("    return [t.first], t", '    t.head = nn.dense(t.first, p["head/kernel"])\n    return [t.head], t'))
    sync("out", fresh={"head": 5})
    rebuilt = chain(keras, (3,), model.get_layer("first"), keras.layers.Dense(5, use_bias=False, name="head"))
    assert_loads_alike(keras, perturb(), saved(rebuilt, "rebuilt.h5"))
