"""The generator's methods and the distributions' `sample`, against NumPy on its fastest bits."""

import numpy as np
import pytest

import tossup as ts

from baselines import RNG

OURS = ts.random.default_rng(0)
SIZES = pytest.mark.parametrize("size", [None, 100_000])
CALLS = [
    ("standard_normal",),
    ("beta", 198, 304),
    ("beta", 0.4, 0.7),
    ("gamma", 5, 2),
    ("standard_t", 9),
    ("lognormal", 3, 1),
    ("chisquare", 4),
    ("binomial", 10, 0.3),
    ("binomial", 10_000, 0.04),
    ("poisson", 3),
    ("poisson", 400),
    ("negative_binomial", 5, 0.3),
    ("dirichlet", np.array([5.0, 9, 22, 41, 23])),
]


def same_law(versus, work, ours, numpys, size):
    """Small calls go in a loop. The means of the draws' arctangents agree within five standard errors."""
    calls = 1 if size == 100_000 else 1000
    versus(
        work,
        lambda: [ours() for _ in range(calls)],
        lambda: [numpys() for _ in range(calls)],
        "`SFC64` bits",
        per=calls,
        atol=7 / np.sqrt(calls * (size or 1)),
        summary=lambda draws: np.mean(np.arctan(draws)),
    )


@pytest.mark.parametrize("call", CALLS, ids=lambda call: "-".join(map(str, call)))
@SIZES
def test_generator(versus, call, size):
    name, *arguments = call
    ours, numpys, shown = getattr(OURS, name), getattr(RNG, name), ", ".join(map(str, filter(np.isscalar, arguments)))
    work = f"`{name}({shown or '...' * len(arguments)})`, {'one draw' if size is None else f'{size:,} draws'}"
    same_law(versus, work, lambda: ours(*arguments, size), lambda: numpys(*arguments, size), size)


A, B = np.array([198.0, 94]), np.array([304.0, 108])
SAMPLES = {
    "2 Beta arms": (ts.Beta(A, B), lambda size: RNG.beta(A, B, (size, 2))),
    "a t": (ts.StudentT(30, 5, 2), lambda size: 5 + 2 * RNG.standard_t(30, size)),
    "an Exponential": (ts.Exponential(2), lambda size: RNG.exponential(0.5, size)),
    "a `predictive`": (ts.Beta(41, 961).predictive(1000), lambda size: RNG.binomial(1000, RNG.beta(41, 961, size))),
    "a `Hurdle`": (
        ts.Hurdle(41, 961, 100, 5000),
        lambda size: RNG.beta(41, 961, size) * 5000 / RNG.standard_gamma(100, size),
    ),
    "a `Categorical`": (ts.Categorical([0.2, 0.3, 0.5]), lambda size: np.searchsorted([0.2, 0.5], RNG.random(size))),
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("size", [100, 100_000])
def test_sample(versus, name, size):
    distribution, numpys = SAMPLES[name]
    work = f"`sample` of {name}, {size:,} draws"
    same_law(versus, work, lambda: distribution.sample(size, OURS), lambda: numpys(size), size)
