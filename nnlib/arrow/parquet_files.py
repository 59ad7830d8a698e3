"""Reading Parquet files and folders of them as one table, a batch at a time."""

import bisect
import contextlib
import itertools
import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nnlib.data import parquet_paths
from nnlib.data.by_name import list_names
from nnlib.data.file_errors import name_file_in_errors

_BYTES_AT_ONCE = 2**25
_BUFFER_BYTES = 2**18
"""For each column. Without a buffer, Arrow reads a whole row group, which may be the whole file."""
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
UNNAMED_INDEX = "__index_level_0__"


@contextlib.contextmanager
def _open_file(file: Path) -> Iterator[pq.ParquetFile]:
    with name_file_in_errors(file), file.open("rb") as stream:
        try:
            # Spark's timestamps are microseconds, and as nanoseconds they would wrap around after the year 2262.
            yield pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us")
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"it is damaged, or cannot be read as Parquet ({str(error).strip()})") from error


@dataclass(frozen=True)
class _PartFile:
    file: Path
    count: int
    schema: pa.Schema
    row_bytes: float
    """In the row group that has the largest rows."""
    partition: dict[str, str | None]
    """The values that the names of its folders give, as in year=2024."""

    @property
    def range_index(self) -> tuple[str, range] | None:
        """The name and the values of a RangeIndex, which pandas stores in no column."""
        for index in (self.schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, dict):
                values = range(index["start"], index["stop"], index["step"])
                name = UNNAMED_INDEX if index["name"] is None else str(index["name"])
                if len(values) == self.count and name not in self.schema.names:
                    return name, values
        return None


def _open_part(file: Path, root: Path) -> _PartFile:
    with _open_file(file) as parquet:
        schema = parquet.schema_arrow
        groups = [parquet.metadata.row_group(number) for number in range(parquet.num_row_groups)]
        if len(set(schema.names)) < len(schema):
            repeated = next(name for name in schema.names if schema.names.count(name) > 1)
            raise ValueError(f"it has several columns named {repeated!r}. Rename or remove the duplicates")
    row_bytes = max((group.total_byte_size / group.num_rows for group in groups if group.num_rows), default=0)
    pairs = [map(unquote, name.split("=", 1)) for name in file.relative_to(root).parts[:-1] if "=" in name]
    partition = {key: None if value == _NULL_PARTITION else value for key, value in pairs if key not in schema.names}
    return _PartFile(file, sum(group.num_rows for group in groups), schema, row_bytes, partition)


class ParquetTable:
    """The rows of the paths in their order, and within a folder in the natural order of its files' paths."""

    def __init__(self, paths: Sequence[Path], notes: list[str]) -> None:
        self.name = str(paths[0])
        parts = [_open_part(file, path) for path in paths for file in parquet_paths.find_parts(path, notes)]
        self._parts = [part for part in parts if part.count]
        if not self._parts:
            raise ValueError(f"{self.name}: it holds no rows")
        self.files = [part.file for part in self._parts]
        self.counts = [part.count for part in self._parts]
        self._first_rows = list(itertools.accumulate(self.counts, initial=0))
        stored = _unify_schemas(self._parts)
        partition_fields = [self._infer_partition_field(key) for key in self._parts[0].partition]
        index_fields = [pa.field(name, pa.int64()) for name in self._name_range_index()]
        self.schema = pa.schema([*index_fields, *stored, *partition_fields], stored.metadata)
        stored_index = (stored.pandas_metadata or {}).get("index_columns", [])
        self.index_columns = [name for name in stored_index if name in stored.names]
        self.index_columns += [field.name for field in index_fields]
        self.partition_columns = list(self._parts[0].partition)
        self.unordered_columns = self.index_columns + self.partition_columns
        """Those whose place among the columns means nothing, so that an input takes them only by name."""

    def _infer_partition_field(self, key: str) -> pa.Field:
        """Only what an integer would spell alike becomes one, so 007 stays text."""
        values = [part.partition[key] for part in self._parts]
        texts = [value for value in values if value is not None]
        if not texts or not all(_INTEGER.fullmatch(text) and abs(int(text)) < 2**63 for text in texts):
            return pa.field(key, pa.string())
        return pa.field(key, pa.int32() if all(abs(int(text)) < 2**31 for text in texts) else pa.int64())

    def _name_range_index(self) -> list[str]:
        """Return the column to make of the parts' RangeIndex, unless that only numbers their rows."""
        indices = [part.range_index for part in self._parts]
        names = {index and index[0] for index in indices}
        is_default = indices == [(UNNAMED_INDEX, range(count)) for count in self.counts]
        return [name for name in names if name] if len(names) == 1 and not is_default else []

    def name_row(self, row: int) -> str:
        position = bisect.bisect_right(self._first_rows, row) - 1
        return f"row {row - self._first_rows[position]} of {self.files[position]}"

    def read_batches(self, columns: Sequence[str], most_rows: int | None) -> Generator[pa.RecordBatch, None, None]:
        """Yield batches of at most `most_rows`, fewer if the rows are large, or without a limit the whole table."""
        schema = pa.schema([self.schema.field(name) for name in columns])
        row_bytes = max(1, *(part.row_bytes for part in self._parts))
        size = min(most_rows, 1 + int(_BYTES_AT_ONCE / row_bytes)) if most_rows else sum(self.counts)
        pending: list[pa.RecordBatch] = []
        count = 0
        for part in self._parts:
            for batch in _read_part(part, schema, size):
                if count + len(batch) > size:
                    yield _join_batches(pending)
                    count = 0
                pending.append(batch)
                count += len(batch)
        yield _join_batches(pending)


def _join_batches(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Empty the list, so that its batches can be freed."""
    joined = pa.concat_batches(batches) if len(batches) > 1 else batches[0]
    batches.clear()
    return joined


def _read_part(part: _PartFile, schema: pa.Schema, size: int) -> Iterator[pa.RecordBatch]:
    stored = [name for name in schema.names if name in part.schema.names]
    start = 0
    with _open_file(part.file) as parquet:
        for group in range(parquet.num_row_groups):  # Arrow cannot read nested dictionaries across row groups
            for batch in parquet.iter_batches(size, [group], stored, use_threads=False):
                rows = slice(start, start + len(batch))
                columns = [_cast_exactly(_read_column(part, batch, field.name, rows), field) for field in schema]
                yield pa.RecordBatch.from_arrays(columns, schema=schema)
                start = rows.stop


def _read_column(part: _PartFile, batch: pa.RecordBatch, name: str, rows: slice) -> pa.Array:
    if name in part.partition:
        return pa.repeat(pa.scalar(part.partition[name], pa.string()), len(batch))
    if name in batch.schema.names:
        return batch.column(name)
    assert part.range_index
    values = part.range_index[1][rows]
    return pa.array(np.arange(values.start, values.stop, values.step))


def _cast_exactly(column: pa.Array, field: pa.Field) -> pa.Array:
    """Give a part's column the type that it has in the whole table."""
    if column.type == field.type:
        return column
    if not (pa.types.is_decimal(column.type) and pa.types.is_floating(field.type)):  # Arrow would round those silently
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(field.type)
    raise ValueError(
        f"column {field.name!r} is {column.type} here, and the {field.type} that it needs for the other parts would "
        "change its values. Give it one type in all parts"
    )


def _unify_schemas(parts: Sequence[_PartFile]) -> pa.Schema:
    """Return the types that hold every part's values. pandas chooses them for each file by itself."""
    first = parts[0]
    schema = first.schema
    for part in parts[1:]:
        differing = set(part.schema.names) ^ set(schema.names) | part.partition.keys() ^ first.partition.keys()
        if differing:
            raise ValueError(
                f"{part.file} and {first.file} are not parts of one table: only one has {list_names(sorted(differing))}"
            )
        try:
            schema = pa.unify_schemas([schema, part.schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise ValueError(f"{part.file} has other types than the files before it: {error}") from None
    if len(parts) == 1:
        return schema
    return pa.schema(list(map(_widen_dictionary, schema)), schema.metadata)


def _widen_dictionary(field: pa.Field) -> pa.Field:
    """All parts together may have more categories than one part's indices can count."""
    if not pa.types.is_dictionary(field.type):
        return field
    return field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
