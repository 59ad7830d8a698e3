"""Parsing a net's text, one layer at a time, so that a field which the schema lacks is a fault of its layer alone."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from google.protobuf import text_format

from translator.caffe.files import schema, v0, v1
from translator.caffe.files.mean_file import MeanImage
from translator.caffe.files.scanner import STRING, SourceText
from translator.caffe.files.schema import Message
from translator.common.errors import TranslationError
from translator.plugins import Plugin

_UNKNOWN_FIELD = re.compile(r'has no field named "(.*?)"')
_UNKNOWN_VALUE = re.compile(r'Enum type "caffe\.\w+\.(\w+)" has no value named (\w+)')
"""Only of an enum within a message, so that a mistyped Phase stays an error."""
_MAX_UNKNOWN_VALUES = 8
_LAYER_NAME = re.compile(r"""layers?\b[^{<]*[{<](?:\s*layer\s*[{<])?[^{<]*?\bname\s*:\s*["'](.{0,200}?)["']""")


@dataclass(frozen=True)
class SampleShapes:
    """What a data layer's first sample says of its tops."""

    by_top: dict[str, tuple[int, ...]]
    problem: str = ""
    """Why it says nothing."""


@dataclass(frozen=True, eq=False)
class CaffeLayer:
    """A layer's message, and what is known about it besides. Layers compare by identity."""

    spec: Message
    """A LayerParameter, whatever generation the text is."""
    unknown_field: str | None = None
    """A field that the schema lacks and `spec` therefore does not show."""
    only_in_phase: str | None = None
    """The phase whose file holds it, if the solver names separate train and test nets."""
    text: str = ""
    plugin: Plugin | None = None
    read_mean: Callable[[], MeanImage] | None = None
    """Reads a data layer's mean file. It is lazy, so that only those of the inputs in use are opened."""
    read_shapes: Callable[[], SampleShapes] | None = None
    """Likewise, opens its data."""
    referrers: tuple[Path, ...] = ()
    """The files from which that data is looked for."""
    auto_aligns: bool = False
    """It is a Crop that computes its own offset, as in the fork behind HED."""
    is_fork_input: bool = False
    """It is a data layer of a fork's, or one written in Python."""
    is_upgraded: bool = False
    """The text has it in the V0 or V1 format."""

    @property
    def name(self) -> str:
        return self.spec.name or next(iter(self.spec.top), self.spec.type)

    @property
    def class_name(self) -> str:
        """The type, or for a Python layer the name of its class."""
        return self.spec.python_param.layer if self.spec.type == "Python" else self.spec.type

    @property
    def own_phase(self) -> str | None:
        """The layer's `phase` field, which overrides the net's phase."""
        return schema.enum_name(self.spec, "phase") if self.spec.HasField("phase") else None


@dataclass(frozen=True)
class CaffeNet:
    path: Path
    spec: Message
    """A NetParameter without its layers."""
    layers: list[CaffeLayer]
    """With an Input layer for each top-level `input`."""


def is_solver(text: SourceText) -> bool:
    """Decide by the first word that is a field of only a solver, or of only a net."""
    net_fields = schema.new_message("NetParameter").DESCRIPTOR.fields_by_name
    solver_fields = schema.new_message("SolverParameter").DESCRIPTOR.fields_by_name
    for match in re.finditer(rf"{STRING}|\w+", text.content):
        word = match[0]
        if (word in solver_fields) != (word in net_fields):
            return word in solver_fields
    return False


def parse_net(text: SourceText, path: Path) -> CaffeNet:
    net = schema.new_message("NetParameter")
    layers: list[CaffeLayer] = []
    generations: set[str] = set()
    for piece in text.split_blocks():
        if not piece.content.strip():
            continue
        content, fork_type = v1.respell_forks(piece.content) if piece.field == "layers" else (piece.content, None)
        part, unknown_field = _parse_block(replace(piece, content=content))
        generations |= {field for field in ("layer", "layers") if getattr(part, field)}
        new_layers = [CaffeLayer(spec, unknown_field) for spec in part.layer]
        new_layers += [_upgrade_layer(old, unknown_field, fork_type) for old in part.layers]
        layers += [replace(layer, text=piece.content) for layer in new_layers]
        part.ClearField("layer")
        part.ClearField("layers")
        _check_names(part.input, new_layers, piece)
        net.MergeFrom(part)
    if len(generations) > 1:
        raise TranslationError("it mixes `layer` with the older `layers`, which Caffe refuses too. Use one of them")
    if not layers:
        raise TranslationError("it defines no layers. Give the net's .prototxt, such as deploy.prototxt")
    v0.fold_padding([layer.spec for layer in layers])
    # A padding layer stays only to be refused for its unknown field.
    layers = [layer for layer in layers if layer.spec.type != v0.PADDING or layer.unknown_field]
    return CaffeNet(path, net, _make_input_layers(net) + layers)


def _parse_block(piece: SourceText, attempts: int = _MAX_UNKNOWN_VALUES) -> tuple[Message, str | None]:
    """Parse a part of a net. In a layer, a fork's value of an enum counts as a field that the schema lacks."""
    try:
        return parse_message(piece, "NetParameter")
    except TranslationError as error:
        unknown = _UNKNOWN_VALUE.search(str(error))
        if not (unknown and attempts and piece.field in ("layer", "layers")):
            raise
        enum, value = unknown.groups()
        settings = re.finditer(rf"{STRING}|\b(\w++)\s*+:\s*+{value}\b[,;]?", piece.content)
        setting = next((match for match in settings if match[1]), None)
        if not setting or enum == "LayerType":
            raise
    rest = piece.content[: setting.start()] + "\n" * setting[0].count("\n") + piece.content[setting.end() :]
    part, unknown_field = _parse_block(replace(piece, content=rest), attempts - 1)
    if setting[1] == "engine":  # which only chooses a kernel
        return part, unknown_field
    line = piece.line + piece.content.count("\n", 0, setting.start())
    return part, f"{setting[1]:.200} with the value {value:.200} on line {line}"


def _upgrade_layer(old: Message, unknown_field: str | None, fork_type: str | None) -> CaffeLayer:
    if old.HasField("layer"):
        spec, stray_field = v0.upgrade_layer(old)
        unknown_field = unknown_field or stray_field
    else:
        spec = v1.upgrade_layer(old)
        spec.type = fork_type or spec.type
    # Only the fork behind HED has a Crop in these generations.
    return CaffeLayer(spec, unknown_field, auto_aligns=spec.type == "Crop", is_upgraded=True)


def _check_names(inputs: Sequence[str], layers: Sequence[CaffeLayer], piece: SourceText) -> None:
    """Refuse empty blob names, and names that are not UTF-8: two of those could decode to one string."""
    blobs = list(inputs)
    others = []
    for layer in layers:
        blobs += [*layer.spec.bottom, *layer.spec.top]
        others += [layer.spec.name, *(param.name for param in layer.spec.param)]
    garbled = [name for name in blobs + others if "\N{REPLACEMENT CHARACTER}" in name]
    if garbled:
        raise TranslationError(f"line {piece.line}: the name {garbled[0]!r:.200} is not UTF-8. Save the text as UTF-8")
    if "" in blobs:
        raise TranslationError(f"line {piece.line}: a blob's name is empty. Give it one")


def _make_input_layers(net: Message) -> list[CaffeLayer]:
    """Turn `input` with `input_shape` or `input_dim` into Input layers."""
    rank = 5 if len(net.input_dim) == 5 * len(net.input) else 4  # C3D 1.0 gives five
    if net.input_shape:
        shapes = [list(shape.dim) for shape in net.input_shape]
    else:
        shapes = [net.input_dim[i : i + rank] for i in range(0, len(net.input_dim), rank)]
    if (shapes and len(shapes) != len(net.input)) or len(net.input_dim) % rank:
        raise TranslationError(
            f"the inputs {list(net.input)} have the shapes {shapes}. Give each one input_shape, or four input_dim"
        )
    layers = []
    for position, name in enumerate(net.input):
        spec = schema.new_message("LayerParameter")
        spec.name = name
        spec.type = "Input"
        spec.top.append(name)
        if shapes:
            spec.input_param.shape.add().dim[:] = shapes[position]
        layers.append(CaffeLayer(spec))
    return layers


def parse_message(piece: SourceText, kind: str) -> tuple[Message, str | None]:
    """Return a message of type `kind`, and a field that the schema lacks. In a net, only layers may have one."""
    try:
        return text_format.Parse(piece.content, schema.new_message(kind)), None
    except (text_format.ParseError, ValueError) as error:
        line, reason = _explain_error(error, piece)
    unknown = _UNKNOWN_FIELD.search(reason)
    if unknown and (kind == "SolverParameter" or piece.field in ("layer", "layers")):
        try:
            lenient = text_format.Parse(piece.content, schema.new_message(kind), allow_unknown_field=True)
            return lenient, f"{unknown[1]:.200} on line {line}"
        except (text_format.ParseError, ValueError) as error:
            line, reason = _explain_error(error, piece)
    name = _LAYER_NAME.match(piece.content)
    place = f"line {line}, in layer {name[1]!r}" if name else f"line {line}"
    raise TranslationError(f"{place}: {reason.rstrip('.'):.200}. Correct the text")


def _explain_error(error: Exception, piece: SourceText) -> tuple[int, str]:
    """Return the line in the file, and the parser's reason without the text that it quotes."""
    own_line = error.GetLine() if isinstance(error, text_format.ParseError) else None
    reason = re.sub(r"^\d+:\d+ : ('.*?': )?", "", str(error), flags=re.DOTALL)
    return piece.line + (own_line or 1) - 1, reason
