"""Renames Keras 1's layer classes and options to those of Keras 2."""

from typing import Any

from translator.common.errors import TranslationError

_CLASSES = {
    "Convolution1D": "Conv1D",
    "Convolution2D": "Conv2D",
    "Convolution3D": "Conv3D",
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
    "TimeDistributedDense": "Dense",
}
_OPTIONS = {
    "output_dim": "units",
    "bias": "use_bias",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "pool_length": "pool_size",
    "length": "size",
    "p": "rate",
    "sigma": "stddev",
    "inner_activation": "recurrent_activation",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
    "consume_less": "implementation",
}
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum", "concat": "Concatenate", "dot": "Dot"}
_LAYOUTS = {"th": "channels_first", "tf": "channels_last"}


def upgrade_layer(kind: str, old: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return a Keras 1 layer's class and config as Keras 2 would have saved them."""
    if any(key.endswith("_initializer") for key in old):
        raise TranslationError(
            f"its keras_version is missing or is 1, but layer {old.get('name')!r} is from a later Keras, and versions "
            "differ in their numbers. Save the model again, or add its keras_version to the JSON"
        )
    config = {_OPTIONS.get(key, key): value for key, value in old.items()}
    for keys in ("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3"):
        if keys[0] in config:
            config["kernel_size"] = [config.pop(key) for key in keys]
    if "dim_ordering" in config:
        ordering = config.pop("dim_ordering")
        config["data_format"] = _LAYOUTS.get(ordering, ordering)
    if kind.startswith("ZeroPadding"):
        config["padding"] = _upgrade_zero_padding(kind, config.get("padding"))
    return _CLASSES.get(kind, kind), config


def _upgrade_zero_padding(kind: str, padding: Any) -> Any:
    if isinstance(padding, dict):
        sides = ["left", "right"] if kind.endswith("1D") else ["top", "bottom", "left", "right"]
        padding = [padding.get(f"{side}_pad", 0) for side in sides]
    return [padding[:2], padding[2:]] if isinstance(padding, list) and len(padding) == 4 else padding


def upgrade_merge(old: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the class and config that replace a Merge layer, which Keras 2.0 and 2.1 still wrote."""
    config = {"name": old["name"]}
    mode = old.get("mode", "sum")
    if old.get("mode_type", "raw") != "raw":
        saved = {
            "function": "mode",
            "function_type": "mode_type",
            "mask": "output_mask",
            "mask_type": "output_mask_type",
        }
        config |= {key: old.get(old_key) for key, old_key in saved.items()}
        return "Lambda", config | {"arguments": old.get("arguments"), "is_merge": True}
    if mode == "concat":
        config["axis"] = old.get("concat_axis", -1)
    if mode == "cos":
        return "Merge", config | {"dot_axes": old.get("dot_axes", -1)}
    if mode == "dot":
        config |= {"axes": old.get("dot_axes", -1), "normalize": False}
    return _MERGES.get(mode, f"Merge with mode {str(mode)[:20]!r}"), config
