import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import tossup as ts
from tossup.particles import Weights
from tossup.particles.resampling import scan

pytestmark = pytest.mark.kernels

METHODS = ["systematic", "stratified", "residual", "multinomial"]


def tilted(size, seed=0):
    """Draws from N(0, 1), weighted to follow N(0.5, 1)."""
    x = np.random.default_rng(seed).normal(size=size)
    return x, x / 2 - 1 / 8


@pytest.mark.parametrize("size", [1, 2, 7, 255, 257, 5000])
@pytest.mark.parametrize("origin", [0, 1e9])
def test_estimates_match_numpy_and_scipy(size, origin):
    x, log_weights = tilted(size)
    # The reference must see the inputs as they are rounded.
    x, log_weights = (x + origin) - origin, (log_weights - 2000) + 2000
    particles, w = (
        ts.Particles({"x": x + origin, "pair": np.column_stack([x, -x])}, log_weights - 2000),
        special.softmax(log_weights),
    )
    mean = w @ x
    assert particles.mean("x") == pytest.approx(origin + mean, rel=1e-15, abs=1e-12)
    assert_allclose(particles.mean("pair"), [mean, -mean])
    assert_allclose(
        [particles.var("x"), particles.std_error("x") ** 2],
        [w @ (x - mean) ** 2, w**2 @ (x - mean) ** 2],
        rtol=1e-14,  # the next test asks for the last digit too
        atol=0,
    )
    assert_allclose(
        [particles.ess, particles.log_evidence], [1 / (w @ w), special.logsumexp(log_weights) - 2000 - np.log(size)]
    )
    assert_array_equal(particles.interval("pair", 0.8)[0][0], np.quantile(x, 0.1, weights=w, method="inverted_cdf"))
    assert particles.expect(lambda v: v["pair"][:, 0] > 0) == pytest.approx(w @ (x > 0))


def test_an_outlier_costs_the_variance_no_digits():
    x, log_weights = tilted(10**6)
    assert_allclose(ts.Particles(x, log_weights).weights, special.softmax(log_weights), rtol=1e-12)
    x[0] = 1e4 + 0.1
    assert_allclose(ts.Particles(x).var(), x.var(), rtol=1e-13)


def test_weights_do_not_underflow():
    particles = ts.Particles([1, 2, 3], [-2000, -2001, -2003])
    assert_allclose([particles.ess, particles.log_evidence], [1.766350448946, -2000.7496000719], rtol=1e-12)


@pytest.mark.parametrize(
    ("size", "spread", "k", "ess"),
    [
        (100, 1, 0.2335606877866178, 46.37489556783117),
        (1000, 0.5, 0.06164088583933579, 781.5246978859075),
        (1000, 3, 0.9874722416440865, 15.177714888900137),
        (20000, 2, 0.55526189845828, 668.3952707083591),
    ],
)
@pytest.mark.filterwarnings("ignore::tossup.UnreliableEstimateWarning")
def test_pareto_smoothing_matches_arviz(size, spread, k, ess):
    """The stored values are from arviz-stats 0.8.0, as psislw(-log_weights)."""
    log_weights = spread * stats.norm.ppf((np.arange(size) * 0.6180339887498949 + 0.3) % 1)
    for order in (log_weights, np.sort(log_weights)):
        particles = ts.Particles(order, order)
        assert_allclose([particles.pareto_k, particles.smooth().ess], [k, ess], rtol=1e-9)


@pytest.mark.parametrize(
    "log_weights",
    [np.zeros(1000), np.where(np.arange(1000) % 3, -np.inf, 0), [0, -1, -0.5]],
    ids=["equal", "0/1", "handful"],
)
def test_ordinary_weights_give_no_warning(log_weights):
    kept = np.isfinite(log_weights)
    particles = ts.Particles(np.where(kept, np.arange(len(kept)), np.nan), log_weights)
    assert particles.pareto_k == -np.inf
    assert_array_equal(particles.smooth().log_weights, log_weights)
    assert particles.mean() == pytest.approx(np.average(np.flatnonzero(kept), weights=np.exp(log_weights)[kept]))
    assert particles.quantile([0, 1]).tolist() == [0, np.flatnonzero(kept)[-1]]
    assert "effective size" in str(particles)


def test_untrustworthy_weights_say_so():
    x, _ = tilted(10_000)
    with pytest.warns(ts.UnreliableEstimateWarning, match="collapsed.*more particles") as caught:
        ts.Particles(x, 20 * x).mean()
    assert caught[0].filename == __file__
    with pytest.warns(ts.UnreliableEstimateWarning, match="Pareto k"):
        ts.Particles(x, -0.85 * np.log(np.linspace(5e-5, 1, 10_000))).quantile(0.5)


def test_reweighting_tries_another_prior():
    particles = ts.Particles(ts.Beta(8, 14).sample(50_000, rng=1)).reweight(ts.Beta(3, 2).logpdf)
    assert abs(particles.mean() - 10 / 25) < 4 * particles.std_error()


@pytest.mark.parametrize("method", METHODS)
def test_resampling_is_unbiased(method):
    weights = np.array([0, 0.05, 0.3, 0, 0.42, 0.23, 0])
    with np.errstate(divide="ignore"):
        particles, rng = ts.Particles(np.arange(7), np.log(weights)), ts.random.default_rng(1)
    counts = np.array([np.bincount(particles.resample_indices(10, method, rng), minlength=7) for _ in range(3000)])
    assert_allclose(counts.mean(axis=0), 10 * weights, rtol=0, atol=0.12)
    assert not counts[:, weights == 0].any()
    assert method in ("multinomial", "stratified") or (counts >= np.floor(10 * weights)).all()
    assert method != "multinomial" or counts[:, 4].var() == pytest.approx(10 * 0.42 * 0.58, rel=0.1)


@pytest.mark.parametrize("offset", [0.0, 1 - 2**-53])
def test_resampling_never_runs_past_the_end(offset):
    weights = Weights([np.log(0.1)] * 10 + [-np.inf])
    assert set(scan(weights, 11, np.full(11, offset))) == set(scan(weights, 11, np.full(1, offset))) == set(range(10))
    assert scan(weights, 2, np.array([0, 1.0]), 1).tolist() == [0, 9]


@given(
    st.lists(st.floats(-30, 0) | st.just(-np.inf), min_size=1, max_size=600).filter(lambda w: max(w) > -np.inf),
    st.integers(1, 700),
)
def test_the_scan_matches_searchsorted(log_weights, size):
    offsets, weights = np.random.default_rng(size).random(size), Weights(log_weights)
    points = (np.arange(size) + offsets) / size
    want = np.searchsorted(special.softmax(log_weights).cumsum(), points)
    assert_array_equal(scan(weights, size, offsets), want)
    assert_array_equal(scan(weights, size, points, 1), want)
    shares = size * special.softmax(log_weights)
    copies = (shares * (1 + 1e-14)).astype(int)
    points = np.sort(offsets[copies.sum() :])
    rest = np.searchsorted(np.maximum(shares - copies, 0).cumsum(), points * len(points))
    assert_array_equal(scan(weights, size, points, 1), np.sort(np.r_[np.repeat(np.arange(len(shares)), copies), rest]))


def test_resampled_errors_allow_for_repeats():
    few = ts.Particles(*tilted(500))
    many = few.resample(100_000, rng=1)
    assert many.std_error() == pytest.approx(few.std_error(), rel=0.2)
    assert_allclose([many.log_evidence, many.log_evidence_std_error], [few.log_evidence, few.log_evidence_std_error])


def test_quantiles_that_fall_on_a_step():
    assert ts.Particles(np.arange(1, 101)).quantile(0.07) == 7
    assert ts.Particles(np.arange(1, 1001)).interval() == (25, 975)


SPREADS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "tied": lambda rng, size: rng.integers(0, 4, size).astype(float),
    "constant": lambda rng, size: np.full(size, 3.0),
    "heavy": lambda rng, size: rng.standard_cauchy(size) ** 9,
    "rising": lambda rng, size: np.sort(rng.exponential(size=size)),
    "narrow": lambda rng, size: 1e9 + 1e-6 * rng.normal(size=size),
    "subnormal": lambda rng, size: 1e-320 * rng.random(size),
}


@pytest.mark.filterwarnings("ignore:.*weights")
@pytest.mark.parametrize("size", [1, 3, 100, 5000, 70_000])
@pytest.mark.parametrize("spread", SPREADS)
def test_quantiles_match_a_sort(spread, size):
    rng = np.random.default_rng(size)
    x, q = SPREADS[spread](rng, size), np.r_[1e-9, rng.random(7), 1 - 1e-9]
    log_weights = np.where(rng.random(size) < 0.2, -np.inf, rng.normal(size=size) / 2)
    log_weights[0] = 0
    expected = np.quantile(x, q, weights=np.exp(log_weights), method="inverted_cdf")
    assert_array_equal(ts.Particles(x, log_weights).quantile(q), expected)
    assert_array_equal(ts.Particles(x).quantile(q), np.quantile(x, q, method="inverted_cdf"))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_pickles_keep_their_weights(is_weighted):
    x, log_weights = tilted(1000)
    particles = ts.Particles(x, log_weights if is_weighted else None)
    copy = pickle.loads(pickle.dumps(particles))
    assert (copy.mean(), copy.ess, copy.interval()) == (particles.mean(), particles.ess, particles.interval())


def test_comparisons_and_decisions_use_the_weights():
    x, log_weights = tilted(100_000)
    particles = ts.Particles({"a": np.random.default_rng(5).normal(size=len(x)), "b": x}, log_weights)
    exact = ts.Normal([0, 0.5], 1)
    for function in (ts.prob_best, ts.expected_loss):
        assert (np.abs(function(particles) - function(exact)) < 4 * function(particles).std_error).all()
    assert ts.compare(particles, ["b", "a"]).champion == "b"
    assert ts.difference(particles["b"], particles["a"]).median() == pytest.approx(0.5, abs=0.03)
    assert ts.decide(particles, {"b": lambda v: v["b"]}).expected_loss[0] == pytest.approx(particles.mean("b"))
    with pytest.raises(TypeError, match="lose the particles' weights"):
        np.asarray(particles["a"])


def test_no_temporary_is_the_size_of_the_input():
    x, log_weights = tilted(1_000_000)
    tracemalloc.start()
    particles = ts.Particles(x, log_weights)
    assert np.isfinite(
        [particles.mean(), particles.std_error(), particles.ess, particles.log_evidence, particles.pareto_k]
    ).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 20


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ts.Particles([1, 2], [-np.inf, -np.inf]), "every log weight is -inf"),
        (lambda: ts.Particles([1, 2], [0, np.nan]), "particle 1 has a log weight of nan"),
        (lambda: ts.Particles([1, 2], [np.inf, 0]), "particle 0 has a log weight of inf"),
        (lambda: ts.Particles({"x": [1, 2, 3]}, [0, 0]), "'x' has 3 values"),
        (lambda: ts.Particles([1, np.nan]).mean(), "particle 1 has the value nan"),
        (lambda: ts.Particles({"x": [1], "y": [2]}).mean("z"), r"the names are \['x', 'y'\]"),
        (lambda: ts.Particles([1, 2]).resample(method="other"), "systematic"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
