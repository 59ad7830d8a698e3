"""Writing Parquet files."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def write_parquet(columns, path="x.parquet", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path
