"""A bandit records valid rewards of any dtype and layout, and is unchanged by those that it refuses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tossup as ts

from strategies import (
    ROBUSTNESS_MARKS,
    SHAPES,
    any_array,
    assert_probabilities,
    between,
    exit_on_a_hang,  # noqa: F401
    floats,
    outcome,
    shaped,
    within,
)

pytestmark = ROBUSTNESS_MARKS


@pytest.mark.parametrize("reward", ["binary", "real"])
@settings(max_examples=120)
@given(data=st.data())
def test_a_bandit_records_what_is_valid_and_nothing_else(reward, data):
    real = reward == "real"
    likely = between(5e-324, 1e90) | between(5e-324, 1e90).map(lambda x: -x) if real else st.sampled_from([0.0, 1.0])
    given_values = [
        data.draw(any_array(SHAPES, likely)),
        data.draw(any_array(shaped(()), likely)),
        data.draw(any_array(shaped(()), st.just(0.0) if real else between(5e-324, 2))),
        data.draw(any_array(shaped(()), between(5e-324, 9e11))),
    ]
    batch, one, successes, trials = floats(*given_values)
    bandit = ts.Bandit(["a", "b"], reward=reward, rng=1)

    def possible(rewards):
        return within(rewards, -1e90, 1e90) if real else np.isin(rewards, [0, 1]).all()

    def record(method, arguments, added, **verdict):
        before = bandit.evidence()
        if outcome(lambda: method("a", *arguments) or True, **verdict):
            assert bandit.evidence()["a"]["trials"] == before["a"]["trials"] + added
        else:
            assert bandit.evidence() == before

    record(bandit.update_batch, given_values[:1], batch.size, valid=possible(batch))
    # NumPy has deprecated reading an array of one element as a number.
    record(bandit.update, given_values[1:2], 1, valid=one.size == 1 and possible(one), borderline=one.ndim > 0)
    known = bandit.evidence()["a"]
    valid = successes.size == trials.size == 1 and successes >= 0 and trials >= 0 and known["trials"] + trials <= 9e11
    valid = valid and (successes == 0 if real else known["total"] + successes <= known["trials"] + trials)
    record(bandit.update_counts, given_values[2:], trials, valid=valid, borderline=successes.ndim + trials.ndim > 0)

    assert_probabilities(bandit.allocation())
    assert 0 < ts.Bandit.from_json(bandit.to_json()).choose_with_probability()[1] <= 1
