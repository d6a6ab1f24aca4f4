"""The same pandas frame in each engine that `analyze` takes."""

import itertools
import os

import narwhals.stable.v2 as nw
import pytest

LIGHT = ["pandas", "polars", "lazy polars", "pyarrow", "duckdb", "dask"]
# These need the `warehouses` extra and take minutes, so they run only when asked for, with ``pytest -m warehouses``.
WAREHOUSES = [pytest.param(name, marks=pytest.mark.warehouses) for name in ("spark", "postgres")]
SPARK_ZONE = "America/New_York"

_tables = (f"rows_{os.getpid()}_{i}" for i in itertools.count())


def converter(name, request):
    import pyarrow as pa

    def in_arrow(frame):
        return pa.Table.from_pandas(frame, preserve_index=False)

    if name == "pandas":
        return lambda frame: frame
    if name in ("polars", "lazy polars"):
        import polars as pl

        return pl.from_pandas if name == "polars" else lambda frame: pl.from_pandas(frame).lazy()
    if name == "pyarrow":
        return pa.Table.from_pandas
    if name == "duckdb":
        import duckdb

        connection = duckdb.connect()
        return lambda frame: connection.from_arrow(in_arrow(frame))
    if name == "dask":
        import dask.dataframe as dd

        request.getfixturevalue("cluster")
        return lambda frame: dd.from_pandas(frame, npartitions=3)
    if name == "spark":
        session = request.getfixturevalue("spark")
        from pyspark.sql.pandas.types import from_arrow_schema

        def in_spark(table):
            """Left to itself, Spark would give a time with no zone the session's."""
            return session.createDataFrame(table, from_arrow_schema(table.schema, prefer_timestamp_ntz=True))

        return lambda frame: in_spark(in_arrow(signed(frame)))
    server = request.getfixturevalue("postgres")
    return lambda frame: server.create_table(next(_tables), in_arrow(signed(frame)), temp=True)


def signed(frame):
    """Neither warehouse has unsigned integers."""
    return frame.astype({name: "int64" for name, dtype in frame.dtypes.items() if dtype.kind == "u"})


def in_pandas(result):
    return nw.from_native(result.table).lazy().collect().to_pandas()
