"""Letting the user's plug-ins stand for Caffe layers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from nnlib.common import Shape
from nnlib.graph import Tensor
from translator.caffe.files import schema
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.settings import parse_settings
from translator.caffe.lowering.parameters import Parameters, ParamRequest
from translator.caffe.lowering.table import LayerCall, Sizes
from translator.common.errors import TranslationError
from translator.plugins import Plugin, tracing
from translator.plugins.stubs import Stub, advice


def attach_plugins(layers: Sequence[CaffeLayer], plugins: Mapping[str, Plugin]) -> list[CaffeLayer]:
    """Give each layer the plug-in that is registered for its name, or else for its class."""
    return [replace(layer, plugin=plugins.get(layer.name) or plugins.get(layer.class_name)) for layer in layers]


def lower_plugin_layer(call: LayerCall, *bottoms: Tensor) -> list[Tensor]:
    """Trace a layer's plug-in into ops. Its weights are the layer's stored blobs, in order."""
    plugin = call.layer.plugin
    context = call.context
    assert plugin
    blobs = [blob for blob in context.parameters.stored_blobs_of(call.layer) if blob]
    if len(blobs) != len(plugin.weights):
        raise TranslationError(f"the plug-in names the weights {list(plugin.weights)}, but {len(blobs)} are stored")

    handle = tracing.PluginLayer(
        call.layer.name, parse_settings(call.layer), context.builder, call.training, call.apply_multi
    )
    filler = schema.new_message("FillerParameter")
    requests = [
        ParamRequest(role, blob.shape, filler, learned=role not in plugin.fixed)
        for role, blob in zip(plugin.weights, blobs, strict=True)
    ]
    for role, param in zip(plugin.weights, call.request_params(*requests), strict=True):
        handle.weights[role] = tracing.Value(handle, cast(Tensor, param))
    return tracing.trace_layer(plugin, handle, bottoms, {})


def suggest_plugins(layers: Mapping[CaffeLayer, Sequence[Shape | None]], parameters: Parameters) -> str:
    """Return the start of a plug-in for layers that cannot be translated. Each comes with its bottoms' shapes."""
    return advice([_make_stub(layer, shapes, parameters) for layer, shapes in layers.items()])


def _make_stub(layer: CaffeLayer, input_shapes: Sequence[Shape | None], parameters: Parameters) -> Stub:
    shapes: list[Sizes] = [blob.shape for blob in parameters.stored_blobs_of(layer) if blob]
    weights = [(f"blob_{position}", shape) for position, shape in enumerate(shapes)]
    name = layer.class_name or layer.name
    return Stub(name, len(layer.spec.bottom), weights, parse_settings(layer), input_shapes=input_shapes)
