"""The ONNX export beside tf2onnx, which is in the extra `bench`.

python -m benchmarks.onnx_export            the conversion of ResNet-50, and each model's file on ONNX Runtime
python -m benchmarks.onnx_export UNet Grus  only these models' files
"""

import functools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import onnxruntime

import translator
from benchmarks.cpu.families import FAMILIES, IMAGE, WITHOUT_ONNX, Family
from benchmarks.cpu.models import build_model, write_onnx
from benchmarks.layers import noise
from benchmarks.measuring import time_round
from nnlib.common import TOLERANCE, Array, relative_error

MODELS = Path("build/bench/onnx_export")
ROUNDS, ROUND_SECONDS = 15, 0.15
TIMED = {
    "ResNet50": Family("ResNet-50", None, IMAGE, (1, 8)),
    "MobileNetV2": Family("MobileNetV2", None, IMAGE, (1, 16)),
    **FAMILIES,
}


def write_model_files(name: str) -> None:
    """Write the Keras file and tf2onnx's, unless they are there."""
    if (MODELS / name).with_suffix(".keras").exists():
        return
    MODELS.mkdir(parents=True, exist_ok=True)
    model = build_model(keras, name)
    for seed, weight in enumerate(model.trainable_weights):
        if weight.name in ("bias", "beta", "gamma"):  # tf2onnx drops the zeros and ones that no trained model has
            weight.assign_add(noise(*weight.shape, seed=seed) / 100)
    if name not in WITHOUT_ONNX:
        write_onnx(model, name, MODELS)
    model.save(MODELS / f"{name}.keras")


def time_conversion() -> None:
    write_model_files("ResNet50")
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "resnet50.h5"
        keras.models.load_model(MODELS / "ResNet50.keras").save(source)
        # From a small process, since a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, "-m", "benchmarks.translation", "--onnx", source], check=True)


def open_session(file: Path) -> Any:
    """With one thread, processor time measures the file and not the machine's other work."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options)


def predict(session: Any, x: Array) -> Array:
    y: Array = session.run(None, {session.get_inputs()[0].name: x})[0]
    return y


def time_files(name: str) -> None:
    write_model_files(name)
    source = MODELS / f"{name}.keras"
    files = [translator.translate(source, MODELS / f"{name}.nn2dml.onnx", target="onnx", force=True).folder]
    if name not in WITHOUT_ONNX:
        files.append(source.with_suffix(".onnx"))
    sessions = [open_session(file) for file in files]
    model = keras.models.load_model(source)
    for batch in TIMED[name].batches:
        x = noise(batch, *TIMED[name].shape)
        expected = model(x).numpy()
        ours, *theirs = (relative_error(predict(session, x), expected) for session in sessions)
        if max([ours, *theirs]) > 10 * TOLERANCE:
            sys.exit(f"{name} differs from Keras: our file by {ours:.1e}, and tf2onnx's by {theirs}")
        calls = [functools.partial(predict, session, x) for session in sessions]
        rounds = [[time_round(call, ROUND_SECONDS, time.process_time) for call in calls] for _ in range(ROUNDS)]
        milliseconds = 1000 * statistics.median(times[0] for times in rounds)
        ratio = f"{statistics.median(times[1] / times[0] for times in rounds):.2f}" if theirs else ""
        print(f"{TIMED[name].title:22}{batch:8,}{milliseconds:10.2f}{ratio:>22}{ours:14.0e}", flush=True)


def main(names: list[str]) -> None:
    if unknown := set(names) - TIMED.keys():
        sys.exit(f"There is no model {min(unknown)}. Choose from {', '.join(TIMED)}")
    if not names:
        time_conversion()
    print(f"{'':22}{'batch':>8}{'our ms':>10}{'tf2onnx time / ours':>22}{'from Keras':>14}")
    for name in names or TIMED:
        time_files(name)


if __name__ == "__main__":
    main(sys.argv[1:])
