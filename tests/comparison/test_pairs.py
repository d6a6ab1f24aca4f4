"""The methods for pairs of arms, against the sweep, and densely where one gives way to another."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import tossup as ts
from tossup._core.integrating import comparison as kernels
from tossup._core.integrating.contrast import Function, Kind

pytestmark = pytest.mark.kernels
SIZE = 6000


def pairs(family, seed=0):
    """Most have the shapes at which the bound is met or missed, and are up to 6.5 deviations apart."""
    rng = np.random.default_rng(seed)
    shape = np.where(
        rng.random((SIZE, 1)) < 0.8, 10 ** rng.uniform(1, 2.8, (SIZE, 1)), 10 ** rng.uniform(2, 10, (SIZE, 1))
    )
    shape = shape * np.where(rng.random((SIZE, 1)) < 0.5, 1, 10 ** rng.uniform(0, 1.5, (SIZE, 2))).clip(max=30) * [1, 1]
    apart = np.exp(rng.uniform(-6.5, 6.5, (SIZE, 1)) * np.sqrt((1 / shape).sum(axis=1, keepdims=True)) * [0, 1])
    if family is ts.Beta:
        others = (
            shape
            * 10 ** rng.uniform(0, 3, (SIZE, 1)).clip(max=np.log10(1e10 / shape.max(axis=1, keepdims=True)).clip(0))
            * apart
        )
        flip = rng.random((SIZE, 1)) < 0.3
        return ts.Beta(np.where(flip, others, shape), np.where(flip, shape, others))
    if family is ts.Gamma:
        return ts.Gamma(shape, shape * apart * 10 ** rng.uniform(-9, 9, (SIZE, 1)))
    loc, scale = apart * rng.choice([-3, 1], (SIZE, 1)), shape**-0.5
    return ts.Normal(loc, scale) if family is ts.Normal else ts.StudentT(10 * shape, loc, scale)


def small_pairs(family, others):
    """Shapes from 0.3 to 200, at splits up to 20 to 1. b or the rate is larger by `others` powers of ten."""
    rng, size = np.random.default_rng(1), SIZE // (20 if family is ts.Hurdle else 3)
    shape = 10 ** rng.uniform(-0.5, 1, (size, 1))
    shape = shape * np.where(rng.random((size, 1)) < 0.5, 1, 10 ** rng.uniform(0, 1.3, (size, 2)))
    apart = np.exp(rng.normal(size=(size, 2)) * np.minimum(2 / np.sqrt(shape), 1))
    rest, flip = (shape + 1) * 10 ** rng.uniform(*others, (size, 1)) * apart + 1, rng.random((size, 1)) < 0.3
    if family is ts.Beta:
        return ts.Beta(np.where(flip, rest, shape), np.where(flip, shape, rest))
    if family is ts.Gamma:
        return ts.Gamma(shape, rest)
    return ts.Hurdle(shape, rest, 2.5 + shape * rng.uniform(0.2, 3, (size, 1)), 50 * shape)


LARGE = {family.__name__: partial(pairs, family) for family in (ts.Beta, ts.Gamma, ts.Normal, ts.StudentT)}
SMALL = {
    "few successes or failures": partial(small_pairs, ts.Beta, (1, 5)),
    "few trials": partial(small_pairs, ts.Beta, (0, 1)),
    "few events": partial(small_pairs, ts.Gamma, (-3, 3)),
}
CASES = LARGE | SMALL


def swept(arms, kind, function, x):
    """A mixture of one component always takes the sweep."""
    points, starts = np.array(np.broadcast_to(x, len(arms)), float), np.arange(len(arms) + 1)
    weights = np.ones(len(arms))
    kernels.mixed_contrast(arms.family, np.array(arms.parameters), weights, starts, points, kind, function, False)
    return points


def by_quadrature(control, treatment, kind, x):
    def below(value):
        return control.pdf(value) * treatment.cdf(value + (x * abs(value) if kind is ts.lift else x))

    ends, points = (control.ppf(1e-18), control.isf(1e-18)), control.ppf([1e-6, 0.001, 0.5, 0.999, 1 - 1e-6])
    return integrate.quad(below, *ends, points=points, epsabs=0, epsrel=1e-10, limit=200)[0]


@pytest.fixture(params=CASES)
def arms(request):
    return CASES[request.param]()


@pytest.mark.parametrize("minimize", [False, True])
def test_ranks_agree(arms, minimize):
    """A third arm that is hopelessly handicapped makes the sweep give the losses."""
    chances, losses = ts.prob_best_and_loss(arms, minimize=minimize)
    assert_allclose(chances[:, int(minimize)], swept(arms, Kind.DIFFERENCE, Function.CDF, 0), rtol=0, atol=4e-11)
    spread, out = np.hypot(*arms.std().T)[:, np.newaxis], np.empty((1, len(arms), 3))
    handicaps = np.c_[np.zeros((len(arms), 2)), 100 * spread][np.newaxis]
    assert kernels.shifted_loss(arms.family, np.array(arms[:, [0, 1, 1]].parameters), out, handicaps, minimize) < 0
    assert_allclose(losses / spread, out[0, :, :2] / spread, rtol=0, atol=1e-10)


@pytest.mark.parametrize("kind", [ts.difference, ts.lift])
@pytest.mark.parametrize("q", [1e-6, 0.001, 0.025, 0.5, 0.9, 0.975])
@pytest.mark.parametrize("arms", LARGE, indirect=True)
def test_contrasts_agree(arms, kind, q):
    contrast, code = kind(arms[:, 1], arms[:, 0]), Kind[kind.__name__.upper()]
    point = contrast.ppf(q)
    exact = swept(arms, code, Function.CDF, point)
    assert_allclose([contrast.cdf(point), 1 - contrast.sf(point)], [exact, exact], rtol=0, atol=4e-11)
    atol = 1e-7 * stats.norm.pdf(stats.norm.ppf(q)) + 1e-11
    for i in np.flatnonzero(np.abs(exact - q) > atol)[:3]:  # the sweep's own error can reach 1e-11
        exact[i] = by_quadrature(*arms[i], kind, point[i])
    assert_allclose(exact, q, rtol=0, atol=atol)


def assert_brackets(cdf, points, levels):
    """Each point is within 1e-7 of the outer two's distance from its quantile."""
    margin = 1e-7 * (points[-1] - points[0])
    for point, q in zip(points, levels, strict=True):
        assert (cdf(point - margin) <= q).all()
        assert (cdf(point + margin) >= q).all()


@pytest.mark.parametrize("kind", [ts.difference, ts.lift])
@pytest.mark.parametrize("tail", [1e-4, 0.025, 0.3])
@pytest.mark.parametrize("arms", SMALL, indirect=True)
def test_contrasts_of_small_arms_agree(arms, kind, tail):
    contrast, levels = kind(arms[:, 1], arms[:, 0]), np.array([[tail], [0.5], [1 - tail]])
    exact, points = partial(swept, arms, Kind[kind.__name__.upper()], Function.CDF), contrast.ppf(levels)
    assert_brackets(exact, points, levels)
    for point in points:
        assert_allclose([contrast.cdf(point), 1 - contrast.sf(point)], [exact(point)] * 2, rtol=0, atol=4e-11)


@pytest.mark.parametrize("arms", SMALL, indirect=True)
def test_each_small_arm_s_interval_agrees(arms):
    found = ts.compare(arms, control=None)
    assert_brackets(arms.cdf, [found.mean_low, found.mean_high], [0.025, 0.975])


@pytest.mark.parametrize("level", [0.5, 0.95, 0.9999])
@pytest.mark.parametrize("arms", LARGE, indirect=True)
def test_each_arm_s_interval_agrees(arms, level):
    found, tail = ts.compare(arms, control=None, level=level), (1 - level) / 2
    error = 1e-7 * stats.norm.pdf(stats.norm.ppf(tail)) + 1e-10
    assert_allclose([arms.cdf(found.mean_low), arms.sf(found.mean_high)], tail, rtol=0, atol=error)


def test_an_answer_does_not_depend_on_its_neighbours(arms):
    order = np.random.default_rng(0).permutation(300)
    whole, shuffled = ts.compare(arms[:300]), ts.compare(arms[order], workers=2)
    for field in ("mean_low", "prob_best", "expected_loss", "prob_beats_control", "lift", "lift_high"):
        assert_array_equal(getattr(shuffled, field), getattr(whole, field)[order])
        assert_array_equal([getattr(ts.compare(arms[i]), field) for i in range(40)], getattr(whole, field)[:40])


@pytest.mark.parametrize("family", [ts.Beta, ts.Gamma, ts.Hurdle])
def test_far_tails_agree(family):
    rng, size = np.random.default_rng(2), 100 if family is ts.Hurdle else 1000
    shape = 10 ** rng.uniform(0, 4, (size, 1)) * 10 ** rng.uniform(0, 1, (size, 2))
    apart = np.exp(rng.uniform(4, 20, (size, 1)) * np.sqrt((1 / shape).sum(axis=1, keepdims=True))).clip(max=1e4)
    rest = shape * 10 ** rng.uniform(0, 2, (size, 1)) * apart ** [1, 0]
    arms = ts.Hurdle(shape, rest, 3 + shape, 50 * shape) if family is ts.Hurdle else family(shape, rest)
    chances, losses = ts.prob_best_and_loss(arms)
    nudged, exact_losses = np.tile([0, 1e-300], (1, size, 1)), np.empty((1, size, 2))  # any margin takes the sweep
    assert kernels.shifted_loss(arms.family, np.array(arms.parameters), exact_losses, nudged, False) < 0
    assert_allclose(chances[:, 0], ts.difference(arms[:, 1], arms[:, 0]).cdf(1e-300), rtol=1e-3, atol=1e-100)
    assert_allclose(losses, exact_losses[0], rtol=1e-3, atol=1e-100)
    raised = ts.Gamma(shape, rest * [1 / 1.01, 1]) if family is ts.Gamma else arms
    if family is ts.Hurdle:
        raised = ts.Hurdle(shape, rest, 3 + shape, 50 * shape * [1.01, 1])
    margin = 0 if family is ts.Beta else 0.01
    expected = ts.difference(raised[:, 1], raised[:, 0]).cdf(1e-300)
    assert_allclose(ts.lift(arms[:, 1], arms[:, 0]).cdf(margin + 1e-300), expected, rtol=1e-3, atol=1e-100)


def test_revenue_agrees():
    arms = small_pairs(ts.Hurdle, (0, 4))
    found, losses = ts.compare(arms), np.empty((1, len(arms), 3))
    assert_allclose(found.prob_best[:, 0], swept(arms, Kind.DIFFERENCE, Function.CDF, 0), rtol=0, atol=1e-10)
    for q, lift in [(0.025, found.lift_low), (0.5, found.lift), (0.975, found.lift_high)]:
        assert_allclose(swept(arms, Kind.LIFT, Function.CDF, lift[:, 1]), q, rtol=0, atol=5e-9)
    for q, end in [(0.025, found.mean_low), (0.975, found.mean_high)]:
        assert_allclose(swept(arms[:, :1], Kind.MARGINAL, Function.CDF, end[:, 0]), q, rtol=0, atol=5e-9)
    handicaps = np.c_[np.zeros((len(arms), 2)), 1e9 * arms.mean()[:, 1]][np.newaxis]
    assert kernels.shifted_loss(arms.family, np.array(arms[:, [0, 1, 1]].parameters), losses, handicaps, False) < 0
    largest = losses[0, :, :2].max(axis=1, keepdims=True)
    assert_allclose(found.expected_loss / largest, losses[0, :, :2] / largest, rtol=0, atol=1e-8)


@pytest.mark.parametrize("kind", [ts.difference, ts.lift])
@pytest.mark.parametrize("prior", [ts.LiftPrior(sd=0.3), ts.LiftPrior(scale=0.03, df=1.5)], ids=["normal", "heavy"])
def test_pooled_contrasts_agree(arms, kind, prior):
    pooled = prior.pool(arms[:20])
    contrast, mixture = kind(pooled[:, 1], pooled[:, 0]), pooled.mixture(slice(None))

    def exact(point):
        found = point.copy()
        kernels.mixed_contrast(arms.family, *mixture[:3], found, Kind[kind.__name__.upper()], Function.CDF, False)
        return found

    levels = np.array([[0.001], [0.5], [0.975]])
    points = contrast.ppf(levels)
    assert_brackets(exact, points, levels)
    assert_allclose(contrast.cdf(points), list(map(exact, points)), rtol=0, atol=1e-10)


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("count", [3, 6])
def test_several_revenues_agree(count, minimize):
    rng, size = np.random.default_rng(count), 40
    buyers = 10 ** rng.uniform(0.3, 3.5, (size, 1)) * 10 ** rng.uniform(0, 0.7, (size, count))
    rest = buyers * 10 ** rng.uniform(0, 3, (size, 1)) * np.exp(rng.normal(size=buyers.shape) * 2 / np.sqrt(buyers))
    arms = ts.Hurdle(buyers, rest, 2.5 + buyers * rng.uniform(0.2, 3, (size, 1)), 50 * buyers)
    chances, losses = ts.prob_best_and_loss(arms, minimize=minimize)

    exact = np.empty((1, size, count))  # handicaps, even of 0, take the sweep
    assert kernels.shifted_loss(arms.family, np.array(arms.parameters), exact, np.zeros_like(exact), minimize) < 0
    largest = exact[0].max(axis=1, keepdims=True)
    assert_allclose(losses / largest, exact[0] / largest, rtol=0, atol=1e-8)
    unbeaten = np.zeros(size)
    mixture = np.array(arms.parameters), np.ones(size), np.arange(size + 1)
    kernels.mixed_contrast(arms.family, *mixture, unbeaten, Kind.DIFFERENCE, Function.CDF, minimize)
    assert_allclose(chances[:, 0], unbeaten, rtol=0, atol=1e-9)


@pytest.mark.parametrize("minimize", [False, True])
def test_value_remaining_agrees(arms, minimize):
    arms = arms[:200]
    chances, remaining = ts.prob_best(arms, minimize=minimize), ts.value_remaining(arms, 0.9, minimize=minimize)
    is_open, first_leads = chances.max(axis=1) < 0.9, chances[:, :1] >= chances[:, 1:] - 1e-12
    assert (remaining[~is_open] == 0).all()
    led = arms.from_parameters(np.where(first_leads, arms.parameters, np.flip(arms.parameters, -1)), None)[is_open]
    below = swept(led, Kind.LIFT, Function.CDF, -remaining[is_open] if minimize else remaining[is_open])
    assert_allclose(below, 0.1 if minimize else 0.9, rtol=0, atol=1e-7)


@pytest.mark.parametrize("df", [1, 2, 5, 27, 29])
@pytest.mark.parametrize("scale", [0.003, 0.03, 0.06])
def test_a_narrow_arm_keeps_its_heavy_tails(df, scale):
    def cdf(x):
        def given(angle):
            t = np.tan(angle)
            return stats.t.sf(1.25 + scale * t - x, 3000) * stats.t.pdf(t, df) * (1 + t * t)

        return integrate.quad(given, -np.pi / 2, np.pi / 2, points=[-1.56, -1.5, 1.5, 1.56], epsabs=1e-12, limit=200)[0]

    arms = ts.StudentT([3000, df], [50, 51.25], [1, scale])
    assert ts.prob_best(arms)[0] == pytest.approx(cdf(0), abs=1e-10)
    assert cdf(ts.difference(arms[1], arms[0]).ppf(0.025)) == pytest.approx(0.025, abs=1e-8)


@pytest.mark.parametrize("kind", [ts.difference, ts.lift])
@pytest.mark.parametrize("values", [2, 3, 10])
def test_a_narrow_pooled_arm_keeps_them_too(kind, values):
    pooled = ts.LiftPrior(sd=0.05).pool(ts.StudentT.from_moments([2852, values], [20, 20.5], [500, 0.002]))
    contrast, levels = kind(pooled[1], pooled[0]), [0.001, 0.025, 0.975]
    assert_allclose(contrast.cdf(contrast.ppf(levels)), levels, rtol=1e-5)
