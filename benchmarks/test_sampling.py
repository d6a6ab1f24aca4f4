from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tossup as ts

from contenders import best, contenders, peer, today

SIZE = 100_000
SHAPES = np.linspace(1, 50, SIZE)
LARGE = {
    "Beta(198, 304)": lambda rng: rng.beta(198, 304, SIZE),
    "Beta(0.4, 0.7)": lambda rng: rng.beta(0.4, 0.7, SIZE),
    "Gamma(5)": lambda rng: rng.standard_gamma(5, SIZE),
    "Normal": lambda rng: rng.standard_normal(SIZE),
}

ours = partial(ts.random.default_rng, 0)
SFC64 = best("`SFC64` bits", lambda: np.random.Generator(np.random.SFC64(0)))
DEFAULT = today("`default_rng`", partial(np.random.default_rng, 0))
MKL = peer("mkl_random", lambda: pytest.importorskip("mkl_random").MKLRandomState(0))


def assert_same_distribution(draws, expected):
    """The quartiles agree within five standard errors or so."""
    quartiles = [0.25, 0.5, 0.75]
    atol = 20 * np.std(expected) / np.sqrt(np.size(expected))
    assert_allclose(np.quantile(draws, quartiles), np.quantile(expected, quartiles), rtol=0, atol=atol)


@contenders(ours, SFC64, DEFAULT, MKL)
@pytest.mark.parametrize("name", LARGE)
def test_draws(measure, contender, name):
    draws = measure(f"{name}, per draw", LARGE[name], contender.run(), per=SIZE)
    assert_same_distribution(draws, LARGE[name](ours()))


@contenders(ours, SFC64)
def test_different_shapes(measure, contender):
    draws = measure("Beta, all shapes different, per draw", contender.run().beta, SHAPES, SHAPES, per=SIZE)
    assert_same_distribution(draws, ours().beta(SHAPES, SHAPES))
