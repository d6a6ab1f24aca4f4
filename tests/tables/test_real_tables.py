"""Tables as they really come: events, running totals, ramps, stray labels and missing covariates."""

import json

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import tossup as ts
from tossup.cli import main

NUMBERS = ["n", "mean", "mean_low", "prob_best", "lift_high", "difference_low"]
SOLD = ts.Conversion("k", "n")


def table_of(*args, **options):
    return nw.from_native(ts.analyze(*args, **options).table).lazy().collect().to_pandas()


def test_an_arm_with_no_data_does_not_win():
    frame = pd.DataFrame({"arm": list("AB"), "k": [1000, 0], "n": [100_000, 4]})
    for metric in (SOLD, ts.Count("k", "n")):
        assert table_of(frame, "arm", metric)["prob_best"][1] == pytest.approx(0.36, abs=0.01)


def events(size=6000):
    rng = np.random.default_rng(0)
    user = rng.integers(900, size=size)
    frame = pd.DataFrame({"user": user, "arm": np.array(list("ABC"))[user % 3], "day": rng.integers(3, size=size)})
    frame.loc[:4, "arm"] = "D"
    spend = rng.lognormal(user % 7 / 3, 1)
    return frame.assign(shop=user % 2, bought=spend > 20, spend=spend, before=np.where(user % 5, user % 7, np.nan))


def test_events_are_rolled_up_to_their_units(engine):
    frame = events()
    kept = frame[frame.groupby("user")["arm"].transform("nunique") == 1].assign(one=1)
    metrics = {
        "ever": ts.Conversion("bought"),
        "total": ts.Mean("spend", "before", cap=0.99),
        "each": ts.Mean("spend", per="event"),
        "median": ts.Quantile("spend", per="unit"),
    }
    result = ts.analyze(engine(frame), "arm", metrics, unit="user", by="shop", control="A", variants=list("ABC"))
    users = kept.groupby(["shop", "arm", "user"], as_index=False).agg(
        {"bought": "max", "spend": "sum", "before": "max", "one": "sum"}
    )
    want = table_of(users, "arm", metrics | {"each": ts.Ratio("spend", "one")}, by="shop", control="A")
    assert_allclose(pd.DataFrame(result.rows())[NUMBERS], want[NUMBERS], rtol=1e-7)
    assert result.mixed_units == 5
    assert "ever is per user (whether any event succeeded)" in str(result)
    assert "each is per event" in str(result)


def test_each_day_sees_only_the_events_so_far(engine):
    frame, metrics = events().query("arm != 'D'"), [ts.Conversion("bought"), ts.Quantile("spend", 0.9)]
    table = table_of(engine(frame), "arm", metrics, unit="user", time="day", control="A")
    for day, rows in table.groupby("day"):
        want = table_of(frame[frame["day"] <= day], "arm", metrics, unit="user", time="day", control="A")[-len(rows) :]
        assert_allclose(rows[["n", "mean"]], want[["n", "mean"]], rtol=1e-9)
        assert_allclose(rows["mean_low"], want["mean_low"], rtol=0.01)


@pytest.mark.parametrize("offset", [0, -3, 1e9])
def test_caps_and_quantiles_are_those_of_numpy(engine, offset):
    frame = events().query("arm != 'D'").assign(spend=lambda f: f["spend"] + offset)
    metrics = {"capped": ts.Mean("spend", cap=0.99), "p90": ts.Quantile("spend", 0.9)}
    table = table_of(engine(frame), "arm", metrics, by="shop").set_index(["metric", "shop", "variant"])["mean"]
    caps = frame["spend"].abs().groupby(frame["shop"]).transform("quantile", 0.99)
    capped = frame["spend"].clip(-caps, caps)
    assert_allclose(table["capped"], capped.groupby([frame["shop"], frame["arm"]]).mean(), rtol=0, atol=1e-4)
    assert_allclose(
        table["p90"], frame.groupby(["shop", "arm"])["spend"].quantile(0.9), rtol=0, atol=0.02
    )  # of errors near 1


def test_text_outcomes_and_stray_labels(engine):
    frame = pd.DataFrame({"arm": [*"AAABBB", "test"], "x": ["yes", " No", "TRUE", "n", "0", None, "maybe"]})
    metric = ts.Conversion("x", prior=(1, 1))
    assert_allclose(table_of(engine(frame), "arm", metric, variants=["A", "B"], missing="drop")["mean"], [3 / 5, 1 / 4])
    assert "yes or no" in table_of(engine(frame), "arm", metric)["note"][2]
    with pytest.raises(ValueError, match="'C' is not among the variants"):
        ts.analyze(engine(frame), "arm", metric, variants=["A", "C"])


def test_running_totals_are_never_summed_silently(engine):
    days = np.arange(1, 15).repeat(2)
    frame = pd.DataFrame({"day": days, "arm": list("AB") * 14, "k": np.tile([50, 53], 14) * days, "n": 1000 * days})
    with pytest.raises(ValueError, match="cumulative=True"):
        ts.analyze(engine(frame), "arm", SOLD, time="day")
    table = table_of(engine(frame), "arm", SOLD, time="day", cumulative=True)
    assert table["n"].tolist() == frame["n"].tolist()
    assert table["prob_best"].iloc[-1] == pytest.approx(0.872, abs=1e-3)
    assert table_of(engine(frame), "arm", SOLD, time="day", cumulative=False)["n"].iloc[-1] == 105_000


@pytest.mark.parametrize("metric", [SOLD, ts.Count("k", n="n"), ts.Mean("rate", n="n", variance="spread")])
def test_a_ramp_is_compared_within_days(engine, metric):
    frame = pd.DataFrame({"day": [1, 1, 2, 2], "arm": list("ABAB"), "k": [4500, 550, 200, 1980]})
    frame = frame.assign(n=[90_000, 10_000, 10_000, 90_000], rate=lambda f: f["k"] / f["n"], spread=0.03)
    last = table_of(engine(frame), "arm", metric, time="day", control="A").iloc[-1]
    assert last["lift"] == pytest.approx(0.10, abs=0.002)
    assert last["n"] == 100_000
    assert "the split changed" in last["note"]


def test_arms_that_start_late_or_stop_early_meet_the_control_on_their_own_days():
    base, days = np.array([0.08, 0.06, 0.03, 0.02]), {"A": range(4), "B": range(4), "C": [0, 1], "D": [2, 3]}
    lifts = {"A": 0, "B": 0.05, "C": -0.1, "D": 0.2}
    rows = [(arm, day, 1e6 * base[day] * (1 + lifts[arm]), 1e6) for arm in days for day in days[arm]]
    table = table_of(pd.DataFrame(rows, columns=["arm", "day", "k", "n"]), "arm", SOLD, time="day", control="A")
    assert_allclose(table["lift"][-3:], [0.05, -0.1, 0.2], rtol=0, atol=1e-3)


def test_a_swing_that_all_arms_share_is_not_noise():
    rng, days = np.random.default_rng(0), np.arange(30).repeat(2)
    frame = pd.DataFrame(
        {"day": days, "arm": list("AB") * 30, "n": 5000, "k": rng.binomial(5000, rng.beta(3, 27, 30)[days])}
    )
    by_day, whole = (
        table_of(frame, "arm", SOLD, time="day"),
        table_of(frame.groupby("arm", as_index=False).sum(), "arm", SOLD),
    )
    assert_allclose(by_day["prob_best"][-2:], whole["prob_best"])


def test_a_missing_reading_of_a_running_total_is_not_a_broken_split():
    rows = [(day, arm, 100 * day, 1000 * day) for day in range(1, 5) for arm in "AB" if (day, arm) != (2, "B")]
    table = table_of(pd.DataFrame(rows, columns=["day", "arm", "k", "n"]), "arm", SOLD, time="day", cumulative=True)
    assert table["n"].tolist() == [1000, 1000, 3000, 3000, 4000, 4000]
    assert table["note"].isna().all()


def test_what_sparse_or_partial_data_cannot_say_is_noted():
    frame = pd.DataFrame({"arm": list("AB") * 1000, "user": np.arange(2000) % 500, "x": 5.0 * (np.arange(2000) < 12)})
    assert table_of(frame, "arm", ts.Mean("x", cap=0.99))["mean"].tolist() == pytest.approx([0.03, 0.03])
    median = ts.analyze(frame, "arm", ts.Quantile("x"), control="A")
    assert median.table["lift"].isna().all()
    assert "no lift from 0" in str(median)
    assert "e-50" not in str(median)
    frame.loc[0, "x"] = np.nan
    assert "left out of their units" in table_of(frame, "arm", ts.Mean("x"), unit="user", missing="drop")["note"][0]


def test_rates_are_not_counts():
    with pytest.raises(ValueError, match="fractions under 1"):
        ts.analyze(pd.DataFrame({"arm": list("AB"), "k": [0.04, 0.05], "n": 1000}), "arm", SOLD)
    with pytest.raises(ValueError, match="looks like a rate"):
        ts.Beta.from_counts([0.04, 0.05], 1000)


def test_an_arm_with_no_buyers_gets_an_answer():
    spend = np.r_[np.zeros(950), np.random.default_rng(0).exponential(30, 50)]
    table = table_of(pd.DataFrame({"arm": np.repeat(list("AB"), 500), "x": spend}), "arm", ts.Mean("x"))
    assert table["prob_best"][1] > 0.999


@pytest.mark.parametrize("offset", [0, 1e9])
def test_several_covariates_give_the_least_squares_answer(engine, offset):
    rng, treated = np.random.default_rng(0), np.arange(2000) % 2
    before, new = rng.normal(size=(2000, 2)), rng.random(2000) < 0.4
    y = 50 + before @ [3, -2] + 5 * new * treated + rng.normal(size=2000)
    frame = pd.DataFrame({"arm": treated, "y": y, "a": np.where(new, np.nan, before[:, 0] + offset), "b": before[:, 1]})
    row = table_of(engine(frame), "arm", ts.Mean("y", ["a", "b"]), control=0).iloc[1]
    design = np.c_[treated, np.ones(2000), before[:, 0] * ~new, new, before[:, 1]]
    assert row["difference"] == pytest.approx(np.linalg.lstsq(design, y)[0][0], rel=1e-6)
    assert row["n"] == 1000


def test_a_covariate_that_the_treatment_moved_is_not_used():
    rng, treated = np.random.default_rng(0), np.arange(2000) % 2
    x = rng.normal(100, 20, 2000) + 8 * treated
    frame = pd.DataFrame({"arm": treated, "x": x, "y": x + rng.normal(size=2000)})
    adjusted, plain = (table_of(frame, "arm", ts.Mean("y", c), control=0) for c in ("x", None))
    assert_allclose(adjusted[NUMBERS], plain[NUMBERS])
    assert "'x' differs between the variants" in adjusted["note"][0]


def test_the_sample_ratio_check_looks_across_segments_at_each_day_and_after_dropping():
    segments = pd.DataFrame({"g": np.arange(20).repeat(2), "arm": list("AB") * 20, "n": [5100, 4900] * 20, "k": 50})
    assert "mismatch across groups" in str(ts.analyze(segments, "arm", SOLD, by="g"))
    days = segments.assign(n=[5300, 4700] + [5000] * 38)
    assert table_of(days, "arm", SOLD, time="g")["srm_p_value"].iloc[-1] < 0.001
    assert "mismatch" not in str(ts.analyze(days, "arm", SOLD))
    users = pd.DataFrame({"arm": np.repeat(list("AB"), 1000), "x": np.r_[[np.nan] * 300, np.arange(1700) % 2]})
    assert "mismatch" in str(ts.analyze(users, "arm", ts.Conversion("x"), missing="drop"))


def test_a_split_may_give_an_arm_nothing_and_differ_by_experiment():
    frame = pd.DataFrame({"g": list("xxyy"), "arm": list("abab"), "n": [5050, 4950, 9000, 1000], "k": 5})
    even = {"a": 50, "b": 50, "c": 0}
    table = table_of(frame, "arm", SOLD, by="g", split={"x": even, "y": {"a": 9, "b": 1}})
    assert_allclose(table["srm_p_value"], [0.3173, 0.3173, 1, 1], rtol=0, atol=1e-4)
    assert table["note"].isna().all()
    assert (table_of(frame, "arm", SOLD, split={"a": 1, "b": 0})["srm_p_value"] == 0).all()


def test_ordinary_arrow_tables():
    frame = pl.DataFrame({"arm": list("ABBAAB"), "g": list("xxxxxx"), "x": [2**60 + 1, 1, 2, 3, 4, 5]})
    chunks = pa.chunked_array([pa.array(list(part)).dictionary_encode() for part in ("ABB", "AAB"[::-1])])
    want = table_of(frame, "arm", ts.Mean("x"), by="g")
    assert_allclose(table_of(pa.table(frame), "arm", ts.Mean("x"), by="g")["mean"], want["mean"])
    assert table_of(pa.table({"arm": chunks, "x": range(6)}), "arm", ts.Mean("x"))["mean"].tolist() == [3, 2]


def test_a_null_segment_is_not_an_empty_one(engine):
    x = np.r_[1e9 + np.arange(4), 5e9 + np.arange(4)]
    frame = pd.DataFrame({"g": [None] * 4 + [""] * 4, "arm": list("AB") * 4, "x": x})
    assert_allclose(
        table_of(engine(frame), "arm", ts.Mean("x"), by="g")["mean"], [5e9 + 1, 5e9 + 2, 1e9 + 1, 1e9 + 2], rtol=1e-15
    )


@pytest.mark.parametrize(
    ("times", "sizes"),
    [
        (["2025-01-31T23:30:00Z", "2025-02-01T01:30:00.5+02:00", "2025-01-31 10:00:00+00:00"], [3]),
        (["2025-01-31T23:30:00-05:00", "2025-01-31T01:00-05:00", "2025-02-01"], [2, 3]),
        ([0.25, 0.75, 1.5], [2, 3]),
        (["9.5", "10", "9"], [2, 3]),
    ],
)
def test_times_fall_on_their_days(engine, times, sizes):
    frame = pd.DataFrame({"t": times, "arm": "A", "x": 1})
    assert table_of(engine(frame), "arm", ts.Conversion("x"), time="t")["n"].tolist() == sizes


def test_an_id_as_the_variant_is_refused():
    with pytest.raises(ValueError, match="19,000 variants, over the limit"):
        ts.analyze(
            pd.DataFrame({"id": range(19_000), "day": range(19_000), "x": 1}), "id", ts.Conversion("x"), time="day"
        )


def test_the_command_reaches_all_of_it(tmp_path, capsys):
    events().assign(other=lambda f: f["user"] % 4).to_csv(file := tmp_path / "events.csv", index=False)
    options = "--variant arm --variants A B --control A --unit user --conversion bought --per-event bought --mean spend"
    options += " --cap 0.99 --covariate before --covariate other --quantile spend 0.9 --json"
    assert main(["analyze", str(file), *options.split()]) == 0
    covariates = ["before", "other"]
    metrics = [
        ts.Conversion("bought", per="event", covariate=covariates),
        ts.Mean("spend", covariates, cap=0.99),
        ts.Quantile("spend", 0.9),
    ]
    want = table_of(pd.read_csv(file), "arm", dict(enumerate(metrics)), variants=["A", "B"], control="A", unit="user")
    assert_allclose(pd.DataFrame(json.loads(capsys.readouterr().out)["rows"])[NUMBERS], want[NUMBERS], rtol=1e-7)
    with pytest.raises(SystemExit):
        main(["analyze", str(file), *options.split(), "--cap", "0.9"])
    assert "--cap is given twice" in capsys.readouterr().err
