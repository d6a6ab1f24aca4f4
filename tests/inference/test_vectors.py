"""Distributions of vectors, matrices and bounded values, alone and in models, against SciPy and closed forms."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import tossup as ts

COV = np.array([[4, 1.5, -0.5], [1.5, 1, 0], [-0.5, 0, 2]])
BATCHES = [
    ts.MultivariateNormal([[0, 1, 2], [3, 4, 5]], COV),
    ts.LKJCholesky(4, [0.7, 3]),
    ts.Multinomial([5, 40], [0.2, 0.3, 0.5]),
    ts.NegativeBinomial([3, 50], [20, 2]),
    ts.Truncated(ts.Gamma([2, 5], 1), 1, [4, 30]),
    ts.Truncated(ts.Poisson([0.5, 9]), 1),
    ts.Truncated(ts.StudentT(9, [0, 3], 1), high=-2),
    ts.Categorical([[0.2, 0.8], [0.6, 0.4]]),
]


def assert_near(fit, quantity, want):
    assert (np.abs(fit.mean(quantity) - want) <= 4.5 * fit.std_error(quantity) + 1e-9).all()


@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: type(batch).__name__)
def test_draws_have_the_stated_moments_and_a_batch_can_be_indexed_and_pickled(batch):
    draws = batch.sample(200_000, rng=1)
    assert (np.abs(draws.mean(axis=0) - batch.mean()) <= 0.012 * batch.std() + 1e-12).all()
    assert_allclose(draws.var(axis=0), batch.var(), rtol=0.04, atol=1e-12)
    assert_allclose(batch[1].logpdf(draws[:5, 1]), batch.logpdf(draws[:5])[:, 1])
    assert pickle.loads(pickle.dumps(batch)) == batch != batch[::-1]
    assert batch.with_names(["a", "b"])["b"] == batch[1]


def test_densities_and_tails_are_scipys():
    x, k = np.random.default_rng(0).normal(size=(5, 3)), np.r_[-1, 0, 0.5, 3, 40, 900]
    assert_allclose(ts.MultivariateNormal(1, COV).logpdf(x), stats.multivariate_normal([1] * 3, COV).logpdf(x))
    counts, p = [[1, 2, 2], [0, 0, 5], [1, 1, 1]], [0.2, 0.3, 0.5]
    assert_allclose(ts.Multinomial(5, p).logpmf(counts), stats.multinomial(5, p).logpmf(counts))
    pairs = [(ts.NegativeBinomial(mean, r), stats.nbinom(r, r / (r + mean))) for mean, r in [(3, 20), (50, 0.5)]]
    pairs += [
        (ts.Truncated(ts.Normal(0, 2), *ends), stats.truncnorm(*np.divide(ends, 2), 0, 2))
        for ends in [(-1, 4), (30, 50)]
    ]
    for ours, theirs in pairs:
        assert_allclose(ours.logpdf(k), (theirs.logpmf if hasattr(theirs, "pmf") else theirs.logpdf)(k), rtol=1e-9)
        for method, points in {"cdf": k, "sf": k, "logsf": k, "ppf": [0.01, 0.6], "isf": [1e-6]}.items():
            assert_allclose(getattr(ours, method)(points), getattr(theirs, method)(points), rtol=1e-8, atol=1e-14)
        assert_allclose([ours.mean(), ours.var()], theirs.stats(), rtol=1e-6)


def test_lkj_has_beta_correlations_and_a_density_that_integrates_to_one():
    factors = ts.LKJCholesky(4, 2).sample(20_000, rng=1)
    for i, j in [(1, 0), (3, 2)]:
        assert stats.kstest((factors @ factors.mT)[:, i, j], stats.beta(3, 3, -1, 2).cdf).pvalue > 0.001

    def slice_of(r):  # the last row runs over a disc
        def density(radius):
            factor = [[1, 0, 0], [r, np.sqrt(1 - r * r), 0], [radius, 0, np.sqrt(1 - radius**2)]]
            return 2 * np.pi * radius * ts.LKJCholesky(3, 2).pdf(factor)

        return integrate.quad(density, 0, 1)[0]

    assert integrate.quad(slice_of, -1, 1, epsabs=1e-5)[0] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("method", ["smc", "importance"])
@pytest.mark.parametrize(
    "batch", [*BATCHES, ts.Truncated(ts.Beta([2, 2], 3), 0.1, 0.4)], ids=lambda b: type(b).__name__
)
@pytest.mark.filterwarnings("ignore::tossup.UncompiledModelWarning")
def test_a_latent_with_no_data_follows_its_prior(batch, method):
    fit = ts.infer(lambda m: m.factor(1e-300 * m.simulate("x", batch[1], size=2)), 8000, method, rng=1)
    assert_near(fit, "x", batch[1].mean())
    assert_allclose(fit.var("x"), np.broadcast_to(batch[1].var(), fit.values["x"].shape[1:]), rtol=0.2, atol=1e-12)
    assert abs(fit.log_evidence) <= 4 * fit.log_evidence_std_error + 1e-9


@pytest.mark.parametrize("rows", [2, 200])
def test_correlated_slopes_match_the_normal_equations(rows):
    rng = np.random.default_rng(0)
    groups, x, cov = np.arange(4 * rows) % 4, rng.normal(size=4 * rows), COV[:2, :2]
    y = 1 + groups / 2 + (groups - 1) * x + rng.normal(size=len(x))

    def model(m):
        effects = m.simulate("effects", ts.MultivariateNormal(m.simulate("mean", ts.Normal(0, 3), 2), cov), size=4)
        m.observe(y, ts.Normal(effects[:, groups, 0] + effects[:, groups, 1] * x, 1))

    design = np.zeros((len(x), 4, 2))
    design[np.arange(len(x)), groups] = np.c_[np.ones(len(x)), x]
    design, prior = design.reshape(len(x), 8), np.kron(np.eye(4), cov) + 9 * np.kron(np.ones((4, 4)), np.eye(2))
    fit = ts.infer(model, rng=1)
    assert_near(fit, "effects", np.linalg.solve(design.T @ design + np.linalg.inv(prior), design.T @ y).reshape(4, 2))
    want = stats.multivariate_normal(cov=design @ prior @ design.T + np.eye(len(x))).logpdf(y)
    assert fit.log_evidence == pytest.approx(want, abs=4 * fit.log_evidence_std_error)


def test_a_correlation_is_learned_from_rows_of_data():
    y = stats.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]]).rvs(15, random_state=0)

    def model(m):
        factor = m.simulate("factor", ts.LKJCholesky(2, 2))
        m.observe(y, ts.MultivariateNormal(0, cholesky=factor))
        return factor[:, 1, 0]

    grid = np.linspace(-0.999, 0.999, 400)
    weights = [(1 - r * r) * stats.multivariate_normal(cov=[[1, r], [r, 1]]).pdf(y).prod() for r in grid]
    assert_near(ts.infer(model, rng=1), "value", np.average(grid, weights=weights))


def test_a_gaussian_process_matches_a_grid():
    t = np.linspace(0, 5, 12)
    y = np.sin(t)

    def cov(length):
        return np.exp(-0.5 * ((t[:, None] - t) / length) ** 2) + 0.05 * np.eye(12)

    def model(m):
        m.observe(y, ts.MultivariateNormal(0, cov(m.simulate("length", ts.Uniform(0.2, 4))[:, :, None])))

    grid = np.linspace(0.2, 4, 400)
    assert_near(
        ts.infer(model, rng=1),
        "length",
        np.average(grid, weights=[stats.multivariate_normal(cov=cov(g)).pdf(y) for g in grid]),
    )


@pytest.mark.parametrize("options", [{}, {"method": "importance"}, {"vectorized": False}], ids=str)
@pytest.mark.parametrize("means", [0, np.array([-1, 0, 0.5])], ids=["alike", "unlike"])
def test_ordered_cut_points_of_ratings(means, options):
    counts = np.array([2, 1, 4, 3])

    def shares(cuts):
        return np.diff(special.expit(cuts), prepend=0, append=1)

    def model(m):
        m.observe(counts, ts.Multinomial(10, shares(m.simulate("cuts", ts.Normal(means, 2), size=3, ordered=True))))

    draws = np.random.default_rng(0).normal(means, 2, (2_000_000, 3))
    draws = draws[(np.diff(draws) > 0).all(axis=1)]
    weights = stats.multinomial.pmf([2, 1, 4, 3], 10, [0.25] * 4) * np.prod((4 * shares(draws)) ** counts, axis=1)
    fit = ts.infer(model, rng=1, **options)
    assert_allclose(fit.mean("cuts"), weights @ draws / weights.sum(), atol=0.01 + 4 * fit.std_error("cuts").max())
    assert fit.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.02 + 4 * fit.log_evidence_std_error)


def test_censored_times():
    def model(m):
        lifetime = ts.Exponential(m.simulate("rate", ts.Gamma(2, 1)))
        m.observe([0.5, 1.5, 0.2], lifetime)
        m.factor(np.log(lifetime.sf([2, 2])))

    assert_near(ts.infer(model, rng=1), "rate", 5 / 7.2)


@pytest.mark.parametrize("rows", [3, 11])
def test_latents_and_data_with_two_axes(rows):
    y = np.random.default_rng(0).normal(size=(rows, 4))

    def model(m):
        mu = m.simulate("mu", ts.Normal(0, 1))
        m.observe(y, ts.Normal(m.simulate("cells", ts.Normal(mu, 1), size=y.shape), 1))

    fit, mu = ts.infer(model, rng=1), y.sum() / (2 + y.size)
    assert_near(fit, "mu", mu)
    assert_near(fit, "cells", (y + mu) / 2)
    assert fit.predictive(size=7).shape == (7, rows, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ts.MultivariateNormal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: ts.MultivariateNormal([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: ts.MultivariateNormal([0, 0], cholesky=[[1, 0.5], [0, 1]]), "lower-triangular"),
        (lambda: ts.MultivariateNormal([0, 0], COV), "fits the mean"),
        (lambda: ts.Multinomial(3, [0.5, 0.6]), "sum to 1"),
        (lambda: ts.Truncated(ts.Beta(1, 1), 2, 3), "no probability"),
        (lambda: ts.Truncated(ts.HalfCauchy(1), 2).mean(), "too heavy"),
        (lambda: ts.infer(lambda m: m.simulate("k", ts.Poisson(2), 3, ordered=True)), "continuous"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_many_cut_points_with_their_own_priors():
    def model(m):
        cuts = m.simulate("cuts", ts.Normal(np.linspace(-1, 1, 9), 3), ordered=True)
        m.observe(np.full(10, 500), ts.Multinomial(5000, np.diff(special.expit(cuts), prepend=0, append=1)))

    assert_allclose(ts.infer(model, 2000, rng=1).mean("cuts"), special.logit(np.arange(1, 10) / 10), atol=0.02)
