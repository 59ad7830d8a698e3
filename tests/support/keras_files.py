"""Keras files written without Keras, for what it would not write or would take long to."""

import io
import itertools
import json
import re
import zipfile
from collections import Counter
from pathlib import Path

import h5py
import numpy as np

FORMS = "model.h5", "model.keras", "unzipped", "model.json"
_CHUNK = 2000
"""Names in one attribute, which holds 64 kB."""


def layer(kind, name, *reads, **options):
    """`reads` are the names of the layers that its one call takes."""
    nodes = [[[each, 0, 0, {}] for each in reads]] if reads else []
    config = {"name": name, "trainable": True} | options
    return {"class_name": kind, "name": name, "config": config, "inbound_nodes": nodes}


def source(*shape, name="x"):
    return layer("InputLayer", name, batch_input_shape=[None, *shape])


def dense(name, units, *reads):
    return layer("Dense", name, *reads, units=units, activation="linear", use_bias=False)


def bare(function, name, read, **keywords):
    return layer("TFOpLambda", name, function=function) | {"inbound_nodes": [[read, 0, 0, keywords]]}


def sequential(*layers, name="model"):
    return {"class_name": "Sequential", "config": {"name": name, "layers": list(layers)}}


def functional(*layers):
    """The first layer is the input, and the last the output."""
    ends = {"input_layers": [[layers[0]["name"], 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
    return {"class_name": "Functional", "config": {"name": "model", "layers": list(layers)} | ends}


def _store(group, path, array):
    """An array may be a function that makes something else at its place."""
    if callable(array):
        array(group.require_group(path.rpartition("/")[0]), path.rpartition("/")[2])
    else:
        group[path] = np.float32(array)


def _by_name(root, weights):
    root.attrs["layer_names"] = list(weights)[:_CHUNK] or np.empty(0)
    if len(weights) > _CHUNK:
        for i in range(0, len(weights), _CHUNK):
            root.attrs[f"layer_names{i // _CHUNK}"] = list(weights)[i : i + _CHUNK]
    for name, arrays in weights.items():
        group = root.create_group(name)
        group.attrs["weight_names"] = paths = [f"{name}/{i}:0" for i in range(len(arrays))]
        for path, array in zip(paths, arrays, strict=True):
            _store(group, path, array)


def _by_class(root, config, weights):
    counts = Counter()
    root.create_group("vars")
    for entry in (entry for entry in config["config"]["layers"] if entry["config"]["name"] in weights):
        stem = re.sub("(?<=[a-z])(?=[A-Z])", "_", entry["class_name"]).lower()
        for i, array in enumerate(weights[entry["name"]]):
            _store(root, f"layers/{stem}_{counts[stem]}/vars/{i}".replace("_0/", "/"), array)
        counts[stem] += 1


def written(form, config, weights=None, version="2.15.0"):
    """Write the model in one of the FORMS, and return the arguments of `translate` for it.

    `config` may be its text. `weights` lists each layer's arrays under its name.
    """
    text = config if isinstance(config, str) else json.dumps(config | {"keras_version": version})
    if form in ("model.h5", "model.json"):
        with h5py.File("model.h5" if form == "model.h5" else "weights.h5", "w") as file:
            file.attrs["keras_version"] = version
            _by_name(file.create_group("model_weights") if form == "model.h5" else file, weights or {})
            if form == "model.h5":
                file.attrs["model_config"] = text
                return {"model": form}
        Path(form).write_text(text)
        return {"model": form, "weights": "weights.h5"}
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        _by_class(file, config if weights else sequential(), weights)
    members = {
        "config.json": text.encode(),
        "metadata.json": json.dumps({"keras_version": version}).encode(),
        "model.weights.h5": buffer.getvalue(),
    }
    if form == "model.keras":
        zipped(form, members)
    else:
        Path(form).mkdir(exist_ok=True)
        for name, content in members.items():
            Path(form, name).write_bytes(content)
    return {"model": form}


def zipped(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def long_network(kind, count):
    """Return the config, the weights and the version of a network of about `count` layers, on (3, 2) inputs."""
    layers = [source(3, 2)]
    weights = {}
    names = (f"layer_{i}" for i in itertools.count())

    def add(entry, *arrays):
        layers.append(entry)
        if arrays:
            weights[entry["name"]] = arrays
        return entry["name"]

    x = add(layer("Masking", "masking", "x", mask_value=0.0)) if kind in ("masked", "attending") else "x"
    while len(layers) < count:
        y = add(dense(next(names), 2, x), [[0, 1], [1, 0]])
        if kind in ("residual", "masked"):
            y = add(layer("Average", next(names), x, y))
        elif kind == "bare ops":
            y = add(bare("__operators__.add", next(names), x, y=[y, 0, 0]))
            sizes = add(bare("compat.v1.shape", next(names), y))
            y = add(
                bare("math.multiply", next(names), add(bare("reshape", next(names), y, shape=[sizes, 0, 0])), y=0.5)
            )
        elif kind == "attending":
            attended = add(layer("MultiHeadAttention", next(names), num_heads=1, key_dim=1, use_bias=False))
            layers[-1]["inbound_nodes"] = [[[y, 0, 0, {"value": [y, 0, 0]}]]]
            weights[attended] = [np.ones((2, 1, 1))] * 3 + [np.ones((1, 1, 2))]
            y = attended
        x = y
    config = sequential(*layers) if kind == "sequential" else functional(*layers)
    return config, weights, "3.10.0" if kind == "attending" else "2.15.0"
