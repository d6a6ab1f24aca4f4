"""The same pandas frame in each engine that `analyze` takes. An engine is imported only when a test asks for it."""

import itertools
import os

import pytest

# Dask needs a local cluster, which takes seconds to start and to run each query.
LIGHT = ["pandas", "polars", "lazy polars", "pyarrow", "duckdb", pytest.param("dask", marks=pytest.mark.slow)]
# These need the `warehouses` extra and take minutes, so they run only when asked for, with ``pytest -m warehouses``.
WAREHOUSES = [pytest.param(name, marks=pytest.mark.warehouses) for name in ("spark", "postgres")]
SPARK_ZONE = "America/New_York"

_tables = (f"rows_{os.getpid()}_{i}" for i in itertools.count())


def in_every_engine(quick, slow):
    """Parameters for a test whose first argument is the `engine` fixture, with ``indirect=["engine"]``.

    The `slow` cases are marked so, except in a warehouse, which ``pytest -m slow`` must not need.
    """
    parameters = []
    for engine in [*LIGHT, *WAREHOUSES]:
        name, marks = (engine, []) if isinstance(engine, str) else (engine.values[0], list(engine.marks))
        parameters += [pytest.param(name, *case, marks=marks) for case in quick]
        parameters += [pytest.param(name, *case, marks=marks or pytest.mark.slow) for case in slow]
    return parameters


def in_arrow(frame):
    import pyarrow as pa

    return pa.Table.from_pandas(frame, preserve_index=False)


def converter(name, request):
    """A function that takes a pandas frame to this engine."""
    if name == "pandas":
        return lambda frame: frame
    if name in ("polars", "lazy polars"):
        import polars as pl

        return pl.from_pandas if name == "polars" else lambda frame: pl.from_pandas(frame).lazy()
    if name == "pyarrow":
        import pyarrow as pa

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
    import narwhals.stable.v2 as nw

    return nw.from_native(result.table).lazy().collect().to_pandas()
