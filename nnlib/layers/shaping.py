"""Layers that move values without changing them."""

import itertools
from collections.abc import Sequence

from nnlib.common import geometry
from nnlib.common.arrays import Array, float_type, from_channels_last, namespace, to_channels_last
from nnlib.common.geometry import Margins, PerAxis
from nnlib.reference import copying
from nnlib.reference.sums import sum_over

__all__ = [
    "concat", "concat_backward", "crop", "crop_backward", "crop_like", "crop_like_backward", "flatten", "fold_steps",
    "pad", "pad_backward", "reshape", "reshape_backward", "split", "split_backward", "stop_gradient", "strided_slice",
    "strided_slice_backward", "tile", "tile_backward", "transpose", "transpose_backward", "unfold_steps",
]  # fmt: skip


def stop_gradient(x: Array) -> Array:
    """Return `x`. The backward pass takes the result for a constant."""
    return x


def reshape(x: Array, *, shape: Sequence[int], start: int = 1, stop: int | None = None) -> Array:
    """Replace the axes start:stop (by default all but the batch) by `shape`; 0 copies a size, -1 is inferred."""
    stop = x.ndim if stop is None else stop
    return x.reshape(x.shape[:start] + geometry.resolve_shape(x.shape[start:stop], shape) + x.shape[stop:])


def flatten(x: Array, *, start: int = 1, stop: int | None = None) -> Array:
    """Merge the axes start:stop into one."""
    return reshape(x, shape=(-1,), start=start, stop=stop)


def reshape_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `reshape` or `flatten`. Only the shape of `x` is read."""
    return dout.reshape(x.shape)


def transpose(x: Array, *, axes: Sequence[int]) -> Array:
    """Put axis axes[i] at position i."""
    return x.transpose(axes)


def transpose_backward(dout: Array, *, axes: Sequence[int]) -> Array:
    """Return dx, the gradient of `transpose`."""
    return dout.transpose([axes.index(axis) for axis in range(len(axes))])


def pad(x: Array, *, padding: Margins, channels_last: bool = False) -> Array:
    """Surround the spatial axes with zeros."""
    margins = tuple(geometry.margin_pairs("padding", padding, x.ndim - 2))
    return from_channels_last(copying.zero_pad(to_channels_last(x, channels_last), margins), channels_last)


def pad_backward(dout: Array, *, padding: Margins, channels_last: bool = False) -> Array:
    """Return dx, the gradient of `pad`."""
    return crop(dout, cropping=padding, channels_last=channels_last)


def crop(x: Array, *, cropping: Margins, channels_last: bool = False) -> Array:
    """Cut cells off both ends of the spatial axes."""
    spatial = geometry.margin_pairs("cropping", cropping, x.ndim - 2)
    margins = [(0, 0), *spatial, (0, 0)] if channels_last else [(0, 0), (0, 0), *spatial]
    kept = [slice(before, size - after) for size, (before, after) in zip(x.shape, margins, strict=True)]
    if any(part.start >= part.stop for part in kept):
        raise ValueError(f"cropping {cropping} leaves nothing of {x.shape}")
    return x[*kept]


def crop_backward(dout: Array, *, cropping: Margins, channels_last: bool = False) -> Array:
    """Return dx, the gradient of `crop`."""
    return pad(dout, padding=cropping, channels_last=channels_last)


def _crop_index(x: Array, like: Array, axis: int, offset: PerAxis) -> tuple[slice, ...]:
    axis = range(x.ndim)[axis]
    offsets = geometry.per_axis("offset", offset, x.ndim - axis)
    kept = [slice(start, start + size) for start, size in zip(offsets, like.shape[axis:], strict=True)]
    if any(part.start < 0 or part.stop > size for part, size in zip(kept, x.shape[axis:], strict=True)):
        raise ValueError(f"{like.shape} at offset {offset} does not fit inside {x.shape}")
    return (slice(None),) * axis + tuple(kept)


def crop_like(x: Array, like: Array, *, axis: int = 2, offset: PerAxis = 0) -> Array:
    """Cut `x` to the sizes of `like` on every axis from `axis` on, starting at `offset`."""
    return x[_crop_index(x, like, axis, offset)]


def crop_like_backward(dout: Array, x: Array, *, axis: int = 2, offset: PerAxis = 0) -> Array:
    """Return dx, the gradient of `crop_like`. Only the shape of `x` is read."""
    dx = namespace(x).zeros_like(x, dout.dtype)
    dx[_crop_index(x, dout, axis, offset)] = dout
    return dx


def concat(*xs: Array, axis: int = -1) -> Array:
    """Join along `axis`."""
    return copying.join(xs[0], axis, *xs[1:])


def concat_backward(dout: Array, *xs: Array, axis: int = -1) -> Sequence[Array]:
    """Return the gradient of `concat` for each part. Only the shapes of `xs` are read."""
    return namespace(dout).split(dout, list(itertools.accumulate(x.shape[axis] for x in xs[:-1])), axis=axis)


def split(x: Array, *, at: int | Sequence[int], axis: int = -1) -> Sequence[Array]:
    """Cut `axis` into `at` equal parts, or at the positions `at`."""
    return namespace(x).split(x, geometry.cut_points(x.shape[axis], at)[1:-1], axis=axis)


def split_backward(douts: Sequence[Array | None], x: Array, *, at: int | Sequence[int], axis: int = -1) -> Array:
    """Return dx, the gradient of `split`, from a gradient per part, None for an unused one.

    Only the shape of `x` is read.
    """
    parts = zip(douts, split(x, at=at, axis=axis), strict=True)
    xp = namespace(x)
    dtype = float_type(x)
    return concat(*(xp.zeros_like(part, dtype) if dout is None else dout for dout, part in parts), axis=axis)


def _slice_index(x: Array, axis: int, start: int | None, stop: int | None, step: int) -> tuple[slice, ...]:
    if not range(x.shape[axis])[start:stop:step]:
        raise ValueError(f"nothing is left of axis {axis} of {x.shape} from {start} to {stop}")
    return (slice(None),) * (axis % x.ndim) + (slice(start, stop, step),)


def strided_slice(x: Array, *, axis: int, start: int | None = None, stop: int | None = None, step: int = 1) -> Array:
    """Keep [start:stop:step] of `axis`."""
    return x[_slice_index(x, axis, start, stop, step)]


def strided_slice_backward(
    dout: Array, x: Array, *, axis: int, start: int | None = None, stop: int | None = None, step: int = 1
) -> Array:
    """Return dx, the gradient of `strided_slice`. Only the shape of `x` is read."""
    dx = namespace(x).zeros_like(x, dout.dtype)
    dx[_slice_index(x, axis, start, stop, step)] = dout
    return dx


def tile(x: Array, *, axis: int, times: int) -> Array:
    """Join `times` copies along `axis`."""
    return namespace(x).tile(x, [times if i == axis % x.ndim else 1 for i in range(x.ndim)])


def tile_backward(dout: Array, *, axis: int, times: int) -> Array:
    """Return dx, the gradient of `tile`."""
    axis %= dout.ndim
    return sum_over(dout.reshape(*dout.shape[:axis], times, -1, *dout.shape[axis + 1 :]), (axis,)).squeeze(axis)


def fold_steps(x: Array) -> Array:
    """Make each step of each sample a sample: (N, T, ...) to (N * T, ...)."""
    return flatten(x, start=0, stop=2)


def unfold_steps(x: Array, like: Array) -> Array:
    """Undo `fold_steps(like)`, whatever has become of the later axes."""
    return x.reshape(*like.shape[:2], *x.shape[1:])
