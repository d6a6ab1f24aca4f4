"""The boundaries of a group-sequential test, and the plans that are made with it."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import tossup as ts
from tossup.cli import main
from tossup.comparison.sequential import pivot_bayes_factors
from tossup.planning import classical_sample_size

ERRORS = ts.Guardrail(0.1, 0.05, minimize=True)
RAMP = ts.Ramp({1: {"A": 9, "B": 1}, 4: {"A": 1, "B": 1}})


def chance_between(shares, low, high, drift=0.0):
    """That the z value is within these limits at each look, by SciPy."""
    shares = np.array(shares)
    correlation = np.sqrt(np.minimum.outer(shares, shares) / np.maximum.outer(shares, shares))
    normal = type(stats.multivariate_normal)(seed=1)  # SciPy 1.13 takes no tolerance once the law is frozen
    return normal.cdf(high, drift * np.sqrt(shares), correlation, abseps=1e-7, releps=1e-7, lower_limit=low)


@pytest.mark.kernels
def test_the_reference_boundaries():
    found = ts.stop.GroupSequential().boundaries([0.2, 0.4, 0.6, 0.8, 1.0])
    assert_allclose(found, [4.8769, 3.3570, 2.6803, 2.2898, 2.0310], rtol=0, atol=5e-5)
    assert ts.stop.GroupSequential(0.05).boundaries([1]) == pytest.approx(stats.norm.isf(0.05))


@pytest.mark.kernels
@pytest.mark.parametrize(
    "shares",
    [pytest.param([0.1, 0.5, 0.51, 0.9], marks=pytest.mark.slow), [0.3, 0.3001, 0.7, 1.4], [0.001, 0.999, 1]],
    ids=str,
)
@pytest.mark.parametrize("spending", [pytest.param(1, marks=pytest.mark.slow), 3])
def test_boundaries_spend_their_share_at_uneven_looks(shares, spending):
    found = ts.stop.GroupSequential(0.05, spending=spending).boundaries(shares)
    for looks in range(2, len(shares) + 1):
        spent = 1 - chance_between(shares[:looks], [-np.inf] * looks, found[:looks])
        assert spent == pytest.approx(0.05 * min(shares[looks - 1], 1) ** spending, abs=3e-6)


@pytest.mark.kernels
def test_the_futility_boundary_spends_the_chance_of_missing_the_lift():
    rule, shares = ts.stop.GroupSequential(power=0.9, spending=2), [0.3, 0.6, 1]
    high, low = rule.boundaries(shares), rule.futility_boundaries(shares)
    drift = (low[0] - stats.norm.ppf(0.1 * 0.3**2)) / np.sqrt(0.3)
    assert low[-1] == pytest.approx(high[-1], abs=1e-5)
    for looks, spent in [(2, 0.1 * (0.6**2 - 0.3**2)), (3, 0.1 * (1 - 0.6**2))]:
        limits = [*low[: looks - 1], -np.inf], [*high[: looks - 1], low[looks - 1]]
        assert chance_between(shares[:looks], *limits, drift) == pytest.approx(spent, abs=3e-6)


@pytest.mark.kernels
@pytest.mark.slow
def test_a_year_of_daily_looks_holds_its_error_rate():
    shares, rng = np.arange(1, 366) / 365, np.random.default_rng(0)
    z = rng.normal(size=(40_000, 365)).cumsum(axis=1) / np.sqrt(np.arange(1, 366))
    assert (z > ts.stop.GroupSequential().boundaries(shares)).any(axis=1).mean() == pytest.approx(0.025, abs=0.0025)


@pytest.mark.kernels
@pytest.mark.parametrize("family", [ts.Beta, ts.Gamma])
@pytest.mark.parametrize("null_lift", [0, -0.1, 0.3])
def test_the_evidence_about_a_margin_rests_on_the_likelihood_ratio(family, null_lift):
    events, trials, deviation = np.array([300.0, 55.0]), np.array([500.0, 80.0]), 0.2
    rest = trials - events if family is ts.Beta else trials

    def misfit(rates):
        return -(events @ np.log(rates) + rest @ (np.log1p(-rates) if family is ts.Beta else -rates))

    null = optimize.minimize_scalar(lambda p: misfit(p * np.array([1, 1 + null_lift])), bounds=(0.1, 0.75))
    posterior = family(events, rest)
    means, variances = posterior.mean(), posterior.var() * [(1 + null_lift) ** 2, 1]
    z = np.sqrt(2 * (null.fun - misfit(means))) * np.sign(means[1] - (1 + null_lift) * means[0])
    error = np.sqrt(max(variances.sum(), variances @ (trials / trials[::-1])))
    expected = stats.norm.pdf(z, 0, np.hypot(1, deviation * events.sum() / trials.sum() / error)) / stats.norm.pdf(z)
    if null_lift:
        expected = (
            expected + stats.norm.pdf(z, np.array([1, -1]) * null_lift * 0.6 / error).mean() / stats.norm.pdf(z)
        ) / 2
    found = pivot_bayes_factors(ts.LiftPrior(deviation).pool(posterior), 0, minimize=False, null_lift=null_lift)
    assert found.against_pivot[1] == pytest.approx(np.sign(z) * expected, rel=1e-5)


def test_a_plan_is_little_longer_than_the_classical_test_and_usually_shorter():
    plan = ts.Design(4000).days_needed(0.05, 0.1, rng=1)
    assert isinstance(plan.design.stop, ts.stop.GroupSequential)
    assert (plan.days, plan.classical_days) == (18, 16)
    for plan in (ts.Design(3000).days_needed(0.05, 0.1, rng=1), ts.Design(400).days_needed(0.05, 0.1, rng=1)):
        days = np.array([plan.days, plan.with_lift.mean_days, plan.without_lift.mean_days])
        multiples = days * plan.design.visitors_per_day / plan.classical_visitors
        print(f"{plan.days} days: {multiples.round(3)}")
        assert (multiples <= [1.155, 0.78, 0.62]).all()  # a whole day is 0.05 of the shorter one
        assert plan.with_lift.ship_rate > 0.79


def test_the_classical_size_allows_for_the_arms():
    plan = ts.Design(20_000).days_needed(0.05, 0.1, arms=4, runs=2000, rng=1)
    size, rng = plan.classical_visitors_per_arm, np.random.default_rng(0)
    assert (
        size == classical_sample_size(0.05, 0.055, arms=4) == classical_sample_size(0.05, 0.055, significance=0.05 / 3)
    )
    rates = rng.binomial(size, 0.05, (20_000, 4)) / size
    z = (rates[:, 1:] - rates[:, :1]) / np.sqrt(2 * 0.05 * 0.95 / size)
    assert 0.04 < (np.abs(z) > stats.norm.isf(0.025 / 3)).any(axis=1).mean() < 0.05


@pytest.mark.parametrize(
    ("options", "lift"),
    [
        ({"guardrails": {"errors": ERRORS}}, 0.1),
        ({"allocation": RAMP}, 0.1),
        ({"min_lift": -0.05}, 0),
        ({"minimize": True, "min_lift": -0.05}, 0.01),
        ({"stop": ts.stop.GroupSequential(0.005, 0.9)}, 0.1),
    ],
)
def test_plans_reach_their_power_and_the_detectable_lift_agrees(options, lift):
    plan = ts.Design(20_000, **options).days_needed(0.05, lift, runs=4000, rng=1)
    assert plan.power - 0.02 < plan.with_lift.ship_rate < plan.power + 0.1
    assert plan.without_lift.ship_rate < 1.3 * plan.design.stop.alpha + 0.003
    assert plan.classical_days <= plan.days <= 1.2 * plan.classical_days + 1
    assert plan.design.detectable_lift(0.05, runs=4000, rng=2).lift == pytest.approx(lift, abs=0.015)


def test_a_worsening_is_planned_for_without_giving_up():
    plan = ts.Design(4000).days_needed(0.05, -0.1, runs=4000, rng=1)
    assert (plan.with_lift.winner == 0).mean() == pytest.approx(0.81, abs=0.03)
    assert "Finds the lift" in str(plan)


def test_an_explicit_rule_is_calibrated_and_kept():
    plan = ts.Design(4000, stop=ts.stop.Evidence()).days_needed(0.05, 0.1, runs=4000, rng=1)
    assert isinstance(plan.design.stop, ts.stop.Evidence)
    assert plan.without_lift.wrong_winner_rate == pytest.approx(0.05, abs=0.015)
    bandit = ts.Design(4000, "thompson").days_needed(0.05, 0.3, runs=1000, rng=1)
    assert isinstance(bandit.design.stop, ts.stop.AlwaysValid)


def test_judge_follows_the_sample_and_not_only_the_day():
    design = ts.Design(4000, stop=ts.stop.GroupSequential(spending=3), max_days=18)
    assert design.judge([1800, 1940], 36_000, 18) == (True, 1)
    assert design.judge([1800, 1940], 36_000, 9) == (True, 1)  # twice the traffic, so the sample is in
    assert design.judge([900, 1000], 18_000, 9) == (False, -1)
    assert design.judge([900, 1000], 18_000, 18) == (True, 1)  # half of it, and the days are up
    assert design.judge([1200, 1190], 24_000, 12) == (True, -1)
    assert design.judge({"new": 1940, "old": 1800}, 36_000, 18, control="old") == (True, "new")
    assert design.judge([1940, 1800], 36_000, 18, control=1) == (True, 0)
    assert design.judge([0, 0], 0, 1) == (False, -1)


def test_judge_needs_the_guardrails():
    design, sales = ts.Design(4000, guardrails={"errors": ERRORS}), {"A": 5000, "B": 6000}
    for errors, verdict in [(9900, (True, "B")), (10_500, (False, None)), (12_000, (True, "A"))]:
        assert design.judge(sales, 100_000, 50, guardrails={"errors": ({"B": errors, "A": 10_000}, 100_000)}) == verdict
    with pytest.raises(ValueError, match="pass the data of 'errors' as guardrails="):
        design.judge(sales, 100_000, 50)


def test_a_design_with_everything_saves():
    ramp = ts.Ramp({1: {0: 9, 1: 1}, 4: {0: 1, 1: 1}})
    design = ts.Design(9, ramp, ts.stop.GroupSequential(spending=2), min_lift=-0.01, guardrails={"errors": ERRORS})
    assert ts.Design.from_json(design.to_json()) == pickle.loads(pickle.dumps(design)) == design
    assert len({design, design}) == 1


def test_the_command_plans_for_guardrails_and_a_ramp(capsys):
    options = "plan --baseline 5% --lift 10% --visitors-per-day 20000 --runs 500 --seed 1 --json"
    more = "--guardrail errors=+5% baseline=10% --guardrail spend=-5% baseline=3 sd=2 --ramp 1 A=9 B=1 --ramp 4 A=1 B=1"
    assert main(f"{options} {more}".split()) == 0
    guardrails = {"errors": ERRORS, "spend": ts.Guardrail(3, 0.05, minimize=False, sd=2.0)}
    expected = ts.Design(20_000, RAMP, guardrails=guardrails).days_needed(0.05, 0.1, runs=500, rng=1)
    assert json.loads(capsys.readouterr().out)["with_lift"]["ship_rate"] == expected.to_dict()["with_lift"]["ship_rate"]
    assert main(f"{options} --guardrail errors=5% baseline=10%".split()) == 2
    assert "the signed change" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ts.stop.GroupSequential(0.9), "alpha must be under 0.5"),
        (lambda: ts.stop.GroupSequential(spending="pocock"), "spending must be"),
        (lambda: ts.stop.GroupSequential().boundaries([0.5, 0.4]), "must rise"),
        (lambda: ts.stop.GroupSequential().boundaries([20, 40, 100]), "only the last may reach 1"),
        (lambda: ts.stop.GroupSequential().winner(ts.Beta([1, 2], 3)), "ask its Design to judge"),
        (lambda: ts.Design(9, "thompson", ts.stop.GroupSequential()), "fixed beforehand"),
        (lambda: ts.Design(9, stop=ts.stop.GroupSequential()).sweep([0.1, 0.1]), "no threshold to tune"),
        (lambda: ts.Design(9, stop=ts.stop.ProbBest(), guardrails={"e": ERRORS}), "need a control"),
        (lambda: ts.Design(9, guardrails={"e": 0.02}), "must be such as"),
        (lambda: ts.Design(9, ts.Ramp({"2025-01-01": {"A": 1, "B": 1}})), "counts whole days from 1"),
        (lambda: ts.Design(9, ts.Ramp({1: {"A": 1, "B": 1}, 3: {"A": 1}})), "needs a share above 0 for each"),
        (lambda: ts.Design(9).simulate([0.1, 0.1], guardrails={"e": [0.1, 0.1]}), "has no guardrail 'e'"),
        (lambda: ts.Design(999, min_lift=0.1).days_needed(0.1, 0.05), "should not ship"),
        (lambda: ts.Design(99, max_days=9, guardrails={"e": ERRORS}).detectable_lift(0.1), "whatever the lift"),
        (lambda: ts.Guardrail(10, 0.02, minimize=True), "4% is 0.04"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
