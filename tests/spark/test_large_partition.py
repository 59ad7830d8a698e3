"""Reading a DataFrame whose one partition is larger than the JVM's heap. That takes a JVM of its own."""

import pytest

from nnlib.arrow.dataframes import DataFrameTable
from tests.support.spark import spark_session

ROWS = 160
ROW_BYTES = 3_500_000


@pytest.mark.slow
def test_a_partition_may_be_larger_than_the_heap(tmp_path):
    settings = {"spark.driver.memory": "480m", "spark.sql.execution.arrow.maxRecordsPerBatch": "1"}
    with spark_session("local[1]", tmp_path, settings) as spark:
        frame = spark.range(ROWS, numPartitions=1).selectExpr("id", f"repeat(string(id % 10), {ROW_BYTES}) text")
        batches = DataFrameTable(frame).read_batches(["id", "text"], 4)
        assert [number for batch in batches for number in batch["id"].to_pylist()] == list(range(ROWS))
