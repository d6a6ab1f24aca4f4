"""Decisions, bandits, plans and the drop-in."""

import numpy as np
import pytest
from scipy import special

import tossup as ts
from tossup.bayesian_testing import experiments

import baselines
import tabulating
from baselines import RNG

REGRET = ts.Regret(value=50, cost=[0, 0.1])
SIZES = pytest.mark.parametrize("tests", [1, 1000])


def shapes(tests, arms=2):
    successes = np.random.default_rng(0).binomial(10_000, 0.04, (tests, arms))
    return successes + 1.0, 10_001.0 - successes


def of(tests):
    return "one test" if tests == 1 else f"{tests:,} tests"


@SIZES
def test_regret(versus, tests):
    a, b = shapes(tests)
    ours = (a[0], b[0]) if tests == 1 else (a, b)
    versus(
        f"`decide` with `Regret`, {of(tests)}",
        lambda: ts.decide(ts.Beta(*ours), REGRET).expected_loss,
        lambda: 50 * tabulating.in_chunks(baselines.rank_by_integration, a, b)[1] + REGRET.cost,
        "integration",
        atol=1e-7,
        summary=np.ravel,
    )


LOSSES = {
    "a kink": {"go bare": lambda p: 100 * p, "insure": lambda p: np.maximum(10 * p, 0.5)},
    "a step": {"go bare": lambda p: 100.0 * (p > 0.1), "insure": lambda p: 10},
}


@pytest.mark.parametrize("name", LOSSES)
def test_functions(versus, name):
    def by_numpy():
        draws = RNG.beta(3, 47, baselines.DRAWS)
        return [np.mean(loss(draws)) for loss in LOSSES[name].values()]

    versus(
        f"`decide` with functions that have {name}",
        lambda: ts.decide(ts.Beta(3, 47), LOSSES[name]).expected_loss,
        by_numpy,
        "the mean of 20,000 draws",
        rtol=0.1,
    )


def information_by_numpy(a, b, trials):
    """The second arm's gain over the first at each of its outcomes, from running sums over the first's."""
    k = np.arange(trials + 1.0)
    logs = special.betaln(a[:, None] + k, b[:, None] + trials - k) - special.betaln(k + 1, trials + 1 - k)
    chances = special.softmax(logs, axis=1)
    first, second = 50 * (a[:, None] + k) / (a + b + trials)[:, None] - REGRET.cost[:, None]
    below = np.append([[0], [0]], np.cumsum([chances[0], chances[0] * first], axis=1), axis=1)
    mass, moment = below[:, first.searchsorted(second)]
    return chances[1] @ (second * mass - moment) - max(chances[1] @ second - chances[0] @ first, 0)


@pytest.mark.parametrize("trials", [100, 100_000])
def test_information(versus, trials):
    (a,), (b,) = shapes(1)
    versus(
        f"`value_of_information`, {trials:,} further trials",
        lambda: ts.value_of_information(ts.Beta(a, b), REGRET, trials),
        lambda: information_by_numpy(a, b, trials),
        "running sums",
        rtol=1e-6,
        atol=1e-12,
    )


def trained(arms):
    bandit, (a, b) = ts.Bandit(range(arms), prior=(1, 1), rng=0), (each[0] for each in shapes(1, arms))
    for arm in range(arms):
        bandit.update_counts(arm, a[arm] - 1, 10_000)
    return bandit, a, b


def mean_shape(a):
    return lambda choices: a[choices].mean()


@pytest.mark.parametrize("arms", [5, 1000])
def test_choose(versus, arms):
    bandit, a, b = trained(arms)
    pairs, calls = list(zip(a.tolist(), b.tolist(), strict=True)), range(200)

    def by_scalars():
        draws = [RNG.beta(*pair) for pair in pairs]
        return draws.index(max(draws))

    by_numpy = by_scalars if arms < 20 else lambda: RNG.beta(a, b).argmax()
    versus(
        f"`Bandit.choose`, {arms:,} arms",
        lambda: [bandit.choose() for _ in calls],
        lambda: [by_numpy() for _ in calls],
        "a draw for each arm",
        per=len(calls),
        rtol=0.02,
        summary=mean_shape(a),
    )


@pytest.mark.parametrize("arms", [5, 1000])
def test_slates(versus, arms):
    (bandit, a, b), calls = trained(arms), range(200)
    versus(
        f"`Bandit.rank(3)`, {arms:,} arms",
        lambda: [bandit.rank(3) for _ in calls],
        lambda: [RNG.beta(a, b).argpartition((-3, -2, -1))[:-4:-1] for _ in calls],
        "`rng.beta` and `argpartition`",
        per=len(calls),
        rtol=0.02,
        summary=lambda slates: a[np.array(slates)].mean(),
    )


@pytest.mark.parametrize("arms", [2, 20])
def test_allocation(versus, arms):
    bandit, a, b = trained(arms)

    def ours():
        bandit.update_counts(0, 0, 1e-9)  # so that nothing is cached
        return bandit.allocation()

    work = f"`Bandit.allocation`, {arms} arms"
    versus(work, ours, lambda: baselines.rank_by_integration(a, b)[0], "integration", atol=1e-3)


@pytest.mark.parametrize(("arms", "features"), [(3, 4), (20, 64)])
def test_linear_choose(versus, arms, features):
    rng, bandit = np.random.default_rng(0), ts.LinearBandit(range(arms), features, rng=0)
    x, slopes = rng.normal(size=(arms, 2000, features)), rng.normal(size=(arms, features))
    y = np.einsum("anf,af->an", x, slopes) + rng.normal(size=(arms, 2000))
    covariances = np.linalg.inv(np.eye(features) + x.swapaxes(1, 2) @ x)
    means, stacked = np.einsum("afg,ang,an->af", covariances, x, y, optimize=True), covariances.reshape(-1, features)
    for arm in range(arms):
        bandit.update_batch(arm, x[arm], y[arm])
    visitors = list(x[0, :200])

    def by_numpy(row):
        deviations = np.sqrt(stacked.dot(row).reshape(arms, features).dot(row))
        return (means.dot(row) + deviations * RNG.standard_normal(arms)).argmax()

    versus(
        f"`LinearBandit.choose`, {arms} arms and {features} features",
        lambda: [bandit.choose(row) for row in visitors],
        lambda: [by_numpy(row) for row in visitors],
        "means, variances and one draw",
        per=len(visitors),
        rtol=0.02,
        summary=lambda choices: np.mean(np.sum(slopes[choices] * visitors, axis=1)),
    )


@pytest.mark.parametrize("runs", [100, 2000])
def test_thompson_visitors(versus, runs):
    design, rates = ts.Design(100, "thompson", ts.stop.FixedHorizon(5), refresh="visitor", prior=(1, 1)), [0.04, 0.08]
    versus(
        f"`Design.simulate`, a choice for each visitor, {runs:,} runs",
        lambda: design.simulate(rates, runs, rng=1).trials,
        lambda: baselines.per_visitor_thompson(rates, runs, 500),
        "over runs",
        rtol=1.5 / np.sqrt(runs),
        summary=lambda trials: trials[:, 1].mean(),
    )


def evaluated(rows):
    return [[row["prob_being_best"], *row["credible_interval"]] for row in rows]


def by_draws(draws):
    chances, _ = baselines.rank_draws(draws)
    return np.column_stack([chances, np.quantile(draws, baselines.LEVELS[::2], axis=1).T])


def binary_by_numpy(values):
    a = np.array([[x.sum() + 0.5 for x in values]])
    b = 10_001 - a
    return lambda: np.column_stack(
        [baselines.rank_by_integration(a, b)[0][0], special.betaincinv(a.T, b.T, baselines.LEVELS[::2])]
    )


def delta_by_numpy(values):
    logs = [np.log(x[x > 0]) for x in values]
    moments = [(len(x), x.mean(), len(x) * x.var()) for x in logs]

    def draw(n, mean, squares):
        variance = squares / 2 / RNG.standard_gamma(n / 2, baselines.DRAWS)
        mean = mean + np.sqrt(variance / n) * RNG.standard_normal(baselines.DRAWS)
        return RNG.beta(n + 0.5, 10_000.5 - n, baselines.DRAWS) * np.exp(mean + variance / 2)

    return lambda: by_draws(np.array([draw(*each) for each in moments]))


def discrete_by_numpy(values):
    alphas, scores = [np.bincount(x)[1:] + 1.0 for x in values], np.arange(1.0, 6)
    return lambda: by_draws(np.array([RNG.dirichlet(alpha, baselines.DRAWS) @ scores for alpha in alphas]))


MODELS = {
    "Binary": (lambda rng: rng.binomial(1, 0.04, 10_000), binary_by_numpy),
    "DeltaLognormal": (lambda rng: rng.binomial(1, 0.1, 10_000) * rng.lognormal(3, 1, 10_000), delta_by_numpy),
    "Discrete": (lambda rng: rng.integers(1, 6, 10_000), discrete_by_numpy),
}


@pytest.mark.parametrize("model", MODELS)
def test_drop_in(versus, model):
    (draw, by_numpy), rng = MODELS[model], np.random.default_rng(0)
    values, test = (
        [draw(rng), draw(rng)],
        getattr(experiments, f"{model}DataTest")(*[range(1, 6)] * (model == "Discrete")),
    )
    for name, x in zip("AB", values, strict=True):
        test.add_variant_data(name, x)
    versus(
        f"The drop-in's `evaluate`, {model}",
        test.evaluate,
        by_numpy(values),
        "integration" if model == "Binary" else "20,000 draws",
        atol=0.03,
        summary=lambda found: evaluated(found) if isinstance(found, list) else found,
    )
