"""Letting the user's plug-ins stand for Caffe layers."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from google.protobuf import text_format

from nnlib.common import Shape
from nnlib.graph import Tensor
from translator.caffe.files import schema
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.lowering.parameters import Parameters, ParamRequest
from translator.caffe.lowering.table import LayerCall, Sizes
from translator.common.errors import TranslationError
from translator.plugins import Plugin, tracing
from translator.plugins.stubs import Stub, advice

_STRUCTURAL_FIELDS = ("name", "type", "bottom", "top", "param", "include", "exclude", "blobs")


def _class_of(layer: CaffeLayer) -> str:
    return layer.spec.python_param.layer if layer.spec.type == "Python" else layer.spec.type


def attach_plugins(layers: Sequence[CaffeLayer], plugins: Mapping[str, Plugin]) -> list[CaffeLayer]:
    """Give each layer the plug-in that is registered for its name, or else for its class."""
    return [replace(layer, plugin=plugins.get(layer.name) or plugins.get(_class_of(layer))) for layer in layers]


def parse_settings(layer: CaffeLayer) -> dict[str, Any]:
    """Parse a layer's text without the schema, which lacks a fork's fields. A repeated field becomes a list."""
    try:
        blocks = _parse_fields(text_format.Tokenizer(layer.text.split("\n")), end="")
    except text_format.ParseError as error:
        raise TranslationError(f"the settings of layer {layer.name!r} are malformed. Correct the text") from error
    return {key: value for fields in blocks.values() for key, value in fields.items() if key not in _STRUCTURAL_FIELDS}


def _parse_fields(tokens: text_format.Tokenizer, end: str) -> dict[str, Any]:
    lists: dict[str, list[Any]] = {}
    while not tokens.TryConsume(end):
        values = lists.setdefault(tokens.ConsumeIdentifierOrNumber(), [])
        tokens.TryConsume(":")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_parse_value(tokens))
                tokens.TryConsume(",")
        else:
            values.append(_parse_value(tokens))
        if not tokens.TryConsume(","):
            tokens.TryConsume(";")
    return {key: values[0] if len(values) == 1 else values for key, values in lists.items()}


def _parse_value(tokens: text_format.Tokenizer) -> Any:
    for start, end in ("{", "}"), ("<", ">"):
        if tokens.TryConsume(start):
            return _parse_fields(tokens, end)
    if tokens.token.startswith(("'", '"')):
        return tokens.ConsumeByteString().decode(errors="replace")
    for consume in tokens.ConsumeInteger, tokens.ConsumeFloat:
        with contextlib.suppress(text_format.ParseError):
            return consume()
    word = tokens.ConsumeIdentifier()
    return {"true": True, "True": True, "false": False, "False": False}.get(word, word)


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
    name = _class_of(layer) or layer.name
    return Stub(name, len(layer.spec.bottom), weights, parse_settings(layer), input_shapes=input_shapes)
