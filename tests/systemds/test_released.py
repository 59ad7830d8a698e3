"""The DML that releases wrote still runs."""

import pytest

import nnlib
from tests.support.compare import assert_close
from tests.support.released import FOLDERS, RUNS, copied, every_released


@every_released
def test_it_gives_the_sources_outputs(released):
    copied(released)
    assert max(nnlib.load("out", "systemds").check().values()) < 1e-5


@pytest.mark.parametrize("released", [folder for folder in FOLDERS if folder.name == "keras"])
def test_its_checkpoint_resumes(released):
    x, y, trained = copied(released)
    net = nnlib.load("out", "systemds")
    net.fit(x, y, **RUNS["keras"], checkpoint="out/checkpoint.safetensors", resume=True)
    net.save()
    assert_close(nnlib.load("out").predict(x), trained)
