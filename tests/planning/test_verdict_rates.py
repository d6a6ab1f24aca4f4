"""How often each verdict is wrong under daily looks, and that plans, tables and decisions give the same ones.

`pytest -s -m ""` prints the figures in docs/shipping.md.
"""

import numpy as np
import pandas as pd
import pytest

import tossup as ts

RULES = {"AlwaysValid": ts.stop.AlwaysValid(), "GroupSequential": ts.stop.GroupSequential(spending=3)}
MOST_SHIPS = {"AlwaysValid": 0.05, "GroupSequential": 0.03}  # The second is 2.5% plus the simulation's error.
SALES, ERRORS, MARGIN = 0.05, 0.1, 0.05


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


def guardrails(count, margin=MARGIN):
    return {f"g{number}": ts.Guardrail(ERRORS, margin, minimize=True) for number in range(count)}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("arms", [2, slow(3), slow(5)])
@pytest.mark.parametrize("count", [1, slow(2), slow(4)])
def test_every_verdict_holds_its_error_rate(rule, arms, count):
    design = ts.Design(4000 * arms, stop=RULES[rule], max_days=28, guardrails=guardrails(count))

    def simulate(lift, harms=(), runs=10_000):
        harmed = {f"g{i}": [ERRORS] + [ERRORS * (1 + harm)] * (arms - 1) for i, harm in enumerate(harms)}
        return design.simulate([SALES] + [SALES * (1 + lift)] * (arms - 1), runs, guardrails=harmed, rng=1)

    no_gain, at_margin = simulate(0).ship_rate, simulate(0.25, [MARGIN]).ship_rate
    ruled_out = (simulate(0, [MARGIN] * count).winner == 0).mean()  # with every check on the edge of failing
    good, harmful = simulate(0.1, runs=2000), simulate(0.1, [2 * MARGIN + 0.01], runs=2000)
    given_up = ((good.winner < 1) & (good.days < 28)).mean()
    print(
        f"\n{rule}, {arms} arms, {count} guardrails: ships with no gain {no_gain:.1%}, at the margin {at_margin:.1%}; "
        f"ruled out wrongly {ruled_out:.1%}; gives up on a winner {given_up:.1%}; ships it {good.ship_rate:.0%}; "
        f"rules out a harm {(harmful.winner == 0).mean():.0%}"
    )
    assert max(no_gain, at_margin) < MOST_SHIPS[rule]
    assert max(ruled_out, given_up) < 0.05
    assert good.ship_rate > 0.5
    assert (harmful.winner == 0).mean() > 0.7


REVENUE = (np.random.default_rng(0).random(50_000) < 0.03) * np.random.default_rng(1).lognormal(3, 1.5, 50_000)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("split", [slow([1, 1]), [9, 1], slow([1, 9])], ids=str)
@pytest.mark.parametrize(
    ("mean", "min_lift", "metric"),
    [
        (1.0, 0, {"sample": REVENUE}),
        (0.002, 0, {}),
        (0.002, -0.5, {}),
        (0.995, -0.01, {}),
        (0.01, -0.3, {"sd": "poisson"}),
    ],
    ids=["revenue", "rare", "rare, a wide margin", "nearly all, a margin", "counts, a margin"],
)
def test_skew_and_few_events_do_not_ship_more_often(rule, split, mean, min_lift, metric):
    design = ts.Design(500, split, RULES[rule], max_days=21, min_lift=min_lift)
    ships = design.simulate([mean, mean * (1 + min_lift)], 4000, rng=1, **metric).ship_rate
    print(f"\n{rule}, {split}, mean {mean}: ships {ships:.1%}")
    assert ships < max(MOST_SHIPS[rule], 0.04)


def experiments(tests, visitors, sales, errors=(), swing=0.0):
    """Daily totals, from each day's expected visitors by arm, and rates that all swing together by weekday."""
    rng = np.random.default_rng(0)
    test, day, arm = np.indices((tests, *visitors.shape)).reshape(3, -1)
    n, level = visitors[day, arm].astype(int), 1 + swing * np.sin(2 * np.pi * day / 7)
    rates = {"sales": sales} | {f"g{i}": own for i, own in enumerate(errors)}
    counts = {name: rng.binomial(n, level * np.array(own)[arm]) for name, own in rates.items()}
    return pd.DataFrame({"test": test, "day": day + 100, "arm": np.array([*"ABCDE"])[arm], "n": n, **counts})


def analysed(frame, **options):
    metrics = {name: ts.Conversion(name, "n", minimize=name != "sales") for name in frame.columns[4:]}
    return ts.analyze(frame, "arm", metrics, by="test", control="A", cumulative=False, time="day", **options)


def first_stops(result):
    """For each test, the day on which the table first says to stop, and whether a variant then wins."""
    rows = result.table.query("metric == 'sales' and stop").assign(ships=lambda t: t["winner"] & (t["variant"] != "A"))
    return rows.groupby(["test", "day"], as_index=False)["ships"].any().groupby("test").first()


RAMP = ts.Ramp({1: {"A": 18, "B": 1, "C": 1}, 6: {"A": 1, "B": 1, "C": 1}})


@pytest.mark.parametrize("lift", [0.15, slow(0)])
@pytest.mark.parametrize(
    "design",
    [ts.Design(2000), slow(ts.Design(9000, RAMP, guardrails=guardrails(2, 0.08)))],
    ids=["two arms", "three arms, a ramp and two guardrails"],
)
def test_the_outcome_matches_the_plan(design, lift):
    plan = design.days_needed(SALES, 0.15, rng=1)
    planned, design, arms = plan.with_lift if lift else plan.without_lift, plan.design, plan.with_lift.rates.shape[1]
    shares = np.full((plan.days, arms), 1 / arms)
    if arms == 3:
        shares[:5] = [0.9, 0.05, 0.05]
    errors = [[ERRORS] * arms] * len(design.guardrails)
    frame = experiments(1500, design.visitors_per_day * shares, planned.rates[0], errors, swing=0.2)
    stops = first_stops(analysed(frame, design=design))
    days = stops["day"].mean() - 99
    print(
        f"\nplan {planned.ship_rate:.1%}, {planned.mean_days:.1f} days; found {stops['ships'].mean():.1%}, {days:.1f}"
    )
    assert stops["ships"].mean() == pytest.approx(planned.ship_rate, abs=0.035 if lift else 0.013)
    assert days == pytest.approx(planned.mean_days, rel=0.05)

    # Someone who asks `decide` hears the same on that day, and is told to go on the day before.
    last_day, sample = frame["test"].map(stops["day"]), frame["test"] < 150
    on_the_day, day_before = (
        analysed(frame[sample & (frame["day"] <= last_day - lag)], design=design) for lag in (0, 1)
    )
    for test, (_, ships) in stops[:150].iterrows():
        if not (decision := on_the_day.decide(where={"test": test})).has_mismatch:
            assert decision.verdict == ("ship" if ships else "keep")
            assert day_before.decide(where={"test": test}).verdict == "continue"


@pytest.mark.slow
@pytest.mark.parametrize("pace", [0.5, 1, 2.5])
def test_traffic_that_is_not_as_planned_keeps_the_error_rate(pace):
    design = ts.Design(2000, stop=RULES["GroupSequential"], max_days=18)
    visitors = 1000 * pace * np.resize([3, 0.3, 0.1, 1, 1.6, 0.5, 0.5], (1, 24)).T * [1, 1]
    for lift, (least, most) in {0: (0.015, 0.033), 0.15: (0.45, 0.9)}.items():
        frame = experiments(4000, visitors, [SALES, SALES * (1 + lift)])
        table = analysed(frame, design=design).table.query("variant == 'B'")
        ever = table.groupby("test")["winner"].any().mean()  # even for someone who never stops
        totals = frame.groupby(["test", "arm"])[["sales", "n"]].cumsum().to_numpy().T.reshape(2, 4000, 24, 2)
        stop, winner = map(np.array, design.judge(*totals, np.arange(1, 25)))
        judged = (winner[np.arange(4000), stop.argmax(axis=1)] == 1).mean()
        print(f"\npace {pace}, lift {lift}: the table ships {ever:.1%}, and judge {judged:.1%}")
        assert least < judged < most
        assert least < ever < (1 if lift else most)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sales", "errors", "margin", "ships", "keeps"),
    [
        ([SALES, 1.25 * SALES], [[ERRORS, 1.05 * ERRORS]], 0.05, (0, 0.05), (0, 0.05)),
        ([SALES, 1.1 * SALES], [[ERRORS] * 2] * 3, 0.02, (0, 1), (0, 0.05)),
        ([SALES, 1.1 * SALES, 1.1 * SALES], [], 0, (0.7, 1), (0, 0)),
    ],
    ids=["a guardrail at its margin", "three unharmed guardrails", "two good variants"],
)
def test_decide_with_no_design_is_the_default_designs_rule(sales, errors, margin, ships, keeps):
    design = ts.Design(2000 * len(sales), max_days=28, guardrails=guardrails(len(errors), margin))
    frame = experiments(120, np.full((28, len(sales)), 2000), sales, errors)
    margins, verdicts = dict.fromkeys(design.guardrails, margin), {}
    for day in range(100, 128):
        result = analysed(frame[(frame["day"] <= day) & ~frame["test"].isin(list(verdicts))])
        for test in set(range(120)) - set(verdicts):
            if (verdict := result.decide("sales", margins, where={"test": test}).verdict) != "continue":
                verdicts[test] = day, verdict == "ship"
    stops = first_stops(analysed(frame, design=design))
    # They differ only where one of them takes chance differences between the days for overdispersion.
    ships_without_design = [verdicts.get(test, (127, False))[1] for test in range(120)]
    assert np.mean(stops["ships"] == ships_without_design) > 0.9

    true_rates = {f"g{number}": own for number, own in enumerate(errors)}
    simulated = design.simulate(sales, guardrails=true_rates, rng=1)
    print(f"\nships {simulated.ship_rate:.1%}, keeps {(simulated.winner == 0).mean():.1%}")
    assert stops["ships"].mean() == pytest.approx(simulated.ship_rate, abs=0.1)
    assert ships[0] <= simulated.ship_rate <= ships[1]
    assert keeps[0] <= (simulated.winner == 0).mean() <= keeps[1]
