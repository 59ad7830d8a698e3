"""Resizing, warping, patches and local response normalisation."""

from typing import Any

from nnlib.common import DType
from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    argument_error,
    as_tensor,
    read_integer,
    read_integers,
    read_number,
    read_sizes,
)
from translator.keras.bare.axes import move_axes
from translator.keras.bare.folding import Lower
from translator.keras.bare.free_sizes import exact_ratio, sizes_of
from translator.keras.bare.resampling import MATRIX_METHODS, resize_by_matrices
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call, check_spatial, known_size


def _resize(call: Call, x: Any, size: Any, method: Any, align: str, channels_last: bool = True) -> Tensor:
    if method not in ("bilinear", "nearest", *MATRIX_METHODS):
        raise argument_error("the method", method, "bilinear, nearest, bicubic or area")
    x = check_spatial(as_tensor(call, x), 2)
    new = read_sizes("size", size)
    nearest = method == "nearest"
    x = x if nearest else call.as_floats(x)
    if method in MATRIX_METHODS:
        sizes = read_integers("size", new)
        if min(sizes) < 1:
            raise argument_error("size", sizes, "at least 1")
        return resize_by_matrices(call, x, sizes, method, align, channels_last)
    if all(isinstance(n, int) for n in new) or align == "corners":
        return call.apply(ops.Resize(tuple(read_integers("size", new)), nearest, align, channels_last=channels_last), x)
    old = sizes_of(call, x)[1:3] if channels_last else sizes_of(call, x)[2:]
    factors = tuple(exact_ratio(after, before) for before, after in zip(old, new, strict=True))
    if not all(isinstance(factor, int) for factor in factors):
        raise argument_error("size", new)
    if nearest:
        return call.apply(ops.Upsample(factors, channels_last=channels_last), x)
    return call.apply(ops.UpsampleLinear(factors, align == "centers", channels_last=channels_last), x)


@bare("resize", "image.resize")
def resize(call: Call, x: Any, size: Any, method: Any = "bilinear") -> Tensor:
    return _resize(call, x, size, method, "centers")


@bare("resize", "compat.v1.image.resize compat.v1.image.resize_images")
def resize_v1(call: Call, x: Any, size: Any, method: Any = 0, align_corners: bool = False) -> Tensor:
    method = {0: "bilinear", 1: "nearest", 2: "bicubic", 3: "area"}.get(method, method)
    return _resize(call, x, size, method, "corners" if align_corners else "origin")


def _make_resize(method: str) -> Lower:
    def lower(call: Call, x: Any, size: Any, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
        if align_corners:
            return _resize(call, x, size, method, "corners")
        return _resize(call, x, size, method, "centers" if half_pixel_centers else "origin")

    return lower


bare("resize", "compat.v1.image.resize_bilinear", "ResizeBilinear")(_make_resize("bilinear"))
bare("resize", "compat.v1.image.resize_nearest_neighbor", "ResizeNearestNeighbor")(_make_resize("nearest"))
bare("resize", "compat.v1.image.resize_bicubic", "ResizeBicubic")(_make_resize("bicubic"))
bare("resize", "compat.v1.image.resize_area", "ResizeArea")(_make_resize("area"))


@bare("resize", "", "", "Resize")
def keras_resize(
    call: Call,
    x: Any,
    size: Any,
    interpolation: Any = "bilinear",
    data_format: Any = "channels_last",
    fill_mode: Any = None,
    fill_value: Any = None,
) -> Tensor:
    """Lower keras.ops.image.resize. The fill options serve only pad_to_aspect_ratio, which is refused."""
    if interpolation != "nearest" and as_tensor(call, x).dtype is DType.INTEGER:
        raise argument_error("the type", "an integer", "a float: versions of Keras differ in rounding the result")
    return _resize(call, x, size, interpolation, "centers", data_format != "channels_first")


@bare("projective_transform", "", "ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def projective_transform(
    call: Call,
    x: Any,
    transforms: Any,
    size: Any,
    fill_value: Any = 0.0,
    interpolation: Any = None,
    fill_mode: Any = "CONSTANT",
    dtype: Any = None,
) -> Tensor:
    x = check_spatial(as_tensor(call, x), 2)
    if x.dtype is not DType.FLOAT:
        raise argument_error("the type", dtype, "a float")
    if interpolation not in ("BILINEAR", "NEAREST"):
        raise argument_error("interpolation", interpolation, "BILINEAR or NEAREST")
    keeps_size = read_sizes("the size", size) == sizes_of(call, x)[1:3]
    op = ops.WarpPerspective(
        None if keeps_size else tuple(read_integers("the size", size)),
        interpolation == "NEAREST",
        fill_mode.lower(),
        read_number("fill_value", fill_value),
        channels_last=True,
    )
    return call.apply(op, x, as_tensor(call, transforms))


@bare("depth_to_space", "nn.depth_to_space compat.v1.nn.depth_to_space", "DepthToSpace")
def depth_to_space(call: Call, x: Any, block_size: Any, data_format: Any = "NHWC") -> Tensor:
    if data_format != "NHWC":
        raise argument_error("data_format", data_format, "NHWC")
    x = check_spatial(as_tensor(call, x), 2)
    block = read_integer("block_size", block_size)
    x = call.apply(ops.Reshape((block, block, known_size(x, 3) // block**2), start=3), x)
    x = call.apply(ops.Transpose((0, 1, 3, 2, 4, 5)), x)
    return call.apply(ops.Flatten(2, 4), call.apply(ops.Flatten(1, 3), x))


@bare("space_to_depth", "nn.space_to_depth compat.v1.space_to_depth compat.v1.nn.space_to_depth", "SpaceToDepth")
def space_to_depth(call: Call, x: Any, block_size: Any, data_format: Any = "NHWC") -> Tensor:
    if data_format != "NHWC":
        raise argument_error("data_format", data_format, "NHWC")
    block = read_integer("block_size", block_size)
    return call.apply(ops.ExtractPatches(block, block), check_spatial(as_tensor(call, x), 2))


def _extract_patches(call: Call, x: Any, window: Any, stride: Any, dilation: Any, padding: Any) -> Tensor:
    """Build patches of an image. Each setting is one number, a pair, or four numbers with a 1 at each end."""
    if padding.lower() not in ("valid", "same"):
        raise argument_error("padding", padding, "valid or same")

    def read_pair(name: str, setting: Any) -> int | tuple[int, ...]:
        numbers = read_integers(name, setting)
        if len(numbers) == 4 and numbers[0] == numbers[3] == 1:
            return tuple(numbers[1:3])
        return numbers[0] if len(numbers) == 1 else tuple(numbers)

    op = ops.ExtractPatches(
        read_pair("the size", window),
        read_pair("strides", stride),
        "same" if padding.lower() == "same" else 0,
        read_pair("the dilation", dilation),
    )
    return call.apply(op, check_spatial(as_tensor(call, x), 2))


@bare("extract_patches", "image.extract_patches compat.v1.extract_image_patches", "ExtractImagePatches", sizes="ksizes")
def extract_patches(call: Call, x: Any, sizes: Any, strides: Any, rates: Any, padding: Any) -> Tensor:
    return _extract_patches(call, x, sizes, strides, rates, padding)


@bare("extract_patches", "", "", "ExtractPatches")
def keras_extract_patches(
    call: Call,
    x: Any,
    size: Any,
    strides: Any = None,
    dilation_rate: Any = 1,
    padding: Any = "valid",
    data_format: Any = "channels_last",
) -> Tensor:
    if data_format != "channels_last":
        raise argument_error("data_format", data_format, "channels_last")
    return _extract_patches(call, x, size, strides or size, dilation_rate, padding)


@bare("lrn", "nn.local_response_normalization nn.lrn", "LRN")
def lrn(call: Call, x: Any, depth_radius: Any = 5, bias: Any = 1, alpha: Any = 1, beta: Any = 0.5) -> Any:
    """Lower TensorFlow's normalisation across the last axis. It sums the squares, where the op takes their mean."""
    size = 2 * read_integer("depth_radius", depth_radius) + 1
    op = ops.Lrn(size, read_number("alpha", alpha) * size, read_number("beta", beta), read_number("bias", bias))
    channels_first = move_axes(call, check_spatial(as_tensor(call, x), 2), -1, 1)
    return move_axes(call, call.apply(op, channels_first), 1, -1)
