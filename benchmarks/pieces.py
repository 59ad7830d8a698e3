"""Time each piece of the CPU engine that stands in place of a library's, beside that. It needs `make bench`'s models.

python -m benchmarks.pieces
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numba
import numpy as np

from benchmarks.cpu import workloads
from benchmarks.layers import Call, noise
from nnlib.engines.cpu import library, memory
from nnlib.engines.cpu.tuned.pointwise import flat_split
from nnlib.reference.pointwise import PLAIN_RELU

ROUNDS = 7
REST_SECONDS = 0.25
_SMALL_LAYER = 2**16
_LAUNCHES = 2000
_OUR_START = "import numpy, nnlib; nnlib.relu(numpy.ones(1, 'f'))"
_NUMBAS_START = """
import numba, numpy, nnlib

@numba.njit(cache=True)
def relu(x):
    return numpy.maximum(x, 0)

relu(numpy.ones(1, 'f'))
"""


def compare(title: str, ours: Call, peers: dict[str, Call], repeats: int = 1) -> None:
    calls = [ours, *peers.values()]
    seconds = np.zeros((ROUNDS + 1, len(calls)))
    for times in seconds:
        for i, call in enumerate(calls):
            time.sleep(REST_SECONDS)
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            times[i] = (time.perf_counter() - start) / repeats
    own, *others = seconds[1:].T
    for peer, theirs in zip(peers, others, strict=True):
        cells = [f"{1000 * statistics.median(each):,.3f}" for each in (own, theirs)]
        print(f"| {title} | {cells[0]} | {peer} | {cells[1]} | {np.median(theirs / own):.2f} |", flush=True)


def time_thread_pool() -> None:
    x = noise(_SMALL_LAYER)
    y = memory.empty((_SMALL_LAYER,))
    threads = library.thread_count()
    tasks, *sizes = flat_split(x.size)
    parts = np.array_split(x, threads), np.array_split(y, threads)

    def relu(x: np.ndarray, y: np.ndarray) -> None:
        for i in numba.prange(len(x)):
            y[i] = max(x[i], np.float32(0))

    parallel_relu = numba.njit(relu, parallel=True)
    numba.config.THREADING_LAYER = "workqueue"  # the one that needs no other package, and survives a fork
    with ThreadPoolExecutor(threads) as executor:
        peers: dict[str, Call] = {
            "Numba's `prange`": lambda: parallel_relu(x, y),
            "`concurrent.futures`": lambda: list(executor.map(lambda a, b: np.maximum(a, 0, out=b), *parts)),
        }
        title = f"The thread pool: a ReLU of {_SMALL_LAYER:,} values"
        compare(title, lambda: library.run("add_relu", tasks, x, None, y, *PLAIN_RELU, *sizes), peers, _LAUNCHES)


def _never_pool(_shape: object) -> int:
    return 0


def time_memory_pool() -> None:
    train = workloads.train_nn2dml("MobileNetV2")

    def train_without_pool() -> None:
        with mock.patch.object(memory, "_block_size", new=_never_pool):
            train()

    title = f"The memory pool: {workloads.STEPS} training steps of MobileNetV2"
    compare(title, train, {"`numpy.empty`": train_without_pool})


@contextlib.contextmanager
def _script(text: str) -> Iterator[Call]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "start.py")).write_text(text)
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        yield lambda: subprocess.run([sys.executable, path], env=environment, check=True)


def time_loader() -> None:
    with _script(_OUR_START) as ours, _script(_NUMBAS_START) as theirs:
        compare("The loader: a new process to its first ReLU", ours, {"Numba's cache, of that one kernel": theirs})


if __name__ == "__main__":
    print("| Piece | Our ms | In its place | Its ms | Its time / ours |\n" + "|---" * 5 + "|")
    time_thread_pool()
    time_memory_pool()
    time_loader()
