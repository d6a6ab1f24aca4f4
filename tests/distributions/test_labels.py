"""Labels are data, and no default prior makes a winner."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tossup as ts
from tossup.bayesian_testing import ExponentialDataTest

CONSTRUCTORS = [
    (ts.Beta, [[2, 3], [5, 70]]),
    (ts.Normal, [[2, 3], [5, 70]]),
    (ts.Beta.from_counts, [[100, 300], [1000, 5000]]),
    (ts.Gamma.from_counts, [[100, 300], [1000, 5000]]),
    (ts.Beta(1, 1).update, [[100, 300], [1000, 5000]]),
    (ts.StudentT.from_moments, [[10, 30], [1, 2], [3, 9]]),
    (ts.Normal(0, 9).update, [[10, 30], [1, 2], [3, 9]]),
    (ts.Hurdle.from_moments, [[100, 300], [10, 20], [3, 9], [4, 5]]),
]


@pytest.mark.parametrize("kind", [dict, pd.Series])
@pytest.mark.parametrize(("make", "columns"), CONSTRUCTORS)
def test_arguments_are_aligned_by_label(make, columns, kind):
    first, *rest = (list(zip("YX", column, strict=True)) for column in columns)
    found = make(kind(dict(first)), *(kind(dict(pairs[::-1])) for pairs in rest))
    assert found == make(*columns)
    assert found.names == ts.compare(found, rng=1).names == ("Y", "X")
    with pytest.raises(ValueError, match="'Y', 'Z' do not match 'Y', 'X'"):
        make(kind(dict(first)), *(kind({"Y": 500, "Z": 500}) for _ in rest))


def test_logits_and_bounds_are_aligned_by_label():
    first, second = pd.Series({"Y": 10, "X": 20}), pd.Series({"X": 2, "Y": 1})
    assert ts.Binomial(first, logits=second) == ts.Binomial([10, 20], logits=[1, 2])
    assert ts.Truncated(ts.Poisson(first), low=second) == ts.Truncated(ts.Poisson([10, 20]), low=[1, 2])


def test_frames_are_aligned_on_both_axes():
    successes = pd.DataFrame({"new": [1, 2], "old": [3, 4]}, index=["fr", "jp"])
    found = ts.Beta.from_counts(successes, (10 * successes).iloc[::-1, ::-1])
    assert found == ts.Beta.from_counts([[1, 3], [2, 4]], [[10, 30], [20, 40]])
    assert (found.names, found[0].names, found[:, ::-1].names, found[:, 0].names) == (("new", "old"),) * 2 + (
        ("old", "new"),
        None,
    )
    assert found["old"] == found[:, 1]


def test_samples_and_categories_are_named():
    frame = pd.DataFrame({"arm": list("baba"), "x": [1.0, 2, 4, 8]})
    want = ts.StudentT.from_samples([[2, 8], [1, 4]])
    for samples in (frame.groupby("arm")["x"], {"a": [2, 8], "b": [1, 4]}, pl.DataFrame({"a": [2, 8], "b": [1, 4]})):
        assert (found := ts.StudentT.from_samples(samples)) == want
        assert found.names == ("a", "b")
    ratings = ts.Dirichlet.from_counts(pd.DataFrame([[1, 2, 3], [4, 5, 6]], index=["b", "a"]), [1, 2, 3])
    assert_array_equal(ratings.update({"a": [9, 0, 0], "b": [0, 0, 0]}).concentration, [[2, 3, 4], [14, 6, 7]])


def test_results_take_the_names():
    posterior = ts.Beta.from_counts(pd.Series({"B": 300, "A": 100}), 1000)
    assert ts.compare(posterior).summary.startswith("B is probably best")
    assert_allclose(ts.compare(posterior, ["A", "B"]).prob_best, [0, 1], rtol=0, atol=1e-9)
    assert ts.decide(posterior, ts.Regret()).action == "B"
    assert ts.decide(posterior, ts.Regret(cost={"A": 0, "B": 1})).action == "A"
    assert ts.Design(1000).judge({"B": 300, "A": 100}, 1000, day=3) == (True, "B")
    assert posterior.update({"A": 900, "B": 0}, 1000).mean()[1] == pytest.approx(0.5)
    with pytest.raises(ValueError, match="arm 'A' has 120 successes"):
        ts.Beta.from_counts({"B": 1, "A": 120}, 100)


def test_labels_last_through_updates():
    counts = pd.DataFrame({"a": [1, 500], "b": [3, 400]}, index=["x", "y"])
    posterior = ts.Beta.from_counts(counts, 1000)
    assert posterior.update(counts.iloc[::-1, ::-1], 1000) == posterior.update(counts.to_numpy(), 1000)
    assert_allclose(ts.lift(posterior, ts.Beta.from_counts(counts.iloc[::-1], 1000)).median(), 0, rtol=0, atol=1e-9)
    scores = ts.Dirichlet.from_counts(counts, {"b": 1, "a": 5}).update(counts.iloc[::-1, ::-1])
    assert scores == ts.Dirichlet.from_counts(2 * counts.to_numpy(), [5, 1])
    worth = (ts.value_of_information(posterior[0], ts.Regret(), more) for more in ({"b": 0, "a": 900}, [900, 0]))
    assert next(worth) == next(worth) > 0
    with pytest.raises(ValueError, match="the posterior's in another order"):
        ts.Beta.from_counts(pd.Series({2: 10, 1: 300}), 1000).update(pd.Series({1: 100, 2: 0}), 100)
    assert ts.compare(ts.Beta.from_counts({True: 10, False: 30}, 100), control=False).control == 1


def test_row_numbers_are_not_names():
    frame = pd.DataFrame({"k": [5, 1], "n": [10, 20]}).sort_values("k")
    assert ts.compare(ts.Beta.from_counts(frame["k"], frame["n"])).names == ("A", "B")


def test_names_that_could_be_misread_are_refused():
    posterior = ts.Beta.from_counts([1, 2, 3], 10)
    with pytest.raises(ValueError, match="control='1'"):
        ts.compare(posterior, [1, 2, 3], control=1)
    with pytest.raises(TypeError, match="a set has no order"):
        ts.compare(posterior, {"a", "b", "c"})
    with pytest.raises(TypeError, match="Build all arms in one call"):
        ts.compare({"a": posterior[0], "b": posterior[1]})


@pytest.mark.parametrize("family", [ts.Beta, ts.Gamma])
def test_the_auto_prior_keeps_an_empty_arm_near_the_others(family):
    assert ts.prob_best(family.from_counts([1000, 0], [100_000, 4], "auto"))[1] == pytest.approx(0.36, abs=0.01)
    assert ts.prob_best(family.from_counts([20, 50, 0], [4000, 4000, 1], "auto"))[2] == pytest.approx(0.25, abs=0.01)


def test_the_auto_prior_is_each_experiments_own_and_mirrored():
    successes = np.array([[10, 0], [400, 3]])
    both, mirrored = (ts.Beta.from_counts(k, [1000, 4], "auto") for k in (successes, [1000, 4] - successes))
    assert both[1] == ts.Beta.from_counts(successes[1], [1000, 4], "auto")
    assert_allclose(both.a, mirrored.b)


@pytest.mark.parametrize(
    "posterior",
    [
        ts.Beta.from_counts([1000, 0], [100_000, 3]),
        ts.Gamma.from_counts([1000, 0], [100_000, 3]),
        ts.Hurdle.from_moments([100_000, 1], [1000, 0], 30, 900),
    ],
    ids=lambda posterior: type(posterior).__name__,
)
def test_a_flat_default_prior_makes_no_winner(posterior):
    result = ts.compare(posterior, rng=1)
    assert result.prob_best[1] > 0.95
    assert result.summary.startswith("No arm is clearly best")
    assert ts.stop.ProbBest(0.95).winner(posterior) == -1


def test_a_chosen_prior_stands_and_a_design_goes_on():
    assert ts.stop.ProbBest(0.95).winner(ts.Beta.from_counts([1000, 0], [100_000, 3], (1, 1))) == 1
    assert ts.Design(1000).judge([400, 0], [10_000, 0], 8) == (False, -1)


def test_the_verdict_tells_of_wins_over_the_control():
    assert ts.compare(ts.Beta.from_counts([400, 520, 521], 10_000)).summary.endswith(
        "B and C both probably beat the control, A."
    )


def test_the_drop_ins_exponential_test_does_not_depend_on_the_unit():
    def chances(unit):
        test = ExponentialDataTest()
        test.add_variant_data_agg("A", 50, 40 * unit)
        test.add_variant_data_agg("B", 20, 22 * unit)
        return test.probabs_of_being_best()

    assert chances(1e-4) == chances(1) == chances(1e3)
