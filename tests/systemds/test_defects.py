"""SystemDS's own faults. Each test shows the fault, so that a fix in the engine gets noticed, and our way round it."""

import functools
import re

import numpy as np
import pytest

import nnlib
from nnlib.graph import ops
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.dml import assert_matches_cpu, run
from tests.support.folders import written
from tests.support.op_table import LINE, model_of, row
from translator import translate

POOL = "input_shape=[1,1,1,3], pool_size=[1,2], stride=[1,1], padding=[0,0]"
SPARSE_GRADIENT = ["X = matrix(seq(1, 2 * 64 * 49), 2, 64 * 49)", "dout = rand(rows=2, cols=64, sparsity=0.1, seed=1)"]


def write_pooling_script(cells):
    return [
        f'X = matrix("{cells}", 1, 3)',
        'dout = matrix("10 100", 1, 2)',
        f"A = max_pool_backward(X, dout, {POOL})",
        "B = max_pooling_backward(dout=dout, X=X, size=list(1, 3), window=list(1, 2))",
    ]


# Each sets the matrices A and B.
SCRIPTS = {
    "overlap": write_pooling_script("1 3 2"),
    "zeros": write_pooling_script("0 0 0"),
    "sparse_gradient": [
        *SPARSE_GRADIENT,
        "A = dout",
        "B = max_pooling_backward(dout=dout, X=X, size=list(7, 7), window=list(7, 7))",
    ],
    "bias_multiply": [
        'X = matrix("0 2 0 0 0 0 0 0 0 0 0 3", 3, 4)',
        'g = matrix("10 100", 2, 1)',
        "A = bias_multiply(X, g)",
        "B = scale_forward(X, g, 2)",
    ],
    "defaults": [
        "f = function(Double a = 0, Double b = 0) return (Matrix[Double] Y) {",
        "while (FALSE) {}\nY = as.matrix(a + b)\n}",
        "A = f(a=1)",
        "B = f(b=2)",
    ],
}


@functools.cache
def run_scripts():
    """Return each script's A and B as lists. They share a run, and the empty loops keep them apart."""
    lines = []
    for name, script in SCRIPTS.items():
        shown = [f'print("{name} {m}: " + toString(matrix({m}, 1, length({m})), cols=9999))' for m in "AB"]
        lines += [*script, "while (FALSE) {}", *shown, "while (FALSE) {}"]
    output = run("\n".join(lines))
    assert "Error" not in output, output
    rows = dict(re.findall(r"^(\w+ [AB]): (.*)", output, re.MULTILINE))
    return {name: [list(map(float, rows[f"{name} {m}"].split())) for m in "AB"] for name in SCRIPTS}


@pytest.mark.parametrize(
    ("name", "built_in", "right"), [("overlap", [0, 100, 0], [0, 110, 0]), ("zeros", [0, 0, 0], [10, 100, 0])]
)
def test_max_pool_backward_with_overlap_and_with_zeros(name, built_in, right):
    assert run_scripts()[name] == [built_in, right]


def test_max_pool_backward_with_a_sparse_gradient():
    built_in = "max_pool_backward(X, dout, input_shape=[2,64,7,7], pool_size=[7,7], stride=[1,1], padding=[0,0])"
    assert "ArrayIndexOutOfBounds" in run("\n".join([*SPARSE_GRADIENT, f"print(sum({built_in}))"]))
    dout, dx = run_scripts()["sparse_gradient"]
    assert any(dout)
    assert np.reshape(dx, (-1, 49)).tolist() == [[0] * 48 + [value] for value in dout]


def test_bias_multiply_on_mostly_zero_data():
    built_in, ours = (list(filter(None, cells)) for cells in run_scripts()["bias_multiply"])
    assert (built_in, ours) == ([2, 3], [20, 300])


def test_calls_that_leave_out_different_defaults():
    assert run_scripts()["defaults"] == [[1], [0]]
    written(model_of(row(ops.Relu(0.5, ceiling=2.0), LINE), row(ops.Relu(0, 0.3, 2.0), LINE))[0])
    assert_matches_cpu("out")


def test_a_product_of_two_transposes():
    settings = "convolution_param { num_output: 2 kernel_size: 3 stride: 2 dilation: 2 weight_filler { type: 'msra' } }"
    assert_matches_cpu(translate(net_file(data("x", 2, 2, 3, 4), layer("Deconvolution", settings)), "out"))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("Y = predict(X, weights, batch_size)", 'Y = X\nstop("on purpose")', "on purpose"),
        ("Y = tanh(X)", "Y = X %*% X", r"(?i)dimension.*line \d+"),
        ("Y = tanh(X)", "Y = tanh(X", r"line \d+"),
        ('print("done")', "", "before the script printed 'done'"),
    ],
)
def test_an_error_is_raised_although_the_exit_status_is_zero(old, new, words):
    script = translate(net_file(data("x", 1, 3), layer("TanH")), "out").folder / "dml/predict.dml"
    script.write_text(script.read_text().replace(old, new))
    with pytest.raises(nnlib.EngineError, match=words):
        nnlib.load("out", "systemds").predict(np.ones((2, 3)))
