"""Turns one step's gradients into the next parameters: regularisers, clipping, decay, the rule and constraints."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nnlib.common.arrays import Array, namespace
from nnlib.training.choices import Optimizer
from nnlib.training.optimizer_step import Decay, add_weight_decay, update_param
from nnlib.training.optimizers import RULES
from nnlib.training.plan import Plan
from nnlib.training.sparse_step import RowGradients, differs_from_dense, update_table
from nnlib.training.state import State


def _sum_of_squares(x: Array) -> Array:
    """Return it as an array: for a float, the host would have to wait on a GPU."""
    return (x * x).sum(dtype="float64")


def regularization_loss(plan: Plan, params: Mapping[str, Array]) -> float:
    """Return what the L1 and L2 regularisers add to the loss."""
    entries = plan.param_settings.items()
    l1 = sum(settings.l1 * abs(params[name]).sum(dtype="float64") for name, settings in entries if settings.l1)
    l2 = sum(settings.l2 * _sum_of_squares(params[name]) for name, settings in entries if settings.l2)
    return float(l1 + l2)


def _clip_factor(max_norm: float, squared_norm: Any) -> Array:
    return (max_norm / namespace(squared_norm).maximum(squared_norm**0.5, max_norm)).astype("float32")


def _clip_gradients(gradients: dict[str, Array], optimizer: Optimizer) -> dict[str, Array]:
    if max_norm := optimizer.get("clip_norm"):
        gradients = {name: g * _clip_factor(max_norm, _sum_of_squares(g)) for name, g in gradients.items()}
    max_global_norm = optimizer.get("global_clip_norm")
    if max_global_norm and gradients:
        factor = _clip_factor(max_global_norm, sum(map(_sum_of_squares, gradients.values())))
        gradients = {name: g * factor for name, g in gradients.items()}
    if limit := optimizer.get("clip_value"):
        gradients = {name: namespace(g).clip(g, -limit, limit) for name, g in gradients.items()}
    return gradients


def apply_gradients(
    plan: Plan, state: State, gradients: Mapping[str, Array], uses: Mapping[str, RowGradients]
) -> State:
    """Add the regularisers' gradients, clip, add Caffe's weight decay, let the optimizer step, and constrain.

    `uses` has the gradients of the tables that take a sparse step.
    """
    optimizer = plan.optimizer
    params = dict(state.params)
    slots = dict(state.slots)
    trained = plan.trained_params
    gradients = {
        name: gradients[name] if name in gradients else namespace(params[name]).zeros_like(params[name])
        for name in trained
    }
    # Unless they must be clipped first, the regularisers are left to the update, which adds them in the same pass.
    regularizers = {name: Decay(l2=2 * settings.l2, l1=settings.l1) for name, settings in trained.items()}
    if optimizer.clips:
        gradients = {name: add_weight_decay(g, params[name], regularizers[name]) for name, g in gradients.items()}
        gradients = _clip_gradients(gradients | {name: each.values for name, each in uses.items()}, optimizer)
        uses = {name: each.with_values(gradients[name]) for name, each in uses.items()}
        gradients |= {name: each.sum_into(params[name]) for name, each in uses.items()}
        regularizers = dict.fromkeys(trained, Decay())

    base_rate = optimizer.rate_at(state.step) * state.rate_scale
    options = optimizer.own_options
    decoupled_decay = optimizer.get("weight_decay") or 0
    step = state.step + 1
    for name, settings in trained.items():
        w = params[name]
        rate = base_rate * settings.rate_factor
        l2, l1, _ = regularizers[name]
        if plan.setup.decay_by_sign:
            l1 += plan.setup.decay * settings.decay_factor
        else:
            l2 += plan.setup.decay * settings.decay_factor
        decay = Decay(l2, l1, decoupled_decay * settings.decay_factor * rate)
        old_slots = slots.get(name) or (namespace(w).zeros((), w.dtype),) * RULES[optimizer.kind].slots
        if name in uses and differs_from_dense(plan.sparse_steps[name], optimizer):
            mode = plan.sparse_steps[name]
            params[name], slots[name] = update_table(w, uses[name], old_slots, mode, optimizer, rate, step, decay)
        else:
            g = gradients[name]
            params[name], slots[name] = update_param(w, g, old_slots, optimizer.kind, rate, step, decay, options)
    for name, constraint in plan.constraints.items():
        params[name] = constraint.function(params[name], **constraint.own_options)
    return replace(state, params=params, slots=slots)
