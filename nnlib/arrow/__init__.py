"""Parquet tables and Spark's batches as a model's samples. This needs PyArrow, so `import nnlib` leaves it out."""

from importlib.util import find_spec

if not find_spec("pyarrow"):
    raise ModuleNotFoundError(
        "Parquet tables and DataFrames need pyarrow. In nn2dml's clone, run: pip install '.[parquet]'", name="pyarrow"
    )
