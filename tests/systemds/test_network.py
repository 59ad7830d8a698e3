"""network.dml, as a user's own script or SystemDS's Python API imports it. The CPU engine is the oracle."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnlib
from nnlib.engines.systemds import install
from nnlib.storage import binary_blocks
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, normal
from tests.support.dml import java
from tests.support.keras_oracle import chain, keras, randomize
from translator import translate

L = keras.layers
X = normal((5, 4, 5, 2))
ROWS = X.reshape(len(X), -1)


def residual_net(folder, seed=0, last="scores"):
    x = image = keras.Input(X.shape[1:])
    for i in range(3):
        y = L.BatchNormalization(name=f"block{i}_bn")(L.Conv2D(2, 3, padding="same", name=f"block{i}_conv")(x))
        x = L.Activation("tanh")(L.Add()([x, y]))
    model = keras.Model(image, L.Dense(3, name=last)(L.Flatten()(x)))
    return nnlib.load(translate(randomize(model, seed), folder))


def run(text, *results):
    """Run a script that has X, and return the named matrices."""
    binary_blocks.write(Path("x"), ROWS)
    writes = [f'write({name}, "{name}", format="binary")' for name in results]
    Path("own.dml").write_text("\n".join(['X = read("x")', text, *writes]))
    output = java("own.dml")
    assert "Error" not in output, output
    return [binary_blocks.read(Path(name)) for name in results]


def test_two_networks_and_two_sets_of_weights_stay_apart():
    first, second = residual_net("my first"), residual_net("second", seed=1)
    third = nnlib.load(translate(net_file(data("x", 1, ROWS.shape[1]), layer("TanH")), "third"))
    script = """
        source("my first/dml/network.dml") as first
        source("second/dml/network.dml") as second
        source("third/dml/network.dml") as third
        own = first::load("my first/dml/weights")
        other = second::load("second/dml/weights/")
        A = first::predict(X, own)
        B = second::predict(X, other)
        C = first::predict(X, other)
        D = first::predict(X, own)
        E = third::predict(X, third::load("third/dml/weights"))
    """
    got = run(script, *"ABCDE")
    assert abs(got[0] - got[1]).max() > 0.1
    for y, net in zip(got, [first, second, second, first], strict=False):
        assert_close(y, net.predict(X))
    assert_close(got[4], third.predict(ROWS))


def test_forward_in_both_modes_and_backward():
    net = residual_net("out")
    script = """
        source("out/dml/network.dml") as net
        weights = net::load("out/dml/weights")
        on = TRUE
        off = FALSE
        [A, cache] = net::forward(X, weights, on, 1)
        [B, other_cache] = net::forward(X, weights, off, 1)
        [dA, gradients] = net::backward(B, weights, cache)
        [dB, other_gradients] = net::backward(B, weights, other_cache)
        dW = as.matrix(gradients["block1-conv-kernel"])
    """
    y, da, db, dw = run(script, "B", "dA", "dB", "dW")
    assert_close(y, net.predict(X))
    (want_da,), grads = net.gradients([X], [y], training=True)
    assert_close(da.reshape(X.shape), want_da)
    assert_close(dw.ravel(), grads["block1_conv/kernel"].ravel())
    assert_close(db.reshape(X.shape), net.gradients([X], [y])[0][0])


def test_calls_that_differ_only_in_variables():
    """Where it knows every size, SystemDS would give all calls the numbers of one."""
    translate(net_file(data("x", 1, ROWS.shape[1]), layer("Dropout")), "dropout")
    nets = [residual_net("first"), residual_net("second", seed=1)]
    script = """
        source("dropout/dml/network.dml") as dropout
        source("first/dml/network.dml") as net
        on = TRUE; off = FALSE; one = 1; two = 2; first = "first/dml/weights"; second = "second/dml/weights"
        while (FALSE) {}
        none = list()
        [A, cache] = dropout::forward(X, none, on, one)
        [B, cache] = dropout::forward(X, none, off, one)
        [C, cache] = dropout::forward(X, none, on, two)
        D = net::predict(X, net::load(first))
        E = net::predict(X, net::load(second))
        pair = list(X, X)
        left = net::set_at(pair, one, 2 * X)
        right = net::set_at(pair, two, 2 * X)
        F = as.matrix(left[1]) - as.matrix(right[1])
    """
    dropped, kept, dropped_otherwise, *ys, difference = run(script, *"ABCDEF")
    assert 0.3 < np.mean(dropped == 0) < 0.7
    assert 0.3 < np.mean(dropped != dropped_otherwise) < 0.7
    for got, want in zip([kept, *ys, difference], [ROWS, *(net.predict(X) for net in nets), ROWS], strict=True):
        assert_close(got, want)


def test_a_training_loop_of_ones_own():
    # The first bias is a column as long as the list, which SystemDS would take for the whole list.
    model = randomize(chain(keras, ROWS.shape[1:], L.Dense(4, "tanh"), L.Dense(2)))
    net, oracle = (nnlib.load(translate(model, "out", force=True)) for _ in range(2))
    script = """
        source("out/dml/network.dml") as net
        weights = net::load("out/dml/weights")
        for (step in 1:3) {
          [Y, cache] = net::forward(X, weights, TRUE, step)
          [dX, gradients] = net::backward(2 * (Y - X[, 1:2]) / length(Y), weights, cache)
          for (i in 1:length(gradients))
            weights = net::set_at(weights, i, as.matrix(weights[i]) - 0.1 * as.matrix(gradients[i]))
        }
        write(weights, "tuned/parameters", format="binary")
        Y = net::predict(X, weights)
    """
    (y,) = run(script, "Y")
    oracle.fit(ROWS, ROWS[:, :2], loss="mse", optimizer="sgd", learning_rate=0.1, epochs=3, batch_size=len(X))
    assert_close(y, oracle.predict(ROWS))
    net.load_weights("tuned")
    assert_close(net.predict(ROWS), y)
    net.load_weights("out/dml/weights")
    assert_close(net.predict(ROWS), model(ROWS))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('weights = net::load("small/dml/weights")', "does not hold the 20 weights"),
        ("X = X[, 1:20]", "X must have 40 columns"),
        ("dY = dY[1, ]", "dY must be 5 by 3"),
    ],
)
def test_what_does_not_fit_stops_the_script(line, words):
    residual_net("out")
    translate(chain(keras, (3,), L.Dense(2)), "small")
    script = f"""
        source("out/dml/network.dml") as net
        weights = net::load("out/dml/weights")
        dY = X[, 1:3]
        {line}
        [Y, cache] = net::forward(X, weights, FALSE, 0)
        [dX, gradients] = net::backward(dY, weights, cache)
    """
    with pytest.raises(AssertionError, match=words):
        run(script, "dX")


def test_load_says_so_where_java_does_not_read_utf8():
    translate(chain(keras, (3,), L.Dense(2)), "out")
    Path("own.dml").write_text('source("out/dml/network.dml") as net\nprint(length(net::load("out/dml/weights")))')
    assert "-Dfile.encoding=UTF-8" in java("own.dml", encoding="US-ASCII")


PYTHON_API = """
import numpy as np
from systemds.context import SystemDSContext

with SystemDSContext() as sds:
    net = sds.source("out/dml/network.dml", "net")
    weights = net.load('"out/dml/weights"')
    np.save("y.npy", net.predict(sds.from_numpy(np.load("x.npy")), weights).compute())
"""


def test_the_python_api():
    """It finds the functions by counting braces, and runs what it takes for their parameters as Python."""
    net = residual_net("out", last="} f = function(Double x = 1 + ) { *")
    np.save("x.npy", np.float64(ROWS))
    path = os.pathsep.join([str(Path(install.find_java()).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "LC_ALL": "C.UTF-8"}
    subprocess.run([sys.executable, "-c", PYTHON_API], env=environment, check=True, timeout=600)
    assert_close(np.load("y.npy"), net.predict(X))
