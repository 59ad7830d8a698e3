"""A stranger's Keras file runs no code and reads no other file. Each test shows that the marker would have worked."""

import base64
import io
import marshal
import os
import pickle
import runpy
import sys
import types
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.compare import assert_names, refusal, translated
from tests.support.keras_files import FORMS, dense, layer, members_of, sequential, source, written, zipped
from translator import TranslationError, translate
from translator.common import hdf5

every_form = pytest.mark.parametrize("form", FORMS)
MARKING = "open('ran', 'w').close()"
MODEL, KERNEL = sequential(source(2), dense("d", 2)), np.float32([[1, 2], [3, 4]])


def assert_not_run(run):
    assert not Path("ran").exists()
    run()
    assert Path("ran").exists()


@every_form
def test_a_lambda_s_bytecode_is_not_even_unmarshalled(form, monkeypatch):
    code = marshal.dumps(compile(MARKING, "lambda", "exec"))
    function = [base64.b64encode(code).decode(), None, None]
    model = written(form, sequential(source(2), layer("Lambda", "own", function=function, function_type="lambda")))
    unmarshalled = []
    loads = marshal.loads
    monkeypatch.setattr(marshal, "loads", lambda data: unmarshalled.append(bytes(data)) or loads(data))
    assert_names(refusal(**model), "'own'", "cannot be read")
    assert code not in unmarshalled
    assert_not_run(types.FunctionType(loads(code), {}))


FUNCTION = {"module": "marker", "class_name": "function", "config": "mark", "registered_name": "mark"}
CLASS = {"module": "marker", "class_name": "mark", "config": {"name": "own"}, "registered_name": "mark"}


@every_form
@pytest.mark.parametrize(
    "entry",
    [
        CLASS,
        layer("Lambda", "own", function="mark", function_type="function", module="marker"),
        layer("Activation", "own", activation=FUNCTION),
        layer("Activation", "own", activation="marker.mark"),
        layer("TimeDistributed", "own", layer=CLASS),
        layer("RNN", "own", cell=CLASS),
        layer("TFOpLambda", "own", function="marker.mark"),
        layer("TensorFlowOpLayer", "own", node_def={"op": "PyFunc"}),
        layer("TorchModuleWrapper", "own", module=base64.b64encode(b"cmarker\nmark\n(tR.").decode()),
    ],
)
def test_a_module_that_the_config_names_is_not_imported(form, entry, monkeypatch):
    Path("marker.py").write_text(f"{MARKING}\ndef mark(*args): pass")
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    assert "'own'" in refusal(**written(form, sequential(source(2, 2), entry)))
    assert_not_run(lambda: runpy.run_module("marker"))


def test_a_module_named_for_training_is_not_imported(monkeypatch):
    Path("marker.py").write_text(MARKING)
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    penalized = dense("d", 2)
    penalized["config"] |= {"kernel_initializer": CLASS, "kernel_regularizer": CLASS}
    compiled = {"compile_config": {"loss": FUNCTION, "optimizer": CLASS, "metrics": [FUNCTION]}}
    result = translate(**written("model.keras", sequential(source(2), penalized) | compiled, {"d": [KERNEL]}))
    assert ["custom code" in warning for warning in result.warnings] == [True] * 3
    assert_not_run(lambda: runpy.run_module("marker"))


class Marker:
    def __reduce__(self):
        return exec, (MARKING,)


def test_pickled_data_is_not_loaded():
    pickled = pickle.dumps(Marker())
    weights = io.BytesIO()
    np.savez(weights, np.array([Marker()]))
    Path("model.pkl").write_bytes(pickled)
    Path("weights.npz").write_bytes(weights.getvalue())
    members = members_of(written("model.keras", MODEL, {"d": [KERNEL]})["model"])
    del members["model.weights.h5"]
    assert "pickle" in refusal("model.pkl")
    assert "pickle" in refusal("model.keras", weights="model.pkl")
    assert "no whole Keras model" in refusal("model.keras", weights="weights.npz")
    assert "no model.weights.h5" in refusal(zipped("npz.keras", members | {"model.weights.npz": weights.getvalue()}))
    opaque = written("model.h5", MODEL, {"d": [lambda group, name: group.update({name: np.void(pickled)})]})
    assert "stored with shape ()" in refusal(**opaque)
    assert_not_run(lambda: pickle.loads(pickled))


def external_link(group, name):
    group[name] = h5py.ExternalLink("other.h5", "secret")


def linked_group(group, name):
    file, path = group.file, group.name
    del file[path]
    file[path] = h5py.ExternalLink("other.h5", "holder")


def soft_link(group, name):
    group.file["elsewhere"] = h5py.ExternalLink("other.h5", "secret")
    group[name] = h5py.SoftLink("/elsewhere")


def external_storage(group, name):
    group.create_dataset(name, (2, 2), "f4", external=[("other.bin", 0, 16)])


def virtual(group, name):
    layout = h5py.VirtualLayout((2, 2), "f4")
    layout[:] = h5py.VirtualSource("other.h5", "secret", (2, 2))
    group.create_virtual_dataset(name, layout)


WAYS_OUT = {
    external_link: "link",
    linked_group: "link",
    soft_link: "link",
    external_storage: "another file",
    virtual: "another file",
}


def write_other_files():
    KERNEL.tofile("other.bin")
    with h5py.File("other.h5", "w") as file:
        file["secret"] = file["holder/0:0"] = KERNEL


@every_form
@pytest.mark.parametrize(("way", "word"), WAYS_OUT.items())
def test_no_other_file_is_read(form, way, word):
    model = written(form, MODEL, {"d": [way]})
    without = refusal(**model)
    write_other_files()
    assert word in without
    assert refusal(**model) == without
    if form == "model.h5":
        with h5py.File(form) as file:
            assert np.array_equal(file["model_weights/d/d/0:0"], KERNEL)


@pytest.mark.parametrize(("way", "word"), WAYS_OUT.items())
def test_a_way_out_is_found_where_no_layer_looks(way, word):
    with hdf5.open_file(Path(written("model.h5", MODEL, {"d": [KERNEL]})["model"])) as root:
        root.check_self_contained()
    with h5py.File("model.h5", "r+") as file:
        way(file.create_group("optimizer_weights/adam"), "m")
    with hdf5.open_file(Path("model.h5")) as root, pytest.raises(TranslationError, match=word):
        root.check_self_contained()


@pytest.mark.parametrize("member", ["config.json", "metadata.json", "model.weights.h5"])
def test_a_symbolic_link_in_an_unzipped_archive_is_not_followed(member):
    written("unzipped", MODEL, {"d": [KERNEL]})
    Path("unzipped", member).rename("other")
    Path("unzipped", member).symlink_to("../other")
    assert_names(refusal("unzipped"), member, "link", "cp -rL")


def test_members_are_never_extracted_and_unknown_ones_not_read():
    Path("inner").mkdir()
    members = members_of(written("model.keras", MODEL, {"d": [KERNEL]})["model"])
    strays = dict.fromkeys(["../escaped", "../config.json", str(Path("absolute").absolute()), "assets/a"], "unread")
    path = Path(zipped("inner/model.keras", members | strays))
    path.write_bytes(path.read_bytes().replace(b"unread", b"broken"))  # to read one would fail its checksum
    before = set(Path().rglob("*"))
    assert np.array_equal(translated(path, "inner/out").predict(np.eye(2)), KERNEL)
    assert {each for each in set(Path().rglob("*")) - before if "out" not in each.parts} == set()
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() == "../escaped"


def test_a_group_that_holds_itself():
    written("unzipped", MODEL, {"d": [KERNEL]})
    with h5py.File("unzipped/model.weights.h5", "r+") as file:
        file["layers/dense/again"] = file["layers"]
    assert "repeats" in refusal("unzipped")


def test_a_pipe_is_never_opened():
    """To open it would wait for ever."""
    os.mkfifo("pipe")
    for message in refusal("pipe"), refusal(**written("model.h5", MODEL) | {"weights": "pipe"}):
        assert "pipe or a device" in message
