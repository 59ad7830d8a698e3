"""Running DML on the real engine, with the CPU engine as its oracle."""

import re
import subprocess
from pathlib import Path

import numpy as np

import nnlib
from nnlib.dml import library
from nnlib.engines.systemds import install
from nnlib.graph.core import Graph
from nnlib.storage.manifest import Input
from tests.support.compare import as_list, assert_close, normal
from tests.support.folders import written
from tests.support.op_table import model_of
from tests.support.spark_cluster import WAIT_FOR_WORKERS
from translator.caffe import reader as caffe_reader
from translator.keras import reader as keras_reader
from translator.model.core import Model
from translator.request import Request

PATTERNS = {
    "dense": lambda x, rng: x,
    "mostly zero": lambda x, rng: x * (rng.random(x.shape) < 0.1),
    "all zero": lambda x, rng: 0 * x,
    "all negative": lambda x, rng: -0.1 - abs(x),
    "ties": lambda x, rng: np.round(x / 2),
}


def java(script, *arguments, encoding="UTF-8", **named):
    """Run a script as the manual says to, and return what it prints."""
    jars = install.find_package("systemds", "systemds")
    command = [install.find_java(), f"-Dfile.encoding={encoding}", "--add-modules=jdk.incubator.vector"]
    command += ["-cp", f"{jars}/SystemDS.jar:{jars}/lib/*"]
    command += ["org.apache.sysds.api.DMLScript", "-f", script, "-exec", "singlenode", *arguments]
    command += ["-nvargs", *(f"{name}={value}" for name, value in named.items())] if named else []
    return subprocess.run(command, capture_output=True, text=True).stdout


def run(text):
    """Run a script with the library functions that it calls."""
    Path("script.dml").write_text("\n".join([text, *(function.text for function in library.used_by([text]))]))
    return java("script.dml")


def side_by_side(paths):
    """Write several model files as one folder, which then needs one run."""
    merged = {}
    readers = {".prototxt": caffe_reader, ".keras": keras_reader}
    models = [readers[path.suffix].read(Request(path)) for path in map(Path, paths)]
    for path, model in zip(paths, models, strict=True):
        for param in model.params:
            param.name = f"{path}/{param.name}"
        for part in "inputs", "outputs":
            merged.setdefault(part, {}).update({f"{path}/{n}": t for n, t in getattr(model.graph, part).items()})
    graph = Graph(**merged, nodes=[node for model in models for node in model.graph.nodes])
    inputs = {name: Input(x.shape, dtype=x.dtype) for name, x in graph.inputs.items()}
    return written(Model("all", "several files", graph, graph, inputs, "theirs"), "all")


def load_rows(rows):
    """Return a net of the op table's rows on SystemDS, the same on the CPU, and inputs."""
    model, inputs = model_of(*rows)
    written(model)
    return nnlib.load("out", "systemds"), nnlib.load("out"), inputs


def differing(names, got, want, tolerance=2e-5):
    """Return the error of each array that is not close to its oracle."""
    errors = {}
    for name, a, b in zip(names, got, want, strict=True):
        if a is None and b is None:
            continue
        assert (a.shape, a.dtype) == (b.shape, "int64" if b.dtype == "int64" else "float32"), name
        errors[name] = abs(a - b).max() / (1 if b.dtype == "int64" else max(abs(b).max(), 0.1))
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


def assert_same_training(folder, x, y, engine="systemds", settings=None, calls=1, **options):
    net, oracle = nnlib.load(folder, engine, **settings or {}), nnlib.load(folder)
    start = dict(net.params)
    for _ in range(calls):
        got, want = (n.fit(x, y, **{"shuffle": False, "epochs": 3} | options) for n in (net, oracle))
        assert list(got) == list(want)
        assert differing(want, np.float32(list(got.values())), np.float32(list(want.values())), 1e-4) == {}
    for name, value in start.items():
        assert_close(net.params[name] - value, oracle.params[name] - value, 1e-3, name, floor=1e-3)
    return net, oracle


def event_log():
    """Return the settings with which Spark keeps one for each application in the working folder."""
    return {"spark.eventLog.enabled": True, "spark.eventLog.dir": Path.cwd()}


def two_executors():
    return {"master": "local-cluster[2,1,1024]", "memory": "1g", "conf": event_log() | WAIT_FOR_WORKERS}


def executors_that_worked():
    """Read the event logs. The last line of a running application's may be cut."""
    text = "".join(log.read_text() for log in Path().glob("app-*"))
    return set(re.findall(r'"SparkListenerTaskEnd".*?"Executor ID":"(\w+)"', text))
