"""Where a fork, or a data layer's augmentation, gives a net another meaning."""

import numpy as np
import pytest

import nnlib
from tests.support.caffe_oracle import (
    data,
    hdf5_weights,
    layer,
    mean_file,
    net_file,
    opencv,
    random_blobs,
    v0,
    weights_file,
)
from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.fork_nets import SEGNET, segnet_gradient
from translator import translate

MEAN, VARIANCE, ZEROS = np.array([1, -2], "float32"), np.array([4, 9], "float32"), np.zeros(2, "float32")
NORMALISED = data("x", 1, 2), layer("BatchNorm", name="bn")


@pytest.mark.parametrize("write", [weights_file, hdf5_weights])
def test_nvidias_batch_norm_is_named_and_the_advice_gives_its_numbers(write):
    result = translate(net_file(*NORMALISED), weights=write({"bn": [MEAN, VARIANCE, ZEROS[:1]]}), target="python")
    (warning,) = result.warnings
    assert_names(warning, "'bn'", "NVIDIA", "net.params['bn/count'] = [1]")
    net = nnlib.load(result)
    x = normal((3, 2))
    assert_close(net.predict(x), x / np.sqrt(1e-5))
    net.params["bn/count"] = [1]
    assert_close(net.predict(x), (x - MEAN) / np.sqrt(VARIANCE + 1e-5))


@pytest.mark.parametrize(
    ("mean", "variance", "factor", "warns"),
    [(ZEROS, VARIANCE, 0, True), (MEAN, ZEROS, 0, True), (ZEROS, ZEROS, 0, False), (MEAN, VARIANCE, 1, False)],
)
def test_only_statistics_without_a_factor_are_in_doubt(mean, variance, factor, warns):
    weights = weights_file({"bn": [mean, variance, np.array([factor])]})
    assert len(translate(net_file(*NORMALISED), weights=weights, summary=True).warnings) == warns


def test_unpooling_gives_the_gradient_to_every_window_that_names_a_cell():
    image = normal((3, 2, 7, 7))
    dout = normal((3, 2, 7, 7), 1)
    (dx,), _ = translated(net_file(*SEGNET)).gradients([image], [dout])
    assert_close(dx, segnet_gradient(image, dout), 1e-6)


TRAIN, TEST = "include { phase: TRAIN }", "include { phase: TEST }"
CROP, MIRROR = "transform_param { crop_size: 4 }", "transform_param { mirror: true }"
RELU = layer("ReLU")


def data_net(kind, *settings):
    return layer(kind, " ".join(settings), "", "x", "images") + RELU


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (data_net("Data", TRAIN, MIRROR), [("TRAIN", "mirror")]),
        (data_net("Data", TEST, MIRROR), [("TEST", "mirror")]),
        (data_net("Data", CROP), [("TRAIN", "crop_size")]),
        (data_net("Data", TEST, CROP), []),
        (data_net("Data", "phase: TEST", CROP), []),
        (data_net("Data", "transform_param { mirror: false scale: 2 }"), []),
        (data_net("Data", "include { stage: 'other' }", MIRROR).replace(RELU, data_net("Data")), []),
        (data_net("Data", "transform_param { crop_size: 4 mean_file: 'mean.binaryproto' }"), []),
        (data_net("ImageData", CROP, "image_data_param { new_height: 4 new_width: 4 }"), []),
        (data_net("ImageData", CROP, "image_data_param { new_height: 4 new_width: 5 }"), [("TRAIN", "crop_size")]),
        (data_net("MemoryData", TRAIN, MIRROR), [("TRAIN", "mirror")]),
        (data_net("WindowData", CROP), [("TRAIN", "windows")]),
        (data_net("Input", MIRROR), []),
        (
            "layers { name: 'images' type: DATA top: 'x' data_param { mirror: true crop_size: 4 } }"
            "layers { name: 'y' type: RELU bottom: 'x' top: 'y' }",
            [("TRAIN", "mirror", "crop_size"), ("TEST", "mirror")],
        ),
        (
            "layers { layer { name: 'images' type: 'data' mirror: true cropsize: 4 } top: 'x' }" + v0("relu"),
            [("TRAIN", "mirror", "crop_size"), ("TEST", "mirror")],
        ),
    ],
)
def test_augmentation_that_is_left_out_is_named(text, expected):
    mean_file(normal((3, 4, 4)))
    warnings = translate(net_file(text), input_shape=(3, 4, 4), summary=True).warnings
    for warning, words in zip(warnings, expected, strict=True):
        assert_names(warning, "'images'", "not applied", *words)


@pytest.mark.parametrize(("opening", "warns"), [("layer { type: 'Data'", True), ("layers { type: DATA", False)])
def test_a_transform_in_its_old_place_is_named_where_caffe_ignores_it(opening, warns):
    text = f"{opening} name: 'images' top: 'x' data_param {{ scale: 0.5 }} }}"
    warnings = translate(net_file(text), target="python", input_shape=(1, 2, 2), outputs="x").warnings
    assert any("'images' has scale in data_param" in warning for warning in warnings) == warns


def test_bayesian_segnet_drops_in_predict():
    net = translated(net_file(data("x", 1, 400), layer("Dropout", "dropout_param { sample_weights_test: true }")))
    x = np.ones((2, 400), "float32")
    y = net.predict(x)
    assert set(y.ravel()) == {0, 2}
    assert 0.8 < y.mean() < 1.2
    assert (y != net.predict(x)).any()


def weighted_net(settings):
    loss = layer("SoftmaxWithLoss", f"loss_param {{ ignore_label: 3 {settings} }}", "y label", "loss")
    return net_file(data("x", 2, 3, 4, 5), data("label", 2, 1, 4, 5), layer("Bias"), loss)


@pytest.mark.parametrize(("flag", "weights"), [("true", [0.5, 2, 3]), ("false", [1, 1, 1])])
def test_segnets_class_weights(flag, weights):
    x = normal((2, 3, 4, 5))
    labels = np.random.default_rng(0).integers(0, 4, (2, 1, 4, 5))
    probabilities = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    is_label = labels == np.arange(3).reshape(3, 1, 1)
    shares = np.array([*weights, 0])[labels] / (labels != 3).sum()
    net = translated(weighted_net(f"weight_by_label_freqs: {flag} class_weighting: [0.5, 2, 3]"))
    assert net.evaluate(x, labels)["loss"] == pytest.approx(-(shares * is_label * np.log(probabilities)).sum(), 1e-5)
    net.fit(x, labels, optimizer="sgd", learning_rate=1)
    assert_close(net.params["y/bias"], -(shares * (probabilities - is_label)).sum((0, 2, 3)))


@pytest.mark.parametrize(("settings", "words"), [("", "no class_weighting"), ("class_weighting: 1", "1 class weights")])
def test_class_weights_that_do_not_fit_stop_only_training(settings, words):
    net = translated(weighted_net(f"weight_by_label_freqs: true {settings}"))
    with pytest.raises(ValueError, match=words):
        net.fit(normal((2, 3, 4, 5)), np.zeros((2, 1, 4, 5)), optimizer="sgd")


def test_settings_that_only_tune_change_nothing():
    conv = layer("Convolution", "convolution_param { num_output: 2 kernel_size: 2 }")
    weights = weights_file(random_blobs(net_file(data("x", 1, 3, 4, 5), conv)))
    x = normal((2, 3, 4, 5))
    (want,) = opencv("net.prototxt", weights, {"x": x}, ["y"])
    head = "engine: 'MKL2017' eltwise_mem_sharing: true mem_param { optimize_train: true }\n"
    tuned = conv.replace("convolution_param {", "engine: 'MKLDNN' convolution_param { engine: MKL2017")
    assert_close(translated(net_file(head, data("x", 1, 3, 4, 5), tuned), weights=weights).predict(x), want)


def test_the_first_deeplabs_hole_is_a_dilation():
    settings = "convolution_param { num_output: 2 kernel_size: 3 pad: 1 %s: 2 }"
    current = net_file(data("x", 1, 3, 7, 8), layer("Convolution", settings % "dilation"), path="current.prototxt")
    weights = weights_file(random_blobs(current))
    old = f"layers {{ name: 'y' type: CONVOLUTION bottom: 'x' top: 'y' strict_dim: false {settings % 'hole'} }}"
    x = normal((2, 3, 7, 8))
    net = translated(net_file("input: 'x' input_dim: [1, 3, 7, 8]\n", old), weights=weights)
    assert_close(net.predict(x), opencv(current, weights, {"x": x}, ["y"])[0])
