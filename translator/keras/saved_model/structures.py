"""Decodes the Python values that a SavedModel records for a function's arguments and results."""

from dataclasses import dataclass, field
from typing import Any

from nnlib.common import Shape
from translator.common.protos import Message
from translator.keras.files.tensor_types import shape_of, type_name


@dataclass(frozen=True)
class TensorSpec:
    shape: Shape | None
    """None if even the rank is free."""
    dtype: str
    name: str = field(default="", compare=False)

    def accepts(self, shape: Shape) -> bool:
        """Whether a trace for this spec holds for a tensor of that shape. The batch size is always left free."""
        if self.shape is None:
            return True
        sizes = zip(self.shape[1:], shape[1:], strict=False)
        return len(shape) == len(self.shape) and all(traced in (None, size) for traced, size in sizes)


class CompositeSpec:
    """Stands for a ragged or sparse tensor."""


def decode_structure(value: Message) -> Any:
    """Return it as lists, dicts and constants, with a TensorSpec for each tensor."""
    kind = value.WhichOneof("kind")
    content: Any = getattr(value, kind) if kind else None
    match kind:
        case "tensor_spec_value":
            return TensorSpec(shape_of(content.shape), type_name(content.dtype), content.name)
        case "type_spec_value":
            return CompositeSpec()
        case "list_value" | "tuple_value":
            return [decode_structure(item) for item in content.values]
        case "named_tuple_value":
            return [decode_structure(pair.value) for pair in content.values]
        case "dict_value":
            return {key: decode_structure(item) for key, item in content.fields.items()}
    return None if kind == "none_value" else content
