"""Pooling over windows, over a spatial pyramid and over regions of interest."""

from nnlib.graph import Op, Tensor, ops
from translator.caffe.files.schema import Message, enum_name
from translator.caffe.lowering.fields import read_float, read_per_axis, read_positive_int
from translator.caffe.lowering.table import LayerCall, Sizes, check_image, lowers
from translator.common.errors import TranslationError


def _pads_whole_window(padding: Sizes, window: Sizes) -> bool:
    return any(pad > 0 and pad >= size for pad, size in zip(padding, window, strict=True))


def make_pool_op(is_max: bool, window: Sizes, stride: Sizes, padding: Sizes, ceil: bool) -> ops.Pool:
    if _pads_whole_window(padding, window):
        raise TranslationError(f"pad is {padding}, and the kernel {window}. Make the padding the smaller")
    ceil = ceil and set(stride) != {1}
    if is_max:
        return ops.MaxPool(window, stride, padding, ceil)
    return ops.AvgPool(window, stride, padding, ceil, count_padding=any(padding))


def _make_global_pool_op(is_max: bool) -> Op:
    return ops.GlobalMaxPool(keepdims=True) if is_max else ops.GlobalAvgPool(keepdims=True)


def rounds_up(pooling: Message) -> bool:
    return bool(pooling.ceil_mode) and enum_name(pooling, "round_mode") == "CEIL"


@lowers("Pooling")
def pooling(call: LayerCall, x: Tensor) -> list[Tensor]:
    """Lower Pooling. MAX may have a second top, the mask: the index of each maximum within its channel."""
    rank = x.rank - 2
    if rank not in (2, 3):
        raise TranslationError(f"its bottom has {x.rank} axes, and it takes four or five. Check the input shape")
    settings = call.spec.pooling_param
    is_max = enum_name(settings, "pool") == "MAX"
    has_mask = is_max and len(call.spec.top) > 1
    if has_mask and rank == 3:
        raise TranslationError("the mask of a pooling in three dimensions is not implemented. Remove the second top")
    stride = read_per_axis(settings, "stride", rank, default=1)
    padding = read_per_axis(settings, "pad", rank, default=0)
    if settings.global_pooling:
        if any(padding) or set(stride) != {1} or any(read_per_axis(settings, "kernel_size", rank, default=0)):
            raise TranslationError("global_pooling excludes kernel_size, stride and pad. Remove them")
        y = call.apply(_make_global_pool_op(is_max), x)
        if not has_mask:
            return [y]
        flat_channels = call.apply(ops.Reshape((-1, 1), 2), x)
        return [y, call.apply(ops.TopK(axis=2), flat_channels)]
    window = read_per_axis(settings, "kernel_size", rank, default=None)
    op = make_pool_op(is_max, window, stride, padding, rounds_up(settings))
    y = call.apply(op, x)
    if not has_mask:
        return [y]
    return [y, call.apply(ops.MaxPoolPositions(window, stride, padding, op.ceil), x)]


@lowers("SPP")
def pyramid_pooling(call: LayerCall, x: Tensor) -> Tensor:
    check_image(x)
    settings = call.spec.spp_param
    sizes = call.sizes(x)[2:]
    is_max = enum_name(settings, "pool") == "MAX"
    height = read_positive_int(settings, "pyramid_height")
    levels = [call.apply(_make_global_pool_op(is_max), x)]
    for level in range(1, height):
        bins = 2**level
        window = tuple((size + bins - 1) // bins for size in sizes)
        padding = tuple((cells * bins - size + 1) // 2 for cells, size in zip(window, sizes, strict=True))
        if _pads_whole_window(padding, window):
            raise TranslationError(f"Caffe cannot cut {sizes} cells into {bins} bins a side. Lower pyramid_height")
        levels.append(call.apply(make_pool_op(is_max, window, window, padding, ceil=True), x))
    if height == 1:
        return levels[0]
    return call.apply(ops.Concat(1), *(call.apply(ops.Flatten(), y) for y in levels))


@lowers("ROIPooling")
def roi_pooling(call: LayerCall, x: Tensor, rois: Tensor) -> Tensor:
    """Lower Fast R-CNN's ROIPooling."""
    settings = call.spec.roi_pooling_param
    height = read_positive_int(settings, "pooled_h")
    width = read_positive_int(settings, "pooled_w")
    return call.apply(ops.RoiPool(height, width, read_float(settings, "spatial_scale")), x, rois)
