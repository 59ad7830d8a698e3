"""Blocks: what becomes a function, what its arguments are, and that the numbers stay the source's."""

import functools
import inspect
import random
import runpy
from pathlib import Path

import numpy as np
import pytest

import nnlib
from tests.support.blocks import list_blocks
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_clean, assert_close, normal, slow_after, translated
from tests.support.editing import residual_net, settled
from tests.support.finite_differences import assert_gradients
from tests.support.keras_oracle import assert_matches, keras, randomize, saved
from tests.support.names import AWKWARD_NAMES
from tests.support.random_edits import SHAPE, random_net_with_repeats
from tests.support.training import assert_trains_alike, dense
from translator import translate

L = keras.layers


def test_a_repeat_takes_its_name_and_what_differs_as_arguments():
    net = settled(translated(residual_net(strides={3: 2})))
    assert list_blocks() == {"res_block": "x, name, training, frozen, *, padding=1, dilation=1"}
    assert '"res3", training, frozen, padding=2, dilation=2)' in Path("out/model.py").read_text()
    assert_clean("out/model.py")
    script = runpy.run_path("out/model.py")
    x = normal((2, 3, 6, 6))
    _, t = script["forward"](net.params, x)
    for name in "res1/conv", "res3/bn", "res4/out":
        alone = translated(residual_net(strides={3: 2}), "cut", outputs=[name])
        for key in alone.params:
            alone.params[key] = net.params[key]
        assert t[name] is getattr(t, name.replace("/", "_"))
        assert_close(t[name], alone.predict(x))
    assert_gradients(script, net.params, [x], training=True, directions=1)


def test_a_small_net_has_none():
    translated(Path(__file__).parents[2] / "examples/denoiser.h5")
    assert list_blocks() == {}


def inception():
    def unit(x, window=1):
        return L.Activation("tanh")(L.BatchNormalization()(L.Conv2D(2, window, padding="same", use_bias=False)(x)))

    x = source = keras.Input((4, 4, 2))
    for _ in range(3):
        x = L.Concatenate()([unit(x), unit(unit(x), 3), unit(L.AveragePooling2D(3, 1, "same")(x))])
    return keras.Model(source, L.Dense(3, "softmax")(L.GlobalAveragePooling2D()(unit(x))))


def transformer():
    x = source = keras.Input((5, 4))
    for _ in range(3):
        x = L.LayerNormalization()(x + L.MultiHeadAttention(2, 2, use_bias=False)(x, x))
        x = L.LayerNormalization()(x + L.Dense(4)(L.Dense(6, "gelu")(x)))
    return keras.Model(source, L.Dense(3, "softmax")(L.GlobalAveragePooling1D()(x)))


def encoder(name="encoder"):
    steps = L.Dense(4, use_bias=False), L.BatchNormalization(momentum=0.5), L.Activation("tanh"), L.Dense(4)
    return keras.Sequential([keras.Input((4,)), *steps], name=name)


def shared_model():
    source = keras.Input((4,))
    twice = encoder()
    return keras.Model(source, L.Dense(3, "softmax")(twice(twice(source))))


def nested_with_two_outputs():
    inner_input, source = keras.Input((4,)), keras.Input((4,))
    middle = L.Dense(4, "tanh")(inner_input)
    inner = keras.Model(inner_input, [middle, encoder("tail")(middle)], name="Trunk")
    head = keras.Sequential([keras.Input((8,)), L.Dense(4, "elu"), L.Dense(3, "softmax")], name="head")
    return keras.Model(source, head(L.Concatenate()(inner(source))))


@pytest.mark.parametrize(
    ("build", "blocks"),
    [
        (inception, ["conv_bn_tanh", "conv_block"]),
        (transformer, ["attention_block"]),
        (shared_model, ["encoder"]),
        (nested_with_two_outputs, ["tail", "trunk", "head"]),
    ],
)
def test_keras_models_keep_their_numbers(build, blocks):
    keras.backend.clear_session()
    model = build()
    assert_matches(model)
    assert list(list_blocks()) == blocks
    assert_clean("out/model.py")
    randomize(model).compile(keras.optimizers.SGD(0.05), "sparse_categorical_crossentropy")
    assert_trains_alike(model, normal((6, *model.input_shape[1:])), np.arange(6) % 3, epochs=2, batch_size=6)


def tied_in_one_call(tied):
    """Four runs of the same layers. In one of them, both branches use the same weights."""
    x = source = keras.Input((4,))
    for i in range(4):
        first = L.Dense(4, "tanh")
        second = first if i == tied else L.Dense(4, "tanh")
        x = L.Add()([x, L.Multiply()([first(x), L.Activation("sigmoid")(second(L.ELU()(x)))])])
    return keras.Model(source, L.Dense(3, "softmax")(x))


@pytest.mark.parametrize("tied", slow_after(1, [0, 2]))
def test_a_layer_that_one_call_uses_twice(tied):
    assert_matches(model := tied_in_one_call(tied))
    randomize(model).compile(keras.optimizers.SGD(0.05), "sparse_categorical_crossentropy")
    assert_trains_alike(model, normal((6, 4)), np.arange(6) % 3, epochs=2, batch_size=6)


@pytest.mark.parametrize("length", [50, 120])
def test_a_long_name_does_not_become_a_tuple_of_one(length):
    source = keras.Input((2,))
    twice = L.Dense(2, "tanh", name="n" * length)
    model = randomize(keras.Model(source, L.Dense(3, "softmax")(twice(twice(source)))))
    model.compile(keras.optimizers.SGD(0.05), "sparse_categorical_crossentropy")
    assert_trains_alike(model, normal((6, 2)), np.arange(6) % 3, epochs=2, batch_size=6)


def test_a_custom_layer_is_a_function_even_with_one_call():
    class GatedUnit(L.Layer):
        def call(self, x):
            return keras.ops.tanh(x) * keras.ops.sigmoid(x)

    source = keras.Input((4,))
    net = translated(keras.Model(source, L.Dense(2)(GatedUnit()(source))))
    assert list_blocks() == {"gated_unit": "x"}
    assert_gradients(runpy.run_path("out/model.py"), net.params, [normal((2, 4))])


def test_a_long_nested_base_stops_early_too(monkeypatch):
    activations = ["tanh", "elu", "selu", "silu", "gelu", "softplus", "softsign", "relu", "sigmoid", "mish"]
    layers = [L.Dense(3, activation, name=f"d{i}") for i, activation in enumerate(activations)]
    base = keras.Sequential([keras.Input((3,)), *layers], name="base")
    source = keras.Input((3,))
    net = translated(saved(keras.Model(source, L.Dense(3, name="head")(base(source) + source))))
    calls = []
    backward = nnlib.dense_backward
    x = normal((4, 3))
    _, gradients = net.gradients([x], [2 * (net.predict(x) - x) / x.size])
    expected = net.params["d8/kernel"] - gradients["d8/kernel"]
    monkeypatch.setattr(nnlib, "dense_backward", lambda *a, **k: calls.append(1) or backward(*a, **k))
    net.fit(x, x, loss="mse", optimizer="sgd", learning_rate=1, freeze=[f"d{i}" for i in range(8)], verbose=False)
    assert len(calls) == 3
    assert_close(net.params["d8/kernel"], expected)


@pytest.mark.parametrize("seed", slow_after(10, range(60)))
def test_random_repeats_compute_what_the_layers_do_one_by_one(seed, monkeypatch):
    path = random_net_with_repeats(random.Random(seed))
    x = normal((3, *SHAPE))
    net = settled(translated(path))
    monkeypatch.setattr("translator.emit.blocks.finding.find_repeats", lambda *_: [])
    translated(path, "flat")
    assert list_blocks("flat") == {}
    (_, t), (_, flat) = (runpy.run_path(f"{name}/model.py")["forward"](net.params, x) for name in ("out", "flat"))
    assert vars(t).keys() == vars(flat).keys()
    assert [name for name, y in vars(flat).items() if "stats" not in name and not np.array_equal(t[name], y)] == []


@pytest.mark.parametrize("pattern", ["{awkward}", "{awkward} {{x}}'\"\\ {number}", '"}}{{\n{number}\\"{{'])
def test_awkward_names_stay_text_in_a_block(pattern):
    def quoted(name):
        return "".join(f"\\{byte:03o}" for byte in name.encode())

    parts = [data("in", 1, 2)]
    bottom = "in"
    for number, awkward in enumerate([*AWKWARD_NAMES, "sum_"]):
        scale, top = (quoted(pattern.format(awkward=awkward, number=number) + end) for end in ("", " act"))
        parts += [layer("Scale", "scale_param { filler { value: 1.5 } }", bottom, scale), layer("TanH", "", scale, top)]
        bottom = top
    net = translated(net_file(*parts))
    x = normal((3, 2))
    assert list(list_blocks()) == ["scale_tanh"]
    assert_close(net.predict(x), functools.reduce(lambda h, _: np.tanh(1.5 * h), net.params, x))
    assert len(assert_gradients(runpy.run_path("out/model.py"), net.params, [x], directions=1)) == len(parts) // 2


def test_dropout_and_batch_norm_for_each_phase_are_stated_once():
    def norm(phase, settings):
        shared = " ".join(f"param {{ name: 'bn{i}' lr_mult: 0 }}" for i in range(3))
        return layer("BatchNorm", f"include {{ phase: {phase} }} {shared} batch_norm_param {{ {settings} }}", "h", "n")

    norms = (
        norm("TEST", "use_global_stats: true"),
        norm("TRAIN", "use_global_stats: false moving_average_fraction: 0.5"),
    )
    dropout = layer("Dropout", "include { phase: TRAIN }", "n", "n", "drop")
    net = settled(nnlib.load(translate(net_file(data("x", 1, 4), dense("h", "x", 40), *norms, dropout), "out")))
    script = runpy.run_path("out/model.py")
    x = normal((50, 4))
    p = net.params
    assert "train_forward" not in script
    h = x @ p["h/kernel"].T + p["h/bias"]
    mean, variance = (p[f"n/{role}"] / p["n/count"] for role in ("moving_mean", "moving_variance"))
    assert_close(net.predict(x), (h - mean) / np.sqrt(variance + 1e-5))
    (y,), _ = script["forward"](p, x, training=True)
    assert 0.4 < (y == 0).mean() < 0.6
    assert_close(y, 2 * (y != 0) * (h - h.mean(0)) / np.sqrt(h.var(0) + 1e-5))
    assert "momentum=0.5" in inspect.getsource(script["forward"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "limits"),
    [("ResNet50", (400, 450, 1500)), ("DenseNet121", (400, 450, 1500)), ("MobileNetV2", (400, 450, 1500))],
)
def test_large_networks_stay_short(name, limits):
    folder = translate(saved(getattr(keras.applications, name)(weights=None), "model.keras"), "out").folder
    texts = [(folder / script).read_text().splitlines() for script in ("model.py", "dml/predict.dml", "dml/train.dml")]
    assert [len(lines) for lines, limit in zip(texts, limits, strict=True) if len(lines) > limit] == []
    assert max(len(line) for lines in texts for line in lines) <= 120
