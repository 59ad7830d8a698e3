"""Matching a DataFrame's columns with a model's inputs and outputs, on the driver."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import types

from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape, show_shape
from nnlib.data import by_name
from nnlib.data.image_options import ImageOptions
from nnlib.data.preprocessing import Preprocessing
from nnlib.spark.bundle import ModelBundle
from nnlib.storage.manifest import Input, Keys, Manifest

_ELEMENT_TYPES = {
    DType.FLOAT: types.FloatType(),
    DType.INTEGER: types.LongType(),
    DType.BOOLEAN: types.BooleanType(),
    DType.STRING: types.StringType(),
}
_LARGE_BATCH_BYTES, _ADVISED_BATCH_BYTES = 2**30, 2**26


@dataclass(frozen=True)
class InputColumn:
    name: str
    position: int
    input_name: str
    spec: Input
    preprocessing: Preprocessing | None = None
    """If the column holds image files."""


@dataclass(frozen=True)
class OutputColumn:
    name: str
    output_name: str
    shape: Shape
    dtype: DType
    is_vector: bool

    def to_field(self) -> types.StructField:
        if self.is_vector:
            size = by_name.sample_size(self.shape)
            # On a stream, VectorAssembler can learn the size nowhere else.
            metadata = {"ml_attr": {"num_attrs": size}} if size else {}
            return types.StructField(self.name, VectorUDT(), metadata=metadata)
        column_type: types.DataType = _ELEMENT_TYPES[self.dtype]
        for _ in self.shape[1:]:
            column_type = types.ArrayType(column_type)
        return types.StructField(self.name, column_type)


def resolve_names(
    kind: str, only: str | None, chosen: Mapping[str, str], names: list[str], keys: Keys
) -> dict[str, str]:
    """Return the columns that the parameters name, by input or by output as `kind` says."""
    if only is not None:
        if chosen:
            raise ValueError(f"set {kind}Col or {kind}Cols, not both")
        if len(names) > 1:
            raise ValueError(f"the model has the {kind}s {names}, so set {kind}Cols, a dict from {kind} to column")
        return {names[0]: only}
    columns = {keys.aliases.get(name, name) if name not in names else name: column for name, column in chosen.items()}
    if unknown := [name for name in columns if name not in names]:
        missing = by_name.describe_missing(kind, unknown, names, names)
        raise ValueError(f"{kind}Cols does not fit the model, which has {missing}")
    if len(columns) < len(chosen):
        raise ValueError(f"{kind}Cols names one {kind} twice, under two of its names: {list(chosen)}")
    return columns


def bind_inputs(
    bundle: ModelBundle, schema: types.StructType, chosen: Mapping[str, str], options: ImageOptions
) -> list[InputColumn]:
    """Find and check the column of each input. One that is not `chosen` has the input's name."""
    present = [field.name for field in schema]
    columns = []
    for input_name, spec in bundle.manifest.inputs.items():
        spellings = [chosen[input_name]] if input_name in chosen else bundle.manifest.input_keys.spellings(input_name)
        name = next((spelling for spelling in spellings if spelling in present), None)
        if name is None:
            missing = by_name.describe_missing("column", spellings[:1], present, present)
            raise ValueError(f"for the input {input_name!r}, the DataFrame has {missing}. See inputCol and inputCols")
        if present.count(name) > 1:
            raise ValueError(f"the DataFrame has {present.count(name)} columns named {name!r}. Keep one")
        field = schema[present.index(name)]
        preprocessing = None
        if isinstance(field.dataType, types.BinaryType) and spec.dtype is not DType.STRING:
            preprocessing = _choose_preprocessing(bundle, name, input_name, options)
        else:
            _check_type(field, input_name, spec)
        columns.append(InputColumn(name, present.index(name), input_name, spec, preprocessing))
    if options != ImageOptions() and not any(column.preprocessing for column in columns):
        raise ValueError(
            "preprocess, mean, scale and resize apply to binary columns of image files only; "
            "arrays go to the model as they are"
        )
    return columns


def _choose_preprocessing(bundle: ModelBundle, name: str, input_name: str, options: ImageOptions) -> Preprocessing:
    options = options.completed_by(bundle.trained_on.image_options)
    try:
        return Preprocessing.choose(bundle.manifest.inputs[input_name], options, bundle.mean_images.get(input_name))
    except ValueError as error:
        raise ValueError(f"column {name!r} is binary, and so holds image files, but {error}") from None


def _check_type(field: types.StructField, input_name: str, spec: Input) -> None:
    depth = 0
    element = field.dataType
    while isinstance(element, types.ArrayType):
        depth += 1
        element = element.elementType
    if isinstance(field.dataType, VectorUDT):
        depth = 1
        element = types.DoubleType()

    is_text = spec.dtype is DType.STRING
    allowed = (types.StringType, types.BinaryType) if is_text else (types.NumericType, types.BooleanType)
    found = f"column {field.name!r} is {field.dataType.simpleString()}"
    if not isinstance(element, allowed):
        wanted = "strings" if is_text else "numbers: a scalar, an array, a pyspark.ml Vector or an image file's bytes"
        raise TypeError(f"{found}, but the input {input_name!r} takes {wanted}")
    if depth not in (depths := _allowed_depths(spec.shape)):
        forms = " or ".join("array<" * count + ("string" if is_text else "float") + ">" * count for count in depths)
        raise TypeError(f"{found}, but the input {input_name!r} has the shape {show_shape(spec.shape)}: give {forms}")

    size = field.metadata.get("ml_attr", {}).get("num_attrs") if isinstance(field.dataType, VectorUDT) else None
    expected = by_name.sample_size(spec.shape)
    if size and expected and size != expected:
        raise ValueError(f"{found} of {size} values, but the input {input_name!r} takes {expected}")


def _allowed_depths(shape: Shape) -> list[int]:
    """Return how deep a sample's arrays may nest: fully, without last axes of size 1, or flat if its size is fixed."""
    sample = shape[1:]
    depths = {depth for depth in range(len(sample) + 1) if all(size == 1 for size in sample[depth:])}
    return sorted(depths if None in sample else depths | {1})


def bind_outputs(
    manifest: Manifest, present: Sequence[str], chosen: Mapping[str, str], as_vectors: bool, is_case_sensitive: bool
) -> list[OutputColumn]:
    """Return the columns to add: the `chosen` ones, or else one for each output, under its name."""
    spell = str if is_case_sensitive else str.lower
    taken = set(map(spell, present))
    columns = []
    for output_name, name in (chosen or {name: name for name in manifest.outputs}).items():
        if spell(name) in taken:
            raise ValueError(
                f"the output {output_name!r} would be a second column {name!r}. See outputCol and outputCols"
            )
        taken.add(spell(name))
        dtype = manifest.output_types.get(output_name, DType.FLOAT)
        if as_vectors and dtype is DType.STRING:
            raise TypeError(f"the output {output_name!r} is text, which no Vector holds. Set outputType='array'")
        columns.append(OutputColumn(name, output_name, manifest.outputs[output_name], dtype, as_vectors))
    return columns


def warn_of_large_batches(inputs: Sequence[InputColumn], batch_rows: int) -> None:
    """Spark 3.5 limits an Arrow batch only by its rows, and fails obscurely where one passes 2 GB."""
    sizes = (by_name.sample_size(column.spec.shape) or 0 for column in inputs if not column.preprocessing)
    row_bytes = 4 * sum(sizes)
    if row_bytes and row_bytes * (batch_rows if batch_rows > 0 else math.inf) > _LARGE_BATCH_BYTES:
        warnings.warn(
            f"A row has {row_bytes:,} bytes of input, so an Arrow batch may outgrow an executor's memory. "
            f"Set spark.sql.execution.arrow.maxRecordsPerBatch to {max(1, _ADVISED_BATCH_BYTES // row_bytes)}",
            stacklevel=4,
        )
