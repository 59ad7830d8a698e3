"""The optimizers' update rules.

Each takes a gradient `g`, its state `slots`, the learning rate and the step counted from 1. It returns what to subtract
from the parameter, and the new slots. The slots start as zeros.
"""

from collections.abc import Callable
from dataclasses import dataclass

from nnlib.common.arrays import Array, namespace

Slots = tuple[Array, ...]
Update = tuple[Array, Slots]


def _sqrt_with_epsilon(squares: Array, epsilon: float, epsilon_inside: bool) -> Array:
    return (squares + epsilon) ** 0.5 if epsilon_inside else squares**0.5 + epsilon


def sgd(g: Array, slots: Slots, rate: float, step: int, *, momentum: float = 0.0, nesterov: bool = False) -> Update:
    """Gradient descent with momentum. The learning rate is inside the velocity, which matters under a schedule."""
    if not momentum:
        return rate * g, slots
    velocity = momentum * slots[0] + rate * g
    change = momentum * velocity + rate * g if nesterov else velocity
    return change, (velocity,)


def adagrad(
    g: Array,
    slots: Slots,
    rate: float,
    step: int,
    *,
    initial_accumulator: float = 0.1,
    epsilon: float = 1e-7,
    epsilon_inside: bool = True,
) -> Update:
    squares = slots[0] + g * g
    return rate * g / _sqrt_with_epsilon(squares + initial_accumulator, epsilon, epsilon_inside), (squares,)


def rmsprop(
    g: Array,
    slots: Slots,
    rate: float,
    step: int,
    *,
    rho: float = 0.9,
    momentum: float = 0.0,
    centered: bool = False,
    epsilon: float = 1e-7,
    epsilon_inside: bool = True,
) -> Update:
    squares, mean, velocity = slots
    squares = rho * squares + (1 - rho) * g * g
    mean = rho * mean + (1 - rho) * g if centered else mean
    change = rate * g / _sqrt_with_epsilon(squares - mean * mean, epsilon, epsilon_inside) + momentum * velocity
    return change, (squares, mean, change if momentum else velocity)


def adadelta(g: Array, slots: Slots, rate: float, step: int, *, rho: float = 0.95, epsilon: float = 1e-7) -> Update:
    squares = rho * slots[0] + (1 - rho) * g * g
    change = g * ((slots[1] + epsilon) / (squares + epsilon)) ** 0.5
    return rate * change, (squares, rho * slots[1] + (1 - rho) * change * change)


def adam(
    g: Array,
    slots: Slots,
    rate: float,
    step: int,
    *,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    epsilon: float = 1e-7,
    amsgrad: bool = False,
) -> Update:
    mean, squares, largest = slots
    mean = beta_1 * mean + (1 - beta_1) * g
    squares = beta_2 * squares + (1 - beta_2) * g * g
    largest = namespace(g).maximum(largest, squares) if amsgrad else largest
    rate *= (1 - beta_2**step) ** 0.5 / (1 - beta_1**step)
    return rate * mean / ((largest if amsgrad else squares) ** 0.5 + epsilon), (mean, squares, largest)


@dataclass(frozen=True)
class UpdateRule:
    function: Callable[..., Update]
    slots: int
    learning_rate: float
    """The default."""


RULES = {
    "sgd": UpdateRule(sgd, 1, 0.01),
    "adagrad": UpdateRule(adagrad, 1, 0.001),
    "rmsprop": UpdateRule(rmsprop, 3, 0.001),
    "adadelta": UpdateRule(adadelta, 2, 0.001),
    "adam": UpdateRule(adam, 3, 0.001),
}
