"""Particles take values and weights of any dtype and layout, and refuse only what is invalid."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tossup as ts

from strategies import (
    DRAW,
    NUMBERS,
    ROBUSTNESS_MARKS,
    any_array,
    assert_probabilities,
    exit_on_a_hang,  # noqa: F401
    floats,
    outcome,
    shaped,
    within,
)

pytestmark = ROBUSTNESS_MARKS


@settings(max_examples=200)
@given(any_array(shaped((4,), (4, 2)), DRAW), any_array(shaped((4,)), NUMBERS | st.just(-np.inf)))
def test_particles_from_any_arrays(given_values, given_weights):
    values, log_weights = floats(given_values, given_weights)
    fits = log_weights.ndim == 1 and log_weights.size and values.shape[:1] == log_weights.shape
    particles = outcome(
        lambda: ts.Particles(given_values, given_weights), valid=fits and np.isfinite(log_weights.max())
    )
    if particles is None:
        return
    assert_probabilities(particles.weights)
    for method in ("systematic", "stratified", "residual", "multinomial"):
        rows = particles.resample_indices(7, method, rng=1)
        assert rows.shape == (7,)
        assert within(rows, 0, len(values) - 1)
        assert (log_weights[rows] > -np.inf).all()

    doubtful = not (np.abs(values) < 1e150).all()  # these may yet have no weight
    error = outcome(lambda: particles.smooth().std_error(), borderline=doubtful)
    assert error is None or within(error, 0, np.inf)
    quantile = outcome(lambda: particles.quantile(0.3), borderline=doubtful)
    assert quantile is None or (values == quantile).any(axis=0).all()
