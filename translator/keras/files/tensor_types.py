"""TensorFlow's numbers for the types of tensors, and the shapes in its messages."""

from nnlib.common import Shape
from translator.common.protos import Message

_NAMES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "string", 8: "complex64",
    9: "int64", 10: "bool", 14: "bfloat16", 17: "uint16", 18: "complex128", 19: "float16", 20: "resource",
    21: "variant", 22: "uint32", 23: "uint64",
}  # fmt: skip


def type_name(number: int) -> str:
    return _NAMES.get(number, f"type {number}")


def type_number(name: str) -> int:
    return next((number for number, known in _NAMES.items() if known == name), 0)


def shape_of(message: Message) -> Shape | None:
    """Return a TensorShape with None for each free size, or None if even the rank is unknown."""
    return None if message.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in message.dim)
