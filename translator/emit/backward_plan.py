"""Planning the backward pass: which gradients it computes, in which order, and which it accumulates."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from nnlib.graph import Graph, Node, Param, Tensor, ops


class Computes(Protocol):
    """A node, or a call of a block."""

    @property
    def present(self) -> Sequence[Tensor]: ...

    @property
    def results(self) -> Sequence[Tensor]: ...


StepT = TypeVar("StepT", bound=Computes, covariant=True)


@dataclass(frozen=True)
class Contribution:
    """One term of a tensor's gradient. The first is assigned, and the later ones are added to it."""

    tensor: Tensor
    is_first: bool


def contribute_to(tensor: Tensor, reached: set[Tensor]) -> Contribution:
    """Return the next term of a tensor's gradient, and add the tensor to those `reached`."""
    is_first = tensor not in reached
    reached.add(tensor)
    return Contribution(tensor, is_first)


@dataclass(frozen=True)
class BackwardStep(Generic[StepT]):
    node: StepT
    incoming: list[Tensor | None]
    """The node's results, with None for those that no gradient reaches."""
    outgoing: list[Contribution | None]
    """One entry per differentiable operand of the op, with None where it is absent or needs no gradient."""
    params: Sequence[Param] = ()
    """Those whose gradients it adds to."""


@dataclass(frozen=True)
class BackwardPlan(Generic[StepT]):
    seeds: list[Contribution]
    """Where each output's incoming gradient goes."""
    steps: list[BackwardStep[StepT]]
    reached: set[Tensor]
    """The tensors that get a gradient."""

    @property
    def contributions(self) -> list[Contribution]:
        return [*self.seeds, *(term for step in self.steps for term in step.outgoing if term)]

    def find_early_exits(self) -> set[StepT]:
        """Return the nodes after which backward may stop, when earlier layers are frozen.

        They come after 1, 2, 4, 8 and so on of the steps with parameters. So a script has few, and a pass takes less
        than twice the steps that it needs. None comes where a shared parameter has only a part of its gradient.
        One more comes after the last, if an augmentation is still to follow: its gradient is slow, and of no use then.
        """
        steps = [step for step in self.steps if step.params]
        last_step_of = {param: number for number, step in enumerate(steps, 1) for param in step.params}
        exits = set()
        next_exit = 1
        for number, step in enumerate(steps[:-1], 1):
            next_exit = max(next_exit, *(last_step_of[param] for param in step.params))
            if number == next_exit:
                exits.add(step.node)
                next_exit *= 2
        rest = itertools.takewhile(lambda step: not step.params, reversed(self.steps))
        if steps and any(_augments(step.node) for step in rest):
            exits.add(steps[-1].node)
        return exits


def _augments(step: object) -> bool:
    """Whether a node is an augmentation, or the call of a block has one."""
    return any(
        isinstance(node, Node) and isinstance(node.op, ops.Augmentation) for node in getattr(step, "nodes", [step])
    )


def plan_backward(graph: Graph) -> BackwardPlan[Node]:
    """Walk the graph in reverse, from its outputs to its inputs and learned parameters."""
    requires_grad: set[Tensor | None] = {*graph.inputs.values(), *(param for param in graph.params if param.learned)}
    for node in graph.nodes:
        if node.passes_gradients and requires_grad.intersection(node.differentiable):
            requires_grad.update(node.results)
    reached: set[Tensor] = set()
    seeds = [contribute_to(tensor, reached) for tensor in graph.outputs.values()]
    steps = []
    for node in reversed(graph.nodes):
        incoming = [y if y in reached and y in requires_grad else None for y in node.results]
        if any(incoming):
            outgoing = [contribute_to(x, reached) if x and x in requires_grad else None for x in node.differentiable]
            params = [term.tensor for term in outgoing if term and isinstance(term.tensor, Param)]
            steps.append(BackwardStep(node, incoming, outgoing, params))
    return BackwardPlan(seeds, steps, reached)
