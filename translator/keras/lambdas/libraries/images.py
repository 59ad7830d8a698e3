"""TensorFlow's functions on images."""

import functools
import math
from typing import Any

from translator.keras.lambdas.evaluation.context import Evaluator, type_name
from translator.keras.lambdas.evaluation.library import define_constants, defines
from translator.keras.lambdas.libraries.forwarding import to_function
from translator.keras.lambdas.libraries.tensorflow import by_version, cast, version_error

_GRAY = [0.2989, 0.5870, 0.1140]
_YUV = [[0.299, -0.14714119, 0.61497538], [0.587, -0.28886916, -0.51496512], [0.114, 0.43601035, -0.10001026]]
_IMAGE_AXES = [-3, -2, -1]

define_constants(
    "tf.image.ResizeMethod", BILINEAR="bilinear", NEAREST_NEIGHBOR="nearest", BICUBIC="bicubic", AREA="area"
)
_resize_1 = to_function("compat.v1.image.resize", "images / size method align_corners preserve_aspect_ratio")
_resize_2 = to_function("image.resize", "images / size method preserve_aspect_ratio antialias")
defines("tf.image.resize_images")(_resize_1)
defines("tf.image.resize_area")(to_function("compat.v1.image.resize_area", "images / size align_corners name"))
for _name in ("image.resize_bicubic", "image.resize_bilinear", "image.resize_nearest_neighbor"):
    defines(f"tf.{_name}")(to_function(f"compat.v1.{_name}", "images / size align_corners name half_pixel_centers"))


@by_version("image.resize")
def resize(major: int | None, evaluator: Evaluator, /, *positional: Any, **keywords: Any) -> Any:
    """TensorFlow 2 aligns the pixels' centres, and TensorFlow 1 their corners. Each has a keyword of its own."""
    if "align_corners" in keywords:
        major = 1
    elif "antialias" in keywords:
        major = 2
    elif major is None:
        raise version_error(evaluator, "tf.image.resize")
    function = _resize_1 if major == 1 else _resize_2
    return function(evaluator, *positional, **keywords)


def _require_floats(evaluator: Evaluator, images: Any) -> Any:
    if evaluator.dtype_of(images) != "float32":
        raise ValueError("the image must hold floats")
    return images


@defines("tf.image.rgb_to_grayscale")
def rgb_to_grayscale(evaluator: Evaluator, images: Any, name: Any = None) -> Any:
    weighted = evaluator.tf("math.multiply", _require_floats(evaluator, images), _GRAY)
    return evaluator.tf("math.reduce_sum", weighted, axis=-1, keepdims=True)


@defines("tf.image.grayscale_to_rgb")
def grayscale_to_rgb(evaluator: Evaluator, images: Any, name: Any = None) -> Any:
    return evaluator.tf("concat", [images] * 3, axis=-1)


@defines("tf.image.rgb_to_yuv")
def rgb_to_yuv(evaluator: Evaluator, images: Any) -> Any:
    return evaluator.tf("tensordot", _require_floats(evaluator, images), _YUV, axes=1)


@defines("tf.image.convert_image_dtype")
def convert_image_dtype(evaluator: Evaluator, image: Any, dtype: Any, saturate: Any = False, name: Any = None) -> Any:
    source = evaluator.dtype_of(image)
    if type_name(dtype) != "float32" or source not in ("float32", "uint8"):
        raise ValueError("only uint8 and float32 are converted, and only to float32")
    y = cast(evaluator, image, dtype)
    return evaluator.tf("math.truediv", y, 255.0) if source == "uint8" else y


@defines("tf.image.per_image_standardization")
def standardize(evaluator: Evaluator, image: Any) -> Any:
    x = cast(evaluator, image, "float32")
    least = 1 / math.sqrt(math.prod(evaluator.shape_of(x)[-3:]))
    mean = evaluator.tf("math.reduce_mean", x, axis=_IMAGE_AXES, keepdims=True)
    deviation = evaluator.tf("math.reduce_std", x, axis=_IMAGE_AXES, keepdims=True)
    centered = evaluator.tf("math.subtract", x, mean)
    return evaluator.tf("math.truediv", centered, evaluator.tf("math.maximum", deviation, least))


def _flip(axis: int, evaluator: Evaluator, image: Any) -> Any:
    return evaluator.tf("reverse", image, axis=[axis])


defines("tf.image.flip_up_down")(functools.partial(_flip, -3))
defines("tf.image.flip_left_right")(functools.partial(_flip, -2))


@defines("tf.image.crop_to_bounding_box")
def crop_to_bounding_box(
    evaluator: Evaluator, image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Any:
    batch = evaluator.rank_of(image) - 3
    begin = [0] * batch + [offset_height, offset_width, 0]
    return evaluator.tf("slice", image, begin=begin, size=[-1] * batch + [target_height, target_width, -1])


def _pool(
    kind: str,
    evaluator: Evaluator,
    value: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: Any = "NHWC",
    name: Any = None,
) -> Any:
    channels_last = evaluator.is_channels_last(data_format or "NHWC")

    def spatial(sizes: Any) -> Any:
        if isinstance(sizes, int) or len(sizes) != 4:
            return sizes
        channel_axis = 3 if channels_last else 1
        if (sizes[0], sizes[channel_axis]) != (1, 1):
            raise ValueError("only the height and the width are pooled")
        return sizes[1:3] if channels_last else sizes[2:]

    layout = "channels_last" if channels_last else "channels_first"
    return evaluator.apply_layer(
        kind, value, pool_size=spatial(ksize), strides=spatial(strides), padding=padding, data_format=layout
    )


defines("tf.nn.max_pool", "tf.nn.max_pool2d")(functools.partial(_pool, "MaxPooling2D"))
defines("tf.nn.avg_pool", "tf.nn.avg_pool2d")(functools.partial(_pool, "AveragePooling2D"))
