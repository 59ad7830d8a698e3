"""Formatting the forward and backward passes of one block, or of a whole lowered graph, as lines of DML."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, cast

from nnlib.common import show_shape
from nnlib.dml import DmlFunction, call_pieces, library
from nnlib.graph import Node, Param, Tensor, ops
from nnlib.storage import dml_files
from translator.common.naming import Namer
from translator.emit.backward_plan import BackwardStep, Contribution
from translator.emit.blocks.outline import Block, BlockCall, Step
from translator.emit.dml.frame import BlockFrame, BlockParameter, Weights
from translator.emit.dml.lowering import Expression, Formula, LibraryCall
from translator.emit.dml.statements import DmlStatement, ExplicitArguments, format_call, format_targets
from translator.emit.source_comments import SourceCode, comments_by_node
from translator.emit.temporaries import find_temporaries, find_temporary_gradients

Arguments: TypeAlias = Mapping[Node, Mapping[str, object]]

SPARE_VARIABLES = ("share", "share2", "share3", "share4")
"""For the results of a backward call that are added to a gradient, or dropped."""
WEIGHT_GRADIENTS = ("dW", "db", "dgamma", "dbeta", "dfactor", "dslope")
"""For those that go to the list `gradients`, where the library has such a name."""


@dataclass(frozen=True)
class DmlSignature:
    """What a block's function takes after its matrices, and returns after them."""

    name: str
    context: Sequence[str]
    parameters: Sequence[BlockParameter]
    results: Sequence[str]


@dataclass(frozen=True)
class Callee:
    forward: DmlSignature
    backward: DmlSignature | None = None

    @property
    def parameters(self) -> list[BlockParameter]:
        return [*self.forward.parameters, *(self.backward.parameters if self.backward else ())]


@dataclass(frozen=True)
class ScriptFacts:
    """What all passes of a script share."""

    weights: Weights
    reserved: Sequence[str]
    code: SourceCode
    moves: Arguments = field(default_factory=dict)
    """For the batch normalisations that move their statistics, the arguments of `find_mover`'s function."""
    records_uses: bool = False
    """Whether a backward pass adds each lookup of a learned table to the list `row_uses`."""
    explicit: ExplicitArguments = field(default_factory=set)


def find_mover(node: LibraryCall) -> DmlFunction:
    return library.functions()["move_sums" if "count" in node.arguments else "move_averages"]


def _is_shared(indices: Tensor) -> bool:
    """Whether a lookup is made once for all samples, as that of the positions is."""
    return not indices.batched and None not in indices.shape


class DmlPassWriter:
    def __init__(self, block: Block, facts: ScriptFacts, callees: Mapping[Block, Callee], letter: str = "Y") -> None:
        """The inputs are X, X2 and so on, and the results are numbered likewise from `letter`."""
        self._call = block.calls[0]
        self._columns = {steps[0]: steps for steps in block.columns}
        self._facts = facts
        self._callees = callees
        self.inputs = dml_files.numbered("X", self._call.present)
        self.outputs = dml_files.numbered(letter, self._call.results)
        ports = self.outputs | self.inputs  # an output that is an input goes by that name
        self._namer = Namer([*facts.reserved, *ports, *(f"d{name}" for name in ports)])
        called = {step.block: callees[step.block].parameters for step in self._columns if isinstance(step, BlockCall)}
        self.frame = BlockFrame(block, facts.weights, self._namer, called)
        self._names = self.frame.name_results({tensor: name for name, tensor in ports.items()})
        self._caches: dict[Step, dict[str, str]] = {}
        self._reads_cache = False
        self.cached: dict[str, None] = {}
        """The variables that the backward pass reads from `cache`."""

    def _spell(self, tensor: Tensor, reader: Node | BlockCall | None = None) -> str:
        if isinstance(tensor, Param):
            self.frame.used.add("weights")
            return f"as.matrix(weights[{self.frame.key(tensor, reader)}])"
        return self._recall(self._names[tensor], "as.matrix")

    def _recall(self, variable: str, cast_to: str) -> str:
        if not self._reads_cache:
            return variable
        self.cached[variable] = None
        self.frame.used.add("cache")
        return f'{cast_to}(cache["{variable}"])'

    def format_predict(self) -> list[str]:
        """Return a forward pass in which the temporaries share one variable."""
        self._names |= dict.fromkeys(find_temporaries(self._call.steps, self._call.results), "x")
        return self._format_steps()

    def format_forward(self) -> list[str]:
        """Return a forward pass that keeps all that the backward pass reads."""
        for step in self._call.steps:
            if isinstance(step, BlockCall):
                kept = [name for name in self._callees[step.block].forward.results if name == "cache"]
            else:
                kept = step.forward.results[1:] if isinstance(step, LibraryCall) else []
            self._caches[step] = {name: self._namer.fresh(f"{self._names[step.results[0]]}_{name}") for name in kept}
        return self._format_steps()

    def _format_steps(self) -> list[str]:
        code = self._facts.code
        # A block shows a layer's code only if that is the same in all calls.
        nodes = [
            step
            for step, steps in self._columns.items()
            if isinstance(step, Node) and all(code.get(cast(Node, s).layer) == code.get(step.layer) for s in steps)
        ]
        comments = comments_by_node(nodes, code)
        lines: list[str] = []
        for step in self._call.steps:
            if isinstance(step, Node):
                lines += comments.get(step, ())
            lines += (line for statement in self._forward_statements(step) for line in statement.lines())
        for name, tensor in self.outputs.items():
            if self._spell(tensor) != name:
                lines.append(f"{name} = {self._spell(tensor)}")
        return lines

    def _forward_statements(self, step: Step) -> list[DmlStatement]:
        if isinstance(step, Node) and isinstance(step.op, ops.Fold):
            return self._fold(cast(LibraryCall, step))
        targets = [self._names[result] for result in step.results]
        caches = self._caches.get(step, {})
        if isinstance(step, BlockCall):
            signature = self._callees[step.block].forward
            targets += [caches.get(name, name) for name in signature.results]
            pieces = self._call_block(step, signature, map(self._spell, step.present), "X")
        elif isinstance(step, Formula):
            pieces = self._fill_in(step.text, step.present, step).split()
        else:
            assert isinstance(step, LibraryCall)
            targets += caches.values()
            pieces = self._call_library(step.forward, step, {})
        # A function with several results needs the brackets even for one.
        is_partial = isinstance(step, LibraryCall) and len(step.forward.results) > len(targets)
        target = f"[{', '.join(targets)}]" if is_partial else format_targets(targets)
        statement = DmlStatement(target, pieces, self._describe(step, with_shape=True))
        return [statement, self._move_statistics(step)] if step in self._facts.moves else [statement]

    def _fold(self, node: LibraryCall) -> list[DmlStatement]:
        pieces = self._call_library(node.forward, node, {})
        self._names |= zip(node.results, node.forward.results, strict=True)
        statements = [DmlStatement(format_targets(node.forward.results), pieces, self._describe(node))]
        for result in node.results:
            if result in self._facts.weights.replaced:
                arguments = ["weights", self.frame.key(result, node), self._names[result]]
                statements.append(DmlStatement("weights", call_pieces("set_entry", arguments)))
        return statements

    def _move_statistics(self, step: Step) -> DmlStatement:
        node = cast(LibraryCall, step)
        function = find_mover(node)
        stored = {name: x for name, x in node.arguments.items() if function.types.get(name) == "String"}
        given = {name: self.frame.key(cast(Param, x), node) for name, x in stored.items()}
        given |= {"moves": "moves", **self._caches[node]}
        self.frame.used.add("moves")
        return DmlStatement("moves", self._call_library(function, node, given, self._facts.moves))

    def _describe(self, step: Step, with_shape: bool = False) -> str:
        """Return the layer's name and its result's shape, as far as they are the same in all calls."""
        steps = self._columns[step]
        layers = {each.layer for each in steps if isinstance(each, Node)}
        words = list(layers) if len(layers) == 1 else []
        if with_shape and step.results:
            words = [word for word in words if word != self._names[step.results[0]]]
            shapes = {each.results[0].shape for each in steps}
            words += map(show_shape, shapes if len(shapes) == 1 else ())
        return " ".join(words)

    def _fill_in(self, text: str, operands: Sequence[Tensor], reader: Step) -> str:
        """Put the operands in place of {0}, {1} and so on. Only those that it names are read."""
        return re.sub(r"\{(\d+)\}", lambda match: self._spell(operands[int(match[1])], reader), text)

    def _call_library(
        self, function: DmlFunction, node: LibraryCall, given: Mapping[str, str], instead: Arguments | None = None
    ) -> list[str]:
        """Return the pieces of a call. It takes what is `given` as code, and the rest from the node's arguments."""
        nodes = cast(Sequence[LibraryCall], self._columns[node])
        arguments = [instead[each] if instead else each.arguments for each in nodes]
        values = {}
        for name, default in function.parameters.items():
            if default and (function.name, name) not in self._facts.explicit:
                continue
            first = arguments[0].get(name)
            if name in given or first is None:
                values[name] = given.get(name, default)
            elif isinstance(first, Tensor):
                values[name] = self._spell(first, node)
            elif isinstance(first, Expression) and first.tensors:
                values[name] = first.text.format(*(self._spell(x, node) for x in first.tensors))
            else:
                values[name] = self.frame.setting(name, function.types[name], [each[name] for each in arguments])
        only_matrices = all(name in given or isinstance(arguments[0].get(name), Tensor) for name in function.parameters)
        return format_call(function.name, values, by_name=not only_matrices)

    def _call_block(self, call: BlockCall, signature: DmlSignature, matrices: Iterable[str], letters: str) -> list[str]:
        values = {dml_files.argument(letters, i): text for i, text in enumerate(matrices)}
        for name in signature.context:
            if name == "cache":
                values[name] = self._recall(self._caches[call][name], "as.list")
            else:
                values[name] = name
                self.frame.used.add(name)
        calls = cast(Sequence[BlockCall], self._columns[call])
        values |= {parameter.name: self.frame.argument(parameter, calls) for parameter in signature.parameters}
        has_settings = any(parameter.type != "String" or parameter.role != "name" for parameter in signature.parameters)
        return format_call(signature.name, values, by_name=has_settings)

    def format_backward(self, douts: Sequence[str], wanted: Mapping[Tensor, str], from_cache: bool) -> list[str]:
        """Return a backward pass from `douts`, the results' gradients, to those of `wanted`, under the names there.

        It adds the parameters' gradients to the list `gradients`. With `from_cache` it is a function of its own.
        """
        self._reads_cache = from_cache
        plan = self._call.plan
        seeds = list(zip(plan.seeds, douts, strict=True))
        names = {seed.tensor: dout for seed, dout in seeds if seed.is_first and not isinstance(seed.tensor, Param)}
        names = dict.fromkeys(find_temporary_gradients(plan), "dx") | names | dict(wanted)
        names = {x: f"d{name}" for name, x in self.inputs.items()} | names
        for term in plan.contributions:
            if term.tensor not in names and not isinstance(term.tensor, Param):
                names[term.tensor] = self._namer.fresh(f"d{self._names[term.tensor]}")
        statements = [
            self._add_term(seed, dout, names, None)
            for seed, dout in seeds
            if names.get(seed.tensor) != dout and getattr(seed.tensor, "learned", True)
        ]
        for step in plan.steps:
            if isinstance(step.node, BlockCall):
                statements += self._block_backward(step, names)
            elif isinstance(step.node, LibraryCall):
                statements += self._library_backward(step, names)
            else:
                statements += self._formula_backward(step, names)
        for tensor in (tensor for tensor in wanted if tensor not in plan.reached):
            zeros = f"matrix(0, rows=nrow({self._spell(tensor)}), cols=ncol({self._spell(tensor)}))"
            statements.append(DmlStatement(names[tensor], zeros.split()))
        return [
            line for statement in statements if statement.pieces != [statement.target] for line in statement.lines()
        ]

    def _add_term(
        self, term: Contribution, text: str, names: Mapping[Tensor, str], step: Node | BlockCall | None
    ) -> DmlStatement:
        if isinstance(term.tensor, Param):
            self.frame.used.add("gradients")
            key = self.frame.key(term.tensor, step)
            return DmlStatement("gradients", call_pieces("accumulate", ["gradients", key, text]))
        target = names[term.tensor]
        return DmlStatement(target, (text if term.is_first else f"{target} + {text}".replace("+ -", "- ")).split())

    def _receive(
        self, step: BackwardStep[Step], spares: Sequence[str], names: Mapping[Tensor, str]
    ) -> tuple[list[str], list[DmlStatement]]:
        """Return the variables for a call's gradients, and the statements that then add some of them up."""
        targets = []
        sums = []
        for term, spare in zip(step.outgoing, spares, strict=False):
            is_assigned = term and term.is_first and not isinstance(term.tensor, Param)
            targets.append(names[term.tensor] if term and is_assigned else spare)
            if term and not is_assigned:
                sums.append(self._add_term(term, spare, names, step.node))
        return targets, sums

    def _block_backward(self, step: BackwardStep[Step], names: Mapping[Tensor, str]) -> list[DmlStatement]:
        call = cast(BlockCall, step.node)
        signature = cast(DmlSignature, self._callees[call.block].backward)
        spares = [*SPARE_VARIABLES, *(self._namer.fresh("share") for _ in step.outgoing[len(SPARE_VARIABLES) :])]
        targets, sums = self._receive(step, spares, names)
        pieces = self._call_block(call, signature, (names[y] for y in call.gradient_results), "dY")
        return [DmlStatement(format_targets([*targets, *signature.results]), pieces), *sums]

    def _library_backward(self, step: BackwardStep[Step], names: Mapping[Tensor, str]) -> list[DmlStatement]:
        node = cast(LibraryCall, step.node)
        function = cast(DmlFunction, node.backward)
        y = node.results[0]
        kept = self._caches[node] | {"Y": self._names[y]}
        given = {name: self._recall(kept[name], "as.matrix") for name in function.parameters if name in kept}
        pieces = self._call_library(function, node, given | {"dout": names[y]})
        # SystemDS fails if a call that it inlines leaves out results. It inlines none that can lack an operand.
        count = 1 + max(i for i, operand in enumerate(node.differentiable) if operand)
        spares = [
            name if isinstance(operand, Param) and name in WEIGHT_GRADIENTS else spare
            for name, operand, spare in zip(function.results, node.differentiable, SPARE_VARIABLES, strict=False)
        ]
        targets, sums = self._receive(step, spares[:count], names)
        target = f"[{', '.join(targets)}]" if len(function.results) > 1 else targets[0]
        return [DmlStatement(target, pieces, self._describe(node)), *sums, *self._record_uses(node, names[y])]

    def _record_uses(self, node: LibraryCall, dout: str) -> list[DmlStatement]:
        table = node.arguments.get("W")
        if not (self._facts.records_uses and node.routine == "embedding" and isinstance(table, Param)):
            return []
        self.frame.used.add("row_uses")
        lookups = [cast(Tensor, cast(LibraryCall, each).arguments["indices"]) for each in self._columns[node]]
        shared = self.frame.setting("shared", "Boolean", list(map(_is_shared, lookups)))
        arguments = ["row_uses", self.frame.key(table, node), dout, self._spell(lookups[0], node), shared]
        return [DmlStatement("row_uses", call_pieces("record_row_uses", arguments))]

    def _formula_backward(self, step: BackwardStep[Step], names: Mapping[Tensor, str]) -> list[DmlStatement]:
        node = cast(Formula, step.node)
        y = node.results[0]
        operands = [*node.present, y]
        statements = []
        for term, text in zip(step.outgoing, node.gradients, strict=True):
            if term:
                text = text.replace("{dout}", names[y]).replace("{y}", f"{{{len(operands) - 1}}}")
                statements.append(self._add_term(term, self._fill_in(text, operands, node), names, node))
        statements.sort(key=lambda statement: statement.target == names[y])  # the others still read it
        statements[0].comment = self._describe(node)
        return statements
