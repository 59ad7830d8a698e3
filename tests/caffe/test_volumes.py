"""Pooling in three dimensions, against OpenCV's pooling of one plane at a time."""

import numpy as np
import pytest

from tests.support.caffe_oracle import assert_differentiates, data, layer, net_file, opencv, weights_file
from tests.support.compare import assert_close, assert_names, normal, refusal, translated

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
    planes = pool_planes(X, method, window[1:], stride[1:], pad[1:])
    depths = pool_planes(planes.reshape(2, 2, 5, -1), method, (window[0], 1), (stride[0], 1), (pad[0], 0))
    net = translated(net_file(VOLUME, layer("Pooling", f"pooling_param {{ pool: {method} {settings} }}")))
    assert_close(net.predict(X), np.reshape(depths, (2, 2, -1, *planes.shape[-2:])))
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
