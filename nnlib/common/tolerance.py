"""How far a result lies from the source's."""

import math
from dataclasses import dataclass

import numpy as np

from nnlib.common.arrays import Array

TOLERANCE = 1e-4
UNVERIFIED = 3
"""The exit status of a comparison that failed, or could not be made."""


@dataclass(frozen=True)
class Comparison:
    name: str
    error: float
    """As `relative_error` measures it."""
    tolerance: float

    @property
    def agrees(self) -> bool:
        return self.error <= self.tolerance


def relative_error(got: Array, expected: Array, least_scale: float = 0.0) -> float:
    """Return the largest difference, as a share of the largest expected value. NaN and infinity must match."""
    finite = np.isfinite(expected)
    if got.shape != expected.shape or not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = float(np.abs(got[finite] - expected[finite]).max(initial=0))
    scale = max(float(np.abs(expected[finite]).max(initial=0)), least_scale)
    if difference == 0:
        return 0.0
    return difference / scale if scale and math.isfinite(difference) else math.inf


def swap_neighbors_like(expected: Array, got: Array, axis: int | None) -> Array:
    """Return `expected` with neighbours along `axis` swapped where `got` has them the other way round.

    A detector ranks its rows by score, and rounding decides between two that nearly tie.
    """
    if axis is None or got.shape != expected.shape:
        return expected
    result = expected.copy()
    rows = np.moveaxis(result, axis, 0)
    ours = np.moveaxis(got, axis, 0)
    for i in range(len(rows) - 1):
        if relative_error(ours[i], rows[i + 1]) <= TOLERANCE < relative_error(ours[i], rows[i]):
            rows[[i, i + 1]] = rows[[i + 1, i]]
    return result
