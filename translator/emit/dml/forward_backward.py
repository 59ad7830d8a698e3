"""The forward and backward statements of a lowered graph."""

import string
from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from nnlib.common import show_shape
from nnlib.dml import DmlFunction
from nnlib.graph import Graph, Node, Tensor, ops
from translator.common.naming import Namer
from translator.emit.backward_plan import Step, walk
from translator.emit.dml.lowering import Formula, LibraryCall
from translator.emit.dml.statements import DmlStatement, Stated, Variable, call
from translator.emit.temporaries import passing_gradients, passing_values


class Passes:
    def __init__(self, graph: Graph, namer: Namer, known: Mapping[Tensor, str], stated: Stated) -> None:
        """`known` names the parameters, and any input that has a name already."""
        self._graph, self._namer, self._stated = graph, namer, stated
        self.names = dict(known)
        for tensor in [*graph.inputs.values(), *graph.makers]:
            self.names[tensor] = self.names.get(tensor) or namer.fresh(tensor.name)
        self.caches: dict[Node, dict[str, Variable]] = {}

    def folding(self) -> list[str]:
        """These lines run once, before those of `predict`."""
        folds = [node for node in self._graph.nodes if isinstance(node.op, ops.Fold)]
        return [line for node in folds for line in self._forward(node, self.names).lines()]

    def predict(self) -> list[str]:
        nodes = [node for node in self._graph.nodes if not isinstance(node.op, ops.Fold)]
        names = self.names | dict.fromkeys(passing_values(replace(self._graph, nodes=nodes)), "x")
        return [line for node in nodes for line in self._forward(node, names).lines()]

    def forward(self) -> list[str]:
        """Keep all that `backward` reads."""
        for node in self._graph.nodes:
            if isinstance(node, LibraryCall):
                prefix = self.names[node.results[0]]
                self.caches[node] = {n: Variable(self._namer.fresh(f"{prefix}_{n}")) for n in node.forward.results[1:]}
        return [line for node in self._graph.nodes for line in self._forward(node, self.names).lines()]

    def backward(self, douts: list[str], wanted: Mapping[Tensor, str]) -> list[str]:
        """From a variable with each output's gradient, leave the gradients of `wanted` under the names given there."""
        plan = walk(self._graph)
        names = {seed.tensor: dout for seed, dout in zip(plan.seeds, douts, strict=True) if seed.first}
        names = dict.fromkeys(passing_gradients(plan), "dx") | names | dict(wanted)
        for share in plan.shares:
            names[share.tensor] = names.get(share.tensor) or self._namer.fresh(f"d{self.names[share.tensor]}")
        statements = [
            _contribution(names[seed.tensor], dout, seed.first)
            for seed, dout in zip(plan.seeds, douts, strict=True)
            if names[seed.tensor] != dout
        ]
        for step in plan.steps:
            spell = self._call_backward if isinstance(step.node, LibraryCall) else self._formula_backward
            statements += spell(step, names)
        for tensor in (tensor for tensor in wanted if tensor not in plan.reached):
            zeros = f"matrix(0, rows=nrow({self.names[tensor]}), cols=ncol({self.names[tensor]}))"
            statements.append(DmlStatement(names[tensor], [zeros]))
        return [
            line for statement in statements if statement.pieces != [statement.target] for line in statement.lines()
        ]

    def _forward(self, node: Node, names: Mapping[Tensor, str]) -> DmlStatement:
        target, shape = names[node.results[0]], show_shape(node.results[0].shape)
        comment = (
            shape if target == node.layer else node.layer if isinstance(node.op, ops.Fold) else f"{node.layer} {shape}"
        )
        if isinstance(node, Formula):
            return DmlStatement(target, node.text.format(*(names[t] for t in node.present)).split(), comment)
        assert isinstance(node, LibraryCall)
        if len(node.forward.results) > 1:
            caches = [cache.name for cache in self.caches.get(node, {}).values()]
            target = f"[{', '.join([*(names[result] for result in node.results), *caches])}]"
        return DmlStatement(target, call(node.forward, node.arguments, names, self._stated), comment)

    def _call_backward(self, step: Step, names: Mapping[Tensor, str]) -> list[DmlStatement]:
        node = cast(LibraryCall, step.node)
        function, y = cast(DmlFunction, node.backward), node.results[0]
        arguments = node.arguments | self.caches[node] | {"dout": Variable(names[y]), "Y": y}
        # SystemDS fails if a call that it inlines leaves out results. It inlines none that can lack an operand.
        shares = step.outgoing[: max(i for i, operand in enumerate(node.differentiable) if operand) + 1]
        targets = [names[s.tensor] if s and s.first else SPARES[i] for i, s in enumerate(shares)]
        target = f"[{', '.join(targets)}]" if len(function.results) > 1 else targets[0]
        sums = [_contribution(names[s.tensor], SPARES[i], False) for i, s in enumerate(shares) if s and not s.first]
        return [DmlStatement(target, call(function, arguments, self.names, self._stated), node.layer), *sums]

    def _formula_backward(self, step: Step, names: Mapping[Tensor, str]) -> list[DmlStatement]:
        node = cast(Formula, step.node)
        operands, y = [self.names[tensor] for tensor in node.present], node.results[0]
        # str.format would copy all of a wide sum's operands for each of them.
        filled, named = string.Formatter().vformat, {"dout": names[y], "y": self.names[y]}
        statements = [
            _contribution(names[share.tensor], filled(text, operands, named), share.first)
            for share, text in zip(step.outgoing, node.gradients, strict=True)
            if share
        ]
        statements.sort(key=lambda statement: statement.target == names[y])  # the others still read it
        statements[0].comment = node.layer
        return statements


SPARES = ("share", "share2", "share3", "share4")


def _contribution(target: str, term: str, first: bool) -> DmlStatement:
    return DmlStatement(target, (term if first else f"{target} + {term}".replace("+ -", "- ")).split())
