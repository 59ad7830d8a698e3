"""Pooling in three dimensions and the video forks' layers, against OpenCV's work on one plane at a time."""

import struct
from pathlib import Path

import numpy as np
import pytest

from tests.support.caffe_oracle import assert_differentiates, data, layer, net_file, opencv, weights_file
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from translator import translate

VOLUME = data("x", 2, 2, 5, 6, 7)
X = normal((2, 2, 5, 6, 7))


def pool_planes(x, method, window, stride, pad):
    """Pool the last two axes."""
    planes = x.reshape(1, -1, *x.shape[-2:])
    pairs = {"kernel": window, "stride": stride, "pad": pad}
    settings = " ".join(f"{name}_h: {h} {name}_w: {w}" for name, (h, w) in pairs.items())
    pooling = layer("Pooling", f"pooling_param {{ pool: {method} {settings} }}")
    path = net_file(data("x", *planes.shape), pooling, path="planes.prototxt")
    (y,) = opencv(path, weights_file({"nothing": []}), {"x": planes}, ["y"])
    return y.reshape(*x.shape[:-2], *y.shape[-2:])


def pool_volume(x, method, window, stride, pad):
    planes = pool_planes(x, method, window[1:], stride[1:], pad[1:])
    depths = pool_planes(planes.reshape(*x.shape[:3], -1), method, (window[0], 1), (stride[0], 1), (pad[0], 0))
    return np.reshape(depths, (*x.shape[:2], -1, *planes.shape[-2:]))


def convolve_frames(kind, x, kernel, settings):
    """Return the convolution of every frame with every slice of the kernel, as [slice][:, :, frame]."""
    frames = np.ascontiguousarray(x.swapaxes(1, 2)).reshape(-1, x.shape[1], *x.shape[3:])
    conv = layer(kind, f"convolution_param {{ num_output: 3 bias_term: false kernel_size: 3 {settings} }}")
    path = net_file(data("x", *frames.shape), conv, path="frames.prototxt")
    slices = np.moveaxis(kernel, 2, 0)
    results = [opencv(path, weights_file({"y": [part]}), {"x": frames}, ["y"])[0] for part in slices]
    return [y.reshape(len(x), -1, *y.shape[1:]).swapaxes(1, 2) for y in results]


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize(
    ("settings", "window", "stride", "pad"),
    [
        ("kernel_size: 2 stride: 2", (2, 2, 2), (2, 2, 2), (0, 0, 0)),
        ("kernel_size: [1, 2, 3] stride: [1, 2, 3]", (1, 2, 3), (1, 2, 3), (0, 0, 0)),
        ("kernel_size: 3 stride: 2 pad: 1", (3, 3, 3), (2, 2, 2), (1, 1, 1)),
        ("global_pooling: true", (5, 6, 7), (1, 1, 1), (0, 0, 0)),
    ],
)
def test_pooling(method, settings, window, stride, pad):
    net = translated(net_file(VOLUME, layer("Pooling", f"pooling_param {{ pool: {method} {settings} }}")))
    assert_close(net.predict(X), pool_volume(X, method, window, stride, pad))
    assert_differentiates(net, X)


@pytest.mark.parametrize(
    ("settings", "tops", "words"),
    [
        ("kernel_size: [2, 2]", "y", "3 spatial axes"),
        ("kernel_h: 2 kernel_w: 2", "y", "two axes"),
        ("kernel_size: 2", "y m", "mask"),
    ],
)
def test_what_has_no_meaning_for_a_volume(settings, tops, words):
    assert_names(refusal(net_file(VOLUME, layer("Pooling", f"pooling_param {{ {settings} }}", tops=tops))), words)


C3D = "num_output: 3 kernel_size: 3 kernel_depth: 2 stride: 2 pad: 1 temporal_pad: 1"
ND = "num_output: 3 kernel_shape { dim: [2, 3, 3] } stride_shape { dim: [1, 2, 2] } pad_shape { dim: [1, 1, 1] }"
KERNEL, BIAS = normal((3, 2, 2, 3, 3), 1), normal(3, 2)


def convolve_volume():
    first, second = convolve_frames(
        "Convolution", np.pad(X, [(0, 0)] * 2 + [(1, 1)] + [(0, 0)] * 2), KERNEL, "stride: 2 pad: 1"
    )
    return first[:, :, :-1] + second[:, :, 1:] + BIAS.reshape(3, 1, 1, 1)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("Convolution3D", f"convolution3d_param {{ {C3D} }}"), ("NdConvolution", f"convolution_param {{ {ND} }}")],
)
def test_a_forks_convolution(kind, settings):
    want = convolve_volume()
    net = translated(net_file(VOLUME, layer(kind, settings)), weights=weights_file({"y": [KERNEL, BIAS]}))
    assert_close(net.predict(X), want)
    assert_differentiates(net, X)


def test_c3ds_deconvolution():
    kernel = KERNEL.swapaxes(0, 1)
    first, second = convolve_frames("Deconvolution", X, kernel, "stride: 2 pad: 1")
    want = first[:, :, 1:] + second[:, :, :-1] + BIAS.reshape(3, 1, 1, 1)
    path = net_file(VOLUME, layer("Deconvolution3D", f"convolution3d_param {{ {C3D} }}"))
    net = translated(path, weights=weights_file({"y": [kernel, BIAS]}))
    assert_close(net.predict(X), want)
    assert_differentiates(net, X)


def encode_field(number, payload):
    """Encode a field of fewer than 16,384 bytes. Its length always takes two bytes, which protobuf allows."""
    return bytes([number << 3 | 2, len(payload) & 127 | 128, len(payload) >> 7]) + payload


def encode_c3d_blob(array):
    shape = (1, 1, 1, 1, *array.shape)[-5:]
    sizes = b"".join(bytes([number << 3, size]) for number, size in enumerate(shape, 1))
    return encode_field(6, sizes + encode_field(6, struct.pack(f"<{array.size}f", *array.ravel())))


def test_the_first_c3ds_text_and_weights():
    want = pool_volume(convolve_volume(), "MAX", (3, 2, 2), (2, 2, 2), (0, 0, 0))
    stored = encode_field(4, b"c") + encode_c3d_blob(KERNEL) + encode_c3d_blob(BIAS)
    Path("c3d_iter_9").write_bytes(encode_field(2, stored))
    pooling = "kernel_size: 2 kernel_depth: 3 stride: 2 temporal_stride: 2"
    path = net_file(
        "input: 'x' input_dim: [2, 2, 5, 6, 7]\n",
        f"layers {{ name: 'c' type: CONVOLUTION3D bottom: 'x' top: 'c' convolution_param {{ {C3D} }} }}",
        f"layers {{ name: 'y' type: POOLING3D bottom: 'c' top: 'y' pooling_param {{ {pooling} }} }}",
    )
    assert_close(translated(path, weights="c3d_iter_9").predict(X), want)


def nd_pooling(method, stride):
    window = f"kernel_shape {{ dim: [1, 2, 3] }} stride_shape {{ dim: {list(stride)} }}"
    return layer("NdPooling", f"pooling_param {{ pool: {method} {window} }}")


@pytest.mark.parametrize(
    ("pooling", "method", "window", "stride"),
    [
        (
            layer("Pooling3D", "pooling3d_param { pool: AVE kernel_size: 2 kernel_depth: 3 stride: 2 }"),
            "AVE",
            (3, 2, 2),
            (1, 2, 2),
        ),
        (nd_pooling("AVE", (1, 2, 2)), "AVE", (1, 2, 3), (1, 2, 2)),
        (nd_pooling("MAX", (1, 2, 3)), "MAX", (1, 2, 3), (1, 2, 3)),
    ],
)
def test_a_forks_pooling(pooling, method, window, stride):
    net = translated(net_file(VOLUME, pooling))
    assert_close(net.predict(X), pool_volume(X, method, window, stride, (0, 0, 0)))
    assert_differentiates(net, X)


@pytest.mark.parametrize(("stride", "warns"), [((1, 2, 2), False), ((1, 2, 3), True)])
def test_nd_pooling_warns_where_its_rounding_matters(stride, warns):
    warnings = translate(net_file(VOLUME, nd_pooling("MAX", stride)), target="python").warnings
    assert any("rounds sizes up in 'y'" in warning for warning in warnings) == warns


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (nd_pooling("AVE", (1, 2, 3)), "overhangs"),
        (nd_pooling("MAX", (2, 2)), "3 sizes"),
        (nd_pooling("MAX", (0, 2, 2)), "positive"),
        (nd_pooling("MAX", (1, 2, 2)).replace("NdPooling", "Pooling"), "belongs to NdConvolution"),
        (layer("NdConvolution", f"convolution_param {{ {ND} dilation: 2 }}"), "dilation"),
        (layer("Convolution3D", f"convolution3d_param {{ {C3D} group: 3 }}"), "group"),
        (layer("Pooling3D", "pooling3d_param { kernel_size: 2 }"), "kernel_depth is missing"),
        (layer("Pooling3D", "pooling3d_param { kernel_size: 2 kernel_depth: 2 pad: 1 }"), "pad"),
    ],
)
def test_what_a_fork_may_compute_otherwise_is_refused(part, words):
    assert_names(refusal(net_file(VOLUME, part)), "'y'", words)
