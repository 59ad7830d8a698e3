"""Lowers the pooling and upsampling layers."""

import numpy as np

from nnlib.common import Padding, spatial_axes
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.layers.built_in import check_built_in
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import (
    Build,
    Call,
    SingleOp,
    check_spatial,
    in_ranks,
    insert_axes,
    known_size,
    lowers,
    rank_of,
    refuse_integers,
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
        return SingleOp(ops.MaxPool(window, stride, padding, channels_last=channels_last), rank)
    count_padding = bool(padding) and era.theano and (2, 0, 4) <= era.version <= (2, 1, 4) and rank < 3
    return SingleOp(
        ops.AvgPool(window, stride, padding, count_padding=count_padding, channels_last=channels_last), rank
    )


@lowers(*in_ranks("GlobalMaxPooling{}D"), *in_ranks("GlobalAveragePooling{}D"))
def global_pooling(options: Options) -> Build:
    rank = rank_of(options)
    keepdims = options.flag("keepdims", False)
    channels_last = options.channels_last(rank)
    if "Max" in options.kind:
        return SingleOp(ops.GlobalMaxPool(keepdims, channels_last, share_ties=True), rank)
    unmasked = SingleOp(ops.GlobalAvgPool(keepdims, channels_last), rank)

    def build(call: Call, x: Tensor) -> Tensor:
        if options.era.version < (3,) and not options.era.theano:
            refuse_integers(x, options.era)
        mask = call.masks.get(x)
        if rank > 1 or not mask:
            return unmasked(call, x)
        weights = insert_axes(call, mask, -1 if channels_last else 1)
        return call.apply(ops.Divide(), unmasked(call, call.apply(ops.Multiply(), x, weights)), unmasked(call, weights))

    return build


@lowers(*in_ranks("UpSampling{}D"))
def upsampling(options: Options) -> Build:
    rank = rank_of(options)
    era = options.era
    factor = options.sizes("size", rank, 2)
    channels_last = options.channels_last(rank)
    if options.choice("interpolation", ("nearest", "bilinear"), "nearest") == "nearest":
        return SingleOp(ops.Upsample(factor, channels_last=channels_last), rank)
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


def _pool_adaptively(call: Call, x: Tensor, kind: type[ops.Pool], axis: int, count: int, channels_last: bool) -> Tensor:
    """Pool one axis to `count` cells. The windows have one or two widths, and overlap unless `count` divides it."""
    size = known_size(x, axis)

    def pool(width: int, stride: int) -> Tensor:
        def on_axis(value: int) -> tuple[int, ...]:
            return tuple(value if each == axis else 1 for each in spatial_axes(x.rank, channels_last))

        return call.apply(kind(on_axis(width), on_axis(stride), channels_last=channels_last), x)

    if size % count == 0:
        return pool(size // count, size // count)
    call.budget.spend("windows", (count,))
    starts = np.arange(count) * size // count
    widths = -(-np.arange(1, count + 1) * size // count) - starts
    narrow = int(widths.min())
    is_wide = widths > narrow
    windows = call.apply(ops.Concat(axis), pool(narrow, 1), pool(narrow + 1, 1)) if is_wide.any() else pool(narrow, 1)
    return call.apply(ops.Gather(axis), windows, call.tensor(starts + is_wide * (size - narrow + 1)))


@lowers(*in_ranks("AdaptiveMaxPooling{}D"), *in_ranks("AdaptiveAveragePooling{}D"))
def adaptive_pooling(options: Options) -> Build:
    check_built_in(options, (3,), "output_size", "data_format")
    rank = rank_of(options)
    counts = options.sizes("output_size", rank)
    channels_last = options.channels_last(rank)
    kind = ops.MaxPool if "Max" in options.kind else ops.AvgPool

    def build(call: Call, x: Tensor) -> Tensor:
        for axis, count in zip(spatial_axes(check_spatial(x, rank).rank, channels_last), counts, strict=True):
            x = _pool_adaptively(call, x, kind, axis, count, channels_last)
        return x

    return build
