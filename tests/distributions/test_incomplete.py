"""Each distribution's own tails and quantiles, against SciPy and mpmath, on both sides."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tossup as ts

pytestmark = pytest.mark.kernels
SIZE = 3000


def random_pair(family, least, most, size=SIZE):
    """Ours and SciPy's, with the smaller shape in that range."""
    rng = np.random.default_rng(0)
    shape, scale = np.exp(rng.uniform(np.log(least), np.log(most), size)), 10 ** rng.uniform(-3, 3, size)
    if family is ts.Beta:
        a, b = rng.permuted([shape, shape * 10 ** rng.uniform(0, 4, size)], axis=0)
        return ts.Beta(a, b), stats.beta(a, b)
    if family is ts.Gamma:
        return ts.Gamma(shape, 1 / scale), stats.gamma(shape, scale=scale)
    return ts.StudentT(2 * shape, 0, scale), stats.t(2 * shape, 0, scale)


FAMILIES = pytest.mark.parametrize("family", [ts.Beta, ts.Gamma, ts.StudentT])
SHAPES = pytest.mark.parametrize("shapes", [(0.001, 1), (1, 10), (10, 30), (30, 1000)], ids=str)


@FAMILIES
@SHAPES
@pytest.mark.parametrize("rarest", [1e-3, 1e-100])
@pytest.mark.parametrize(("tail", "inverse"), [("cdf", "ppf"), ("sf", "isf")])
def test_tails_match_scipy_and_quantiles_invert_them(family, shapes, rarest, tail, inverse):
    ours, scipys = random_pair(family, *shapes, size=SIZE if shapes[0] >= 1 else 300)
    q = rarest ** np.random.default_rng(1).random(len(ours))
    x = getattr(ours, inverse)(q)
    ordinary = (np.abs(x) > 1e-290) & (np.abs(x) < 1e140)
    with np.errstate(over="ignore", invalid="ignore"):
        assert_allclose(getattr(ours, tail)(x)[ordinary], getattr(scipys, tail)(x)[ordinary], rtol=5e-12)
        either_side = getattr(ours, tail)(np.multiply.outer([1 - 1e-11, 1 + 1e-11], x))[:, ordinary]
    assert (either_side.min(axis=0) <= q[ordinary] * (1 + 1e-12)).all()
    assert (either_side.max(axis=0) >= q[ordinary] * (1 - 1e-12)).all()


def precise_tails(distribution, x):
    first, second, *_ = map(float, distribution.parameters)
    with mpmath.workdps(50):
        x = mpmath.mpf(float(x))
        if isinstance(distribution, ts.Beta):
            return [mpmath.betainc(*shapes, 0, y, True) for *shapes, y in [(first, second, x), (second, first, 1 - x)]]
        if isinstance(distribution, ts.Gamma):
            return [mpmath.gammainc(first, *ends, True) for ends in [(0, x * second), (x * second, mpmath.inf)]]
        outer = mpmath.betainc(first / 2, 0.5, 0, first / (first + (x / float(distribution.scale)) ** 2), True) / 2
        return [outer, 1 - outer] if x < 0 else [1 - outer, outer]


@FAMILIES
@pytest.mark.parametrize("shapes", [(0.3, 10), (10, 60)], ids=str)
def test_tails_match_mpmath(family, shapes):
    rng = np.random.default_rng(2)
    for one in random_pair(family, *shapes, size=25)[0]:
        q = 1e-12 ** rng.random() ** 2
        for x in (one.ppf(q), one.isf(q)):
            assert_allclose([one.cdf(x), one.sf(x)], np.array(precise_tails(one, x), float), rtol=2e-13)


@FAMILIES
def test_an_answer_is_the_same_alone_in_a_batch_and_broadcast(family):
    many = random_pair(family, 0.5, 100, size=70)[0]
    low, high = many.interval(0.9)
    assert_array_equal([one.interval(0.9) for one in many], np.c_[low, high])
    assert_array_equal(many.interval([[0.9], [0.9]]), [[low, low], [high, high]])
    assert_array_equal([one.cdf(x) for one, x in zip(many, high, strict=True)], many.cdf(high))
    assert_array_equal(many[3].sf(high), many.sf(high[:, np.newaxis])[:, 3])


@pytest.mark.parametrize(
    ("ours", "scipys"),
    [
        (ts.Normal(0, 3), stats.norm(0, 3)),
        (ts.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
        (ts.Exponential(4), stats.expon(scale=0.25)),
        (ts.HalfNormal(2), stats.halfnorm(scale=2)),
        (ts.HalfCauchy(2), stats.halfcauchy(scale=2)),
    ],
    ids=lambda d: type(d).__name__,
)
def test_closed_forms_keep_their_digits_in_both_tails(ours, scipys):
    q = np.r_[np.geomspace(1e-150, 0.4, 400), 0.5 - np.geomspace(1e-15, 0.4, 100)]
    assert_allclose(ours.isf(q), scipys.isf(q), rtol=1e-13)
    assert_allclose(ours.ppf(q[q > 0.01]), scipys.ppf(q[q > 0.01]), rtol=1e-13)
    assert_allclose([ours.cdf(ours.ppf(q)), ours.sf(ours.isf(q))], [q, q], rtol=2e-12)
    assert_allclose(ours.cdf(ours.ppf(q)), scipys.cdf(ours.ppf(q)), rtol=1e-12)
    assert_allclose(ours.sf(ours.isf(q)), scipys.sf(ours.isf(q)), rtol=1e-12)


def test_counts_match_scipy():
    rng = np.random.default_rng(3)
    n, p = np.floor(10 ** rng.uniform(0, 5, SIZE)), rng.beta(0.4, 0.6, SIZE)
    q = 1e-12 ** rng.random(SIZE) ** 3
    for ours, scipys in [(ts.Binomial(n, p), stats.binom(n, p)), (ts.Poisson(n * p), stats.poisson(n * p))]:
        k = ours.ppf(q)
        assert_array_equal([k, ours.isf(q)], [scipys.ppf(q), scipys.isf(q)])
        assert_allclose([ours.cdf(k), ours.sf(k)], [scipys.cdf(k), scipys.sf(k)], rtol=1e-10)


def test_a_count_s_quantile_at_an_exact_tail_is_that_count():
    odd = np.arange(1, 200, 2)
    assert_array_equal(ts.Binomial(odd, 0.5).median(), (odd - 1) / 2)
    assert_array_equal(ts.Binomial(4, 0.5).ppf([1 / 16, 5 / 16, 11 / 16, 15 / 16]), [0, 1, 2, 3])
    assert_array_equal(ts.Poisson(9).ppf(ts.Poisson(9).cdf(np.arange(40))), np.arange(40))


@pytest.mark.parametrize(
    ("distribution", "q", "quantile"),
    [
        (ts.Gamma(1e-20, 1), 1 - 1e-16, 0),
        (ts.Gamma(1e-3, 1e-100), 0.1, 0),
        (ts.Gamma(0.01, 1e-300), 1e-20, 0),
        (ts.Gamma(1e-10, 2), 1 - 1e-10, 0.26473698 / 2),  # where the exponential integral is 1
        (ts.Beta(1e30, 1e300), 1 - 1e-16, 1e-270),
        (ts.StudentT(1), 1e-200, -1e200 / np.pi),
    ],
)
def test_quantiles_at_the_ends_of_the_floats(distribution, q, quantile):
    assert_allclose(distribution.ppf(q), quantile, rtol=1e-7)


def test_a_cauchy_s_farthest_tails():
    x = np.array([1e90, 1e120, 1e200, 1e300])
    assert_allclose([ts.StudentT(1).sf(x), ts.StudentT(1).cdf(-x)], [1 / (np.pi * x)] * 2, rtol=1e-12)
