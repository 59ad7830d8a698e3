"""Lowers TensorFlow's convolutions and poolings, and undoes the detours that it takes for one axis and for dilation."""

import operator
from typing import Any

from nnlib.common import Padding, spatial_axes
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.bare.arguments import argument_error, as_tensor, read_integer, read_integers, read_sizes
from translator.keras.bare.free_sizes import map_sizes, sizes_of
from translator.keras.layers.convolution import Geometry, transposed_op
from translator.keras.lowering.table import Call, check_spatial, known_size
from translator.keras.traces.table import trace_op
from translator.keras.traces.trace import Trace, TraceNode

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
_ON_TWO_AXES = ("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool")
_PER_AXIS = ("strides", "dilations", "ksize")


def remove_detours(trace: Trace) -> None:
    for node in list(trace.all_nodes()):
        if node.op == "Squeeze" and node.inputs:
            _replace_one_axis(node, node.inputs[0].node)
        elif node.op == "BatchToSpaceND" and len(node.inputs) == 3:
            _replace_dilated(node, node.inputs[0].node)


def _replace_one_axis(squeeze: TraceNode, inner: TraceNode) -> None:
    """Replace a window op between ExpandDims and Squeeze by the same op on one spatial axis."""
    expansions = [x.made_by("ExpandDims") for x in inner.inputs]
    if inner.op not in _ON_TWO_AXES or {len(inputs) for inputs in expansions} != {2}:
        return
    added, *added_to_kernel = (inputs[1].constant for inputs in expansions)
    settings = inner.defaults | inner.attributes
    spatial = (1, 2) if _is_channels_last(settings.get("data_format")) else (2, 3)
    axis = next((axis for axis in spatial if added in (axis, axis - 4)), None)
    if axis is None or squeeze.attribute("squeeze_dims") not in ([axis], [axis - 4]):
        return
    per_axis = {key: settings[key] for key in _PER_AXIS if isinstance(settings.get(key), list)}
    is_one_cell = added_to_kernel == [axis - spatial[0]] or per_axis.get("ksize", [])[axis : axis + 1] == [1]
    if is_one_cell and settings.get("padding") != "EXPLICIT":
        kept = {key: sizes[:axis] + sizes[axis + 1 :] for key, sizes in per_axis.items()}
        squeeze.replace_by(inner.op, [inputs[0] for inputs in expansions], **inner.attributes | kept)
        squeeze.defaults = inner.defaults


def _replace_dilated(merge: TraceNode, conv: TraceNode) -> None:
    """Replace a convolution between SpaceToBatchND and BatchToSpaceND by a dilated one."""
    split = conv.inputs[0].made_by("SpaceToBatchND") if conv.op in _CONVOLUTIONS and len(conv.inputs) == 2 else []
    if len(split) == 3 and split[1].constant == merge.inputs[1].constant is not None:
        x, block, paddings = split
        merge.replace_by(conv.op, [x, conv.inputs[1], block, paddings, merge.inputs[2]], **conv.attributes)
        merge.defaults = conv.defaults


def _is_channels_last(data_format: Any) -> bool:
    return str(data_format or "NHWC").endswith("C")


def _spatial_entries(name: str, values: Any, x: Tensor, channels_last: bool) -> tuple[int, ...]:
    """Return the spatial entries of a list for all axes, whose others must be 1."""
    sizes = read_integers(name, values or [1] * x.rank)
    axes = spatial_axes(x.rank, channels_last)
    if len(sizes) != x.rank or min(sizes) < 1 or any(n != 1 for axis, n in enumerate(sizes) if axis not in axes):
        raise argument_error(name, values, "positive, and 1 for the batch and the channels")
    return tuple(sizes[axis] for axis in axes)


def _read_padding(mode: Any, explicit: Any, x: Tensor, channels_last: bool) -> Padding:
    if mode not in ("SAME", "VALID", "EXPLICIT"):
        raise argument_error("padding", mode, "SAME, VALID or EXPLICIT")
    if mode != "EXPLICIT":
        return "same" if mode == "SAME" else 0
    margins = read_integers("explicit_paddings", explicit)
    return tuple((margins[2 * axis], margins[2 * axis + 1]) for axis in spatial_axes(x.rank, channels_last))


def _kernel_axes_first(call: Call, kernel: Tensor, first: int, second: int) -> Tensor:
    """Move a kernel's last two axes to the front, in the order given."""
    window = range(kernel.rank - 2)
    return call.apply(ops.Transpose((kernel.rank + first, kernel.rank + second, *window)), kernel)


def _as_kernel(call: Call, kernel: Any) -> Tensor:
    kernel = as_tensor(call, kernel)
    if kernel.batched or kernel.rank < 3:
        raise argument_error("the kernel", kernel, "a stored array of three axes or more")
    return kernel


def _make_convolution(is_depthwise: bool) -> Any:
    def convolve(
        call: Call,
        x: Any,
        kernel: Any,
        *space_to_batch: Any,
        strides: Any,
        padding: Any,
        data_format: Any = None,
        dilations: Any = None,
        explicit_paddings: Any = None,
        use_cudnn_on_gpu: Any = None,
    ) -> Tensor:
        kernel = _as_kernel(call, kernel)
        x = check_spatial(as_tensor(call, x), kernel.rank - 2)
        channels_last = _is_channels_last(data_format)
        stride = _spatial_entries("strides", strides, x, channels_last)
        dilation = _spatial_entries("dilations", dilations, x, channels_last)
        margins = _read_padding(padding, explicit_paddings, x, channels_last)
        if space_to_batch:
            if {*stride, *dilation} != {1} or margins:
                raise TranslationError("a strided or padded convolution inside SpaceToBatchND is not implemented")
            dilation, margins = _read_space_to_batch(channels_last, *space_to_batch)
        if is_depthwise:
            kernel = call.apply(ops.Reshape((-1, 1), 0, 2), _kernel_axes_first(call, kernel, -2, -1))
        else:
            kernel = _kernel_axes_first(call, kernel, -1, -2)
        groups = max(known_size(x, -1 if channels_last else 1) // known_size(kernel, 1), 1)
        return call.apply(ops.Conv(stride, margins, dilation, groups, channels_last), x, kernel)

    return convolve


trace_op("Conv2D", "Conv3D")(_make_convolution(is_depthwise=False))
trace_op("DepthwiseConv2dNative")(_make_convolution(is_depthwise=True))


def _read_space_to_batch(channels_last: bool, block: Any, paddings: Any, crops: Any) -> tuple[tuple[int, ...], Padding]:
    """Return the dilation and the padding. What is padded only to fill the last block is cropped again."""
    pairs = []
    for padded, cropped in zip(paddings, crops, strict=True):
        before, after = (map_sizes(operator.sub, *side) for side in zip(padded, cropped, strict=True))
        pairs.append((read_integer("a margin", before), read_integer("a margin", after)))
    dilation = read_integers("block_shape", block)
    if not channels_last and (dilation.pop(0), pairs.pop(0)) != (1, (0, 0)):
        raise argument_error("block_shape", block, "1 for the channels")
    if min(map(min, pairs)) < 0:
        raise argument_error("crops", crops, "within the paddings")
    return tuple(dilation), tuple(pairs)


@trace_op("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def convolve_transposed(
    call: Call,
    shape: Any,
    kernel: Any,
    x: Any,
    *,
    strides: Any,
    padding: Any,
    data_format: Any = None,
    dilations: Any = None,
    use_cudnn_on_gpu: Any = None,
) -> Tensor:
    kernel = _as_kernel(call, kernel)
    x = check_spatial(as_tensor(call, x), kernel.rank - 2)
    if padding not in ("SAME", "VALID"):
        raise argument_error("padding", padding, "SAME or VALID")
    channels_last = _is_channels_last(data_format)
    geometry = Geometry(
        tuple(known_size(kernel, axis) for axis in range(kernel.rank - 2)),
        _spatial_entries("strides", strides, x, channels_last),
        _spatial_entries("dilations", dilations, x, channels_last),
        padding.lower(),
        channels_last,
    )
    given = sizes_of(call, x)
    wanted = read_sizes("the result's shape", shape)
    if wanted[-1 if channels_last else 1] != kernel.shape[-2]:
        raise argument_error("the result's shape", shape, "one with the kernel's channels")
    trims = []
    for axis, step, span in zip(spatial_axes(x.rank, channels_last), geometry.stride, geometry.spans, strict=True):
        trim = map_sizes(lambda old, step, new: (old - 1) * step - new, given[axis], step, wanted[axis])
        trims.append(read_integer("the result's shape", trim) + span)
    return call.apply(transposed_op(geometry, trims), x, _kernel_axes_first(call, kernel, -1, -2))


def _make_pooling(kind: type[ops.Pool], **fixed: Any) -> Any:
    def pool(call: Call, x: Any, ksize: Any, strides: Any, *, padding: Any, data_format: Any = None) -> Tensor:
        x = as_tensor(call, x)
        channels_last = _is_channels_last(data_format)
        window = _spatial_entries("ksize", ksize, x, channels_last)
        stride = _spatial_entries("strides", strides, x, channels_last)
        margins = _read_padding(padding, None, x, channels_last)
        return call.apply(kind(window, stride, margins, channels_last=channels_last, **fixed), x)

    return pool


trace_op("MaxPool", "MaxPoolV2", "MaxPool3D")(_make_pooling(ops.MaxPool))
trace_op("AvgPool", "AvgPool3D")(_make_pooling(ops.AvgPool, count_padding=False))
