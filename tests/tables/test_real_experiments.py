"""Experiments as they are really run: in clusters, on ramps, by strata, with outliers and with bad rows."""

import datetime
import json
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tossup as ts
from tossup.cli import main
from tossup.tables.notes import Code, Note
from tossup.tables.render.texts import _TEXTS, text_of

from engines import SPARK_ZONE, in_pandas

SOLD = ts.Conversion("k", "n")
RAMP = {1: {"A": 9, "B": 1}, 4: {"A": 1, "B": 1}}
STRATA = {"phone": {"A": 9, "B": 1}, "pc": {"A": 1, "B": 9}}


def table_of(*args, **options):
    return in_pandas(ts.analyze(*args, **options))


def test_groups_whose_keys_read_alike_stay_apart(engine):
    rng, keys = np.random.default_rng(0), np.repeat([(1, 11), (1, 12), (11, 1), (11, 2)], 500, axis=0)
    frame = pd.DataFrame(keys, columns=["test", "arm"]).assign(x=rng.normal(np.repeat([100, 500], 1000), 5))
    table = table_of(engine(frame), "arm", ts.Quantile("x", 0.9), by="test").sort_values(["test", "variant"])
    assert_allclose(table["mean"], frame.groupby(["test", "arm"])["x"].quantile(0.9), rtol=0, atol=0.05)


def test_units_in_two_variants_are_left_out_of_every_segment(engine):
    user = np.arange(2000)
    clean = pd.DataFrame({"user": user, "arm": user % 2, "device": user // 2 % 2, "x": user // 4 % 10 == 0})
    both = pd.DataFrame({"user": 2000 + np.arange(800) // 2, "arm": np.arange(800) % 2})
    frame = pd.concat([clean, both.assign(device=both["arm"], x=both["arm"] == 1)], ignore_index=True)
    result = ts.analyze(engine(frame), "arm", ts.Conversion("x"), unit="user", segments="device", control=0)
    parts = in_pandas(result).query("not overall")
    assert parts["n"].tolist() == [500] * 4
    assert_allclose(parts["mean"], 0.1, rtol=0.01)
    assert result.mixed_units == 400


def test_a_unit_with_a_row_of_no_variant_is_not_in_two(engine):
    arms = pd.array([True, None, False, True, False, False, True, True, False], "boolean")
    frame = pd.DataFrame({"user": [1, 1, 2, 2, 3, 4, 5, None, None], "arm": arms, "x": 1})
    result = ts.analyze(engine(frame), "arm", ts.Conversion("x"), unit="user")
    assert [(row["variant"], row["n"]) for row in result.rows()] == [(False, 2), (True, 2)]
    assert result.mixed_units == 1
    assert "no variant or no unit" in str(result)


def test_one_unit_in_each_arm_says_nothing_of_the_variance():
    frame = pd.DataFrame({"store": [1, 1, 2, 2], "arm": list("AABB"), "k": [50, 60, 90, 95], "n": 1000})
    for metric in (SOLD, ts.Count("k", "n"), ts.Mean("k")):
        assert table_of(frame, "arm", metric, unit="store")["note"].str.contains("too few units").all()


def test_a_denominator_of_both_signs_may_be_too_near_zero():
    frame = pd.DataFrame({"arm": np.repeat(list("AB"), 4), "x": np.arange(8), "y": [5, -4, 3, -3, 900, 50, 60, 70]})
    table = table_of(frame, "arm", ts.Ratio("x", "y"))
    assert "too near 0" in table["note"][0]
    assert table["mean"][1] == pytest.approx(22 / 1080)


@pytest.mark.parametrize("metric", [ts.Mean("x"), ts.Ratio("x", "n")])
def test_a_row_for_each_arm_and_day_is_a_paired_test(metric):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 4, (28, 1)) + rng.normal([0, 0.3], 0.5, (28, 2))
    frame = pd.DataFrame({"day": np.arange(28).repeat(2), "arm": list("AB") * 28, "x": x.ravel(), "n": 1})
    last = table_of(frame, "arm", metric, time="day", control="A").iloc[-1]
    low, high = stats.ttest_rel(x[:, 1], x[:, 0]).confidence_interval()
    assert_allclose([last["difference_low"], last["difference_high"]], [low, high], rtol=0, atol=0.005 * (high - low))


def ramped(days=10):
    day, share = np.arange(1, days + 1), np.where(np.arange(days) < 3, 0.1, 0.5)
    n = 20_000 * np.column_stack([1 - share, share])
    k = n * np.linspace(0.08, 0.03, days)[:, np.newaxis] * [1, 1.2]
    return pd.DataFrame(
        {"day": day.repeat(2), "arm": list("AB") * days, "n": n.ravel().round(), "k": k.ravel().round()}
    )


def test_a_ramp_ships_once_it_is_declared(engine):
    frame, options = engine(ramped()), {"time": "day", "control": "A", "cumulative": False}
    undeclared, declared = (ts.analyze(frame, "arm", SOLD, split=split, **options) for split in (None, ts.Ramp(RAMP)))
    assert undeclared.decide().action is None
    assert "split=Ramp(" in str(undeclared)
    assert declared.decide().action == "B"
    table = in_pandas(declared)
    assert_allclose(table["lift"].dropna(), 0.2, rtol=0, atol=0.01)
    assert (table["srm_p_value"] == 1).all()
    assert table["note"].isna().all()


@pytest.mark.parametrize(
    "days", [(1, 4), ("2025-03-01", "2025-03-04"), (datetime.date(2025, 2, 20), pd.Timestamp("2025-03-04"))], ids=str
)
def test_a_ramp_over_dates_takes_dates_or_counts_days(days):
    frame = ramped().assign(day=lambda rows: pd.Timestamp("2025-02-28") + pd.to_timedelta(rows["day"], "D"))
    ramp = ts.Ramp(dict(zip(days, RAMP.values(), strict=True)))
    assert (table_of(frame, "arm", SOLD, time="day", split=ramp)["srm_p_value"] == 1).all()


def test_a_ramp_is_still_checked():
    late = ts.Ramp({1: RAMP[1], 5: RAMP[4]})
    assert ts.analyze(ramped(), "arm", SOLD, time="day", control="A", split=late).decide().action is None
    during = ts.Ramp({1: RAMP[1], 4.5: RAMP[4]})
    frame = ramped()
    frame.loc[6:7, "n"] = [14_000, 6000]
    assert (table_of(frame, "arm", SOLD, time="day", split=during)["srm_p_value"] == 1).all()


def test_an_arm_may_join_a_ramp_late():
    frame = pd.concat([ramped(), ramped().query("arm == 'B' and day > 6").assign(arm="C")])
    ramp = ts.Ramp(RAMP | {7: dict.fromkeys("ABC", 1)})
    last = table_of(frame, "arm", SOLD, time="day", control="A", split=ramp).iloc[-3:]
    assert_allclose(last[["lift", "srm_p_value"]][1:], [[0.2, 1], [0.2, 1]], rtol=0, atol=0.01)


def test_a_quantile_and_a_units_total_follow_a_ramp_too():
    """Early users have had longer to spend, and few of them saw B."""
    rng, first = np.random.default_rng(0), np.arange(1, 9).repeat(3000)
    arm = np.where(rng.random(len(first)) < np.where(first < 4, 0.1, 0.5), "B", "A")
    user = np.arange(len(first)).repeat(9 - first)
    day = first[user] + np.arange(len(user)) - np.searchsorted(user, user)
    frame = pd.DataFrame({"user": user, "arm": arm[user], "day": day, "x": rng.gamma(4, 10 - day)})
    metrics = {"total": ts.Mean("x"), "median": ts.Quantile("x"), "median total": ts.Quantile("x", per="unit")}
    result = ts.analyze(frame, "arm", metrics, unit="user", time="day", control="A", split=ts.Ramp(RAMP))
    rows = result.table.query("day == 8 and variant == 'B'")
    assert (rows["lift"].abs() < 0.03).all()
    assert ((rows["lift_low"] < 0) & (rows["lift_high"] > 0)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": ts.Ramp(RAMP)}, "needs a time column"),
        ({"split": ts.Ramp({2: RAMP[1]}), "time": "day"}, "begin on 1, before the Ramp's first step, on 2"),
        (
            {"split": ts.Ramp({"2025-01-01": RAMP[1]}), "time": "day"},
            "begin on dates, but the time column holds numbers",
        ),
        ({"split": ts.Ramp({1: {"a": 1, "b": 1}}), "time": "day"}, "for each of 'A', 'B'"),
        ({"split": RAMP, "time": "day"}, "pass a Ramp"),
        ({"split": {1: RAMP[1]}, "segments": "day"}, "but not for 2, 3"),
    ],
)
def test_a_split_that_does_not_fit_the_call_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ts.analyze(ramped(), "arm", SOLD, **options)


def stratified(lifts=(0, 0), phones=1):
    n = np.array([18_000 * phones, 2000 * phones, 2000, 18_000])
    k = n * np.array([0.02, 0.02 * (1 + lifts[0]), 0.1, 0.1 * (1 + lifts[1])])
    return pd.DataFrame({"device": ["phone"] * 2 + ["pc"] * 2, "arm": list("ABAB"), "n": n, "k": k})


def test_strata_with_their_own_splits_are_combined(engine):
    result = ts.analyze(engine(stratified()), "arm", SOLD, segments="device", split=STRATA, control="A")
    table = in_pandas(result)
    assert_allclose(table[table["overall"]][["mean", "srm_p_value"]], [[0.06, 1]] * 2, rtol=1e-3)
    assert "mismatch" not in str(result)
    assert "shares for each" in str(ts.analyze(stratified(), "arm", SOLD, segments="device"))


def test_strata_count_by_their_sizes_and_the_decision_can_ship():
    result = ts.analyze(stratified((0.5, -0.05), 9), "arm", SOLD, segments="device", split=STRATA, control="A")
    assert result.table["lift"][1] == pytest.approx((0.9 * 0.03 + 0.1 * 0.095) / (0.9 * 0.02 + 0.1 * 0.1) - 1, abs=0.01)
    assert result.decide().action == "B"


def test_a_split_may_nest_ramps_strata_and_experiments_in_any_order():
    days = pd.concat([stratified().assign(day=1), stratified().assign(day=2, n=10_000, k=[200, 200, 1000, 1000])])
    frame, even = pd.concat([days.assign(test="x"), days.assign(test="y")]), {"A": 1, "B": 1}
    by_day = ts.Ramp({1: STRATA, 2: even})
    for split in (by_day, {"x": by_day, "y": {name: ts.Ramp({1: own, 2: even}) for name, own in STRATA.items()}}):
        table = table_of(frame, "arm", SOLD, by="test", segments="device", time="day", split=split, control="A")
        assert (table["srm_p_value"] == 1).all()
        assert table["lift"].abs().max() < 0.01


def test_a_steady_split_is_seldom_said_to_change():
    rng, (test, day, _) = np.random.default_rng(0), np.indices((500, 14, 100)).reshape(3, -1)
    frame = pl.DataFrame({"test": test, "day": day, "arm": rng.random(len(day)) < 0.5, "x": rng.poisson(14 - day)})
    table = ts.analyze(frame, "arm", ts.Mean("x"), by="test", time="day", control=False).table.filter(
        day=13, variant=True
    )
    notes = table["note"].fill_null("")
    assert notes.str.contains("the split changed").mean() < 0.025
    assert notes.str.contains("its lift").mean() < 0.025


def crossed(rng, tests):
    test, country, platform, arm = np.indices((tests, 6, 3, 2)).reshape(4, -1)
    n = np.round(100_000 * np.array([0.35, 0.25, 0.15, 0.1, 0.1, 0.05])[country] * np.array([0.2, 0.5, 0.3])[platform])
    lift = np.where(platform == 0, -0.175, 0.1)
    columns = {"test": test, "country": country, "platform": np.array(["Android", "iOS", "web"])[platform], "arm": arm}
    return pd.DataFrame(columns | {"n": n, "k": rng.binomial(n.astype(int), 0.05 * (1 + lift * arm))})


def test_crossed_segments_show_a_main_effect():
    frame = crossed(np.random.default_rng(0), 100)
    table = table_of(frame, "arm", SOLD, by="test", segments=["country", "platform"], control=0).query("variant == 1")
    cells = table.query("split_by == 'country, platform'")
    truth = np.where(cells["platform"] == "Android", -0.175, 0.1)
    covers = (cells["lift_low"] < truth) & (truth < cells["lift_high"])
    assert covers[truth < 0].mean() > 0.9
    assert covers[truth > 0].mean() > 0.92
    assert cells["lift"][truth < 0].mean() < -0.13
    apart = table_of(frame, "arm", SOLD, by=["test", "country", "platform"], control=0).query("variant == 1")
    assert np.std(cells["lift"] - truth) < 0.55 * np.std(apart["lift"].to_numpy() - truth)
    assert (table.query("split_by == 'platform' and platform == 'Android'")["lift_high"] < 0).mean() > 0.85


def test_crossed_segments_have_a_row_for_each_value_of_each_column(engine):
    frame = crossed(np.random.default_rng(0), 1)
    result = ts.analyze(engine(frame), "arm", SOLD, segments=["country", "platform"], control=0)
    table = in_pandas(result).query("variant == 1")
    assert table["split_by"].fillna("").value_counts().to_dict() == {
        "country, platform": 18,
        "country": 6,
        "platform": 3,
        "": 1,
    }
    android = table.query("split_by == 'platform' and platform == 'Android'").iloc[0]
    assert (android["n"], pd.isna(android["country"])) == (20_000, True)
    assert ts.compare(result.posterior(where={"platform": "Android"})).lift[1] == pytest.approx(android["lift"])
    assert "Android (all)" in result.to_html()


def test_a_cap_is_of_the_values_that_are_not_zero():
    rng, arm = np.random.default_rng(0), np.arange(400_000) % 2
    x = (rng.random(len(arm)) < 0.012) * rng.lognormal(3, 1, len(arm)) * (1 + arm / 2)
    result = ts.analyze(pd.DataFrame({"arm": arm, "x": x}), "arm", ts.Mean("x", cap=0.99), control=0)
    cap = np.quantile(x[x > 0], 0.99)
    assert_allclose(result.table["mean"], [x[0::2].clip(0, cap).mean(), x[1::2].clip(0, cap).mean()], rtol=1e-4)
    assert result.caps["x"][()][0][1:] == pytest.approx((cap, 0.01, 1 - x.clip(0, cap).sum() / x.sum()), rel=0.02)
    assert f"x at {cap:.0f}, which cuts 1.0" in str(result)
    assert result.to_dict()["caps"][0]["value"] == pytest.approx(cap)


@pytest.mark.parametrize("outlier", [20_000, -20_000])
@pytest.mark.parametrize("kind", [ts.Mean, lambda *args, **options: ts.Ratio(*args, "orders", **options)])
def test_a_cap_limits_an_outlier_of_either_sign(kind, outlier):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"arm": np.arange(4000) % 2, "orders": 1 + rng.poisson(1, 4000)})
    frame["x"] = np.append(outlier, rng.gamma(frame["orders"][1:], 10))
    assert "cap= would limit" in table_of(frame, "arm", kind("x"))["note"][0]
    capped = table_of(frame, "arm", kind("x", cap=0.999), control=0)
    assert capped["note"].isna().all()
    assert capped["mean"][0] == pytest.approx(table_of(frame[1:], "arm", kind("x"))["mean"][0], rel=0.01)


def test_an_impossible_row_is_named_and_can_be_left_out(engine):
    frame = pd.DataFrame({"arm": list("AAABB"), "k": [410, 380, 2, 470, 430], "n": [5200, 5100, 1, 5150, 5180]})
    flagged = table_of(engine(frame), "arm", SOLD)
    assert "with k = 2 and n = 1" in flagged["note"][0]
    assert "set impossible to 'drop'" in flagged["note"][0]
    dropped = table_of(engine(frame), "arm", SOLD, impossible="drop")
    assert_allclose(dropped[["n", "mean_low"]], table_of(frame.drop(2), "arm", SOLD)[["n", "mean_low"]])
    assert "are left out, such as the row" in dropped["note"][0]
    assert "at position 2" in table_of(frame.set_index(frame.index + 7), "arm", SOLD)["note"][0]


def test_each_metric_may_say_what_missing_means():
    frame = pd.DataFrame({"arm": list("AAAABBBB"), "x": [40, None, 50, None, 45, 47, 49, None]})
    metrics = {"revenue": ts.Mean("x", missing="zero"), "order": ts.Mean("x"), "strict": ts.Mean("x", missing="flag")}
    assert_allclose(table_of(frame, "arm", metrics, missing="drop")["mean"], [22.5, 35.25, 45, 47, np.nan, np.nan])
    with pytest.raises(ValueError, match="missing must be one of"):
        ts.Count("x", missing="skip")


def test_a_text_covariate_is_a_set_of_indicators(engine):
    rng, treated = np.random.default_rng(0), np.arange(2000) % 2
    country, plan = rng.choice(np.array(["fr", "jp", "us", None]), 2000), rng.choice(["free", "paid"], 2000)
    y = 5 * (country == "jp") - 3 * pd.isna(country) + 4 * (plan == "paid") + treated + rng.normal(size=2000)
    frame = pd.DataFrame({"arm": treated, "y": y, "country": country, "plan": plan})
    row = table_of(engine(frame), "arm", ts.Mean("y", ["country", "plan"]), control=0).iloc[1]
    design = np.c_[treated, np.ones(2000), pd.get_dummies(country), plan == "paid"].astype(float)
    assert row["difference"] == pytest.approx(np.linalg.lstsq(design, y)[0][0], rel=1e-6)
    assert row["difference_high"] - row["difference"] == pytest.approx(1.96 * np.sqrt(4 / 2000), rel=0.05)


def test_a_text_covariate_of_many_values_keeps_its_commonest():
    rng = np.random.default_rng(0)
    city = np.minimum(rng.zipf(1.5, 20_000), 3000)
    frame = pd.DataFrame(
        {"arm": np.arange(20_000) % 2, "city": city.astype(str), "y": 9 * (city == 3) + rng.normal(size=20_000)}
    )
    row = table_of(frame, "arm", ts.Mean("y", "city"), control=0).iloc[1]
    assert row["difference_high"] - row["difference"] == pytest.approx(1.96 * np.sqrt(4 / 20_000), rel=0.05)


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


@pytest.mark.parametrize("metric", [ts.Mean("x", cap=0.999), ts.Quantile("x"), ts.Conversion("big")])
def test_a_period_has_the_result_of_its_own_days(metric):
    rng, day = np.random.default_rng(0), np.arange(3, 13).repeat(400)
    frame = pd.DataFrame({"day": day, "arm": rng.choice(list("AB"), len(day)), "x": rng.gamma(9, day)})
    frame["big"] = frame["x"] > 70
    periods = pd.DataFrame(ts.analyze(frame, "arm", metric, time="day", control="A").periods(days=7))
    alone = table_of(frame.query("day >= 10"), "arm", metric, time="day", control="A")
    assert periods["day"].tolist() == [3, 3, 10, 10]
    assert_allclose(periods[["n", "mean", "lift_low"]][2:], alone[["n", "mean", "lift_low"]][-2:], rtol=0.02)


NEW_YORK = pd.DatetimeIndex(["2025-03-01 09:00", "2025-03-01 20:00", "2025-03-02 00:30"], tz=SPARK_ZONE)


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


def test_caps_and_quantiles_take_many_groups(engine):
    rng, test = np.random.default_rng(0), np.arange(600).repeat(40)
    frame = pd.DataFrame({"test": test, "arm": np.arange(len(test)) % 2, "x": rng.lognormal(test / 100)})
    table = table_of(engine(frame), "arm", {"capped": ts.Mean("x", cap=0.9), "median": ts.Quantile("x")}, by="test")
    found = table.sort_values(["metric", "test", "variant"])["mean"].to_numpy().reshape(2, -1)
    capped = frame.assign(capped=frame["x"].clip(upper=frame.groupby("test")["x"].transform("quantile", 0.9)))
    assert_allclose(found.T, capped.groupby(["test", "arm"]).agg({"capped": "mean", "x": "median"}), rtol=1e-6)


def test_units_and_quantiles_take_many_days():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"day": np.arange(800).repeat(40), "user": rng.integers(5000, size=32_000), "x": rng.random(32_000)}
    )
    metrics = {"total": ts.Mean("x"), "median": ts.Quantile("x")}
    table = table_of(frame.assign(arm=frame["user"] % 2), "arm", metrics, time="day", unit="user")
    assert_allclose(table["mean"][-4:], [3.2, 3.2, 0.5, 0.5], rtol=0.05)


def test_a_wide_scorecard_prints_no_warning():
    rng = np.random.default_rng(0)
    frame = (
        pd.DataFrame(rng.random((500, 150)))
        .add_prefix("m")
        .assign(arm=np.arange(500) % 2, user=np.arange(500) % 100, day=1)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for options in ({}, {"unit": "user"}, {"unit": "user", "time": "day"}):
            assert len(table_of(frame, "arm", [ts.Mean(f"m{i}", "m0") for i in range(1, 150)], **options)) == 298


def test_every_note_has_its_words():
    assert set(_TEXTS) == set(Code)
    assert text_of(Note(Code.LIFT_FADES, np.arange(1), (0.3, 0.01))).endswith(
        "+30.0% in the first third of them to +1.0% in the last"
    )


def test_a_result_with_a_plan_can_be_pickled():
    result = ts.analyze(ramped(), "arm", SOLD, time="day", control="A", split=ts.Ramp(RAMP))
    twin = pickle.loads(pickle.dumps(result))
    assert (str(twin), str(twin.periods(days=5))) == (str(result), str(result.periods(days=5)))


def test_the_command_takes_ramps_strata_categories_and_bad_rows(tmp_path, capsys):
    def run(frame, options):
        frame.to_csv(tmp_path / "data.csv", index=False)
        assert (
            main(["analyze", str(tmp_path / "data.csv"), *f"--variant arm --control A {options} --json".split()]) == 0
        )
        return json.loads(capsys.readouterr().out)

    counts, bad = "--conversion k --trials n", pd.DataFrame({"day": [9], "arm": "A", "n": 1, "k": 2})
    ramp = f"{counts} --time day --ramp 1 A=9 B=1 --ramp 4 A=1 B=1 --impossible drop --decide k"
    assert run(pd.concat([ramped(), bad]), ramp)["decision"]["action"] == "B"
    assert not run(stratified(), f"{counts} --segments device --stratum phone A=9 B=1 --stratum pc A=1 B=9")["warnings"]
    rows = pd.DataFrame({"arm": list("AB") * 50, "plan": np.repeat(["free", "paid"], 50)})
    rows["x"] = 100 * (rows["plan"] == "paid") + np.random.default_rng(0).normal(size=100)
    assert run(rows, "--mean x --category plan")["rows"][1]["difference_high"] < 1


def daily_totals(rates_on):
    rows = [(day, arm, 10_000, k) for day in range(1, 15) for arm, k in rates_on(day).items()]
    return pd.DataFrame(rows, columns=["day", "arm", "n", "k"])


@pytest.mark.parametrize("control", ["A", "C", None])
def test_a_variant_that_was_stopped_is_ranked_on_the_days_that_it_ran(control):
    frame = daily_totals(lambda day: {"A": 1000, "B": 1300, "C": 1200} if day < 6 else {"A": 1000, "B": 1050})
    frame = frame.loc[frame.index.repeat(10_000)].assign(y=lambda f: f.groupby(level=0).cumcount() < f["k"])
    ramp = ts.Ramp({1: {"A": 1, "B": 1, "C": 1}, 6: {"A": 1, "B": 1}})
    result = ts.analyze(frame, "arm", ts.Conversion("y"), control=control, time="day", split=ramp)
    _, b, c = result.rows(latest=True)
    assert b["prob_best"] > 0.999
    assert "only some of the days" in c["note"]
    if control == "A":
        assert result.decide().action == "B"
        assert "from +30.0% in the first third of them to +5.0% in the last" in b["note"]


@pytest.mark.parametrize(("early", "late", "own"), [(9000, 4000, 8000), (9500, 7000, 9000), (8000, 7000, 8500)])
def test_a_late_variant_keeps_its_lift_and_its_error_at_high_rates(early, late, own):
    frame = daily_totals(lambda day: {"A": early, "B": early} if day < 8 else {"A": late, "B": late, "C": own})
    ramp = ts.Ramp({1: {"A": 1, "B": 1}, 8: {"A": 1, "B": 1, "C": 1}})
    row = ts.analyze(frame, "arm", SOLD, control="A", time="day", cumulative=False, split=ramp).rows(latest=True)[2]
    arms = ts.Beta.from_counts([7 * late, 7 * own], 70_000)
    low, high = ts.lift(arms[1], arms[0]).interval()
    assert row["lift"] == pytest.approx(own / late - 1, rel=0.002)
    assert 0.97 < (row["lift_high"] - row["lift_low"]) / (high - low) < 1.1


def test_a_covariate_with_many_labels_counts_the_error_of_its_slopes():
    rng, (test, row) = np.random.default_rng(0), np.indices((1500, 100)).reshape(2, -1)
    frame = pd.DataFrame({"test": test, "arm": row % 2, "x": rng.normal(10, 1, len(row))})
    frame["label"] = rng.integers(35, size=len(row)).astype(str)
    rows = ts.analyze(frame, "arm", ts.Mean("x", covariate="label"), by="test", control=0).table.query("variant == 1")
    assert 0.035 < ((rows["difference_low"] > 0) | (rows["difference_high"] < 0)).mean() < 0.065


def test_a_day_with_a_dropped_row_is_no_mismatch():
    frame = daily_totals(lambda day: {"A": 1000, "B": 15_000 if day == 3 else 1300})
    result = ts.analyze(frame, "arm", SOLD, control="A", time="day", cumulative=False, impossible="drop")
    assert result.decide().action == "B"
    assert "split changed" not in str(result)


def test_a_ramp_with_a_misspelt_variant_or_a_zone_is_refused():
    frame, ramp = daily_totals(lambda day: {"A": 1, "B": 1}), ts.Ramp({1: {"A": 1, "B": 1}, 4: {"A": 1, "b": 1}})
    with pytest.raises(ValueError, match="'b'"):
        ts.analyze(frame, "arm", SOLD, time="day", cumulative=False, split=ramp)
    for step in ("2026-03-04T02:00:00Z", pd.Timestamp("2026-03-03 18:00", tz="America/Los_Angeles")):
        with pytest.raises(ValueError, match="in a time zone"):
            ts.Ramp({step: {"A": 1, "B": 1}})
    with pytest.raises(ValueError, match="a Ramp's step begins on '01/03/2026'"):
        ts.Ramp({"01/03/2026": {"A": 1, "B": 1}})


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


def test_a_result_with_a_cap_can_be_pickled():
    result = ts.analyze(pd.DataFrame({"arm": [0, 1] * 50, "x": np.arange(100)}), "arm", ts.Mean("x", cap=0.9))
    twin = pickle.loads(pickle.dumps(result))
    assert (twin.caps, str(twin)) == (result.caps, str(result))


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
