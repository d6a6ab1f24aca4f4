from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tossup as ts

import baselines
from contenders import best, contenders, today, yardstick

RATES = [0.04, 0.05]
DAILY = ts.Design(100, "thompson", ts.stop.ValueRemaining(0.01), min_days=14, max_days=1000)


def assert_same_mean(runs, expected):
    error = expected.std() * np.sqrt(1 / len(runs) + 1 / len(expected))
    assert_allclose(runs.mean(), expected.mean(), rtol=0, atol=4 * error)


def bandit_experiment(rates, runs, workers=1):
    return DAILY.simulate(rates, runs, rng=1, workers=workers).days


by_integration = partial(baselines.bandit_experiment, baselines.look_by_integration)
by_sampling = partial(baselines.bandit_experiment, baselines.look_by_sampling)


@contenders(bandit_experiment, best("integration, over runs", by_integration), today("2,000 draws a look", by_sampling))
def test_bandit_experiment(measure, size, contender):
    runs = size(100, 30) if contender.run is by_sampling else size(10_000, 1000)
    days = measure("A bandit experiment, per day of a run", contender.run, RATES, runs, per=np.sum)
    assert_same_mean(days, bandit_experiment(RATES, 2000))


def per_visitor_thompson(rates, runs, visitors):
    design = ts.Design(100, "thompson", ts.stop.FixedHorizon(visitors // 100), refresh="visitor")
    return design.simulate(rates, runs, rng=1).trials


@contenders(per_visitor_thompson, best("over runs", baselines.per_visitor_thompson))
@pytest.mark.parametrize("rates", [RATES, [0.04, 0.048, 0.03, 0.037, 0.044]], ids=len)
def test_per_visitor(measure, size, contender, rates):
    runs, visitors = size(2000, 200), 1000
    work = f"Thompson sampling, {len(rates)} arms, per visitor"
    trials = measure(work, contender.run, rates, runs, visitors, per=runs * visitors)
    assert_same_mean(trials[:, 1], per_visitor_thompson(rates, runs, visitors)[:, 1])


@pytest.mark.any_build
@contenders(partial(bandit_experiment, workers=2), yardstick("`workers=1`", bandit_experiment))
def test_workers(measure, size, contender):
    runs = size(10_000, 100)
    days = measure("10,000 bandit experiments, `workers=2`", contender.run, RATES, runs)
    assert_array_equal(days, bandit_experiment(RATES, runs, workers=2))
