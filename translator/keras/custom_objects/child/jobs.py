"""The two things that the parent asks for: the traces of a model file, and those of a live model."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import tensorflow as tf

from . import layers, loading
from .errors import ExportError, explaining
from .export import export_model
from .inputs import build_by_calling, input_choices
from .user_code import is_keras_3, label_of, registered_objects, version_of


def export_file(
    keras: Any, job: dict[str, Any], defined: Mapping[str, Any], ask: Callable[[dict[str, Any]], Any]
) -> dict[str, Any]:
    offered = {**registered_objects(keras), **defined}
    objects = loading.resolve_names(keras, job, {**offered, **loading.make_stand_ins(keras, offered, ask)})
    model = loading.load_model(keras, job, objects)
    loading.restore_boundaries(model)
    choices = input_choices(keras, model, job)
    if job["weights"]:
        if not layers.is_wired(keras, model) or not model.built:
            with explaining(f"{label_of(keras)} cannot build the model", "Check --input-shape"):
                build_by_calling(model, choices[0])
        loading.load_weights(keras, model, job["weights"])
        loading.restore_boundaries(model)
    elif job["model"].endswith(".json") and model.weights:
        raise ExportError("it holds an architecture but no weights. Give them with --weights FILE")
    stored = job["weights"] or job["model"]
    if job["standalone"] and stored.endswith(".h5"):
        with explaining(f"{label_of(keras)} cannot load the weights of a nested model", "Save the model again"):
            loading.reload_nested_by_name(keras, model, stored)
    return {**_export(keras, model, choices, job), "defined": sorted(map(str, offered))}


def export_live(keras: Any, model: Any, job: dict[str, Any]) -> dict[str, Any]:
    if not model.built:
        raise ExportError("it has no weights yet. Call it once, or load its weights")
    with _states_reset(model):
        return _export(keras, model, input_choices(keras, model, job), job)


@contextlib.contextmanager
def _states_reset(model: Any) -> Iterator[None]:
    """Let stateful layers be traced with zeros, as when they are loaded from a file, and then give theirs back."""
    stateful = [layer for layer in layers.all_layers(model) if getattr(layer, "stateful", False)]
    states = tf.nest.flatten([getattr(layer, "states", None) for layer in stateful])
    values = [(state, state.numpy()) for state in states if hasattr(state, "assign")]
    try:
        for state, value in values:
            state.assign(tf.zeros_like(value))
        yield
    finally:
        for state, value in values:
            state.assign(value)


def _export(keras: Any, model: Any, choices: list[Any], job: dict[str, Any]) -> dict[str, Any]:
    if is_keras_3(keras) and keras.backend.backend() != "tensorflow":
        raise ExportError(
            f"custom code is read from TensorFlow's traces, but Keras runs on {keras.backend.backend()}. Save the "
            "model as .keras, and give your code as a file to --custom-objects"
        )
    metadata = export_model(keras, model, choices, job)
    return {"metadata": metadata, "version": version_of(keras), "label": label_of(keras)}


def has_own_code(keras: Any, model: Any) -> bool:
    return layers.is_own_code(keras, model)


@contextlib.contextmanager
def plain_configs(keras: Any, model: Any) -> Iterator[None]:
    """Let the layers that are traced save only their names, so that they need no `get_config` of their own."""
    with contextlib.ExitStack() as stack:
        for layer in layers.leaves_of(keras, model):
            if layers.is_own_code(keras, layer):
                config = {"name": layer.name, "trainable": layer.trainable}
                stack.enter_context(mock.patch.dict(vars(layer), get_config=config.copy))
        yield
