"""Sound files of the wrong kind, wherever a model or weights are taken."""

import gzip
import pickle
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy

from tests.support.caffe_oracle import data, layer, mean_file, net_file, weights_file
from tests.support.compare import assert_names, normal, refusal, translated
from tests.support.keras_oracle import chain, saved, tf_keras

NET = data("x", 1, 2), layer("Bias")
SOLVER_STATE = b"\x08\x90\x4e\x12\x19net_iter_10000.caffemodel\x1a\x06\x2a\x04\0\0\x80\x3f\x20\0"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
PATHS = {
    "net_iter_10000.solverstate": "solver state",
    "renamed state": "solver state",
    "net.solverstate.h5": "solver state",
    "renamed state.h5": "solver state",
    "w.safetensors": "is a safetensors file",
    **{f"header of {size}": "is a safetensors file" for size in (0x80, 0x2220, 0x4B50)},  # as pickle, JSON and zip
    **dict.fromkeys(["run", "run/w", "run/w.index", "run/w.data-00000-of-00001", "run/checkpoint"], "checkpoint, and"),
    "mean.binaryproto": "mean image",
    "frozen": "TensorFlow graph",
    "m.onnx": "ONNX",
    "m.tflite": "TensorFlow Lite",
    "m.pt": "PyTorch",
    "x.npy": "NumPy",
    "x.npz": "NumPy",
    "m.pkl": "pickle",
    "m.caffemodel.gz": "compressed",
    "m.tar": "archive",
    "pointer.solverstate": "git lfs pull",
    "page.h5": "web page",
}


def write_tensorflows(folder, model):
    import tensorflow as tf

    model.save_weights(str(folder / "run/w"))
    graph = tf.function(tf.nn.relu).get_concrete_function(tf.TensorSpec([2])).graph
    (folder / "frozen").write_bytes(graph.as_graph_def().SerializeToString())


def write_safetensors(folder):
    arrays = {"w": normal(2)}
    safetensors.numpy.save_file(arrays, folder / "w.safetensors")
    for size in 0x80, 0x2220, 0x4B50:
        contents = (safetensors.numpy.save(arrays, {"a": "a" * length}) for length in range(size - 99, size))
        (folder / f"header of {size}").write_bytes(next(x for x in contents if x[:8] == size.to_bytes(8, "little")))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    model = chain(tf_keras, (2,), tf_keras.layers.Dense(1))
    saved(model, str(folder / "model.h5"))
    saved(model, str(folder / "model.keras"))
    write_tensorflows(folder, model)
    write_safetensors(folder)
    contents = {
        "net_iter_10000.solverstate": SOLVER_STATE,
        "renamed state": SOLVER_STATE,
        "m.onnx": b"\x08\x08\x12\0\x3a\0",  # protobuf takes it for a net with one empty layer
        "m.tflite": b"\x1c\0\0\0TFL3\x14\0",
        "m.pkl": pickle.dumps({}),
        "m.caffemodel.gz": gzip.compress(b"weights"),
        "pointer.solverstate": LFS_POINTER,
        "page.h5": b"<!DOCTYPE html><html>",
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    for name in "net.solverstate.h5", "renamed state.h5":
        with h5py.File(folder / name, "w") as file:
            file.update({"iter": [5], "learned_net": "net.caffemodel.h5", "current_step": [0], "history/0": normal(2)})
    with zipfile.ZipFile(folder / "m.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    with tarfile.open(folder / "m.tar", "w") as archive:
        archive.add(folder / "model.h5", "model.h5")
    np.save(folder / "x.npy", normal(2))
    np.savez(folder / "x.npz", x=normal(2))
    mean_file(normal((3, 4, 4)), folder / "mean.binaryproto")
    return folder


@pytest.fixture(scope="module")
def net(folder):
    return translated(net_file(*NET, path=folder / "net.prototxt"), folder / "out")


def load_failure(net, path):
    with pytest.raises((ValueError, FileNotFoundError)) as caught:
        net.load_weights(path)
    return str(caught.value)


@pytest.mark.parametrize(("name", "words"), PATHS.items())
def test_each_is_called_what_it_is(name, words, folder, net):
    path = folder / name
    messages = [
        refusal(path, framework="keras"),
        refusal(path, framework="caffe"),
        refusal(folder / "net.prototxt", weights=path),
        refusal(folder / "net.prototxt", solver=path),
    ]
    messages += [] if "checkpoint" in words else [refusal(folder / "model.h5", weights=path)]
    messages += [] if "safetensors" in words else [load_failure(net, path)]
    for message in messages:
        assert_names(message, name, words)
        assert "truncated" not in message


def test_each_framework_is_sent_to_its_own_command(folder, net):
    caffemodel = weights_file({"y": [normal(2)]})
    assert "keras2dml" in refusal(folder / "net.prototxt", weights=folder / "model.keras")
    assert "caffe2dml" in refusal(folder / "model.h5", weights=caffemodel)
    assert_names(load_failure(net, caffemodel), "Caffe weights", "caffe2dml")
    assert_names(load_failure(net, folder / "model.h5"), "HDF5", "keras2dml")


def test_weights_are_read_whatever_their_name(folder):
    net = translated(folder / "net.prototxt", weights=weights_file({"y": [np.ones(2)]}, "weights.binaryproto"))
    assert net.params["y/bias"].tolist() == [1, 1]


@pytest.mark.parametrize("length", [4, 20, -1])
def test_truncated_safetensors_are_called_so(length, folder, net):
    Path("cut.safetensors").write_bytes((folder / "out/weights.safetensors").read_bytes()[:length])
    assert_names(load_failure(net, "cut.safetensors"), "cut.safetensors", "truncated")
