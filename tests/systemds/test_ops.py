"""The op table on the real engine. Many rows share one model, and so one run."""

import random

import numpy as np
import pytest

from nnlib.graph import Tensor, ops
from nnlib.layers.conditions import RELATIONS
from nnlib.storage import Input
from tests.support.compare import normal, slow_after
from tests.support.dml import PATTERNS, assert_matches_cpu, differing, gradient_errors, load_rows
from tests.support.folders import written
from tests.support.op_table import IMAGE, ROWS, model_of, p, row
from translator.model.builder import Builder
from translator.model.core import Model

PARTS = 4
"""SystemDS takes a time to compile a script that is quadratic in its length."""


def assert_same(rows, pattern):
    net, oracle, inputs = load_rows(rows)
    rng, change = np.random.default_rng(0), PATTERNS[pattern]
    must_stay = [whole or entry.positive for entry in rows for whole in entry.whole]
    inputs = [x if stays else change(x, rng) for x, stays in zip(inputs, must_stay, strict=True)]
    for name, value in net.params.items():
        if pattern == "mostly zero" and value.ndim > 1:
            net.params[name] = oracle.params[name] = change(value, rng)
    want = oracle.predict(*inputs)
    assert differing(net.outputs, net.predict(*inputs), want) == {}
    douts = [normal(y.shape, i) for i, y in enumerate(want)]
    douts = [change(dout, rng) for dout in douts] if pattern == "mostly zero" else douts
    assert gradient_errors(net, oracle, inputs, douts) == {}


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("pattern", slow_after(2, PATTERNS))
def test_every_op_forward_and_backward(pattern, part):
    assert_same(ROWS[len(ROWS) * part // PARTS : len(ROWS) * (part + 1) // PARTS], pattern)


def random_window_row(rng):
    rank, last = rng.choice([1, 2, 2, 2, 3]), rng.random() < 0.3

    def each(low, high):
        return tuple(rng.randint(low, high) for _ in range(rank))

    def margins(most):
        before = [rng.randint(0, n) for n in most]
        return rng.choice(
            ["same", tuple(before), tuple((b, rng.randint(0, n)) for b, n in zip(before, most, strict=True))]
        )

    groups, width, filters, window, stride = *(rng.randint(1, 3) for _ in range(3)), each(1, 4), each(1, 3)
    kind, dilation = rng.choice([ops.Conv, ops.ConvTranspose, ops.MaxPool, ops.AvgPool]), rng.choice([1, 1, each(1, 2)])
    channels, size = groups * (filters if kind is ops.ConvTranspose else width), each(1, 8)
    shape, kernel = (*size, channels) if last else (channels, *size), p(groups * filters, width, *window)
    if kind is ops.Conv:
        return row(kind(stride, margins(window), dilation, groups, last), shape, kernel, p(groups * filters))
    if kind is ops.ConvTranspose:
        return row(kind(stride, margins(window), each(0, 1), dilation, groups, last), shape, kernel, p(groups * width))
    options = {"count_padding": rng.random() < 0.5} if kind is ops.AvgPool else {}
    padding = margins([n - 1 for n in window])
    return row(kind(window, stride, padding, rng.random() < 0.5, channels_last=last, **options), shape)


def is_valid(entry):
    try:
        entry.op.infer((None, *entry.operands[0]), *(stored.shape for stored in entry.operands[1:]))
    except ValueError:
        return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "pattern"), [(0, "dense"), (1, "mostly zero")])
def test_random_windows(seed, pattern):
    rng = random.Random(seed)
    assert_same(list(filter(is_valid, (random_window_row(rng) for _ in range(150)))), pattern)


def test_batch_statistics():
    written(model_of(*(entry for entry in ROWS if isinstance(entry.op, ops.BatchNorm)))[0])
    assert_matches_cpu("out", training=True)


def test_a_mean_over_the_batch_broadcasts_from_either_side():
    builder, x = Builder(), Tensor("x", (None, 3, 4))
    (mean,) = builder.add("mean", ops.Reduce(axis=(0, 1), kind="mean", keepdims=True), x)
    (row_mean,) = builder.add("row_mean", ops.Reduce(axis=0, kind="mean", keepdims=True), x)
    outputs = {
        f"{op.name}_{number}": builder.add(f"{op.name}_{number}", op, *operands)[0]
        for op in (ops.Add(), ops.Subtract(), ops.Multiply(), ops.Maximum())
        for number, operands in enumerate([(mean, x), (x, mean), (row_mean, x)])
    }
    graph = builder.finish({"x": x}, outputs)
    written(Model("centering", "a test", graph, graph, {"x": Input(x.shape)}, "random"))
    assert_matches_cpu("out")


def test_nan_is_never_lost():
    rows = [entry for entry in ROWS if entry.keeps_nan]
    net, _, inputs = load_rows(rows)
    wholes = [whole for entry in rows for whole in entry.whole]
    outputs = net.predict(*(x if whole else np.full_like(x, np.nan) for x, whole in zip(inputs, wholes, strict=True)))
    assert [name for name, y in zip(net.outputs, outputs, strict=True) if not np.isnan(y).any()] == []


@pytest.mark.parametrize("zeros", [0, 40])
def test_comparing_infinities_and_nan(zeros):
    values = np.float32([-np.inf, 1, np.inf, np.nan, 0, *[0] * zeros])
    net, _, _ = load_rows([row(ops.CompareTensors(relation), values.shape, (1,)) for relation in RELATIONS])
    a, b = np.tile(values, (len(values), 1)), values[:, None]
    for y, compare in zip(net.predict(*[a, b] * len(RELATIONS)), RELATIONS.values(), strict=True):
        np.testing.assert_array_equal(y, compare(a, b))


@pytest.mark.slow
def test_noise_has_the_distribution_of_the_cpu_engine():
    kinds = [ops.Dropout(0.4), ops.Dropout(0.4), ops.AlphaDropout(0.3), ops.GaussianDropout(0.3), ops.GaussianNoise(2)]
    kinds += [ops.Dropout(0.3, (1, 3)), ops.AlphaDropout(0.3, (0,))]
    rows = [row(op, IMAGE) for op in kinds]
    net, oracle, _ = load_rows(rows)
    ones = [np.ones((2000, *IMAGE))] * len(rows)
    masks, same, other = (net.gradients(ones, ones, training=True, seed=seed)[0] for seed in (1, 1, 2))
    for mask, want in zip(masks[:-1], oracle.gradients(ones, ones, training=True, seed=1)[0], strict=False):
        assert (mask.mean(), mask.std()) == pytest.approx((want.mean(), want.std()), abs=0.03)
    assert np.array_equal(masks, same)
    assert abs(np.corrcoef([masks[0].ravel(), masks[1].ravel(), other[0].ravel()]) - np.eye(3)).max() < 0.01
    assert [np.ptp(masks[5], axis=axis).any() for axis in range(4)] == [True, False, True, False]
    assert [np.ptp(masks[6], axis=axis).any() for axis in range(4)] == [False, True, True, True]

    fixed_on = [row(type(op)(**vars(op) | {"training": True}), IMAGE) for op in kinds[:5]]
    net, oracle, _ = load_rows(fixed_on)
    for y, want in zip(net.predict(*ones[:5]), oracle.predict(*ones[:5]), strict=True):
        assert (y.mean(), y.std()) == pytest.approx((want.mean(), want.std()), abs=0.04)
