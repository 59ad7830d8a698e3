"""The Transformer on Spark's standalone cluster."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pyspark
import pytest
from pyspark.sql import functions as sql

from nnlib.spark import Transformer
from tests.support.compare import assert_close
from tests.support.keras_oracle import chain, randomize, saved
from tests.support.processes import PATIENCE_SECONDS, wait_for
from tests.support.spark import column, spark_session
from tests.support.spark_cluster import WAIT_FOR_WORKERS, WORKERS, kill_with_children, run_cluster
from translator import translate

ROWS, PARTITIONS, BATCH_ROWS = 8000, 8, 100


@pytest.fixture
def cluster(tmp_path):
    """A session on it, and the workers by name."""
    settings = WAIT_FOR_WORKERS | {"spark.sql.execution.arrow.maxRecordsPerBatch": str(BATCH_ROWS)}
    with run_cluster(tmp_path) as (url, workers), spark_session(url, tmp_path, settings) as spark:
        yield spark, workers


def make_gate(signals):
    """Return a stage that stops each worker in the middle of its second task, until the file `go` appears."""

    def pass_batches(batches):
        worker = Path(os.environ["TMPDIR"]).name
        for count, batch in enumerate(batches):
            if count == 2 and (signals / f"{worker}.finished").exists():
                (signals / f"{worker}.waiting").touch()
                while not (signals / "go").exists():
                    time.sleep(0.1)
            yield batch
        if pyspark.TaskContext.get().attemptNumber():
            (signals / f"{worker}.retried").touch()
        (signals / f"{worker}.finished").touch()

    return pass_batches


@pytest.mark.slow
def test_no_row_is_lost_or_doubled_when_a_worker_dies(cluster, tmp_path):
    spark, workers = cluster
    model = randomize(chain(keras, (3,), keras.layers.Dense(8, "tanh"), keras.layers.Dense(2)))
    stage = Transformer(translate(saved(model), "out", target="python"), inputCol="x", outputCol="y")
    shutil.rmtree("out")
    x = sql.array(sql.sin("id"), sql.cos("id"), sql.col("id") / ROWS)
    scored = stage.transform(spark.range(ROWS, numPartitions=PARTITIONS).withColumn("x", x))

    with ThreadPoolExecutor() as background:
        job = background.submit(scored.mapInArrow(make_gate(tmp_path), scored.schema).collect)
        try:
            wait_for(lambda: job.done() or all(Path(f"{name}.waiting").exists() for name in WORKERS))
            kill_with_children(workers["doomed"])
        finally:
            Path("go").touch()
        rows = job.result(PATIENCE_SECONDS)

    assert Path("doomed.finished").exists()
    assert Path("surviving.retried").exists()
    ids = np.arange(ROWS)
    assert column(rows, "id").tolist() == ids.tolist()
    assert_close(column(rows, "y"), model(np.column_stack([np.sin(ids), np.cos(ids), ids / ROWS])))
    assert [path for name in WORKERS for path in Path(name).glob("kernels-*") if path.is_file()] == []
