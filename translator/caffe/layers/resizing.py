"""Forks' layers that change an image's size: Upsample, Reorg, Interp and Padding."""

from nnlib.graph import Tensor, ops
from translator.caffe.files.schema import Message
from translator.caffe.lowering.fields import has_any_field, read_float, read_positive_int
from translator.caffe.lowering.table import LayerCall, Sizes, check_image, lowers
from translator.common.errors import TranslationError

_REPEAT_FIELDS = ("size_h", "size_w")


@lowers("Upsample")
def upsample(call: LayerCall, x: Tensor, mask: Tensor | None = None) -> Tensor:
    """Lower SystemML's or Darknet's Upsample, which repeat cells, or SegNet's, which unpools by a mask."""
    check_image(x)
    settings = call.spec.upsample_param
    fields = [field.name for field, _ in settings.ListFields()]
    if fields == ["scale"] and not mask:
        return call.apply(ops.Upsample((_read_scale(settings),) * 2), x)
    if mask:
        strays = [name for name in fields if name in _REPEAT_FIELDS]
    else:
        strays = [name for name in fields if name not in _REPEAT_FIELDS]
    if strays:
        raise TranslationError(
            f"{strays[0]} {'with' if mask else 'without'} a mask is not implemented. "
            "Give only scale, or size_h and size_w, to repeat cells, or a pooling mask as the second bottom to unpool"
        )
    if mask:
        return call.apply(ops.Unpool(_read_unpooled_size(settings, call.sizes(x)[2:]), to_all=True), x, mask)
    return call.apply(ops.Upsample(tuple(read_positive_int(settings, name) for name in _REPEAT_FIELDS)), x)


def _read_scale(settings: Message) -> int:
    scale = read_float(settings, "scale")
    if scale < 1 or scale % 1:
        raise TranslationError(f"scale is {scale:g}. Set it to a whole number of at least 1")
    return int(scale)


def _read_unpooled_size(settings: Message, sizes: Sizes) -> Sizes:
    if settings.HasField("upsample_h") and settings.HasField("upsample_w"):
        return read_positive_int(settings, "upsample_h"), read_positive_int(settings, "upsample_w")
    per_axis = has_any_field(settings, "scale_h", "scale_w")
    if per_axis and settings.HasField("scale"):
        raise TranslationError("it sets both scale and scale_h or scale_w. Keep one form")
    scales = [read_positive_int(settings, f"scale_{axis}") if per_axis else _read_scale(settings) for axis in "hw"]
    trims = settings.pad_out_h, settings.pad_out_w
    if any(trim and scale != 2 for trim, scale in zip(trims, scales, strict=True)):
        raise TranslationError("pad_out_h and pad_out_w need a scale of 2. Give upsample_h and upsample_w instead")
    return tuple(size * scale - trim for size, scale, trim in zip(sizes, scales, trims, strict=True))


@lowers("Reorg")
def reorg(call: LayerCall, x: Tensor) -> Tensor:
    """Lower YOLOv2's Reorg. Darknet reads the bottom's memory as a wider image, so this is not space-to-depth."""
    check_image(x)
    settings = call.spec.reorg_param
    stride = read_positive_int(settings, "stride")
    _, channels, height, width = call.sizes(x)
    depth, remainder = divmod(channels, stride**2)
    if remainder or (not settings.reverse and (height % stride or width % stride)):
        raise TranslationError(
            f"stride is {stride}, but its bottom is {(channels, height, width)}. The stride's square must divide the "
            "channels, and without reverse the stride the height and width"
        )
    if settings.reverse:
        blocks = call.apply(ops.Reshape((stride, stride, depth, height, width)), x)
        moved = call.apply(ops.Transpose((0, 3, 4, 1, 5, 2)), blocks)
        return call.apply(ops.Reshape((depth, height * stride, width * stride)), moved)
    blocks = call.apply(ops.Reshape((depth, height, stride, width, stride)), x)
    moved = call.apply(ops.Transpose((0, 3, 5, 1, 2, 4)), blocks)
    return call.apply(ops.Reshape((channels * stride**2, height // stride, width // stride)), moved)


@lowers("Interp")
def interp(call: LayerCall, x: Tensor, like: Tensor | None = None) -> Tensor:
    check_image(x)
    settings = call.spec.interp_param
    margins = -settings.pad_beg, -settings.pad_end
    if min(margins) < 0:
        raise TranslationError(f"pad_beg is {settings.pad_beg}, and pad_end {settings.pad_end}. Set them to 0 or less")
    if any(margins):
        x = call.apply(ops.Crop((margins, margins)), x)
    has_size = has_any_field(settings, "height", "width")
    has_factor = has_any_field(settings, "shrink_factor", "zoom_factor")
    if [has_size, has_factor, like is not None].count(True) != 1:  # forks differ in which would win
        raise TranslationError(
            "it needs just one of: height and width; zoom_factor or shrink_factor; a second bottom. Set one"
        )
    if like:
        size = call.sizes(like)[2:]
    elif has_size:
        size = read_positive_int(settings, "height"), read_positive_int(settings, "width")
    else:
        shrink = read_positive_int(settings, "shrink_factor")
        zoom = read_positive_int(settings, "zoom_factor")
        size = tuple((old - 1) // shrink * zoom + 1 for old in call.sizes(x)[2:])
    return call.apply(ops.Resize(size, align="corners"), x)


@lowers("Padding")
def padding(call: LayerCall, x: Tensor) -> Tensor:
    check_image(x)
    settings = call.spec.padding_param
    value = read_float(settings, "pad_value")
    if value != 0:
        raise TranslationError(f"pad_value is {value}, and as in SystemML only 0 is implemented. Remove it")
    return call.apply(ops.Pad(((settings.top_pad, settings.bottom_pad), (settings.left_pad, settings.right_pad))), x)
