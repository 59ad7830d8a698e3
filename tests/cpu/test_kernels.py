"""Each tuned kernel against the NumPy reference, in float64. test_library.py runs this file on the other builds."""

import inspect
import sys

import numpy as np
import pytest
from scipy.special import expit

from nnlib.common import array_cache, geometry
from nnlib.common.dispatch import Mode, tunable, tuned_version, using
from nnlib.engines.cpu import target
from nnlib.engines.cpu.tuned import narrow, winograd
from nnlib.layers.recurrent import run_steps, run_steps_backward
from nnlib.reference import channels, convolution, copying, recurrent, sampling
from nnlib.reference.pointwise import NO_RELU, apply_epilogue
from tests.support.compare import assert_close, normal
from tests.support.kernel_cases import ACTIVATIONS, CASES, RELU_PARAMS, Draw, counts_of

SEEDS = 60
TUNED = [kernel for kernel in CASES if kernel.__module__ != sampling.__name__]
WHOLE_LAYERS = {run_steps, run_steps_backward}
"""test_recurrent.py compares these."""


def to_float64(value):
    if type(value) is tuple:
        return tuple(map(to_float64, value))
    return value.astype("float64") if hasattr(value, "astype") else value


def arrays_in(result):
    return [array for part in result for array in arrays_in(part)] if isinstance(result, tuple) else [result]


def assert_same(got, want, seed, scale=1):
    what = f"seed {seed}"
    for a, b in zip(arrays_in(got), arrays_in(want), strict=True):
        assert a.dtype == "float32"
        np.testing.assert_array_equal(np.isfinite(a), np.isfinite(b), what)
        assert_close(*(np.where(np.isfinite(b), each, 0) for each in (a, b)), 1e-5, what, floor=scale)


def test_every_tunable_kernel_has_a_case():
    modules = [module for name, module in sys.modules.items() if name.startswith("nnlib.")]
    functions = [value for module in modules for value in vars(module).values() if inspect.isfunction(value)]
    dispatching = tunable(print).__code__
    tunables = {function for function in functions if function.__code__ is dispatching}
    assert tunables == {*CASES, *WHOLE_LAYERS, copying.allocate}


@pytest.mark.parametrize("poison", [None, np.nan, np.inf])
@pytest.mark.parametrize("kernel", TUNED, ids=lambda kernel: f"{kernel.__module__.split('.')[-1]}.{kernel.__name__}")
@np.errstate(invalid="ignore")
def test_tuned_equals_reference(kernel, poison):
    tuned = tuned_version(kernel, "cpu")
    cases = [CASES[kernel](Draw(seed, poison)) for seed in range(SEEDS if poison is None else SEEDS // 2)]
    results = [tuned(*arguments) for arguments in cases]  # in a row, since the worker threads spin after each
    for seed, (arguments, got) in enumerate(zip(cases, results, strict=True)):
        assert_same(got, kernel.__wrapped__(*map(to_float64, arguments)), seed)


@pytest.mark.parametrize("poison", [None, np.nan, -np.inf])
@np.errstate(invalid="ignore")
def test_winograd_equals_reference(poison):
    for seed in range(SEEDS // 4):
        draw = Draw(seed, poison)
        inputs, filters = draw.up_to(80, 32), draw.up_to(140, 32)
        x = draw.data(draw.up_to(3), draw.up_to(30, 15), draw.up_to(30, 15), inputs)
        kernel = array_cache.freeze(draw.weights(filters, inputs, 3, 3) / 20)
        sweeps = geometry.sweeps(x.shape[1:3], 3, 1, draw.one_of([0, 1, ((2, 0), (1, 3))]))
        addend, bias = draw.maybe(draw.weights(len(x), *counts_of(sweeps), filters)), draw.maybe(draw.weights(filters))
        arguments = x, kernel, bias, sweeps, 1, addend, draw.one_of(RELU_PARAMS[:-1] + ACTIVATIONS[-3:-1])
        with using(Mode.PREDICTING):
            got = convolution.forward(*arguments)
        assert ((winograd.transform_kernel, ()) in array_cache.cache_of(kernel)) == (poison is None)
        sums = convolution.forward(*map(to_float64, arguments[:-1]), NO_RELU)
        assert_same(got, apply_epilogue(sums, None, arguments[-1]), seed, scale=sums[np.isfinite(sums)].max())


@pytest.mark.parametrize("outlier", [100, -9999, 1e9, 9.97e36])
@pytest.mark.parametrize("rows", [slice(12, 13), slice(12, None)])
def test_an_outlier_stays_in_its_windows(outlier, rows):
    x, kernel = normal((1, 32, 32, 32)), array_cache.freeze(normal((32, 32, 3, 3), 1) / 100)
    x[0, rows, 6:, 3] = outlier
    arguments = x, kernel, None, geometry.sweeps((32, 32), 3, 1, 1), 1, None, NO_RELU
    with using(Mode.PREDICTING):
        got = convolution.forward(*arguments)
    assert_close(got[:, :11], convolution.forward(*map(to_float64, arguments))[:, :11])


@pytest.mark.parametrize("poison", [None, np.inf])
@np.errstate(invalid="ignore")
def test_one_long_filter_equals_reference(poison):
    for seed in range(SEEDS // 4):
        draw = Draw(seed, poison)
        window, width = draw.up_to(300, 64), draw.up_to(3)
        x, kernel = draw.data(2, draw.up_to(900, 300), width), draw.weights(1, width, window) / 10
        sweeps = geometry.sweeps(x.shape[1:2], window, draw.up_to(4), draw.one_of([0, "same", ((40, 3),)]))
        addend = draw.maybe(draw.weights(2, *counts_of(sweeps), 1))
        arguments = x, kernel, draw.maybe(draw.weights(1)), sweeps, 1, addend, draw.one_of(RELU_PARAMS)
        assert_same(convolution.forward(*arguments), convolution.forward(*map(to_float64, arguments)), seed)


@pytest.mark.parametrize("poison", [None, np.inf])
@np.errstate(invalid="ignore")
def test_the_gradient_of_a_few_filters_equals_reference(poison):
    lanes = target.current().lanes
    for seed in range(SEEDS // 2):
        draw = Draw(seed, poison)
        sizes = [draw.up_to(6, 4) for _ in range(draw.up_to(2, 0))] + [draw.up_to(40, 20)]
        dilation = [draw.up_to(2) for _ in sizes[1:]] + [1]
        sweeps = geometry.sweeps(sizes, draw.up_to(2), draw.up_to(2), draw.one_of([0, 1, "same"]), dilation)
        x = draw.data(17, *sizes, draw.one_of([32, 48, 80]))
        dy = draw.weights(17, *counts_of(sweeps), draw.up_to(lanes))
        assert narrow.suits_gradient(x.shape, dy.shape[-1], sweeps)
        arguments = dy, x, sweeps, 1
        assert_same(
            convolution.backward_kernel(*arguments), convolution.backward_kernel(*map(to_float64, arguments)), seed
        )


def test_a_low_pass_filter_rounds_little():
    taps = np.sinc(np.arange(-127.5, 128) / 2) * np.hamming(256) / 2
    arguments = normal((1, 4000, 1)), np.float32([[taps]]), None, geometry.sweeps((4000,), 256, 2, 0), 1, None, NO_RELU
    assert_close(convolution.forward(*arguments), convolution.forward(*map(to_float64, arguments)), 3e-7)


def test_the_gates_are_exact_to_a_few_digits_at_every_magnitude():
    x = np.geomspace(1e-30, 1e30, 200_000, dtype="float32")
    x = np.concatenate([x, -x, np.linspace(-90, 90, 200_000, dtype="float32"), np.float32([0, np.inf, -np.inf])])
    wide, high = x.astype("float64"), np.full_like(x, 100)

    def new_cell(input_gate, candidate):
        sums = np.stack([input_gate, high, candidate, high], 1)
        return recurrent.lstm_gates(sums, np.zeros_like(sums), np.zeros((len(x), 1), "float32"))[1][:, 0]

    np.testing.assert_allclose(new_cell(high, x), np.tanh(wide), 3e-7)
    np.testing.assert_allclose(new_cell(x, high), expit(wide), 3e-7, np.finfo("float32").tiny)


def test_the_variance_survives_a_large_mean():
    x = 1000 + normal((4000, 5)) / 10
    np.testing.assert_allclose(channels.moments(x)[1], x.var(0, dtype="float64"), 1e-5)


def test_a_long_sum_does_not_drift():
    x = np.full((4, 300, 300, 3), 0.1, "float32")
    dkernel = convolution.backward_kernel(x, x, geometry.sweeps((300, 300), 1, 1, 0), 1)
    np.testing.assert_allclose(dkernel, 3600, 1e-5)
