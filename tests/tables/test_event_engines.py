"""Every engine's joins of exposures to events, against a plain implementation in pandas, on random tables."""

import functools
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tossup as ts

from engines import SPARK_ZONE, in_every_engine, in_pandas

START, DAY, TICK = pd.Timestamp("2026-03-05"), pd.Timedelta(days=1), pd.Timedelta(microseconds=1)
WINDOWS = {
    "short": {"window": 2, "lookback": 3},
    "late": {"window": (1, timedelta(hours=60))},
    "open": {"lookback": 1},
}
METRICS = {
    "bought": lambda events: ts.Conversion(events=events),
    "orders": lambda events: ts.Count(events=events),
    "revenue": lambda events: ts.Mean("amount", ["age", "country"], events=events, missing="zero"),
    "order value": lambda events: ts.Mean("amount", events=events, per="event", missing="drop"),
    "price": lambda events: ts.Ratio("amount", "items", events=events, missing="zero"),
}
COLUMNS = ["n", "mean", "difference_low", "difference_high"]


@functools.cache
def random_tables(seed, zone=None):
    """With repeats, ties, users in two arms, missing keys, refunds, and events on every edge of the windows."""
    rng, people = np.random.default_rng(seed), 900
    user = np.append(np.arange(people), rng.integers(people, size=200))
    arms = rng.choice(list("ABC"), people)[user]
    exposures = pd.DataFrame(
        {
            "test": np.where(user % 2, "x", None),
            "user": pd.array(user, "Int64"),
            "arm": np.where(np.arange(len(user)) >= len(user) - 20, "C", arms),
            "at": START + pd.to_timedelta(rng.integers(6 * 4, size=len(user)) * 6, "h"),
            "device": rng.choice(["pc", "phone"], len(user)),
            "age": np.where(user % 7, rng.normal(40, 9, people)[user], np.nan),
            "country": np.array(["fr", "jp", None])[user % 3],
            "stayed": rng.integers(2, size=len(user)),
        }
    )
    buyer = rng.choice(people + 50, 6000, p=rng.dirichlet(np.ones(people + 50)))
    first = exposures.groupby("user")["at"].min().reindex(buyer).fillna(START).to_numpy()
    lags = pd.to_timedelta(rng.integers(-8, 9, len(buyer)) * 12, "h") + TICK * rng.integers(-1, 2, len(buyer))
    orders = pd.DataFrame(
        {
            "buyer": pd.array(buyer, "Int32"),
            "paid": first + lags,
            "amount": rng.lognormal(3, 1, len(buyer)) * rng.choice([1, -0.5, np.nan], len(buyer), p=[0.94, 0.03, 0.03]),
            "items": 1 + rng.poisson(1, len(buyer)),
        }
    )
    orders = orders[orders["paid"] < START + 6.6 * DAY]
    for frame, names in ((exposures, ["user", "arm", "at"]), (orders, ["buyer", "paid"])):
        for name in names:
            frame.loc[rng.random(len(frame)) < 0.01, name] = None
    exposures["at"], orders["paid"] = exposures["at"].dt.as_unit("us"), orders["paid"].dt.as_unit("us")
    if zone is not None:  # whose clocks go forward on 8 March
        exposures["at"] = exposures["at"].dt.tz_localize("Etc/GMT+5").dt.tz_convert(zone)
        orders["paid"] = orders["paid"].dt.tz_localize("Etc/GMT+5").dt.tz_convert("Asia/Tokyo")
    return exposures, orders


def plain_units(exposures):
    rows = exposures.dropna(subset=["user", "arm", "at"])
    rows = rows[rows.groupby("user")["arm"].transform("nunique") == 1]
    rows = rows[rows["at"] == rows.groupby("user")["at"].transform("min")]
    return rows.groupby("user", as_index=False).min()


def plain_table(units, orders, span, known_at, as_of):
    """A row for each unit that counts, with its totals."""
    start, end, lookback = (TICK * time if time < np.inf else None for time in span)
    units = units[units["at"] < known_at] if end is None else units[units["at"] + end <= min(known_at, as_of)]
    rows = units.merge(orders.dropna(subset="buyer"), left_on="user", right_on="buyer")
    lag = rows["paid"] - rows["at"]
    is_within = (lag >= start) & (rows["paid"] < known_at if end is None else lag < end)
    for suffix, is_counted in (("", is_within), (" before", (lag >= -lookback) & (lag < pd.Timedelta(0)))):
        totals = (
            rows[is_counted]
            .groupby("user")
            .agg(orders=("items", "size"), amount=("amount", "sum"), items=("items", "sum"), priced=("amount", "count"))
        )
        totals = totals.reindex(units["user"], fill_value=0).assign(bought=lambda totals: 1 * (totals["orders"] > 0))
        units = units.assign(**{name + suffix: column.to_numpy(float) for name, column in totals.items()})
    return units.assign(day=units["at"].dt.tz_localize(None).dt.normalize())


def plain_results(table, has_lookback, **options):
    def before(*names):
        return [f"{name} before" for name in names if has_lookback]

    metrics = {
        "bought": ts.Conversion("bought", covariate=before("bought")),
        "revenue": ts.Mean("amount", ["age", "country", *before("amount")]),
        "order value": ts.Ratio("amount", "priced", covariate=before("amount", "orders")),
        "price": ts.Ratio("amount", "items", covariate=before("amount", "items")),
    }
    if not has_lookback:
        metrics["orders"] = ts.Count("orders")
    return pd.DataFrame(
        ts.analyze(table, "arm", metrics, control="A", unit="user", time="day", **options).rows(latest=True)
    )


@functools.cache
def expected(seed, zone, has_groups):
    exposures, orders = random_tables(seed, zone)
    units, as_of, parts = plain_units(exposures), max(exposures["at"].max(), orders["paid"].max()), []
    options = {"by": "test", "segments": "device"} if has_groups else {}
    for day in (START + 3 * DAY, START + 5 * DAY, START + 6 * DAY):
        for name, window in WINDOWS.items():
            span = ts.Events(orders, "paid", **window).span
            table = plain_table(units, orders, span, (day + DAY).tz_localize(zone), as_of)
            results = plain_results(table, "lookback" in window, **options)
            parts.append(results.assign(day=day, metric=results["metric"] + f", {name}"))
    return pd.concat(parts)


@pytest.mark.parametrize(
    ("engine", "seed", "zone", "has_groups"),
    in_every_engine(quick=[(0, None, False)], slow=[(1, SPARK_ZONE, True)]),
    indirect=["engine"],
)
def test_an_engine_joins_as_the_plain_implementation_does(engine, request, seed, zone, has_groups):
    if zone is not None and request.node.callspec.params["engine"] in ("duckdb", "postgres"):
        zone = "UTC"  # the session's
    exposures, orders = random_tables(seed, zone)
    native, metrics = engine(orders), {"stayed": ts.Conversion("stayed")}
    for window_name, window in WINDOWS.items():
        events = ts.Events(native, "paid", unit="buyer", **window)
        metrics |= {f"{name}, {window_name}": metric(events) for name, metric in METRICS.items()}
    options = {"by": "test", "segments": "device"} if has_groups else {}
    result = ts.analyze(engine(exposures), "arm", metrics, control="A", unit="user", time="at", **options)

    keys = [*options.values(), "day", "metric", "variant"]
    table = in_pandas(result).assign(day=lambda table: pd.to_datetime(table["at"]))
    got, want = (
        rows.fillna(dict.fromkeys(options.values(), "")).set_index(keys)
        for rows in (table, expected(seed, zone, has_groups))
    )
    assert_allclose(got.loc[want.index, COLUMNS], want[COLUMNS], rtol=1e-6, atol=1e-7)

    units, placed = plain_units(exposures), exposures.dropna(subset=["user", "arm", "at"]).groupby("user")
    stayed = table[(table["metric"] == "stayed") & (table["day"] == table["day"].max()) & table.get("overall", True)]
    assert stayed["n"].sum() == len(units)
    assert (stayed["n"] * stayed["mean"]).sum() == pytest.approx(units["stayed"].sum(), rel=0.01)
    assert result.as_of == orders["paid"].max()
    assert result.waiting["orders, short"] == (units["at"] + 2 * DAY > result.as_of).sum()
    assert result.mixed_units == (placed["arm"].nunique() > 1).sum()
    assert result.join.repeated_units == ((placed["arm"].nunique() == 1) & (placed.size() > 1)).sum()
    assert result.join.incomplete_exposures == len(exposures) - placed.size().sum()
    (counts,) = result.join.tables
    unknown = ~orders["buyer"].isin(exposures["user"].dropna())
    assert counts[1:4] == (len(orders), unknown.sum(), orders["paid"].isna().sum())


def test_caps_and_quantiles_are_of_the_events_that_count(engine):
    exposures, orders = random_tables(3)
    exposures, orders = exposures.assign(at=exposures["at"].dt.normalize()), orders.dropna()
    events = ts.Events(engine(orders), "paid", unit="buyer", window=3)
    metrics = {
        "each": ts.Quantile("amount", 0.7),
        "total": ts.Quantile("amount", 0.7, per="unit"),
        "capped": ts.Mean("amount", cap=0.9),
        "each capped": ts.Mean("amount", cap=0.9, per="event"),
    }
    joined = {name: replace(metric, events=events) for name, metric in metrics.items()}
    result = ts.analyze(engine(exposures), "arm", joined, control="A", unit="user", time="at")
    got = pd.DataFrame(result.rows(latest=True)).groupby("metric")["mean"]

    units = plain_units(exposures).pipe(lambda units: units[units["at"] + 3 * DAY <= result.as_of])
    rows = units.merge(orders, left_on="user", right_on="buyer")
    rows = rows[rows["paid"].between(rows["at"], rows["at"] + 3 * DAY, "left")]
    totals = units.assign(amount=rows.groupby("user")["amount"].sum().reindex(units["user"], fill_value=0).to_numpy())
    for name, metric in metrics.items():
        table = rows if name.startswith("each") else totals
        want = ts.analyze(table, "arm", metric, control="A", unit="user", time="at").rows(latest=True)
        assert_allclose(got.get_group(name), [row["mean"] for row in want], rtol=1e-6, err_msg=name)


FORMS = {
    "text": lambda times: times.dt.strftime("%Y-%m-%d %H:%M:%S.%f"),
    "numbers": lambda times: (times - START) / DAY,
    "dates": lambda times: times.dt.date,
}


@pytest.mark.parametrize("form", FORMS)
def test_times_may_be_text_numbers_or_dates_and_keys_text(engine, form):
    exposures, orders = (
        frame.dropna(subset=keys) for frame, keys in zip(random_tables(4), ("at", "paid"), strict=True)
    )
    if form == "dates":
        exposures, orders = (
            exposures.assign(at=exposures["at"].dt.floor("D")),
            orders.assign(paid=orders["paid"].dt.floor("D")),
        )

    def results(exposures, orders):
        metric = ts.Count(events=ts.Events(orders, "paid", unit="buyer", window=2))
        return pd.DataFrame(ts.analyze(exposures, "arm", metric, control="A", unit="user", time="at").rows())[COLUMNS]

    changed = (
        exposures.assign(at=FORMS[form](exposures["at"]), user=exposures["user"].astype("string")),
        orders.assign(paid=FORMS[form](orders["paid"]), buyer=orders["buyer"].astype("string").astype("category")),
    )
    assert_allclose(results(*map(engine, changed)), results(exposures, orders), rtol=1e-9)
