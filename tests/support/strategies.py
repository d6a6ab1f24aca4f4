"""Hypothesis strategies for posteriors across the supported range."""

import numpy as np
from hypothesis import strategies as st

import tossup as ts


def magnitudes(low, high):
    return st.floats(low, high).map(lambda power: 10.0**power)


def _arms(family, *columns, sizes):
    rows = st.lists(st.tuples(*columns), min_size=sizes[0], max_size=sizes[1])
    return rows.map(lambda rows: family(*np.transpose(rows)))


@st.composite
def close_betas(draw, sizes):
    """Arms that overlap at any sample size, which independent shapes would rarely do."""
    rate, trials = draw(st.floats(0.001, 0.999)), draw(magnitudes(0, 10))
    z = np.array(draw(st.lists(st.floats(-3, 3), min_size=sizes[0], max_size=sizes[1])))
    successes = np.clip(trials * rate + z * np.sqrt(trials * rate * (1 - rate)), 0, trials)
    return ts.Beta.from_counts(successes, trials, prior=(draw(st.sampled_from([0.01, 0.5, 1])),) * 2)


def posteriors(sizes=(2, 5), least_shape=-2):
    shapes, locs, scales = magnitudes(least_shape, 10), st.floats(-20, 20), magnitudes(-3, 3)
    small = magnitudes(least_shape, 2)
    return st.one_of(
        close_betas(sizes),
        _arms(ts.Beta, shapes, shapes, sizes=sizes),
        _arms(ts.Beta, small, small, sizes=sizes),
        _arms(ts.Gamma, small, scales, sizes=sizes),
        _arms(ts.Normal, locs, scales, sizes=sizes),
        _arms(ts.StudentT, magnitudes(0.05, 4), locs, scales, sizes=sizes),
    )
