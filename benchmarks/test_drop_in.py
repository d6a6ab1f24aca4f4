import numpy as np
import pytest
from bayesian_testing import experiments as theirs

from tossup.bayesian_testing import experiments as ours

RNG = np.random.default_rng(0)
MODELS = {
    "Binary": (lambda n: RNG.binomial(1, 0.04, n), 100),
    "Poisson": (lambda n: RNG.poisson(3, n), 100),
    "Exponential": (lambda n: RNG.exponential(3, n), 100),
    "Normal": (lambda n: RNG.normal(5, 2, n), 100),
    "DeltaLognormal": (lambda n: RNG.binomial(1, 0.1, n) * RNG.lognormal(3, 1, n), 4),
    "DeltaNormal": (lambda n: RNG.binomial(1, 0.1, n) * RNG.normal(30, 5, n), 4),
    "Discrete": (lambda n: RNG.integers(1, 6, n), 4),
}


def both(model):
    states = [[1, 2, 3, 4, 5]] * (model == "Discrete")
    return [getattr(package, f"{model}DataTest")(*states) for package in (ours, theirs)]


@pytest.mark.parametrize("model", MODELS)
def test_evaluate(bench, model):
    (draw, target), (new, old) = MODELS[model], both(model)
    for name in "AB":
        values = draw(10_000).tolist()
        new.add_variant_data(name, values)
        old.add_variant_data(name, values)
    assert new.probabs_of_being_best(seed=1) == pytest.approx(old.probabs_of_being_best(seed=1), abs=0.02)
    bench.race(f"{model}, `evaluate()` of 2 variants", new.evaluate, {"bayesian-testing": (old.evaluate, target)})


@pytest.mark.parametrize("kind", ["array", "list"])
@pytest.mark.parametrize("model", MODELS)
def test_adding(bench, model, kind):
    values, (new, old) = MODELS[model][0](bench.size(10**6, 1000)), both(model)
    values = values.tolist() if kind == "list" else values
    rivals = {"bayesian-testing": (lambda: old.add_variant_data("A", values), 20)}
    bench.race(
        f"{model}, adding a million values ({kind})", lambda: new.add_variant_data("A", values), rivals, rounds=3
    )
