"""The detectors' ops on ONNX Runtime, with the CPU engine as their oracle."""

import numpy as np
import pytest

from nnlib.graph import ops
from tests.support.compare import slow_after
from tests.support.onnx_runs import assert_matches_cpu, run_onnx
from tests.support.op_table import BATCH, model_of, row
from translator.onnx.comparison import measure_boxes

PRIORS, CLASSES = 40, 4


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def draw_scores(rng, *shape):
    """Many of them tie."""
    return rng.integers(20, size=(BATCH, *shape)) / 20


@pytest.mark.parametrize("seed", slow_after(12, range(120)))
def test_detect(seed):
    rng = np.random.default_rng(seed)
    op = ops.Detect(
        CLASSES,
        background=pick(rng, 0, 2, -1),
        coding=pick(rng, "corner", "corner_size", "center_size"),
        use_variances=pick(rng, True, False),
        shared_boxes=pick(rng, True, False),
        threshold=pick(rng, None, 0.3, 0.5),
        candidates=pick(rng, None, 9, 100),
        overlap=pick(rng, 0.0, 0.3, 0.7),
        decay=pick(rng, 1.0, 0.9),
        keep=pick(rng, None, 7, 1000),
        clip=pick(rng, True, False),
        objectness=0.2,
    )
    starts = rng.uniform(-0.1, 0.4, (PRIORS, 2))
    priors = np.stack([np.hstack([starts, starts + rng.uniform(0.2, 0.7, (PRIORS, 2))]), rng.random((PRIORS, 4))])
    values = [
        rng.normal(0, 0.2, (BATCH, PRIORS * (4 if op.shared_boxes else 4 * CLASSES))),
        draw_scores(rng, PRIORS * CLASSES) * np.array([[1], [0.2], [1]]),  # the second sample may have no detection
        np.tile(priors.reshape(1, 2, -1), (BATCH, 1, 1)),
        *pick(rng, [], [draw_scores(rng, PRIORS * 2), rng.normal(0, 0.2, (BATCH, PRIORS * 4))]),
    ]
    assert_matches_cpu(model_of(row(op, *(x.shape[1:] for x in values)))[0], values)


def test_without_a_detection_each_sample_gets_a_blank_row():
    model, values = model_of(row(ops.Detect(3, threshold=9.0), (24,), (18,), (2, 24)))
    assert run_onnx(model, values)[0].tolist() == [[[[sample, *[-1] * 6] for sample in range(BATCH)]]]


@pytest.mark.parametrize("seed", slow_after(4, range(40)))
def test_propose_regions(seed):
    rng = np.random.default_rng(seed)
    sizes = (15.0, 31.0, 9.0), (15.0, 11.0, 40.0)
    limits = pick(rng, 20, 1000), pick(rng, 0.3, 0.7), pick(rng, 5, 300)
    op = ops.ProposeRegions(*sizes, 8, 3.5, pick(rng, 0.0, 9.0), *limits, keep_small=pick(rng, True, False))
    info = np.array([[40, 56, 1, 1.5], [33, 50, 0.5, 1], [40, 41, 1.2, 0.1]])[:, : pick(rng, 3, 4)]
    values = [draw_scores(rng, 6, 5, 7), rng.normal(0, 0.4, (BATCH, 12, 5, 7)), info]
    assert_matches_cpu(model_of(row(op, *(x.shape[1:] for x in values)))[0], values)


@pytest.mark.parametrize(
    "op",
    [ops.RoiPool(7, 3, 0.25), ops.RoiAlign(7, 3, 0.25), ops.RoiAlign(2, 3, 0.3, 2), ops.PsRoiPool(3, 0.25)],
    ids=lambda op: op.name,
)
@pytest.mark.parametrize("step", [2, 0.5, 0.001])
def test_regions_that_are_inside_out_or_reach_outside(op, step):
    rng = np.random.default_rng(0)
    model, _ = model_of(row(op, (18, 21, 14), (5,)))
    corners = np.round(rng.uniform(-20, 100, (400, 4)) / step) * step
    values = [rng.normal(size=(400, 18, 21, 14)), np.column_stack([rng.integers(400, size=400), corners])]
    assert_matches_cpu(model, values)


def test_the_comparison_of_boxes_allows_another_order_but_no_other_values():
    table = np.random.default_rng(0).random((1, 1, 100, 7))
    assert measure_boxes(table[:, :, ::-1], table) == 0
    assert measure_boxes(table[:, :, 1:], table) == 0
    assert measure_boxes(table[:, :, :50], table) > 0.1
    assert measure_boxes(table * [1, 1, 1, 1, 1, 1, 1.1], table) > 0.01
