"""Convolution, Deconvolution, and the forks' depthwise convolutions."""

from collections.abc import Sequence

from nnlib.graph import Tensor, channels_of, ops
from translator.caffe.files.schema import Message
from translator.caffe.lowering.fields import read_axis, read_per_axis, read_positive_int
from translator.caffe.lowering.parameters import ParamRequest
from translator.caffe.lowering.table import LayerCall, Sizes, lowers
from translator.common.errors import TranslationError

_DEPTHWISE = ("ConvolutionDepthwise", "DepthwiseConvolution")


def _read_filters_and_groups(spec: Message, channels: int) -> tuple[int, int]:
    settings = spec.convolution_param
    if spec.type not in _DEPTHWISE or (settings.HasField("num_output") and settings.group == channels):
        return read_positive_int(settings, "num_output"), read_positive_int(settings, "group")
    for name in "num_output", "group":
        if settings.HasField(name) and getattr(settings, name) != channels:  # some forks would ignore it
            raise TranslationError(f"{name} is {getattr(settings, name)}. Set it to the {channels} channels")
    return channels, channels


@lowers("Convolution", "Deconvolution", *_DEPTHWISE)
def convolution(call: LayerCall, first: Tensor, *rest: Tensor) -> list[Tensor]:
    """Lower a convolution, which applies one set of blobs to each of its bottoms."""
    settings = call.spec.convolution_param
    rank = first.rank - 2
    if read_axis(first, settings) != 1:
        raise TranslationError(f"axis is {settings.axis}, and only 1 is implemented. Reshape its bottom first")
    channels = channels_of(call.sizes(first), channels_last=False) or 0
    filters, groups = _read_filters_and_groups(call.spec, channels)
    window = read_per_axis(settings, "kernel_size", rank, default=None)
    stride = read_per_axis(settings, "stride", rank, default=1)
    padding = read_per_axis(settings, "pad", rank, default=0)
    dilation = read_per_axis(settings, "dilation", rank, default=1)
    op: ops.Conv | ops.ConvTranspose
    if call.spec.type == "Deconvolution":
        op = ops.ConvTranspose(stride, padding, 0, dilation, groups)
    else:
        op = ops.Conv(stride, padding, dilation, groups)
    return apply_convolution(call, op, settings, filters, window, [first, *rest])


def apply_convolution(
    call: LayerCall,
    op: ops.Conv | ops.ConvTranspose,
    settings: Message,
    filters: int,
    window: Sizes,
    bottoms: Sequence[Tensor],
) -> list[Tensor]:
    """Request the kernel and the bias that `settings` describe, and apply them to each bottom."""
    channels = call.sizes(bottoms[0])[1]
    groups = op.groups
    if channels % groups or filters % groups:
        raise TranslationError(f"group is {groups}, which must divide the {channels} channels and {filters} outputs")
    if isinstance(op, ops.ConvTranspose):
        shape = (channels, filters // groups, *window)
    else:
        shape = (filters, channels // groups, *window)
    op.infer(call.sizes(bottoms[0]), shape)  # before a kernel of a senseless size is filled
    bias = ParamRequest("bias", (filters,), settings.bias_filler) if settings.bias_term else None
    params = call.request_params(ParamRequest("kernel", shape, settings.weight_filler), bias)
    return [call.apply(op, x, *params) for x in bottoms]
