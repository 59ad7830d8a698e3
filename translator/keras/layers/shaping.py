"""Lowers the layers that reshape, transpose, pad or crop, and those that return their input."""

from nnlib.graph import Tensor, ops
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, SingleOp, identity, in_ranks, lowers, move_axis, rank_of


@lowers("Identity", "Layer", "ActivityRegularization", "TFDIdentity")
def pass_through(options: Options) -> Build:
    options.ignore("l1", "l2")
    return identity


@lowers("Flatten")
def flatten(options: Options) -> Build:
    channels_last = options.channels_last(1)

    def build(call: Call, x: Tensor) -> Tensor:
        if not channels_last and x.rank > 2:
            x = move_axis(call, x, 1, -1)
        return call.apply(ops.Flatten(), x)

    return build


@lowers("Reshape")
def reshape(options: Options) -> Build:
    shape = options.integers("target_shape")
    if 0 in shape:
        raise options.refusal("target_shape", "free of zeros")
    return SingleOp(ops.Reshape(tuple(max(size, -1) for size in shape)))


@lowers("Permute")
def permute(options: Options) -> Build:
    return SingleOp(ops.Transpose((0, *options.integers("dims"))))


@lowers(*in_ranks("ZeroPadding{}D"))
def zero_padding(options: Options) -> Build:
    rank = rank_of(options)
    return SingleOp(ops.Pad(options.margins("padding", rank), channels_last=options.channels_last(rank)), rank)


@lowers(*in_ranks("Cropping{}D"))
def cropping(options: Options) -> Build:
    rank = rank_of(options)
    return SingleOp(ops.Crop(options.margins("cropping", rank), channels_last=options.channels_last(rank)), rank)
