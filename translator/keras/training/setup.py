"""Joins the compile settings and the layers' own training options into the model's objective."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from nnlib.graph import Graph, Param, ops
from nnlib.training import Loss, Training
from translator.keras.config.network import KerasLayer, Network
from translator.keras.files.era import Era
from translator.keras.training import record_unsupported
from translator.keras.training.context import TrainingContext
from translator.keras.training.logits import find_route
from translator.keras.training.losses import OutputLoss, assign_to_outputs, check_unreduced, read_loss
from translator.keras.training.metrics import left_out_warning, read_metrics
from translator.keras.training.optimizer import read_optimizer
from translator.keras.training.regularizers import LayerSettings, LoweredLayer
from translator.model import heads
from translator.model.core import Objective


def read_objective(
    compiled: Any,
    network: Network,
    layers: Mapping[KerasLayer, LoweredLayer],
    graph: Graph,
    output_names: Mapping[str, str | None],
    copied: Collection[str],
    untrainable: Mapping[str, str],
    context: TrainingContext,
) -> Objective:
    """Return the graphs that training runs, with the training set-up.

    `output_names` gives for each of the source's outputs its name in `graph`, or None if that is cut before it.
    `copied` names the outputs that Keras passes through a layer which only copies them.
    """
    era = context.era
    compiled = compiled if isinstance(compiled, dict) else {}
    settings = LayerSettings(context)
    frozen = set(_frozen_layers(network, not network.trainable, era))
    for layer, lowered in layers.items():
        settings.add(layer, lowered, layer in frozen)
    unsupported = settings.unsupported | dict(untrainable)
    has_weight_penalties = any(settings.factors.values())

    optimizer = None
    if entry := compiled.get("optimizer_config") or compiled.get("optimizer"):
        with record_unsupported(unsupported, "optimizer", "The optimizer"):
            optimizer = read_optimizer(entry, era, unsupported, context.warnings)

    losses: dict[str, OutputLoss] = {}
    if None not in output_names.values():
        _report_added_terms(network, unsupported, context.warnings)
        with record_unsupported(unsupported, "loss", "The loss"):
            unchecked = _read_losses(compiled, graph, output_names, copied, context)
            is_regularized = bool(settings.penalties) or has_weight_penalties
            all_heads = _objective_without_setup(graph, context).heads
            check_unreduced([each.loss for each in unchecked.values()], all_heads, is_regularized)
            losses = unchecked

    is_alone = len(losses) + len(settings.penalties) == 1
    setup = Training(
        optimizer=optimizer,
        losses=[*(_name_loss(each, is_alone) for each in losses.values()), *settings.penalties],
        metrics=read_metrics(compiled, list(output_names), losses, context),
        frozen=settings.frozen,
        l1=settings.factors["l1"],
        l2=settings.factors["l2"],
        penalize_frozen=era.version < (3,) or not has_weight_penalties,
        unsupported=unsupported,
    )
    return replace(_objective_without_setup(graph, context), setup=setup)


def _report_added_terms(network: Network, unsupported: dict[str, str], warnings: list[str]) -> None:
    """Report the layers that `add_loss` and `add_metric` leave in a model."""
    loss_layers = [layer.name for layer in network.leaves() if layer.kind == "AddLoss"]
    if loss_layers:
        unsupported["add_loss"] = f"The term that layer {loss_layers[0]!r} adds to the loss is not implemented"
    metric_names = [str(layer.config.get("metric_name")) for layer in network.leaves() if layer.kind == "AddMetric"]
    if metric_names:
        warnings.append(left_out_warning(metric_names))


def _objective_without_setup(graph: Graph, context: TrainingContext) -> Objective:
    """Return what training runs for the heads that have been added so far."""
    extended = context.heads.build_graph()
    return heads.build_objective(extended, extended, graph.outputs, Training())


def _read_losses(
    compiled: Mapping[str, Any],
    graph: Graph,
    output_names: Mapping[str, str | None],
    copied: Collection[str],
    context: TrainingContext,
) -> dict[str, OutputLoss]:
    """Return the losses, by the source's names of their outputs."""
    entries = assign_to_outputs(compiled.get("loss"), list(output_names))
    weights = assign_to_outputs(compiled.get("loss_weights"), list(output_names))
    output_heads = _objective_without_setup(graph, context).heads
    producers = {node.results[0]: node for node in graph.nodes}
    losses = {}
    for source_name, name in output_names.items():
        if name and entries[source_name] is not None:
            route = find_route(producers, graph.outputs[name], name in copied, context.era)
            weight = 1 if weights[source_name] is None else weights[source_name]
            losses[source_name] = read_loss(entries[source_name], name, output_heads[name], weight, route, context)
    return losses


def _name_loss(output_loss: OutputLoss, is_alone: bool) -> Loss:
    """Give a plug-in's loss, which has a head of its own, the output's name like any other loss."""
    loss = output_loss.loss
    if is_alone or loss.get("of") == output_loss.output:
        return loss
    return loss.changed(name=f"{output_loss.output}_loss")


def training_warnings(objective: Objective, era: Era) -> Iterator[str]:
    """Yield a warning for each way in which Keras's own steps differ from ours."""
    optimizer = objective.setup.optimizer
    if not optimizer:
        return
    if era.javascript:
        yield "Training takes the steps of Keras 2.2, from which those of TensorFlow.js differ a little"
    clips = any("clip" in name for name in optimizer.options)
    if clips and era.tf_keras and era.version < (2, 4):
        yield "Training clips the gradients as the file says, but TensorFlow 2.0 and 2.1 take other steps than that"
    is_plain_sgd = optimizer.kind == "sgd" and not optimizer.get("momentum")
    sparse_step_is_same = is_plain_sgd or (era.tf_keras and optimizer.kind in ("adam", "adagrad"))
    if _trains_embedding(objective) and not era.standalone and (clips or not sparse_step_is_same):
        yield (
            "Training steps an embedding by its whole gradient. On TensorFlow, this optimizer can take each use of a "
            "row apart or skip the unused rows, so Keras's own curve differs a little"
        )


def _trains_embedding(objective: Objective) -> bool:
    for node in objective.training_graph.nodes:
        if isinstance(node.op, ops.Embedding) and node.layer not in objective.setup.frozen:
            table = node.present[1]
            if isinstance(table, Param) and table.learned:
                return True
    return False


def _frozen_layers(network: Network, inside_frozen: bool, era: Era) -> Iterator[KerasLayer]:
    for layer in network.layers:
        if layer.nested:
            # In Keras 3, a nested model's flag only sets those of its layers, which can be set back.
            freezes_all = not layer.trainable and era.version < (3,)
            yield from _frozen_layers(layer.nested, inside_frozen or freezes_all, era)
        elif inside_frozen or not layer.trainable:
            yield layer
