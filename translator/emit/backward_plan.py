"""The reverse walk: which gradients the backward pass computes, in which order, and which it adds up."""

from dataclasses import dataclass

from nnlib.graph import Graph, Node, Param, Tensor


@dataclass(frozen=True)
class Share:
    """One contribution to a tensor's gradient. All but the first are added to what is there."""

    tensor: Tensor
    first: bool


@dataclass(frozen=True)
class Step:
    node: Node
    incoming: list[Tensor | None]
    """The node's results, with None for those that no gradient reaches."""
    outgoing: list[Share | None]
    """One entry per differentiable operand of the op, with None where it is absent or wants no gradient."""

    @property
    def params(self) -> list[Param]:
        return [share.tensor for share in self.outgoing if share and isinstance(share.tensor, Param)]


@dataclass(frozen=True)
class Walk:
    seeds: list[Share]
    """Where each output's incoming gradient goes."""
    steps: list[Step]
    reached: set[Tensor]

    @property
    def shares(self) -> list[Share]:
        return [*self.seeds, *(share for step in self.steps for share in step.outgoing if share)]

    @property
    def exits(self) -> set[Node]:
        """After which steps a pass that needs only the last layers' gradients may ask whether it has them.

        They come after 1, 2, 4, 8 and so on of the steps with parameters. So a script has few, and a pass takes less
        than twice the steps that it needs. None comes where a shared parameter has only a part of its gradient.
        """
        learning = [(step.node, step.params) for step in self.steps if step.params]
        last_share = {param: count for count, (_, params) in enumerate(learning, 1) for param in params}
        exits, due = set(), 1
        for count, (node, params) in enumerate(learning[:-1], 1):
            due = max(due, *(last_share[param] for param in params))
            if count == due:
                exits.add(node)
                due *= 2
        return exits


def walk(graph: Graph) -> Walk:
    wanted: set[Tensor | None] = {*graph.inputs.values(), *(param for param in graph.params if param.learned)}
    for node in graph.nodes:
        if node.passes_gradients and wanted.intersection(node.differentiable):
            wanted.update(node.results)
    reached: set[Tensor] = set()

    def share(tensor: Tensor) -> Share:
        first = tensor not in reached
        reached.add(tensor)
        return Share(tensor, first)

    seeds = [share(tensor) for tensor in graph.outputs.values()]
    steps = []
    for node in reversed(graph.nodes):
        incoming = [result if result in reached and result in wanted else None for result in node.results]
        if any(incoming):
            outgoing = [share(t) if t and t in wanted else None for t in node.differentiable]
            steps.append(Step(node, incoming, outgoing))
    return Walk(seeds, steps, reached)
