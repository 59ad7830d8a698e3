"""Writing the deploy net that an oracle runs: the translated layers, on plain inputs.

The user's own text may open databases, hold Python layers, or be one that only SystemML reads.
"""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from nnlib.common import Array, per_axis
from nnlib.graph import ops
from translator.caffe.files import schema
from translator.caffe.files.proposal_layer import read_python_proposal
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.layers.pooling import rounds_up
from translator.caffe.lowering.parameters import has_blobs
from translator.caffe.net.inputs import declared_shape_of
from translator.model.core import SourceLayer

_TRAINING_FIELDS = ("include", "exclude", "blobs", "loss_weight", "propagate_down")
_TUNING_FIELDS = (
    *("forward_type", "backward_type", "forward_math", "backward_math", "engine"),
    *("cudnn_math_override", "conv_algos_override", "cudnn_convolution_algo_seeker"),
)


def make_net(inputs: Sequence[SourceLayer], layers: Sequence[SourceLayer], arrays: Sequence[Array]) -> Message:
    """Return a NetParameter with these layers, whose inputs have the shapes of `arrays`."""
    net = schema.new_message("NetParameter")
    first_tops: dict[str, str] = {}
    for layer, x in zip(inputs, arrays, strict=True):
        net.input.append(layer.origin.name)
        net.input_shape.add(dim=x.shape)
        first_tops.setdefault(layer.origin.producer.name, layer.origin.name)
    written = set(net.input)
    for layer in layers:
        spec = net.layer.add()
        spec.CopyFrom(layer.origin.spec)
        for field in _TRAINING_FIELDS:
            spec.ClearField(field)
        spec.name = layer.name
        spec.bottom[:] = [name if name in written else first_tops[name] for name in spec.bottom]  # SystemML's shorthand
        if spec.HasField("dropout_param"):
            spec.dropout_param.ClearField("sample_weights_test")
        _remove_tuning(spec)
        _make_settings_explicit(spec)
        _remove_side_effects(spec)
        if is_nvidia_batch_norm(layer):  # in the one form that OpenCV reads
            epsilon = cast(ops.BatchNorm, layer.nodes[-1].op).epsilon
            spec.batch_norm_param.Clear()
            spec.batch_norm_param.scale_bias = True
            spec.batch_norm_param.eps = epsilon
        elif spec.type == "DetectionOutput" and spec.detection_output_param.keep_top_k < 0:  # OpenCV needs a limit
            spec.detection_output_param.keep_top_k = math.prod(size or 1 for size in layer.nodes[-1].present[1].shape)
        elif spec.type == "Reshape":
            _rescale_batch(spec.reshape_param, declared_shape_of(inputs[0].origin).batch, len(arrays[0]))
        elif layer.origin.auto_aligns:
            spec.crop_param.offset[:] = per_axis("offset", cast(ops.CropLike, layer.nodes[-1].op).offset, 2)
        elif (kernel := make_upsampling_kernel(layer)) is not None:
            _convert_to_deconvolution(spec, kernel)
        written.update(spec.top)
        first_tops[layer.name] = spec.top[0]
    return net


def _remove_tuning(settings: Message) -> None:
    """Remove the choices of precision and kernel, of which an oracle may know none."""
    for field, value in settings.ListFields():
        if field.name in _TUNING_FIELDS:
            settings.ClearField(field.name)
        elif field.name.endswith("_param"):
            _remove_tuning(value)


def _make_settings_explicit(spec: Message) -> None:
    """State the defaults that OpenCV lacks or has otherwise, and `axis`, whose old names it ignores."""
    defaults = {
        "LRN": [(spec.lrn_param, ["alpha"])],
        "PriorBox": [(spec.prior_box_param, ["flip", "clip"])],
        "DetectionOutput": [
            (spec.detection_output_param, ["share_location", "background_label_id", "code_type"]),
            (spec.detection_output_param.nms_param, ["nms_threshold"]),
        ],
    }
    for settings, names in defaults.get(spec.type, []):
        for name in names:
            setattr(settings, name, getattr(settings, name))
    for settings, old in (spec.slice_param, "slice_dim"), (spec.concat_param, "concat_dim"):
        if settings.HasField(old):
            settings.axis = getattr(settings, old)
            settings.ClearField(old)


def _remove_side_effects(spec: Message) -> None:
    """Keep an oracle from writing detections to files, and from importing the Python ProposalLayer."""
    if spec.type == "DetectionOutput":
        for field in "save_output_param", "visualize", "save_file":
            spec.detection_output_param.ClearField(field)
    elif spec.type == "Python":
        spec.proposal_param.CopyFrom(read_python_proposal(spec))
        spec.type = "Proposal"
        spec.ClearField("python_param")


def adapt_for_opencv(plain: Message) -> tuple[Message, list[list[str]]]:
    """Return a net in which OpenCV can be asked for every top, and the names to ask for, by layer.

    It keeps only a layer's first top, so the others are copied. It makes a layer of each top of a Convolution, under
    that top's name, so all tops get new names that nothing else has. Of layers with one name it answers only for the
    first, so the others are renamed too, unless the name has to find their blobs.
    """
    net = schema.new_message("NetParameter")
    net.CopyFrom(plain)
    net.ClearField("layer")
    top_names = []
    renamed: dict[str, str] = {}
    names = set(plain.input)
    for position, original in enumerate(plain.layer):
        spec = net.layer.add()
        spec.CopyFrom(original)
        if spec.name in names and not has_blobs(CaffeLayer(spec)):
            spec.name = f"layer {position}"
        names.add(spec.name)
        spec.bottom[:] = [renamed.get(name, name) for name in original.bottom]
        spec.top[:] = [f"top {i} of layer {position}" for i in range(len(original.top))]
        renamed |= zip(original.top, spec.top, strict=True)
        if spec.pooling_param.HasField("round_mode"):
            _convert_to_ceil_mode(spec.pooling_param)
        if spec.type == "Convolution":
            top_names.append(list(spec.top))
            continue
        copies = {f"copy of {top}": top for top in spec.top[1:]}
        for name, top in copies.items():
            net.layer.add(name=name, type="Power", bottom=[top], top=[name])
        top_names.append([spec.name, *copies])
    return net, top_names


def _convert_to_ceil_mode(pooling: Message) -> None:
    """Replace round_mode by ceil_mode, the only name for the rounding that OpenCV knows."""
    pooling.ceil_mode = rounds_up(pooling)
    pooling.ClearField("round_mode")


def _rescale_batch(reshape: Message, stated: int, batch: int) -> None:
    """Scale a Reshape's first size, if it is a multiple of the `stated` batch, to the `batch` that runs."""
    sizes = reshape.shape.dim
    if reshape.axis == 0 and sizes and sizes[0] > 0 and sizes[0] % stated == 0:
        sizes[0] = sizes[0] // stated * batch


def make_upsampling_kernel(layer: SourceLayer) -> Array | None:
    """Return the kernel of the Deconvolution that stands for a repeating Upsample, which no oracle has; else None."""
    if layer.kind != "Upsample" or not isinstance(layer.nodes[-1].op, ops.Upsample):
        return None
    settings = layer.origin.spec.upsample_param
    channels = layer.nodes[-1].present[0].shape[1] or 0
    height = settings.size_h or int(settings.scale)
    width = settings.size_w or int(settings.scale)
    return np.ones((channels, 1, height, width), "float32")


def _convert_to_deconvolution(spec: Message, kernel: Array) -> None:
    spec.type = "Deconvolution"
    settings = spec.convolution_param
    spec.ClearField("upsample_param")
    settings.num_output = settings.group = len(kernel)
    settings.kernel_h = settings.stride_h = kernel.shape[2]
    settings.kernel_w = settings.stride_w = kernel.shape[3]
    settings.bias_term = False


def is_nvidia_batch_norm(layer: SourceLayer) -> bool:
    return layer.kind == "BatchNorm" and len(layer.params) == 5


def blobs_of(layer: SourceLayer) -> list[Array]:
    kernel = make_upsampling_kernel(layer)
    blobs = [param.value for param in layer.params] if kernel is None else [kernel]
    if is_nvidia_batch_norm(layer):
        blobs[2] = np.ones(1, "float32")  # the fork ignores this factor, and OpenCV divides by it
    return blobs


def make_weights(layers: Sequence[SourceLayer]) -> Message:
    net = schema.new_message("NetParameter")
    for layer in layers:
        spec = net.layer.add(name=layer.name)
        for value in blobs_of(layer):
            spec.blobs.add(data=value.ravel()).shape.dim[:] = value.shape
    return net
