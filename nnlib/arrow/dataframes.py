"""Reading a Spark DataFrame on the driver, in pieces of bounded size and without a shared folder."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, functions
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import StructField

from nnlib.arrow.column_types import VECTOR_SIZE
from nnlib.data.batching import batch_slices

_MESSAGE_BYTES = 2**21
_FETCH_BYTES = 2**25
"""The driver fetches a partition whole, so larger ones are cut into pieces of about this size."""


def convert_field(field: StructField) -> pa.Field:
    try:
        arrow_type = to_arrow_type(field.dataType)
    except TypeError:  # no model takes it, so it only needs a type that says so
        arrow_type = pa.opaque(pa.null(), field.dataType.simpleString(), "Spark")
    size = field.metadata.get("ml_attr", {}).get("num_attrs")
    return pa.field(field.name, arrow_type, metadata={VECTOR_SIZE: str(size)} if size else None)


class DataFrameTable:
    name = "the DataFrame"
    unordered_columns = ()

    def __init__(self, frame: DataFrame) -> None:
        if frame.isStreaming:
            raise ValueError("the DataFrame is a stream, which has no end. Train on each batch with foreachBatch")
        self._frame = frame
        self.schema = pa.schema(map(convert_field, frame.schema))

    def name_row(self, row: int) -> str:
        return f"row {row} of the DataFrame"

    def read_batches(self, columns: Sequence[str], most_rows: int) -> Generator[pa.RecordBatch, None, None]:
        """Compute the columns once, keep them on the executors' disks, and yield their rows in order."""
        messages = self._serialize(columns)
        # A DataFrame's own cache would hold 100 blocks of 4 MB in each task's heap, even on its way to the disk.
        stored = messages.rdd.persist(StorageLevel.DISK_ONLY)
        try:
            messages = self._frame.sparkSession.createDataFrame(stored, messages.schema)
            # With a DataFrame's own iterator, the heap of a Spark 4.3 driver fills up as the partitions are fetched.
            for row in _bound_partitions(messages).rdd.toLocalIterator():
                batch = pa.ipc.open_stream(row.message).read_next_batch().rename_columns(list(columns))
                yield from (batch[rows] for rows in batch_slices(len(batch), most_rows))
        finally:
            stored.unpersist()

    def _serialize(self, columns: Sequence[str]) -> DataFrame:
        """Return a DataFrame whose rows are Arrow batches, each with a `number` that gives their order."""
        message_bytes = _MESSAGE_BYTES

        # Spark pickles an inner function by value. It names nothing of nnlib, so the workers need none.
        def write_messages(batches: Iterable[Any]) -> Iterator[Any]:
            for batch in filter(len, batches):
                step = math.ceil(len(batch) / (1 + batch.nbytes // message_bytes))
                for start in range(0, len(batch), step):
                    sink = pa.BufferOutputStream()
                    with pa.ipc.new_stream(sink, batch.schema) as writer:
                        writer.write_batch(batch.slice(start, step))
                    yield pa.record_batch({"message": [sink.getvalue().to_pybytes()]})

        # Spark would parse the columns' names, and so trip over dots, backticks and repeats.
        numbered = self._frame.toDF(*(f"_{position}" for position in range(len(self.schema))))
        selected = numbered.select(*(f"_{self.schema.names.index(name)}" for name in columns))
        messages = selected.mapInArrow(write_messages, "message binary")
        return messages.withColumn("number", functions.monotonically_increasing_id())


def _bound_partitions(messages: DataFrame) -> DataFrame:
    by_partition = messages.groupBy(functions.spark_partition_id()).agg(functions.sum(functions.length("message")))
    sizes = [size for _, size in by_partition.collect()]
    if max(sizes, default=0) <= _FETCH_BYTES:
        return messages
    return messages.repartitionByRange(math.ceil(sum(sizes) / _FETCH_BYTES), "number").sortWithinPartitions("number")
