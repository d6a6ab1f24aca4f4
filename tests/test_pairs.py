"""Fourier inversion for pairs of arms, against the sweep, and densely where one gives way to the other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tossup as ts
from tossup._core.integrating import comparison as kernels
from tossup._core.integrating.comparison import Function
from tossup._core.integrating.contrast import Kind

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


def swept(arms, kind, function, x):
    """A mixture of one component always takes the sweep."""
    points, starts = np.array(np.broadcast_to(x, SIZE), float), np.arange(SIZE + 1)
    kernels.mixed_contrast(arms.family, np.array(arms.parameters), np.ones(SIZE), starts, points, kind, function, False)
    return points


@pytest.fixture(params=[ts.Beta, ts.Gamma, ts.Normal, ts.StudentT])
def arms(request):
    return pairs(request.param)


@pytest.mark.parametrize("minimize", [False, True])
def test_ranks_agree(arms, minimize):
    """A third arm that is hopelessly handicapped makes the sweep give the losses."""
    chances, losses = ts.prob_best_and_loss(arms, minimize=minimize)
    assert_allclose(chances[:, int(minimize)], swept(arms, Kind.DIFFERENCE, Function.CDF, 0), rtol=0, atol=4e-11)
    spread, out = np.hypot(*arms.std().T)[:, np.newaxis], np.empty((1, SIZE, 3))
    handicaps = np.c_[np.zeros((SIZE, 2)), 100 * spread][np.newaxis]
    assert kernels.shifted_loss(arms.family, np.array(arms[:, [0, 1, 1]].parameters), out, handicaps, minimize) < 0
    assert_allclose(losses / spread, out[0, :, :2] / spread, rtol=0, atol=1e-10)


@pytest.mark.parametrize("kind", [ts.difference, ts.lift])
@pytest.mark.parametrize("q", [1e-6, 0.001, 0.025, 0.5, 0.9, 0.975])
def test_contrasts_agree(arms, kind, q):
    contrast, code = kind(arms[:, 1], arms[:, 0]), Kind[kind.__name__.upper()]
    point = contrast.ppf(q)
    exact = swept(arms, code, Function.CDF, point)
    assert_allclose([contrast.cdf(point), 1 - contrast.sf(point)], [exact, exact], rtol=0, atol=4e-11)
    assert_allclose(exact, q, rtol=0, atol=1e-7 * stats.norm.pdf(stats.norm.ppf(q)) + 1e-11)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.9999])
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
