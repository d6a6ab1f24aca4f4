import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tossup as ts


def test_the_open_bandit_values(data):
    log = pd.read_csv(data / "open_bandit_men.csv.gz")
    served, uniform = (log[log["policy"] == policy] for policy in ("bts", "random"))
    found = ts.evaluate_policy(served["click"], logged=served["propensity_score"], target=1 / 34)
    plain = ts.evaluate_policy(
        served["click"], logged=served["propensity_score"], target=1 / 34, method="inverse_propensity"
    )
    assert_allclose([found.value, plain.value], [0.00318942, 0.00300863], rtol=0, atol=5e-9)
    assert plain.std_error == pytest.approx(0.000774, abs=5e-7)
    assert found.ess == pytest.approx(655.71, abs=0.005)
    assert 0 < found.interval[0] < uniform["click"].mean() < found.interval[1] < 0.012
    assert found.pareto_k < 0.7


def test_each_method_is_its_formula():
    rng = np.random.default_rng(0)
    arms, rewards, predicted = rng.integers(3, size=900), rng.normal(5, 1, 900), rng.normal(5, 0.3, (900, 3))
    target, rows = rng.dirichlet([2, 2, 2], 900), np.arange(900)
    weights = 3 * target[rows, arms]
    terms = {
        "inverse_propensity": weights * rewards,
        "doubly_robust": (target * predicted).sum(axis=1) + weights * (rewards - predicted[rows, arms]),
    }
    for method, values in terms.items():
        model = predicted if method == "doubly_robust" else None
        found = ts.evaluate_policy(rewards, logged=1 / 3, chosen=arms, target=target, method=method, predicted=model)
        assert_allclose([found.value, found.std_error], [values.mean(), stats.sem(values)])
    found, value = (
        ts.evaluate_policy(rewards, logged=1 / 3, target=target[rows, arms]),
        np.average(rewards, weights=weights),
    )
    assert_allclose(
        [found.value, found.std_error], [value, np.linalg.norm(weights * (rewards - value)) / weights.sum()]
    )


@pytest.mark.filterwarnings("ignore::tossup.UnreliableEstimateWarning")
@pytest.mark.parametrize("clicks", [0, 3, 400, 1000])
def test_a_policy_s_own_log_gives_an_interval_that_holds_wilson_s(clicks):
    low, high = ts.evaluate_policy(np.arange(1000) < clicks, logged=0.5, target=0.5).interval
    wilson = stats.binomtest(clicks, 1000).proportion_ci(method="wilson")
    assert -1e-12 < wilson.low - low < 0.002
    assert -1e-12 < high - wilson.high < 0.002


def test_two_policies_are_compared_row_by_row():
    rng = np.random.default_rng(0)
    options = {"rewards": rng.normal(size=2000), "logged": 0.5, "chosen": rng.integers(2, size=2000)}
    both = ts.evaluate_policy(**options, target=[0.6, 0.4], baseline=[0.59, 0.41])
    first, second = (ts.evaluate_policy(**options, target=policy) for policy in ([0.6, 0.4], [0.59, 0.41]))
    assert both.policies == (first, second)
    assert both.value == pytest.approx(first.value - second.value)
    assert both.std_error < first.std_error / 20
    assert "difference" in str(both)
    assert ts.evaluate_policy(**options, target=[1, 0], baseline=[1, 0]).std_error == 0


@pytest.mark.parametrize("method", ["self_normalised", "inverse_propensity"])
def test_policies_that_differ_only_on_rare_arms(method):
    rng, shares, rates, hits = np.random.default_rng(0), np.array([0.98, 0.01, 0.01]), np.array([0.05, 0.005, 0.04]), 0
    for _ in range(300):
        arms = rng.choice(3, 3000, p=shares)
        options = {"chosen": arms, "target": [0.98, 0, 0.02], "baseline": [0.98, 0.02, 0], "method": method}
        low, high = ts.evaluate_policy(rng.random(3000) < rates[arms], logged=shares[arms], **options).interval
        hits += low < 0.02 * 0.035 < high
    assert hits > 0.94 * 300


def test_an_arm_that_the_log_lacks_is_named():
    with pytest.warns(ts.UnreliableEstimateWarning, match="such as arm 2"):
        ts.evaluate_policy(np.arange(999) % 3, logged=0.5, chosen=np.arange(999) % 2, target=[0.5, 0.47, 0.03])


def learning_log(seed, means, is_revenue, floor, visitors=3000):
    rng, log = np.random.default_rng(seed), []
    bandit = ts.Bandit(range(len(means)), reward="real" if is_revenue else "binary", min_share=floor, rng=seed)
    sizes = rng.lognormal(-0.5, 1, (visitors, 1)) if is_revenue else 1
    for rewards in ((rng.random((visitors, 1)) < means) * sizes).tolist():
        arm, probability = bandit.choose_with_probability()
        bandit.update(arm, rewards[arm])
        log.append((rewards[arm], probability, arm))
    return np.transpose(log)


@pytest.mark.parametrize(
    ("means", "is_revenue", "floor", "least_power"),
    [
        ([0.03, 0.05, 0.08], False, 0, 0),
        ([0.03, 0.05, 0.08], False, 0.05, 0.8),
        ([0.1, 0.4, 0.7], False, 0, 0.2),
        ([0.03, 0.05, 0.08], True, 0.05, 0.3),
    ],
)
def test_intervals_cover_on_logs_from_a_bandit_that_was_learning(means, is_revenue, floor, least_power):
    logs, uniform, best = (
        [learning_log(seed, means, is_revenue, floor) for seed in range(200)],
        np.full(3, 1 / 3),
        np.eye(3)[2],
    )
    for method in ("self_normalised", "inverse_propensity", "doubly_robust"):
        options = {"method": method, "predicted": np.full(3, np.mean(means)) if method == "doubly_robust" else None}
        with warnings.catch_warnings(action="ignore", category=ts.UnreliableEstimateWarning):
            found = [
                ts.evaluate_policy(r, logged=p, chosen=a, target=best, baseline=uniform, **options) for r, p, a in logs
            ]
        low, high = np.transpose([[v.interval for v in (*each.policies, each)] for each in found], (2, 0, 1))
        truth = np.array([best, uniform, best - uniform]) @ means
        cover, power = ((low <= truth) & (truth <= high)).mean(axis=0), (low[:, 2] > 0).mean()
        print(means, is_revenue, floor, method, cover, power)
        assert cover.min() > 0.915
        assert power >= least_power


@pytest.mark.parametrize(
    ("rewards", "logged", "target", "message"),
    [
        (np.arange(1000) % 2, np.r_[1e-4, [0.5] * 999], 0.5, "1,000 rows are worth only 1.4"),
        (np.arange(1000) % 2, 1, 0.5, "weights average 0.5"),
        (np.arange(1000) < 2, 0.5, 0.5, "only about 2 rows"),
    ],
)
def test_an_estimate_that_rests_on_a_few_rows_warns(rewards, logged, target, message):
    with pytest.warns(ts.UnreliableEstimateWarning, match=message):
        ts.evaluate_policy(rewards, logged=logged, target=target)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"logged": [0.5, 0, 0.5]}, "row 1 has the logged probability 0;"),
        ({"logged": [0.5, 0.5, 1.2]}, "row 2 has the logged probability 1.2"),
        ({"logged": [np.nan, 1, 1]}, "row 0 has the logged probability nan"),
        ({"logged": [0.5, 0.5]}, "there are 3 rewards"),
        ({"rewards": [0, np.inf, 1]}, "row 1 has the reward inf"),
        ({"rewards": []}, "two or more rows"),
        ({"target": [0, -1, 1]}, "row 1 has the target probability -1"),
        ({"target": 0}, "none of the logged choices"),
        ({"target": np.eye(3)}, "pass chosen="),
        ({"target": [0.5, 0.6], "chosen": [0, 1, 0]}, "add up to 1"),
        ({"target": [0.5, 0.5], "chosen": [0, -1, 0]}, "row 1 has the chosen arm -1"),
        ({"method": "doubly_robust"}, "go together"),
        ({"method": "ips"}, "method must be one of"),
        ({"rewards": pd.Series([0, 1, 0]), "logged": pd.Series(0.5, [2, 1, 0])}, "different indexes"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ts.evaluate_policy(**{"rewards": [0, 1, 0], "logged": 0.5, "target": 0.5} | options)
