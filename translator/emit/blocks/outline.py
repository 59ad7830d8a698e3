"""Grouping a graph's nodes into calls by their scopes, and the calls of one structure into blocks."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from nnlib.graph import Graph, Node, Param, Scope, Tensor
from translator.emit.backward_plan import BackwardPlan, BackwardStep, contribute_to, plan_backward

Step: TypeAlias = "Node | BlockCall"
NodeKey: TypeAlias = Callable[[Node], Hashable]
"""Gives equal values for nodes that one statement can spell. Their wiring is compared apart from this."""


@dataclass(eq=False)
class BlockCall:
    """The nodes of one scope, or those of a whole graph."""

    scope: Scope | None
    steps: list[Step]
    present: list[Tensor]
    """What it reads from outside, but for parameters. For a whole graph, the inputs."""
    results: list[Tensor]
    """What is read outside of it. For a whole graph, the outputs."""
    block: "Block" = field(init=False)
    gradient_results: list[Tensor] = field(default_factory=list)
    """The results that get a gradient from outside."""
    gradient_operands: list[Tensor] = field(default_factory=list)
    """The operands that it gives a gradient for."""
    node_steps: dict[Node, BackwardStep[Node]] = field(default_factory=dict, repr=False)
    """The backward pass of its whole graph."""

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return [node for step in self.steps for node in nodes_of(step)]

    @functools.cached_property
    def plan(self) -> BackwardPlan[Step]:
        """Its own backward pass. A parameter's term `is_first` if it is so in the whole graph."""
        reached: set[Tensor] = set()
        seeds = [contribute_to(tensor, reached) for tensor in self.gradient_results]
        steps: list[BackwardStep[Step]] = []
        for step in reversed(self.steps):
            if isinstance(step, BlockCall) and step.gradient_results:
                params = [param for inner in step.plan.steps for param in inner.params]
                terms = [contribute_to(x, reached) for x in step.gradient_operands]
                steps.append(BackwardStep(step, [*step.gradient_results], [*terms], params))
            elif isinstance(step, Node) and (own := self.node_steps.get(step)):
                outgoing = [
                    contribute_to(term.tensor, reached) if term and not isinstance(term.tensor, Param) else term
                    for term in own.outgoing
                ]
                steps.append(BackwardStep(step, own.incoming, outgoing, own.params))
        return BackwardPlan(seeds, steps, reached)


@dataclass(eq=False)
class Block:
    """Calls that one function can serve. Several blocks have one `kind` if its calls differ in structure."""

    kind: str
    calls: list[BlockCall]

    @property
    def columns(self) -> list[tuple[Step, ...]]:
        """For each statement of the function, the step that it is in each call."""
        return list(zip(*(call.steps for call in self.calls), strict=True))


@dataclass(frozen=True)
class Outline:
    blocks: list[Block]
    """Each comes before those that call it."""
    graphs: list[Block]
    """For each graph, a block whose one call is that graph."""


def nodes_of(step: Step) -> list[Node]:
    return step.nodes if isinstance(step, BlockCall) else [step]


def outline(
    graphs: Sequence[Graph], key: NodeKey, backward: bool = False, keep: Callable[[Block], bool] = lambda block: True
) -> Outline:
    """Group the nodes of graphs that share their functions. The steps of a block that fails `keep` go to its callers.

    With `backward`, the calls of a block also agree in their gradients, and have a `plan`.
    """
    blocks: dict[Hashable, Block] = {}
    tops = [Block("", [_Grouper(graph, key, backward, blocks).group_graph()]) for graph in graphs]
    kept: dict[Block, None] = {}
    for block in [*blocks.values(), *tops]:
        for call in block.calls:
            call.block = block
            call.steps = [inner for step in call.steps for inner in _steps_to_state(step, kept)]
        if block.calls[0].scope and keep(block):
            kept[block] = None
    return Outline(list(kept), tops)


def _steps_to_state(step: Step, kept: dict[Block, None]) -> list[Step]:
    return step.steps if isinstance(step, BlockCall) and step.block not in kept else [step]


class _Grouper:
    def __init__(self, graph: Graph, key: NodeKey, backward: bool, blocks: dict[Hashable, Block]) -> None:
        self._graph = graph
        self._key = key
        self._blocks = blocks
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._node_steps = {step.node: step for step in plan_backward(graph).steps} if backward else {}
        self._last_reads: dict[Tensor, int] = {}
        self._last_terms: dict[Tensor, int] = {}
        for position, node in enumerate(graph.nodes):
            self._last_reads |= dict.fromkeys(node.present, position)
            self._last_terms |= dict.fromkeys(self._gradient_operands(node), position)
        for positions in self._last_reads, self._last_terms:
            positions |= dict.fromkeys(graph.outputs.values(), len(graph.nodes))

    def group_graph(self) -> BlockCall:
        outputs = list(self._graph.outputs.values())
        steps = list(self._group(self._graph.nodes, 0))
        return BlockCall(None, steps, list(self._graph.inputs.values()), outputs, outputs, node_steps=self._node_steps)

    def _group(self, nodes: list[Node], depth: int) -> Iterator[Step]:
        for scopes, run in itertools.groupby(nodes, lambda node: node.scopes[depth : depth + 1]):
            if scopes:
                yield self._make_call(scopes[0], list(run), depth)
            else:
                yield from run

    def _make_call(self, scope: Scope, nodes: list[Node], depth: int) -> BlockCall:
        steps = list(self._group(nodes, depth + 1))
        end = self._positions[nodes[-1]]
        made = dict.fromkeys(y for step in steps for y in step.results)
        read = dict.fromkeys(x for step in steps for x in step.present if x not in made and not isinstance(x, Param))
        results = [y for y in made if self._last_reads.get(y, 0) > end]
        call = BlockCall(scope, steps, list(read), results, node_steps=self._node_steps)

        with_gradient = {y for step in steps for y in self._gradient_results(step)}
        with_term = {x for step in steps for x in self._gradient_operands(step)}
        call.gradient_results = [y for y in results if y in with_gradient and self._last_terms[y] > end]
        call.gradient_operands = [x for x in read if x in with_term]

        call.block = self._blocks.setdefault(self._structure_of(call), Block(scope.kind, []))
        call.block.calls.append(call)
        return call

    def _gradient_results(self, step: Step) -> Sequence[Tensor | None]:
        if isinstance(step, BlockCall):
            return step.gradient_results
        return self._node_steps[step].incoming if step in self._node_steps else []

    def _gradient_operands(self, step: Step) -> list[Tensor]:
        if isinstance(step, BlockCall):
            return step.gradient_operands
        return [term.tensor for term in self._node_steps[step].outgoing if term] if step in self._node_steps else []

    def _structure_of(self, call: BlockCall) -> Hashable:
        numbers: dict[Tensor | None, int] = {None: 0}

        def number(tensors: Sequence[Tensor | None]) -> Hashable:
            return tuple((numbers.setdefault(x, len(numbers)), isinstance(x, Param)) for x in tensors)

        def describe(step: Step) -> Hashable:
            what = step.block if isinstance(step, BlockCall) else self._key(step)
            operands = step.present if isinstance(step, BlockCall) else step.operands
            wiring = operands, step.results, self._gradient_results(step), self._gradient_operands(step)
            return what, *map(number, wiring)

        assert call.scope
        return call.scope.kind, *map(describe, call.steps), number(call.results), number(call.gradient_results)
