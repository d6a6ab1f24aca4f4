"""Sufficient statistics, priors, and the one route from them to a posterior."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import tossup as ts
from tossup.bayesian_testing import NormalDataTest
from tossup.distributions import Prior, Statistics

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("size", [1, 15, 17, 1024, 1025, 70_001])
@pytest.mark.parametrize("origin", [0, 1e9])
def test_reducing_matches_numpy(size, origin):
    values = (np.random.default_rng(size).normal(size=size) + origin) - origin
    found = Statistics.of_values(values + origin)
    assert_allclose(found, [size, size, origin + values.mean(), size * values.var()], rtol=1e-8 if origin else 1e-12)
    spend = np.column_stack([np.zeros(size), values + origin]).ravel()
    assert_allclose(Statistics.of_values(spend, zeros_are_events=False), found._replace(trials=2 * size), rtol=1e-8)


def test_constant_values_have_no_variance():
    assert Statistics.of_values([0.1] * 5000) == (5000, 5000, 0.1, 0)
    assert Statistics.of_values([]) == (0, 0, 0, 0)


@given(st.lists(st.lists(st.integers(-1000, 1000), max_size=5), min_size=2, max_size=4))
def test_adding_statistics_is_joining_their_data(parts):
    first, *rest = map(Statistics.of_values, parts)
    assert_allclose(sum(rest, first), Statistics.of_values(np.concatenate(parts)), rtol=1e-12, atol=1e-12)


def test_arrays_of_statistics_add_by_arm():
    both = Statistics.of_moments(np.array([2, 0]), [1, 9], 2) + Statistics.of_values([4])
    assert_allclose(both, [[3, 1], [3, 1], [2, 4], [8, 0]], rtol=1e-15)


def test_the_normal_inverse_gamma_update_matches_a_grid():
    values, (df, loc, weight, squares) = np.array([1.0, 2, 6, 4]), (5, -1, 2, 7)
    mean, log_variance = np.ogrid[-40:40:2001j, -4:12:801j]
    variance = np.exp(log_variance)
    joint = variance * stats.invgamma(df / 2, scale=squares / 2).pdf(variance)
    joint = joint * stats.norm.pdf(mean, loc, np.sqrt(variance / weight))
    joint *= np.prod([stats.norm.pdf(value, mean, np.sqrt(variance)) for value in values], axis=0)
    prior = Prior(ts.StudentT.family, (df, loc, weight, squares))
    posterior = ts.StudentT.from_statistics(Statistics.of_values(values), prior)
    assert_allclose(posterior.pdf(mean.ravel()), joint.sum(axis=1) / joint.sum() / 0.04, rtol=0, atol=1e-9)


def test_tables_the_bandit_and_the_drop_in_take_the_same_route():
    values = np.random.default_rng(0).normal(5, 2, 40)
    want = ts.StudentT.from_samples(values)
    table = ts.analyze(pd.DataFrame({"arm": "a", "x": values}), "arm", ts.Mean("x")).table
    assert_allclose(table.loc[0, ["mean_low", "mean_high"]].astype(float), want.interval(), rtol=1e-8)

    bandit, drop_in = ts.Bandit(["a"], prior=(1, 9), reward="real"), NormalDataTest()
    bandit.update_batch("a", values)
    drop_in.add_variant_data("a", values, m_prior=5, a_prior_ig=1, b_prior_ig=16, w_prior=2)
    again = ts.StudentT.from_statistics(Statistics.of_values(values), bandit.posterior.prior)
    assert_allclose(bandit.posterior[0].parameters, again.parameters, rtol=1e-14)
    assert_allclose(drop_in.credible_intervals()["a"], again.interval(), rtol=0, atol=1e-7)


def test_a_prior_must_be_of_the_posteriors_family():
    with pytest.raises(TypeError, match=r"a Prior of Gamma's family.*not Beta\(1, 1\)"):
        ts.Gamma.from_statistics(Statistics.of_counts(1, 2), ts.Beta.from_counts(1, 2).prior)


@pytest.mark.parametrize("family", [ts.Beta, ts.Gamma, ts.Normal, ts.StudentT])
@pytest.mark.parametrize("zeros_are_events", [False, True])
def test_shards_give_the_posterior_of_all_their_values(family, zeros_are_events):
    shards = [[0, 1, 0, 0], [], [1], [1, 0, 1]] if family is ts.Beta else [[0, 3, 0, 5], [], [2], [1, 0, 7]]
    want = family.from_samples(np.concatenate(shards))
    data = sum(Statistics.of_values(shard, zeros_are_events=zeros_are_events) for shard in shards)
    assert_allclose(family.from_statistics(data, want.prior).parameters, want.parameters, rtol=1e-14)


def test_groups_too_small_for_a_mean_or_a_variance_still_add():
    pair = Statistics.of_values([1, 2])
    assert_allclose(Statistics.of_moments([0, 1], [np.nan, 6], np.nan) + pair, [[2, 3], [2, 3], [1.5, 3], [0.5, 14]])
    assert Statistics.of_sums(0, 0, 0) + pair == pair


def test_an_arm_keeps_its_own_prior():
    arm = ts.Beta.from_counts([1, 2], 9, prior=ts.Beta([1, 2], 3))[1]
    assert ts.Beta.from_counts(2, 9, arm.prior) == arm
    with pytest.raises(ValueError, match="values, or a prior, that a Beta cannot have"):
        ts.Beta.from_statistics(Statistics.of_values([0, 7]), arm.prior)


@pytest.mark.parametrize("prior", [None, ts.StudentT(30, 4, 2)], ids=["flat", "written"])
def test_equal_student_ts_update_alike(prior):
    posterior = ts.StudentT.from_moments([10, 20], [5, 6], 4, prior)
    twins = [ts.StudentT(*posterior.parameters), pickle.loads(pickle.dumps(posterior)), posterior[:]]
    assert all(twin == posterior and twin.update(7, 9, 1) == posterior.update(7, 9, 1) for twin in twins)
    assert posterior != ts.StudentT(posterior.df, posterior.loc, posterior.scale)
    assert "n=[" in repr(posterior)
    assert posterior.update(0, 0, 0) == posterior


def test_a_priors_name_changes_nothing_but_the_report():
    data, flat = Statistics.of_moments(10, 5, 4), ts.StudentT.flat_prior
    renamed = ts.StudentT.from_statistics(data, Prior(flat.family, flat.parameters, "nobody has bought"))
    assert renamed.update(7, 9, 1) == ts.StudentT.from_statistics(data, flat).update(7, 9, 1)
    assert renamed.update(7, 9, 1).describe_prior() == "nobody has bought"


def test_revenue_with_no_unit_is_not_equal_to_revenue_with_one():
    unitless, priced = ts.Hurdle.from_samples([0, 0]), ts.Hurdle.from_samples([0, 0], typical_order=1)
    assert np.array_equal(unitless.parameters, priced.parameters)
    assert unitless != priced == ts.Hurdle(*priced.parameters)
