import functools

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import tossup as ts

from contenders import contenders, yardstick

pytestmark = pytest.mark.any_build

WEEK = np.timedelta64(7, "D").astype("timedelta64[us]")
AS_OF = np.datetime64("2026-03-29", "us")


@functools.lru_cache(maxsize=1)
def tables(users, exposures_each):
    """Users arrive over three weeks. Each has five orders on average, about half of them within a week of that."""
    rng = np.random.default_rng(0)
    first = AS_OF - 4 * WEEK + rng.integers(3 * WEEK.astype(int), size=users).astype(WEEK.dtype)
    names, arms = (
        rng.permutation(10 * users)[:users],
        pa.array(["control", "treatment"]).take(rng.integers(2, size=users)),
    )
    seen = np.append(np.arange(users), rng.integers(users, size=round(users * (exposures_each - 1))))
    later = (np.arange(len(seen)) >= users) * np.timedelta64(1, "h")
    buyer = rng.integers(users, size=5 * users)
    paid = first[buyer] + (rng.uniform(-0.5, 1.5, len(buyer)) * WEEK).astype(WEEK.dtype)
    return (
        pa.table({"user": names[seen], "variant": arms.take(seen), "exposed": first[seen] + later}),
        pa.table({"user": names[buyer], "paid": np.minimum(paid, AS_OF), "amount": rng.lognormal(3, 1, len(buyer))}),
    )


def in_duckdb(*tables):
    connection = duckdb.connect(config={"threads": 1})
    for i, table in enumerate(tables):
        connection.from_arrow(table).create(f"table{i}")
    return [connection.table(f"table{i}") for i in range(len(tables))]


ENGINES = {
    "pandas": lambda *tables: [table.to_pandas() for table in tables],
    "Polars": lambda *tables: [pl.from_arrow(table) for table in tables],
    "DuckDB": in_duckdb,
}

# Each of these gives each variant's revenue per user in the week after the exposure.


def analyze(exposures, orders, has_repeats):
    events = ts.Events(orders, "paid", window=7)
    metrics = {"revenue": ts.Mean("amount", events=events), "bought": ts.Conversion(events=events)}
    result = ts.analyze(exposures, "variant", metrics, control="control", unit="user", time="exposed")
    return [row["mean"] for row in result.rows(latest=True) if row["metric"] == "revenue"]


def by_pandas(exposures, orders, has_repeats):
    if has_repeats:
        exposures = exposures.groupby("user", as_index=False, sort=False).agg({"variant": "first", "exposed": "min"})
    rows = orders.merge(exposures[["user", "exposed"]], on="user")
    rows = rows[(rows["paid"] >= rows["exposed"]) & (rows["paid"] < rows["exposed"] + WEEK)]
    units = exposures.join(rows.groupby("user", sort=False)["amount"].agg(["sum", "size"]), on="user").fillna(0)
    units["bought"] = units["size"] > 0
    return units.groupby("variant")[["sum", "bought"]].agg(["mean", "var"])["sum", "mean"].tolist()


def by_polars(exposures, orders, has_repeats):
    exposures, revenue = exposures.lazy(), pl.col("amount").fill_null(0)
    if has_repeats:
        exposures = exposures.group_by("user").agg(pl.col("variant").first(), pl.col("exposed").min())
    rows = orders.lazy().join(exposures.select("user", "exposed"), on="user")
    rows = rows.filter(pl.col("paid").is_between("exposed", pl.col("exposed") + pl.duration(days=7), "left"))
    units = exposures.join(rows.group_by("user").agg(pl.col("amount").sum(), pl.len()), on="user", how="left")
    arms = units.group_by("variant").agg(mean=revenue.mean(), var=revenue.var(), bought=pl.col("len").count())
    return arms.sort("variant").collect()["mean"].to_list()


def by_duckdb(exposures, orders, has_repeats):
    units = "SELECT user, any_value(variant) variant, min(exposed) exposed FROM table0 GROUP BY user"
    query = f"""
        WITH units AS ({units if has_repeats else "FROM table0"}),
        totals AS (
            SELECT user, sum(amount) amount, count(*) orders FROM table1 JOIN units USING (user)
            WHERE paid >= exposed AND paid < exposed + INTERVAL 7 DAY GROUP BY user)
        SELECT avg(coalesce(amount, 0)), var_samp(coalesce(amount, 0)), count(orders)
        FROM units LEFT JOIN totals USING (user) GROUP BY variant ORDER BY variant"""
    return [row[0] for row in exposures.query("unused", query).fetchall()]


def by_engine(exposures, *more):
    if isinstance(exposures, pd.DataFrame):
        return by_pandas(exposures, *more)
    return (by_polars if isinstance(exposures, pl.DataFrame) else by_duckdb)(exposures, *more)


@pytest.mark.benchmark(min_rounds=3, warmup=False)
@contenders(analyze, yardstick("its own join and group-by", by_engine))
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("exposures_each", [1, 2])
def test_two_million_users(measure, size, contender, engine, exposures_each):
    given = tables(size(2_000_000, 20_000), exposures_each)
    work = f"2 million users, exposed {'once' if exposures_each == 1 else 'twice on average'}, {engine}"
    answer = measure(work, contender.run, *ENGINES[engine](*given), exposures_each > 1)
    assert_allclose(answer, by_polars(*ENGINES["Polars"](*given), True), rtol=2e-3)
