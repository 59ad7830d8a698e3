"""SSD's PriorBox and DetectionOutput, and Fast R-CNN's ROIPooling, against OpenCV 4."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnlib
from nnlib.command import streaming
from nnlib.engines.cpu.device import Cpu
from tests.support import regions
from tests.support.caffe_oracle import data, layer, net_file, opencv, weights_file
from tests.support.command import printed
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.verifying import unverified, verified
from translator import translate

FOUR = "variance: 0.1 variance: 0.15 variance: 0.2 variance: 0.25"
IMAGE, FEATURES = normal((2, 3, 40, 60)), normal((2, 1, 3, 4))
CELLS, CLASSES = 3 * 4 * 3, 4


def prior_box_net(settings, top="y"):
    declarations = data("image", *IMAGE.shape) + data("features", *FEATURES.shape)
    return declarations + layer("PriorBox", f"prior_box_param {{ {settings} }}", "features image", top)


def predict_here_and_in_opencv(text, **inputs):
    path = net_file(text)
    return translated(path).predict(*inputs.values()), opencv(path, weights_file({"none": []}), inputs, ["y"])[0]


@pytest.mark.parametrize(
    "settings",
    [
        f"min_size: 10 max_size: 25 aspect_ratio: 2 aspect_ratio: 3 flip: true clip: false {FOUR}",
        "min_size: 30 aspect_ratio: 2 flip: false clip: true variance: 0.3 step: 8 offset: 0.25",
        f"min_size: 8 min_size: 20 max_size: 16 max_size: 30 aspect_ratio: 2 aspect_ratio: 0.5 clip: false {FOUR}",
        f"min_size: 10 clip: false step_h: 6 step_w: 9 {FOUR}",
    ],
)
@pytest.mark.parametrize("width", [60, 31], ids=["declared", "resized"])
def test_prior_box(settings, width):
    assert_close(
        *predict_here_and_in_opencv(
            prior_box_net(settings), image=IMAGE[..., :width], features=FEATURES[..., : width // 15]
        )
    )


def test_prior_box_with_a_stated_image_size_and_whole_pixels():
    got = translated(net_file(prior_box_net("min_size: 10.9 img_h: 30 img_w: 80"))).predict(IMAGE, FEATURES)
    assert_close(got[0, :, :4], [[5 / 80, 0, 15 / 80, 10 / 30], [0.1] * 4])


def detection_net(settings, per_box=4):
    text = prior_box_net(f"min_size: 20 aspect_ratio: 2 clip: false {FOUR}", "priors")
    text += data("shifts", 2, CELLS * per_box) + data("scores", 2, CELLS * CLASSES)
    settings = f"detection_output_param {{ num_classes: {CLASSES} {settings} }}"
    return text + layer("DetectionOutput", settings, "shifts scores priors")


def make_inputs(per_box=4):
    scores = np.random.default_rng(0).random((2, CELLS * CLASSES), "float32")
    return {"image": IMAGE, "features": FEATURES, "shifts": normal((2, CELLS * per_box)) / 4, "scores": scores}


@pytest.mark.parametrize(
    ("shared", "background", "keep", "suppression", "rest"),
    [
        ("true", 0, 200, "nms_threshold: 0.45", "code_type: CENTER_SIZE confidence_threshold: 0.3"),
        ("true", 2, 10, "nms_threshold: 0.2 top_k: 12", "code_type: CORNER"),
        ("true", 3, 200, "nms_threshold: 0.3", "code_type: CENTER_SIZE"),
        ("true", 0, 200, "nms_threshold: 0.45", "code_type: CENTER_SIZE confidence_threshold: 0.3 clip: true"),
        ("false", 0, 200, "nms_threshold: 0.3", "code_type: CENTER_SIZE confidence_threshold: 0.5"),
    ],
)
def test_detection_output(shared, background, keep, suppression, rest):
    settings = f"share_location: {shared} background_label_id: {background} keep_top_k: {keep} {rest}"
    per_box = 4 if shared == "true" else 4 * CLASSES
    got, want = predict_here_and_in_opencv(
        detection_net(f"{settings} nms_param {{ {suppression} }}", per_box), **make_inputs(per_box)
    )
    # OpenCV fills up with rows of zeros, and orders a sample's rows by score alone, where SSD goes by class first.
    rows = sorted((row for row in want[0, 0] if row[2] > 0), key=lambda row: (row[0], row[1]))
    assert_close(got, [[rows]])


def detect_on_boxes(settings, boxes, shifts):
    text = data("shifts", 1, shifts.size) + data("scores", 1, len(boxes)) + data("priors", 1, 2, boxes.size)
    settings = f"detection_output_param {{ num_classes: 1 background_label_id: -1 {settings} }}"
    net = translated(net_file(text, layer("DetectionOutput", settings, "shifts scores priors")))
    given = np.reshape([boxes, np.full(boxes.shape, 0.5)], (1, 2, -1))
    return net.predict(shifts.reshape(1, -1), [np.linspace(1, 0.5, len(boxes))], given)[0, 0, :, 3:]


@pytest.mark.parametrize(
    ("settings", "box"),
    [("code_type: CORNER_SIZE", [0.2, 0.4, 0.3, 1]), ("variance_encoded_in_target: true", [1, 1, -0.1, 1.3])],
)
def test_codings_that_opencv_lacks(settings, box):
    assert_close(detect_on_boxes(settings, np.array([[0, 0, 0.4, 0.8]]), np.array([1, 1, -0.5, 0.5])), [box])


@pytest.mark.parametrize(("eta", "kept"), [(1, [0, 1, 2]), (0.7, [0, 2])])
def test_eta_lowers_the_overlap_allowed_until_it_is_below_a_half(eta, kept):
    boxes = np.array([[0, 0, 1, 1], [0, 0, 1, 0.6], [0, 0.6, 1, 1]])
    assert_close(detect_on_boxes(f"nms_param {{ nms_threshold: 0.7 eta: {eta} }}", boxes, 0 * boxes), boxes[kept])


def test_without_detections_each_sample_gets_a_row_of_minus_ones():
    got = translated(net_file(detection_net("confidence_threshold: 2"))).predict(*make_inputs().values())
    assert got.tolist() == [[[[0, *[-1] * 6], [1, *[-1] * 6]]]]


def test_a_net_that_leaves_its_defaults_unsaid_verifies():
    text = detection_net("confidence_threshold: 0.5").replace("clip: false", "")
    assert "Verified" in verified(net_file(text))


def test_verifying_says_when_nothing_is_detected():
    assert "holds no detection" in unverified(net_file(detection_net("confidence_threshold: 99")))


def test_all_of_save_output_param_is_read_and_nothing_is_saved():
    resize = "resize_param { prob: 1 resize_mode: WARP height: 3 width: 3 interp_mode: LINEAR height_scale: 3 }"
    saving = f"save_output_param {{ output_directory: 'saved' output_format: 'VOC' num_test_image: 2 {resize} }}"
    got, want = (translated(net_file(detection_net(text)), name) for text, name in [(saving, "a"), ("", "b")])
    np.testing.assert_array_equal(got.predict(*make_inputs().values()), want.predict(*make_inputs().values()))
    assert not Path("saved").exists()


def test_refinedet_moves_and_filters_its_priors_first():
    sizes = {"shifts": 8, "scores": 4, "arm_scores": 4, "arm_shifts": 8}
    text = "".join(data(name, 1, size) for name, size in sizes.items()) + data("priors", 1, 2, 8)
    thresholds = "confidence_threshold: 0.1 objectness_score: 0.2"
    settings = f"detection_output_param {{ num_classes: 2 code_type: CENTER_SIZE {thresholds} }}"
    net = translated(net_file(text, layer("DetectionOutput", settings, "shifts scores priors arm_scores arm_shifts")))
    priors = [[[0.1, 0.1, 0.3, 0.3, 0.6, 0.6, 0.9, 0.9], [0.5] * 8]]
    doubling = [[0, 0, 2 * np.log(2), 0] * 2]
    got = net.predict([[1, 1, 0, 0] * 2], [[0.3, 0.7, 0.1, 0.9]], [[0.7, 0.3, 0.9, 0.1]], doubling, priors)
    assert_close(got, [[[[0, 1, 0.7, 0.2, 0.2, 0.6, 0.4]]]])


@pytest.mark.parametrize("empty", [[], [0, 3], [0, 1, 2, 3]], ids=str)
def test_a_split_batch_gives_the_detections_of_the_whole(empty, monkeypatch):
    path = net_file(detection_net("confidence_threshold: 0.9"), layer("TanH", "", "shifts", "z"))
    net = translated(path)
    arrays = [np.concatenate([x, x[::-1]]) for x in make_inputs().values()]
    arrays[-1][empty] = 0
    want = net.predict(*arrays)

    batches = []
    detect = nnlib.detect
    monkeypatch.setattr(
        nnlib, "detect", lambda x, *rest, **options: batches.append(len(x)) or detect(x, *rest, **options)
    )
    monkeypatch.setattr(Cpu, "batch_size", lambda *_: 1)
    monkeypatch.setattr(streaming, "batch_size", lambda *_: 2)
    np.testing.assert_equal(net.predict(*arrays), want)
    assert batches == [1] * 4

    np.savez("x.npz", **dict(zip(net.inputs, arrays, strict=True)))
    printed("x.npz", "-o", "y.npz")
    np.testing.assert_equal(dict(np.load("y.npz")), dict(zip(net.outputs, want, strict=True)))

    manifest = json.loads(Path("out/model.json").read_text())
    del manifest["detections"]  # as in the folders of earlier releases
    Path("out/model.json").write_text(json.dumps(manifest))
    np.testing.assert_equal(nnlib.load("out").predict(*arrays), want)
    assert batches[-1] == 4


def test_the_priors_of_a_training_net_do_not_keep_its_batch_together(monkeypatch):
    net = translated(net_file(detection_net("")), outputs=["shifts", "priors"])
    arrays = {name: x for name, x in make_inputs().items() if name in net.inputs}
    want = net.predict(*arrays.values())
    calls = []
    prior_boxes = nnlib.prior_boxes
    monkeypatch.setattr(nnlib, "prior_boxes", lambda *xs, **options: calls.append(1) or prior_boxes(*xs, **options))
    monkeypatch.setattr(Cpu, "batch_size", lambda *_: 1)
    monkeypatch.setattr(streaming, "batch_size", lambda *_: 1)
    np.testing.assert_equal(net.predict(*arrays.values()), want)
    assert len(calls) == 2

    np.savez("x.npz", **arrays)
    printed("x.npz", "-o", "y.npz")
    np.testing.assert_equal(dict(np.load("y.npz")), dict(zip(net.outputs, want, strict=True)))


def test_detections_have_no_gradient_no_dml_and_no_reader():
    path = net_file(detection_net(""))
    arrays = list(make_inputs().values())
    assert_names(translate(path, "all").summary, "No DML", "'priors' (prior_boxes)", "'y' (detect)")
    net = translated(path)
    with pytest.raises(ValueError, match=r"\(DetectionOutput\) has no gradient"):
        net.gradients(arrays, [net.predict(*arrays)])
    assert_names(refusal(net_file(detection_net(""), layer("Flatten", "", "y", "z"))), "'z'", "detections")


@pytest.mark.parametrize(("height", "width", "scale"), [(7, 7, 0.0625), (6, 6, 0.0625), (1, 3, 1), (14, 5, 0.3)])
def test_roi_pooling(height, width, scale):
    x = regions.FEATURES
    rois = regions.random_rois(300, scale)
    got, want = predict_here_and_in_opencv(Path(regions.roi_net(height, width, scale, 300)).read_text(), x=x, rois=rois)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(("roi", "words"), [([2, 0, 0, 1, 1], "image is 2"), ([0, 0, np.nan, 1, 1], "not finite")])
def test_a_region_that_caffe_would_stop_at_is_refused(roi, words):
    with pytest.raises(ValueError, match=words):
        translated(regions.roi_net(2, 2, 1)).predict(regions.FEATURES, [roi])


def test_fit_does_not_part_regions_from_their_images():
    net = net_file(
        Path(regions.roi_net(1, 1, 1)).read_text(),
        layer("InnerProduct", "inner_product_param { num_output: 2 }", "y", "z"),
    )
    arguments = [regions.FEATURES, np.float32([[0, 0, 0, 5, 5], [1, 2, 2, 9, 9]])], normal((2, 2))
    settings = {"loss": "mse", "optimizer": "sgd", "shuffle": False}
    with pytest.raises(ValueError, match="name their images"):
        translated(net).fit(*arguments, **settings)
    translated(net).fit(*arguments, ignore=["y/regions"], **settings)


def test_a_python_data_layer_gets_advice_and_no_stub():
    loader = layer("Python", "python_param { module: 'roi_data_layer' layer: 'RoIDataLayer' }", "", "x rois")
    message = refusal(net_file(loader, layer("ROIPooling", "roi_pooling_param { pooled_h: 1 pooled_w: 1 }", "x rois")))
    assert "--input-shape x=" in message
    assert "@plugin" not in message
