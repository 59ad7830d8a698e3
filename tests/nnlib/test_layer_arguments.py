"""Layers take what NumPy would, though the tuned kernels take only plain float32 arrays and Python's numbers."""

import numpy as np
import pytest

import nnlib as nn
from tests.support.compare import assert_close, assert_names, normal

X, KERNEL, BIAS, MATRIX = normal((2, 4, 4, 4)), normal((4, 4, 3, 3), 1), normal(4, 2), normal((4, 4), 3)
LARGE, COLUMN = normal((1, 64, 41, 70)), abs(BIAS)[:, None, None]


@pytest.mark.parametrize(
    ("got", "want"),
    [
        (lambda: nn.dense(MATRIX, MATRIX, BIAS.tolist()), lambda: MATRIX @ MATRIX.T + BIAS),
        (lambda: nn.conv(X, KERNEL, 0.5), lambda: nn.conv(X, KERNEL) + 0.5),
        (lambda: nn.conv_transpose(X, KERNEL, BIAS.tolist()), lambda: nn.conv_transpose(X, KERNEL, BIAS)),
        (lambda: nn.relu(X, slope=np.array(0.5, "float32")), lambda: np.maximum(X, X / 2)),
        (lambda: nn.top_k(np.array([-(2**63), 5, 1]), k=2, integers=True), lambda: np.array([1, 2])),
        (lambda: nn.relu(np.array([-1, 2**60 + 1])), lambda: np.array([0, 2**60 + 1])),
        (lambda: nn.scale(BIAS, np.array(2, "float32")), lambda: 2 * BIAS),
        (lambda: nn.batch_norm(X, COLUMN, COLUMN, axis=1, epsilon=0)[0], lambda: (X - COLUMN) / COLUMN**0.5),
        (lambda: nn.pad(LARGE, padding=np.int8(1)), lambda: np.pad(LARGE, [(0, 0), (0, 0), (1, 1), (1, 1)])),
        (lambda: nn.crop_like(X, X[..., :2], axis=-1, offset=1), lambda: X[..., 1:3]),
        (lambda: nn.upsample(LARGE, factor=np.int8(2)), lambda: LARGE.repeat(2, 2).repeat(2, 3)),
        (lambda: nn.conv(LARGE, np.ones((64, 1, 1, 1), "float32"), groups=np.int8(64)), lambda: LARGE),
    ],
)
def test_as_in_numpy(got, want):
    assert got().dtype == want().dtype
    assert_close(got(), want(), 1e-6)


def test_a_mask_and_an_empty_batch_pass_through():
    assert (nn.relu(np.ma.masked_greater(X, 1)).mask == (X > 1)).all()
    assert nn.dense(MATRIX[:0], MATRIX, BIAS).shape == (0, 4)


@pytest.mark.parametrize("layer", [nn.dropout, nn.alpha_dropout])
def test_a_shared_axis_may_count_from_the_end(layer):
    _, mask = layer(X, rate=0.5, shared_axes=(1, -1), training=True)
    assert mask.shape == (2, 1, 4, 1)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nn.batch_norm(X, MATRIX, MATRIX, axis=1), ["each channel", "(4, 4)"]),
        (lambda: nn.conv_backward(X, X, KERNEL, groups=2), ["takes 8 channels", "has 4"]),
        (lambda: nn.crop_like(X, X[:, :, :2, :2], offset=-1), ["offset -1", "does not fit"]),
        (lambda: nn.dropout(X, rate=0.5, shared_axes=[4], training=True), ["shared_axes", "axis 4"]),
        (lambda: nn.embedding(np.float32([1234567]), MATRIX), ["an index is 1234567", "0 to 3"]),
        (lambda: nn.lrn(X, size=4), ["size is 4", "odd"]),
        (lambda: nn.reduce_backward(X[..., 0], X, X[..., 0], kind="average"), ["'average'", "mean"]),
        (lambda: nn.rounded(X, way="nearest"), ["'nearest'", "even"]),
    ],
)
def test_what_has_no_right_result_is_refused(call, words):
    with pytest.raises(ValueError, match=r"\w") as caught:
        call()
    assert_names(str(caught.value), *words)
