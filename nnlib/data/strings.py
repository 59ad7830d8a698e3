"""Checking the text that a caller hands to a model."""

import sys
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, on_host
from nnlib.common.sparse import is_sparse


def as_strings(what: str, value: Any) -> Array:
    """Return `value` as a NumPy array of Python strings. Bytes are decoded as UTF-8."""
    if is_sparse(value):
        raise ValueError(f"{what} takes text, but is a sparse matrix")
    array = np.asarray(on_host(value), dtype=object)
    if set(map(type, array.flat)) <= {str}:  # the usual case
        return array
    strings = np.empty(array.shape, object)
    for place, cell in np.ndenumerate(array):
        strings[place] = _as_string(what, cell, place[0] if place else 0)
    return strings


def _as_string(what: str, cell: object, sample: int) -> str:
    if isinstance(cell, str):
        return str.__str__(cell)  # its characters, whatever a subclass such as an enum prints
    if isinstance(cell, bytes):
        try:
            return cell.decode()
        except UnicodeDecodeError as error:
            found = cell[max(0, error.start - 20) : error.end + 20]
            raise ValueError(
                f"{what} is not UTF-8 in sample {sample}, at byte {error.start} of {found!r}. "
                "Decode it first, as with .decode('latin-1')"
            ) from None
    if cell is None or cell is getattr(sys.modules.get("pandas"), "NA", None) or _is_nan(cell):
        raise ValueError(
            f"{what} takes text, but sample {sample} is missing: it holds {cell}. Fill the gaps, as with .fillna('')"
        )
    if isinstance(cell, list | tuple | np.ndarray):
        raise ValueError(f"{what} has samples of unequal length. Pad the short ones with ''")
    raise ValueError(
        f"{what} takes text, but sample {sample} holds the {type(cell).__name__} {cell!s:.40}. "
        "Convert it as the model's training data was, as with .astype(str)"
    )


def _is_nan(cell: object) -> bool:
    return isinstance(cell, float | np.floating) and bool(np.isnan(cell))
