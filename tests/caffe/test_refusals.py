"""Caffe files that cannot be translated: each message names the file, the cause and the way out."""

from pathlib import Path

import h5py
import pytest

from tests.support.caffe_oracle import data, layer, net_file, v0, weights_file
from tests.support.compare import assert_names, normal, refusal

IMAGE = data("x", 2, 4, 6, 8)
V0_INPUT = 'input: "x" input_dim: 2 input_dim: 4 input_dim: 6 input_dim: 8\n'
DENSE = layer("InnerProduct", "inner_product_param { num_output: 3 }")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["empty"]),
        ("# nothing\n", ["no layers"]),
        (IMAGE + DENSE + "\n\nlayer { name: oops }", ["line 5", "oops"]),
        (IMAGE + DENSE + 'layer {\n name: "a"\n top: "b"', ["line 5"]),
        (IMAGE + DENSE + "}\n", ["line 3"]),
        (IMAGE + "\n" + layer("Pooling", "pooling_param { pool: MEAN }"), ["line 3", "'y'", "MEAN"]),
        (IMAGE + "inputs: 3\n" + DENSE, ["line 2", "inputs"]),
        (IMAGE + layer("Warp", "warp_param { k: 1 }\n loss_weight: much"), ["line 3", "'y'", "much"]),
        ('net: "train.prototxt"\nbase_lr: 0.1', ["solver"]),
        ('{"class_name": "Sequential"}', ["keras2dml"]),
        (IMAGE + 'layers { name: "r" type: RELU bottom: "x" top: "y" }', ["mixes"]),
        (V0_INPUT + v0("warp"), ["'y'", "V0 warp"]),
        (V0_INPUT + v0("relu", "kernelsize: 3"), ["'y'", "kernelsize"]),
        (V0_INPUT + v0("padding", "mode: 1", top="p") + v0("pool", "kernelsize: 2", "p"), ["'p'", "mode on line 2"]),
        (V0_INPUT + v0("padding", "pad: 1", top="p") + v0("relu", bottom="p"), ["'y'", "padding layer 'p'"]),
        (V0_INPUT + 'layers { bottom: "x" top: "y" name: "fork" type: WARP }', ["'fork'", "V1 WARP"]),
        ('input: "x" input_dim: 1 input_dim: 3\n' + DENSE, ["four input_dim"]),
        (layer("Data", "", "", "x label") + DENSE, ["'x'", "--input-shape"]),
        (IMAGE + layer("ReLU", bottoms="absent"), ["'y'", "'absent'"]),
        (IMAGE + layer("ReLU", "top: ''", tops="", name="y"), ["line 2", "name is empty"]),
        (IMAGE + layer("ReLU", bottoms="x x"), ["'y'", "bottoms"]),
        (IMAGE + layer("ReLU", tops="y z"), ["'y'", "tops"]),
        (IMAGE + layer("ReLU", "include { } exclude { }"), ["include and exclude"]),
        (IMAGE + layer("InnerProduct"), ["'y'", "num_output is missing"]),
        (IMAGE + layer("Convolution", "convolution_param { num_output: 3 }"), ["kernel_size is missing"]),
        (IMAGE + layer("Convolution", "convolution_param { num_output: 3 kernel_size: 7 }"), ["spans 7"]),
        (IMAGE + layer("Convolution", "convolution_param { num_output: 3 kernel_h: 2 }"), ["window is [2, 0]"]),
        (IMAGE + layer("Convolution", "convolution_param { num_output: 3 kernel_size: 1 group: 2 }"), ["group is 2"]),
        (IMAGE + layer("Convolution", "convolution_param { num_output: 3 kernel_size: 1 axis: 2 }"), ["axis is 2"]),
        (IMAGE + layer("Pooling", "pooling_param { kernel_size: 1 stride: 2 }"), ["wholly outside"]),
        (IMAGE + layer("Pooling", "pooling_param { kernel_size: 2 pad: 2 }"), ["pad is (2, 2)"]),
        (IMAGE + layer("Upsample", "upsample_param { scale_h: 2 }"), ["'y'", "scale_h without a mask"]),
        (IMAGE + layer("Upsample", "upsample_param { size_h: 2 }", "x x"), ["size_h with a mask"]),
        (IMAGE + layer("Upsample", "upsample_param { scale: 3 pad_out_h: true }", "x x"), ["pad_out_h"]),
        (IMAGE + layer("Interp", "interp_param { zoom_factor: 2 height: 3 width: 3 }"), ["just one of"]),
        (IMAGE + layer("Interp", "interp_param { zoom_factor: 2 pad_beg: 1 }"), ["pad_beg is 1"]),
        (IMAGE + layer("Padding", "padding_param { pad_value: 1 }"), ["pad_value is 1"]),
        (IMAGE + layer("BN"), ["SegNet's BN or PSPNet's"]),
        (IMAGE + layer("BN", "bn_param { bn_mode: LEARN frozen: true }"), ["no field of the other"]),
        (IMAGE + layer("BN", "bn_param { var_eps: 1 }"), ["'y'", "var_eps on line 2"]),
        (IMAGE + layer("Clip", "clip_param { min: 1 }"), ["a max"]),
        (IMAGE + layer("Log", "log_param { base: 0 }"), ["base is 0"]),
        (IMAGE + layer("Tile"), ["tiles is missing"]),
        (IMAGE + layer("Permute", "permute_param { order: 1 order: 1 }"), ["not an order"]),
        (IMAGE + layer("ShuffleChannel", "shuffle_channel_param { group: 3 }"), ["group is 3"]),
        (IMAGE + layer("Axpy", bottoms="x x x"), ["one value per channel"]),
        (IMAGE + layer("SPP", "spp_param { pyramid_height: 4 }"), ["8 bins"]),
        (IMAGE + layer("SPP", "spp_param { pyramid_height: 2 pool: STOCHASTIC }"), ["SPP: the method STOCHASTIC"]),
        (IMAGE + layer("ArgMax", "argmax_param { axis: 1 top_k: 5 }"), ["the best 5"]),
        (IMAGE + layer("ArgMax", "argmax_param { axis: 0 top_k: 2 out_max_val: true }"), ["along the batch"]),
        (IMAGE + layer("DepthwiseConvolution", "convolution_param { group: 2 }"), ["group is 2", "4 channels"]),
        (IMAGE + layer("LSTM", "recurrent_param { num_output: 2 }", "x x"), ["(steps, streams)"]),
        (IMAGE + layer("RNN", "recurrent_param { num_output: 2 expose_hidden: true }", "x x"), ["takes 3 bottoms"]),
        (IMAGE + layer("PriorBox", "prior_box_param { min_size: 4 max_size: 3 }", "x x"), ["max_size [3.0]"]),
        (IMAGE + layer("DetectionOutput", "detection_output_param { num_classes: 2 }", "x x x"), ["the priors"]),
        (IMAGE + layer("LRN", "lrn_param { local_size: 4 }"), ["4", "odd"]),
        (IMAGE + DENSE + layer("Eltwise", "", "x y", "z"), ["'z'", "(2, 4, 6, 8)", "(2, 3)"]),
        (IMAGE + layer("Slice", tops="a b c"), ["3 equal parts"]),
        (IMAGE + layer("Reshape", "reshape_param { shape { dim: 0 dim: 7 } }"), ["cannot be reshaped"]),
        (IMAGE + layer("Softmax", "softmax_param { axis: 4 }"), ["axis is 4"]),
        (IMAGE + layer("ReLU", "relu_param { negative_slope: nan }"), ["negative_slope is nan"]),
        (IMAGE + DENSE.replace("3", '3 weight_filler { type: "orthogonal" }'), ["'orthogonal'"]),
        (IMAGE + DENSE.replace("3", "3 bias_filler { value: nan }"), ["'y'", "value is nan"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_text(text, words):
    assert_names(refusal(net_file(text)), "net.prototxt", *words)


def test_all_unsupported_layers_come_in_one_message():
    text = (
        layer("Python", 'python_param { module: "os" layer: "system" }', tops="a")
        + layer("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 }", "a", "b")
        + layer("Warp", "warp_param { mode: FANCY inner { k: 2 } }", "b", "c")
        + layer("Warp", "", "c", "d")
        + layer("ReLU", "relu_param { ceiling: 6 }", "d", "e")
    )
    words = "5 layers", "'a': Python", "'b'", "STOCHASTIC", "'c', 'd': Warp", "'e'", "ceiling on line 6", "--outputs"
    assert_names(refusal(net_file(IMAGE, text)), *words)


@pytest.mark.parametrize(
    ("blobs", "words"),
    [
        ([normal((192, 3)), normal(3)], ["(192, 3)", "(3, 192)"]),
        ([normal((3, 192))], ["holds 1"]),
        ([normal((3, 192)), normal(3), normal(3)], ["holds 3"]),
    ],
)
def test_weights_of_another_net(blobs, words):
    assert_names(
        refusal(net_file(IMAGE, DENSE), weights=weights_file({"y": blobs})), "weights.caffemodel", "'y'", *words
    )


def test_wrong_kind_of_file():
    path = net_file(IMAGE, DENSE)
    weights = Path(weights_file({"y": [normal((3, 192)), normal(3)]}))
    assert_names(refusal(weights), "binary", "--weights")
    assert_names(refusal(path, weights=path), "no .caffemodel")
    assert_names(refusal(path, weights="absent"), "absent", "No such file")
    weights.write_bytes(weights.read_bytes()[:-100])
    assert_names(refusal(path, weights=weights), "weights.caffemodel", "truncated")
    h5py.File("keras.h5", "w").close()
    assert_names(refusal(path, weights="keras.h5"), "keras.h5", "no Caffe weights")


def test_unknown_output():
    assert_names(refusal(net_file(IMAGE, DENSE), outputs=["prob"]), "'prob'", "'y'")
