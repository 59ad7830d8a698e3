"""Matching a DataFrame's columns with a model's inputs and outputs, on the driver."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import types

from nnlib.arrow import samples
from nnlib.arrow.column_types import ColumnType
from nnlib.arrow.dataframes import convert_field
from nnlib.arrow.samples import BoundInput
from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape
from nnlib.data import by_name
from nnlib.data.image_options import ImageOptions
from nnlib.spark.bundle import ModelBundle
from nnlib.storage.manifest import Keys, Manifest

_ELEMENT_TYPES = {
    DType.FLOAT: types.FloatType(),
    DType.INTEGER: types.LongType(),
    DType.BOOLEAN: types.BooleanType(),
    DType.STRING: types.StringType(),
}
_LARGE_BATCH_BYTES, _ADVISED_BATCH_BYTES = 2**30, 2**26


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
) -> list[BoundInput]:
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
        position = present.index(name)
        field = schema[position]
        column_type = ColumnType.of(convert_field(field))._replace(spelling=field.dataType.simpleString())
        preprocessing = None
        if column_type.holds_images_for(spec):
            completed = options.completed_by(bundle.trained_on.image_options)
            preprocessing = samples.choose_preprocessing(name, spec, completed, bundle.mean_images.get(input_name))
        else:
            column_type.check_feeds(name, input_name, spec)
        columns.append(BoundInput([name], [position], input_name, spec, preprocessing))
    samples.check_options_apply(options, columns)
    return columns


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


def warn_of_large_batches(inputs: Sequence[BoundInput], batch_rows: int) -> None:
    """Spark 3.5 limits an Arrow batch only by its rows, and fails obscurely where one passes 2 GB."""
    sizes = (by_name.sample_size(column.spec.shape) or 0 for column in inputs if not column.preprocessing)
    row_bytes = 4 * sum(sizes)
    if row_bytes and row_bytes * (batch_rows if batch_rows > 0 else math.inf) > _LARGE_BATCH_BYTES:
        warnings.warn(
            f"A row has {row_bytes:,} bytes of input, so an Arrow batch may outgrow an executor's memory. "
            f"Set spark.sql.execution.arrow.maxRecordsPerBatch to {max(1, _ADVISED_BATCH_BYTES // row_bytes)}",
            stacklevel=4,
        )
