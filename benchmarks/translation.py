"""The cost of translating.

python -m benchmarks.translation            ResNet-50 beside tf2onnx. Run `make resnet` first, and install tf2onnx
python -m benchmarks.translation --lengths  how the time grows from 1,250 to 5,000 layers
python -m benchmarks.translation --saved    ResNet-50 as a SavedModel, beside the same model as .h5
python -m benchmarks.translation --onnx H5  a model to ONNX, beside tf2onnx
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from tests.support.long_networks import SHAPES, SUFFIXES, network
from translator import translate

MODELS = Path("build/resnet")
ROUNDS = 3
SHORT, LONG = 1250, 5000
TF2ONNX = """
import sys, keras, tensorflow as tf, tf2onnx
model = keras.models.load_model(sys.argv[1], compile=False)
signature = [tf.TensorSpec(model.inputs[0].shape)]
tf2onnx.convert.from_function(tf.function(model), signature, output_path=sys.argv[2])
"""
SAVE_RESNET = """
import sys, tf_keras
model = tf_keras.applications.ResNet50(weights=None)
model.save(sys.argv[1])
model.save(sys.argv[2])
"""


def measure(command: Sequence[str | Path]) -> tuple[float, float]:
    """Return a new process's seconds and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed; run it to see why: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def time_resnet() -> None:
    beside = Path(sys.executable).with_name
    with tempfile.TemporaryDirectory() as scratch:
        commands: dict[str, list[str | Path]] = {
            "tf2onnx": [sys.executable, "-c", TF2ONNX, MODELS / "resnet50.h5", f"{scratch}/model.onnx"],
            "keras2dml": [beside("keras2dml"), MODELS / "resnet50.h5", "-o", f"{scratch}/keras", "--force"],
            "caffe2dml": [beside("caffe2dml"), MODELS / "resnet50.prototxt", "-o", f"{scratch}/caffe", "--force"],
        }
        compare(commands, "tf2onnx")


def time_onnx_export(source: Path) -> None:
    keras2dml = Path(sys.executable).with_name("keras2dml")
    with tempfile.TemporaryDirectory() as scratch:
        commands: dict[str, list[str | Path]] = {
            "tf2onnx": [sys.executable, "-c", TF2ONNX, source, f"{scratch}/theirs.onnx"],
            "keras2dml": [keras2dml, source, "--target", "onnx", "-o", f"{scratch}/ours.onnx", "--force"],
        }
        compare(commands, "tf2onnx")


def time_saved_model() -> None:
    keras2dml = Path(sys.executable).with_name("keras2dml")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        measure([sys.executable, "-c", SAVE_RESNET, "model.h5", "saved"])
        commands: dict[str, list[str | Path]] = {
            ".h5": [keras2dml, "model.h5", "--force"],
            "configs": [keras2dml, "saved", "--force"],
            "signature": [keras2dml, "saved", "--force", "--signature", "serving_default"],
        }
        compare(commands, ".h5")


def compare(commands: dict[str, list[str | Path]], baseline: str) -> None:
    rounds = [{name: measure(command) for name, command in commands.items()} for _ in range(ROUNDS)]
    seconds = {name: statistics.median(results[name][0] for results in rounds) for name in commands}
    print(f"{'':12}{'seconds':>8}{'peak MB':>9}{f'{baseline} time / own':>20}")
    for name in commands:
        peak = max(results[name][1] for results in rounds)
        print(f"{name:12}{seconds[name]:8.2f}{peak:9.0f}{seconds[baseline] / seconds[name]:20.2f}")


def time_translation(shape: str, source: str, layers: int) -> float:
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        path = network(shape, layers).saved(source)
        start = time.process_time()
        translate(path)
        return time.process_time() - start


def time_lengths() -> None:
    print(f"Processor seconds for {LONG} layers, and over those for {SHORT}. Linear growth gives {LONG / SHORT:g}.")
    for source in SUFFIXES:
        time_translation("chain", source, 2)  # imports the reader, and compiles the templates
        for shape in SHAPES:
            short, long = (time_translation(shape, source, layers) for layers in (SHORT, LONG))
            print(f"{source:7}{shape:26}{long:6.1f}{long / short:6.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--lengths", dest="run", action="store_const", const=time_lengths, default=time_resnet)
    parser.add_argument("--saved", dest="run", action="store_const", const=time_saved_model)
    parser.add_argument("--onnx", type=Path, metavar="H5")
    arguments = parser.parse_args()
    if arguments.onnx:
        time_onnx_export(arguments.onnx)
    else:
        arguments.run()
