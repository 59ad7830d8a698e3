"""Updates one parameter under any rule of `nnlib.training.optimizers`. The CPU and GPU have fused kernels for this."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import tunable
from nnlib.training.optimizers import RULES, Gradient, Slots, nadam_factors

FUSED_RULES = tuple(kind for kind in RULES if kind != "ftrl")
"""Those that each engine has a kernel for. FTRL needs a general power."""


class Decay(NamedTuple):
    """The weight decay of one step. The kernels take the fields in this order."""

    l2: float = 0.0
    """The factor with which w joins the gradient."""
    l1: float = 0.0
    """The factor with which sign(w) joins the gradient."""
    decoupled: float = 0.0
    """The share of w that is subtracted apart from the update rule, as in AdamW."""


def add_weight_decay(g: Array, w: Array, decay: Decay) -> Array:
    if decay.l1:
        g = g + decay.l1 * namespace(w).sign(w)
    if decay.l2:
        g = g + decay.l2 * w
    return g


def fused_kernel_arguments(
    kind: str, rate: float, step: int, options: Mapping[str, Any]
) -> tuple[float, list[float], list[bool]]:
    """Return the step's learning rate, the options in the kernel's order, and whether the rule updates each slot."""
    given = {**(RULES[kind].function.__kwdefaults__ or {}), **options}
    match kind:
        case "sgd":
            return rate, [given["momentum"], given["nesterov"]], [bool(given["momentum"])]
        case "adagrad":
            return rate, [given["initial_accumulator"], given["epsilon"], given["epsilon_inside"]], [True]
        case "rmsprop":
            rho, momentum, centered = given["rho"], given["momentum"], given["centered"]
            numbers = [rho, 1 - rho, momentum, centered, given["epsilon"], given["epsilon_inside"]]
            return rate, numbers, [True, centered, bool(momentum)]
        case "adadelta":
            return rate, [given["rho"], 1 - given["rho"], given["epsilon"]], [True, True]
    beta_1, beta_2 = given["beta_1"], given["beta_2"]
    averaging = [beta_1, 1 - beta_1, beta_2, 1 - beta_2]
    match kind:
        case "lion":
            return rate, averaging, [True]
        case "adamax":
            return rate / (1 - beta_1**step), [*averaging, given["epsilon"]], [True, True]
        case "nadam":
            factors = nadam_factors(step, beta_1, given["schedule_decay"])
            return rate, [*averaging, given["epsilon"], *factors, 1 / (1 - beta_2**step)], [True, True]
    bias_correction = (1 - beta_2**step) ** 0.5 / (1 - beta_1**step)
    return rate * bias_correction, [*averaging, given["epsilon"], given["amsgrad"]], [True, True, given["amsgrad"]]


@tunable
def update_param(
    w: Array, g: Array, slots: Slots, kind: str, rate: float, step: int, decay: Decay, options: Mapping[str, Any]
) -> tuple[Array, Slots]:
    """Return the new parameter and the rule's new state."""
    shrunk = w - w * decay.decoupled if decay.decoupled else w
    change, slots = RULES[kind].function(Gradient(add_weight_decay(g, w, decay), shrunk), slots, rate, step, **options)
    return namespace(w).asarray(shrunk - change), slots
