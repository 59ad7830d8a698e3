"""Time predicting and training on a Parquet table against arrays in memory, and measure the peak memory.

python -m benchmarks.parquet [--rows 500000] [--large-rows 4000000]

The table has an id, a list of 32 floats and a label, in one row group. Rates are rows for each second of processor
time on one thread, and include opening the table and writing the output.
"""

import argparse
import contextlib
import functools
import io
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import nnlib
from benchmarks.measuring import read_peak_megabytes, time_round
from nnlib.command.cli import commands
from nnlib.common import Array

FEATURES = 32
UNITS = (64, 64, 3)
SECONDS = 2
TASKS = {"`predict`": None, "An epoch, in batches of 32": 32, "An epoch, in batches of 512": 512}
"""The batch size of training, or None to predict."""


def write_model(folder: Path) -> None:
    import keras  # here, so that the processes whose memory is measured load neither

    from translator import translate

    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(units, "relu") for units in UNITS[:-1]]
    last = keras.layers.Dense(UNITS[-1], "softmax")
    model = keras.Sequential([keras.Input((FEATURES,), name="x"), *hidden, last])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.save(folder.with_suffix(".keras"))
    translate(folder.with_suffix(".keras"), folder, target="python")


def write_table(file: Path, rows: int) -> tuple[Array, Array]:
    """Return its samples and labels."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, FEATURES), "float32")
    labels = rng.integers(0, UNITS[-1], rows)
    lists = pa.ListArray.from_arrays(np.arange(rows + 1) * FEATURES, x.ravel())
    pq.write_table(pa.table({"id": np.arange(rows), "x": lists, "label": labels}), file, row_group_size=rows)
    return x, labels


def run_on_table(folder: Path, file: Path, batch_size: int | None) -> None:
    if batch_size:
        nnlib.load(folder).fit(nnlib.data.table(file, target="label"), batch_size=batch_size)
        return
    arguments = ["predict", str(file), "-o", str(file.with_name("scored.parquet"))]
    with contextlib.redirect_stdout(io.StringIO()):
        commands.main(arguments, obj=folder / "model.py", standalone_mode=False)


def run_on_arrays(folder: Path, x: Array, labels: Array, batch_size: int | None) -> None:
    if batch_size:
        nnlib.load(folder).fit(x, labels, batch_size=batch_size)
    else:
        nnlib.load(folder).predict(x)


def measure_rate(run: Callable[[], None], rows: int) -> float:
    run()  # compiles the kernels
    return rows / time_round(run, SECONDS, time.process_time)


def measure_peak(run: Callable[[], None]) -> float:
    """Return the megabytes of a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(run).result()
        return read_peak_megabytes(pool.submit(os.getpid).result())


def main(scratch: Path, rows: int, large_rows: int) -> None:
    os.environ["NN2DML_THREADS"] = "1"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    folder = scratch / "model"
    small = scratch / "small.parquet"
    large = scratch / "large.parquet"
    write_model(folder)
    write_table(large, large_rows)
    x, labels = write_table(small, rows)
    sizes = f"Peak memory, {rows:,} rows | {large_rows:,} rows ({large.stat().st_size / 2**20:,.0f} MB)"
    print(f"| | Arrays in memory | Parquet | {sizes} |")
    print("|---|---|---|---|---|")
    for task, batch_size in TASKS.items():
        on_arrays = functools.partial(run_on_arrays, folder, x, labels, batch_size)
        on_small, on_large = (functools.partial(run_on_table, folder, file, batch_size) for file in (small, large))
        rates = [f"{measure_rate(run, rows):,.0f}" for run in (on_arrays, on_small)]
        peaks = [f"{measure_peak(run):,.0f} MB" for run in (on_small, on_large)]
        print(f"| {task} | {' | '.join(rates + peaks)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--large-rows", type=int, default=4_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), options.rows, options.large_rows)
