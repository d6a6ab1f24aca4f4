"""`Hurdle` by integration, against the Mellin transform, and against SciPy's distributions of its two factors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import tossup as ts

from strategies import slow_but

pytestmark = pytest.mark.kernels

CASES = {
    "ordinary": ts.Hurdle.from_moments(10_000, [290, 310, 300], [52, 49, 50], 900),
    "few buyers": ts.Hurdle.from_moments(500, [1, 3, 2, 6], [80, 20, 35, 12], [0, 100, 50, 400]),
    "no buyers in one": ts.Hurdle.from_moments([60, 500], [0, 10], [0, 40], [0, 900]),
    "no buyers at all": ts.Hurdle.from_moments([100, 300, 0], 0, 0, 0),
    "uneven": ts.Hurdle.from_moments([100_000, 200], [3000, 7], [50, 45], 2500),
    "one price": ts.Hurdle.from_moments(2000, [60, 70], 9.99, 0),
    "everyone buys": ts.Hurdle.from_moments([12, 30], [12, 30], [10, 9.5], [0.1, 4]),
    "Jeffreys": ts.Hurdle.from_moments([40, 5], [0, 5], 10, 4, prior=(0.5, 0.5)),
    "heavy": ts.Hurdle([2, 3], [9, 9], [2.2, 2.5], [5, 4]),
}


def tabulated(arms, size=2**18):
    """Values on an even grid of their logs, and each arm's mass and CDF there, from its characteristic function."""
    a, b, shape, scale = (column[:, np.newaxis] for column in arms.parameters)
    centre = np.log(arms.mean()).mean()
    low, high = centre - 5 - 35 / a.min(), centre + 5 + 35 / (shape.min() - 1)
    it = -2j * np.pi * np.fft.rfftfreq(size, (high - low) / size)

    def transform(a, shape):
        logs = special.loggamma(a + it) - special.loggamma(a + b + it) + special.loggamma(shape - it)
        return np.exp(logs - logs[:, :1] + it * (np.log(scale) - low))

    def mass_and_cdf(spectrum):
        waves = np.fft.irfft(np.c_[0 * a, spectrum[:, 1:] / -it[1:]], size) * size / (high - low)
        return np.fft.irfft(spectrum, size), np.arange(size) / size + waves - waves[:, :1]

    # Weighting by the value gives another Hurdle.
    weighted = arms.mean()[:, np.newaxis] * mass_and_cdf(transform(a + 1, shape - 1))[0]
    return np.exp(np.linspace(low, high, size, endpoint=False)), *mass_and_cdf(transform(a, shape)), weighted


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("case", slow_but(CASES, quick=["ordinary", "no buyers in one", "heavy"]))
def test_ranks(case, minimize):
    arms = CASES[case]
    _, mass, cdf, weighted = tabulated(arms)
    rivals = np.array([np.delete(1 - cdf if minimize else cdf, arm, axis=0).prod(axis=0) for arm in range(len(arms))])
    chances, losses = ts.prob_best_and_loss(arms, minimize=minimize)
    assert_allclose(chances, (mass * rivals).sum(axis=1), rtol=0, atol=1e-9)
    assert_allclose(losses, np.abs((weighted * rivals).sum() - arms.mean()), rtol=0, atol=1e-8 * losses.max())


def cdf_of(arm, x):
    """By averaging the order's CDF over the chance to buy."""
    a, b, shape, scale = arm.parameters
    t = np.linspace(-4, 4, 801)
    tail = special.expit(-np.pi * np.sinh(np.abs(t)))
    chance = np.where(t < 0, stats.beta.ppf(tail, a, b), stats.beta.isf(tail, a, b))
    weights = tail * (1 - tail) * np.cosh(t)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (
            np.nan_to_num(special.gammaincc(shape, scale * chance / np.maximum(x, 0)[..., np.newaxis]))
            @ weights
            / weights.sum()
        )


@pytest.mark.parametrize(
    "case", slow_but([case for case in CASES if case not in ("one price", "everyone buys")], quick=["ordinary"])
)
def test_contrasts_and_intervals(case):
    arms = CASES[case]
    x, mass, *_ = tabulated(arms, 2**17)
    found, gap = ts.compare(arms), ts.difference(arms[1], arms[0])
    assert_allclose(
        [cdf_of(arms[1], end[1]) for end in (found.mean_low, found.mean_high)], [0.025, 0.975], rtol=0, atol=1e-8
    )
    kept = np.flatnonzero(mass[0] > 1e-15)[:: 64 if case != "uneven" else 16]
    weights = mass[0, kept] / mass[0, kept].sum()
    for q, lift in [(0.025, found.lift_low[1]), (0.5, found.lift[1]), (0.975, found.lift_high[1])]:
        assert weights @ cdf_of(arms[1], x[kept] * (1 + lift)) == pytest.approx(q, abs=1e-8)
    assert weights @ cdf_of(arms[1], x[kept] + gap.ppf(0.9)) == pytest.approx(0.9, abs=1e-8)
    low, high = gap.ppf([0.85, 0.9])
    assert integrate.fixed_quad(gap.pdf, low, high, n=20)[0] == pytest.approx(0.05, abs=1e-8)

    champion, remaining = found.prob_best.argmax(), ts.value_remaining(arms, 0.99999)
    kept = np.flatnonzero(mass[champion] > 1e-15)[::16]
    beaten = [cdf_of(arms[arm], x[kept] * (1 + remaining)) for arm in range(len(arms)) if arm != champion]
    assert np.average(np.prod(beaten, axis=0), weights=mass[champion, kept]) == pytest.approx(0.99999, abs=1e-9)


@pytest.mark.parametrize("buyers", [[20, 120], [0, 50], [300, 700], [3000, 4300]])
def test_far_tails(buyers):
    """The Mellin transform of the ratio, inverted along a line through its saddle."""
    arms = ts.Hurdle.from_moments(10**5, buyers, 50, 900)

    def chance(a, shape):
        def log_transform(s):
            s = np.multiply.outer(s, [1, -1])
            parts = [(a, s), (a + arms.b, s), (shape, -s)]
            first, total, order = (special.loggamma(x + step + 0j) - special.loggamma(x) for x, step in parts)
            return (first - total + order + s * np.log(arms.scale)).sum(axis=-1)

        line = np.linspace(0.01, 0.99, 200) * min(shape[0], a[1])
        s = line[log_transform(line).real.argmin()] + 1j * np.arange(-2000, 2000, 0.1)
        return 0.1 * (np.exp(log_transform(s)) / s).sum().real / (2 * np.pi)

    weighted = [mean * chance(arms.a + own, arms.shape - own) for mean, own in zip(arms.mean(), np.eye(2), strict=True)]
    chances, losses = ts.prob_best_and_loss(arms)
    assert_allclose([chances[0], losses[1]], [chance(arms.a, arms.shape), weighted[0] - weighted[1]], rtol=1e-3)
    chances, losses = ts.prob_best_and_loss(arms, minimize=True)
    assert_allclose([chances[1], losses[0]], [chance(arms.a, arms.shape), weighted[0] - weighted[1]], rtol=1e-3)


def test_laws_hold_across_the_range():
    """The sweep refuses a race whose chances do not add up, so an answer also shows that each density does."""
    rng = np.random.default_rng(0)
    for _ in range(150):
        a, b = 10 ** rng.uniform(-2, rng.choice([2, 10]), (2, 2))
        shape = 2 + 10 ** rng.uniform(-2, rng.choice([2, 14]), 2)
        arms = ts.Hurdle(
            a,
            b,
            shape,
            (a + b) / a * (shape - 1) * np.exp(rng.normal(size=2) * (1 / a + 1 / shape).max().clip(max=1) ** 0.5),
        )
        (chances, losses), (lowest, others) = (ts.prob_best_and_loss(arms, minimize=m) for m in (False, True))
        assert_allclose(lowest, chances[::-1], rtol=0, atol=1e-8)
        assert_allclose(others, losses[::-1], rtol=0, atol=1e-8 * losses.max())


def test_a_loss_that_comes_from_far_out_in_a_heavy_tail():
    arms = ts.Hurdle([2, 2], [50, 50], [3, 6], [1, 1e15])
    assert_allclose([ts.expected_loss(arms)[1], ts.expected_loss(arms, minimize=True)[0]], 4.43186e-29, rtol=1e-3)


@pytest.mark.parametrize(
    ("users", "share", "sigma", "least_power"),
    [
        (20_000, 0.1, 2, 0.06),
        pytest.param(20_000, 0.5, 2, 0.18, marks=pytest.mark.slow),
        pytest.param(100_000, 0.1, 1, 0.95, marks=pytest.mark.slow),
    ],
)
def test_each_tail_holds_when_orders_are_skewed(users, share, sigma, least_power):
    rng, tests = np.random.default_rng(0), 3000
    visitors = np.array([1 - share, share]) * users
    buyers = rng.binomial(visitors.astype(int), 0.03, (tests, 2))
    arm = np.arange(buyers.size).repeat(buyers.ravel())
    orders = rng.lognormal(3, sigma, len(arm))
    mean, square = (np.bincount(arm, orders**power).reshape(tests, 2) / buyers for power in (1, 2))
    variance = (square - mean**2) * buyers / (buyers - 1)
    for gain in (np.array([1, 1]), np.array([1, 1.5])):
        found = ts.compare(ts.Hurdle.from_moments(visitors, buyers, mean * gain, variance * gain**2))
        misses = (found.lift_high[:, 1] < gain[1] - 1).mean(), (found.lift_low[:, 1] > gain[1] - 1).mean()
        assert max(misses) < 0.05
    assert (found.lift_low[:, 1] > 0).mean() > least_power
