"""Several large arms on evenly spaced nodes, against the sweep, and densely where one gives way to the other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import tossup as ts
from tossup._core.integrating import comparison as kernels

pytestmark = pytest.mark.kernels


def experiments(family, arms, least, most):
    """From equal arms, whose best is the narrowest, to ones that are far apart and of very different widths."""
    rng, size = np.random.default_rng(arms), 3000 // arms
    base = np.exp(rng.uniform(np.log(least), np.log(most), (size, 1)))
    shape = base * np.exp(rng.random((size, arms)) * rng.choice([0, 0, 0.2, 1, 3], (size, 1)))
    others = shape * np.exp(rng.normal(size=(size, arms)) * rng.choice([0, 0.3, 1, 2, 6], (size, 1)) / np.sqrt(base))
    if family is ts.Gamma:
        return ts.Gamma(shape, others * 10 ** rng.uniform(-80, 80, (size, 1)))
    others, flip = others * (1e10 / base) ** rng.random((size, 1)) ** 2, rng.random((size, 1)) < 0.4
    return ts.Beta(np.where(flip, others, shape), np.where(flip, shape, others))


def swept(arms, minimize):
    """The first three arms' chances, and all the losses, from entries that always take the sweep."""
    parameters, (size, count) = np.array(arms.parameters), arms.batch_shape
    beaten, losses = np.empty((3, 1, size, 1)), np.empty((1, size, count))
    assert kernels.shifted_loss(arms.family, parameters, losses, np.zeros_like(losses), minimize) < 0
    for arm, out in enumerate(beaten):
        assert kernels.chance_beaten(arms.family, parameters, out, np.full_like(out, arm), minimize, 0) < 0
    return 1 - beaten[:, 0, :, 0].T, losses[0]


@pytest.mark.parametrize("family", [ts.Beta, ts.Gamma])
@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("count", [3, 8, 9, 32, 33])
@pytest.mark.parametrize("shapes", [(15, 100), (100, 1e9)])
def test_ranks_agree_with_the_sweep(family, minimize, count, shapes):
    arms = experiments(family, count, *shapes)
    (chances, losses), (exact_chances, exact_losses) = (
        ts.prob_best_and_loss(arms, minimize=minimize),
        swept(arms, minimize),
    )
    assert_allclose(chances[:, :3], exact_chances, rtol=0, atol=5e-11)
    largest = exact_losses.max(axis=1, keepdims=True)
    assert_allclose(losses / largest, exact_losses / largest, rtol=0, atol=3e-10)
    small = np.where(chances < 1e-11, chances, 0).sum(axis=1)
    assert ((small == 0) | (small > 1e-12)).all()
    assert (losses != exact_losses).any() == (count <= 32)  # or the sweep was only compared with itself


@pytest.mark.parametrize(
    ("arms", "references"),
    [
        (ts.Beta([400, 420, 385, 431], 9600), [stats.beta(a, 9600) for a in (400, 420, 385, 431)]),
        (ts.Gamma([90, 100, 150], [3, 3, 5]), [stats.gamma(a, scale=1 / b) for a, b in [(90, 3), (100, 3), (150, 5)]]),
    ],
)
def test_ranks_agree_with_scipy(arms, references):
    def wins(x):
        cdfs = np.array([arm.cdf(x) for arm in references])
        chances = [arm.pdf(x) * np.delete(cdfs, i).prod() for i, arm in enumerate(references)]
        return np.array([*chances, x * sum(chances)])

    *chances, best = integrate.quad_vec(wins, references[0].ppf(1e-15), 2 * references[0].isf(1e-15), epsrel=1e-13)[0]
    found = ts.prob_best_and_loss(arms)
    assert_allclose(found[0], chances, rtol=0, atol=2e-11)
    assert_allclose(found[1], best - arms.mean(), rtol=1e-9, atol=0)


@pytest.mark.parametrize("family", [ts.Beta, ts.Gamma])
def test_an_answer_is_the_same_alone_and_from_compare(family):
    arms = experiments(family, 5, 15, 1000)[:100]
    together, summary = ts.prob_best_and_loss(arms), ts.compare(arms)
    assert_array_equal(together, np.stack([ts.prob_best_and_loss(arms[i]) for i in range(100)], axis=1))
    assert_array_equal(together, [summary.prob_best, summary.expected_loss])


def test_a_sure_winner_loses_nothing():
    chances, losses = ts.prob_best_and_loss(ts.Beta([400, 900, 410], [9600, 9100, 9590]))
    assert_array_equal(chances, [0, 1, 0])
    assert losses[1] == 0
