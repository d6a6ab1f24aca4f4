"""Metrics from tables of events, on the cases that a plain join gets wrong."""

import json
import pickle
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import tossup as ts
from tossup.tables.aggregate import joins

START, DAY = pd.Timestamp("2026-03-01"), pd.Timedelta(days=1)
KEYS = {"control": "A", "unit": "user", "time": "at"}


def shop(rng, users=20_000, rates=(0.1, 0.1), delays=(7, 7), share=0.5, days=10, end=10):
    """Users arrive evenly. Some order once or twice, within so many days, at prices that do not differ."""
    is_b, at = rng.random(users) < share, rng.uniform(0, days, users)
    buyers = np.flatnonzero(rng.random(users) < np.where(is_b, rates[1], rates[0]))
    buyers = np.repeat(buyers, rng.integers(1, 3, len(buyers)))
    paid = at[buyers] + rng.uniform(0, np.where(is_b[buyers], delays[1], delays[0]))
    orders = pd.DataFrame({"user": buyers, "paid": START + paid * DAY, "amount": rng.gamma(2, 23, len(buyers))})
    exposures = pd.DataFrame({"user": np.arange(users), "arm": np.where(is_b, "B", "A"), "at": START + at * DAY})
    return exposures, orders[paid < end]


def latest(result):
    return pd.DataFrame(result.rows(latest=True)).set_index(["metric", "variant"])


@pytest.fixture(scope="module")
def tables():
    return shop(np.random.default_rng(0), 3000, end=14)


def test_buying_sooner_is_no_gain_within_a_window():
    exposures, orders = shop(np.random.default_rng(0), 100_000, delays=(7, 2))
    metrics = {days: ts.Conversion(events=ts.Events(orders, "paid", window=days)) for days in (7, None)}
    result = ts.analyze(exposures, "arm", metrics, **KEYS)
    rows = latest(result)
    assert rows.loc[("7", "B"), "lift_low"] < 0 < rows.loc[("7", "B"), "lift_high"]
    assert_allclose(rows.loc["7", "mean"], 0.1, atol=0.006)
    assert rows.loc[("None", "B"), "lift_low"] > 0.1
    assert result.decide("7").action is None
    assert result.waiting["7"] + rows.loc["7", "n"].sum() == 100_000
    assert f"and {result.waiting['7']:,} units are still waiting" in str(result)
    assert f"The data are as of {result.as_of:%Y-%m-%d %H:%M:%S}" in result.to_html()


@pytest.mark.parametrize("missing", ["flag", "zero", "drop"])
def test_a_unit_with_no_events_has_no_revenue_and_no_order_value(missing):
    exposures, orders = shop(np.random.default_rng(1), 200_000, rates=(0.05, 0.0575), end=20)
    events = ts.Events(orders, "paid", window=7)
    metrics = {"revenue": ts.Mean("amount", events=events), "value": ts.Mean("amount", events=events, per="event")}
    result = ts.analyze(exposures, "arm", metrics, missing=missing, as_of="2026-03-20", **KEYS)
    rows = latest(result)
    assert_allclose(rows.loc["value", "mean"], 46, rtol=0.02)
    assert_allclose(rows.loc["revenue", "mean"], [46 * 1.5 * 0.05, 46 * 1.5 * 0.0575], rtol=0.04)
    assert (result.decide("revenue").action, result.decide("value").action) == ("B", None)


def test_a_window_has_its_start_and_not_its_end():
    exposures = pd.DataFrame({"user": [1, 2, 3, 4], "arm": ["A"] * 4, "at": [10, 10, 16, 16.5]})
    times = [9.99, 10, 16.99, 17, 23.99, 24, 30]
    orders = pd.DataFrame({"user": 1, "paid": times, "amount": [1, 2, 4, -8, 16, 32, 64]})
    windows = {"first": 7, "second": (7, 14), "hours": timedelta(hours=1), "all": None}
    metrics = {name: ts.Mean("amount", events=ts.Events(orders, "paid", window=own)) for name, own in windows.items()}
    rows = latest(ts.analyze(exposures.assign(at=[10, 10, 10, 16.5]), "arm", metrics, **KEYS)).xs("A", level=1)
    assert rows["n"].to_dict() == {"first": 4, "second": 3, "hours": 4, "all": 4}
    assert_allclose(rows["mean"] * rows["n"], [2 + 4, -8 + 16, 2, 110])


@pytest.mark.parametrize("window", [3, (1, 2.5), None])
def test_each_days_row_is_what_was_known_at_its_end(tables, window):
    exposures, orders = tables

    def analysed(end, **options):
        events = ts.Events(orders[orders["paid"] < end], "paid", window=window)
        metrics = {"revenue": ts.Mean("amount", events=events), "median": ts.Quantile("amount", events=events)}
        return ts.analyze(exposures[exposures["at"] < end], "arm", metrics, **KEYS, **options)

    table, columns = analysed(START + 20 * DAY).table, ["n", "mean", "lift_low", "lift_high", "srm_p_value"]
    for day in (4, 8, 11):
        then = analysed(START + (day + 1) * DAY, as_of=START + (day + 1) * DAY).table
        got, want = (rows[rows["at"] == START + day * DAY].set_index("metric")[columns] for rows in (table, then))
        assert_allclose(got.loc["revenue"], want.loc["revenue"], rtol=1e-7)
        # How alike a unit's events are is measured about the quantile of all the days.
        assert_allclose(got.loc["median", ["n", "mean"]], want.loc["median", ["n", "mean"]], rtol=1e-7)
        assert_allclose(got.loc["median"], want.loc["median"], rtol=0.05, atol=0.01)


def test_a_window_that_has_passed_for_nobody_leaves_the_other_metrics(tables):
    exposures, orders = tables
    late = ts.Events(orders, "paid", window=(14, 28), lookback=1)
    metrics = {"soon": ts.Count(events=ts.Events(orders, "paid", window=1)), "kept": ts.Conversion(events=late)}
    metrics |= {"spend": ts.Mean("amount", cap=0.9, events=late), "median": ts.Quantile("amount", events=late)}
    result = ts.analyze(exposures.assign(device=exposures["user"] % 2), "arm", metrics, segments="device", **KEYS)
    rows = latest(result)
    assert rows.loc["soon", "mean"].notna().all()
    for name in ("kept", "spend", "median"):
        assert (rows.loc[name, "n"] == 0).all()
        assert rows.loc[name, "note"].str.contains("no unit whose window has passed").all()
    assert result.decide("kept").action is None
    assert "3,000 units are still waiting" in result.to_html()


def test_a_window_with_no_events_in_it(engine, tables):
    exposures, orders = tables
    events = ts.Events(engine(orders), "paid", window=(8, 9))
    metrics = [ts.Count(events=events), ts.Mean("amount", events=events, per="event", cap=0.9)]
    metrics = dict(zip("abc", [*metrics, ts.Quantile("amount", events=events)], strict=True))
    rows = latest(ts.analyze(engine(exposures), "arm", metrics, **KEYS))
    assert (rows.loc["a", "mean"] < 0.002).all()
    assert rows.loc[["b", "c"], "mean"].isna().all()


def test_a_design_counts_its_days_from_the_first_window_that_closes(tables):
    exposures, orders = tables
    metric = ts.Conversion(events=ts.Events(orders, "paid", window=3))
    result = ts.analyze(exposures, "arm", {"bought": metric}, design=ts.Design(300, max_days=5), **KEYS)
    assert result.table.loc[result.table["stop"], "at"].min() == START + (3 + 4) * DAY


def test_a_ramp_is_held_against_the_days_of_the_exposures():
    rng = np.random.default_rng(2)
    (early, early_orders), (late, late_orders) = (shop(rng, share=share, days=3, end=20) for share in (0.1, 0.5))
    exposures = pd.concat([early, late.assign(user=late["user"] + 10**6, at=late["at"] + 3 * DAY)])
    orders = pd.concat([early_orders, late_orders.assign(user=late_orders["user"] + 10**6)])
    metric = ts.Conversion(events=ts.Events(orders, "paid", window=1.5))
    ramp = ts.Ramp({1: {"A": 9, "B": 1}, 4: {"A": 1, "B": 1}})
    assert (ts.analyze(exposures, "arm", metric, split=ramp, **KEYS).table["srm_p_value"] > 0.001).all()


def test_events_with_only_a_date_count_on_the_day_of_the_exposure(tables):
    exposures, orders = tables
    events = ts.Events(orders.assign(paid=orders["paid"].dt.date), "paid")
    rows = latest(ts.analyze(exposures, "arm", {"spend": ts.Mean("amount", events=events)}, **KEYS))
    assert (rows["n"] * rows["mean"]).sum() == pytest.approx(orders["amount"].sum(), rel=0.01)


def test_with_no_times_every_event_counts(engine, tables):
    exposures, orders = tables
    repeated = pd.concat([exposures, exposures[:100]]).assign(test=0)
    events = ts.Events(engine(orders))
    metrics = {"spend": ts.Mean("amount", events=events), "orders": ts.Count(events=events)}
    twice = pd.concat([repeated, repeated.assign(test=1, arm=repeated["arm"].map({"A": "B", "B": "A"}))])
    result = ts.analyze(engine(twice), "arm", metrics, unit="user", by="test")
    totals = exposures.join(orders.groupby("user")["amount"].sum(), on="user")["amount"].fillna(0)
    a, b = totals.groupby(exposures["arm"]).mean()
    assert_allclose([row["mean"] for row in result.rows() if row["metric"] == "spend"], [a, b, b, a])
    assert (result.as_of, result.join.repeated_units, result.join.tables[0].of_unknown_units) == (None, 200, 0)


@pytest.mark.parametrize("moment", [date(2026, 3, 9), "2026-03-09", datetime(2026, 3, 9), np.datetime64("2026-03-09")])
def test_as_of_takes_any_kind_of_time(tables, moment):
    exposures, orders = tables
    metric = ts.Count(events=ts.Events(orders, "paid", window=2))
    result = ts.analyze(exposures, "arm", {"orders": metric}, as_of=moment, **KEYS)
    assert result.waiting["orders"] == exposures["at"].between("2026-03-07", "2026-03-09").sum()
    assert result.table["at"].max() == START + 7 * DAY


def test_a_table_that_ends_before_the_data_seem_to_is_reported():
    exposures, orders = shop(np.random.default_rng(0))
    stray = pd.concat([orders, orders[:1].assign(paid=pd.Timestamp("2099-01-01"))])
    for frame, is_reported in ((orders, False), (stray, True)):
        result = ts.analyze(exposures, "arm", {"n": ts.Count(events=ts.Events(frame, "paid", window=7))}, **KEYS)
        assert any("pass that time as as_of" in text for text in result.to_dict()["warnings"]) == is_reported


@pytest.mark.parametrize("window", [3, None])
def test_nothing_ships_on_a_table_that_seems_to_be_cut_short(window):
    exposures, orders = shop(np.random.default_rng(0), rates=(0.1, 0.2), delays=(3, 3), days=14, end=14)

    def analysed(refunds, **options):
        metrics = {"orders": ts.Count(events=ts.Events(orders, "paid", window=window))}
        metrics["refunds"] = ts.Count(events=ts.Events(refunds, "paid", window=window))
        return ts.analyze(exposures, "arm", metrics, **KEYS, **options)

    stale = orders[orders["paid"] < "2026-03-06"][::10]
    assert (
        "the events of refunds seem to end at 2026-03-05" in analysed(stale).decide("orders", {"refunds": 0.5}).reason
    )
    assert analysed(stale).decide("orders").action == "B"
    assert analysed(stale, as_of="2026-03-06").join.tables[1].silent_after is None
    assert "There are no events of refunds until 2026-03-06" in str(analysed(orders[orders["paid"] > "2026-03-06"]))


@pytest.mark.parametrize("ending", ["design", "final"])
def test_a_test_is_not_over_while_a_guardrail_waits(ending):
    exposures, orders = shop(np.random.default_rng(0), rates=(0.1, 0.2), delays=(1, 1), end=11)
    windows = {"soon": 1, "late": 30}
    metrics = {name: ts.Count(events=ts.Events(orders, "paid", window=days)) for name, days in windows.items()}
    result = ts.analyze(
        exposures, "arm", metrics, design=ts.Design(2000, max_days=7) if ending == "design" else None, **KEYS
    )
    decision = result.decide("soon", {"late": 0.1}, final=ending == "final")
    assert decision.action is None
    assert "20,000 units are still waiting for the window of late" in decision.reason


def test_what_happens_at_a_given_as_of_is_not_yet_known():
    exposures = pd.DataFrame({"user": [1, 2, 3], "arm": "A", "at": [date(2026, 3, day) for day in (1, 1, 3)]})
    orders = exposures.assign(paid=[date(2026, 3, day) for day in (1, 3, 3)], amount=[4, 100, 100])
    metric = ts.Mean("amount", events=ts.Events(orders, "paid"))
    for as_of, mean in (("2026-03-03", 2), (None, 68)):
        assert ts.analyze(exposures, "arm", metric, as_of=as_of, **KEYS).rows(latest=True)[0]["mean"] == mean
    with pytest.raises(ValueError, match="must be whole days"):
        ts.analyze(exposures, "arm", ts.Count(events=ts.Events(orders, "paid", window=0.5)), **KEYS)


def test_categories_may_be_keys_or_variants(tables):
    exposures, orders = tables

    def means(exposures, orders):
        result = ts.analyze(exposures, "arm", ts.Mean("amount", events=ts.Events(orders, "paid")), **KEYS)
        return [row["mean"] for row in result.rows()]

    want = means(exposures, orders)
    assert_allclose(means(exposures.astype({"user": "category"}), orders.astype({"user": object})), want)
    assert_allclose(means(duckdb.from_df(exposures.astype({"arm": "category"})), duckdb.from_df(orders)), want)


def test_a_result_is_plain_json_and_does_not_hold_the_events(tables):
    exposures, orders = (duckdb.from_df(frame) for frame in tables)
    result = ts.analyze(exposures, "arm", {"n": ts.Count(events=ts.Events(orders, "paid", window=2))}, **KEYS)
    assert json.loads(json.dumps(result.to_dict()))["join"]["waiting"] == {"n": 0}
    assert pickle.loads(pickle.dumps(result.metrics["n"])).events.window == 2
    assert len(result.periods(days=5)) == 4


FAULTS = {
    "column 'user' holds Int64 values, but the events' column 'user' holds String": lambda o: o.astype({"user": str}),
    "'at' holds times with no zone, but the events' column 'paid' holds times with a zone": lambda orders: (
        orders.assign(paid=orders["paid"].dt.tz_localize(UTC))
    ),
    "'paid' holds the numbers of days": lambda orders: orders.assign(paid=3),
    "holds text with a zone": lambda orders: orders.assign(paid="2026-03-01T10:00:00Z"),
    "the join matches nothing": lambda orders: orders.assign(user=-orders["user"] - 1),
    "have no rows": lambda orders: orders[:0],
    "have no time in 'paid'": lambda orders: orders.assign(paid=orders["paid"].mask(orders["user"] >= 0)),
    "in the events of 'spend', there is no column 'amount'": lambda orders: orders.drop(columns="amount"),
    "the exposures are in pandas, but the events of 'spend' are in polars": pl.from_pandas,
}


@pytest.mark.parametrize("cause", FAULTS)
def test_tables_that_do_not_fit_are_refused(tables, cause):
    exposures, orders = tables
    metrics = {"spend": ts.Mean("amount", events=ts.Events(FAULTS[cause](orders), "paid", window=7))}
    with pytest.raises((TypeError, ValueError), match=cause):
        ts.analyze(exposures, "arm", metrics, **KEYS)


@pytest.mark.parametrize(
    ("cause", "events", "options"),
    [
        ("name it as unit=", {}, {"unit": None}),
        ("give time= to both", {}, {"time": None}),
        ("needs the events' time column", {"time": None, "window": 7}, {}),
        ("must end after it starts", {"window": (7, 7)}, {}),
        ("from 0 to 36,500 days", {"window": 604_800}, {}),
        ("a number of days or a timedelta", {"lookback": "28d"}, {}),
        ("not after the first exposure", {}, {"as_of": "2026-02-01"}),
        ("holds times with no zone", {}, {"as_of": datetime(2026, 3, 5, tzinfo=UTC)}),
    ],
)
def test_options_that_cannot_be_are_refused(tables, cause, events, options):
    exposures, orders = tables
    with pytest.raises((TypeError, ValueError), match=cause):
        ts.analyze(exposures, "arm", ts.Count(events=ts.Events(orders, **{"time": "paid"} | events)), **KEYS | options)


def test_the_command_gives_what_analyze_does(run, tables):
    exposures, orders = (frame[frame["user"] < 600] for frame in tables)
    exposures = exposures.assign(at=exposures["at"].dt.floor("s").dt.tz_localize("+09:00"))
    orders = orders.assign(paid=orders["paid"].dt.floor("s").dt.tz_localize("+09:00"))
    week, later = ts.Events(orders, "paid", window=7, lookback=0.5), ts.Events(orders, "paid", window=(1, 3))
    metrics = {
        "week": ts.Conversion(events=week),
        "later": ts.Count(events=later),
        "week.amount": ts.Mean("amount", events=week),
        "later.amount": ts.Mean("amount", events=later, per="event"),
    }
    want = ts.analyze(exposures, "arm", metrics, as_of="2026-03-12T15:00Z", **KEYS).to_dict()

    saved = orders.assign(paid=orders["paid"].dt.tz_convert(UTC)).rename(columns={"user": "buyer"})
    saved[:40].assign(buyer=saved["buyer"][:40].map("{}.0".format)).to_csv("one.csv", sep=";", decimal=",", index=False)
    saved[40:].to_parquet("two.parquet")
    files = "one.csv two.parquet time=paid unit=buyer"
    options = f"""--variant arm --control A --unit user --time at --as-of 2026-03-12T15:00Z
        --events week {files} window=7 lookback=12h --events later {files} window=1:3
        --conversion week --count later --mean week.amount --mean later.amount --per-event later.amount""".split()
    got = run(exposures.to_csv(index=False), options=options)
    assert got["join"]["waiting"] == want["join"]["waiting"]
    pd.testing.assert_frame_equal(pd.DataFrame(got["rows"]), pd.DataFrame(want["rows"]))

    naive = exposures.assign(at=exposures["at"].dt.tz_localize(None)).to_csv(index=False)
    assert "'paid' of 'one.csv' have a zone, but those in column 'at' of 'data.csv'" in run(naive, options=options)
    assert "no metric uses --events more" in run(naive, options=[*options, "--events", "more", "one.csv"])
    assert "name one of its columns, as week.COL" in run(naive, options=[*options, "--mean", "week"])


def simulated_shops(rng, users, share, rate, lift, tests=600):
    """Users differ in how often they order and in how much they spend. B orders more often, at the same prices."""
    size = tests * users
    is_b, at, taste = rng.random(size) < share, rng.uniform(0, 7, size), rng.normal(0, 0.7, size)
    weekly = rate * rng.gamma(0.5, 2, size) * (1 + 0.4 * np.sin(at))
    before, after = rng.poisson(4 * weekly), rng.poisson(weekly * (1 + lift * is_b))
    user = np.tile(np.arange(size), 2).repeat(np.append(before, after))
    paid = at[user] + np.where(np.arange(len(user)) < before.sum(), -28, 7) * rng.random(len(user))
    exposures = pl.DataFrame({"test": np.arange(size) // users, "user": np.arange(size), "arm": is_b, "at": at})
    return exposures, pl.DataFrame({"user": user, "paid": paid, "amount": rng.lognormal(3 + taste[user], 0.7)})


@pytest.mark.slow
@pytest.mark.parametrize(("share", "rate", "lift", "least_power"), [(0.5, 0.3, 0.4, 0.5), (0.1, 0.05, 1.5, 0.3)])
def test_each_tail_holds_and_a_lookback_adds_power(share, rate, lift, least_power):
    """``pytest -s -m slow tests/tables/test_event_tables.py -k tail`` prints the table in docs/events.md."""
    found = {}
    for gain in (0, lift):
        exposures, orders = simulated_shops(np.random.default_rng(0), 2000, share, rate, gain)
        metrics = {}
        for suffix, lookback in (("", None), (", with a lookback", 28)):
            events = ts.Events(orders, "paid", window=7, lookback=lookback)
            metrics["Bought" + suffix] = ts.Conversion(events=events)
            metrics["Orders" + suffix] = ts.Count(events=events)
            metrics["Revenue" + suffix] = ts.Mean("amount", events=events)
            metrics["Order value" + suffix] = ts.Mean("amount", events=events, per="event")
        table = ts.analyze(exposures, "arm", metrics, by="test", as_of=14, **KEYS | {"control": False}).table
        for (name,), rows in table.filter("variant", at=13).group_by("metric"):
            found[name, gain] = [(rows["difference_high"] < 0).mean(), (rows["difference_low"] > 0).mean()]
    for name in sorted(metrics):
        (below, above), (_, power) = found[name, 0], found[name, lift]
        print(f"\n| {name} | {below:.1%}, {above:.1%} | {power:.0%} |", end="")
        assert max(below, above) < 0.045
        assert max(found[name, lift]) < 0.045 if name.startswith("Order value") else power > least_power
    assert found["Orders, with a lookback", lift][1] > found["Orders", lift][1]


def test_metrics_on_one_table_and_window_share_a_join(tables, monkeypatch):
    exposures, orders = tables
    calls, join = [], joins.with_their_units
    monkeypatch.setattr(joins, "with_their_units", lambda *given: calls.append(given) or join(*given))
    windows = {"a": 7, "b": timedelta(days=7), "c": (0, 7), "d": 3}
    metrics = {name: ts.Mean("amount", events=ts.Events(orders, "paid", window=own)) for name, own in windows.items()}
    ts.analyze(exposures, "arm", metrics, **KEYS)
    assert len(calls) == 2


def test_only_an_event_that_counts_can_be_impossible(run):
    exposures = "user,arm,at\n" + "".join(f"{user},{'AB'[user % 2]},5\n" for user in range(40))
    command = "--variant arm --unit user --time at --events o o.csv window=2 lookback=3 --count o.items --as-of 9"
    rows = "user,at,items\n" + "".join(f"{user},6,{user % 3}\n" for user in range(40))
    for time, is_flagged in ((4, False), (6, True), (8, False)):
        Path("o.csv").write_text(rows + f"0,{time},-1\n")
        assert (run(exposures, options=command.split())["rows"][-2]["mean"] is None) == is_flagged
        assert ("impossible on line 42 of 'o.csv'" in run.notes) == is_flagged


def test_totals_far_from_zero_keep_their_digits_in_each_segment(tables):
    exposures = tables[0].assign(device=tables[0]["user"] % 2)
    noise = np.random.default_rng(0).normal(size=len(exposures))

    def widths(offset):
        metric = ts.Mean("x", events=ts.Events(exposures.assign(x=offset + noise), "at", window=1))
        rows = latest(ts.analyze(exposures, "arm", metric, segments="device", **KEYS))
        return rows.loc[rows["overall"], "mean_high"] - rows.loc[rows["overall"], "mean_low"]

    assert_allclose(widths(1e9), widths(100), rtol=1e-3)


def test_a_median_of_zero_in_one_variant_sinks_nothing():
    exposures, orders = shop(np.random.default_rng(0), 2000, rates=(0.2, 0.7), end=20)
    exposures = exposures.assign(part=exposures["user"] % 2)
    metrics = {"median": ts.Quantile("amount", per="unit", events=ts.Events(orders, "paid", window=7))}
    assert "2 of 2 groups have a variant" in str(ts.analyze(exposures, "arm", metrics, by="part", **KEYS))
    pooled = latest(ts.analyze(exposures, "arm", metrics, segments="part", lift_prior=ts.LiftPrior(0.1), **KEYS))
    assert pooled.loc[~pooled["overall"], "note"].xs("A", level=1).str.contains("no lift to pool").all()
