"""Models for the tests of formats, and writing those that today's Keras does not: TensorFlow.js's, YAML and cuDNN's."""

import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import yaml

from tests.support.compare import assert_close, normal, translated
from tests.support.keras_oracle import chain, edited, inputs_for, randomize, saved, tf_keras


def assorted_model(k, seed=0):
    """Has each way in which a layer holds its weights, and frozen, nested and weightless layers among them."""
    layers = k.layers
    inner = k.Sequential([k.Input((4, 3)), layers.Dense(3, name="z"), layers.BatchNormalization(name="a")])
    x = k.Input((4, 3))
    y = inner(layers.Dropout(0.5)(layers.Normalization(name="norm")(x)))
    y = layers.Bidirectional(layers.GRU(3, return_sequences=True), name="both")(y)
    y = layers.MultiHeadAttention(2, 3, name="attention")(y, y * 2)
    y = layers.TimeDistributed(layers.Dense(6), name="steps")(y)
    y = layers.BatchNormalization(name="frozen", trainable=False)(y)
    y = layers.SimpleRNN(3, name="rnn")(y)
    return randomize(k.Model(x, layers.Dense(2, name="value")(y)), seed)


def small_model(k, seed=0):
    return randomize(chain(k, (3,), k.layers.Dense(3, "tanh", name="first"), k.layers.Dense(3, name="second")), seed)


def in_cudnn_layout(kind, gates):
    """Write model.h5 with a cuDNN layer. Return the plain model, into which tf_keras converts that file's weights."""
    model = randomize(chain(tf_keras, (4, 3), getattr(tf_keras.layers, kind)(2, name="layer")))
    with h5py.File(saved(model), "r+") as file:
        group = file["model_weights/layer"]
        del group[name := group.attrs["weight_names"][2]]
        group[name] = normal(2 * gates * 2)
    model.load_weights("model.h5")
    as_cudnn = {"class_name": f"CuDNN{kind}", "config": {"name": "layer", "units": 2}}
    edited("model.h5", lambda config: config["layers"][1].update(as_cudnn))
    return model


def architecture_of(model, path="model.json"):
    Path(path).write_text(model.to_json())
    return path


def assert_predicts_as(model, path, **options):
    inputs = inputs_for(model)
    assert_close(translated(path, **options).predict(*inputs), model(*inputs, training=False))


def as_yaml(model, path="model.yaml"):
    """As to_yaml did, which Keras 2.6 removed."""
    Path(path).write_text(yaml.dump(model._updated_config()))
    return path


def _read_hdf5(model):
    with h5py.File(saved(model)) as file:
        topology = {key: file.attrs[key] for key in ("keras_version", "backend")}
        topology |= {key: json.loads(file.attrs[key]) for key in file.attrs if key.endswith("_config")}
        groups = [file["model_weights"][name] for name in sorted(file["model_weights"].attrs["layer_names"])]
        arrays = {name.removesuffix(":0"): own[name][()] for own in groups for name in own.attrs["weight_names"]}
    return topology, arrays


def _read_archive(model):
    def without_modules(fields):
        return {key: value for key, value in fields.items() if key not in ("module", "registered_name")}

    with zipfile.ZipFile(saved(model, "model.keras")) as archive, h5py.File(archive.open("model.weights.h5")) as file:
        topology = json.loads(archive.read("metadata.json"))
        topology["model_config"] = json.loads(archive.read("config.json"), object_hook=without_modules)
        names = []
        file.visit(names.append)
        return topology, {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}


def _encode(name, values, quantization):
    values = np.asarray(values, "float32" if values.dtype.kind == "f" else "int32")
    entry = {"name": name, "shape": list(values.shape), "dtype": values.dtype.name}
    if quantization == "float16":
        entry["quantization"] = {"dtype": quantization, "original_dtype": "float32"}
    elif quantization:
        least = float(values.min())
        scale = (float(values.max()) - least) / np.iinfo(quantization).max or 1.0
        entry["quantization"] = {"dtype": quantization, "min": least, "scale": scale}
        values = np.round((values - least) / scale)
    return entry, values.astype(quantization or values.dtype).tobytes()


def as_tfjs(model, quantization=None, from_archive=False, shard_bytes=101):
    """Lay a model out as tensorflowjs_converter does, with shards so small that they cut through values."""
    topology, arrays = _read_archive(model) if from_archive else _read_hdf5(model)
    entries, parts = zip(*(_encode(name, values, quantization) for name, values in arrays.items()), strict=True)
    data = b"".join(parts)
    starts = range(0, len(data), shard_bytes)
    paths = [f"group1-shard{number + 1}of{len(starts)}.bin" for number in range(len(starts))]
    Path("web").mkdir(exist_ok=True)
    for path, start in zip(paths, starts, strict=True):
        Path("web", path).write_bytes(data[start : start + shard_bytes])
    content = {"modelTopology": topology, "weightsManifest": [{"paths": paths, "weights": entries}]}
    Path("web/model.json").write_text(json.dumps({"format": "layers-model"} | content))
    return "web/model.json"


def edit_json(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))
    return path
