import tracemalloc
import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, special, stats

import tossup as ts
from tossup.inference.summary import rank_normalised_r_hat_and_ess

METHODS = ["importance", "smc", "mcmc"]
UNCOMPILED = pytest.mark.filterwarnings("ignore::tossup.UncompiledModelWarning")


def assert_near(particles, quantity, want):
    assert (np.abs(particles.mean(quantity) - want) < 4 * particles.std_error(quantity)).all()


def assert_evidence(particles, want):
    assert abs(particles.log_evidence - want) < 4 * particles.log_evidence_std_error < 0.6


def rockets(m):
    a, b = m.simulate("a", ts.Beta(1, 1)), m.simulate("b", ts.Beta(1, 1))
    m.observe(1, ts.Binomial(1, a))
    m.observe(98, ts.Binomial(100, b))
    return {"a_wins": a > b}


def posters(m):
    rates = m.simulate("rates", ts.Beta(2, 2), size=2)
    m.observe([680, 700], ts.Binomial(1000, rates))
    return {"b_wins": rates[:, 1] > rates[:, 0]}


@pytest.mark.parametrize("method", METHODS)
def test_two_rockets(method):
    particles = ts.infer(rockets, 20_000, method, rng=1)
    assert_near(particles, "a_wins", 101 / 1751)
    assert ts.prob_best(particles)[0] == pytest.approx(particles.mean("a_wins"))
    assert_array_equal(particles.values["a"], ts.infer(rockets, 20_000, method, rng=1).values["a"])
    if method != "mcmc":
        assert_evidence(particles, -np.log(202))


@pytest.mark.slow
@pytest.mark.parametrize(("method", "size"), [("importance", 100_000), ("smc", 2000), ("mcmc", 4000)])
@pytest.mark.filterwarnings("ignore::tossup.UnreliableEstimateWarning")
def test_two_standard_errors_cover_95_percent_of_seeds(method, size):
    options = {"chains": 64} if method == "mcmc" else {}
    runs = (ts.infer(posters, size, method, rng=seed, **options) for seed in range(200))
    covered = np.mean([abs(run.mean("b_wins") - 0.8327336) < 2 * run.std_error("b_wins") for run in runs])
    print(f"{method} covers in {covered:.1%} of seeds")
    assert 0.91 <= covered <= 0.99


def far_from_the_prior(m):
    rates = m.simulate("rates", ts.Beta([1, 1], 1))
    m.observe([40_000, 40_500], ts.Binomial(1_000_000, rates))


def test_smc_reaches_a_posterior_that_the_prior_misses_and_importance_says_it_cannot():
    particles = ts.infer(far_from_the_prior, rng=1)
    found = ts.prob_best(particles)
    assert abs(found[1] - ts.prob_best(ts.Beta.from_counts([40_000, 40_500], 1e6))[1]) < 4 * found.std_error[1]
    assert_evidence(particles, -2 * np.log(1e6 + 1))
    with pytest.warns(ts.UnreliableEstimateWarning, match='collapsed.*method="smc"'):
        ts.infer(far_from_the_prior, method="importance", rng=1)


@pytest.mark.parametrize("method", ["smc", "mcmc"])
def test_linear_regression(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 8))
    y = x @ rng.normal(size=8) + rng.normal(size=60)
    particles = ts.infer(
        lambda m: m.observe(y, ts.Normal(m.simulate("b", ts.Normal(0, 10), 8) @ x.T, 1)), method=method, rng=1
    )
    covariance = np.linalg.inv(x.T @ x + np.eye(8) / 100)
    assert_near(particles, "b", covariance @ x.T @ y)
    assert_allclose(particles.var("b"), covariance.diagonal(), rtol=0.1)
    if method == "smc":
        assert_evidence(particles, stats.multivariate_normal(cov=100 * x @ x.T + np.eye(60)).logpdf(y))


@pytest.mark.parametrize("method", METHODS)
def test_mass_nearer_to_a_bound_than_a_float_can_get(method):
    particles = ts.infer(
        lambda m: m.observe(200, ts.Binomial(200, m.simulate("p", ts.Beta(0.01, 0.01)))), 50_000, method, rng=1
    )
    assert_near(particles, lambda v: v["p"] < 1 - 1e-6, ts.Beta(0.01, 200.01).sf(1e-6))
    if method != "mcmc":
        assert_evidence(particles, special.betaln(200.01, 0.01) - special.betaln(0.01, 0.01))


@pytest.mark.parametrize("method", METHODS)
def test_supports_that_depend_on_other_latents(method):
    def model(m):
        top = m.simulate("top", stats.gamma(2))
        m.observe(3, ts.Poisson(top))
        m.simulate("part", ts.Uniform(0, top))
        m.simulate("below", stats.weibull_max(1, loc=-top))

    particles = ts.infer(model, 5000, method, rng=1, **({"chains": 32} if method == "mcmc" else {}))
    assert (particles.values["part"] < particles.values["top"]).all()
    for name, want in {"top": 2.5, "part": 1.25, "below": -3.5}.items():
        assert_near(particles, name, want)


@pytest.mark.parametrize("method", METHODS)
def test_discrete_latents(method):
    def model(m):
        n = m.simulate("n", ts.Poisson(6))
        missed = m.simulate("missed", ts.Binomial(n, 0.5))
        m.observe(2, stats.binom(n - missed, 0.5))
        switches = m.simulate("switches", ts.Bernoulli(0.5), size=3)
        m.observe([0.2, 1.0, -1.0], ts.Normal(switches, 1))

    particles = ts.infer(model, 10_000, method, rng=1, **({"chains": 25} if method == "mcmc" else {}))
    assert_near(particles, "n", 2 + 4.5)
    assert_near(particles, "switches", special.expit(np.array([0.2, 1.0, -1.0]) - 0.5))


@UNCOMPILED
def test_a_discrete_latent_can_index():
    particles = ts.infer(
        lambda m: m.observe(1, ts.Bernoulli(np.array([0.1, 0.3])[m.simulate("k", ts.Bernoulli(0.5))])), rng=1
    )
    assert_near(particles, lambda v: np.array([0, 1])[v["k"]], 0.75)


@pytest.mark.parametrize("method", METHODS)
def test_latents_that_floats_cannot_tell_apart_say_so(method):
    with pytest.warns(ts.UnreliableEstimateWarning, match="false ties"):
        ts.infer(
            lambda m: m.observe(10, ts.Binomial(10, m.simulate("p", ts.Beta(0.01, 0.01), 2))), method=method, rng=1
        )


def two_modes(m):
    x = m.simulate("x", ts.Normal(1, 3))
    m.observe(9, ts.Normal(x * x, 0.05))
    return {"positive": x > 0}


@pytest.mark.parametrize("method", ["smc", "mcmc"])
def test_separate_modes_get_their_own_weights(method):
    assert_near(ts.infer(two_modes, method=method, rng=1), "positive", special.expit(6 / 9))


@pytest.mark.parametrize("method", METHODS)
def test_a_particle_with_impossible_parameters_has_no_weight(method):
    def model(m):
        p, lift = m.simulate("p", ts.Beta(1, 1)), m.simulate("lift", ts.Normal(0, 0.3))
        m.observe(18, ts.Binomial(20, p))
        m.observe(19, ts.Binomial(20, p * (1 + lift)))

    p, q = np.meshgrid(*[np.linspace(0.0005, 0.9995, 1000)] * 2)
    density = stats.binom.pmf(18, 20, p) * stats.binom.pmf(19, 20, q) * stats.norm.pdf(q / p - 1, 0, 0.3) / p
    particles = ts.infer(model, 50_000, method, rng=1)
    assert_near(particles, "lift", np.average(q / p - 1, weights=density))
    if method != "mcmc":
        assert_evidence(particles, np.log(density.mean() / np.mean(stats.norm.pdf(q / p - 1, 0, 0.3) / p)))


SEPARATED = np.r_[-np.linspace(1, 30, 15), np.linspace(1, 30, 15)]


@pytest.mark.parametrize("logistic", [lambda z: np.exp(z) / (1 + np.exp(z)), lambda z: 1 / (1 + np.exp(-z))])
def test_a_logistic_function_that_is_written_out_does_not_overflow(logistic):
    def model(m):
        m.observe(SEPARATED > 0, ts.Bernoulli(logistic(m.simulate("b", ts.Normal(0, 100)) * SEPARATED)))

    b = np.linspace(0, 600, 6001)
    weights = stats.norm.pdf(b, 0, 100) * special.expit(b[:, None] * np.abs(SEPARATED)).prod(axis=1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*diverged")  # at the cliff near 0
        assert_near(ts.infer(model, rng=1), "b", np.average(b, weights=weights))


@pytest.mark.parametrize("seed", range(1, 6))
def test_a_posterior_that_an_overflow_cuts_off_says_so(seed):
    def model(m):
        odds = np.exp(m.simulate("b", ts.Normal(0, 100)) * SEPARATED)
        m.observe(SEPARATED > 0, ts.Bernoulli(2 * odds / (2 + 2 * odds + 0.1)))

    with pytest.warns(ts.UnreliableEstimateWarning, match="cut off where a parameter in observe number 1"):
        ts.infer(model, rng=seed)


@pytest.mark.slow
def test_a_negative_binomial_near_its_poisson_limit():
    y = np.random.default_rng(0).poisson(50, 30)

    def model(m):
        mu, size = m.simulate("mu", ts.LogNormal(3, 2)), 1 / m.simulate("a", ts.Gamma(0.01, 0.01))
        m.observe(y, stats.nbinom(size, size / (size + mu)))

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*diverged")
        particles = ts.infer(model, rng=1)
    assert particles.log_evidence == pytest.approx(-105.30, abs=0.05)  # from a grid


def test_a_posterior_that_is_finer_than_floats_says_so():
    y = 1.7e9 + 1e-5 * np.random.default_rng(0).normal(size=50)
    with pytest.warns(ts.UnreliableEstimateWarning, match="'mu' is only a few floats wide"):
        ts.infer(lambda m: m.observe(y, ts.Normal(m.simulate("mu", ts.Normal(0, 1e10)), 1e-5)), rng=1)


def test_no_data_add_nothing_and_a_masked_ufunc_runs_in_numpy():
    def model(m):
        z = m.simulate("z", ts.Normal(0, 1))
        m.observe([], ts.Normal(z, 1))
        return np.sqrt(z, out=np.zeros_like(z), where=z > 0)

    assert_near(ts.infer(model, rng=1), "value", stats.norm.expect(np.sqrt, lb=0))


@pytest.mark.slow
@UNCOMPILED
def test_two_ways_to_truncate_agree():
    def model(m, by_hand):
        mu, sigma = m.simulate("mu", ts.Normal(0, 2)), m.simulate("sigma", ts.HalfNormal(3))
        m.observe(
            [1.2, 1.5, 2], ts.Normal(mu, sigma) if by_hand else stats.truncnorm((1 - mu) / sigma, np.inf, mu, sigma)
        )
        if by_hand:
            m.factor(-3 * special.log_ndtr((mu - 1) / sigma))

    first, second = (ts.infer(partial(model, by_hand=by_hand), 2000, rng=1) for by_hand in (True, False))
    assert first.mean("mu") == pytest.approx(second.mean("mu"), abs=6 * first.std_error("mu"))


def test_few_draws_are_rounded_up_to_fill_the_chains():
    assert ts.infer(posters, 100, "mcmc", rng=1).traces["b_wins"].shape == (64, 8)


def hierarchy(m):
    rates = m.simulate("rates", ts.Beta(m.simulate("a", ts.Gamma(2, 1)), 5), 40)
    m.observe(np.arange(40) % 2, ts.Binomial(1 + m.simulate("extra", ts.Poisson(1)), rates))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", [rockets, pytest.param(hierarchy, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore::tossup.UnreliableEstimateWarning")
def test_workers_never_change_a_result(model, method):
    one, three = (ts.infer(model, 40_000, method, rng=1, workers=workers) for workers in (1, 3))
    assert_array_equal(one.log_weights, three.log_weights)
    for name, values in one.values.items():
        assert_array_equal(values, three.values[name])


def test_a_model_may_return_one_bare_array():
    particles = ts.infer(lambda m: m.simulate("x", ts.Normal(1, 1)) ** 2, rng=1)
    assert particles.mean() == pytest.approx(2, abs=0.1)


def test_copies_do_not_count_as_particles():
    rng = np.random.default_rng(0)
    particles = ts.Particles(rng.normal(size=10_000))
    with pytest.warns(ts.UnreliableEstimateWarning, match="copies of only"):  # noqa: PT031
        for y in rng.normal(3, 1, 60):
            particles = particles.reweight(lambda x, y=y: stats.norm.logpdf(y, x)).resample(rng=rng)
    assert particles.ess <= len(np.unique(particles.values["value"]))


def test_parameters_that_overflow_in_the_priors_far_tail():
    particles = ts.infer(lambda m: m.observe([4, 6], ts.Poisson(np.exp(m.simulate("log", ts.Normal(0, 1000))))), rng=1)
    assert_near(particles, "log", special.digamma(10) - np.log(2))


def test_chains_have_the_layout_that_arviz_reads():
    chains = ts.infer(posters, 4000, "mcmc", rng=1, chains=8)
    assert {name: trace.shape for name, trace in chains.traces.items()} == {"rates": (8, 500, 2), "b_wins": (8, 500)}
    assert (chains.r_hat["rates"] < 1.02).all()
    assert "R-hat" in str(chains)
    for derived in (chains, chains["rates"], chains.reweight(np.zeros(4000)), chains.resample(rng=1)):
        with pytest.raises(ValueError, match="does not estimate the evidence"):
            _ = derived.log_evidence
        assert "evidence" not in str(derived)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_reads_chains_and_its_dimensions_are_read_by_name():
    import arviz

    chains = ts.infer(posters, 4000, "mcmc", rng=1, chains=4)
    data = chains.to_arviz()
    rates = data.posterior["rates"]
    assert_array_equal(rates, chains.traces["rates"])
    for layout in (rates, rates.transpose("draw", "chain", ...), arviz.extract(data, var_names="rates")):
        assert_allclose(ts.prob_best(layout), ts.prob_best(chains["rates"]), rtol=1e-12)


@pytest.mark.parametrize(
    ("memory", "drift", "r_hat", "ess"),
    [
        (0, 0, 1.000577737534797, 3975.88903656105),
        (0.8, 0, 1.0131642432032895, 485.86862070985075),
        (0.5, 0.4, 1.0639592826403577, 52.90388055556332),
    ],
)
def test_diagnostics_match_arviz(memory, drift, r_hat, ess):
    """The stored values are from arviz-stats 0.8.0, which ends the sum of autocorrelations a little differently."""
    noise = stats.norm.ppf((np.arange(4000) ** 2 * 0.6180339887498949 + 0.3) % 1).reshape(4, 1000)
    found = rank_normalised_r_hat_and_ess(signal.lfilter([1], [1, -memory], noise) + drift * np.arange(4)[:, None])
    assert found[0] == pytest.approx(r_hat, rel=1e-9)
    assert found[1] == pytest.approx(ess, rel=0.03)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.filterwarnings("ignore::tossup.UnreliableEstimateWarning")
def test_memory_does_not_grow_with_particles_times_rows(method):
    x = np.random.default_rng(0).normal(size=10_000)
    tracemalloc.start()
    ts.infer(lambda m: m.observe(x > 1, ts.Bernoulli(logits=m.simulate("b", ts.Normal(0, 1)) * x)), 5000, method, rng=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_repeated_observations_are_counted_each_time():
    flips = np.arange(1000) % 4 == 0
    particles = ts.infer(lambda m: m.observe(flips, ts.Bernoulli(m.simulate("p", ts.Uniform()))), rng=1)
    assert_evidence(particles, special.betaln(251, 751))


def latent(m, size=None):
    return m.simulate("p", ts.Beta(1, 1), size)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            lambda m: (m.observe(1, ts.Binomial(3, p := latent(m))), m.observe(5, ts.Binomial(3, p)))[1],
            r"observe number 2 \(line",
        ),
        (lambda m: m.observe([1, 0, 1], ts.Bernoulli(latent(m, 2))), "do not fit"),
        (lambda m: m.observe([[1], [0]], ts.Bernoulli(latent(m) * [1, 1])), "flatten them"),
        (lambda m: m.observe(1, ts.Bernoulli(latent(m, 2)[:, 0])), "shapes change with the number of particles"),
        (lambda m: m.observe(np.ones(1000), ts.Bernoulli(latent(m)[:, 0])), "do not fit"),
        (lambda m: m.observe(1, ts.Bernoulli(latent(m, 2)[0])), "depends on the other particles"),
        (lambda m: m.observe(1, ts.Bernoulli(latent(m, 2).mean())), "mixes the particles"),
        (lambda m: {"best": (p := latent(m, 2)) == p.max()}, "mixes the particles"),
        (lambda m: {"total": latent(m, 2).sum()}, "mixes the particles"),
        (lambda m: {"odd": (p := latent(m)) > p[:, 0]}, "shapes change"),
        (lambda m: m.observe([1, np.nan], ts.Bernoulli(latent(m))), "NaN at position 1"),
        (lambda m: m.observe(1, ts.Normal(latent(m), -1)), r"after simulate\('p'\) has scale = -"),
        (lambda m: m.observe(1, ts.Normal(0, latent(m) - 1)), "its parameters are in range"),
        (lambda m: (latent(m), latent(m))[2], "simulated twice"),
        (lambda m: m.observe([1, 2], ts.Normal(latent(m) * [1, np.nan], 1)), "is NaN at position 1; leave out"),
        (lambda m: m.simulate("k", ts.Categorical([0.2, 0.8], categories=[10, 20])), "leave categories out"),
        (lambda m: None, "never calls simulate"),
    ],
)
@UNCOMPILED
def test_mistakes_are_errors(model, message, method):
    with pytest.raises(ValueError, match=message):
        ts.infer(model, 1000, method, rng=1)
