"""A Fast R-CNN layer, and regions that are large, tiny, reversed and partly outside their image."""

import numpy as np

from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import normal

FEATURES = normal((2, 3, 38, 63))


def roi_net(height, width, scale, count=1):
    settings = f"roi_pooling_param {{ pooled_h: {height} pooled_w: {width} spatial_scale: {scale} }}"
    return net_file(data("x", *FEATURES.shape), data("rois", count, 5), layer("ROIPooling", settings, "x rois"))


def random_rois(count, scale):
    rng = np.random.default_rng(0)
    corners = rng.integers(-8, 130, (count, 2)) / 2
    boxes = np.hstack([corners, corners + rng.integers(-4, 130, (count, 2)) / 2]) / scale
    return np.hstack([rng.integers(2, size=(count, 1)), boxes]).astype("float32")


def region_layer(kind, settings, features=FEATURES, count=1):
    return data("x", *features.shape) + data("rois", count, 5) + layer(kind, settings, "x rois")
