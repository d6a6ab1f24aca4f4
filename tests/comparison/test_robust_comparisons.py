"""Comparisons answer across the range in docs/limits.md, and refuse what is past it."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tossup as ts

from strategies import (
    DRAW,
    MOST,
    NUMBERS,
    POSITIVE,
    ROBUSTNESS_MARKS,
    any_array,
    assert_probabilities,
    between,
    broadcasts,
    exit_on_a_hang,  # noqa: F401
    floats,
    outcome,
    pairs,
    refused,
    shaped,
    slow_but,
    within,
)

pytestmark = ROBUSTNESS_MARKS

# Exact comparisons

SHAPE, SCALE, DF = between(1e-6, 1e12), between(1e-100, 1e100), between(0.25, 1e100)
RATIO = st.just(0.0) | between(1e-6, 1e18) | between(1e-6, 1e18).map(lambda x: -x)
LOC_AND_SCALE = st.tuples(RATIO, SCALE).map(lambda pair: (pair[0] * pair[1], pair[1]))
ROWS = {
    ts.Beta: st.tuples(SHAPE, SHAPE),
    ts.Gamma: st.tuples(SHAPE, SCALE),
    ts.Normal: LOC_AND_SCALE,
    ts.StudentT: st.tuples(DF, LOC_AND_SCALE).map(lambda row: (row[0], *row[1])),
}
GRID_POINTS = st.floats(2e-8, 1 - 2e-8)
BEYOND_A_FLOAT = "depends on magnitudes beyond the range of a float"


def arms_in_range(family, most=4):
    return st.lists(ROWS[family], min_size=2, max_size=most).map(lambda rows: family(*np.transpose(rows)))


def has_means(arms):
    return not isinstance(arms, ts.StudentT) or within(arms.df, np.nextafter(1, 2), np.inf)


def answered(call, known_fault):
    return outcome(call, borderline=known_fault, excuse=BEYOND_A_FLOAT)


# These three predicates are the limits on contrasts that docs/limits.md states.


def extreme_rate(arms):
    return isinstance(arms, ts.Gamma) and not within(arms.rate, 1e-30, 1e30)


def far_shift(arms, shift):
    """Whether an arm is moved by over 1e18 times the width of the narrowest."""
    width = arms.scale if isinstance(arms, ts.Normal | ts.StudentT) else arms.std()
    return 1e18 * width.min() < abs(shift) < np.inf


def tiny_margin(arms, x):
    """Whether a bounded arm is moved by under 1e-250 of its unit."""
    unit = max(1, 1 / arms.rate.min()) if isinstance(arms, ts.Gamma) else 1
    return isinstance(arms, ts.Beta | ts.Gamma) and 0 < abs(x) < 1e-250 * unit


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda: ts.difference(ts.Normal(0, 1), ts.Normal(1, 1e-12)).cdf(1e30), id="far shift: cdf"),
        pytest.param(lambda: ts.difference(ts.Normal(-1e18, 1), ts.Normal(1e5, 1e-6)).ppf(0.2), id="far shift: ppf"),
        pytest.param(lambda: ts.lift(ts.Normal(1, 1), ts.Normal(1e18, 1)).cdf(1e300), id="far shift: lift"),
        pytest.param(lambda: ts.difference(ts.Beta(1, 0.001), ts.Beta(1, 0.001)).cdf(5e-324), id="tiny margin: cdf"),
    ],
)
def test_contrasts_past_the_limits_are_refused(call):
    refused(call, BEYOND_A_FLOAT)


@pytest.mark.parametrize("minimize", [False, True])
def test_a_tiny_cost_changes_nothing(minimize):
    arms = ts.Beta([0.25, 0.25], 1e12)
    found = [ts.value_of_information(arms, ts.Regret(1, [0, cost], minimize=minimize)) for cost in (0, 5e-324)]
    assert_allclose(*found, rtol=1e-9)


def test_a_lift_is_free_of_the_unit():
    assert_allclose(*(ts.compare(ts.Gamma([0.001, 3.001], rate)).lift_low for rate in (2e-60, 1)), rtol=1e-9)
    assert ts.compare(ts.Gamma([1e12, 1], [1e-100, 1])).lift_high[1] == pytest.approx(-1)


@pytest.mark.parametrize("family", slow_but(ROWS, quick=[ts.Beta]))
@settings(max_examples=150)
@given(data=st.data(), level=GRID_POINTS, cost=POSITIVE, minimize=st.booleans())
def test_rankings_across_the_range(family, data, level, cost, minimize):
    arms = data.draw(arms_in_range(family))
    prob = ts.prob_best(arms, minimize=minimize)
    assert_probabilities(prob)

    remaining = answered(lambda: ts.value_remaining(arms, level, minimize=minimize), extreme_rate(arms))
    assert remaining is None or remaining >= 0

    if (report := answered(lambda: ts.compare(arms, minimize=minimize), extreme_rate(arms))) is not None:
        assert_allclose(report.prob_best, prob, rtol=0, atol=1e-10)
        assert (report.mean_low <= report.mean_high).all()
        assert (report.lift_low[1:] <= report.lift_high[1:]).all()
        assert within(report.prob_beats_control[1:], 0, 1)
        assert not re.search(r"\bnan\b", str(report), re.IGNORECASE)

    regret = ts.Regret(1, np.linspace(0, cost, len(arms)), minimize=minimize)
    if not has_means(arms):
        refused(lambda: ts.prob_best_and_loss(arms, minimize=minimize), "df")
        refused(lambda: ts.value_of_information(arms, regret), "df")
        return
    again, loss = ts.prob_best_and_loss(arms, minimize=minimize)
    assert_allclose(again, prob, rtol=0, atol=1e-10)
    assert within(loss, 0, MOST)
    best_mean = loss - arms.mean() if minimize else loss + arms.mean()
    assert np.ptp(best_mean) <= 1e-9 * loss.max() + 1e-14 * np.abs(arms.mean()).max()
    worth = answered(lambda: ts.value_of_information(arms, regret), far_shift(arms, cost) or tiny_margin(arms, cost))
    assert worth is None or within(worth, 0, MOST)


@pytest.mark.parametrize("kind", [ts.difference, ts.lift])
@pytest.mark.parametrize("family", slow_but(ROWS, quick=[ts.Beta, ts.StudentT]))
@settings(max_examples=100)
@given(data=st.data(), x=NUMBERS, q=st.floats(0, 1) | st.sampled_from([1e-8, 1 - 1e-8]) | NUMBERS)
def test_contrasts_across_the_range(family, kind, data, x, q):
    arms = data.draw(arms_in_range(family, most=2))
    contrast, valid = kind(arms[1], arms[0]), not np.isnan(x)

    fault = (far_shift(arms, x) if kind is ts.difference else abs(x) > 1e100) or tiny_margin(arms, x)
    for method, most in [(contrast.cdf, 1), (contrast.pdf, np.inf)]:
        value = outcome(lambda f=method: f(x), valid=valid, borderline=fault, excuse=BEYOND_A_FLOAT)
        assert value is None or within(value, 0, most)

    tail = min(q, 1 - q)
    if tail == 0 or 1e-8 <= q <= 1 - 1e-8:
        reach = np.abs(arms.ppf([[1e-9], [1 - 1e-9]])).max() if family in (ts.Normal, ts.StudentT) else 0
        quantile = answered(
            lambda: contrast.ppf(q), extreme_rate(arms) or (kind is ts.difference and far_shift(arms, reach))
        )
        assert quantile is None or within(quantile, *contrast.support())
    elif not tail >= 0.9e-8:  # nearer than this, 1 - q may round to either side of the limit
        refused(lambda: contrast.ppf(q), "q must")


@pytest.mark.parametrize(
    ("family", "parameters", "name"),
    [
        (ts.Beta, (0.99e-6, 1), "a"),
        (ts.Beta, (1.01e12, 1), "a"),
        (ts.Beta, (1, 1e-300), "b"),
        (ts.Beta, (1, 1e300), "b"),
        (ts.Gamma, (0.99e-6, 1), "shape"),
        (ts.Gamma, (1.01e12, 1), "shape"),
        (ts.Gamma, (1, 0.99e-100), "rate"),
        (ts.Gamma, (1, 1.01e100), "rate"),
        (ts.Normal, (0, 0.99e-100), "scale"),
        (ts.Normal, (0, 1.01e100), "scale"),
        (ts.Normal, (-1.01e18, 1), "loc"),
        (ts.Normal, (1.7e308, 1e100), "loc"),
        (ts.StudentT, (0.249, 0, 1), "df"),
        (ts.StudentT, (3, 1.01e18, 1), "loc"),
        (ts.StudentT, (3, 0, 1e-300), "scale"),
        (ts.StudentT, (3, 0, 1e300), "scale"),
    ],
)
def test_an_arm_past_a_limit_is_refused_by_name(family, parameters, name):
    arms = family(*([2, value] for value in parameters))
    for call in (
        ts.prob_best,
        ts.prob_best_and_loss,
        ts.value_remaining,
        ts.compare,
        lambda arms: ts.value_of_information(arms, ts.Regret(1)),
        lambda arms: ts.lift(arms[1], arms[0]).cdf(0),
        lambda arms: ts.difference(arms[0], arms[1]).median(),
    ):
        refused(lambda call=call: call(arms), rf"\b{name} = ")


@pytest.mark.parametrize("level", [-1, 0, 1e-9, 1 - 1e-9, 1, 95, np.inf, np.nan])
def test_a_level_past_its_limit_is_refused(level):
    arms = ts.Beta([2, 3], 4)
    refused(lambda: ts.value_remaining(arms, level), "level")
    refused(lambda: ts.compare(arms, level=level), "level")


@settings(max_examples=300)
@given(st.sampled_from(list(ROWS)), st.lists(st.tuples(POSITIVE, POSITIVE, POSITIVE), min_size=2, max_size=4))
def test_the_range_alone_decides_whether_arms_are_ranked(family, rows):
    first, second, third = np.transpose(rows)
    scaled = within(third, 1e-100, 1e100) and (second <= 1e18 * third).all()
    parameters, valid = {
        ts.Beta: ((first, second), within([first, second], 1e-6, 1e12)),
        ts.Gamma: ((first, third), within(first, 1e-6, 1e12) and within(third, 1e-100, 1e100)),
        ts.Normal: ((second, third), scaled),
        ts.StudentT: ((first, second, third), scaled and within(first, 0.25, MOST)),
    }[family]
    huge_df = family is ts.StudentT and first.max() > 1e100
    prob = outcome(lambda: ts.prob_best(family(*parameters)), valid=valid, borderline=huge_df, excuse="df")
    if prob is not None:
        assert_probabilities(prob)


# Draws


def are_draws(values, dimensions):
    return values.ndim >= dimensions and len(values) >= 2 and (np.abs(values) < 1e150).all()


@settings(max_examples=150)
@given(any_array(shaped((4, 2), (3, 2, 3)), DRAW), st.booleans())
def test_rankings_from_any_draws(draws, minimize):
    (values,) = floats(draws)
    valid = are_draws(values, 2) and values.shape[-1] > 0
    if (result := outcome(lambda: ts.prob_best_and_loss(draws, minimize=minimize), valid=valid)) is not None:
        values = -values if minimize else values
        gaps = values.max(axis=-1, keepdims=True) - values
        wins = (gaps == 0) / (gaps == 0).sum(axis=-1, keepdims=True)
        assert_allclose(result[0], wins.mean(axis=0), rtol=0, atol=1e-14)
        assert_allclose(result[1], gaps.mean(axis=0), rtol=1e-14, atol=1e-300)


@settings(max_examples=150)
@given(pairs(DRAW, DRAW))
def test_lifts_from_any_draws(pair):
    new, old = floats(*pair)
    valid = are_draws(new, 1) and are_draws(old, 1) and len(new) == len(old)
    valid = valid and broadcasts(new.shape[1:], old.shape[1:])
    median = outcome(lambda: ts.lift(*pair).median(), valid=valid)
    assert median is None or not np.isnan(median).any()
