"""The Python target: the bodies of predict, forward and backward."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from nnlib.manifest import show_shape
from translator.emit.names import PYTHON_RESERVED, Namer
from translator.emit.python_calls import Statement, call, listing
from translator.emit.reverse import Share, Step, walk
from translator.emit.text import python_string, render
from translator.emit.variables import passing_gradients, passing_values, readers
from translator.graph import ops
from translator.graph.core import Graph, ModalOp, Model, Node, Param, Tensor
from translator.passes.inference import for_inference

_SCRIPT_NAMES = (
    "nn", "SimpleNamespace", "predict", "forward", "backward", "train_forward", "train_backward",
    "p", "t", "g", "training", "rng",
)  # fmt: skip


@dataclass
class Function:
    parameters: list[str]
    statements: list[Statement]
    ending: list[str]

    def heading(self, name: str, *options: str) -> str:
        return "\n".join(listing(f"def {name}(", [*self.parameters, *options], "):"))

    @property
    def lines(self) -> list[str]:
        return [line for statement in self.statements for line in statement.lines()] + self.ending


def script(model: Model) -> str:
    graphs = {"": model.graph}
    if model.training_graph is not model.graph:
        graphs["train_"] = model.training_graph
    writers = {prefix: _Writer(graph) for prefix, graph in graphs.items()}
    return render(
        "python/model.py.j2",
        model=model,
        show_shape=show_shape,
        predict=writers[""].predict(),
        passes={prefix: (writer.forward(), writer.backward()) for prefix, writer in writers.items()},
    )


def _shapes(tensors: Iterable[Tensor]) -> str:
    shapes = [show_shape(tensor.shape) for tensor in tensors]
    return f"{shapes[0]} each" if len(shapes) > 1 and len(set(shapes)) == 1 else ", ".join(shapes)


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._namer = Namer([*PYTHON_RESERVED, *_SCRIPT_NAMES])
        tensors = [*graph.inputs.values(), *(result for node in graph.nodes for result in node.results)]
        self._names = {t: self._namer.fresh(t.name) for t in tensors}
        self._caches = {
            node: self._namer.fresh(f"{self._names[node.results[0]]}_{node.op.cache}")
            for node in graph.nodes
            if node.op.cache
        }
        self._inputs = [self._names[tensor] for tensor in graph.inputs.values()]

    def _operands(self, node: Node, spell: Callable[[Tensor], str]) -> list[tuple[str, str | None]]:
        return [(name, self._expression(t, spell) if t else None) for name, t in node.named_operands()]

    @staticmethod
    def _expression(tensor: Tensor, spell: Callable[[Tensor], str]) -> str:
        return f"p[{python_string(tensor.name)}]" if isinstance(tensor, Param) else spell(tensor)

    def _kept(self, tensor: Tensor) -> str:
        return f"t.{self._names[tensor]}"

    def predict(self) -> Function:
        graph = for_inference(self._graph)
        outputs, counts = list(graph.outputs.values()), readers(graph)
        running = "x" if "x" not in self._names.values() else self._namer.fresh("h")
        names = self._names | dict.fromkeys(passing_values(graph), running)
        statements = []
        for node in graph.nodes:
            targets = [names[t] if counts[t] else "_" for t in node.results] + ["_"] * bool(node.op.cache)
            operands = self._operands(node, names.__getitem__)
            comment = f"{node.layer} {_shapes(node.results)}" if targets[0] != node.layer else _shapes(node.results)
            statements.append(Statement(targets, *call(node.op.name, node.op, operands), comment))
        brackets = "()" if len(outputs) > 1 else ["", ""]
        ending = listing(f"return {brackets[0]}", [names[tensor] for tensor in outputs], brackets[1])
        return Function(["p", *self._inputs], statements, ending)

    def forward(self) -> Function:
        statements = [Statement(["t"], "SimpleNamespace", [f"{name}={name}" for name in self._inputs])]
        for node in self._graph.nodes:
            targets = [self._kept(tensor) for tensor in node.results]
            if isinstance(node.op, ops.StopGradient):
                comment = f"no gradient flows back from {node.layer}"
                statements.append(Statement(targets, self._kept(node.present[0]), comment=comment))
                continue
            targets += [f"t.{self._caches[node]}"] if node.op.cache else []
            mode = {"training": "training"} if isinstance(node.op, ModalOp) and node.op.training is None else {}
            spelled = call(node.op.name, node.op, self._operands(node, self._kept), rng="rng", **mode)
            statements.append(Statement(targets, *spelled, _shapes(node.results)))
        outputs = [self._kept(tensor) for tensor in self._graph.outputs.values()]
        return Function(["p", *self._inputs], statements, listing("return [", outputs, "], t"))

    def backward(self) -> Function:
        plan = walk(self._graph)
        namer = Namer([*PYTHON_RESERVED, *_SCRIPT_NAMES])
        parameters = [namer.fresh(f"d{name}") for name in self._graph.outputs]
        names = {seed.tensor: name for seed, name in reversed(list(zip(plan.seeds, parameters, strict=True)))}
        names |= {t: namer.fresh(f"d{self._names[t]}") for t in self._graph.inputs.values() if t not in names}
        running = namer.fresh("dh" if "dx" in names.values() else "dx")
        names |= dict.fromkeys(passing_gradients(plan), running)
        for tensor in (share.tensor for share in plan.shares):
            if isinstance(tensor, Param):
                names[tensor] = f"g[{python_string(tensor.name)}]"
            elif tensor not in names:
                names[tensor] = namer.fresh(f"d{self._names[tensor]}")
        spare_count = max((sum(not s.first for s in step.outgoing if s) for step in plan.steps), default=0)
        spares = [namer.fresh("share") for _ in range(spare_count)]

        def added(share: Share, term: str) -> Statement:
            # Not +=, because a backward function may hand the same array to several tensors.
            return Statement([names[share.tensor]], f"{names[share.tensor]} + {term}")

        statements = [added(seed, name) for seed, name in zip(plan.seeds, parameters, strict=True) if not seed.first]
        for step in plan.steps:
            unused = iter(spares)
            targets = ["_" if not s else names[s.tensor] if s.first else next(unused) for s in step.outgoing]
            statements.append(Statement(targets, *self._backward_call(step, names), step.node.layer))
            statements += [added(s, name) for s, name in zip(step.outgoing, targets, strict=True) if s and not s.first]
        dinputs = [names[tensor] if tensor in plan.reached else "None" for tensor in self._graph.inputs.values()]
        return Function(["p", "t", *parameters], statements, listing("return [", dinputs, "], g"))

    def _backward_call(self, step: Step, gradient_names: dict[Tensor, str]) -> tuple[str, list[str]]:
        node, op = step.node, step.node.op
        douts = ", ".join(gradient_names[tensor] if tensor else "None" for tensor in step.incoming)
        available = [*self._operands(node, self._kept), ("y", self._kept(node.results[0]))]
        available += [(op.cache, f"t.{self._caches[node]}")] if op.cache else []
        needed = [(name, expression) for need in op.needs for name, expression in available if name == need]
        # A list goes in item by item, so that a line can break inside it.
        items = (f"[{douts}]" if op.several_results else douts).split(", ")
        return call(f"{op.backward_of or op.name}_backward", op, [*(("dout", item) for item in items), *needed])
