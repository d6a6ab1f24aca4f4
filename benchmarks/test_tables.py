import functools

import duckdb
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from bayesian_testing.experiments import BinaryDataTest
from numpy.testing import assert_allclose

import tossup as ts

import baselines
from contenders import best, contenders, today, yardstick

pytestmark = pytest.mark.any_build

TEST = "clickability_test_id"
KEYS = ["segment", "variant"]
METRICS = {"bought": ts.Conversion("bought"), "spend": ts.Mean("spend")}


@pytest.fixture(scope="module")
def upworthy(data):
    frame = pd.read_csv(data / "upworthy_exploratory.csv.gz").sort_values(TEST, kind="stable", ignore_index=True)
    return frame.assign(arm=frame.groupby(TEST).cumcount())


# Each of these three analyses every test, and gives each row's chance to be best.


def analyze_tests(frame):
    metric = ts.Conversion("clicks", trials="impressions", prior=(1, 1))
    return ts.analyze(frame, "arm", metric, by=TEST, control=0).table.prob_best


def batch_by_arms(frame):
    clicks, impressions = frame.clicks.to_numpy(), frame.impressions.to_numpy()
    a, b = 1.0 + clicks, 1.0 + impressions - clicks
    _, starts, sizes = np.unique(pd.factorize(frame[TEST])[0], return_index=True, return_counts=True)
    chances = np.empty(len(frame))
    for arms in np.unique(sizes):
        rows = starts[sizes == arms, None] + np.arange(arms)
        chances[rows], *_ = baselines.in_chunks(baselines.compare_by_integration, a[rows], b[rows])
    return chances


def loop_over_tests(frame):
    chances = []
    for _, arms in frame.groupby(TEST):
        test = BinaryDataTest()
        for arm, trials, clicks in zip(arms.arm, arms.impressions, arms.clicks, strict=True):
            test.add_variant_data_agg(str(arm), trials, clicks, 1, 1)
        chances += [row["prob_being_best"] for row in test.evaluate()]
    return chances


@contenders(
    analyze_tests,
    best("batched integration and Cornish-Fisher", batch_by_arms, atol=1e-3),
    today("a loop over bayesian-testing", loop_over_tests, atol=0.02),
)
def test_upworthy(measure, size, contender, upworthy):
    tests = upworthy[TEST].unique()[:: 50 if contender.run is loop_over_tests else size(1, 10)]
    frame = upworthy[upworthy[TEST].isin(tests)]
    chances = measure("Upworthy's 4,873 tests, per test", contender.run, frame, per=len(tests))
    assert_allclose(chances, analyze_tests(frame), rtol=0, atol=contender.atol)


@functools.lru_cache(maxsize=1)
def users(rows, segments=10):
    rng = np.random.default_rng(0)
    bought = rng.random(rows) < 0.2
    return pa.table(
        {
            "variant": pa.array(["control", "treatment"]).take(rng.integers(2, size=rows)),
            "segment": rng.integers(segments, size=rows),
            "bought": bought,
            "spend": bought * rng.exponential(30, rows),
        }
    )


def in_duckdb(table):
    connection = duckdb.connect(config={"threads": 1})
    connection.from_arrow(table).create("users")
    return connection.table("users")


ENGINES = {"pandas": pa.Table.to_pandas, "Polars": pl.from_arrow, "PyArrow": pa.table, "DuckDB": in_duckdb}


def analyze(frame):
    return ts.analyze(frame, "variant", METRICS, by="segment", control="control")


def group_by(frame, keys=KEYS):
    """The sums that the analysis needs, as the frame's own engine finds them."""
    match frame:
        case pd.DataFrame():
            sums = {"n": ("spend", "size"), "k": ("bought", "sum"), "var": ("spend", "var")}
            return frame.groupby(keys, as_index=False).agg(**sums, spend_mean=("spend", "mean"))
        case pl.DataFrame():
            sums = pl.len(), pl.sum("bought"), pl.var("spend")
            return frame.lazy().group_by(keys).agg(*sums, spend_mean=pl.mean("spend")).collect()
        case pa.Table():
            sums = [([], "count_all"), ("bought", "sum"), ("spend", "variance"), ("spend", "mean")]
            return frame.group_by(keys).aggregate(sums)
        case duckdb.DuckDBPyRelation():
            sums = "count(*), count_if(bought), var_samp(spend), avg(spend) AS spend_mean"
            return frame.aggregate(f"{', '.join(keys)}, {sums}").to_arrow_table()


@contenders(analyze, yardstick("its own group-by", group_by))
@pytest.mark.parametrize("engine", ENGINES)
def test_overhead(measure, size, contender, engine):
    frame = ENGINES[engine](users(size(10_000_000, 10_000)))
    result = measure(f"10 million rows, {engine}", contender.run, frame)
    if contender.run is group_by:
        table = nw.from_native(analyze(frame).table).lazy().filter(metric="spend").sort(KEYS).collect()
        assert_allclose(nw.from_native(result).sort(KEYS)["spend_mean"], table["mean"], rtol=1e-9, atol=0)


@functools.lru_cache(maxsize=1)
def events(rows):
    """About five for each user."""
    user = np.random.default_rng(1).integers(rows // 5, size=rows)
    variant = pa.array(["control", "treatment"]).take(user % 2)
    return users(rows).drop_columns(KEYS).append_column("variant", variant).append_column("user", pa.array(user))


def analyze_units(frame):
    return ts.analyze(frame, "variant", METRICS, unit="user", control="control")


def group_by_twice(frame):
    match frame:
        case pd.DataFrame():
            units = frame.groupby(["variant", "user"], as_index=False, sort=False).agg(
                {"bought": "max", "spend": "sum"}
            )
        case pl.DataFrame():
            units = frame.lazy().group_by("variant", "user").agg(pl.max("bought"), pl.sum("spend")).collect()
        case pa.Table():
            units = frame.group_by(["variant", "user"]).aggregate([("bought", "max"), ("spend", "sum")])
            units = units.rename_columns({"bought_max": "bought", "spend_sum": "spend"})
        case duckdb.DuckDBPyRelation():
            units = frame.aggregate("variant, user, max(bought) AS bought, sum(spend) AS spend")
    return group_by(units, ["variant"])


@contenders(analyze_units, yardstick("its own two group-bys", group_by_twice))
@pytest.mark.parametrize("engine", ENGINES)
def test_overhead_with_units(measure, size, contender, engine):
    frame = ENGINES[engine](events(size(10_000_000, 10_000)))
    result = measure(f"10 million events of 2 million users, {engine}", contender.run, frame)
    if contender.run is group_by_twice:
        means = [row["mean"] for row in analyze_units(frame).rows() if row["metric"] == "spend"]
        assert_allclose(nw.from_native(result).sort("variant")["spend_mean"], means, rtol=1e-9, atol=0)


@contenders(lambda: 20_000, yardstick("2,000 groups", lambda: 2000))
def test_many_groups(measure, size, contender):
    groups = contender.run() // size(1, 100)
    result = measure("20,000 groups, per group", analyze, pl.from_arrow(users(100 * groups, groups)), per=groups)
    assert len(result.table) == 2 * len(METRICS) * groups


@contenders(analyze, yardstick("its own group-by", lambda frame: frame.groupby(KEYS)[[*METRICS]].agg(["mean", "var"])))
def test_small_frame(measure, contender):
    measure("10,000 rows, pandas", contender.run, users(10_000).to_pandas())


@functools.lru_cache(maxsize=1)
def dated_events(rows):
    return events(rows).append_column("day", pa.array(np.random.default_rng(2).integers(40, size=rows)))


DAILY = {"`unit`": (METRICS, "user"), "a `Quantile`": (ts.Quantile("spend", 0.9), None)}


@contenders(lambda: "day", yardstick("the same without `time`", lambda: None))
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", DAILY)
def test_forty_days(measure, size, contender, engine, kind):
    frame, (metrics, unit) = ENGINES[engine](dated_events(size(2_000_000, 10_000))), DAILY[kind]

    def by_day(time):
        return ts.analyze(frame, "variant", metrics, unit=unit, time=time, control="control")

    result = measure(f"2 million events over 40 days, with {kind}, {engine}", by_day, contender.run())
    assert_allclose(*([row["mean"] for row in found.rows(latest=True)] for found in (result, by_day(None))), rtol=0.2)


@functools.lru_cache(maxsize=1)
def scorecard(rows):
    """Conversions, counts, revenues and other means, in 6 countries by 3 platforms."""
    rng, metrics = np.random.default_rng(0), {}
    columns = {"variant": rng.choice(["control", "treatment"], rows), "day": rng.integers(28, size=rows)}
    columns["segment"] = rng.choice(18, rows, p=np.outer([0.35, 0.25, 0.15, 0.1, 0.1, 0.05], [0.2, 0.5, 0.3]).ravel())
    for i in range(34):
        kind, values = [
            (ts.Conversion, lambda: rng.random(rows) < rng.uniform(0.02, 0.4)),
            (ts.Count, lambda: rng.poisson(rng.gamma(2, 1, rows))),
            (ts.Mean, lambda: (rng.random(rows) < 0.1) * rng.lognormal(3, 1, rows)),
            (ts.Mean, lambda: rng.normal(100, 20, rows)),
        ][i % 4]
        columns[f"m{i}"], metrics[f"m{i}"] = values(), kind(f"m{i}")
    return pd.DataFrame(columns), metrics


def score(frame, metrics):
    return ts.analyze(frame, "variant", metrics, segments="segment", time="day", control="control")


def moments_by_pandas(frame, metrics):
    return frame.groupby([*KEYS, "day"])[list(metrics)].agg(["size", "mean", "var"])


@contenders(score, yardstick("its own group-by", moments_by_pandas))
def test_scorecard(measure, size, contender):
    measure(
        "400,000 users, 34 metrics, 18 segments and 28 days, pandas", contender.run, *scorecard(size(400_000, 10_000))
    )
