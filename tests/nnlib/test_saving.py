"""A loaded net owns what it needs: saving and copying it, whatever has become of its folder."""

import copy
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest

import nnlib
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, normal
from tests.support.released import FOLDERS, copied
from tests.support.training import dense
from translator import translate

X = normal((6, 4))
ADAM = {"loss": "mse", "optimizer": "adam"}


def translate_net(activation="TanH", units=4, folder="out"):
    return translate(net_file(data("x", 1, 4), dense("h", "x", units), layer(activation, "", "h")), folder, force=True)


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def net():
    net = nnlib.load(translate_net())
    net.fit(X, X, **ADAM)
    return net


def assert_holds(folder, net):
    assert_close(nnlib.load(folder).predict(X), net.predict(X), 0)


@pytest.mark.parametrize("target", [None, "new", "empty", "other"])
def test_it_saves_after_its_folder_is_gone(net, target):
    net.save("expected")
    Path("empty").mkdir()
    translate_net("ReLU", 2, "other")
    shutil.rmtree("out")
    net.save(target)
    assert_holds(target or "out", net)
    assert files_in(target or "out") == files_in("expected")


def test_it_never_saves_into_an_unrelated_folder(net):
    shutil.rmtree("out")
    Path("mine").mkdir()
    Path("mine/weights.safetensors").write_bytes(b"precious")
    with pytest.raises(FileExistsError, match="did not write"):
        net.save("mine")
    assert files_in("mine") == {Path("weights.safetensors"): b"precious"}


@pytest.mark.parametrize("other", [("ReLU", 4), ("TanH", 2)], ids=["same manifest", "other shapes"])
def test_a_new_translation_and_the_loaded_model_stay_apart(net, other):
    translate_net(*other)
    before = files_in("out")
    with pytest.raises(FileExistsError, match="another model"):
        net.save()
    net.save("tuned")
    assert_holds("tuned", net)
    assert files_in("out") == before
    net.save("out")
    assert_holds("out", net)


def test_the_same_translation_again_is_still_its_home(net):
    for _ in range(2):
        translate_net()
        net.save()
        assert_holds("out", net)


def test_its_restored_folder_is_still_its_home(net):
    shutil.rmtree("out")
    for _ in range(2):
        net.fit(X, X, **ADAM)
        net.save()
        assert_holds("out", net)


def test_a_later_edit_is_kept_at_home_and_is_not_copied(net):
    script = Path("out/model.py")
    edited = script.read_text().replace("nn.tanh(", "nn.relu(")
    script.write_text(edited)
    net.save("tuned")
    assert_holds("tuned", net)
    with pytest.warns(UserWarning, match=r"model\.py has changed"):
        net.save()
    assert script.read_text() == edited
    assert_close(nnlib.load("out").params["h/kernel"], net.params["h/kernel"], 0)


def test_a_copied_script_is_saved_as_the_model():
    translate_net()
    Path("out/variant.py").write_text(Path("out/model.py").read_text().replace("nn.tanh(", "nn.relu("))
    variant = nnlib.Net(Path("out/variant.py"))
    variant.save("tuned")
    assert_holds("tuned", variant)
    variant.save()
    assert "nn.tanh(" in Path("out/model.py").read_text()


def test_it_checks_itself_after_its_folder_is_gone():
    copied(FOLDERS[0])
    net = nnlib.load("out")
    errors = net.check()
    shutil.rmtree("out")
    assert net.check() == errors


def test_a_translation_in_the_middle_of_loading_is_noticed(monkeypatch):
    translate_net()
    read = nnlib.storage.folder.read_weights_and_metadata
    monkeypatch.setattr(
        nnlib.storage.folder, "read_weights_and_metadata", lambda path: (translate_net("ReLU"), read(path))[1]
    )
    with pytest.raises(OSError, match="replaced while"):
        nnlib.load("out")


def test_the_classes_belong_to_the_weights_though_another_net_saves_during_loading(net, monkeypatch):
    read = nnlib.storage.folder.read_weights_and_metadata
    nnlib.net.set_classes(net, ["a", "b", "c", "d"])
    monkeypatch.setattr(nnlib.storage.folder, "read_weights_and_metadata", lambda path: (read(path), net.save())[0])
    assert nnlib.load("out").classes == []


def test_saves_from_several_threads_leave_one_whole_set(net):
    nets = [nnlib.load("out") for _ in range(4)]
    for number, each in enumerate(nets):
        each.params["h/bias"] = np.full(4, number)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(nnlib.Net.save, nets * 10))
    net.load_weights("out/dml/weights")
    assert_holds("out", net)


def through_mapped_file(net):
    joblib.dump(net, "net.joblib")
    return joblib.load("net.joblib", mmap_mode="r")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net)), through_mapped_file])
def test_a_copy_trains_on_by_itself(net, clone):
    shutil.rmtree("out")
    before = net.predict(X)
    twin = clone(net)
    assert_close(twin.predict(X), before, 0)
    assert all(type(array) is np.ndarray and not array.flags.writeable for array in twin.params.values())
    history = twin.fit(X, X, epochs=2, **ADAM)
    assert_close(net.predict(X), before, 0)
    assert history == net.fit(X, X, epochs=2, **ADAM)  # so Adam's state came along
    twin.save("tuned")
    assert_holds("tuned", net)


def test_a_new_process_takes_a_pickled_net(net):
    shutil.rmtree("out")
    code = "import pickle, sys; predict, x = pickle.load(sys.stdin.buffer); pickle.dump(predict(x), sys.stdout.buffer)"
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps((net.predict, X)), capture_output=True)
    assert_close(pickle.loads(done.stdout), net.predict(X), 0)


def test_a_drive_without_modes_or_locks_takes_a_model(net, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr(Path, "chmod", refuse)
    monkeypatch.setattr("fcntl.flock", refuse)
    net.save("tuned")
    net.save()
    assert files_in("out") == files_in("tuned")
    assert_holds("out", net)
