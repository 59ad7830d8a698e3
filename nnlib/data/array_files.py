"""Reading a NumPy, CSV or text file as the samples of the inputs that it serves."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType
from nnlib.common.shapes import show_shape
from nnlib.data import csv_files, numpy_files, text_files
from nnlib.data.file_errors import name_file_in_errors
from nnlib.data.table_columns import ColumnOptions, InputColumns, is_table, locate_columns, split_columns
from nnlib.data.tables import Selection, Table
from nnlib.storage.manifest import Input


def read(path: Path, inputs: Mapping[str, Input], options: ColumnOptions, notes: list[str]) -> dict[str, Array] | None:
    """Return each input's samples, or None if `path` is for the reader of images."""
    takes_text = any(spec.dtype is DType.STRING for spec in inputs.values())
    with name_file_in_errors(path):
        if path.is_dir():
            if takes_text:
                raise ValueError(
                    "it is a folder, but text comes in a CSV file, or in a file with a sample on each line"
                )
            return None
        if path.suffix.lower() in (".npy", ".npz"):
            return {name: _read_numpy(path, name, inputs, options) for name in inputs}
        if is_table(path):
            return _read_table(path, inputs, options, notes)
        if takes_text:
            lines = text_files.read_lines(path, notes)[:, None]
            return {name: _unflatten_rows(lines, name, spec) for name, spec in inputs.items()}
        return None


def names_all_inputs(file: Path, inputs: Mapping[str, Input], options: ColumnOptions) -> bool:
    """Whether `file` is a table with the columns of every input."""
    with name_file_in_errors(file):
        return is_table(file) and InputColumns(Table(file, inputs), inputs, options).has_all


def list_unread_columns(file: Path, inputs: Mapping[str, Input], options: ColumnOptions) -> list[str]:
    with name_file_in_errors(file):
        return InputColumns(Table(file, inputs), inputs, options).list_unread()


def read_text_columns(files: Sequence[Path], values: Sequence[str], option: str) -> dict[str, Array]:
    """Return the columns that an option lists, as they are written, joined over the files."""
    parts: dict[str, list[Array]] = {}
    for file in files:
        with name_file_in_errors(file):
            table = Table(file, ())
            names = list(dict.fromkeys(split_columns(table, values)))
            positions = locate_columns(table, names, f"{option} asks for it")
            [matrix] = table.read([Selection(positions, DType.STRING)], notes=[])
        for name, column in zip(names, matrix.T, strict=True):
            parts.setdefault(name, []).append(column)
    return {name: np.concatenate(columns) for name, columns in parts.items()}


def _read_numpy(file: Path, name: str, inputs: Mapping[str, Input], options: ColumnOptions) -> Array:
    spec = inputs[name]
    array = numpy_files.read(
        file, name, len(inputs) == 1, aliases=options.keys.spellings(name), is_text=spec.dtype is DType.STRING
    )
    if array.ndim == 0:
        raise ValueError(f"it holds a single number, but input {name!r} is {show_shape(spec.shape)}")
    return array


def _read_table(file: Path, inputs: Mapping[str, Input], options: ColumnOptions, notes: list[str]) -> dict[str, Array]:
    columns = InputColumns(Table(file, inputs), inputs, options)
    if not columns.is_one_array:
        return {name: _unflatten_rows(rows, name, inputs[name]) for name, rows in columns.read(notes).items()}
    columns.note_ignored_names(notes)
    ((name, spec),) = inputs.items()
    try:
        return {name: _unflatten_rows(csv_files.read(file, notes, dtype=spec.dtype), name, spec)}
    except ValueError:
        columns.check_for_other_columns()
        raise


def _unflatten_rows(rows: Array, name: str, spec: Input) -> Array:
    """Give the rows of a CSV file the input's shape, of which one size may be free."""
    sizes = [-1 if size is None else size for size in spec.shape[1:]]
    if sizes.count(-1) > 1:
        raise ValueError(f"input {name!r} is {show_shape(spec.shape)}, and a row does not tell its sizes: use .npy")
    width = abs(math.prod(sizes))
    has_free_size = -1 in sizes
    fits = rows.shape[1] % width == 0 if has_free_size else rows.shape[1] == width
    if not fits:
        wanted = f"a multiple of {width}" if has_free_size else width
        advice = ". If the first column is an index, remove it" if _has_index_column(rows) else ""
        raise ValueError(
            f"a row has {rows.shape[1]} values; input {name!r} {show_shape(spec.shape)} needs {wanted}{advice}"
        )
    if has_free_size and width == 1:
        check_no_index(rows)
    return rows.reshape(len(rows), *sizes)


def _has_index_column(rows: Array) -> bool:
    """Whether the first of several columns counts the rows, from 0 or from 1."""
    return rows.shape[1] > 1 and any(np.array_equal(rows[:, 0], np.arange(len(rows)) + start) for start in (0, 1))


def check_no_index(rows: Array) -> None:
    """Refuse a likely index column, in a table whose width would not give it away."""
    if len(rows) > 3 and _has_index_column(rows):
        raise ValueError("its first column counts the rows. Remove it if it is an index; otherwise give a .npy")
