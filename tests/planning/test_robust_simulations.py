"""Simulations take rates and allocations of any dtype and layout, and refuse only what is invalid."""

from hypothesis import given, settings
from hypothesis import strategies as st

import tossup as ts

from strategies import (
    MOST,
    ROBUSTNESS_MARKS,
    any_array,
    between,
    exit_on_a_hang,  # noqa: F401
    floats,
    outcome,
    shaped,
    within,
)

pytestmark = ROBUSTNESS_MARKS


@settings(max_examples=120)
@given(any_array(shaped((2,), (3, 2)), st.just(0.0) | between(5e-324, 1)), any_array(shaped((2,))))
def test_simulations_from_any_arrays(given_rates, allocation):
    rates, weights = floats(given_rates, allocation)
    fits = weights.ndim == 1 and weights.size >= 2 and rates.shape in [weights.shape, (3, *weights.shape)]
    lost = outcome(
        lambda: ts.Design(5, allocation, max_days=3).simulate(given_rates, 3, rng=1).conversions_lost,
        valid=fits and within(rates, 0, 1) and within(weights, 5e-324, MOST),
        borderline=weights.sum() > MOST,
    )
    assert lost is None or within(lost, 0, 15 + 1e-12)
