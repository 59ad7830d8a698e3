"""Turns what TensorFlow.js itself saves into the config of Keras 2.2, of which its layers are a port."""

from collections.abc import Iterator
from typing import Any

from translator.common.errors import TranslationError
from translator.keras.config.origins import snake_case

VERSION_PREFIX = "tfjs-layers "

_IGNORE_DILATION = ("DepthwiseConv2D", "Conv2DTranspose", "Conv3DTranspose")
_MASK_AS_IN_KERAS = (
    "Activation", "BatchNormalization", "Bidirectional", "Dense", "Dropout", "Flatten", "GRU", "InputLayer", "LSTM",
    "SimpleRNN", "SpatialDropout1D",
)  # fmt: skip
_OPTIMIZER_OPTIONS = {"beta1": "beta_1", "beta2": "beta_2", "useNesterov": "nesterov", "decay": "rho"}
_OPTIMIZERS: dict[str, tuple[str, dict[str, Any]]] = {
    "SGD": ("SGD", {"momentum": 0, "nesterov": False}),
    "Momentum": ("SGD", {}),
    "RMSProp": ("RMSprop", {}),
    "Adagrad": ("Adagrad", {"epsilon": 1e-7}),
}
"""Keras's name for each class, and the options that only Keras saves."""


def restore_input_shapes(model: dict[str, Any]) -> None:
    """Undo a common edit: TensorFlow.js lacks Keras 3's batch_shape, and its error asks for batchInputShape."""
    for _, config in _walk_entries(model):
        if "batchInputShape" in config:
            config["batch_input_shape"] = config.pop("batchInputShape")


def adapt_architecture(model: dict[str, Any]) -> None:
    """Change a model's config in place, so that it means in Keras what it meant in TensorFlow.js."""
    entries = list(_walk_entries(model))
    for kind, config in entries:
        if kind in _IGNORE_DILATION:
            config["dilation_rate"] = [1] * (3 if "3D" in kind else 2)
        for key in [key for key in config if key.endswith("_initializer")]:
            del config[key]  # early versions saved them with nulls, which Keras rejects in --verify
        if kind == "Reshape" and isinstance(config.get("target_shape"), list):
            config["target_shape"] = [-1 if size is None else size for size in config["target_shape"]]
    _check_masks(model, [(kind, config) for kind, config in entries[1:] if "name" in config])


def _walk_entries(value: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the class and the config of every serialised object in `value`, in the file's order."""
    if isinstance(value, dict) and "class_name" in value:
        config = value.get("config")
        yield str(value["class_name"]), config if isinstance(config, dict) else {}
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _walk_entries(item)


def _check_masks(model: dict[str, Any], layers: list[tuple[str, dict[str, Any]]]) -> None:
    """Refuse a mask outside a plain recurrent stack.

    TensorFlow.js ignores one in pooling, merges them otherwise, and hands one on past layers that should drop it.
    """
    sources = [config for kind, config in layers if kind == "Masking" or config.get("mask_zero")]
    others = [kind for kind, config in layers if kind not in _MASK_AS_IN_KERAS and config not in sources[:1]]
    if sources and (others or model.get("class_name") != "Sequential"):
        place = f"a model with {others[0]}" if others else "a functional model"
        raise TranslationError(
            f"layer {sources[0]['name']!r} makes a mask. In {place}, TensorFlow.js has rules for masks of its own, "
            "which are not implemented. Rebuild the model in Keras"
        )


def adapt_training_config(compiled: Any) -> Any:
    """Return the compile settings with the optimizer under Keras's names."""
    optimizer = compiled.get("optimizer_config") if isinstance(compiled, dict) else None
    if not isinstance(optimizer, dict) or not isinstance(optimizer.get("config"), dict):
        return compiled
    saved_class = str(optimizer.get("class_name"))
    kind, defaults = _OPTIMIZERS.get(saved_class, (saved_class, {}))
    options = {_OPTIMIZER_OPTIONS.get(key, snake_case(key)): value for key, value in optimizer["config"].items()}
    return compiled | {"optimizer_config": {"class_name": kind, "config": defaults | options}}
