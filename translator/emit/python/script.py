"""Generating model.py: the bodies of predict, forward and backward, and the functions that `fit` calls."""

import functools

from nnlib.graph import Graph, ModalOp, Node, Param, Tensor, ops
from nnlib.training import layer_of
from translator.common.naming import PYTHON_RESERVED, Namer
from translator.common.quoting import python_string
from translator.common.templating import render
from translator.emit.backward_plan import BackwardPlan, BackwardStep, plan_backward
from translator.emit.python.calls import (
    PythonFunction,
    PythonStatement,
    format_bracketed,
    format_call,
    format_param,
    format_shapes,
)
from translator.emit.python.predict import build_predict
from translator.emit.python.training_setup import format_setup
from translator.emit.source_comments import SourceCode, comments_by_node
from translator.emit.temporaries import find_temporary_gradients
from translator.model.core import Model, Objective, show_shape_and_type
from translator.model.heads import strip_final_activations
from translator.model.host import find_vocabularies

_SCRIPT_NAMES = (
    "nn", "SimpleNamespace", "predict", "forward", "backward", "train_forward", "train_backward",
    "loss_forward", "loss_backward", "test_loss_forward", "fit_forward", "fit_backward", "evaluate_forward",
    "update_statistics", "TRAINING", "p", "t", "g", "training", "rng", "frozen", "from_logits", "folded", "w",
    "wanted", "preprocess", "VOCABULARIES",
)  # fmt: skip


def generate_script(model: Model, inference: Graph, preprocessing: Graph | None = None) -> str:
    """Return the text of model.py. `inference` is the graph for `predict`, and `preprocessing` gives DML's inputs."""
    writers = {"": _PassWriter(model.graph)}  # by the prefix of their functions' names
    if model.training_graph is not model.graph:
        writers["train_"] = _PassWriter(model.training_graph)
    training = _build_training_functions(model.objective, writers) if model.objective else {}
    passes = {
        prefix: (writer.build_forward(model.source_code), writer.build_backward()) for prefix, writer in writers.items()
    }
    folded, predict = writers[""].build_predict(inference, model.source_code)
    return render(
        "python/model.py.j2",
        model=model,
        show_shape_and_type=show_shape_and_type,
        folded=folded,
        predict=predict,
        preprocess=preprocessing and writers[""].build_predict(preprocessing, model.source_code)[1],
        has_vocabularies=bool(find_vocabularies(model)),
        passes=passes,
        **training,
    )


def _build_training_functions(objective: Objective, writers: "dict[str, _PassWriter]") -> dict[str, object]:
    """Return the template's values for what `fit` calls. A graph that needs its own passes is added to `writers`."""
    logit_heads = [name for name, head in objective.heads.items() if head.activation]

    def choose_passes(graph: Graph, existing_prefix: str, new_prefix: str) -> str:
        if writers[existing_prefix].try_reuse_for(graph, logit_heads):
            return existing_prefix
        writers[new_prefix] = _PassWriter(graph)
        return new_prefix

    prefix = choose_passes(objective.training_graph, list(writers)[-1], "loss_")
    writer = writers[prefix]
    head_functions = {"fit_forward": writer.build_heads_forward(prefix)}
    values: dict[str, object] = {
        "setup": format_setup(objective.setup),
        "update_statistics": writer.build_update_statistics(),
        "fit_backward": writer.build_heads_backward(prefix),
        "head_functions": head_functions,
    }
    if objective.graph is not objective.training_graph:
        prefix = choose_passes(objective.graph, "", "test_loss_")
        head_functions["evaluate_forward"] = writers[prefix].build_heads_forward(prefix)
    return values


def tensor_names(graph: Graph) -> dict[Tensor, str]:
    """Return the names under which `forward` keeps the inputs and results in `t`."""
    return _PassWriter(graph).names


class _PassWriter:
    """Builds the functions that run one graph."""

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
        self._heads = graph.outputs
        self._final_activations: set[Node] = set()  # which backward skips when it starts from logits
        self._early_exits: set[Node] = set()

    @functools.cached_property
    def _plan(self) -> BackwardPlan:
        return plan_backward(self._graph)

    def try_reuse_for(self, graph: Graph, logit_heads: list[str]) -> bool:
        """Let these passes also compute `graph`, if that is this graph without the activations of `logit_heads`."""
        stripped = strip_final_activations(self._graph, logit_heads)
        activations = set(self._graph.nodes) - set(stripped.nodes)
        is_same = list(stripped.outputs) == list(graph.outputs) and stripped.same_as(graph)
        if not is_same or len(activations) != len(logit_heads):
            return False
        self._heads = stripped.outputs
        self._final_activations = activations
        return True

    def build_heads_forward(self, prefix: str) -> PythonFunction:
        arguments = ["p", *self._inputs, "training=training", "rng=rng", "frozen=frozen"]
        heads = [f"{python_string(name)}: {self._format_saved(tensor)}" for name, tensor in self._heads.items()]
        statement = PythonStatement(["_", "t"], f"{prefix}forward", arguments)
        return PythonFunction(["p", *self._inputs], [statement], format_bracketed("return {", heads, "}, t"))

    def build_heads_backward(self, prefix: str) -> PythonFunction:
        """Build `fit_backward`. Call this before `build_backward`, which then adds the early exits."""
        self._early_exits = self._plan.find_early_exits()
        parameters = ["p", "t", "dheads"]
        arguments = ["p", "t", *(f"dheads[{python_string(name)}]" for name in self._heads)]
        if self._final_activations:
            arguments.append("from_logits=True")
        if self._early_exits:
            parameters += ["*", "wanted=None"]
            arguments.append("wanted=wanted")
        return PythonFunction(parameters, [PythonStatement(["_", "g"], f"{prefix}backward", arguments)], ["return g"])

    def build_update_statistics(self) -> PythonFunction | None:
        """Build the function that updates the batch normalisations' moving statistics, if there are any."""
        lines = []
        for node in self._graph.nodes:
            op = node.op
            if not (isinstance(op, ops.BatchNorm) and op.moves_statistics and op.averaging):
                continue
            statistics = [python_string(x.name) for name, x in node.named_operands() if x and name in op.fixed]
            arguments = ["p", *statistics, f"t.{self._caches[node]}", f"momentum={op.averaging.momentum!r}"]
            if op.averaging.offset:
                arguments.append(f"offset={op.averaging.offset!r}")
            if op.averaging.corrections:
                arguments.append(f"corrections={list(op.averaging.corrections)}")
            if op.averaging.forgets_start:
                arguments.append("updates=updates")
            has_count = len(statistics) > 2
            lines += format_bracketed("nn.update_sums(" if has_count else "nn.update_averages(", arguments, ")")
        return PythonFunction(["p", "t", "updates"], [], lines) if lines else None

    def _format_operands(self, node: Node) -> list[tuple[str, str | None]]:
        return [(name, self._format_operand(x) if x else None) for name, x in node.named_operands()]

    def _format_operand(self, tensor: Tensor) -> str:
        return format_param(tensor) if isinstance(tensor, Param) else self._format_saved(tensor)

    def _format_saved(self, tensor: Tensor) -> str:
        return f"t.{self.names[tensor]}"

    def build_predict(self, graph: Graph, code: SourceCode) -> tuple[PythonFunction | None, PythonFunction]:
        temporary = "x" if "x" not in self.names.values() else self._namer.fresh("h")
        return build_predict(graph, self.names, temporary, code)

    def build_forward(self, code: SourceCode) -> PythonFunction:
        statements = [PythonStatement(["t"], "SimpleNamespace", [f"{name}={name}" for name in self._inputs])]
        comments = comments_by_node(self._graph.nodes, code)
        for node in self._graph.nodes:
            statements.append(self._forward_statement(node))
            statements[-1].leading_lines = comments.get(node, ())
        outputs = [self._format_saved(tensor) for tensor in self._graph.outputs.values()]
        return PythonFunction(["p", *self._inputs], statements, format_bracketed("return [", outputs, "], t"))

    def _forward_statement(self, node: Node) -> PythonStatement:
        op = node.op
        targets = [self._format_saved(tensor) for tensor in node.results]
        if isinstance(op, ops.StopGradient):
            comment = f"no gradient flows back from {node.layer}"
            return PythonStatement(targets, self._format_operand(node.present[0]), comment=comment)
        if op.cache:
            targets.append(f"t.{self._caches[node]}")
        keywords = {"rng": "rng"}
        if isinstance(op, ModalOp) and op.training is None:
            keywords["training"] = "training"
            if isinstance(op, ops.BatchNorm):
                keywords["training"] += f" and {python_string(layer_of(node.present[1].name))} not in frozen"
        callee, arguments = format_call(op.name, op, self._format_operands(node), **keywords)
        return PythonStatement(targets, callee, arguments, format_shapes(node.results))

    def build_backward(self) -> PythonFunction:
        plan = self._plan
        namer = Namer([*PYTHON_RESERVED, *_SCRIPT_NAMES])
        douts = [namer.fresh(f"d{name}") for name in self._graph.outputs]
        names, temporary = self._name_gradients(namer, douts)
        # A term that is added to a gradient first needs a variable of its own.
        later_terms = (sum(not term.is_first for term in step.outgoing if term) for step in plan.steps)
        spares = [namer.fresh("share") for _ in range(max(later_terms, default=0))]
        never_deleted = {temporary, *douts}

        seeds = zip(plan.seeds, douts, strict=True)
        statements = [_accumulate(names[seed.tensor], dout) for seed, dout in seeds if not seed.is_first]
        for step in plan.steps:
            statements += self._backward_statements(step, names, spares)
            if step is not plan.steps[-1]:
                statements[-1].last_uses = [names[y] for y in step.incoming if y and names[y] not in never_deleted]
            if step.node in self._early_exits:
                statements[-1].following_lines = ["if wanted and wanted <= g.keys():", "    return None, g"]

        options = []
        if self._final_activations:
            options.append("from_logits=False")
        if self._early_exits:
            options.append("wanted=None")
        parameters = ["p", "t", *douts, "*", *options] if options else ["p", "t", *douts]
        dinputs = [names[tensor] if tensor in plan.reached else "None" for tensor in self._graph.inputs.values()]
        return PythonFunction(parameters, statements, format_bracketed("return [", dinputs, "], g"))

    def _name_gradients(self, namer: Namer, douts: list[str]) -> tuple[dict[Tensor, str], str]:
        """Return the variable for each tensor's gradient, and the one that the temporaries share."""
        plan = self._plan
        names = {seed.tensor: dout for seed, dout in zip(plan.seeds, douts, strict=True) if seed.is_first}
        names |= {x: namer.fresh(f"d{self.names[x]}") for x in self._graph.inputs.values() if x not in names}
        temporary = namer.fresh("dh" if "dx" in names.values() else "dx")
        names |= dict.fromkeys(find_temporary_gradients(plan), temporary)
        for term in plan.contributions:
            if isinstance(term.tensor, Param):
                names[term.tensor] = f"g[{python_string(term.tensor.name)}]"
            elif term.tensor not in names:
                names[term.tensor] = namer.fresh(f"d{self.names[term.tensor]}")
        return names, temporary

    def _backward_statements(
        self, step: BackwardStep, names: dict[Tensor, str], spares: list[str]
    ) -> list[PythonStatement]:
        """Return the step's backward call, then a sum for each gradient that already has a term."""
        targets = []
        sums: list[PythonStatement] = []
        for term in step.outgoing:
            if term is None:
                targets.append("_")
            elif term.is_first:
                targets.append(names[term.tensor])
            else:
                spare = spares[len(sums)]
                targets.append(spare)
                sums.append(_accumulate(names[term.tensor], spare))
        callee, arguments = self._format_backward_call(step, names)
        if step.node in self._final_activations:
            callee = f"{arguments[0]} if from_logits else {callee}"
        return [PythonStatement(targets, callee, arguments, step.node.layer), *sums]

    def _format_backward_call(self, step: BackwardStep, names: dict[Tensor, str]) -> tuple[str, list[str]]:
        node = step.node
        op = node.op
        available = [*self._format_operands(node), ("y", self._format_saved(node.results[0]))]
        if op.cache:
            available.append((op.cache, f"t.{self._caches[node]}"))
        needed = [(name, expression) for need in op.needs for name, expression in available if name == need]
        douts = ", ".join(names[tensor] if tensor else "None" for tensor in step.incoming)
        # A list goes in item by item, so that a line can break inside it.
        items = (f"[{douts}]" if op.several_results else douts).split(", ")
        return format_call(f"{op.backward_of or op.name}_backward", op, [*(("dout", item) for item in items), *needed])


def _accumulate(gradient: str, term: str) -> PythonStatement:
    # Not +=, because a backward function may hand the same array to several tensors.
    return PythonStatement([gradient], "nn.add", [gradient, term])
