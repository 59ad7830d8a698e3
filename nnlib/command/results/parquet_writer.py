"""Writing a prediction as a Parquet file, with a row for each sample."""

from collections.abc import Mapping
from pathlib import Path

# The first import names the extra if PyArrow is missing.
from nnlib.arrow import conversion, footers  # isort: skip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nnlib.arrow.parquet_files import ParquetTable
from nnlib.command.results.destination import move_into_place
from nnlib.command.results.table_layout import TableLayout, make_distinct
from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType, is_text

_ROW_GROUP_BYTES = 2**24
_MOST_PENDING = 1024


class ParquetOutput:
    """Gathers batches into the row groups of a file in `scratch`, which replaces `destination` when it is whole."""

    def __init__(self, scratch: Path, destination: Path) -> None:
        self.destination = destination
        self._partial = scratch / "whole"
        self._writer: pq.ParquetWriter | None = None
        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        self._writer = self._writer or pq.ParquetWriter(self._partial, batch.schema)
        self._pending.append(batch)
        self._pending_bytes += batch.nbytes
        if self._pending_bytes >= _ROW_GROUP_BYTES or len(self._pending) >= _MOST_PENDING:
            self._flush()

    def write_arrays(self, columns: Mapping[str, Array]) -> None:
        """Write columns of text or of floats."""
        arrays = [conversion.write_lists(x, DType.STRING if is_text(x) else DType.FLOAT) for x in columns.values()]
        self.write(pa.record_batch(arrays, list(columns)))

    def _flush(self) -> None:
        if self._writer and self._pending:
            self._writer.write_table(pa.Table.from_batches(self._pending))
        self._pending = []
        self._pending_bytes = 0

    def finish(self) -> None:
        self._flush()
        self.close()
        move_into_place(self._partial, self.destination)

    def close(self) -> None:
        if self._writer:
            self._writer.close()


class ParquetWriter:
    """`table` is where the kept columns come from. Without one, they are text."""

    def __init__(self, layout: TableLayout, file: ParquetOutput, table: ParquetTable | None) -> None:
        self._layout = layout
        self._file = file
        self._table = table
        self._schema = pa.schema([])

    def add(self, rows: range, results: Mapping[str, Array]) -> None:
        kept, added, is_null = self._layout.arrange(rows, results)
        copied = [column if self._table else pa.array(column, pa.string()) for column in kept.values()]
        new = [conversion.write_lists(array, dtype) for _, array, dtype in added]
        if is_null.any():
            new = [column.take(pa.array(np.arange(len(rows)), mask=is_null)) for column in new]
        if not self._schema:
            # Spark ignores case, and refuses a file in which two names differ by nothing else.
            names = make_distinct((name for name, _, _ in added), kept, str.lower)
            self._schema = self._make_schema(list(kept), dict(zip(names, new, strict=True)))
        self._file.write(pa.RecordBatch.from_arrays(copied + new, schema=self._schema))

    def _make_schema(self, kept: list[str], new: Mapping[str, pa.Array]) -> pa.Schema:
        fields = [self._table.schema.field(name) if self._table else pa.field(name, pa.string()) for name in kept]
        schema = pa.schema(fields + [pa.field(name, column.type) for name, column in new.items()])
        return schema.with_metadata(footers.carry_over(self._table, kept, schema)) if self._table else schema

    def finish(self) -> str:
        self._file.finish()
        return self._layout.finish(self._schema.names, self._file.destination)
