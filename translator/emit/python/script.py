"""The Python target: the bodies of predict, forward and backward."""

import functools
from collections.abc import Callable

from nnlib.common import show_shape
from nnlib.graph import Graph, ModalOp, Node, Param, Tensor, ops
from nnlib.training import layer_of
from translator.common.naming import PYTHON_RESERVED, Namer
from translator.common.quoting import python_string
from translator.common.templating import render
from translator.emit.backward_plan import Share, Step, Walk, walk
from translator.emit.python.calls import PythonFunction, PythonStatement, call, listing, shapes_of, stored
from translator.emit.python.predict import rewritten
from translator.emit.python.training_setup import setup_lines
from translator.emit.temporaries import passing_gradients
from translator.model.core import Model
from translator.model.heads import before_activations

_SCRIPT_NAMES = (
    "nn", "SimpleNamespace", "predict", "forward", "backward", "train_forward", "train_backward",
    "loss_forward", "loss_backward", "test_loss_forward", "fit_forward", "fit_backward", "evaluate_forward",
    "update_statistics", "TRAINING", "p", "t", "g", "training", "rng", "frozen", "from_logits", "folded", "w",
    "wanted",
)  # fmt: skip


def script(model: Model, inference: Graph) -> str:
    """`inference` is the rewritten graph for `predict`."""
    writers = {"": _PassWriter(model.graph)}
    if model.training_graph is not model.graph:
        writers["train_"] = _PassWriter(model.training_graph)
    values: dict[str, object] = {}
    if objective := model.objective:
        stripped = [name for name, head in objective.heads.items() if head.activation]

        def serving(graph: Graph, prefix: str, spare_prefix: str) -> tuple[str, _PassWriter]:
            """Reuse the passes of `prefix` if they only add the final activations to `graph`."""
            if not writers[prefix].gives_heads(graph, stripped):
                writers[prefix := spare_prefix] = _PassWriter(graph)
            return prefix, writers[prefix]

        prefix, writer = serving(objective.training_graph, list(writers)[-1], "loss_")
        values = {"setup": setup_lines(objective.setup), "update_statistics": writer.statistics()}
        values |= {"fit_backward": writer.heads_backward(prefix)}
        judged = {"fit_forward": writer.heads_forward(prefix)}
        if objective.graph is not objective.training_graph:
            prefix, writer = serving(objective.graph, "", "test_loss_")
            judged["evaluate_forward"] = writer.heads_forward(prefix)
        values["judged"] = judged
    passes = {prefix: (writer.forward(), writer.backward()) for prefix, writer in writers.items()}
    values["folded"], predict = writers[""].predict(inference)
    return render("python/model.py.j2", model=model, show_shape=show_shape, predict=predict, passes=passes, **values)


def tensor_names(graph: Graph) -> dict[Tensor, str]:
    """Return the names under which `forward` keeps the inputs and results in `t`."""
    return _PassWriter(graph).names


class _PassWriter:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._namer = Namer([*PYTHON_RESERVED, *_SCRIPT_NAMES])
        self.names = {t: self._namer.fresh(t.name) for t in [*graph.inputs.values(), *graph.makers]}
        self._caches = {
            node: self._namer.fresh(f"{self.names[node.results[0]]}_{node.op.cache}")
            for node in graph.nodes
            if node.op.cache
        }
        self._inputs = [self.names[tensor] for tensor in graph.inputs.values()]
        self._heads, self._skippable, self._exits = graph.outputs, set[Node](), set[Node]()

    @functools.cached_property
    def _plan(self) -> Walk:
        return walk(self._graph)

    def gives_heads(self, graph: Graph, stripped: list[str]) -> bool:
        """Whether `graph` is this one without the final activations of `stripped`. If so, it lends its passes."""
        own = before_activations(self._graph, stripped)
        skippable = set(self._graph.nodes) - set(own.nodes)
        if list(own.outputs) != list(graph.outputs) or not own.same_as(graph) or len(skippable) != len(stripped):
            return False
        self._heads, self._skippable = own.outputs, skippable
        return True

    def heads_forward(self, prefix: str) -> PythonFunction:
        arguments = ["p", *self._inputs, "training=training", "rng=rng", "frozen=frozen"]
        heads = [f"{python_string(name)}: {self._kept(tensor)}" for name, tensor in self._heads.items()]
        statement = PythonStatement(["_", "t"], f"{prefix}forward", arguments)
        return PythonFunction(["p", *self._inputs], [statement], listing("return {", heads, "}, t"))

    def heads_backward(self, prefix: str) -> PythonFunction:
        """Call it before `backward`, which then can stop early."""
        self._exits = self._plan.exits
        douts = [f"dheads[{python_string(name)}]" for name in self._heads]
        arguments = ["p", "t", *douts, *["from_logits=True"] * bool(self._skippable)]
        statement = PythonStatement(["_", "g"], f"{prefix}backward", arguments + ["wanted=wanted"] * bool(self._exits))
        return PythonFunction(
            ["p", "t", "dheads", *["*", "wanted=None"] * bool(self._exits)], [statement], ["return g"]
        )

    def statistics(self) -> PythonFunction | None:
        lines = []
        for node in self._graph.nodes:
            if isinstance(node.op, ops.BatchNorm) and node.op.moves_statistics and (averaging := node.op.averaging):
                moved = [python_string(t.name) for name, t in node.named_operands() if t and name in node.op.fixed]
                arguments = ["p", *moved, f"t.{self._caches[node]}", f"momentum={averaging.momentum!r}"]
                arguments += [f"offset={averaging.offset!r}"] * bool(averaging.offset)
                arguments += [f"corrections={list(averaging.corrections)}"] * bool(averaging.corrections)
                arguments += ["updates=updates"] * averaging.forgets_start
                lines += listing(f"nn.update_{'sums' if moved[2:] else 'averages'}(", arguments, ")")
        return PythonFunction(["p", "t", "updates"], [], lines) if lines else None

    def _operands(self, node: Node, spell: Callable[[Tensor], str]) -> list[tuple[str, str | None]]:
        return [(name, self._expression(t, spell) if t else None) for name, t in node.named_operands()]

    @staticmethod
    def _expression(tensor: Tensor, spell: Callable[[Tensor], str]) -> str:
        return stored(tensor) if isinstance(tensor, Param) else spell(tensor)

    def _kept(self, tensor: Tensor) -> str:
        return f"t.{self.names[tensor]}"

    def predict(self, graph: Graph) -> tuple[PythonFunction | None, PythonFunction]:
        running = "x" if "x" not in self.names.values() else self._namer.fresh("h")
        return rewritten(graph, self.names, running)

    def forward(self) -> PythonFunction:
        statements = [PythonStatement(["t"], "SimpleNamespace", [f"{name}={name}" for name in self._inputs])]
        for node in self._graph.nodes:
            targets = [self._kept(tensor) for tensor in node.results]
            if isinstance(node.op, ops.StopGradient):
                comment = f"no gradient flows back from {node.layer}"
                statements.append(
                    PythonStatement(targets, self._expression(node.present[0], self._kept), comment=comment)
                )
                continue
            targets += [f"t.{self._caches[node]}"] if node.op.cache else []
            mode = {"training": "training"} if isinstance(node.op, ModalOp) and node.op.training is None else {}
            if mode and isinstance(node.op, ops.BatchNorm):
                mode = {"training": f"training and {python_string(layer_of(node.present[1].name))} not in frozen"}
            spelled = call(node.op.name, node.op, self._operands(node, self._kept), rng="rng", **mode)
            statements.append(PythonStatement(targets, *spelled, shapes_of(node.results)))
        outputs = [self._kept(tensor) for tensor in self._graph.outputs.values()]
        return PythonFunction(["p", *self._inputs], statements, listing("return [", outputs, "], t"))

    def backward(self) -> PythonFunction:
        plan = self._plan
        namer = Namer([*PYTHON_RESERVED, *_SCRIPT_NAMES])
        parameters = [namer.fresh(f"d{name}") for name in self._graph.outputs]
        names = {seed.tensor: name for seed, name in reversed(list(zip(plan.seeds, parameters, strict=True)))}
        names |= {t: namer.fresh(f"d{self.names[t]}") for t in self._graph.inputs.values() if t not in names}
        running = namer.fresh("dh" if "dx" in names.values() else "dx")
        names |= dict.fromkeys(passing_gradients(plan), running)
        for tensor in (share.tensor for share in plan.shares):
            if isinstance(tensor, Param):
                names[tensor] = f"g[{python_string(tensor.name)}]"
            elif tensor not in names:
                names[tensor] = namer.fresh(f"d{self.names[tensor]}")
        spare_count = max((sum(not s.first for s in step.outgoing if s) for step in plan.steps), default=0)
        spares = [namer.fresh("share") for _ in range(spare_count)]

        passed = {running, *parameters}

        def added(share: Share, term: str) -> PythonStatement:
            # Not +=, because a backward function may hand the same array to several tensors.
            return PythonStatement([names[share.tensor]], "nn.add", [names[share.tensor], term])

        statements = [added(seed, name) for seed, name in zip(plan.seeds, parameters, strict=True) if not seed.first]
        for step in plan.steps:
            unused = iter(spares)
            targets = ["_" if not s else names[s.tensor] if s.first else next(unused) for s in step.outgoing]
            head, arguments = self._backward_call(step, names)
            head = f"{arguments[0]} if from_logits else {head}" if step.node in self._skippable else head
            statements.append(PythonStatement(targets, head, arguments, step.node.layer))
            statements += [added(s, name) for s, name in zip(step.outgoing, targets, strict=True) if s and not s.first]
            if step is not plan.steps[-1]:
                statements[-1].last_uses = [names[t] for t in step.incoming if t and names[t] not in passed]
            if step.node in self._exits:
                statements[-1].then = ["if wanted and wanted <= g.keys():", "    return None, g"]
        dinputs = [names[tensor] if tensor in plan.reached else "None" for tensor in self._graph.inputs.values()]
        options = ["from_logits=False"] * bool(self._skippable) + ["wanted=None"] * bool(self._exits)
        parameters += ["*", *options] if options else []
        return PythonFunction(["p", "t", *parameters], statements, listing("return [", dinputs, "], g"))

    def _backward_call(self, step: Step, gradient_names: dict[Tensor, str]) -> tuple[str, list[str]]:
        node, op = step.node, step.node.op
        douts = ", ".join(gradient_names[tensor] if tensor else "None" for tensor in step.incoming)
        available = [*self._operands(node, self._kept), ("y", self._kept(node.results[0]))]
        available += [(op.cache, f"t.{self._caches[node]}")] if op.cache else []
        needed = [(name, expression) for need in op.needs for name, expression in available if name == need]
        # A list goes in item by item, so that a line can break inside it.
        items = (f"[{douts}]" if op.several_results else douts).split(", ")
        return call(f"{op.backward_of or op.name}_backward", op, [*(("dout", item) for item in items), *needed])
