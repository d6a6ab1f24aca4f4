"""Splits that are not even: ramps, strata, and variants that start late or stop early."""

import datetime
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import tossup as ts
from tossup.cli import main

from engines import in_pandas

SOLD = ts.Conversion("k", "n")
RAMP = {1: {"A": 9, "B": 1}, 4: {"A": 1, "B": 1}}
STRATA = {"phone": {"A": 9, "B": 1}, "pc": {"A": 1, "B": 9}}


def table_of(*args, **options):
    return in_pandas(ts.analyze(*args, **options))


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
