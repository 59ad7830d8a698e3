"""The rules of `nnlib.training.optimizers`, each in one pass over a parameter, its gradient and its state.

A rule takes the gradient, three slots, the rate and its options in `options`, and returns the change and the new slots.
"""

from typing import TypeAlias

from nnlib.engines.cpu.kernels.language import Floats, Function, inline, is_not_null, kernel
from nnlib.engines.cpu.kernels.vectors import WIDTH, Vector, if_less, load, maximum, splat, sqrt, store

Update: TypeAlias = tuple[Vector, Vector, Vector, Vector]


@inline
def _sqrt_with_epsilon(squares: Vector, epsilon: float, inside: float) -> Vector:
    return sqrt(squares + splat(epsilon)) if inside else sqrt(squares) + splat(epsilon)


@inline
def _sgd(g: Vector, velocity: Vector, second: Vector, third: Vector, rate: Vector, options: Floats) -> Update:
    momentum, nesterov = splat(options[0]), options[1]
    velocity = momentum * velocity + rate * g
    return momentum * velocity + rate * g if nesterov else velocity, velocity, second, third


@inline
def _adagrad(g: Vector, squares: Vector, second: Vector, third: Vector, rate: Vector, options: Floats) -> Update:
    initial, epsilon, inside = splat(options[0]), options[1], options[2]
    squares += g * g
    return rate * g / _sqrt_with_epsilon(squares + initial, epsilon, inside), squares, second, third


@inline
def _rmsprop(g: Vector, squares: Vector, mean: Vector, velocity: Vector, rate: Vector, options: Floats) -> Update:
    rho, rest, momentum, centered, epsilon, inside = (
        splat(options[0]),
        splat(options[1]),
        splat(options[2]),
        options[3],
        options[4],
        options[5],
    )
    squares = rho * squares + rest * g * g
    mean = rho * mean + rest * g if centered else mean
    change = rate * g / _sqrt_with_epsilon(squares - mean * mean, epsilon, inside) + momentum * velocity
    return change, squares, mean, change


@inline
def _adadelta(g: Vector, squares: Vector, changes: Vector, third: Vector, rate: Vector, options: Floats) -> Update:
    rho, rest, epsilon = splat(options[0]), splat(options[1]), splat(options[2])
    squares = rho * squares + rest * g * g
    change = g * sqrt((changes + epsilon) / (squares + epsilon))
    return rate * change, squares, rho * changes + rest * change * change, third


@inline
def _adam(g: Vector, mean: Vector, squares: Vector, largest: Vector, rate: Vector, options: Floats) -> Update:
    beta_1, rest_1, beta_2, rest_2, epsilon, amsgrad = (
        splat(options[0]),
        splat(options[1]),
        splat(options[2]),
        splat(options[3]),
        options[4],
        options[5],
    )
    mean, squares = beta_1 * mean + rest_1 * g, beta_2 * squares + rest_2 * g * g
    largest = maximum(largest, squares) if amsgrad else squares
    return rate * mean / (sqrt(largest) + splat(epsilon)), mean, squares, largest


@inline
def _sign(x: Vector) -> Vector:
    return if_less(splat(0), x, splat(1), if_less(x, splat(0), splat(-1), x))


@inline
def _adamax(g: Vector, mean: Vector, norm: Vector, third: Vector, rate: Vector, options: Floats) -> Update:
    beta_1, rest_1, beta_2, epsilon = splat(options[0]), splat(options[1]), splat(options[2]), splat(options[4])
    mean, norm = beta_1 * mean + rest_1 * g, maximum(beta_2 * norm, g * _sign(g))
    return rate * mean / (norm + epsilon), mean, norm, third


@inline
def _nadam(g: Vector, mean: Vector, squares: Vector, third: Vector, rate: Vector, options: Floats) -> Update:
    beta_1, rest_1, beta_2, rest_2 = splat(options[0]), splat(options[1]), splat(options[2]), splat(options[3])
    epsilon, on_mean, on_g, on_squares = splat(options[4]), splat(options[5]), splat(options[6]), splat(options[7])
    mean, squares = beta_1 * mean + rest_1 * g, beta_2 * squares + rest_2 * g * g
    return rate * (on_mean * mean + on_g * g) / (sqrt(on_squares * squares) + epsilon), mean, squares, third


@inline
def _lion(g: Vector, mean: Vector, second: Vector, third: Vector, rate: Vector, options: Floats) -> Update:
    beta_1, rest_1, beta_2, rest_2 = splat(options[0]), splat(options[1]), splat(options[2]), splat(options[3])
    return rate * _sign(beta_1 * mean + rest_1 * g), beta_2 * mean + rest_2 * g, second, third


@inline
def _load_slot(slot: Floats, i: int, remaining: int) -> Vector:
    return load(slot + i, remaining) if is_not_null(slot) else splat(0)


@inline
def _store_slot(slot: Floats, i: int, value: Vector, remaining: int) -> None:
    if is_not_null(slot):
        store(slot + i, value, remaining)


def _define_step_kernel(name: str, rule: Function) -> None:
    def step(
        task: int, worker: int, w: Floats, g: Floats, first: Floats, second: Floats, third: Floats,
        new_w: Floats, new_first: Floats, new_second: Floats, new_third: Floats,
        rate: float, by_value: float, by_sign: float, shrinkage: float, options: Floats, size: int, per_task: int,
    ) -> None:  # fmt: skip
        for i in range(task * per_task, min(size, (task + 1) * per_task), WIDTH):
            remaining = size - i
            value, gradient = load(w + i, remaining), load(g + i, remaining)
            if by_sign:
                gradient += splat(by_sign) * _sign(value)
            if by_value:
                gradient += splat(by_value) * value
            if shrinkage:
                value -= value * splat(shrinkage)
            old = _load_slot(first, i, remaining), _load_slot(second, i, remaining), _load_slot(third, i, remaining)
            change, one, two, three = rule(gradient, old[0], old[1], old[2], splat(rate), options)
            store(new_w + i, value - change, remaining)
            _store_slot(new_first, i, one, remaining)
            _store_slot(new_second, i, two, remaining)
            _store_slot(new_third, i, three, remaining)

    kernel(step, name)


for _rule in _sgd, _adagrad, _rmsprop, _adadelta, _adam, _adamax, _nadam, _lion:
    _define_step_kernel(_rule.__name__.lstrip("_"), _rule)
