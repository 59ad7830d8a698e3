"""Arguments that no script passes, and that the layer functions take since NumPy does."""

import numpy as np
import pytest
from scipy import special

import nnlib
from tests.support.compare import assert_close, normal


@pytest.mark.parametrize("dtype", ["int64", "float16", "float32"])
def test_a_label_names_one_of_many_classes_in_any_type(dtype):
    x, labels = (np.arange(3000) % 3).astype(dtype)[None], np.array([2052])
    want = special.softmax(x.astype("float64"), -1) - (np.arange(3000) == 2052)
    assert_close(nnlib.sparse_categorical_crossentropy_backward(1.0, x, labels, from_logits=True), want, 1e-3)
    assert (nnlib.class_hinge_backward(1.0, 0 * x, labels) < 0).sum() == 1
    assert [nnlib.accuracy(x, labels, top_k=k) for k in (2684, 2685)] == [0, 1]


def test_the_mean_of_truth_values_is_their_share():
    assert nnlib.reduce(np.array([[True, False, True, False]]), kind="mean") == 0.5


@pytest.mark.parametrize("axis", [1, -1])
def test_a_gradient_that_broadcasts_along_the_axis_counts_for_each_cell(axis):
    y = np.log(np.float32([[0.25, 0.75]]))
    assert_close(nnlib.log_softmax_backward(np.ones((1, 1), "float32"), y, axis=axis), np.array([[0.5, -0.5]]))


def test_a_probability_below_the_normal_numbers_is_not_zero():
    assert_close(nnlib.log(nnlib.softmax(np.float32([0, -90]))), np.array([0, -90.0]))


def test_a_recurrent_layer_on_no_samples_has_a_gradient_of_zeros():
    y, _, steps = nnlib.rnn(np.zeros((0, 3, 4), "float32"), normal((4, 4)))
    np.testing.assert_array_equal(nnlib.rnn_backward([y, None], steps)[1], np.zeros((4, 4)))


def test_lists_numbers_and_no_axis():
    x = normal((2, 2))
    np.testing.assert_array_equal(nnlib.concat(x, x, axis=None), np.tile(x.ravel(), 2))
    assert_close(nnlib.matmul(x, [[1, 2], [3, 4]]), x @ [[1, 2], [3, 4]])
    assert_close(nnlib.elu_backward(x, x=-0.3), x * np.exp(-0.3))
    assert nnlib.rescale(x, scale=np.float64(2)).dtype == "float64"
