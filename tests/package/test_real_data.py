"""Known results, computed independently with SciPy, on public data. docs/tables.md credits each set."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tossup as ts


def test_cookie_cats(data):
    table = ts.analyze(
        pd.read_csv(data / "cookie_cats.csv.gz"), "version", ts.Conversion("retention_7", prior=(1, 1))
    ).table
    assert_allclose(table["mean"], [8503 / 44_702, 8280 / 45_491])
    assert table["prob_best"][0] == pytest.approx(0.999223, abs=1e-6)


def test_hillstrom(data):
    frame = pd.read_csv(data / "hillstrom.csv.gz")
    table = ts.analyze(frame, "treatment", ts.Mean("spend"), control="No E-Mail").table
    assert_allclose(table["mean"], [1.422617, 0.652789, 1.077202], rtol=0, atol=1e-6)
    hurdle = ts.Hurdle.from_samples([arm["spend"] for _, arm in frame.groupby("treatment")])
    welch = ts.StudentT.from_samples([arm["spend"] for _, arm in frame.groupby("treatment")])
    assert_allclose(ts.prob_best(hurdle), ts.prob_best(welch), rtol=0, atol=0.005)
    # The men's e-mail varies less about its mean than the arms together, and so takes their relative variance.
    spend = frame.groupby("treatment")["spend"]
    relative = spend.var() / spend.mean() ** 2
    shape = spend.size().iloc[0] / np.average(relative, weights=spend.size())
    expected = stats.invgamma(shape, scale=shape * table["mean"][0]).interval(0.95)
    assert_allclose([table["mean_low"][0], table["mean_high"][0]], expected, rtol=0.02)


def test_udacity_by_day(data):
    table = ts.analyze(
        pd.read_csv(data / "udacity_ab_data.csv.gz"),
        "group",
        ts.Conversion("converted", prior=(1, 1)),
        time="timestamp",
    ).table
    assert len(table) == 2 * 23
    assert table["n"][-2:].tolist() == [147_202, 147_276]
    frame = pd.read_csv(data / "udacity_ab_data.csv.gz")
    daily = frame.groupby([frame["timestamp"].str[:10], "group"])["converted"].agg(["mean", "size"]).unstack()
    weights = daily["size"].prod(axis=1) / daily["size"].sum(axis=1)  # Mantel and Haenszel's
    gap = np.average(daily["mean"]["treatment"] - daily["mean"]["control"], weights=weights)
    assert table["mean"].iloc[-1] - table["mean"].iloc[-2] == pytest.approx(gap, rel=1e-3)
    assert_allclose(table["mean"][-2:], [17_724 / 147_204, 17_515 / 147_278], rtol=1e-4)


def test_udacitys_users_in_both_groups_are_left_out(data):
    frame = pd.read_csv(data / "udacity_ab_data.csv.gz")
    result = ts.analyze(frame, "group", ts.Conversion("converted"), unit="user_id")
    assert result.mixed_units == 1895
    assert result.table["n"].sum() == frame["user_id"].nunique() - 1895
    assert "1,895" in str(result)


def test_one_player_is_most_of_cookie_cats_variance(data):
    frame = pd.read_csv(data / "cookie_cats.csv.gz")
    metrics = {"raw": ts.Mean("sum_gamerounds"), "capped": ts.Mean("sum_gamerounds", cap=0.999)}
    notes = ts.analyze(frame, "version", metrics).table["note"]
    assert notes.str.contains("cap=", na=False).tolist() == [True, False, False, False]


@pytest.mark.slow
def test_hillstroms_spend_at_an_uneven_split(data):
    spend, rng = pd.read_csv(data / "hillstrom.csv.gz")["spend"].to_numpy(), np.random.default_rng(0)
    tests, arm = np.arange(600).repeat(20_000), np.tile(np.arange(20_000) < 2000, 600)
    frame = pd.DataFrame({"test": tests, "arm": arm, "spend": rng.choice(spend, len(arm))})
    rows = ts.analyze(frame, "arm", ts.Mean("spend"), by="test", control=False).table.query("variant")
    assert max((rows["difference_high"] < 0).mean(), (rows["difference_low"] > 0).mean()) < 0.04


def test_a_prior_for_rockets(data):
    frame = pd.read_csv(data / "failure_counts.csv")
    prior = ts.Beta.fit_prior(frame["numberOfFailures"], frame["numberOfLaunches"])
    assert_allclose([prior.a, prior.b], [0.68050, 4.5962], rtol=2e-5)


def test_rat_tumours(data):
    tumours, rats = np.loadtxt(data / "rat_tumor_data.txt", skiprows=3).T

    def model(m):
        # The hyperprior (a + b) ** (-5 / 2) is uniform on the mean and on (a + b) ** (-1 / 2).
        mean, size = m.simulate("mean", ts.Uniform(0, 1)), m.simulate("spread", ts.Uniform(0, 2)) ** -2
        m.observe(tumours, ts.BetaBinomial(rats, mean * size, (1 - mean) * size))
        return {"a": mean * size, "b": (1 - mean) * size}

    particles = ts.infer(model, 20_000, rng=1)
    assert_allclose([particles.mean("a"), particles.mean("b")], [2.40, 14.3], rtol=0.02)
