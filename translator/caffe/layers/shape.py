"""Layers that move values without changing them."""

from collections.abc import Sequence

from nnlib.graph import ops
from nnlib.graph.core import Tensor
from nnlib.graph.shape_rules import axis_of
from translator.caffe.lowering.table import LayerCall, axis_in, check_image, lowers, positive
from translator.common.errors import TranslationError


@lowers("Split")
def split(call: LayerCall, x: Tensor) -> list[Tensor]:
    return [x] * len(call.spec.top)


@lowers("Silence")
def silence(call: LayerCall, *bottoms: Tensor) -> list[Tensor]:
    return []


@lowers("Concat")
def concat(call: LayerCall, first: Tensor, *rest: Tensor) -> Tensor:
    return call.apply(ops.Concat(axis_in(first, call.spec.concat_param, "concat_dim")), first, *rest) if rest else first


@lowers("Slice")
def slice_(call: LayerCall, x: Tensor) -> Sequence[Tensor]:
    settings, parts = call.spec.slice_param, len(call.spec.top)
    if parts == 1 and not settings.slice_point:
        return [x]
    return call.apply_for_all(ops.Split(tuple(settings.slice_point) or parts, axis_in(x, settings, "slice_dim")), x)


@lowers("Flatten")
def flatten(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.flatten_param
    stop = axis_of(x.shape, settings.end_axis) + 1
    return call.apply(ops.Flatten(axis_in(x, settings), None if stop == x.rank else stop), x)


@lowers("Reshape")
def reshape(call: LayerCall, x: Tensor) -> Tensor:
    settings, batch = call.spec.reshape_param, call.context.batch
    if settings.num_axes < -1:
        raise TranslationError(f"num_axes is {settings.num_axes}. Set it to -1 or more")
    start = settings.axis if settings.axis >= 0 else x.rank + settings.axis + 1
    stop = None if settings.num_axes == -1 else start + settings.num_axes
    op = ops.Reshape(tuple(settings.shape.dim), start, stop)
    (result,) = op.infer(call.sizes(x))
    if start == 0 and op.shape and stop != 0 and x.shape[0] is None:
        if result[0] == call.sizes(x)[0] and op.shape[0] in (0, -1, batch):
            op = ops.Reshape(op.shape[1:], 1, stop)
        elif op.shape[0] > 0 and op.shape[0] % batch == 0:
            # The first axis holds the batch, perhaps with other axes folded in, so it is whatever the rest leaves.
            op = ops.Reshape((-1, *(size or 1 for size in result[1 : len(op.shape)])), 0, stop)
    return call.apply(op, x)


@lowers("Crop")
def crop(call: LayerCall, x: Tensor, like: Tensor) -> Tensor:
    offsets = tuple(call.spec.crop_param.offset) or (0,)
    if call.layer.aligns:
        check_image(x)
        offsets = call.context.alignment.offsets(call.layer)
    return call.apply(
        ops.CropLike(axis_in(x, call.spec.crop_param), offsets[0] if len(offsets) == 1 else offsets), x, like
    )


@lowers("Tile")
def tile(call: LayerCall, x: Tensor) -> Tensor:
    return call.apply(ops.Tile(axis_in(x, call.spec.tile_param), positive(call.spec.tile_param, "tiles")), x)


@lowers("Permute")
def permute(call: LayerCall, x: Tensor) -> Tensor:
    order = tuple(call.spec.permute_param.order)
    return call.apply(ops.Transpose((*order, *(axis for axis in range(x.rank) if axis not in order))), x)


@lowers("ShuffleChannel")
def shuffle_channel(call: LayerCall, x: Tensor) -> Tensor:
    check_image(x)
    groups, channels = positive(call.spec.shuffle_channel_param, "group"), call.sizes(x)[1]
    if channels % groups:
        raise TranslationError(f"group is {groups}, which must divide the {channels} channels")
    grouped = call.apply(ops.Reshape((groups, -1), 1, 2), x)
    return call.apply(ops.Flatten(1, 3), call.apply(ops.Transpose((0, 2, 1, 3, 4)), grouped))
