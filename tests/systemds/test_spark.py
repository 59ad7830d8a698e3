"""Spark, on this machine."""

import logging
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import nnlib
from nnlib.command.cli import commands
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, normal
from tests.support.dml import executors_that_worked, two_executors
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
