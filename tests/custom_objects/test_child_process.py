"""--custom-objects with a file of the user's, which a child process runs."""

import importlib
import sys
from pathlib import Path

import keras
import pytest
import tf_keras
from click.testing import CliRunner

import nnlib
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.saved_models import randomized, saved_as
from translator import translate
from translator.cli import keras2dml

SCRIPT = """
{imports}
import tensorflow as tf
from {sibling} import Gate

print("importing")


def swish(x):
    return x * tf.sigmoid(1.5 * x)


def squared(y_true, y_pred):
    return tf.reduce_mean((y_true - y_pred) ** 2)


def build():
    x = keras.Input((4,))
    y = keras.layers.Lambda(lambda x: x[:, 1:] / 2)(keras.layers.Dense(5, activation=swish)(x))
    model = keras.Model(x, keras.layers.Dense(2, name="head")(Gate()(y)))
    model.compile("adam", squared)
    return model


if __name__ == "__main__":
    raise SystemExit("training")
"""
SIBLING = """
{imports}


@keras.utils.register_keras_serializable("Mine")
class Gate(keras.layers.Layer):
    def build(self, shape):
        self.scale = self.add_weight(name="scale", shape=shape[-1:])

    def call(self, x):
        return x * keras.activations.sigmoid(x * self.scale)
"""
PORTED = """
from keras import Layer, ops


class Half(Layer):
    def call(self, x):
        return ops.divide(x, 2)
"""
X = normal((3, 4))


def write_project(imports, sibling):
    Path("project").mkdir(exist_ok=True)
    Path(f"project/{sibling}_train.py").write_text(SCRIPT.format(imports=imports, sibling=sibling))
    Path(f"project/{sibling}.py").write_text(SIBLING.format(imports=imports))
    return f"project/{sibling}_train.py"


@pytest.mark.parametrize(
    ("k", "imports", "path"),
    [
        (tf_keras, "from tensorflow import keras", "model.h5"),
        pytest.param(tf_keras, "import keras.layers", "model.keras", marks=pytest.mark.slow),
        pytest.param(keras, "import keras", "model.keras", marks=pytest.mark.slow),
    ],
)
def test_a_project_is_used_as_it_is(k, imports, path, monkeypatch):
    sibling = f"{k.__name__}_{Path(path).suffix[1:]}_gates"
    write_project(f"import {k.__name__} as keras", sibling)
    monkeypatch.syspath_prepend("project")
    registered = dict(k.utils.get_custom_objects())
    model = randomized(importlib.import_module(f"{sibling}_train").build(), [X])
    saved_as(model, path)
    k.utils.get_custom_objects().clear()
    k.utils.get_custom_objects().update(registered)

    result = CliRunner().invoke(keras2dml, [path, "--custom-objects", write_project(imports, sibling), "--report"])
    assert result.exit_code == 0, result.output
    assert_names(result.output, "from their traces: Dense", "Gate", "squared")
    net = nnlib.load("model_dml")
    assert_close(net.predict(X), model(X))
    assert "head/kernel" in net.params


@pytest.mark.slow
def test_code_that_was_ported_to_keras_3_gets_a_warning():
    class Half(tf_keras.layers.Layer):
        def call(self, x):
            return x / 2

    model = tf_keras.Sequential([tf_keras.Input((4,)), Half(), tf_keras.layers.Dense(2)])
    Path("ported.py").write_text(PORTED)
    translation = translate(saved_as(model, "model.h5"), custom_objects="ported.py")
    assert_names("".join(translation.warnings), "from tf.keras", "traced with Keras 3")
    assert_close(nnlib.load(translation).predict(X), model(X))


def plain_file(k=keras):
    return saved_as(k.Sequential([k.Input((4,)), k.layers.Dense(2)]), "model.keras")


@pytest.mark.slow
def test_a_file_that_raises_is_refused_with_its_line(monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    Path("train.py").write_text("import json\n\njson.loads(open('labels.json').read())\n")
    assert_names(refusal(plain_file(), custom_objects="train.py"), "train.py, line 3", "labels.json", "__main__")


def test_a_python_without_tensorflow_is_refused():
    Path("layers.py").write_text("import keras")
    Path("python").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    Path("python").chmod(0o755)
    message = refusal(plain_file(), custom_objects="layers.py", verify_python="./python")
    assert_names(message, "needs TensorFlow", "[verify]", "--verify-python")


def test_a_missing_file_is_refused():
    assert_names(refusal(plain_file(), custom_objects="layers.py"), "layers.py", "cannot open it")


def test_an_empty_dict_changes_nothing():
    path = plain_file(tf_keras)
    assert_close(translated(path, custom_objects={}).predict(X), translated(path).predict(X), 0)
