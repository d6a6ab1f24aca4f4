"""Hypothesis strategies for posteriors and for hostile arrays, and the checks that judge what a call does with them.

The tests named test_robust_*.py share one rule: input within docs/limits.md is answered, invalid input is refused,
and nothing crashes or hangs.
"""

import faulthandler
import re

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose

import tossup as ts

# Posteriors


def magnitudes(low, high):
    """Numbers from 10**low to 10**high, spread over the exponent."""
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
    """One experiment of any exact family. `sizes` bounds its arms, and `least_shape` is a power of ten."""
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


# Numbers and arrays

MOST = np.finfo(float).max
EDGES = [0, 5e-324, 1e-300, 1e-100, 1e-6, 0.25, 0.5, 1, 1 - 2**-53, 2, 1e12, 1e100, 1e300, 1.7e308]
POSITIVE = st.sampled_from(EDGES) | magnitudes(-7, 13)
NUMBERS = st.one_of(POSITIVE, POSITIVE, POSITIVE.map(lambda x: -x), st.floats())
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
DTYPES = st.one_of(
    arrays.floating_dtypes(), arrays.integer_dtypes(), arrays.unsigned_integer_dtypes(), arrays.boolean_dtypes()
)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def backwards(array):
    """The same values, with negative strides."""
    return np.flip(np.flip(array).copy()) if array.ndim else array


LAYOUTS = st.sampled_from([np.asarray, backwards, lambda a: np.array(a, order="F"), unaligned, np.ndarray.tolist])


def between(low, high):
    """Both ends of a positive range, and every order of magnitude between."""
    spread = magnitudes(np.log10(low), np.log10(high)) | magnitudes(-7, 13)
    return (st.sampled_from([low, high, *EDGES]) | spread).map(lambda x: float(min(max(x, low), high)))


@st.composite
def any_array(draw, shapes=SHAPES, likely=POSITIVE):
    """An array of any dtype and layout. Most hold `likely` values, so that enough calls are valid."""
    kind = draw(st.sampled_from(["likely"] * 4 + ["cast"] * 2 + ["numbers", "bits"]))
    if kind == "bits":
        array = draw(arrays.arrays(DTYPES, shapes))
    elif kind == "cast":
        array = draw(arrays.arrays(int, shapes, elements=st.integers(1, draw(st.sampled_from([1, 9])))))
        array = array.astype(draw(DTYPES))
    else:
        array = draw(arrays.arrays(float, shapes, elements=likely if kind == "likely" else NUMBERS))
    return draw(LAYOUTS)(array)


def floats(*values):
    return [np.array(value, dtype=float) for value in values]


def shaped(*shapes):
    """Mostly the given shapes, and at times any other."""
    return st.sampled_from([*shapes] * 6 + [None]).flatmap(lambda shape: SHAPES if shape is None else st.just(shape))


def pairs(likely=POSITIVE, other=POSITIVE):
    """Two arrays that mostly have the same shape."""
    return SHAPES.flatmap(lambda shape: st.tuples(any_array(shaped(shape), likely), any_array(shaped(shape), other)))


DRAW = between(5e-324, 0.99e150) | between(5e-324, 0.99e150).map(lambda x: -x) | st.just(0.0)


# Judging a call

# Overflow, and weights too uneven to trust, are to be expected at these sizes.
ROBUSTNESS_MARKS = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


@pytest.fixture(autouse=True)
def exit_on_a_hang():
    """Applies to every test in a module that imports it."""
    faulthandler.dump_traceback_later(600, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


SENTENCE = r"\S+ \S+ \S+"  # an error must explain itself in at least three words


def slow_but(values, *, quick):
    """Parameters for a test, of which only the `quick` ones run by default."""
    return [value if value in quick else pytest.param(value, marks=pytest.mark.slow) for value in values]


def refused(call, match=SENTENCE):
    with pytest.raises((ValueError, TypeError), match=match):
        call()


def outcome(call, *, valid=True, borderline=False, excuse=SENTENCE):
    """The answer, or None for a proper refusal.

    Invalid input must be refused and valid input answered, except that `borderline` input may be refused with
    a message that matches `excuse`.
    """
    if not valid:
        return refused(call)
    try:
        return call()
    except (ValueError, TypeError) as error:
        if borderline and re.search(excuse, str(error)):
            return None
        raise


def within(values, low, high):
    """Whether all values are in the closed range, which NaN never is."""
    values = np.asarray(values, dtype=float)
    return bool(((values >= low) & (values <= high)).all())


def broadcasts(*shapes):
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        return False
    return True


def assert_probabilities(prob):
    assert within(prob, 0, 1 + 1e-12)
    assert_allclose(np.sum(prob, axis=-1), 1, rtol=0, atol=1e-12)
