import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tossup as ts

import baselines
from contenders import best, contenders, peer, today

SIZE = 10**6
X = np.random.default_rng(0).normal(size=SIZE)
LOG_WEIGHTS = stats.norm.logpdf(X, 1, 0.8) - stats.norm.logpdf(X)


def weighted_summary(x, log_weights):
    particles = ts.Particles(x, log_weights)
    return particles.mean(), particles.std_error(), particles.ess, particles.log_evidence


@contenders(weighted_summary, best("sums in blocks", baselines.weighted_summary))
def test_weighted_summary(measure, contender):
    answer = measure("Mean, standard error, ESS and evidence", contender.run, X, LOG_WEIGHTS)
    assert_allclose(answer, weighted_summary(X, LOG_WEIGHTS), rtol=1e-9, atol=0)


def systematic(log_weights, seed):
    return ts.Particles(X, log_weights).resample_indices(rng=seed)


@contenders(
    systematic,
    best("`ceil`, `bincount` and `cumsum`", baselines.systematic_by_counting),
    today("`searchsorted`", baselines.systematic_by_search),
)
def test_systematic_resampling(measure, contender):
    ancestors = measure("Systematic resampling", contender.run, LOG_WEIGHTS, 1)
    # Rounding can move a point that lies on a boundary to the next particle.
    assert np.count_nonzero(ancestors != systematic(LOG_WEIGHTS, 1)) <= 5


def resample(method):
    return ts.Particles(X, LOG_WEIGHTS).resample_indices(method=method, rng=baselines.RNG)


def resample_by_particles(method):
    package = pytest.importorskip("particles.resampling")
    return package.resampling(method, package.exp_and_normalise(LOG_WEIGHTS))


@contenders(resample, peer("particles", resample_by_particles))
@pytest.mark.parametrize("method", ["residual", "multinomial"])
def test_other_resampling(measure, contender, method):
    assert_allclose([X[contender.run(method)].mean()], 1, rtol=0, atol=0.01)
    measure(f"{method.capitalize()} resampling", contender.run, method)


def evaluate_policy(rewards, logged, target):
    found = ts.evaluate_policy(rewards, logged=logged, target=target)
    return found.value, found.std_error, found.ess


def evaluate_by_numpy(rewards, logged, target):
    weights = target / logged
    total = weights.sum()
    value = weights @ rewards / total
    errors = weights * (rewards - value)
    return value, np.sqrt(errors @ errors) / total, total**2 / (weights @ weights)


@contenders(evaluate_policy, best("five lines, with no diagnostics", evaluate_by_numpy))
def test_evaluate_policy(measure, contender):
    rng = np.random.default_rng(0)
    rewards, logged = (rng.random(SIZE) < 0.1).astype(float), rng.uniform(0.2, 0.6, SIZE)
    log = rewards, logged, logged * rng.uniform(0.5, 1.5, SIZE)
    answer = measure("`evaluate_policy`, a million rows", contender.run, *log)
    assert_allclose(answer, evaluate_by_numpy(*log), rtol=1e-6)


def evaluate_units(rewards, logged, target, unit):
    found = ts.evaluate_policy(rewards, logged, target, unit=unit)
    return found.value, found.std_error, found.ess


def evaluate_units_by_numpy(rewards, logged, target, unit):
    """Small integers are counted as they are. Other IDs are numbered first."""
    if unit.min() < 0 or unit.max() >= len(unit):
        unit = np.unique(unit, return_inverse=True)[1]
    weights = target / logged
    totals, earned = np.bincount(unit, weights), np.bincount(unit, weights * rewards)
    total = totals.sum()
    value = earned.sum() / total
    errors = (earned - value * totals) / np.sqrt(1 - totals / total)
    return value, np.sqrt(errors @ errors) / total, total**2 / (totals @ totals)


@contenders(evaluate_units, best("`unique` if needed and `bincount`, with no diagnostics", evaluate_units_by_numpy))
@pytest.mark.parametrize("ids", ["small", "64-bit"])
def test_evaluate_policy_by_unit(measure, contender, ids):
    rng, pages = np.random.default_rng(0), SIZE // 5
    rewards, logged = (rng.random(SIZE) < 0.1).astype(float), rng.uniform(0.2, 0.6, SIZE)
    page_ids = np.arange(pages) if ids == "small" else rng.integers(2**63, size=pages)
    log = rewards, logged, logged * rng.uniform(0.5, 1.5, SIZE), rng.permutation(np.repeat(page_ids, 5))
    answer = measure(f"`evaluate_policy`, a million shuffled rows, five to a unit, {ids} IDs", contender.run, *log)
    assert_allclose(answer, evaluate_units_by_numpy(*log), rtol=1e-6)
