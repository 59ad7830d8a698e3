"""Learning-rate schedules. Each returns a factor on the base rate, for a step counted from 0."""

import bisect
import math
from collections.abc import Callable, Sequence


def _periods(step: int, every: float, staircase: bool) -> float:
    return step // every if staircase else step / every


def constant(step: int) -> float:
    return 1.0


def exponential(step: int, *, gamma: float, every: float = 1, staircase: bool = False) -> float:
    """Multiply by `gamma` in the course of `every` steps, or with `staircase` at their end."""
    return gamma ** _periods(step, every, staircase)


def inverse(step: int, *, gamma: float, power: float = 1, every: float = 1, staircase: bool = False) -> float:
    return (1 + gamma * _periods(step, every, staircase)) ** -power


def piecewise(step: int, *, starts: Sequence[int], factors: Sequence[float]) -> float:
    """Begin with factors[0], and take factors[i + 1] from the step starts[i] on."""
    return factors[bisect.bisect_right(starts, step)]


def polynomial(step: int, *, steps: float, power: float = 1, end: float = 0, cycle: bool = False) -> float:
    """Fall to `end` in `steps`. With `cycle`, the horizon then moves on by as many steps again."""
    horizon = steps * max(math.ceil(step / steps), 1) if cycle else steps
    return end + (1 - end) * max(1 - step / horizon, 0) ** power


def cosine(step: int, *, steps: float, end: float = 0, warmup_steps: float = 0, warmup_start: float = 0) -> float:
    """Rise in a line from `warmup_start` to 1, then fall to `end` in `steps` more."""
    if step < warmup_steps:
        return warmup_start + (1 - warmup_start) * step / warmup_steps
    return end + (1 - end) * (1 + math.cos(math.pi * min((step - warmup_steps) / steps, 1))) / 2


def logistic(step: int, *, gamma: float, middle: float) -> float:
    """Return 1 / (1 + exp(-gamma * (step - middle)))."""
    return (1 + math.tanh(gamma * (step - middle) / 2)) / 2


SCHEDULES: dict[str, Callable[..., float]] = {
    "constant": constant,
    "exponential": exponential,
    "inverse": inverse,
    "piecewise": piecewise,
    "polynomial": polynomial,
    "cosine": cosine,
    "logistic": logistic,
}
