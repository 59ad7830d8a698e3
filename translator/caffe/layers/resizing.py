"""Forks' layers that change an image's size: Upsample, Interp and Padding."""

from nnlib.graph import ops
from nnlib.graph.core import Tensor
from translator.caffe.files.schema import Message
from translator.caffe.lowering.table import LayerCall, Sizes, check_image, lowers, number, positive
from translator.common.errors import TranslationError

_FACTORS = ("size_h", "size_w")


@lowers("Upsample")
def upsample(call: LayerCall, x: Tensor, mask: Tensor | None = None) -> Tensor:
    """SystemML's layer repeats cells, and SegNet's puts them where a pooling mask says."""
    check_image(x)
    settings = call.spec.upsample_param
    if strays := [field.name for field, _ in settings.ListFields() if (field.name in _FACTORS) == bool(mask)]:
        raise TranslationError(
            f"{strays[0]} {'with' if mask else 'without'} a mask is not implemented. "
            "Give size_h and size_w to repeat cells, or a pooling mask as the second bottom to unpool"
        )
    if mask:
        return call.apply(ops.Unpool(_unpooled_size(settings, call.sizes(x)[2:]), to_all=True), x, mask)
    return call.apply(ops.Upsample(tuple(positive(settings, name) for name in _FACTORS)), x)


def _unpooled_size(settings: Message, sizes: Sizes) -> Sizes:
    if settings.HasField("upsample_h") and settings.HasField("upsample_w"):
        return positive(settings, "upsample_h"), positive(settings, "upsample_w")
    per_axis = settings.HasField("scale_h") or settings.HasField("scale_w")
    if per_axis and settings.HasField("scale"):
        raise TranslationError("it sets both scale and scale_h or scale_w. Keep one form")
    scales = [positive(settings, f"scale_{axis}" if per_axis else "scale") for axis in "hw"]
    cuts = settings.pad_out_h, settings.pad_out_w
    if any(cut and scale != 2 for cut, scale in zip(cuts, scales, strict=True)):
        raise TranslationError("pad_out_h and pad_out_w need a scale of 2. Give upsample_h and upsample_w instead")
    return tuple(size * scale - cut for size, scale, cut in zip(sizes, scales, cuts, strict=True))


@lowers("Interp")
def interp(call: LayerCall, x: Tensor, like: Tensor | None = None) -> Tensor:
    check_image(x)
    settings = call.spec.interp_param
    margins = -settings.pad_beg, -settings.pad_end
    if min(margins) < 0:
        raise TranslationError(f"pad_beg is {settings.pad_beg}, and pad_end {settings.pad_end}. Set them to 0 or less")
    x = call.apply(ops.Crop((margins, margins)), x) if any(margins) else x
    has_size, has_factor = (
        any(map(settings.HasField, names)) for names in (["height", "width"], ["shrink_factor", "zoom_factor"])
    )
    if has_size + has_factor + bool(like) != 1:  # forks differ in which would win
        raise TranslationError(
            "it needs just one of: height and width; zoom_factor or shrink_factor; a second bottom. Set one"
        )
    if like:
        size = call.sizes(like)[2:]
    elif has_size:
        size = positive(settings, "height"), positive(settings, "width")
    else:
        shrink, zoom = positive(settings, "shrink_factor"), positive(settings, "zoom_factor")
        size = tuple((old - 1) // shrink * zoom + 1 for old in call.sizes(x)[2:])
    return call.apply(ops.Resize(size, align="corners"), x)


@lowers("Padding")
def padding(call: LayerCall, x: Tensor) -> Tensor:
    check_image(x)
    settings = call.spec.padding_param
    if value := number(settings, "pad_value"):
        raise TranslationError(f"pad_value is {value}, and as in SystemML only 0 is implemented. Remove it")
    return call.apply(ops.Pad(((settings.top_pad, settings.bottom_pad), (settings.left_pad, settings.right_pad))), x)
