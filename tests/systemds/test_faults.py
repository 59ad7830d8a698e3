"""A missing part, a wrong option, and a run that fails."""

import importlib.util
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import nnlib
from nnlib.engines.systemds.jvm import _extract_error
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, assert_names
from translator import translate


@pytest.fixture(autouse=True)
def _model(_in_scratch_folder):
    translate(net_file(data("x", 1, 3), layer("TanH")), "out")


def failure(engine="systemds"):
    with pytest.raises(nnlib.EngineError) as caught:
        nnlib.load("out", engine)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_no_java(monkeypatch):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", "")
    assert_names(failure(), "none on PATH", "Java 17")


@pytest.mark.parametrize(
    ("modules", "words"), [("java.base@11.0.2", "is Java 11"), ("", "is older"), ("java.base@17.0.1", "vector")]
)
def test_the_wrong_java(modules, words, monkeypatch):
    Path("bin").mkdir()
    Path("bin/java").write_text(f"#!/bin/sh\necho {modules}\n")
    Path("bin/java").chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(Path.cwd()))
    assert_names(failure(), words, "Install a Java 17")


@pytest.mark.parametrize("engine", ["systemds", "spark"])
def test_a_missing_extra(engine, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert f"pip install '.[{engine}]'" in failure(engine)


def test_a_folder_without_that_target():
    translate("net.prototxt", "out", force=True, target="python")
    assert "--target python" in failure()
    translate("net.prototxt", "out", force=True, target="dml")
    assert "engine='systemds'" in failure("cpu")


def test_an_option_of_another_engine():
    with pytest.raises(ValueError, match="no option 'master'"):
        nnlib.load("out", "systemds", master="local")


def test_too_little_memory_is_named():
    with pytest.raises(nnlib.EngineError, match="OutOfMemory"):
        nnlib.load("out", "systemds", memory="48m").predict(np.ones((3_000_000, 3)))


def test_sparks_stack_trace_does_not_hide_the_cause():
    printed = """An Error Occurred :
      DMLRuntimeException -- PARFOR: Failed to execute loop in parallel.
           SparkException -- Job aborted due to stage failure: java.io.IOException: No space left on device
\tat java.base/java.io.FileOutputStream.writeBytes(Native Method)
\t... 12 more

Driver stacktrace:
"""
    assert _extract_error(printed, "", 0).endswith("No space left on device")


def test_a_net_runs_and_pickles_after_its_folder_is_gone():
    net = nnlib.load("out", "systemds")
    shutil.rmtree("out")
    assert_close(pickle.loads(pickle.dumps(net)).predict([[-1, 0, 2]]), np.tanh([[-1, 0, 2]]))
