import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import tossup as ts

pytestmark = pytest.mark.kernels

PAIRS = [
    (ts.Uniform([0, -2], [1, 7]), stats.uniform([0, -2], [1, 9])),
    (ts.Exponential([0.5, 3]), stats.expon(scale=[2, 1 / 3])),
    (ts.LogNormal([0, 1], [1, 0.3]), stats.lognorm([1, 0.3], scale=[1, np.e])),
    (ts.Bernoulli([0.3, 0.9]), stats.bernoulli([0.3, 0.9])),
    (ts.Binomial([7, 40], [0.3, 0.1]), stats.binom([7, 40], [0.3, 0.1])),
    (ts.Poisson([0.2, 9]), stats.poisson([0.2, 9])),
    (ts.BetaBinomial([7, 40], [0.4, 12], [2, 30]), stats.betabinom([7, 40], [0.4, 12], [2, 30])),
]
CONJUGATE = [ts.Beta([0.5, 9], 3), ts.Gamma([0.5, 9], 3), ts.Normal([0, 5], 2), ts.StudentT([3, 9], 1, 2)]


@pytest.mark.parametrize(("ours", "scipys"), PAIRS, ids=lambda d: type(d).__name__)
def test_methods_match_scipy(ours, scipys):
    x, q = np.array([-1, 0, 0.5, 1, 3, 7, 12, 40, 41])[:, None], np.array([1e-6, 0.25, 0.6, 0.999, 1])[:, None]
    log_density = scipys.logpmf if hasattr(ours, "pmf") else scipys.logpdf
    assert_allclose(ours.logpdf(x), log_density(x), rtol=0, atol=1e-12)
    assert_allclose([ours.cdf(x), ours.sf(x)], [scipys.cdf(x), scipys.sf(x)], rtol=0, atol=1e-13)
    assert_allclose(ours.ppf(q), scipys.ppf(q))
    assert_allclose(ours.isf(q[:-1]), scipys.isf(q[:-1]))
    assert_allclose([ours.mean(), ours.var(), *ours.support()], np.broadcast_arrays(*scipys.stats(), *scipys.support()))
    assert (ours.logpdf([[-np.inf], [np.inf]]) == -np.inf).all()


@pytest.mark.parametrize("distribution", [ours for ours, _ in PAIRS] + CONJUGATE, ids=lambda d: type(d).__name__)
def test_samples_follow_the_cdf(distribution):
    draws, x = distribution.sample(40_000, rng=1), distribution.ppf([[0.1], [0.5], [0.8]])
    assert draws.shape == (40_000, 2)
    assert_allclose((draws[:, None] <= x).mean(axis=0), distribution.cdf(x), rtol=0, atol=0.01)
    assert np.shape(distribution[0].sample(rng=1)) == ()


def test_certain_outcomes():
    assert ts.Binomial(3, [[0], [1]]).pmf([0, 1, 3]) == pytest.approx(np.array([[1, 0, 0], [0, 0, 1]]))
    assert ts.Poisson(0).pmf([0, 1]) == pytest.approx([1, 0])
    assert ts.Binomial(0, 0.3).pmf(0) == pytest.approx(1)


@mpmath.workdps(60)
def test_huge_counts_and_tiny_values_keep_their_digits():
    log, lgamma, n, k = mpmath.log, mpmath.loggamma, mpmath.mpf(10**10), mpmath.mpf(3 * 10**9 + 50_000)
    p, choose = mpmath.mpf(0.3), lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
    binomial = choose + k * log(p) + (n - k) * log(1 - p)
    for got, want in [
        (ts.Binomial(1e10, 0.3).logpmf(float(k)), binomial),
        (ts.Beta(float(k + 1), float(n - k + 1)).logpdf(0.3), binomial + log(n + 1)),
        (ts.Poisson(3e9).logpmf(float(k)), k * log(3e9) - 3e9 - lgamma(k + 1)),
        (ts.BetaBinomial(1e10, 1, 1).logpmf(float(k)), -log(n + 1)),
        (ts.BetaBinomial(10, 3e14, 7e14).logpmf(2), log(45 * p**2 * (1 - p) ** 8)),
        (ts.Gamma(0.5, 1).logpdf(1e-310), -log(1e-310) / 2 - lgamma(0.5)),
        (ts.Beta(1e-200, 1).logpdf(0.5), log(2e-200)),
        (ts.BetaBinomial(10, 1e-200, 1e-200).logpmf(0), log(0.5)),
        (ts.StudentT(1e15).logpdf(2), -2 - log(2 * mpmath.pi) / 2),
        (ts.StudentT(1).logpdf(1e200), -log(mpmath.pi) - 2 * log(1e200)),
    ]:
        assert got == pytest.approx(float(want), abs=1e-9)


@mpmath.workdps(30)
def test_small_shapes_keep_their_digits():
    shapes = np.arange(1, 1200) / 100
    want = [float((a - 1) * mpmath.log(a) - a - mpmath.loggamma(a)) for a in map(mpmath.mpf, shapes)]
    assert_allclose(ts.Gamma(shapes, 1).logpdf(shapes), want, rtol=0, atol=6e-15)


@pytest.mark.parametrize("shape", [2e5, 1e7, 1e9])
@mpmath.workdps(30)
def test_the_lower_tail_of_a_large_gamma_is_right_where_scipys_is_not(shape):
    x, a = shape - 5 * shape**0.5, mpmath.mpf(shape)
    want = float(
        mpmath.quad(
            lambda t: mpmath.exp((a - 1) * mpmath.log(t) - t - mpmath.loggamma(a)),
            np.linspace(x - 8 * shape**0.5, x, 9),
        )
    )
    assert ts.Gamma(shape, 1).cdf(x) == pytest.approx(want, rel=1e-8)
    assert ts.Gamma(shape, 1).ppf(want) == pytest.approx(x, abs=1e-7 * shape**0.5)


def test_predictives():
    assert ts.Beta.from_counts(3, 3).predictive().pmf(0) == pytest.approx(1 / 5)
    assert_allclose(ts.Beta(2, 5).predictive(8).pmf(range(9)), stats.betabinom(8, 2, 5).pmf(range(9)))


def test_fitting_a_prior():
    rng = np.random.default_rng(0)
    fitted = ts.Beta.fit_prior(rng.binomial(500, rng.beta(3, 40, 3000)), 500)
    assert_allclose([fitted.a, fitted.b], [3, 40], rtol=0.1)
    alike = ts.Beta.fit_prior([50] * 20, 1000)
    assert_allclose([alike.mean(), alike.a + alike.b], [0.05, 20_000], rtol=1e-3)
    assert ts.Beta.fit_prior([0, 0], 100) == ts.Beta(0.5, 200.5)
    with pytest.raises(ValueError, match="at least two arms"):
        ts.Beta.fit_prior([3, 0], [10, 0])


@pytest.mark.parametrize(
    "distribution", [ts.Beta.from_counts(999, [1e7, 2e8, 1e9]), ts.StudentT([3, 8], 0, 2)], ids=["beta", "t"]
)
def test_quantiles_invert_the_cdf_where_scipys_do_not(distribution):
    q = np.array([[1e-250], [1e-20], [0.025], [0.5]]) + np.zeros(len(distribution))
    assert_allclose([distribution.cdf(distribution.ppf(q)), distribution.sf(distribution.isf(q))], [q, q], rtol=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_a_fitted_prior_is_as_likely_as_scipy_s_best(seed):
    rng = np.random.default_rng(seed)
    trials = (10 ** rng.uniform(1, 1 + seed / 3, rng.integers(5, 300))).astype(int)
    successes = rng.binomial(trials, rng.beta(*10 ** rng.uniform(-0.3, 1.5, 2), len(trials)))

    def deficit(logs):
        return -stats.betabinom.logpmf(successes, trials, *np.exp(logs)).sum()

    fitted = ts.Beta.fit_prior(successes, trials)
    best = optimize.minimize(deficit, [0.0, 0.0], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-9})
    assert deficit(np.log([fitted.a, fitted.b])) <= best.fun + 1e-6


@pytest.mark.parametrize(("n", "a", "b"), [(0, 1, 1), (1, 0.2, 3), (10, 2, 3), (1000, 0.5, 0.5), (3000, 400, 9600)])
def test_beta_binomial_tails_match_sums_of_scipy_s_masses(n, a, b):
    ours, k = ts.BetaBinomial(n, a, b), np.arange(n + 1)
    masses = stats.betabinom.pmf(k, n, a, b)
    assert_allclose(ours.cdf(k), masses.cumsum(), rtol=1e-9, atol=1e-250)
    assert_allclose(ours.sf(k - 1), masses[::-1].cumsum()[::-1], rtol=1e-9, atol=1e-250)
    q = np.array([1e-6, 0.0251, 0.4, 0.9749])
    assert_allclose(ours.ppf(q), masses.cumsum().searchsorted(q))
    assert_allclose(ours.isf(1 - q), masses.cumsum().searchsorted(q))


def test_a_prior_is_not_fitted_to_more_trials_than_floats_can_count():
    with pytest.raises(ValueError, match=r"up to 1e\+15 trials"):
        ts.Beta.fit_prior([1, 2], 2**53)
