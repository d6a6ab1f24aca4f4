"""Each distribution as a model sees it, as data and as a latent, against SciPy."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import tossup as ts
from tossup.inference import catalogue

pytestmark = pytest.mark.filterwarnings("ignore::tossup.UncompiledModelWarning")

# Each takes a positive number, which the tests make a latent.
OURS = {
    "Normal": (lambda s: ts.Normal(s, 2 * s), lambda s: stats.norm(s, 2 * s)),
    "StudentT": (lambda s: ts.StudentT(3 * s, 1, s), lambda s: stats.t(3 * s, 1, s)),
    "HalfNormal": (ts.HalfNormal, lambda s: stats.halfnorm(0, s)),
    "HalfCauchy": (ts.HalfCauchy, lambda s: stats.halfcauchy(0, s)),
    "LogNormal": (lambda s: ts.LogNormal(s, s / 2), lambda s: stats.lognorm(s / 2, 0, np.exp(s))),
    "Gamma": (lambda s: ts.Gamma(s, 3), lambda s: stats.gamma(s, 0, 1 / 3)),
    "Exponential": (ts.Exponential, lambda s: stats.expon(0, 1 / s)),
    "Beta": (lambda s: ts.Beta(s, 3), lambda s: stats.beta(s, 3)),
    "Uniform": (lambda s: ts.Uniform(-s, 3), lambda s: stats.uniform(-s, 3 + s)),
    "Binomial": (lambda s: ts.Binomial(9, s / 3), lambda s: stats.binom(9, s / 3)),
    "Binomial, by logits": (lambda s: ts.Binomial(9, logits=-s), lambda s: stats.binom(9, special.expit(-s))),
    "Bernoulli": (lambda s: ts.Bernoulli(s / 3), lambda s: stats.bernoulli(s / 3)),
    "Bernoulli, by logits": (lambda s: ts.Bernoulli(logits=s), lambda s: stats.bernoulli(special.expit(s))),
    "BetaBinomial": (lambda s: ts.BetaBinomial(9, s, 2), lambda s: stats.betabinom(9, s, 2)),
    "Poisson": (lambda s: ts.Poisson(4 * s), lambda s: stats.poisson(4 * s)),
    "NegativeBinomial": (lambda s: ts.NegativeBinomial(3 * s, s), lambda s: stats.nbinom(s, 1 / 4)),
    "Truncated": (lambda s: ts.Truncated(ts.Normal(s, 2), 0, 3), lambda s: stats.truncnorm(-s / 2, (3 - s) / 2, s, 2)),
    "Truncated, far out": (
        lambda s: ts.Truncated(ts.Normal(-s, 0.1), 0),
        lambda s: stats.truncnorm(10 * s, np.inf, -s, 0.1),
    ),
    "Truncated above": (lambda s: ts.Truncated(ts.Normal(s, 1), high=0), lambda s: stats.truncnorm(-np.inf, -s, s)),
    "Truncated Exponential": (
        lambda s: ts.Truncated(ts.Exponential(s), high=2),
        lambda s: stats.truncexpon(2 * s, 0, 1 / s),
    ),
}


def scipys(name):
    family = getattr(stats, name)
    shapes = {"bernoulli": [1 / 3], "binom": [None, 1 / 3], "betabinom": [None, 1, 2], "nbinom": [3, 1 / 3]}

    def make(s):
        given = [9 if k is None else k * s for k in shapes.get(name, range(1, 1 + family.numargs))]
        return family(*given) if isinstance(family, stats.rv_discrete) else family(*given, loc=-0.5, scale=2 * s)

    return make, make


TRACED = OURS | {name: scipys(name) for name in [*catalogue.CONTINUOUS, *catalogue.DISCRETE]}
EVERY = TRACED | {name: scipys(name) for name in ["gumbel_r", "rayleigh", "cosine", "weibull_max", "planck"]}


def log_density(frozen, x):
    return frozen.logpmf(x) if hasattr(frozen, "logpmf") else frozen.logpdf(x)


@pytest.mark.parametrize("name", EVERY)
def test_data_weigh_a_particle_by_their_density(name):
    make, reference = EVERY[name]
    y = reference(1.2).rvs(40, random_state=0)
    particles = ts.infer(lambda m: m.observe(y, make(m.simulate("s", ts.Uniform(1, 2)))), 3000, "importance", rng=1)
    assert particles.compiled == (name in TRACED)
    want = log_density(reference(particles.values["s"][:, None]), y).sum(axis=1)
    assert_allclose(particles.log_weights, want, rtol=1e-11)


@pytest.mark.parametrize(("method", "is_sampled"), [("importance", False), ("smc", False), ("smc", True)])
@pytest.mark.parametrize("name", EVERY)
def test_a_latent_with_no_data_follows_its_prior(name, method, is_sampled):
    make, reference = EVERY[name]
    size = 20_000 if name in TRACED else 2000

    def model(m):
        x = m.simulate("x", make(m.simulate("s", ts.Uniform(1, 2))))
        if is_sampled:
            m.factor(1e-300 * np.tanh(x))

    particles = ts.infer(model, size, method, rng=2)
    points = reference(1.5).ppf([0.1, 0.4, 0.8])
    want = reference(np.linspace(1, 2, 2001)[:, None]).cdf(points).mean(axis=0)

    def below(values):
        return values["x"][:, None] <= points

    assert (np.abs(particles.mean(below) - want) <= 4 * particles.std_error(below) + 1e-12).all()
    assert abs(particles.log_evidence) <= 4 * particles.log_evidence_std_error + 1e-12


@pytest.mark.parametrize("method", ["logpdf", "cdf", "sf", "logcdf", "logsf"])
@pytest.mark.parametrize("name", TRACED)
def test_densities_and_tails_compile(name, method):
    make, reference = TRACED[name]
    x = np.r_[reference(1.2).ppf([0.02, 0.3, 0.6, 0.98]), -50, 1e3]
    method = "logpmf" if method == "logpdf" and hasattr(reference(1), "pmf") else method

    def model(m):
        s = m.simulate("s", ts.Uniform(1, 2))
        found = getattr(make(s) if name in OURS else getattr(stats, name)(*(d := make(s)).args, **d.kwds), method)(x)
        m.factor(np.tanh(found))
        return found

    particles = ts.infer(model, 200, "importance", rng=1)
    assert particles.compiled
    with np.errstate(divide="ignore"):
        want = getattr(reference(particles.values["s"][:, None]), method)(x)
    is_in_floats = want > -600
    assert_allclose(particles.values["value"][is_in_floats], want[is_in_floats], rtol=1e-8, atol=1e-12)
    assert (particles.values["value"][~is_in_floats] < -600).all()


@pytest.mark.parametrize(("ours", "theirs"), [(ts.HalfNormal, stats.halfnorm), (ts.HalfCauchy, stats.halfcauchy)])
def test_half_distributions_outside_a_model(ours, theirs):
    x = np.array([-1, 0, 0.3, 5, 1e6])
    assert_allclose(ours(2).logpdf(x), theirs(0, 2).logpdf(x), rtol=1e-13)
    assert stats.kstest(ours(2).sample(20_000, rng=1), theirs(0, 2).cdf).pvalue > 0.001


def test_logits_keep_their_digits_where_a_probability_would_round():
    assert_allclose(ts.Bernoulli(logits=[50, -50]).logpdf([0, 1]), -50, rtol=1e-13)
    particles = ts.infer(lambda m: m.observe(0, ts.Bernoulli(logits=m.simulate("x", ts.Normal(100, 1)))), rng=1)
    assert particles.mean("x") == pytest.approx(99, abs=0.05)
    with pytest.raises(TypeError, match="either p or logits"):
        ts.Binomial(3, 0.5, logits=0)


def test_categories_with_logits_for_each_row():
    x, y = np.linspace(-1, 1, 12), np.arange(12) ** 2 % 3

    def model(m):
        m.observe(y, ts.Categorical(logits=m.simulate("b", ts.Normal(0, 1), 3)[:, None, :] * x[:, None]))

    particles = ts.infer(model, 1000, "importance", rng=1)
    table = special.log_softmax(particles.values["b"][:, None, :] * x[:, None], axis=2)
    assert particles.compiled
    assert_allclose(particles.log_weights, table[:, np.arange(12), y].sum(axis=1), rtol=1e-12)


def test_shares_as_data():
    y = stats.dirichlet([2, 3, 4]).rvs(3, random_state=0)
    particles = ts.infer(lambda m: m.observe(y, ts.Dirichlet(m.simulate("a", ts.Uniform(2, 4), 3))), 500, "importance")
    want = [stats.dirichlet(a).logpdf(y.T).sum() for a in particles.values["a"]]
    assert_allclose(particles.log_weights, want, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("frames", [pd, pl])
def test_columns_of_a_frame_act_as_arrays(frames):
    rng = np.random.default_rng(0)
    arrays = {"x": rng.normal(size=11), "n": rng.integers(5, 9, 11), "k": np.arange(11) % 5, "g": np.arange(11) % 2}

    def model(m, x, n, k, g):
        a, b = m.simulate("a", ts.Normal(0, 1), 2), m.simulate("b", ts.Normal(0, 1))
        m.observe(k, ts.Binomial(n, logits=x * b + a[:, g] - b / n + (x > b) + np.multiply(b, x)))

    frame = frames.DataFrame(arrays)
    found = ts.infer(model, 500, data={name: frame[name] for name in arrays}, rng=1)
    assert found.compiled
    assert_array_equal(found.values["a"], ts.infer(model, 500, data=arrays, rng=1).values["a"])


def test_polars_is_left_as_it_was():
    x, before = pl.Series([1.0, 2, 3, 4]), dict(vars(pl.Series))
    assert ts.infer(lambda m: m.observe(x, ts.Normal(m.simulate("b", ts.Normal(0, 1)) * x, 1)), 500).compiled
    with pytest.raises(TypeError, match="Put the latent first"):
        ts.infer(lambda m: m.observe(x, ts.Normal(x * m.simulate("b", ts.Normal(0, 1)), 1)))
    assert dict(vars(pl.Series)) == before
