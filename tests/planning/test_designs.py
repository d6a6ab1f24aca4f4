"""The default rule, rules of the user's own, and metrics other than conversions."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import tossup as ts
from tossup.cli import main
from tossup.comparison.sequential import pivot_bayes_factors

RNG = np.random.default_rng(0)
REVENUE = (RNG.random(50_000) < 0.03) * RNG.lognormal(3, 1.2, 50_000)


@pytest.mark.parametrize(
    ("design", "means", "lift", "metric"),
    [
        (ts.Design(1000), [0.04] * 2, 0.1, {}),
        (ts.Design(10, max_days=2000), [0.3] * 2, 0.15, {}),
        (ts.Design(1000, [99, 1]), [0.04] * 2, 0.5, {}),
        (ts.Design(1000, [1, 9]), [0.99] * 2, 0.003, {}),
        (ts.Design(1000), [0.04] * 6, 0.2, {}),
        (ts.Design(1000, [90, 5, 5]), [0.04] * 3, 0.3, {}),
        (ts.Design(1000, "thompson", max_days=100), [0.04] * 2, 1, {}),
        (ts.Design(1000, lift_prior=ts.LiftPrior(scale=0.05, df=2)), [0.04] * 2, 0.1, {}),
        (ts.Design(1000, max_days=150), [1.0] * 2, 0.4, {"sample": REVENUE}),
        (ts.Design(1000, [9, 1], max_days=150), [1.0] * 2, 1.5, {"sample": REVENUE}),
        (ts.Design(100, max_days=150), [-5.0] * 2, -0.1, {"sd": 7}),
        (ts.Design(100, [1, 9]), [0.1] * 2, 0.3, {"sd": "poisson"}),
    ],
)
def test_the_default_rule_holds_its_error_rate_and_has_power(design, means, lift, metric):
    wrong = design.simulate(means, 1500, rng=1, **metric).wrong_winner_rate
    right = design.simulate([means[0], means[1] * (1 + lift), *means[2:]], 300, rng=1, **metric).right_winner_rate
    print(f"{design.allocation}, {len(means)} arms, {list(metric)}: errors {wrong:.1%}, power {right:.0%}")
    assert wrong < 0.04
    assert right > 0.7


@pytest.mark.kernels
def test_the_evidence_is_a_bayes_factor():
    error, level = np.hypot(0.3, 0.4), 10 * 0.64 + 11.5 * 0.36
    weights, deviations = (prior := ts.LiftPrior(scale=0.05, df=3)).components()

    def joint(gap):
        return stats.norm.pdf(1.5, gap, error) * (stats.norm.pdf(gap, 0, level * deviations) @ weights)

    expected = integrate.quad(joint, -3, 6, points=[0])[0] / stats.norm.pdf(1.5, 0, error)
    found = pivot_bayes_factors(prior.pool(ts.Normal([10, 11.5], [0.3, 0.4])), None, minimize=False)
    assert found.pivot == 1
    assert_allclose([found.weakest, *found.against_pivot], [expected, -expected, 0])


def test_an_arm_with_no_data_does_not_win():
    assert ts.Design(1000).judge([400, 0], [10_000, 0], 8) == (False, -1)
    assert not ts.stop.Evidence().should_stop(ts.Beta.from_counts([10, 0], [1_000_000, 3]))


@pytest.mark.parametrize("rule", [ts.stop.Evidence(1.5), ts.stop.ProbBest(0.9), ts.stop.ValueRemaining(0.03, 0.93)])
def test_a_borderline_verdict_is_the_same_every_time(rule):
    revenue = ts.Hurdle.from_moments(1000, [30, 30], np.stack([np.full(12, 50), np.linspace(70, 105, 12)], 1), 900)
    verdicts = [rule.winner(revenue).tolist() for _ in range(3)]
    assert verdicts == verdicts[:1] * 3
    assert set(verdicts[0]) == {-1, 1}


class Lead(ts.stop.Rule):
    def should_stop(self, posterior):
        return np.ptp(posterior.a, axis=-1) >= 20


def test_a_rule_of_ones_own_is_run_or_refused():
    runs = ts.Design(100, stop=Lead()).simulate([0.1, 0.12], 200, rng=1)
    assert (np.ptp(runs.successes, axis=1) >= 19.99).all()
    assert runs.mean_days < 25
    with pytest.raises(TypeError, match="no threshold to tune"):
        runs.design.calibrate([0.1, 0.1])

    class Never(ts.stop.ProbBest):
        def should_stop(self, posterior):
            return False

    with pytest.raises(TypeError, match="an answer for each experiment"):
        ts.Design(100, stop=Never()).simulate([0.1, 0.12])
    with pytest.raises(TypeError, match="must define should_stop"):
        ts.Design(100, stop=ts.stop.Rule()).simulate([0.1, 0.12])


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("metric", "draw"),
    [
        ({"sample": REVENUE}, lambda size: RNG.choice(REVENUE, size)),
        ({"sd": 3 * REVENUE.mean()}, lambda size: RNG.gamma(1 / 9, 9 * REVENUE.mean(), size)),
        ({"sd": "poisson"}, lambda size: RNG.poisson(REVENUE.mean(), size)),
    ],
    ids=["sample", "sd", "poisson"],
)
def test_simulated_totals_are_those_of_single_visitors(metric, draw):
    runs = ts.Design(1000, stop=ts.stop.FixedHorizon(3)).simulate([REVENUE.mean()] * 2, 3000, rng=1, **metric)
    assert (runs.trials == 1500).all()
    assert stats.ks_2samp(runs.successes.ravel(), draw((3000, 1500)).sum(axis=1)).pvalue > 1e-3


def test_a_simulated_mean_has_the_power_of_its_analysis():
    design = ts.Design(4000, [3, 1], ts.stop.FixedHorizon(1, 0.95))
    simulated = design.simulate([REVENUE.mean(), 2 * REVENUE.mean()], sample=REVENUE, rng=1).right_winner_rate
    frame = pd.DataFrame({"test": np.arange(600).repeat(4000), "arm": np.tile([0, 0, 0, 1], 600_000)})
    frame["spend"] = RNG.choice(REVENUE, len(frame)) * (1 + frame["arm"])
    chances = ts.analyze(frame, "arm", ts.Mean("spend"), by="test").table["prob_best"][1::2]
    assert (chances >= 0.95).mean() == pytest.approx(simulated, abs=0.06)


@pytest.mark.parametrize("refresh", ["day", "visitor"])
def test_minimizing_mirrors_maximizing(refresh):
    low = ts.Design(100, "thompson", ts.stop.ProbBest(), refresh=refresh, minimize=True).simulate([0.2, 0.1], rng=1)
    high = ts.Design(100, "thompson", ts.stop.ProbBest(), refresh=refresh).simulate([0.8, 0.9], rng=1)
    for name in ("right_winner_rate", "mean_days", "mean_conversions_lost"):
        assert getattr(low, name) == pytest.approx(getattr(high, name), abs=6 * getattr(high, name).std_error)
    assert low.design.judge([50, 10], [100, 100], 1) == (True, 1)


def test_hillstroms_spend_and_what_a_covariate_saves():
    plain, adjusted = (
        ts.Design(50_000).days_needed(0.653, 0.1, sd=11.59, correlation=r, runs=2000, rng=1) for r in (0, 0.6)
    )
    assert plain.classical_visitors == pytest.approx(989_000, abs=100)
    assert adjusted.classical_visitors == pytest.approx(0.64 * 989_000, abs=100)
    assert plain.with_lift.mean_days < plain.classical_days < plain.days < 1.6 * plain.classical_days
    assert adjusted.days / plain.days == pytest.approx(0.64, abs=0.08)


@pytest.mark.parametrize(
    ("design", "baseline", "metric"),
    [
        (ts.Design(1000, max_days=20), 0.04, {}),
        (ts.Design(1000, [3, 1], max_days=20, minimize=True), 2.5, {"sd": "poisson"}),
        (ts.Design(5000, max_days=20), REVENUE, {"arms": 3}),
        (ts.Design(1000, max_days=20), 0.04, {"correlation": 0.5}),
    ],
)
@pytest.mark.slow
def test_the_detectable_lift_needs_that_many_days(design, baseline, metric):
    plan = design.detectable_lift(baseline, runs=3000, rng=1, **metric)
    assert (plan.lift < 0) == design.minimize
    assert plan.with_lift.right_winner_rate == pytest.approx(0.8, abs=0.03)
    assert plan.without_lift.wrong_winner_rate < 0.065
    longer = ts.Design(design.visitors_per_day, design.allocation, minimize=design.minimize)
    assert longer.days_needed(baseline, plan.lift, runs=3000, rng=2, **metric).days == pytest.approx(20, abs=2)


def test_a_plan_for_several_arms_holds_between_two_when_the_rest_are_worse():
    design = ts.Design(3000, stop=ts.stop.Evidence()).days_needed(0.04, 0.2, arms=3, runs=4000, rng=1).design
    assert 1 - design.simulate([0.04, 0.04, 0.001], rng=2).no_winner_rate < 0.065


def test_a_refund_does_not_change_the_model():
    orders = np.r_[np.zeros(4750), np.full(250, 50.0)]
    plain, refunded = (ts.Design(200).days_needed(s, 1, runs=2000, rng=1) for s in (orders, np.r_[orders, -1]))
    assert plain.days == pytest.approx(refunded.days, abs=1)
    assert plain.classical_power == pytest.approx(0.42, abs=0.02)  # the doubled orders vary more


def test_a_design_saves():
    design = ts.Design(9, [2, 1], ts.stop.ValueRemaining(), prior=(2, 5), minimize=True, lift_prior=ts.LiftPrior(0.1))
    assert ts.Design.from_json(design.to_json()) == design
    stored = (
        '{"format": "tossup.Design", "version": 1, "visitors_per_day": 9, "allocation": "even", "refresh": "day", '
        '"stop": {"rule": "Evidence", "threshold": 20.0}, "min_days": 1, "max_days": 365, "prior": "auto", '
        '"minimize": false, "lift_prior": null}'
    )
    assert ts.Design.from_json(stored) == ts.Design(9, stop=ts.stop.Evidence())
    counts = [[7000, 10_500, 10_500], [7000, 7000, 10_500], [10_500, 7000, 7000]]
    assert ts.Design.from_json(stored).judge(counts, 140_000, 14) == ([False, True, True], [-1, 2, 0])
    with pytest.raises(ValueError, match="not the JSON of a Design"):
        ts.Design.from_json('{"format": "tossup.Design", "version": 3}')


def test_a_posterior_of_any_metric_can_be_judged():
    spend = ts.StudentT.from_moments({"a": 900, "b": 900}, {"a": 10, "b": 11}, 16)
    assert_array_equal(ts.Design(10, min_days=3).judge(spend, day=[2, 3]), [[False, True], [None, "b"]])


def test_command(tmp_path, capsys):
    options = ["plan", "--visitors-per-day=9000", "--runs=500", "--seed=1", "--json"]
    pd.DataFrame({"user": range(50_000), "spend": REVENUE}).to_csv(tmp_path / "past.csv", index=False)
    assert main([*options, "--sample", str(tmp_path / "past.csv"), "spend", "--max-days=9", "--minimize"]) == 0
    expected = ts.Design(9000, max_days=9, minimize=True).detectable_lift(REVENUE, runs=500, rng=1)
    assert json.loads(capsys.readouterr().out)["lift"] == expected.lift
    with pytest.raises(SystemExit):
        main([*options, "--baseline=4%", "--lift=5"])
    assert "does 5 mean 5%?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda design: design.days_needed(11.5, 0.1), "For a mean, pass sd too"),
        (lambda design: design.days_needed(0.5, 1.5), "impossible"),
        (lambda design: design.days_needed(REVENUE, 0.1, sd=3), "leave sd out"),
        (lambda design: design.days_needed([1, 2, 3], 0.1), "at least 20 past values"),
        (lambda design: design.days_needed([np.nan, *REVENUE], 0.1), "nan at position 0"),
        (lambda design: design.days_needed(0.1, 0.1, correlation=1), "between -1 and 1"),
        (lambda design: design.simulate([1, 2], sd=-1), "sd must be positive"),
        (lambda design: ts.Design(3, max_days=2).detectable_lift(0.5, runs=300), "is found in only"),
        (lambda design: ts.stop.Evidence(0.95), "a Bayes factor over 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(ts.Design(1000))
