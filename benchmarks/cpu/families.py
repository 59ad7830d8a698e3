"""One model of each family that is timed beside ResNet-50 and MobileNetV2, built with either Keras."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Family(NamedTuple):
    title: str
    build: Callable[[Any, Any], Any] | None
    """From Keras's layers and the input, return the output. None stands for the model of `keras.applications`."""
    shape: tuple[int, ...]
    batches: tuple[int, ...]
    training_batch: int | None = None


def _chain(x: Any, *layers: Any) -> Any:
    for layer in layers:
        x = layer(x)
    return x


def _u_net(layers: Any, x: Any) -> Any:
    def convolve_twice(x: Any, filters: int) -> Any:
        return _chain(x, *(layers.Conv2D(filters, 3, padding="same", activation="relu") for _ in range(2)))

    skips = []
    for filters in 16, 32, 64:
        skips.append(convolve_twice(x, filters))
        x = layers.MaxPooling2D()(skips[-1])
    x = convolve_twice(x, 128)
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x)
        x = convolve_twice(layers.Concatenate()([x, skip]), skip.shape[-1])
    return layers.Conv2D(3, 1, activation="softmax")(x)


def _lstms(layers: Any, x: Any) -> Any:
    both_ways = (layers.Bidirectional(layers.LSTM(64, return_sequences=is_first)) for is_first in (True, False))
    return _chain(x, *both_ways, layers.Dense(3, "softmax"))


def _grus(layers: Any, x: Any) -> Any:
    return _chain(x, layers.GRU(50, return_sequences=True), layers.GRU(50), layers.Dense(3, "softmax"))


def _transformer(layers: Any, x: Any) -> Any:
    for _ in range(4):
        x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(4, 64)(x, x)]))
        x = layers.LayerNormalization()(layers.Add()([x, _chain(x, layers.Dense(1024, "gelu"), layers.Dense(256))]))
    return _chain(x, layers.GlobalAveragePooling1D(), layers.Dense(3, "softmax"))


def _digits(layers: Any, x: Any) -> Any:
    for filters in 32, 64:
        x = _chain(x, layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D())
    return _chain(x, layers.Flatten(), layers.Dense(10, "softmax"))


def _table(layers: Any, x: Any) -> Any:
    return _chain(x, layers.Dense(64, "relu"), layers.Dense(64, "relu"), layers.Dense(3, "softmax"))


IMAGE = 224, 224, 3
FAMILIES = {
    "MobileNetV3Small": Family("MobileNetV3Small", None, IMAGE, (1,)),
    "DenseNet121": Family("DenseNet121", None, IMAGE, (1,)),
    "EfficientNetB0": Family("EfficientNetB0", None, IMAGE, (1, 8), 8),
    "ConvNeXtTiny": Family("ConvNeXtTiny", None, IMAGE, (1,)),
    "UNet": Family("U-Net", _u_net, (192, 192, 3), (1,), 4),
    "Lstms": Family("Bidirectional LSTMs", _lstms, (200, 32), (1, 64), 64),
    "Grus": Family("GRUs", _grus, (60, 8), (1, 256), 64),
    "Transformer": Family("Transformer", _transformer, (128, 256), (1, 16), 16),
    "Digits": Family("Digit CNN", _digits, (28, 28, 1), (1, 256)),
    "Table": Family("Dense net", _table, (30,), (100_000,)),
}
WITHOUT_ONNX = {"ConvNeXtTiny"}
"""tf2onnx cannot convert its grouped convolutions."""


def build_from_layers(library: Any, name: str) -> Any:
    """Return the family's model in this Keras, or None for a name of keras.applications."""
    family = FAMILIES.get(name)
    if family is None or family.build is None:
        return None
    library.utils.set_random_seed(0)
    x = library.Input(family.shape)
    return library.Model(x, family.build(library.layers, x))
