"""Works out the shapes and types for which a model is traced."""

from __future__ import annotations

import contextlib
from typing import Any
from unittest import mock

import tensorflow as tf

from .errors import ExportError
from .layers import all_layers, is_wired

_KEY_TYPES = {
    "TextVectorization": "string",
    "StringLookup": "string",
    "IntegerLookup": "int64",
    "Hashing": "int64",
    "HashedCrossing": "int64",
}
_KEEPS_VALUES = ("Cast", "ExpandDims", "Identity", "Reshape", "Squeeze")


def input_choices(keras: Any, model: Any, job: dict[str, Any]) -> list[Any]:
    """Return the model's argument as structures of TensorSpecs. Where its type is unknown there are several to try."""
    given = {name: [None, *shape] for name, shape in job["input_shapes"]}
    saved = _saved_inputs(keras, model, job.get("built_shape"))
    if saved is None:
        if not given:
            raise ExportError(
                f"nothing records the input shape of the {type(model).__name__}. Give it with --input-shape, for "
                "each argument of its call in order"
            )
        specs = [_Input(name or "input_1", shape) for name, shape in given.items()]
        saved = specs[0] if len(specs) == 1 else specs
    leaves = tf.nest.flatten(saved)
    for position, leaf in enumerate(leaves):
        shape = given.get(leaf.name) or (given.get(None) if position == 0 else None)
        if shape and len(shape) == len(leaf.shape):  # the reader refuses any other
            leaf.shape = shape
    while _find_key_types(model, saved):
        pass
    guesses = ("float32", "int32") if any(leaf.dtype is None for leaf in leaves) else ("float32",)
    return [tf.nest.pack_sequence_as(saved, [leaf.spec(guess) for leaf in leaves]) for guess in guesses]


class _Input:
    def __init__(self, name: str, shape: Any, dtype: Any = None) -> None:
        self.name = name
        self.shape = [None, *list(shape)[1:]]
        self.dtype = dtype

    def spec(self, guess: str) -> Any:
        return tf.TensorSpec(self.shape, self.dtype or guess, self.name)


def _find_key_types(model: Any, saved: Any) -> bool:
    """Type the untyped inputs that a lookup or a hash reads, up to the first error. Return whether any was found.

    Floats would not fail there: Keras casts them, which has no kernel for text, and they lack the digits of an id.
    """
    leaves = tf.nest.flatten(saved)
    readers = [layer for layer in all_layers(model) if type(layer).__name__ in _KEY_TYPES]
    if not readers or all(leaf.dtype for leaf in leaves):
        return False
    untyped: dict[Any, _Input] = {}
    key_types: list[tuple[_Input, str]] = []

    def watch_calls(layer: Any) -> Any:
        call = layer.call
        dtype = "int64" if getattr(layer, "invert", False) else _KEY_TYPES[type(layer).__name__]

        def watch(inputs: Any) -> Any:
            sources = map(_source_of, filter(tf.is_tensor, tf.nest.flatten(inputs)))
            key_types.extend((untyped[source], dtype) for source in sources if source in untyped)
            return call(inputs)

        return mock.patch.dict(vars(layer), call=watch)

    def run(inputs: Any) -> None:
        untyped.update({x.op: leaf for x, leaf in zip(tf.nest.flatten(inputs), leaves) if not leaf.dtype})
        model(inputs)

    specs = tf.nest.pack_sequence_as(saved, [leaf.spec("float32") for leaf in leaves])
    with contextlib.ExitStack() as stack, contextlib.suppress(Exception):  # the real trace reports any that remains
        for layer in readers:
            stack.enter_context(watch_calls(layer))
        tf.function(run, autograph=False).get_concrete_function(specs)
    for leaf, dtype in key_types:
        leaf.dtype = leaf.dtype or dtype
    return bool(key_types)


def _source_of(x: Any) -> Any:
    """Return the op that computes a tensor's values, whatever their shape and type."""
    op = getattr(x, "op", None)
    while op is not None and op.type in _KEEPS_VALUES:
        op = op.inputs[0].op
    return op


def _saved_inputs(keras: Any, model: Any, built_shape: Any) -> Any:
    if is_wired(keras, model) and getattr(model, "inputs", None):
        functional = getattr(model, "_functional", None) or model
        structure = getattr(functional, "_inputs_struct", None)
        if structure is None:
            structure = model.input
        return tf.nest.map_structure(lambda x: _Input(x._keras_history[0].name, x.shape, x.dtype), _untrack(structure))
    specs = getattr(model, "_saved_model_inputs_spec", None)
    if specs is not None and built_shape is None:  # tf.keras notes them in the first call
        specs = _untrack(specs)
        inputs = [_Input(f"input_{i + 1}", x.shape, x.dtype) for i, x in enumerate(tf.nest.flatten(specs))]
        return tf.nest.pack_sequence_as(specs, inputs)
    shapes = built_shape or (model.get_build_config() or {}).get("input_shape")
    return _from_shapes(shapes, "input_1") if shapes else None


def _from_shapes(shapes: Any, name: str) -> Any:
    if isinstance(shapes, dict):
        return {key: _from_shapes(shape, key) for key, shape in shapes.items()}
    if all(size is None or isinstance(size, int) for size in shapes):
        return _Input(name, shapes)
    return [_from_shapes(shape, f"input_{i + 1}") for i, shape in enumerate(shapes)]


def _untrack(structure: Any) -> Any:
    """Return a copy with plain lists and dicts, in place of those that Keras tracks."""
    if isinstance(structure, dict):
        return {key: _untrack(value) for key, value in structure.items()}
    return [_untrack(value) for value in structure] if isinstance(structure, (list, tuple)) else structure


def build_by_calling(model: Any, specs: Any) -> None:
    """Make a model create its weights. Tracing runs nothing, so no sizes have to be made up."""
    tf.function(lambda inputs: model(inputs)).get_concrete_function(specs)
