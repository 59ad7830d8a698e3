"""The functions of a SavedModel's objects. TensorFlow keeps a trace for each set of arguments that it has seen."""

import functools
from dataclasses import dataclass
from typing import Any

from translator.common.errors import TranslationError
from translator.keras.config.nodes import iter_leaves
from translator.keras.saved_model.file import SavedModel
from translator.keras.saved_model.lookup_tables import read_table
from translator.keras.saved_model.structures import CompositeSpec, TensorSpec, decode_structure
from translator.keras.traces.augmentation import seed_augmentations, skip_augmentations
from translator.keras.traces.lookup_patterns import replace_lookups
from translator.keras.traces.noise import replace_noise
from translator.keras.traces.normalization import replace_normalizations
from translator.keras.traces.states import find_states
from translator.keras.traces.trace import Trace
from translator.keras.traces.windows import remove_detours


@dataclass(frozen=True)
class ConcreteFunction:
    name: str
    parameters: list[str]
    """The names of those that can be given by position."""
    arguments: dict[str, Any]
    """By name, in the order in which the trace takes their tensors. `training` is left out."""
    training: bool
    results: Any
    captures: list[int]

    @property
    def inputs(self) -> list[tuple[str, TensorSpec]]:
        """Each tensor that it takes, with its key in a dict, or else its name."""
        return [
            (key or spec.name or name, spec)
            for name, value in self.arguments.items()
            for key, spec in iter_leaves(value)
            if isinstance(spec, TensorSpec)
        ]

    @property
    def outputs(self) -> list[str | None]:
        """For each tensor that it returns, its key if it is in a dict."""
        return [key for key, spec in iter_leaves(self.results) if isinstance(spec, TensorSpec)]

    @property
    def output_types(self) -> list[str]:
        return [spec.dtype for _, spec in iter_leaves(self.results) if isinstance(spec, TensorSpec)]


@dataclass(frozen=True)
class Modes:
    """One function's traces for the same arguments."""

    inference: ConcreteFunction
    training: ConcreteFunction | None = None


def concrete_functions(saved: SavedModel, number: int | None, with_losses: bool = False) -> list[ConcreteFunction]:
    """Return the traces of an object, if it is a function."""
    if number is None:
        return []
    function = saved.objects[number].function
    bare_name = saved.objects[number].bare_concrete_function.concrete_function_name
    specification = decode_structure(function.function_spec.fullargspec)
    declared = specification[0] if isinstance(specification, list) and specification else None
    parameters = list(map(str, declared[function.function_spec.is_method :])) if isinstance(declared, list) else []
    names = [bare_name] if bare_name else function.concrete_functions
    return [_read_concrete_function(saved, name, parameters, with_losses) for name in names]


def _read_concrete_function(saved: SavedModel, name: str, parameters: list[str], with_losses: bool) -> ConcreteFunction:
    message = saved.meta_graph.object_graph_def.concrete_functions[name]
    results = decode_structure(message.output_signature)
    try:
        positional, keywords = decode_structure(message.canonicalized_input_signature)
        names = [*parameters, *(f"args_{position}" for position in range(len(parameters), len(positional)))]
        arguments = dict(zip(names, positional, strict=False)) | dict(sorted(keywords.items()))
        if with_losses:
            results, _ = results
    except (AttributeError, TypeError, ValueError):
        raise TranslationError(f"the signature of {name!r:.80} is damaged. Copy or save the model again") from None
    is_training = not isinstance(arguments.get("training"), TensorSpec) and bool(arguments.pop("training", False))
    return ConcreteFunction(name, parameters, arguments, is_training, results, list(message.bound_inputs))


def pair_modes(functions: list[ConcreteFunction]) -> list[Modes]:
    """Return each distinct inference trace, with the training trace for the same arguments."""
    pairs: list[Modes] = []
    for function in functions:
        if not function.training and all(function.arguments != pair.inference.arguments for pair in pairs):
            training = (other for other in functions if other.training and other.arguments == function.arguments)
            pairs.append(Modes(function, next(training, None)))
    return pairs


def traces_of_call(saved: SavedModel, number: int) -> list[Modes]:
    """Return the traces of a Keras layer's or model's `call`, which also give what it passes to `add_loss`."""
    function = saved.find(number, "keras_api", "call_and_return_conditional_losses")
    function = function or saved.find(number, "call_and_return_all_conditional_losses")
    return pair_modes(concrete_functions(saved, function, with_losses=True))


def read_trace(saved: SavedModel, function: ConcreteFunction) -> Trace:
    """Return a function's trace, with layers in place of the patterns that spell them."""
    if any(isinstance(leaf, CompositeSpec) for _, leaf in iter_leaves([function.arguments, function.results])):
        raise TranslationError("it takes or gives a ragged or sparse tensor, which is not implemented")
    trace = saved.library.trace(function.name, list(map(saved.capture, function.captures)))
    if len(trace.arguments) != len(function.inputs) or not 0 < len(function.outputs) <= len(trace.outputs):
        raise TranslationError(f"{function.name!r:.80} gives no tensor, or does not fit its signature")
    try:
        if not function.training:
            seed_augmentations(trace)
        replace_lookups(trace, functools.partial(read_table, saved))
        replace_noise(trace)
        replace_normalizations(trace)
        remove_detours(trace)
        trace.augmentations = skip_augmentations(trace)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise TranslationError(f"an op of {function.name!r:.80} is damaged ({error}). Save the model again") from error
    trace.losses = trace.outputs[len(function.outputs) :]
    del trace.outputs[len(function.outputs) :]
    find_states(trace)
    return trace
