"""Checking from a schema alone that a column can feed an input."""

from typing import NamedTuple, Self

import pyarrow as pa

from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape, show_shape
from nnlib.data import by_name
from nnlib.storage.manifest import Input

VECTOR_SIZE = b"nn2dml.vector_size"
"""The key in a field's metadata for the size of its Vectors, where Spark knows that."""
_VECTOR_FIELDS = ["type", "size", "indices", "values"]


def is_list(arrow_type: pa.DataType) -> bool:
    return isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_vector(arrow_type: pa.DataType) -> bool:
    """Whether it is the struct in which Spark stores a Vector."""
    return pa.types.is_struct(arrow_type) and [field.name for field in arrow_type] == _VECTOR_FIELDS


def is_file_struct(arrow_type: pa.DataType) -> bool:
    """Whether it is the struct in which Hugging Face's data sets store an image file."""
    return pa.types.is_struct(arrow_type) and {field.name for field in arrow_type} == {"bytes", "path"}


class ColumnType(NamedTuple):
    spelling: str
    element: str | None
    """One of "number", "string", "binary", "file" and "null". None is any other, which no model takes."""
    depth: int = 0
    """How deep its arrays nest."""
    size: int | None = None
    """The values in a row, if the schema fixes them."""

    @classmethod
    def of(cls, field: pa.Field) -> Self:
        spelling = str(field.type)
        if is_vector(field.type):
            return cls("vector", "number", 1, int((field.metadata or {}).get(VECTOR_SIZE, 0)) or None)
        if is_file_struct(field.type):
            return cls(spelling, "file")
        element = field.type
        depth = 0
        size = 1
        while is_list(element):
            depth += 1
            size *= getattr(element, "list_size", 0)
            element = element.value_type
        return cls(spelling, _classify_element(element), depth, size or None)

    def holds_images_for(self, spec: Input) -> bool:
        return self.element in ("binary", "file") and not self.depth and spec.dtype is not DType.STRING

    def has_elements_for(self, spec: Input) -> bool:
        allowed = ("string", "binary") if spec.dtype is DType.STRING else ("number",)
        return self.element in (*allowed, "null")

    def check_elements(self, column: str, input_name: str, spec: Input) -> None:
        if not self.has_elements_for(spec):
            numbers = "numbers: a scalar, an array, a pyspark.ml Vector or an image file's bytes"
            wanted = "strings" if spec.dtype is DType.STRING else numbers
            raise TypeError(f"column {column!r} is {self.spelling}, but the input {input_name!r} takes {wanted}")

    def check_feeds(self, column: str, input_name: str, spec: Input) -> None:
        """Raise TypeError or ValueError unless each of the column's rows may be a whole sample."""
        self.check_elements(column, input_name, spec)
        if self.element == "null":  # pandas gives that type to a column without any value
            return
        described = f"column {column!r} is {self.spelling}"
        depths = _list_allowed_depths(spec.shape)
        if self.depth not in depths:
            element = "string" if spec.dtype is DType.STRING else "float"
            forms = " or ".join("array<" * depth + element + ">" * depth for depth in depths)
            raise TypeError(
                f"{described}, but the input {input_name!r} has the shape {show_shape(spec.shape)}: give {forms}"
            )
        expected = by_name.sample_size(spec.shape)
        may_be_resized = spec.resizable and self.depth > 1
        if self.size and expected and self.size != expected and not may_be_resized:
            raise ValueError(f"{described} of {self.size} values, but the input {input_name!r} takes {expected}")


def _classify_element(element: pa.DataType) -> str | None:
    if pa.types.is_dictionary(element):
        element = element.value_type
    if pa.types.is_null(element):
        return "null"
    if element in (pa.string(), pa.large_string(), pa.string_view()):
        return "string"
    if element in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return "binary"
    numeric_tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return "number" if any(test(element) for test in numeric_tests) else None


def _list_allowed_depths(shape: Shape) -> list[int]:
    """Return how deep a sample's arrays may nest: fully, without last axes of size 1, or flat if its size is fixed."""
    sample = shape[1:]
    depths = {depth for depth in range(len(sample) + 1) if all(size == 1 for size in sample[depth:])}
    return sorted(depths if None in sample else depths | {1})
