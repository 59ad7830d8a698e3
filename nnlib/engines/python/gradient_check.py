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
from nnlib.graph.tracing import PASSES, rebind

# Steps as parts of an array's typical value, each with the error allowed. The first seldom crosses a kink even in a
# large network. The last serves a script that rounds to float32 somewhere.
_FINE_STEPS, _FINE_TOLERANCE = (1e-8, 1e-6), 1e-4
_COARSE_STEP, _COARSE_TOLERANCE = 1e-3, 2e-2
_JITTER = 0.01

Point = dict[str | int, Array]
"""The parameters by name, and the inputs by position."""


class Verdict(Enum):
    AGREES = auto()
    DIFFERS = auto()
    UNKNOWN = auto()
    """The forward pass is not finite there, or not repeatable."""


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
    """Compare the slope along one random direction, in which the parameters and inputs `varied` change.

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
    copy = ModuleType(script.__name__)
    vars(copy).update(vars(script))
    for name in (name for name in PASSES if hasattr(script, name)):
        setattr(copy, name, rebind(getattr(script, name), {"stop_gradient": stopped}))
    passes = bind(copy)

    def run_forward(step: float) -> tuple[Sequence[Array], object]:
        moved = point | {key: point[key] + step * change for key, change in direction.items()}
        return passes.forward({name: moved[name] for name in params}, [moved[i] for i in range(len(inputs))])

    def measure(step: float) -> float:
        stopped.rewind()
        return sum(float(np.vdot(y, dout)) for y, dout in zip(run_forward(step)[0], douts, strict=True) if _is_real(y))

    @functools.cache
    def estimate_slope(step: float) -> float:
        return (measure(step) - measure(-step)) / (2 * step)

    with using(Mode.REFERENCE), np.errstate(all="ignore"):
        outputs, t = run_forward(0)
        douts = [rng.standard_normal(y.shape) * _is_real(y) for y in outputs]
        value = sum(float(np.vdot(y, dout)) for y, dout in zip(outputs, douts, strict=True) if _is_real(y))
        if not math.isclose(value, measure(0), rel_tol=1e-12):
            return Verdict.UNKNOWN
        try:
            gradients = passes.backward({name: point[name] for name in params}, t, douts)
            pairs = ((gradients.get(key), change) for key, change in direction.items())
            terms = [gradient * change for gradient, change in pairs if gradient is not None]
        except (AttributeError, LookupError, TypeError, ValueError):  # it reads what `forward` no longer gives
            return Verdict.DIFFERS
        slope = sum(float(term.sum()) for term in terms)
        spread = math.sqrt(sum(float(np.vdot(term, term)) for term in terms))
        return _compare_slopes(slope, spread, estimate_slope)


def _compare_slopes(slope: float, spread: float, estimate: Callable[[float], float]) -> Verdict:
    """Judge errors against `spread`, the usual size of such a slope, since this one may be small by chance."""
    if any(abs(estimate(step) - slope) <= _FINE_TOLERANCE * spread for step in _FINE_STEPS):
        return Verdict.AGREES
    finest, fine = map(estimate, _FINE_STEPS)
    if not math.isfinite(finest + fine):
        return Verdict.UNKNOWN
    is_noisy = abs(finest - fine) > _FINE_TOLERANCE * max(spread, abs(fine)) or not fine
    agrees_roughly = is_noisy and abs(estimate(_COARSE_STEP) - slope) <= _COARSE_TOLERANCE * spread
    return Verdict.AGREES if agrees_roughly else Verdict.DIFFERS


def _is_real(x: Array) -> bool:
    return x.dtype.kind == "f"


def _widen(x: Array) -> Array:
    return x.astype("float64") if _is_real(x) else x


def _typical_size(x: Array) -> float:
    return float(np.sqrt(np.mean(x * x))) or 0.1
