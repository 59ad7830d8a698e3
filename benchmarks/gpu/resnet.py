"""A ResNet-50 with random weights, translated from Caffe and in PyTorch."""

import math
from pathlib import Path
from typing import Any

import numpy as np

import translator
from benchmarks.layers import noise
from examples.resnet_caffe import write_caffe_net
from examples.resnet_layers import EPSILON, Weights, trunk
from nnlib.common.arrays import Array


class _WeightSampler:
    """A `Framework` that only draws the weights. Its tensors are counts of channels."""

    def __init__(self) -> None:
        self.weights: dict[str, Array] = {}

    def draw(self, name: str, *shape: int, mean: float = 0.0, deviation: float = 0.1) -> None:
        self.weights[name] = mean + deviation * noise(*shape, seed=len(self.weights))

    def conv_bn(self, x: int, conv: str, bn: str, stride: int) -> int:
        is_first = conv == "conv1"
        ends_branch = conv.endswith("conv3")
        width = 64 if is_first else 32 << int(conv.removeprefix("layer")[0])
        filters = 4 * width if ends_branch or "downsample" in conv else width
        size = 3 if conv.endswith("conv2") else 1
        if is_first:
            size = 7
        self.draw(f"{conv}.weight", filters, x, size, size, deviation=math.sqrt(2 / (x * size * size)))
        # Small branches keep the activations near 1, where an error shows in the probabilities.
        means = {"weight": 0.2 if ends_branch else 1, "bias": 0, "running_mean": 0, "running_var": 1}
        for role, mean in means.items():
            self.draw(f"{bn}.{role}", filters, mean=mean)
        return filters

    def relu(self, x: int, name: str) -> int:
        return x

    def add(self, a: int, b: int, name: str) -> int:
        return a

    def max_pool(self, x: int) -> int:
        return x


def draw_weights() -> Weights:
    sampler = _WeightSampler()
    sampler.draw("fc.weight", 1000, trunk(sampler, 3), deviation=0.005)
    sampler.draw("fc.bias", 1000)
    return sampler.weights


def write_folder(weights: Weights, scratch: Path) -> Path:
    write_caffe_net(weights, scratch / "resnet50.prototxt")
    return translator.translate(scratch / "resnet50.prototxt", scratch / "resnet50", target="python").folder


class InPyTorch:
    def __init__(self, weights: Weights, device: str, layout: Any, training: bool) -> None:
        import torch

        self._functional = torch.nn.functional
        self._training = training
        self._p = {name: torch.tensor(np.asarray(array), device=device) for name, array in weights.items()}
        self._p |= {name: p.contiguous(memory_format=layout) for name, p in self._p.items() if p.ndim == 4}
        self.learned = [p.requires_grad_(training) for name, p in self._p.items() if "running" not in name]

    def conv_bn(self, x: Any, conv: str, bn: str, stride: int) -> Any:
        kernel = self._p[f"{conv}.weight"]
        y = self._functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        vectors = (self._p[f"{bn}.{role}"] for role in ("running_mean", "running_var", "weight", "bias"))
        return self._functional.batch_norm(y, *vectors, training=self._training, eps=EPSILON)

    def relu(self, x: Any, name: str) -> Any:
        return x.relu_()

    def add(self, a: Any, b: Any, name: str) -> Any:
        return a + b

    def max_pool(self, x: Any) -> Any:
        return self._functional.max_pool2d(x, 3, 2, 1)

    def scores(self, x: Any) -> Any:
        return self._functional.linear(trunk(self, x).mean((2, 3)), self._p["fc.weight"], self._p["fc.bias"])
