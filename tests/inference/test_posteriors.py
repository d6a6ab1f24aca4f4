"""`infer` at its defaults, against posteriors that are known."""

import functools
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tossup as ts

import posteriors

SMALL = {
    "a rare rate": lambda: posteriors.rate(3, 1000),
    "shares": posteriors.shares,
    "a change point": posteriors.change_point,
    "outliers": posteriors.outliers,
    "a banana": posteriors.banana,
    "censored lifetimes": posteriors.survival,
    "eight groups under vague priors": posteriors.groups_of_eight,
    "a regression on 10 columns": lambda: posteriors.random_regression(200, 10),
    "eight schools, centred": lambda: posteriors.eight_schools(centred=True),
    "eight schools, not centred": lambda: posteriors.eight_schools(centred=False),
    "20 segments, centred": lambda: posteriors.logit_normal(20, centred=True),
    "20 segments, not centred": lambda: posteriors.logit_normal(20, centred=False),
    "modes twice as wide": lambda: posteriors.unequal_modes(6, 0.1, 0.2),
    "modes ten times as wide": lambda: posteriors.unequal_modes(4, 0.02, 0.2),
}
LARGE = {
    "a regression on 100 columns": lambda: posteriors.random_regression(300, 100),
    "a regression on 100,000 rows": lambda: posteriors.random_regression(100_000, 4),
    "1,000 segments, centred": lambda: posteriors.logit_normal(1000, centred=True),
    "1,000 segments, not centred": lambda: posteriors.logit_normal(1000, centred=False),
    "1,000 segments that hardly differ": lambda: posteriors.logit_normal(1000, centred=True, scale=0.03),
    "1,000 Beta-binomial segments": lambda: posteriors.beta_binomial(*posteriors.segments(1000), (0.05, 0.2)),
    "a random walk of 90 days": lambda: posteriors.random_walk(90),
    "a random walk of 365 days": lambda: posteriors.random_walk(365),
    "a logistic regression on 100,000 rows": lambda: posteriors.logistic(100_000),
}


@functools.cache
def case(name):
    return (SMALL | LARGE)[name]()


def assert_right(particles, moments):
    for name, (mean, deviation) in moments.items():
        assert (np.abs(particles.mean(name) - mean) < np.minimum(4 * particles.std_error(name), deviation / 10)).all()
        assert_allclose(particles.std(name), deviation, rtol=0.07)


@pytest.mark.parametrize("name", [*SMALL, *(pytest.param(name, marks=pytest.mark.slow) for name in LARGE)])
def test_moments_and_evidence(name):
    particles = ts.infer(case(name).model, rng=1, workers=2)
    assert particles.compiled
    assert_right(particles, case(name).moments)
    assert abs(particles.log_evidence - case(name).log_evidence) < 4 * particles.log_evidence_std_error < 0.5


def test_more_latents_than_a_dense_mass_matrix_takes():
    regression = case("a regression on 100 columns")
    assert_right(ts.infer(regression.model, 4000, rng=1), regression.moments)


def test_rat_tumours(data):
    rats = posteriors.beta_binomial(*np.loadtxt(data / "rat_tumor_data.txt", skiprows=3).T, (0, 0.7))
    assert_right(ts.infer(rats.model, rng=1), rats.moments)


@pytest.mark.slow
def test_rockets(data):
    counts = pd.read_csv(data / "failure_counts.csv")[["numberOfFailures", "numberOfLaunches"]].to_numpy(float)
    rockets = posteriors.beta_binomial(*counts.T, (0.1, 1))
    assert_right(ts.infer(rockets.model, rng=1), rockets.moments)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("eight groups under vague priors", marks=pytest.mark.slow),
        "eight schools, centred",
        pytest.param("modes twice as wide", marks=pytest.mark.slow),
    ],
)
def test_a_model_that_cannot_be_traced_is_as_right(name):
    def model(m):
        np.asarray(m.simulate("spare", ts.Normal(0, 1)))
        return case(name).model(m)

    with pytest.warns(ts.UncompiledModelWarning):
        particles = ts.infer(model, rng=1)
    assert not particles.compiled
    assert_right(particles, case(name).moments)
    assert abs(particles.log_evidence - case(name).log_evidence) < 4 * particles.log_evidence_std_error


@pytest.mark.slow
def test_two_standard_errors_cover_95_percent_and_the_effective_size_is_no_more_than_the_truth():
    errors, evidence, by_size = [], [], []
    for name in SMALL:
        for seed in range(25):
            particles = ts.infer(case(name).model, 4000, rng=seed)
            value, (mean, deviation) = next(iter(case(name).moments.items()))
            miss = particles.mean(value) - mean
            errors.append(np.ravel(miss / particles.std_error(value))[0])
            by_size.append(np.ravel(miss / deviation)[0] * np.sqrt(particles.ess))
            evidence.append((particles.log_evidence - case(name).log_evidence) / particles.log_evidence_std_error)
    covered = np.mean(np.abs([errors, evidence, by_size]) < 2, axis=1)
    print("the mean, the evidence, and the mean by effective size, cover in", covered)
    assert (covered > 0.92).all()
    assert (covered[:2] < 0.98).all()


def hierarchy(rng):
    mu, tau = rng.normal(0, 2), abs(rng.normal())
    logits, trials = rng.normal(mu, tau, 6), np.array([1, 3, 10, 30, 100, 1000])
    successes = rng.binomial(trials, 1 / (1 + np.exp(-logits)))

    def model(m):
        x = m.simulate("x", ts.Normal(m.simulate("mu", ts.Normal(0, 2)), m.simulate("tau", ts.HalfNormal(1))), 6)
        m.observe(successes, ts.Binomial(trials, logits=x))

    return model, {"mu": mu, "tau": tau}


def robust_line(rng):
    x, slope, scale = np.linspace(10, 20, 15), rng.normal(0, 100), rng.lognormal(0, 2)
    y = rng.normal(0, 100) + slope * x + scale * rng.standard_t(4, 15)

    def model(m):
        line = m.simulate("start", ts.Normal(0, 100)) + m.simulate("slope", ts.Normal(0, 100)) * x
        m.observe(y, ts.StudentT(4, line, m.simulate("scale", ts.LogNormal(0, 2))))

    return model, {"slope": slope, "scale": scale}


def mixture(rng):
    share, centres = rng.beta(2, 2), rng.normal(0, 3, 2)
    y = rng.normal(np.where(rng.random(25) < share, *centres))

    def model(m):
        share, centres = m.simulate("share", ts.Beta(2, 2)), m.simulate("centres", ts.Normal(0, 3), 2)
        first, second = (ts.Normal(centres[:, [k]], 1).logpdf(y) for k in (0, 1))
        m.factor(np.logaddexp(np.log(share) + first, np.log1p(-share) + second))
        return {"first": centres[:, 0]}

    return model, {"share": share, "first": centres[0]}


@pytest.mark.slow
@pytest.mark.parametrize("draw", [hierarchy, robust_line, mixture])
def test_the_truths_rank_is_uniform_on_data_from_the_prior(draw):
    """Simulation-based calibration (Talts and others, 2018)."""
    rng, ranks = np.random.default_rng(0), []
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", ts.UnreliableEstimateWarning)
        for seed in range(150):
            model, truths = draw(rng)
            values = ts.infer(model, 1000, rng=seed).values
            ranks.append([np.mean(values[name] < truth) for name, truth in truths.items()])
    assert (stats.kstest(ranks, "uniform").pvalue > 0.003).all()
    assert len(warned) <= 3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dimensions", [4, 12])
def test_a_funnel_that_is_hidden_in_a_factor_is_right_or_says_that_it_is_not(dimensions, seed):
    def model(m):
        log_variance, x = m.simulate("v", ts.Normal(0, 3)), m.simulate("x", ts.Uniform(-1e4, 1e4), dimensions)
        m.factor(ts.Normal(0, np.exp(log_variance / 2)).logpdf(x))

    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", ts.UnreliableEstimateWarning)
        particles = ts.infer(model, 4000, rng=seed)
    assert warned or abs(particles.mean("v")) < 4 * particles.std_error("v")


@pytest.mark.parametrize(
    ("groups", "spread", "warns"), [(30, 1, True), (30, 1.2, True), (100, 0.9, True), (30, 4, False), (100, 2, False)]
)
def test_a_hierarchy_in_a_factor_has_the_grids_spread_or_a_warning(groups, spread, warns):
    y = np.random.default_rng(groups).normal(0, np.hypot(1, spread), groups)

    def model(m):
        tau, theta = m.simulate("tau", ts.HalfNormal(2)), m.simulate("theta", ts.Uniform(-50, 50), groups)
        m.factor(ts.Normal(0, tau).logpdf(theta))
        m.observe(y, ts.Normal(theta, 1))
        return np.log(tau)

    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", ts.UnreliableEstimateWarning)
        particles = ts.infer(model, 4000, rng=1)
    logs = np.linspace(-14, 3, 3000)
    density = stats.norm.logpdf(y[:, None], 0, np.hypot(1, np.exp(logs))).sum(axis=0) + logs - np.exp(2 * logs) / 8
    is_right = particles.var() == pytest.approx(np.cov(logs, aweights=np.exp(density), ddof=0), rel=0.1)
    assert (warned or is_right) if warns else (is_right and not warned)
