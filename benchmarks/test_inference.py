import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import tossup as ts

import baselines
from contenders import best, contenders, today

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


def rockets_model(m):
    a, b = m.simulate("a", ts.Beta(1, 1)), m.simulate("b", ts.Beta(1, 1))
    m.observe(1, ts.Binomial(1, a))
    m.observe(98, ts.Binomial(100, b))
    return {"a_wins": a > b}


def rockets(size):
    particles = ts.infer(rockets_model, size, "importance", rng=1)
    return particles.mean("a_wins"), particles.std_error("a_wins"), particles.ess, particles.log_evidence


@contenders(
    rockets,
    best("the likelihood written out", baselines.rockets_written_out),
    today("`scipy.stats`", baselines.rockets_by_scipy),
)
def test_rockets(measure, contender):
    *summary, log_evidence = measure("Two rockets, by importance sampling", contender.run, SIZE)
    *expected, expected_log_evidence = rockets(SIZE)
    assert_allclose(summary, expected, rtol=0.1, atol=0)
    assert_allclose(log_evidence, expected_log_evidence, rtol=0, atol=0.03)
