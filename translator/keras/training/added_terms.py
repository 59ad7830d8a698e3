"""Carries the tensors that a model or its layers pass to `add_loss` and `add_metric` into the training set-up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nnlib.graph import Graph, Node, Tensor, UniqueNames, pruned
from nnlib.training import Loss, Metric
from translator.keras.training.context import TrainingContext
from translator.keras.training.metrics import left_out_warning
from translator.model.core import Model


@dataclass
class AddedTerms:
    losses: list[tuple[str, Tensor]] = field(default_factory=list)
    metrics: list[tuple[str, Tensor | None]] = field(default_factory=list)
    """None is one that cannot be computed."""
    nodes: list[Node] = field(default_factory=list)
    """Among them are those that make the terms, which the model's own graph lacks."""

    def attach(self, graph: Graph) -> Graph:
        """Return the model's graph with the terms as further outputs."""
        names = UniqueNames(*graph.outputs)
        terms = {names.take(name): term for name, term in [*self.losses, *self.metrics] if term}
        return pruned(graph.inputs, graph.outputs | terms, self.nodes) if terms else graph

    def detach(self, graph: Graph, outputs: dict[str, Tensor]) -> Graph:
        """Return the graph with only the model's `outputs` again, and keep the terms' nodes."""
        self.nodes = graph.nodes
        return pruned(graph.inputs, outputs, graph.nodes)


def refuse_added_functions(model: Model, owners: Sequence[str]) -> None:
    """Stop training if these models or built-in layers were given a function by `add_loss`, which no config holds."""
    if not owners or not model.objective:
        return
    reason = f"The function that {owners[0]!r:.80} was given by add_loss is not implemented"
    setup = model.objective.setup
    model.objective = replace(
        model.objective, setup=replace(setup, unsupported={"add_loss": reason, **setup.unsupported})
    )


def read_added_losses(terms: AddedTerms, context: TrainingContext) -> list[Loss]:
    """Every Keras differentiates the sum of a term's cells. Keras 3 also reports that sum, and tf.keras their mean."""
    losses = []
    for name, term in terms.losses:
        reduction = "none" if term.rank and context.era.version < (3,) else None
        losses.append(Loss("penalty", of=context.heads.add(name, term), linear=1, reduction=reduction))
    return losses


def read_added_metrics(terms: AddedTerms, context: TrainingContext) -> list[Metric]:
    metrics = []
    left_out = []
    times_named = Counter(name for name, _ in terms.metrics)
    for name, term in terms.metrics:
        if term and times_named[name] == 1:
            metrics.append(Metric("mean", of=context.heads.add_without_gradient(f"{name}_metric", term), name=name))
        else:
            left_out.append(name)
    if left_out:
        context.warnings.append(left_out_warning(left_out))
    return metrics
