"""The pooling of an experiment's segments."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tossup as ts

RATE = ts.Conversion("x", trials="n")


def counts(rng, lifts, size=5000):
    """An aggregated row for each experiment, segment and arm. `lifts` has axes (experiment, segment)."""
    n = np.round(size * rng.lognormal(0, 0.7, (*lifts.shape, 1))).astype(int).repeat(2, axis=2)
    rates = 0.05 * rng.lognormal(0, 0.4, (*lifts.shape, 1)) * np.stack([1 + 0 * lifts, 1 + lifts], axis=-1)
    columns = [*np.indices(n.shape), n, rng.binomial(n, rates)]
    return pd.DataFrame(dict(zip(["test", "part", "arm", "n", "x"], map(np.ravel, columns), strict=True)))


def treated(frame, **options):
    table = ts.analyze(frame, "arm", RATE, by="test", segments="part", control=0, **options).table
    return (table[(table["variant"] == 1) & (table["overall"] == whole)] for whole in (True, False))


def test_equal_arms_in_hillstroms_segments_seldom_show_a_winner(data):
    customers, rng = pd.read_csv(data / "hillstrom.csv.gz"), np.random.default_rng(0)
    cells = customers.groupby(["history_segment", "channel"])["visit"].agg(["sum", "size"]).to_numpy().T
    x, others = (rng.binomial(total, 0.5, (300, 19)) for total in (cells[0], cells[1] - cells[0]))
    x, n = np.stack([x, cells[0] - x], -1), np.stack([x + others, cells[1] - x - others], -1)
    columns = map(np.ravel, [*np.indices(x.shape), n, x])
    frame = pd.DataFrame(dict(zip(["test", "part", "arm", "n", "x"], columns, strict=True)))
    apart, pooled = (
        (ts.analyze(frame, "arm", RATE, **keys).table.groupby("test")["prob_best"].max() > 0.95).mean()
        for keys in ({"by": ["test", "part"]}, {"by": "test", "segments": "part"})
    )
    assert apart > 0.8
    assert 0.08 < pooled < 0.2


def test_a_segment_that_really_differs_is_found():
    lifts = np.zeros((60, 19))
    lifts[:, 0] = 0.6
    _, parts = treated(counts(np.random.default_rng(0), lifts))
    found = (parts["prob_beats_control"] > 0.95).to_numpy().reshape(lifts.shape)
    assert found[:, 0].mean() > 0.8
    assert found[:, 1:].mean() < 0.06


@pytest.mark.parametrize(("spread", "size", "most_error"), [(0.03, 5000, 0.5), (0.1, 5000, 0.8), (0.1, 500_000, 1.02)])
def test_pooled_lifts_are_nearer_the_truth_and_their_intervals_cover(spread, size, most_error):
    rng = np.random.default_rng(0)
    lifts = rng.normal(0.1, spread, (80, 10))
    frame = counts(rng, lifts, size)
    (_, parts), truth = treated(frame), lifts.ravel()
    apart = ts.analyze(frame, "arm", RATE, by=["test", "part"], control=0).table.query("variant == 1")
    assert ((parts["lift_low"] < truth) & (truth < parts["lift_high"])).mean() > 0.91
    assert np.std(parts["lift"] - truth) < most_error * np.std(apart["lift"] - truth)


@pytest.mark.parametrize("level", [[0] * 8, [1e6] * 8, [3, 0, -5, 5, 10, 0, 3, -1]], ids=["0", "far", "both sides"])
def test_means_are_pooled_wherever_their_origin_is(level):
    rng = np.random.default_rng(0)
    test, part, arm = np.indices((40, 8, 2)).reshape(3, -1)
    mean = np.array(level)[part] + rng.normal(arm * (0.1 + (part == 0)), 0.1)
    frame = pd.DataFrame({"test": test, "part": part, "arm": arm, "mean": mean, "n": 100, "v": 1.0})
    table = ts.analyze(frame, "arm", ts.Mean("mean", n="n", variance="v"), by="test", segments="part", control=0).table
    parts = table.query("variant == 1 and not overall")
    truth = 0.1 + (parts["part"] == 0)
    assert ((parts["difference_low"] < truth) & (truth < parts["difference_high"])).mean() > 0.92
    assert parts.query("part == 0")["difference"].mean() > 0.95
    assert np.std(parts["difference"] - truth) < 0.9 * np.sqrt(0.02)


def test_segments_different_rates_are_not_noise_in_the_overall_row():
    frame = counts(np.random.default_rng(0), np.full((1, 6), 0.1))
    daily = pd.concat([frame.assign(day=day) for day in range(3)]).query("day > 0 or part > 1")
    whole, _ = treated(daily, time="day", cumulative=False)
    totals = daily.groupby("arm")[["x", "n"]].sum()
    expected = ts.compare(ts.Beta.from_counts(totals["x"], totals["n"], "auto"))
    assert whole["lift_low"].iloc[-1] == pytest.approx(expected.lift_low[1])


@pytest.fixture(scope="module")
def users():
    rng = np.random.default_rng(0)
    arm, size = rng.integers(3, size=6000), rng.choice([1, 2, 3], 6000, p=[0.6, 0.39, 0.01])
    bought = rng.random(6000) < 0.1 * size * (1 + 0.2 * arm)
    spend = bought * rng.exponential(20, 6000)
    return pd.DataFrame({"arm": arm, "size": size, "day": rng.integers(3, size=6000), "bought": bought, "spend": spend})


METRICS = {"b": ts.Conversion("bought"), "s": ts.Mean("spend"), "c": ts.Count("bought"), "r": ts.Ratio("spend", "size")}


@pytest.mark.parametrize("lift_prior", [None, ts.LiftPrior(scale=0.1, df=3)])
def test_the_overall_row_is_the_analysis_without_segments(engine, users, lift_prior):
    options = {"control": 0, "time": "day", "lift_prior": lift_prior}
    rows = ts.analyze(engine(users), "arm", METRICS, segments="size", **options).rows()
    plain = ts.analyze(engine(users), "arm", METRICS, **options).rows()
    assert_allclose([row["lift"] for row in rows if row["overall"]], [row["lift"] for row in plain], rtol=1e-7)
    assert {row["size"] for row in rows} == {None, 1, 2, 3}


@pytest.mark.parametrize("unit", [None, "user"])
def test_a_days_rows_use_the_data_up_to_it_and_the_last_match_the_posterior(users, unit):
    frame, options = users.assign(user=np.arange(6000)), {"segments": "size", "control": 0, "unit": unit}
    result = ts.analyze(frame, "arm", METRICS["b"], time="day", **options)
    early = ts.analyze(frame.query("day < 2"), "arm", METRICS["b"], time="day", **options).table.query("day == 1")
    assert_allclose(result.table.query("day == 1")["lift"], early["lift"])
    last = result.table.query("day == 2 and size == 3")
    assert_allclose(ts.compare(result.posterior(where={"size": 3})).prob_best, last["prob_best"])


def test_a_lift_prior_draws_the_segments_in_too():
    frame = counts(np.random.default_rng(0), np.full((1, 5), 0.1))
    (_, free), (whole, held) = treated(frame), treated(frame, lift_prior=ts.LiftPrior(sd=0.01))
    assert held["lift"].mean() < free["lift"].mean() - 0.02
    assert whole["lift"].item() < 0.02


def test_separate_groups_say_how_many_would_pass_by_chance():
    result = ts.analyze(counts(np.random.default_rng(0), np.zeros((200, 1))), "arm", RATE, by="test")
    (sentence,) = result.to_dict()["summary"]
    assert sentence in str(result)
    assert float(sentence.split("About ")[1].split()[0]) == pytest.approx(20, abs=2)


def test_a_fit_leaves_out_experiments_with_a_mismatch():
    frame = counts(np.random.default_rng(0), np.zeros((30, 1)))
    frame.loc[0, "n"] *= 2
    assert ts.LiftPrior.fit(ts.analyze(frame, "arm", RATE, by="test")).experiments == 29
