"""The built-ins against loops over windows in float64."""

import functools
import itertools

import numpy as np
import pytest
from scipy import sparse

from nnlib import builtins
from tests.support.compare import assert_close, assert_names, normal
from tests.support.memory import allocating_less_than

SHAPE = [5, 3, 28, 28]
FILTERS = [4, 3, 3, 3]


def sparse_normal(shape, density, seed=0):
    return normal(shape, seed) * (np.random.default_rng(seed + 1).random(shape) < density)


def matrix(tensor):
    return tensor.reshape(len(tensor), -1)


def windows(sizes, window, stride, padding, full=False):
    """Yield each position, the input's cells under it, the window's cells over those, and its padded area."""
    rounded = np.ceil if full else np.floor
    counts = [int(rounded((n + 2 * p - w) / s)) + 1 for n, w, s, p in zip(sizes, window, stride, padding, strict=True)]
    for position in np.ndindex(*counts):
        starts = np.multiply(position, stride) - padding
        low, high = np.maximum(starts, 0), np.minimum(starts + window, sizes)
        area = (np.minimum(starts + window, np.add(sizes, padding)) - starts).prod()
        yield (..., *position), (..., *map(slice, low, high)), (..., *map(slice, low - starts, high - starts)), area


@functools.cache
def _list_windows(*geometry):
    return list(windows(*geometry))


def places_of(x, window, stride, padding, full=False):
    return _list_windows(x.shape[2:], tuple(window), tuple(stride), tuple(padding), full)


def pool_by_loops(x, kind, window, stride, padding, full=False, dy=None):
    """Return y and dx, for a `dy` that is a function of y's shape."""
    places = places_of(x, window, stride, padding, full)
    y = np.zeros((*x.shape[:2], *np.add(places[-1][0][1:], 1)))
    dy = dy(y.shape)
    dx = np.zeros(x.shape)
    for at, cells, _, area in places:
        seen = x[cells].reshape(*x.shape[:2], -1)
        if kind == "max":
            shares = np.arange(seen.shape[-1]) == seen.argmax(-1, keepdims=True)
        else:
            shares = np.full(seen.shape, 1 / area if kind == "avg" else 1)
        y[at] = (shares * seen).sum(-1)
        dx[cells] += (shares * dy[at][..., None]).reshape(x[cells].shape)
    return y, dy, dx


def convolve_by_loops(x, kernel, stride, padding, dy):
    places = places_of(x, kernel.shape[2:], stride, padding)
    y = np.zeros((len(x), len(kernel), *np.add(places[-1][0][1:], 1)))
    dy = dy(y.shape)
    dx = np.zeros(x.shape)
    dkernel = np.zeros(kernel.shape)
    for at, cells, taps, _ in places:
        y[at] = np.einsum("nchw,kchw->nk", x[cells], kernel[taps], dtype="float64")
        dx[cells] += np.einsum("nk,kchw->nchw", dy[at], kernel[taps])
        dkernel[taps] += np.einsum("nk,nchw->kchw", dy[at], x[cells])
    return y, dy, dx, dkernel


def assert_in_every_form(function, tensors, want, **options):
    for forms in itertools.product([np.asarray, sparse.csr_array], repeat=len(tensors)):
        got = function(*(form(matrix(tensor)) for form, tensor in zip(forms, tensors, strict=True)), **options)
        assert (type(got), got.dtype) == (np.ndarray, "float32")
        assert_close(got, matrix(want), 1e-5)


GRID = list(itertools.product([1, 2, 3], [0, 1, 2]))
DENSITIES = [0, 0.02, 0.1, 0.2, 0.5, 0.6, 0.9]


@pytest.mark.parametrize(("stride", "padding"), GRID)
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling_grid(kind, stride, padding):
    options = {"pool_size": [3, 3], "stride": [stride] * 2, "padding": [padding] * 2}
    for density, shape in zip(DENSITIES * 2, [SHAPE] * 7 + [[2, 5, 7, 8]] * 7, strict=True):
        x = sparse_normal(shape, density)
        y, dy, dx = pool_by_loops(x, kind, *options.values(), dy=lambda shape: sparse_normal(shape, 0.5, 5))
        assert_in_every_form(getattr(builtins, f"{kind}_pool"), [x], y, input_shape=shape, **options)
        assert_in_every_form(getattr(builtins, f"{kind}_pool_backward"), [x, dy], dx, input_shape=shape, **options)


@pytest.mark.parametrize(("stride", "padding"), [*GRID, ([2, 1], [0, 1])])
def test_convolution_grid(stride, padding):
    options = {"stride": np.broadcast_to(stride, 2), "padding": np.broadcast_to(padding, 2)}
    for densities in (0, 1, 1), (0.02, 1, 0), (0.02, 0.3, 0.02), (0.5, 0, 0.9), (0.9, 0.5, 0.1):
        x = sparse_normal(SHAPE, densities[0])
        kernel = sparse_normal(FILTERS, densities[1], 3)
        y, dy, dx, dkernel = convolve_by_loops(
            x, kernel, **options, dy=lambda shape, d=densities[2]: sparse_normal(shape, d, 5)
        )
        shapes = {"input_shape": SHAPE, "filter_shape": FILTERS}
        assert_in_every_form(builtins.conv2d, [x, kernel], y, **shapes, **options)
        assert_in_every_form(builtins.conv2d_backward_data, [kernel, dy], dx, **shapes, **options)
        assert_in_every_form(builtins.conv2d_backward_filter, [x, dy], dkernel, **shapes, **options)


@pytest.mark.parametrize("density", [0, 0.1, 1])
def test_channel_operators(density):
    x = sparse_normal(SHAPE, density)
    bias = np.float32([[2], [0], [-3]])
    assert_in_every_form(builtins.bias_add, [x, bias], x + bias[..., None])
    assert_in_every_form(builtins.bias_multiply, [x, bias], x * bias[..., None])
    assert_in_every_form(builtins.channel_sums, [x], x.sum((0, 2, 3), "float64"), C=3, H=28, W=28)


@pytest.mark.parametrize("kind", ["max", "avg", "sum"])
@pytest.mark.parametrize("rounding", ["valid", "full"])
@pytest.mark.parametrize(
    ("sizes", "window", "stride", "padding"),
    [([10], [3], [2], [0]), ([8, 7], [3, 2], [2, 1], [1, 0]), ([5, 6, 4], [2, 3, 4], [2, 2, 1], [0, 1, 2])],
)
def test_pooling_in_general(kind, rounding, sizes, window, stride, padding):
    x = normal((2, 5, *sizes))
    y, dy, dx = pool_by_loops(x, kind, window, stride, padding, rounding == "full", normal)
    options = {"pool_size": window, "stride": stride, "padding": padding, "rounding": rounding}
    assert_close(builtins.pool(x, kind, **options), y, 1e-6)
    assert_close(builtins.pool_backward(x, dy, kind, **options), dx, 1e-6)
    whole = {"max": np.max, "avg": np.mean, "sum": np.sum}[kind](x, tuple(range(2, x.ndim)), keepdims=True)
    assert_close(builtins.pool(x, kind), whole, 1e-6)


GEOMETRY = {"input_shape": [2, 2, 5, 4], "stride": [2, 1], "padding": [1, 1]}
POOLING = GEOMETRY | {"pool_size": [3, 2]}
CONVOLUTION = GEOMETRY | {"filter_shape": [3, 2, 3, 2]}
X = normal((2, 40)).astype("float64")
KERNEL = normal((3, 12), 1).astype("float64")


@pytest.mark.parametrize(
    ("at", "forward", "backward", "options"),
    [
        (X, builtins.max_pool, builtins.max_pool_backward, POOLING),
        (X, builtins.avg_pool, builtins.avg_pool_backward, POOLING),
        (
            X,
            lambda x, **o: builtins.conv2d(x, KERNEL, **o),
            lambda _, dy, **o: builtins.conv2d_backward_data(KERNEL, dy, **o),
            CONVOLUTION,
        ),
        (
            KERNEL,
            lambda k, **o: builtins.conv2d(X, k, **o),
            lambda _, dy, **o: builtins.conv2d_backward_filter(X, dy, **o),
            CONVOLUTION,
        ),
    ],
)
def test_gradients_by_central_differences(at, forward, backward, options):
    steps = 1e-5 * np.eye(at.size).reshape(-1, *at.shape)
    higher, lower = (np.array([(forward(at + sign * h, **options) ** 2).sum() / 2 for h in steps]) for sign in (1, -1))
    np.testing.assert_allclose(
        backward(at, forward(at, **options), **options).ravel(), (higher - lower) / 2e-5, 1e-6, 1e-7
    )


def test_an_implicit_zero_wins_a_maximum_and_the_first_takes_the_gradient():
    x = sparse.csr_array([[-1, 0, 0, 0, 0, -2, 0, 0]])
    options = {"input_shape": [1, 1, 2, 4], "pool_size": [2, 2], "stride": [2, 2]}
    assert builtins.max_pool(x, **options).tolist() == [[0, 0]]
    assert builtins.max_pool_backward(x, [[5, 7]], **options).tolist() == [[0, 5, 7, 0, 0, 0, 0, 0]]


@pytest.mark.parametrize("density", [0, 0.02])
@np.errstate(invalid="ignore")
def test_an_implicit_zero_times_nan_is_nan(density):
    x = matrix(sparse_normal(SHAPE, density))
    kernel = matrix(normal(FILTERS))
    kernel[1, 4] = np.nan
    y = builtins.conv2d(sparse.csr_array(x), kernel, input_shape=SHAPE, filter_shape=FILTERS).reshape(5, 4, -1)
    assert np.isnan(y).mean((0, 2)).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("form", [sparse.coo_matrix, sparse.csc_array, sparse.lil_array, sparse.csr_matrix])
def test_any_sparse_format(form):
    x = matrix(sparse_normal(SHAPE, 0.03))
    kernel = matrix(normal(FILTERS))
    shapes = {"input_shape": SHAPE, "filter_shape": FILTERS}
    assert_close(builtins.conv2d(form(x), kernel, **shapes), builtins.conv2d(x, kernel, **shapes), 1e-6)


def test_a_sparse_batch_is_never_dense_as_a_whole():
    x = sparse.random_array((400, 4 * 256 * 256), density=1e-4, format="csr", dtype="float32", rng=0)
    with allocating_less_than(4 * np.prod(x.shape) / 10):
        y = builtins.max_pool(x, input_shape=[400, 4, 256, 256])
    np.testing.assert_array_equal(y.ravel(), x.reshape(1600, -1).tocsr().max(axis=1).toarray().ravel())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pool_size": [8, 2]}, ["[8, 2]", "larger", "[5, 4]"]),
        ({"stride": [1]}, ["stride", "[1]", "2 whole numbers"]),
        ({"stride": [0, 1]}, ["stride", "from 1 on"]),
        ({"padding": [1, 1, 1]}, ["padding"]),
        ({"pool_size": [2.5, 2]}, ["pool_size", "2.5"]),
        ({"input_shape": [2, 3, 5, 4]}, ["(2, 40)", "(2, 60)"]),
        ({"padding": [3, 0]}, ["[3, 0]", "no cell"]),
        ({"input_shape": None}, ["matrix", "input_shape"]),
        ({"rounding": "up"}, ["'up'", "full"]),
    ],
)
def test_wrong_arguments_are_named(options, words):
    with pytest.raises(ValueError, match=r"\w") as caught:
        builtins.max_pool(X, **POOLING | options)
    assert_names(str(caught.value), *words)


def test_a_damaged_sparse_matrix_is_refused():
    x = sparse.csr_array(X)
    x.indices[3] = 10**6
    with pytest.raises(ValueError, match="damaged"):
        builtins.conv2d(x, KERNEL, **CONVOLUTION)


def test_a_result_is_never_a_view_of_the_input():
    x = normal((2, 3, 4))
    assert not np.shares_memory(builtins.max_pool(x, pool_size=[1]), x)
