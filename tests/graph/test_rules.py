"""The rewrites of predict: when they fire, when they decline, and that the source's numbers stay."""

import copy
import runpy
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import nnlib
from nnlib.common.dtypes import DType
from nnlib.graph import Graph, Node, Tensor, ops
from nnlib.graph.rewrites.rules import chaining
from tests.support import caffe_oracle
from tests.support.caffe_oracle import layer, net_file
from tests.support.compare import as_list, assert_close, normal, translated
from tests.support.folders import written
from tests.support.keras_oracle import inputs_for, keras, randomize, saved
from tests.support.op_table import ROWS, model_of
from tests.support.rule_cases import (
    ACTIVATION,
    CHAIN,
    CONV,
    DECLINING,
    FIRING,
    FOLD,
    IDENTITY,
    IN_PLACE,
    SCALING,
    X,
    activation,
    conv,
    layers,
    network,
    norm,
    relu,
    with_another_reader,
)
from translator import translate
from translator.cli import keras2dml


def outcomes(rule, path):
    lines = translate(path, "explained", target="python").explanation.splitlines()
    return [line.strip() for line in lines if line.split(maxsplit=1)[1].startswith(f"{rule}  ")]


def check_against_source(model):
    """Compare `predict` with Keras or OpenCV, and return the model's file."""
    if isinstance(model, list):
        caffe_oracle.assert_matches(*model)
        return "net.prototxt"
    model = randomize(model())
    net = translated(saved(model))
    (x,) = inputs_for(model)
    for got, want in zip(as_list(net.predict(x)), as_list(model(x)), strict=True):
        assert_close(got, want, 1e-5)
    return "model.h5"


@pytest.mark.parametrize(("rule", "model"), FIRING)
def test_fires(rule, model):
    assert {line.split()[0] for line in outcomes(rule, check_against_source(model))} == {"fired"}


@pytest.mark.parametrize(("rule", "reason", "model"), DECLINING)
def test_declines(rule, reason, model):
    lines = outcomes(rule, check_against_source(model))
    assert lines
    assert [line for line in lines if not (line.startswith("declined") and reason in line)] == []


@pytest.mark.parametrize(
    ("rule", "model"),
    [
        (ACTIVATION, with_another_reader(conv(), activation("sigmoid"))),
        (ACTIVATION, layers(conv(activation="softmax"))),
        (CHAIN, with_another_reader(relu(), activation("sigmoid"))),
        (CHAIN, network(lambda x: keras.layers.Multiply()([x, relu()()(keras.layers.MaxPooling2D((6, 7))(x))]))),
        (IN_PLACE, network(lambda x: keras.layers.Concatenate(1)([keras.layers.Concatenate()([x, x])] * 2))),
    ],
)
def test_what_is_no_chain_is_not_mentioned(rule, model):
    assert outcomes(rule, check_against_source(model)) == []


@pytest.mark.parametrize("row", [row for row in ROWS if type(row.op) in chaining._LINKS], ids=str)
@np.errstate(all="ignore")
def test_every_element_wise_op_gives_the_same_in_a_chain(row):
    model, inputs = model_of(row)
    (y,) = model.graph.outputs.values()
    z = Tensor("z", y.shape)
    nodes = [*model.graph.nodes, Node(ops.Softsign(), (y,), (z,), "after")]
    if y.dtype is DType.FLOAT:
        model.graph = model.training_graph = Graph(model.graph.inputs, {"z": z}, nodes)
    net = nnlib.load(written(model, target="python"))
    given = [x.astype(spec.dtype.storage) for x, spec in zip(inputs, model.inputs.values(), strict=True)]
    np.testing.assert_array_equal(
        net.predict(*inputs), runpy.run_path("out/model.py")["forward"](net.params, *given)[0][0]
    )


def test_parts_of_other_sizes_than_planned_are_joined_as_usual():
    def forward(p, x):
        return [nnlib.concat(nnlib.concat(x, x), x)], None

    for width in 3, 5:
        x = normal((2, width))
        np.testing.assert_array_equal(nnlib.predict(forward, {}, x), np.tile(x, 3))


TRANSPOSED = layer(
    "InnerProduct", 'inner_product_param { num_output: 3 transpose: true weight_filler { type: "msra" } }', "y", "z"
)


def shared_scale(top):
    return layer("Scale", 'param { name: "both" } scale_param { filler { type: "gaussian" } }', "y", top)


@pytest.mark.parametrize(
    ("rule", "words", "parts"),
    [
        (SCALING, "fired", [layer("Bias", 'bias_param { filler { type: "gaussian" } }', "y", "z")]),
        (FOLD, "batch's statistics", [layer("BatchNorm", "batch_norm_param { use_global_stats: false }", "y", "z")]),
        (SCALING, "is shared", [shared_scale("z"), shared_scale("w").replace('"y"', '"x"')]),
        (FOLD, "own weights are computed", [TRANSPOSED, layer("BatchNorm", "", "z", "w")]),
        (SCALING, "computed", [layer("Scale", "scale_param { axis: 0 }", "y x", "z")]),
    ],
)
def test_what_opencv_cannot_run(rule, words, parts):
    path = net_file(X, CONV.replace("pad: 1", 'pad: 1 weight_filler { type: "msra" }'), *parts)
    (line,) = outcomes(rule, path)
    assert words in line
    net = nnlib.load("explained")
    x = normal((2, 4, 6, 7))
    wanted, _ = runpy.run_path("explained/model.py")["forward"](net.params, x)  # which no rule touches
    for got, want in zip(as_list(net.predict(x)), wanted, strict=True):
        assert_close(got, want, 1e-6)


def test_dropout_that_stays_random_is_kept():
    (line,) = outcomes(IDENTITY, saved(network(lambda x: keras.layers.Dropout(0.5)(x, training=True))()))
    assert line.startswith("declined")
    assert 0.3 < (nnlib.load("explained").predict(np.ones((9, 6, 7, 4))) == 0).mean() < 0.7


def double_in_place(array):
    array.flags.writeable = True
    array *= 2


def test_folded_weights_follow_the_parameters():
    model = randomize(layers(conv(name="c"), norm(name="n"), relu())())
    x = normal((4, 6, 7, 4))
    net = translated(saved(model))
    forward = runpy.run_path("out/model.py")["forward"]
    results = [net.predict(x)]
    for change in (
        lambda: net.params.__setitem__("n/moving_mean", np.ones(4)),
        lambda: net.params.__setitem__("c/kernel", normal((4, 4, 3, 3))),
        lambda: net.fit(x, x, loss="mse", optimizer="sgd", verbose=False),
        lambda: net.load_weights("out"),
        lambda: copy.copy(net.params).__setitem__("n/beta", np.ones(4)),
        lambda: double_in_place(net.params["c/kernel"]),
    ):
        change()
        results.append(net.predict(x))
        assert not np.allclose(*results[-2:], atol=1e-3)
        assert_close(
            results[-1], forward({name: value.astype("float64") for name, value in net.params.items()}, x)[0][0]
        )


def test_the_script_reads_a_plain_dict_afresh():
    net = translated(saved(randomize(layers(conv(name="c"), norm(name="n"))())))
    x = normal((1, 6, 7, 4))
    predict = runpy.run_path("out/model.py")["predict"]
    params = {name: a.copy() for name, a in net.params.items()}
    before = predict(params, x)
    params["n/beta"] += 1
    assert_close(predict(params, x), before + 1, 1e-6)


def test_explain_and_no_fuse(monkeypatch):
    path = saved(randomize(layers(conv(name="c"), norm(name="n"), relu(threshold=1.0, name="r"))()))
    said = CliRunner().invoke(keras2dml, [path, "-o", "fused", "--explain"], catch_exceptions=False).stdout
    lines = [" ".join(line.split()) for line in said.splitlines()]
    assert lines.count("fired fold batch norm c + n") == 2  # in Python and in DML
    assert "declined fuse ReLU c + n + r: it has a threshold" in lines
    said = CliRunner().invoke(keras2dml, [path, "-o", "plain", "--no-fuse"], catch_exceptions=False).stdout
    assert "fired" not in said
    dml = [Path(folder, "dml/predict.dml").read_text() for folder in ("fused", "plain")]
    assert ["fold_batch_norm" in text for text in dml] == [True, False]
    x = normal((2, 6, 7, 4))
    calls = []
    batch_norm = nnlib.batch_norm
    monkeypatch.setattr(nnlib, "batch_norm", lambda *a, **k: calls.append(1) or batch_norm(*a, **k))
    fused = nnlib.load("fused").predict(x)
    assert not calls
    assert_close(fused, nnlib.load("plain").predict(x), 1e-5)
    assert len(calls) == 1
