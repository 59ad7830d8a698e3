"""Plug-ins, against the Keras layers that they stand for."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import nnlib
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import (
    assert_matches,
    both,
    chain,
    formats,
    keras,
    randomize,
    saved,
    tf_keras,
)
from tests.support.plugin_files import stubs_for, write_manual_s_plugins
from translator import plugin, translate
from translator.cli import keras2dml


def attention_pooling(k):
    class AttentionPooling(k.layers.Layer):
        def __init__(self, sharpness=2.0, **options):
            super().__init__(**options)
            self.sharpness = sharpness

        def build(self, shape):
            self.W, self.b = self.add_weight(name="W", shape=(shape[-1], 1)), self.add_weight(name="b", shape=(1,))

        def call(self, x):
            return tf.reduce_sum(x * tf.nn.softmax(tf.tanh(x @ self.W + self.b) * self.sharpness, 1), 1)

        def get_config(self):
            return super().get_config() | {"sharpness": self.sharpness}

    return AttentionPooling()


@both
@formats
def test_the_manual_s_examples(k, path):
    inner = k.Sequential([k.Input((4, 3)), k.layers.Dense(3), attention_pooling(k), k.layers.BatchNormalization()])
    assert_matches(
        chain(k, (4, 3), k.layers.Lambda(lambda x: x / 127.5 - 1, name="normalise"), inner),
        path,
        inputs=[127 + 99 * normal((2, 4, 3))],
        plugins=write_manual_s_plugins(),
    )
    result = CliRunner().invoke(keras2dml, [path, "--plugin", "layers.py", "-o", "both"])
    assert (result.exit_code, Path("both/dml/gradients.dml").exists()) == (0, True)


@both
@formats
def test_the_stub_is_a_file_to_complete(k, path):
    class Block(k.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.inner = k.layers.Dense(3)

        def call(self, x, other):
            return self.inner(x) * other

    x = k.Input((3,))
    negate = k.layers.Lambda(lambda x: -x, name='a"\nb' if k is keras else "a")
    model = randomize(k.Model(x, negate(Block()(x, other=x))))
    stub = stubs_for(saved(model, path))
    assert_names(stub, "layer, x, other", "x is (N, 3)", "(3, 3), (3,)")
    stub = re.sub(r"\w+(?==layer.builtin)", "inner", stub).replace("activation=...", "activation=None")
    bodies = iter(["return own.inner(x) * other", "return -x"])
    Path("layers.py").write_text(re.sub(r"return \.\.\.", lambda _: next(bodies), stub))
    assert_close(translated(path, plugins="layers.py").predict(data := normal((2, 3))), model(data))
    Path("layers.py").write_text(stub)
    assert_names(refusal(path, plugins="layers.py"), "returns Ellipsis")


TABLE = np.float32([[1, 2], [3, -4], [0.5, 0]])
FORMULAS = [
    lambda x: (2 - x) * 3 + 1 / (1 + x**2) - abs(-x) / 4,
    lambda x: x[:, -1] - x[..., 0, :] * x[:, 1:3, None, ::-1][:, 0, 0],
    lambda x: TABLE[:, 0] * x @ TABLE - TABLE[0],
    lambda x: x[:, :3] @ x[:, 1:],
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_operators_mean_what_they_do_in_tensorflow(formula):
    own = plugin("Lambda")(lambda layer, x: formula(x))
    assert_matches(chain(tf_keras, (4, 3), tf_keras.layers.Lambda(formula)), plugins=own)


def test_several_results_a_fixed_weight_and_a_built_in_class():
    @plugin("Dense", weights=["kernel", "bias"], fixed=["bias"])
    def dense(layer, x):
        return layer.where(x > 0, x, layer.weights["bias"]) @ layer.weights["kernel"]

    halves = plugin("halves")(lambda layer, x: layer.split(x, at=2))
    x = tf_keras.Input((4,))
    model = tf_keras.Model(
        x, tf_keras.layers.Lambda(lambda x: tf.split(x, 2, -1), name="halves")(tf_keras.layers.Dense(4, name="d")(x))
    )
    result = translate(saved(randomize(model)), "out", plugins=[dense, halves, plugin("idle")(print)])
    (kernel, bias), data, net = model.get_weights(), normal((3, 4)), nnlib.load("out")
    assert_close(np.hstack(net.predict(data)), np.where(data > 0, data, bias) @ kernel)
    assert list(net.gradients([data], net.predict(data))[1]) == ["d/kernel"]
    assert result.warnings == ("The plug-in 'idle' names no layer and no class here",)


@both
@pytest.mark.parametrize("frozen", [False, True])
def test_what_trains_does_not_decide_which_array_is_whose(k, frozen):
    class Two(k.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.first, self.second = k.layers.Dense(2, use_bias=False), k.layers.Dense(2, use_bias=False)
            self.second.trainable = not frozen

        def call(self, x):
            return self.second(self.first(x))

    model = randomize(chain(k, (2,), chain(k, (2,), Two(), k.layers.Dense(2, use_bias=False))))
    two = plugin("Two", weights=["a", "b"], fixed=[] if frozen else ["a"])
    own = two(lambda layer, x: x @ layer.weights["a"] @ layer.weights["b"])
    assert_close(translated(saved(model), plugins=own).predict(x := normal((3, 2))), model(x))


def test_a_plug_in_makes_a_mask():
    layers = [tf_keras.layers.Embedding(4, 2, mask_zero=True, name="own"), tf_keras.layers.GlobalAveragePooling1D()]

    @plugin("own", weights=["table"])
    def own(layer, tokens):
        layer.result_mask = tokens != 0
        return layer.embedding(tokens, layer.weights["table"])

    model, x = randomize(chain(tf_keras, (3,), *layers)), np.float32([[1, 0, 3]])
    assert_close(translated(saved(model), plugins=own).predict(x), model(x))


@pytest.mark.parametrize(
    ("make", "function"),
    [
        (
            lambda L, x, masked: L.Lambda(lambda x: abs(x), mask=lambda x, mask: mask, name="own")(masked),
            lambda layer, x: abs(x),
        ),
        (lambda L, x, masked: L.Lambda(lambda x: x, name="own")(masked), lambda layer, x: x),
        (lambda L, x, masked: L.Add(name="own")([x, masked]), lambda layer, a, b: a + b),
    ],
)
def test_a_mask_that_may_go_on_is_not_dropped(make, function):
    x = tf_keras.Input((4, 2))
    model = tf_keras.Model(x, make(tf_keras.layers, x, tf_keras.layers.Masking()(x)))
    assert "keeps_mask=True" in refusal(saved(model), plugins=plugin("own")(function))


def test_a_mask_must_be_spoken_for():
    layers = tf_keras.layers
    model = chain(
        tf_keras, (4, 2), layers.Masking(), layers.Activation("tanh", name="own"), layers.GlobalAveragePooling1D()
    )
    x = normal((2, 4, 2)) * np.float32([1, 1, 0, 1])[:, None]
    assert "keeps_mask=True" in refusal(saved(model), plugins=plugin("own")(lambda layer, x: x))
    own = plugin("own", keeps_mask=True)(lambda layer, x: layer.tanh(x) + 1 - layer.masks[0][..., None])
    assert_close(translated("model.h5", plugins=own).predict(x), model(x))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return layer.tahn(x)", ["line 4", "no op 'tahn'", "tanh"]),
        ("return layer.softmax(x, dim=1)", ["line 4", "no option 'dim'", "axis"]),
        ("return layer.tanh(x, x)", ["line 4", "too many"]),
        ("return x if x > 0 else -x", ["line 4", "layer.where"]),
        ("import numpy; return numpy.asarray(x)", ["line 4", "no numbers yet"]),
        ("return x + [1, 2]", ["line 4", "(N, 3) and (2,) do not broadcast"]),
        ("return layer.config['units']", ["line 4", "KeyError: 'units'"]),
        ("return layer.reduce(x, kind='avg')", ["line 4", "'avg'", "mean"]),
        ("return x @ [1, 2, 3]", ["line 4", "v[:, None]"]),
        ("return (", ["line 4", "SyntaxError"]),
        ("pass", ["returns None"]),
    ],
)
def test_a_mistake_is_named_with_its_line(body, words):
    Path("layers.py").write_text(f"from translator import plugin\n@plugin('own')\ndef own(layer, x):\n    {body}\n")
    model = saved(chain(tf_keras, (3,), tf_keras.layers.Lambda(lambda x: x, name="own")))
    assert_names(refusal(model, plugins="layers.py"), "layers.py", *words)


def test_a_file_as_editors_save_it_and_files_that_will_not_do():
    text = "from translator import plugin\r\n@plugin('é')\r\ndef own(layer, x):\r\n    return 2 * x  # größer\r\n"
    Path("layers.py").write_bytes(text.encode("utf-8-sig"))
    model = saved(chain(keras, (3,), keras.layers.Lambda(lambda x: 2 * x, name="é")))
    assert_close(translated(model, plugins="layers.py").predict(x := normal((2, 3))), 2 * x)
    assert "two plug-ins" in refusal(model, plugins=["layers.py", runpy.run_path("layers.py")["own"]])
    assert "cannot open" in refusal(model, plugins="absent.py")
    Path("layers.py").write_text("x = 1")
    assert "defines no plug-in" in refusal(model, plugins="layers.py")
