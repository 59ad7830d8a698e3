"""Layers that slide a window: convolution, pooling, upsampling and LRN."""

from translator.caffe.lowering import Call, Sizes, axis_in, lowers, number, positive
from translator.caffe.parameters import Wanted
from translator.caffe.schema import Message, enum_name
from translator.errors import TranslationError
from translator.graph import ops
from translator.graph.core import Op, Tensor
from translator.graph.shapes import channels_of


def _per_axis(settings: Message, name: str, rank: int, default: int | None) -> Sizes:
    """Read `name`, which holds one value or one per axis, or else its _h and _w forms."""
    stem, value = name.removesuffix("_size"), getattr(settings, name)
    values = tuple(value) if not isinstance(value, int) else (value,) if settings.HasField(name) else ()
    pair = [f"{stem}_{axis}" for axis in "hw" if name != "dilation"]
    if any(map(settings.HasField, pair)):
        if values or rank != 2:
            raise TranslationError(
                f"it sets {pair[0]} or {pair[1]}, which exclude {name} and need two axes. Keep one form"
            )
        return tuple(getattr(settings, field) for field in pair)
    if not values and default is None:
        raise TranslationError(f"{name} is missing. Set it")
    if len(values) not in (0, 1, rank):
        raise TranslationError(f"{name} is {list(values)}. Give one value, or one for each of {rank} spatial axes")
    return values if len(values) == rank else (values[0] if values else default or 0,) * rank


@lowers("Convolution", "Deconvolution")
def convolution(call: Call, first: Tensor, *rest: Tensor) -> list[Tensor]:
    settings, rank = call.spec.convolution_param, first.rank - 2
    if axis_in(first, settings) != 1:
        raise TranslationError(f"axis is {settings.axis}, and only 1 is implemented. Reshape its bottom first")
    channels = channels_of(call.sizes(first), channels_last=False) or 0
    filters, groups = positive(settings, "num_output"), positive(settings, "group")
    if channels % groups or filters % groups:
        raise TranslationError(f"group is {groups}, which must divide the {channels} channels and {filters} outputs")
    window, stride = _per_axis(settings, "kernel_size", rank, None), _per_axis(settings, "stride", rank, 1)
    padding, dilation = _per_axis(settings, "pad", rank, 0), _per_axis(settings, "dilation", rank, 1)
    op: Op
    if call.spec.type == "Convolution":
        op, shape = ops.Conv(stride, padding, dilation, groups), (filters, channels // groups, *window)
    else:
        op, shape = ops.ConvTranspose(stride, padding, 0, dilation, groups), (channels, filters // groups, *window)
    op.infer(call.sizes(first), shape)  # before a kernel of a senseless size is filled
    bias = Wanted("bias", (filters,), settings.bias_filler) if settings.bias_term else None
    params = call.params(Wanted("kernel", shape, settings.weight_filler), bias)
    return [call.apply(op, x, *params) for x in (first, *rest)]


def _check_image(x: Tensor) -> None:
    if x.rank != 4:
        raise TranslationError(f"its bottom has {x.rank} axes, and it takes four. Check the input shape")


@lowers("Pooling")
def pooling(call: Call, x: Tensor) -> Tensor:
    _check_image(x)
    settings = call.spec.pooling_param
    maximum = enum_name(settings, "pool") == "MAX"
    stride, padding = _per_axis(settings, "stride", 2, 1), _per_axis(settings, "pad", 2, 0)
    if settings.global_pooling:
        if any(padding) or stride != (1, 1) or any(_per_axis(settings, "kernel_size", 2, 0)):
            raise TranslationError("global_pooling excludes kernel_size, stride and pad. Remove them")
        return call.apply(ops.GlobalMaxPool(keepdims=True) if maximum else ops.GlobalAvgPool(keepdims=True), x)
    window = _per_axis(settings, "kernel_size", 2, None)
    if any(pad and pad >= size for pad, size in zip(padding, window, strict=True)):
        raise TranslationError(f"pad is {padding}, and the kernel {window}. Make the padding the smaller")
    ceil = settings.ceil_mode and enum_name(settings, "round_mode") == "CEIL" and stride != (1, 1)
    if maximum:
        return call.apply(ops.MaxPool(window, stride, padding, ceil), x)
    return call.apply(ops.AvgPool(window, stride, padding, ceil, count_padding=any(padding)), x)


@lowers("Upsample")
def upsample(call: Call, x: Tensor) -> Tensor:
    _check_image(x)
    settings = call.spec.upsample_param
    return call.apply(ops.Upsample((positive(settings, "size_h"), positive(settings, "size_w"))), x)


@lowers("LRN")
def lrn(call: Call, x: Tensor) -> Tensor:
    _check_image(x)
    settings = call.spec.lrn_param
    within = enum_name(settings, "norm_region") == "WITHIN_CHANNEL"
    k = 1.0 if within else number(settings, "k")  # Caffe ignores it there
    return call.apply(ops.Lrn(settings.local_size, number(settings, "alpha"), number(settings, "beta"), k, within), x)
