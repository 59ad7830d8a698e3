"""A folder and a checkpoint of every format run in this version. Never mend a failure here by changing them."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import nnlib
from nnlib.storage.manifest import FORMAT
from tests.support.command import predicted
from tests.support.compare import assert_close
from tests.support.released import FOLDERS, RUNS, copied, every_released


def test_every_format_has_its_folders():
    expected = {(f"format_{number}", name) for number in range(1, FORMAT + 1) for name in RUNS}
    assert {folder.parts[-2:] for folder in FOLDERS} == expected - {("format_1", "text")}


@every_released
def test_its_script_gives_the_sources_outputs(released):
    copied(released)
    done = subprocess.run([sys.executable, "out/model.py", "check"], capture_output=True, text=True)
    assert (done.returncode, "gives the source's outputs" in done.stdout) == (0, True), done.stderr


@every_released
@pytest.mark.parametrize("engine", ["cpu", "reference"])
def test_its_checkpoint_resumes(released, engine):
    x, y, trained = copied(released)
    net = nnlib.load("out", engine)
    # The checkpoint's first epoch must count, and not be done again from these weights.
    for name, value in net.params.items():
        net.params[name] = value * 0
    history = net.fit(x, y, **RUNS[released.name], checkpoint="out/checkpoint.safetensors", resume=True)
    assert len(history["loss"]) == 3
    net.save("tuned")
    assert_close(nnlib.load("tuned").predict(x), trained)


@every_released
def test_its_checkpoint_and_its_dml_give_weights(released):
    x, y, _ = copied(released)
    net = nnlib.load("out")

    def loss():
        net.reset_states()
        return net.evaluate(x, y)["loss"]

    before = loss()
    net.load_weights("out/checkpoint.safetensors")
    assert loss() != before
    net.load_weights("out/dml/weights")
    assert loss() == before


@pytest.mark.parametrize("released", [folder for folder in FOLDERS if folder.name == "caffe"])
def test_its_mean_image_serves_image_files(released):
    copied(released)
    pixels = np.arange(0, 256, 16, "uint8").reshape(4, 4)
    Image.fromarray(pixels).save("a.png")
    (mean,) = load_file("out/mean_images.safetensors").values()
    assert_close(predicted("a.png"), nnlib.load("out").predict((pixels - mean)[None] * 0.01))
