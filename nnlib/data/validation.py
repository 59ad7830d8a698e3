"""Checking the arrays that a caller hands to a model."""

import math
import sys
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnlib.common.arrays import Array, is_on_gpu, on_host
from nnlib.common.dtypes import EXACT_IN_DOUBLE, DType
from nnlib.common.shapes import Shape, show_shape
from nnlib.common.sparse import Batch, SparseBatch, compressed, is_sparse
from nnlib.storage.manifest import Input, Manifest

_PIECE = 2**22


def numbers(what: str, value: ArrayLike) -> Array:
    """Return `value` as an array of real numbers, without copying one that already is."""
    if is_sparse(value):
        raise ValueError(f"{what} is a sparse matrix, which only predict takes. Pass x.toarray()")
    if type(value).__module__.startswith("cupyx.scipy.sparse"):
        raise ValueError(f"{what} is one of CuPy's sparse matrices. Pass x.toarray(), or to predict x.get()")
    if isinstance(value, list | tuple) and value and is_on_gpu(value[0]):
        raise ValueError(f"{what} is a list of CuPy arrays, but must be one array. Pass cupy.stack(x)")
    if type(value).__module__.partition(".")[0] == "pandas" and hasattr(value, "columns"):
        return _frame_values(what, value)
    array: Any = value if is_on_gpu(value) else np.asarray(value)
    if array.dtype == object:
        return _unboxed(what, array)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must be an array of real numbers, not of {array.dtype.name}")
    return array


def _frame_values(what: str, frame: Any) -> Array:
    """NumPy would box every cell of a DataFrame whose columns have unlike or nullable types."""
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes):
        return frame.to_numpy()
    return np.column_stack([numbers(f"column {name!r} of {what}", column) for name, column in frame.items()])


def _unboxed(what: str, array: Array) -> Array:
    """Return an array of objects as floats, with NaN for a missing value. Text is no number, whatever it spells."""
    missing = getattr(sys.modules.get("pandas"), "NA", None)
    cells = [math.nan if cell is None or cell is missing else cell for cell in array.flat]
    for kind in dict.fromkeys(map(type, cells)):
        if not issubclass(kind, Real | Decimal | np.bool_):
            advice = ". Pass np.stack(x)" if issubclass(kind, np.ndarray | list) else ""
            raise ValueError(f"{what} must be an array of real numbers, not of {kind.__name__}{advice}")
    return np.array(cells, "float64").reshape(array.shape)


def numbers_or_sparse(what: str, value: Any, spec: Input) -> Batch:
    """A sparse matrix has a row for each sample, flattened."""
    if not is_sparse(value):
        return numbers(what, value)
    shape, sample = value.shape, spec.shape[1:]
    if len(shape) == 2 and None not in sample and shape[1] == math.prod(filter(None, sample)):
        shape = (shape[0], *sample)
    elif len(shape) == 2 and len(sample) > 1:
        raise ValueError(f"{what} is sparse with {shape[1]} columns, which do not flatten {show_shape(spec.shape)}")
    return SparseBatch(compressed(what, value), shape)


def checked_inputs(
    manifest: Manifest, values: Sequence[ArrayLike], sparse: bool = False, shapes_only: bool = False
) -> list[Any]:
    if len(values) != len(manifest.inputs):
        raise ValueError(f"the model takes one array for each of {list(manifest.inputs)}, but got {len(values)}")
    arrays = []
    for (name, spec), value in zip(manifest.inputs.items(), values, strict=True):
        what = f"input {name!r}"
        array = numbers_or_sparse(what, value, spec) if sparse else numbers(what, value)
        if not isinstance(array, SparseBatch):
            array = _unflattened(array, spec)
        if not _fits(array.shape, spec):
            expected = f"input {name!r} must have shape {show_shape(spec.shape)}"
            raise ValueError(f"{expected}, not {array.shape}{_advice(array.shape, spec)}")
        if array.size == 0:
            raise ValueError(f"input {name!r} is empty: its shape is {array.shape}")
        if spec.dtype is DType.INTEGER and not shapes_only:
            _check_integers(what, array.rows.data if isinstance(array, SparseBatch) else array)
        arrays.append(array)
    counts = {name: len(array) for name, array in zip(manifest.inputs, arrays, strict=True)}
    if manifest.independent_samples and len(set(counts.values())) > 1:
        raise ValueError(f"the inputs must hold equally many samples, but hold {counts}")
    return arrays


def _unflattened(array: Array, spec: Input) -> Array:
    """Where all sizes are fixed, a row may hold one flattened sample, and a vector samples of one value."""
    sample = spec.shape[1:]
    if None in sample or array.ndim not in (1, 2) or array.ndim == len(spec.shape):
        return array
    sizes = tuple(filter(None, sample))
    return array.reshape(len(array), *sizes) if math.prod(array.shape[1:]) == math.prod(sizes) else array


def _check_integers(what: str, array: Array) -> None:
    """Floats must hold whole numbers, and none so large that it may have lost digits on its way here."""
    if np.can_cast(array.dtype, "int64"):
        return
    rows = max(1, _PIECE // math.prod(array.shape[1:]))
    for start in range(0, len(array), rows):
        piece = on_host(array[start : start + rows])
        if piece.dtype.kind == "u":
            wrong = piece >= 2**63
        else:
            wrong = ~(abs(piece) < np.float64(EXACT_IN_DOUBLE)) | (piece != np.trunc(piece))
        if wrong.any():
            raise ValueError(
                f"{what} holds {piece[wrong][0]}, but the model takes integers there. Pass int64, or floats that are "
                "whole numbers below 2^53"
            )


def checked_dout(name: str, dout: Array, shape: Shape) -> Array:
    if dout.ndim != len(shape) or any(wanted not in (None, n) for wanted, n in zip(shape, dout.shape, strict=True)):
        raise ValueError(f"the dout of {name!r} must have the output's shape {show_shape(shape)}, not {dout.shape}")
    return dout


def _fits(shape: tuple[int, ...], spec: Input) -> bool:
    if len(shape) != len(spec.shape):
        return False
    fixed = spec.shape[:2] if spec.resizable and not _is_declared_shape_swapped(shape, spec) else spec.shape
    return all(wanted in (None, size) for wanted, size in zip(fixed, shape, strict=False))


def _is_declared_shape_swapped(shape: tuple[int, ...], spec: Input) -> bool:
    """Catch (N, 3, 5, 3) for (N, 3, 3, 5), which would otherwise pass as another image size."""
    return shape[1:] == spec.shape[2:] + spec.shape[1:2]


def _advice(shape: tuple[int, ...], spec: Input) -> str:
    if len(shape) > 2:
        if not spec.channels_last and _fits((shape[0], shape[-1], *shape[1:-1]), spec):
            return ": its channels come last, and the model wants them first. Pass np.moveaxis(x, -1, 1)"
        if spec.channels_last and _fits((shape[0], *shape[2:], shape[1]), spec):
            return ": its channels come first, and the model wants them last. Pass np.moveaxis(x, 1, -1)"
    if _fits((1, *shape), spec):
        return ": the batch axis is missing. Pass x[None]"
    if shape and _fits((*shape, 1) if spec.channels_last else (shape[0], 1, *shape[1:]), spec):
        return f": the channel axis is missing. Pass {'x[..., None]' if spec.channels_last else 'x[:, None]'}"
    return ""
