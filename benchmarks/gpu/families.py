"""The families of `benchmarks.cpu.families` as graphs with random weights, since a GPU's machine may lack Keras."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.layers import noise
from nnlib.graph import Graph, Op, Tensor, ops
from nnlib.storage import Head, Input
from nnlib.training import Training
from tests.support.folders import written
from translator.model.builder import Builder
from translator.model.core import Model, Objective


class Layers:
    """Each method adds a layer, with the channels last."""

    def __init__(self) -> None:
        self.builder = Builder()

    def add(self, op: Op, *operands: Tensor | None) -> Tensor:
        return self.add_several(op, *operands)[0]

    def add_several(self, op: Op, *operands: Tensor | None) -> tuple[Tensor, ...]:
        return self.builder.add(self._name(), op, *operands)

    def _name(self) -> str:
        return f"layer_{len(self.builder.nodes)}"

    def _kernel(self, *shape: Any) -> Tensor:
        values = noise(*shape, seed=len(self.builder.nodes)) / math.sqrt(math.prod(shape[1:]))
        return self.builder.param(self._name(), "kernel", values)

    def _vector(self, role: str, size: Any, value: float = 0.0, learned: bool = True) -> Tensor:
        return self.builder.param(self._name(), role, np.full(size, value, "float32"), learned)

    def dense(self, x: Tensor, units: Any) -> Tensor:
        return self.add(ops.Dense(), x, self._kernel(units, x.shape[-1]), self._vector("bias", units))

    def conv(self, x: Tensor, filters: Any, size: int = 1, stride: int = 1, depthwise: bool = False) -> Tensor:
        padding = 0 if size == stride else size // 2
        op = ops.Conv(stride=stride, padding=padding, groups=filters if depthwise else 1, channels_last=True)
        kernel = self._kernel(filters, 1 if depthwise else x.shape[-1], size, size)
        return self.add(op, x, kernel, self._vector("bias", filters))

    def conv_transpose(self, x: Tensor, filters: Any) -> Tensor:
        return self.add(ops.ConvTranspose(stride=2, channels_last=True), x, self._kernel(x.shape[-1], filters, 2, 2))

    def relu(self, x: Tensor) -> Tensor:
        return self.add(ops.Relu(), x)

    def max_pool(self, x: Tensor) -> Tensor:
        return self.add(ops.MaxPool(2, stride=2, channels_last=True), x)

    def global_pool(self, x: Tensor, keepdims: bool = False) -> Tensor:
        return self.add(ops.GlobalAvgPool(keepdims=keepdims, channels_last=True), x)

    def batch_norm(self, x: Tensor) -> Tensor:
        width = x.shape[-1]
        stored = self._vector("moving_mean", width, 0, False), self._vector("moving_variance", width, 1, False)
        learned = self._vector("gamma", width, 1), self._vector("beta", width)
        return self.add(ops.BatchNorm(momentum=0.9), x, *stored, *learned)

    def layer_norm(self, x: Tensor) -> Tensor:
        return self.add(ops.LayerNorm(), x, self._vector("gamma", x.shape[-1], 1), self._vector("beta", x.shape[-1]))

    def recurrent(self, op: ops.Recurrent, x: Tensor, units: int) -> tuple[Tensor, ...]:
        sums = self.dense(x, op.gates * units)
        return self.add_several(op, sums, self._kernel(op.gates * units, units))


def _efficient_net(net: Layers, x: Tensor) -> Tensor:
    def activate(x: Tensor) -> Tensor:
        return net.add(ops.Silu(), net.batch_norm(x))

    x = activate(net.conv(x, 32, 3, 2))
    stages = (16, 3, 1, 1), (24, 3, 2, 2), (40, 5, 2, 2), (80, 3, 2, 3), (112, 5, 1, 3), (192, 5, 2, 4), (320, 3, 1, 1)
    for filters, size, stride, blocks in stages:
        for block in range(blocks):
            width = x.shape[-1] or 0
            y = x if filters == 16 else activate(net.conv(x, 6 * width))
            y = activate(net.conv(y, y.shape[-1], size, 1 if block else stride, depthwise=True))
            squeezed = net.add(ops.Silu(), net.conv(net.global_pool(y, keepdims=True), width // 4))
            y = net.add(ops.Multiply(), y, net.add(ops.Sigmoid(), net.conv(squeezed, y.shape[-1])))
            y = net.batch_norm(net.conv(y, filters))
            x = net.add(ops.Add(), x, y) if block else y
    return net.dense(net.global_pool(activate(net.conv(x, 1280))), 1000)


def _dense_net(net: Layers, x: Tensor) -> Tensor:
    def convolve(x: Tensor, filters: int, size: int) -> Tensor:
        return net.conv(net.relu(net.batch_norm(x)), filters, size)

    x = net.max_pool(net.relu(net.batch_norm(net.conv(x, 64, 7, 2))))
    for stage, blocks in enumerate((6, 12, 24, 16)):
        if stage:
            x = net.add(ops.AvgPool(2, stride=2, channels_last=True), convolve(x, (x.shape[-1] or 0) // 2, 1))
        for _ in range(blocks):
            x = net.add(ops.Concat(), x, convolve(convolve(x, 128, 1), 32, 3))
    return net.dense(net.global_pool(net.relu(net.batch_norm(x))), 1000)


def _conv_next(net: Layers, x: Tensor) -> Tensor:
    for width, blocks in (96, 3), (192, 3), (384, 9), (768, 3):
        x = net.layer_norm(net.conv(x, width, 4, 4)) if width == 96 else net.conv(net.layer_norm(x), width, 2, 2)
        for _ in range(blocks):
            y = net.dense(net.layer_norm(net.conv(x, width, 7, depthwise=True)), 4 * width)
            x = net.add(ops.Add(), x, net.dense(net.add(ops.Gelu(), y), width))
    return net.dense(net.layer_norm(net.global_pool(x)), 1000)


def _u_net(net: Layers, x: Tensor) -> Tensor:
    def convolve_twice(x: Tensor, filters: Any) -> Tensor:
        return net.relu(net.conv(net.relu(net.conv(x, filters, 3)), filters, 3))

    skips = []
    for filters in 16, 32, 64:
        skips.append(convolve_twice(x, filters))
        x = net.max_pool(skips[-1])
    x = convolve_twice(x, 128)
    for skip in reversed(skips):
        x = convolve_twice(net.add(ops.Concat(), net.conv_transpose(x, skip.shape[-1]), skip), skip.shape[-1])
    return net.conv(x, 3)


def _lstms(net: Layers, x: Tensor) -> Tensor:
    for result in 0, 1:  # the sequence, and then the last state
        both_ways = (net.recurrent(ops.Lstm(backwards=backwards), x, 64)[result] for backwards in (False, True))
        x = net.add(ops.Concat(), *both_ways)
    return net.dense(x, 3)


def _grus(net: Layers, x: Tensor) -> Tensor:
    for result in 0, 1:
        x = net.recurrent(ops.Gru(reset_after=True), x, 50)[result]
    return net.dense(x, 3)


def _transformer(net: Layers, x: Tensor) -> Tensor:
    for _ in range(4):
        attended = net.add(ops.Attention(heads=4), *(net.dense(x, 256) for _ in range(3)))
        x = net.layer_norm(net.add(ops.Add(), x, net.dense(attended, 256)))
        x = net.layer_norm(net.add(ops.Add(), x, net.dense(net.add(ops.Gelu(), net.dense(x, 1024)), 256)))
    return net.dense(net.global_pool(x), 3)


def _digits(net: Layers, x: Tensor) -> Tensor:
    for filters in 32, 64:
        x = net.max_pool(net.relu(net.conv(x, filters, 3)))
    return net.dense(net.add(ops.Flatten(), x), 10)


def _table(net: Layers, x: Tensor) -> Tensor:
    return net.dense(net.relu(net.dense(net.relu(net.dense(x, 64)), 64)), 3)


class GpuFamily(NamedTuple):
    compute_scores: Callable[[Layers, Tensor], Tensor]
    shape: tuple[int, ...]
    batch: int
    trains: bool = False

    def build_graph(self) -> Graph:
        net = Layers()
        x = Tensor("x", (None, *self.shape))
        return net.builder.finish({"x": x}, {"y": net.add(ops.Softmax(), self.compute_scores(net, x))})


def write_folder(graph: Graph, folder: Path) -> None:
    x, y = graph.inputs["x"], graph.outputs["y"]
    objective = Objective(graph, graph, {"y": Head(y.shape)}, Training())
    inputs = {"x": Input(x.shape)}
    written(Model(folder.name, "a benchmark", graph, graph, inputs, "random", objective=objective), folder, "python")


IMAGE = 224, 224, 3
FAMILIES = {
    "EfficientNetB0": GpuFamily(_efficient_net, IMAGE, 32, trains=True),
    "DenseNet121": GpuFamily(_dense_net, IMAGE, 32),
    "ConvNeXtTiny": GpuFamily(_conv_next, IMAGE, 32),
    "U-Net": GpuFamily(_u_net, (192, 192, 3), 16, trains=True),
    "Bidirectional LSTMs": GpuFamily(_lstms, (200, 32), 64, trains=True),
    "GRUs": GpuFamily(_grus, (60, 8), 256, trains=True),
    "Transformer": GpuFamily(_transformer, (128, 256), 64, trains=True),
    "Digit CNN": GpuFamily(_digits, (28, 28, 1), 256),
    "Dense net": GpuFamily(_table, (30,), 100_000),
}
