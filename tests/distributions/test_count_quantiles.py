"""Quantiles of counts, against SciPy's and against their own tails."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import tossup as ts
from tossup.distributions.count_quantiles import search_quantile

RANDOM_COUNTS = {
    "NegativeBinomial": lambda rng: ts.NegativeBinomial(*10 ** rng.uniform(-2, 6, 2)),
    "Categorical": lambda rng: ts.Categorical(rng.dirichlet(np.ones(rng.integers(2, 40)))),
    "Truncated": lambda rng: ts.Truncated(ts.Poisson(10 ** rng.uniform(-1, 2)), low=1),
    "Truncated from SciPy": lambda rng: ts.Truncated(stats.geom(rng.random()), low=2, high=30),
}


@pytest.mark.parametrize("make", RANDOM_COUNTS.values(), ids=RANDOM_COUNTS)
def test_the_quantile_at_the_height_of_a_step_is_that_step(make):
    rng = np.random.default_rng(0)
    for _ in range(25):
        distribution = make(rng)
        counts = distribution.sample(20, rng=rng)
        assert_array_equal(distribution.ppf(distribution.cdf(counts)), counts)
        assert_array_equal(distribution.isf(distribution.sf(counts)), counts)


@pytest.mark.parametrize("guess", [np.nan, -np.inf, 0, 31.4, 1e6, np.inf])
@pytest.mark.parametrize("upper", [False, True])
def test_any_guess_finds_the_quantile(guess, upper):
    q = np.array([[0], [1e-9], [0.3], [0.999], [1]])
    for ours, scipys in [
        (ts.Poisson([3, 900]), stats.poisson([3, 900])),
        (ts.Binomial(40, [0.1, 0.9]), stats.binom(40, [0.1, 0.9])),
    ]:
        expected = np.maximum(scipys.isf(q) if upper else scipys.ppf(q), 0)
        assert_array_equal(search_quantile(ours, q, np.full((5, 2), guess), upper=upper), expected)


def test_a_negative_binomials_quantiles_are_scipys_between_the_steps():
    rng = np.random.default_rng(0)
    mean, dispersion = 10 ** rng.uniform(-3, 6, (2, 500))
    ours, scipys = ts.NegativeBinomial(mean, dispersion), stats.nbinom(dispersion, dispersion / (dispersion + mean))
    q = rng.random(500)
    assert_array_equal(ours.ppf(q), scipys.ppf(q))
    assert_array_equal(ours.isf(q), scipys.isf(q))
