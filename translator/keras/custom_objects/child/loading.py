"""Loads a model whose config the parent has checked, with the user's objects and stand-ins for its Lambdas."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import tensorflow as tf

from .errors import ExportError, OtherKerasError, explaining
from .layers import all_layers, is_wired, leaves_of
from .user_code import is_keras_3, is_own, label_of


def resolve_names(keras: Any, job: dict[str, Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    """Return the custom objects for Keras: those that the config needs, and those that it may mean."""
    objects = {name: offered[name] for name in job["mentioned"] if name in offered}
    missing = set()
    for key, names in job["needed"].items():
        definitions = [offered[name] for name in names if name in offered]
        if definitions:
            objects[key] = definitions[0]
        else:
            missing.add(names[-1])
    if missing:
        raise ExportError(
            f"{job['code']} does not define {', '.join(map(repr, sorted(missing)))}, which the model names. Keras is "
            "given no other code than yours and its own usual layers. Define each there, or list it in a dict named "
            "custom_objects"
        )
    for name, value in objects.items():
        is_layer = inspect.isclass(value) and hasattr(value, "add_weight") and hasattr(value, "call")
        if is_layer and not issubclass(value, (keras.layers.Layer, keras.metrics.Metric)):
            raise OtherKerasError(
                f"{name.rpartition('>')[2]!r} is a layer of another Keras than {label_of(keras)}, which loads this "
                "file. Give the code that the model was saved with"
            )
    return {name: _as_own(value) for name, value in objects.items()}


def _as_own(value: Any) -> Any:
    """Wrap a library's function, since under the user's name for it, it may not be what the config says."""
    if inspect.isclass(value) or is_own(value) or not callable(value):
        return value

    def function(*arguments: Any, **keywords: Any) -> Any:
        return value(*arguments, **keywords)

    return function


def make_stand_ins(keras: Any, offered: Mapping[str, Any], ask: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
    """Return what the parent has put in the place of bytecode. No trace of a stand-in can be read or run."""

    def saved_activation(x: Any) -> Any:
        return x * tf.raw_ops.FakeParam(dtype=x.dtype, shape=[])

    vars(saved_activation)["is_stand_in"] = True
    return {"SavedLambda": _lambda_class(keras, offered, ask), "saved_activation": saved_activation}


def _lambda_class(keras: Any, offered: Mapping[str, Any], ask: Callable[[dict[str, Any]], Any]) -> Any:
    """Return the class that loads a Lambda. `ask` gives the results' shapes and types, from the parent's reader."""

    ask = tf.autograph.experimental.do_not_convert(ask)

    class SavedLambda(keras.layers.Layer):  # type: ignore[misc]
        """Gives tensors of the right shapes, so that the layers behind it can be built and traced."""

        is_stand_in = True

        @classmethod
        def from_config(cls, config: dict[str, Any]) -> Any:
            functions = [offered[name] for name in config["functions"] if name in offered]
            if functions:
                return keras.layers.Lambda(functions[0], arguments=config["arguments"], **config["layer"])
            layer = cls(**config["layer"])
            layer.number = config["number"]
            return layer

        def call(self, inputs: Any) -> Any:
            results = [tf.raw_ops.FakeParam(dtype=dtype, shape=shape) for shape, dtype in self._results(inputs)]
            return results[0] if len(results) == 1 else results

        def _results(self, inputs: Any) -> Any:
            tensors = tf.nest.flatten(inputs)
            return ask(
                {
                    "number": self.number,
                    "inputs": [[list(x.shape), tf.as_dtype(x.dtype).name] for x in tensors],
                    "structure": tf.nest.pack_sequence_as(inputs, [[str(i), 0, 0] for i in range(len(tensors))]),
                }
            )

    return SavedLambda


def _gru_class(keras: Any) -> Any:
    def from_config(config: dict[str, Any]) -> Any:
        return keras.layers.GRU.from_config({"reset_after": False, **config})

    # A file from before `reset_after` means false, but tf_keras assumes true and fails.
    return type("GRU", (), {"from_config": staticmethod(from_config)})


def load_model(keras: Any, job: dict[str, Any], objects: dict[str, Any]) -> Any:
    if job["standalone"]:
        objects = {"GRU": _gru_class(keras), **objects}
    way_out = "Give the code that the model was saved with, and if need be its Python as --verify-python"
    with explaining(f"{label_of(keras)} cannot load it with {job['code']}", way_out, OtherKerasError):
        if job["model"].endswith(".json"):
            return keras.models.model_from_json(Path(job["model"]).read_text(), objects)
        return keras.models.load_model(job["model"], objects, compile=False)


def load_weights(keras: Any, model: Any, path: str) -> None:
    with explaining(f"{label_of(keras)} cannot load the weights", "Give those that were saved from this model"):
        if Path(path).suffix:
            model.load_weights(path)
        elif is_keras_3(keras):
            tf.train.Checkpoint(model).read(path).expect_partial().assert_existing_objects_matched()
        else:
            model.load_weights(path).expect_partial().assert_existing_objects_matched()


def restore_boundaries(model: Any) -> None:
    """From a .keras file, a Discretization gets back the summary that `adapt` made, but may not work out its bins."""
    for layer in all_layers(model):
        if type(layer).__name__ == "Discretization" and not getattr(layer, "bin_boundaries", None):
            summary = getattr(layer, "summary", None)
            if summary is not None and tf.size(summary):
                layer.finalize_state()


def reload_nested_by_name(keras: Any, model: Any, path: str) -> None:
    """Give the layers of nested models the arrays that have their names, where those are unambiguous.

    Keras goes by position. But the order depends on `trainable` flags, which old files leave out.
    """
    with h5py.File(path, "r") as file:
        groups = file.get("model_weights", file)
        for nested in (layer for layer in model.layers if is_wired(keras, layer) and layer.name in groups):
            group = groups[nested.name]
            stored = [tf.compat.as_str(name) for name in group.attrs.get("weight_names", ())]
            leaves = [leaf for leaf in dict.fromkeys(leaves_of(keras, nested)) if leaf.weights]
            names = [[name for name in stored if leaf.name in name.split("/")[:-1]] for leaf in leaves]
            counts = [len(leaf.weights) for leaf in leaves]
            if list(map(len, names)) == counts and sorted(name for own in names for name in own) == sorted(stored):
                for leaf, own in zip(leaves, names):
                    for weight, name in zip([*leaf.trainable_weights, *leaf.non_trainable_weights], own):
                        weight.assign(group[name][()])
