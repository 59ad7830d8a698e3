"""One net under several threads, and forks in between."""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import nnlib
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import normal, translated
from tests.support.training import dense

X = normal((3, 8))
SGD = {"loss": "mse", "optimizer": "sgd", "learning_rate": 0.1}


def deep_net():
    """Its script folds each Scale."""
    layers = [data("x", 1, 8), layer("Split", "", "x", "h0")]
    for i in range(1, 7):
        layers += [dense(f"h{i}", f"h{i - 1}", 8), layer("Scale", "", f"h{i}", f"h{i}", f"scale{i}")]
    return translated(net_file(*layers))


def saved_prediction(net):
    net.save("saved")
    return nnlib.load("saved").predict(X)


READERS = {
    "predict": lambda net: net.predict(X),
    "gradients": lambda net: net.gradients([X], [X])[0][0],
    "evaluate": lambda net: np.float64(net.evaluate(X, X, loss="mse")["loss"]),
    "save": saved_prediction,
}


@pytest.mark.parametrize("reader", READERS)
def test_a_call_sees_one_whole_set_of_parameters(reader):
    net = deep_net()
    stop = threading.Event()

    def answer():
        return READERS[reader](net).tobytes()

    def replace_weights():
        while not stop.is_set():
            net.load_weights("out")
            net.fit(X, X, **SGD)

    expected = {answer()}
    net.fit(X, X, **SGD)
    expected.add(answer())
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    writer = threading.Thread(target=replace_weights)
    writer.start()
    try:
        answers = {answer() for _ in range(30 if reader == "save" else 200)}
    finally:
        sys.setswitchinterval(usual)
        stop.set()
        writer.join()
    assert len(answers - expected) == 0


# The other thread dawdles in the function named, and the fork comes just then.
FORK = """
import os, signal, sys, threading, time, nnlib, numpy as np
net, x, inside = nnlib.load("out"), np.ones((3, 8)), threading.Event()
def dawdle(frame, event, argument):
    if event == "return" and frame.f_code.co_name == sys.argv[2] and sys.argv[1] in frame.f_code.co_filename:
        sys.setprofile(None)
        inside.set()
        time.sleep(0.2)
(thread := threading.Thread(target=lambda: (sys.setprofile(dawdle), net.predict(x)))).start()
assert inside.wait(100)
if not os.fork():
    signal.alarm(20)
    np.save("child.npy", net.predict(x))
    os._exit(0)
os.wait()
"""


@pytest.mark.parametrize(
    "place",
    [
        ("programs.py", "_fold_weights"),
        ("tracer.py", "apply"),
        ("ops/shaping.py", "<module>"),
        (str(Path("cpu/tuned")), "<module>"),
        ("llvmlite/binding/ffi.py", "__enter__"),
    ],
)
def test_a_child_forked_while_another_thread_predicts(place):
    net = deep_net()
    subprocess.run([sys.executable, "-c", FORK, *place], check=True)
    np.testing.assert_array_equal(np.load("child.npy"), net.predict(np.ones((3, 8))))


PRODUCTS = """
import os, signal, threading, nnlib, numpy as np
a, steps, kernel = (np.ones(shape) for shape in [(300, 300), (64, 3, 1024), (1024, 256)])  # float64 goes to BLAS
def compute():
    nnlib.matmul(a, a), nnlib.lstm(steps, kernel)
def forever():
    while True:
        compute()
threading.Thread(target=forever, daemon=True).start()
signal.alarm(60)
for _ in range(20):
    compute()
    if not os.fork():
        signal.alarm(20)
        compute()
        os._exit(0)
    print(os.wait()[1], flush=True)
os._exit(0)
"""


def test_a_fork_waits_for_the_threads_of_blas(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    assert subprocess.run([sys.executable, "-c", PRODUCTS], capture_output=True).stdout.split() == [b"0"] * 20
