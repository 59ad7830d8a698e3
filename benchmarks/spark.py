"""ResNet-50 through nnlib.spark.Transformer on two executors, beside the CPU engine and Keras in predict_batch_udf.

python -m benchmarks.spark [ROWS]
"""

import contextlib
import io
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import DataFrame, SparkSession, functions, types

import nnlib
from nnlib.common import relative_error
from nnlib.common.arrays import Array
from nnlib.spark import Transformer
from translator import translate

EXECUTORS, BATCH_ROWS, DISTINCT_IMAGES = 2, 16, 16
SHAPE = 224, 224, 3
_MEGABYTES_PER_PAGE = os.sysconf("SC_PAGE_SIZE") / 2**20


def list_descendants() -> list[list[str]]:
    """Return the fields of /proc/PID/stat behind the command, for every process that this one started at any remove."""
    processes = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            processes[path.parent.name] = path.read_text().rpartition(")")[2].split()
    family = [str(os.getpid())]
    for parent in family:
        family += [pid for pid, fields in processes.items() if fields[1] == parent]
    return [processes[pid] for pid in family[1:]]


def count_processor_seconds() -> float:
    """Of Spark's JVMs and Python workers, with those that have ended."""
    return sum(int(ticks) for fields in list_descendants() for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def watch_memory() -> Iterator[list[float]]:
    """Yield a list that fills with samples of Spark's resident megabytes."""
    samples: list[float] = []
    is_done = threading.Event()

    def sample() -> None:
        while not is_done.wait(0.25):
            samples.append(sum(int(fields[21]) for fields in list_descendants()) * _MEGABYTES_PER_PAGE)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        is_done.set()


def encode_jpeg(seed: int) -> bytes:
    coarse = np.random.default_rng(seed).integers(0, 256, (28, 28, 3), "uint8")
    stream = io.BytesIO()
    Image.fromarray(coarse).resize(SHAPE[:2], Image.Resampling.BICUBIC).save(stream, "JPEG")
    return stream.getvalue()


def write_table(path: Path, cells: list[Any], rows: int) -> str:
    """Write a Parquet file for each executor, in which the cells repeat."""
    path.mkdir()
    ids = np.arange(rows // EXECUTORS) % len(cells)
    table = pa.table({"id": ids, "x": pa.array(cells).take(ids)})
    for executor in range(EXECUTORS):
        pq.write_table(table, path / f"{executor}.parquet", row_group_size=BATCH_ROWS, use_dictionary=False)
    return str(path)


def score_with_keras(source: str) -> Callable[[DataFrame], DataFrame]:
    def load_model() -> Callable[[Array], Array]:
        import keras
        import tensorflow as tf

        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        return keras.models.load_model(source).predict_on_batch

    scores = types.ArrayType(types.FloatType())
    udf = predict_batch_udf(load_model, return_type=scores, batch_size=BATCH_ROWS, input_tensor_shapes=[list(SHAPE)])
    return lambda frame: frame.withColumn("y", udf(functions.col("x")))


def start_spark() -> SparkSession:
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings: dict[str, Any] = {
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.log.level": "ERROR",
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.sql.execution.arrow.maxRecordsPerBatch": BATCH_ROWS,
        "spark.sql.parquet.columnarReaderBatchSize": BATCH_ROWS,
        "spark.sql.files.maxPartitionBytes": "8g",
    }
    return SparkSession.builder.master(f"local-cluster[{EXECUTORS},1,1024]").config(map=settings).getOrCreate()


def main(scratch: Path, rows: int) -> None:
    import keras

    os.environ["NN2DML_THREADS"] = "1"  # as each task has
    source = str(scratch / "resnet.keras")
    model = keras.applications.ResNet50(weights=None, classifier_activation=None)
    model.save(source)
    folder = translate(source, scratch / "resnet", target="python")
    files = [encode_jpeg(seed) for seed in range(DISTINCT_IMAGES)]
    x = np.array([Image.open(io.BytesIO(file)) for file in files], "float32")
    expected = model.predict_on_batch(x)
    net = nnlib.load(folder)
    net.predict(x)

    def time_engine() -> float:
        start = time.thread_time()
        for _ in range(3):
            net.predict(x)
        return (time.thread_time() - start) / (3 * len(x))

    spark = start_spark()
    score = Transformer(folder, inputCol="x", outputCol="y").transform
    arrays = list(x.reshape(len(x), -1))
    cases: list[tuple[str, Callable[[DataFrame], DataFrame], list[Any]]] = [
        ("Transformer, JPEG files", score, files),
        ("Transformer, arrays", score, arrays),
        ("predict_batch_udf around Keras, arrays", score_with_keras(source), arrays),
    ]
    print("| Case | Rows | Seconds | Processor ms an image | The CPU engine's | Ratio | Peak MB |")
    print("|---|---|---|---|---|---|---|")
    for number, (name, transform, cells) in enumerate(cases):
        tables = [write_table(scratch / f"{number}-{count}", cells, count) for count in (rows, 10 * rows)]
        transform(spark.read.parquet(tables[0])).select("y").collect()  # loads the model, and warms the JVMs
        for table in tables:
            frame = spark.read.parquet(table)
            engine_seconds = time_engine()
            with watch_memory() as megabytes:
                processor_before = count_processor_seconds()
                start = time.perf_counter()
                results = transform(frame).select("id", "y").collect()
                seconds = time.perf_counter() - start
                per_image = (count_processor_seconds() - processor_before) / len(results)
            error = relative_error(np.array([row.y for row in results]), expected[[row.id for row in results]])
            if error > 1e-4:
                raise SystemExit(f"{name} differs from Keras by {error:.2g}")
            print(
                f"| {name} | {len(results)} | {seconds:.1f} | {1000 * per_image:.0f} | {1000 * engine_seconds:.0f} "
                f"| {per_image / engine_seconds:.2f} | {max(megabytes):.0f} |",
                flush=True,
            )
    spark.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 64)
