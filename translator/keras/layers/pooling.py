"""Lowers the pooling and upsampling layers."""

from nnlib.common import Padding
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import (
    Build,
    Call,
    check_spatial,
    in_ranks,
    insert_axes,
    lowers,
    rank_of,
    refuse_integers,
    single_op,
)


def _theano_same_padding(window: int) -> tuple[int, int]:
    before = window - 2 if window > 2 and window % 2 else window - 1
    return before, window - 1 - before


@lowers(*in_ranks("MaxPooling{}D"), *in_ranks("AveragePooling{}D"))
def pooling(options: Options) -> Build:
    rank = rank_of(options)
    era = options.era
    window = options.sizes("pool_size", rank, 2)
    channels_last = options.channels_last(rank)
    stride = options.sizes("strides", rank, window)
    padding: Padding = 0
    if options.choice("padding", ("valid", "same"), "valid") == "same":
        padding = tuple(map(_theano_same_padding, window)) if era.theano else "same"
    if options.kind.startswith("Max"):
        return single_op(ops.MaxPool(window, stride, padding, channels_last=channels_last), rank)
    count_padding = bool(padding) and era.theano and (2, 0, 4) <= era.version <= (2, 1, 4) and rank < 3
    return single_op(
        ops.AvgPool(window, stride, padding, count_padding=count_padding, channels_last=channels_last), rank
    )


@lowers(*in_ranks("GlobalMaxPooling{}D"), *in_ranks("GlobalAveragePooling{}D"))
def global_pooling(options: Options) -> Build:
    rank = rank_of(options)
    keepdims = options.flag("keepdims", False)
    channels_last = options.channels_last(rank)
    if "Max" in options.kind:
        return single_op(ops.GlobalMaxPool(keepdims, channels_last, share_ties=True), rank)
    unmasked = single_op(ops.GlobalAvgPool(keepdims, channels_last), rank)

    def build(call: Call, x: Tensor) -> Tensor:
        if options.era.version < (3,) and not options.era.theano:
            refuse_integers(x, options.era)
        mask = call.masks.get(x)
        if rank > 1 or not mask:
            return unmasked(call, x)
        weights = insert_axes(call, mask, -1) if channels_last else insert_axes(call, mask, 1)
        return call.apply(ops.Divide(), unmasked(call, call.apply(ops.Multiply(), x, weights)), unmasked(call, weights))

    return build


@lowers(*in_ranks("UpSampling{}D"))
def upsampling(options: Options) -> Build:
    rank = rank_of(options)
    era = options.era
    factor = options.sizes("size", rank, 2)
    channels_last = options.channels_last(rank)
    if options.choice("interpolation", ("nearest", "bilinear"), "nearest") == "nearest":
        return single_op(ops.Upsample(factor, channels_last=channels_last), rank)
    if era.theano:
        raise TranslationError("interpolation 'bilinear' on Theano is not implemented")
    if era.tf_keras and era.version < (2, 3):
        options.warnings.append(
            "Bilinear upsampling uses half-pixel centres, as TensorFlow 1.15 and later do. "
            "Earlier ones record the same Keras version, and may not"
        )
    op = ops.UpsampleLinear(factor, half_pixel=not era.standalone, channels_last=channels_last)

    def build(call: Call, x: Tensor) -> Tensor:
        if era.version >= (3, 6):
            refuse_integers(x, era)
        return call.apply(op, check_spatial(x, rank))

    return build
