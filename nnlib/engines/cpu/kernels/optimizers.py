"""The rules of `nnlib.training.optimizers`, each in one pass over a parameter, its gradient and its state.

A rule takes the gradient and its size, three slots, the rate and its options in `options`, and returns the change and
the new slots. The size is the gradient's square, or for Adamax its magnitude.
"""

from typing import TypeAlias

from nnlib.engines.cpu.kernels.language import Floats, Function, Ints, inline, is_not_null, kernel
from nnlib.engines.cpu.kernels.vectors import (
    WIDTH,
    Vector,
    if_less,
    load,
    maximum,
    splat,
    sqrt,
    store,
    to_float32,
    to_float64,
)

Update: TypeAlias = tuple[Vector, Vector, Vector, Vector]


@inline
def _sqrt_with_epsilon(squares: Vector, epsilon: float, inside: float) -> Vector:
    return sqrt(squares + splat(epsilon)) if inside else sqrt(squares) + splat(epsilon)


@inline
def _sgd(
    g: Vector, size: Vector, velocity: Vector, second: Vector, third: Vector, rate: Vector, options: Floats
) -> Update:
    momentum = splat(options[0])
    nesterov = options[1]
    velocity = momentum * velocity + rate * g
    return momentum * velocity + rate * g if nesterov else velocity, velocity, second, third


@inline
def _adagrad(
    g: Vector, size: Vector, squares: Vector, second: Vector, third: Vector, rate: Vector, options: Floats
) -> Update:
    initial = splat(options[0])
    epsilon = options[1]
    inside = options[2]
    squares += size
    return rate * g / _sqrt_with_epsilon(squares + initial, epsilon, inside), squares, second, third


@inline
def _rmsprop(
    g: Vector, size: Vector, squares: Vector, mean: Vector, velocity: Vector, rate: Vector, options: Floats
) -> Update:
    rho = splat(options[0])
    rest = splat(options[1])
    momentum = splat(options[2])
    centered = options[3]
    epsilon = options[4]
    inside = options[5]
    squares = rho * squares + rest * size
    mean = rho * mean + rest * g if centered else mean
    change = rate * g / _sqrt_with_epsilon(squares - mean * mean, epsilon, inside) + momentum * velocity
    return change, squares, mean, change


@inline
def _adadelta(
    g: Vector, size: Vector, squares: Vector, changes: Vector, third: Vector, rate: Vector, options: Floats
) -> Update:
    rho = splat(options[0])
    rest = splat(options[1])
    epsilon = splat(options[2])
    squares = rho * squares + rest * size
    ratio = (changes + epsilon) / (squares + epsilon)
    return rate * g * sqrt(ratio), squares, rho * changes + rest * size * ratio, third


@inline
def _adam(
    g: Vector, size: Vector, mean: Vector, squares: Vector, largest: Vector, rate: Vector, options: Floats
) -> Update:
    beta_1 = splat(options[0])
    rest_1 = splat(options[1])
    beta_2 = splat(options[2])
    rest_2 = splat(options[3])
    epsilon = options[4]
    amsgrad = options[5]
    mean = beta_1 * mean + rest_1 * g
    squares = beta_2 * squares + rest_2 * size
    largest = maximum(largest, squares) if amsgrad else squares
    return rate * mean / (sqrt(largest) + splat(epsilon)), mean, squares, largest


@inline
def _sign(x: Vector) -> Vector:
    return if_less(splat(0), x, splat(1), if_less(x, splat(0), splat(-1), x))


@inline
def _adamax(
    g: Vector, size: Vector, mean: Vector, norm: Vector, third: Vector, rate: Vector, options: Floats
) -> Update:
    beta_1 = splat(options[0])
    rest_1 = splat(options[1])
    beta_2 = splat(options[2])
    epsilon = splat(options[4])
    mean = beta_1 * mean + rest_1 * g
    norm = maximum(beta_2 * norm, size)
    return rate * mean / (norm + epsilon), mean, norm, third


@inline
def _nadam(
    g: Vector, size: Vector, mean: Vector, squares: Vector, third: Vector, rate: Vector, options: Floats
) -> Update:
    beta_1 = splat(options[0])
    rest_1 = splat(options[1])
    beta_2 = splat(options[2])
    rest_2 = splat(options[3])
    epsilon = splat(options[4])
    on_mean = splat(options[5])
    on_g = splat(options[6])
    on_squares = splat(options[7])
    mean = beta_1 * mean + rest_1 * g
    squares = beta_2 * squares + rest_2 * size
    return rate * (on_mean * mean + on_g * g) / (sqrt(on_squares * squares) + epsilon), mean, squares, third


@inline
def _lion(
    g: Vector, size: Vector, mean: Vector, second: Vector, third: Vector, rate: Vector, options: Floats
) -> Update:
    beta_1 = splat(options[0])
    rest_1 = splat(options[1])
    beta_2 = splat(options[2])
    rest_2 = splat(options[3])
    return rate * _sign(beta_1 * mean + rest_1 * g), beta_2 * mean + rest_2 * g, second, third


@inline
def _load_slot(slot: Floats, i: int, remaining: int) -> Vector:
    return load(slot + i, remaining) if is_not_null(slot) else splat(0)


@inline
def _store_slot(slot: Floats, i: int, value: Vector, remaining: int) -> None:
    if is_not_null(slot):
        store(slot + i, value, remaining)


@inline
def _square(g: Vector) -> Vector:
    return g * g


@inline
def _magnitude(g: Vector) -> Vector:
    return g * _sign(g)


def _define_step_kernel(name: str, rule: Function, size_of: Function) -> None:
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
            change, one, two, three = rule(gradient, size_of(gradient), old[0], old[1], old[2], splat(rate), options)
            store(new_w + i, value - change, remaining)
            _store_slot(new_first, i, one, remaining)
            _store_slot(new_second, i, two, remaining)
            _store_slot(new_third, i, three, remaining)

    kernel(step, name)


def _define_table_kernel(name: str, rule: Function, size_of: Function) -> None:
    def step(
        task: int, worker: int, w: Floats, uses: Floats, first: Floats, second: Floats, third: Floats,
        new_w: Floats, new_first: Floats, new_second: Floats, new_third: Floats, order: Ints, starts: Ints,
        rate: float, shrinkage: float, options: Floats, width: int, rows: int, per_task: int,
    ) -> None:  # fmt: skip
        """The gradients of row r are the rows of `uses` that `order` lists from starts[r] to starts[r + 1]."""
        for row in range(task * per_task, min(rows, (task + 1) * per_task)):
            for c in range(0, width, WIDTH):
                remaining = width - c
                gradient = to_float64(splat(0))
                size = to_float64(splat(0))
                for position in range(starts[row], starts[row + 1]):
                    use = load(uses + (order[position] * width + c), remaining)
                    gradient += to_float64(use)
                    size += to_float64(size_of(use))
                i = row * width + c
                value = load(w + i, remaining)
                old = _load_slot(first, i, remaining), _load_slot(second, i, remaining), _load_slot(third, i, remaining)
                change, one, two, three = rule(
                    to_float32(gradient), to_float32(size), old[0], old[1], old[2], splat(rate), options
                )
                store(new_w + i, value * splat(1 - shrinkage) - change, remaining)
                _store_slot(new_first, i, one, remaining)
                _store_slot(new_second, i, two, remaining)
                _store_slot(new_third, i, three, remaining)

    kernel(step, f"{name}_by_uses")


for _rule in _sgd, _adagrad, _rmsprop, _adadelta, _adam, _adamax, _nadam, _lion:
    _name = _rule.__name__.lstrip("_")
    _size_of = _magnitude if _rule is _adamax else _square
    _define_step_kernel(_name, _rule, _size_of)
    if _rule not in (_sgd, _lion):  # which read no size
        _define_table_kernel(_name, _rule, _size_of)
