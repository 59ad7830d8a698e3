"""Dataclasses as JSON with a format number. On reading, every field's type is checked."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from enum import EnumType
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from nnlib.common.errors import NewerFormatError

Record = TypeVar("Record")


@contextlib.contextmanager
def reading(path: Path, otherwise: str) -> Iterator[None]:
    """Name the file in any fault of its content. `otherwise` says what it may be if it is not damaged."""
    try:
        yield
    except NewerFormatError as error:
        raise NewerFormatError(f"{path} {error}") from None
    except (RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or {otherwise} ({error})") from error


def dump(record: object, version: int) -> str:
    """Return a dataclass of plain values as one line of JSON."""
    return json.dumps({"format": version, **vars(record)})


def parse(kind: type[Record], text: str | bytes, newest: int) -> Record:
    return convert(kind, parse_fields(text, newest), "it")


def parse_fields(text: str | bytes, newest: int) -> dict[str, Any]:
    """Parse JSON, and return all fields but "format". That is checked first: a newer one may have changed the rest."""
    fields = json.loads(text)
    version = fields.pop("format", None) if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it states no format")
    if version > newest:
        raise NewerFormatError(f"has format {version}, and this nn2dml reads up to {newest}: upgrade nn2dml")
    return fields


def convert(kind: Any, value: Any, name: str) -> Any:
    """Return a JSON value as the type `kind`: a dataclass, dict, tuple, optional, enum or plain type."""
    origin = get_origin(kind)
    type_arguments = get_args(kind)
    if origin is UnionType:
        return None if value is None and NoneType in type_arguments else convert(type_arguments[0], value, name)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        kinds = get_type_hints(kind)
        if unknown := value.keys() - kinds.keys():
            raise ValueError(f"{name} has the unknown field {min(unknown)!r}")
        return kind(**{key: convert(kinds[key], entry, repr(key)) for key, entry in value.items()})
    if origin is dict and isinstance(value, dict):
        return {key: convert(type_arguments[1], entry, repr(key)) for key, entry in value.items()}
    if origin is tuple and isinstance(value, list) and (type_arguments[-1] is ... or len(value) == len(type_arguments)):
        return tuple(convert(type_arguments[0], entry, f"an entry of {name}") for entry in value)
    if isinstance(kind, EnumType) and value in list(kind):
        return kind(value)
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ValueError(f"{name} cannot be {value!r:.60}")
