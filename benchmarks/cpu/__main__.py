"""Print each peer's time over ours. Phrases on the command line select the rows that contain one.

python -m benchmarks.cpu
"""

import collections
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.cpu.families import FAMILIES, WITHOUT_ONNX
from benchmarks.cpu.worker import Worker
from benchmarks.cpu.workloads import BATCH, STEPS
from benchmarks.layers import LAYERS, name_pass
from benchmarks.measuring import describe_target
from nnlib.engines.cpu import target

ROUNDS = {"predict": 9, "stream": 9, "train": 5, "layer": 7, "sparse": 7}
STARTS = 3
OURS = "nn2dml"
PREDICT_TARGETS: dict[str, float | None] = {"Keras": 1.3, "ONNX Runtime": 0.8, "OpenVINO": None}


@dataclass(frozen=True)
class Row:
    title: str
    workload: str
    arguments: tuple[object, ...]
    targets: dict[str, float | None]
    """For each peer, the least that its time over ours should be."""
    tolerance: float = 1e-3
    """Over the largest value. Random weights amplify rounding."""
    from_start: bool = False
    mean: str = ""
    """The geometric mean that it counts in."""


def list_rows() -> Iterator[Row]:
    models = {"ResNet-50": "ResNet50", "MobileNetV2": "MobileNetV2"}
    for title, model in models.items():
        for count in 1, 16:
            targets = PREDICT_TARGETS | ({"ONNX Runtime": 1.0} if model == "ResNet50" else {})
            yield Row(f"{title} predict, batch {count}", "predict", (model, count), targets, mean="predict")
    for model, family in FAMILIES.items():
        targets = {"Keras": PREDICT_TARGETS["Keras"]} if model in WITHOUT_ONNX else PREDICT_TARGETS
        for count in family.batches:
            yield Row(f"{family.title} predict, batch {count:,}", "predict", (model, count), targets, mean="predict")
    for count in 1, 16:
        yield Row(f"Caffe's ResNet-50 predict, batch {count}", "predict", ("Caffe", count), {"OpenCV": None})
    trained = [(title, model, BATCH) for title, model in models.items()]
    trained += [(each.title, model, each.training_batch) for model, each in FAMILIES.items() if each.training_batch]
    for title, model, count in trained:
        yield Row(f"{title} training step, batch {count}", "train", (model,), {"Keras": 1.0}, 5e-2, mean="training")
    for title, model in ("Character LSTM", "Characters"), ("Time-series GRU", "Series"):
        yield Row(f"{title}, 100 stateful calls of one step", "stream", (model,), {"Keras": 1.0})
    yield Row("New process to first ResNet-50 answer", "predict", ("ResNet50", 1), {"Keras": 3.0}, from_start=True)
    for layer in LAYERS:
        for backward in False, True:
            yield Row(name_pass(layer, backward), "layer", (layer, backward), {"PyTorch": 1.0}, 1e-5)
    for name in "conv2d", "conv2d_backward_filter":
        yield Row(f"{name} at 1% density", "sparse", (name,), {"held dense": 2.0}, 1e-5)
    for title, model in models.items():
        for count in 10, 40:
            yield Row(f"{title} predict, batch {count} at once", "predict", (model, count), {"ten calls": 1.0})
    if target.current().name == "avx512":
        for model, count in ("ResNet50", 1), ("EfficientNetB0", 1), ("Lstms", 64), ("Transformer", 16):
            title = FAMILIES[model].title if model in FAMILIES else "ResNet-50"
            yield Row(f"{title}, batch {count}, on each build", "predict", (model, count), {"AVX2 build": None})


def measure(row: Row, scratch: Path) -> tuple[dict[str, list[float]], dict[str, float]]:
    """Return each engine's seconds in each round, and its peak megabytes."""
    engines = [OURS, *row.targets]
    seconds = {engine: list[float]() for engine in engines}
    for _ in range(STARTS if row.from_start else 1):
        with contextlib.ExitStack() as stack:
            workers = {}
            for engine in engines:
                workload = f"{row.workload}_{engine.lower().replace(' ', '_')}"
                workers[engine] = worker = Worker(workload, row.arguments, scratch / f"{engine}.npy")
                stack.callback(worker.stop)
                ours, theirs = (np.load(scratch / f"{name}.npy", "r") for name in (OURS, engine))
                error = abs(ours - theirs).max() / abs(theirs).max()
                if not error <= row.tolerance:
                    sys.exit(f"{row.title}: the outputs of {OURS} and {engine} differ by {error:.1e}")
            for _ in range(1 if row.from_start else ROUNDS[row.workload]):
                for engine, worker in workers.items():
                    taken = worker.startup if row.from_start else worker.run_round()
                    seconds[engine].append(taken / STEPS if row.workload == "train" else taken)
            peaks = {engine: worker.peak_megabytes() for engine, worker in workers.items()}
    return seconds, peaks


def time_compiling() -> float:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", "import nnlib, numpy; nnlib.relu(numpy.ones(1, 'f'))"]
        start = time.monotonic()
        subprocess.run(command, env=os.environ | {"NN2DML_CACHE": cache}, check=True, capture_output=True)
        return time.monotonic() - start


def choose_target(row: Row, peer: str, seconds: float) -> float | None:
    """Beside a very short call of ONNX Runtime, Python's own time weighs most."""
    if peer == "ONNX Runtime" and seconds < 1e-3:
        return 0.4 if seconds >= 50e-6 else None
    return row.targets[peer]


def main(phrases: list[str]) -> None:
    done = subprocess.run([sys.executable, "-m", "benchmarks.cpu.models"], capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    print(f"The first run ever compiles for {time_compiling():.0f} s.\n")
    print("| Work | Our ms | Peer | Its ms | Its time / ours (range) | Target | Our MB | Its MB |\n" + "|---" * 8 + "|")
    medians = collections.defaultdict[str, list[float]](list)
    for row in list_rows():
        if phrases and not any(phrase in row.title for phrase in phrases):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            seconds, peaks = measure(row, Path(scratch))
        for peer in row.targets:
            ratios = np.divide(seconds[peer], seconds[OURS])
            goal = choose_target(row, peer, statistics.median(seconds[peer]))
            if row.mean:
                medians[f"{row.mean}, {peer}"].append(float(np.median(ratios)))
            ours, theirs = (f"{1000 * statistics.median(seconds[engine]):,.2f}" for engine in (OURS, peer))
            ratio = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
            verdict = describe_target(goal, float(np.median(ratios)))
            cells = row.title, ours, peer, theirs, ratio, verdict, f"{peaks[OURS]:,.0f}", f"{peaks[peer]:,.0f}"
            print(f"| {' | '.join(cells)} |", flush=True)
    print()
    for title, values in medians.items():
        print(f"{title}: a geometric mean of {statistics.geometric_mean(values):.2f}, and at worst {min(values):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
