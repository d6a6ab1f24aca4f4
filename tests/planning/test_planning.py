import dataclasses
import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tossup as ts
from tossup.cli import main
from tossup.planning import classical_sample_size

RULES = [
    ts.stop.AlwaysValid(1.5),
    ts.stop.Evidence(1.5),
    ts.stop.ProbBest(0.9),
    ts.stop.ExpectedLoss(3e-4),
    ts.stop.ValueRemaining(0.05, 0.9),
    ts.stop.FixedHorizon(9, 0.8),
]
PEEKING = ts.Design(1000, "even", ts.stop.ProbBest(0.95), max_days=30)


def assert_agrees(estimate, value, its_error=0.0):
    assert abs(estimate - value) < 3.5 * np.hypot(estimate.std_error, its_error)


def test_the_published_bandit_experiment():
    design = ts.Design(
        100, "thompson", ts.stop.ValueRemaining(0.01, level=0.95), min_days=14, max_days=1000, prior=(1, 1)
    )
    runs = design.simulate([0.04, 0.05], runs=10_000, rng=1, workers=2)
    assert_agrees(runs.mean_days, 49.8, 0.35)
    assert_agrees(runs.right_winner_rate, 0.963, 0.0013)
    assert_agrees(runs.mean_conversions_lost, 14.2, 0.11)
    assert runs.days.min() == 14


@pytest.mark.parametrize(("threshold", "named", "error"), [(0.95, 0.465, 0.005), (0.998, 0.034, 0.002)])
def test_daily_peeking_names_false_winners(threshold, named, error):
    runs = dataclasses.replace(PEEKING, stop=ts.stop.ProbBest(threshold)).simulate([0.04, 0.04], rng=1)
    assert_agrees(runs.wrong_winner_rate, named, error)
    assert (runs.days[runs.winner == -1] == 30).all()
    assert_agrees(runs.no_winner_rate, 1 - named, error)
    assert stats.binomtest((runs.winner == 0).sum(), (runs.winner >= 0).sum()).pvalue > 1e-3


@pytest.mark.kernels
@pytest.mark.parametrize(("visitors", "rate"), [(7, 0.3), (900, 0.04), (900, 0.99), (10**9, 0.5), (10**9, 3e-9)])
def test_conversions_are_binomial(visitors, rate):
    runs = ts.Design(2 * visitors, stop=ts.stop.FixedHorizon(1)).simulate([rate, 1], 20_000, rng=1)
    assert (runs.trials == visitors).all()
    assert (runs.successes[:, 1] == visitors).all()
    law, jitter = stats.binom(visitors, rate), np.random.default_rng(0).random(20_000)
    assert stats.kstest(law.cdf(runs.successes[:, 0]) - jitter * law.pmf(runs.successes[:, 0]), "uniform").pvalue > 1e-3


@pytest.mark.kernels
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
@pytest.mark.parametrize(
    ("allocation", "refresh"), [([1, 2, 4], "day"), ("thompson", "day"), ("thompson", "visitor")], ids=str
)
def test_what_was_simulated_is_what_is_run(rule, allocation, refresh):
    design = ts.Design(200, allocation, rule, min_days=3, max_days=12, prior=(2, 20), refresh=refresh)
    runs = design.simulate([0.05, 0.08, 0.06], 150, rng=1, keep_paths=True)
    assert 0 < runs.no_winner_rate < 1
    for successes, trials, day, winner in zip(runs.successes, runs.trials, runs.days, runs.winner, strict=True):
        assert design.judge(successes, trials, day) == (True, winner)
    assert design.judge([0, 50, 0], [60, 60, 60], day=2) == (False, -1)
    final = runs.prob_best[np.arange(150), runs.days - 1]
    assert_allclose(final, ts.prob_best(ts.Beta.from_counts(runs.successes, runs.trials, (2, 20))), rtol=0, atol=1e-12)
    assert_allclose(np.nansum(runs.allocation, axis=1) * 200, runs.trials)


def test_allocations_follow_their_weights():
    fixed = ts.Design(10, [1, 2, 4], ts.stop.FixedHorizon(50)).simulate([0.1] * 3, 500, rng=1)
    assert_allclose(fixed.trials.mean(axis=0) / 500, np.array([1, 2, 4]) / 7, rtol=0, atol=0.002)
    daily = ts.Design(10_000, "thompson", ts.stop.FixedHorizon(3)).simulate([0.1] * 3, 200, rng=1, keep_paths=True)
    assert_allclose(daily.allocation[:, 1:], daily.prob_best[:, :-1], rtol=0, atol=0.025)


@pytest.mark.kernels
def test_per_visitor_sampling_matches_the_live_bandit():
    rates, rng, second = [0.2, 0.3], np.random.default_rng(0), []
    for bandit in ts.Bandit(range(2), (0.5, 0.5), rng=1).spawn(1500):
        for u in rng.random(120):
            arm = bandit.choose()
            bandit.update(arm, u < rates[arm])
        second.append(bandit.evidence()[1]["trials"])
    runs = ts.Design(40, "thompson", ts.stop.FixedHorizon(3), prior=(0.5, 0.5), refresh="visitor").simulate(
        rates, rng=1
    )
    assert stats.mannwhitneyu(runs.trials[:, 1], second).pvalue > 1e-3


def test_with_rates_drawn_from_the_prior_the_posterior_is_calibrated():
    runs = ts.Design(100, "thompson", ts.stop.ProbBest(0.8), prior=(4, 40)).simulate(
        ts.Beta([4, 4, 4], 40), 4000, rng=1
    )
    stopped = runs.winner >= 0
    claimed = ts.prob_best(ts.Beta.from_counts(runs.successes, runs.trials, (4, 40))).max(axis=1)
    assert_agrees(runs.right_winner_rate, (claimed * stopped).mean())


@pytest.mark.parametrize("refresh", ["day", "visitor"])
def test_workers_change_nothing(refresh):
    design = ts.Design(50, "thompson", refresh=refresh, max_days=40)
    one, two, fewer = (design.simulate([0.1, 0.15], n, rng=1, workers=w) for n, w in [(900, 1), (900, 2), (333, 1)])
    assert_array_equal([one.days, one.winner, one.conversions_lost], [two.days, two.winner, two.conversions_lost])
    assert_array_equal(one.days[:333], fewer.days)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
@pytest.mark.parametrize("rates", [[0.04, 0.04], [0.04, 0.042]], ids=["identical", "gap"])
def test_a_calibrated_design_holds_its_error_rate_on_fresh_seeds(rule, rates):
    calibrated = ts.Design(300, "even", rule, max_days=15).calibrate(rates, 0.05, rng=1)
    assert calibrated.simulate(rates, rng=1).wrong_winner_rate <= 0.05
    assert_agrees(calibrated.simulate(rates, rng=2).wrong_winner_rate, 0.05, 0.0025)


def test_a_sweep_equals_simulating_at_each_threshold():
    sweep = PEEKING.sweep([0.04, 0.043], 1000, rng=1)
    for index in (200, 700, 1200):
        runs = dataclasses.replace(PEEKING, stop=ts.stop.ProbBest(sweep.thresholds[index])).simulate(
            [0.04, 0.043], 1000, rng=1
        )
        for name in ("mean_days", "right_winner_rate", "wrong_winner_rate"):
            assert getattr(sweep, name)[index] == pytest.approx(getattr(runs, name))
        assert sweep.mean_days.std_error[index] == pytest.approx(runs.mean_days.std_error)
    assert "Wrong winner" in str(sweep)


def test_days_needed_beside_the_classical_test():
    assert classical_sample_size(0.04, 0.05, power=0.95) == pytest.approx(11_165, abs=1)
    plan = ts.Design(2000).days_needed(0.04, 0.25, power=0.95, runs=5000, rng=1)
    assert plan.classical_days == 12
    assert plan.with_lift.mean_days < 12 < plan.days < 20
    assert plan.with_lift.right_winner_rate == pytest.approx(0.955, abs=0.02)
    assert plan.without_lift.ship_rate == pytest.approx(0.025, abs=0.008)
    assert "11,166 visitors an arm" in str(plan)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ts.Design(0), "visitors_per_day must be at least 1"),
        (lambda: ts.Design(10, min_days=9, max_days=3), "max_days must be from min_days"),
        (lambda: ts.Design(10, "random"), "allocation must be"),
        (lambda: ts.Design(10, [1, -1]), "positive numbers"),
        (lambda: ts.Design(10, refresh="visitor"), "only to allocation='thompson'"),
        (lambda: ts.stop.ProbBest(95), "between 0 and 1"),
        (lambda: PEEKING.simulate([4, 5]), "write 4% as 0.04"),
        (lambda: PEEKING.simulate([0.1]), "2 to 1,000 arms"),
        (lambda: ts.Design(10, [1, 2]).simulate([0.1] * 3), "3 arms, but the allocation has 2 weights"),
        (lambda: ts.Design(10**8, "thompson", refresh="visitor").simulate([0.1, 0.1]), "too long to simulate"),
        (lambda: PEEKING.calibrate([0.1, 0.1], 1e-5), "at least 1,000,000 runs"),
        (
            lambda: ts.Design(10**7, stop=ts.stop.ValueRemaining(0.05)).calibrate([0.1, 0.1], runs=200),
            "no threshold holds",
        ),
        (lambda: ts.Design(10, max_days=20).days_needed(0.04, 0.01, runs=300), "reaches only"),
    ],
)
def test_impossible_designs(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_command(capsys):
    options = [
        "plan",
        "--threshold=95%",
        "--visitors-per-day=1000",
        "--max-days=30",
        "--runs=500",
        "--seed=1",
        "--json",
    ]
    assert main([*options, "--rates", "4%", "0.05"]) == 0
    assert json.loads(capsys.readouterr().out) == PEEKING.simulate([0.04, 0.05], 500, rng=1).to_dict()
    assert main([*options, "--baseline=4%", "--lift=50%"]) == 0
    assert json.loads(capsys.readouterr().out)["classical"]["days"] == 4
    assert main([*options, "--lift=50%"]) == 2
    assert "--baseline and --lift" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
@pytest.mark.parametrize(
    ("call", "status"),
    [
        (
            "ts.Design(100, 'thompson', ts.stop.FixedHorizon(9000)).simulate([.1, .1], 10**5, workers=2)",
            b"of 100,000",
        ),
        pytest.param(
            "ts.infer(lambda m: m.observe(0, ts.Normal(m.simulate('x', ts.Normal(0, 1)), 1)), 10**7, 'mcmc', chains=2)",
            b"draw ",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["simulate", "infer"],
)
def test_long_runs_show_progress_at_a_terminal_and_stop_on_ctrl_c(call, status):
    import os
    import pty

    ours, theirs = pty.openpty()
    script = f"import signal, tossup as ts; signal.signal(signal.SIGINT, signal.default_int_handler); {call}"
    with subprocess.Popen([sys.executable, "-c", script], stderr=theirs) as process, open(ours, "rb", 0) as screen:
        os.close(theirs)
        try:
            shown, deadline = b"", time.monotonic() + 60
            while status not in shown and time.monotonic() < deadline:
                shown += screen.read(100)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == -signal.SIGINT
            assert status in shown
        finally:
            process.kill()
