"""The network's part of train.dml: its training and validation passes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from nnlib.dml import call_pieces
from nnlib.graph import Graph, Node, Tensor, ops
from nnlib.graph.rewrites import UNFUSED, for_inference
from nnlib.storage import dml_files
from nnlib.training import layer_of
from translator.emit.dml.forward_backward import DmlPassWriter, ScriptFacts
from translator.emit.dml.functions import BlockWriter
from translator.emit.dml.lowering import Counted, Expression, columns_of
from translator.emit.dml.ops import lower_graph
from translator.emit.dml.ops.sizes import fix_sizes
from translator.emit.dml.statements import DmlStatement
from translator.model.core import Objective


@dataclass(frozen=True)
class ColumnRange:
    """The columns `first` to `last` of a batch, which hold the input `name`."""

    name: str
    first: int
    last: int


def _lay_side_by_side(inputs: Mapping[str, Tensor]) -> list[ColumnRange]:
    ranges: list[ColumnRange] = []
    for name, x in inputs.items():
        last = ranges[-1].last if ranges else 0
        ranges.append(ColumnRange(name, last + 1, last + columns_of(x)))
    return ranges


def _order_inputs(graph: Graph, names: Iterable[str]) -> Graph:
    return replace(graph, inputs={name: graph.inputs[name] for name in names})


def _find_moves(graph: Graph, flags: Mapping[str, Counted]) -> dict[Node, Mapping[str, object]]:
    """Return how each batch normalisation moves its statistics, as the arguments of the library's function."""
    moves: dict[Node, Mapping[str, object]] = {}
    for node in graph.nodes:
        op = node.op
        if isinstance(op, ops.BatchNorm) and op.moves_statistics and getattr(node, "routine", "") == op.name:
            x, mean, *_ = node.present
            moves[node] = {
                "X": x,
                "training": flags[layer_of(mean.name)],
                "momentum": op.momentum,
                "offset": op.offset,
                **dict(zip(("correction", "second_correction"), (*op.corrections, 0, 0), strict=False)),
                "updates": Expression("updates") if op.forgets_start else 0,
            }
    return moves


class TrainingParts:
    """The values that train.dml.j2 lays out, as public attributes."""

    def __init__(self, objective: Objective, averaged: Sequence[str], facts: ScriptFacts) -> None:
        flags = {layer: Counted("as.scalar(averaging[{}, 1]) == 1", "row", i) for i, layer in enumerate(averaged, 1)}
        self._states = objective.graph.states
        # The states are the last inputs.
        inputs = {**objective.graph.hide_states().inputs, **self._states}
        training_graph = _order_inputs(lower_graph(fix_sizes(objective.training_graph, training=True), flags), inputs)
        inference, _ = for_inference(objective.graph, UNFUSED)
        validation_graph = _order_inputs(lower_graph(fix_sizes(inference, training=False)), inputs)
        numbered = dml_files.numbered("X", inputs.values())
        states = set(self._states.values())
        self.samples = _lay_side_by_side({name: x for name, x in numbered.items() if x not in states})
        self.states = _lay_side_by_side({name: x for name, x in numbered.items() if x in states})
        self.state_rows = next((state.shape[0] for state in self._states.values()), None)

        moves = _find_moves(training_graph, flags)
        self.tracks = bool(moves)
        self.counts_updates = any(cast(ops.BatchNorm, node.op).forgets_start for node in moves)
        self.records_uses = bool(objective.setup.sparse_steps)
        facts = replace(facts, moves=moves, records_uses=self.records_uses)
        self.blocks = BlockWriter(facts, [training_graph, validation_graph])
        self.train_pass = self._format_train_pass(training_graph)
        self.validation_pass = self._format_validation_pass(validation_graph)

    def _format_next_states(self, graph: Graph, writer: DmlPassWriter) -> list[str]:
        heads = dict(zip(graph.outputs, writer.outputs, strict=True))
        names = [heads[state.output] for state in self._states.values()]
        if not names:
            return []
        return DmlStatement("next_carried", call_pieces("cbind", names) if len(names) > 1 else names).lines()

    def _format_validation_pass(self, graph: Graph) -> list[str]:
        writer = self.blocks.add_predict(graph, "H")
        lines = writer.format_predict() + self._format_next_states(graph, writer)
        return lines + DmlStatement("measures", call_pieces("validate", [*writer.outputs, "T"])).lines()

    def _format_train_pass(self, graph: Graph) -> list[str]:
        writer = self.blocks.add_passes(graph, "H")
        douts = [f"d{head}" for head in writer.outputs]
        lines = writer.format_forward() + self._format_next_states(graph, writer)
        judging = DmlStatement(f"[measures, {', '.join(douts)}]", call_pieces("judge", [*writer.outputs, "T"]))
        return [*lines, "", *judging.lines(), "", *writer.format_backward(douts, {}, from_cache=False)]
