"""Days: time zones, periods, and lifts that change over time."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tossup as ts

from engines import SPARK_ZONE, in_pandas

SOLD = ts.Conversion("k", "n")
NEW_YORK = pd.DatetimeIndex(["2025-03-01 09:00", "2025-03-01 20:00", "2025-03-02 00:30"], tz=SPARK_ZONE)


def table_of(*args, **options):
    return in_pandas(ts.analyze(*args, **options))


@pytest.mark.parametrize("metric", [ts.Mean("x"), ts.Ratio("x", "n")])
def test_a_row_for_each_arm_and_day_is_a_paired_test(metric):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 4, (28, 1)) + rng.normal([0, 0.3], 0.5, (28, 2))
    frame = pd.DataFrame({"day": np.arange(28).repeat(2), "arm": list("AB") * 28, "x": x.ravel(), "n": 1})
    last = table_of(frame, "arm", metric, time="day", control="A").iloc[-1]
    low, high = stats.ttest_rel(x[:, 1], x[:, 0]).confidence_interval()
    assert_allclose([last["difference_low"], last["difference_high"]], [low, high], rtol=0, atol=0.005 * (high - low))


@pytest.mark.parametrize("unit", [None, "user"])
@pytest.mark.parametrize("metric", [ts.Mean("x"), ts.Mean("x", per="event"), ts.Quantile("x")])
@pytest.mark.parametrize(("lifts", "verb"), [((0.3, 0), "fades"), ((0, 0.3), "grows"), ((0.1, -0.3), "falls")])
def test_a_lift_that_changes_is_reported_as_that(metric, unit, lifts, verb):
    rng, (day, user) = np.random.default_rng(0), np.indices((14, 4000)).reshape(2, -1)
    x = rng.gamma(2, 20 + day) * (1 + np.linspace(*lifts, 14)[day] * (user % 2))
    frame = pd.DataFrame({"day": day, "user": user, "arm": user % 2, "x": x})
    note = table_of(frame, "arm", metric, time="day", unit=unit, control=0)["note"].iloc[-1]
    assert f"its lift {verb}" in note
    thirds = np.linspace(*lifts, 14)[[2, -3]]  # the middles of the first five days and of the last five
    assert [float(word[:-1]) / 100 for word in note.split() if word.endswith("%")] == pytest.approx(thirds, abs=0.05)


def test_a_metric_of_another_kind_is_not_given_the_trend_of_the_mean():
    class Other(ts.Mean):
        has_daily_points = False

    rng, (day, user) = np.random.default_rng(0), np.indices((14, 400)).reshape(2, -1)
    frame = pd.DataFrame({"day": day, "arm": user % 2, "x": rng.normal(50 + day * (user % 2))})
    metrics = {"mean": ts.Mean("x"), "other": Other("x")}
    notes = table_of(frame, "arm", metrics, time="day", control=0).groupby("metric")["note"].last()
    assert ["its lift grows" in str(note) for note in notes] == [True, False]


@pytest.mark.parametrize("metric", [ts.Mean("x", cap=0.999), ts.Quantile("x"), ts.Conversion("big")])
def test_a_period_has_the_result_of_its_own_days(metric):
    rng, day = np.random.default_rng(0), np.arange(3, 13).repeat(400)
    frame = pd.DataFrame({"day": day, "arm": rng.choice(list("AB"), len(day)), "x": rng.gamma(9, day)})
    frame["big"] = frame["x"] > 70
    periods = pd.DataFrame(ts.analyze(frame, "arm", metric, time="day", control="A").periods(days=7))
    alone = table_of(frame.query("day >= 10"), "arm", metric, time="day", control="A")
    assert periods["day"].tolist() == [3, 3, 10, 10]
    assert_allclose(periods[["n", "mean", "lift_low"]][2:], alone[["n", "mean", "lift_low"]][-2:], rtol=0.02)


def test_days_follow_the_zone_of_arrow_timestamps():
    times = pd.Series(NEW_YORK).astype(pd.ArrowDtype(pa.timestamp("us", SPARK_ZONE)))
    assert table_of(pd.DataFrame({"t": times, "arm": "A", "x": 1}), "arm", ts.Conversion("x"), time="t")[
        "n"
    ].tolist() == [2, 3]


@pytest.mark.warehouses
@pytest.mark.parametrize("unit", [None, "user"])
def test_days_follow_the_zone_of_a_spark_session(spark, unit):
    frame = spark.createDataFrame(pa.table({"t": NEW_YORK, "arm": ["A"] * 3, "x": [1] * 3, "user": [1, 2, 3]}))
    table = table_of(frame, "arm", ts.Conversion("x"), time="t", unit=unit)
    assert table[["t", "n"]].values.tolist() == [[datetime.date(2025, 3, 1), 2], [datetime.date(2025, 3, 2), 3]]


@pytest.mark.parametrize("kind", ["text", "timestamps", "dates"])
def test_units_follow_their_days_in_any_kind_of_time(engine, kind):
    times = pd.Series(
        pd.to_datetime(["2025-01-10 01:00", "2025-01-09 23:00", None, "2025-01-10 09:00", "2025-01-11 00:00"])
    )
    times = {
        "text": times.dt.strftime("%Y-%m-%dT%H:%M:%S"),
        "timestamps": times,
        "dates": times.dt.date.where(times.notna(), None),
    }[kind]
    frame = pd.DataFrame({"t": times, "arm": "A", "user": [1, 1, 2, 2, 2], "x": [1, 0, 1, 0, 1]})
    if kind == "dates":
        frame = frame.dropna().astype({"t": "date32[pyarrow]"})
    table = table_of(engine(frame), "arm", ts.Conversion("x", prior=(1, 1)), time="t", unit="user")
    assert_allclose(table[["n", "mean"]], [[1, 1 / 3], [2, 2 / 4], [2, 3 / 4]])
    assert (kind == "dates") != ("no time" in table["note"][0])


def test_units_and_quantiles_take_many_days():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"day": np.arange(800).repeat(40), "user": rng.integers(5000, size=32_000), "x": rng.random(32_000)}
    )
    metrics = {"total": ts.Mean("x"), "median": ts.Quantile("x")}
    table = table_of(frame.assign(arm=frame["user"] % 2), "arm", metrics, time="day", unit="user")
    assert_allclose(table["mean"][-4:], [3.2, 3.2, 0.5, 0.5], rtol=0.05)


@pytest.mark.parametrize("segments", ["device", ["device", "country"]])
@pytest.mark.parametrize("metric", [ts.Mean("x"), ts.Quantile("x")])
def test_periods_are_of_whole_experiments_whatever_their_segments(segments, metric):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(8000, 4)), columns=["test", "arm", "device", "country"])
    frame = frame.assign(day=rng.integers(6, size=len(frame)), x=rng.normal(10, 1, len(frame)))
    whole, split = (
        pd.DataFrame(ts.analyze(frame, "arm", metric, by="test", time="day", control=0, segments=s).periods(days=3))
        for s in ((), segments)
    )
    pd.testing.assert_frame_equal(split, whole, rtol=1e-6)


@pytest.mark.parametrize(
    ("lifts", "least", "most"),
    [
        (np.full(14, 0.2), 0, 0.02),
        (np.maximum(0.6 * 0.5 ** np.arange(14), 0.05), 0.95, 1),
        (np.linspace(0, 0.2, 14), 0.85, 1),
    ],
    ids=["steady", "halving each day", "growing"],
)
def test_how_often_a_trend_is_reported(lifts, least, most):
    rng, (test, day, arm) = np.random.default_rng(0), np.indices((500, 14, 2)).reshape(3, -1)
    frame = pd.DataFrame({"test": test, "day": day, "arm": arm, "n": 10_000})
    frame["k"] = rng.binomial(10_000, 0.1 * (1 + lifts[day] * arm))
    notes = table_of(frame, "arm", SOLD, by="test", time="day", control=0, cumulative=False)["note"]
    assert least <= notes.str.contains("its lift").sum() / 500 <= most
