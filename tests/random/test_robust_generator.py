"""The generator accepts and refuses the same arguments as NumPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tossup as ts

from strategies import (
    ROBUSTNESS_MARKS,
    exit_on_a_hang,  # noqa: F401
    floats,
    pairs,
    refused,
    slow_but,
    within,
)

pytestmark = ROBUSTNESS_MARKS


@pytest.mark.parametrize(
    "method", slow_but(["beta", "gamma", "normal", "standard_t", "dirichlet"], quick=["gamma", "dirichlet"])
)
@settings(max_examples=80)
@given(pair=pairs(), size=st.sampled_from([None, None, 0, 40, (2, 3), (50, 4)]))
def test_the_generator_takes_what_numpy_takes(method, pair, size):
    parameters = pair[:1] if method in ("standard_t", "dirichlet") else pair
    ours, numpys = (getattr(module.default_rng(1), method) for module in (ts.random, np.random))
    try:
        want = numpys(*parameters, size)
    except (ValueError, TypeError):
        return refused(lambda: ours(*parameters, size))
    got = ours(*parameters, size)
    assert np.shape(got) == np.shape(want)
    # NumPy itself draws NaN from parameters that are NaN, infinite or subnormal.
    if all(within(np.abs(values[values != 0]), 1e-300, 1e300) for values in floats(*parameters)):
        assert within(got, *{"beta": (0, 1), "dirichlet": (0, 1), "gamma": (0, np.inf)}.get(method, (-np.inf, np.inf)))
