"""One parameter's step under any rule of `nnlib.training.optimizers`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import tunable
from nnlib.training.optimizers import RULES, Slots


class Decay(NamedTuple):
    by_value: float = 0.0
    by_sign: float = 0.0
    shrinkage: float = 0.0
    """The share of the parameter that is taken off apart from the rule. The others join the gradient."""


def decayed(g: Array, w: Array, decay: Decay) -> Array:
    g = g + decay.by_sign * namespace(w).sign(w) if decay.by_sign else g
    return g + decay.by_value * w if decay.by_value else g


def in_one_pass(kind: str, rate: float, step: int, options: Mapping[str, Any]) -> tuple[float, list[float], list[bool]]:
    """Return for a tuned kernel the step's rate, the options in its order, and which slots the rule moves."""
    o = {**(RULES[kind].function.__kwdefaults__ or {}), **options}
    match kind:
        case "sgd":
            return rate, [o["momentum"], o["nesterov"]], [bool(o["momentum"])]
        case "adagrad":
            return rate, [o["initial_accumulator"], o["epsilon"], o["epsilon_inside"]], [True]
        case "rmsprop":
            numbers = [o["rho"], 1 - o["rho"], o["momentum"], o["centered"], o["epsilon"], o["epsilon_inside"]]
            return rate, numbers, [True, o["centered"], bool(o["momentum"])]
        case "adadelta":
            return rate, [o["rho"], 1 - o["rho"], o["epsilon"]], [True, True]
    numbers = [o["beta_1"], 1 - o["beta_1"], o["beta_2"], 1 - o["beta_2"], o["epsilon"], o["amsgrad"]]
    return rate * ((1 - o["beta_2"] ** step) ** 0.5 / (1 - o["beta_1"] ** step)), numbers, [True, True, o["amsgrad"]]


@tunable
def stepped(
    w: Array, g: Array, slots: Slots, kind: str, rate: float, step: int, decay: Decay, options: Mapping[str, Any]
) -> tuple[Array, Slots]:
    """Return the new parameter and the rule's new state."""
    change, slots = RULES[kind].function(decayed(g, w, decay), slots, rate, step, **options)
    return namespace(w).asarray((w - w * decay.shrinkage if decay.shrinkage else w) - change), slots
