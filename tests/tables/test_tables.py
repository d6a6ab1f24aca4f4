"""`analyze` on tidy tables: each metric, each option, and the errors for bad calls."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tossup as ts
from tossup.comparison.arms import COLUMNS
from tossup.tables.estimate.batches import DIFFERENCES

from engines import in_pandas

ODD = 'a "b".c*; --'  # a name that is syntax to some engine
METRICS = {
    "bought": ts.Conversion("bought"),
    "visits": ts.Count("visits", minimize=True),
    "spend": ts.Mean(ODD),
    "far": ts.Mean("far"),
    "adjusted": ts.Mean(ODD, covariate="before"),
    "per visit": ts.Ratio(ODD, "visits"),
}


def users(size=3000, seed=0):
    rng = np.random.default_rng(seed)
    before = rng.gamma(2, 10, size)
    frame = pd.DataFrame(
        {
            "arm": rng.choice(["A", "B", "C"], size),
            "country": rng.choice(["fr", "jp"], size),
            "when": pd.Timestamp("2025-01-30") + pd.to_timedelta(rng.uniform(0, 4, size), "D").round("s"),
            "bought": (rng.random(size) < 0.4).astype(np.uint8),
            "visits": rng.poisson(3, size).astype(np.int8),
            "before": before,
            ODD: before + rng.normal(0, 5, size),
        }
    )
    return frame.assign(far=frame[ODD] + 1e9 * (frame["country"] == "jp"))


def test_each_engine_gives_a_table_of_its_own_kind(engine):
    frame = users().query("not (arm == 'B' and country == 'fr')")
    result = ts.analyze(engine(frame), "arm", METRICS, control="C", by="country", time="when")
    assert type(result.table).__module__.partition(".")[0] == type(engine(frame)).__module__.partition(".")[0]
    table = in_pandas(result)
    numbers = ["n", *COLUMNS, *DIFFERENCES]
    assert list(table) == ["country", "when", "metric", "variant", *numbers, "finding", "srm_p_value", "note"]
    assert len(table) == 5 * 4 * len(METRICS)
    assert table["note"].isna().all()
    for (country, day, _), rows in table.groupby(["country", "when", "metric"]):
        so_far = frame[(frame["country"] == country) & (frame["when"] < pd.Timestamp(day) + pd.Timedelta(days=1))]
        sizes = so_far.groupby("arm").size()
        assert rows["n"].tolist() == sizes.tolist()
        assert_allclose(rows["srm_p_value"], stats.chisquare(sizes).pvalue)
    json.dumps(result.to_dict(), allow_nan=False)


def test_conversions_have_the_posterior_of_their_raw_values():
    frame = users()
    table = ts.analyze(frame, "arm", METRICS["bought"], control="C").table
    posterior = ts.Beta.from_samples(frame.groupby("arm")["bought"], "auto")
    want = ts.compare(posterior, control=-1)
    for column in COLUMNS:
        assert_allclose(table[column], getattr(want, column), rtol=1e-8, atol=1e-12)
    gaps = ts.difference(posterior[:-1], posterior[-1]).ppf([[0.5], [0.025], [0.975]])
    assert_allclose(table[list(DIFFERENCES)][:-1], gaps.T, rtol=0, atol=1e-6)


@pytest.mark.parametrize("size", [3, 10, 1000])
def test_means_without_skew_have_the_intervals_of_t_tests(size):
    values = stats.norm.ppf((np.arange(size) + 0.5) / size)
    frame = pd.DataFrame({"arm": np.repeat(["A", "B"], size), "x": np.r_[100 + values, 101 - values]})
    row = ts.analyze(frame, "arm", ts.Mean("x"), control="A").table.iloc[1]
    own, both = stats.ttest_1samp(101 + values, 0), stats.ttest_ind(101 + values, 100 + values)
    assert_allclose(row[["mean_low", "mean_high"]].astype(float), own.confidence_interval())
    assert row["difference_high"] - 1 == pytest.approx(both.confidence_interval().high - 1, rel=0.01)


def test_one_bad_group_does_not_sink_the_rest(engine):
    groups = {
        "fine": ("AABB", [1, 2, 3, 5]),
        "missing": ("AABBB", [1, 2, 3, 5, None]),
        "infinite": ("AABB", [1, 2, 3, np.inf]),
        "one row": ("AAB", [1, 2, 3]),
        "constant": ("AABBB", [2, 2, 0.1, 0.1, 0.1]),
        "no control": ("BBCC", [1, 2, 3, 5]),
        "alone": ("AA", [1, 2]),
        "unlabelled": ([*"AABB", None], [1, 2, 3, 5, 8]),
        None: ("AABB", [1, 2, 3, 5]),
    }
    rows = [(group, *row) for group, columns in groups.items() for row in zip(*columns, strict=True)]
    frame = pd.DataFrame(rows, columns=["group", "arm", "x"])
    result = ts.analyze(engine(frame), "arm", ts.Mean("x"), control="A", by="group")
    table = in_pandas(result).fillna({"group": "no group"}).set_index(["group", "variant"])
    want = ts.prob_best(ts.StudentT(2, [1.5, 4], [0.5, 1]))[1]
    assert_allclose(table.loc[[(g, "B") for g in ("fine", "unlabelled", "no group")], "prob_best"], want)
    for group, cause in [
        ("missing", "missing values in 'x'"),
        ("infinite", "infinite"),
        ("one row", "too few rows"),
        ("constant", "no variance"),
    ]:
        assert cause in table.loc[(group, "B"), "note"]
        assert table.loc[group, "prob_best"].isna().all()
        assert table.loc[(group, "A"), "mean"] == 1.5 or group == "constant"
    assert "control is absent" in table.loc[("no control", "C"), "note"]
    assert table.loc["no control", "lift"].isna().all()
    assert "only variant" in table.loc[("alone", "A"), "note"]
    assert "no variant" in table.loc[("unlabelled", "A"), "note"]
    assert "no variance" in str(result)


@pytest.mark.parametrize("missing", ["drop", "zero"])
def test_missing_values_on_request(engine, missing):
    frame = users(300)
    frame.loc[::7, "before"] = frame.loc[::11, ODD] = np.nan
    metric, clean = ts.Ratio(ODD, "before"), frame.dropna() if missing == "drop" else frame.fillna(0)
    got = in_pandas(ts.analyze(engine(frame), "arm", metric, missing=missing))
    assert_allclose(
        got[["n", "mean_low", "prob_best"]], ts.analyze(clean, "arm", metric).table[["n", "mean_low", "prob_best"]]
    )


def test_a_segment_with_no_name_keeps_its_digits(engine):
    frame = users(600)
    frame["country"] = frame["country"].where(frame["country"] == "fr")
    got, want = (in_pandas(ts.analyze(engine(frame), "arm", ts.Mean(c), by="country")) for c in ("far", ODD))
    assert_allclose(got["prob_best"], want["prob_best"], rtol=0, atol=1e-6)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_days_follow_the_wall_clock_where_midnight_is_skipped(convert):
    when = pd.date_range("2025-09-06", periods=71, freq="h", tz="America/Santiago")
    table = in_pandas(
        ts.analyze(convert(pd.DataFrame({"t": when, "arm": "A", "x": 1})), "arm", ts.Conversion("x"), time="t")
    )
    assert table["n"].tolist() == [24, 47, 71]


def test_an_aggregated_row_of_one_user_needs_no_variance(engine):
    frame = pd.DataFrame({"arm": list("AABB"), "n": [1, 2, 1, 3], "x": [6.0, 1.5, 2, 4], "v": [None, 0.5, None, 1]})
    table = in_pandas(ts.analyze(engine(frame), "arm", ts.Mean("x", n="n", variance="v")))
    assert_allclose(table["mean"], [3, 3.5])
    assert_allclose(table["mean_low"][0], ts.StudentT.from_samples([6, 1, 2]).ppf(0.025))


def test_columns_named_by_integers():
    frame = pd.DataFrame([["x", "A", 1], ["x", "B", 0], ["y", "A", 0], ["y", "B", 1]])
    result = ts.analyze(frame, 1, [ts.Conversion(2)], by=0)
    assert result.table[0].tolist() == list("xxyy")
    assert str(result).split()[:2] == ["0", "Metric"]
    assert "2 separate groups" in result.to_html()


def test_what_the_sample_ratio_check_cannot_see_is_noted():
    frame = pd.DataFrame({"g": list("xxxyy"), "arm": list("ABCAB"), "k": 5, "hours": 100})
    table = ts.analyze(frame, "arm", ts.Count("k", "hours"), by="g", split=dict.fromkeys("ABC", 1)).table
    assert table["srm_p_value"].isna().all()
    assert table["note"].str.contains("column of users").all()
    assert table["note"].str.contains("no rows here").tolist() == [False] * 3 + [True] * 2


def test_nan_that_is_not_null():
    frame = pl.DataFrame({"arm": list("AABBB"), "x": [1.0, 2.0, 3.0, 5.0, np.nan]})
    assert "missing values" in ts.analyze(frame, "arm", ts.Mean("x")).table["note"][1]
    assert ts.analyze(frame, "arm", ts.Mean("x"), missing="drop").table["mean"].to_list() == [1.5, 4]


def test_aggregated_rows_equal_their_users():
    """Counts are also widened by as much as the days vary beyond binomial counts."""
    frame = users().assign(far=lambda frame: 1e9 + frame["before"] % 1)
    daily = (
        frame.assign(when=frame["when"].dt.date)
        .groupby(["arm", "when"], as_index=False)
        .agg(users=("far", "size"), bought=("bought", "sum"), far=("far", "mean"), spread=("far", "var"))
    )
    whole = [ts.Conversion("bought"), ts.Mean("far")]
    parts = [ts.Conversion("bought", trials="users"), ts.Mean("far", n="users", variance="spread")]
    got, want = (ts.analyze(f, "arm", m, time="when").table for f, m in [(daily, parts), (frame, whole)])
    assert "lift" not in got
    assert got["when"][0] == datetime.date(2025, 1, 30)
    assert_allclose(*(table[["n", "srm_p_value"]] for table in (got, want)), rtol=1e-9)
    assert_allclose(got["mean"], want["mean"], rtol=0, atol=1e-3)  # a prior counts for more once widened
    widening = (got["mean_high"] - got["mean_low"]) / (want["mean_high"] - want["mean_low"])
    assert_allclose(widening[got["metric"] == "far"], 1, rtol=2e-3)
    assert widening[got["metric"] == "bought"].min() > 0.999
    assert_allclose(widening[:3], 1)


def test_an_arm_joins_on_its_first_day_and_stays():
    frame = pd.DataFrame({"arm": list("AABAC"), "day": [1, 2, 2, 4, 4], "n": [10, 20, 5, 1, 7], "k": 1})
    table = ts.analyze(frame, "arm", ts.Conversion("k", "n"), time="day").table
    assert table[["day", "variant", "n"]].values.tolist() == [
        [1, "A", 10],
        [2, "A", 30],
        [2, "B", 5],
        [4, "A", 31],
        [4, "B", 5],
        [4, "C", 7],
    ]


def test_a_broken_split_is_flagged():
    frame = pd.DataFrame({"arm": ["<b>A", "B"], "n": [9000, 1000], "k": [90, 12]})
    broken = ts.analyze(frame, "arm", ts.Conversion("k", "n"))
    assert "Sample-ratio mismatch" in str(broken)
    assert "<b>" not in broken._repr_html_()
    intended = ts.analyze(frame, "arm", ts.Conversion("k", "n"), split={"<b>A": 9, "B": 1})
    assert intended.table["srm_p_value"].tolist() == [1, 1]
    assert "mismatch" not in str(intended)


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        (ts.Conversion("visits"), "must be 0 or 1"),
        (ts.Conversion("visits", "bought"), "0 to their trials"),
        (ts.Count(ODD), "cannot be negative"),
    ],
)
def test_impossible_values_are_named(metric, cause):
    table = ts.analyze(users(), "arm", metric).table
    assert table["mean"].isna().all()
    assert table["note"].str.contains(cause).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "Arm"}, "no column 'Arm'; the columns are 'arm', 'country'"),
        ({"control": "a"}, "'a' is not among the variants, which are 'A', 'B', 'C'"),
        ({"split": {"A": 1, "B": 1}}, "a share, of 0 or more, for each of 'A', 'B', 'C'"),
        ({"metrics": ts.Mean("country")}, "'country' holds String"),
        ({"metrics": "bought"}, "metrics must be"),
        ({"time": "country"}, "dates must be written as"),
        ({"by": ["arm"]}, "already has a column"),
        ({"frame": {"arm": []}}, "must be a frame"),
        ({"frame": users().iloc[:0]}, "no rows"),
    ],
)
def test_bad_calls(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ts.analyze(**{"frame": users(50), "variant": "arm", "metrics": ts.Conversion("bought")} | options)
