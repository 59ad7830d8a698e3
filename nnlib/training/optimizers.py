"""The optimizers' update rules.

Each takes a gradient `g`, its state `slots`, the learning rate and the step counted from 1. It returns what to subtract
from the parameter, and the new slots. The slots start as zeros.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnlib.common.arrays import Array, namespace

Slots = tuple[Array, ...]
Update = tuple[Array, Slots]


@dataclass(frozen=True)
class Gradient:
    """A parameter's gradient. For an embedding, the last two may be summed over the uses of each row."""

    value: Array
    param: Array
    summed_squares: Array | None = None
    summed_magnitudes: Array | None = None

    @property
    def squares(self) -> Array:
        return self.value * self.value if self.summed_squares is None else self.summed_squares

    @property
    def magnitudes(self) -> Array:
        return abs(self.value) if self.summed_magnitudes is None else self.summed_magnitudes


def _sqrt_with_epsilon(squares: Array, epsilon: float, epsilon_inside: bool) -> Array:
    return (squares + epsilon) ** 0.5 if epsilon_inside else squares**0.5 + epsilon


def sgd(g: Gradient, slots: Slots, rate: float, step: int, *, momentum: float = 0.0, nesterov: bool = False) -> Update:
    """Gradient descent with momentum. The learning rate is inside the velocity, which matters under a schedule."""
    if not momentum:
        return rate * g.value, slots
    velocity = momentum * slots[0] + rate * g.value
    change = momentum * velocity + rate * g.value if nesterov else velocity
    return change, (velocity,)


def adagrad(
    g: Gradient,
    slots: Slots,
    rate: float,
    step: int,
    *,
    initial_accumulator: float = 0.1,
    epsilon: float = 1e-7,
    epsilon_inside: bool = True,
) -> Update:
    squares = slots[0] + g.squares
    return rate * g.value / _sqrt_with_epsilon(squares + initial_accumulator, epsilon, epsilon_inside), (squares,)


def rmsprop(
    g: Gradient,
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
    squares = rho * squares + (1 - rho) * g.squares
    mean = rho * mean + (1 - rho) * g.value if centered else mean
    change = rate * g.value / _sqrt_with_epsilon(squares - mean * mean, epsilon, epsilon_inside) + momentum * velocity
    return change, (squares, mean, change if momentum else velocity)


def adadelta(g: Gradient, slots: Slots, rate: float, step: int, *, rho: float = 0.95, epsilon: float = 1e-7) -> Update:
    squares = rho * slots[0] + (1 - rho) * g.squares
    ratio = (slots[1] + epsilon) / (squares + epsilon)
    return rate * g.value * ratio**0.5, (squares, rho * slots[1] + (1 - rho) * g.squares * ratio)


def adam(
    g: Gradient,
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
    mean = beta_1 * mean + (1 - beta_1) * g.value
    squares = beta_2 * squares + (1 - beta_2) * g.squares
    largest = namespace(mean).maximum(largest, squares) if amsgrad else largest
    rate *= (1 - beta_2**step) ** 0.5 / (1 - beta_1**step)
    return rate * mean / ((largest if amsgrad else squares) ** 0.5 + epsilon), (mean, squares, largest)


def adamax(
    g: Gradient,
    slots: Slots,
    rate: float,
    step: int,
    *,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    epsilon: float = 1e-7,
) -> Update:
    mean = beta_1 * slots[0] + (1 - beta_1) * g.value
    norm = namespace(mean).maximum(beta_2 * slots[1], g.magnitudes)
    return rate / (1 - beta_1**step) * mean / (norm + epsilon), (mean, norm)


@functools.lru_cache(1)  # every parameter of a step asks
def nadam_factors(step: int, beta_1: float, schedule_decay: float) -> tuple[float, float]:
    """Return the factors on the mean gradient and on this step's own, from the schedule of the momentum."""

    def momentum_at(steps: Array | int) -> Array:
        return beta_1 * (1 - 0.5 * np.power(0.96, steps * schedule_decay))

    negligible_from = math.ceil(40 / (1 - beta_1))
    product = momentum_at(np.arange(1, min(step, negligible_from) + 1)).prod()
    following = momentum_at(step + 1)
    return float(following / (1 - product * following)), float((1 - momentum_at(step)) / (1 - product))


def nadam(
    g: Gradient,
    slots: Slots,
    rate: float,
    step: int,
    *,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    epsilon: float = 1e-7,
    schedule_decay: float = 1.0,
) -> Update:
    """Adam with Nesterov's momentum, which rises from half of `beta_1` as 0.96 ** (step * schedule_decay) falls."""
    mean = beta_1 * slots[0] + (1 - beta_1) * g.value
    squares = beta_2 * slots[1] + (1 - beta_2) * g.squares
    on_mean, on_gradient = nadam_factors(step, beta_1, schedule_decay)
    root = (squares / (1 - beta_2**step)) ** 0.5
    return rate * (on_mean * mean + on_gradient * g.value) / (root + epsilon), (mean, squares)


def lion(g: Gradient, slots: Slots, rate: float, step: int, *, beta_1: float = 0.9, beta_2: float = 0.99) -> Update:
    direction = namespace(g.value).sign(beta_1 * slots[0] + (1 - beta_1) * g.value)
    return rate * direction, (beta_2 * slots[0] + (1 - beta_2) * g.value,)


def ftrl(
    g: Gradient,
    slots: Slots,
    rate: float,
    step: int,
    *,
    power: float = -0.5,
    initial_accumulator: float = 0.1,
    l1: float = 0.0,
    l2: float = 0.0,
    l2_shrinkage: float = 0.0,
    beta: float = 0.0,
) -> Update:
    """Follow the regularised leader. The new parameter comes from the slots alone."""
    squares = slots[0] + g.squares
    before, after = ((each + initial_accumulator) ** -power for each in (slots[0], squares))
    linear = slots[1] + g.value + (2 * l2_shrinkage - (after - before) / rate) * g.param
    quadratic = (after + beta) / rate + 2 * l2
    return g.param - (namespace(linear).clip(linear, -l1, l1) - linear) / quadratic, (squares, linear)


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
    "adamax": UpdateRule(adamax, 2, 0.001),
    "nadam": UpdateRule(nadam, 2, 0.001),
    "lion": UpdateRule(lion, 1, 0.001),
    "ftrl": UpdateRule(ftrl, 2, 0.001),
}
