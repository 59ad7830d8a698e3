"""Running DML on the real engine, with the CPU engine as its oracle."""

import subprocess
from pathlib import Path

import numpy as np

import nnlib
from nnlib.systemds import install
from tests.support.compare import as_list, normal

PATTERNS = {
    "dense": lambda x, rng: x,
    "mostly zero": lambda x, rng: x * (rng.random(x.shape) < 0.1),
    "all zero": lambda x, rng: 0 * x,
    "all negative": lambda x, rng: -0.1 - abs(x),
    "ties": lambda x, rng: np.round(x / 2),
}


def java(script, *arguments, **named):
    """Run a script as the manual says to, and return what it prints."""
    jars = install.package("systemds", "systemds")
    command = [install.java(), "--add-modules=jdk.incubator.vector", "-cp", f"{jars}/SystemDS.jar:{jars}/lib/*"]
    command += ["org.apache.sysds.api.DMLScript", "-f", script, "-exec", "singlenode", *arguments]
    command += ["-nvargs", *(f"{name}={value}" for name, value in named.items())] if named else []
    return subprocess.run(command, capture_output=True, text=True).stdout


def run(text):
    Path("script.dml").write_text(text)
    return java("script.dml")


def differing(names, got, want, tolerance=2e-5):
    """Return the error of each array that is not close to its oracle."""
    errors = {}
    for name, a, b in zip(names, got, want, strict=True):
        assert (a.shape, a.dtype) == (b.shape, "float32"), name
        errors[name] = abs(a - b).max() / max(abs(b).max(), 0.1)
    return {name: error for name, error in errors.items() if not error <= tolerance}


def gradient_errors(net, oracle, inputs, douts, training=False, tolerance=2e-5):
    (dinputs, grads), (want_dinputs, want_grads) = (
        n.gradients(inputs, douts, training=training) for n in (net, oracle)
    )
    assert list(grads) == list(want_grads)
    return differing(
        [*net.inputs, *grads], [*dinputs, *grads.values()], [*want_dinputs, *want_grads.values()], tolerance
    )


def assert_matches_cpu(folder, batch=3, training=False, engine="systemds", **options):
    net, oracle = nnlib.load(folder, engine, **options), nnlib.load(folder)
    inputs = [normal((batch, *shape[1:]), i) for i, shape in enumerate(net.inputs.values())]
    want = as_list(oracle.predict(*inputs))
    assert differing(net.outputs, as_list(net.predict(*inputs)), want) == {}
    assert gradient_errors(net, oracle, inputs, [normal(y.shape, 9) for y in want], training, 1e-4) == {}
