"""Whole networks in DML, through nnlib and through plain java."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import nnlib
from tests.support.bare_cases import (
    Rows,
    in_keras,
    in_tensorflow,
    in_windows,
    model_of,
    with_the_length,
    with_variables,
)
from tests.support.caffe_oracle import data, layer, net_file, random_blobs, weights_file
from tests.support.compare import assert_close, normal
from tests.support.dml import assert_matches_cpu, differing, java, side_by_side
from tests.support.keras_oracle import keras, randomize, saved, tf_keras
from tests.support.names import AWKWARD_NAMES, net_named
from tests.support.random_networks import random_caffe_net, random_keras_model
from tests.support.rule_cases import DECLINING, FIRING
from translator import translate

EXAMPLES = Path(__file__).parents[2] / "examples"
FILLED = "inner_product_param { num_output: 4 weight_filler { type: 'xavier' } }"


@pytest.mark.slow
def test_random_keras_networks():
    models = [randomize(random_keras_model(keras, random.Random(seed))) for seed in range(14)]
    assert_matches_cpu(side_by_side([saved(model, f"{i}.keras") for i, model in enumerate(models)]))


def test_convolution_over_steps_into_attention():
    """The layout pass must hand these ops the source's order."""
    layers, x = keras.layers, keras.Input((3, 5, 4, 2))
    frames = layers.TimeDistributed(keras.Sequential([layers.Conv2D(2, 2), layers.Resizing(2, 3), layers.Flatten()]))(x)
    steps = layers.LSTM(4, return_sequences=True)(layers.Conv1D(3, 2, padding="same")(frames))
    steps = layers.LayerNormalization()(layers.Conv1D(4, 1)(steps))
    seen = layers.MultiHeadAttention(2, 3)(steps, steps, use_causal_mask=True)
    model = randomize(keras.Model(x, [seen, keras.ops.max(steps[:, ::-2], axis=1)]))
    assert_matches_cpu(translate(saved(model, "model.keras"), "out"))


@pytest.mark.slow
def test_sizes_as_numbers_and_shapes():
    assert_matches_cpu(translate(saved(model_of(tf_keras, with_the_length)), "out"))


@pytest.mark.slow
@pytest.mark.parametrize(("k", "rows"), [(tf_keras, in_tensorflow), (keras, in_keras)], ids=["tf", "keras"])
def test_bare_ops_on_positions(k, rows):
    assert_matches_cpu(translate(saved(model_of(k, lambda x, y: rows(x, y)["positions"]), "model.keras"), "out"))


@pytest.mark.slow
def test_graph_ops_on_variables():
    module = Rows(lambda *arguments: [with_variables(*arguments), in_windows(*arguments)])
    assert_matches_cpu(translate(module.save(), "out"))


def test_random_caffe_networks():
    nets = [net_file(*random_caffe_net(random.Random(seed)), path=f"{seed}.prototxt") for seed in range(14)]
    for net in nets:
        weights_file(random_blobs(net) | {"x": []}, Path(net).with_suffix(".caffemodel"))
    assert_matches_cpu(side_by_side(nets))


@pytest.mark.slow
def test_names_stay_text():
    names = [*AWKWARD_NAMES, "Y", "dX", "first", "TRUE", "predict", "format", "weights", "relu_forward", "max"]
    names += ["matrix", "Matrix", "list", "read", "write", "print", "rows", "time", "NaN", "pi", "scores", "job_size"]
    assert_matches_cpu(translate(net_named(names), "a folder & <more>"), scratch=Path("a folder & <more>").resolve())


@pytest.mark.slow
def test_a_deep_network():
    layers = [layer("TanH" if i % 2 else "Scale", "", "x", "x", f"l{i}") for i in range(600)]
    assert_matches_cpu(translate(net_file(data("x", 1, 3), *layers), "out"))


def test_the_network_that_the_source_trains():
    only_training = layer("Sigmoid", "include { phase: TRAIN }", "h", "h", "extra")
    parts = [layer("InnerProduct", FILLED, tops="h"), only_training, layer("BatchNorm", "", "h")]
    assert_matches_cpu(translate(net_file(data("x", 1, 3), *parts), "out"), batch=6, training=True)


def test_plain_java_from_another_folder_after_a_save_and_a_move():
    net = nnlib.load(translate(EXAMPLES / "denoiser.h5", "first"))
    net.params["clean/bias"] = [1.5]
    net.save()
    shutil.move("first", "my model")
    x = normal((5, 16, 16, 1))
    np.savetxt("in put.csv", x.reshape(5, -1), delimiter=",", newline="\r\n", encoding="utf-8-sig")
    output = java("my model/dml/predict.dml", weights="my model/dml/weights", X="in put.csv", Y="y.csv", batch_size=2)
    assert output.partition("SystemDS Statistics")[0].splitlines()[-1] == "done"
    assert_close(np.loadtxt("y.csv", delimiter=","), net.predict(x).reshape(5, -1))


def test_samples_that_depend_on_each_other_are_never_split():
    net = nnlib.load(translate(net_file(data("x", 1, 3), layer("Softmax", "softmax_param { axis: 0 }")), "out"))
    np.savetxt("x.csv", x := normal((5, 3)), delimiter=",")
    java("out/dml/predict.dml", weights="out/dml/weights", X="x.csv", Y="y.csv", batch_size=2)
    assert_close(np.loadtxt("y.csv", delimiter=","), net.predict(x))


@pytest.mark.parametrize("script", ["predict", "gradients"])
def test_the_wrong_number_of_columns_stops_the_script(script):
    translate(net_file(data("x", 1, 2, 3), layer("TanH")), "out")
    np.savetxt("x.csv", np.ones((2, 5)), delimiter=",")
    output = java(
        f"out/dml/{script}.dml", weights="out/dml/weights", X="x.csv", Y="y", dY="x.csv", dX="y", gradients="g"
    )
    assert "X must have 6 columns, for the shape (N, 2, 3), but has 5" in output
    assert "done" not in output.splitlines()
    assert not Path("y").exists()


def test_rewritten_scripts():
    files = []
    for i, model in enumerate(case[-1] for case in FIRING + DECLINING):
        if isinstance(model, list):
            files.append(net := net_file(*model, path=f"{i}.prototxt"))
            weights_file(random_blobs(net), f"{i}.caffemodel")
        else:
            files.append(saved(randomize(model()), f"{i}.keras"))
    net, oracle = (nnlib.load(side_by_side(files), "systemds"), nnlib.load("all"))
    inputs = [normal((3, *shape[1:]), i) for i, shape in enumerate(net.inputs.values())]
    assert differing(net.outputs, net.predict(*inputs), oracle.predict(*inputs)) == {}


def test_sparse_input():
    folder = translate(net_file(data("x", 1, 3, 400), layer("InnerProduct", FILLED)), "out")
    x = sparse.vstack([sparse.random_array((1100, 1200), density=0.05, rng=0), sparse.csr_array((1000, 1200))])
    assert_close(nnlib.load(folder, "systemds").predict(x), nnlib.load(folder).predict(x.toarray().reshape(-1, 3, 400)))
