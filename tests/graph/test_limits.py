"""A number in a file buys neither memory nor text."""

from pathlib import Path

import pytest

from nnlib.graph import ops
from nnlib.graph.tensors import Tensor
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_names, refusal
from tests.support.folders import written
from tests.support.memory import allocating_less_than
from tests.support.op_table import IMAGE, LINE, model_of, p, row
from translator import TranslationError
from translator.common import limits
from translator.model.builder import Builder

LARGE = 10**7


@pytest.mark.parametrize(
    ("op", "shape", "words"),
    [
        (ops.Pad(2**20), (3, 4, 4), "its result is (N, 3, 2097156, 2097156)"),
        (ops.Pad(2**40), (None, None, 4), "its result is (N, ?, ?, 2199023255556)"),
        (ops.Upsample(10**30), (1, 1), f"{limits.TENSOR_VALUES:,} values"),
        (ops.Tile(1, limits.TENSOR_VALUES + 1), (1,), "its result"),
        (ops.StridedSlice(1, 1), (2**70,), "its input"),
        (ops.OneHot(2), (1,) * (limits.AXES - 1), "its result has 33 axes"),
        (ops.Reshape((2**30,) * 100_000), (None,), "its result has 100,000 axes"),
        (ops.Split(2**33), (2**33,), "8,589,934,592 parts"),
        (ops.Split(10**30, 0), (1,), "parts"),
    ],
)
def test_beyond_a_limit(op, shape, words):
    with pytest.raises(TranslationError) as caught:
        Builder().add("layer", op, Tensor("x", (None, *shape)))
    assert words in str(caught.value)


def test_at_the_limits():
    shape = (None, *[1] * (limits.AXES - 1))
    (y,) = Builder().add("layer", ops.Tile(-1, limits.TENSOR_VALUES), Tensor("x", shape))
    assert y.shape == (*shape[:-1], limits.TENSOR_VALUES)


def test_splits_share_one_budget():
    builder = Builder()
    x = Tensor("x", (None, 1))
    assert len(builder.add("first", ops.Split(limits.LAYERS + 1, 0), x)) == limits.LAYERS + 1
    with pytest.raises(TranslationError, match="cuts in all"):
        builder.add("second", ops.Split(2, 0), x)


def test_an_input_that_no_layer_reads():
    x = Tensor("x", (None, 2**20, 2**20))
    with pytest.raises(TranslationError, match="the input 'x'"):
        Builder().finish({"x": x}, {"x": x})


def test_the_refusal_names_the_layer():
    tiles = layer("Tile", "tile_param { tiles: 2000000000 }", name="copies")
    assert_names(refusal(net_file(data("x", 1, 100), tiles)), "net.prototxt", "'copies'", "(N, 200000000000)")


def test_large_numbers_within_the_limits_cost_nothing():
    rows = [
        row(ops.Tile(0, LARGE), LINE),
        row(ops.Tile(2, LARGE), LINE),
        row(ops.Resize((LARGE,)), LINE),
        row(ops.Resize((LARGE,), nearest=True), LINE),
        row(ops.Upsample(LARGE), LINE),
        row(ops.UpsampleLinear(LARGE), LINE),
        row(ops.Pad(LARGE), LINE),
        row(ops.Conv(1, LARGE, LARGE), LINE, p(1, 4, 2)),
        row(ops.ConvTranspose(LARGE, dilation=LARGE), LINE, p(4, 1, 2)),
        *(row(pool(LARGE, 1, "same"), IMAGE) for pool in (ops.MaxPool, ops.AvgPool, ops.MaxPoolPositions)),
        row(ops.Lrn(LARGE + 1), IMAGE),
        row(ops.OneHot(LARGE), LINE),
        row(ops.Unpool((LARGE,)), LINE, LINE),
    ]
    written(model_of(rows[0])[0], "warm")
    with allocating_less_than(LARGE / 2):
        written(model_of(*rows)[0])
    assert Path("out/dml/gradients.dml").stat().st_size < 100_000
