"""Every engine against a plain implementation, on random tables."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import tossup as ts

import plain_analysis
from engines import in_every_engine, in_pandas

METRICS = {
    "bought": ts.Conversion("bought"),
    "each bought": ts.Conversion("bought", per="event", covariate="before"),
    "clicks": ts.Conversion("clicks", "views"),
    "count": ts.Count("clicks"),
    "rate": ts.Count("clicks", "views"),
    "spend": ts.Mean("spend", cap=0.99),
    "each spend": ts.Mean("spend", per="event", missing="zero"),
    "profit": ts.Mean("profit", ["before", "country"]),
    "far": ts.Mean("far", per="event"),
    "ratio": ts.Ratio("spend", "views", cap=0.99),
}
SPLITS = {"phone": {"A": 6, "B": 2, "C": 2}, "pc": {"A": 1, "B": 1, "C": 1}}


def random_events(seed, unit, size=2400):
    """Two experiments, with an uneven split, days that differ, missing values, and some users in two arms."""
    rng = np.random.default_rng(seed)
    people = size // 2 if unit else 100 * size
    is_phone = rng.random(people) < 0.6
    arms = np.where(is_phone, rng.choice(list("ABC"), people, p=[0.6, 0.2, 0.2]), rng.choice(list("ABC"), people))
    keen, user, day = rng.gamma(4, 1 / 4, people), rng.integers(people, size=size), rng.integers(3, size=size)
    level = keen[user] * (1 + day / 2) * (1 + is_phone[user]) * np.where(arms[user] == "B", 1.2, 1)
    views = 1 + rng.poisson(4, size)
    frame = pd.DataFrame(
        {
            "test": np.where(user % 2, "x", None),
            "user": user,
            "arm": np.where(np.arange(size) < 6, "C", arms[user]),
            "day": day + 1,
            "device": np.where(is_phone[user], "phone", "pc"),
            "bought": rng.random(size) < level / 8,
            "views": views,
            "clicks": rng.binomial(views, np.minimum(level / 10, 1)),
            "spend": (rng.random(size) < 0.5)
            * rng.lognormal(np.log(level), 1)
            * rng.choice([1, -0.1], size, p=[0.98, 0.02]),
            "profit": 3 * (keen[user] - 1) + user % 3 - 1 + rng.normal(size=size),
            "far": 1e3 + level + rng.normal(size=size),
            "before": np.where(user % 7, keen[user], np.nan),
            "country": np.array(["fr", "jp", None])[user % 3],
        }
    )
    return frame.assign(spend=frame["spend"].mask(rng.random(size) < 0.03))


_expected = {}


def expected(seed, unit, time, has_strata):
    """Once for all of the engines."""
    if (key := (seed, unit, time, has_strata)) not in _expected:
        frame = random_events(seed, unit).fillna({"test": "none"})
        frame = frame.assign(day=frame["day"] if time else 0, stratum=frame["device"] if has_strata else "pc")
        shares = {name: {arm: n / sum(split.values()) for arm, n in split.items()} for name, split in SPLITS.items()}
        options = {"has_units": unit is not None, "shares": shares}
        parts = [
            plain_analysis.analyze(rows, metric, "A", missing=metric.missing or "drop", **options).assign(
                test=test, metric=name
            )
            for test, rows in frame.groupby("test")
            for name, metric in METRICS.items()
        ]
        _expected[key] = pd.concat(parts).set_index(["test", "day", "metric", "variant"]).sort_index()
    return _expected[key]


@pytest.mark.parametrize(
    ("engine", "seed", "unit", "time", "has_strata"),
    in_every_engine(
        quick=[(0, None, None, False), (1, "user", None, True), (3, "user", "day", False)],
        slow=[(2, None, "day", True)],
    ),
    indirect=["engine"],
)
def test_an_engine_gives_what_the_plain_implementation_does(engine, seed, unit, time, has_strata):
    options = {"segments": "device", "split": SPLITS} if has_strata else {}
    frame = random_events(seed, unit)
    result = ts.analyze(
        engine(frame), "arm", METRICS, control="A", by="test", unit=unit, time=time, missing="drop", **options
    )
    table = in_pandas(result).fillna({"test": "none"})
    table = table[table["overall"]] if has_strata else table
    table = table.assign(day=table.get("day", 0)).set_index(["test", "day", "metric", "variant"]).sort_index()
    want = expected(seed, unit, time, has_strata)
    assert table.index.equals(want.index)
    for name, metric in METRICS.items():
        got, wanted = (rows.xs(name, level="metric") for rows in (table, want))
        if metric.needs.size is None or unit is not None:
            assert got["n"].tolist() == wanted["n"].tolist(), name
        width = (wanted["difference_high"] - wanted["difference_low"]).mean()
        columns = ["mean", "difference_low", "difference_high"]
        assert_allclose(got[columns], wanted[columns], rtol=0, atol=1e-6 * width, err_msg=name)
    mixed = frame.groupby("user")["arm"].nunique() > 1
    assert result.mixed_units == (mixed.sum() if unit else 0)


@pytest.mark.parametrize("per", ["event", "unit"])
def test_each_days_quantile_is_that_of_the_weighted_values_so_far(engine, per):
    frame = plain_analysis.without_mixed_units(random_events(4, "user")).query("arm != 'C'").dropna(subset="spend")
    frame = frame.assign(stratum=0, spend=frame["far"] - 1e3)
    metric = ts.Quantile("spend", 0.8, per=per)
    table = in_pandas(ts.analyze(engine(frame), "arm", metric, unit="user", time="day", control="A"))
    for (day, arm), row in table.set_index(["day", "variant"]).iterrows():
        units = plain_analysis.units_of(frame[frame["day"] <= day], metric, True, "flag")
        block, is_own = units["day" if per == "event" else "cohort"], units["arm"] == arm
        weights = 1 - is_own.groupby(block).transform("mean")
        want = np.quantile(units["x"][is_own], [0.795, 0.805], weights=weights[is_own], method="inverted_cdf")
        assert want[0] <= row["mean"] <= want[1]


def test_rows_keep_their_own_values_in_an_arrow_table_of_many_chunks():
    """Arrow's threads return rows in any order, which a table as small as the others here seldom shows."""
    rng = np.random.default_rng(0)
    user = rng.integers(20_000, size=100_000)
    frame = pd.DataFrame({"user": user, "arm": user % 2, "country": np.array(["fr", "jp", None])[user % 3]})
    frame = frame.assign(day=rng.integers(3, size=len(user)), spend=rng.normal(5 * (user % 3)))
    chunked = pa.Table.from_batches(pa.Table.from_pandas(frame).to_batches(500))
    got, want = (
        in_pandas(ts.analyze(table, "arm", ts.Mean("spend", "country"), control=0, unit="user", time="day"))
        for table in (chunked, frame)
    )
    assert_allclose(got["difference_low"], want["difference_low"], rtol=1e-9)
