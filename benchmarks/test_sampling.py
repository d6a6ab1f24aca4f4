import itertools

import baselines
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tossup as ts

ARMS = np.array([400.0, 420, 380, 390, 410])
EACH = np.linspace(1, 50, 10**6)
CALLS = {
    "Beta(198, 304)": (lambda rng: rng.beta(198, 304, 10**6), 6),
    "Beta(30, 30)": (lambda rng: rng.beta(30, 30, 10**6), 6),
    "Beta(2, 3)": (lambda rng: rng.beta(2, 3, 10**6), 4.5),
    "Beta(1.1, 1.2)": (lambda rng: rng.beta(1.1, 1.2, 10**6), 4.5),
    "Beta, 5 arms by column": (lambda rng: rng.beta(ARMS, 10_000 - ARMS, (200_000, 5)), 4.5),
    "Beta, all shapes different": (lambda rng: rng.beta(EACH, EACH), 4.5),
    "Beta(0.5, 0.5)": (lambda rng: rng.beta(0.5, 0.5, 10**6), 3),
    "Gamma(5)": (lambda rng: rng.standard_gamma(5, 10**6), 3),
    "Gamma(0.5)": (lambda rng: rng.standard_gamma(0.5, 10**6), 3),
    "Normal": (lambda rng: rng.standard_normal(10**6), 3),
}
SMALL = {
    "`beta(2, 3)`": lambda rng: rng.beta(2, 3),
    "`standard_normal()`": lambda rng: rng.standard_normal(),
    "`standard_normal(20)`": lambda rng: rng.standard_normal(20),
    "`beta(a, b)`, 5 arms": lambda rng: rng.beta(ARMS, ARMS),
}


@pytest.mark.parametrize("name", CALLS)
def test_draws(bench, name):
    call, target = CALLS[name]
    ours, numpys = ts.random.default_rng(0), np.random.default_rng(0)
    assert_allclose(call(ours).std(), call(numpys).std(), rtol=0.01)
    rivals = {"NumPy": (lambda: call(numpys), target)}
    try:
        import mkl_random
    except ImportError:
        pass
    else:
        if "," not in name.partition("(")[0]:  # with arrays of shapes it draws one at a time
            mkl = mkl_random.MKLRandomState(0)
            rivals["mkl_random"] = (lambda: call(mkl), 1)
    bench.race(f"{name}, per draw", lambda: call(ours), rivals, per=(10**6, 10**6))


@pytest.mark.parametrize("name", SMALL)
def test_small_calls(bench, name):
    call, ours, numpys = SMALL[name], ts.random.default_rng(0), np.random.default_rng(0)
    bench.race(name, lambda: call(ours), {"NumPy": (lambda: call(numpys), 1)})


def test_hurdle(bench):
    posterior, rng = ts.Hurdle.from_moments(10_000, [300, 330, 310], [52, 49, 50], 900), ts.random.default_rng(0)

    def numpys():
        orders = np.array([arm.scale / baselines.RNG.standard_gamma(arm.shape, 100_000) for arm in posterior])
        return baselines.rank_draws(baselines.beta_draws(posterior.a, posterior.b, 100_000) * orders)

    assert_allclose(ts.prob_best_and_loss(posterior, rng=rng), numpys(), atol=0.01)
    rivals = {"NumPy, as many draws": (numpys, 5)}
    bench.race("P(best) and loss, 3 `Hurdle` arms", lambda: ts.prob_best_and_loss(posterior, rng=rng), rivals)


def test_dirichlet(bench):
    counts, rng = [[5, 10, 20, 40, 25], [4, 6, 15, 45, 30]], ts.random.default_rng(0)
    posterior = ts.Dirichlet.from_counts(counts, [1, 2, 3, 4, 5])

    def numpys():
        shares = (baselines.RNG.dirichlet(alpha, 100_000) for alpha in posterior.concentration)
        return baselines.rank_draws(np.array([arm @ posterior.scores for arm in shares]))

    assert_allclose(ts.prob_best_and_loss(posterior, rng=rng), numpys(), atol=0.01)
    rivals = {"NumPy, as many draws": (numpys, 5)}
    bench.race("P(best) and loss, 2 `Dirichlet` arms", lambda: ts.prob_best_and_loss(posterior, rng=rng), rivals)


def test_decide(bench):
    successes = itertools.cycle(np.random.default_rng(0).binomial(10_000, 0.04, (1000, 2)) + 1.0)
    loss = ts.Regret(value=50, cost=[0, 0.1])

    def ours(a):
        return ts.decide(ts.Beta(a, 10_002 - a), loss).action

    def numpys(a):
        return (50 * baselines.rank_by_sampling(a, 10_002 - a)[1] + loss.cost).argmin()

    assert ours(ARMS[[2, 1]]) == numpys(ARMS[[2, 1]]) == 1
    rivals = {"NumPy, 20,000 draws": (lambda: numpys(next(successes)), 200)}
    bench.race("`decide` with `Regret`", lambda: ours(next(successes)), rivals)
