"""The video forks' layers: C3D's Convolution3D and Pooling3D, and video-caffe's NdConvolution and NdPooling."""

from dataclasses import replace

from nnlib.graph import Tensor, ops
from translator.caffe.files.schema import Message, enum_name
from translator.caffe.layers.convolution import apply_convolution
from translator.caffe.layers.pooling import make_pool_op
from translator.caffe.lowering.fields import read_positive_int
from translator.caffe.lowering.table import LayerCall, Sizes, lowers
from translator.common.errors import TranslationError

_ND_FIELDS = (
    *("kernel_shape", "stride_shape", "pad_shape", "engine", "pool"),
    *("num_output", "group", "bias_term", "weight_filler", "bias_filler"),
)


def _read_c3d_window(settings: Message, x: Tensor) -> tuple[Sizes, Sizes]:
    """Return the window and the stride, each as (frames, rows, columns)."""
    if x.rank != 5:
        raise TranslationError(f"its bottom has {x.rank} axes, and it takes five. Check the input shape")
    depth = read_positive_int(settings, "kernel_depth")
    size = read_positive_int(settings, "kernel_size")
    return (depth, size, size), (settings.temporal_stride, settings.stride, settings.stride)


@lowers("Convolution3D", "Deconvolution3D")
def c3d_convolution(call: LayerCall, x: Tensor) -> list[Tensor]:
    settings = call.spec.convolution3d_param
    window, stride = _read_c3d_window(settings, x)
    padding = (settings.temporal_pad, settings.pad, settings.pad)
    op = ops.ConvTranspose(stride, padding) if call.spec.type == "Deconvolution3D" else ops.Conv(stride, padding)
    return apply_convolution(call, op, settings, read_positive_int(settings, "num_output"), window, [x])


@lowers("Pooling3D")
def c3d_pooling(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.pooling3d_param
    window, stride = _read_c3d_window(settings, x)
    if settings.pad:  # C3D keeps a last window that starts in the padding, which Pooling drops
        raise TranslationError("pad is not implemented. Write the layer as Pooling, if that gives the same shape")
    return call.apply(make_pool_op(enum_name(settings, "pool") == "MAX", window, stride, (0, 0, 0), ceil=True), x)


def _read_nd_window(settings: Message, x: Tensor) -> tuple[Sizes, Sizes, Sizes]:
    """Return the window, the stride and the padding."""
    rank = x.rank - 2
    stated = {field.name for field, _ in settings.ListFields()}
    if strays := sorted(stated.difference(_ND_FIELDS)):
        raise TranslationError(f"{strays[0]} is not implemented for it. Give kernel_shape, stride_shape and pad_shape")
    window = tuple(settings.kernel_shape.dim)
    stride = tuple(settings.stride_shape.dim) or (1,) * rank
    padding = tuple(settings.pad_shape.dim) or (0,) * rank
    if not len(window) == len(stride) == len(padding) == rank:
        raise TranslationError(f"its kernel_shape, stride_shape and pad_shape must each have {rank} sizes. Check them")
    if min(window + stride, default=0) < 1 or min(padding) < 0:
        raise TranslationError("its kernel_shape and stride_shape must be positive, and its pad_shape not negative")
    return window, stride, padding


@lowers("NdConvolution")
def nd_convolution(call: LayerCall, first: Tensor, *rest: Tensor) -> list[Tensor]:
    settings = call.spec.convolution_param
    window, stride, padding = _read_nd_window(settings, first)
    op = ops.Conv(stride, padding, groups=read_positive_int(settings, "group"))
    return apply_convolution(call, op, settings, read_positive_int(settings, "num_output"), window, [first, *rest])


@lowers("NdPooling")
def nd_pooling(call: LayerCall, x: Tensor) -> Tensor:
    """Lower NdPooling. The op rounds up only where that changes a size, so that a warning can name those layers."""
    settings = call.spec.pooling_param
    method = enum_name(settings, "pool")
    op = make_pool_op(method == "MAX", *_read_nd_window(settings, x), ceil=True)
    if method == "STOCHASTIC":
        raise TranslationError("the method STOCHASTIC is not implemented")
    rounded_down = replace(op, ceil=False)
    if op.infer(call.sizes(x)) == rounded_down.infer(call.sizes(x)):
        return call.apply(rounded_down, x)
    if method == "AVE":
        raise TranslationError("its last window overhangs, where cuDNN's divisor is not known. Write it as Pooling")
    return call.apply(op, x)
