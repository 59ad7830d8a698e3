"""Generating the scripts of a model's dml folder: predict, gradients, train, and the network to import."""

from collections.abc import Mapping
from dataclasses import dataclass

from nnlib.common import show_shape
from nnlib.dml import library, limits, setup_block
from nnlib.graph import Graph, Tensor, UniqueNames
from nnlib.storage import Manifest, dml_files
from nnlib.training import Plan
from translator.common.errors import TranslationError
from translator.common.naming import Namer
from translator.common.templating import render
from translator.emit.dml.folding import split_off_folding
from translator.emit.dml.forward_backward import SPARE_VARIABLES, WEIGHT_GRADIENTS, ScriptFacts
from translator.emit.dml.frame import CONTEXT, Weights
from translator.emit.dml.functions import BlockWriter, format_cache
from translator.emit.dml.lowering import columns_of, count_elements
from translator.emit.dml.ops import lower_graph
from translator.emit.dml.ops.sizes import check_outputs_fixed, fix_sizes, sizes_depend_on_mode
from translator.emit.dml.statements import format_targets, wrap_script
from translator.emit.dml.training import TrainingParts
from translator.model.core import Model, Objective

_KEYWORDS = (
    "source", "as", "setwd", "ifdef", "if", "else", "for", "in", "parfor", "while", "function", "return",
    "externalFunction", "implemented", "TRUE", "FALSE", "int", "integer", "string", "boolean", "double", "unknown",
    "Int", "Integer", "String", "Boolean", "Double", "Unknown", "NaN", "Inf", "pi", "NULL", "null", "true", "false",
)  # fmt: skip
# What the functions that state the network use beside the model's own names and their inputs and outputs.
_VARIABLES = (
    "x", "dx", "W", "b", "M", "T", "layout", "batch", "result", "measures", "carried", "next_carried", "use_capacity",
    *CONTEXT, *SPARE_VARIABLES, *WEIGHT_GRADIENTS,
)  # fmt: skip
_SETUP_MARK = "\0"  # no name can hold it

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
class _Passes:
    """The lines of `forward` and of `backward` for one graph."""

    forward: list[str]
    backward: list[str]


def generate_scripts(model: Model, inference: Graph, manifest: Manifest) -> DmlScripts:
    """Return the scripts, or raise TranslationError with what DML needs. `inference` is the graph for predict.dml."""
    writer = _ScriptWriter(model, inference)
    digest = None
    texts = {
        dml_files.PREDICT: writer.generate_predict(),
        dml_files.GRADIENTS: writer.generate_gradients(),
        dml_files.NETWORK: writer.generate_network(),
    }
    if model.objective and manifest.fitting and manifest.fitting.learned:
        plan = Plan(model.objective.setup, manifest, dict.fromkeys(param.name for param in model.params))
        try:
            texts[dml_files.TRAIN], digest = writer.generate_train(model.objective, plan)
        except TranslationError as error:
            model.notes.append(f"No {dml_files.TRAIN} is written: {error}")
    return DmlScripts(texts, writer.weight_files, digest)


def _make_ports(letter: str, tensors: dict[str, Tensor]) -> list[Port]:
    return [Port(dml_files.argument(letter, i), name, tensor) for i, (name, tensor) in enumerate(tensors.items())]


def _make_keys(model: Model) -> dict[Tensor, str]:
    """Name the entries of the list of weights. They differ even where a file system ignores case."""
    namer = Namer([])
    unique = UniqueNames()
    return {param: unique.take(namer.fresh(param.name).lower()).replace("_", "-") for param in model.params}


class _ScriptWriter:
    def __init__(self, model: Model, inference: Graph) -> None:
        self._model = model
        self._inputs = _make_ports("X", model.graph.inputs)
        self._outputs = _make_ports("Y", model.graph.outputs)
        keys = _make_keys(model)
        # The learned ones come first, so that a list of gradients has the same positions.
        positions = {param: i for i, param in enumerate(sorted(model.params, key=lambda param: not param.learned))}
        self.weight_files = {param.name: dml_files.entry_file(positions[param], keys[param]) for param in model.params}

        self._inference = fix_sizes(inference, training=False)
        self._folding, folded = split_off_folding(self._inference)
        self._predict_graph = lower_graph(folded)
        graphs = [fix_sizes(model.graph, training=False)]
        if model.training_graph is not model.graph or sizes_depend_on_mode(model.graph):
            graphs.insert(0, fix_sizes(model.training_graph, training=True))
        self._gradient_graphs = list(map(lower_graph, graphs))
        check_outputs_fixed(model.graph)
        self._facts = ScriptFacts(Weights(keys, self._folding.entries), [*_KEYWORDS, *_VARIABLES], model.source_code)

    def generate_predict(self) -> str:
        blocks = BlockWriter(self._facts, [self._folding.steps, self._predict_graph])
        return self._render("predict", blocks, self._write_predict(blocks))

    def generate_gradients(self) -> str:
        blocks = BlockWriter(self._facts, self._gradient_graphs)
        return self._render("gradients", blocks, self._write_passes(blocks))

    def generate_network(self) -> str:
        blocks = BlockWriter(self._facts, [self._folding.steps, self._predict_graph, *self._gradient_graphs])
        return self._render("network", blocks, self._write_predict(blocks) | self._write_passes(blocks))

    def generate_train(self, objective: Objective, plan: Plan) -> tuple[str, str]:
        """Return the script, and the digest of its set-up."""
        parts = TrainingParts(objective, plan.fitting.averaged, self._facts)
        try:
            plan.check_trains()
            limits.check_supported(plan, training=True)
            block = setup_block.render(plan, parts.records_uses)
        except ValueError as error:
            refusal = f"Complete this set-up, or let fit or model.py train do so. They say: {error}"
            block = setup_block.render(plan, parts.records_uses, refusal)
        values = vars(parts) | {
            "inputs": _make_ports("X", objective.graph.hide_states().inputs),
            "learned_count": len(plan.fitting.learned),
            "setup": objective.setup,
            "setup_mark": _SETUP_MARK,
        }
        return self._render("train", parts.blocks, values, block), setup_block.digest(block)

    def _write_predict(self, blocks: BlockWriter) -> dict[str, object]:
        """Add the blocks, and return what the templates need to state `predict`."""
        inference = self._inference
        graph = self._predict_graph
        widths = [columns_of(tensor) for tensor in [*graph.inputs.values(), *(node.results[0] for node in graph.nodes)]]
        workspaces = (node.op.workspace(*(x.shape for x in node.present)) for node in inference.nodes)
        widths += [count_elements(shape[1:]) for shape in workspaces if shape]
        largest = max(widths) * max(inference.rows_per_sample.values(), default=1)
        writer = blocks.add_predict(graph)
        return {
            "lines": writer.format_predict(),
            "random": "seed" in writer.frame.take_uses(),
            "folding": blocks.add_folding(self._folding.steps).format_predict(),
            "batch_size": max(1, _TENSOR_BUDGET // largest),
            "job_size": max(1, _JOB_BUDGET // sum(port.columns for port in self._inputs + self._outputs)),
            "splits": self._model.graph.independent_samples and not inference.states,
            "streamed": 0 if all(x.shape[0] for x in inference.states.values()) else len(inference.states),
        }

    def _write_passes(self, blocks: BlockWriter) -> dict[str, object]:
        """Add the blocks, and return what the templates need to state `forward` and `backward`."""
        bodies = []
        has_modes = recalls_mode = len(self._gradient_graphs) > 1
        for graph in self._gradient_graphs:
            writer = blocks.add_passes(graph)
            forward = writer.format_forward()
            has_modes |= not {"training", "seed"}.isdisjoint(writer.frame.take_uses())
            wanted = {x: f"d{name}" for name, x in writer.inputs.items()}
            backward = writer.format_backward([f"d{name}" for name in writer.outputs], wanted, from_cache=True)
            recalls_mode |= "training" in writer.frame.take_uses()
            cached = {**writer.cached, **writer.outputs}
            bodies.append(_Passes(forward + format_cache([*cached, "training"] if recalls_mode else cached), backward))
        params = dict.fromkeys(self._model.graph.params + self._model.training_graph.params)
        files = [dml_files.plain_name(self.weight_files[param.name]) for param in params if param.learned]
        return {"bodies": bodies, "has_modes": has_modes, "recalls_mode": recalls_mode, "gradient_files": files}

    def _render(self, script: str, blocks: BlockWriter, values: Mapping[str, object], setup: str = "") -> str:
        shared = {
            "model": self._model,
            "inputs": self._inputs,
            "outputs": self._outputs,
            "independent": self._model.graph.independent_samples,
            "list_name": dml_files.LIST,
            "weight_count": len(self.weight_files),
            "definitions": blocks.definitions,
            "targets": format_targets,
        }
        text = wrap_script(render(f"dml/{script}.dml.j2", **(shared | dict(values))))
        if setup:  # which must stay the same to the byte
            text = text.replace(_SETUP_MARK, setup)
        return text + render("dml/library.dml.j2", functions=library.used_by([text]))
