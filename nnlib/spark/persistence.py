"""Saving a stage with its model, on any file system that Spark knows."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyspark import SparkContext
from pyspark.ml.param import Params
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReader

from nnlib.spark.bundle import ModelBundle

_MODEL = "model"
"""The model's folder, beside Spark's own `metadata`."""


class StageWriter(DefaultParamsWriter):
    def __init__(self, stage: Params, bundle: ModelBundle) -> None:
        super().__init__(stage)
        self._bundle = bundle

    def saveImpl(self, path: str) -> None:
        super().saveImpl(path)
        stored = _hadoop_path(self.sc, path, _MODEL)
        with tempfile.TemporaryDirectory() as scratch:
            self._bundle.write(Path(scratch))
            _file_system_of(self.sc, stored).copyFromLocalFile(_hadoop_path(self.sc, f"file:{scratch}"), stored)


class StageReader(MLReader[Any]):
    def __init__(self, make_stage: Callable[[Path], Any]) -> None:
        super().__init__()
        self._make_stage = make_stage

    def load(self, path: str) -> Any:
        metadata = DefaultParamsReader.loadMetadata(path, self.sc)
        stored = _hadoop_path(self.sc, path, _MODEL)
        with tempfile.TemporaryDirectory() as scratch:
            _file_system_of(self.sc, stored).copyToLocalFile(stored, _hadoop_path(self.sc, f"file:{scratch}", _MODEL))
            stage = self._make_stage(Path(scratch, _MODEL))
        stage._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)
        return stage


def _hadoop_path(context: Any, *parts: str) -> Any:
    return context._jvm.org.apache.hadoop.fs.Path(*parts)


def _file_system_of(context: SparkContext, path: Any) -> Any:
    return path.getFileSystem(context._jsc.hadoopConfiguration())
