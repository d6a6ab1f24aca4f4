from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tossup as ts

import baselines
from contenders import best, contenders, fresh, today, yardstick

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


@contenders(ts.stop.GroupSequential().boundaries, best("recursive integration", baselines.spending_boundaries))
def test_boundaries(measure, contender):
    schedules = np.cumsum(np.random.default_rng(0).uniform(0.8, 1.2, (1000, 20)), axis=1)
    schedules /= schedules[:, -1:]
    measure("Group-sequential boundaries, 20 uneven looks", fresh(contender.run, schedules))
    assert_allclose(contender.run(schedules[0])[3:], ts.stop.GroupSequential().boundaries(schedules[0])[3:], atol=1e-3)


PLANNED = ts.Design(4000, stop=ts.stop.GroupSequential(spending=3), max_days=18)


def group_sequential_days(rates, runs):
    return PLANNED.simulate(rates, runs, rng=1).days


def by_z_tests(rates, runs):
    shares = np.arange(1, 19) / 18
    boundaries = PLANNED.stop.boundaries(shares), PLANNED.stop.futility_boundaries(shares)
    return baselines.group_sequential_days(rates, runs, 2000, *boundaries)


@contenders(group_sequential_days, best("z tests, given the boundaries", by_z_tests))
def test_group_sequential(measure, contender):
    days = measure("A group-sequential test, per day of a run", contender.run, [0.05, 0.055], 10_000, per=np.sum)
    assert_same_mean(days, group_sequential_days([0.05, 0.055], 10_000))


@pytest.mark.any_build
@contenders(partial(bandit_experiment, workers=2), yardstick("`workers=1`", bandit_experiment))
def test_workers(measure, size, contender):
    runs = size(10_000, 100)
    days = measure("10,000 bandit experiments, `workers=2`", contender.run, RATES, runs)
    assert_array_equal(days, bandit_experiment(RATES, runs, workers=2))
