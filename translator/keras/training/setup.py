"""Putting the compile settings and the layers' own together."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from nnlib.graph import ops
from nnlib.graph.core import Graph, Param
from nnlib.training.choices import Loss
from nnlib.training.setup import Training
from translator.keras.config.network import KerasLayer, Network
from translator.keras.files.era import Era
from translator.keras.training import logits, losses, metrics, noting, optimizer
from translator.keras.training.context import TrainingContext
from translator.keras.training.losses import Judged
from translator.keras.training.regularizers import LayerSettings, Lowered
from translator.model import heads
from translator.model.core import Objective


def objective(
    compiled: Any,
    network: Network,
    layers: Mapping[KerasLayer, Lowered],
    graph: Graph,
    ends: Mapping[str, str | None],
    copied: Collection[str],
    untrainable: Mapping[str, str],
    context: TrainingContext,
) -> Objective:
    """`ends` gives for each of the source's outputs its name in `graph`, or None if that is cut before it.

    `copied` names the outputs that Keras passes through a layer which only copies them.
    """
    era, settings = context.era, LayerSettings(context)
    frozen = set(_frozen(network, not network.trainable, era))
    for layer, lowered in layers.items():
        settings.add(layer, lowered, layer in frozen)
    compiled, unsupported = compiled if isinstance(compiled, dict) else {}, settings.unsupported | dict(untrainable)
    rule, judged = None, {}
    if entry := compiled.get("optimizer_config") or compiled.get("optimizer"):
        with noting(unsupported, "optimizer", "The optimizer"):
            rule = optimizer.read(entry, era, unsupported, context.warnings)
    if None not in ends.values():
        if added := [layer.name for layer in network.leaves() if layer.kind == "AddLoss"]:
            unsupported["add_loss"] = f"The term that layer {added[0]!r} adds to the loss is not implemented"
        if added := [str(x.config.get("metric_name")) for x in network.leaves() if x.kind == "AddMetric"]:
            context.warnings.append(metrics.not_computed(added))
        with noting(unsupported, "loss", "The loss"):
            read = _read_losses(compiled, graph, ends, copied, context)
            is_regularized = bool(settings.penalties) or any(settings.factors.values())
            losses.check_unreduced([x.loss for x in read.values()], _judging(graph, context).heads, is_regularized)
            judged = read
    is_alone = len(judged) + len(settings.penalties) == 1
    setup = Training(
        optimizer=rule,
        losses=[*(_named(each, is_alone) for each in judged.values()), *settings.penalties],
        metrics=metrics.read(compiled, list(ends), judged, context),
        frozen=settings.frozen,
        l1=settings.factors["l1"],
        l2=settings.factors["l2"],
        penalize_frozen=era.version < (3,) or not any(settings.factors.values()),
        unsupported=unsupported,
    )
    return replace(_judging(graph, context), setup=setup)


def _judging(graph: Graph, context: TrainingContext) -> Objective:
    """Return what training runs for the heads so far, without a set-up."""
    extended = context.heads.graph()
    return heads.objective(extended, extended, graph.outputs, Training())


def _read_losses(
    compiled: Mapping[str, Any],
    graph: Graph,
    ends: Mapping[str, str | None],
    copied: Collection[str],
    context: TrainingContext,
) -> dict[str, Judged]:
    entries, weights = (losses.per_output(compiled.get(key), list(ends)) for key in ("loss", "loss_weights"))
    output_heads, judged = _judging(graph, context).heads, {}
    makers = {node.results[0]: node for node in graph.nodes}
    for end, name in ends.items():
        if name and entries[end] is not None:
            route = logits.route(makers, graph.outputs[name], name in copied, context.era)
            weight = 1 if weights[end] is None else weights[end]
            judged[end] = losses.read(entries[end], name, output_heads[name], weight, route, context)
    return judged


def _named(judged: Judged, is_alone: bool) -> Loss:
    """A plug-in's loss judges a head of its own, but is reported under the output's name like any other."""
    is_usual = is_alone or judged.loss.get("of") == judged.output
    return judged.loss if is_usual else judged.loss.changed(name=f"{judged.output}_loss")


def doubts(trained: Objective, era: Era) -> Iterator[str]:
    if not (rule := trained.setup.optimizer):
        return
    clips = any("clip" in name for name in rule.options)
    if clips and era.tf_keras and era.version < (2, 4):
        yield "Training clips the gradients as the file says, but TensorFlow 2.0 and 2.1 take other steps than that"
    tables = [node for node in trained.training_graph.nodes if isinstance(node.op, ops.Embedding)]
    layers = [n.layer for n in tables if isinstance(table := n.present[1], Param) and table.learned]
    alike = (rule.kind == "sgd" and not rule.get("momentum")) or (era.tf_keras and rule.kind in ("adam", "adagrad"))
    if set(layers) - set(trained.setup.frozen) and not era.standalone and (clips or not alike):
        yield (
            "Training steps an embedding by its whole gradient. On TensorFlow, this optimizer can take each use of a "
            "row apart or skip the unused rows, so Keras's own curve differs a little"
        )


def _frozen(network: Network, inside_frozen: bool, era: Era) -> Iterator[KerasLayer]:
    """In Keras 3, a nested model's flag only sets those of its layers, which can be set back."""
    for layer in network.layers:
        if layer.nested:
            yield from _frozen(layer.nested, inside_frozen or (not layer.trainable and era.version < (3,)), era)
        elif inside_frozen or not layer.trainable:
            yield layer
