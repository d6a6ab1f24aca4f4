import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from bayesian_testing.experiments import BinaryDataTest

import tossup as ts

METRICS = {"bought": ts.Conversion("bought"), "spend": ts.Mean("spend")}


def users(rows, segments=10):
    rng = np.random.default_rng(0)
    bought = rng.random(rows) < 0.2
    variant = pa.array(["control", "treatment"]).take(rng.integers(2, size=rows))
    return pa.table(
        {
            "variant": variant,
            "segment": rng.integers(segments, size=rows),
            "bought": bought,
            "spend": bought * rng.exponential(30, rows),
        }
    )


def test_upworthy(bench, data):
    frame = pd.read_csv(data / "upworthy_exploratory.csv.gz")
    frame["arm"] = frame.groupby("clickability_test_id").cumcount()
    tests = list(frame.groupby("clickability_test_id"))
    some = tests[:: bench.size(20, 1000)]

    def loop():
        for _, arms in some:
            test = BinaryDataTest()
            for arm, trials, clicks in zip(arms.arm, arms.impressions, arms.clicks, strict=True):
                test.add_variant_data_agg(str(arm), trials, clicks, 1, 1)
            test.evaluate()

    bench.race(
        "All of Upworthy, per test",
        lambda: ts.analyze(
            frame, "arm", ts.Conversion("clicks", trials="impressions"), by="clickability_test_id", control=0
        ),
        {"a loop over bayesian-testing": (loop, 100)},
        per=(len(tests), len(some)),
        rounds=3,
    )


def in_duckdb(table):
    connection = duckdb.connect(config={"threads": 1})
    connection.from_arrow(table).create("users")
    return connection.table("users")


KEYS = ["segment", "variant"]
ENGINES = {
    "pandas": (
        pa.Table.to_pandas,
        lambda f: f.groupby(KEYS).agg(
            n=("spend", "size"), k=("bought", "sum"), mean=("spend", "mean"), var=("spend", "var")
        ),
    ),
    "Polars": (
        pl.from_arrow,
        lambda f: (
            f.lazy()
            .group_by(KEYS)
            .agg(pl.len(), pl.sum("bought"), pl.mean("spend"), pl.var("spend").alias("var"))
            .collect()
        ),
    ),
    "PyArrow": (
        lambda table: table,
        lambda f: f.group_by(KEYS).aggregate(
            [([], "count_all"), ("bought", "sum"), ("spend", "mean"), ("spend", "variance")]
        ),
    ),
    "DuckDB": (
        in_duckdb,
        lambda f: f.aggregate("segment, variant, count(*), count_if(bought), avg(spend), var_samp(spend)").fetchall(),
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
def test_overhead(bench, engine):
    convert, group_by = ENGINES[engine]
    frame = convert(users(bench.size(10_000_000, 10_000)))
    assert len(group_by(frame)) == 20
    ours, theirs = bench.medians(
        lambda: ts.analyze(frame, "variant", METRICS, by="segment", control="control"), lambda: group_by(frame)
    )
    bench.note(
        [f"10 million rows, {engine}", bench.duration(ours), "its own group-by", bench.duration(theirs)],
        ours / theirs,
        2,
    )


def test_groups(bench):
    groups = bench.size(2000, 10)
    few, many = (pl.from_arrow(users(100 * n, n)) for n in (groups, 10 * groups))
    times = bench.medians(
        *(lambda f=f: ts.analyze(f, "variant", METRICS, by="segment", control="control") for f in (many, few))
    )
    bench.note(
        ["20,000 groups", bench.duration(times[0]), "2,000 groups", bench.duration(times[1])], times[0] / times[1], None
    )
