"""`Analysis.decide`: when a variant ships, and the reasons that it gives."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tossup as ts
from tossup.cli import main

METRICS = {"sales": ts.Conversion("sales", trials="n"), "errors": ts.Conversion("errors", trials="n", minimize=True)}


def totals(sales, errors=2000, n=100_000, **options):
    frame = pd.DataFrame({"arm": list("ABC")[: len(sales)], "n": n, "sales": sales, "errors": errors})
    return ts.analyze(frame, "arm", METRICS, control="A", **options)


def daily(rng, sales, errors, runs, days=20, n=1000):
    test, day, arm = np.indices((runs, days, len(sales))).reshape(3, -1)
    outcomes = {name: rng.binomial(n, np.array(rates)[arm]) for name, rates in [("sales", sales), ("errors", errors)]}
    return pd.DataFrame({"test": test, "day": day + 1, "arm": arm, "n": n, **outcomes})


@pytest.mark.parametrize(
    ("sales", "errors", "options", "action", "words"),
    [
        ([4000, 4400], 2000, {}, "B", "Ship B: sales changes by +10.0"),
        ([4000, 3700], 2000, {}, "A", "which is worse"),
        ([4000, 4200], 2000, {}, None, "may be checked any day"),
        ([4000, 4200], 2000, {"final": True}, "B", "Ship B"),
        ([4000, 4050], 2000, {"final": True}, "A", "the test is over"),
        ([4000, 4000], 2000, {"min_lift": 0.08}, "A", "short of the 8%"),
        ([4000, 4400], 2000, {"guardrails": {"errors": 0.1}}, "B", "every guardrail is within"),
        ([4000, 4400], 2000, {"guardrails": {"errors": 0.02}}, None, "may be past its 2% margin"),
        ([4000, 4400], [2000, 2500], {"guardrails": {"errors": 0.1}}, "A", "past its 10% margin"),
        ([4000, 4400], [2000, 2400], {}, "B", "worse on errors, which has no guardrail"),
        ([4000, 4400, 4410], 2000, {}, "C", "Ship C"),
        ([4000, 4400, 4900], [2000, 2000, 3000], {"guardrails": {"errors": 0.1}}, "B", "Ship B"),
        ([4000, 4400], 2000, {"min_lift": 0.12}, None, "probably short of the 12%"),
        ([4000, 4000], 2000, {"min_lift": -0.08}, "B", "shown to be at most 8% worse"),
        ([4000, 4000], 2000, {"min_lift": -0.02}, None, "showing that it loses at most 2% takes more evidence"),
        ([4000, 3500], 2000, {"min_lift": -0.02}, "A", "worse by more than the 2% that is allowed"),
        ([4000, 4400, np.nan], 2000, {}, "B", "'C' had no estimate"),
        ([4000, np.nan], 2000, {}, None, "has no estimate"),
    ],
)
def test_verdicts(sales, errors, options, action, words):
    decision = totals(sales, errors).decide("sales", **options)
    assert decision.action == action
    assert words in decision.reason
    assert json.loads(json.dumps(decision.to_dict()))["action"] == action


def test_a_lift_prior_does_not_excuse_a_harm():
    prior = ts.LiftPrior(sd=0.02)
    assert totals([10_000, 11_000], [100, 180], lift_prior=prior).decide("sales", {"errors": 0.1}).action == "A"
    table = totals([10_000, 11_000], [100, 150], lift_prior={"sales": prior}).table
    assert table["lift"].dropna().tolist() == pytest.approx([0.07, 0.5], abs=0.01)
    assert "heavier tails" in str(totals([10_000, 20_000], lift_prior=prior))
    assert "heavier tails" in str(ts.compare(ts.Normal([0, 1], 0.07), lift_prior=prior))


@pytest.mark.parametrize(
    ("days", "options", "action", "words"),
    [
        ([(500, 800, 650)] * 3, {"guardrails": {"errors": 0.15}}, "C", "named B on day 1, but"),
        ([(650, 500)] + [(500, 650)] * 13, {}, "B", "named A on day 1, but"),
        ([(500, 650)] * 2 + [(500, 350)] * 12, {}, "A", "named B on day 1, but"),
        ([(500, 650)] + [(500, 485)] * 13, {}, "A", "the test is over (day 14"),
        ([(500, 650, 650)] * 3, {}, None, "apart from the other variants"),
        ([(500, 650, 651)] * 14, {}, "C", "Ship C"),
    ],
)
def test_all_of_the_data_can_overrule_a_plan(days, options, action, words):
    rows = [
        (day, "ABC"[arm], 5000, x, 2 * x if x == 800 else 500) for day, r in enumerate(days) for arm, x in enumerate(r)
    ]
    frame = pd.DataFrame(rows, columns=["day", "arm", "n", "sales", "errors"])
    design = ts.Design(10_000, stop=ts.stop.Evidence(), max_days=14)
    result = ts.analyze(frame, "arm", METRICS, control="A", time="day", design=design)
    decision = result.decide("sales", **options)
    assert decision.action == action
    assert words in decision.reason


@pytest.mark.parametrize("rule", [ts.stop.AlwaysValid(), ts.stop.GroupSequential(spending=3)], ids=str)
@pytest.mark.parametrize(
    ("days", "action", "words"),
    [
        ([(500, 750, 751)] * 2, "C", "named C on day 1"),
        ([(500, 800)] + [(500, 495)] * 13, "B", "named B on day 1"),
        ([(500, 800)] + [(500, 450)] * 13, "A", "named B on day 1, but"),
        ([(800, 500)] + [(500, 505)] * 3, "A", "named A on day 1"),
        ([(500, 515)] * 14, "A", "the test is over (day 14"),
        ([(500, 515)] * 14 + [(500, 530)] * 20, "B", "the plan ended on day 14, but by day 2"),
    ],
)
def test_a_shipping_rules_verdict_stands_until_the_data_reverse_it(rule, days, action, words):
    rows = [(day, "ABC"[arm], 5000, x) for day, row in enumerate(days) for arm, x in enumerate(row)]
    frame, design = pd.DataFrame(rows, columns=["day", "arm", "n", "sales"]), ts.Design(10_000, stop=rule, max_days=14)
    decision = ts.analyze(frame, "arm", METRICS["sales"], control="A", time="day", design=design).decide()
    assert decision.action == action
    assert words in decision.reason


def steady(sales, errors=0.1, n=2000):
    """Daily totals with no noise, from B's rate on each day. A has 5% and 10%."""
    rates = np.column_stack([np.full(len(sales), 0.05), sales]).ravel()
    harms = np.column_stack([np.full(len(sales), 0.1), np.broadcast_to(errors, len(sales))]).ravel()
    frame = pd.DataFrame({"day": np.arange(len(rates)) // 2 + 1, "arm": [*"AB"] * len(sales)})
    frame["n"] = np.resize(n, len(rates))
    return frame.assign(sales=(frame["n"] * rates).round(), errors=(frame["n"] * harms).round())


def planned(frame, **options):
    design = ts.Design(4000, **{"stop": ts.stop.GroupSequential(spending=3), "max_days": 18} | options)
    return ts.analyze(frame, "arm", METRICS, control="A", time="day", cumulative=False, design=design)


@pytest.mark.parametrize("rule", [ts.stop.AlwaysValid(), ts.stop.GroupSequential(spending=3)], ids=str)
def test_each_row_of_the_table_is_that_days_decision(rule):
    rng = np.random.default_rng(2)
    for first, later in [(0.09, 0.0425), (0.02, 0.055), (0.06, 0.055), (0.05, 0.05), (0.05, 0.065)]:
        frame = steady(rng.binomial(2000, [first] * 3 + [later] * 17) / 2000)
        table = planned(frame, stop=rule).table.query("metric == 'sales'")
        for day, rows in table.groupby("day"):
            decision = planned(frame[frame["day"] <= day], stop=rule).decide("sales")
            assert (decision.verdict != "continue") == rows["stop"].all()
            assert (decision.verdict == "ship") == rows["winner"].iloc[1]


def test_a_guardrail_must_pass_on_the_day_of_shipping():
    guardrails = {"errors": ts.Guardrail(0.1, 0.1, minimize=True)}
    frame = steady([0.07] * 18, [0.09] * 9 + [0.128] * 9)
    assert planned(frame[:18], guardrails=guardrails).decide().action == "B"
    assert planned(frame, guardrails=guardrails).decide().action == "A"
    frame = steady([0.07] * 20)
    frame.loc[39, "errors"] = np.nan
    assert "errors has no estimate" in planned(frame, guardrails=guardrails).decide().reason


def test_the_reason_credits_the_plan_only_with_its_own_verdicts():
    assert "taken as the test's last look" in planned(steady([0.055] * 8)).decide("sales", final=True).reason
    assert planned(steady([0.08] * 3), min_days=7).decide("sales", final=True).action == "B"
    result = planned(steady([0.052] * 15, n=20_000))
    assert "the plan ended on day 2, but by day" in result.decide("sales").reason
    assert "with no winner, but all of the data give B as the winner" in str(result)


def test_a_plan_names_no_winner_on_a_mismatch():
    result = planned(steady([0.07] * 10, n=[2000, 1500]))
    assert not result.table["winner"].any()
    assert "winner" not in str(result)


def test_a_stricter_rule_gives_a_stricter_plan():
    assert ts.Design(4000, stop=ts.stop.AlwaysValid(100)).days_needed(0.05, 0.3, rng=1).design.stop.alpha == 0.005


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("errors=+10%", "add --minimize errors"),
        ("errors=-10% --minimize errors", "a rise is worse"),
        ("errors=+10% --minimize errors", "Keep A"),
        ("errors=-10%", "Ship B"),
    ],
)
def test_the_command_heeds_a_guardrails_sign(tmp_path, capsys, options, words):
    steady([0.07] * 10, 0.15).to_csv(tmp_path / "test.csv", index=False)
    metrics = "--variant arm --control A --conversion sales --conversion errors --trials n --decide sales"
    main(["analyze", str(tmp_path / "test.csv"), *f"{metrics} --guardrail {options}".split()])
    assert words in "".join(capsys.readouterr())


def test_two_good_variants_do_not_stall_a_plan():
    frame = pd.DataFrame({"day": np.repeat(range(14), 3), "arm": [*"ABC"] * 14, "n": 10_000})
    frame["sales"] = [500, 750, 750] * 14
    result = ts.analyze(frame, "arm", METRICS["sales"], control="A", time="day", design=ts.Design(30_000, max_days=28))
    decision = result.decide()
    assert [each.status for each in decision.variants] == ["ships", "runner-up"]
    assert result.table["winner"].tolist() == [False, True, False] * 14
    assert result.design.judge([7000, 10_500, 10_500], 140_000, 14) == (True, 1)


def test_a_variant_that_is_not_much_worse_ships():
    result = totals([200_000, 199_900], n=2_000_000)
    assert (result.decide("sales", min_lift=-0.02).action, result.decide("sales").action) == ("B", None)


@pytest.mark.parametrize(("minimize", "action", "words"), [(False, "B", "a fall counts"), (True, "A", "a rise counts")])
def test_a_guardrail_says_which_way_is_worse(minimize, action, words):
    frame = pd.DataFrame({"arm": ["A", "B"], "n": 100_000, "sales": [4000, 4400], "errors": [2000, 3000]})
    metrics = METRICS | {"errors": ts.Conversion("errors", "n", minimize=minimize)}
    decision = ts.analyze(frame, "arm", metrics, control="A").decide("sales", {"errors": 0.02})
    assert decision.action == action
    assert f"{words} as worse" in decision.reason
    assert f"{words} as worse" in decision.checks[1].finding


def test_a_segment_that_is_hurt_is_named():
    frame = pd.DataFrame({"arm": [0, 1] * 2, "part": list("xxyy"), "n": [10**5] * 2 + [10**4] * 2})
    frame["sales"] = [10_000, 11_500, 1000, 500]
    assert "segment 'y'" in ts.analyze(frame, "arm", METRICS["sales"], control=0, segments="part").decide().reason


def test_lower_can_be_better():
    assert totals([4000, 4000], [2000, 1700]).decide("errors", {"sales": 0.08}).action == "B"


def test_nothing_ships_on_a_mismatch():
    uneven = {"sales": [4000, 9000], "n": [100_000, 103_000]}
    assert totals(**uneven).decide("sales", final=True).action is None
    assert totals(**uneven, split={"A": 100, "B": 103}).decide("sales").action == "B"
    frame = pd.DataFrame({"arm": [0, 1, 0, 1], "part": [0, 0, 1, 1], "n": [9000, 1000, 1000, 9000], "sales": 900})
    frame["sales"] = [90, 10, 200, 1800]  # Simpson's paradox: no segment gains
    assert "mismatch" in ts.analyze(frame, "arm", METRICS["sales"], control=0, segments="part").decide().reason


@pytest.mark.parametrize(
    "design",
    [
        ts.Design(2000, max_days=15),
        ts.Design(2000, stop=ts.stop.Evidence(5), max_days=15),
        ts.Design(2000, max_days=15, lift_prior=ts.LiftPrior(sd=0.1, mean=-0.02)),
        ts.Design(2000, stop=ts.stop.ProbBest(0.99), min_days=4, max_days=9, prior=(2, 50)),
        ts.Design(2000, stop=ts.stop.ExpectedLoss(1e-4), lift_prior=ts.LiftPrior(sd=0.1)),
    ],
)
def test_each_days_verdict_is_the_designs(design):
    frame = daily(np.random.default_rng(1), [0.04, 0.046], [0.1, 0.1], 12)
    users = frame.loc[frame.index.repeat(1000)].assign(sold=lambda rows: np.arange(len(rows)) % 1000 < rows["sales"])
    result = ts.analyze(users, "arm", ts.Conversion("sold"), by="test", time="day", control=0, design=design)
    sums = frame.groupby(["test", "arm"])[["sales", "n"]].cumsum().to_numpy().T.reshape(2, -1, 2)
    stop, winner = design.judge(*sums, frame["day"].to_numpy()[::2])
    stops = np.reshape(stop, (12, 20))
    table, is_running = result.table, (stops.cumsum(axis=1) <= stops).ravel()  # which judge takes for granted
    assert (table["stop"][::2] == stop)[is_running].all()
    assert (table["winner"][1::2] == np.equal(winner, 1))[is_running].all()
    for test, winners in enumerate(np.reshape(winner, (12, 20))[:, : design.max_days].tolist()):
        if next((arm for arm in winners if arm >= 0), None) == 1:
            assert result.decide(where={"test": test}).action == 1


def test_a_design_counts_calendar_days_and_gives_the_split():
    frame = pd.DataFrame({"arm": list("BABA"), "n": [1000, 9000] * 2, "sales": [90, 360] * 2})
    frame["day"] = ["2025-03-01"] * 2 + ["2025-03-07"] * 2
    result = ts.analyze(
        frame, "arm", METRICS["sales"], control="A", time="day", design=ts.Design(10**4, [9, 1], min_days=7)
    )
    assert result.table["stop"].tolist() == [False, False, True, True]
    assert result.decide().action == "B"
    assert "stopped on day 7, with B as the winner" in str(result)


@pytest.mark.parametrize("lift_prior", [None, ts.LiftPrior(sd=0.05)])
def test_the_posterior_is_the_tables(lift_prior):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"arm": ["a", "z"] * 2000, "before": rng.normal(size=4000)})
    frame["spend"] = 10 + 3 * frame["before"] + rng.normal(size=4000)
    result = ts.analyze(frame, "arm", ts.Mean("spend", "before"), control="z", lift_prior=lift_prior)
    posterior = result.posterior("spend")
    assert posterior.names == ("z", "a")
    assert_allclose(ts.expected_loss(posterior), result.table["expected_loss"][::-1])
    assert ts.decide(posterior, ts.Regret(1, {"a": 1, "z": 0})).action == "z"
    assert ts.value_of_information(posterior, ts.Regret(100), 4000, rng=1) > 0


def test_further_visitors_count_for_less_where_rows_vary():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"arm": [0, 1] * 30, "n": 5000, "sales": rng.binomial(5000, rng.beta(30, 270, 60))})
    posterior, loss = ts.analyze(frame, "arm", METRICS["sales"]).posterior(), ts.Regret(1000)
    doubled = ts.value_of_information(ts.Beta(*posterior.parameters), loss, np.round(posterior.a + posterior.b))
    assert ts.value_of_information(posterior, loss, 150_000) == pytest.approx(doubled, rel=0.1)


def test_the_command_goes_from_plan_to_page(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = daily(np.random.default_rng(0), [0.04, 0.06], [0.1, 0.1], 3)
    frame.to_csv("test.csv", index=False)

    def run(*options):
        return main(" ".join(options).split())

    assert run("plan --baseline 4% --lift 25% --visitors-per-day 6000 --runs 500 --seed 1 --save d.json") == 0
    common = "analyze test.csv --variant arm --control 0 --conversion sales --trials n"
    assert run(common, "--by test --save-lift-prior p.json") == 0
    capsys.readouterr()
    deciding = "--conversion errors --minimize errors --decide sales --guardrail errors=10% --html r.html --json"
    assert run(common, deciding, "--segments test --time day --design d.json --lift-prior p.json") == 0
    assert json.loads(capsys.readouterr().out)["decision"]["action"] == "1"
    assert "may worsen by 10%" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert run(common, "--html test.csv") == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: result.decide(), "choose a metric from 'sales', 'errors'"),
        (lambda result: result.decide("sales", {"errors": 2}), "2% is 0.02"),
        (lambda result: result.decide("sales", {"sales": 0.1}), "cannot also be a guardrail"),
        (lambda result: result.decide("sales", min_lift=-2), "2% is 0.02"),
        (lambda result: result.decide("sales", ["errors"]), "must map metrics to margins"),
        (lambda result: result.posterior("sales", where={"a": 1}), "where names 'a'"),
        (lambda result: totals([1, np.nan]).posterior("sales"), "no posterior for 'B'"),
        (lambda result: totals([1, 2], design=ts.Design(10)), "needs a time column"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(totals([40, 44]))
