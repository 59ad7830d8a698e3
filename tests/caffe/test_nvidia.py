"""The files of NVIDIA's fork, and those that OpenCV writes."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import nnlib
from tests.support.caffe_oracle import assert_differentiates, data, layer, net_file, opencv, random_blobs, weights_file
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from translator import translate
from translator.caffe.files import schema

IMAGE = data("x", 2, 2, 4, 5)
X = normal((2, 2, 4, 5))
CONV = layer("Convolution", "convolution_param { num_output: 3 kernel_size: 3 }")
MEAN, VARIANCE, SCALE, BIAS = np.array([[1, -2], [4, 9], [3, -1], [5, 7]], "float32")
ONE = np.ones(1, "float32")


def batch_norm(settings="scale_bias: true", others=""):
    return layer("BatchNorm", f"batch_norm_param {{ {settings} }} {others}")


def raw_weights(blobs, kind, dtype, cut=0):
    net = schema.new_message("NetParameter")
    entry = net.layer.add(name="y")
    for array in blobs:
        entry.blobs.add(raw_data_type=kind, raw_data=array.astype(dtype).tobytes()[cut:]).shape.dim[:] = array.shape
    Path("raw.caffemodel").write_bytes(net.SerializeToString())
    return "raw.caffemodel"


@pytest.mark.parametrize(("kind", "dtype"), [("FLOAT16", "<f2"), ("FLOAT", "<f4"), ("DOUBLE", "<f8")])
def test_raw_data(kind, dtype):
    path = net_file(IMAGE, CONV)
    blobs = [blob.astype(dtype) for blob in random_blobs(path)["y"]]
    net = translated(path, weights=raw_weights(blobs, kind, dtype))
    assert_close(net.predict(X), opencv(path, weights_file({"y": blobs}), {"x": X}, ["y"])[0])


def test_a_file_that_opencv_has_shrunk():
    path = net_file(IMAGE, CONV)
    net = schema.new_message("NetParameter")
    net.ParseFromString(Path(weights_file(random_blobs(path))).read_bytes())
    net.layer[0].type = "Convolution"
    Path("whole.caffemodel").write_bytes(net.SerializeToString())
    cv2.dnn.shrinkCaffeModel("whole.caffemodel", "half.caffemodel")
    assert Path("half.caffemodel").stat().st_size < Path("whole.caffemodel").stat().st_size
    (want,) = opencv(path, "half.caffemodel", {"x": X}, ["y"])
    assert_close(translated(path, weights="half.caffemodel").predict(X), want)


@pytest.mark.parametrize(
    ("kind", "cut", "words"), [("INT", 0, "bytes of INT"), ("FLOAT", 1, "215 bytes"), ("FLOAT", 4, "holds 53")]
)
def test_raw_data_that_is_no_blob(kind, cut, words):
    weights = raw_weights([normal((3, 2, 3, 3)), normal(3)], kind, "<f4", cut)
    assert_names(refusal(net_file(IMAGE, CONV), weights=weights), "'y/kernel'", words)


def test_precision_fields_change_nothing():
    weights = weights_file(random_blobs(net_file(IMAGE, CONV)))
    (want,) = opencv("net.prototxt", weights, {"x": X}, ["y"])
    conv = CONV.replace("convolution_param {", "forward_math: FLOAT convolution_param { cudnn_math_override: 1")
    net = translated(net_file("default_forward_type: FLOAT16 global_grad_scale: 9\n", IMAGE, conv), weights=weights)
    assert_close(net.predict(X), want)
    assert "asks for FLOAT16" in Path("out/README.md").read_text()


@pytest.mark.parametrize(
    ("settings", "blobs"),
    [
        ("scale_bias: true", [MEAN, VARIANCE, ONE, SCALE, BIAS]),
        ("scale_bias: true eps: 1e-9 use_global_stats: false", [MEAN, VARIANCE, 0 * ONE, SCALE, BIAS]),
        ("bias_filler { value: 2 } engine: CUDNN", [MEAN, VARIANCE, ONE, SCALE, BIAS]),
        ("", [blob.reshape(1, -1, 1, 1) for blob in (SCALE, BIAS, MEAN, VARIANCE, 9 * ONE)]),
    ],
)
def test_batch_norm_with_its_own_scale(settings, blobs):
    plain = net_file(IMAGE, batch_norm(), path="plain.prototxt")
    (want,) = opencv(plain, weights_file({"y": [MEAN, VARIANCE, ONE, SCALE, BIAS]}), {"x": X}, ["y"])
    result = translate(net_file(IMAGE, batch_norm(settings)), "out", weights=weights_file({"y": blobs}), report=True)
    assert not result.warnings
    net = nnlib.load(result)
    assert_close(net.predict(X), want)
    assert_differentiates(net, X)


def test_batch_norm_trains_its_scale_and_keeps_plain_averages():
    frozen = "param { lr_mult: 0 } " * 5  # which the fork overrides for the scale and the bias
    net = translated(net_file(IMAGE, batch_norm(others=frozen)))
    assert_differentiates(net, X, training=True)
    net.fit(X, X + 1, loss="mse", optimizer="sgd", batch_size=2)
    assert_close(net.params["y/moving_mean"], X.mean((0, 2, 3)))
    assert_close(net.params["y/moving_variance"], X.var((0, 2, 3)) + 1e-5)
    assert net.params["y/bias"].all()
