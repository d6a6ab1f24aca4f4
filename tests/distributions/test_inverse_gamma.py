import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import tossup as ts
from tossup.distributions import InverseGamma

pytestmark = pytest.mark.kernels


def random_arms(seed, arms):
    rng = np.random.default_rng(seed)
    shape = 1 + np.exp(rng.uniform(-2, 9) + rng.normal(0, 1.5, arms))
    return shape, shape * np.exp(rng.normal(0, 1, arms) / np.sqrt(shape.min())) * 10.0 ** rng.integers(-5, 6)


def expectation(function, shape, scale):
    """Over one inverse Gamma, in the log of its value."""
    arm = stats.invgamma(shape, scale=scale)
    knots = np.log([*arm.ppf([1e-15, 1e-4, 0.1, 0.5]), *arm.isf([0.1, 1e-4, 1e-15])])

    def integrand(log):
        return np.exp(log) * arm.pdf(np.exp(log)) * function(np.exp(log))

    return integrate.quad_vec(integrand, knots[0], knots[-1], points=knots[1:-1], epsabs=1e-13, epsrel=1e-12)[0]


def test_its_own_methods_are_scipys():
    ours, theirs = InverseGamma([2.5, 40], 7), stats.invgamma([2.5, 40], scale=7)
    x, q = np.array([[-1], [0], [0.2], [3], [np.inf]]), np.array([[0], [1e-9], [0.4], [1]])
    for method, points in {"pdf": x, "cdf": x, "sf": x, "ppf": q, "isf": q}.items():
        assert_allclose(getattr(ours, method)(points), getattr(theirs, method)(points), rtol=1e-10)
    assert_allclose([ours.mean(), ours.var()], theirs.stats())
    assert stats.kstest(ours[0].sample(5000, 1), stats.invgamma(2.5, scale=7).cdf).pvalue > 0.01


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_chances_and_losses_follow_from_the_race_of_the_reciprocals(seed, minimize):
    """Weighting an inverse Gamma by its value lowers its shape by 1."""
    shape, scale = random_arms(seed, 2 + seed % 3)
    chances, losses = ts.prob_best_and_loss(InverseGamma(shape, scale), minimize=minimize)
    assert_allclose(chances, ts.prob_best(ts.Gamma(shape, scale), minimize=not minimize), rtol=1e-3, atol=1e-10)
    means = scale / (shape - 1)
    best = means @ np.diag(ts.prob_best(ts.Gamma(shape - np.eye(len(shape)), scale), minimize=not minimize))
    assert_allclose(losses, np.abs(best - means), rtol=0, atol=1e-9 * means.max())


@pytest.mark.parametrize("seed", [0, 1, 2, 3, pytest.param(4, marks=pytest.mark.slow), 5])
def test_contrasts_match_quadrature(seed):
    shape, scale = random_arms(seed, 2)
    shape -= 0.7 * (seed % 2)
    arms, q = InverseGamma(shape, scale), np.array([0.025, 0.5, 0.975])
    wide, narrow = np.argsort(shape)
    other, difference = stats.invgamma(shape[wide], scale=scale[wide]), ts.difference(arms[wide], arms[narrow])
    gaps = difference.ppf(q)
    assert_allclose(expectation(lambda x: other.cdf(x + gaps), shape[narrow], scale[narrow]), q, rtol=0, atol=1e-7)
    density = expectation(lambda x: other.pdf(x + gaps), shape[narrow], scale[narrow])
    assert_allclose(difference.pdf(gaps), density, rtol=1e-6)
    assert_allclose(difference.cdf(gaps), q, rtol=0, atol=1e-7)
    lifts = stats.betaprime(*shape, -1, scale[1] / scale[0]).ppf(q)
    assert_allclose(ts.lift(arms[1], arms[0]).cdf(lifts), q, rtol=0, atol=1e-9)
    found = ts.compare(arms)
    assert_allclose([found.lift_low[1], found.lift[1], found.lift_high[1]], lifts, rtol=1e-6, atol=1e-8)
    assert_allclose([found.mean_low, found.mean_high], stats.invgamma(shape, scale=scale).interval(0.95), rtol=1e-7)


def test_a_far_tail_keeps_its_digits():
    arms = InverseGamma([400, 500], [400, 1500])
    assert ts.prob_best(arms)[0] == pytest.approx(stats.beta(400, 500).cdf(400 / 1900), rel=1e-3, abs=0)


def test_an_arm_with_no_mean_has_an_infinite_risk():
    assert ts.compare(InverseGamma([1, 50], [1, 50])).expected_loss.tolist() == [np.inf, np.inf]


def test_methods_for_symmetric_means_take_it_too():
    arms = InverseGamma([3000, 3000], [6000, 6300], n=50_000)
    alike = ts.StudentT.from_moments(50_000, [2, 2.1], 2.05**2 * 50_000 / 3000)
    prior, loss = ts.LiftPrior(sd=0.05), ts.Regret(1000)
    assert_allclose(ts.prob_best(arms, lift_prior=prior), ts.prob_best(alike, lift_prior=prior), rtol=0, atol=0.01)
    assert ts.value_of_information(arms, loss, 50_000) == pytest.approx(
        ts.value_of_information(alike, loss, 50_000), rel=0.2
    )
