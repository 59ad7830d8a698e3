"""When a run starts from the state in its folder, and when it says that it does not."""

import contextlib
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import nnlib
from nnlib.storage.folder import read_metadata
from nnlib.training.state import load_checkpoint
from tests.support.command import command
from tests.support.editing import edit
from tests.support.optimizer_state import assert_same_changes, snapshot_of, unpack_caffe_runs
from translator import sync, translate

pytestmark = pytest.mark.filterwarnings("error")
STATE = Path("out/optimizer.safetensors")


@pytest.fixture(scope="module")
def translation(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("adam")):
        unpack_caffe_runs()
        return translate("adam.prototxt", "out", target="python", solver_state=snapshot_of("adam")).folder.resolve()


@pytest.fixture(autouse=True)
def batch(_in_scratch_folder, translation):
    shutil.copytree(translation, "out")
    return unpack_caffe_runs()


def first_step(net, batch, **options):
    """Return the step from which a run starts."""
    net.fit(*batch, epochs=1, checkpoint="checkpoint", **options)
    return load_checkpoint(Path("checkpoint"))[0].step - 1


@pytest.mark.parametrize("options", [{"learning_rate": 0.5}, {"schedule": "constant"}, {"freeze": ["conv"]}])
def test_another_rate_or_more_frozen_layers_keep_it(batch, options):
    assert first_step(nnlib.load("out"), batch, **options) == 5


def test_it_travels_with_the_weights(batch):
    net = nnlib.load("out")
    net.save("copy")
    net.load_weights("copy")
    edit(("import nnlib as nn", "import nnlib as nn  # edited"), path="copy/model.py")
    sync("copy")
    for each in net, pickle.loads(pickle.dumps(net)), nnlib.load("copy"):
        assert first_step(each, batch) == 5
    assert first_step(net, batch) == 6


@pytest.mark.parametrize(
    ("optimizer", "words"), [("adamax", "of adam, and not of adamax"), ("adam", "epsilon=1e-08, and not 1e-07")]
)
def test_another_optimizer_starts_afresh_with_a_warning(batch, optimizer, words):
    with pytest.warns(UserWarning, match=words):
        assert first_step(nnlib.load("out"), batch, optimizer=optimizer) == 0


def train_and_save(batch):
    net = nnlib.load("out")
    net.fit(*batch, epochs=1)
    net.save()
    return nnlib.load("out")


def load_other_weights(batch):
    net = nnlib.load("out")
    net.load_weights(translate("net.prototxt", "other", target="python"))
    return net


def assign_a_parameter(batch):
    net = nnlib.load("out")
    net.params["scores/bias"] = np.ones(3)
    return net


def sync_with_a_fresh_layer(batch):
    return nnlib.load(sync("out", fresh=["scores"]))


@pytest.mark.parametrize("change", [train_and_save, load_other_weights, assign_a_parameter, sync_with_a_fresh_layer])
def test_other_weights_start_afresh_with_a_warning(batch, change):
    net = change(batch)
    with pytest.warns(UserWarning, match="optimizer.safetensors belongs to the weights as they were translated"):
        assert first_step(net, batch) == 0


def test_a_new_translation_without_it_removes_it(batch):
    translate("adam.prototxt", "out", target="python", force=True)
    assert not STATE.exists()
    assert first_step(nnlib.load("out"), batch) == 0


def test_the_command_goes_on_and_resumes(batch):
    start = dict(nnlib.load("out").params)
    np.save("x.npy", batch[0])
    np.save("y.npy", batch[1])
    for options in ["--epochs", "4"], ["--epochs", "10", "--resume"]:
        result = command("train", "x.npy", "y.npy", *options)
        assert result.exit_code == 0, result.output
        assert "optimizer.safetensors" not in result.output
    final = nnlib.load(translate("net.prototxt", "final", weights="adam_final.caffemodel", target="python"))
    assert_same_changes(nnlib.load("out"), start, final.params)


def test_a_damaged_state_stops_training_but_not_predicting(batch):
    arrays = safetensors.numpy.load_file(STATE)
    metadata = {"optimizer": read_metadata(STATE, "optimizer")}
    misshapen = safetensors.numpy.save(arrays | {"scores/bias/0": np.zeros(1, "float32")}, metadata)
    for content in STATE.read_bytes()[:-4], safetensors.numpy.save(arrays), misshapen:
        STATE.write_bytes(content)
        net = nnlib.load("out")
        assert net.predict(batch[0]).shape == (6, 3)
        with pytest.raises(ValueError, match=r"optimizer\.safetensors is damaged"):
            net.fit(*batch)
