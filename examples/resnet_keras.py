"""timm's ResNet-50, rebuilt as a Keras model."""

from typing import Any

import keras
from keras import layers

from examples.resnet_layers import EPSILON, Weights, trunk
from nnlib.common.arrays import Array


class _Keras:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    def apply_with_weights(self, layer: keras.Layer, x: Any, *arrays: Array) -> Any:
        y = layer(x)
        layer.set_weights(arrays)
        return y

    def conv_bn(self, x: Any, conv: str, bn: str, stride: int) -> Any:
        kernel = self._weights[f"{conv}.weight"]
        filters, _, size, _ = kernel.shape
        if size > 1 and stride > 1:  # Keras's "same" would pad more at the end than at the start
            x = layers.ZeroPadding2D(size // 2, name=f"{conv}.pad")(x)
        layer = layers.Conv2D(filters, size, stride, "same" if stride == 1 else "valid", use_bias=False, name=conv)
        x = self.apply_with_weights(layer, x, kernel.transpose(2, 3, 1, 0))
        arrays = (self._weights[f"{bn}.{role}"] for role in ("weight", "bias", "running_mean", "running_var"))
        return self.apply_with_weights(layers.BatchNormalization(epsilon=EPSILON, name=bn), x, *arrays)

    def relu(self, x: Any, name: str) -> Any:
        return layers.ReLU(name=name)(x)

    def add(self, a: Any, b: Any, name: str) -> Any:
        return layers.Add(name=name)([a, b])

    def max_pool(self, x: Any) -> Any:
        return layers.MaxPooling2D(3, 2, name="maxpool")(layers.ZeroPadding2D(1, name="maxpool.pad")(x))


def keras_model(weights: Weights) -> keras.Model:
    builder = _Keras(weights)
    image = keras.Input((224, 224, 3), name="image")
    x = layers.Flatten(name="features")(layers.AveragePooling2D(7, name="avgpool")(trunk(builder, image)))
    head = layers.Dense(1000, "softmax", name="fc")
    probabilities = builder.apply_with_weights(head, x, weights["fc.weight"].T, weights["fc.bias"])
    return keras.Model(image, probabilities, name="resnet50")
