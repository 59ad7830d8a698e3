"""From the gradients of one step to the next parameters."""

from collections.abc import Mapping
from dataclasses import replace

from nnlib.arrays import Array, namespace
from nnlib.training.choices import Optimizer
from nnlib.training.optimizers import RULES
from nnlib.training.plan import Plan
from nnlib.training.state import State


def _squares(x: Array) -> float:
    return float((x * x).sum(dtype="float64"))


def penalty(plan: Plan, params: Mapping[str, Array]) -> float:
    """Return what the regularisers add to the loss."""
    l1 = sum(t.l1 * float(abs(params[name]).sum(dtype="float64")) for name, t in plan.treatments.items() if t.l1)
    return l1 + sum(t.l2 * _squares(params[name]) for name, t in plan.treatments.items() if t.l2)


def _clipped(gradients: dict[str, Array], optimizer: Optimizer) -> dict[str, Array]:
    if limit := optimizer.get("clip_norm"):
        gradients = {name: g * (limit / max(_squares(g) ** 0.5, limit)) for name, g in gradients.items()}
    if limit := optimizer.get("global_clip_norm"):
        factor = limit / max(sum(map(_squares, gradients.values())) ** 0.5, limit)
        gradients = {name: g * factor for name, g in gradients.items()}
    if limit := optimizer.get("clip_value"):
        gradients = {name: namespace(g).clip(g, -limit, limit) for name, g in gradients.items()}
    return gradients


def applied(plan: Plan, state: State, gradients: Mapping[str, Array]) -> State:
    """Add the regularisers' gradients, clip, add Caffe's decay, and let the optimizer step."""
    setup, optimizer = plan.setup, plan.optimizer
    params, slots, rate = dict(state.params), dict(state.slots), optimizer.rate_at(state.step)
    regularized = {}
    for name, treatment in ((name, treatment) for name, treatment in plan.treatments.items() if treatment.rate):
        w = params[name]
        g = gradients[name] if name in gradients else namespace(w).zeros_like(w)
        g = g + treatment.l1 * namespace(w).sign(w) if treatment.l1 else g
        regularized[name] = g + 2 * treatment.l2 * w if treatment.l2 else g
    rule, options, shrinkage = RULES[optimizer.kind], optimizer.own_options, optimizer.get("weight_decay") or 0
    for name, g in _clipped(regularized, optimizer).items():
        w, treatment, xp = params[name], plan.treatments[name], namespace(g)
        if setup.decay * treatment.decay:
            g = g + setup.decay * treatment.decay * (xp.sign(w) if setup.decay_by_sign else w)
        if shrinkage * treatment.decay:
            w = w - w * (shrinkage * treatment.decay * rate * treatment.rate)
        before = slots.get(name) or (xp.zeros((), w.dtype),) * rule.slots
        change, slots[name] = rule.function(g, before, rate * treatment.rate, state.step + 1, **options)
        params[name] = xp.asarray(w - change)
    return replace(state, params=params, slots=slots)
