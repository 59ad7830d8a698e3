"""The rules of `nnlib.training.optimizers`, each in one pass over a parameter, its gradient and its state.

A rule takes the gradient, three slots, the rate and its options in `o`, and returns the change and the new slots.
"""

from typing import TypeAlias

from nnlib.engines.cpu.kernels.language import Floats, Function, given, helper, kernel
from nnlib.engines.cpu.kernels.vectors import WIDTH, Vector, if_less, larger, load, root, splat, store

Update: TypeAlias = tuple[Vector, Vector, Vector, Vector]


@helper
def _root(squares: Vector, epsilon: float, inside: float) -> Vector:
    return root(squares + splat(epsilon)) if inside else root(squares) + splat(epsilon)


@helper
def _sgd(g: Vector, velocity: Vector, second: Vector, third: Vector, rate: Vector, o: Floats) -> Update:
    momentum, nesterov = splat(o[0]), o[1]
    velocity = momentum * velocity + rate * g
    return momentum * velocity + rate * g if nesterov else velocity, velocity, second, third


@helper
def _adagrad(g: Vector, squares: Vector, second: Vector, third: Vector, rate: Vector, o: Floats) -> Update:
    initial, epsilon, inside = splat(o[0]), o[1], o[2]
    squares += g * g
    return rate * g / _root(squares + initial, epsilon, inside), squares, second, third


@helper
def _rmsprop(g: Vector, squares: Vector, mean: Vector, velocity: Vector, rate: Vector, o: Floats) -> Update:
    rho, rest, momentum, centered, epsilon, inside = splat(o[0]), splat(o[1]), splat(o[2]), o[3], o[4], o[5]
    squares = rho * squares + rest * g * g
    mean = rho * mean + rest * g if centered else mean
    change = rate * g / _root(squares - mean * mean, epsilon, inside) + momentum * velocity
    return change, squares, mean, change


@helper
def _adadelta(g: Vector, squares: Vector, changes: Vector, third: Vector, rate: Vector, o: Floats) -> Update:
    rho, rest, epsilon = splat(o[0]), splat(o[1]), splat(o[2])
    squares = rho * squares + rest * g * g
    change = g * root((changes + epsilon) / (squares + epsilon))
    return rate * change, squares, rho * changes + rest * change * change, third


@helper
def _adam(g: Vector, mean: Vector, squares: Vector, largest: Vector, rate: Vector, o: Floats) -> Update:
    beta_1, rest_1, beta_2, rest_2, epsilon, amsgrad = splat(o[0]), splat(o[1]), splat(o[2]), splat(o[3]), o[4], o[5]
    mean, squares = beta_1 * mean + rest_1 * g, beta_2 * squares + rest_2 * g * g
    largest = larger(largest, squares) if amsgrad else squares
    return rate * mean / (root(largest) + splat(epsilon)), mean, squares, largest


@helper
def _slot(slot: Floats, i: int, left: int) -> Vector:
    return load(slot + i, left) if given(slot) else splat(0)


@helper
def _keep(slot: Floats, i: int, value: Vector, left: int) -> None:
    if given(slot):
        store(slot + i, value, left)


def _stepping(name: str, rule: Function) -> None:
    def step(
        task: int, worker: int, w: Floats, g: Floats, first: Floats, second: Floats, third: Floats,
        new_w: Floats, new_first: Floats, new_second: Floats, new_third: Floats,
        rate: float, by_value: float, by_sign: float, shrinkage: float, options: Floats, size: int, per_task: int,
    ) -> None:  # fmt: skip
        zero = splat(0)
        for i in range(task * per_task, min(size, (task + 1) * per_task), WIDTH):
            left = size - i
            value, gradient = load(w + i, left), load(g + i, left)
            if by_sign:
                gradient += if_less(zero, value, splat(by_sign), if_less(value, zero, splat(-by_sign), value))
            if by_value:
                gradient += splat(by_value) * value
            if shrinkage:
                value -= value * splat(shrinkage)
            old = _slot(first, i, left), _slot(second, i, left), _slot(third, i, left)
            change, one, two, three = rule(gradient, old[0], old[1], old[2], splat(rate), options)
            store(new_w + i, value - change, left)
            _keep(new_first, i, one, left)
            _keep(new_second, i, two, left)
            _keep(new_third, i, three, left)

    kernel(step, name)


for _rule in _sgd, _adagrad, _rmsprop, _adadelta, _adam:
    _stepping(_rule.__name__.lstrip("_"), _rule)
