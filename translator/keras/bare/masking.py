"""Triangles, bands, diagonals and sequence masks: all compare positions."""

from typing import Any

from nnlib.common import DType
from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import argument_error, as_list, as_tensor, rank_of, read_integer
from translator.keras.bare.arithmetic import subtract
from translator.keras.bare.axes import expand_dims, shape_of
from translator.keras.bare.casting import cast, convert_to_tensor
from translator.keras.bare.filling import arange, broadcast_to
from translator.keras.bare.logic import equal, greater_equal, less, less_equal, logical_and, where
from translator.keras.bare.reductions import reduce_sum
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call


def _diagonal_numbers(call: Call, rows: Any, columns: Any) -> Any:
    """Return a matrix in which each cell tells how far above the main diagonal it lies."""
    return subtract(call, arange(call, columns), expand_dims(call, arange(call, rows), 1))


def _zero_unless(call: Call, keeps: Any, x: Tensor) -> Any:
    zero = {DType.BOOLEAN: False, DType.INTEGER: 0}.get(x.dtype, 0.0)
    return where(call, keeps, x, zero)


def _keep_band(call: Call, x: Any, lowest: int | None, highest: int | None) -> Any:
    """Zero the diagonals of the last two axes below `lowest` and above `highest`. None is no bound."""
    x = as_tensor(call, x)
    if x.rank < 2:
        raise argument_error("the number of axes", x.rank, "at least 2")
    if lowest is None and highest is None:
        return x
    if lowest is None and highest == 0 and x.dtype is DType.FLOAT:
        return call.apply(ops.Causal(), x)
    diagonals = _diagonal_numbers(call, *shape_of(call, x)[-2:])
    if lowest is None:
        keeps = less_equal(call, diagonals, highest)
    elif highest is None:
        keeps = greater_equal(call, diagonals, lowest)
    else:
        keeps = logical_and(call, greater_equal(call, diagonals, lowest), less_equal(call, diagonals, highest))
    return _zero_unless(call, keeps, x)


@bare("band_part", "linalg.band_part", "MatrixBandPart")
def band_part(call: Call, x: Any, num_lower: Any, num_upper: Any) -> Any:
    lower = read_integer("num_lower", num_lower)
    upper = read_integer("num_upper", num_upper)
    return _keep_band(call, x, -lower if lower >= 0 else None, upper if upper >= 0 else None)


@bare("band_part", "", "", "Tril")
def tril(call: Call, x: Any, k: Any = 0) -> Any:
    return _keep_band(call, x, None, read_integer("k", k))


@bare("band_part", "", "", "Triu")
def triu(call: Call, x: Any, k: Any = 0) -> Any:
    return _keep_band(call, x, read_integer("k", k), None)


@bare("band_part", "", "", "Tri", rows="N", columns="M")
def tri(call: Call, rows: Any, columns: Any = None, k: Any = 0, dtype: Any = "float32") -> Any:
    return cast(call, less_equal(call, _diagonal_numbers(call, rows, columns or rows), k), dtype)


@bare("eye", "", "", "Eye", rows="N", columns="M")
def eye(call: Call, rows: Any, columns: Any = None, k: Any = 0, dtype: Any = "float32") -> Any:
    return cast(call, equal(call, _diagonal_numbers(call, rows, columns or rows), k), dtype)


@bare("eye", "eye")
def batch_of_eyes(
    call: Call, num_rows: Any, num_columns: Any = None, batch_shape: Any = None, dtype: Any = "float32"
) -> Any:
    y = eye(call, num_rows, num_columns, dtype=dtype)
    return y if batch_shape is None else broadcast_to(call, y, [*as_list(batch_shape), *shape_of(call, y)])


def _check_main_diagonal(k: Any) -> None:
    if set(as_list(k)) != {0}:
        raise argument_error("k", k, "0")


def _side_of(call: Call, x: Any) -> Any:
    rows, columns = shape_of(call, x)[-2:]
    if rows != columns:
        raise argument_error("the matrix's size", [rows, columns], "square")
    return rows


@bare("diag", "linalg.diag", "MatrixDiag MatrixDiagV2 MatrixDiagV3")
def diag(
    call: Call, x: Any, k: Any = 0, num_rows: Any = -1, num_cols: Any = -1, padding_value: Any = 0, align: Any = None
) -> Any:
    """Put the last axis on the diagonal of a square matrix. `align` matters only to other diagonals."""
    _check_main_diagonal(k)
    size = shape_of(call, x)[-1]
    if not {num_rows, num_cols} <= {-1, size}:
        raise argument_error("the matrix's size", [num_rows, num_cols], "that of the diagonal")
    return where(call, eye(call, size, dtype="bool"), expand_dims(call, x, -1), padding_value)


@bare("diag", "linalg.diag_part", "MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def diag_part(call: Call, x: Any, k: Any = 0, padding_value: Any = 0, align: Any = None) -> Any:
    """Return the main diagonal, which needs no padding."""
    _check_main_diagonal(k)
    return reduce_sum(call, _zero_unless(call, eye(call, _side_of(call, x), dtype="bool"), as_tensor(call, x)), -1)


@bare("diag", "linalg.set_diag", "MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def set_diag(call: Call, x: Any, diagonal: Any, k: Any = 0, align: Any = None) -> Any:
    _check_main_diagonal(k)
    return where(call, eye(call, _side_of(call, x), dtype="bool"), expand_dims(call, diagonal, -1), x)


@bare("sequence_mask", "sequence_mask")
def sequence_mask(call: Call, lengths: Any, maxlen: Any = None, dtype: Any = None) -> Any:
    """Lower tf.sequence_mask. Without `maxlen`, the longest sequence of the batch decides the size."""
    lengths = as_tensor(call, lengths)
    positions = call.apply(ops.Arange(), lengths) if maxlen is None else arange(call, maxlen)
    return convert_to_tensor(call, less(call, positions, expand_dims(call, lengths, rank_of(lengths))), dtype)
