"""Training nets whose data layers and losses are a fork's, or written in Python."""

from pathlib import Path

import pytest

import nnlib
from tests.support.caffe_oracle import data, layer, mean_file, net_file, opencv, random_blobs, weights_file
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from translator import translate

TRAIN, TEST = "include { phase: TRAIN }", "include { phase: TEST }"
CONV = layer("Convolution", "convolution_param { num_output: 2 kernel_size: 1 }")
SSD = "transform_param { force_color: true resize_param { resize_mode: %s height: 4 width: 5 } }"


def source(kind, settings=""):
    return layer(kind, settings, "", "x label", "source")


def python(name):
    return f"python_param {{ module: 'absent' layer: '{name}' }}"


def dense(top, bottom="x"):
    return layer("InnerProduct", "inner_product_param { num_output: 3 }", bottom, top)


@pytest.mark.parametrize("rule", ["", TRAIN, TEST])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [("Python", python("Loader")), ("VideoData", "video_data_param { new_length: 5 modality: FLOW }")],
)
def test_it_predicts_as_its_deploy_net(kind, settings, rule):
    deploy = net_file(data("x", 1, 3, 4, 5), CONV, path="deploy.prototxt")
    weights = weights_file(random_blobs(deploy))
    path = net_file(source(kind, f"{settings} {rule}"), CONV, layer("DiceLoss", "dice { k: 1 }", "y label", "loss"))
    assert_names(refusal(path), "'source'", kind, "--input-shape x=")
    x = normal((2, 3, 4, 5))
    net = translated(path, weights=weights, input_shape=(3, 4, 5))
    assert_close(net.predict(x), opencv(deploy, weights, {"x": x}, ["y"])[0])


@pytest.mark.parametrize(
    ("kind", "settings", "shape"),
    [
        ("AnnotatedData", SSD % "WARP", (3, 4, 5)),
        ("AnnotatedData", SSD % "FIT_SMALL_SIZE", None),
        ("AnnotatedData", "transform_param { crop_size: 4 }", None),
        ("DenseImageData", "dense_image_data_param { new_height: 4 new_width: 5 is_color: false }", (1, 4, 5)),
        (
            "DenseImageData",
            "dense_image_data_param { new_height: 8 new_width: 9 crop_height: 4 crop_width: 5 }",
            (3, 4, 5),
        ),
        ("DenseImageData", "dense_image_data_param { new_height: 'tall' new_width: 5 }", None),
        ("ImageSegData", "transform_param { crop_size: 4 } image_data_param { label_type: PIXEL }", (3, 4, 4)),
        ("VideoData", "transform_param { crop_size: 4 force_color: true }", None),
        ("Data", "transform_param { crop_size: 4 force_gray: true max_rotation: 9 }", (1, 4, 4)),
    ],
)
def test_the_shape_that_the_settings_tell(kind, settings, shape):
    path = net_file(source(kind, f"{settings} {TEST}"), CONV)
    if shape is None:
        assert_names(refusal(path), "--input-shape x=")
        return
    result = translate(path, target="python")
    assert nnlib.load(result).inputs == {"x": (None, *shape)}
    (warning,) = result.warnings
    assert_names(warning, "'source'", "transform_param")


def test_all_missing_shapes_are_asked_for_at_once():
    path = net_file(layer("PairData", "", "", "a b label"), layer("Eltwise", "", "a b"))
    assert_names(refusal(path), "--input-shape a=", "--input-shape b=")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("Clips", "clip_data_param { batch_size: 6 }"), ("Python", "python_param { param_str: \"{'batch_size': 6}\" }")],
)
def test_the_stated_batch_is_the_batch_of_a_reshape(kind, settings):
    path = net_file(source(kind, settings), layer("Reshape", "reshape_param { shape { dim: 6 dim: 4 } }"))
    assert translated(path, input_shape=(2, 2)).predict(normal((3, 2, 2))).shape == (3, 4)


def test_its_mean_file_is_stored():
    mean_file(normal((3, 4, 5)))
    path = net_file(source("Clips", "transform_param { mean_file: 'mean.binaryproto' }"), CONV)
    translated(path, input_shape=(3, 4, 5))
    assert Path("out/mean_images.safetensors").exists()


@pytest.mark.parametrize(("kind", "settings"), [("Parameter", ""), ("Learned", "param { lr_mult: 1 }")])
def test_a_layer_that_gives_its_own_blob_is_no_input(kind, settings):
    assert_names(refusal(net_file(source(kind, settings), CONV), input_shape=(3, 4, 5)), f"{kind} is not supported")


def test_the_types_of_a_fork_in_v1():
    path = net_file(
        "layers { name: 'type: X' type: IMAGE_SEG_DATA top: 'x' top: 'label' }",
        "layers { name: 'y' type: RELU bottom: 'x' top: 'y' }",
        "layers { name: 'score' type: SEG_ACCURACY bottom: 'y' bottom: 'label' top: 'score' }",
    )
    assert translated(path, input_shape=(2,)).outputs == {"y": (None, 2)}


def test_detectnets_transformation_is_its_data_layer():
    path = net_file(layer("Data", "", "", "raw"), layer("DetectNetTransformation", "", "raw", "x grid"), CONV)
    assert list(translated(path, input_shape=(3, 4, 5)).inputs) == ["x"]


MINING = layer("Python", python("Mine"), "a label", "near far") + layer("TripletLoss", "", "near far", "loss")
MARGIN = (
    layer("Margin", "", "a label", "m") + layer("Power", "", "m", "s") + layer("SoftmaxWithLoss", "", "s label", "l")
)


@pytest.mark.parametrize(
    ("ending", "outputs", "named"),
    [
        (layer("SoftmaxWithLossOHEM", "", "a label", "l"), ["a"], "'l'"),
        (layer("Python", python("Dice") + " loss_weight: 1", "label a", "l"), ["a"], "'l'"),
        (layer("Python", python("DiceLossLayer"), "a label", "l"), ["a"], "'l'"),
        (dense("b") + layer("MultiBoxLoss", "", "a b label", "l"), ["a", "b"], "'l'"),
        (layer("HardLoss", "", "a label", "l") + layer("Power", "", "l", "scaled"), ["a"], "'l'"),
        (MINING, ["a"], "'near'"),
        (MARGIN, ["a"], "'m'"),
        (layer("Flatten", "", "label", "flat") + MARGIN.replace("label", "flat"), ["a"], "'m'"),
        (layer("SoftmaxWithLoss", "loss_param { normalization: PRE_FIXED }", "a label", "l"), ["a_prob"], "PRE_FIXED"),
    ],
)
def test_a_forks_loss_stands_for_what_feeds_it(ending, outputs, named):
    result = translate(net_file(source("Data"), dense("a"), ending), input_shape=(4,), target="python")
    assert_names(" ".join(result.warnings), named)
    net = nnlib.load(result)
    assert (list(net.inputs), list(net.outputs)) == (["x"], outputs)
    with pytest.raises(ValueError, match="The losses"):
        net.fit(normal((2, 4)), [0, 1])


@pytest.mark.parametrize(
    "evaluation",
    [
        layer("SegAccuracy", "", "a label", "score"),
        layer("Python", python("mAP"), "a label", "score"),
        layer("MatWrite", "", "a", "", "writer"),
    ],
)
def test_a_forks_evaluation_does_not_stop_training(evaluation):
    parts = source("Loader"), dense("a"), evaluation
    assert list(translated(net_file(*parts), input_shape=(4,)).outputs) == ["a"]
    net = translated(net_file(*parts, layer("SoftmaxWithLoss", "", "a label", "loss")), input_shape=(4,))
    net.fit(normal((2, 4)), [0, 1], optimizer="sgd")
    assert net.params["a/kernel"].any()


@pytest.mark.parametrize(
    "ending",
    [
        layer("GeometricMean", "", "a", "b"),
        layer("Gloss", "", "a", "b"),
        layer("Warp", "", "a label", "b"),
        layer("Flip", TEST, "a", "b") + dense("c", "b"),
        layer("Warp", "", "a x", "b") + layer("EuclideanLoss", "", "b label", "loss"),
    ],
)
def test_other_unknown_layers_are_not_cut_off(ending):
    assert_names(refusal(net_file(source("Data"), dense("a"), ending), input_shape=(4,)), "'b'", "not supported")


@pytest.mark.parametrize(("own_rule", "loss_rule"), [("", ""), (TEST, TRAIN)])
def test_an_unknown_layer_that_leads_to_no_loss_is_an_evaluation(own_rule, loss_rule):
    clustering = layer("Python", f"{python('ClusterDetections')} {own_rule}", "a", "boxes")
    path = net_file(source("Data"), dense("a"), layer("EuclideanLoss", loss_rule, "a label", "loss"), clustering)
    result = translate(path, input_shape=(4,), target="python")
    assert_names(" ".join(result.warnings), "'boxes'", "leads to no loss")
    net = nnlib.load(result)
    assert list(net.outputs) == ["a"]
    net.fit(normal((2, 4)), normal((2, 3)), optimizer="sgd")
    assert net.params["a/kernel"].any()


def test_a_forks_enum_value_is_a_fault_of_its_layer_alone():
    loader = source("Data", "data_param { backend: ROCKSDB }")
    pooling = layer("Pooling", "pooling_param { engine: MKLDNN\npool: MEDIAN kernel_size: 2 }", "y", "z")
    path = net_file(loader, CONV, pooling)
    assert_names(refusal(path, input_shape=(3, 4, 5)), "'z'", "pool with the value MEDIAN on line")
    assert translated(path, input_shape=(3, 4, 5), outputs="y").outputs == {"y": (None, 2, 4, 5)}


def test_a_mistyped_phase_is_no_forks_value():
    assert_names(refusal(net_file(source("Data", "include { phase: TARIN }"), CONV)), "TARIN", "Correct the text")
