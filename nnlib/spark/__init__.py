"""A translated model as a stage of `pyspark.ml`. This needs the extra `pyspark`, so `import nnlib` leaves it out."""

from importlib.util import find_spec

if _missing := [name for name in ("pyspark", "pyarrow", "pandas") if not find_spec(name)]:
    raise ModuleNotFoundError(
        f"nnlib.spark needs {', '.join(_missing)}. In nn2dml's clone, run: pip install '.[pyspark]'", name=_missing[0]
    )

from nnlib.spark.transformer import Transformer

__all__ = ["Transformer"]
