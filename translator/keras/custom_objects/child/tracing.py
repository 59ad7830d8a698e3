"""Traces the calls of a model and of its layers, in the form in which tf.keras saves them."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from unittest import mock

import tensorflow as tf

from .layers import all_layers, has_mask, is_wired

_NOT_GIVEN = "<not given>"


class Tracer:
    """Within `patching`, it notes each layer's arguments, and keeps from the model what a call would leave on it."""

    def __init__(self, keras: Any, model: Any) -> None:
        self._keras = keras
        self._model = model
        self._losses: list[Any] = []
        self._calls: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self._masked: set[int] = set()
        self.functions: list[Any] = []
        """All the concrete functions so far."""

    @contextlib.contextmanager
    def patching(self) -> Iterator[None]:
        base = self._keras.layers.Layer
        original = base.__call__

        @functools.wraps(original)  # so that AutoGraph treats it as Keras's
        def record_call(layer: Any, *arguments: Any, **keywords: Any) -> Any:
            self._calls[id(layer)].append(_describe_arguments(layer, arguments, keywords))
            reads_mask = has_mask([arguments, keywords])
            results = original(layer, *arguments, **keywords)
            if reads_mask or has_mask(results):
                self._masked.add(id(layer))
            return results

        @functools.wraps(base.add_loss)
        def add_loss(layer: Any, losses: Any, **options: Any) -> None:
            self._losses += [loss() if callable(loss) else loss for loss in tf.nest.flatten(losses)]

        with contextlib.ExitStack() as stack:
            for layer in all_layers(self._model):
                stack.enter_context(mock.patch.dict(vars(layer)))  # which puts back its attributes
                if is_wired(self._keras, layer):
                    layer.input_spec = None  # --input-shape may change the sizes
            stack.enter_context(mock.patch.multiple(base, __call__=record_call, add_loss=add_loss))
            stack.enter_context(mock.patch.multiple(base, add_metric=_do_nothing, _clear_losses=_do_nothing))
            yield

    def is_masked(self, layer: Any) -> bool:
        return id(layer) in self._masked

    def trace_model(self, inputs: Any) -> Any:
        self._calls.clear()
        return self._trace(self._model, [{_parameters_of(self._model)[0].name: inputs}])

    def trace_layer(self, layer: Any) -> Any:
        """Trace a layer for each set of arguments that it got in the model's traces."""
        calls: list[dict[str, Any]] = []
        for arguments in self._calls[id(layer)]:
            if repr(arguments) not in map(repr, calls):
                calls.append(arguments)
        return self._trace(layer, calls)

    def trace_penalty(self, penalty: Any) -> Any:
        def evaluate() -> Any:
            value = penalty()
            return tf.constant(0.0) if value is None else value  # tf.keras gives None for a frozen weight

        function = tf.function(evaluate, autograph=False)
        self.functions.append(function.get_concrete_function())
        return function

    def _trace(self, layer: Any, calls: list[dict[str, Any]]) -> Any:
        declared = _parameters_of(layer)
        names = [parameter.name for parameter in declared if parameter.name != "training"]
        names = list(dict.fromkeys([*names, *(name for arguments in calls for name in arguments)]))
        own_call = layer.call

        @functools.wraps(own_call)
        def call_without_scope(*arguments: Any, **keywords: Any) -> Any:
            with tf.compat.v1.get_default_graph().name_scope(None):
                return own_call(*arguments, **keywords)

        def call(*values: Any) -> Any:
            given = {name: value for name, value in zip(names, values) if not _is_left_out(value)}
            by_position = [given.pop(name) for name in names if name in given and _goes_by_position(name, names)]
            self._losses = []
            with mock.patch.dict(vars(layer), call=call_without_scope):
                return layer(*by_position, **given, training=values[-1]), self._losses

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in [*names, "training"]])
        vars(call)["__signature__"] = signature
        function = tf.function(call)
        for arguments in calls:
            for training in False, True:
                values = [arguments.get(name, _NOT_GIVEN) for name in names]
                self.functions.append(function.get_concrete_function(*values, training))
        return function


def _do_nothing(*arguments: Any, **options: Any) -> None:
    """Stand for a method that would change the model."""


def _is_left_out(value: Any) -> bool:
    return isinstance(value, str) and value == _NOT_GIVEN


def _goes_by_position(name: str, names: list[str]) -> bool:
    return name == names[0] or name.startswith("args_")


def _parameters_of(layer: Any) -> list[inspect.Parameter]:
    """Return the parameters of `call` that have a name and a position. `call(*args)` gets one."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    named = [each for each in inspect.signature(layer.call).parameters.values() if each.kind <= kind]
    return named or [inspect.Parameter("args_0", kind)]


def _describe_arguments(layer: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """Return a call's arguments by name, with a TensorSpec for each tensor."""
    names = [parameter.name for parameter in _parameters_of(layer)]
    names += [f"args_{position}" for position in range(len(names), len(arguments))]
    given = {**dict(zip(names, arguments)), **keywords}
    given.pop("training", None)
    return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype) if tf.is_tensor(x) else x, given)
