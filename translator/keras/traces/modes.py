"""Joins a function's inference trace and its training trace into one, where only dropout and batch norms differ."""

from collections.abc import Hashable
from typing import Any

from translator.keras.traces.cells import recognize_loop
from translator.keras.traces.constants import Constant
from translator.keras.traces.noise import DROPOUT
from translator.keras.traces.normalization import BATCH_NORM
from translator.keras.traces.trace import LOOPS, VARIABLE, Output, Trace, TraceNode

_ONLY_OF_TRAINING = ("training", "averaging", "batch_axes", "seed", "seed2")


class Numbering:
    """Gives the same number to values that are computed in the same way, whatever the mode."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._of_node: dict[TraceNode, int] = {}

    def of_trace(self, trace: Trace) -> tuple[tuple[int, int], ...]:
        for node in trace.nodes:
            self._of_node[node] = self._numbers.setdefault(self._key(node), len(self._numbers))
        return tuple(map(self.of_output, [*trace.outputs, *map(Output, trace.states), *trace.states.values()]))

    def of_output(self, output: Output) -> tuple[int, int]:
        node, position = output.below(DROPOUT)
        return self._of_node[node], position

    def _key(self, node: TraceNode) -> Hashable:
        if node.op == VARIABLE:
            return node
        stated = (key for key in sorted(node.attributes) if key not in _ONLY_OF_TRAINING)
        attributes = tuple((key, self._attribute_key(node.attributes[key])) for key in stated)
        return node.op, attributes, tuple(map(self.of_output, node.inputs))

    def _attribute_key(self, value: Any) -> Hashable:
        if isinstance(value, Trace):
            return self.of_trace(value)
        return value.key if isinstance(value, Constant) else repr(value)


def changed_variables(trace: Trace) -> list[TraceNode]:
    """Return the writes to variables that the trace also reads, so that one call has an effect on the next."""
    needed = set(trace.nodes)
    return [write for write in trace.writes if write.inputs[0].node in needed]


def join_modes(inference: Trace, training: Trace) -> TraceNode | None:
    """Make `training` serve both modes, or return the first of its nodes that keeps it from that."""
    numbering = Numbering()
    expected = numbering.of_trace(inference)
    if numbering.of_trace(training) != expected:
        known = {numbering.of_output(Output(node)) for node in inference.nodes}
        new = (node for node in training.nodes if node.inputs and numbering.of_output(Output(node)) not in known)
        return next(new, training.outputs[0].node)
    if writes := changed_variables(training):
        return writes[0]

    def place_of(node: TraceNode) -> Hashable:
        return node.op, node.attribute("rate"), numbering.of_output(Output(node))

    always_training = set(map(place_of, _training_nodes(inference)))
    nodes = _training_nodes(training)
    if not always_training <= set(map(place_of, nodes)):
        return training.outputs[0].node
    for node in nodes:
        if place_of(node) not in always_training:
            node.attributes["training"] = None

    # Dropout that no cell has would have the loop unrolled, which a free length does not allow.
    cells = {numbering.of_output(Output(node)) for node in _loops(inference) if recognize_loop(node)}
    loops = (node for node in _loops(training) if numbering.of_output(Output(node)) in cells)
    return next((node for node in loops if not recognize_loop(node)), None)


def _loops(trace: Trace) -> list[TraceNode]:
    return [node for node in trace.all_nodes() if node.op in LOOPS]


def _training_nodes(trace: Trace) -> list[TraceNode]:
    return [node for node in trace.all_nodes() if node.op in (DROPOUT, BATCH_NORM) and node.attribute("training")]
