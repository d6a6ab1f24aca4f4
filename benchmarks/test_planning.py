import baselines
import numpy as np
import pytest

import tossup as ts

BANDIT = ts.Design(100, "thompson", ts.stop.ValueRemaining(0.01), min_days=14, max_days=1000)


def test_bandit_experiment(bench):
    """Runs vary in length, so the times are for one day of one run. NumPy's runs are fewer: all would take minutes."""
    runs, few = bench.size(10_000, 200), bench.size(200, 30)

    def numpys():
        baselines.RNG = np.random.default_rng(1)
        return baselines.bandit_experiment([0.04, 0.05], few)

    ours, theirs = BANDIT.simulate([0.04, 0.05], runs, rng=1).days, numpys()
    assert abs(theirs.mean() - ours.mean()) < 4 * ours.std() * np.hypot(runs**-0.5, few**-0.5)
    bench.race(
        "10,000 bandit experiments, per day of a run",
        lambda: BANDIT.simulate([0.04, 0.05], runs, rng=1),
        {"NumPy over runs, 2,000 draws a look": (numpys, 60)},
        per=(ours.sum(), theirs.sum()),
        rounds=3,
    )


@pytest.mark.parametrize("rates", [[0.04, 0.05], [0.04, 0.048, 0.03, 0.037, 0.044]], ids=len)
def test_per_visitor(bench, rates):
    design, runs = ts.Design(100, "thompson", ts.stop.FixedHorizon(20), refresh="visitor"), bench.size(2000, 200)
    ours, theirs = (
        design.simulate(rates, runs, rng=1).trials[:, 1],
        baselines.per_visitor_thompson(rates, runs, 2000)[:, 1],
    )
    assert abs(theirs.mean() - ours.mean()) < 6 * ours.std() / runs**0.5
    bench.race(
        f"Per-visitor Thompson sampling, {len(rates)} arms, per visitor",
        lambda: design.simulate(rates, runs),
        {"NumPy over runs": (lambda: baselines.per_visitor_thompson(rates, runs, 2000), 4)},
        per=(2000 * runs,) * 2,
        rounds=5,
    )


def test_workers(bench):
    def run(workers):
        return lambda: BANDIT.simulate([0.04, 0.05], bench.size(10_000, 100), rng=1, workers=workers).days

    assert (run(1)() == run(2)()).all()
    bench.race("10,000 bandit experiments, `workers=2`", run(2), {"`workers=1`": (run(1), 1.7)}, rounds=5)
