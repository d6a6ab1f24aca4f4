from functools import partial

import numpy as np
import pytest
from bayesian_testing import experiments as original

from tossup.bayesian_testing import experiments as drop_in

from contenders import best, contenders, fresh, today

VALUES = {
    "Binary": lambda rng, n: rng.binomial(1, 0.04, n),
    "Poisson": lambda rng, n: rng.poisson(3, n),
    "Exponential": lambda rng, n: rng.exponential(3, n),
    "Normal": lambda rng, n: rng.normal(5, 2, n),
    "DeltaLognormal": lambda rng, n: rng.binomial(1, 0.1, n) * rng.lognormal(3, 1, n),
    "DeltaNormal": lambda rng, n: rng.binomial(1, 0.1, n) * rng.normal(30, 5, n),
    "Discrete": lambda rng, n: rng.integers(1, 6, n),
}


def experiment(package, model, seed):
    states = [[1, 2, 3, 4, 5]] if model == "Discrete" else []
    test, rng = getattr(package, f"{model}DataTest")(*states), np.random.default_rng(seed)
    for name in "AB":
        test.add_variant_data(name, VALUES[model](rng, 10_000).tolist())
    return test


ours = partial(experiment, drop_in)


@contenders(ours, today("bayesian-testing", partial(experiment, original)))
@pytest.mark.parametrize("model", VALUES)
def test_evaluate(measure, contender, model):
    tests = [contender.run(model, seed) for seed in range(10)]
    expected = ours(model, 0).probabs_of_being_best(seed=1)
    assert tests[0].probabs_of_being_best(seed=1) == pytest.approx(expected, rel=0, abs=0.02)
    measure(f"{model}, `evaluate()` of 2 variants", fresh(type(tests[0]).evaluate, tests))


def add_values(package, values):
    test = package.NormalDataTest()
    test.add_variant_data("A", values)
    return test.totals + test.sum_values + test.sum_values_2


@pytest.mark.any_build
@contenders(
    partial(add_values, drop_in),
    best("two unchecked sums", lambda values: [len(values), values.sum(), values @ values]),
    today("bayesian-testing", partial(add_values, original)),
)
def test_adding(measure, size, contender):
    values = VALUES["Normal"](np.random.default_rng(0), size(10**6, 1000))
    sums = measure("Normal, adding an array of a million values", contender.run, values)
    assert sums == pytest.approx(add_values(drop_in, values), rel=1e-9, abs=0)
