"""Apply a function to many series at once, as a grouped pandas UDF."""

from collections.abc import Callable

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from burstspark.storage.parquet import cast_to_schema

CELLS_PER_BUCKET = 1_000_000


def map_series(
    cells: DataFrame, bucket_count: int, transform: Callable[[pd.DataFrame], pa.Table], schema: pa.Schema
) -> DataFrame:
    """Apply `transform` to buckets of whole series. `cells` has `key`, `interval` and any value columns.

    Series are grouped by a hash of their key, because a group per series would cost a millisecond each.
    """

    def transform_bucket(bucket: pd.DataFrame) -> pd.DataFrame:
        rows = cast_to_schema(transform(bucket), schema).combine_chunks()
        return (
            rows.to_pandas() if len(rows) else pd.DataFrame()
        )  # PySpark cannot convert an empty text column

    return (
        cells.withColumn("bucket", F.pmod(F.xxhash64("key"), F.lit(bucket_count)).cast("int"))
        .repartitionById(bucket_count, "bucket")
        .groupBy("bucket")
        .applyInPandas(transform_bucket, from_arrow_schema(schema))
    )


def choose_bucket_count(cell_count: int, core_count: int) -> int:
    """Enough buckets to bound the size of each, and to use every core if the input is large enough."""
    return max(1, -(-cell_count // CELLS_PER_BUCKET), min(core_count, 10 * cell_count // CELLS_PER_BUCKET))
