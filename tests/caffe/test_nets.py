"""Caffe's files and graph rules."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.caffe_oracle import data, hdf5_weights, layer, net_file, opencv, weights_file
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from translator import translate

X = normal((2, 3, 5, 6))
BLOBS = {"conv/1": [normal((4, 3, 2, 2)), normal(4)], "y": [normal((2, 80), 1), normal(2)]}
BODY = (
    layer("Convolution", "convolution_param { num_output: 4 kernel_size: 2 }", tops="c", name="conv/1")
    + layer("ReLU", "", "c", "c", "relu")
    + layer("InnerProduct", "inner_product_param { num_output: 2 }", "c")
)
V1_TEXT = """input: "x" input_dim: 2 input_dim: 3 input_dim: 5 input_dim: 6
layers { name: "conv/1" type: CONVOLUTION bottom: "x" top: "c" blobs_lr: 1 blobs_lr: 2 weight_decay: 1
         convolution_param { num_output: 4 kernel_size: 2 } }
layers: { name: "relu" type: RELU bottom: "c" top: "c" }
layers { name: "y" type: INNER_PRODUCT bottom: "c" top: "y" inner_product_param { num_output: 2 } }
"""


@pytest.fixture
def expected():
    path = net_file(data("x", *X.shape), BODY, path="oracle.prototxt")
    return opencv(path, weights_file(BLOBS, "oracle.bin"), {"x": X}, ["y"])[0]


@pytest.mark.parametrize("text", [data("x", *X.shape) + BODY, V1_TEXT], ids=["current", "v1"])
@pytest.mark.parametrize("write", [weights_file, lambda blobs: weights_file(blobs, v1=True), hdf5_weights])
def test_text_and_weights_in_any_mix(text, write, expected):
    assert_close(translated(net_file(text), weights=write(BLOBS)).predict(X), expected)


@pytest.mark.parametrize(
    ("declaration", "options"),
    [
        ('input: "x" input_shape { dim: 1 dim: 3 dim: 5 dim: 6 }', {}),
        ('input: "x" input_shape: { dim: [10, 3, 5, 6] }', {}),
        ('input: "x"', {"input_shape": (3, 5, 6)}),
        (layer("Data", "data_param { batch_size: 8 }", "", "x label"), {"input_shape": {"x": (3, 5, 6)}}),
        (layer("HDF5Data", "", "", "label x"), {"input_shape": (3, 5, 6)}),
        (layer("ImageData", "image_data_param { new_height: 5 new_width: 6 }", "", "x label"), {}),
        (layer("MemoryData", "memory_data_param { batch_size: 1 channels: 3 height: 5 width: 6 }", "", "x label"), {}),
        (layer("DummyData", "dummy_data_param { num: 1 channels: 3 height: 5 width: 6 }", "", "x"), {}),
    ],
)
def test_ways_to_declare_an_input(declaration, options, expected):
    net = translated(net_file(declaration, "\n", BODY), weights=weights_file(BLOBS), **options)
    assert net.inputs == {"x": (None, 3, 5, 6)}
    assert_close(net.predict(X), expected)


@pytest.mark.parametrize(("write", "name"), [(weights_file, "net.caffemodel"), (hdf5_weights, "net.caffemodel.h5")])
def test_the_summary_says_where_the_weights_come_from(write, name):
    path = net_file(data("x", *X.shape), BODY)
    assert "NOT trained" in translate(path, "a").summary
    write(BLOBS, f"trained_{name}")
    assert f"To use trained_{name} from the same folder" in translate(path, "other").warnings[0]
    write(BLOBS, name)
    whole = translate(path, "b")
    assert (f"trained, from {name}\n" in whole.summary, whole.warnings) == (True, ())
    write({"y": BLOBS["y"], "stranger": [normal(3)]}, name)
    partial = translate(path, "c")
    assert "1 of 2 layers are filled" in partial.summary
    assert "'conv/1'" in partial.warnings[0]


def scaling_layer(scale, rule, top="x"):
    return layer("Power", f"power_param {{ scale: {scale} }} {rule}", tops=top, name="power")


@pytest.mark.parametrize(
    ("options", "factor"),
    [
        ({}, 2 * 11),
        ({"stage": ["a"]}, 2 * 11),
        ({"stage": ["a", "b"]}, 2 * 5),
        ({"level": 2}, 2 * 7 * 11),
        ({"level": 3}, 22),
    ],
)
def test_state_rules(options, factor):
    rules = {
        2: "include { phase: TRAIN } include { phase: TEST }",
        3: "exclude { phase: TEST }",
        5: 'include { stage: "a" stage: "b" }',
        7: "include { min_level: 1 max_level: 2 }",
        11: 'include { not_stage: "b" }',
    }
    net = translated(net_file(data("x", 1, 1), *(scaling_layer(*rule) for rule in rules.items())), **options)
    assert net.predict([[1]]) == factor
    assert [net.gradients([[[1]]], [[[1]]], training=flag)[0][0] for flag in (False, True)] == [factor, 3 * factor]


def test_a_train_phase_that_cannot_be_translated_blocks_only_training():
    net = translated(
        net_file(data("x", 1, 1), layer("Jitter", "include { phase: TRAIN }", "x", "x"), scaling_layer(2, "", "y"))
    )
    assert net.gradients([[[1]]], [[[1]]])[0][0] == 2
    with pytest.raises(ValueError, match="Jitter"):
        net.gradients([[[1]]], [[[1]]], training=True)


def test_outputs():
    text = (
        data("x", 1, 2)
        + scaling_layer(2, "", "z")
        + layer("Slice", "", "x", "b a")
        + layer("Silence", "", "b", "", "s")
    )
    path = net_file(text, layer("Power", "power_param { shift: 1 }", "z", "z", "a"))
    x = np.array([[1.0, 5.0]])
    net = translated(path)
    assert dict(zip(net.outputs, map(np.ndarray.tolist, net.predict(x)), strict=True)) == {"a": [[5]], "z": [[3, 11]]}
    net = translated(path, outputs=["z", "power", "a"])
    assert (list(net.outputs), [y.tolist() for y in net.predict(x)]) == (
        ["z", "power", "a"],
        [[[3, 11]], [[2, 10]], [[5]]],
    )


def test_a_cut_drops_unsupported_layers_and_unneeded_inputs():
    text = (
        data("info", 1, 3)
        + data("x", 1, 2)
        + scaling_layer(2, "", "y")
        + layer("Proposal", "rpn_param { a: 1 }", "y info", "z")
    )
    assert translated(net_file(text), outputs=["y"], input_shape=(4,)).inputs == {"x": (None, 4)}


def test_a_training_net_predicts_what_feeds_its_losses(expected):
    source = layer("Data", "transform_param { scale: 0.5 }", "", "x label")
    ends = layer("SoftmaxWithLoss", "", "y label", "loss") + layer("Accuracy", "", "y label", "accuracy")
    path = net_file(source, BODY, ends)
    options = {"weights": weights_file(BLOBS), "input_shape": (3, 5, 6)}
    assert "transform_param" in translate(path, **options).summary
    assert "transform_param" in Path("net_dml/README.md").read_text()
    assert_close(translated(path, **options).predict(X), np.exp(expected) / np.exp(expected).sum(1, keepdims=True))


@pytest.mark.parametrize("write", [weights_file, hdf5_weights])
def test_tied_weights_are_one_parameter_with_a_summed_gradient(write):
    kernel, x, dy = normal((3, 4)), normal((2, 4), 1), normal((2, 4), 2)
    tied = 'param {{ name: "w" }} inner_product_param {{ bias_term: false {} }}'
    text = layer("InnerProduct", tied.format("num_output: 3"), tops="h")
    text += layer("InnerProduct", tied.format("num_output: 4 transpose: true"), "h")
    net = translated(net_file(data("x", 2, 4), text), weights=write({"h": [kernel]}))
    assert_close(net.predict(x), x @ kernel.T @ kernel)
    assert list(net.params) == ["h/kernel"]
    assert_close(net.gradients([x], [dy])[1]["h/kernel"], kernel @ dy.T @ x + kernel @ x.T @ dy)


def test_layers_of_one_name_have_their_own_parameters_in_every_cut_and_cannot_take_stored_ones():
    side = layer("Scale", "scale_param { filler { value: 2 } } loss_weight: 1", tops="side", name="twin")
    main = layer("Scale", "scale_param { filler { value: 3 } }", name="twin")
    path = net_file(data("x", 1, 1), side, layer("Silence", "", "side", "", "quiet"), main)
    net = translated(path)
    assert (net.predict([[1]]).item(), net.evaluate([[1]])["loss"]) == (3, 2)
    assert_names(refusal(path, weights=weights_file({"twin": [np.ones(1)]})), "'twin'", "same name")


def test_a_name_in_both_phases_is_one_parameter_whatever_its_tops():
    twins = [layer("Scale", f"include {{ phase: {p} }}", tops=p.lower(), name="twin") for p in ("TRAIN", "TEST")]
    net = translated(net_file(data("x", 1, 1), *twins), weights=weights_file({"twin": [np.full(1, 3)]}))
    assert list(net.params) == ["twin/scale"]
    assert net.gradients([[[1]]], [[[1]]], training=True)[0][0] == 3


def test_blobs_in_the_text_serve_with_a_warning_where_the_weights_lack_them():
    path = net_file(data("x", 1, 1), layer("Scale", "blobs { shape { dim: 1 } data: 3 }"))
    assert translated(path).predict([[2]]) == 6
    (warning,) = translate(path, weights=weights_file({"x": []}), target="python").warnings
    assert_names(warning, "no weights for 'y'", "text")


def test_the_probabilities_for_a_loss_do_not_overwrite_a_blob_of_their_name():
    loss = layer("SoftmaxWithLoss", "", "x label", "loss")
    net = translated(net_file(data("x", 1, 2), data("label", 1), scaling_layer(2, "", "x_prob"), loss))
    assert [y.tolist() for y in net.predict([[3, 3]])] == [[[6, 6]], [[0.5, 0.5]]]


@pytest.mark.parametrize(
    ("shapes", "sample"),
    [(["2 6 -1"], (6, 15)), (["-1 90"], (90,)), (["-1 30", "2 -1 5"], (18, 5)), (["6 30", "2 90"], (90,))],
)
def test_a_reshape_to_the_declared_batch_means_any_batch(shapes, sample):
    dims = [" ".join(f"dim: {size}" for size in shape.split()) for shape in shapes]
    text = [layer("Reshape", f"reshape_param {{ shape {{ {d} }} }}", f"x{i}", f"x{i + 1}") for i, d in enumerate(dims)]
    x = normal((7, 3, 5, 6))
    assert_close(translated(net_file(data("x0", *X.shape), *text)).predict(x), x.reshape(7, *sample), 0)


def test_other_sizes_run_where_the_net_allows():
    path = net_file(data("x", *X.shape), BODY)
    weights = weights_file(BLOBS)
    x = normal((1, 3, 9, 4))
    without_inner_product = net_file(data("x", *x.shape), BODY.rpartition("layer")[0], path="o.prototxt")
    (want,) = opencv(without_inner_product, weights, {"x": x}, ["relu"])
    assert_close(translated(path, weights=weights, outputs=["c"]).predict(x), want)
    with pytest.raises(ValueError, match=r"declared as \(N, 3, 5, 6\)"):
        translated(path).predict(x)


@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        (layer("TanH", tops="t") + layer("Eltwise", "", "t x", "t", "sum"), "sum"),
        (layer("Flatten", tops="f") + layer("ReLU", "", "f", "f", "relu") + layer("TanH"), "relu"),
        (layer("TanH") + layer("Flatten", tops="f") + layer("ReLU", "", "f", "f", "relu"), None),
        (BODY, None),
    ],
)
def test_in_place_work_that_caffe_gets_wrong_is_named(text, culprit):
    warnings = translate(net_file(data("x", *X.shape), text)).warnings
    assert [warning.split("'")[1] for warning in warnings] == ([culprit] if culprit else [])


@pytest.mark.parametrize(
    ("filler", "mean", "deviation"),
    [
        ("", 0, 0),
        ("value: 0.5", 0.5, 0),
        ('type: "uniform" min: -1 max: 3', 1, 4 / 12**0.5),
        ('type: "gaussian" mean: 1 std: 2', 1, 2),
        ('type: "gaussian" sparse: 25', 0, 0.5),
        ('type: "xavier"', 0, (1 / 400) ** 0.5),
        ('type: "xavier" variance_norm: FAN_OUT', 0, (1 / 100) ** 0.5),
        ('type: "msra" variance_norm: AVERAGE', 0, (2 / 250) ** 0.5),
        ('type: "positive_unitball"', 1 / 400, 1 / 400 / 3**0.5),
    ],
)
def test_fillers(filler, mean, deviation):
    text = layer("InnerProduct", f"inner_product_param {{ num_output: 100 weight_filler {{ {filler} }} }}")
    kernel = translated(net_file(data("x", 1, 400), text)).params["y/kernel"]
    assert [kernel.mean(), kernel.std()] == pytest.approx([mean, deviation], abs=0.02 * deviation)


def test_bilinear_filler():
    text = layer(
        "Deconvolution", 'convolution_param { num_output: 1 kernel_size: 4 weight_filler { type: "bilinear" } }'
    )
    tent = [0.25, 0.75, 0.75, 0.25]
    assert_close(translated(net_file(data("x", 1, 1, 2, 2), text)).params["y/kernel"][0, 0], np.outer(tent, tent), 0)


@pytest.mark.parametrize("schema", ["caffe", "tensorflow"])
def test_the_descriptor_is_compiled_from_the_schema(schema):
    proto = Path(__file__).parents[2] / "proto"
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{proto}", "--descriptor_set_out=fresh", f"{schema}.proto"]
    subprocess.run(command, check=True)
    assert Path("fresh").read_bytes() == (proto / f"{schema}.desc").read_bytes(), "run `make proto`"
