"""Caffe's common layers, and the rarer ones that OpenCV 4 has, against OpenCV or else their definition."""

import numpy as np
import pytest

from tests.support.caffe_oracle import assert_differentiates, assert_matches, data, layer, net_file, weights_file
from tests.support.compare import assert_close, normal, translated

IMAGE = data("x", 2, 6, 9, 12)


def conv(settings, kind="Convolution", **wiring):
    return layer(kind, f"convolution_param {{ num_output: 4 {settings} }}", **wiring)


def pool(settings):
    return layer("Pooling", f"pooling_param {{ {settings} }}")


ROWS = {
    "conv": conv("kernel_size: 3"),
    "conv strided": conv("kernel_size: 3 stride: 2 pad: 1 bias_term: false"),
    "conv per axis": conv("kernel_h: 2 kernel_w: 3 stride_h: 3 stride_w: 2 pad_h: 0 pad_w: 2"),
    "conv repeated": conv("kernel_size: 2 kernel_size: 3 pad: 1 pad: 0"),
    "conv dilated groups": conv("kernel_size: 3 dilation: 2 group: 2"),
    "conv depthwise": layer("Convolution", "convolution_param { num_output: 6 group: 6 kernel_size: 3 pad: 1 }"),
    "deconv": conv("kernel_size: 4 stride: 2 pad: 1", "Deconvolution"),
    "deconv groups": conv("kernel_h: 3 kernel_w: 2 stride: 3 group: 2", "Deconvolution"),
    **{
        f"pool {method} {settings}": pool(f"pool: {method} {settings}")
        for method in ("MAX", "AVE")
        for settings in (
            "kernel_size: 2 stride: 2",
            "kernel_size: 3 stride: 2 pad: 1",
            "kernel_size: 2 stride: 2 pad: 1",
            "kernel_size: 3 pad: 1",
            "kernel_h: 4 kernel_w: 3 stride_h: 3 stride_w: 2 pad_h: 2 pad_w: 0",
            "kernel_size: 3 stride: 2 ceil_mode: false",
            "global_pooling: true",
        )
    },
    "inner product": layer("InnerProduct", "inner_product_param { num_output: 5 }"),
    "inner product axis": layer("InnerProduct", "inner_product_param { num_output: 5 axis: 2 bias_term: false }"),
    "batch norm": layer("BatchNorm", "batch_norm_param { eps: 0.01 }"),
    "scale": layer("Scale", "scale_param { bias_term: true }"),
    "scale by bottom": layer("Pooling", "pooling_param { pool: AVE global_pooling: true }", tops="g")
    + layer("Flatten", bottoms="g", tops="f")
    + layer("Scale", "scale_param { axis: 0 }", "x f"),
    "relu": layer("ReLU"),
    "leaky relu": layer("ReLU", "relu_param { negative_slope: 0.1 }"),
    "prelu": layer("PReLU"),
    "elu": layer("ELU", "elu_param { alpha: 0.4 }"),
    "absval": layer("AbsVal"),
    "power": layer("Power", "power_param { power: 2 scale: 0.5 shift: -1 }"),
    "power linear": layer("Power", "power_param { scale: 0.5 shift: -1 }"),
    "sigmoid": layer("Sigmoid"),
    "tanh": layer("TanH"),
    "softmax": layer("Softmax"),
    "softmax axis": layer("Softmax", "softmax_param { axis: -1 }"),
    "dropout": layer("Dropout", "dropout_param { dropout_ratio: 0.3 }"),
    "lrn": layer("LRN", "lrn_param { local_size: 3 alpha: 2 beta: 0.6 }"),
    "lrn within": layer("LRN", "lrn_param { local_size: 3 alpha: 2 norm_region: WITHIN_CHANNEL }"),
    **{
        f"eltwise {settings}": layer("TanH", tops="t") + layer("Eltwise", f"eltwise_param {{ {settings} }}", "x t")
        for settings in ("", "coeff: 2 coeff: -0.5", "operation: PROD", "operation: MAX")
    },
    "concat": conv("kernel_size: 1", tops="c") + layer("Concat", bottoms="x c"),
    "slice": layer("Slice", "slice_param { axis: 2 slice_point: 2 slice_point: 3 }", tops="a b c")
    + layer("Concat", "concat_param { axis: 2 }", "c a b"),
    "slice evenly": layer("Slice", tops="a b") + layer("Eltwise", bottoms="a b"),
    "split": layer("Split", tops="a b") + layer("Eltwise", "eltwise_param { operation: PROD }", "a b"),
    "flatten": layer("Flatten", "flatten_param { axis: 1 end_axis: 2 }"),
    "reshape": layer("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 0 dim: 4 } }"),
    "reshape span": layer("Reshape", "reshape_param { shape { dim: 2 dim: 3 } axis: 1 num_axes: 1 }"),
    "crop": conv("kernel_size: 4", tops="c") + layer("Crop", "crop_param { offset: 1 offset: 3 }", "x c"),
    "in place": conv("kernel_size: 3", tops="c")
    + "".join(layer(kind, "", "c", "c", kind) for kind in ("BatchNorm", "Scale", "ReLU"))
    + layer("Sigmoid", bottoms="c"),
}


@pytest.mark.parametrize("text", ROWS.values(), ids=ROWS)
def test_layer(text):
    assert_matches(IMAGE, text)


def interp(settings):
    return layer("Interp", f"interp_param {{ {settings} }}")


RARER_ROWS = {
    "exp": layer("Exp"),
    "exp base": layer("Exp", "exp_param { base: 2 scale: 0.5 shift: -1 }"),
    "log": layer("Sigmoid", tops="s") + layer("Log", bottoms="s"),
    "bnll": layer("BNLL"),
    "swish": layer("Swish"),
    "relu6": layer("Power", "power_param { scale: 5 }", tops="s") + layer("ReLU6", bottoms="s"),
    "mvn mean": layer("MVN", "mvn_param { normalize_variance: false }"),
    "mvn": layer("MVN"),
    "mvn across": layer("MVN", "mvn_param { across_channels: true }"),
    "permute": layer("Permute", "permute_param { order: 0 order: 2 order: 3 order: 1 }"),
    "normalize": layer("Normalize", "norm_param { across_spatial: false channel_shared: false eps: 0.5 }"),
    "interp size": interp("height: 5 width: 17"),
    "interp zoom": interp("zoom_factor: 3"),
    "shuffle": layer("ShuffleChannel", "shuffle_channel_param { group: 2 }"),
    "depthwise": layer("ConvolutionDepthwise", "convolution_param { num_output: 6 group: 6 kernel_size: 3 stride: 2 }"),
    "pool mask": layer("Pooling", "pooling_param { kernel_size: 3 stride: 2 pad: 1 }", tops="p m")
    + layer("Eltwise", bottoms="p m"),
}


@pytest.mark.parametrize("text", RARER_ROWS.values(), ids=RARER_ROWS)
def test_rarer_layer_and_its_gradients(text):
    assert_differentiates(assert_matches(IMAGE, text), X)


X = normal((2, 6, 9, 12))


def translate_with_blobs(text, *blobs):
    return translated(net_file(IMAGE, text), weights=weights_file({"y": blobs}))


@pytest.mark.parametrize("assign", [":", " ="])
def test_upsample(assign):
    net = translate_with_blobs(layer("Upsample", f"upsample_param {{ size_h{assign} 2 size_w{assign} 3 }}"))
    assert_close(net.predict(X), np.kron(X, np.ones((2, 3))), 0)


def test_bias_and_scale_align_at_their_axis():
    b = normal((9, 12))
    assert_close(translate_with_blobs(layer("Bias", "bias_param { axis: 2 num_axes: -1 }"), b).predict(X), X + b)
    assert_close(translate_with_blobs(layer("Scale", "scale_param { axis: 2 }"), b[:, 0]).predict(X), X * b[:, :1])
    assert_close(translate_with_blobs(layer("Scale", "scale_param { num_axes: 0 }"), b[0, 0]).predict(X), X * b[0, 0])


def test_inner_product_transpose():
    kernel = normal((12, 12))
    text = layer("InnerProduct", "inner_product_param { num_output: 12 axis: -1 transpose: true bias_term: false }")
    assert_close(translate_with_blobs(text, kernel).predict(X), X @ kernel)


def test_three_spatial_axes():
    kernel = normal((4, 2, 1, 1, 3))
    x = normal((2, 2, 3, 4, 3))
    text = conv("kernel_size: 1 kernel_size: 1 kernel_size: 3 bias_term: false")
    net = translated(net_file(data("x", *x.shape), text), weights=weights_file({"y": [kernel]}))
    assert_close(net.predict(x)[..., 0], np.einsum("ncdhw,kcw->nkdh", x, kernel[:, :, 0, 0]))


@pytest.mark.parametrize(
    ("settings", "predicts_with_batch", "trains_with_batch"),
    [("", False, True), ("use_global_stats: true", False, False), ("use_global_stats: false", True, True)],
)
def test_batch_norm_statistics(settings, predicts_with_batch, trains_with_batch):
    net = translate_with_blobs(
        layer("BatchNorm", f"batch_norm_param {{ {settings} eps: 0 }}"), np.full(6, 4), np.full(6, 8), [2]
    )
    own = (X - X.mean((0, 2, 3), keepdims=True)) / X.std((0, 2, 3), keepdims=True)
    assert_close(net.predict(X), own if predicts_with_batch else (X - 2) / 2)
    (dx,), grads = net.gradients([X], [np.ones_like(X)], training=True)
    assert_close(dx, np.full_like(X, 0 if trains_with_batch else 0.5), floor=1)
    assert grads == {}


def test_a_tie_in_eltwise_max_goes_to_the_second_bottom():
    net = translated(
        net_file(*(data(name, 1, 1) for name in "abc"), layer("Eltwise", "eltwise_param { operation: MAX }", "a b c"))
    )
    assert np.ravel(net.gradients([[[1]]] * 3, [[[5]]])[0]).tolist() == [0, 5, 0]


def test_propagate_down_false_stops_the_gradient():
    net = translate_with_blobs(
        layer("Eltwise", "eltwise_param { operation: PROD } propagate_down: true propagate_down: false", "x x")
    )
    assert_close(net.predict(X), X * X)
    assert_close(net.gradients([X], [np.ones_like(X)])[0][0], X)
