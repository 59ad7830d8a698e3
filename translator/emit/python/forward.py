"""Writing a script's `forward`, its other passes, and the blocks that they call."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from nnlib.graph import Graph, ModalOp, Node, Tensor, keyword_defaults, ops, shortened
from nnlib.graph.tracing import Key
from translator.common.naming import Namer
from translator.common.quoting import python_string
from translator.emit.blocks.finding import statement_key
from translator.emit.blocks.outline import Block, BlockCall, outline
from translator.emit.passes import SCRIPT_NAMES, Pass, name_results
from translator.emit.python.calls import (
    PythonFunction,
    PythonStatement,
    format_bracketed,
    format_return,
    format_shapes,
)
from translator.emit.python.spelling import Signature, Speller
from translator.emit.source_comments import SourceCode, comments_by_node
from translator.emit.temporaries import find_temporaries

_DOCSTRINGS = {
    "forward": "Return a list of the outputs, and `t`, which holds every layer's result.",
    "train_forward": "As `forward`, for the network that the source trains, which has other layers.",
    "loss_forward": "As `forward`, with all the tensors that losses judge as its outputs.",
    "test_loss_forward": "As `forward`, with all the tensors that losses judge in validation as its outputs.",
}


def write_forward(passes: Mapping[str, Pass], code: SourceCode) -> list[PythonFunction]:
    """Return a function for each block, and then for each pass."""
    keys = {value: key for each in passes.values() for value, key in each.keys.items()}
    own_parts = [
        replace(each.graph, nodes=each.graph.nodes[len(passes[each.base].graph.nodes) :]) if each.base else each.graph
        for each in passes.values()
    ]
    outlined = outline(own_parts, statement_key)
    function_namer = Namer(SCRIPT_NAMES)
    names = {block: function_namer.fresh(block.kind) for block in outlined.blocks}
    reserved = [*SCRIPT_NAMES, *names.values()]
    signatures: dict[Block, Signature] = {}
    functions = []
    for block, name in names.items():
        signatures[block], function = _ForwardWriter(block, keys, signatures, reserved, code).write_block(name)
        functions.append(function)
    for top, (name, each) in zip(outlined.graphs, passes.items(), strict=True):
        writer = _ForwardWriter(top, keys, signatures, reserved, code)
        functions.append(writer.write_pass(name, each, passes[each.base].graph if each.base else None))
    return functions


def write_preprocess(graph: Graph) -> PythonFunction:
    """Return the function that computes DML's inputs."""
    flat = replace(graph, nodes=[replace(node, scopes=()) for node in graph.nodes])
    (top,) = outline([flat], statement_key).graphs
    return _ForwardWriter(top, name_results(flat), {}, SCRIPT_NAMES, {}, follows_mode=False).write_preprocess()


class _ForwardWriter:
    def __init__(
        self,
        block: Block,
        keys: Mapping[Key, str],
        callees: Mapping[Block, Signature],
        reserved: Iterable[str],
        code: SourceCode,
        follows_mode: bool = True,
    ) -> None:
        self._speller = Speller(block, keys, callees, Namer(reserved))
        self._call = block.calls[0]
        self._callees = callees
        self._follows_mode = follows_mode
        self._comments = comments_by_node((step for step in self._call.steps if isinstance(step, Node)), code)
        self._variables: dict[Tensor, str] = {}
        """Of what blocks return."""

    def write_block(self, name: str) -> tuple[Signature, PythonFunction]:
        statements = self._write_steps()
        ending = format_return([self._spell(y) for y in self._call.results])
        if ending == format_return(statements[-1].targets) and isinstance(self._call.steps[-1], BlockCall):
            statements[-1] = replace(statements[-1], targets=[], callee=f"return {statements[-1].callee}")
            ending = []
        signature, parameters = self._speller.finish(name)
        first, last = (python_string(shortened(self._call.nodes[i].layer))[1:-1] for i in (0, -1))
        layers = f"layer {first}" if first == last else f"layers {first} to {last}"
        others = ", or others like that" if len(signature.positions) > 1 else ""
        return signature, PythonFunction(
            name, ["p", "t", *parameters], f"Run the {layers}{others}.", statements, ending
        )

    def write_pass(self, name: str, own: Pass, base: Graph | None) -> PythonFunction:
        inputs = self._take_inputs()
        if base is None:
            opening = [PythonStatement(["t"], "nn.Tensors", [f"{x}={x}" for x in inputs])]
        else:
            outputs = self._speller.namer.fresh("outputs")
            arguments = ["p", *inputs[: len(base.inputs)], "training=training", "rng=rng", "frozen=frozen"]
            opening = [PythonStatement([outputs, "t"], str(own.base), arguments)]
            opening += [PythonStatement([f"t.{x}"], x) for x in inputs[len(base.inputs) :]]
            self._variables |= {y: f"{outputs}[{position}]" for position, y in enumerate(base.outputs.values())}
        statements = opening + self._write_steps()
        parameters = ["p", *inputs, "*", f"training={name == 'train_forward'}", "rng=None", "frozen=()"]
        ending = format_bracketed("return [", [self._spell(y) for y in self._call.results], "], t")
        return PythonFunction(name, parameters, _DOCSTRINGS[name], statements, ending)

    def write_preprocess(self) -> PythonFunction:
        inputs = self._take_inputs()
        statements = [PythonStatement(["t"], "nn.Tensors", [f"{x}={x}" for x in inputs]), *self._write_steps()]
        docstring = "Return the inputs of the DML scripts, which start behind these layers of `forward`."
        ending = format_return([self._spell(y) for y in self._call.results])
        return PythonFunction("preprocess", ["p", *inputs], docstring, statements, ending)

    def _take_inputs(self) -> list[str]:
        inputs = [self._speller.spell_saved(x).removeprefix("t.") for x in self._call.present]
        self._speller.namer.reserve(inputs)
        return inputs

    def _spell(self, x: Tensor) -> str:
        return self._variables.get(x) or self._speller.spell_operand(x)

    def _write_steps(self) -> list[PythonStatement]:
        namer = self._speller.namer
        steps = self._call.steps
        temporaries = set(find_temporaries(steps, self._call.results))
        if steps and len(steps[-1].results) == 1:
            temporaries.update(steps[-1].results)
        temporary = namer.fresh("h" if "x" in namer else "x")
        statements = []
        for step in steps:
            statement = self._call_layer(step) if isinstance(step, Node) else self._call_block(step)
            if isinstance(step, BlockCall):
                for y in step.results:
                    self._variables[y] = temporary if y in temporaries else namer.fresh(self._speller.word_for(y))
                statement.targets = [self._variables[y] for y in step.results]
            shapes = {format_shapes(each.results) for each in self._speller.steps[step]}
            statement.comment = shapes.pop() if len(shapes) == 1 else ""
            statements.append(statement)
        return statements

    def _call_block(self, call: BlockCall) -> PythonStatement:
        arguments = ["p", "t", *map(self._spell, call.present), *self._speller.spell_block_call(call)]
        return PythonStatement([], self._callees[call.block].name, arguments)

    def _call_layer(self, node: Node) -> PythonStatement:
        speller = self._speller
        op = node.op
        given = {}
        if self._follows_mode and "rng" in keyword_defaults(op.name):
            given["rng"] = speller.use_mode("rng")
        if self._follows_mode and isinstance(op, ModalOp) and op.training is None:
            given["training"] = speller.use_mode("training")
            if isinstance(op, ops.BatchNorm):
                layer = speller.spell_layer_of(node.present[1])
                given["training"] += f" and {layer} not in {speller.use_mode('frozen')}"
        operands = [(name, self._spell(x) if x else None) for name, x in node.named_operands()]
        arguments = speller.spell_layer_call(op.name, node, operands, **given)
        targets = [speller.spell_saved(value) for value in speller.list_saved(node)]
        return PythonStatement(targets, f"nn.{op.name}", arguments, leading_lines=self._comments.get(node, ()))
