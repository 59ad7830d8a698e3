"""Parsing a net's text, one layer at a time, so that a field which the schema lacks is a fault of its layer alone."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from google.protobuf import text_format

from translator.caffe.files import schema, v0, v1
from translator.caffe.files.mean_file import Mean
from translator.caffe.files.scanner import STRING, Text
from translator.caffe.files.schema import Message
from translator.common.errors import TranslationError
from translator.plugins import Plugin

_UNKNOWN_FIELD = re.compile(r'has no field named "(.*?)"')
_LAYER_NAME = re.compile(r"""layers?\b[^{<]*[{<](?:\s*layer\s*[{<])?[^{<]*?\bname\s*:\s*["'](.{0,200}?)["']""")


@dataclass(frozen=True, eq=False)
class CaffeLayer:
    spec: Message
    """A LayerParameter, whatever generation the text is."""
    unknown: str | None = None
    """A field that the schema lacks and `spec` therefore does not show."""
    only_in: str | None = None
    """The phase whose own file it comes from, if there is one for each."""
    text: str = ""
    plugin: Plugin | None = None
    mean: Callable[[], Mean] | None = None
    """Reads a data layer's mean file, so that only those of the inputs in use are opened."""
    aligns: bool = False
    """It is a Crop that finds its own offset, as in the fork behind HED."""
    is_upgraded: bool = False
    """The text has it in the V0 or V1 format."""

    @property
    def name(self) -> str:
        return self.spec.name or next(iter(self.spec.top), self.spec.type)


@dataclass(frozen=True)
class CaffeNet:
    path: Path
    spec: Message
    """A NetParameter without its layers."""
    layers: list[CaffeLayer]
    """With an Input layer for each top-level `input`."""


def is_solver(text: Text) -> bool:
    """Tell by the first field that only a solver has, or only a net."""
    net, solver = (schema.new(name).DESCRIPTOR.fields_by_name for name in ("NetParameter", "SolverParameter"))
    words = (match[0] for match in re.finditer(rf"{STRING}|\w+", text.content))
    return next((word in solver for word in words if (word in solver) != (word in net)), False)


def parse_net(text: Text, path: Path) -> CaffeNet:
    net, layers, generations = schema.new("NetParameter"), [], set()
    for piece in text.pieces():
        if not piece.content.strip():
            continue
        part, unknown = parse(piece, "NetParameter")
        generations |= {field for field in ("layer", "layers") if getattr(part, field)}
        found = [CaffeLayer(spec, unknown) for spec in part.layer] + [_upgraded(old, unknown) for old in part.layers]
        layers += [replace(layer, text=piece.content) for layer in found]
        part.ClearField("layer")
        part.ClearField("layers")
        _check_names(part.input, found, piece)
        net.MergeFrom(part)
    if len(generations) > 1:
        raise TranslationError("it mixes `layer` with the older `layers`, which Caffe refuses too. Use one of them")
    if not layers:
        raise TranslationError("it defines no layers. Give the net's .prototxt, such as deploy.prototxt")
    v0.fold_padding([layer.spec for layer in layers])
    # A padding layer stays only to be refused for its unknown field.
    return CaffeNet(path, net, _top_level_inputs(net) + [x for x in layers if x.spec.type != v0.PADDING or x.unknown])


def _upgraded(old: Message, unknown: str | None) -> CaffeLayer:
    spec, stray = v0.upgrade(old) if old.HasField("layer") else (v1.upgrade(old), None)
    # No other Caffe has a Crop in this generation.
    return CaffeLayer(spec, unknown or stray, aligns=spec.type == "Crop", is_upgraded=True)


def _check_names(inputs: Sequence[str], layers: Sequence[CaffeLayer], piece: Text) -> None:
    """Names that differ only in bytes which are not UTF-8 would be taken for one."""
    blobs = [*inputs, *(name for layer in layers for name in (*layer.spec.bottom, *layer.spec.top))]
    others = [owner.name for layer in layers for owner in (layer.spec, *layer.spec.param)]
    if garbled := [name for name in blobs + others if "\N{REPLACEMENT CHARACTER}" in name]:
        raise TranslationError(f"line {piece.line}: the name {garbled[0]!r:.200} is not UTF-8. Save the text as UTF-8")
    if "" in blobs:
        raise TranslationError(f"line {piece.line}: a blob's name is empty. Give it one")


def _top_level_inputs(net: Message) -> list[CaffeLayer]:
    """Turn `input` with `input_shape` or `input_dim` into Input layers."""
    shapes = [list(shape.dim) for shape in net.input_shape] or [
        net.input_dim[i : i + 4] for i in range(0, len(net.input_dim), 4)
    ]
    if (shapes and len(shapes) != len(net.input)) or len(net.input_dim) % 4:
        raise TranslationError(
            f"the inputs {list(net.input)} have the shapes {shapes}. Give each one input_shape, or four input_dim"
        )
    layers = []
    for position, name in enumerate(net.input):
        spec = schema.new("LayerParameter")
        spec.name, spec.type, spec.top[:] = name, "Input", [name]
        if shapes:
            spec.input_param.shape.add().dim[:] = shapes[position]
        layers.append(CaffeLayer(spec))
    return layers


def parse(piece: Text, kind: str) -> tuple[Message, str | None]:
    """Return the message, and a field of the text that it lacks. In a net, only a layer may have such a field."""
    try:
        return text_format.Parse(piece.content, schema.new(kind)), None
    except (text_format.ParseError, ValueError) as error:
        line, reason = _explained(error, piece)
    if (unknown := _UNKNOWN_FIELD.search(reason)) and (kind == "SolverParameter" or piece.field in ("layer", "layers")):
        try:
            lenient = text_format.Parse(piece.content, schema.new(kind), allow_unknown_field=True)
            return lenient, f"{unknown[1]:.200} on line {line}"
        except (text_format.ParseError, ValueError) as error:
            line, reason = _explained(error, piece)
    name = _LAYER_NAME.match(piece.content)
    place = f"line {line}, in layer {name[1]!r}" if name else f"line {line}"
    raise TranslationError(f"{place}: {reason.rstrip('.'):.200}. Correct the text")


def _explained(error: Exception, piece: Text) -> tuple[int, str]:
    """Return the line in the file, and the parser's reason without the text that it quotes."""
    own_line = error.GetLine() if isinstance(error, text_format.ParseError) else None
    return piece.line + (own_line or 1) - 1, re.sub(r"^\d+:\d+ : ('.*?': )?", "", str(error), flags=re.DOTALL)
