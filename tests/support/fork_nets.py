"""Small nets in the style of HED and SegNet, with what those forks compute for them."""

import itertools

import numpy as np

from tests.support.caffe_oracle import data, layer

ONES = "bias_term: false weight_filler { value: 1 }"


def conv(settings, bottom, top, kind="Convolution"):
    """Its kernel is symmetric, so a dot spreads evenly around the place that it is centred on."""
    return layer(kind, f"convolution_param {{ num_output: 1 {settings} {ONES} }}", bottom, top)


def deconv(settings, bottom, top):
    return conv(settings, bottom, top, "Deconvolution")


def pool(settings, bottom, top):
    return layer("Pooling", f"pooling_param {{ pool: AVE {settings} }}", bottom, top)


HED = [
    data("x", 1, 1, 24, 24),
    conv("kernel_size: 3 pad: 5", "x", "a"),
    layer("ReLU", "", "a", "a", "relu"),
    pool("kernel_size: 2 stride: 2", "a", "b"),
    deconv("kernel_size: 4 stride: 2", "b", "up"),
    layer("Crop", "", "up x", "y", "crop"),
]
SEGNET = [
    data("image", 1, 2, 7, 7),
    layer("Pooling", "pooling_param { kernel_size: 3 stride: 2 }", "image", "p mask"),
    layer("Upsample", "upsample_param { upsample_h: 7 upsample_w: 7 }", "p mask", "z"),
]


def segnet_gradient(image, dout):
    """Each window takes the gradient at its maximum's cell, and the pooling adds them all up there."""
    dx = np.zeros_like(image)
    for n, c, top, left in itertools.product(range(len(image)), range(2), (0, 2, 4), (0, 2, 4)):
        row, column = divmod(image[n, c, top : top + 3, left : left + 3].argmax(), 3)
        dx[n, c, top + row, left + column] += dout[n, c, top + row, left + column]
    return dx
