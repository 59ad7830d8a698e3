"""Linear interpolation by whole factors, on (N, ...spatial, C) arrays."""

from collections.abc import Sequence

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import tunable


def neighbour_weights(like: Array, times: int, half_pixel: bool) -> list[Array]:
    """Weigh the previous, own and next cell for each of the `times` cells that one becomes: 3 of (times, 1, ...)."""
    xp = namespace(like)
    steps = xp.arange(times, dtype=like.dtype).reshape(times, *(1,) * (like.ndim - 1))
    offsets = (steps + 0.5) / times - 0.5 if half_pixel else steps / times
    return [xp.maximum(-offsets, 0), 1 - abs(offsets), xp.maximum(offsets, 0)]


def _apply_weights(weights: Array, x: Array) -> Array:
    """Return weights * x, but 0 where the weight is 0, so that a NaN or an infinity does not spread there."""
    return weights * namespace(x).where(weights > 0, x, 0)


@tunable
def linear(x: Array, factors: Sequence[int], half_pixel: bool) -> Array:
    for axis, times in enumerate(factors, start=1):
        rows = x.swapaxes(0, axis)[:, None]
        edge_padded = namespace(x).concatenate([rows[:1], rows, rows[-1:]])
        previous, own, following = neighbour_weights(x, times, half_pixel)
        mixed = _apply_weights(previous, edge_padded[:-2]) + own * rows + _apply_weights(following, edge_padded[2:])
        x = mixed.reshape(-1, *mixed.shape[2:]).swapaxes(0, axis)
    return x


@tunable
def linear_backward(dy: Array, factors: Sequence[int], half_pixel: bool) -> Array:
    for axis, times in enumerate(factors, start=1):
        rows = dy.swapaxes(0, axis)
        mixed = rows.reshape(-1, times, *rows.shape[1:])
        previous, own, following = (
            _apply_weights(w, mixed).sum(axis=1) for w in neighbour_weights(dy, times, half_pixel)
        )
        own[:-1] += previous[1:]
        own[0] += previous[0]
        own[1:] += following[:-1]
        own[-1] += following[-1]
        dy = own.swapaxes(0, axis)
    return dy
