"""From the gradients of one step to the next parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nnlib.common.arrays import Array, namespace
from nnlib.training.choices import Optimizer
from nnlib.training.optimizer_step import Decay, decayed, stepped
from nnlib.training.optimizers import RULES
from nnlib.training.plan import Plan
from nnlib.training.state import State


def _squares(x: Array) -> Array:
    """Not yet a float, for which the host would wait on a GPU."""
    return (x * x).sum(dtype="float64")


def penalty(plan: Plan, params: Mapping[str, Array]) -> float:
    """Return what the regularisers add to the loss."""
    l1 = sum(t.l1 * abs(params[name]).sum(dtype="float64") for name, t in plan.treatments.items() if t.l1)
    return float(l1 + sum(t.l2 * _squares(params[name]) for name, t in plan.treatments.items() if t.l2))


def _share_within(limit: float, squares: Any) -> Array:
    return (limit / namespace(squares).maximum(squares**0.5, limit)).astype("float32")


def _clipped(gradients: dict[str, Array], optimizer: Optimizer) -> dict[str, Array]:
    if limit := optimizer.get("clip_norm"):
        gradients = {name: g * _share_within(limit, _squares(g)) for name, g in gradients.items()}
    if gradients and (limit := optimizer.get("global_clip_norm")):
        factor = _share_within(limit, sum(map(_squares, gradients.values())))
        gradients = {name: g * factor for name, g in gradients.items()}
    if limit := optimizer.get("clip_value"):
        gradients = {name: namespace(g).clip(g, -limit, limit) for name, g in gradients.items()}
    return gradients


def applied(plan: Plan, state: State, gradients: Mapping[str, Array]) -> State:
    """Add the regularisers' gradients, clip, add Caffe's decay, and let the optimizer step."""
    setup, optimizer = plan.setup, plan.optimizer
    params, slots, rate = dict(state.params), dict(state.slots), optimizer.rate_at(state.step)
    trained = {name: treatment for name, treatment in plan.treatments.items() if treatment.rate}
    gradients = {n: gradients[n] if n in gradients else namespace(params[n]).zeros_like(params[n]) for n in trained}
    regularizers = {name: Decay(2 * treatment.l2, treatment.l1) for name, treatment in trained.items()}
    if any(map(optimizer.get, ("clip_norm", "global_clip_norm", "clip_value"))):
        gradients = _clipped({n: decayed(g, params[n], regularizers[n]) for n, g in gradients.items()}, optimizer)
        regularizers = dict.fromkeys(trained, Decay())
    options, shrinkage = optimizer.own_options, optimizer.get("weight_decay") or 0
    for name, treatment in trained.items():
        w, own_rate, added = params[name], rate * treatment.rate, setup.decay * treatment.decay
        decay = Decay(
            regularizers[name].by_value + (0 if setup.decay_by_sign else added),
            regularizers[name].by_sign + (added if setup.decay_by_sign else 0),
            shrinkage * treatment.decay * own_rate,
        )
        before = slots.get(name) or (namespace(w).zeros((), w.dtype),) * RULES[optimizer.kind].slots
        params[name], slots[name] = stepped(
            w, gradients[name], before, optimizer.kind, own_rate, state.step + 1, decay, options
        )
    return replace(state, params=params, slots=slots)
