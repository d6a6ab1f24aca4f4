import compileall
import itertools
import subprocess
import sys

import baselines
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tossup as ts

SAMPLING = "NumPy, 20,000 draws"


def shapes(tests, arms, trials=10_000):
    successes = np.random.default_rng(0).binomial(trials, 0.04, (tests, arms))
    return successes + 1.0, trials - successes + 1.0


def fresh(function, arms):
    """Call `function` on a different experiment each time."""
    experiments = itertools.cycle(list(zip(*shapes(1000, arms), strict=True)))
    return lambda: function(*next(experiments))


def rank(a, b):
    posterior = ts.Beta(a, b)
    return ts.prob_best(posterior), ts.expected_loss(posterior)


@pytest.mark.parametrize("arms", [2, 5, 10])
def test_one_test(bench, arms):
    a, b = (values[0] for values in shapes(1, arms))
    assert_allclose(baselines.rank_by_integration(a, b), rank(a, b), atol=1e-6)
    assert_allclose(baselines.rank_by_sampling(a, b), rank(a, b), atol=0.015)
    rivals = {
        SAMPLING: (fresh(baselines.rank_by_sampling, arms), 400),
        "the same integration in NumPy": (fresh(baselines.rank_by_integration, arms), 10),
    }
    bench.race(
        f"`prob_best_and_loss`, {arms} arms", fresh(lambda a, b: ts.prob_best_and_loss(ts.Beta(a, b)), arms), rivals
    )
    bench.race(f"`prob_best`, then `expected_loss`, {arms} arms", fresh(rank, arms), rivals)


def test_against_cprior(bench):
    models = pytest.importorskip("cprior.models")

    def closed_form(a, b):
        test = models.BernoulliABTest(
            *(models.BernoulliModel(alpha=int(x), beta=int(y)) for x, y in zip(a, b, strict=True))
        )
        return test.probability(variant="all"), test.expected_loss(variant="all")

    assert_allclose(closed_form([401, 421], [9601, 9581]), rank([401, 421], [9601, 9581]), atol=1e-9)
    bench.race("P(best) and loss, 2 arms", fresh(rank, 2), {"cprior": (fresh(closed_form, 2), 1)})


@pytest.mark.parametrize("arms", [2, 5, 10])
def test_batch(bench, arms):
    tests = bench.size(100_000, 100)
    a, b = shapes(tests, arms)
    rivals = {SAMPLING: (fresh(baselines.rank_by_sampling, arms), 1000)}
    bench.race(f"100,000 tests of {arms} arms, per test", lambda: rank(a, b), rivals, per=(tests, 1), rounds=5)


@pytest.mark.parametrize("arms", [2, 5, 10])
def test_compare(bench, arms):
    a, b = (values[0] for values in shapes(1, arms))
    assert_allclose(baselines.compare_by_sampling(a, b)[3][0], ts.compare(ts.Beta(a, b)).lift_low[1:], atol=0.01)
    rivals = {f"{SAMPLING} and quantiles": (fresh(baselines.compare_by_sampling, arms), 80)}
    bench.race(f"`compare`, {arms} arms", fresh(lambda a, b: ts.compare(ts.Beta(a, b)), arms), rivals)


def test_growth(bench):
    (small, large), (few, many) = (
        (shapes(500, 2, n) for n in (10**4, 10**10)),
        (shapes(1000 // k, k) for k in (10, 1000)),
    )
    bench.race(
        "Per test, 1e10 trials an arm",
        lambda: rank(*large),
        {"1e4 trials": (lambda: rank(*small), None)},
        per=(500, 500),
    )
    bench.race("Per arm, 1,000 arms", lambda: rank(*many), {"10 arms": (lambda: rank(*few), None)}, per=(1000, 1000))


def test_import(bench):
    # pip compiles both packages when it installs them, but leaves an editable install as source.
    compileall.compile_dir(ts.__path__[0], quiet=1)

    def load(module):
        script = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
        return float(subprocess.check_output([sys.executable, "-c", script]))

    times = np.array([[load("tossup"), load("numpy")] for _ in range(bench.size(21, 1))])
    ratio = np.median(times[:, 0] / times[:, 1])
    ours, numpys = map(bench.duration, np.median(times, axis=0))
    bench.note(["`import tossup`", ours, "`import numpy`", numpys], ratio, 1.5)
