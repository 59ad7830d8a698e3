"""SystemDS's own faults. Each test shows the fault, so that a fix in the engine gets noticed, and our way round it."""

import re
from pathlib import Path

import numpy as np
import pytest

import nnlib
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.dml import assert_matches_cpu, run
from tests.support.op_table import LINE, model_of, row
from translator import translate
from translator.emit.folder import write
from translator.graph import ops


def printed(*lines, **matrices):
    """Run the lines, and return the named matrix expressions as lists."""
    shown = [f'print("{name}: " + toString(matrix({m}, 1, length({m})), cols=9999))' for name, m in matrices.items()]
    output = run("\n".join([*lines, "while (FALSE) {}", *shown]))
    assert "Error" not in output, output
    return {name: list(map(float, cells.split())) for name, cells in re.findall(r"^(\w+): (.*)", output, re.MULTILINE)}


@pytest.mark.parametrize(
    ("cells", "built_in", "right"), [("1 3 2", [0, 100, 0], [0, 110, 0]), ("0 0 0", [0, 0, 0], [10, 100, 0])]
)
def test_max_pool_backward_with_overlap_and_with_zeros(cells, built_in, right):
    assert printed(
        f'X = matrix("{cells}", 1, 3)',
        'dout = matrix("10 100", 1, 2)',
        "A = max_pool_backward(X, dout, input_shape=[1,1,1,3], pool_size=[1,2], stride=[1,1], padding=[0,0])",
        "B = max_pooling_backward(dout=dout, X=X, size=list(1, 3), window=list(1, 2))",
        built_in="A",
        ours="B",
    ) == {"built_in": built_in, "ours": right}


def test_max_pool_backward_with_a_sparse_gradient():
    start = ["X = matrix(seq(1, 2 * 64 * 49), 2, 64 * 49)", "dout = rand(rows=2, cols=64, sparsity=0.1, seed=1)"]
    built_in = "max_pool_backward(X, dout, input_shape=[2,64,7,7], pool_size=[7,7], stride=[1,1], padding=[0,0])"
    assert "ArrayIndexOutOfBounds" in run("\n".join([*start, f"print(sum({built_in}))"]))
    ours = "dX = max_pooling_backward(dout=dout, X=X, size=list(7, 7), window=list(7, 7))"
    results = printed(*start, ours, dX="dX", dout="dout")
    assert any(results["dout"])
    assert np.reshape(results["dX"], (-1, 49)).tolist() == [[0] * 48 + [value] for value in results["dout"]]


def test_bias_multiply_on_mostly_zero_data():
    results = printed(
        'X = matrix("0 2 0 0 0 0 0 0 0 0 0 3", 3, 4)',
        'g = matrix("10 100", 2, 1)',
        "A = bias_multiply(X, g)",
        "B = scale_forward(X, g, 2)",
        built_in="A",
        ours="B",
    )
    assert {name: list(filter(None, cells)) for name, cells in results.items()} == {
        "built_in": [2, 3],
        "ours": [20, 300],
    }


def test_calls_that_leave_out_different_defaults():
    function = "f = function(Double a = 0, Double b = 0) return (Matrix[Double] Y) {\n"
    function += "while (FALSE) {}\nY = as.matrix(a + b)\n}"
    assert printed(function, "A = f(a=1)", "B = f(b=2)", first="A", second="B") == {"first": [1], "second": [0]}
    write(model_of(row(ops.Relu(0.5, ceiling=2.0), LINE), row(ops.Relu(0, 0.3, 2.0), LINE))[0], Path("out"))
    assert_matches_cpu("out")


def test_a_product_of_two_transposes():
    settings = "convolution_param { num_output: 2 kernel_size: 3 stride: 2 dilation: 2 weight_filler { type: 'msra' } }"
    assert_matches_cpu(translate(net_file(data("x", 2, 2, 3, 4), layer("Deconvolution", settings)), "out"))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("Y = predict(X, batch_size)", 'Y = X\nstop("on purpose")', "on purpose"),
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
