"""The stage, and its parameters."""

from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, Self

from pyspark import ml
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame
from pyspark.sql.types import StructField, StructType

from nnlib.arrow.samples import BoundInput
from nnlib.common.errors import check_choice
from nnlib.data.preprocessing import NORMALIZATIONS
from nnlib.data.sources import StrPath, collect_image_options
from nnlib.net import Net
from nnlib.spark import executors, schema
from nnlib.spark.bundle import ModelBundle
from nnlib.spark.persistence import StageReader, StageWriter
from nnlib.spark.scoring import Scorer


def _declare(name: str, description: str, convert: Callable[[Any], Any]) -> Param[Any]:
    return Param(Params._dummy(), name, description, convert)


def _declare_choice(name: str, description: str, choices: Collection[str]) -> Param[Any]:
    def convert(value: Any) -> str:
        check_choice(name, value, choices)
        return value

    return _declare(name, f"{description}: one of {', '.join(choices)}", convert)


def _to_column_map(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping) or not value:
        raise TypeError(f"It takes a dict from the model's names to columns, not {value!r}")
    return {TypeConverters.toString(name): TypeConverters.toString(column) for name, column in value.items()}


def _to_numbers(value: Any) -> list[float]:
    return TypeConverters.toListFloat([value] if isinstance(value, Real) else value)


def _to_resize(value: Any) -> str:
    text = value if isinstance(value, str) else "x".join(map(str, TypeConverters.toListInt(value)))
    collect_image_options(None, None, None, text)
    return text


class Transformer(ml.Transformer, MLReadable["Transformer"], MLWritable):
    """Adds a column for each of a model's outputs to a DataFrame or a stream. A null input gives null results.

    `model` is a folder that keras2dml or caffe2dml wrote. It is read here, and is then needed no longer.
    """

    __module__ = "nnlib.spark"  # a saved Pipeline names its stages' classes, so this must be the public name

    inputCol = _declare("inputCol", "the column of the model's only input", TypeConverters.toString)
    outputCol = _declare("outputCol", "the new column for the model's only output", TypeConverters.toString)
    inputCols = _declare("inputCols", "columns by input; an input that is left out has its own name", _to_column_map)
    outputCols = _declare("outputCols", "new columns by output; an output that is left out gets none", _to_column_map)
    outputType = _declare_choice("outputType", "the new columns' type", ("array", "vector"))
    engine = _declare_choice("engine", "what runs on the executors", ("cpu", "gpu", "reference"))
    preprocess = _declare_choice("preprocess", "how the pixels of image files become numbers", tuple(NORMALIZATIONS))
    mean = _declare("mean", "what is subtracted from the pixels, for all channels or for each", _to_numbers)
    scale = _declare("scale", "by what the pixels are then multiplied, for all channels or for each", _to_numbers)
    resize = _declare("resize", "a size such as 256x256, a method, both, or none", _to_resize)

    def __init__(
        self,
        model: StrPath,
        *,
        inputCol: str | None = None,
        outputCol: str | None = None,
        inputCols: Mapping[str, str] | None = None,
        outputCols: Mapping[str, str] | None = None,
        outputType: str = "array",
        engine: str = "cpu",
        preprocess: str | None = None,
        mean: float | Sequence[float] | None = None,
        scale: float | Sequence[float] | None = None,
        resize: str | Sequence[int] | None = None,
    ) -> None:
        if isinstance(model, Net):
            raise TypeError(
                "Transformer takes a model's folder, not a loaded Net. Call net.save(path), and give that path"
            )
        super().__init__()
        self._setDefault(outputType="array", engine="cpu")
        self.setParams(inputCol=inputCol, outputCol=outputCol, inputCols=inputCols, outputCols=outputCols)
        self.setParams(outputType=outputType, engine=engine)
        self.setParams(preprocess=preprocess, mean=mean, scale=scale, resize=resize)
        self._bundle = ModelBundle.read(Path(model))

    def setParams(self, **values: Any) -> Self:
        """Set any of the constructor's keywords. None clears one."""
        for name, value in values.items():
            if value is None:
                self.clear(self.getParam(name))
            else:
                self._set(**{name: value})
        return self

    def write(self) -> MLWriter:
        return StageWriter(self, self._bundle)

    @classmethod
    def read(cls) -> MLReader["Transformer"]:
        return StageReader(cls)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        inputs, outputs = self._bind_columns(dataset)
        session = dataset.sparkSession
        if session.version.startswith("3."):
            batch_rows = session.conf.get("spark.sql.execution.arrow.maxRecordsPerBatch")
            schema.warn_of_large_batches(inputs, int(batch_rows or 0))

        # mapInArrow would parse the columns' names, and so trip over dots, backticks and repeats.
        fields = [*dataset.schema, *(column.to_field() for column in outputs)]
        numbered = StructType(
            [StructField(f"_{i}", field.dataType, field.nullable, field.metadata) for i, field in enumerate(fields)]
        )
        scorer = Scorer(self._bundle.manifest, inputs, outputs, numbered.names)
        function = executors.make_partition_function(session.sparkContext, self._bundle, self._get("engine"), scorer)
        scored = dataset.toDF(*numbered.names[: len(dataset.columns)]).mapInArrow(function, numbered)
        return scored.toDF(*(field.name for field in fields))

    def _bind_columns(self, dataset: DataFrame) -> tuple[list[BoundInput], list[schema.OutputColumn]]:
        manifest = self._bundle.manifest
        input_names = schema.resolve_names(
            "input", self._get("inputCol"), self._get("inputCols") or {}, list(manifest.inputs), manifest.input_keys
        )
        output_names = schema.resolve_names(
            "output",
            self._get("outputCol"),
            self._get("outputCols") or {},
            list(manifest.outputs),
            manifest.output_keys,
        )
        image_options = collect_image_options(*map(self._get, ("preprocess", "mean", "scale", "resize")))
        as_vectors = self._get("outputType") == "vector"
        is_case_sensitive = str(dataset.sparkSession.conf.get("spark.sql.caseSensitive")).lower() == "true"
        return (
            schema.bind_inputs(self._bundle, dataset.schema, input_names, image_options),
            schema.bind_outputs(manifest, dataset.columns, output_names, as_vectors, is_case_sensitive),
        )

    def _get(self, name: str) -> Any:
        return self.getOrDefault(name) if self.isDefined(name) else None
