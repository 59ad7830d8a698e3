"""The net that an oracle gets: the layers that were translated, between plain inputs.

The user's own text may open databases, hold Python layers, or be one that only SystemML reads.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.geometry import per_axis
from nnlib.graph import ops
from translator.caffe.files import schema
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.layers.convolution import rounds_up
from translator.caffe.lowering.parameters import has_blobs
from translator.caffe.net.inputs import declared
from translator.model.core import SourceLayer

_NOT_FOR_DEPLOYING = ("include", "exclude", "blobs", "loss_weight", "propagate_down")


def net(inputs: Sequence[SourceLayer], layers: Sequence[SourceLayer], arrays: Sequence[Array]) -> Message:
    made, first_tops = schema.new("NetParameter"), dict[str, str]()
    for layer, x in zip(inputs, arrays, strict=True):
        made.input.append(layer.origin.name)
        made.input_shape.add(dim=x.shape)
        first_tops.setdefault(layer.origin.writer.name, layer.origin.name)
    written = set(made.input)
    for layer in layers:
        spec = made.layer.add()
        spec.CopyFrom(layer.origin.spec)
        for field in _NOT_FOR_DEPLOYING:
            spec.ClearField(field)
        spec.name = layer.name
        spec.bottom[:] = [name if name in written else first_tops[name] for name in spec.bottom]  # SystemML's shorthand
        _spell_out(spec)
        if spec.type == "Reshape":
            _rebatch(spec.reshape_param, declared(inputs[0].origin).batch, len(arrays[0]))
        elif layer.origin.aligns:
            spec.crop_param.offset[:] = per_axis("offset", cast(ops.CropLike, layer.nodes[-1].op).offset, 2)
        elif (kernel := repeating_kernel(layer)) is not None:
            _as_deconvolution(spec, kernel)
        written.update(spec.top)
        first_tops[layer.name] = spec.top[0]
    return made


def _spell_out(spec: Message) -> None:
    """OpenCV has another default for LRN's alpha, and ignores the old names of `axis`."""
    if spec.type == "LRN":
        spec.lrn_param.alpha = spec.lrn_param.alpha
    for settings, old in (spec.slice_param, "slice_dim"), (spec.concat_param, "concat_dim"):
        if settings.HasField(old):
            settings.axis = getattr(settings, old)
            settings.ClearField(old)


def for_opencv(plain: Message) -> tuple[Message, list[list[str]]]:
    """Return a net in which OpenCV can be asked for every top, and the names to ask for, by layer.

    It keeps only a layer's first top, so the others are copied. It makes a layer of each top of a Convolution, under
    that top's name, so all tops get new names that nothing else has. Of layers with one name it answers only for the
    first, so the others are renamed too, unless the name has to find their blobs.
    """
    tapped, givers, renamed = schema.new("NetParameter"), [], dict[str, str]()
    tapped.CopyFrom(plain)
    tapped.ClearField("layer")
    names = set(plain.input)
    for position, original in enumerate(plain.layer):
        spec = tapped.layer.add()
        spec.CopyFrom(original)
        if spec.name in names and not has_blobs(CaffeLayer(spec)):
            spec.name = f"layer {position}"
        names.add(spec.name)
        spec.bottom[:] = [renamed.get(name, name) for name in original.bottom]
        spec.top[:] = [f"top {i} of layer {position}" for i in range(len(original.top))]
        renamed |= zip(original.top, spec.top, strict=True)
        if spec.pooling_param.HasField("round_mode"):
            _as_ceil_mode(spec.pooling_param)
        if spec.type == "Convolution":
            givers.append(list(spec.top))
            continue
        copies = {f"copy of {top}": top for top in spec.top[1:]}
        for name, top in copies.items():
            tapped.layer.add(name=name, type="Power", bottom=[top], top=[name])
        givers.append([spec.name, *copies])
    return tapped, givers


def _as_ceil_mode(pooling: Message) -> None:
    """OpenCV knows only the patch's name for the rounding."""
    pooling.ceil_mode = rounds_up(pooling)
    pooling.ClearField("round_mode")


def _rebatch(reshape: Message, stated: int, batch: int) -> None:
    """A first size that counts the stated batch must count the one that runs."""
    sizes = reshape.shape.dim
    if reshape.axis == 0 and sizes and sizes[0] > 0 and sizes[0] % stated == 0:
        sizes[0] = sizes[0] // stated * batch


def repeating_kernel(layer: SourceLayer) -> Array | None:
    """No oracle has SystemML's Upsample. Return the kernel of the Deconvolution that repeats cells as it does."""
    if layer.kind != "Upsample" or not isinstance((node := layer.nodes[-1]).op, ops.Upsample):
        return None
    settings = layer.origin.spec.upsample_param
    return np.ones((node.present[0].shape[1] or 0, 1, settings.size_h, settings.size_w), "float32")


def _as_deconvolution(spec: Message, kernel: Array) -> None:
    spec.type, settings = "Deconvolution", spec.convolution_param
    spec.ClearField("upsample_param")
    settings.num_output = settings.group = len(kernel)
    settings.kernel_h, settings.kernel_w = settings.stride_h, settings.stride_w = kernel.shape[2:]
    settings.bias_term = False


def blobs(layer: SourceLayer) -> list[Array]:
    kernel = repeating_kernel(layer)
    return [param.value for param in layer.params] if kernel is None else [kernel]


def weights(layers: Sequence[SourceLayer]) -> Message:
    made = schema.new("NetParameter")
    for layer in layers:
        spec = made.layer.add(name=layer.name)
        for value in blobs(layer):
            spec.blobs.add(data=value.ravel()).shape.dim[:] = value.shape
    return made
