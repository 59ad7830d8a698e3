"""Lowers a trace's nodes in running order.

A node that cannot be lowered is no error yet: a shortcut may not need it. Those that the outputs do need are reported
together.
"""

import contextlib
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nnlib.common import DType
from nnlib.graph import Node, Scope, StateInput, Tensor, ops, pruned
from nnlib.layers.casts import INTEGER_TYPES
from translator.common import limits
from translator.common.errors import TranslationError
from translator.keras.bare import apply_bare_op
from translator.keras.bare.arguments import as_tensor
from translator.keras.bare.casting import warn_of_other_precision
from translator.keras.bare.folding import check_foldable
from translator.keras.lowering.table import Call

# Importing them fills the tables.
from translator.keras.traces import attention_idiom, encodings, layer_idioms, layers, lookups, loops, windows  # noqa: F401
from translator.keras.traces.constants import Constant
from translator.keras.traces.idioms import Lookback
from translator.keras.traces.table import SHORTCUTS, find_op, keywords_for
from translator.keras.traces.trace import (
    ARGUMENT,
    CONSTANT,
    LOOPS,
    RESOURCE,
    VARIABLE,
    Output,
    Trace,
    TraceNode,
    inner_traces,
    nested_scopes,
)
from translator.keras.traces.variables import Variables

CHANGES_VARIABLE = (
    "it changes a variable that its next call reads. That is implemented only for a state with a row for each sample, "
    "which `assign` replaces"
)


class TraceError(TranslationError):
    """Says why each of some layers cannot be lowered."""

    def __init__(self, problems: Sequence[tuple[str, str]]) -> None:
        super().__init__("; ".join(f"{layer!r}: {reason}" for layer, reason in problems))
        self.problems = problems


@dataclass(frozen=True, eq=False)
class _Failure:
    problems: Sequence[tuple[str, str]]
    """Empty if the node only lacks an input."""


class _MissingInputError(Exception):
    """An earlier node has failed."""


def unknown_ops(trace: Trace) -> Iterator[TraceNode]:
    """Yield the ops that no table has. A branch may never be taken, so its ops do not count."""
    for node in trace.nodes:
        if node.op in LOOPS:
            yield from (each for inner in inner_traces(node) for each in unknown_ops(inner))
        elif node.op not in (ARGUMENT, CONSTANT, VARIABLE, RESOURCE, *SHORTCUTS) and not find_op(node.op):
            yield node


class Evaluation:
    """Lowers one call of a traced function. `names` gives the name in the scripts for each of its layers' scopes."""

    def __init__(self, call: Call, variables: Variables, names: Mapping[str, str]) -> None:
        self._call = call
        self._variables = variables
        self._names = names
        self._lookback = Lookback(variables.is_constant)
        self._scopes: dict[str, Scope] = {}
        self._warnings: dict[Tensor, list[str]] = {}
        self._states: dict[TraceNode, StateInput] = {}
        self._current = call
        self._steps = 0
        self._depth = len(call.builder.scopes)

    def lower(self, trace: Trace, arguments: Sequence[Tensor]) -> list[Tensor]:
        builder = self._call.builder
        first_node = len(builder.nodes)
        self._states = self._read_states(trace)
        with_states = replace(trace, outputs=[*trace.outputs, *trace.states.values()])
        with builder.simplifying(lambda node: self._lookback.simplify(self._current, node)):
            results = [as_tensor(self._call, value) for value in self.run(with_states, list(arguments))]
        needed = pruned({}, {str(index): y for index, y in enumerate(results)}, builder.nodes[first_node:])
        self._call.warnings += [text for y in (*arguments, *needed.makers) for text in self._warnings.get(y, ())]
        self._variables.adopt(needed.nodes)
        self._write_states(results[len(trace.outputs) :])
        return results[: len(trace.outputs)]

    def _read_states(self, trace: Trace) -> dict[TraceNode, StateInput]:
        """Return an input for each of the trace's states. It is named after the layer that writes it."""
        states = {}
        for node, value in trace.states.items():
            variable = node.variable
            self._call.budget.spend_on_stored([variable.array])
            layer = self._names.get(value.node.layer, self._call.name)
            states[node] = self._call.builder.read_state(layer, "state", (None, *variable.array.shape[1:]))
            states[node].saved = variable.array.read()
        return states

    def _write_states(self, values: Sequence[Tensor]) -> None:
        for state, value in zip(self._states.values(), values, strict=True):
            if value.shape != state.shape:
                raise TraceError([(state.layer, CHANGES_VARIABLE)])
        self._call.builder.write_states(list(self._states.values()), values)
        self._variables.carried.update(node.variable for node in self._states)

    def run(self, trace: Trace, arguments: list[Any]) -> list[Any]:
        if len(arguments) != len(trace.arguments):
            raise TranslationError(f"a function takes {len(trace.arguments)} arguments, but gets {len(arguments)}")
        frame = _Frame(self)
        frame.values |= {node: (value,) for node, value in zip(trace.arguments, arguments, strict=True)}
        for node in trace.nodes:
            if node not in frame.values:
                self._count_step()
                frame.values[node] = self._try_node(node, frame)
        if problems := frame.problems_behind(trace.outputs):
            raise TraceError(problems)
        return list(map(frame.value, trace.outputs))

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > limits.TRACED_OPS:
            raise TranslationError(f"with its loops unrolled it has over {limits.TRACED_OPS:,} ops, which is the limit")

    def _try_node(self, node: TraceNode, frame: "_Frame") -> tuple[Any, ...] | _Failure:
        call = replace(self._call, name=self._names.get(node.layer, self._call.name), warnings=[], masks={})
        first_node = len(call.builder.nodes)
        try:
            with self._lowering(call, node.layer):
                results = self._lower_node(call, node, frame)
                results = tuple(_check_type(call, node, y, call.builder.nodes[first_node:]) for y in results)
        except _MissingInputError:
            return _Failure(())
        except TraceError as error:
            return _Failure(error.problems)
        except (TranslationError, ValueError) as error:
            return _Failure([(call.name, f"{node.op}: {error}")])
        except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
            return _Failure([(call.name, f"{node.op} with these arguments is not implemented ({error})")])
        for y in results:
            if isinstance(y, Tensor) and call.warnings:
                self._warnings.setdefault(y, []).extend(call.warnings)
        return results

    @contextlib.contextmanager
    def _lowering(self, call: Call, layer: str) -> Iterator[None]:
        """Put the nodes that are added meanwhile into the layer's scopes."""
        paths = nested_scopes(layer)
        scopes = [self._scopes.setdefault(path, Scope(posixpath.basename(path), "Traced")) for path in paths]
        outer = self._current
        self._current = call
        try:
            # A loop's body is lowered within the scopes of the loop.
            with call.builder.within(*scopes[len(call.builder.scopes) - self._depth :]):
                yield
        finally:
            self._current = outer

    def _lower_node(self, call: Call, node: TraceNode, frame: "_Frame") -> tuple[Any, ...]:
        if node in self._states:
            return (self._states[node],)
        if node.op == VARIABLE:
            return (self._variables.param(call, node.variable),)
        if node.op == CONSTANT:
            return (_read_constant(call, node.attributes["value"]),)
        if node.op == "IdentityN" and self._is_swish(node, frame):
            return tuple(map(frame.value, node.inputs))
        for shortcut in SHORTCUTS.get(node.op, ()):
            if (result := shortcut(call, node, frame)) is not None:
                return result if isinstance(result, tuple) else (result,)
        if not (op := find_op(node.op)):
            raise TranslationError("this op is not supported")
        arguments = list(map(frame.value, node.inputs))
        check_foldable(sum(map(_count_values, arguments)))
        return apply_bare_op(call, op, arguments, keywords_for(op, node))

    def _is_swish(self, node: TraceNode, frame: "_Frame") -> bool:
        """Whether this marks the gradient of tf.nn.silu, which is the usual one, and no user's tf.custom_gradient."""
        return bool(self._lookback.maker(frame.value(node.inputs[0]), ops.Silu))


class _Frame:
    def __init__(self, evaluation: Evaluation) -> None:
        self.values: dict[TraceNode, tuple[Any, ...] | _Failure] = {}
        self.run = evaluation.run

    def value(self, output: Output) -> Any:
        results = self.values[output.node]
        if isinstance(results, _Failure):
            raise _MissingInputError
        if not 0 <= output.position < len(results):
            raise TranslationError(f"the result {output.position} of {output.node.op} is not implemented")
        return results[output.position]

    def has_failed(self, output: Output) -> bool:
        return isinstance(self.values[output.node], _Failure)

    def problems_behind(self, outputs: Sequence[Output]) -> list[tuple[str, str]]:
        """Return the first causes of the outputs' failures, in running order."""
        failed = {output.node for output in outputs}
        problems: list[tuple[str, str]] = []
        for node, result in reversed(self.values.items()):
            if node in failed and isinstance(result, _Failure):
                problems[:0] = result.problems
                if not result.problems:
                    failed.update(x.node for x in node.inputs)
        return list(dict.fromkeys(problems))


def _count_values(value: Any) -> int:
    return sum(map(_count_values, value)) if isinstance(value, list) else 1


def _read_constant(call: Call, constant: Constant) -> Any:
    if constant.is_small:
        return constant.as_lists()
    call.budget.spend("constant", constant.shape)
    values = constant.read()
    return call.builder.constant(call.name, values.astype("int64") if values.dtype.kind == "u" else values)


def _check_type(call: Call, node: TraceNode, y: Any, added: Sequence[Node]) -> Any:
    """Warn of floats of another width, and guard integers that the source holds in fewer than our 64 bits."""
    source_type = node.attribute("T")
    if not isinstance(y, Tensor) or not isinstance(source_type, str):
        return y
    warn_of_other_precision(call, source_type)
    overflows = y.batched and y.dtype is DType.INTEGER and any(each.op.can_overflow for each in added)
    return call.apply(ops.CheckRange(source_type), y) if overflows and source_type in INTEGER_TYPES else y
