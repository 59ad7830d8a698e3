"""Each row of the op table, exported and run on ONNX Runtime, with the CPU engine as its oracle."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import nnlib
from nnlib.graph import ops
from tests.support.compare import as_list, assert_close
from tests.support.folders import written
from tests.support.op_table import ROWS, flags, model_of, p, row
from translator import TranslationError
from translator.onnx.lowering import build_onnx_model

WITHOUT_FORM = (ops.RoiAlign, ops.PsRoiPool, ops.WarpPerspective, ops.StatelessUniform)
NATIVE = [
    row(ops.Lstm(gate="hard_sigmoid", slope=0.3, backwards=True), (5, 8), p(8, 2), (2,), (2,)),
    row(ops.Lstm(activation="relu", time_first=True), (4, 8), p(8, 2), None, p(1, 4, 2)),
    row(ops.Gru(gate="hard_sigmoid"), (5, 6), p(6, 2), p(6), (2,)),
    row(ops.Gru(reset_after=True, backwards=True), (5, 6), p(6, 2), p(6)),
    row(ops.Rnn(activation="relu", backwards=True), (5, 3), p(3, 3), (3,)),
]
FURTHER = [
    row(ops.Gru(reset_after=True), (5, 6), p(6, 2), p(6), None, flags(5)),
    row(ops.Gather(2, 1), (4, 5, 6), flags(3)),
    row(ops.Lrn(3, 2.0), (4, 7)),
    row(ops.Mod(), (7,), (7,)),
    row(ops.Atan2(), (7,), (7,)),
    row(ops.PriorBoxes((2.0, 4.0), (2.0, 1.0), (0.1, 0.1, 0.2, 0.2), clip=True), (2, 3, 2), (4, 5, 6)),
]


def has_form(each):
    return not isinstance(each.op, WITHOUT_FORM) and type(each.op).__module__ != ops.Accuracy.__module__


EXPORTED = [*filter(has_form, ROWS), *NATIVE, *FURTHER]


def run_onnx(model, values):
    proto = build_onnx_model(model.graph, "ops", "the op table")
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    inputs = model.graph.inputs.items()
    return session.run(None, {name: v.astype(x.dtype.storage) for (name, x), v in zip(inputs, values, strict=True)})


def assert_matches_cpu(got, model, values):
    want = as_list(nnlib.load(written(model, target="python")).predict(*values))
    for name, a, b in zip(model.graph.outputs, got, want, strict=True):
        if b.dtype == "int64":
            assert (a.dtype, a.tolist()) == (b.dtype, b.tolist()), name
        else:
            assert_close(a.astype("float32"), b, 1e-5, name)


@pytest.mark.parametrize("each", EXPORTED, ids=str)
def test_a_row(each):
    model, values = model_of(each)
    assert_matches_cpu(run_onnx(model, values), model, values)


SPATIAL = ops.Conv, ops.ConvTranspose, ops.Pool, ops.Resize, ops.Upsample, ops.UpsampleLinear, ops.Crop, ops.Pad


def takes_free_sizes(op):
    """The others are refused: they round up while they count padding, or have a stride longer than their window."""
    return isinstance(op, SPATIAL) and not (
        isinstance(op, ops.Pool) and (getattr(op, "count_padding", False) or op.stride == (2, 3))
    )


@pytest.mark.parametrize("each", [each for each in EXPORTED if takes_free_sizes(each.op)], ids=str)
def test_a_row_with_free_sizes(each):
    model, values = model_of(each)
    shape = each.operands[0] if isinstance(each.operands[0], tuple) else each.operands[0].shape
    (x,) = model.graph.inputs.values()
    free = [None] * (len(shape) - 1)
    x.shape = (None, *free, shape[-1]) if each.op.channels_last else (None, shape[0], *free)
    (node,) = model.graph.nodes
    node.results[0].shape = each.op.infer(*(operand.shape for operand in node.present))[0]
    model.inputs = {name: replace(spec, shape=x.shape) for name, spec in model.inputs.items()}
    for factor in 1, 2:  # odd sizes, and even ones
        larger = [np.tile(values[0], [1 if size or not axis else factor for axis, size in enumerate(x.shape)])]
        assert_matches_cpu(run_onnx(model, larger), model, larger)


@pytest.mark.parametrize("each", NATIVE, ids=str)
def test_onnxs_own_recurrent_layers_are_used(each):
    kinds = {node.op_type for node in build_onnx_model(model_of(each)[0].graph, "", "").graph.node}
    assert each.op.name.upper() in kinds


def test_all_ops_without_a_form_are_named_at_once():
    rows = [each for each in ROWS if not has_form(each)] + [row(ops.Dropout(0.5, training=True), (3,))]
    with pytest.raises(TranslationError) as caught:
        build_onnx_model(model_of(*rows)[0].graph, "", "")
    assert [each for i, each in enumerate(rows) if f"'r{i}_{each}'" not in str(caught.value)] == []
