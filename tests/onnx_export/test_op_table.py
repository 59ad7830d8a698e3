"""Each row of the op table, exported and run on ONNX Runtime, with the CPU engine as its oracle."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import nnlib
from nnlib.graph import ops
from tests.support.compare import assert_close, assert_names, normal, slow_after
from tests.support.folders import written
from tests.support.onnx_runs import as_onnx, assert_matches_cpu, run_onnx
from tests.support.op_table import IMAGE, LINE, ROWS, WITHOUT_DML, Indices, Integers, flags, model_of, p, row
from translator import TranslationError

NATIVE = [
    row(ops.Lstm(gate="hard_sigmoid", slope=0.3, backwards=True), (5, 8), p(8, 2), (2,), (2,)),
    row(ops.Lstm(activation="relu", time_first=True), (4, 8), p(8, 2), None, p(1, 4, 2)),
    row(ops.Gru(gate="hard_sigmoid"), (5, 6), p(6, 2), p(6), (2,)),
    row(ops.Gru(reset_after=True, backwards=True), (5, 6), p(6, 2), p(6)),
    row(ops.Rnn(activation="relu", backwards=True), (5, 3), p(3, 3), (3,)),
    row(ops.Gru(reset_after=True), (5, 6), p(6, 2), p(6), None, flags(5)),
]
FURTHER = [
    row(ops.Gather(2, 1), (4, 5, 6), flags(3)),
    row(ops.Lrn(3, 2.0), (4, 7)),
    row(ops.ExtractPatches((3, 1), 2, "same"), IMAGE),
    row(ops.AvgPool(2, 2, ((2, 3), (0, 2)), count_padding=True), IMAGE),
    row(ops.Compare("<", 1e30), Integers(LINE, 9)),
    row(ops.Mod(), (7,), (7,)),
    row(ops.Atan2(), (7,), (7,)),
    row(ops.SparseCategoricalCrossentropy(reduction="full", ignore_label=1), LINE, (4,), positive=True, classes=7),
    row(ops.BinaryCrossentropy(reduction="sum"), LINE, LINE, positive=True, largest=0.9, classes=2),
    row(ops.ContrastiveLoss(9.0), (5,), (5,), (), classes=2),
    row(ops.WarpPerspective(fill_value=1.5, nearest=True), IMAGE, (8,), largest=1),
]


EXPORTED = [*ROWS, *WITHOUT_DML, *NATIVE, *FURTHER]


@pytest.mark.parametrize("each", EXPORTED, ids=str)
def test_a_row(each):
    model, values = model_of(each)
    assert_matches_cpu(model, values)


SPATIAL = (
    ops.Conv, ops.ConvTranspose, ops.Pool, ops.Resize, ops.Upsample, ops.UpsampleLinear, ops.Crop, ops.Pad,
    ops.WarpPerspective, ops.ExtractPatches,
)  # fmt: skip


def free_sizes(model, each):
    """Make the spatial sizes of the row's first input free, and return that."""
    x = next(iter(model.graph.inputs.values()))
    free = [None] * (x.rank - 2)
    x.shape = (None, *free, x.shape[-1]) if getattr(each.op, "channels_last", True) else (None, x.shape[1], *free)
    (node,) = model.graph.nodes
    node.results[0].shape = each.op.infer(*(operand.shape for operand in node.present))[0]
    model.inputs[x.name] = replace(model.inputs[x.name], shape=x.shape)
    return x


def takes_free_sizes(op):
    """Caffe, the only source of a maximum's positions, has no "same" padding."""
    return isinstance(op, SPATIAL) and not (isinstance(op, ops.MaxPoolPositions) and op.padding == "same")


@pytest.mark.parametrize("each", [each for each in EXPORTED if takes_free_sizes(each.op)], ids=str)
def test_a_row_with_free_sizes(each):
    model, (first, *others) = model_of(each)
    x = free_sizes(model, each)
    for factor in 1, 2:  # odd sizes, and even ones
        values = [np.tile(first, [1 if size or not axis else factor for axis, size in enumerate(x.shape)]), *others]
        assert_matches_cpu(model, values)


def draw_window_row(rng):
    window, stride, dilation = (tuple(rng.integers(1, high, 2).tolist()) for high in (5, 4, 3))
    margins = tuple(tuple(rng.integers(size, size=2).tolist()) for size in window)
    padding = [0, "same", margins][rng.integers(3)]
    ceil = padding != "same" and bool(np.all(np.less_equal(stride, window)) and rng.integers(3))
    kernel = p(2, 2, *window)
    op, *weights = [
        (ops.Conv(stride, padding, dilation), kernel),
        (ops.ConvTranspose(stride, padding, dilation=dilation), kernel),
        (ops.MaxPool(window, stride, padding, ceil),),
        (ops.MaxPoolPositions(window, stride, padding, ceil),),
        (ops.AvgPool(window, stride, padding, ceil, count_padding=bool(rng.integers(2))),),
    ][rng.integers(5)]
    return row(op, (2, *rng.integers(7, 14, 2).tolist()), *weights)


@pytest.mark.parametrize("seed", slow_after(1, range(20)))
def test_windows_of_any_geometry(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        each = draw_window_row(rng)
        model, values = model_of(each)
        assert_matches_cpu(model, values)
        if takes_free_sizes(each.op):
            free_sizes(model, each)
            assert_matches_cpu(model, values)


@pytest.mark.parametrize("each", slow_after(0, [each for each in EXPORTED if not all(each.whole)]), ids=str)
def test_a_row_on_ties_and_large_values(each):
    model, values = model_of(each)
    for change in lambda x: np.floor(2 * x) / 2 + 0.25, lambda x: x if each.largest < 1 else x * 8:
        changed = [x if is_whole else change(x) for x, is_whole in zip(values, each.whole, strict=True)]
        assert_matches_cpu(model, changed, 1e-4)


@pytest.mark.parametrize(
    ("each", "last", "fault"),
    [
        (row(ops.Embedding(), Integers((2,), 4), p(6, 3)), [1, -1], "an index is negative"),
        (row(ops.Embedding(), Indices((2,), 4), p(6, 3)), [1, 1.5], "an index is negative or not whole"),
        (row(ops.Embedding(), Integers((2,), 4), p(6, 3)), [1, 6], "out of data bounds"),
        (row(ops.Gather(-1, 1), (3,), Indices((2,), 3)), [0, -3], "an index is negative"),
        (row(ops.ClassHinge(), (5,), (), classes=5), -1, "a label is negative"),
        (row(ops.ContrastiveLoss(), (5,), (5,), (), classes=2), 2, "a label is not 0 or 1"),
        (row(ops.CheckRange("int8"), Integers((2,), 9)), [0, 128], "it overflows int8"),
        (row(ops.Reduce(kind="sum"), Integers((3,), 9)), [2**55, 1, -(2**55)], r"beyond 2\^53"),
        (row(ops.FloorDivide(), Integers((2,), 9), Integers((2,), 9)), [1, 0], "by zero"),
        (row(ops.CountIndices(4, strict=True), Integers((2,), 3)), [0, -1], "a category is negative"),
    ],
    ids=str,
)
def test_a_value_without_a_right_answer_fails_the_run(each, last, fault):
    model, values = model_of(each)
    values[-1][-1] = last
    with pytest.raises(Exception, match=fault):
        run_onnx(model, values)


@pytest.mark.parametrize(
    "op",
    [
        ops.Dropout(0.3, (2,), training=True),
        ops.AlphaDropout(0.3, training=True),
        ops.GaussianDropout(0.3, training=True),
        ops.GaussianNoise(0.5, training=True),
        ops.UniformNoise(0.5, training=True),
    ],
    ids=lambda op: op.name,
)
def test_noise_in_inference_has_the_same_distribution(op):
    model, _ = model_of(row(op, (20000, 2)))
    x = np.full((3, 20000, 2), 2.0)
    (got,) = run_onnx(model, [x])
    want = nnlib.load(written(model, target="python")).predict(x)

    def describe(y):
        return np.array([y.mean(), y.std(), np.mean(y[..., 0] == y[..., 1])])

    assert_close(describe(got), describe(want), 0.03)


@pytest.mark.parametrize(("alpha", "scale", "is_native"), [(1e-4, 255, True), (1.0, 1000, False)])
def test_lrn_of_small_channels_behind_large_ones(alpha, scale, is_native):
    model, (x,) = model_of(row(ops.Lrn(3, alpha), (12, 4, 4)))
    x[:, :4] *= scale
    assert_matches_cpu(model, [x])
    assert any(node.op_type == "LRN" for node in as_onnx(model).graph.node) == is_native


def test_all_layers_without_a_form_are_named_at_once():
    rows = [
        row(ops.RandomFlip("each", training=True), IMAGE),
        row(ops.Rnn(dropout=0.3, training=True), (5, 3), p(3, 3)),
        row(ops.HashBuckets(5), Integers((2,), 9)),
    ]
    with pytest.raises(TranslationError) as caught:
        as_onnx(model_of(*rows)[0])
    assert_names(str(caught.value), *(f"'r{i}_{each}'" for i, each in enumerate(rows)), "random", "FarmHash")


@pytest.mark.parametrize("kind", [ops.Rnn, ops.Lstm, ops.Gru])
@pytest.mark.parametrize(("backwards", "time_first"), list(itertools.product([False, True], repeat=2)))
def test_onnxs_own_recurrent_layers_take_every_mask(kind, backwards, time_first):
    masks = np.array(list(itertools.product([0.0, 1.0], repeat=4)))
    x = normal((16, 4, 2 * kind.gates))
    values = [x.swapaxes(0, 1), masks.T] if time_first else [x, masks]
    weights = [p(2 * kind.gates, 2), *[None] * (kind is ops.Gru), *[p(16, 2)] * kind.states]
    op = kind(backwards=backwards, time_first=time_first)
    assert_matches_cpu(model_of(row(op, values[0].shape[1:], *weights, flags(values[1].shape[1])))[0], values)


@pytest.mark.parametrize("each", NATIVE, ids=str)
def test_onnxs_own_recurrent_layers_are_used(each):
    kinds = {node.op_type for node in as_onnx(model_of(each)[0]).graph.node}
    assert each.op.name.upper() in kinds
