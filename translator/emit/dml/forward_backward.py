"""Formatting the forward and backward passes of a lowered graph as lines of DML."""

import string
from collections.abc import Mapping
from typing import cast

from nnlib.common import show_shape
from nnlib.dml import DmlFunction
from nnlib.graph import Graph, Node, Tensor, ops
from translator.common.naming import Namer
from translator.emit.backward_plan import BackwardStep, plan_backward
from translator.emit.dml.lowering import Formula, LibraryCall
from translator.emit.dml.statements import DmlStatement, ExplicitArguments, Variable, format_call
from translator.emit.source_comments import SourceCode, comments_by_node
from translator.emit.temporaries import find_temporaries, find_temporary_gradients

SPARE_VARIABLES = ("share", "share2", "share3", "share4")
"""For the results of a backward call that are added to a gradient, or dropped."""


class DmlPassWriter:
    def __init__(
        self, graph: Graph, namer: Namer, known_names: Mapping[Tensor, str], explicit: ExplicitArguments
    ) -> None:
        """Name every tensor. `known_names` has the parameters, and any input that has a name already."""
        self._graph = graph
        self._namer = namer
        self._explicit = explicit
        self.names = dict(known_names)
        for tensor in [*graph.inputs.values(), *graph.makers]:
            self.names[tensor] = self.names.get(tensor) or namer.fresh(tensor.name)
        self.caches: dict[Node, dict[str, Variable]] = {}

    def format_folding(self) -> list[str]:
        """Return the lines that fold weights. They run once, before those of `format_predict`."""
        folds = [node for node in self._graph.nodes if isinstance(node.op, ops.Fold)]
        return [line for node in folds for line in self._forward_statement(node, self.names).lines()]

    def format_predict(self, code: SourceCode) -> list[str]:
        """Return a forward pass in which the temporaries share one variable."""
        nodes = [node for node in self._graph.nodes if not isinstance(node.op, ops.Fold)]
        names = self.names | dict.fromkeys(find_temporaries(nodes, self._graph.outputs.values()), "x")
        return self._format_nodes(nodes, names, code)

    def format_forward(self, code: SourceCode) -> list[str]:
        """Return a forward pass that keeps all that the backward pass reads."""
        for node in self._graph.nodes:
            if isinstance(node, LibraryCall):
                prefix = self.names[node.results[0]]
                self.caches[node] = {n: Variable(self._namer.fresh(f"{prefix}_{n}")) for n in node.forward.results[1:]}
        return self._format_nodes(self._graph.nodes, self.names, code)

    def _format_nodes(self, nodes: list[Node], names: Mapping[Tensor, str], code: SourceCode) -> list[str]:
        comments = comments_by_node(nodes, code)
        return [
            line for node in nodes for line in [*comments.get(node, ()), *self._forward_statement(node, names).lines()]
        ]

    def format_backward(self, douts: list[str], wanted: Mapping[Tensor, str]) -> list[str]:
        """Return a backward pass from `douts`, the outputs' gradients, to those of `wanted`, under the names there."""
        plan = plan_backward(self._graph)
        names = {seed.tensor: dout for seed, dout in zip(plan.seeds, douts, strict=True) if seed.is_first}
        names = dict.fromkeys(find_temporary_gradients(plan), "dx") | names | dict(wanted)
        for term in plan.contributions:
            names[term.tensor] = names.get(term.tensor) or self._namer.fresh(f"d{self.names[term.tensor]}")
        statements = [
            _assign_or_add(names[seed.tensor], dout, seed.is_first)
            for seed, dout in zip(plan.seeds, douts, strict=True)
            if names[seed.tensor] != dout
        ]
        for step in plan.steps:
            differentiate = self._call_backward if isinstance(step.node, LibraryCall) else self._formula_backward
            statements += differentiate(step, names)
        for tensor in (tensor for tensor in wanted if tensor not in plan.reached):
            zeros = f"matrix(0, rows=nrow({self.names[tensor]}), cols=ncol({self.names[tensor]}))"
            statements.append(DmlStatement(names[tensor], [zeros]))
        return [
            line for statement in statements if statement.pieces != [statement.target] for line in statement.lines()
        ]

    def _forward_statement(self, node: Node, names: Mapping[Tensor, str]) -> DmlStatement:
        target = names[node.results[0]]
        shape = show_shape(node.results[0].shape)
        if target == node.layer:
            comment = shape
        elif isinstance(node.op, ops.Fold):
            comment = node.layer
        else:
            comment = f"{node.layer} {shape}"
        if isinstance(node, Formula):
            return DmlStatement(target, node.text.format(*(names[t] for t in node.present)).split(), comment)
        assert isinstance(node, LibraryCall)
        if len(node.forward.results) > 1:
            caches = [cache.name for cache in self.caches.get(node, {}).values()]
            target = f"[{', '.join([*(names[result] for result in node.results), *caches])}]"
        return DmlStatement(target, format_call(node.forward, node.arguments, names, self._explicit), comment)

    def _call_backward(self, step: BackwardStep[Node], names: Mapping[Tensor, str]) -> list[DmlStatement]:
        node = cast(LibraryCall, step.node)
        function = cast(DmlFunction, node.backward)
        y = node.results[0]
        arguments = node.arguments | self.caches[node] | {"dout": Variable(names[y]), "Y": y}
        # SystemDS fails if a call that it inlines leaves out results. It inlines none that can lack an operand.
        last_present = max(i for i, operand in enumerate(node.differentiable) if operand)
        targets = []
        sums = []
        for i, term in enumerate(step.outgoing[: last_present + 1]):
            targets.append(names[term.tensor] if term and term.is_first else SPARE_VARIABLES[i])
            if term and not term.is_first:
                sums.append(_assign_or_add(names[term.tensor], SPARE_VARIABLES[i], is_first=False))
        target = f"[{', '.join(targets)}]" if len(function.results) > 1 else targets[0]
        return [DmlStatement(target, format_call(function, arguments, self.names, self._explicit), node.layer), *sums]

    def _formula_backward(self, step: BackwardStep[Node], names: Mapping[Tensor, str]) -> list[DmlStatement]:
        node = cast(Formula, step.node)
        operands = [self.names[tensor] for tensor in node.present]
        y = node.results[0]
        # str.format would copy all of a wide sum's operands for each of them.
        substitute = string.Formatter().vformat
        named = {"dout": names[y], "y": self.names[y]}
        statements = [
            _assign_or_add(names[term.tensor], substitute(text, operands, named), term.is_first)
            for term, text in zip(step.outgoing, node.gradients, strict=True)
            if term
        ]
        statements.sort(key=lambda statement: statement.target == names[y])  # the others still read it
        statements[0].comment = node.layer
        return statements


def _assign_or_add(target: str, term: str, is_first: bool) -> DmlStatement:
    value = term if is_first else f"{target} + {term}".replace("+ -", "- ")
    return DmlStatement(target, value.split())
