"""Graph ops on constants and sizes give Python values, which are TensorFlow's."""

import numpy as np
import pytest
import tensorflow as tf

from nnlib.graph import Tensor
from translator.keras.bare import BARE_OPS, Dialect, apply_bare_op
from translator.keras.files.budget import Budget
from translator.keras.lowering.table import Call
from translator.model.builder import Builder

GRID = [[1, -2, 3], [4, 0, 6]]
FLAGS = [[True, False], [True, True]]
NONE = np.zeros(0, "int32")

ROWS = [
    *[(op, {"x": GRID, "y": [1, 0, 4]}) for op in ("Less", "LessEqual", "Greater", "Equal", "NotEqual", "Maximum")],
    *[(op, {"x": GRID, "y": -4}) for op in ("FloorDiv", "FloorMod", "Sub")],
    *[(op, {"x": FLAGS, "y": [False, True]}) for op in ("LogicalAnd", "LogicalOr")],
    *[(op, {"x": [0.5, 2.5]}) for op in ("Sqrt", "Rsqrt", "Exp", "Log", "Cos", "Round", "Ceil", "Inv", "ZerosLike")],
    *[(op, {"x": GRID}) for op in ("Abs", "Sign", "Square", "Neg", "OnesLike")],
    *[(op, {"input": GRID}) for op in ("Shape", "Size", "Rank")],
    *[(op, {"input": GRID, "axis": [1]}) for op in ("Sum", "Prod", "Max", "Min")],
    *[(op, {"input": FLAGS, "axis": 0}) for op in ("All", "Any")],
    ("Sum", {"input": GRID, "axis": [0, 1]}, {"keep_dims": True}),
    ("Prod", {"input": NONE, "axis": [0]}),
    ("Pow", {"x": [2.0, 9.0], "y": [-1.0, 0.5]}),
    ("LogicalNot", {"x": FLAGS}),
    ("Cast", {"x": GRID}, {"DstT": "bool"}),
    ("Cast", {"x": [-1.5, 2.5]}, {"DstT": "int32"}),
    ("SelectV2", {"condition": [True, False, True], "t": GRID, "e": 7}),
    ("Select", {"condition": [False, True], "x": GRID, "y": [[7] * 3] * 2}),
    ("Range", {"start": 5, "limit": -2, "delta": -3}),
    ("Range", {"start": tf.constant(0.5), "limit": 2.1, "delta": 0.5}),
    ("Range", {"start": 2, "limit": 2, "delta": 1}),
    ("Fill", {"dims": [2, 1], "value": 3}),
    ("Tile", {"input": GRID, "multiples": [2, 3]}),
    ("BroadcastTo", {"input": [1, 2], "shape": [3, 2]}),
    ("BroadcastArgs", {"s0": [2, 1, 3], "s1": [4, 1]}),
    ("ExpandDims", {"input": GRID, "axis": -1}),
    ("Squeeze", {"input": [[1, 2]]}),
    ("Transpose", {"x": GRID, "perm": [1, 0]}),
    ("ReverseV2", {"tensor": GRID, "axis": [1]}),
    ("Roll", {"input": GRID, "shift": [1], "axis": [1]}),
    ("Pad", {"input": GRID, "paddings": [[1, 0], [0, 2]]}),
    ("Split", {"axis": 0, "value": GRID}, {"num_split": 2}),
    ("SplitV", {"value": [1, 2, 3], "size_splits": [0, -1, 1], "axis": 0}, {"num_split": 3}),
    ("GatherV2", {"params": GRID, "indices": [[2], [0]], "axis": 1}),
    ("GatherV2", {"params": [4, 5], "indices": NONE, "axis": 0}),
    ("MatrixDiagV3", {"diagonal": [1, 2], "k": 0, "num_rows": -1, "num_cols": -1, "padding_value": 0}),
]


@pytest.fixture
def lower():
    call = Call("op", Builder(), [], {}, [], {}, Budget(0), {})
    return lambda op, *inputs, **attributes: apply_bare_op(call, BARE_OPS[Dialect.NODE, op], inputs, attributes)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_constants_fold(row, lower):
    op, inputs, attributes = (*row, {})[:3]
    want = tf.nest.flatten(getattr(tf.raw_ops, op)(**inputs, **attributes))
    got = lower(op, *(np.asarray(x).tolist() for x in inputs.values()), **attributes)
    for value, expected in zip(map(np.array, got), map(np.array, want), strict=True):
        assert value.shape == expected.shape
        assert value.dtype.kind == expected.dtype.kind or not value.size
        np.testing.assert_allclose(value, expected, 1e-6)


def test_a_free_size_folds_only_where_its_value_cannot_matter(lower):
    ((batch, length),) = lower("Shape", Tensor("x", (None, None)))
    (longer,) = lower("AddV2", length, 1)
    assert lower("Greater", [batch, length], 0) == ([True, True],)
    assert lower("Less", longer, length) == (False,)
    assert lower("Maximum", length, 1) == (length,)
    unknown = [("Greater", length, 1), ("Equal", length, batch), ("Minimum", length, 9), ("FloorDiv", 100, length)]
    unknown += [("FloorDiv", length, 10**6), ("Floor", *lower("Inv", length)), ("Sign", *lower("Sub", length, 5))]
    assert [op for op, *inputs in unknown if not isinstance(lower(op, *inputs)[0], Tensor)] == []
