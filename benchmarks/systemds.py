"""Seconds per image of ResNet-50 on SystemDS once warm, beside plain DML of the same shape. Run `make resnet` first.

python -m benchmarks.systemds
"""

import statistics
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from nnlib.common.arrays import Array
from nnlib.engines.systemds.launchers import Launcher
from nnlib.storage import Manifest, binary_blocks, dml_files, folder

MODELS = Path("build/resnet").resolve()
FEW, MANY, ROUNDS = 5, 25, 3
# The blocks of each stage, and their narrow width.
STAGES = [(3, 64), (4, 128), (6, 256), (3, 512)]


class PlainResNet:
    """What an engineer would type: a built-in per layer, literal sizes, and batch norm reduced to two vectors."""

    def __init__(self, files: Iterable[str]) -> None:
        self._files = {dml_files.plain_name(file): file for file in files}
        self._setup: list[str] = []
        self._layers: list[str] = []
        self._unit("x", "x", "conv1", "bn1", (3, 224), (64, 7, 2))
        self._layers += ["x = max_pool(max(x, 0), input_shape=[1,64,112,112], pool_size=[3,3], stride=[2,2],"]
        self._layers += ["  padding=[1,1])"]
        channels, size = 64, 56
        for stage, (count, width) in enumerate(STAGES, 1):
            for block in range(count):
                stride = 2 if block == 0 and stage > 1 else 1
                self._block(f"layer{stage}_{block}", channels, size, width, stride)
                channels, size = 4 * width, size // stride
        self._read("fc_kernel", "fc_bias")
        self._layers += ["x = t(fc_kernel %*% rowMeans(matrix(x, 2048, 49)) + fc_bias)", "x = exp(x - max(x))"]

    def _read(self, *names: str) -> None:
        self._setup += [f'{name} = read($weights + "/{self._files[name]}")' for name in names]

    def _block(self, name: str, channels: int, size: int, width: int, stride: int) -> None:
        self._unit("y", "x", f"{name}_conv1", f"{name}_bn1", (channels, size), (width, 1, 1))
        self._unit("y", "max(y, 0)", f"{name}_conv2", f"{name}_bn2", (width, size), (width, 3, stride))
        self._unit("y", "max(y, 0)", f"{name}_conv3", f"{name}_bn3", (width, size // stride), (4 * width, 1, 1))
        if channels != 4 * width:
            shortcut = f"{name}_downsample"
            self._unit("x", "x", f"{shortcut}_0", f"{shortcut}_1", (channels, size), (4 * width, 1, stride))
        self._layers.append("x = max(x + y, 0)")

    def _unit(self, y: str, x: str, conv: str, bn: str, image: tuple[int, int], kernel: tuple[int, int, int]) -> None:
        (channels, size), (filters, window, stride) = image, kernel
        self._read(f"{conv}_kernel", *(f"{bn}_{role}" for role in ("gamma", "beta", "moving_mean", "moving_variance")))
        self._setup += [f"{bn}_gain = {bn}_gamma / sqrt({bn}_moving_variance + 1e-5)"]
        self._setup += [f"{bn}_shift = {bn}_beta - {bn}_moving_mean * {bn}_gain"]
        shapes = f"input_shape=[1,{channels},{size},{size}], filter_shape=[{filters},{channels},{window},{window}]"
        steps = f"stride=[{stride},{stride}], padding=[{window // 2},{window // 2}]"
        self._layers += [f"{y} = conv2d({x}, {conv}_kernel, {shapes}, {steps})"]
        self._layers += [f"{y} = bias_add(bias_multiply({y}, {bn}_gain), {bn}_shift)"]

    def text(self) -> str:
        start = ["X = read($X)", "Y = matrix(0, nrow(X), 1000)", "for (i in 1:nrow(X)) {", "x = X[i, ]"]
        end = ["Y[i, ] = x / sum(x)", "}", 'write(Y, $Y, format="binary")', "while (FALSE) {}", 'print("done")']
        return "\n".join([*self._setup, *start, *self._layers, *end])


def time_script(text: str, weights: Path, images: Array) -> tuple[float, Array]:
    """Return the seconds that it takes in a new JVM, and the scores."""
    with Launcher(memory="4g").open_job() as job:
        x, y = job.folder / "X", job.folder / "Y"
        binary_blocks.write(x, dml_files.as_matrix(images))
        arguments = {"weights": str(weights), "X": x, "Y": y, "format": "binary", "batch_size": 1}
        start = time.perf_counter()
        job.run("script.dml", text.encode(), arguments)
        return time.perf_counter() - start, binary_blocks.read(y)


def main() -> None:
    images = np.random.default_rng(0).standard_normal((MANY, 3, 224, 224))
    keras, caffe = MODELS / "keras_dml/dml", MODELS / "caffe_dml/dml"
    files = Manifest.read(keras.parent / folder.MANIFEST).dml_weights or {}
    cases = {
        "plain DML": (PlainResNet(files.values()).text(), keras / dml_files.WEIGHTS, images),
        "keras2dml": ((keras / dml_files.PREDICT).read_text(), keras / dml_files.WEIGHTS, np.moveaxis(images, 1, -1)),
        "caffe2dml": ((caffe / dml_files.PREDICT).read_text(), caffe / dml_files.WEIGHTS, images),
    }
    warm: dict[str, list[float]] = {name: [] for name in cases}
    cold: dict[str, list[float]] = {name: [] for name in cases}
    results = {}
    for _ in range(ROUNDS):
        for name, (text, weights, x) in cases.items():
            few, _ = time_script(text, weights, x[:FEW])
            many, results[name] = time_script(text, weights, x)
            warm[name].append((many - few) / (MANY - FEW))
            cold[name].append(few)
            np.testing.assert_allclose(results[name], results["plain DML"], atol=1e-5)
    print(f"{'':12}{'s per image':>12}{'over plain':>12}{f's for the first {FEW}':>20}")
    for name in cases:
        seconds, plain = statistics.median(warm[name]), statistics.median(warm["plain DML"])
        print(f"{name:12}{seconds:12.2f}{seconds / plain:12.2f}{statistics.median(cold[name]):20.1f}")


if __name__ == "__main__":
    main()
