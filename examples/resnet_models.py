"""timm's ResNet-50, rebuilt as a Keras model and as a Caffe net."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import keras
import numpy as np
from keras import layers

from examples.caffe_files import write_caffemodel
from nnlib.arrays import Array

Weights = Mapping[str, Array]
EPSILON = 1e-5


class Framework(Protocol):
    def conv_bn(self, x: Any, conv: str, bn: str, stride: int) -> Any: ...
    def relu(self, x: Any, name: str) -> Any: ...
    def add(self, a: Any, b: Any, name: str) -> Any: ...
    def max_pool(self, x: Any) -> Any: ...


def _blocks() -> Iterator[tuple[str, int, bool]]:
    for stage, count in enumerate((3, 4, 6, 3), start=1):
        for block in range(count):
            yield f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1, block == 0


def _trunk(f: Framework, x: Any) -> Any:
    x = f.max_pool(f.relu(f.conv_bn(x, "conv1", "bn1", 2), "relu1"))
    for name, stride, projects in _blocks():
        y = f.relu(f.conv_bn(x, f"{name}.conv1", f"{name}.bn1", 1), f"{name}.relu1")
        y = f.relu(f.conv_bn(y, f"{name}.conv2", f"{name}.bn2", stride), f"{name}.relu2")
        y = f.conv_bn(y, f"{name}.conv3", f"{name}.bn3", 1)
        shortcut = f.conv_bn(x, f"{name}.downsample.0", f"{name}.downsample.1", stride) if projects else x
        x = f.relu(f.add(shortcut, y, f"{name}.add"), f"{name}.relu3")
    return x


class _Keras:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    def loaded(self, layer: keras.Layer, x: Any, *arrays: Array) -> Any:
        y = layer(x)
        layer.set_weights(arrays)
        return y

    def conv_bn(self, x: Any, conv: str, bn: str, stride: int) -> Any:
        kernel = self._weights[f"{conv}.weight"]
        filters, _, size, _ = kernel.shape
        if size > 1 and stride > 1:  # Keras's "same" would pad more at the end than at the start
            x = layers.ZeroPadding2D(size // 2, name=f"{conv}.pad")(x)
        layer = layers.Conv2D(filters, size, stride, "same" if stride == 1 else "valid", use_bias=False, name=conv)
        x = self.loaded(layer, x, kernel.transpose(2, 3, 1, 0))
        arrays = (self._weights[f"{bn}.{role}"] for role in ("weight", "bias", "running_mean", "running_var"))
        return self.loaded(layers.BatchNormalization(epsilon=EPSILON, name=bn), x, *arrays)

    def relu(self, x: Any, name: str) -> Any:
        return layers.ReLU(name=name)(x)

    def add(self, a: Any, b: Any, name: str) -> Any:
        return layers.Add(name=name)([a, b])

    def max_pool(self, x: Any) -> Any:
        return layers.MaxPooling2D(3, 2, name="maxpool")(layers.ZeroPadding2D(1, name="maxpool.pad")(x))


def keras_model(weights: Weights) -> keras.Model:
    builder, image = _Keras(weights), keras.Input((224, 224, 3), name="image")
    x = layers.Flatten(name="features")(layers.AveragePooling2D(7, name="avgpool")(_trunk(builder, image)))
    head = layers.Dense(1000, "softmax", name="fc")
    return keras.Model(image, builder.loaded(head, x, weights["fc.weight"].T, weights["fc.bias"]), name="resnet50")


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
    x = net.layer("avgpool", "Pooling", [_trunk(net, "image")], "pooling_param { pool: AVE kernel_size: 7 }")
    net.layer("prob", "Softmax", [net.layer("fc", "InnerProduct", [x], "inner_product_param { num_output: 1000 }")])
    path.write_text("\n".join(net.lines) + "\n")
    write_caffemodel(path.with_suffix(".caffemodel"), net.blobs | {"fc": [weights["fc.weight"], weights["fc.bias"]]})
