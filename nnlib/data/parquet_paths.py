"""Telling which paths are Parquet tables, and finding their files. This needs no PyArrow."""

import os
from collections.abc import Sequence
from pathlib import Path

from nnlib.data import image_files
from nnlib.data.by_name import list_names

SUFFIXES = (".parquet", ".parq", ".pq")
_TRANSACTION_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def _is_hidden(name: str) -> bool:
    """Spark's rule, which covers _SUCCESS, _temporary and the checksums."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _has_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_parquet(path: Path) -> bool:
    """Whether it is named as a Parquet file, or is a folder with such files and without images."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path raises for a long text)
        return _has_suffix(path.name)
    has_parts = False
    for file in image_files.walk_files(path, _is_hidden, skipped=[]):
        if image_files.has_image_suffix(file):
            return False
        has_parts = has_parts or _has_suffix(file)
    return has_parts or _has_suffix(path.name)


def are_parquet(paths: Sequence[Path]) -> bool:
    """Whether the paths make up one Parquet table. Raise ValueError if only some of them are Parquet."""
    tables = list(filter(is_parquet, paths))
    if others := tables and [path for path in paths if path not in tables]:
        raise ValueError(f"{tables[0]} is Parquet, and {others[0]} is not. Give one table that has all the columns")
    return bool(tables)


def find_parts(path: Path, notes: list[str]) -> list[Path]:
    """Return the file itself, or a folder's Parquet files in natural order."""
    if not path.is_dir():
        return [path]
    for pattern, kind in _TRANSACTION_LOGS.items():
        if any(path.glob(pattern)):
            raise ValueError(
                f"{path} is a table of {kind}, whose files may hold deleted rows. Read it with Spark, as a DataFrame"
            )
    files = list(image_files.walk_files(path, _is_hidden, [], image_files.natural_sort_key))
    if others := [os.path.relpath(file, path) for file in files if not _has_suffix(file)]:
        notes.append(f"In {path}, skipped what is not named as Parquet: {list_names(others)}")
    return [Path(file) for file in files if _has_suffix(file)]
