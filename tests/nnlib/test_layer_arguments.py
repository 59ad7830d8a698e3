"""Layers take what NumPy would, though the tuned kernels take only plain float32 arrays and Python's numbers."""

import numpy as np
import pytest
from scipy import special

import nnlib as nn
from tests.support.compare import assert_close, assert_names, normal

X = normal((2, 4, 4, 4))
KERNEL = normal((4, 4, 3, 3), 1)
BIAS = normal(4, 2)
MATRIX = normal((4, 4), 3)
LARGE = normal((1, 64, 41, 70))
COLUMN = abs(BIAS)[:, None, None]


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


@pytest.mark.parametrize("dtype", ["int64", "float16", "float32"])
def test_a_label_names_one_of_many_classes_in_any_type(dtype):
    x = (np.arange(3000) % 3).astype(dtype)[None]
    labels = np.array([2052])
    want = special.softmax(x.astype("float64"), -1) - (np.arange(3000) == 2052)
    assert_close(nn.sparse_categorical_crossentropy_backward(1.0, x, labels, from_logits=True), want, 1e-3)
    assert (nn.class_hinge_backward(1.0, 0 * x, labels) < 0).sum() == 1
    assert [nn.accuracy(x, labels, top_k=k) for k in (2684, 2685)] == [0, 1]


def test_the_mean_of_truth_values_is_their_share():
    assert nn.reduce(np.array([[True, False, True, False]]), kind="mean") == 0.5


@pytest.mark.parametrize("axis", [1, -1])
def test_a_gradient_that_broadcasts_along_the_axis_counts_for_each_cell(axis):
    y = np.log(np.float32([[0.25, 0.75]]))
    assert_close(nn.log_softmax_backward(np.ones((1, 1), "float32"), y, axis=axis), np.array([[0.5, -0.5]]))


def test_a_probability_below_the_normal_numbers_is_not_zero():
    assert_close(nn.log(nn.softmax(np.float32([0, -90]))), np.array([0, -90.0]))


def test_a_recurrent_layer_on_no_samples_has_a_gradient_of_zeros():
    y, _, steps = nn.rnn(np.zeros((0, 3, 4), "float32"), normal((4, 4)))
    np.testing.assert_array_equal(nn.rnn_backward([y, None], steps)[1], np.zeros((4, 4)))


def test_lists_numbers_and_no_axis():
    x = normal((2, 2))
    np.testing.assert_array_equal(nn.concat(x, x, axis=None), np.tile(x.ravel(), 2))
    assert_close(nn.matmul(x, [[1, 2], [3, 4]]), x @ [[1, 2], [3, 4]])
    assert_close(nn.elu_backward(x, x=-0.3), x * np.exp(-0.3))
    assert nn.rescale(x, scale=np.float64(2)).dtype == "float64"
