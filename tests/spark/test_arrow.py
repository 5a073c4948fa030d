"""The expression that holds an array in the query plan."""

import numpy as np
import pytest
from pyspark.sql import functions as F

from burstspark.spark.arrow import lookup_array


@pytest.mark.parametrize("values", [[7], [4, 4, 4], [0, 0, 5, 5, -2, 9, 9], [1, 2, 3]])
def test_a_lookup_returns_each_value(spark, values):
    rows = spark.range(len(values), numPartitions=1).select(lookup_array(np.array(values), F.col("id")))
    assert [value for (value,) in rows.collect()] == values
