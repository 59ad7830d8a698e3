"""Padding and resizing."""

from typing import Any

from nnlib.common import DType, show_shape
from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    apply_op,
    argument_error,
    as_list,
    as_tensor,
    read_integer,
    read_integers,
    read_sizes,
)
from translator.keras.bare.axes import expand_axes, squeeze_axes
from translator.keras.bare.filling import fill_like
from translator.keras.bare.free_sizes import exact_ratio, sizes_of
from translator.keras.bare.table import Lower, bare
from translator.keras.lowering.table import Call, check_spatial, known_size

_Margins = list[tuple[int, int]]
_NO_MARGIN = (0, 0)


def _pad_zeros(call: Call, x: Tensor, margins: _Margins) -> Tensor:
    if x.rank > 2 and margins[-1] == _NO_MARGIN:
        return call.apply(ops.Pad(tuple(margins[1:-1]), channels_last=True), x)
    if x.rank > 2 and margins[1] == _NO_MARGIN:
        return call.apply(ops.Pad(tuple(margins[2:])), x)
    # Pad leaves the channels alone, so it is given one more axis for them.
    return squeeze_axes(call, call.apply(ops.Pad(tuple(margins[1:])), expand_axes(call, x, [1])), [1])


def _pad_mirror(call: Call, x: Tensor, margins: _Margins, skipped: int) -> Tensor:
    """Pad with a mirror image that leaves out the `skipped` cells at the edge: 1 to reflect, and 0 for symmetric."""
    for axis, (before, after) in enumerate(margins):
        size = x.shape[axis]
        if size and max(before, after) + skipped > size:
            raise argument_error("a margin", max(before, after), f"at most {size - skipped} on axis {axis}")
        leading = ops.StridedSlice(axis, before - 1 + skipped, 0 if skipped else None, -1)
        trailing = ops.StridedSlice(axis, -1 - skipped, -1 - skipped - after, -1)
        parts = [call.apply(leading, x) if before else None, x, call.apply(trailing, x) if after else None]
        x = call.apply(ops.Concat(axis), *filter(None, parts)) if before or after else x
    return x


@bare("pad", "pad compat.v1.pad", "Pad PadV2 MirrorPad")
def pad(call: Call, x: Any, paddings: Any, constant_values: Any = 0, mode: str = "constant") -> Tensor:
    x = as_tensor(call, x)
    margins = [(before, after) for before, after in (read_integers("paddings", pair) for pair in as_list(paddings))]
    if len(margins) != x.rank or margins[0] != _NO_MARGIN or min(map(min, margins)) < 0:
        raise argument_error(
            "paddings", paddings, f"a pair of margins for each axis of {show_shape(x.shape)}, the first 0"
        )
    if mode.lower() not in ("constant", "reflect", "symmetric"):
        raise argument_error("mode", mode, "constant, reflect or symmetric")
    if set(margins) == {_NO_MARGIN}:
        return x
    if mode.lower() != "constant":
        return _pad_mirror(call, x, margins, skipped=int(mode.lower() == "reflect"))
    y = _pad_zeros(call, x, margins)
    if constant_values == 0:
        return y
    return apply_op(call, ops.Where(), _pad_zeros(call, fill_like(call, x, 1), margins), y, constant_values)


@bare("pad", "", "", "Pad")
def keras_pad(call: Call, x: Any, constant_values: Any = 0, *, pad_width: Any, mode: str = "constant") -> Tensor:
    """Lower keras.ops.pad. A single margin or pair would also pad the batch, and is refused."""
    return pad(call, x, pad_width, constant_values, mode)


def _resize(call: Call, x: Any, size: Any, method: Any, align: str, channels_last: bool = True) -> Tensor:
    if method not in ("bilinear", "nearest"):
        raise argument_error("the method", method, "bilinear or nearest")
    x = check_spatial(as_tensor(call, x), 2)
    new = read_sizes("size", size)
    nearest = method == "nearest"
    x = x if nearest else call.as_floats(x)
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
    method = {0: "bilinear", 1: "nearest"}.get(method, method)
    return _resize(call, x, size, method, "corners" if align_corners else "origin")


def _make_resize(method: str) -> Lower:
    def lower(call: Call, x: Any, size: Any, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
        align = "corners" if align_corners else "centers" if half_pixel_centers else "origin"
        return _resize(call, x, size, method, align)

    return lower


bare("resize", "compat.v1.image.resize_bilinear", "ResizeBilinear")(_make_resize("bilinear"))
bare("resize", "compat.v1.image.resize_nearest_neighbor", "ResizeNearestNeighbor")(_make_resize("nearest"))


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


@bare("depth_to_space", "nn.depth_to_space compat.v1.nn.depth_to_space", "DepthToSpace")
def depth_to_space(call: Call, x: Any, block_size: Any, data_format: Any = "NHWC") -> Tensor:
    if data_format != "NHWC":
        raise argument_error("data_format", data_format, "NHWC")
    x = check_spatial(as_tensor(call, x), 2)
    block = read_integer("block_size", block_size)
    x = call.apply(ops.Reshape((block, block, known_size(x, 3) // block**2), start=3), x)
    x = call.apply(ops.Transpose((0, 1, 3, 2, 4, 5)), x)
    return call.apply(ops.Flatten(2, 4), call.apply(ops.Flatten(1, 3), x))
