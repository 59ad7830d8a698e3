"""HED's Crop and SegNet's unpooling gradient, on the real engine."""

import numpy as np
import pytest

import nnlib
from tests.support import regions
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, normal
from tests.support.dml import assert_matches_cpu
from tests.support.fork_nets import HED, SEGNET, segnet_gradient
from translator import translate


def test_the_dml_follows_both_forks():
    folder = translate(net_file(*HED, *SEGNET), "out", align_crops=True)
    inputs = [normal((2, 1, 24, 24)), normal((2, 2, 7, 7))]
    douts = [normal(x.shape, 1) for x in inputs]
    (dx, dimage), _ = nnlib.load(folder, "systemds").gradients(inputs, douts)
    assert_close(dx, nnlib.load(folder).gradients(inputs, douts)[0][0], 2e-5)
    assert_close(dimage, segnet_gradient(inputs[1], douts[1]), 2e-5)


def test_a_sparse_gradient_of_overlapping_regions():
    """Behind a ReLU, few cells get a gradient, and SystemDS holds it in sparse form."""
    folder, inputs = translate(regions.roi_net(3, 3, 0.3), "out"), [regions.FEATURES, regions.random_rois(40, 0.3)]
    douts = [np.maximum(normal((40, 3, 3, 3)), 0)]
    got, want = (nnlib.load(folder, engine).gradients(inputs, douts)[0][0] for engine in ("systemds", "cpu"))
    assert_close(got, want, 2e-5)


def test_roi_pooling_rounds_its_bins_as_float32_does():
    folder, inputs = translate(regions.roi_net(7, 3, 0.3), "out"), [regions.FEATURES, regions.random_rois(200, 0.3)]
    np.testing.assert_array_equal(nnlib.load(folder, "systemds").predict(*inputs), nnlib.load(folder).predict(*inputs))


def test_a_volume_pooled_and_normalised_as_in_the_forks():
    pooling = layer("Pooling", "pooling_param { kernel_size: [1, 2, 3] stride: 2 }", "x", "pooled")
    norm = layer("BatchNorm", "batch_norm_param { scale_filler { value: 2 } }", "pooled")
    assert_matches_cpu(translate(net_file(data("x", 1, 2, 3, 5, 6), pooling, norm), "out"), training=True)


@pytest.mark.slow
def test_averages_over_regions_that_leave_their_image():
    """Two layers of each kind share their DML functions, and must not get each other's numbers."""
    inputs = [normal((2, 36, 20, 23)), regions.random_rois(12, 0.6)]
    layers = [
        ("PSROIPooling", "psroi_pooling_param { spatial_scale: 0.3 output_dim: 4 group_size: 3 }", "x"),
        ("PSROIPooling", "psroi_pooling_param { spatial_scale: 0.15 output_dim: 9 group_size: 2 }", "half"),
        ("ROIAlign", "roi_align_param { spatial_scale: 0.3 pooled_h: 3 pooled_w: 2 }", "x"),
        ("ROIAlign", "roi_align_param { spatial_scale: 0.15 pooled_h: 2 pooled_w: 4 sampling_ratio: 2 }", "half"),
    ]
    text = data("x", *inputs[0].shape) + data("rois", 1, 5)
    text += layer("Pooling", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }", "x", "half")
    text += "".join(layer(kind, settings, f"{x} rois", f"y{i}") for i, (kind, settings, x) in enumerate(layers))
    folder = translate(net_file(text), "out")
    nets = [nnlib.load(folder, engine) for engine in ("systemds", "cpu")]
    got, want = (net.predict(*inputs) for net in nets)
    for ours, same in zip(got, want, strict=True):
        assert_close(ours, same, 2e-5)
    douts = [np.maximum(y, 0) for y in want]
    assert_close(*(net.gradients(inputs, douts)[0][0] for net in nets), 2e-5)


@pytest.mark.slow
def test_darknets_layers_and_dropout_that_scales_in_inference():
    text = data("x", 2, 8, 4, 6) + layer("Reorg", "", "x", "stacked")
    text += layer("Upsample", "upsample_param { scale: 3 }", "stacked", "wide")
    text += layer("Reorg", "reorg_param { reverse: true }", "wide", "spread")
    text += layer("Dropout", "dropout_param { dropout_ratio: 0.3 scale_train: false }", "spread")
    assert_matches_cpu(translate(net_file(text), "out"))
