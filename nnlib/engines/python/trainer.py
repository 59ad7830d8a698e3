"""Training steps and evaluation through a model's Python script."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nnlib.common.arrays import Array, move_to
from nnlib.data.carried_states import States
from nnlib.engines.python.device import Device
from nnlib.engines.python.passes import TrainingPasses
from nnlib.layers.casts import to_float
from nnlib.layers.indices import TableLookup
from nnlib.training import update
from nnlib.training.data import Samples
from nnlib.training.feed import Feed
from nnlib.training.measures import Measures, add_measures, finish_measures, measure_batch
from nnlib.training.plan import Plan
from nnlib.training.run import Run
from nnlib.training.sparse_step import find_uses, recording_lookups
from nnlib.training.state import State


def train(passes: TrainingPasses, device: Device, run: Run) -> None:
    last_good = run.state = run.state.to_device(device.xp)
    validate = functools.partial(evaluate, passes, device, run.plan)
    run.test_first(validate)
    while not run.is_finished:
        for batches in run.steps_of_epoch():
            with np.errstate(all="ignore"):  # overflow is reported below, once
                state, measures = _train_step(passes, device, run, batches)
            if not math.isfinite(measures["loss"]):
                run.raise_divergence(last_good, run.state.done + 1)
            last_good = run.state
            changed = [value for name, value in state.params.items() if value is not last_good.params[name]]
            if not device.are_finite(changed):
                run.raise_divergence(last_good, run.state.done + 1)
            run.record_steps(state, measures, sum(map(len, batches)))
        run.end_epoch(run.validate(validate))
        if run.callbacks.functions:  # which may have set parameters or states
            run.state = run.state.to_device(device.xp)


def evaluate(
    passes: TrainingPasses, device: Device, plan: Plan, params: Mapping[str, Array], data: Feed, carried: States
) -> tuple[dict[str, float], States]:
    carried = tuple(move_to(state, device.xp) for state in carried)
    criteria = plan.validation_losses + plan.metrics
    sums: Measures = {}
    seen = 0
    with data.read_for_evaluation() as batches:
        for samples in batches:
            batch = samples.to_device(device.xp)
            with np.errstate(all="ignore"):
                heads = passes.evaluate(params, forward_arguments(plan, batch, carried))
                carried = _next_states(plan, heads)
                measures, _ = measure_batch(criteria, _as_floats(heads), batch.targets, batch.weights, backward=False)
            sums = add_measures(sums, measures, len(batch))
            seen += len(batch)
    means = finish_measures(plan.metrics, sums, seen)
    return means | {"loss": means["loss"] + update.regularization_loss(plan, params)}, carried


def _train_step(passes: TrainingPasses, device: Device, run: Run, batches: list[Samples]) -> tuple[State, Measures]:
    """Take one optimizer step on the mean gradient of `batches`. Return the new state, and the losses and metrics."""
    plan = run.plan
    state = run.state
    rng = run.rng()
    params = dict(state.params)
    carried = state.carried
    criteria = plan.losses + plan.metrics
    means: Measures = {}
    gradients: dict[str, Array] = {}
    lookups: list[TableLookup] = []
    for number, samples in enumerate(batches, 1):
        batch = samples.to_device(device.xp)
        heads, tensors = passes.forward(params, forward_arguments(plan, batch, carried), rng)
        carried = _next_states(plan, heads)
        measures, dheads = measure_batch(criteria, _as_floats(heads), batch.targets, batch.weights, backward=True)
        means = add_measures(means, measures, 1 / len(batches))
        with recording_lookups(lookups if plan.sparse_steps else None):
            for name, gradient in passes.backward(params, tensors, dheads).items():
                gradients[name] = gradients[name] + gradient if name in gradients else gradient
        passes.update_statistics(params, tensors, state.step * plan.setup.iter_size + number)
        params |= {name: state.params[name] for name in plan.frozen}
        del heads, tensors
    if len(batches) > 1:
        gradients = {name: gradient / len(batches) for name, gradient in gradients.items()}
    means["loss"] += update.regularization_loss(plan, params)
    all_uses = {name: find_uses(lookups, params[name], gradients.get(name), len(batches)) for name in plan.sparse_steps}
    uses = {name: terms for name, terms in all_uses.items() if terms}
    return update.apply_gradients(plan, replace(state, params=params, carried=carried), gradients, uses), means


def _as_floats(heads: Mapping[str, Array]) -> dict[str, Array]:
    return {name: to_float(head) for name, head in heads.items()}


def forward_arguments(plan: Plan, batch: Samples, carried: States) -> list[Array]:
    return [*batch.inputs, *carried, *(batch.targets[name] for name in plan.fitting.targets)]


def _next_states(plan: Plan, heads: Mapping[str, Array]) -> States:
    return tuple(heads[state.output].copy() for state in plan.manifest.states.values())
