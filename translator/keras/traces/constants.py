"""Decodes the constants and the other attributes of a graph's nodes."""

import functools
import math
from typing import Any

import numpy as np

from nnlib.common import Array
from translator.common import limits
from translator.common.errors import TranslationError
from translator.common.protos import Message
from translator.keras.files.tensor_types import shape_of, type_name

_VALUE_LISTS = {
    "float32": "float_val", "float64": "double_val", "float16": "half_val", "bool": "bool_val", "int64": "int64_val",
    "uint32": "uint32_val", **dict.fromkeys(("int8", "int16", "int32", "uint8", "uint16"), "int_val"),
}  # fmt: skip
_MAX_SMALL_VALUES = 32


class TypeName(str):
    """An attribute that names a type. Most follow from the operands, and so need no reading."""


class Constant:
    """A constant that has not been decoded yet, since a few bytes can state any size."""

    def __init__(self, tensor: Message) -> None:
        self._tensor = tensor
        self.dtype = type_name(tensor.dtype)
        self.shape = tuple(dim.size for dim in tensor.tensor_shape.dim)

    @property
    def is_small(self) -> bool:
        """Whether it is handed to ops as Python's numbers, which they fold, and not as a parameter."""
        has_few_values = all(0 <= size <= _MAX_SMALL_VALUES for size in (*self.shape, math.prod(self.shape)))
        return self.dtype in _VALUE_LISTS and len(self.shape) <= limits.AXES and has_few_values

    @functools.cached_property
    def key(self) -> bytes:
        """Is equal for equal constants."""
        return self._tensor.SerializeToString()

    def is_filled_with(self, number: float) -> bool:
        if self.dtype not in _VALUE_LISTS:
            return False
        return bool(np.all(self._stored_values() == number))

    def as_lists(self) -> Any:
        return self.read().tolist()

    def strings(self) -> list[bytes]:
        """Return the values of a constant of strings, flat. The last one of the list repeats."""
        listed = list(self._tensor.string_val) or [b""]
        size = math.prod(self.shape)
        return listed[:size] + listed[-1:] * (size - len(listed))

    def read(self) -> Array:
        if self.dtype not in _VALUE_LISTS:
            raise TranslationError(f"constants of type {self.dtype} are not implemented")
        values = self._stored_values()
        size = math.prod(self.shape)
        if not self._tensor.tensor_content:  # the last value of a list repeats
            values = np.pad(values, (0, max(size - len(values), 0)), "edge") if size else values[:0]
        if len(values) != size or min(self.shape, default=0) < 0 or len(self.shape) > limits.AXES:
            raise TranslationError(f"a constant has {len(values)} values for the shape {self.shape}. Save it again")
        return values.reshape(self.shape)

    def _stored_values(self) -> Array:
        if content := self._tensor.tensor_content:
            return np.frombuffer(content, self.dtype, len(content) // np.dtype(self.dtype).itemsize)
        listed = np.array(getattr(self._tensor, _VALUE_LISTS[self.dtype]) or [0])
        return listed.astype("uint16").view("float16") if self.dtype == "float16" else listed.astype(self.dtype)


def _decode_field(field: str, value: Any) -> Any:
    match field:
        case "s":
            return value.decode(errors="replace")
        case "type":
            return TypeName(type_name(value))
        case "shape":
            return shape_of(value)
        case "tensor":
            return Constant(value)
        case "func":
            return value.name
        case "list":
            return [_decode_field(kind.name, item) for kind, items in value.ListFields() for item in items]
    return value


def decode_attribute(attribute: Message) -> Any:
    field = attribute.WhichOneof("value")
    return _decode_field(field, getattr(attribute, field)) if field else None
