"""What every layer needs to know about arrays: their namespace, layout and broadcasting."""

import functools
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike, NDArray

from nnlib.common.dtypes import FLOAT32, DType, is_integer, is_whole

Array: TypeAlias = NDArray[Any]
if TYPE_CHECKING:
    Generator: TypeAlias = np.random.Generator
else:
    Generator = Any  # importing numpy.random would slow down the start of every prediction
ArrayShape: TypeAlias = tuple[int, ...]
"""An actual array's shape. In `nnlib.common.shapes.Shape`, sizes may be free."""


def is_on_gpu(x: object) -> bool:
    """Whether `x` is a CuPy array. This never imports CuPy: whoever has such an array has done so."""
    return isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ()))


def namespace(x: Array) -> Any:
    """Return the module that `x` belongs to, so that a layer stays on the array's own device."""
    return np if isinstance(x, ndarray) or not is_on_gpu(x) else sys.modules["cupy"]


def widest_namespace(arrays: Iterable[object]) -> Any:
    """Return CuPy if any of them is on a GPU, and otherwise NumPy."""
    return sys.modules["cupy"] if any(map(is_on_gpu, arrays)) else np


def on_host(x: Any) -> Any:
    """Return a NumPy copy of a CuPy array, and anything else as it is."""
    return x if type(x) is ndarray or not is_on_gpu(x) else x.get()


def move_to(x: Any, xp: Any, dtype: DTypeLike = FLOAT32) -> Array:
    """Return `x` as an array of that module and type, without copying one that already is."""
    return xp.asarray(on_host(x) if xp is np else x, dtype)


def as_input(x: Array, xp: Any, dtype: DType) -> Array:
    """Return a caller's checked array as the scripts take an input of that type."""
    if dtype is DType.STRING:
        return x
    return move_to(x != 0 if dtype is DType.BOOLEAN else x, xp, dtype.storage)


def float_type(x: Array) -> np.dtype[Any]:
    """Return the type of a floating result that is computed from `x`."""
    return FLOAT32 if is_integer(x) else x.dtype


def scalar_like(x: Array, number: Any) -> Any:
    """Return a whole number as an int if `x` holds integers, so that NumPy keeps their type and every digit."""
    return int(number) if is_integer(x) and number is not None and is_whole(number) else number


def matches_shape(operand: Any, shape: ArrayShape) -> bool:
    """Whether an optional operand is absent, or an array that needs no broadcasting."""
    return operand is None or ((isinstance(operand, ndarray) or is_on_gpu(operand)) and operand.shape == shape)


@functools.cache
def _axis_permutations(rank: int, axis: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the permutation that moves `axis` last, and its inverse. `moveaxis` takes longer than a small layer."""
    axis = range(rank)[axis]
    to_last = (*range(axis), *range(axis + 1, rank), axis)
    inverse = (*range(axis), rank - 1, *range(axis, rank - 1))
    return to_last, inverse


def axis_last(x: Array, axis: int) -> Array:
    return x.transpose(_axis_permutations(x.ndim, axis)[0])


def axis_back(x: Array, axis: int) -> Array:
    """Undo `axis_last`."""
    return x.transpose(_axis_permutations(x.ndim, axis)[1])


def is_channels_last_view(x: Array) -> bool:
    """Whether (N, C, ...spatial) is a view of memory in which the channels come last."""
    return not x.flags.c_contiguous and x.ndim > 2 and axis_last(x, 1).flags.c_contiguous


def has_channels_last(x: Array) -> bool:
    """Like `is_channels_last_view`, but it may be a part of that memory."""
    return x.ndim > 2 and x.strides[1] == x.itemsize and not x.flags.c_contiguous


def to_channels_last(x: Array, channels_last: bool) -> Array:
    """View a tensor of either layout as (N, ...spatial, C)."""
    return x if channels_last else axis_last(x, 1)


def from_channels_last(x: Array, channels_last: bool) -> Array:
    """View (N, ...spatial, C) in the caller's layout."""
    return x if channels_last else axis_back(x, 1)


def spatial_axes(rank: int, channels_last: bool) -> tuple[int, ...]:
    """Return the axes that are neither the batch nor the channels."""
    return tuple(range(1, rank - 1) if channels_last else range(2, rank))


def to_indices(what: str, values: Array, count: int) -> Array:
    """Convert whole numbers from 0 to count - 1 to int64, or raise ValueError. `what` names one, as in "a label"."""
    is_right = (values >= 0) & (values < count)
    wrong = ~(is_right if is_integer(values) else is_right & (values == namespace(values).floor(values)))
    if wrong.any():
        first = values[wrong][0].item()
        shown = first if is_integer(values) else f"{first:.7g}"
        raise ValueError(f"{what} is {shown}, but must be a whole number from 0 to {count - 1}")
    return values.astype("int64", copy=False)


def align_axes(operand: Array, x: Array, axis: int) -> Array:
    """View `operand` so that its axes meet those of `x` from `axis` on."""
    trailing = x.ndim - axis % x.ndim - operand.ndim
    return operand.reshape(operand.shape + (1,) * trailing)
