"""What OpenCV is given, and what it is known to get wrong."""

from pathlib import Path

import numpy as np
import pytest

import nnlib
from tests.support.caffe_oracle import data, layer, net_file, random_blobs, v0, weights_file
from tests.support.compare import assert_names
from tests.support.verifying import plant, unverified, verified
from translator.caffe.files.caffemodel import ProtoBlob

pytestmark = pytest.mark.usefixtures("started")
X = data("x", 6, 4, 5, 5)
DENSE = "inner_product_param { num_output: 100 weight_filler { type: 'xavier' } %s }"
FROM_A_DATABASE = "data_param { source: 'absent' batch_size: 64 } transform_param { crop_size: 4 force_color: true }"
NETS = {
    "in place": [
        X,
        layer("Convolution", "convolution_param { num_output: 2 kernel_size: 3 }"),
        layer("ReLU", "", "y", "y", "r"),
    ],
    "a later top, overwritten": [
        X,
        layer("Slice", "slice_param { slice_dim: 0 }", "x", "a b"),
        layer("TanH", "", "b", "b", "t"),
        layer("Eltwise", "", "a b"),
    ],
    "convolutions not named as their tops": [
        X,
        layer("Convolution", "convolution_param { num_output: 4 kernel_size: 1 }", "x", "a", "b"),
        layer("Convolution", "convolution_param { num_output: 2 kernel_size: 3 }", "a x", "b c", "a"),
        layer("Eltwise", "", "b c"),
    ],
    "the default alpha": [X, layer("LRN")],
    **{
        rounding: [X, layer("Pooling", f"pooling_param {{ pool: AVE kernel_size: 2 stride: 2 {rounding} }}")]
        for rounding in ("round_mode: FLOOR", "round_mode: CEIL", "ceil_mode: false")
    },
    "a stated batch": [X, layer("Reshape", "reshape_param { shape { dim: 6 dim: 10 dim: -1 } }")],
    "training": [
        layer("Data", FROM_A_DATABASE, "", "x label"),
        layer("InnerProduct", DENSE % ""),
        layer("SoftmaxWithLoss", "", "y label", "loss"),
    ],
    "SystemML's": [
        X,
        layer("TanH", name="first"),
        layer("Upsample", "upsample_param { size_h = 2 size_w = 3 }", "first", "z"),
    ],
    "V0": [
        'input: "x" input_dim: 1 input_dim: 2 input_dim: 4 input_dim: 4 ',
        v0("conv", "num_output: 2 kernelsize: 3"),
    ],
}


@pytest.mark.parametrize("name", NETS)
def test_nets_verify(name):
    path = net_file(*NETS[name])
    assert "Verified: " in verified(path, weights=weights_file(random_blobs(path) or {"none": []}))
    assert max(nnlib.load("out").check().values()) < 1e-5


def test_filled_weights_are_handed_over():
    assert "got the weights from nn2dml" in verified(net_file(X, layer("InnerProduct", DENSE % "")))


def test_a_misread_weights_file_is_found(monkeypatch):
    path = net_file(X, layer("InnerProduct", DENSE % ""))
    weights = weights_file(random_blobs(path))
    read = ProtoBlob.read
    monkeypatch.setattr(ProtoBlob, "read", lambda blob: read(blob)[::-1])
    assert "first layer that differs" in unverified(path, weights=weights)


@pytest.mark.parametrize(
    ("misread", "words"),
    [
        (layer("LRN", "lrn_param { k: 2 }"), "ignores LRN's k"),
        (layer("MVN", "mvn_param { eps: 0.5 }"), "another formula"),
        (layer("InnerProduct", DENSE % "transpose: true"), "transpose"),
        (layer("Scale", "scale_param { axis: 0 bias_term: true bias_filler { value: 2 } }", "x x"), "second bottom"),
    ],
)
def test_opencvs_own_faults_are_named(misread, words):
    verdict = unverified(net_file(X, misread, layer("TanH", "", "y", "z")))
    assert_names(verdict, "1 layer cannot be judged", words, "'y'")


def test_an_excuse_hides_no_other_fault(monkeypatch):
    plant(monkeypatch, "tanh")
    verdict = unverified(net_file(X, layer("LRN", "lrn_param { k: 2 }"), layer("TanH", "", "y", "z")))
    assert_names(verdict, "the first layer that differs", "'z'")


def test_a_layer_that_opencv_lacks_is_named():
    assert_names(unverified(net_file(X, layer("Threshold"))), "nothing was compared", "Threshold", "--outputs")


def test_outputs_that_show_nothing_do_not_pass():
    unfilled = layer("InnerProduct", "inner_product_param { num_output: 100 }")
    assert "holds only zeros" in unverified(net_file(X, unfilled))
    squashed = [X, unfilled, layer("Sigmoid", "", "y", "s"), layer("Softmax", "", "s", "z")]
    assert_names(unverified(net_file(*squashed)), "no input reaches the output 'z'", "'y' gives only zeros")
    around = layer("InnerProduct", DENSE % "", "x", "a") + layer("Eltwise", "", "z a", "sum")
    assert "Verified: " in verified(net_file(*squashed, around))


def test_a_difference_behind_an_overflow_is_put_down_to_it():
    huge = layer("Power", "power_param { power: 3 scale: 1e30 }", tops="huge")
    verdict = unverified(net_file(X, huge, layer("ReLU", "", "huge")))
    assert_names(verdict, "is 'y' (ReLU)", "infinity or NaN at 'huge'")


@pytest.mark.parametrize("spoil", [lambda y: y * np.nan, lambda y: y[..., ::-1], lambda y: y + 1e-3])
def test_kinds_of_wrong_result(spoil, monkeypatch):
    plant(monkeypatch, "tanh", spoil)
    assert "is 'y' (TanH)" in unverified(net_file(X, layer("TanH"), layer("Sigmoid", "", "y", "z")))


def test_a_python_layer_never_reaches_an_oracle(started):
    path = net_file(X, layer("TanH"), layer("Python", "python_param { module: 'theirs' layer: 'Twice' }", "y", "z"))
    Path("mine.py").write_text("from translator import plugin\n@plugin('z')\ndef twice(layer, x):\n    return x * 2\n")
    assert_names(unverified(path, plugins="mine.py"), "'z'", "never given")
    assert started == []
    assert "Verified: 1 layer" in verified(path, outputs=["y"])


def test_a_training_net_of_the_forks_verifies():
    conv = "forward_type: FLOAT16 engine: 'MKLDNN' convolution_param { num_output: 2 kernel_size: 1 engine: MKLDNN }"
    path = net_file(
        layer("DenseImageData", "dense_image_data_param { new_height: 4 new_width: 5 }", "", "x label"),
        layer("Convolution", conv),
        layer("BatchNorm", "batch_norm_param { scale_bias: true }", "y", "z"),
        layer("DiceLoss", "", "z label", "loss"),
    )
    ones = np.ones(2, "float32")
    weights = weights_file({"y": random_blobs(path)["y"], "z": [ones, 2 * ones, [0], 3 * ones, ones]})
    assert "OpenCV" in verified(path, weights=weights)
