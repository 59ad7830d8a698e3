"""Lowers the layers that have no usable config from their traces: custom classes, Lambdas and subclassed models."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nnlib.common import show_shape
from nnlib.graph import Tensor
from translator.common.errors import TranslationError
from translator.keras.config.network import CallSite, KerasLayer, Result
from translator.keras.config.nodes import iter_leaves
from translator.keras.lowering.table import Call
from translator.keras.prepare import PreparedLayer, Problem
from translator.keras.saved_model.file import SavedModel
from translator.keras.saved_model.functions import ConcreteFunction, Modes, read_trace, traces_of_call
from translator.keras.saved_model.naming import name_scopes
from translator.keras.saved_model.structures import TensorSpec
from translator.keras.traces.augmentation import left_out_warning
from translator.keras.traces.evaluation import CHANGES_VARIABLE, Evaluation, TraceError, unknown_ops
from translator.keras.traces.modes import Numbering, changed_variables, join_modes
from translator.keras.traces.trace import VARIABLE, Trace
from translator.keras.traces.variables import Variables
from translator.keras.training.added_terms import AddedTerms


class NoTraceError(TranslationError):
    """The layer's own traces do not settle what it computes here. That of the whole model does."""


@dataclass(frozen=True)
class TracedCall:
    """A trace that is ready to be lowered."""

    function: ConcreteFunction
    trace: Trace
    warnings: list[str]
    losses_differ: bool = False
    """It passes other terms to `add_loss` in training than in inference."""

    @classmethod
    def read(cls, saved: SavedModel, modes: Modes, training: bool | None = None) -> "TracedCall":
        """Read one trace for both modes, or that of the mode which the call fixes."""
        trace = read_trace(saved, modes.training if training and modes.training else modes.inference)
        warnings = list(map(left_out_warning, trace.augmentations))
        if training is not None or not modes.training or changed_variables(trace):
            return cls(modes.inference, trace, warnings)
        training_trace = read_trace(saved, modes.training)
        losses_differ = len(trace.losses) != len(training_trace.losses)
        if obstacle := join_modes(trace, training_trace):
            warnings.append(
                f"{obstacle.name!r} does something else in training, which is not implemented. So its whole trace "
                "trains as it predicts: with no dropout, and with the stored batch statistics"
            )
            return cls(modes.inference, trace, warnings, losses_differ)
        if trace.losses and not losses_differ:
            losses_differ = bool(join_modes(_with_losses(trace), _with_losses(training_trace)))
        warnings += [
            f"Training does not augment: {scope!r} always does what it does in prediction"
            for scope in training_trace.augmentations
            if scope not in trace.augmentations
        ]
        return cls(modes.inference, training_trace, warnings, losses_differ)

    def problems(self, name_of: Callable[[str], str]) -> list[tuple[str, str]]:
        """Return what is known to be unsupported before any shape is, by layer. `name_of` names a scope."""
        unknown: dict[str, dict[str, None]] = {}
        for node in unknown_ops(self.trace):
            unknown.setdefault(name_of(node.layer), {})[f"{node.op:.80}"] = None
        problems = [
            (layer, f"its trace has TensorFlow ops that are not supported: {', '.join(ops)}")
            for layer, ops in unknown.items()
        ]
        stateful = dict.fromkeys(name_of(write.layer) for write in changed_variables(self.trace))
        return problems + [(layer, CHANGES_VARIABLE) for layer in stateful]

    def lower(
        self, call: Call, inputs: Sequence[Tensor], variables: Variables, names: Mapping[str, str], terms: AddedTerms
    ) -> list[Tensor]:
        if call.fresh:
            raise TranslationError("a layer that is read from its trace cannot start afresh")
        for (name, spec), x in zip(self.function.inputs, inputs, strict=True):
            if not spec.accepts(x.shape):
                raise TranslationError(
                    f"it was traced for {name} of shape {show_shape(spec.shape or ())}, whose sizes it may rely on, "
                    f"but gets {show_shape(x.shape)}. Leave those sizes as they were saved"
                )
        call.warnings += self.warnings
        call.integer_type = "int64"  # each op has guarded its own type
        trace = self.trace
        if self.losses_differ:
            call.untrainable["add_loss"] = (
                f"What {call.name!r} adds to the loss differs between training and inference, which is not implemented"
            )
        elif trace.losses:
            try:
                results = Evaluation(call, variables, names).lower(_with_losses(trace), inputs)
                terms.losses += [(f"{call.name}_added_loss", term) for term in results[len(trace.outputs) :]]
                return results[: len(trace.outputs)]
            except TraceError as error:
                call.untrainable["add_loss"] = f"A term that {call.name!r} adds to the loss cannot be read ({error})"
        return Evaluation(call, variables, names).lower(trace, inputs)


def _with_losses(trace: Trace) -> Trace:
    return replace(trace, outputs=[*trace.outputs, *trace.losses])


def bind_tensors(function: ConcreteFunction, positional: list[Any], keywords: dict[str, Any]) -> list[Any] | None:
    """Return a call's tensors in the trace's order, or None if the trace is for other arguments."""
    given = dict(zip([*function.parameters, *function.arguments], positional, strict=False)) | keywords
    given = {name: value for name, value in given.items() if value is not None and name not in ("training", "name")}
    if not given.keys() <= function.arguments.keys():
        return None
    tensors = []
    for name, traced in function.arguments.items():
        expected = [leaf for _, leaf in iter_leaves(traced)]
        if name not in given:
            if any(isinstance(leaf, TensorSpec) for leaf in expected):
                return None
            continue
        leaves = [leaf for _, leaf in iter_leaves(given[name])]
        if len(leaves) != len(expected):
            return None
        for leaf, spec in zip(leaves, expected, strict=True):
            if isinstance(spec, TensorSpec):
                tensors.append(leaf)
            elif isinstance(leaf, Result | Tensor) or leaf != spec:
                return None
    return tensors


class TracedLayers:
    def __init__(self, saved: SavedModel, variables: Variables, terms: AddedTerms) -> None:
        self._terms = terms
        self._saved = saved
        self._variables = variables
        self._calls: dict[tuple[str, bool | None], TracedCall] = {}

    def _read(self, modes: Modes, training: bool | None) -> TracedCall:
        key = modes.inference.name, training
        if key not in self._calls:
            self._calls[key] = TracedCall.read(self._saved, modes, training)
        return self._calls[key]

    def prepare(self, layer: KerasLayer, number: int, sites: Sequence[CallSite]) -> PreparedLayer | Problem:
        """Return the lowering of a layer that is the object `number`, or what its trace has that is not supported."""
        traces = traces_of_call(self._saved, number)
        for site in sites:
            fitting = [each for each in traces if bind_tensors(each.inference, site.positional, site.keywords)]
            if not fitting:
                raise NoTraceError(f"{layer.saved_class} has no trace for its arguments")
            problems = self._read(fitting[0], site.keywords["training"]).problems(lambda scope: layer.name)
            if problems:
                return Problem(f"{layer.saved_class}: {'; '.join(reason for _, reason in problems)}")

        def build(call: Call) -> list[Tensor]:
            traced, inputs = self._choose(call, traces)
            variables = {node.variable for node in traced.trace.nodes if node.op == VARIABLE}
            states = {node.variable for node in traced.trace.states}
            if variables & self._variables.carried or states & {*self._variables.sources.values()}:
                raise NoTraceError("several calls share a state")
            names = name_scopes(traced.trace, call.name, self._unique_names_in(number))
            return traced.lower(call, inputs, self._variables, names, self._terms)

        return PreparedLayer(build, [], [], None)

    @functools.cached_property
    def _name_counts(self) -> Counter[str]:
        return Counter(str(self._saved.metadata(number).get("name")) for number in range(len(self._saved.objects)))

    def _unique_names_in(self, layer: int) -> set[str]:
        """Return the names of the layers in a layer that no other layer of the model has."""
        names = (str(self._saved.metadata(number).get("name")) for number in self._saved.descendants(layer))
        return {name for name in names if self._name_counts[name] == 1}

    def _choose(self, call: Call, traces: list[Modes]) -> tuple[TracedCall, list[Tensor]]:
        """Return the trace for these arguments. One for exactly their shapes comes before one for free sizes."""
        fitting = []
        for modes in traces:
            if bound := bind_tensors(modes.inference, call.positional, call.keywords):
                inputs = list(map(call.tensor, bound))
                pairs = list(zip((spec for _, spec in modes.inference.inputs), inputs, strict=True))
                misfit = sum(not spec.accepts(x.shape) for spec, x in pairs)
                looseness = sum((spec.shape or ())[1:] != x.shape[1:] for spec, x in pairs)
                fitting.append(((misfit, looseness), modes, inputs))
        best = min(rank for rank, _, _ in fitting)
        chosen = [(self._read(modes, call.training), inputs) for rank, modes, inputs in fitting if rank == best]
        numbering = Numbering()
        if len({numbering.of_trace(traced.trace) for traced, _ in chosen}) > 1:
            raise NoTraceError("it has several different traces for its arguments")
        return chosen[0]
