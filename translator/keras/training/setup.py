"""Joins the compile settings and the layers' own training options into the model's objective."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from nnlib.graph import Graph, Param, ops
from nnlib.training import Loss, Training
from translator.common.errors import TranslationError
from translator.keras.config.network import KerasLayer, Network
from translator.keras.files.era import Era
from translator.keras.training import record_unsupported
from translator.keras.training.added_terms import AddedTerms, read_added_losses, read_added_metrics
from translator.keras.training.context import TrainingContext
from translator.keras.training.logits import find_route
from translator.keras.training.losses import (
    OutputLoss,
    assign_to_outputs,
    check_added_shapes,
    check_unreduced,
    read_loss,
)
from translator.keras.training.metrics import read_metrics
from translator.keras.training.optimizer import find_optimizer_entry, read_optimizer, read_sparse_step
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
    given: Training,
    terms: AddedTerms,
    context: TrainingContext,
) -> Objective:
    """Return the graphs that training runs, with the training set-up.

    `output_names` gives for each of the source's outputs its name in `graph`, or None if that is cut before it.
    `copied` names the outputs that Keras passes through a layer which only copies them.
    `given` has what lowering has found of the set-up: the masks, and what cannot be honoured.
    """
    era = context.era
    compiled = compiled if isinstance(compiled, dict) else {}
    context.heads.include(terms.nodes)
    settings = LayerSettings(context)
    frozen = set(find_frozen_layers(network, not network.trainable, era))
    for layer, lowered in layers.items():
        settings.add(layer, lowered, layer in frozen)
    unsupported = settings.unsupported | dict(given.unsupported)
    has_weight_penalties = any(settings.factors.values())
    is_regularized = bool(settings.penalties) or has_weight_penalties

    optimizer = None
    entry = find_optimizer_entry(compiled)
    sparse_step = read_sparse_step(entry, era)
    if entry:
        with record_unsupported(unsupported, "optimizer", "The optimizer"):
            optimizer = read_optimizer(entry, era, unsupported, context.warnings)

    losses: dict[str, OutputLoss] = {}
    is_cut = None in output_names.values()
    added_losses = [] if is_cut else read_added_losses(terms, context)
    added_metrics = [] if is_cut else read_added_metrics(terms, context)
    if not is_cut:
        with record_unsupported(unsupported, "loss", "The loss"):
            unchecked = _read_losses(compiled, graph, output_names, copied, context)
            all_heads = _objective_without_setup(graph, context).heads
            check_unreduced([each.loss for each in unchecked.values()], all_heads, is_regularized)
            losses = unchecked
            if entry and not losses and era.standalone and not era.javascript:
                raise TranslationError(
                    f"the model was compiled without one, so it came from add_loss, whose terms {era.label} does "
                    "not save. Rebuild the model in tf.keras, or give what the term computed"
                )
        if added_losses and era.version < (3,):
            all_losses = [*(each.loss for each in losses.values()), *added_losses]
            try:
                check_added_shapes(all_losses, _objective_without_setup(graph, context).heads, is_regularized)
            except TranslationError as error:
                unsupported["add_loss"] = f"A term from add_loss: {error}"
                added_losses = []  # so that ignoring them trains without them

    is_alone = len(losses) + len(settings.penalties) + len(added_losses) == 1
    has_loss = losses or added_losses
    setup = Training(
        optimizer=optimizer,
        losses=[*(_name_loss(each, is_alone) for each in losses.values()), *settings.penalties, *added_losses],
        metrics=read_metrics(compiled if has_loss else {}, list(output_names), losses, added_metrics, context),
        masks=given.masks,
        mean_over=_find_mean_divisor(era, bool(losses), bool(given.masks)),
        frozen=settings.frozen,
        l1=settings.factors["l1"],
        l2=settings.factors["l2"],
        penalize_frozen=era.version < (3,) or not has_weight_penalties,
        constraints=settings.constraints,
        sparse_steps=dict.fromkeys(_list_tables(context.heads.build_graph()), sparse_step) if sparse_step else {},
        unsupported=unsupported,
    )
    return replace(_objective_without_setup(graph, context), setup=setup)


def _find_mean_divisor(era: Era, has_losses: bool, has_masks: bool) -> str:
    """Return which terms a loss's mean counts, as `Training.mean_over` names them."""
    if era.standalone and era.version < (2, 3):
        return "nonzero" if has_losses else "unmasked"
    return "all" if has_masks and era.version < (2, 11) else "unmasked"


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
    losses = {}
    for source_name, name in output_names.items():
        if name and entries[source_name] is not None:
            route = find_route(graph.makers, graph.outputs[name], name in copied, context.era)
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
    if optimizer.clips and era.tf_keras and era.version < (2, 4):
        yield "Training clips the gradients as the file says, but TensorFlow 2.0 and 2.1 take other steps than that"
    if optimizer.kind == "nadam" and era.tf_keras and optimizer.get("schedule_decay") == 1:
        yield (
            "Training takes Nadam's steps as tf.keras does with run_eagerly. Without that, tf.keras advances the "
            "momentum's schedule for each weight instead of each step, so its first steps differ"
        )


def _list_tables(graph: Graph) -> list[str]:
    tables = (node.present[1] for node in graph.nodes if isinstance(node.op, ops.Embedding))
    return [table.name for table in tables if isinstance(table, Param) and table.learned]


def find_frozen_layers(network: Network, inside_frozen: bool, era: Era) -> Iterator[KerasLayer]:
    for layer in network.layers:
        if layer.nested:
            # In Keras 3, a nested model's flag only sets those of its layers, which can be set back.
            freezes_all = not layer.trainable and era.version < (3,)
            yield from find_frozen_layers(layer.nested, inside_frozen or freezes_all, era)
        elif inside_frozen or not layer.trainable:
            yield layer
