"""What a call costs on the CPU engine, on SystemDS and on Spark: the first, the second, and one with many rows.

python -m benchmarks.engines
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np

import nnlib
from benchmarks.cpu.families import build_from_layers
from nnlib.common.arrays import Array
from nnlib.common.tolerance import relative_error
from translator import translate

ENGINES: dict[str, dict[str, Any]] = {"cpu": {}, "systemds": {}, "spark": {"master": "local[2]", "tasks": 2}}
MANY_ROWS = {"Table": 100_000, "Digits": 4096, "Grus": 4096, "MobileNetV2": 32, "ResNet50": 16}


def build_model(name: str) -> keras.Model:
    keras.utils.set_random_seed(0)
    model = build_from_layers(keras, name)
    return getattr(keras.applications, name)(weights=None) if model is None else model


def time_call(net: nnlib.Net, x: Array, expected: Array) -> float:
    start = time.perf_counter()
    y = net.predict(x)
    seconds = time.perf_counter() - start
    if (error := relative_error(y, expected)) > 1e-4:
        raise SystemExit(f"{net} differs from Keras by {error:.2g}")
    return seconds


def main(scratch: Path) -> None:
    print("| Model | Engine | First call, s | Second call, s | Rows | That call, s | Over the CPU engine's |")
    print("|---|---|---|---|---|---|---|")
    for name, rows in MANY_ROWS.items():
        model = build_model(name)
        model.save(scratch / f"{name}.keras")
        folder = translate(scratch / f"{name}.keras", scratch / name)
        x = np.random.default_rng(0).random((rows, *model.input_shape[1:]), "float32")
        expected = model.predict(x, batch_size=1024, verbose=0)
        large_calls = {}
        for engine, options in ENGINES.items():
            net = nnlib.load(folder, engine, **options)
            first, second = (time_call(net, x[[row]], expected[[row]]) for row in (0, 1))
            large_calls[engine] = min(time_call(net, x, expected) for _ in range(2))
            del net  # and its JVM with it
            print(
                f"| {name} | `{engine}` | {first:.2g} | {second:.2g} | {rows:,} | {large_calls[engine]:.2g} "
                f"| {large_calls[engine] / large_calls['cpu']:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
