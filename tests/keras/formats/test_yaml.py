"""Architectures from to_yaml."""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import tf_keras
import yaml

from tests.support.compare import assert_names, refusal
from tests.support.keras_formats import as_yaml, assert_predicts_as, assorted_model, small_model
from tests.support.verifying import verified
from translator.keras.files import yaml_text

APPLY = "!!python/object/apply:"
TRACKING = "tensorflow.python.training.tracking.data_structures"
SHAPES = "tensorflow.python.framework.tensor_shape"


def saved_as_yaml(model, path="model.yaml"):
    model.save_weights("w.h5")
    return as_yaml(model, path)


def test_model():
    model = assorted_model(tf_keras)
    assert_predicts_as(model, saved_as_yaml(model), weights="w.h5")


@pytest.mark.parametrize(("name", "encoding"), [("architecture", "utf-8-sig"), ("model.yml", "utf-16")])
def test_as_windows_saves_it(name, encoding):
    model = small_model(tf_keras)
    text = Path(saved_as_yaml(model)).read_text()
    Path(name).write_text(text, encoding, newline="\r\n")
    assert_predicts_as(model, name, weights="w.h5")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (yaml.dump((None, (1, 2))), [None, [1, 2]]),
        (yaml.dump([np.float32(0.5), np.int64(-3), np.bool_(True)]), [0.5, -3, True]),
        (yaml.dump(np.arange(6, dtype=">i2").reshape(2, 3).T), [[0, 3], [1, 4], [2, 5]]),
        (yaml.dump(np.array(0.25, "float32")), 0.25),
        (yaml.dump(OrderedDict(a=1)), {"a": 1}),
        ("[!!python/unicode 'a', !!python/str 'b', !!python/long '3']", ["a", "b", 3]),
        ("!!binary YwD/", "c\0\xff"),
        ("{1: 2.0}", {"1": 2.0}),
        ("[&id001 !!python/tuple [1, 1], *id001]", [[1, 1], [1, 1]]),
        (f"{APPLY}{TRACKING}.ListWrapper [[3]]", [3]),
        (f"!!python/object/new:{TRACKING}.ListWrapper {{listitems: [3], state: {{_storage: [3]}}}}", [3]),
        (f"{APPLY}{SHAPES}.TensorShape [[{APPLY}{SHAPES}.Dimension [null], {APPLY}{SHAPES}.Dimension [4]]]", [None, 4]),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_tags_that_keras_wrote(text, value):
    indented = text.replace("\n", "\n  ")
    assert yaml_text.parse_object(f"x:\n  {indented}".encode()) == {"x": value}


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"config: {APPLY}os.mkdir [marker]", ["line 1", "os.mkdir", "never built"]),
        ("config: !!python/name:keras.activations.relu", ["keras.activations.relu", "never built"]),
        ("config: " + yaml.dump(np.array([None])).replace("\n", "\n  "), ["NumPy", "'O8'"]),
        (LAUGHS, ["aliases", "500,000"]),
        ("config: &a [*a]", ["line 1", "*a"]),
        ("config: " + "[" * 200 + "]" * 200, ["100 levels"]),
        ("config: " + "1:" * 1000 + "1", ["digits"]),
        ("class_name: Model\nconfig: [\n\t}", ["line 3"]),
        ("- 1", ["holds a list"]),
        ("epochs: 3", ["['epochs']", "class_name"]),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_refusals(text, words):
    Path("model.yaml").write_text(text)
    assert_names(refusal("model.yaml"), "model.yaml", *words)


@pytest.mark.slow
def test_verify():
    assert "Verified" in verified(saved_as_yaml(small_model(tf_keras)), weights="w.h5")
