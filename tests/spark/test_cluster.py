"""The Transformer on Spark's standalone cluster: a master and two workers, each a process of its own on loopback."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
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
from tests.support.spark import ENVIRONMENT, column, require_java, spark_session
from translator import translate

WORKERS = "doomed", "surviving"
ROWS, PARTITIONS, BATCH_ROWS = 8000, 8, 100
PATIENCE_SECONDS = 300


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def kill_with_children(daemon):
    if daemon.returncode is None:
        os.killpg(daemon.pid, signal.SIGKILL)
        daemon.wait()


@contextlib.contextmanager
def run_daemon(home, main_class, *arguments):
    """Run it with its own folders and an empty cache of kernels, in a process group that its executors join."""
    home.mkdir()
    spark_home = Path(pyspark.__file__).parent
    environment = os.environ | ENVIRONMENT | dict.fromkeys(["TMPDIR", "SPARK_LOCAL_DIRS", "NN2DML_CACHE"], str(home))
    environment |= {"SPARK_HOME": str(spark_home), "SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false"}
    command = [spark_home / "bin/spark-class", f"org.apache.spark.deploy.{main_class}"]
    command += ["--host", "127.0.0.1", "--port", "0", "--webui-port", "0", *arguments]
    with (home / "log").open("w") as log:
        daemon = subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        yield daemon
    finally:
        kill_with_children(daemon)


@pytest.fixture
def cluster(tmp_path):
    """A session on it, and the workers by name."""
    require_java()
    with contextlib.ExitStack() as running:
        running.enter_context(run_daemon(tmp_path / "master", "master.Master"))
        url = wait_for(lambda: re.search(r"spark://127\.0\.0\.1:\d+(?=\D)", (tmp_path / "master/log").read_text()))[0]
        workers = {}
        for name in WORKERS:
            arguments = "--cores", "1", "--memory", "1g", "--work-dir", tmp_path / name / "work", url
            workers[name] = running.enter_context(run_daemon(tmp_path / name, "worker.Worker", *arguments))
        settings = {
            "spark.sql.execution.arrow.maxRecordsPerBatch": str(BATCH_ROWS),
            "spark.cores.max": str(len(WORKERS)),
            "spark.scheduler.minRegisteredResourcesRatio": "1",
        }
        yield running.enter_context(spark_session(url, tmp_path, settings)), workers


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
