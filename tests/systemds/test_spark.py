"""Spark, on this machine."""

import logging
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import nnlib
from nnlib.command.cli import commands
from nnlib.engines.systemds import launchers
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, normal
from tests.support.dml import assert_same_training, event_log, executors_that_worked, two_executors
from tests.support.processes import wait_for
from tests.support.spark import ENVIRONMENT
from tests.support.spark_cluster import WAIT_FOR_WORKERS, WORKERS, kill_with_children, run_cluster
from tests.support.training import LABELS, classifier, solver
from translator import translate

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
def test_two_executors_score_like_the_cpu(caplog):
    script = translate(EXAMPLES / "denoiser.h5", "my model").folder / "dml/predict.dml"
    script.write_text(re.sub(r"\$job_size, \d+", "$job_size, 40", script.read_text()))
    x = normal((101, 16, 16, 1))
    Path("my scratch").mkdir()
    with caplog.at_level(logging.INFO, "nnlib"):
        y = nnlib.load("my model", "spark", **two_executors(), tasks=6, scratch="my scratch").predict(x)
    assert_close(y, nnlib.load("my model").predict(x), 1e-5)
    assert re.search(r"ParFor-ESP +[\d.]+ +3\n", caplog.text)
    assert int(re.search(r"Number of executed Spark inst:\s+(\d+)", caplog.text)[1]) >= 3
    assert executors_that_worked() == {"0", "1"}
    assert list(Path("my scratch").iterdir()) == []


def assert_scores_like_the_cpu(net, x):
    oracle = nnlib.load("out")
    for name, value in net.params.items():
        oracle.params[name] = value
    assert_close(net.predict(x), oracle.predict(x), 1e-5)


@pytest.mark.slow
def test_one_application_serves_every_call_and_asks_for_its_secret():
    classifier()
    translate(solver(), "out")
    settings = {"master": "local[2]", "conf": event_log(), "tasks": 2}
    net, _ = assert_same_training("out", normal((10, 4)), LABELS, "spark", settings, calls=2, epochs=1)
    assert_scores_like_the_cpu(net, normal((7, 4)))
    net.gradients([normal((2, 4))], [normal((2, 3))])  # on the driver alone
    assert_scores_like_the_cpu(net, normal((7, 4), 1))
    [log] = Path().glob("local-*")
    assert '"spark.authenticate":"true"' in log.read_text()
    assert '"spark.storage.blockManagerHeartbeatTimeoutMs":"3650d"' in log.read_text()  # it outlasts a laptop's sleep


@pytest.mark.slow
def test_a_standalone_cluster_trains_and_scores_even_after_losing_a_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", ENVIRONMENT["SPARK_LOCAL_IP"])
    classifier()
    translate(solver(), "out")
    Path("shared").mkdir()
    with run_cluster(tmp_path) as (url, workers):
        conf = event_log() | WAIT_FOR_WORKERS | {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": False}
        settings = {"master": url, "conf": conf, "memory": "1g", "scratch": "shared", "tasks": 4}
        net, _ = assert_same_training("out", normal((10, 4)), LABELS, "spark", settings, calls=2, epochs=1)
        assert_scores_like_the_cpu(net, normal((101, 4)))
        assert executors_that_worked() == {"0", "1"}
        assert all(list(Path(name).glob("work/app-*/*/SystemDS.jar")) for name in WORKERS)

        kill_with_children(workers["doomed"])
        assert_scores_like_the_cpu(net, normal((101, 4), 1))
        assert len(list(Path().glob("app-*"))) == 1
        del net
        assert list(Path("shared").iterdir()) == []


@pytest.mark.slow
def test_an_idle_application_gives_its_executors_back(monkeypatch):
    monkeypatch.setattr(launchers, "CLUSTER_IDLE_SECONDS", 0.1)
    translate(net_file(data("x", 1, 3), layer("TanH")), "out")
    Path("shared").mkdir()
    net = nnlib.load("out", "spark", master="local-cluster[1,1,1024]", memory="1g", scratch="shared", tasks=1)
    for seed in 0, 1:
        assert_scores_like_the_cpu(net, normal((2, 3), seed))
        wait_for(lambda: not any(Path("shared").iterdir()))


def test_several_inputs_and_outputs_from_the_command_line():
    parts = data("a", 1, 3), data("b", 1, 3), layer("Eltwise", "", "a b", "sum"), layer("ReLU", "", "b", "cut")
    translate(net_file(*parts), "out")
    np.savez("x.npz", a=(a := normal((5, 3))), b=(b := -abs(normal((5, 3), 1))))
    arguments = ["predict", "x.npz", "-o", "y.npz", "--engine", "spark", "--conf", "spark.app.name=a b", "--tasks", "9"]
    assert CliRunner().invoke(commands, arguments, obj=Path("out/model.py")).exit_code == 0
    with np.load("y.npz") as y:
        assert_close(y["sum"], a + b)
        assert not y["cut"].any()


def test_a_cluster_needs_a_shared_folder():
    with pytest.raises(ValueError, match="scratch="):
        nnlib.load(translate(EXAMPLES / "denoiser.h5"), "spark", master="yarn")
