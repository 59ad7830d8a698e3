"""Layers that reshape, split, join or crop blobs without changing their values."""

from collections.abc import Sequence

from nnlib.graph import Tensor, axis_of, ops
from translator.caffe.lowering.fields import read_axis, read_positive_int
from translator.caffe.lowering.table import LayerCall, check_image, lowers
from translator.common.errors import TranslationError


@lowers("Split")
def split(call: LayerCall, x: Tensor) -> list[Tensor]:
    return [x] * len(call.spec.top)


@lowers("Silence")
def silence(call: LayerCall, *bottoms: Tensor) -> list[Tensor]:
    return []


@lowers("Concat")
def concat(call: LayerCall, first: Tensor, *rest: Tensor) -> Tensor:
    if not rest:
        return first
    axis = read_axis(first, call.spec.concat_param, "concat_dim")
    return call.apply(ops.Concat(axis), first, *rest)


@lowers("Slice")
def slice_(call: LayerCall, x: Tensor) -> Sequence[Tensor]:
    settings = call.spec.slice_param
    parts = len(call.spec.top)
    if parts == 1 and not settings.slice_point:
        return [x]
    axis = read_axis(x, settings, "slice_dim")
    return call.apply_multi(ops.Split(tuple(settings.slice_point) or parts, axis), x)


@lowers("Flatten")
def flatten(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.flatten_param
    stop = axis_of(x.shape, settings.end_axis) + 1
    return call.apply(ops.Flatten(read_axis(x, settings), None if stop == x.rank else stop), x)


@lowers("Reshape")
def reshape(call: LayerCall, x: Tensor) -> Tensor:
    """Lower Reshape. A first size that stands for the declared batch is made to follow the actual one."""
    settings = call.spec.reshape_param
    batch = call.context.batch
    if settings.num_axes < -1:
        raise TranslationError(f"num_axes is {settings.num_axes}. Set it to -1 or more")
    start = settings.axis if settings.axis >= 0 else x.rank + settings.axis + 1
    stop = None if settings.num_axes == -1 else start + settings.num_axes
    op = ops.Reshape(tuple(settings.shape.dim), start, stop)
    (result,) = op.infer(call.sizes(x))
    reshapes_batch_axis = start == 0 and stop != 0 and bool(op.shape) and x.shape[0] is None
    if reshapes_batch_axis:
        if result[0] == call.sizes(x)[0] and op.shape[0] in (0, -1, batch):
            op = ops.Reshape(op.shape[1:], 1, stop)
        elif op.shape[0] > 0 and op.shape[0] % batch == 0:
            # The first axis holds the batch, perhaps with other axes folded in, so it is whatever the rest leaves.
            other_sizes = [size or 1 for size in result[1 : len(op.shape)]]
            op = ops.Reshape((-1, *other_sizes), 0, stop)
    return call.apply(op, x)


@lowers("Crop")
def crop(call: LayerCall, x: Tensor, like: Tensor) -> Tensor:
    offsets = tuple(call.spec.crop_param.offset) or (0,)
    if call.layer.auto_aligns:
        check_image(x)
        offsets = call.context.alignment.compute_offsets(call.layer)
    axis = read_axis(x, call.spec.crop_param)
    return call.apply(ops.CropLike(axis, offsets[0] if len(offsets) == 1 else offsets), x, like)


@lowers("Tile")
def tile(call: LayerCall, x: Tensor) -> Tensor:
    return call.apply(ops.Tile(read_axis(x, call.spec.tile_param), read_positive_int(call.spec.tile_param, "tiles")), x)


@lowers("Permute")
def permute(call: LayerCall, x: Tensor) -> Tensor:
    order = tuple(call.spec.permute_param.order)
    unlisted = [axis for axis in range(x.rank) if axis not in order]
    return call.apply(ops.Transpose((*order, *unlisted)), x)


@lowers("ShuffleChannel")
def shuffle_channel(call: LayerCall, x: Tensor) -> Tensor:
    check_image(x)
    groups = read_positive_int(call.spec.shuffle_channel_param, "group")
    channels = call.sizes(x)[1]
    if channels % groups:
        raise TranslationError(f"group is {groups}, which must divide the {channels} channels")
    grouped = call.apply(ops.Reshape((groups, -1), 1, 2), x)
    return call.apply(ops.Flatten(1, 3), call.apply(ops.Transpose((0, 2, 1, 3, 4)), grouped))
