"""What a layer of either Keras holds, and whether its config says what it computes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from .user_code import is_keras_3, is_own

_ACTIVATIONS = ("activation", "recurrent_activation")
_TEXT_FUNCTIONS = ("_standardize", "_split")
"""Those of a TextVectorization, whose built-in choices are strings."""


def is_wired(keras: Any, layer: Any) -> bool:
    """Whether it is a Sequential or functional model. The user's class is one too, unless it overrides `call`."""
    kinds = {kind.__name__ for kind in type(layer).__mro__ if not is_own(kind)}
    caller = next((kind for kind in type(layer).__mro__ if "call" in vars(kind)), None)
    return isinstance(layer, keras.Model) and bool(kinds & {"Functional", "Sequential"}) and not is_own(caller)


def is_time_distributed(keras: Any, layer: Any) -> bool:
    return type(layer) is keras.layers.TimeDistributed


def members_of(model: Any) -> list[Any]:
    """Return a wired model's layers, and in Keras 3 its bare ops among them."""
    return list(getattr(model, "operations", None) or model.layers)


def leaves_of(keras: Any, layer: Any) -> Iterator[Any]:
    """Yield the layers that the reader lowers one by one."""
    if is_wired(keras, layer):
        for member in members_of(layer):
            yield from leaves_of(keras, member)
    elif is_time_distributed(keras, layer) and not is_own_code(keras, layer):
        yield from leaves_of(keras, layer.layer)
    else:
        yield layer


def all_layers(layer: Any) -> list[Any]:
    """Return a layer and all those in it. A bare op is no layer."""
    return list(layer._flatten_layers()) if hasattr(layer, "_flatten_layers") else []


def is_stand_in(layer: Any) -> bool:
    """Whether the layer, or its activation, only has the shapes of the bytecode that the file holds."""
    return any(hasattr(part, "is_stand_in") for part in [layer, *_activations_of(layer)])


def _activations_of(layer: Any) -> list[Any]:
    return [function for function in (getattr(layer, key, None) for key in _ACTIVATIONS) if callable(function)]


def is_own_code(keras: Any, layer: Any) -> bool:
    """Whether the user's code has a part in what a layer computes, whatever its class and activation are called."""
    for each in all_layers(layer) or [layer]:
        if is_wired(keras, each) or is_stand_in(each):
            continue
        if is_own(type(each)) or isinstance(each, keras.layers.Lambda):
            return True
        if any(map(is_own, _activations_of(each))):
            return True
        if any(callable(vars(each).get(key)) for key in _TEXT_FUNCTIONS):
            return True
    return False


def tensorflow_variable(variable: Any) -> Any:
    return variable if isinstance(variable, tf.Variable) else variable.value


def own_variables(keras: Any, layer: Any) -> list[Any]:
    """Return a layer's variables without those of the layers in it, in the order of a .keras archive."""
    noun = "variables" if is_keras_3(keras) else "weights"
    listed = [*getattr(layer, f"_trainable_{noun}", ()), *getattr(layer, f"_non_trainable_{noun}", ())]
    return [each for each in listed if type(each).__name__ != "VocabWeightHandler"]  # tf.keras's stand-in for a table


def lookup_state(layer: Any) -> dict[str, Any]:
    """Return a layer's lookup tables and the weights of their tokens, by attribute."""
    return {
        key: value
        for key, value in vars(layer).items()
        if isinstance(value, tf.saved_model.experimental.TrackableResource)
        or (key == "idf_weights" and isinstance(value, tf.Variable))
    }


def inner_layers(keras: Any, layer: Any) -> dict[str, Any]:
    """Return the layers that a layer holds directly, by attribute. One in a list goes by its place among them all."""
    named = {id(value): key for key, value in vars(layer).items() if isinstance(value, keras.layers.Layer)}
    direct = layer._flatten_layers(include_self=False, recursive=False) if all_layers(layer) else ()
    return {named.get(id(inner), f"inner-{position}"): inner for position, inner in enumerate(direct)}


def penalties_of(keras: Any, layer: Any) -> list[Callable[[], Any]]:
    """Return a function for each term that the regularisers of a layer's weights add to the loss."""
    if is_keras_3(keras):
        return [functools.partial(w.regularizer, w) for w in layer.weights if w.trainable and w.regularizer is not None]
    return [penalty for each in all_layers(layer) for penalty in each._callable_losses]


def owners_of_functions(keras: Any, model: Any) -> list[str]:
    """Name tf.keras's models and built-in layers to whose `add_loss` the user has passed a function."""
    wired = [each for each in all_layers(model) if is_wired(keras, each)] if is_wired(keras, model) else []
    built_in = [leaf for leaf in leaves_of(keras, model) if not is_own_code(keras, leaf)]
    return [
        layer.name
        for layer in [*wired, *built_in]
        if not all(map(_is_regularizer, getattr(layer, "_callable_losses", ())))
    ]


def _is_regularizer(penalty: Any) -> bool:
    """tf.keras keeps each as a partial call of a partial call, and the user's function as one of that function."""
    (function,) = penalty.args
    return getattr(getattr(function, "func", None), "__name__", "") == "_loss_for_variable"


def has_mask(structure: Any) -> bool:
    return any(getattr(x, "_keras_mask", None) is not None for x in tf.nest.flatten(structure))
