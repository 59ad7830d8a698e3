"""How training moves a batch normalisation's stored statistics. `p` maps names to parameters, and is assigned to."""

from collections.abc import MutableMapping, Sequence

from nnlib.common.arrays import Array
from nnlib.layers.normalization import Statistics

__all__ = ["update_averages", "update_statistics", "update_sums"]


def update_statistics(p: MutableMapping[str, Array], t: object, updates: int) -> None:
    """After training pass number `updates`, move the statistics of each `batch_norm` that has a `momentum`.

    `t` is what `forward` returned for these very parameters.
    """
    names = {id(array): name for name, array in p.items()}
    for stats in vars(t).values():
        if not (isinstance(stats, Statistics) and stats.averaging):
            continue
        stored, momentum, corrections, offset, forgets_start = stats.averaging
        if any(array is not None and id(array) not in names for array in stored):
            raise ValueError("a batch_norm has a momentum, but its moving statistics are not arrays of `p`")
        mean, variance, *count = (names[id(array)] for array in stored if array is not None)
        if count:
            update_sums(p, mean, variance, count[0], stats, momentum=momentum)
        else:
            counted = updates if forgets_start else None
            update_averages(
                p, mean, variance, stats, momentum=momentum, offset=offset, corrections=corrections, updates=counted
            )


def update_averages(
    p: MutableMapping[str, Array],
    mean: str,
    variance: str,
    stats: Statistics,
    *,
    momentum: float,
    offset: float = 0.0,
    corrections: Sequence[float] = (),
    updates: int | None = None,
) -> None:
    """Move both averages towards the batch's statistics; `momentum` weights the old value.

    The variance of n values is first raised by `offset`, and multiplied by n / (n - c) for each c of `corrections`.
    Given the count of `updates`, this one included, the averages forget their starting values.
    """
    if not stats.from_batch:
        return
    bias_correction = 1 - momentum**updates if updates and momentum < 1 else 1
    weight = (1 - momentum) / bias_correction
    batch_variance = stats.variance + offset
    if stats.cells > 1:
        for correction in corrections:
            batch_variance = batch_variance * (stats.cells / (stats.cells - correction))
    p[mean] = p[mean] + (stats.mean - p[mean]) * weight
    p[variance] = p[variance] + (batch_variance - p[variance]) * weight


def update_sums(
    p: MutableMapping[str, Array], mean: str, variance: str, count: str, stats: Statistics, *, momentum: float
) -> None:
    """Multiply the three sums by `momentum`, and add the batch's mean, its corrected variance, and 1."""
    if stats.from_batch:
        p[mean] = momentum * p[mean] + stats.mean
        p[variance] = momentum * p[variance] + stats.variance * (stats.cells / max(stats.cells - 1, 1))
        p[count] = momentum * p[count] + 1
