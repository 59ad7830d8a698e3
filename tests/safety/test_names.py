"""The names in a model file, and the file's own, stay text in all that is generated. tests/systemds runs the DML."""

import ast
import json
import re
import runpy
from pathlib import Path

import h5py
import numpy as np
import pytest
from markdown_it import MarkdownIt

import nnlib
from nnlib.common.escaping import printable
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_names, refusal
from tests.support.finite_differences import assert_gradients
from tests.support.long_networks import network
from tests.support.names import AWKWARD_NAMES, net_named
from translator import translate

FILE_NAME = '# "a"\n*b* \\ $x `c` <i>\udcff'
SURROGATE = "half\ud800"


def python_outline(folder):
    """Return the kinds of the syntax tree's nodes, and what is called."""
    nodes = list(ast.walk(ast.parse(Path(folder, "model.py").read_bytes())))
    return [ast.unparse(node.func) if isinstance(node, ast.Call) else type(node) for node in nodes]


def dml_outline(path):
    """Return the code, with w for each word that is not called."""
    code = re.sub(r'("[^"]*")|#[^\r\n]*|(?s:/\*.*?\*/)', r"\1", path.read_bytes().decode())
    return re.sub(r'(?<=")[\w-]+(?=")|\b\w+\b(?!\()', "w", code).split()


def markdown_tokens(folder):
    blocks = MarkdownIt("commonmark").enable("strikethrough").parse(Path(folder, "README.md").read_text("utf-8"))
    return [token for block in blocks for token in block.children or [block]]


def assert_alike_but_for_names(folder, plain):
    assert python_outline(folder) == python_outline(plain)
    assert [token.type for token in markdown_tokens(folder)] == [token.type for token in markdown_tokens(plain)]
    for script in "predict.dml", "gradients.dml", "train.dml", "network.dml":
        assert dml_outline(Path(folder, "dml", script)) == dml_outline(Path(plain, "dml", script))


def test_names_of_caffe_layers_and_of_the_file():
    path = net_named(AWKWARD_NAMES, f"{FILE_NAME}.prototxt")
    net = nnlib.load(translate(path, "out"))
    assert_alike_but_for_names("out", translate(net_named([f"n{i}" for i in range(len(AWKWARD_NAMES))]), "plain"))
    assert {entry.name for entry in Path().iterdir()} == {path, "net.prototxt", "out", "plain"}

    assert [*net.inputs, *net.outputs] == [AWKWARD_NAMES[0], *sorted(AWKWARD_NAMES[1:])]
    assert set(net.params) == {f"{name}/scale" for name in AWKWARD_NAMES[1:]}
    assert [y.item() for y in net.predict([[3]])] == [6] * len(net.outputs)
    assert_gradients(runpy.run_path("out/model.py"), net.params, [[[3]]], directions=1)
    shown = [token.content for token in markdown_tokens("out") if token.type == "code_inline"]
    assert shown[: len(AWKWARD_NAMES)] == [printable(name) for name in (*net.inputs, *net.outputs)]


def test_each_weight_has_a_plain_file_of_its_own():
    files = json.loads((translate(net_named(AWKWARD_NAMES), "out").folder / "model.json").read_bytes())["dml_weights"]
    assert len(set(files.values())) == len(AWKWARD_NAMES) - 1
    assert [file for file in files.values() if not re.fullmatch(r"parameters/\d+_[a-z][a-z0-9-]{,70}", file)] == []
    assert {f"parameters/{path.stem}" for path in Path("out/dml/weights/parameters").iterdir()} == set(files.values())


@pytest.mark.parametrize("name", AWKWARD_NAMES[:8], ids=range(8))
def test_the_name_of_the_model(name):
    translate(net_named([name, "y"]), "out")
    assert_alike_but_for_names("out", translate(net_named(["x1", "y"]), "plain"))
    assert markdown_tokens("out")[1].content == printable(name)
    assert printable(name) in runpy.run_path("out/model.py")["__doc__"].replace(name, printable(name))
    assert json.loads(Path("out/model.json").read_bytes())["name"] == name


def keras_file(renamed):
    """Only the config is renamed: HDF5 cannot hold every name, and weights are matched by their order."""
    source = network("batch norms", 6)
    path = source.saved("keras")
    with h5py.File(path, "r+") as file:
        config = file.attrs["model_config"]
        for old, new in renamed.items():
            config = config.replace(f'"{old}"', json.dumps(new))
        file.attrs["model_config"] = config
    return path


def test_names_of_keras_layers_that_fold_and_train():
    old = ["long", "x00000", *(each.name for each in network("batch norms", 6).layers)]
    new = [f"{SURROGATE}\n", SURROGATE, *AWKWARD_NAMES[:4], AWKWARD_NAMES[7], f"{SURROGATE}\0"]
    translate(keras_file(dict(zip(old, new, strict=True))), "a")
    translate(keras_file({name: f"{name}b" for name in old}), "b")
    nets = nnlib.load("a"), nnlib.load("b")
    assert_alike_but_for_names("a", "b")
    assert [*nets[0].inputs, *nets[0].outputs] == [new[1], new[-1]]
    x = np.arange(8).reshape(4, 1, 1, 2)
    for net, frozen in zip(nets, (new[3], f"{old[3]}b"), strict=True):
        net.fit(x, x, freeze=[frozen])
    assert np.array_equal(*(net.predict(x) for net in nets))


def test_a_weight_whose_name_no_file_can_hold_is_refused():
    assert_names(refusal(keras_file({"conv00000": SURROGATE})), repr(SURROGATE), "not valid Unicode")


def test_a_long_name_is_not_repeated_for_each_step_of_its_layer():
    name = "long" * 15_000
    translate(net_file(data("x", 1, 3), layer("Concat", "", "x " * 50, name=name)), "out")
    assert max(path.stat().st_size for path in Path("out").rglob("*")) < 5 * len(name)
