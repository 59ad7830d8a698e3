"""Layers that slide a window: convolution, pooling and LRN."""

from nnlib.graph import ops
from nnlib.graph.core import Op, Tensor
from nnlib.graph.ops.spatial import Pool
from nnlib.graph.shape_rules import channels_of
from translator.caffe.files.schema import Message, enum_name
from translator.caffe.lowering.parameters import Wanted
from translator.caffe.lowering.table import LayerCall, Sizes, axis_in, check_image, lowers, number, positive
from translator.common.errors import TranslationError

_DEPTHWISE = ("ConvolutionDepthwise", "DepthwiseConvolution")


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


def _filters_and_groups(spec: Message, channels: int) -> tuple[int, int]:
    settings = spec.convolution_param
    if spec.type not in _DEPTHWISE or (settings.HasField("num_output") and settings.group == channels):
        return positive(settings, "num_output"), positive(settings, "group")
    for name in "num_output", "group":
        if settings.HasField(name) and getattr(settings, name) != channels:  # some forks would ignore it
            raise TranslationError(f"{name} is {getattr(settings, name)}. Set it to the {channels} channels")
    return channels, channels


@lowers("Convolution", "Deconvolution", *_DEPTHWISE)
def convolution(call: LayerCall, first: Tensor, *rest: Tensor) -> list[Tensor]:
    settings, rank = call.spec.convolution_param, first.rank - 2
    if axis_in(first, settings) != 1:
        raise TranslationError(f"axis is {settings.axis}, and only 1 is implemented. Reshape its bottom first")
    channels = channels_of(call.sizes(first), channels_last=False) or 0
    filters, groups = _filters_and_groups(call.spec, channels)
    if channels % groups or filters % groups:
        raise TranslationError(f"group is {groups}, which must divide the {channels} channels and {filters} outputs")
    window, stride = _per_axis(settings, "kernel_size", rank, None), _per_axis(settings, "stride", rank, 1)
    padding, dilation = _per_axis(settings, "pad", rank, 0), _per_axis(settings, "dilation", rank, 1)
    op: Op
    if call.spec.type != "Deconvolution":
        op, shape = ops.Conv(stride, padding, dilation, groups), (filters, channels // groups, *window)
    else:
        op, shape = ops.ConvTranspose(stride, padding, 0, dilation, groups), (channels, filters // groups, *window)
    op.infer(call.sizes(first), shape)  # before a kernel of a senseless size is filled
    bias = Wanted("bias", (filters,), settings.bias_filler) if settings.bias_term else None
    params = call.params(Wanted("kernel", shape, settings.weight_filler), bias)
    return [call.apply(op, x, *params) for x in (first, *rest)]


def _pool(maximum: bool, window: Sizes, stride: Sizes, padding: Sizes, ceil: bool) -> Pool:
    if any(pad and pad >= size for pad, size in zip(padding, window, strict=True)):
        raise TranslationError(f"pad is {padding}, and the kernel {window}. Make the padding the smaller")
    ceil = ceil and stride != (1, 1)
    if maximum:
        return ops.MaxPool(window, stride, padding, ceil)
    return ops.AvgPool(window, stride, padding, ceil, count_padding=any(padding))


def _global_pool(maximum: bool) -> Op:
    return ops.GlobalMaxPool(keepdims=True) if maximum else ops.GlobalAvgPool(keepdims=True)


def rounds_up(pooling: Message) -> bool:
    return bool(pooling.ceil_mode) and enum_name(pooling, "round_mode") == "CEIL"


@lowers("Pooling")
def pooling(call: LayerCall, x: Tensor) -> list[Tensor]:
    """The second top of MAX is its mask: where in its channel each maximum lies."""
    check_image(x)
    settings = call.spec.pooling_param
    maximum = enum_name(settings, "pool") == "MAX"
    has_mask = maximum and len(call.spec.top) > 1
    stride, padding = _per_axis(settings, "stride", 2, 1), _per_axis(settings, "pad", 2, 0)
    if settings.global_pooling:
        if any(padding) or stride != (1, 1) or any(_per_axis(settings, "kernel_size", 2, 0)):
            raise TranslationError("global_pooling excludes kernel_size, stride and pad. Remove them")
        y = call.apply(_global_pool(maximum), x)
        return [y, call.apply(ops.TopK(axis=2), call.apply(ops.Reshape((-1, 1), 2), x))] if has_mask else [y]
    window = _per_axis(settings, "kernel_size", 2, None)
    op = _pool(maximum, window, stride, padding, rounds_up(settings))
    y = call.apply(op, x)
    return [y, call.apply(ops.MaxPoolPositions(window, stride, padding, op.ceil), x)] if has_mask else [y]


@lowers("SPP")
def pyramid_pooling(call: LayerCall, x: Tensor) -> Tensor:
    check_image(x)
    settings, sizes = call.spec.spp_param, call.sizes(x)[2:]
    maximum, height = enum_name(settings, "pool") == "MAX", positive(settings, "pyramid_height")
    levels = [call.apply(_global_pool(maximum), x)]
    for bins in (2**level for level in range(1, height)):
        window = tuple(-(-size // bins) for size in sizes)
        padding = tuple((cells * bins - size + 1) // 2 for cells, size in zip(window, sizes, strict=True))
        if any(pad >= cells for pad, cells in zip(padding, window, strict=True)):
            raise TranslationError(f"Caffe cannot cut {sizes} cells into {bins} bins a side. Lower pyramid_height")
        levels.append(call.apply(_pool(maximum, window, window, padding, ceil=True), x))
    return call.apply(ops.Concat(1), *(call.apply(ops.Flatten(), y) for y in levels)) if height > 1 else levels[0]


@lowers("LRN")
def lrn(call: LayerCall, x: Tensor) -> Tensor:
    check_image(x)
    settings = call.spec.lrn_param
    within = enum_name(settings, "norm_region") == "WITHIN_CHANNEL"
    k = 1.0 if within else number(settings, "k")  # Caffe ignores it there
    return call.apply(ops.Lrn(settings.local_size, number(settings, "alpha"), number(settings, "beta"), k, within), x)
