"""Writing the blocks of a lowered graph as DML functions, each with its backward one beside it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

from nnlib.dml import call_pieces, library
from nnlib.graph import Graph, Node, Tensor
from nnlib.storage import dml_files
from translator.common.naming import Namer
from translator.emit.blocks.outline import Block, outline
from translator.emit.blocks.variants import name_variants
from translator.emit.dml.forward_backward import Callee, DmlPassWriter, DmlSignature, ScriptFacts, find_mover
from translator.emit.dml.frame import CONTEXT
from translator.emit.dml.lowering import Counted, Expression, Formula, LibraryCall
from translator.emit.dml.statements import MATRIX, DmlStatement, find_explicit_arguments, format_heading

_BUILTINS = ("conv2d", "max_pool", "avg_pool", "batch_norm2d", "lstm", "bilstm")
"""SystemDS has its own <name>_backward for these."""
_LONGEST_PIECE = 110


@dataclass(frozen=True)
class Definition:
    heading: str
    lines: list[str]


def format_cache(variables: Iterable[str]) -> list[str]:
    """A list with names would turn a number that SystemDS knows into text, so `training` goes in as a matrix."""
    items = [f"{name}=as.matrix({name})" if name in CONTEXT else f"{name}={name}" for name in variables]
    pieces = [
        part
        for piece in call_pieces("list", items)
        for part in (piece.replace("=", "= ").split() if len(piece) > _LONGEST_PIECE else [piece])
    ]
    return DmlStatement("cache", pieces).lines()


class BlockWriter:
    """Collects the functions of one script. Each method returns the writer for what the graph has outside of them."""

    def __init__(self, facts: ScriptFacts, graphs: Iterable[Graph]) -> None:
        """`graphs` are all that the script will hold."""
        nodes = [node for graph in graphs for node in graph.nodes if isinstance(node, LibraryCall)]
        calls = [(each, node.arguments) for node in nodes for each in (node.forward, node.backward) if each]
        movers = [(find_mover(node), facts.moves[node]) for node in nodes if node in facts.moves]
        self._facts = replace(facts, explicit=find_explicit_arguments([*calls, *movers]))
        self._callees: dict[Block, Callee] = {}
        layers = [*_BUILTINS, *(name.rpartition("_")[0] for name in library.functions())]
        self._namers = {suffix: Namer(layers) for suffix in ("fold", "predict", "forward")}
        self.definitions: list[Definition] = []

    def add_folding(self, graph: Graph) -> DmlPassWriter:
        blocks, top = self._outline(graph, shortest=1)
        for block in blocks:
            writer = DmlPassWriter(block, self._facts, self._callees)
            name = f"fold_{self._namers['fold'].fresh(block.kind)}"
            lines = writer.format_predict()
            self._callees[block] = Callee(self._define(name, writer.frame.take_uses(), ["weights"], lines, writer))
        return DmlPassWriter(top, self._facts, self._callees)

    def add_predict(self, graph: Graph, letter: str = "Y") -> DmlPassWriter:
        blocks, top = self._outline(graph)
        for block, stem in name_variants(blocks, graph, _name_step).items():
            writer = DmlPassWriter(block, self._facts, self._callees)
            name = f"{self._namers['predict'].fresh(stem)}_predict"
            lines = writer.format_predict()
            inputs = [*writer.inputs, *writer.frame.take_uses()]
            self._callees[block] = Callee(self._define(name, inputs, list(writer.outputs), lines, writer))
        return DmlPassWriter(top, self._facts, self._callees, letter)

    def add_passes(self, graph: Graph, letter: str = "Y") -> DmlPassWriter:
        """Two graphs share no function. Left with one call, SystemDS would compile its numbers into the layers."""
        blocks, top = self._outline(graph, backward=True)
        for block, stem in name_variants(blocks, graph, _name_step).items():
            self._callees[block] = self._define_passes(block, self._namers["forward"].fresh(stem))
        return DmlPassWriter(top, self._facts, self._callees, letter)

    def _outline(self, graph: Graph, backward: bool = False, shortest: int = 2) -> tuple[list[Block], Block]:
        counts = Counter(scope.kind for scope in {scope for node in graph.nodes for scope in node.scopes})

        def is_worth_a_function(block: Block) -> bool:
            """A call that a transpose or a padding sets apart from its like reads better in place."""
            is_odd_one = len(block.calls) == 1 and (counts[block.kind] > 1 or shortest == 1)
            return len(block.calls[0].steps) >= shortest and not is_odd_one

        outlined = outline([graph], self._statement_key, backward, is_worth_a_function)
        return outlined.blocks, outlined.graphs[0]

    def _statement_key(self, node: Node) -> Hashable:
        if isinstance(node, Formula):
            return node.text, *node.gradients
        assert isinstance(node, LibraryCall)
        arguments = map(_outline_arguments, (node.arguments, self._facts.moves.get(node, {})))
        return node.routine, *arguments, node.results[0] in self._facts.weights.replaced

    def _define_passes(self, block: Block, stem: str) -> Callee:
        call = block.calls[0]
        writer = DmlPassWriter(block, self._facts, self._callees)
        forward = writer.format_forward()
        forward_uses = writer.frame.take_uses()
        douts = list(dml_files.numbered("dY", call.gradient_results))
        dinputs = dml_files.numbered("dX", call.gradient_operands)
        backward = writer.format_backward(douts, {x: name for name, x in dinputs.items()}, from_cache=True)
        backward_uses = writer.frame.take_uses()

        outputs = list(writer.outputs)
        if writer.cached:
            forward += format_cache(writer.cached)
            outputs.append("cache")
        if "moves" in forward_uses:
            outputs.append("moves")
        first = self._define(f"{stem}_forward", [*writer.inputs, *forward_uses], outputs, forward, writer)
        if not douts:
            return Callee(first)
        outputs = [*dinputs, *(name for name in ("gradients", "row_uses") if name in backward_uses)]
        return Callee(first, self._define(f"{stem}_backward", [*douts, *backward_uses], outputs, backward, writer))

    def _define(
        self, name: str, inputs: list[str], outputs: list[str], lines: list[str], writer: DmlPassWriter
    ) -> DmlSignature:
        parameters = writer.frame.parameters
        types = CONTEXT | {each: parameter.type for each, parameter in parameters.items()}
        taken, given = ({each: types.get(each, MATRIX) for each in part} for part in (inputs, outputs))
        self.definitions.append(Definition(format_heading(name, taken, given), lines))
        return DmlSignature(
            name,
            context=[each for each in inputs if each in CONTEXT],
            parameters=[parameters[each] for each in inputs if each in parameters],
            results=[each for each in outputs if each in CONTEXT],
        )


def _outline_arguments(arguments: Mapping[str, object]) -> Hashable:
    """Return what calls must share of their arguments. A literal can become a parameter of the block."""
    return tuple(
        (name, value.text if isinstance(value, Expression | Counted) else isinstance(value, Tensor))
        for name, value in arguments.items()
    )


def _name_step(node: Node) -> str:
    return node.routine if isinstance(node, LibraryCall) else node.op.name
