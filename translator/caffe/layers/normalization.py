"""BN, a name that SegNet's fork and PSPNet's give to different layers."""

from nnlib.graph import ops
from nnlib.graph.core import Tensor
from nnlib.graph.ops.normalization import Averaging
from translator.caffe.files.schema import Message, enum_name
from translator.caffe.lowering.fillers import constant
from translator.caffe.lowering.parameters import Wanted
from translator.caffe.lowering.table import LayerCall, lowers, number
from translator.common.errors import TranslationError

_SEGNET_FIELDS = ("scale_filler", "shift_filler", "bn_mode")
_SEGNET_EPSILON = 1e-9


@lowers("BN")
def bn(call: LayerCall, x: Tensor) -> Tensor:
    if x.rank < 2:
        raise ValueError(f"its bottom {call.sizes(x)} has no channels")
    forms = {_segnet if field.name in _SEGNET_FIELDS else _pspnet for field, _ in call.spec.bn_param.ListFields()}
    blobs = len(call.context.parameters.stored(call.layer)) or len(call.spec.param)
    # Both forms may state only their first two `param`, so that count tells less than that of stored blobs.
    if not forms and (blobs == 4 or (blobs == 2 and call.context.parameters.stored(call.layer))):
        forms = {_pspnet if blobs == 4 else _segnet}
    if len(forms) != 1:
        raise TranslationError(
            "it could be SegNet's BN or PSPNet's. In bn_param, set bn_mode for the first or frozen for the second, "
            "and no field of the other"
        )
    return forms.pop()(call, x)


def _vector(
    call: LayerCall, x: Tensor, role: str, filler: Message, learned: bool = True, frozen: bool = False
) -> Wanted:
    channels = call.sizes(x)[1]
    return Wanted(role, (channels,), filler, learned, frozen, stored_as=(1, channels, 1, 1))


def _segnet(call: LayerCall, x: Tensor) -> Tensor:
    """It stores no statistics: LEARN uses the batch's in both phases, and for INFERENCE they are folded in."""
    settings = call.spec.bn_param
    scale, bias = call.params(
        _vector(call, x, "scale", settings.scale_filler), _vector(call, x, "bias", settings.shift_filler)
    )
    if enum_name(settings, "bn_mode") == "LEARN":
        x = call.apply(ops.Standardize((0, *range(2, x.rank)), _SEGNET_EPSILON), x)
    return call.apply(ops.Scale(), x, scale, bias)


def _pspnet(call: LayerCall, x: Tensor) -> Tensor:
    settings, frozen = call.spec.bn_param, call.spec.bn_param.frozen
    scale, bias, mean, variance = call.params(
        _vector(call, x, "scale", settings.slope_filler, frozen=frozen),
        _vector(call, x, "bias", settings.bias_filler, frozen=frozen),
        _vector(call, x, "moving_mean", constant(0), learned=False),
        _vector(call, x, "moving_variance", constant(1 if frozen else 0), learned=False),
    )
    averaging = Averaging(number(settings, "momentum"))
    op = ops.BatchNorm(1, number(settings, "eps"), averaging, training=False if frozen else call.training)
    return call.apply(op, x, mean, variance, scale, bias)
