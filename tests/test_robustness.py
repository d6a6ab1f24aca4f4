"""No public call with any array may crash, hang, or return an unexplained NaN."""

import contextlib
import faulthandler
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tossup as ts

pytestmark = pytest.mark.kernels

EDGES = [0, 5e-324, 1e-300, 1e-100, 1e-6, 0.25, 0.5, 1, 1 - 2**-53, 2, 1e12, 1e100, 1e300, 1.7e308]
POSITIVE = st.sampled_from(EDGES) | st.floats(-7, 13).map(lambda power: 10.0**power)
NUMBERS = st.one_of(POSITIVE, POSITIVE, POSITIVE.map(lambda x: -x), st.floats())
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
DTYPES = st.one_of(
    arrays.floating_dtypes(), arrays.integer_dtypes(), arrays.unsigned_integer_dtypes(), arrays.boolean_dtypes()
)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@st.composite
def any_array(draw, shapes=SHAPES):
    array = draw(
        arrays.arrays(float, shapes, elements=POSITIVE)
        | arrays.arrays(float, shapes, elements=NUMBERS)
        | arrays.arrays(DTYPES, shapes)
    )
    return draw(st.sampled_from([np.asarray, np.flip, np.asfortranarray, unaligned, np.ndarray.tolist]))(array)


@contextlib.contextmanager
def refusal_allowed():
    faulthandler.dump_traceback_later(120, exit=True, file=2)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError, TypeError):
            yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def assert_answers_or_refuses(*calls):
    for number, call in enumerate(calls):
        with refusal_allowed():
            assert not np.isnan(call()).any(), f"call {number}"


FAMILIES = st.sampled_from([ts.Beta, ts.Gamma, ts.Normal, ts.StudentT])


@settings(max_examples=600)
@given(
    FAMILIES,
    st.lists(st.tuples(POSITIVE, POSITIVE, POSITIVE), min_size=2, max_size=4),
    NUMBERS,
    st.floats(0, 1),
    st.booleans(),
)
def test_comparisons_at_the_edges_of_the_range(family, rows, x, q, minimize):
    with refusal_allowed():
        arms = family(*np.transpose(rows)[: len(family._names)])
        assert_answers_or_refuses(
            lambda: ts.prob_best_and_loss(arms, minimize=minimize),
            lambda: ts.value_remaining(arms, q, minimize=minimize),
            lambda: len(str(ts.compare(arms, minimize=minimize))),
            lambda: ts.value_of_information(arms, ts.Regret(1, np.arange(len(rows)) * x, minimize=minimize)),
            *(
                lambda f=f, m=m: getattr(f(arms[1], arms[0]), m)(q if m == "ppf" else x)
                for f in (ts.lift, ts.difference)
                for m in ("cdf", "pdf", "ppf")
            ),
        )


OTHERS = [ts.Uniform, ts.Exponential, ts.LogNormal, ts.Bernoulli, ts.Binomial, ts.Poisson, ts.BetaBinomial, ts.Hurdle]


@settings(max_examples=400)
@given(
    FAMILIES | st.sampled_from(OTHERS),
    SHAPES.flatmap(lambda shape: st.lists(any_array(st.sampled_from([shape, ()])), min_size=5, max_size=5)),
)
def test_distributions_from_any_arrays(family, values):
    with refusal_allowed():
        distribution = family(*values[: len(family._names)])
        assert_answers_or_refuses(
            lambda: distribution.sample(40, rng=1), lambda: ts.prob_best(distribution, draws=50, rng=1)
        )
        if family is not ts.Hurdle:
            assert_answers_or_refuses(lambda: distribution.logpdf(values[-1]))


@settings(max_examples=400)
@given(any_array(), any_array(), st.sampled_from([None, 0, 40, (2, 3), (50, 4)]))
def test_everything_else_from_any_arrays(first, second, size):
    rng = ts.random.default_rng(1)
    with refusal_allowed():  # as in NumPy, NaN parameters give NaN draws
        rng.beta(first, second, size), rng.gamma(first, second, size), rng.normal(first, second, size)
    with refusal_allowed():
        rng.dirichlet(first, size), rng.standard_t(second, size)
    assert_answers_or_refuses(
        lambda: ts.Beta.from_counts(first, second).mean(),
        lambda: ts.StudentT.from_samples(first).loc,
        lambda: ts.prob_best_and_loss(first),
        lambda: ts.lift(first, second).median(),
        lambda: ts.prob_best(ts.Dirichlet(first, second), draws=50, rng=1),
        lambda: ts.Particles(first, second).smooth().std_error(),
        lambda: ts.Particles(first, second).quantile(0.3),
        *(
            lambda m=m: ts.Particles(first, second).resample_indices(7, m, rng)
            for m in ("systematic", "residual", "multinomial")
        ),
        lambda: ts.Design(5, second, max_days=3).simulate(first, 3, rng=1).conversions_lost,
    )
    for reward in ("binary", "real"):
        bandit = ts.Bandit(["a", "b"], reward=reward)
        for method, values in [("update_batch", [first]), ("update", [second]), ("update_counts", [first, second])]:
            with refusal_allowed():
                getattr(bandit, method)("a", *values)
        assert ts.Bandit.from_json(bandit.to_json()).choose_with_probability()[1] > 0
        assert bandit.allocation().sum() == pytest.approx(1)
