"""The scripts of a model's dml folder."""

from collections.abc import Iterable
from dataclasses import dataclass

from nnlib.common import show_shape
from nnlib.dml import library, setup_block
from nnlib.graph import Graph, Tensor, UniqueNames, ops
from nnlib.storage import Manifest, dml_files
from nnlib.training import Plan
from translator.common.errors import TranslationError
from translator.common.naming import Namer
from translator.common.templating import render
from translator.emit.dml import training
from translator.emit.dml.forward_backward import SPARES, Passes
from translator.emit.dml.lowering import LibraryCall, cells, columns
from translator.emit.dml.ops import lowered
from translator.emit.dml.statements import Stated, stated_in
from translator.model.core import Model, Objective

_KEYWORDS = (
    "source", "as", "setwd", "ifdef", "if", "else", "for", "in", "parfor", "while", "function", "return",
    "externalFunction", "implemented", "TRUE", "FALSE", "int", "integer", "string", "boolean", "double", "unknown",
    "Int", "Integer", "String", "Boolean", "Double", "Unknown", "NaN", "Inf", "pi", "NULL", "null", "true", "false",
)  # fmt: skip
_SCRIPT_NAMES = ("x", "dx", "first", "last", "batch_size", "tasks", "training", "seed", "format", "predict", *SPARES)

# A batch is as large as leaves no tensor with much more than this many values.
_TENSOR_BUDGET = 2**23
# A Spark job's inputs and outputs, which pass through the driver, hold about this many.
_JOB_BUDGET = 2**24


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    argument: str
    name: str
    tensor: Tensor

    @property
    def columns(self) -> int:
        return columns(self.tensor)

    @property
    def shape(self) -> str:
        return show_shape(self.tensor.shape)


@dataclass(frozen=True)
class Scripts:
    texts: dict[str, str]
    weight_files: dict[str, str]
    """Each parameter's file in dml/weights."""
    setup_digest: str | None


def scripts(model: Model, inference: Graph, manifest: Manifest) -> Scripts:
    """Raise TranslationError, saying what DML needs, where the model has no DML form."""
    writer, digest = _ScriptWriter(model), None
    texts = {dml_files.PREDICT: writer.predict(inference), dml_files.GRADIENTS: writer.gradients()}
    if model.objective and manifest.fitting and manifest.fitting.learned:
        plan = Plan(model.objective.setup, manifest, dict.fromkeys(param.name for param in model.params))
        try:
            texts[dml_files.TRAIN], digest = writer.train(model.objective, plan)
        except TranslationError as error:
            model.notes.append(f"No {dml_files.TRAIN} is written: {error}")
    return Scripts(texts, writer.weight_files, digest)


def _ports(letter: str, tensors: dict[str, Tensor]) -> list[Port]:
    return [Port(dml_files.argument(letter, i), name, tensor) for i, (name, tensor) in enumerate(tensors.items())]


class _ScriptWriter:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._inputs, self._outputs = _ports("X", model.graph.inputs), _ports("Y", model.graph.outputs)
        arguments = [prefix + port.argument for port in self._inputs + self._outputs for prefix in ("", "d")]
        if model.objective:
            arguments += [dml_files.argument("X", i) for i in range(len(model.objective.graph.inputs))]
            arguments += [dml_files.argument("dH", i) for i in range(len(model.objective.heads))]
        self._reserved = [*_KEYWORDS, *_SCRIPT_NAMES, *training.NAMES, *arguments]
        namer, unique = Namer(self._reserved), UniqueNames()
        self._params: dict[Tensor, str] = {param: namer.fresh(param.name) for param in model.params}
        self._reserved += self._params.values()
        # Some file systems ignore case.
        self.weight_files = {param.name: unique.take(name.lower()) for param, name in self._params.items()}

    def predict(self, inference: Graph) -> str:
        graph, namer = lowered(inference), Namer(self._reserved)
        # A folded weight replaces the stored one, which nothing else reads.
        by_name = {param.name: name for param, name in self._params.items()}
        folded = [tensor for node in graph.nodes if isinstance(node.op, ops.Fold) for tensor in node.results]
        by_name |= {name: namer.fresh(name) for name in dict.fromkeys(t.name for t in folded) if name not in by_name}
        passes = Passes(graph, namer, self._params | {t: by_name[t.name] for t in folded}, stated_in([graph]))
        results = [node.results[0] for node in graph.nodes if not isinstance(node.op, ops.Fold)]
        widths = [columns(tensor) for tensor in [*graph.inputs.values(), *results]]
        workspaces = (node.op.workspace(*(x.shape for x in node.present)) for node in inference.nodes)
        widths += [cells(shape[1:]) for shape in workspaces if shape]
        largest = max(widths) * max(inference.rows_per_sample.values(), default=1)
        folding, lines = passes.folding(), passes.predict()
        return self._render(
            "predict",
            folding + lines,
            folding=folding,
            params=self._weights(graph.params),
            names=passes.names,
            results=[passes.names[tensor] for tensor in graph.outputs.values()],
            batch_size=max(1, _TENSOR_BUDGET // largest),
            job_size=max(1, _JOB_BUDGET // sum(port.columns for port in self._inputs + self._outputs)),
            random=any(isinstance(node, LibraryCall) and "seed" in node.arguments for node in graph.nodes),
            lines=lines,
        )

    def gradients(self) -> str:
        model, namer = self._model, Namer(self._reserved)
        params = dict.fromkeys(model.graph.params + model.training_graph.params)
        learned: dict[Tensor, str] = {
            param: namer.fresh(f"d{self._params[param]}") for param in params if param.learned
        }
        graphs = [model.graph] if model.training_graph is model.graph else [model.training_graph, model.graph]
        graphs = list(map(lowered, graphs))
        bodies = [self._both_passes(graph, namer, learned, stated_in(graphs)) for graph in graphs]
        return self._render(
            "gradients",
            [line for body in bodies for line in body.forward + body.backward],
            params=self._weights(params),
            gradients={name: self.weight_files[param.name] for param, name in learned.items()},
            bodies=bodies,
        )

    def train(self, objective: Objective, plan: Plan) -> tuple[str, str]:
        """Return the script, and the digest of its set-up."""
        parts = training.TrainingParts(objective, self._params, plan.fitting.averaged, self._reserved)
        try:
            plan.check_trains()
            block = setup_block.render(plan)
        except ValueError as error:
            block = setup_block.render(
                plan, f"Complete this set-up, or let fit or model.py train do so. They say: {error}"
            )
        values = vars(parts) | {"params": self._weights(self._model.params), "block": block, "setup": objective.setup}
        values["inputs"] = _ports("X", objective.graph.inputs)
        # The template's own lines call the library too.
        return self._render("train", [self._render("train", [], **values)], **values), setup_block.digest(block)

    def _both_passes(self, graph: Graph, namer: Namer, learned: dict[Tensor, str], stated: Stated) -> "_Body":
        inputs = {x: port.argument for x, port in zip(graph.inputs.values(), self._inputs, strict=True)}
        passes = Passes(graph, namer, self._params | inputs, stated)
        forward = passes.forward()
        wanted = {x: f"d{name}" for x, name in inputs.items()} | learned
        backward = passes.backward([f"d{port.argument}" for port in self._outputs], wanted)
        return _Body(forward, [passes.names[tensor] for tensor in graph.outputs.values()], backward)

    def _weights(self, params: Iterable[Tensor]) -> dict[str, str]:
        return {self._params[param]: self.weight_files[param.name] for param in params}

    def _render(self, script: str, code: list[str], **values: object) -> str:
        values = {"inputs": self._inputs, "outputs": self._outputs, "functions": library.used_by(code)} | values
        return render(
            f"dml/{script}.dml.j2", model=self._model, independent=self._model.graph.independent_samples, **values
        )


@dataclass(frozen=True)
class _Body:
    forward: list[str]
    results: list[str]
    backward: list[str]
