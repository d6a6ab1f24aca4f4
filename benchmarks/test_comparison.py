import compileall
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import tossup as ts

import baselines
from contenders import best, contenders, fresh, peer, today, yardstick

LOSSES = {"go bare": lambda p: 100 * p, "insure": lambda p: np.maximum(10 * p, 0.5)}


def shapes(tests, arms, trials=10_000):
    successes = np.random.default_rng(0).binomial(trials, 0.04, (tests, arms))
    return successes + 1.0, trials - successes + 1.0


def assert_ranks_agree(answer, expected, atol):
    """`atol` is for the chances. Losses are of rates that differ by about 0.003, so they are held that much closer."""
    assert_allclose(answer[0], expected[0], rtol=0, atol=atol)
    assert_allclose(answer[1], expected[1], rtol=0, atol=atol / 100)


def rank(a, b):
    return ts.prob_best_and_loss(ts.Beta(a, b))


def rank_by_cprior(models, a, b):
    arms = (models.BernoulliModel(alpha=int(alpha), beta=int(beta)) for alpha, beta in zip(a, b, strict=True))
    test = models.BernoulliABTest(*arms)
    return test.probability(variant="all"), test.expected_loss(variant="all")


@contenders(
    rank,
    best("integration", baselines.rank_by_integration, atol=1e-8),
    today("20,000 draws", baselines.rank_by_sampling, atol=0.015),
)
@pytest.mark.parametrize("arms", [2, 10])
def test_one_test(measure, contender, arms):
    a, b = shapes(1000, arms)
    assert_ranks_agree(contender.run(a[0], b[0]), rank(a[0], b[0]), contender.atol)
    measure(f"P(best) and loss, {arms} arms", fresh(contender.run, a, b))


@pytest.mark.parametrize("contender", [peer("cprior", rank_by_cprior)], ids=["Peer"])
def test_cprior(measure, contender):
    run, (a, b) = partial(contender.run, pytest.importorskip("cprior.models")), shapes(1000, 2)
    assert_ranks_agree(run(a[0], b[0]), rank(a[0], b[0]), atol=1e-8)
    measure("P(best) and loss, 2 arms", fresh(run, a, b))


LIFT_PRIORS = {"normal": ts.LiftPrior(sd=0.05), "heavy-tailed": ts.LiftPrior(scale=0.03, df=1.5)}


def pooled_rank(prior, a, b):
    return ts.prob_best_and_loss(ts.Beta(a, b), lift_prior=prior)


@contenders(pooled_rank, today("20,000 draws of that model", baselines.pooled_rank_by_sampling, atol=0.015))
@pytest.mark.parametrize("tails", LIFT_PRIORS)
def test_pooled(measure, contender, tails):
    run, (a, b) = partial(contender.run, LIFT_PRIORS[tails]), shapes(1000, 2)
    assert_ranks_agree(run(a[0], b[0]), pooled_rank(LIFT_PRIORS[tails], a[0], b[0]), contender.atol)
    measure(f"P(best) and loss, 2 arms, {tails} `LiftPrior`", fresh(run, a, b))


def rank_each_by_sampling(a, b):
    return np.stack(list(map(baselines.rank_by_sampling, a, b)), axis=1)


@contenders(
    rank,
    best("batched integration", partial(baselines.in_chunks, baselines.rank_by_integration), atol=1e-8),
    today("20,000 draws", rank_each_by_sampling, atol=0.02),
)
@pytest.mark.parametrize("arms", [2, 5, 10])
def test_batch(measure, size, contender, arms):
    a, b = shapes(10 if contender.run is rank_each_by_sampling else size(10_000, 300), arms)
    answer = measure(f"A batch of {arms} arms, per test", contender.run, a, b, per=len(a))
    assert_ranks_agree(answer, rank(a, b), contender.atol)


def compare(a, b):
    return ts.compare(ts.Beta(a, b))


@contenders(
    compare,
    best("integration and Cornish-Fisher", baselines.compare_by_integration, atol=1e-6),
    today("20,000 draws", baselines.compare_by_sampling, atol=0.015),
)
@pytest.mark.parametrize("arms", [2, 10])
def test_compare(measure, contender, arms):
    a, b = shapes(1000, arms)
    if contender.run is not compare:
        ours, (*ranks, interval, beats_control, lifts) = compare(a[0], b[0]), contender.run(a[0], b[0])
        assert_ranks_agree(ranks, (ours.prob_best, ours.expected_loss), contender.atol)
        assert_allclose(interval.T, [ours.mean_low, ours.mean_high], rtol=contender.atol, atol=0)
        contrasts = np.array([ours.prob_beats_control, ours.lift_low, ours.lift, ours.lift_high])[:, 1:]
        assert_allclose([beats_control, *lifts.T], contrasts, rtol=0, atol=contender.atol)
    measure(f"`compare`, {arms} arms", fresh(contender.run, a, b))


def pairs(rates, trials=10_000):
    successes = np.random.default_rng(0).binomial(trials, rates, (10_000, 2))
    return successes + 1.0, trials - successes + 1.0


USUAL = yardstick("400 successes", lambda rates, trials: pairs(0.04))
FEW = {f"{count} successes": (count / 10_000, 10_000) for count in (2, 10, 40)}
UNUSUAL = FEW | {"rates of 98%": (0.98, 1000), "400 against 700": ([0.04, 0.07], 10_000)}


@contenders(pairs, USUAL)
@pytest.mark.parametrize("counts", UNUSUAL)
def test_unusual_counts(measure, contender, counts):
    a, b = contender.run(*UNUSUAL[counts])
    chances, _ = measure(f"A batch of 2 arms, {counts}, per test", rank, a, b, per=len(a))
    assert_allclose(chances.sum(axis=1), 1, rtol=0, atol=1e-9)


@contenders(pairs, USUAL)
@pytest.mark.parametrize("counts", FEW)
def test_compare_few(measure, contender, counts):
    a, b = contender.run(*FEW[counts])
    found = measure(f"`compare`, a batch of 2 arms, {counts}, per test", compare, a, b, per=len(a))
    assert_ranks_agree((found.prob_best, found.expected_loss), rank(a, b), 1e-9)


def compare_revenue(tests):
    buyers = np.random.default_rng(0).binomial(10_000, 0.03, (tests, 2))
    return partial(ts.compare, ts.Hurdle.from_moments(10_000, buyers, [52, 49], 900))


def compare_pooled(tests):
    return partial(ts.compare, ts.Beta(*shapes(tests, 2)), lift_prior=LIFT_PRIORS["heavy-tailed"])


HEAVY = {"2 `Hurdle` arms": compare_revenue, "2 arms, heavy-tailed `LiftPrior`": compare_pooled}


@contenders(HEAVY.get, yardstick("2 Beta arms", lambda name: lambda tests: partial(compare, *shapes(tests, 2))))
@pytest.mark.parametrize("name", HEAVY)
def test_compare_heavy(measure, size, contender, name):
    tests = size(500, 20)
    found = measure(f"`compare`, a batch of {name}, per test", contender.run(name)(tests), per=tests)
    assert_allclose(found.prob_best.sum(axis=1), 1, rtol=0, atol=1e-7)


DRAWS = np.random.default_rng(0).beta([400, 410, 420, 390], 9600, (20_000, 4))


def rank_by_argmax(draws):
    wins = np.bincount(draws.argmax(axis=1), minlength=draws.shape[1])
    return wins / len(draws), draws.max(axis=1).mean() - draws.mean(axis=0)


def compare_by_quantile(draws):
    lifts, levels = draws[:, 1:] / draws[:, :1] - 1, baselines.LEVELS
    ends = np.quantile(draws, levels[::2], axis=0)
    return *rank_by_argmax(draws), ends, (lifts > 0).mean(axis=0), np.quantile(lifts, levels, axis=0)


@contenders(ts.prob_best_and_loss, today("`argmax`, `bincount` and `max`", rank_by_argmax))
def test_rank_draws(measure, contender):
    answer = measure("P(best) and loss from 20,000 by 4 draws", contender.run, DRAWS)
    assert_ranks_agree(answer, rank_by_argmax(DRAWS), 1e-12)


@contenders(ts.compare, today("that, and `np.quantile`", compare_by_quantile))
def test_compare_draws(measure, contender):
    ours, expected = ts.compare(DRAWS), compare_by_quantile(DRAWS)
    assert_allclose([ours.mean_low, ours.mean_high], expected[2], rtol=1e-4)
    measure("`compare` on those draws", contender.run, DRAWS)


def decide_by_function(a, b):
    return ts.decide(ts.Beta(a, b), LOSSES).expected_loss


def decide_by_quad(a, b):
    density = stats.beta(a, b).pdf
    return [
        integrate.quad(lambda p, f=f: f(p) * density(p), 0, 1, points=[a / (a + b)], epsrel=1e-10)[0]
        for f in LOSSES.values()
    ]


@pytest.mark.any_build
@contenders(decide_by_function, today("`scipy.integrate.quad`", decide_by_quad))
def test_decide_by_function(measure, contender):
    answer = measure("`decide` with functions of one parameter", contender.run, 3, 47)
    assert_allclose(answer, decide_by_function(3, 47), rtol=1e-7)


rank_sampled = partial(ts.prob_best_and_loss, rng=ts.random.default_rng(0))


@contenders(
    ts.prob_best_and_loss,
    best("Fourier inversion", baselines.rank_hurdles_by_integration, atol=1e-7),
    today("100,000 draws", baselines.rank_hurdles_by_sampling, atol=0.01),
)
def test_hurdle(measure, contender):
    buyers = np.random.default_rng(0).binomial(10_000, 0.03, (100, 3))
    tests = [ts.Hurdle.from_moments(10_000, counts, [52, 49, 50], 900) for counts in buyers]
    assert_allclose(contender.run(tests[0]), ts.prob_best_and_loss(tests[0]), rtol=0, atol=contender.atol)
    measure("P(best) and loss, 3 `Hurdle` arms", fresh(contender.run, tests))


@contenders(rank_sampled, today("100,000 draws", baselines.rank_ratings_by_sampling))
def test_dirichlet(measure, contender):
    ratings = np.random.default_rng(0).multinomial(100, [0.05, 0.1, 0.2, 0.4, 0.25], (100, 2))
    tests = [ts.Dirichlet.from_counts(counts, [1, 2, 3, 4, 5]) for counts in ratings]
    assert_allclose(contender.run(tests[0]), rank_sampled(tests[0]), rtol=0, atol=0.01)
    measure("P(best) and loss, 2 `Dirichlet` arms", fresh(contender.run, tests))


@contenders(partial(shapes, 500, 2, 10**10), yardstick("1e4 trials", partial(shapes, 500, 2, 10**4)))
def test_many_trials(measure, contender):
    chances, _ = measure("1e10 trials an arm, per test", rank, *contender.run(), per=500)
    assert_allclose(chances.sum(axis=1), 1, rtol=0, atol=1e-9)


@contenders(partial(shapes, 1, 1000), yardstick("10 arms", partial(shapes, 100, 10)))
def test_many_arms(measure, contender):
    chances, _ = measure("1,000 arms, per arm", rank, *contender.run(), per=1000)
    assert_allclose(chances.sum(axis=1), 1, rtol=0, atol=1e-9)


def start_python(module):
    subprocess.run([sys.executable, "-c", f"import {module}"], check=True)


@pytest.mark.any_build
@pytest.mark.benchmark(min_rounds=15)
@contenders(partial(start_python, "tossup"), yardstick("`import numpy`", partial(start_python, "numpy")))
def test_import(measure, contender):
    # pip compiles both packages when it installs them, but leaves an editable install as source.
    compileall.compile_dir(ts.__path__[0], quiet=1)
    measure("Start Python and `import tossup`", contender.run)
