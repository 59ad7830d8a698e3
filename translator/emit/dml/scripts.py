"""Generating the scripts of a model's dml folder: predict, gradients and train."""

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
from translator.emit.dml.forward_backward import SPARE_VARIABLES, DmlPassWriter
from translator.emit.dml.lowering import LibraryCall, columns_of, count_elements
from translator.emit.dml.ops import lower_graph
from translator.emit.dml.statements import ExplicitArguments, find_explicit_arguments
from translator.model.core import Model, Objective

_KEYWORDS = (
    "source", "as", "setwd", "ifdef", "if", "else", "for", "in", "parfor", "while", "function", "return",
    "externalFunction", "implemented", "TRUE", "FALSE", "int", "integer", "string", "boolean", "double", "unknown",
    "Int", "Integer", "String", "Boolean", "Double", "Unknown", "NaN", "Inf", "pi", "NULL", "null", "true", "false",
)  # fmt: skip
_SCRIPT_NAMES = (
    "x",
    "dx",
    "first",
    "last",
    "batch_size",
    "tasks",
    "training",
    "seed",
    "format",
    "predict",
    *SPARE_VARIABLES,
)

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
        return columns_of(self.tensor)

    @property
    def shape(self) -> str:
        return show_shape(self.tensor.shape)


@dataclass(frozen=True)
class DmlScripts:
    texts: dict[str, str]
    weight_files: dict[str, str]
    """Each parameter's file in dml/weights."""
    setup_digest: str | None


@dataclass(frozen=True)
class _GradientBody:
    """The lines of gradients.dml for one graph, and the variables that hold its outputs."""

    forward: list[str]
    results: list[str]
    backward: list[str]


def generate_scripts(model: Model, inference: Graph, manifest: Manifest) -> DmlScripts:
    """Return the scripts, or raise TranslationError with what DML needs. `inference` is the graph for predict.dml."""
    writer = _ScriptWriter(model)
    digest = None
    texts = {dml_files.PREDICT: writer.generate_predict(inference), dml_files.GRADIENTS: writer.generate_gradients()}
    if model.objective and manifest.fitting and manifest.fitting.learned:
        plan = Plan(model.objective.setup, manifest, dict.fromkeys(param.name for param in model.params))
        try:
            texts[dml_files.TRAIN], digest = writer.generate_train(model.objective, plan)
        except TranslationError as error:
            model.notes.append(f"No {dml_files.TRAIN} is written: {error}")
    return DmlScripts(texts, writer.weight_files, digest)


def _make_ports(letter: str, tensors: dict[str, Tensor]) -> list[Port]:
    return [Port(dml_files.argument(letter, i), name, tensor) for i, (name, tensor) in enumerate(tensors.items())]


class _ScriptWriter:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._inputs = _make_ports("X", model.graph.inputs)
        self._outputs = _make_ports("Y", model.graph.outputs)
        arguments = [prefix + port.argument for port in self._inputs + self._outputs for prefix in ("", "d")]
        if model.objective:
            arguments += [dml_files.argument("X", i) for i in range(len(model.objective.graph.inputs))]
            arguments += [dml_files.argument("dH", i) for i in range(len(model.objective.heads))]
        self._reserved = [*_KEYWORDS, *_SCRIPT_NAMES, *training.RESERVED_NAMES, *arguments]
        namer = Namer(self._reserved)
        self._params: dict[Tensor, str] = {param: namer.fresh(param.name) for param in model.params}
        self._reserved += self._params.values()
        # Some file systems ignore case.
        unique = UniqueNames()
        self.weight_files = {param.name: unique.take(name.lower()) for param, name in self._params.items()}

    def generate_predict(self, inference: Graph) -> str:
        graph = lower_graph(inference)
        namer = Namer(self._reserved)
        # A folded weight replaces the stored one, which nothing else reads.
        by_name = {param.name: name for param, name in self._params.items()}
        folded = [tensor for node in graph.nodes if isinstance(node.op, ops.Fold) for tensor in node.results]
        by_name |= {name: namer.fresh(name) for name in dict.fromkeys(t.name for t in folded) if name not in by_name}
        passes = DmlPassWriter(
            graph, namer, self._params | {t: by_name[t.name] for t in folded}, find_explicit_arguments([graph])
        )
        results = [node.results[0] for node in graph.nodes if not isinstance(node.op, ops.Fold)]
        widths = [columns_of(tensor) for tensor in [*graph.inputs.values(), *results]]
        workspaces = (node.op.workspace(*(x.shape for x in node.present)) for node in inference.nodes)
        widths += [count_elements(shape[1:]) for shape in workspaces if shape]
        largest = max(widths) * max(inference.rows_per_sample.values(), default=1)
        folding = passes.format_folding()
        lines = passes.format_predict(self._model.source_code)
        return self._render(
            "predict",
            folding + lines,
            folding=folding,
            params=self._weight_files_of(graph.params),
            names=passes.names,
            results=[passes.names[tensor] for tensor in graph.outputs.values()],
            batch_size=max(1, _TENSOR_BUDGET // largest),
            job_size=max(1, _JOB_BUDGET // sum(port.columns for port in self._inputs + self._outputs)),
            random=any(isinstance(node, LibraryCall) and "seed" in node.arguments for node in graph.nodes),
            lines=lines,
            independent=self._model.graph.independent_samples and not inference.states,
            streamed=0 if all(x.shape[0] for x in inference.states.values()) else len(inference.states),
        )

    def generate_gradients(self) -> str:
        model = self._model
        namer = Namer(self._reserved)
        params = dict.fromkeys(model.graph.params + model.training_graph.params)
        learned: dict[Tensor, str] = {
            param: namer.fresh(f"d{self._params[param]}") for param in params if param.learned
        }
        graphs = [model.graph] if model.training_graph is model.graph else [model.training_graph, model.graph]
        graphs = list(map(lower_graph, graphs))
        bodies = [self._format_both_passes(graph, namer, learned, find_explicit_arguments(graphs)) for graph in graphs]
        return self._render(
            "gradients",
            [line for body in bodies for line in body.forward + body.backward],
            params=self._weight_files_of(params),
            gradients={name: self.weight_files[param.name] for param, name in learned.items()},
            bodies=bodies,
        )

    def generate_train(self, objective: Objective, plan: Plan) -> tuple[str, str]:
        """Return the script, and the digest of its set-up."""
        parts = training.TrainingParts(
            objective, self._params, plan.fitting.averaged, self._reserved, self._model.source_code
        )
        try:
            plan.check_trains()
            block = setup_block.render(plan)
        except ValueError as error:
            block = setup_block.render(
                plan, f"Complete this set-up, or let fit or model.py train do so. They say: {error}"
            )
        values = vars(parts) | {
            "params": self._weight_files_of(self._model.params),
            "block": block,
            "setup": objective.setup,
        }
        values["inputs"] = _make_ports("X", objective.graph.hide_states().inputs)
        # The template's own lines call the library too.
        without_library = self._render("train", [], **values)
        return self._render("train", [without_library], **values), setup_block.digest(block)

    def _format_both_passes(
        self, graph: Graph, namer: Namer, learned: dict[Tensor, str], explicit: ExplicitArguments
    ) -> _GradientBody:
        inputs = {x: port.argument for x, port in zip(graph.inputs.values(), self._inputs, strict=True)}
        passes = DmlPassWriter(graph, namer, self._params | inputs, explicit)
        forward = passes.format_forward(self._model.source_code)
        wanted = {x: f"d{name}" for x, name in inputs.items()} | learned
        backward = passes.format_backward([f"d{port.argument}" for port in self._outputs], wanted)
        return _GradientBody(forward, [passes.names[tensor] for tensor in graph.outputs.values()], backward)

    def _weight_files_of(self, params: Iterable[Tensor]) -> dict[str, str]:
        return {self._params[param]: self.weight_files[param.name] for param in params}

    def _render(self, script: str, code: list[str], **values: object) -> str:
        defaults = {
            "inputs": self._inputs,
            "outputs": self._outputs,
            "functions": library.used_by(code),
            "independent": self._model.graph.independent_samples,
        }
        return render(f"dml/{script}.dml.j2", model=self._model, **(defaults | values))
