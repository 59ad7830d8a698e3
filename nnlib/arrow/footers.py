"""The schemas that pandas and Spark add to a Parquet file, for a table that keeps some of its columns.

Each trusts its own over the file's. So a copy would hide the new columns, and without one an index, a nullable
integer or a Vector would come back as something else.
"""

import contextlib
import json
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from nnlib.arrow.parquet_files import UNNAMED_INDEX, ParquetTable

_PANDAS = b"pandas"
_SPARK = b"org.apache.spark.sql.parquet.row.metadata"
_SPARK_TYPES = {"float": "float", "int32": "integer", "int64": "long", "bool": "boolean", "string": "string"}


def carry_over(source: ParquetTable, kept: Collection[str], schema: pa.Schema) -> dict[bytes, str]:
    """Return the metadata for `schema`, which has the `kept` columns of `source` and new ones."""
    footers = source.schema.metadata or {}
    carried = {}
    if _PANDAS in footers:
        carried[_PANDAS] = json.dumps(_describe_for_pandas(json.loads(footers[_PANDAS]), source, kept))
    if _SPARK in footers:
        known = {field["name"]: field for field in json.loads(footers[_SPARK])["fields"] if field["name"] in kept}
        with contextlib.suppress(KeyError):  # another program has added a column, and copied the footer
            fields = [known.get(field.name) or _describe_for_spark(field) for field in schema]
            carried[_SPARK] = json.dumps({"type": "struct", "fields": fields})
    return carried


def _describe_for_pandas(footer: dict[str, Any], source: ParquetTable, kept: Collection[str]) -> dict[str, Any]:
    columns = {column.get("field_name", column["name"]): column for column in footer["columns"]}
    index = [name for name in source.index_columns if name in kept]
    for name in index:
        as_integers = {"field_name": name, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        columns.setdefault(name, {"name": None if name == UNNAMED_INDEX else name, **as_integers})
    described = [column for name, column in columns.items() if name in kept and name not in source.partition_columns]
    return footer | {"index_columns": index, "columns": described, "column_indexes": []}


def _describe_for_spark(field: pa.Field) -> dict[str, Any]:
    return {"name": field.name, "type": _spell_spark_type(field.type), "nullable": True, "metadata": {}}


def _spell_spark_type(arrow_type: pa.DataType) -> Any:
    if pa.types.is_list(arrow_type):
        return {"type": "array", "elementType": _spell_spark_type(arrow_type.value_type), "containsNull": True}
    return _SPARK_TYPES[str(arrow_type)]
