"""Adding rows to the rows of a table, as an embedding's gradient does."""

from typing import NamedTuple

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import tunable


class Targets(NamedTuple):
    indices: Array
    """For each row of the terms, a row of the table."""
    rows: int


@tunable
def sum_by_index(x: Array, targets: Targets) -> Array:
    """Return a table in which each row is the sum of those rows of `x` that have its index."""
    xp = namespace(x)
    # A scattered sum would add in another order on each run of a GPU. So sort, and add up each index's run by doubling.
    order = xp.argsort(targets.indices, kind="stable")
    indices = targets.indices[order]
    sums = x[order]
    distance = 1
    while distance < len(indices):
        same = indices[distance:] == indices[:-distance]
        if not same.any():
            break
        sums[:-distance] += xp.where(same[:, None], sums[distance:], 0)
        distance *= 2
    starts = xp.concatenate([xp.ones(1, "bool"), indices[1:] != indices[:-1]])
    table = xp.zeros((targets.rows, x.shape[1]), x.dtype)
    table[indices[starts]] = sums[starts]
    return table
