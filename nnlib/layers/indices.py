"""Layers that take or give positions. Those count from 0, and are integers or floats that hold whole numbers."""

from nnlib.common.arrays import Array, axis_back, axis_last, checked_indices, float_type, namespace

__all__ = ["embedding", "embedding_backward", "one_hot", "top_k"]


def embedding(indices: Array, table: Array) -> Array:
    """Put the row of `table` in the place of each index, on a new last axis."""
    return table[checked_indices("an index", indices, len(table))]


def embedding_backward(dout: Array, indices: Array, table: Array) -> Array:
    """Return dtable."""
    xp, rows = namespace(table), checked_indices("an index", indices, len(table)).ravel()
    # A scattered sum would add in another order on each run of a GPU. So sort, and add up each index's run by doubling.
    order = xp.argsort(rows, kind="stable")
    rows, sums, reach = rows[order], dout.reshape(len(rows), -1)[order], 1
    while reach < len(rows) and (same := rows[reach:] == rows[:-reach]).any():
        sums[:-reach] += xp.where(same[:, None], sums[reach:], 0)
        reach *= 2
    starts = xp.concatenate([xp.ones(1, "bool"), rows[1:] != rows[:-1]])
    dtable = xp.zeros(table.shape, dout.dtype)
    dtable[rows[starts]] = sums[starts]
    return dtable


def one_hot(indices: Array, *, depth: int) -> Array:
    """Return on a new last axis a 1 at each index. One outside 0 to depth - 1 gives only zeros."""
    return (indices[..., None] == namespace(indices).arange(depth, dtype=indices.dtype)).astype(float_type(indices))


def top_k(x: Array, *, k: int = 1, axis: int = -1, last_wins: bool = False, integers: bool = False) -> Array:
    """Return the positions of the `k` largest along `axis`, largest first.

    Of equal ones the first comes first, or with `last_wins` the last. They are floats, and NaN for a line that holds a
    NaN. With `integers` they are int64, and such a line raises ValueError.
    """
    xp, lines = namespace(x), axis_last(x, axis)
    if not 0 < k <= lines.shape[-1]:
        raise ValueError(f"k is {k}, but the axis has {lines.shape[-1]} cells")
    scores = lines[..., ::-1] if last_wins else lines
    places = scores.argmax(axis=-1, keepdims=True) if k == 1 else xp.argsort(-scores, axis=-1, kind="stable")[..., :k]
    places = lines.shape[-1] - 1 - places if last_wins else places
    has_nan = xp.isnan(lines).any(axis=-1, keepdims=True)
    if integers and has_nan.any():
        raise ValueError("the model takes the position of the largest of values that hold NaN")
    return axis_back(
        places.astype("int64") if integers else xp.where(has_nan, xp.nan, places.astype(float_type(x))), axis
    )
