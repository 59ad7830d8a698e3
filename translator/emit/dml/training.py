"""The network's part of train.dml: its parameters as slices of two rows, and its two passes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from nnlib.dml import call_pieces, library
from nnlib.graph import Graph, Param, Tensor, ops
from nnlib.graph.rewrites import UNFUSED, for_inference
from nnlib.storage import dml_files
from nnlib.training import layer_of
from translator.common.naming import Namer
from translator.emit.dml.forward_backward import Passes
from translator.emit.dml.lowering import Code, LibraryCall, columns
from translator.emit.dml.ops import lowered
from translator.emit.dml.statements import DmlStatement, Variable, call, stated_in
from translator.model.core import Objective

NAMES = ("W", "M", "T", "next_M", "batch", "sizes", "result", "measures", "averaging", "updates")
"""What the passes use beside the model's own names and the heads."""


@dataclass(frozen=True)
class Piece:
    """The columns `first` to `last`, as a matrix."""

    name: str
    first: int
    last: int
    rows: int

    @property
    def columns(self) -> int:
        return (self.last - self.first + 1) // self.rows


def _side_by_side(matrices: Iterable[tuple[str, int, int]]) -> list[Piece]:
    pieces: list[Piece] = []
    for name, rows, width in matrices:
        last = pieces[-1].last if pieces else 0
        pieces.append(Piece(name, last + 1, last + rows * width, rows))
    return pieces


def _joined(target: str, items: Sequence[str]) -> list[str]:
    return DmlStatement(target, call_pieces("cbind", items) if items[1:] else items or ["as.matrix(0)"]).lines()


def _flat(pieces: Iterable[Piece]) -> list[str]:
    return [f"flat({piece.name})" for piece in pieces]


class TrainingParts:
    def __init__(
        self, objective: Objective, params: Mapping[Tensor, str], averaged: Sequence[str], reserved: list[str]
    ) -> None:
        self._params, self._reserved = params, reserved
        self._flags = {layer: f"as.scalar(averaging[{i}, 1]) == 1" for i, layer in enumerate(averaged, 1)}
        self._inputs = [dml_files.argument("X", i) for i in range(len(objective.graph.inputs))]
        self._learned = [param for param in params if cast(Param, param).learned]
        self.learned, self.stored = (
            _side_by_side((params[p], next(iter(p.shape), 1) or 1, columns(p)) for p in group)
            for group in (self._learned, [p for p in params if not cast(Param, p).learned])
        )
        widths = map(columns, objective.graph.inputs.values())
        self.samples = _side_by_side((name, 1, width) for name, width in zip(self._inputs, widths, strict=True))
        self.packing = _joined("W", _flat(self.learned)) + _joined("M", _flat(self.stored))
        sizes = [f"length({piece.name})" for piece in self.learned]
        self.packing += DmlStatement(
            "sizes", call_pieces("as.matrix(list" if sizes[1:] else "(as.matrix", sizes)
        ).lines()
        self.packing[-1] += ")"
        self.tracking: list[str] = []
        self.measures_start = self.learned[-1].last + 1
        graphs = lowered(objective.training_graph, self._flags), lowered(for_inference(objective.graph, UNFUSED)[0])
        self._stated = stated_in(graphs)
        self.train_pass, self.validation_pass = self._train_pass(graphs[0]), self._validation_pass(graphs[1])

    def _passes(self, graph: Graph, namer: Namer) -> Passes:
        inputs = dict(zip(graph.inputs.values(), self._inputs, strict=True))
        return Passes(graph, namer, {**self._params, **inputs}, self._stated)

    def _validation_pass(self, graph: Graph) -> list[str]:
        passes = self._passes(graph, Namer(self._reserved))
        heads = [passes.names[head] for head in graph.outputs.values()]
        return passes.predict() + DmlStatement("measures", call_pieces("validate", [*heads, "T"])).lines()

    def _train_pass(self, graph: Graph) -> list[str]:
        namer = Namer(self._reserved)
        passes = self._passes(graph, namer)
        douts = [f"d{dml_files.argument('H', i)}" for i in range(len(graph.outputs))]
        gradients = {param: namer.fresh(f"d{self._params[param]}") for param in self._learned}
        lines, heads = passes.forward(), [passes.names[head] for head in graph.outputs.values()]
        lines += ["", *DmlStatement(f"[measures, {', '.join(douts)}]", call_pieces("judge", [*heads, "T"])).lines(), ""]
        lines += passes.backward(douts, gradients)
        moving = [node for node in graph.nodes if isinstance(node.op, ops.BatchNorm) and node.op.moves_statistics]
        statistics = [self._track(cast(LibraryCall, node), passes) for node in moving]
        self.tracking += _joined("next_M", _flat(self.stored)) if statistics else []
        return lines + _joined("result", [*(f"flat({name})" for name in gradients.values()), *statistics, "measures"])

    def _track(self, node: LibraryCall, passes: Passes) -> str:
        """Add the line that moves a batch normalisation's statistics, and return the expression for those."""
        averaging = cast(ops.BatchNorm, node.op).averaging
        assert averaging
        stored = {role: node.arguments.get(name) for role, name in _STORED.items() if node.arguments.get(name)}
        mean = cast(Tensor, stored["center"])
        first, self.measures_start = self.measures_start, self.measures_start + 2 * cast(int, mean.shape[0]) + 1
        arguments = stored | {"stats": Variable(f"result[, {first}:{self.measures_start - 1}]")}
        arguments |= {"momentum": averaging.momentum, "offset": averaging.offset}
        arguments |= {"updates": Code("updates") if averaging.forgets_start else 0}
        arguments |= dict(zip(("correction", "second_correction"), (*averaging.corrections, 0, 0), strict=False))
        function = library.functions()["update_sums" if "count" in stored else "update_averages"]
        targets = ", ".join(self._params[cast(Tensor, param)] for param in stored.values())
        statement = DmlStatement(f"[{targets}]", call(function, arguments, self._params, self._stated))
        self.tracking += [f"if ({self._flags[layer_of(mean.name)]})", *(f"  {line}" for line in statement.lines())]
        cached = ", ".join(variable.name for variable in passes.caches[node].values())
        return f"batch_statistics({passes.names[cast(Tensor, node.arguments['X'])]}, {cached})"


_STORED = {"center": "moving_mean", "variance": "moving_variance", "count": "count"}
