"""Comparisons, of one test and of a batch. Times include building the posterior from its parameters."""

from functools import partial

import numpy as np
import pytest
from scipy import special

import tossup as ts

import baselines
import tabulating
from baselines import LEVELS, RNG, WEIGHTS

BATCH = 1000
SIZES = pytest.mark.parametrize("tests", [1, BATCH])


def counts(rates, trials=10_000):
    def make(rng, tests):
        successes = rng.binomial(trials, rates, (tests, len(rates)))
        return successes + 1.0, np.subtract(trials, successes) + 1.0

    return ts.Beta, make


def events(means):
    return ts.Gamma, lambda rng, tests: (
        rng.poisson(means, (tests, len(means))) + 1.0,
        np.full((tests, len(means)), 50.0),
    )


def means(arms, df=None):
    def make(rng, tests):
        loc, scale = rng.normal(30, 1, (tests, arms)), rng.uniform(0.8, 1.2, (tests, arms))
        return (loc, scale) if df is None else (np.full(loc.shape, float(df)), loc, scale)

    return ts.Normal if df is None else ts.StudentT, make


def revenue(buyers):
    def make(rng, tests):
        size = tests, len(buyers)
        return tuple(ts.Hurdle.from_moments(10_000, rng.poisson(buyers, size), rng.normal(50, 2, size), 900).parameters)

    return ts.Hurdle, make


CASES = {
    "2 Beta arms, 400 successes": counts([0.04] * 2),
    "2 Beta arms, 40 successes": counts([0.004] * 2),
    "2 Beta arms, 3 successes": counts([0.0003] * 2),
    "2 Beta arms at 98%": counts([0.98] * 2, 1000),
    "2 Beta arms, 400 against 700": counts([0.04, 0.07]),
    "2 Beta arms at 90/10": counts([0.01] * 2, [18_000, 2000]),
    "5 Beta arms, 400 successes": counts([0.04] * 5),
    "5 Beta arms, 10 successes": counts([0.001] * 5),
    "5 Beta arms at 98%": counts([0.98] * 5, 1000),
    "5 Beta arms, a clear winner": counts([0.04] * 4 + [0.07]),
    "2 Gamma arms, 10 events": events([10] * 2),
    "5 Gamma arms, 400 events": events([400] * 5),
    "2 Normal arms": means(2),
    "5 Normal arms": means(5),
    "2 t arms, 20 values": means(2, 19),
    "2 t arms, 5,000 values": means(2, 4999),
    "5 t arms, 5,000 values": means(5, 4999),
    "2 `Hurdle` arms, 40 buyers": revenue([40] * 2),
    "5 `Hurdle` arms, 300 buyers": revenue([300] * 5),
}


def case(name, tests):
    """Our family, NumPy's, and the parameters for each. One test has no axis of tests for ours."""
    family, make = CASES[name]
    parameters = make(np.random.default_rng(tests), tests)
    return family, getattr(tabulating, family.__name__)(), [p[0] if tests == 1 else p for p in parameters], parameters


def of(tests):
    return "one test" if tests == 1 else f"{tests:,} tests"


def scaled_ranks(found):
    chances, losses = np.reshape(found[:2], (2, -1, np.shape(found[0])[-1]))
    return chances, losses / losses.max()


@pytest.mark.parametrize("name", CASES)
@SIZES
def test_rank(versus, name, tests):
    family, numpys, ours, parameters = case(name, tests)
    is_closed = family in (ts.Normal, ts.Gamma) and parameters[0].shape[1] == 2
    versus(
        f"P(best) and loss, {name}, {of(tests)}",
        lambda: ts.prob_best_and_loss(family(*ours)),
        lambda: numpys.rank(*parameters) if is_closed else tabulating.in_chunks(numpys.rank, *parameters),
        "a closed form" if is_closed else "integration",
        atol=1e-4,
        summary=scaled_ranks,
    )


def summary_of(found):
    """Lifts are scaled down, since NumPy's are rough."""
    if isinstance(found, ts.Comparison):
        ends, lifts = (
            np.stack([found.mean_low, found.mean_high], -1),
            np.stack([found.lift_low, found.lift, found.lift_high], -1),
        )
        found = found.prob_best, found.expected_loss, ends, found.prob_beats_control[..., 1:], lifts[..., 1:, :]
    return np.concatenate(
        [np.ravel(part) for part in (*scaled_ranks(found), np.log(found[2]), found[3], np.log1p(found[4]) / 500)]
    )


@pytest.mark.parametrize("name", CASES)
@SIZES
def test_compare(versus, name, tests):
    family, numpys, ours, parameters = case(name, tests)
    versus(
        f"`compare`, {name}, {of(tests)}",
        lambda: ts.compare(family(*ours)),
        lambda: tabulating.in_chunks(numpys.compare, *parameters),
        "integration and Cornish-Fisher",
        atol=1e-3,
        summary=summary_of,
    )


CONTRASTS = pytest.mark.parametrize("name", ["2 Beta arms, 400 successes", "2 Beta arms, 40 successes"])


def chance_below(a, b, factor, shift):
    """That the second arm is under factor * first + shift; and the density of that difference. Both share a grid."""
    total = a + b
    mean = a / total
    reach = baselines.REACH * np.sqrt(mean * b) / total + 8 / total
    mean[:, 1:] = (mean[:, 1:] - shift) / factor
    x, width = tabulating.span(np.maximum(mean - reach, np.maximum(-shift / factor, 0)), mean + reach)
    x = np.stack([x, factor * x + shift], axis=1)
    logs = (a - 1)[..., None] * np.log(x) + (b - 1)[..., None] * np.log1p(-x)
    logs += (np.log(width) - special.betaln(a, b))[..., None]
    first, second = np.exp(logs, out=logs).swapaxes(0, 1)
    below = baselines.cumulate(factor * second)
    if np.any(shift):  # some of the second arm then lies under the grid
        below += (shift > 0) * (1 - second @ WEIGHTS)[:, None]
    return (first * below) @ WEIGHTS, first * second / width * WEIGHTS, x[:, 0]


def interval_by_numpy(is_lift, a, b):
    """Cornish-Fisher alone is off by up to a thousandth of the width, so one of Newton's steps finishes each end."""
    ends = (tabulating.Beta().lifts if is_lift else tabulating.Beta().differences)(a, b)[:, 0, ::2].reshape(-1, 1)
    a, b = a.repeat(2, axis=0), b.repeat(2, axis=0)
    chance, terms, x = chance_below(a, b, 1 + ends, 0) if is_lift else chance_below(a, b, 1, ends)
    slope = (terms * x if is_lift else terms).sum(axis=1)
    return [ends.reshape(-1, 2) + (LEVELS[::2] - chance.reshape(-1, 2)) / slope.reshape(-1, 2)]


@CONTRASTS
@SIZES
@pytest.mark.parametrize("kind", [ts.difference, ts.lift])
def test_contrast_interval(versus, kind, name, tests):
    _, _, ours, parameters = case(name, tests)
    treatment, control = ts.Beta(*ours)[..., 1], ts.Beta(*ours)[..., 0]
    versus(
        f"`{kind.__name__}` and its interval, {name}, {of(tests)}",
        lambda: kind(treatment, control).interval(),
        lambda: tabulating.in_chunks(partial(interval_by_numpy, kind is ts.lift), *parameters)[0].T,
        "Cornish-Fisher, and a step by integration",
        atol=1e-5 * np.ptp(kind(treatment, control).interval()),
        summary=np.ravel,
    )


@CONTRASTS
@SIZES
def test_chance_of_a_lift(versus, name, tests):
    _, _, ours, parameters = case(name, tests)
    treatment, control = ts.Beta(*ours)[..., 1], ts.Beta(*ours)[..., 0]
    versus(
        f"`lift` and its `sf`, {name}, {of(tests)}",
        lambda: ts.lift(treatment, control).sf(0.02),
        lambda: tabulating.in_chunks(lambda a, b: [1 - chance_below(a, b, 1.02, 0)[0]], *parameters),
        "integration",
        atol=1e-6,
        summary=np.ravel,
    )


def remaining_by_numpy(a, b):
    lifts = tabulating.quantiles_against_first(
        tabulating.log_gamma_cumulants(a) - tabulating.log_gamma_cumulants(a + b)
    )[:, 0]
    return np.maximum(np.expm1(np.where(lifts[:, 1] > 0, -lifts[:, 0], lifts[:, 2])), 0)


@CONTRASTS
@SIZES
def test_value_remaining(versus, name, tests):
    _, _, ours, parameters = case(name, tests)
    versus(
        f"`value_remaining`, {name}, {of(tests)}",
        lambda: ts.value_remaining(ts.Beta(*ours), LEVELS[-1]),
        lambda: remaining_by_numpy(*parameters),
        "Cornish-Fisher",
        atol=1e-3,
        summary=np.ravel,
    )


def pooled_by_integration(prior, a, b):
    found = []
    for one in zip(a, b, strict=True):
        chances, first, second = baselines.pooled_components(prior, *one)
        kept = chances > 1e-6
        found.append([chances[kept] @ part for part in tabulating.Beta().rank(first[kept], second[kept])])
    return np.swapaxes(found, 0, 1)


@pytest.mark.parametrize("tests", [1, 100])
@pytest.mark.parametrize("tails", ["normal", "heavy-tailed"])
def test_pooled(versus, tails, tests):
    prior = ts.LiftPrior(sd=0.05) if tails == "normal" else ts.LiftPrior(scale=0.03, df=1.5)
    _, _, ours, parameters = case("2 Beta arms, 400 successes", tests)
    versus(
        f"P(best) and loss, a {tails} `LiftPrior`, {of(tests)}",
        lambda: ts.prob_best_and_loss(ts.Beta(*ours), lift_prior=prior),
        lambda: pooled_by_integration(prior, *parameters),
        "integration on a grid of levels",
        atol=2e-3,
        summary=scaled_ranks,
    )


@pytest.mark.parametrize("draws", [2000, 100_000])
def test_ratings(versus, draws):
    arms, rng = ts.Dirichlet.from_counts([[5, 9, 22, 41, 23], [4, 8, 18, 40, 30]], range(5)), ts.random.default_rng(0)
    alphas, scores = arms.concentration, arms.scores
    versus(
        f"P(best) and loss, 2 `Dirichlet` arms, {draws:,} draws",
        lambda: ts.prob_best_and_loss(arms, draws=draws, rng=rng),
        lambda: baselines.rank_draws(np.array([RNG.dirichlet(alpha, draws) @ scores for alpha in alphas])),
        "as many draws",
        atol=3 / np.sqrt(draws),
    )


def draws_of_four(size):
    return np.random.default_rng(0).beta([400, 410, 420, 390], 9600, (size, 4))


@pytest.mark.parametrize("size", [1000, 20_000])
def test_rank_draws(versus, size):
    draws = draws_of_four(size)
    versus(
        f"P(best) and loss, {size:,} by 4 draws",
        lambda: ts.prob_best_and_loss(draws),
        lambda: baselines.rank_draws(np.ascontiguousarray(draws.T)),
        "`max` and `==` on the transpose",
        atol=1e-12,
    )


@pytest.mark.parametrize("size", [1000, 20_000])
def test_compare_draws(versus, size):
    draws = draws_of_four(size)
    versus(
        f"`compare`, {size:,} by 4 draws",
        lambda: ts.compare(draws),
        lambda: baselines.compare_draws(np.ascontiguousarray(draws.T)),
        "that, and `np.quantile`",
        atol=3 / size,
        summary=summary_of,
    )
