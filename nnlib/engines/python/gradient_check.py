"""Checking a hand-written backward pass against central differences of its forward pass, in float64."""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from enum import Enum, auto
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from nnlib.common.arrays import Array, on_host
from nnlib.common.dispatch import Mode, using
from nnlib.engines.python.passes import find_script_line
from nnlib.graph.tracing import PASSES, rebind

# Steps as parts of an array's typical value, each with the error allowed. The first seldom crosses a kink even in a
# large network. The last serves a script that rounds to float32 somewhere.
_FINE_STEPS, _FINE_TOLERANCE = (1e-8, 1e-6), 1e-4
_COARSE_STEP, _COARSE_TOLERANCE = 1e-3, 2e-2
_JITTER = 0.01
_GROUPS, _GROUP_RANGE = 4, 100

Point = dict[str | int, Array]
"""The parameters by name, and the inputs by position."""


class Verdict(Enum):
    AGREES = auto()
    AGREES_ROUGHLY = auto()
    DIFFERS = auto()
    UNKNOWN = auto()
    """The forward pass is not finite there, or not repeatable."""


class BackwardError(Exception):
    """The backward pass raised an error. The message names the script's line."""


class Passes(Protocol):
    def forward(self, p: Mapping[str, Array], inputs: Sequence[Array]) -> tuple[Sequence[Array], object]: ...

    def backward(self, p: Mapping[str, Array], t: object, douts: Sequence[Array]) -> Mapping[Any, Array | None]:
        """Return the gradients, keyed as a `Point` is."""


class _StoppedValues:
    """In place of `stop_gradient`: it gives the values of the first run again, since backward takes them as fixed."""

    def __init__(self) -> None:
        self._values: list[Array] = []
        self._replay: Iterator[Array] | None = None

    def rewind(self) -> None:
        self._replay = iter(self._values)

    def __call__(self, x: Array) -> Array:
        if self._replay is None:
            self._values.append(x)
            return x
        return next(self._replay, x)


def check_gradients(
    script: ModuleType,
    bind: Callable[[ModuleType], Passes],
    params: Mapping[str, Array],
    inputs: Sequence[Array],
    varied: Collection[str | int],
) -> Verdict:
    """Compare slopes along random directions, in which the parameters and inputs `varied` change.

    `bind` picks the passes from a copy of the script. The point lies near the given one, since zeros hide errors and
    sit on kinks.
    """
    rng = np.random.default_rng(0)
    given: Point = dict([*params.items(), *enumerate(inputs)])
    point = {key: _widen(on_host(x)) for key, x in given.items()}
    scales = {key: _typical_size(point[key]) for key in varied if point[key].dtype == np.float64}
    point |= {key: point[key] + _JITTER * scale * rng.random(point[key].shape) for key, scale in scales.items()}
    direction = {key: scale * rng.standard_normal(point[key].shape) for key, scale in scales.items()}

    stopped = _StoppedValues()
    passes = bind(_replace_stop_gradient(script, stopped))

    def run_forward(changes: Point) -> tuple[Sequence[Array], object]:
        moved = point | {key: point[key] + change for key, change in changes.items()}
        return passes.forward({name: moved[name] for name in params}, [moved[i] for i in range(len(inputs))])

    def weigh(outputs: Sequence[Array]) -> float:
        return sum(float(np.vdot(y, dout)) for y, dout in zip(outputs, douts, strict=True) if _is_real(y))

    def measure(keys: Sequence[str | int], step: float) -> float:
        stopped.rewind()
        return weigh(run_forward({key: step * direction[key] for key in keys})[0])

    def estimate_slope(keys: Sequence[str | int], step: float) -> float:
        return (measure(keys, step) - measure(keys, -step)) / (2 * step)

    with using(Mode.REFERENCE), np.errstate(all="ignore"):
        outputs, t = run_forward({})
        douts = [rng.standard_normal(y.shape) * _is_real(y) for y in outputs]
        if not math.isclose(weigh(outputs), measure([], 0), rel_tol=1e-12):
            return Verdict.UNKNOWN
        try:
            gradients = passes.backward({name: point[name] for name in params}, t, douts)
            pairs = ((key, gradients.get(key), change) for key, change in direction.items())
            terms = {key: change * (0 if gradient is None else gradient) for key, gradient, change in pairs}
        except (AttributeError, LookupError, NameError, TypeError, ValueError) as error:
            line = find_script_line(error, script)
            raise BackwardError(f"line {line}: {error!r}" if line else f"a gradient's shape: {error}") from error
        for rank, (keys, spread) in enumerate(_group_by_size(terms)):
            slope = sum(float(terms[key].sum()) for key in keys)
            verdict = _compare_slopes(slope, spread, functools.cache(functools.partial(estimate_slope, keys)))
            # Where even the largest gradients are blurred, as by float32's rounding, the others cannot be told.
            if verdict in (Verdict.DIFFERS, Verdict.UNKNOWN) or (verdict is Verdict.AGREES_ROUGHLY and not rank):
                return verdict
        return Verdict.AGREES


def _replace_stop_gradient(script: ModuleType, replacement: _StoppedValues) -> ModuleType:
    """Return a copy of the script whose passes call `replacement` instead."""
    copy = ModuleType(script.__name__)
    vars(copy).update(vars(script))
    for name in PASSES:
        if hasattr(script, name):
            setattr(copy, name, rebind(getattr(script, name), {"stop_gradient": replacement}))
    return copy


def _compare_slopes(slope: float, spread: float, estimate: Callable[[float], float]) -> Verdict:
    """Judge errors against `spread`, the usual size of such a slope, since this one may be small by chance."""
    if any(abs(estimate(step) - slope) <= _FINE_TOLERANCE * spread for step in _FINE_STEPS):
        return Verdict.AGREES
    finest, fine = map(estimate, _FINE_STEPS)
    if not math.isfinite(finest + fine):
        return Verdict.UNKNOWN
    is_noisy = abs(finest - fine) > _FINE_TOLERANCE * max(spread, abs(fine)) or not fine
    agrees_roughly = is_noisy and abs(estimate(_COARSE_STEP) - slope) <= _COARSE_TOLERANCE * spread
    return Verdict.AGREES_ROUGHLY if agrees_roughly else Verdict.DIFFERS


def _group_by_size(terms: Point) -> list[tuple[list[str | int], float]]:
    """Group the arrays whose slopes are of like size, the largest first, so that none hides behind another.

    Each group comes with that size. The last holds all that are near rounding, such as a bias's before a batch norm.
    """
    sizes = {key: float(np.linalg.norm(term.ravel())) for key, term in terms.items()}
    floors = [max(sizes.values(), default=0) / _GROUP_RANGE**rank for rank in range(1, _GROUPS)]
    groups: list[list[str | int]] = [[] for _ in range(_GROUPS)]
    for key, size in sizes.items():
        groups[sum(size < floor for floor in floors)].append(key)
    return [(keys, max(floors[-1], math.hypot(*map(sizes.__getitem__, keys)))) for keys in groups if keys]


def _is_real(x: Array) -> bool:
    return x.dtype.kind == "f"


def _widen(x: Array) -> Array:
    return x.astype("float64") if _is_real(x) else x


def _typical_size(x: Array) -> float:
    return float(np.sqrt(np.mean(x * x))) or 0.1
