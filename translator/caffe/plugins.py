"""Letting the user's plug-ins stand for Caffe layers."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from translator.caffe import schema
from translator.caffe.lowering import Call, Sizes
from translator.caffe.parameters import Wanted
from translator.caffe.prototxt import STRING_OR_COMMENT, Layer
from translator.caffe.weights import Weights
from translator.errors import TranslationError
from translator.graph.core import Op, Tensor
from translator.plugins import Plugin, tracing
from translator.plugins.stubs import Stub

_WIRING = ("name", "type", "bottom", "top", "param", "include", "exclude", "blobs")


def _class(layer: Layer) -> str:
    return layer.spec.python_param.layer if layer.spec.type == "Python" else layer.spec.type


def attached(layers: Sequence[Layer], plugins: Mapping[str, Plugin]) -> list[Layer]:
    """A layer's name wins over its class."""
    return [replace(layer, plugin=plugins.get(layer.name) or plugins.get(_class(layer))) for layer in layers]


def _value(word: str) -> Any:
    try:
        return ast.literal_eval(word)
    except (SyntaxError, ValueError):
        return {"true": True, "false": False}.get(word, word)


def settings(layer: Layer) -> dict[str, Any]:
    """Read a layer's text without the schema, which lacks a fork's fields. One that repeats is a list."""
    blocks: list[list[tuple[str, Any]]] = [[]]
    key = None
    for word in re.findall(f"{STRING_OR_COMMENT}|[{{<>}}]|[\\w.+-]+", layer.text):
        if word in ("{", "<"):
            blocks[-1].append((key or blocks[-1][-1][0], None))
            blocks.append([])
        elif word in ("}", ">"):
            fields = _gathered(blocks.pop())
            blocks[-1][-1] = blocks[-1][-1][0], fields
        elif word[0] == "#":
            continue
        elif key is None and (word[0].isalpha() or word[0] == "_") and word not in ("true", "false"):
            key = word
            continue
        else:  # without a key, a further entry of a list
            blocks[-1].append((key or blocks[-1][-1][0], _value(word)))
        key = None
    return {key: value for _, fields in blocks[0] for key, value in fields.items() if key not in _WIRING}


def _gathered(fields: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    lists = {key: [value for own, value in fields if own == key] for key, _ in fields}
    return {key: values if values[1:] else values[0] for key, values in lists.items()}


def lowered(call: Call, *bottoms: Tensor) -> list[Tensor]:
    plugin, context = call.layer.plugin, call.context
    assert plugin
    blobs = [blob for blob in context.parameters.stored(call.layer) if blob]
    if len(blobs) != len(plugin.weights):
        raise TranslationError(f"the plug-in names the weights {list(plugin.weights)}, but {len(blobs)} are stored")

    def add(name: str, op: Op, *operands: Tensor | None) -> tuple[Tensor, ...]:
        return call.apply_for_all(op, *operands)

    handle, filler = (
        tracing.Layer(call.layer.name, settings(call.layer), context.builder, call.training, add),
        schema.new("FillerParameter"),
    )
    wanted = [
        Wanted(role, blob.shape, filler, role not in plugin.fixed)
        for role, blob in zip(plugin.weights, blobs, strict=True)
    ]
    for role, param in zip(plugin.weights, call.params(*wanted), strict=True):
        handle.weights[role] = tracing.Value(handle, cast(Tensor, param))
    return tracing.traced(plugin, handle, bottoms, {})


def stub(layer: Layer, stored: Weights) -> Stub:
    shapes: list[Sizes] = [blob.shape for blob in stored.get(layer.name, ()) if blob]
    weights = [(f"blob_{position}", shape) for position, shape in enumerate(shapes)]
    return Stub(_class(layer) or layer.name, len(layer.spec.bottom), weights, settings(layer))
