"""A Crop without crop_param. The oracle is what alignment is for: a dot must come out centred where it went in."""

import numpy as np
import pytest
from click.testing import CliRunner

import nnlib
from tests.support.caffe_oracle import assert_differentiates, data, layer, net_file
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.fork_nets import HED, ONES, conv, deconv, pool
from tests.support.verifying import verified
from translator import translate
from translator.cli import caffe2dml

X = HED[0]
CROP = HED[-1]
PADDED = conv("kernel_size: 3 pad: 5", "x", "up")
FCN = [
    conv("kernel_size: 1 pad: 8", "x", "a"),
    pool("kernel_size: 2 stride: 2", "a", "b"),
    conv("kernel_size: 3", "b", "c"),
    deconv("kernel_size: 3", "c", "d"),
    conv("kernel_size: 1 pad: 2", "b", "skip"),
    layer("Crop", "", "skip d", "e"),
    layer("Eltwise", "", "e d", "f"),
    deconv("kernel_size: 4 stride: 2", "f", "up"),
]
ALIGNED = {
    "HED": (HED[1:-1], (5, 5)),
    "a Crop on the way": (FCN, (9, 9)),
    "a stated Crop on the way": (
        [
            conv("kernel_size: 1 pad: 6", "x", "a"),
            conv("kernel_size: 1 pad: 3", "x", "b"),
            layer("Crop", "crop_param { offset: 1 offset: 2 }", "a b", "up"),
        ],
        (5, 4),
    ),
    "axes that differ": ([conv("kernel_h: 3 kernel_w: 5 pad_h: 4 pad_w: 2", "x", "up")], (3, 0)),
    "dilation": ([conv("kernel_size: 3 dilation: 2 pad: 5", "x", "up")], (3, 3)),
    "thirds, and a padded Deconvolution": (
        [conv("kernel_size: 3 stride: 3 pad: 3", "x", "a"), deconv("kernel_size: 9 stride: 3 pad: 1", "a", "up")],
        (5, 5),
    ),
    "layers that keep the grid": (
        [
            conv("kernel_size: 3 pad: 3", "x", "a"),
            layer("Split", "", "a", "b c"),
            layer("Scale", "propagate_down: false", "b", "d"),
            layer("Concat", "", "d c", "e"),
            layer("Dropout", "", "e", "up"),
        ],
        (2, 2),
    ),
}


def centre_of_response(net):
    """The dot covers whole strides, so that subsampling does not move its centre."""
    x = np.zeros((1, 1, 24, 24), "float32")
    x[..., 6:12, 12:18] = 1
    y = net.predict(x)[0, 0]
    return [np.average(axis, weights=y) for axis in np.indices(y.shape)]


@pytest.mark.parametrize(("layers", "offset"), ALIGNED.values(), ids=ALIGNED)
def test_a_dot_stays_where_it_is(layers, offset):
    path = net_file(X, *layers, CROP)
    assert_names(translate(path, summary=True).warnings[-1], "'crop'", "(0, 0)", str(offset), "--align-crops")
    result = translate(path, "out", target="python", align_crops=True)
    assert result.warnings == ()
    assert centre_of_response(nnlib.load(result)) == pytest.approx([8.5, 14.5], abs=1e-4)


def test_without_the_flag_it_cuts_at_0_and_with_it_differentiates():
    assert centre_of_response(translated(net_file(X, PADDED, CROP))) == pytest.approx([12.5, 18.5])
    assert CliRunner().invoke(caffe2dml, [net_file(*HED), "-o", "out", "--force", "--align-crops"]).exit_code == 0
    net = nnlib.load("out")
    assert centre_of_response(net) == pytest.approx([8.5, 14.5])
    assert_differentiates(net, abs(normal((2, 1, 24, 24))))


def test_global_pooling_is_centred():
    path = net_file(data("x", 1, 1, 5, 7), pool("global_pooling: true", "x", "a"), layer("Crop", "", "x a"))
    x = normal((2, 1, 5, 7))
    assert_close(translated(path, align_crops=True).predict(x), x[..., 2:3, 3:4], 0)


def test_the_v1_type_is_the_forks_alone_and_needs_no_flag():
    settings = f"convolution_param {{ num_output: 1 kernel_size: 3 pad: 5 {ONES} }}"
    path = net_file(
        "input: 'x' input_dim: [1, 1, 24, 24]",
        f"layers {{ name: 'up' type: CONVOLUTION bottom: 'x' top: 'up' {settings} }}",
        "layers { name: 'crop' type: CROP bottom: 'up' bottom: 'x' top: 'y' }",
    )
    assert centre_of_response(translated(path)) == pytest.approx([8.5, 14.5])


@pytest.mark.parametrize(
    "layers",
    [
        [conv("kernel_size: 3 pad: 1", "x", "up"), CROP],
        *([PADDED, layer("Crop", f"crop_param {{ {x} }}", "up x")] for x in ("", "axis: 2", "offset: 0", "offset: 1")),
    ],
)
def test_one_reading_needs_no_warning_and_the_flag_changes_nothing(layers):
    path = net_file(X, *layers)
    x = normal((1, 1, 24, 24))
    assert translate(path, summary=True).warnings == ()
    assert_close(translated(path, align_crops=True).predict(x), translated(path).predict(x), 0)


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([conv("kernel_size: 2 pad: 2", "x", "up")], "fraction"),
        ([deconv("kernel_size: 2 stride: 2", "x", "up")], "scale"),
        ([data("up", 1, 1, 30, 30)], "'up' and 'x'"),
        ([conv("kernel_size: 1 pad: 2", "x", "a"), layer("Permute", "", "a", "up")], "'up' and 'x'"),
    ],
)
def test_what_the_fork_refuses_is_bvlcs(layers, words):
    path = net_file(X, *layers, CROP)
    assert translate(path, summary=True).warnings == ()
    assert_names(refusal(path, align_crops=True), "'crop'", words, "crop_param")


def test_a_crop_that_only_training_has_and_the_forks_loss_are_named():
    train = "include { phase: TRAIN }"
    side = layer("Crop", train, "up x", "y", "crop"), layer("SigmoidCrossEntropyLoss", train, "y label", "loss")
    path = net_file(X, data("label", 1, 1, 24, 24), PADDED, layer("Sigmoid", "", "up", "edges"), *side)
    crop, loss = translate(path, summary=True).warnings
    assert_names(crop, "'crop'", "(4, 4)")
    assert_names(loss, "'loss'", "HED")


def test_verify_runs_the_aligned_crops_and_says_whose_offsets_they_are():
    """HED gives all its Crops one name."""
    path = net_file(*HED, layer("Crop", "", "a x", "side", "crop"))
    assert_names(verified(path, align_crops=True), "offsets from nn2dml")
