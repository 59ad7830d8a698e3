"""What blocks' functions and their arguments are called."""

import re
import runpy
from pathlib import Path

import pytest

from tests.support.blocks import list_blocks
from tests.support.caffe_oracle import assert_differentiates, assert_matches, data, layer
from tests.support.compare import normal
from tests.support.keras_oracle import keras
from translator import translate
from translator.common.naming import Namer
from translator.emit.blocks.arguments import Names

SLOW = pytest.mark.slow


def list_dml_blocks():
    return re.findall(r"^(\w+)_predict = function", Path("out/dml/predict.dml").read_text(), re.MULTILINE)


@pytest.mark.parametrize(
    ("name", "blocks", "dml_only"),
    [
        (
            "MobileNetV3Small",
            {
                "conv_bn": "x, name",
                "depthwise_bn_relu": "x, name, relu",
                "squeeze_excite_block": "x, name, add, relu, multiply",
                "expanded_conv_block": "x, n, hard_silu",
                "expanded_conv_stage": "x, n, activation_n, name",
            },
            {"expanded_conv_block_rest"},
        ),
        pytest.param(
            "MobileNetV2",
            {
                "conv_bn": "x, conv, batch_norm",
                "conv_bn_relu": "x, conv, batch_norm, relu",
                "depthwise_block": "x, name",
                "residual_block": "x, name",
                "residual_block_with_downsampling": "x, n",
            },
            {"depthwise_block_rest"},
            marks=SLOW,
        ),
        pytest.param(
            "EfficientNetB0",
            dict.fromkeys(["conv_bn_silu", "depthwise_block", "residual_block"], "x, name"),
            {"depthwise_block_rest"},
            marks=SLOW,
        ),
        pytest.param(
            "EfficientNetV2B0",
            dict.fromkeys(
                ["conv_bn", "conv_bn_silu", "residual_block", "depthwise_block", "residual_block_with_depthwise"],
                "x, name",
            ),
            {"depthwise_block_with_pad"},
            marks=SLOW,
        ),
        pytest.param(
            "ResNet50",
            dict.fromkeys(["conv_bn", "conv_block_with_shortcut", "conv_block"], "x, name"),
            set(),
            marks=SLOW,
        ),
    ],
)
def test_well_known_networks(name, blocks, dml_only):
    keras.backend.clear_session()  # for the layers' names
    translate(getattr(keras.applications, name)(weights=None, input_shape=(96, 96, 3), classes=3), "out")
    assert {block: parameters.partition(", training")[0] for block, parameters in list_blocks().items()} == blocks
    assert set(list_dml_blocks()) - blocks.keys() == dml_only


def test_a_layer_whose_count_lies_below_that_of_its_block():
    parts = [data("unit4_out", 1, 3)]
    for n in range(5, 11):
        parts += [
            layer("Scale", "scale_param { bias_term: true }", f"unit{n - 1}_out", f"unit{n}_gate_scale"),
            layer("Sigmoid", "", f"unit{n}_gate_scale", f"sigmoid{n - 5}"),
            layer("Eltwise", "eltwise_param { operation: PROD }", f"unit{n - 1}_out sigmoid{n - 5}", f"unit{n}_out"),
        ]
    net = assert_matches(*parts)
    assert list_blocks() == {"unit_block": "x, n"}
    assert 't[f"sigmoid{n - 5}"]' in Path("out/model.py").read_text()
    _, t = runpy.run_path("out/model.py")["forward"](net.params, normal((2, 3)))
    assert sorted(name for name in vars(t) if "sigmoid" in name) == [f"sigmoid{n}" for n in range(6)]
    assert_differentiates(net, normal((2, 3)))


@pytest.mark.parametrize(
    ("columns", "parameters"),
    [
        ([("res2a_conv", "res3b_conv"), ("bn2a_conv/gamma", "bn3b_conv/gamma")], [("2a_conv", "3b_conv")]),
        (
            [("conv2_block1_out", "conv3_block4_out"), ("conv2_block1_1", "conv3_block4_1")],
            [("conv2_block1", "conv3_block4")],
        ),
        ([("dense_2", "dense_4"), ("dense_3", "dense_5"), ("add_7", "add_9")], [("2", "4")]),
        ([("conv2d", "conv2d_5"), ("activation", "activation_5")], [("", "_5")]),
        (
            [("dense", "dense_2"), ("add", "add_2"), ("dense_1", "dense_3")],
            [("dense", "dense_2"), ("add", "add_2"), ("dense_1", "dense_3")],
        ),
        ([("a_09", "a_10"), ("b_10", "b_11"), ("same", "same")], [("a_09", "a_10"), ("b_10", "b_11")]),
    ],
)
def test_names_come_from_the_fewest_arguments(columns, parameters):
    names = Names(dict.fromkeys(columns, "layer"), Namer([]))
    assert [parameter.values for parameter in names.parameters] == parameters
    for column in columns:
        template = names.template(column)
        values = template.parameter.values if template.parameter else ["", ""]
        middles = [int(value) + template.offset if template.offset else value for value in values]
        assert tuple(f"{template.prefix}{middle}{template.suffix}" for middle in middles) == column


@pytest.mark.parametrize(
    ("columns", "parameters"),
    [
        (
            {("add_1", "add_2"): "add", ("conv_3_a", "conv_4_a"): "conv", ("conv_3_b", "conv_4_b"): "conv"},
            {"n": ("3", "4")},
        ),
        (
            {
                ("act_1", "act_11"): "relu",
                ("act_2", "act_12"): "relu",
                **{(f"conv_{n}", f"conv_{n + 5}"): "conv" for n in (3, 4, 5)},
            },
            {"act_n": ("1", "11"), "n": ("3", "8")},
        ),
        (
            {("add", "add_1"): "rescale", ("re_lu_1", "re_lu_6"): "relu", ("multiply", "multiply_1"): "rescale"},
            {"add": ("add", "add_1"), "relu": ("re_lu_1", "re_lu_6"), "multiply": ("multiply", "multiply_1")},
        ),
        (
            {("dense", "dense_2"): "dense", ("dense_1", "dense_3"): "dense", ("add", "add_2"): "add"},
            {"dense": ("dense", "dense_2"), "dense_2": ("dense_1", "dense_3"), "add": ("add", "add_2")},
        ),
    ],
    ids=["the commonest count", "two counts", "one op twice", "one class twice"],
)
def test_arguments_are_named_after_what_they_count_or_name(columns, parameters):
    assert {each.name: each.values for each in Names(columns, Namer([])).parameters} == parameters
