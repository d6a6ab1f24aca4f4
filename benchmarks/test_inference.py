import baselines
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tossup as ts

SIZE = 10**6
X = np.random.default_rng(0).normal(size=SIZE)
LOG_WEIGHTS = stats.norm.logpdf(X, 1, 0.8) - stats.norm.logpdf(X)


def test_weighted_summary(bench):
    def ours():
        particles = ts.Particles(X, LOG_WEIGHTS)
        return particles.mean(), particles.std_error(), particles.ess, particles.log_evidence

    assert_allclose(ours(), baselines.weighted_summary(X, LOG_WEIGHTS), rtol=1e-9)
    rivals = {"NumPy, in place": (lambda: baselines.weighted_summary(X, LOG_WEIGHTS), 3)}
    bench.race("Mean, standard error, ESS and evidence", ours, rivals)


def test_systematic_resampling(bench):
    def ours():
        return ts.Particles(X, LOG_WEIGHTS).resample_indices(rng=1)

    assert_array_equal(ours()[:10_000], baselines.systematic(LOG_WEIGHTS, np.random.default_rng(1).random())[:10_000])
    bench.race(
        "Systematic resampling",
        ours,
        {"`cumsum` and `searchsorted`": (lambda: baselines.systematic(LOG_WEIGHTS, 0.5), 4)},
    )


def test_rockets(bench):
    def rockets(m):
        a, b = m.simulate("a", ts.Beta(1, 1)), m.simulate("b", ts.Beta(1, 1))
        m.observe(1, ts.Binomial(1, a))
        m.observe(98, ts.Binomial(100, b))
        return {"a_wins": a > b}

    def ours():
        particles = ts.infer(rockets, SIZE, "importance", rng=1)
        return particles.mean("a_wins"), particles.std_error("a_wins"), particles.ess, particles.log_evidence

    def numpys():
        a, b = baselines.RNG.beta(1, 1, (2, SIZE))
        return baselines.weighted_summary((a > b) * 1.0, stats.binom.logpmf(1, 1, a) + stats.binom.logpmf(98, 100, b))

    assert_allclose(ours(), numpys(), rtol=0.15)
    bench.race("Two rockets, by importance sampling", ours, {"NumPy with `scipy.stats`": (numpys, 3)}, rounds=5)
