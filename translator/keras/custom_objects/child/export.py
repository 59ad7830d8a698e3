"""Writes a model of either Keras as a SavedModel in the layout of tf.keras, with only the traces that are needed.

The objects that are saved mirror the model's, so that nothing is added to those, and no other layer is traced.
"""

from __future__ import annotations

import warnings
from typing import Any

import tensorflow as tf

from . import layers
from .errors import ExportError, explaining
from .tracing import Tracer
from .user_code import label_of

_CALL = "call_and_return_all_conditional_losses"


class _Mirror:
    """Builds the objects to save, and their metadata by path."""

    def __init__(self, keras: Any, tracer: Tracer, known_classes: list[str]) -> None:
        self._keras = keras
        self._tracer = tracer
        self._known_classes = known_classes
        self._objects: dict[int, Any] = {}
        self.metadata: dict[str, dict[str, Any]] = {}

    def add(self, layer: Any, path: str, is_lowered: bool = True) -> Any:
        """Return a layer's object. `is_lowered` says that the reader meets the layer itself, not only one around it."""
        keras = self._keras
        is_model = layers.is_wired(keras, layer)
        is_leaf = is_lowered and next(layers.leaves_of(keras, layer), None) is layer
        if id(layer) not in self._objects:
            self._objects[id(layer)] = tf.__internal__.tracking.AutoTrackable()
        saved = self._objects[id(layer)]
        self.metadata[path] = self._describe(layer)
        for position, variable in enumerate(layers.own_variables(keras, layer)):
            setattr(saved, f"variable-{position}", layers.tensorflow_variable(variable))
        for name, state in layers.lookup_state(layer).items():
            setattr(saved, name, state)
        members = {f"layer-{i}": member for i, member in enumerate(layers.members_of(layer))} if is_model else {}
        for name, inner in (members or layers.inner_layers(keras, layer)).items():
            setattr(saved, name, self.add(inner, f"{path}/{name}", is_lowered and not is_leaf))
        if is_leaf and path and self._needs_trace(layer) and not hasattr(saved, _CALL):
            if not self._tracer.is_masked(layer):  # else the reader takes the whole model's trace
                setattr(saved, _CALL, self._tracer.trace_layer(layer))
            self.add_penalties(saved, layer)
        return saved

    def add_penalties(self, saved: Any, layer: Any) -> None:
        penalties = layers.penalties_of(self._keras, layer)
        saved.regularization_losses = [self._tracer.trace_penalty(penalty) for penalty in penalties]

    def _needs_trace(self, layer: Any) -> bool:
        if not isinstance(layer, self._keras.layers.Layer) or layers.is_stand_in(layer):
            return False
        return layers.is_own_code(self._keras, layer) or type(layer).__name__ not in self._known_classes

    def _describe(self, layer: Any) -> dict[str, Any]:
        keras = self._keras
        is_constrained = any(variable.constraint is not None for variable in layers.own_variables(keras, layer))
        return {
            "name": layer.name,
            "class_name": type(layer).__name__,
            "config": {"weight_constraint": is_constrained},
            "is_layer": isinstance(layer, keras.layers.Layer) and not hasattr(layer, "is_stand_in"),
            "is_wired": layers.is_wired(keras, layer),
            "is_own_code": layers.is_own_code(keras, layer),
            "is_stand_in": layers.is_stand_in(layer),
            "is_masked": self._tracer.is_masked(layer),
        }


def export_model(keras: Any, model: Any, input_choices: list[Any], job: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Write the SavedModel, and return its metadata."""
    tracer = Tracer(keras, model)
    mirror = _Mirror(keras, tracer, job["known_classes"])
    way_out = "Its call must work inside tf.function, on a batch of any size"
    with warnings.catch_warnings(), tracer.patching():
        warnings.simplefilter("ignore")
        with explaining(f"{label_of(keras)} cannot trace the model", way_out):
            weight_count = len(model.weights)
            call = _trace_first_fitting(tracer, input_choices)
            if len(model.weights) > weight_count:
                raise ExportError(
                    f"calling it creates the weight {model.weights[-1].name!r}, which would stay random. Call the "
                    "model once before it is saved, and give the layer a method `build`"
                )
            root = mirror.add(model, "")
            mirror.add_penalties(root, model)
        setattr(root, _CALL, call)
        root.trainable_variables = [layers.tensorflow_variable(variable) for variable in model.trainable_weights]
        # Those of random generators and of metrics, and any that the user's code keeps outside the model.
        root.captured = list({id(v): v for function in tracer.functions for v in function.variables}.values())
        with explaining("TensorFlow cannot save the traces", "A layer may read a global table, or a foreign tensor"):
            options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
            tf.saved_model.save(root, job["export"], signatures={}, options=options)
    return mirror.metadata


def _trace_first_fitting(tracer: Tracer, input_choices: list[Any]) -> Any:
    errors = []
    for inputs in input_choices:
        try:
            return tracer.trace_model(inputs)
        except ExportError:
            raise
        except (TypeError, ValueError) as error:
            errors.append(error)
    raise errors[0]
