"""Distributions take arrays of any dtype and layout, and refuse only what is invalid."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tossup as ts

from strategies import (
    MOST,
    NUMBERS,
    POSITIVE,
    ROBUSTNESS_MARKS,
    SENTENCE,
    SHAPES,
    any_array,
    assert_probabilities,
    between,
    broadcasts,
    exit_on_a_hang,  # noqa: F401
    floats,
    magnitudes,
    outcome,
    pairs,
    refused,
    shaped,
    within,
)

pytestmark = ROBUSTNESS_MARKS

# Each kind of parameter has likely values, a test of validity, and a range outside which it may be refused.
KINDS = {
    "real": (NUMBERS.filter(np.isfinite), lambda x: within(x, -MOST, MOST), (-MOST, MOST)),
    "positive": (between(1e-300, 1e300), lambda x: within(x, 5e-324, MOST), (1e-300, 1e300)),
    "over 2": (between(2.001, 1e300), lambda x: within(x, np.nextafter(2, 3), MOST), (2, 1e300)),
    "rate": (POSITIVE, lambda x: within(x, 0, MOST), (0, MOST)),
    "chance": (st.just(0.0) | between(5e-324, 1), lambda x: within(x, 0, 1), (0, 1)),
    "count": (between(0.1, 2**53).map(np.floor), lambda x: within(x, 0, MOST) and not (x % 1).any(), (0, 2**53)),
}
PARAMETERS = {
    ts.Beta: ["positive", "positive"],
    ts.Gamma: ["positive", "positive"],
    ts.Normal: ["real", "positive"],
    ts.StudentT: ["positive", "real", "positive"],
    ts.Uniform: ["real", "real"],
    ts.Exponential: ["positive"],
    ts.LogNormal: ["real", "positive"],
    ts.Bernoulli: ["chance"],
    ts.Binomial: ["count", "chance"],
    ts.Poisson: ["rate"],
    ts.BetaBinomial: ["count", "positive", "positive"],
    ts.Hurdle: ["positive", "positive", "over 2", "positive"],
}


@pytest.mark.parametrize("family", PARAMETERS)
@settings(max_examples=60)
@given(data=st.data(), shape=SHAPES)
def test_distributions_from_any_arrays(family, data, shape):
    likely, tests, ranges = zip(*(KINDS[kind] for kind in PARAMETERS[family]), strict=True)
    given_values = [data.draw(any_array(shaped(shape, ()), values)) for values in likely]
    values = floats(*given_values)
    if not broadcasts(*(value.shape for value in values)):
        return refused(lambda: family(*given_values), "shape")
    if not (np.broadcast(*values).size or all(test(value) for test, value in zip(tests, values, strict=True))):
        outcome(lambda: family(*given_values), borderline=True)  # a bad value, but no arm to take it
        return
    values = np.broadcast_arrays(*values)
    distribution = outcome(
        lambda: family(*given_values),
        valid=all(test(value) for test, value in zip(tests, values, strict=True))
        and (family is not ts.Uniform or (values[0] < values[1]).all()),
        borderline=not all(within(value, *limits) for value, limits in zip(values, ranges, strict=True)),
    )
    if distribution is None:
        return
    batch = values[0].shape
    assert distribution.batch_shape == batch

    # NumPy's Poisson counts are 64-bit integers.
    draws = outcome(
        lambda: distribution.sample(40, rng=1), borderline=family is ts.Poisson and (values[0] > 9e18).any()
    )
    if draws is not None:
        assert draws.shape == (40, *batch)
        assert not np.isnan(draws).any()
        assert_array_equal(draws, family(*floats(*values)).sample(40, rng=1))

    if family is ts.Hurdle:
        prob = outcome(
            lambda: ts.prob_best(distribution, draws=50, rng=1),
            valid=bool(batch and batch[-1]),
            borderline=not all(map(within, values, [1e-6, 1e-6, 2, 1e-100], [1e12, 1e12, 1e20, 1e100])),
            excuse="comparisons support",
        )
        if prob is not None:
            assert_probabilities(prob)
        return
    if family not in (ts.Beta, ts.Gamma, ts.Normal, ts.StudentT):
        refused(lambda: ts.prob_best(distribution, draws=50, rng=1))
    x = data.draw(any_array(st.sampled_from([batch, ()])))
    if broadcasts(np.shape(x), batch):  # an empty list keeps only some of its axes
        density = outcome(lambda: distribution.logpdf(x), valid=within(x, -np.inf, np.inf))
        assert density is None or not np.isnan(density).any()


@settings(max_examples=150)
@given(pairs(between(5e-324, 2)))
@example((np.array(0.5), np.array(10.0)))
def test_posteriors_from_any_counts(pair):
    successes, trials = floats(*pair)
    valid = broadcasts(successes.shape, trials.shape)
    if valid:
        successes, trials = np.broadcast_arrays(successes, trials)
        valid = within(successes, 0, trials) and within(trials, 0, MOST)
    prior = None
    if valid and (successes < 1).all() and ((successes > 0) & (trials >= 10)).any():
        # Fractions of one success in many trials are probably rates, so they are taken only with an explicit prior.
        refused(lambda: ts.Beta.from_counts(*pair), "looks like a rate" if within(trials, 0, 1e300) else SENTENCE)
        prior = (1, 1)
    posterior = outcome(
        lambda: ts.Beta.from_counts(*pair, prior=prior), valid=valid, borderline=not within(trials, 0, 1e300)
    )
    if posterior is not None:
        assert_allclose(posterior.mean(), (successes + 1) / (trials + 2), rtol=1e-14)


@settings(max_examples=150)
@given(any_array(shaped((3,), (2, 4)), magnitudes(-7, 13) | POSITIVE))
def test_posteriors_from_any_samples(samples):
    (values,) = floats(samples)
    if not values.size:
        return refused(lambda: ts.prob_best(ts.StudentT.from_samples(samples)))
    valid = values.ndim in (1, 2) and within(values, -MOST, MOST) and np.ptp(values, axis=-1).all()
    posterior = outcome(
        lambda: ts.StudentT.from_samples(samples),
        valid=valid,
        borderline=valid and not within(np.ptp(values, axis=-1), 1e-100, 1e100),
    )
    if posterior is not None:
        assert_array_equal(posterior.df, values.shape[-1] - 1)
        assert within(posterior.loc, values.min(axis=-1), values.max(axis=-1))


@settings(max_examples=150)
@given(any_array(shaped((2, 3), (2, 1, 3)), between(1e-300, 1e300)), any_array(shaped((3,))))
def test_ratings_from_any_arrays(concentration, scores):
    alpha, values = floats(concentration, scores)
    fits = alpha.ndim > 1 and alpha.shape[-2] and values.size and alpha.shape[-1:] == values.shape
    prob = outcome(
        lambda: ts.prob_best(ts.Dirichlet(concentration, scores), draws=50, rng=1),
        valid=fits and within(alpha, 5e-324, MOST) and within(values, -MOST, MOST),
        borderline=not (within(alpha, 1e-300, 1e300) and within(values, -1e150, 1e150)),
    )
    if prob is not None:
        assert_probabilities(prob)
