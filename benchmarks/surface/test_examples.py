"""The worked examples, at their own sizes. Those that need `infer` are timed in `../test_inference.py`."""

import numpy as np
import pytest
from scipy import special

import tossup as ts

import baselines
import tabulating
from baselines import RNG


def rank_counts(successes, trials, prior=1):
    a = np.array([successes], float) + prior
    return tabulating.Beta().rank(a, np.add(trials, 2 * prior) - a)


@pytest.mark.parametrize(
    ("name", "successes", "trials", "prior"),
    [
        ("Two synthesisers", [197, 93], [500, 200], 1),
        ("Film poster", [680, 700], [1000, 1000], 2),
        ("Two rockets", [1, 98], [1, 100], 1),
    ],
)
def test_chance(versus, name, successes, trials, prior):
    versus(
        name,
        lambda: ts.prob_best(ts.Beta.from_counts(successes, trials, (prior, prior))),
        lambda: rank_counts(successes, trials, prior)[0][0],
        "integration",
        atol=1e-7,
    )


def test_licence_fee(versus):
    fee = ts.Regret(value=50, cost=[0, 2])
    versus(
        "Two synthesisers, with a licence fee",
        lambda: ts.decide(ts.Beta.from_counts([197, 93], [500, 200]), fee).expected_loss,
        lambda: 50 * rank_counts([197, 93], [500, 200])[1][0] + fee.cost,
        "integration",
        atol=1e-7,
    )


def test_launch_insurance(versus):
    losses = {"insure": lambda failure: 1, "go bare": lambda failure: 50 * failure}

    def by_numpy():
        draws = RNG.beta(1, 4, baselines.DRAWS)
        return [np.mean(loss(draws)) for loss in losses.values()]

    versus(
        "Launch insurance",
        lambda: ts.decide(ts.Beta.from_counts(0, 3), losses).expected_loss,
        by_numpy,
        "the mean of 20,000 draws",
        rtol=0.03,
    )


def test_bandit_experiment(versus, size):
    design = ts.Design(100, "thompson", ts.stop.ValueRemaining(0.01), min_days=14, max_days=1000, prior=(1, 1))
    rates, runs = [0.04, 0.05], size(20_000, 1000)
    versus(
        "A bandit experiment, 20,000 runs",
        lambda: design.simulate(rates, runs, rng=1).days.mean(),
        lambda: baselines.bandit_experiment(baselines.look_by_integration, rates, runs).mean(),
        "integration, over runs",
        atol=300 / np.sqrt(runs),
    )


def peeking_by_numpy(runs):
    """The share of runs that name a winner, with all that are unfinished advanced together."""
    a, b = np.ones((2, runs, 2))
    for _ in range(30):
        successes = RNG.binomial(500, 0.04, a.shape)
        a, b = a + successes, b + (500 - successes)
        x = special.expit(
            np.log(a[:, 0] / b[:, 0]) + np.sqrt(1 / a[:, 0] + 1 / b[:, 0]) * baselines.HERMITE_NODES[:, None]
        )
        logs = a[:, 0] * np.log(x) + b[:, 0] * np.log1p(-x) + baselines.LOG_HERMITE_WEIGHTS[:, None]
        chance = (special.softmax(logs, axis=0) * special.betainc(a[:, 1], b[:, 1], x)).sum(axis=0)
        going = np.abs(chance - 0.5) < 0.45
        a, b = a[going], b[going]
    return 1 - len(a) / runs


def test_daily_peeking(versus, size):
    design, runs = (
        ts.Design(1000, stop=ts.stop.ProbBest(0.95), min_days=1, max_days=30, prior=(1, 1)),
        size(10_000, 2000),
    )
    versus(
        "Daily peeking, 10,000 runs",
        lambda: np.mean(design.simulate([0.04, 0.04], runs, rng=1).winner >= 0),
        lambda: peeking_by_numpy(runs),
        "integration, over runs",
        atol=3 / np.sqrt(runs),
    )
