"""Small chances and losses of two arms, to 0.1% of themselves."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import tossup as ts

pytestmark = pytest.mark.kernels


def tail_chance_and_loss(underdog, favourite, x, log_jacobian):
    """The chance and the loss by the trapezoid rule, from SciPy's tails on a fine grid."""
    with np.errstate(all="ignore"):
        survival = underdog.sf(x) * np.exp(log_jacobian)
        chance = underdog.sf(x) * np.exp(favourite.logpdf(x) + log_jacobian)
        return np.nansum(chance), np.nansum(survival * favourite.cdf(x))


def random_pair(family, rng):
    t = np.linspace(-1, 1, 40_001)
    shapes, ratio = 10 ** rng.uniform(-0.3, 4, 2), 10 ** rng.uniform(0, 1) if rng.random() < 0.5 else 1
    gap = rng.uniform(4, 25) * np.sqrt((1 / shapes).sum())
    if family is ts.StudentT:
        df, scale, loc = 1 + 10 ** rng.uniform(-0.3, 3, 2), [1, ratio], [0, 10 ** rng.uniform(0.8, 4)]
        x = np.sinh(60 * np.linspace(-1, 1, 400_001))
        halves = [
            (loc[i] + x, np.log(np.hypot(x, 1) * 120 / 400_000) + np.where((loc[i] + x < loc[1] / 2) ^ i, 0, -np.inf))
            for i in (0, 1)
        ]
        return ts.StudentT(df, loc, scale), *np.hstack(halves)
    y = (min(gap, 12) + 30 / min(shapes.min(), np.sqrt(shapes.min()))) * t
    step = np.log(y[1] - y[0])
    if family is ts.Gamma:
        return ts.Gamma(shapes, shapes * np.exp([min(gap, 12) / 2, -min(gap, 12) / 2])), np.exp(y), y + step
    x = special.expit(y)
    with np.errstate(divide="ignore"):
        arms = ts.Beta(shapes * [1, np.exp(min(gap, 12) / 2)], shapes * [np.exp(min(gap, 12) / 2), 1])
        return arms, x, np.log(x * (1 - x)) + step


@pytest.mark.parametrize("family", [ts.Beta, ts.Gamma, pytest.param(ts.StudentT, marks=pytest.mark.slow)])
def test_tail_probabilities_of_random_pairs(family):
    rng, tested = np.random.default_rng(0), 0
    for _ in range(30 if family is ts.StudentT else 120):
        arms, x, log_jacobian = random_pair(family, rng)
        expected = tail_chance_and_loss(arms[0], arms[1], x, log_jacobian)
        chances, losses = ts.prob_best_and_loss(arms)
        if expected[0] < 1e-100:
            assert chances[0] < 1.01e-100
            continue
        tested += expected[0] < 1e-7
        assert_allclose([chances[0], losses[1]], expected, rtol=1e-3)
        chances, losses = ts.prob_best_and_loss(arms, minimize=True)
        assert_allclose([chances[1], losses[0]], expected, rtol=1e-3)
    assert tested > 15


def exact_chance(a, b):
    """That the first of two Betas with whole shapes is the higher, as a finite sum."""
    with mpmath.workdps(40):
        terms = (mpmath.beta(a[1] + i, b[0] + b[1]) / ((b[0] + i) * mpmath.beta(1 + i, b[0])) for i in range(a[0]))
        return float(mpmath.fsum(terms) / mpmath.beta(a[1], b[1]))


@pytest.mark.parametrize(
    ("successes", "trials"),
    [
        ([10, 70], 100),
        ([1000, 1400], 10_000),
        ([0, 150], 150),
        ([0, 300], 10**9),
        ([3, 30], [10**6, 5000]),
        ([700, 990], 1000),
        ([0, 1], [10**12 - 2, 1]),
    ],
)
def test_counts_that_are_far_apart(successes, trials):
    arms = ts.Beta.from_counts(successes, trials, prior=(1, 1))
    expected = exact_chance(arms.a.astype(int).tolist(), arms.b.astype(int).tolist())
    found = [
        ts.prob_best(arms)[0],
        ts.compare(arms, control=1).prob_beats_control[0],
        ts.compare(arms, minimize=True).prob_beats_control[1],
        *(
            method(0)
            for kind in (ts.difference, ts.lift)
            for method in (kind(arms[1], arms[0]).cdf, kind(arms[0], arms[1]).sf)
        ),
    ]
    assert expected > 1e-105
    assert_allclose(found, expected, rtol=1e-3)


def test_a_margin_that_moves_one_bound_past_the_other():
    wide, narrow = ts.Beta(30, 30), ts.Beta(2, 5000)
    expected = integrate.quad(lambda x: narrow.pdf(x) * wide.cdf(x + 0.05), 0, 0.02, epsabs=0)[0]
    assert ts.difference(wide, narrow).cdf(0.05) == pytest.approx(expected, rel=1e-3, abs=0)


def test_normal_arms_have_a_closed_form():
    z = np.linspace(0, 30, 301)
    chances, losses = ts.prob_best_and_loss(ts.Normal(np.c_[0 * z, 5 * z], [3, 4]))
    assert_allclose(chances[:, 0], special.ndtr(-z), rtol=1e-11)
    assert_allclose(losses[:, 1], 5 * (stats.norm.pdf(z) - z * special.ndtr(-z)), rtol=1e-8)


def test_with_more_arms_what_is_under_the_error_is_0():
    chances, losses = ts.prob_best_and_loss(ts.Beta.from_counts([10, 70, 11], 100))
    assert (chances.tolist(), losses[1]) == ([0, 1, 0], 0)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (1e12, 1e12),
        *(
            pytest.param(*shapes, marks=pytest.mark.slow)
            for shapes in [(1e11, 1e11), (2e8, 3e8), (2e8, 1e12), (1e12, 2e8)]
        ),
    ],
)
def test_a_beta_s_own_tails_at_huge_shapes(a, b):
    beta = ts.Beta(a, b)
    for z in (-12, -2, -0.3, 0, 1, 7):
        x, side = float(beta.mean() + z * beta.std()), 1 if z > 0 else -1
        with mpmath.workdps(40):
            log_beta = mpmath.loggamma(a) + mpmath.loggamma(b) - mpmath.loggamma(a + b)
            ends = sorted(x + side * float(beta.std()) * np.linspace(0, 9, 19))
            tail = mpmath.quad(
                lambda t, c=log_beta: mpmath.exp((a - 1) * mpmath.log(t) + (b - 1) * mpmath.log1p(-t) - c), ends
            )
        assert (beta.sf if z > 0 else beta.cdf)(x) == pytest.approx(float(tail), rel=1e-8, abs=0)


@pytest.mark.parametrize("arms", [3, 30, 40, 1000, 10_000])
def test_many_tiny_chances_still_count_against_the_leader(arms):
    def beaten(x):
        return -stats.gamma.pdf(x, 218) * np.expm1((arms - 1) * np.log1p(-stats.gamma.sf(x, 100)))

    exact = integrate.quad(beaten, 70, 300, points=[130, 160, 190], epsabs=0, epsrel=1e-10)[0]
    chances = ts.prob_best(ts.Gamma([218] + [100] * (arms - 1), 100))
    assert_allclose(1 - chances[0], exact, rtol=0, atol=1e-10)
    assert_allclose(chances.sum(), 1, rtol=0, atol=arms * np.finfo(float).eps)
