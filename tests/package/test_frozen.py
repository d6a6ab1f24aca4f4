"""Results cannot be changed, and nor can their copies."""

import copy
import dataclasses
import pickle
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pytest

import tossup as ts

ARMS = ts.Beta.from_counts([197, 93], [500, 200])
DESIGN = ts.Design(1000, max_days=60)
RESULTS = {
    "exact": lambda: ts.compare(ARMS),
    "normal": lambda: ts.compare(ts.Normal([0, 1], 1)),
    "batch": lambda: ts.compare(ARMS[np.tile([0, 1], (3, 1))])[[0, 2]],
    "sampled": lambda: ts.compare(ARMS.sample(1000, rng=1)),
    "regret": lambda: ts.decide(ARMS, ts.Regret()),
    "losses": lambda: ts.decide(ARMS, {"a": lambda p: p[:, 0]}, draws=100),
    "simulation": lambda: DESIGN.simulate(ARMS, 20, keep_paths=True),
    "tradeoff": lambda: DESIGN.sweep([0.04, 0.05], 20),
    "plan": lambda: DESIGN.days_needed(0.04, 0.5, runs=400, rng=1),
    "analysis": lambda: ts.analyze(pd.DataFrame({"arm": [*"aabb"], "x": [0, 1, 1, 1]}), "arm", ts.Conversion("x")),
}


def containers(value):
    """Every array and mapping that can be reached from a result."""
    if isinstance(value, np.ndarray):
        return [value, *containers(getattr(value, "std_error", None))]
    if isinstance(value, Mapping):
        return [value, *(found for item in value.values() for found in containers(item))]
    if dataclasses.is_dataclass(value):
        return [found for item in vars(value).values() for found in containers(item)]
    return []


def assert_frozen(value):
    assert containers(value)
    for container in containers(value):
        with pytest.raises((ValueError, TypeError), match=r"read-only|does not support item assignment"):
            container[...] = 0


@pytest.mark.parametrize("kind", RESULTS)
def test_results_are_frozen(kind):
    result = RESULTS[kind]()
    for twin in (result, copy.deepcopy(result), pickle.loads(pickle.dumps(result))):
        assert str(twin) == str(result)
        assert_frozen(twin)
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(twin, dataclasses.fields(twin)[0].name, None)


def test_particles_are_frozen():
    chains = ts.infer(lambda m: m.observe(1, ts.Bernoulli(m.simulate("p", ts.Beta(1, 1), 2))), 4000, "mcmc", rng=1)
    for twin in (chains, pickle.loads(pickle.dumps(chains))):
        for value in (twin.values, twin.log_weights, twin.r_hat, twin.ess_bulk, twin.traces["p"]):
            assert_frozen(value)


def test_freezing_leaves_the_callers_arrays_alone():
    rates, draws = np.array([[0.04, 0.05]] * 20), ARMS.sample(200, rng=1)
    DESIGN.simulate(rates, 20), ts.compare(draws), ts.Particles(draws)
    assert rates.flags.writeable
    assert draws.flags.writeable
