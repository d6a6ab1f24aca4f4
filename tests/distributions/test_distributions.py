from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tossup as ts
from tossup.bayesian_testing import BinaryDataTest
from tossup.distributions import Statistics

PAIRS = [
    (ts.Beta([0.5, 1, 198], [3, 1, 304]), stats.beta([0.5, 1, 198], [3, 1, 304])),
    (ts.Gamma([0.5, 1, 40], [2, 1, 80]), stats.gamma([0.5, 1, 40], scale=[0.5, 1, 1 / 80])),
    (ts.Normal([0, -1, 0.4], [1, 2, 0.1]), stats.norm([0, -1, 0.4], [1, 2, 0.1])),
    (ts.StudentT([1.5, 3, 90], [0, -1, 0.4], 2), stats.t([1.5, 3, 90], [0, -1, 0.4], 2)),
]


@pytest.mark.kernels
@pytest.mark.parametrize(("ours", "scipys"), PAIRS, ids=lambda d: type(d).__name__)
def test_methods_match_scipy(ours, scipys):
    x = np.array([-1, 0, 1e-5, 0.4, 0.99, 1, 7])[:, None]
    q = np.array([0, 1e-6, 0.3, 1])[:, None]
    for method in ("pdf", "logpdf", "cdf", "sf"):
        assert_allclose(getattr(ours, method)(x), getattr(scipys, method)(x), rtol=1e-10, atol=1e-14)
    for method in ("ppf", "isf", "interval"):
        assert_allclose(getattr(ours, method)(q), getattr(scipys, method)(q), rtol=1e-7, atol=1e-9)
    for method in ("mean", "var", "std", "median"):
        assert_allclose(getattr(ours, method)(), getattr(scipys, method)(), rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize(
    "successes",
    [
        (200, 3),
        np.array([200, 3], dtype=np.uint8),
        np.array([200, 3], dtype=">i8"),
        np.array([200, 3], dtype=">f8"),
        np.array([3, 0, 200], dtype=np.float16)[::-2],
        np.ma.array([200, 3]),
        [np.int32(200), Decimal(3)],
        range(200, 0, -197),
    ],
    ids=repr,
)
def test_any_array_like_is_accepted(successes):
    assert ts.Beta.from_counts(successes, [255, 255], (100, 1)) == ts.Beta([300, 103], [56, 253])


def test_inputs_are_copied_and_left_alone():
    successes, trials = np.array([1.0, 2.0]), np.array([5.0, 5.0])
    posterior, direct = ts.Beta.from_counts(successes, trials), ts.Beta(successes, trials)
    assert_array_equal([successes, trials], [[1, 2], [5, 5]])
    successes[0] = 4
    assert (posterior.a[0], direct.a[0]) == (2, 1)


def test_small_integer_types_do_not_overflow():
    outcomes = (np.arange(1000) < 403).astype(np.uint8)
    assert ts.Beta.from_samples([outcomes, outcomes[:0]]) == ts.Beta([404, 1], [598, 1])
    assert ts.Gamma.from_samples(outcomes) == ts.Gamma(404, 1000)


def test_updating_in_stages_equals_one_update():
    assert ts.Beta.from_counts([1, 2], 5, (2, 3)).update([3, 0], 4) == ts.Beta.from_counts([4, 2], 9, ts.Beta(2, 3))
    assert ts.Gamma.from_counts([1, 2], 5).update([3, 0], 4) == ts.Gamma([5, 3], 9)
    values = np.random.default_rng(0).normal(5, 2, 40)
    for cut in (2, 15, 39):
        staged = ts.StudentT.from_samples(values[cut:], prior=ts.StudentT.from_samples(values[:cut]))
        assert_allclose([staged.df, staged.loc, staged.scale], [39, values.mean(), stats.sem(values)])
    staged = ts.Normal.from_moments(10, 1, 4).update(30, 3, 4).update(0, 0, 0)
    assert_allclose([staged.loc, staged.scale], [2.5, np.sqrt(4 / 40)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ts.Beta.from_counts([3, 10], [2, 100], (5, 5)), "arm 0 has 3 successes in 2 trials"),
        (lambda: ts.Beta.from_counts([3, np.nan], 10), "arm 1 has nan successes"),
        (lambda: ts.Beta.from_counts([3, None], 10), "arm 1 has nan successes"),
        (lambda: ts.Beta.from_counts(np.ma.array([3, 4], mask=[0, 1]), 10), "arm 1 has nan successes"),
        (lambda: ts.Beta.from_counts([[1, 2], [-1, 2]], 10), "arm 0 of experiment 1 has -1 successes"),
        (lambda: ts.Beta.from_counts([1, 2], [3, 4, 5]), r"successes \(2,\) and trials \(3,\)"),
        (lambda: ts.Beta.from_counts(1, 2, prior=(0, 1)), "prior's shapes must be positive"),
        (lambda: ts.Beta(1, 1).update(2, 1), "2 successes in 1 trials"),
        (lambda: ts.Beta([1, 0], 1), "arm 1 has a = 0; Beta's a must be positive"),
        (lambda: ts.Beta.from_samples([[0, 1], [1, 2]]), "arm 1 has the value 2 at position 1"),
        (lambda: ts.Gamma.from_counts([1, 0], [1, 0]), "arm 1 has 0 events in an exposure of 0"),
        (lambda: ts.Gamma.from_counts([1, -2], 1), "arm 1 has -2 events"),
        (lambda: ts.Normal([0, np.inf], 1), "arm 1 has loc = inf"),
        (lambda: ts.StudentT.from_samples([[1, 2], [3, np.nan]]), "arm 1 has the value nan"),
        (lambda: ts.StudentT.from_samples([[1, 2], [3]]), "arm 1 has n = 1"),
        (lambda: ts.StudentT.from_samples([[1, 2], [0.1] * 3]), "arm 1 has 3 values with variance 0"),
        (lambda: ts.StudentT([2, 1]).mean(), "arm 1 has df = 1; the mean exists only above 1"),
        (lambda: ts.Beta(1, 1).ppf(2), "q must be from 0 to 1"),
        (lambda: ts.Beta(1, 1).cdf(np.nan), "x must not be NaN"),
    ],
)
def test_bad_values_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


# Calls that take a number, besides those that test_contract.py makes of every distribution.
TAKE_A_NUMBER = {
    "successes": lambda x: ts.Beta.from_counts([1, x], 3),
    "trials": lambda x: ts.Beta.from_counts(1, x),
    "a prior": lambda x: ts.Beta.from_counts(1, 3, prior=(x, 1)),
    "an update": lambda x: ts.Beta(1, 1).update(1, x),
    "a prediction": lambda x: ts.Beta(1, 1).predictive(x),
    "exposure": lambda x: ts.Gamma.from_counts(1, x),
    "samples": lambda x: ts.StudentT.from_samples([[1, 2], [3, x]]),
    "moments": lambda x: ts.Normal.from_moments(x, 0, 1),
    "buyers": lambda x: ts.Hurdle.from_moments(9, x, 2, 1),
    "categories' counts": lambda x: ts.Dirichlet.from_counts([x, 1], [0, 1]),
    "Binomial's n": lambda x: ts.Binomial(x, 0.5),
    "Multinomial's n": lambda x: ts.Multinomial(x, [0.5, 0.5]),
    "LKJCholesky's k": lambda x: ts.LKJCholesky(x),
    "sums": lambda x: Statistics.of_sums(3, 4, x),
    "sd": lambda x: ts.LiftPrior(sd=x),
    "df": lambda x: ts.LiftPrior(sd=0.1, df=x),
    "experiments": lambda x: ts.LiftPrior(sd=0.1, experiments=x),
    "arms": lambda x: ts.LiftPrior(sd=0.1, df=3).components(x),
    "control": lambda x: ts.LiftPrior(sd=0.1).pool(ts.Beta([1, 2], 3), x),
    "a variant's totals": lambda x: BinaryDataTest().add_variant_data_agg("A", x, 1),
}


@pytest.mark.parametrize("huge", [10**400, -(10**400), 10**5000], ids=["positive", "negative", "unprintable"])
@pytest.mark.parametrize("call", TAKE_A_NUMBER.values(), ids=TAKE_A_NUMBER)
def test_huge_integers_are_named_as_too_large(call, huge):
    with pytest.raises(ValueError, match="too large"):
        call(huge)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ts.Beta(["1", "2"], 1),
        lambda: ts.Beta(1j, 1),
        lambda: ts.Beta.from_counts(1, 2, prior=ts.Gamma([1, 1], 1)),
        lambda: ts.Beta.from_counts(1, 2, prior=1),
        lambda: ts.StudentT.from_samples(5),
    ],
)
def test_wrong_types_are_refused(call):
    with pytest.raises(TypeError, match="must"):
        call()


def test_a_written_student_t_prior_is_a_belief_about_the_mean():
    vague, firm = (ts.StudentT.from_moments(100, 5, 1, prior=ts.StudentT(30, 4.8, scale)) for scale in (100, 0.1))
    assert_allclose([vague.loc, vague.scale, firm.loc, firm.scale], [5, 0.1, 4.9, 0.1 / 2**0.5], rtol=0.01)
