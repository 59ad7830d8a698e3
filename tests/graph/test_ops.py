"""Every op, through the script that is generated for it."""

import dataclasses
import inspect
import sys

import numpy as np
import pytest

import nnlib
from nnlib.graph import Tensor, ops
from nnlib.graph.tracing import trace_both_modes
from nnlib.graph.tracing.rebinding import find_plain_globals
from tests.support.compare import as_list, assert_close, normal
from tests.support.finite_differences import assert_gradients
from tests.support.op_table import ROWS, WITHOUT_DML, model_of
from translator import TranslationError
from translator.emit.dml.ops import lower_graph
from translator.emit.passes import add_blocks, plan_passes
from translator.emit.python.script import generate_script

rows = pytest.mark.parametrize("row", ROWS, ids=str)


def compile_row(row):
    model, inputs = model_of(row)
    script = {"__name__": "model"}
    with_blocks = add_blocks(model)
    exec(generate_script(with_blocks, plan_passes(model, with_blocks))[0], script)
    return model, script, {param.name: param.value for param in model.params}, inputs


@pytest.mark.parametrize("row", [row for row in ROWS if not row.takes_integers], ids=str)
@pytest.mark.parametrize("training", [False, True])
def test_gradients_match_finite_differences(row, training):
    model, script, params, inputs = compile_row(row)
    grads = assert_gradients(script, params, inputs, training, whole=row.whole)
    assert set(grads) == {param.name for param in model.params if param.learned}


@pytest.mark.parametrize("row", [row for row in ROWS if row.takes_integers], ids=str)
def test_small_integers_give_what_float64_does(row):
    _, script, params, inputs = compile_row(row)
    results = []
    for arrays in inputs, [x.astype("float64") for x in inputs]:
        outputs, tensors = script["forward"](params, *arrays)
        dinputs, grads = script["backward"](params, tensors, *(normal(y.shape) for y in outputs))
        results.append([*outputs, *(dx for dx in dinputs if dx is not None), *grads.values()])
    for got, want in zip(*results, strict=True):
        assert_close(got, want, 0 if got.dtype == "int64" else 1e-6)


@rows
def test_predict_is_forward_with_the_inferred_shape_and_type(row):
    model, script, params, inputs = compile_row(row)
    inputs = [x.astype(tensor.dtype.storage) for x, tensor in zip(inputs, model.graph.inputs.values(), strict=True)]
    for array in *inputs, *params.values():
        array.setflags(write=False)
    outputs, tensors = script["forward"](params, *inputs)
    predicted = as_list(script["predict"](params, *inputs))
    for y, same, tensor in zip(outputs, predicted, model.graph.outputs.values(), strict=True):
        assert np.array_equal(y, same)
        assert (y.shape[1:], y.dtype) == (tensor.shape[1:], tensor.dtype.storage)
    douts = [np.array(y, "float32") for y in outputs]
    for dout in douts:
        dout.setflags(write=False)
    dinputs, grads = script["backward"](params, tensors, *douts)
    assert {array.dtype.name for array in (*dinputs, *grads.values()) if array is not None} <= {"float32"}


# The draws of a StatelessUniform start anew in each piece of a batch.
@pytest.mark.parametrize("row", [row for row in ROWS if not isinstance(row.op, ops.StatelessUniform)], ids=str)
def test_samples_are_called_independent_exactly_when_they_are(row):
    model, script, params, inputs = compile_row(row)
    whole = as_list(script["predict"](params, *inputs))[0]
    if whole.ndim == 0:
        assert not model.graph.independent_samples
        return
    try:
        apart = [as_list(script["predict"](params, *(x[i : i + 1] for x in inputs)))[0] for i in range(len(inputs[0]))]
    except ValueError:
        apart = []
    one_each = [len(y) for y in apart] == [1] * len(whole)
    assert model.graph.independent_samples == (one_each and np.allclose(np.concatenate(apart), whole))


@pytest.mark.parametrize(("axis", "mixes"), [(0, True), (-3, True), (1, False), (-1, False)])
def test_a_crop_of_the_batch_mixes_samples_from_whichever_end_its_axis_counts(axis, mixes):
    x = Tensor("x", (None, 4, 7))
    assert ops.CropLike(axis).mixes_samples(x, x) == mixes


@rows
def test_nan_is_never_lost(row):
    _, script, params, inputs = compile_row(row)
    spoiled = [x if whole else np.full_like(x, np.nan) for x, whole in zip(inputs, row.whole, strict=True)]
    if row.gives_integers_of_floats:
        with pytest.raises(ValueError, match=r"(?i)nan"):
            script["predict"](params, *spoiled)
        return
    outputs = as_list(script["predict"](params, *spoiled))
    if isinstance(row.op, ops.Accuracy):
        assert outputs == [0]
    else:
        assert all(np.isnan(y).any() for y in outputs) or not row.keeps_nan


@pytest.mark.parametrize("row", WITHOUT_DML, ids=str)
def test_an_op_without_dml_is_named(row):
    with pytest.raises(TranslationError, match=f"no DML form for 'r0_{row}'"):
        lower_graph(model_of(row)[0].graph)


@pytest.mark.parametrize("row", WITHOUT_DML, ids=str)
def test_an_op_that_works_on_the_host_answers_on_the_arrays_device(row, monkeypatch):
    pytest.importorskip("cupy")
    from tests.support.gpu import stand_in

    _, script, params, inputs = compile_row(row)
    want = script["predict"](params, *inputs)
    monkeypatch.setitem(sys.modules, "cupy", stand_in)
    got = script["predict"]({n: stand_in.asarray(p) for n, p in params.items()}, *map(stand_in.asarray, inputs))
    for ours, same in zip(as_list(got), as_list(want), strict=True):
        assert np.array_equal(ours.get(), same)


@pytest.mark.parametrize(
    ("op", "words"),
    [(ops.Dropout(0.5, (-1,)), "shared_axes is"), (ops.Split(1), "at least 2"), (ops.Split(0, 0), "at least 2")],
)
def test_attributes_that_a_script_would_misread_are_refused(op, words):
    with pytest.raises(ValueError, match=words):
        op.infer((None, 4))


@pytest.mark.parametrize("row", ROWS + WITHOUT_DML, ids=str)
def test_tracing_its_call_gives_the_op_back(row):
    model, script, _, _ = compile_row(row)
    assert find_plain_globals(script["forward"])
    known = {param.name: param for param in model.params}
    traced = trace_both_modes(script["forward"], model.graph.inputs, known.__getitem__).graph
    for got, want in zip(traced.nodes, model.graph.nodes, strict=True):
        assert (got.op.name, got.op.keywords(got.op.name)) == (want.op.name, want.op.keywords(want.op.name))
        assert [(y.shape, y.dtype) for y in got.results] == [(y.shape, y.dtype) for y in want.results]


def backward_name(op):
    """For an op without a gradient, that of its forward function."""
    return op.name if set(op.operands) <= set(op.fixed) else op.backward_function


def test_the_table_has_every_op_and_every_layer_function_belongs_to_one():
    elsewhere = {name for name, op in ops.by_name().items() if op.on_host}  # tests/preprocessing has these
    elsewhere.add("stop_gradient")  # whose gradient is not its derivative
    assert {row.op.name for row in ROWS + WITHOUT_DML} == set(ops.by_name()) - elsewhere
    called = {name for row in ROWS + WITHOUT_DML for name in (row.op.name, backward_name(row.op))}
    others = {
        "builtins",
        "ctc_greedy_decode",
        "data",
        "load",
        "main",
        "predict",
        "until_changed",
        "update_averages",
        "update_statistics",
        "update_sums",
    }
    rewritten = {"fold_batch_norm", "fold_scale", "fused_conv", "fused_dense", "relu_max_pool"}
    functions = {name for name in nnlib.__all__ if name.islower()} - others - rewritten - elsewhere
    assert called == functions


@pytest.mark.parametrize("row", ROWS + WITHOUT_DML, ids=str)
def test_no_attribute_is_dropped_on_the_way_to_nnlib(row):
    forward = inspect.signature(getattr(nnlib, row.op.name)).parameters
    backward = inspect.signature(getattr(nnlib, backward_name(row.op))).parameters
    assert {field.name for field in dataclasses.fields(row.op)} <= set(forward)
    assert [name.lstrip("*") for name in row.op.operands] == list(forward)[: len(row.op.operands)]
    if backward_name(row.op) != row.op.name:
        assert [name.lstrip("*") for name in row.op.needs] == list(backward)[1 : len(row.op.needs) + 1]


def test_sums_over_a_large_image_keep_their_precision():
    x = np.full((1, 2048, 2048, 2), 0.1, "float32")
    assert_close(nnlib.global_avg_pool(x, channels_last=True), [[0.1, 0.1]], 1e-6)


@pytest.mark.parametrize(
    "function", [nnlib.sigmoid, nnlib.softplus, nnlib.mish, nnlib.elu, nnlib.softmax, nnlib.log_softmax]
)
def test_large_values_do_not_overflow(function):
    with np.errstate(over="raise", invalid="raise"):
        assert np.isfinite(function(np.array([-1e4, 0, 1e4], "float32"))).all()
