"""timm's ResNet-50, rebuilt as a Caffe net."""

from pathlib import Path

import numpy as np

from examples.caffe_files import write_caffemodel
from examples.resnet_layers import EPSILON, Weights, trunk
from nnlib.common.arrays import Array


class _Caffe:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self.lines = ['name: "resnet50"', 'input: "image"', "input_shape { dim: 1 dim: 3 dim: 224 dim: 224 }"]
        self.blobs: dict[str, list[Array]] = {}

    def layer(self, name: str, kind: str, bottoms: list[str], settings: str = "", top: str | None = None) -> str:
        wiring = " ".join([*(f'bottom: "{bottom}"' for bottom in bottoms), f'top: "{top or name}"'])
        self.lines.append(f'layer {{ name: "{name}" type: "{kind}" {wiring} {settings} }}')
        return top or name

    def conv_bn(self, x: str, conv: str, bn: str, stride: int) -> str:
        self.blobs[conv] = [self._weights[f"{conv}.weight"]]
        self.blobs[bn] = [self._weights[f"{bn}.running_mean"], self._weights[f"{bn}.running_var"], np.ones(1)]
        self.blobs[f"{bn}.scale"] = [self._weights[f"{bn}.weight"], self._weights[f"{bn}.bias"]]
        filters, _, size, _ = self.blobs[conv][0].shape
        settings = f"num_output: {filters} kernel_size: {size} stride: {stride} pad: {size // 2} bias_term: false"
        self.layer(conv, "Convolution", [x], f"convolution_param {{ {settings} }}")
        self.layer(bn, "BatchNorm", [conv], f"batch_norm_param {{ eps: {EPSILON} }}", conv)
        return self.layer(f"{bn}.scale", "Scale", [conv], "scale_param { bias_term: true }", conv)

    def relu(self, x: str, name: str) -> str:
        return self.layer(name, "ReLU", [x], top=x)

    def add(self, a: str, b: str, name: str) -> str:
        return self.layer(name, "Eltwise", [a, b])

    def max_pool(self, x: str) -> str:
        settings = "pooling_param { pool: MAX kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR }"
        return self.layer("maxpool", "Pooling", [x], settings)


def write_caffe_net(weights: Weights, path: Path) -> None:
    net = _Caffe(weights)
    x = net.layer("avgpool", "Pooling", [trunk(net, "image")], "pooling_param { pool: AVE kernel_size: 7 }")
    net.layer("prob", "Softmax", [net.layer("fc", "InnerProduct", [x], "inner_product_param { num_output: 1000 }")])
    path.write_text("\n".join(net.lines) + "\n")
    write_caffemodel(path.with_suffix(".caffemodel"), net.blobs | {"fc": [weights["fc.weight"], weights["fc.bias"]]})
