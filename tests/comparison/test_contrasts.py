import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import tossup as ts

from strategies import magnitudes, posteriors

pytestmark = pytest.mark.kernels

QUANTILES = np.array([1e-4, 0.025, 0.3, 0.5, 0.975])


@pytest.mark.parametrize(
    ("contrast", "frozen"),
    [
        (ts.difference(ts.Normal(3, 4), ts.Normal(1, 3)), stats.norm(2, 5)),
        (ts.difference(ts.StudentT(1, 3, 2), ts.StudentT(1, 1, 0.01)), stats.cauchy(2, 2.01)),
        (ts.difference(ts.Beta(1, 1), ts.Beta(1, 1)), stats.triang(0.5, -1, 2)),
        (ts.difference(ts.Gamma(1, 2), ts.Gamma(1, 2)), stats.laplace(0, 0.5)),
        (ts.lift(ts.Gamma(7, 2), ts.Gamma(0.4, 3)), stats.betaprime(7, 0.4, -1, 1.5)),
    ],
    ids=["normal", "cauchy", "triangular", "laplace", "beta prime"],
)
def test_closed_forms(contrast, frozen):
    x = frozen.ppf(QUANTILES)
    assert_allclose(contrast.cdf(x), QUANTILES, rtol=0, atol=1e-10)
    assert_allclose(contrast.sf(x), 1 - QUANTILES, rtol=0, atol=1e-10)
    assert_allclose(contrast.pdf(x), frozen.pdf(x), rtol=1e-7)
    assert_allclose(contrast.ppf(QUANTILES), x, rtol=1e-7, atol=1e-9)
    assert_allclose(contrast.ppf([0, 1]), frozen.support())


@given(magnitudes(-2, 7), magnitudes(-2, 7), st.floats(0.01, 0.99))
def test_the_ratio_of_gammas_is_beta_prime(top, bottom, q):
    share = special.betaincinv(top, bottom, q)
    assume(1e-4 < share < 1 - 1e-6)
    lift = ts.lift(ts.Gamma(top, 1), ts.Gamma(bottom, 1))
    assert lift.cdf(share / (1 - share) - 1) == pytest.approx(q, abs=1e-8)


@pytest.mark.parametrize("r", [-30, -1.5, -1, -0.4, 0, 0.3, 1, 2.5])
@pytest.mark.parametrize("loc", [-40, -0.5, 0, 1])
def test_lift_divides_by_the_size_of_a_control_that_may_be_negative(loc, r):
    control, treatment = stats.norm(loc, 1), stats.t(4, loc + 0.7, 2)
    lift = ts.lift(ts.StudentT(4, loc + 0.7, 2), ts.Normal(loc, 1))

    def integrand(x):
        y = x + r * abs(x)
        return control.pdf(x) * np.array([treatment.cdf(y), abs(x) * treatment.pdf(y)])

    want = integrate.quad_vec(integrand, loc - 9, loc + 9, points=[0], epsabs=1e-12)[0]
    assert_allclose([lift.cdf(r), lift.pdf(r)], want, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("a0", "a1"), [(0.51, 0.51), (0.3, 0.8), (2, 0.01)])
def test_density_where_both_arms_are_singular(a0, a1):
    want = np.exp(special.betaln(a0 + a1 - 1, 7) - special.betaln(a0, 3) - special.betaln(a1, 5))
    assert ts.difference(ts.Beta(a1, 5), ts.Beta(a0, 3)).pdf(0) == pytest.approx(want, rel=1e-9)
    assert ts.difference(ts.Beta(5, a1), ts.Beta(3, a0)).pdf(0) == pytest.approx(want, rel=1e-9)
    assert ts.difference(ts.Beta(0.5, 5), ts.Beta(0.5, 3)).pdf(0) == np.inf


@given(posteriors(sizes=(2, 2), least_shape=-4), st.sampled_from([ts.difference, ts.lift]), st.floats(1e-6, 0.999))
def test_quantiles_invert_the_cdf(posterior, function, q):
    contrast = function(posterior[1], posterior[0])
    assert contrast.sf(0) == pytest.approx(ts.prob_best(posterior)[1], abs=1e-10)
    x = contrast.ppf(q)
    assume(1e-250 < abs(x) < np.inf)
    below, above = contrast.cdf(x + np.array([-8, 8]) * np.spacing(abs(x)))
    assert below - 1e-7 <= q <= above + 1e-7


def test_ends_of_the_support():
    singular = ts.difference(ts.Beta(0.03, 1.2), ts.Beta(0.14, 0.015))
    assert singular.cdf([-np.inf, -2, -1, 1, np.inf]).tolist() == [0, 0, 0, 1, 1]
    assert ts.lift(ts.Beta(2, 3), ts.Beta(1, 1)).cdf([-5, -1, 1e300]).tolist() == [0, 0, 1]
    assert ts.difference(ts.Beta(1, 1), ts.Beta(1, 1)).cdf(5e-324) == pytest.approx(0.5)


def test_arms_and_points_broadcast():
    posterior = ts.Beta([[10, 12, 15], [3, 2, 1]], 100)
    contrast = ts.lift(posterior[:, 1:], posterior[:, :1])
    got = contrast.cdf(np.array([0, 0.1, 0.2])[:, None, None])
    assert got.shape == (3, 2, 2)
    assert got[2, 1, 0] == ts.lift(posterior[1, 1], posterior[1, 0]).cdf(0.2)


def test_bad_input():
    contrast = ts.difference(ts.Beta(1, 2), ts.Beta(3, 4))
    with pytest.raises(ValueError, match="NaN"):
        contrast.cdf(np.nan)
    with pytest.raises(ValueError, match=r"q must be from 0 to 1, not 1\.5"):
        contrast.ppf(1.5)
    with pytest.raises(ValueError, match="at least 1e-08"):
        contrast.ppf(1e-15)
    with pytest.raises(TypeError, match="Gamma and Beta"):
        ts.difference(ts.Gamma(1, 1), ts.Beta(1, 1))


@pytest.mark.parametrize("function", [ts.difference, ts.lift])
def test_quantiles_of_small_t_arms_invert_the_cdf_of_the_sweep(function):
    rng = np.random.default_rng(0)
    df = np.exp(rng.uniform(np.log(4), np.log(rng.choice([30, 1e6], (500, 2)))))
    scale = rng.lognormal(0, 1.5, df.shape)
    loc = scale[:, :1] * np.exp(rng.uniform(2, 8, (500, 1))) * rng.choice([-1, 1, 1], df.shape)
    arms = ts.StudentT(df, loc, scale)
    contrast = function(arms[:, 1], arms[:, 0])
    low, high = contrast.interval()
    for q in (0.002, 0.025, 0.4, 0.5, 0.995):
        x = contrast.ppf(q)
        assert (abs(contrast.cdf(x) - q) / contrast.pdf(x) < 1e-7 * (high - low)).all()
