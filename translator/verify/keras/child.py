"""Run a model in Keras, and record each layer's results and all gradients.

This is a script for a child process, whose Python may lack nn2dml. translator/verify/oracle.py states its files.
"""

import importlib
import itertools
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_NUMBERS = itertools.count()
_EPSILONS = {"float16": 2**-11, "bfloat16": 2**-8}


def kept(place: Path, tensor: Any) -> "str | None":
    array = np.asarray(tensor)
    name = f"{next(_NUMBERS)}.npy"
    if array.dtype.kind in "OSU":
        return None
    np.save(place / name, array.astype("int64" if array.dtype.kind in "iu" else "float32"))
    return name


def loaded(keras: Any, job: "dict[str, Any]") -> Any:
    class GRU(keras.layers.GRU):  # type: ignore[misc]
        """A file from before `reset_after` means false, but tf_keras assumes true and fails."""

        @classmethod
        def from_config(cls, config: "dict[str, Any]") -> Any:
            return super().from_config({"reset_after": False, **config})

    own = {"GRU": GRU} if job["standalone"] else {}
    if job["model"].endswith(".json"):
        model = keras.models.model_from_json(Path(job["model"]).read_text(), own)
    else:
        model = keras.models.load_model(job["model"], own, compile=False)
    if job["weights"]:
        model.load_weights(job["weights"])
    for layer in model._flatten_layers():
        layer.trainable = True  # to get the gradients of frozen layers too
        if hasattr(layer, "_run_through_graph") or getattr(layer, "_is_graph_network", False):
            layer.input_spec = None  # --input-shape may have changed the sizes
    return model


class Calls:
    """Listens to every call of a layer or a bare op."""

    def __init__(self, keras: Any, tf: Any, names: "set[str]") -> None:
        self.results: dict[str, list[list[Any]]] = defaultdict(list)
        self.layers: dict[int, Any] = {}
        base = getattr(keras, "Operation", keras.layers.Layer)
        original, wrappers = base.__call__, []

        def listening(layer: Any, *arguments: Any, **keywords: Any) -> Any:
            wrappers.append(isinstance(layer, keras.layers.TimeDistributed))
            result = original(layer, *arguments, **keywords)
            wrappers.pop()
            if layer.name in names:
                self.layers[id(layer)] = layer
                # Inside TimeDistributed, a call may see one step only, or be traced.
                if not any(wrappers) and tf.executing_eagerly():
                    self.results[layer.name].append(tf.nest.flatten(result))
            return result

        base.__call__ = listening

    def nearest(self, name: str, index: int, ours: Any) -> Any:
        """Layers in different nested models may have one name."""
        tensors = [call[index] for call in self.results[name] if call[index:] and np.size(call[index]) == ours.size]
        return min(tensors, key=lambda y: np.abs(np.asarray(y, "float32").ravel() - ours.ravel()).max())


def fed(tf: Any, model: Any, job: "dict[str, Any]") -> "list[Any]":
    """An input that --outputs cut off gets ones."""
    given = [np.load(file) for file in job["inputs"]]
    tensors = []
    for position, spec in zip(job["positions"], model.inputs):
        x = np.ones([len(given[0]), *(n or 32 for n in spec.shape[1:])]) if position is None else given[position]
        tensors.append(tf.cast(tf.constant(x), spec.dtype))
    return tensors


def joined(tf: Any, tensors: "list[Any]") -> Any:
    return np.concatenate([np.ravel(tf.convert_to_tensor(tensor)) for tensor in tensors])


def variables(tf: Any, layer: Any) -> "list[Any]":
    return [w if isinstance(w, tf.Variable) else w.value for w in getattr(layer, "trainable_weights", ())]


def recordings(keras: Any, tf: Any, job: "dict[str, Any]", place: Path) -> "Iterator[dict[str, Any]]":
    """Yield what is known after the forward pass, and after the backward one."""
    model = loaded(keras, job)
    inputs, calls = fed(tf, model, job), Calls(keras, tf, set(job["layers"]))
    floats = [x for x in inputs if x.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(floats + variables(tf, model))
        result = model(tf.nest.pack_sequence_as(model.input, inputs) if inputs[1:] else inputs[0], training=False)
    outputs = tf.nest.flatten(result)
    if job["cuts"]:
        outputs = [calls.nearest(name, i, np.load(file)) for (name, i), file in zip(job["cuts"], job["ours"])]
    types = {y.dtype.name for y in tf.nest.flatten(list(calls.results.values())) if tf.is_tensor(y)}
    yield {
        "epsilon": max(_EPSILONS.get(name, 0) for name in {"float32", *types}),
        "outputs": [kept(place, y) for y in outputs],
        "results": {name: [[kept(place, y) for y in call] for call in own] for name, own in calls.results.items()},
        "no_gradients": "it crashed",
    }

    learning = [x for x in calls.layers.values() if variables(tf, x) and not isinstance(x, keras.Model)]
    pairs = [(y, np.load(file)) for y, file in zip(outputs, job["douts"]) if y.dtype.is_floating]
    douts = [tf.cast(tf.reshape(dout, y.shape), y.dtype) for y, dout in pairs]
    sources = [floats, [variables(tf, layer) for layer in learning]]
    dfloats, dweights = tape.gradient([y for y, _ in pairs], sources, douts, unconnected_gradients="zero")
    dinputs = [kept(place, tf.convert_to_tensor(dfloats.pop(0))) if x.dtype.is_floating else None for x in inputs]
    weights = defaultdict(list)
    for layer, own, gradients in zip(learning, sources[1], dweights):
        weights[layer.name].append([kept(place, joined(tf, own)), kept(place, joined(tf, gradients))])
    wanted = [dx for dx, position in zip(dinputs, job["positions"]) if position is not None]
    yield {"dinputs": wanted, "weights": weights, "no_gradients": ""}


def main(place: Path) -> None:
    job, found = json.loads((place / "job.json").read_text()), {}

    def report(**news: Any) -> None:
        found.update(news)
        (place / "found.json").write_text(json.dumps(found))

    try:
        tf, keras = importlib.import_module("tensorflow"), importlib.import_module(job["module"])
    except Exception as error:
        report(missing=str(error))
        return
    found["version"] = keras.__version__
    try:
        for news in recordings(keras, tf, job, place):
            report(**news)
    except Exception as error:
        report(**{"no_gradients" if "outputs" in found else "failure": f"{type(error).__name__}: {error}"})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
