"""Projective transforms and stateless draws, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import nnlib
from nnlib.reference.warping import FILL_MODES
from tests.support.compare import assert_close, normal

TRANSFORMS = np.array(
    [
        [1, 0, 0, 0, 1, 0, 0, 0],
        [1, 0, -2.5, 0, 1, 0.5, 0, 0],  # ties
        [1, 0, 0, 0, 1, 0, -0.5, 0],  # the third column maps to infinity
        [0.8, -0.6, 2.3, 0.6, 0.8, -1.7, 0, 0],
        [5.3, 1.1, -19.2, -0.7, 6.1, -17.4, 0.01, 0.02],  # several periods to either side
    ],
    "float32",
)

modes = pytest.mark.parametrize("fill_mode", FILL_MODES)
interpolations = pytest.mark.parametrize("nearest", [False, True])


@modes
@interpolations
@pytest.mark.parametrize(
    ("shape", "size", "transforms"),
    [
        ((5, 6, 7, 2), (8, 9), TRANSFORMS),
        ((5, 1, 2, 1), (3, 4), TRANSFORMS),
        ((3, 90, 80, 2), (90, 80), TRANSFORMS[3:4]),
    ],
)
def test_warp_matches_tensorflow(shape, size, transforms, nearest, fill_mode):
    x = normal(shape)
    want = tf.raw_ops.ImageProjectiveTransformV3(
        images=x,
        transforms=transforms,
        output_shape=size,
        fill_value=1.5,
        interpolation="NEAREST" if nearest else "BILINEAR",
        fill_mode=fill_mode.upper(),
    )
    options = {"size": size, "nearest": nearest, "fill_mode": fill_mode, "fill_value": 1.5}
    assert_close(nnlib.warp_perspective(x, transforms, channels_last=True, **options), want)
    assert_close(nnlib.warp_perspective(x.transpose(0, 3, 1, 2), transforms, **options).transpose(0, 2, 3, 1), want)


@modes
@interpolations
def test_the_backward_pass_is_the_adjoint(nearest, fill_mode):
    x = normal((5, 2, 70, 60)).astype("float64")
    dout = normal((5, 2, 80, 90), 1).astype("float64")
    y = nnlib.warp_perspective(x, TRANSFORMS, size=(80, 90), nearest=nearest, fill_mode=fill_mode)
    dx = nnlib.warp_perspective_backward(dout, x, TRANSFORMS, nearest=nearest, fill_mode=fill_mode)
    assert np.vdot(dx, x) == pytest.approx(np.vdot(dout, y), rel=1e-9)


@pytest.mark.parametrize(
    ("transforms", "fill_mode", "words"), [(TRANSFORMS[:2], "wrap", "8 numbers"), (TRANSFORMS, "mirror", "fill_mode")]
)
def test_wrong_arguments_are_named(transforms, fill_mode, words):
    with pytest.raises(ValueError, match=words):
        nnlib.warp_perspective(normal((5, 1, 2, 2)), transforms, fill_mode=fill_mode)


@pytest.mark.parametrize("seeds", [(0, 0), (1337, 2), (2**31 - 1, -5), (-(2**31), 1)])
@pytest.mark.parametrize(("samples", "count"), [(1, 1), (7, 3), (300, 10)])
def test_stateless_draws_are_tensorflows(seeds, samples, count):
    want = tf.random.stateless_uniform((samples, count), tf.constant(seeds, "int32"))
    assert_close(nnlib.stateless_uniform(normal((samples, 2)), seeds=seeds, count=count), want, 0)
