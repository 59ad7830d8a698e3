"""Reading a layer's settings without the schema."""

import contextlib
from typing import Any

from google.protobuf import text_format

from translator.caffe.files.prototxt import CaffeLayer
from translator.common.errors import TranslationError

_STRUCTURAL_FIELDS = ("name", "type", "bottom", "top", "param", "include", "exclude", "blobs")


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
