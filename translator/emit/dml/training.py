"""The network's part of train.dml: its training and validation passes, and its parameters packed into two rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from nnlib.dml import call_pieces, library
from nnlib.graph import Graph, Param, Tensor, ops
from nnlib.graph.rewrites import UNFUSED, for_inference
from nnlib.storage import dml_files
from nnlib.training import layer_of
from translator.common.naming import Namer
from translator.emit.dml.forward_backward import DmlPassWriter
from translator.emit.dml.lowering import Expression, LibraryCall, columns_of
from translator.emit.dml.ops import lower_graph
from translator.emit.dml.statements import DmlStatement, Variable, find_explicit_arguments, format_call
from translator.emit.source_comments import SourceCode
from translator.model.core import Objective

RESERVED_NAMES = (
    "W",
    "M",
    "T",
    "next_M",
    "batch",
    "sizes",
    "result",
    "measures",
    "averaging",
    "updates",
    "carried",
    "next_carried",
)
"""What the passes use beside the model's own names and the heads."""
_STATISTICS = {"center": "moving_mean", "variance": "moving_variance", "count": "count"}
"""The parameters of the library's update functions, each with the operand of batch_norm that it takes."""


@dataclass(frozen=True)
class ColumnRange:
    """The columns `first` to `last` of a packed row, which hold the matrix `name`."""

    name: str
    first: int
    last: int
    rows: int

    @property
    def columns(self) -> int:
        return (self.last - self.first + 1) // self.rows


def _rows_of(param: Tensor) -> int:
    return (param.shape[0] or 1) if param.shape else 1


def _pack_columns(matrices: Iterable[tuple[str, int, int]]) -> list[ColumnRange]:
    """Lay matrices, each given as (name, rows, columns), side by side in one row."""
    ranges: list[ColumnRange] = []
    for name, rows, width in matrices:
        last = ranges[-1].last if ranges else 0
        ranges.append(ColumnRange(name, last + 1, last + rows * width, rows))
    return ranges


def _format_cbind(target: str, items: Sequence[str]) -> list[str]:
    if len(items) > 1:
        return DmlStatement(target, call_pieces("cbind", items)).lines()
    return DmlStatement(target, items or ["as.matrix(0)"]).lines()


def _format_flattened(ranges: Iterable[ColumnRange]) -> list[str]:
    return [f"flat({part.name})" for part in ranges]


class TrainingParts:
    """The values that train.dml.j2 lays out, as public attributes."""

    def __init__(
        self,
        objective: Objective,
        params: Mapping[Tensor, str],
        averaged: Sequence[str],
        reserved: list[str],
        code: SourceCode,
    ) -> None:
        self._code = code
        self._params = params
        self._reserved = reserved
        self._averaging_flags = {layer: f"as.scalar(averaging[{i}, 1]) == 1" for i, layer in enumerate(averaged, 1)}
        inputs = objective.graph.hide_states().inputs
        self._states = objective.graph.states
        self._inputs = {name: dml_files.argument("X", i) for i, name in enumerate([*inputs, *self._states])}
        self._learned = [param for param in params if cast(Param, param).learned]
        self.learned = self._pack_params(self._learned)
        self.stored = self._pack_params(param for param in params if not cast(Param, param).learned)
        self.samples = self._pack_inputs(inputs)
        self.states = self._pack_inputs(self._states)
        self.state_rows = next((state.shape[0] for state in self._states.values()), None)
        self.packing = _format_cbind("W", _format_flattened(self.learned)) + _format_cbind(
            "M", _format_flattened(self.stored)
        )
        sizes = [f"length({part.name})" for part in self.learned]
        opening = "as.matrix(list" if len(sizes) > 1 else "(as.matrix"
        self.packing += DmlStatement("sizes", call_pieces(opening, sizes)).lines()
        self.packing[-1] += ")"
        self.tracking: list[str] = []
        self.measures_start = self.learned[-1].last + 1
        training_graph = lower_graph(objective.training_graph, self._averaging_flags)
        validation_graph = lower_graph(for_inference(objective.graph, UNFUSED)[0])
        self._explicit = find_explicit_arguments([training_graph, validation_graph])
        self.train_pass = self._format_train_pass(training_graph)
        self.validation_pass = self._format_validation_pass(validation_graph)

    def _pack_params(self, params: Iterable[Tensor]) -> list[ColumnRange]:
        return _pack_columns((self._params[param], _rows_of(param), columns_of(param)) for param in params)

    def _pack_inputs(self, inputs: Mapping[str, Tensor]) -> list[ColumnRange]:
        return _pack_columns((self._inputs[name], 1, columns_of(x)) for name, x in inputs.items())

    def _format_next_states(self, graph: Graph, passes: DmlPassWriter) -> list[str]:
        names = [passes.names[graph.outputs[state.output]] for state in self._states.values()]
        return _format_cbind("next_carried", names) if names else []

    def _make_writer(self, graph: Graph, namer: Namer) -> DmlPassWriter:
        inputs = {x: self._inputs[name] for name, x in graph.inputs.items()}
        return DmlPassWriter(graph, namer, {**self._params, **inputs}, self._explicit)

    def _format_validation_pass(self, graph: Graph) -> list[str]:
        passes = self._make_writer(graph, Namer(self._reserved))
        heads = [passes.names[head] for head in graph.outputs.values()]
        lines = passes.format_predict(self._code) + self._format_next_states(graph, passes)
        return lines + DmlStatement("measures", call_pieces("validate", [*heads, "T"])).lines()

    def _format_train_pass(self, graph: Graph) -> list[str]:
        namer = Namer(self._reserved)
        passes = self._make_writer(graph, namer)
        douts = [f"d{dml_files.argument('H', i)}" for i in range(len(graph.outputs))]
        gradients = {param: namer.fresh(f"d{self._params[param]}") for param in self._learned}
        lines = passes.format_forward(self._code) + self._format_next_states(graph, passes)
        heads = [passes.names[head] for head in graph.outputs.values()]
        lines += ["", *DmlStatement(f"[measures, {', '.join(douts)}]", call_pieces("judge", [*heads, "T"])).lines(), ""]
        lines += passes.format_backward(douts, gradients)
        moving = [node for node in graph.nodes if isinstance(node.op, ops.BatchNorm) and node.op.moves_statistics]
        statistics = [self._track_statistics(cast(LibraryCall, node), passes) for node in moving]
        if statistics:
            self.tracking += _format_cbind("next_M", _format_flattened(self.stored))
        return lines + _format_cbind(
            "result", [*(f"flat({name})" for name in gradients.values()), *statistics, "measures"]
        )

    def _track_statistics(self, node: LibraryCall, passes: DmlPassWriter) -> str:
        """Add the lines that update a batch norm's moving statistics, and return the expression for the batch's."""
        averaging = cast(ops.BatchNorm, node.op)
        stored = {role: node.arguments.get(name) for role, name in _STATISTICS.items() if node.arguments.get(name)}
        mean = cast(Tensor, stored["center"])
        first = self.measures_start
        self.measures_start += 2 * cast(int, mean.shape[0]) + 1
        arguments = stored | {"stats": Variable(f"result[, {first}:{self.measures_start - 1}]")}
        arguments |= {"momentum": averaging.momentum, "offset": averaging.offset}
        arguments |= {"updates": Expression("updates") if averaging.forgets_start else 0}
        arguments |= dict(zip(("correction", "second_correction"), (*averaging.corrections, 0, 0), strict=False))
        function = library.functions()["update_sums" if "count" in stored else "update_averages"]
        targets = ", ".join(self._params[cast(Tensor, param)] for param in stored.values())
        statement = DmlStatement(f"[{targets}]", format_call(function, arguments, self._params, self._explicit))
        self.tracking += [
            f"if ({self._averaging_flags[layer_of(mean.name)]})",
            *(f"  {line}" for line in statement.lines()),
        ]
        cached = ", ".join(variable.name for variable in passes.caches[node].values())
        return f"batch_statistics({passes.names[cast(Tensor, node.arguments['X'])]}, {cached})"
