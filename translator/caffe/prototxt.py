"""Reading a net's text, one layer at a time, so that a field which the schema lacks is a fault of its layer alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from google.protobuf import text_format

from translator import hdf5
from translator.caffe import schema, v0, v1
from translator.caffe.schema import Message
from translator.errors import TranslationError, first_bytes
from translator.plugins import Plugin

STRING_OR_COMMENT = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#[^\n]*"""
_UNKNOWN_FIELD = re.compile(r'has no field named "(.*?)"')
_LAYER_NAME = re.compile(r"""layers?\b[^{<]*[{<](?:\s*layer\s*[{<])?[^{<]*?\bname\s*:\s*["'](.{0,200}?)["']""")


@dataclass(frozen=True, eq=False)
class Layer:
    spec: Message
    """A LayerParameter, whatever generation the text is."""
    unknown: str | None = None
    """A field that the schema lacks and `spec` therefore does not show."""
    only_in: str | None = None
    """The phase whose own file it comes from, if there is one for each."""
    text: str = ""
    plugin: Plugin | None = None

    @property
    def name(self) -> str:
        return self.spec.name or next(iter(self.spec.top), self.spec.type)


def _text(path: Path) -> str:
    _check_kind(path)
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    # SystemML's guide writes `size_h = 2`.
    return re.sub(f"({STRING_OR_COMMENT})|=", lambda match: match[1] or ":", text)


def is_solver(path: Path) -> bool:
    """Tell by the first field that only a solver has, or only a net."""
    net, solver = (schema.new(name).DESCRIPTOR.fields_by_name for name in ("NetParameter", "SolverParameter"))
    words = (match[1] for match in re.finditer(f"{STRING_OR_COMMENT}|(\\w+)", _text(path)) if match[1])
    return next((word in solver for word in words if (word in solver) != (word in net)), False)


def read_solver(path: Path) -> tuple[Message, str | None]:
    """Return a SolverParameter, and a field of the text that it lacks."""
    if not is_solver(path):
        raise TranslationError("this is no solver. Give the file that sets base_lr, such as solver.prototxt")
    return _parse(_text(path), 1, "SolverParameter")


def read_net(path: Path) -> tuple[Message, list[Layer]]:
    return parse_net(_text(path))


def parse_net(text: str) -> tuple[Message, list[Layer]]:
    """Return a NetParameter without its layers, and the layers."""
    net, layers, generations = schema.new("NetParameter"), [], set()
    for line, piece in _pieces(text):
        part, unknown = _parse(piece, line, "NetParameter")
        generations |= {field for field in ("layer", "layers") if getattr(part, field)}
        found = [Layer(spec, unknown) for spec in part.layer] + [_upgraded(old, unknown) for old in part.layers]
        layers += [replace(layer, text=piece) for layer in found]
        part.ClearField("layer")
        part.ClearField("layers")
        net.MergeFrom(part)
    if len(generations) > 1:
        raise TranslationError("it mixes `layer` with the older `layers`, which Caffe refuses too. Use one of them")
    if not layers:
        raise TranslationError("it defines no layers. Give the net's .prototxt, such as deploy.prototxt")
    v0.fold_padding([layer.spec for layer in layers])
    # A padding layer stays only to be refused for its unknown field.
    return net, [layer for layer in layers if layer.spec.type != v0.PADDING or layer.unknown]


def _upgraded(old: Message, unknown: str | None) -> Layer:
    spec, stray = v0.upgrade(old) if old.HasField("layer") else (v1.upgrade(old), None)
    return Layer(spec, unknown or stray)


def _check_kind(path: Path) -> None:
    start = first_bytes(path)
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise TranslationError("the text is UTF-16. Save it as UTF-8")
    if start.startswith((hdf5.MAGIC, b"PK")) or start.lstrip().startswith(b"{"):
        raise TranslationError("this is no prototxt. For a Keras model use keras2dml; Caffe weights go to --weights")
    if re.search(rb"[\x00-\x08\x0e-\x19]", start):
        raise TranslationError("this is a binary file. Give the net's .prototxt, and a .caffemodel as --weights")


def _pieces(text: str) -> Iterator[tuple[int, str]]:
    """Cut the text before and after each top-level block; yield each piece with the number of its first line."""
    line, start, depth, field_start = 1, 0, 0, 0
    for token in re.finditer(f"{STRING_OR_COMMENT}|[{{<]|[}}>][ \t]*[,;]?|\\w+", text):
        mark = token[0][0]
        if depth == 0 and mark.isalpha():
            field_start = token.start()
        depth += (mark in "{<") - (mark in "}>")
        opens, closes = mark in "{<" and depth == 1, mark in "}>" and depth == 0
        if opens or closes:
            end = max(field_start, start) if opens else token.end()
            yield line, text[start:end]
            line, start = line + text.count("\n", start, end), end
    yield line, text[start:]


def _parse(piece: str, line: int, kind: str) -> tuple[Message, str | None]:
    part = schema.new(kind)
    try:
        return text_format.Parse(piece, part), None
    except RecursionError:
        raise TranslationError(f"line {line}: blocks nest without end. Correct the text") from None
    except (text_format.ParseError, ValueError) as error:
        line += (getattr(error, "GetLine", lambda: None)() or 1) - 1
        reason = re.sub(r"^\d+:\d+ : ('.*?': )?", "", str(error), flags=re.DOTALL)
    if unknown := _UNKNOWN_FIELD.search(reason):
        lenient = _leniently(piece, kind)
        if lenient and (kind == "SolverParameter" or lenient.layer or lenient.layers):
            return lenient, f"{unknown[1]} on line {line}"
    name = _LAYER_NAME.match(piece)
    place = f"line {line}, in layer {name[1]!r}" if name else f"line {line}"
    raise TranslationError(f"{place}: {reason.rstrip('.'):.200}. Correct the text")


def _leniently(piece: str, kind: str) -> Message | None:
    try:
        return text_format.Parse(piece, schema.new(kind), allow_unknown_field=True)
    except (text_format.ParseError, RecursionError, ValueError):
        return None
