"""The data layers of forks and those in Python: what their settings tell of the batch and the images."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.settings import parse_settings

_IMAGE_LIST_FIELDS = {
    "DenseImageData": "dense_image_data_param",  # SegNet
    "ImageLabelmapData": "image_data_param",  # HED
    "ImageSegData": "image_data_param",  # DeepLab
}
"""The layers that read a list of images as ImageData does, and the field that holds their settings."""

_PYTHON_BATCH_SIZE = re.compile(r"""\bbatch_size['"]?\s*+[:=]\s*+([1-9]\d{0,8})\b""")


def mark_fork_inputs(layers: Sequence[CaffeLayer], known_types: Collection[str]) -> list[CaffeLayer]:
    """Mark each layer without bottoms as an input, unless its type is known, a plug-in defines it, or it has blobs."""

    def loads_data(layer: CaffeLayer) -> bool:
        spec = layer.spec
        is_unknown = spec.type == "Python" or spec.type not in ("", *known_types)
        has_blobs = spec.type == "Parameter" or spec.param or spec.blobs
        return is_unknown and not (spec.bottom or layer.plugin or has_blobs)

    for layer in layers:
        # It makes the images and targets from two databases' records, and so is the last part of a data layer.
        if layer.spec.type == "DetectNetTransformation" and not layer.plugin:
            layer.spec.ClearField("bottom")
    return [replace(layer, is_fork_input=True) if loads_data(layer) else layer for layer in layers]


def _block_of(settings: dict[str, Any], name: str) -> dict[str, Any]:
    block = settings.get(name)
    return block if isinstance(block, dict) else {}


def _is_size(value: object) -> bool:
    return type(value) is int and 0 < value < 2**31


def find_batch_size(layer: CaffeLayer) -> int:
    """Return the batch_size in any of the layer's settings, or 1."""
    settings = parse_settings(layer)
    for name in settings:
        size = _block_of(settings, name).get("batch_size", 0)
        if _is_size(size):
            return size
    match = _PYTHON_BATCH_SIZE.search(layer.spec.python_param.param_str)
    return int(match[1]) if match else 1


def infer_image_shape(layer: CaffeLayer) -> tuple[int, ...] | None:
    """Return the first top's (channels, height, width), if the layer is a well-known one and states them.

    The same fields mean other shapes elsewhere: a video layer, for one, stacks its frames.
    """
    settings = parse_settings(layer)
    transform = layer.spec.transform_param
    sizes: list[tuple[Any, Any]] = [(transform.crop_size, transform.crop_size)]
    if layer.spec.type in _IMAGE_LIST_FIELDS:
        own = _block_of(settings, _IMAGE_LIST_FIELDS[layer.spec.type])
        channels = 3 if own.get("is_color", True) in (True, "t") else 1
        sizes += [(own.get(f"{step}_height"), own.get(f"{step}_width")) for step in ("crop", "new")]
    elif layer.spec.type == "AnnotatedData":  # SSD
        if transform.force_gray:
            channels = 1
        elif transform.force_color or len(transform.mean_value) == 3:
            channels = 3
        else:
            return None
        stated = _block_of(settings, "transform_param")
        sizes.append((stated.get("crop_h"), stated.get("crop_w")))
        resize = _block_of(stated, "resize_param")
        if resize.get("resize_mode") != "FIT_SMALL_SIZE":  # which keeps each image's proportions
            sizes.append((resize.get("height"), resize.get("width")))
    else:
        return None
    return next(((channels, *size) for size in sizes if all(map(_is_size, size))), None)
