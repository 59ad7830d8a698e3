"""Two-stage detectors and Darknet's layers, against OpenCV 4 or plain loops."""

import numpy as np
import pytest

import nnlib
from tests.support import detectors, regions
from tests.support.caffe_oracle import assert_matches, data, layer, net_file, opencv, weights_file
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.verifying import plant, unverified, verified
from translator import translate

RPN = data("scores", 1, 12, 4, 5) + data("shifts", 1, 24, 4, 5) + data("im_info", 1, 3)
ANCHORS = "ratio: 0.5 ratio: 1 ratio: 2 scale: 1 scale: 3"
SCORES = np.random.default_rng(0).random((2, 12, 4, 5), "float32")
SHIFTS = normal((2, 24, 4, 5)) / 2
XAVIER = "weight_filler { type: 'xavier' }"
PS_ROI = "psroi_pooling_param { spatial_scale: %s output_dim: 2 group_size: %d }"


def proposal(settings=ANCHORS, tops="rois"):
    return layer("Proposal", f"proposal_param {{ {settings} }}", "scores shifts im_info", tops)


def python_proposal(text=r"'feat_stride': 16 \n'scales': !!python/tuple [1, 3]", module="rpn", tops="rois"):
    settings = f'python_param {{ module: "{module}.proposal_layer" layer: "ProposalLayer" param_str: "{text}" }}'
    return layer("Python", settings, "scores shifts im_info", tops)


@pytest.mark.parametrize(("bins", "scale"), [(7, 0.0625), (3, 0.3), (1, 1)])
def test_position_sensitive_pooling(bins, scale):
    inputs = {"x": normal((2, 2 * bins**2, 38, 63)), "rois": regions.random_rois(100, scale)}
    path = net_file(regions.region_layer("PSROIPooling", PS_ROI % (scale, bins), inputs["x"], 100))
    assert_close(translated(path).predict(*inputs.values()), opencv(path, weights_file({"n": []}), inputs, ["y"])[0])


@pytest.mark.parametrize(("kind", "ratio"), [("ROIAlign", 2), ("RoIAlign", -1), ("ROIAlign", 0)])
def test_roi_align(kind, ratio):
    x = regions.FEATURES[:, :2]
    rois = regions.random_rois(12, 0.25)
    stated = f"sampling_ratio: {ratio}" if ratio else ""
    settings = f"roi_align_param {{ pooled_h: 3 pooled_w: 4 spatial_scale: 0.25 {stated} }}"
    folder = translate(net_file(regions.region_layer(kind, settings, x)), "out")
    assert_close(nnlib.load(folder).predict(x, rois), detectors.roi_align(x, rois, 3, 4, 0.25, ratio))
    assert any("Detectron" in warning for warning in folder.warnings) == (not stated)


def test_float32_decides_whether_a_sample_on_the_edge_counts():
    x = normal((1, 1, 38, 63))
    rois = np.float32([[0, 680, 368, 1480, 752]])
    assert_close(
        nnlib.roi_align(x, rois, height=7, width=6, scale=0.0625), detectors.roi_align(x, rois, 7, 6, 0.0625, 0)
    )


@pytest.mark.parametrize(
    "settings", ["", "pre_nms_topn: 40 nms_thresh: 0.3", "post_nms_topn: 7 base_size: 9 feat_stride: 12"]
)
def test_proposal_against_opencv(settings):
    path = net_file(RPN, proposal(f"{ANCHORS} min_size: 0 {settings}"))
    inputs = {"scores": SCORES[:1], "shifts": SHIFTS[:1], "im_info": np.float32([[60, 75, 1]])}
    want = opencv(path, weights_file({"n": []}), inputs, ["rois"])[0]
    assert_close(translated(path).predict(*inputs.values()), want[want.any(axis=1)])


@pytest.mark.parametrize(("make", "keep_small"), [(proposal, True), (python_proposal, False)])
def test_proposals_of_each_image_follow_its_size_and_scale(make, keep_small):
    info = np.float32([[60, 75, 1], [50, 80, 1.6]])
    rois, scores = translated(net_file(RPN, make(tops="rois scored"))).predict(SCORES, SHIFTS, info)
    want = [detectors.proposals(*image, (1, 3), keep_small) for image in zip(SCORES, SHIFTS, info, strict=True)]
    assert rois[:, 0].tolist() == [0] * len(want[0]) + [1] * len(want[1])
    assert_close(rois[:, 1:], np.vstack(want)[:, :4])
    assert_close(scores.ravel(), np.vstack(want)[:, 4])


def test_the_summary_states_the_assumed_config():
    summary = " ".join(translate(net_file(RPN, python_proposal()), "out").summary.split())
    assert_names(summary, "RPN_POST_NMS_TOP_N 300", "RPN_MIN_SIZE 16", "[1.0, 3.0]", "No DML", "(propose_regions)")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (RPN + python_proposal("'feat_stride': !!python/object/apply:os.mkdir [16]"), "not a mapping"),
        (RPN + python_proposal("[" * 900), "not a mapping"),
        (RPN + python_proposal("'scales': [1, 3]"), "feat_stride"),
        (RPN + python_proposal("{'feat_stride': 16, 'base': 8}"), "['base']"),
        (RPN + python_proposal("'feat_stride': 16"), "9 anchors"),
        (RPN + python_proposal(module="SSH.layers"), "never run"),
        (RPN + proposal("ratio: 1"), "scale []"),
        (regions.region_layer("PSROIPooling", PS_ROI % (1, 3)), "18 channels"),
        (regions.region_layer("ROIAlign", "roi_pooling_param { pad_ratio: 0 }"), "pad_ratio"),
        (regions.region_layer("ROIAlign", "roi_pooling_param { pooled_h: 2 pooled_w: 2 }"), "Cascade R-CNN"),
        (data("x", 1, 4, 3, 4) + layer("Reorg", "reorg_param { stride: 2 }"), "(4, 3, 4)"),
        (data("x", 1, 4, 3, 4) + layer("Upsample", "upsample_param { scale: 1.5 }"), "whole number"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_refusals(text, words):
    assert words in refusal(net_file(text))


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ([[0, 0, 0]], "height, width and scale"),
        ([[60, 75, -1]], "height, width and scale"),
        ([[60, 75, 99]], "no proposed"),
        ([[60, 75, 1]] * 2, "a row for each"),
    ],
)
def test_a_wrong_im_info_is_named(info, words):
    with pytest.raises(ValueError, match=words):
        translated(net_file(RPN, python_proposal())).predict(SCORES[:1], SHIFTS[:1], info)


def two_stage_net(proposing):
    def conv(outputs, top):
        settings = f"convolution_param {{ num_output: {outputs} kernel_size: 16 stride: 16 {XAVIER} }}"
        return layer("Convolution", settings, "image", top)

    return net_file(
        data("image", 1, 1, 64, 80) + data("im_info", 1, 3),
        conv(12, "logits") + layer("Sigmoid", "", "logits", "scores") + conv(24, "shifts") + conv(8, "maps"),
        proposing,
        layer("PSROIPooling", PS_ROI % (0.0625, 2), "maps rois", "pooled"),
        layer("Reshape", "reshape_param { shape { dim: -1 dim: 8 } }", "pooled"),
    )


@pytest.mark.parametrize("make", [proposal, python_proposal])
def test_a_two_stage_net_verifies(make):
    assert "Verified" in verified(two_stage_net(make()))


def test_neighbours_that_change_places_pass_verify_and_check(monkeypatch):
    path = two_stage_net(proposal())
    verified(path)
    x = [normal((1, 1, 64, 80)), np.float32([[64, 80, 1]])]
    y = nnlib.load("out").predict(*x)
    np.savez("x.npz", image=x[0], im_info=x[1])
    np.save("near.npy", y[[0, 2, 1, *range(3, len(y))]])
    np.save("far.npy", y[::-1])
    assert "differs" in unverified(path, verify_input="x.npz", verify_output="far.npy")
    assert "Verified" in verified(path, verify_input="x.npz", verify_output="near.npy")

    plant(monkeypatch, "propose_regions", lambda ys: [y[[1, 0, *range(2, len(y))]] for y in ys])
    assert nnlib.load("out").check()["y"] < 1e-6
    plant(monkeypatch, "propose_regions", lambda ys: [y[::-1] for y in ys])
    with pytest.raises(ValueError, match="differs"):
        nnlib.load("out").check()


def test_the_shapes_of_im_info_and_of_regions_need_not_be_given():
    loader = layer("Python", "python_param { module: 'loader' layer: 'Loader' }", "", "x im_info boxes")
    pooling = layer("PSROIPooling", PS_ROI % (1, 2), "x boxes")
    path = net_file(loader, data("scores", 1, 12, 4, 5), data("shifts", 1, 24, 4, 5), proposal(), pooling)
    summary = " ".join(translate(path, "out", input_shape={"x": (8, 4, 5)}).summary.split())
    assert_names(summary, "im_info (N, 3)", "boxes (N, 5)")


def test_gradients_pass_through_the_features_but_not_the_proposals():
    net = translated(two_stage_net(python_proposal()))
    inputs = [normal((1, 1, 64, 80)), np.float32([[64, 80, 1]])]
    y = net.predict(*inputs)
    _, grads = net.gradients(inputs, [normal(y.shape)])
    assert_close((grads["maps/kernel"] * net.params["maps/kernel"]).sum(), (y * normal(y.shape)).sum())
    assert not any(grads[name].any() for name in grads if not name.startswith("maps/"))


def test_dropout_without_scale_train():
    net = assert_matches(data("x", 2, 50), layer("Dropout", "dropout_param { dropout_ratio: 0.3 scale_train: false }"))
    ones = np.ones((2, 50), "float32")
    (dx,), _ = net.gradients([ones], [ones], training=True)
    assert_close(np.unique(dx), [0, 1])


def test_darknets_upsample():
    x = normal((2, 3, 4, 5))
    net = translated(net_file(data("x", *x.shape), layer("Upsample", "upsample_param { scale: 3 }")))
    np.testing.assert_array_equal(net.predict(x), x.repeat(3, axis=2).repeat(3, axis=3))


@pytest.mark.parametrize(("stride", "reverse", "shape"), [(3, False, (162, 2, 4)), (3, True, (2, 18, 36))])
def test_reorg(stride, reverse, shape):
    x = normal((2, 18, 6, 12))
    settings = f"reorg_param {{ stride: {stride} reverse: {reverse} }}"
    got = translated(net_file(data("x", *x.shape), layer("Reorg", settings))).predict(x)
    np.testing.assert_array_equal(got, detectors.reorg(x, stride, reverse).reshape(2, *shape))


@pytest.mark.parametrize("settings", ["reorg_param { stride: 2 }", ""])
def test_reorg_against_opencv(settings):
    assert_matches(data("x", 2, 8, 4, 6), layer("Reorg", settings))
