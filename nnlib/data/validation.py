"""Checking the arrays that a caller hands to a model."""

import math
import sys
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnlib.common.arrays import Array, is_on_gpu, on_host
from nnlib.common.dtypes import EXACT_IN_DOUBLE, DType
from nnlib.common.shapes import Shape, show_shape
from nnlib.common.sparse import Batch, SparseBatch, is_sparse, to_csr
from nnlib.data.strings import as_strings
from nnlib.storage.manifest import Input, Manifest

_PIECE = 2**22


def as_real_array(what: str, value: ArrayLike) -> Array:
    """Return `value` as an array of real numbers, without copying one that already is."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":  # the usual case, on every call of predict
        return value
    if is_sparse(value):
        raise ValueError(f"{what} is a sparse matrix, which only predict takes. Pass x.toarray()")
    if type(value).__module__.startswith("cupyx.scipy.sparse"):
        raise ValueError(f"{what} is one of CuPy's sparse matrices. Pass x.toarray(), or to predict x.get()")
    if isinstance(value, list | tuple) and value and is_on_gpu(value[0]):
        raise ValueError(f"{what} is a list of CuPy arrays, but must be one array. Pass cupy.stack(x)")
    if type(value).__module__.partition(".")[0] == "pandas" and hasattr(value, "columns"):
        return _convert_frame(what, value)
    array: Any = value if is_on_gpu(value) else np.asarray(value)
    if array.dtype == object:
        return _convert_objects(what, array)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must be an array of real numbers, not of {array.dtype.name}")
    return array


def _convert_frame(what: str, frame: Any) -> Array:
    """Convert a DataFrame. NumPy would box every cell of one whose columns have unlike or nullable types."""
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes):
        return frame.to_numpy()
    return np.column_stack([as_real_array(f"column {name!r} of {what}", column) for name, column in frame.items()])


def _convert_objects(what: str, array: Array) -> Array:
    """Return an array of objects as floats, with NaN for a missing value. Text is no number, whatever it spells."""
    missing = getattr(sys.modules.get("pandas"), "NA", None)
    decimal = getattr(sys.modules.get("decimal"), "Decimal", Real)  # not imported here, to keep start-up short
    cells = [math.nan if cell is None or cell is missing else cell for cell in array.flat]
    for kind in dict.fromkeys(map(type, cells)):
        if not issubclass(kind, (Real, decimal, np.bool_)):
            advice = ". Pass np.stack(x)" if issubclass(kind, np.ndarray | list) else ""
            raise ValueError(f"{what} must be an array of real numbers, not of {kind.__name__}{advice}")
    return np.array(cells, "float64").reshape(array.shape)


def as_batch(what: str, value: Any, spec: Input) -> Batch:
    """Return an array, or a `SparseBatch` for a sparse matrix, which has a row for each flattened sample."""
    if not is_sparse(value):
        return as_real_array(what, value)
    shape = value.shape
    sample = spec.shape[1:]
    if len(shape) == 2 and None not in sample and shape[1] == math.prod(filter(None, sample)):
        shape = (shape[0], *sample)
    elif len(shape) == 2 and len(sample) > 1:
        raise ValueError(f"{what} is sparse with {shape[1]} columns, which do not flatten {show_shape(spec.shape)}")
    return SparseBatch(to_csr(what, value), shape)


def validate_inputs(
    manifest: Manifest, values: Sequence[Any], sparse: bool = False, shapes_only: bool = False
) -> list[Any]:
    """Return `values` as arrays that fit the model's inputs, or raise ValueError. Their types are not yet converted."""
    if len(values) != len(manifest.inputs):
        raise ValueError(f"the model takes one array for each of {list(manifest.inputs)}, but got {len(values)}")
    arrays = []
    for (name, spec), value in zip(manifest.inputs.items(), values, strict=True):
        what = f"input {name!r}"
        array: Batch
        if spec.dtype is DType.STRING:
            array = as_strings(what, value)
        else:
            array = as_batch(what, value, spec) if sparse else as_real_array(what, value)
        if not isinstance(array, SparseBatch):
            array = unflatten_samples(array, spec)
        if not shape_fits(array.shape, spec):
            expected = f"input {name!r} must have shape {show_shape(spec.shape)}"
            raise ValueError(
                f"{expected}, not {array.shape}{_shape_advice(array.shape, spec)}{_order_advice(manifest)}"
            )
        if array.size == 0:
            raise ValueError(f"input {name!r} is empty: its shape is {array.shape}")
        if spec.dtype is DType.INTEGER and not shapes_only:
            check_integers(what, array.rows.data if isinstance(array, SparseBatch) else array)
        arrays.append(array)
    if len(arrays) > 1 and manifest.can_split_batch and len(set(map(len, arrays))) > 1:
        counts = {name: len(array) for name, array in zip(manifest.inputs, arrays, strict=True)}
        raise ValueError(f"the inputs must hold equally many samples, but hold {counts}")
    return arrays


def unflatten_samples(array: Array, spec: Input) -> Array:
    """Reshape a matrix of flattened samples, or a vector of single values, if all of the input's sizes are fixed."""
    sample = spec.shape[1:]
    if array.ndim == len(spec.shape) or array.ndim not in (1, 2) or None in sample:
        return array
    sizes = tuple(filter(None, sample))
    return array.reshape(len(array), *sizes) if math.prod(array.shape[1:]) == math.prod(sizes) else array


def check_integers(what: str, array: Array) -> None:
    """Raise ValueError unless floats hold whole numbers, and none so large that it may have lost digits already."""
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


def validate_dout(name: str, dout: Array, shape: Shape) -> Array:
    if dout.ndim != len(shape) or any(wanted not in (None, n) for wanted, n in zip(shape, dout.shape, strict=True)):
        raise ValueError(f"the dout of {name!r} must have the output's shape {show_shape(shape)}, not {dout.shape}")
    return dout


def shape_fits(shape: tuple[int, ...], spec: Input) -> bool:
    if len(shape) != len(spec.shape):
        return False
    fixed = spec.shape[:2] if spec.resizable and not _is_declared_shape_swapped(shape, spec) else spec.shape
    return all(wanted in (None, size) for wanted, size in zip(fixed, shape, strict=False))


def _is_declared_shape_swapped(shape: tuple[int, ...], spec: Input) -> bool:
    """Catch (N, 3, 5, 3) for (N, 3, 3, 5), which would otherwise pass as another image size."""
    return shape[1:] == spec.shape[2:] + spec.shape[1:2]


def _order_advice(manifest: Manifest) -> str:
    if not manifest.input_keys.is_reordered:
        return ""
    return f". Unless they are given by name, the inputs go in the order {list(manifest.inputs)}"


def describe_misplaced_channels(shape: tuple[int, ...], spec: Input) -> str | None:
    if len(shape) > 2:
        if not spec.channels_last and shape_fits((shape[0], shape[-1], *shape[1:-1]), spec):
            return "its channels come last, and the model wants them first"
        if spec.channels_last and shape_fits((shape[0], *shape[2:], shape[1]), spec):
            return "its channels come first, and the model wants them last"
    return None


def _shape_advice(shape: tuple[int, ...], spec: Input) -> str:
    if misplaced := describe_misplaced_channels(shape, spec):
        return f": {misplaced}. Pass np.moveaxis(x, {'1, -1' if spec.channels_last else '-1, 1'})"
    if not shape and (spec.dtype is DType.STRING or not shape_fits((1,), spec)):
        return ": pass a list, even for one sample"
    if shape_fits((1, *shape), spec):
        return ": the batch axis is missing. Pass x[None]"
    if shape and shape_fits((*shape, 1) if spec.channels_last else (shape[0], 1, *shape[1:]), spec):
        return f": the channel axis is missing. Pass {'x[..., None]' if spec.channels_last else 'x[:, None]'}"
    return ""
