"""Training steps and evaluation through a model's Python script."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nnlib.common.arrays import Array, move_to
from nnlib.data.carried_states import States
from nnlib.engines.python.device import Device
from nnlib.engines.python.passes import TrainingPasses
from nnlib.layers.casts import to_float
from nnlib.training import update
from nnlib.training.criteria import BoundCriterion, compute_criteria
from nnlib.training.data import Dataset
from nnlib.training.plan import Plan
from nnlib.training.run import Run
from nnlib.training.state import State


def train(passes: TrainingPasses, device: Device, run: Run) -> None:
    last_good = run.state = run.state.to_device(device.xp)
    while run.steps_left > 0:
        for batches in run.steps_of_epoch():
            with np.errstate(all="ignore"):  # overflow is reported below, once
                state, measures = _train_step(passes, device, run, batches)
            if not math.isfinite(measures["loss"]):
                run.raise_divergence(last_good, run.state.done + 1)
            last_good = run.state
            changed = [value for name, value in state.params.items() if value is not last_good.params[name]]
            if not device.are_finite(changed):
                run.raise_divergence(last_good, run.state.done + 1)
            run.record_step(state, measures, sum(map(len, batches)))
        validation = _validate(passes, device, run)
        run.end_epochs([run.log_epoch(run.epoch_means(), validation)])


def _validate(passes: TrainingPasses, device: Device, run: Run) -> dict[str, float]:
    if not run.validation:
        return {}
    is_apart = run.plan.manifest.validates_apart
    carried = tuple(map(device.xp.zeros_like, run.state.carried)) if is_apart else run.state.carried
    measures, carried = evaluate(passes, device, run.plan, run.state.params, run.validation, carried)
    if not is_apart:
        run.state = replace(run.state, carried=carried)
    return measures


def evaluate(
    passes: TrainingPasses, device: Device, plan: Plan, params: Mapping[str, Array], data: Dataset, carried: States
) -> tuple[dict[str, float], States]:
    carried = tuple(move_to(state, device.xp) for state in carried)
    size = plan.setup.batch_size
    means: dict[str, float] = {}
    for start in range(0, len(data), size):
        batch = data.batch(slice(start, start + size), device.xp)
        with np.errstate(all="ignore"):
            heads = passes.evaluate(params, forward_arguments(plan, batch, carried))
            carried = _next_states(plan, heads)
            values, _ = compute_criteria(
                plan.validation_losses + plan.metrics, _as_floats(heads), batch.targets, backward=False
            )
        _accumulate(means, _with_total_loss(values, plan.validation_losses), len(batch) / len(data))
    return means | {"loss": means["loss"] + update.regularization_loss(plan, params)}, carried


def _train_step(
    passes: TrainingPasses, device: Device, run: Run, batches: list[Array]
) -> tuple[State, dict[str, float]]:
    """Take one optimizer step on the mean gradient of `batches`. Return the new state, and the losses and metrics."""
    plan = run.plan
    state = run.state
    rng = run.rng()
    params = dict(state.params)
    carried = state.carried
    means: dict[str, float] = {}
    gradients: dict[str, Array] = {}
    for number, rows in enumerate(batches, 1):
        batch = run.data.batch(rows, device.xp)
        heads, tensors = passes.forward(params, forward_arguments(plan, batch, carried), rng)
        carried = _next_states(plan, heads)
        values, dheads = compute_criteria(plan.losses + plan.metrics, _as_floats(heads), batch.targets, backward=True)
        _accumulate(means, _with_total_loss(values, plan.losses), 1 / len(batches))
        for name, gradient in passes.backward(params, tensors, dheads).items():
            gradients[name] = gradients[name] + gradient if name in gradients else gradient
        passes.update_statistics(params, tensors, state.step * plan.setup.iter_size + number)
        params |= {name: state.params[name] for name in plan.frozen}
        del heads, tensors
    if len(batches) > 1:
        gradients = {name: gradient / len(batches) for name, gradient in gradients.items()}
    means["loss"] += update.regularization_loss(plan, params)
    return update.apply_gradients(plan, replace(state, params=params, carried=carried), gradients), means


def _as_floats(heads: Mapping[str, Array]) -> dict[str, Array]:
    return {name: to_float(head) for name, head in heads.items()}


def forward_arguments(plan: Plan, batch: Dataset, carried: States) -> list[Array]:
    return [*batch.inputs, *carried, *(batch.targets[name] for name in plan.fitting.targets)]


def _next_states(plan: Plan, heads: Mapping[str, Array]) -> States:
    return tuple(heads[state.output].copy() for state in plan.manifest.states.values())


def _with_total_loss(values: dict[str, float], losses: list[BoundCriterion]) -> dict[str, float]:
    total = sum(term.weight * values[term.name] for term in losses)
    return {"loss": total} | {name: value for name, value in values.items() if name != "loss"}


def _accumulate(means: dict[str, float], values: Mapping[str, float], share: float) -> None:
    for name, value in values.items():
        means[name] = means.get(name, 0) + value * share
