"""The kernels that are generated from the layers' formulas. test_library.py runs this file on the other builds."""

import itertools

import numpy as np
import pytest
from scipy import special

import nnlib
from nnlib.common.dispatch import Mode, using
from nnlib.engines.cpu.tuned.formulas import evaluate
from nnlib.reference.formulas import BoundFormula
from tests.support.compare import assert_close, normal
from tests.support.kernel_cases import list_formulas

FORMULAS = [pytest.param(formula, count, id=formula.function.__name__) for formula, count in list_formulas()]
SMALLEST = np.finfo("float32").smallest_subnormal


@pytest.mark.parametrize(("formula", "count"), FORMULAS)
@np.errstate(all="ignore")
def test_a_formula_equals_its_numpy(formula, count):
    arrays = [2 * normal((3, 50, 37), seed) for seed in range(count)]
    got = evaluate(arrays[0], formula, *arrays[1:])
    want = formula.apply(*(x.astype("float64") for x in arrays))
    np.testing.assert_allclose(got, want, 1e-5, 1e-5)


@pytest.mark.parametrize(("formula", "count"), FORMULAS)
@np.errstate(all="ignore")
def test_nan_infinity_and_kinks_give_what_they_give_in_numpy(formula, count):
    values = [np.nan, np.inf, -np.inf, 0, 1, -1, 0.5, -0.5, 3, -3, 200, -200]
    cells = np.float32(list(itertools.product(values, repeat=count)))
    arrays = [np.stack([column, np.ones_like(column)], 1) for column in cells.T]
    got = evaluate(arrays[0], formula, *arrays[1:])
    with using(Mode.REFERENCE):
        np.testing.assert_allclose(got, formula.apply(*arrays), 1e-5, 1e-4)


@pytest.mark.parametrize(
    ("function", "exact", "error"),
    [(function, function, 2e-7) for function in (np.exp, np.expm1, np.log, np.log1p, np.tanh)]
    + [(lambda x: x.erf(x), special.erf, 2e-7), (lambda x: x.erfc(x), special.erfc, 5e-7)],
    ids=["exp", "expm1", "log", "log1p", "tanh", "erf", "erfc"],
)
@np.errstate(all="ignore")
def test_a_vector_function_is_exact_to_a_few_digits_at_every_magnitude(function, exact, error):
    sizes = np.geomspace(1e-44, 3e38, 100_000)
    spans = (np.linspace(-end, end, 100_000) for end in (3, 110))
    x = np.concatenate([sizes, -sizes, *spans, [0, -1, np.inf, -np.inf, np.nan]], dtype="float32")
    want = exact(x.astype("float64"))
    want[want > np.finfo("float32").max] = np.inf
    np.testing.assert_allclose(evaluate(x, BoundFormula(function)), want, error, 4 * SMALLEST)


def test_a_function_without_a_vector_form_is_left_to_numpy():
    x = abs(normal((4, 5)))
    assert evaluate(x, BoundFormula(np.arctan)) is NotImplemented
    assert_close(nnlib.power(x, exponent=1.7), x.astype("float64") ** 1.7)


def test_many_broadcast_axes_are_left_to_numpy():
    a, b = normal((2, 3, 4, 5, 6)), normal((2, 1, 4, 1, 6), 1)
    np.testing.assert_array_equal(nnlib.multiply(a, b), a * b)


@pytest.mark.parametrize("shape", [(2, 5, 1, 1), (5, 1, 1), (2, 1, 6, 7), (1,)])
def test_channels_stay_last_in_memory(shape):
    x, factor = normal((2, 6, 7, 5)).transpose(0, 3, 1, 2), normal(shape, 1)
    y = nnlib.multiply(x, factor)
    np.testing.assert_array_equal(y, x * factor)
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous


def test_a_broadcast_view_counts_in_full():
    x, dout = normal((3, 20)), np.broadcast_to(normal((3, 1), 1), (3, 20))
    y = nnlib.log_softmax(x)
    assert_close(nnlib.log_softmax_backward(dout, y), dout * (1 - 20 * special.softmax(x.astype("float64"), -1)))


def test_a_number_may_be_a_term():
    x = normal((2, 3))
    np.testing.assert_array_equal(nnlib.add(1.5, x, 2), 1.5 + x + 2)


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), None])
@pytest.mark.parametrize("shape", [(4,), (3, 1), (1, 3, 4)])
def test_softmax_takes_any_axes_and_a_gradient_that_broadcasts(shape, axis):
    x, dout = normal((2, 3, 4)), normal(shape, 1)
    y = special.softmax(x.astype("float64"), axis)
    assert_close(nnlib.softmax(x, axis=axis), y)
    want = y * (dout - (dout * y).sum(axis, keepdims=True))
    assert_close(nnlib.softmax_backward(dout, np.float32(y), axis=axis), want, floor=1)


def test_no_samples_give_no_results():
    x = np.ones((0, 3, 4), "float32")
    assert nnlib.softmax(x, axis=1).shape == nnlib.standardize(x, axis=(1, 2)).shape == x.shape


@pytest.mark.parametrize("columns", range(1, 10))
def test_short_rows_share_a_vector_and_keep_their_own_values(columns):
    x, (gamma, beta), factor = normal((5003, columns)), normal((2, columns), 1), normal((5003, 1), 2)
    x[7, -1] = np.nan
    wide = x.astype("float64")
    np.testing.assert_allclose(nnlib.softmax(x), special.softmax(wide, -1), 1e-5)
    standardized = (wide - wide.mean(-1, keepdims=True)) / np.sqrt(wide.var(-1, keepdims=True) + 0.1)
    np.testing.assert_allclose(nnlib.layer_norm(x, gamma, beta, epsilon=0.1), standardized * gamma + beta, 1e-5, 1e-5)
    np.testing.assert_array_equal(nnlib.multiply(x, factor, gamma, beta[:1]), x * factor * gamma * beta[:1])


def test_a_long_row_does_not_drift():
    x = 100 + normal((2, 500_000))
    wide = x.astype("float64")
    want = (wide - wide.mean(-1, keepdims=True)) / wide.std(-1, keepdims=True)
    assert_close(nnlib.standardize(x, epsilon=0), want)
