import copy
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import tossup as ts
from tossup.random import Generator, default_rng

pytestmark = pytest.mark.kernels

DRAWS = int(float(os.environ.get("TOSSUP_DRAWS", "4e5")))
TAILS = 10.0 ** -np.arange(2, 8)
LEVELS = np.unique([0, *TAILS, *np.linspace(0.02, 0.98, 49), *(1 - TAILS), 1])


def assert_follows(draw, frozen, size=DRAWS):
    """A chi-squared test on bins that reach as far into both tails as the sample does."""
    edges = np.unique(frozen.ppf(LEVELS[np.minimum(LEVELS, 1 - LEVELS) * size >= 10]))
    edges = edges[(np.abs(edges) > 1e-300) & (np.abs(edges) < 1e300) & (np.abs(edges - 1) > 1e-9)]
    counts = np.zeros(len(edges) + 1)
    for start in range(0, size, 10**6):
        sample = np.sort(draw(min(10**6, size - start)))
        assert not np.isnan(sample[-1])
        counts += np.diff(np.searchsorted(sample, edges, side="right"), prepend=0, append=len(sample))
    assert len(counts) > 1
    assert stats.chisquare(counts, size * np.diff(frozen.cdf(edges), prepend=0, append=1)).pvalue > 1e-4


SHAPES = [1e-3, 0.05, 0.5, 0.999, 1, 1.001, 2.5, 30, 1e4, 1e10]


@pytest.mark.parametrize("shape", SHAPES)
def test_gamma(shape):
    rng = default_rng(1)
    assert_follows(
        lambda n: rng.gamma(shape, 3, n), ts.Gamma(shape, 1 / 3) if shape > 1e5 else stats.gamma(shape, scale=3)
    )


@pytest.mark.parametrize(
    ("a", "b"), [*zip(SHAPES, SHAPES, strict=True), (0.01, 100), (1, 5), (3, 0.3), (198, 304), (2, 1e10)]
)
def test_beta(a, b):
    rng = default_rng(2)
    assert_follows(lambda n: rng.beta(a, b, n), stats.beta(a, b))


@pytest.mark.parametrize("df", [0.1, 1, 2, 7.5, 1e10])
def test_student_t(df):
    rng = default_rng(3)
    assert_follows(lambda n: rng.standard_t(df, n), stats.t(df))


def test_normal():
    rng = default_rng(4)
    assert_follows(lambda n: rng.normal(2, 3, n), stats.norm(2, 3))


@pytest.mark.parametrize("alpha", [[1, 2, 3], [0.02, 0.05, 0.01], [0.1, 40]], ids=str)
def test_dirichlet(alpha):
    rng = default_rng(5)
    assert_allclose(rng.dirichlet(alpha, (3, 100)).sum(axis=-1), 1)
    assert_follows(lambda n: rng.dirichlet(alpha, n)[:, 0], stats.beta(alpha[0], sum(alpha[1:])))


def test_lognormal_and_chisquare():
    rng = default_rng(10)
    assert_follows(lambda n: rng.lognormal(1, 2, n), stats.lognorm(2, scale=np.e))
    for df in (0.3, 1, 2, 7):
        assert_follows(lambda n, df=df: rng.chisquare(df, n), stats.chi2(df))


def assert_counts_follow(draw, frozen, size=DRAWS):
    """Bins end between whole numbers, and the last is not empty."""
    edges = np.unique(frozen.ppf(LEVELS[np.minimum(LEVELS, 1 - LEVELS) * size >= 10]))
    edges = edges[frozen.sf(edges) * size >= 5]
    counts = np.zeros(len(edges) + 1)
    for start in range(0, size, 10**6):
        counts += np.bincount(np.searchsorted(edges, draw(min(10**6, size - start))), minlength=len(counts))
    assert len(counts) > 1
    assert stats.chisquare(counts, size * np.diff(frozen.cdf(edges), prepend=0, append=1)).pvalue > 1e-4


@pytest.mark.parametrize("mean", [1e-3, 0.7, 9, 29.99, 30, 45, 1e4, 1e14])
def test_poisson(mean):
    rng = default_rng(11)
    assert_counts_follow(lambda n: rng.poisson(mean, n), ts.Poisson(mean) if mean > 1e5 else stats.poisson(mean))


@pytest.mark.parametrize(
    ("trials", "p"),
    [(1, 0.3), (5, 0.9), (59, 0.5), (60, 0.5), (100, 0.69), (10_000, 0.04), (10**12, 3e-12), (10**14, 0.3)],
)
def test_binomial(trials, p):
    rng = default_rng(12)
    law = ts.Binomial(trials, p) if trials > 1e13 else stats.binom(trials, p)
    assert_counts_follow(lambda n: rng.binomial(trials, p, n), law)


@pytest.mark.parametrize(("successes", "p"), [(0.2, 0.5), (5, 0.14), (300, 0.9), (2, 1e-4)])
def test_negative_binomial(successes, p):
    rng = default_rng(13)
    assert_counts_follow(lambda n: rng.negative_binomial(successes, p, n), stats.nbinom(successes, p))


@pytest.mark.parametrize(("trials", "a", "b"), [(10, 0.5, 0.5), (150, 2, 3), (1000, 41, 961)])
def test_predictive_draws(trials, a, b):
    rng, law = default_rng(14), ts.Beta(a, b).predictive(trials)
    assert_counts_follow(lambda n: law.sample(n, rng), stats.betabinom(trials, a, b))


def test_counts_that_are_certain():
    rng = default_rng(15)
    assert_array_equal(rng.binomial([0, 7, 7, 10**15], [0.5, 0, 1, 1], (50, 4)), [[0, 0, 7, 10**15]] * 50)
    assert not rng.poisson(0, 50).any()
    assert not rng.negative_binomial(3, 1, 50).any()
    assert_allclose(ts.Poisson([1e19, 1e200]).sample(50, rng) / [1e19, 1e200], 1, rtol=1e-8)


@pytest.mark.parametrize("p", [0, 0.01, 0.1, 0.3, 0.5])
def test_the_hat_of_transformed_rejection_covers_the_counts(p):
    """With the constants of `propose`, from the least mean that it serves."""
    u = np.linspace(-0.5, 0.5, 20_001)[1:-1]
    for mean in [*np.linspace(30, 40, 21), *np.geomspace(40, 1e7, 15)]:
        law = stats.binom(np.ceil(mean / p), p) if p else stats.poisson(mean)
        b = 1.15 + 2.53 * law.std()
        a, edge = -0.0873 + 0.0248 * b + 0.01 * p, 0.5 - np.abs(u)
        counts = np.floor((2 * a / edge + b) * u + law.mean() + 0.5)
        assert (law.pmf(counts) * (a / edge**2 + b) < 1.129 + 2.2 / b).all()


def test_each_count_gets_its_own_parameters():
    rng, means = default_rng(16), np.random.default_rng(0).permutation(np.geomspace(0.1, 3000, 200_000))
    trials = np.ceil(1.1 * means).astype(int) * (1 + np.arange(len(means)) % 5)
    for draws, law in [
        (rng.poisson(means), stats.poisson(means)),
        (rng.binomial(trials, means / trials), stats.binom(trials, means / trials)),
    ]:
        assert stats.kstest(law.cdf(draws) - rng.random(len(means)) * law.pmf(draws), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("size", [None, 3])
def test_small_calls_of_counts_follow_the_same_laws(size):
    rng = default_rng(17)
    for call, frozen in [
        (lambda: rng.poisson(4, size), stats.poisson(4)),
        (lambda: rng.binomial(400, 0.3, size), stats.binom(400, 0.3)),
    ]:
        assert_counts_follow(lambda n, call=call: np.ravel([call() for _ in range(n)])[:n], frozen, 10_000)


@pytest.mark.parametrize("size", [None, 3])
def test_small_calls_follow_the_same_laws(size):
    rng = default_rng(6)
    for call, frozen in [
        (lambda: rng.beta(0.7, 2, size), stats.beta(0.7, 2)),
        (lambda: rng.standard_normal(size), stats.norm()),
        (lambda: rng.standard_t(3, size), stats.t(3)),
        (lambda: rng.dirichlet([2, 0.5], size)[..., 0], stats.beta(2, 0.5)),
    ]:
        assert_follows(lambda n, call=call: np.ravel([call() for _ in range(n)])[:n], frozen, 10_000)


@pytest.mark.parametrize("tiny", [1e-45, 1e-310])
def test_tiny_shapes_give_the_ends_in_proportion(tiny):
    rng = default_rng(7)
    for draws in (rng.beta(tiny, 3 * tiny, 100_000), rng.dirichlet([tiny, 3 * tiny], 100_000)[:, 0]):
        assert set(draws) == {0, 1}
        assert draws.mean() == pytest.approx(0.25, abs=0.006)
    assert not rng.standard_gamma(tiny, 1000).any()


@pytest.mark.parametrize("shape", [(5,), (3, 1), (1000,), (4, 1, 1), (4, 1, 7), (4, 3, 7), (300, 1)])
def test_each_element_gets_its_own_parameters(shape):
    a = np.geomspace(0.3, 500, np.prod(shape)).reshape(shape)
    size = np.broadcast_shapes(shape, (3, 7) if len(shape) == 3 else (1, 77) if len(shape) == 2 else ())
    size = (200_000 // np.prod(size), *size)
    rng = default_rng(8)
    assert stats.kstest(special.betainc(a, 20, rng.beta(a, 20, size)).ravel(), "uniform").pvalue > 1e-3
    assert stats.kstest(special.gammainc(a, rng.gamma(a, 1 / a, size) * a).ravel(), "uniform").pvalue > 1e-3
    assert_array_equal(rng.normal(a, 0, size), np.broadcast_to(a, size))


@pytest.mark.parametrize("method", ["standard_normal", "beta"])
def test_lanes_and_calls_are_uncorrelated(method):
    rng = default_rng(9)
    draw = (lambda n: rng.beta(2, 2, n)) if method == "beta" else rng.standard_normal
    for x in (draw(2**19), np.concatenate([draw(32) for _ in range(2**14)])):
        for series in (x - x.mean(), (x - x.mean()) ** 2 - x.var()):
            correlation = np.fft.irfft(np.abs(np.fft.rfft(series)) ** 2)
            assert np.abs(correlation[1:1025] / correlation[0]).max() < 5 / np.sqrt(len(x))


def test_draws_use_all_of_a_double():
    assert (default_rng(0).standard_normal(10_000).view(np.uint64) & 1).mean() == pytest.approx(0.5, abs=0.03)


CALLS = [
    ("beta", (0, 1)),
    ("beta", ([1, -1], 1)),
    ("beta", ([1, 2], [1, 2, 3])),
    ("beta", ([1, 2], 1, (2, 3))),
    ("beta", (1, 1, -1)),
    ("beta", (1, 1, 2.5)),
    ("beta", ("x", 1)),
    ("beta", (np.nan, 1, 2)),
    ("beta", (1, 1, 0)),
    ("beta", ([], 1)),
    ("beta", (1, 1, ())),
    ("beta", (np.array(1.0), 1)),
    ("beta", (np.ones((2, 1), ">i2"), [1, 2, 3])),
    ("beta", (np.ones((2, 3)), 1, 3)),
    ("gamma", (0, 1, 2)),
    ("gamma", (1, -1)),
    ("gamma", (-0.0,)),
    ("gamma", (np.inf,)),
    ("standard_gamma", (1, 3, np.float32)),
    ("standard_gamma", (1, 3, int)),
    ("standard_gamma", (1, 3, float, np.empty(2))),
    ("standard_gamma", ([1, 2], None, float, np.empty((3, 2)))),
    ("standard_normal", (None, float, np.empty(4)[::2])),
    ("standard_normal", (None, float, np.empty((3, 20), order="F"))),
    ("standard_normal", ([2, 3],)),
    ("normal", (0, -1)),
    ("normal", (1j,)),
    ("normal", (None,)),
    ("standard_t", (0,)),
    ("standard_t", ([[3, 4]],)),
    ("lognormal", ()),
    ("lognormal", (0, -1)),
    ("lognormal", ([0, 1], 0, (3, 2))),
    ("chisquare", (0,)),
    ("chisquare", ([1, 2],)),
    ("binomial", (10, 0.5)),
    ("binomial", (10.5, 0.5)),
    ("binomial", ([10.0], 0.5)),
    ("binomial", (np.array([3, 4], np.uint8), [[0.5], [1]])),
    ("binomial", (np.int32(3), 0.5, 2)),
    ("binomial", (-1, 0.5)),
    ("binomial", (3, 1.5)),
    ("binomial", (3, np.nan, 2)),
    ("binomial", (2**62, 0.5)),
    ("binomial", (2**53 + 1, 1.0, 2)),
    ("binomial", (2**70, 0.5)),
    ("binomial", (10**400, 0.5)),
    ("poisson", ()),
    ("poisson", (-1,)),
    ("poisson", (1e17, 2)),
    ("poisson", (1e19,)),
    ("poisson", (np.array(3.0),)),
    ("poisson", (3, (2, 0))),
    ("negative_binomial", (2.5, 0.5)),
    ("negative_binomial", (0, 0.5)),
    ("negative_binomial", (1, 0)),
    ("negative_binomial", (1e15, 1e-9)),
    ("dirichlet", ([1, -1],)),
    ("dirichlet", ([[1, 2]],)),
    ("dirichlet", ([1, 0], 2)),
    ("dirichlet", (1,)),
    ("dirichlet", ([1, 2], (0, 3))),
    ("dirichlet", ([],)),
]


@pytest.mark.parametrize(("method", "arguments"), CALLS, ids=range(len(CALLS)))
def test_types_shapes_and_errors_are_numpys(method, arguments):
    def outcome(rng):
        try:
            result = getattr(rng, method)(*arguments)
        except (ValueError, TypeError, OverflowError) as error:
            return type(error), str(error)
        return type(result), np.shape(result), np.asarray(result).dtype, np.isnan(result).tolist()

    assert outcome(default_rng(0)) == outcome(np.random.default_rng(0))


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64])
def test_all_state_is_in_the_bit_generator(bits):
    def draws(rng):
        return [rng.beta(2, 3), *rng.normal(size=1001), rng.random(), *rng.standard_gamma(0.5, 3)]

    rng = default_rng(bits(1))
    draws(rng)
    state, twins = rng.bit_generator.state, [pickle.loads(pickle.dumps(rng)), copy.deepcopy(rng)]
    want = draws(rng)
    rng.bit_generator.state = state
    for twin in (rng, *twins):
        assert type(twin) is Generator
        assert draws(twin) == want
    children = rng.spawn(2)
    assert type(children[0]) is Generator
    assert draws(children[0]) != draws(children[1])


def test_serves_scipy_and_threads():
    rng = default_rng(1)
    assert default_rng(rng) is rng
    assert_array_equal(stats.beta(2, 3).rvs(100, random_state=default_rng(1)), default_rng(1).beta(2, 3, 100))
    with ThreadPoolExecutor(4) as pool:
        draws = np.concatenate(list(pool.map(rng.standard_normal, [3, 200_000, 50] * 8)))
    assert len(np.unique(draws)) == len(draws)


def test_subnormal_draws_are_kept():
    """Only what is under half of the least float rounds to 0."""
    rng, share = ts.random.default_rng(0), np.exp(-0.0025 * 1075 * np.log(2))
    for draws, expected in [
        (rng.beta(0.0025, 0.0025, 10**6), share / 2),
        (rng.dirichlet([0.0025] * 2, 10**6), share / 2),
        (rng.standard_gamma(0.0025, 10**6), share),
    ]:
        assert np.mean(draws == 0) == pytest.approx(expected, abs=0.0012)


@pytest.mark.parametrize("size", [np.array([2, 3]), range(2, 4), np.array(6), [2, 3], np.int8(6)])
def test_a_size_is_whatever_numpy_takes(size):
    rng, shape = ts.random.default_rng(0), np.empty(size).shape
    assert rng.dirichlet([1, 2], size).shape == (*shape, 2)
    assert rng.standard_normal(size, out=np.empty(shape)).shape == rng.beta(1, 2, size).shape == shape


def test_text_is_refused_as_in_numpy():
    with pytest.raises(TypeError):
        ts.random.default_rng(0).beta(1.5, "2")


@pytest.mark.parametrize("mean", [1e16, 8e18])
def test_vast_poisson_means_keep_their_spread(mean):
    scores = (default_rng(0).poisson(mean, 100_000) - int(mean)) / np.sqrt(mean)
    assert stats.kstest(scores, "norm").pvalue > 0.001
