"""A/A tests of every metric on data as they really are, with power beside each so that width cannot buy a pass.

``pytest -s -m slow tests/tables/test_error_rates.py`` prints the table in docs/tables.md.
"""

import numpy as np
import polars as pl
import pytest

import tossup as ts

TESTS = 1000
SPLITS = {"even": 0.5, "90/10": 0.1}


# Each makes the columns for users whose outcomes are multiplied by `gain`.


def conversions(rate):
    def make(rng, gain):
        keen = rng.beta(0.5, 0.5, len(gain))
        return {"x": rng.random(len(gain)) < 2 * keen * rate * gain, "before": keen}

    return make


def orders(shape):
    return lambda rng, gain: {"x": rng.poisson(0.3 * gain * rng.gamma(shape, 1 / shape, len(gain)))}


def revenue(rate, sigma):
    def make(rng, gain):
        habit = rng.gamma(0.5, 2, len(gain))
        count = rng.poisson(rate * habit)
        return {"x": gain * count * rng.lognormal(3, sigma, len(gain)), "orders": count, "before": habit}

    return make


def normal(rng, gain):
    before = rng.normal(100, 20, len(gain))
    return {"x": before + 100 * (gain - 1) + rng.normal(0, 2, len(gain)), "before": before}


def daily_rates(rng, gain):
    return {"x": rng.binomial(5000, gain * rng.beta(3, 27, len(gain))), "n": np.full(len(gain), 5000)}


def visits(rng, gain):
    keen, speed = rng.beta(1, 4, len(gain)), rng.normal(0, 0.7, len(gain))
    user = np.repeat(np.arange(len(gain)), rng.geometric(0.2, len(gain)))
    wait = gain[user] * rng.lognormal(speed[user], 0.7)
    return {"user": user, "x": rng.random(len(user)) < (keen * gain)[user], "wait": wait}


# The metric, the data, the rows in a test, a lift, the most that a tail may hold, and the least power at each split.
CASES = {
    "`Conversion`, 20%": (ts.Conversion("x"), conversions(0.2), 2000, 0.3, 0.04, (0.8, 0.4)),
    "`Conversion`, 1%": (ts.Conversion("x"), conversions(0.01), 2000, 1.7, 0.04, (0.7, 0.35)),
    "`Conversion` with a covariate": (
        ts.Conversion("x", covariate="before"),
        conversions(0.2),
        2000,
        0.3,
        0.04,
        (0.85, 0.45),
    ),
    "`Conversion`, rows that vary": (ts.Conversion("x", "n"), daily_rates, 60, 0.5, 0.04, (0.6, 0.25)),
    "`Conversion`, clustered": (ts.Conversion("x", per="event"), visits, 1000, 0.3, 0.04, (0.7, 0.3)),
    "`Count`, Poisson": (ts.Count("x"), orders(1e6), 2000, 0.25, 0.04, (0.75, 0.35)),
    "`Count`, heavy tail": (ts.Count("x"), orders(0.05), 2000, 0.8, 0.04, (0.65, 0.25)),
    "`Mean`, normal": (ts.Mean("x"), normal, 1000, 0.04, 0.04, (0.8, 0.4)),
    "`Mean`, 3% buy, sigma 1": (ts.Mean("x"), revenue(0.03, 1), 2200, 2.5, 0.05, (0.6, 0.03)),
    "`Mean`, 5% buy, sigma 2": (ts.Mean("x"), revenue(0.05, 2), 10_000, 2.5, 0.06, (0.5, 0.05)),
    "The same, capped": (ts.Mean("x", cap=0.999), revenue(0.05, 2), 5000, 2.5, 0.05, (0.25, 0.03)),
    "`Mean` with a covariate": (ts.Mean("x", "before"), revenue(0.3, 1), 3000, 0.5, 0.04, (0.7, 0.2)),
    "`Mean`, clustered": (ts.Mean("wait", per="event"), visits, 1000, 0.25, 0.04, (0.6, 0.2)),
    "`Ratio`": (ts.Ratio("x", "orders"), revenue(0.3, 1), 2000, 0.5, 0.05, (0.7, 0.15)),
    "`Ratio` with a covariate": (
        ts.Ratio("x", "orders", covariate="before"),
        revenue(0.3, 1),
        2000,
        0.5,
        0.05,
        (0.7, 0.15),
    ),
    "`Quantile`, p90": (ts.Quantile("x", 0.9), revenue(3, 1), 2000, 0.4, 0.04, (0.5, 0.1)),
    "`Quantile`, clustered": (ts.Quantile("wait", 0.9), visits, 1000, 0.4, 0.04, (0.6, 0.1)),
}


def simulate(metric, make, size, share, lift, tests=TESTS):
    """The treatment's row in each test."""
    rng, found = np.random.default_rng(0), []
    for _ in range(tests // 100):
        arm, test = np.tile(np.arange(size) < share * size, 100), np.arange(100).repeat(size)
        columns = make(rng, 1 + lift * arm)
        unit = "user" if "user" in columns else None
        rows = columns.get("user", slice(None))
        frame = pl.DataFrame({"test": test[rows], "arm": arm[rows], **columns})
        found.append(ts.analyze(frame, "arm", metric, by="test", control=False, unit=unit).table.filter("variant"))
    return pl.concat(found)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_each_tail_holds_and_a_real_lift_is_found(name):
    metric, make, size, lift, most, least = CASES[name]
    rates, misses = [], []
    for share in SPLITS.values():
        null, lifted = simulate(metric, make, size, share, 0), simulate(metric, make, size, share, lift)
        assert null["difference"].null_count() == 0
        misses += [(lifted["lift_high"] < lift).mean(), (lifted["lift_low"] > lift).mean()]
        rates.append(
            [
                (null["difference_high"] < 0).mean(),
                (null["difference_low"] > 0).mean(),
                (lifted["difference_low"] > 0).mean(),
            ]
        )
    cells = (f"{low:.1%}, {high:.1%} | {power:.0%}" for low, high, power in rates)
    print(f"\n| {name} | {size:,} | {lift:+.0%} | {' | '.join(cells)} | {max(misses):.1%} |")
    assert max(misses) < 0.065  # the prior draws an arm of five events a little towards the rest
    assert np.max(np.array(rates)[:, :2]) < most
    assert (np.array(rates)[:, 2] > least).all()


def covers(rows, column, truth):
    return ((rows[f"{column}_low"] < truth) & (truth < rows[f"{column}_high"])).mean()


@pytest.mark.parametrize("scale", [0.1, 10])
@pytest.mark.parametrize("draw", ["standard_normal", "standard_exponential"])
def test_arms_with_truly_unequal_variances_keep_their_95_percent(draw, scale):
    def make(rng, gain):
        return {"x": 100 + gain * (getattr(rng, draw)(len(gain)) - (draw == "standard_exponential"))}

    assert covers(simulate(ts.Mean("x"), make, 2000, 0.1, scale - 1), "difference", 0) == pytest.approx(0.95, abs=0.02)


def test_a_large_lift_with_a_covariate_is_covered():
    rows = simulate(ts.Mean("x", "before"), normal, 1000, 0.5, 0.2)
    assert_close = pytest.approx(0.95, abs=0.02)
    assert [covers(rows, *truth) for truth in [("lift", 0.2), ("difference", 20), ("mean", 120)]] == [assert_close] * 3


def test_a_ramp_too_gentle_to_test_does_not_pass_a_trend_off_as_a_lift():
    rng, day = np.random.default_rng(0), np.tile(np.arange(10).repeat(300), 500)
    columns = {"test": np.arange(500).repeat(3000), "day": day, "arm": rng.random(len(day)) < 0.46 + 0.009 * day}
    frame = pl.DataFrame(columns | {"x": rng.normal(day / 2)})
    table = ts.analyze(frame, "arm", ts.Mean("x"), by="test", time="day", control=False).table
    assert covers(table.filter(day=9, variant=True), "difference", 0) > 0.94


def test_a_ramp_with_noise_is_covered():
    rng, tests = np.random.default_rng(0), 1000
    n = np.tile(np.outer([0.99, 0.95, 0.8, 0.5, 0.5], [1e4, -1e4]) + np.array([0, 1e4]), (tests, 1)).round().astype(int)
    k = rng.binomial(n, np.tile([0.08, 0.06, 0.05, 0.03, 0.04], tests)[:, None] * [1, 1.1])
    columns = {
        "test": np.arange(tests).repeat(10),
        "day": np.tile(np.arange(5).repeat(2), tests),
        "arm": [0, 1] * 5 * tests,
    }
    result = ts.analyze(
        pl.DataFrame(columns | {"k": k.ravel(), "n": n.ravel()}),
        "arm",
        ts.Conversion("k", "n"),
        by="test",
        time="day",
        control=0,
    )
    assert covers(result.table.filter(day=4, variant=1), "lift", 0.1) == pytest.approx(0.95, abs=0.02)


# Designs. Each makes the columns of many tests in which the treatment gains `lift`, and says how to analyse them.


def grid(tests, **sizes):
    names = ["test", *sizes, "arm"]
    return dict(zip(names, np.indices((tests, *sizes.values(), 2)).reshape(len(names), -1), strict=True))


def stores(count):
    def make(rng, tests, lift):
        rows = grid(tests, store=count)
        rates = rng.gamma(25, 1 / 250, len(rows["arm"])) * (1 + lift * rows["arm"])
        rows |= {"store": 2 * rows["store"] + rows["arm"], "x": rng.poisson(2000 * rates), "n": 2000 + 0 * rows["arm"]}
        return rows, {"unit": "store"}

    return make


def regions(rng, tests, lift):
    rows = grid(tests, region=5)
    sizes = 50 + rng.lognormal(6, 1, len(rows["arm"])).round()
    x = rng.gamma(sizes, 30 * rng.lognormal(-0.005, 0.1, len(sizes))) * (1 + lift * rows["arm"])
    return rows | {"x": x, "n": sizes}, {}


def days(count, noise):
    def make(rng, tests, lift):
        rows = grid(tests, day=count)
        level = rng.lognormal(0, 0.4, tests * count).repeat(2) * rng.lognormal(0, noise, len(rows["arm"]))
        x = rng.binomial(5000, 0.05 * level * (1 + lift * rows["arm"]))
        return rows | {"x": x, "n": 5000 + 0 * x}, {"time": "day", "cumulative": False}

    return make


def ramp(rng, tests, lift):
    rows = grid(tests, day=7, user=200)
    arm = (rng.random(len(rows["arm"])) < np.where(rows["day"] < 3, 0.1, 0.5)).astype(int)
    x = rng.gamma(1, 8 - rows["day"]) * (1 + lift * arm)
    return rows | {"arm": arm, "x": x}, {"time": "day", "split": ts.Ramp({0: {0: 9, 1: 1}, 3: {0: 1, 1: 1}})}


def strata(rng, tests, lift):
    rows = grid(tests, device=2)
    n = np.where(rows["device"] == rows["arm"], 18_000, 2000)
    x = rng.binomial(n, np.where(rows["device"], 0.1, 0.02) * (1 + lift * rows["arm"]))
    return rows | {"x": x, "n": n}, {"segments": "device", "split": {0: {0: 9, 1: 1}, 1: {0: 1, 1: 9}}}


# The metric, the design, a lift, and the least power.
DESIGNS = {
    "`Count`, 3 stores an arm": (ts.Count("x", "n"), stores(3), 0.8, 0.6),
    "`Conversion`, 10 stores an arm": (ts.Conversion("x", "n"), stores(10), 0.3, 0.65),
    "`Ratio`, 5 uneven regions an arm": (ts.Ratio("x", "n"), regions, 0.4, 0.5),
    "`Mean`, a row for each of 28 days that swing": (ts.Mean("x"), days(28, 0.03), 0.05, 0.65),
    "`Ratio`, the same for 7 days": (ts.Ratio("x", "n"), days(7, 0.03), 0.12, 0.65),
    "`Conversion`, 14 such days with binomial noise alone": (ts.Conversion("x", "n"), days(14, 0), 0.065, 0.7),
    "`Conversion`, the same with twice the variance": (ts.Conversion("x", "n"), days(14, 0.06), 0.1, 0.7),
    "`Mean`, a ramp from 10% as its level falls": (ts.Mean("x"), ramp, 0.15, 0.7),
    "`Conversion`, strata at 90/10 and 10/90": (ts.Conversion("x", "n"), strata, 0.18, 0.7),
}


def last_rows(metric, make, lift, tests=2000):
    columns, options = make(np.random.default_rng(1), tests, lift)
    table = ts.analyze(pl.DataFrame(columns), "arm", metric, by="test", control=0, **options).table.filter(variant=1)
    table = table.filter("overall") if "segments" in options else table
    return table.filter(pl.col("day") == pl.col("day").max()) if "time" in options else table


@pytest.mark.slow
@pytest.mark.parametrize("name", DESIGNS)
def test_each_tail_holds_in_each_design_with_and_without_a_lift(name):
    metric, make, lift, least_power = DESIGNS[name]
    tails = []
    for truth in (0, lift):
        rows = last_rows(metric, make, truth)
        assert rows["lift"].null_count() == 0
        tails += [(rows["lift_high"] < truth).mean(), (rows["lift_low"] > truth).mean()]
    power = (rows["lift_low"] > 0).mean()
    print(f"\n| {name} | {tails[0]:.1%}, {tails[1]:.1%} | {lift:+.1%} | {tails[2]:.1%}, {tails[3]:.1%} | {power:.0%} |")
    assert max(tails) < 0.04
    assert power > least_power


@pytest.mark.slow
def test_three_stores_an_arm_are_as_sure_as_a_t_test():
    chances = last_rows(ts.Count("x", "n"), stores(3), 0, tests=20_000)["prob_beats_control"].to_numpy()
    certainty = np.maximum(chances, 1 - chances)
    assert (certainty > 0.975).mean() == pytest.approx(0.05, abs=0.01)
    assert (certainty > 0.999).mean() < 0.003


@pytest.mark.slow
def test_a_skewed_mean_finds_a_lift_at_an_uneven_split():
    rng, found = np.random.default_rng(0), []
    arm = np.tile(np.arange(100_000) < 10_000, 50)
    for _ in range(20):
        x = np.zeros(len(arm))
        buyers = np.flatnonzero(rng.random(len(arm)) < 0.03)
        x[buyers] = rng.lognormal(3, 1.5, len(buyers)) * (1 + 0.3 * arm[buyers])
        frame = pl.DataFrame({"test": np.arange(50).repeat(100_000), "arm": arm, "x": x})
        found.append(ts.analyze(frame, "arm", ts.Mean("x"), by="test", control=False).table.filter("variant"))
    rows = pl.concat(found)
    print((rows["lift_low"] > 0).mean())
    assert (rows["lift_low"] > 0).mean() > 0.26
    assert max((rows["lift_high"] < 0.3).mean(), (rows["lift_low"] > 0.3).mean()) < 0.04
