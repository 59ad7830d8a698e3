"""Normalization layers: BatchNorm, the forks' BN, LRN, MVN and SSD's Normalize."""

import math
from dataclasses import replace

from nnlib.graph import Tensor, ops
from translator.caffe.files.schema import Message, enum_name
from translator.caffe.lowering.fields import read_float
from translator.caffe.lowering.fillers import constant_filler, read_filler
from translator.caffe.lowering.parameters import ParamRequest, has_own_scale
from translator.caffe.lowering.table import LayerCall, axes_from, check_image, lowers
from translator.common.errors import TranslationError

_SEGNET_FIELDS = ("scale_filler", "shift_filler", "bn_mode")
_SEGNET_EPSILON = 1e-9
_NVIDIA_MIN_EPSILON = 1e-5
# Keeps the slope of MVN's root finite on a constant channel. It is near the smallest float32, so it changes no result.
_MIN_VARIANCE = 1e-37


@lowers("BatchNorm")
def batch_norm(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.batch_norm_param
    if has_own_scale(call.spec) or _has_digits_order(call):
        return _nvidia_batch_norm(call, x)
    channels = call.sizes(x)[1:2]
    mean, variance, count = call.request_params(
        ParamRequest("moving_mean", channels, constant_filler(0), learned=False),
        ParamRequest("moving_variance", channels, constant_filler(0), learned=False),
        ParamRequest("count", (1,), constant_filler(0), learned=False),
    )
    training = not settings.use_global_stats if settings.HasField("use_global_stats") else call.training
    epsilon = read_float(settings, "eps")
    op = ops.BatchNorm(1, epsilon, read_float(settings, "moving_average_fraction"), training=training)
    return call.apply(op, x, mean, variance, None, None, count)


def _has_digits_order(call: LayerCall) -> bool:
    """Whether the stored blobs are those of NVIDIA's 0.15 and before, where the one that is a counter comes last."""
    blobs = call.context.parameters.stored_blobs_of(call.layer)
    sizes = [math.prod(blob.shape) for blob in blobs if blob]
    if len(sizes) != 5 or sizes[4] != 1:
        return False
    if sizes[2] == 1:
        # With one channel all blobs have one value, but the old versions give those of the channels four axes.
        return blobs[0] is not None and len(blobs[0].shape) == 4
    return True


def _nvidia_batch_norm(call: LayerCall, x: Tensor) -> Tensor:
    """Lower the BatchNorm of NVIDIA's fork that scales and shifts. It stores plain averages, and an unused counter."""
    if x.rank < 2:
        raise ValueError(f"its bottom {call.sizes(x)} has no channels")
    settings = call.spec.batch_norm_param
    statistics = [
        _request_per_channel(call, x, "moving_mean", constant_filler(0), learned=False),
        _request_per_channel(call, x, "moving_variance", constant_filler(0), learned=False),
        ParamRequest("count", (1,), constant_filler(1), learned=False),
    ]
    learned = [
        _request_per_channel(call, x, "scale", read_filler(settings, "scale_filler", default=1)),
        _request_per_channel(call, x, "bias", settings.bias_filler),
    ]
    if _has_digits_order(call):
        scale, bias, mean, variance, _ = call.request_params(*learned, *statistics)
        call.blobs[:] = call.blobs[2:] + call.blobs[:2]  # the order in which --verify's oracle reads them
    else:
        learned = [replace(request, has_multipliers=False) for request in learned]
        mean, variance, _, scale, bias = call.request_params(*statistics, *learned)
    epsilon = max(read_float(settings, "eps"), _NVIDIA_MIN_EPSILON)
    momentum = read_float(settings, "moving_average_fraction")
    op = ops.BatchNorm(1, epsilon, momentum, offset=epsilon, forgets_start=True, training=call.training)
    return call.apply(op, x, mean, variance, scale, bias)


@lowers("BN")
def bn(call: LayerCall, x: Tensor) -> Tensor:
    """Lower BN, a name that SegNet's fork and PSPNet's give to different layers. Its fields or blobs tell which."""
    if x.rank < 2:
        raise ValueError(f"its bottom {call.sizes(x)} has no channels")
    fields = [field.name for field, _ in call.spec.bn_param.ListFields()]
    forms = {_segnet_bn if name in _SEGNET_FIELDS else _pspnet_bn for name in fields}
    if not forms:
        stored = len(call.context.parameters.stored_blobs_of(call.layer))
        # Both forms may state only their first two `param`, so two of those tell nothing.
        if (stored or len(call.spec.param)) == 4:
            forms = {_pspnet_bn}
        elif stored == 2:
            forms = {_segnet_bn}
    if len(forms) != 1:
        raise TranslationError(
            "it could be SegNet's BN or PSPNet's. In bn_param, set bn_mode for the first or frozen for the second, "
            "and no field of the other"
        )
    return forms.pop()(call, x)


def _request_per_channel(
    call: LayerCall, x: Tensor, role: str, filler: Message, learned: bool = True, frozen: bool = False
) -> ParamRequest:
    channels = call.sizes(x)[1]
    return ParamRequest(role, (channels,), filler, learned, frozen, stored_as=(1, channels, 1, 1))


def _segnet_bn(call: LayerCall, x: Tensor) -> Tensor:
    """Lower SegNet's BN. It stores no statistics: LEARN always uses the batch's, and INFERENCE has them folded in."""
    settings = call.spec.bn_param
    scale, bias = call.request_params(
        _request_per_channel(call, x, "scale", settings.scale_filler),
        _request_per_channel(call, x, "bias", settings.shift_filler),
    )
    if enum_name(settings, "bn_mode") == "LEARN":
        x = call.apply(ops.Standardize((0, *range(2, x.rank)), _SEGNET_EPSILON), x)
    return call.apply(ops.Scale(), x, scale, bias)


def _pspnet_bn(call: LayerCall, x: Tensor) -> Tensor:
    """Lower PSPNet's BN, which is BatchNorm and Scale in one layer."""
    settings = call.spec.bn_param
    frozen = settings.frozen
    scale, bias, mean, variance = call.request_params(
        _request_per_channel(call, x, "scale", settings.slope_filler, frozen=frozen),
        _request_per_channel(call, x, "bias", settings.bias_filler, frozen=frozen),
        _request_per_channel(call, x, "moving_mean", constant_filler(0), learned=False),
        _request_per_channel(call, x, "moving_variance", constant_filler(1 if frozen else 0), learned=False),
    )
    momentum = read_float(settings, "momentum")
    op = ops.BatchNorm(1, read_float(settings, "eps"), momentum, training=False if frozen else call.training)
    return call.apply(op, x, mean, variance, scale, bias)


@lowers("LRN")
def lrn(call: LayerCall, x: Tensor) -> Tensor:
    check_image(x)
    settings = call.spec.lrn_param
    within = enum_name(settings, "norm_region") == "WITHIN_CHANNEL"
    k = 1.0 if within else read_float(settings, "k")  # Caffe ignores it there
    return call.apply(
        ops.Lrn(settings.local_size, read_float(settings, "alpha"), read_float(settings, "beta"), k, within), x
    )


@lowers("MVN")
def mvn(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.mvn_param
    mean = ops.Reduce(axes_from(1 if settings.across_channels else 2, x), kind="mean", keepdims=True)
    centered = call.apply(ops.Subtract(), x, call.apply(mean, x))
    if not settings.normalize_variance:
        return centered
    variance = call.apply(mean, call.apply(ops.Power(2.0), centered))
    deviation = call.apply(ops.Power(0.5, shift=_MIN_VARIANCE), variance)
    return call.apply(ops.Divide(), centered, call.rescale(deviation, shift=read_float(settings, "eps")))


@lowers("Normalize")
def normalize(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.norm_param
    axes = axes_from(1, x)
    filler = read_filler(settings, "scale_filler", default=1)
    (scale,) = call.request_params(ParamRequest("scale", () if settings.channel_shared else call.sizes(x)[1:2], filler))
    total = ops.Reduce(axes if settings.across_spatial else 1, kind="sum", keepdims=True)
    squares = call.apply(total, call.apply(ops.Power(2.0), x))
    inverse_length = call.apply(ops.Power(-0.5, shift=read_float(settings, "eps")), squares)
    return call.apply(ops.Scale(), call.apply(ops.Multiply(), x, inverse_length), scale)
