"""Run a model in Keras, and record each layer's results and all gradients.

This is a script for a child process, whose Python may lack nn2dml. translator/verify/oracle.py states its files.
"""

import importlib
import io
import itertools
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_FILE_NUMBERS = itertools.count()
_EPSILONS = {"float16": 2**-11, "bfloat16": 2**-8}


def save_array(folder: Path, tensor: Any) -> "str | None":
    """Save a tensor in `folder`, and return its file's name. Strings are left out."""
    is_sparse = hasattr(tensor, "dense_shape")
    array = np.asarray(importlib.import_module("tensorflow").sparse.to_dense(tensor) if is_sparse else tensor)
    name = f"{next(_FILE_NUMBERS)}.npy"
    if array.dtype.kind in "OSU":
        return None
    np.save(folder / name, array.astype("int64" if array.dtype.kind in "iu" else "float32"))
    return name


def restore_checkpoint(model: Any, prefix: str) -> None:
    """Restore a model that is the checkpoint's root, or else the first of the root's children that fits it."""
    train = importlib.import_module("tensorflow").train
    children = sorted({key.partition("/")[0] for key, _ in train.list_variables(prefix)}, key=model.name.__ne__)
    for child in ["root", *children]:
        try:
            checkpoint = train.Checkpoint(**{child: model})
            checkpoint.read(prefix).expect_partial().assert_existing_objects_matched()
        except (AssertionError, ValueError):
            continue
        finalize_states(model)
        return
    raise ValueError("TensorFlow finds no object in the checkpoint that has all the model's variables")


def finalize_states(model: Any) -> None:
    """Let Normalization derive its constants from its variables, as load_weights does."""
    for layer in model._flatten_layers():
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()


def decode_tfjs_weights(groups: "list[Any]") -> "dict[str, Any]":
    arrays = {}
    for group in groups:
        data = io.BytesIO(b"".join(Path(path).read_bytes() for path in group["paths"]))
        for entry in group["weights"]:
            stored = entry.get("quantization") or entry
            dtype = np.dtype(stored["dtype"])
            values = np.frombuffer(data.read(int(np.prod(entry["shape"])) * dtype.itemsize), dtype)
            if dtype.kind == "u":
                values = values.astype("float64") * stored["scale"] + stored["min"]
            if entry.get("group") != "optimizer":
                arrays[entry["name"]] = values.astype(entry["dtype"]).reshape(entry["shape"])
    return arrays


def leaves_of(keras: Any, layer: Any) -> "Iterator[tuple[str, Any]]":
    """Yield the layers that are no models, with their names. One in TimeDistributed has the wrapper's."""
    if isinstance(layer, keras.Model):
        for inner in layer.layers:
            yield from leaves_of(keras, inner)
    elif isinstance(layer, keras.layers.TimeDistributed) and isinstance(layer.layer, keras.Model):
        yield from leaves_of(keras, layer.layer)
    else:
        yield layer.name, layer


def load_tfjs_weights(keras: Any, model: Any, tfjs: "dict[str, Any]") -> None:
    arrays = decode_tfjs_weights(tfjs["groups"])
    if "archive" in tfjs:  # the names are the paths of a .keras archive
        with importlib.import_module("h5py").File(tfjs["archive"], "w") as file:
            file.update(arrays)
        model.load_weights(tfjs["archive"])
        return
    layers = defaultdict(list)
    for name, layer in leaves_of(keras, model):
        layers[name].append(layer)
    for name, array_names in tfjs["layers"]:
        layer = layers[name].pop(0)
        roles = [weight.name.split(":")[0].split("/")[-1] for weight in layer.weights]
        by_role = {array_name.split("/")[-1]: array_name for array_name in array_names}
        ordered = [by_role[role] for role in roles] if sorted(by_role) == sorted(roles) else array_names
        layer.set_weights([arrays[array_name] for array_name in ordered])
    finalize_states(model)


def restore_op_module(entry: "dict[str, Any]") -> "dict[str, Any]":
    """Give a bare op its module again. Without one, Keras 3 takes the op Multiply for the layer, or finds nothing."""
    if "inbound_nodes" in entry and "trainable" not in entry["config"]:
        for module in (f"keras.src.ops.{name}" for name in ("numpy", "nn", "math", "core", "image", "linalg")):
            if hasattr(sys.modules.get(module), entry["class_name"]):
                return {**entry, "module": module, "registered_name": None}
    return entry


def load_model(keras: Any, job: "dict[str, Any]") -> Any:
    class GRU(keras.layers.GRU):  # type: ignore[misc]
        """A file from before `reset_after` means false, but tf_keras assumes true and fails."""

        @classmethod
        def from_config(cls, config: "dict[str, Any]") -> Any:
            return super().from_config({"reset_after": False, **config})

    custom_objects = {"GRU": GRU} if job["standalone"] else {}
    if job["model"].endswith(".json") and "tfjs" in job and job["module"] == "keras":
        # Like HDF5, the converter leaves out the modules, which Keras 3 otherwise needs.
        legacy = importlib.import_module("keras.src.legacy.saving.saving_utils")
        classes = {name: value for name, value in vars(keras.layers).items() if isinstance(value, type)}
        config = json.loads(Path(job["model"]).read_text(), object_hook=restore_op_module)
        model = legacy.model_from_config(config, {**classes, **custom_objects})
    elif job["model"].endswith(".json"):
        model = keras.models.model_from_json(Path(job["model"]).read_text(), custom_objects)
    else:
        model = keras.models.load_model(job["model"], custom_objects, compile=False)
    if job["weights"]:
        model.load_weights(job["weights"])
    elif "checkpoint" in job:
        restore_checkpoint(model, job["checkpoint"])
    elif "tfjs" in job:
        load_tfjs_weights(keras, model, job["tfjs"])
    for layer in model._flatten_layers():
        layer.trainable = True  # to get the gradients of frozen layers too
        if type(layer).__name__ == "Discretization" and getattr(layer, "bin_boundaries", None) == []:
            layer.finalize_state()  # tf.keras leaves that out when it loads a .keras file, and then has one bin
        if hasattr(layer, "_run_through_graph") or getattr(layer, "_is_graph_network", False):
            layer.input_spec = None  # --input-shape may have changed the sizes
    return model


class CallRecorder:
    """Patches Keras to record the results of every call of a layer or a bare op."""

    def __init__(self, keras: Any, tf: Any, names: "set[str]") -> None:
        self.results: dict[str, list[list[Any]]] = defaultdict(list)
        self.layers: dict[int, Any] = {}
        base = getattr(keras, "Operation", keras.layers.Layer)
        original = base.__call__
        wrappers = []  # for each call in progress, whether it is TimeDistributed's

        def record_call(layer: Any, *arguments: Any, **keywords: Any) -> Any:
            wrappers.append(isinstance(layer, keras.layers.TimeDistributed))
            result = original(layer, *arguments, **keywords)
            wrappers.pop()
            if layer.name in names:
                self.layers[id(layer)] = layer
                # Inside TimeDistributed, a call may see one step only, or be traced.
                if not any(wrappers) and tf.executing_eagerly():
                    self.results[layer.name].append(tf.nest.flatten(result))
            return result

        base.__call__ = record_call

    def find_nearest(self, name: str, index: int, ours: Any) -> Any:
        """Return the recorded result that is nearest to `ours`. Layers in different nested models may have one name."""
        tensors = [
            call[index] for call in self.results[name] if index < len(call) and np.size(call[index]) == ours.size
        ]
        return min(tensors, key=lambda y: np.abs(np.asarray(y, "float32").ravel() - ours.ravel()).max())


def make_inputs(tf: Any, model: Any, job: "dict[str, Any]") -> "list[Any]":
    """Return a tensor for each of the model's inputs. One that --outputs cut off gets ones."""
    given = [np.load(file) for file in job["inputs"]]
    if not getattr(model, "inputs", None):  # a Sequential that was never called, as one that only stores a vectorizer
        model(tf.constant(given[0]))  # builds it, with symbolic calls that must not be recorded
        return [tf.constant(given[0])]
    tensors = []
    for position, spec in zip(job["positions"], model.inputs):
        filler = "a" if spec.dtype == "string" else 1
        shape = [len(given[0]), *(n or 32 for n in spec.shape[1:])]
        x = np.full(shape, filler) if position is None else given[position]
        tensors.append(tf.cast(tf.constant(x), spec.dtype))
    return tensors


def concatenate_flat(tf: Any, tensors: "list[Any]") -> Any:
    return np.concatenate([np.ravel(tf.convert_to_tensor(tensor)) for tensor in tensors])


def variables_of(tf: Any, layer: Any) -> "list[Any]":
    return [w if isinstance(w, tf.Variable) else w.value for w in getattr(layer, "trainable_weights", ())]


def run_passes(keras: Any, tf: Any, job: "dict[str, Any]", folder: Path) -> "Iterator[dict[str, Any]]":
    """Yield what is known after the forward pass, and after the backward one."""
    model = load_model(keras, job)
    inputs = make_inputs(tf, model, job)
    arguments = tf.nest.pack_sequence_as(model.input, inputs) if len(inputs) > 1 else inputs[0]
    for _ in range(job["calls"] - 1):
        model(arguments, training=False)
    calls = CallRecorder(keras, tf, set(job["layers"]))
    floats = [x for x in inputs if x.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(floats + variables_of(tf, model))
        result = model(arguments, training=False)
    outputs = tf.nest.flatten(result)
    if job["cuts"]:
        outputs = [calls.find_nearest(name, i, np.load(file)) for (name, i), file in zip(job["cuts"], job["ours"])]
    types = {y.dtype.name for y in tf.nest.flatten(list(calls.results.values())) if tf.is_tensor(y)}
    yield {
        "epsilon": max(_EPSILONS.get(name, 0) for name in {"float32", *types}),
        "outputs": [save_array(folder, y) for y in outputs],
        "results": {
            name: [[save_array(folder, y) for y in call] for call in own] for name, own in calls.results.items()
        },
        "no_gradients": "it crashed",
    }

    trainable_layers = [x for x in calls.layers.values() if variables_of(tf, x) and not isinstance(x, keras.Model)]
    pairs = [(y, np.load(file)) for y, file in zip(outputs, job["douts"]) if y.dtype.is_floating]
    douts = [tf.cast(tf.reshape(dout, y.shape), y.dtype) for y, dout in pairs]
    sources = [floats, [variables_of(tf, layer) for layer in trainable_layers]]
    dfloats, dweights = tape.gradient([y for y, _ in pairs], sources, douts, unconnected_gradients="zero")
    dinputs = [
        save_array(folder, tf.convert_to_tensor(dfloats.pop(0))) if x.dtype.is_floating else None for x in inputs
    ]
    weights = defaultdict(list)
    for layer, own, gradients in zip(trainable_layers, sources[1], dweights):
        weights[layer.name].append(
            [save_array(folder, concatenate_flat(tf, own)), save_array(folder, concatenate_flat(tf, gradients))]
        )
    wanted = [dx for dx, position in zip(dinputs, job["positions"]) if position is not None]
    yield {"dinputs": wanted, "weights": weights, "no_gradients": ""}


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    outcome = {}

    def report(**update: Any) -> None:
        outcome.update(update)
        (folder / "found.json").write_text(json.dumps(outcome))

    try:
        tf = importlib.import_module("tensorflow")
        keras = importlib.import_module(job["module"])
    except Exception as error:
        report(missing=str(error))
        return
    outcome["version"] = keras.__version__
    try:
        for update in run_passes(keras, tf, job, folder):
            report(**update)
    except Exception as error:
        report(**{"no_gradients" if "outputs" in outcome else "failure": f"{type(error).__name__}: {error}"})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
