"""Comparing the GPU engine with the reference engine, for `kernel_checks` and `model_checks`.

The tests run those checks on the stand-in, and `python -m benchmarks.gpu` on a GPU, so they need neither pytest nor
TensorFlow. Each works in the current folder, and returns its largest error as a share of its tolerance.
"""

import functools

import numpy as np

import nnlib
from nnlib.common.arrays import is_on_gpu, on_host


def register_check(groups, group, cases=((),)):
    """Return a decorator that puts a function into groups[group], once for each tuple of arguments."""

    def register(function):
        for case in cases:
            words = [getattr(part, "__qualname__", None) or str(part) for part in case]
            groups.setdefault(group, {})["-".join([function.__name__, *words])] = functools.partial(function, *case)
        return function

    return register


def cupy():
    import cupy

    return cupy


def map_arrays(change, value):
    if isinstance(value, dict):
        return {name: map_arrays(change, part) for name, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_arrays(change, part) for part in value)
    return change(value) if isinstance(value, np.ndarray | np.generic) or is_on_gpu(value) else value


def upload(value, dtype=None):
    """Keep the order of the axes in memory."""

    def upload_array(x):
        order = np.argsort(np.negative(x.strides), kind="stable")
        return cupy().asarray(np.array(x.transpose(order), dtype, order="C")).transpose(np.argsort(order).tolist())

    return map_arrays(upload_array, value)


def error(got, want, tolerance, floor=1e-6, what="the result"):
    """The tolerance is relative to the largest expected value, or to `floor`. The same cells must be finite."""
    if isinstance(want, dict):
        assert list(got) == list(want), what
        return max((error(got[name], want[name], tolerance, floor, name) for name in want), default=0)
    if isinstance(want, tuple | list):
        return max(error(a, b, tolerance, floor, what) for a, b in zip(got, want, strict=True))
    if want is None:
        assert got is None, what
        return 0
    got, want = np.asarray(on_host(got), float), np.asarray(want, float)
    assert got.shape == want.shape, f"{what} has shape {got.shape}, not {want.shape}"
    finite = np.isfinite(want)
    assert np.array_equal(np.isfinite(got), finite), f"{what} is finite in other cells"
    largest = abs(got[finite] - want[finite]).max(initial=0) / abs(want[finite]).max(initial=floor)
    assert largest <= tolerance, f"{what} is off by {largest:.2g} of its largest value"
    return largest / tolerance


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def load_on_both_engines(folder):
    return nnlib.load(folder, "gpu"), nnlib.load(folder, "reference")


def compare_passes(folder, inputs, training=True, tolerance=2e-5, floor=0.1):
    """Compare predictions and gradients."""
    net, oracle = load_on_both_engines(folder)
    errors = []
    # The third call is captured, and the fourth replays that on other values.
    for given in inputs, inputs, inputs, [x[::-1] for x in inputs]:
        want = oracle.predict(*given)
        errors.append(error(net.predict(*given), want, tolerance, floor))
    douts = [normal(y.shape, 9) for y in (want if isinstance(want, tuple) else [want])]
    for mode in {False, training}:
        got, want = (n.gradients(inputs, douts, training=mode, seed=1) for n in (net, oracle))
        errors.append(error(got, want, tolerance, floor))
    return max(errors)


def compare_training(folder, x, y, calls=1, **options):
    """Compare every measure's curve, and how far each parameter has moved."""
    net, oracle = load_on_both_engines(folder)
    errors = []
    start = dict(net.params)
    for _ in range(calls):
        histories = [n.fit(x, y, **{"epochs": 2, "batch_size": 4} | options) for n in (net, oracle)]
        errors.append(error(*histories, 1e-4, 0.1))
    moves = [{name: n.params[name] - value for name, value in start.items()} for n in (net, oracle)]
    scores = [n.evaluate(x, y, loss=options.get("loss"), ignore=options.get("ignore", ())) for n in (net, oracle)]
    return max(*errors, error(*moves, 1e-3, 1e-3), error(*scores, 1e-4, 0.1))


IMAGES = normal((10, 4, 8, 8))
LABELS = np.arange(10) % 3
SPARSE = {"loss": "sparse_categorical_crossentropy"}
MOMENTUM = {"optimizer": "momentum", **SPARSE}
