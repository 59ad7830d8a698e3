"""Turns a function of a SavedModel's library into a Trace, by inlining the functions that it calls."""

import graphlib
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from translator.common import limits
from translator.common.errors import TranslationError
from translator.common.protos import Message
from translator.keras.files.tensor_types import type_number
from translator.keras.traces.constants import decode_attribute
from translator.keras.traces.normalization import FUSED_BATCH_NORMS
from translator.keras.traces.states import may_be_state
from translator.keras.traces.trace import ARGUMENT, CONDITIONALS, LOOPS, Output, Trace, TraceNode, inner_traces

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
PASSING = ("Identity", "ReadVariableOp")
WRITES = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
_RESOURCE_TYPE = type_number("resource")
_EFFECTS = re.compile(r"Assert$|InitializeTable|LookupTable(Import|Insert|Remove)")
_INNER_FUNCTIONS = {
    **dict.fromkeys(LOOPS, ("cond", "body")),
    **dict.fromkeys(CONDITIONALS, ("then_branch", "else_branch")),
}
# TensorFlow 2.0 does not list the ops of functions. These are the supported ones that have several named results.
_BATCH_NORM_RESULTS = ("y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3")
_RESULTS = {
    "SparseCross": ("output_indices", "output_values", "output_shape"),
    "StringNGrams": ("ngrams", "ngrams_splits"),
    "StringSplitV2": ("indices", "values", "shape"),
    "TopKV2": ("values", "indices"),
    "UnicodeDecode": ("row_splits", "char_values"),
    **dict.fromkeys(FUSED_BATCH_NORMS, _BATCH_NORM_RESULTS),
}
# Most of TensorFlow's functions give their last op the name of their scope. These do not.
_FUNCTION_SCOPES = re.compile(
    r"(batchnorm|cond|einsum|Gelu|moments|\w+_Lookup|norm|Ragged\w+|Repeat|resize|TensorArray\w+|while"
    r"|bincount|String(NGrams|Split)|UnicodeSplit)(_\d+)?"
)


def _damage(cause: str) -> TranslationError:
    return TranslationError(f"its graph is damaged: {cause:.200}. Copy or save the model again")


@dataclass(frozen=True)
class _OpSignature:
    results: Sequence[Message]
    defaults: dict[str, Any]


class Library:
    """A graph's functions, and what the file says of the ops in them."""

    def __init__(self, meta_graph: Message) -> None:
        self.functions = {function.signature.name: function for function in meta_graph.graph_def.library.function}
        self._signatures = {
            op.name: _OpSignature(
                op.output_arg,
                {a.name: decode_attribute(a.default_value) for a in op.attr if a.HasField("default_value")},
            )
            for op in meta_graph.meta_info_def.stripped_op_list.op
        }
        self._nodes = 0

    def trace(self, name: str, captures: Sequence[TraceNode] = (), scope: str = "", depth: int = 0) -> Trace:
        """Inline a function whose last arguments are `captures`. Its nodes' names start with `scope`."""
        count = len(self._function(name).signature.input_arg) - len(captures)
        arguments = [TraceNode(ARGUMENT, attributes={"position": position}) for position in range(count)]
        trace = Trace(arguments, [])
        trace.outputs = self._inline(name, [Output(node) for node in (*arguments, *captures)], trace, scope, depth)
        return trace

    def _function(self, name: Any) -> Message:
        if not isinstance(name, str) or name not in self.functions:
            raise _damage(f"it lacks the function {name!r}")
        return self.functions[name]

    def _inline(self, name: str, inputs: list[Output], trace: Trace, scope: str, depth: int) -> list[Output]:
        function = self._function(name)
        parameters = [argument.name for argument in function.signature.input_arg]
        if len(parameters) != len(inputs):
            raise _damage(f"{name} takes {len(parameters)} arguments, but gets {len(inputs)}")
        self._check_limits(len(function.node_def) + len(inputs) + 1, depth)
        arguments = dict(zip(parameters, inputs, strict=True))
        handles = {each.name for each in function.signature.input_arg if each.type == _RESOURCE_TYPE}
        definitions = {definition.name: definition for definition in function.node_def}
        made: dict[str, TraceNode] = {}
        inlined: dict[str, list[Output]] = {}

        def resolve(reference: str) -> Output:
            if reference in arguments:
                return arguments[reference]
            try:
                producer, result, index = reference.split(":")
                position = self._first_position(made[producer], result) + int(index)
                return inlined[producer][position] if producer in inlined else Output(made[producer], position)
            except (LookupError, TypeError, ValueError):
                raise _damage(f"{name} reads {reference!r}, which nothing gives") from None

        for definition in _sort_definitions(definitions):
            node = made[definition.name] = self._read_node(definition, scope)
            own_scope = _layer_scope(definition.name, definitions)
            # The names in a loop's body repeat the scopes of the loop.
            node.layer = scope if f"/{scope}".endswith(f"/{own_scope}") else f"{scope}/{own_scope}".strip("/")
            node.inputs = [resolve(reference) for reference in definition.input if not reference.startswith("^")]
            if node.op == "ReadVariableOp" and node.inputs and node.inputs[0] in trace.assigned:
                inlined[definition.name] = [trace.assigned[node.inputs[0]]]
            elif node.op in PASSING:
                inlined[definition.name] = node.inputs
            elif node.op in CALLS:
                inlined[definition.name] = self._inline(node.attribute("f"), node.inputs, trace, node.layer, depth + 1)
            else:
                if node.op not in WRITES:  # a loop reads a variable itself, and so gets what was assigned last
                    for position, reference in enumerate(definition.input):
                        if reference in handles and may_be_state(arguments[reference]):
                            node.inputs[position] = trace.assigned.get(arguments[reference], arguments[reference])
                for key in _INNER_FUNCTIONS.get(node.op, ()):
                    node.attributes[key] = self.trace(node.attribute(key), scope=node.layer, depth=depth + 1)
                _note_writes(trace, node)
                _note_effects(trace, node)
        return [resolve(function.ret.get(result.name, "")) for result in function.signature.output_arg]

    def _check_limits(self, nodes: int, depth: int) -> None:
        self._nodes += nodes
        if self._nodes > limits.TRACED_OPS:
            raise TranslationError(
                f"with all calls inlined, its graphs have more than {limits.TRACED_OPS:,} ops, which is the limit. "
                "Save it in parts"
            )
        if depth > limits.NESTING:
            raise TranslationError(f"its functions call each other more than {limits.NESTING} deep, which is the limit")

    def _read_node(self, definition: Message, scope: str) -> TraceNode:
        attributes = {key: decode_attribute(value) for key, value in definition.attr.items() if key[:1] != "_"}
        signature = self._signatures.get(definition.op)
        name = posixpath.join(scope, definition.name)
        return TraceNode(definition.op, name, [], attributes, signature.defaults if signature else {})

    def _first_position(self, node: TraceNode, result: str) -> int:
        """Return where one of an op's named results starts among them all. Each may be a list."""
        if node.op not in self._signatures:
            return _RESULTS.get(node.op, (result,)).index(result)
        position = 0
        for argument in self._signatures[node.op].results:
            if argument.name == result:
                return position
            if argument.type_list_attr:
                position += len(node.attribute(argument.type_list_attr))
            else:
                position += node.attribute(argument.number_attr, 1)
        raise KeyError(result)


def _producers_of(definition: Message) -> list[str]:
    """Name the nodes that must run first. Control inputs, as in "^name", order the reads and writes of a variable."""
    references = [each for each in definition.input if ":" in each or each.startswith("^")]
    return [reference.removeprefix("^").partition(":")[0] for reference in references]


def _sort_definitions(definitions: Mapping[str, Message]) -> list[Message]:
    producers = {name: _producers_of(definition) for name, definition in definitions.items()}
    try:
        order = graphlib.TopologicalSorter(producers).static_order()
        return [definitions[name] for name in order if name in definitions]
    except graphlib.CycleError as error:
        raise _damage(f"{error.args[1][0]} depends on its own result") from None


def _layer_scope(name: str, definitions: Mapping[str, Message]) -> str:
    """Return a node's scopes up to the first one that a function of TensorFlow has opened."""
    scope = ""
    for part in name.split("/")[:-1][: limits.NESTING]:
        inner = posixpath.join(scope, part)
        if inner in definitions or _FUNCTION_SCOPES.fullmatch(part):
            break
        scope = inner
    return scope


def _note_writes(trace: Trace, node: TraceNode) -> None:
    for write in _writes_of(node):
        trace.writes.append(write)
        trace.assigned.pop(write.inputs[0], None)
    is_assignment = node.op == "AssignVariableOp" and len(node.inputs) == 2
    if is_assignment and ("int" in str(node.attribute("dtype")) or may_be_state(node.inputs[0])):
        trace.assigned[node.inputs[0]] = node.inputs[1]


def _note_effects(trace: Trace, node: TraceNode) -> None:
    if _EFFECTS.match(node.op):
        trace.effects.append(node)
    trace.effects += [effect for inner in inner_traces(node) for effect in inner.effects]


def _writes_of(node: TraceNode) -> list[TraceNode]:
    """Return the changes of variables that a node makes, in terms of its own inputs."""
    is_update = node.op.startswith("Resource") and not node.op.startswith("ResourceGather")
    if node.inputs and (node.op in WRITES or is_update):
        return [node]
    # The condition of an If is no argument of its branches.
    passed = node.inputs[1:] if node.op in CONDITIONALS else node.inputs
    return [
        TraceNode(node.op, node.name, [outer], layer=node.layer)
        for inner in inner_traces(node)
        for argument, outer in zip(inner.arguments, passed, strict=False)
        if any(write.inputs[0].node is argument for write in inner.writes)
    ]
