"""Reasoning about shapes in which None is a free size."""

import math
from collections.abc import Callable, Iterable, Sequence

from nnlib.common.shapes import Shape, show_shape

FREE_SIZE_STAND_IN = 2**20
"""Large enough that any window or slice fits."""


def axis_of(shape: Shape, axis: int) -> int:
    """Return `axis` counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis is {axis}, but the input {show_shape(shape)} has {len(shape)} axes")
    return axis % len(shape)


def count(shape: Iterable[int | None]) -> int | None:
    """Return the number of values, or None if a size is free."""
    sizes = list(shape)
    return None if None in sizes else math.prod(size for size in sizes if size is not None)


def replaced(shape: Shape, axis: int, size: int | None) -> Shape:
    """Return `shape` with `size` on `axis`."""
    axis = axis_of(shape, axis)
    return (*shape[:axis], size, *shape[axis + 1 :])


def unify(*shapes: Shape) -> Shape:
    """Return the one shape that all of `shapes` describe."""
    known = [set(sizes) - {None} for sizes in zip(*shapes, strict=False)]
    if len(set(map(len, shapes))) > 1 or any(len(sizes) > 1 for sizes in known):
        raise ValueError(f"the shapes {' and '.join(map(show_shape, shapes))} do not agree")
    return tuple(next(iter(sizes), None) for sizes in known)


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    same_rank = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    columns = [set(sizes) - {1} for sizes in zip(*same_rank, strict=True)]
    if any(len(sizes - {None}) > 1 for sizes in columns):
        raise ValueError(f"the shapes {' and '.join(map(show_shape, shapes))} do not broadcast")
    return tuple(next(iter(sizes - {None}), None) if sizes else 1 for sizes in columns)


def check_aligned(x: Shape, operand: Shape, axis: int) -> None:
    """Check that `operand` stretches over the axes of `x` from `axis` on."""
    span = x[axis_of(x, axis) :]
    if len(operand) > len(span) or any(
        size not in (1, None) and own not in (size, None) for size, own in zip(operand, span, strict=False)
    ):
        raise ValueError(f"{show_shape(operand)} does not fit {show_shape(x)} from axis {axis} on")


def channels_of(x: Shape, channels_last: bool) -> int | None:
    if not 3 <= len(x) <= 5:
        raise ValueError(f"the input {show_shape(x)} must have a batch, channels and one to three spatial axes")
    return x[-1] if channels_last else x[1]


def image_shape(batch: int | None, sizes: Sequence[int | None], channels: int | None, channels_last: bool) -> Shape:
    return (batch, *sizes, channels) if channels_last else (batch, channels, *sizes)


def infer_spatial_shape(
    x: Shape, channels_last: bool, rule: Callable[[list[int]], Sequence[int]], channels: int | None = 0
) -> Shape:
    """Apply `rule` to the spatial sizes, keeping the free ones free. `channels` of 0 keeps those of `x`."""
    own_channels = channels_of(x, channels_last)
    channels = own_channels if channels == 0 else channels
    old = x[1:-1] if channels_last else x[2:]
    sizes = rule([FREE_SIZE_STAND_IN if size is None else size for size in old])
    new = [None if before is None else after for before, after in zip(old, sizes, strict=True)]
    if any(size is not None and size < 1 for size in new):
        raise ValueError(f"nothing is left of the input {show_shape(x)}")
    return image_shape(x[0], new, channels, channels_last)
