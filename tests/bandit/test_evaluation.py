import warnings

import numpy as np
import pandas as pd
import polars as pl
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


@pytest.mark.slow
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


# Rows that share a unit

METHODS = ["self_normalised", "inverse_propensity", "doubly_robust"]
RATES = np.array([0.5, 1.0, 1.5])  # of each arm, as a multiple of the unit's own
LOGGING, TARGET, BASELINE = np.array([0.4, 0.3, 0.3]), np.array([0.1, 0.2, 0.7]), np.array([0.5, 0.3, 0.2])


def a_fifth_click(rate):
    """Rewards for units of which only a fifth ever click, with `rate` as the mean over all."""
    return lambda rng, units, unit, arms: (
        rng.random(len(unit)) < (5 * rate * (rng.random(units) < 0.2)[unit] * RATES[arms])
    )


def skewed_orders(rng, units, unit, arms):
    """Each unit has its own lognormal size of order, whose mean is 1."""
    return a_fifth_click(0.1)(rng, units, unit, arms) * rng.lognormal(-0.5, 1, units)[unit]


def normal_with_tastes(rng, units, unit, arms):
    """Each unit has its own mean, and its own taste for each arm."""
    shared = rng.normal(size=units)[unit] + rng.normal(size=(units, 3))[unit, arms]
    return 0.1 * RATES[arms] + shared + rng.normal(size=len(unit))


def independent_clicks(rng, units, unit, arms):
    return rng.random(len(unit)) < 0.1 * RATES[arms]


def uneven(units):
    return lambda rng: np.ceil(rng.lognormal(1.5, 1, units)).astype(int)


# The units' sizes; the rewards; and their mean for an arm whose multiple is 1.
TRAFFIC = {
    "five slots a page": (lambda rng: np.full(2000, 5), a_fifth_click(0.1), 0.1),
    "uneven units": (uneven(300), a_fifth_click(0.1), 0.1),
    "rare clicks": (lambda rng: np.full(300, 10), a_fifth_click(0.004), 0.004),
    "skewed orders": (uneven(500), skewed_orders, 0.1),
    "six units": (lambda rng: np.full(6, 50), normal_with_tastes, 0.1),
    "twelve uneven units": (uneven(12), normal_with_tastes, 0.1),
    "thirty units that seldom click": (lambda rng: np.full(30, 20), a_fifth_click(0.1), 0.1),
    "no correlation": (lambda rng: np.full(100, 50), independent_clicks, 0.1),
}


def shared_log(traffic, seed, method="self_normalised"):
    """The arguments of `evaluate_policy`, with the rows shuffled."""
    draw_sizes, draw_rewards, mean = TRAFFIC[traffic]
    rng = np.random.default_rng(seed)
    sizes = draw_sizes(rng)
    unit = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    arms = rng.choice(3, len(unit), p=LOGGING)
    return {
        "rewards": draw_rewards(rng, len(sizes), unit, arms),
        "logged": LOGGING[arms],
        "target": TARGET,
        "baseline": BASELINE,
        "chosen": arms,
        "unit": unit,
        "method": method,
        "predicted": mean * np.array([0.8, 1.0, 1.1]) if method == "doubly_robust" else None,
    }


def figures(found):
    return [[v.value, v.std_error, *v.interval, v.ess] for v in (*found.policies, found)]


def plain_unit_errors(log, policy):
    """The value, each unit's error as corrected for its leverage, and the effective number of units."""
    rewards, arms, unit = log["rewards"], log["chosen"], log["unit"]
    weights = policy[arms] / log["logged"]
    if log["method"] == "self_normalised":
        terms, denominators = weights * rewards, weights
    elif log["method"] == "inverse_propensity":
        terms, denominators = weights * rewards, np.ones(len(unit))
    else:
        terms = policy @ log["predicted"] + weights * (rewards - log["predicted"][arms])
        denominators = np.ones(len(unit))
    value, errors, totals = terms.sum() / denominators.sum(), [], []
    for each in set(unit):
        rows = unit == each
        leverage = denominators[rows].sum() / denominators.sum()
        errors.append((terms[rows].sum() / denominators.sum() - value * leverage) / np.sqrt(1 - leverage))
        totals.append(weights[rows].sum())
    return value, np.array(errors), sum(totals) ** 2 / np.square(totals).sum()


@pytest.mark.filterwarnings("ignore::tossup.UnreliableEstimateWarning")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("traffic", ["uneven units", "skewed orders", "twelve uneven units"])
def test_errors_by_unit_are_those_of_a_plain_implementation(traffic, method):
    log = shared_log(traffic, 0, method)
    target, baseline = plain_unit_errors(log, TARGET), plain_unit_errors(log, BASELINE)
    difference = target[0] - baseline[0], target[1] - baseline[1], min(target[2], baseline[2])
    found = ts.evaluate_policy(**log)
    for result, (value, errors, ess) in zip((*found.policies, found), (target, baseline, difference), strict=True):
        assert_allclose([result.value, result.std_error, result.ess], [value, np.linalg.norm(errors), ess])
        reach = stats.t(ess - 1).ppf(0.975) * result.std_error * (1 - 1e-9)
        assert result.interval[0] <= value - reach
        assert result.interval[1] >= value + reach
    assert found.policies[0] == ts.evaluate_policy(**log | {"baseline": None})


def coverage(traffic, method, logs, *, by_unit=True):
    """How often the intervals of the target, the baseline and their difference hold the truth."""
    truth = np.array([TARGET, BASELINE, TARGET - BASELINE]) @ RATES * TRAFFIC[traffic][2]
    hits = np.zeros(3)
    for seed in range(logs):
        log = shared_log(traffic, seed, method)
        if not by_unit:
            del log["unit"]
        _, _, low, high, _ = np.transpose(figures(ts.evaluate_policy(**log)))
        hits += (low <= truth) & (truth <= high)
    return hits / logs


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tossup.UnreliableEstimateWarning")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("traffic", TRAFFIC)
def test_intervals_by_unit_cover(traffic, method):
    cover = coverage(traffic, method, 1000)
    print(traffic, method, cover)
    assert cover.min() > 0.929  # three standard errors under 95%
    if traffic in ("five slots a page", "no correlation"):  # with plenty of units and clicks, they are not too wide
        assert cover.max() < 0.985


def test_slots_taken_as_independent_do_not_cover():
    assert coverage("five slots a page", "self_normalised", 300, by_unit=False)[0] < 0.88


def test_a_few_equal_units_give_student_s_interval_for_their_means():
    means = np.array([-2.0, -1.0, 0.0, 1.0, 2.0])
    rewards = means[:, np.newaxis] + np.linspace(-1, 1, 20)  # symmetric, so that there is no skew to allow for
    with pytest.warns(ts.UnreliableEstimateWarning, match=r"5 units are worth only 5\.0\. Log more units"):
        found = ts.evaluate_policy(rewards.ravel(), 0.5, 0.5, unit=np.repeat(range(5), 20))
    assert_allclose(found.interval, stats.ttest_1samp(means, 0).confidence_interval())


@pytest.mark.parametrize("method", METHODS)
def test_a_unit_for_each_row_changes_nothing(method):
    log = shared_log("uneven units", 0, method)
    own = np.arange(len(log["unit"]))[::-1]
    assert ts.evaluate_policy(**log | {"unit": own}) == ts.evaluate_policy(**log | {"unit": None})


@pytest.mark.parametrize("method", METHODS)
def test_copies_of_a_row_add_nothing(method):
    log = shared_log("no correlation", 0, method) | {"unit": None}
    unit = np.tile(np.arange(len(log["rewards"])), 4)
    copied = log | {name: log[name][unit] for name in ("rewards", "logged", "chosen")} | {"unit": unit}
    # The ends of the intervals differ a little, as only units allow for the skew of their errors.
    assert_allclose(figures(ts.evaluate_policy(**copied)), figures(ts.evaluate_policy(**log)), rtol=0.01)


def texts(ids):
    return [f"page {each}" for each in ids]


@pytest.mark.parametrize(
    "convert",
    [
        lambda ids: ids.tolist(),
        lambda ids: (ids - 150).astype(np.int16),
        lambda ids: ids.astype(">i4"),
        lambda ids: np.repeat(ids, 2)[::2],
        lambda ids: (ids - 150) << 55,
        lambda ids: np.uint64(2**64 - 1) - ids.astype(np.uint64),
        lambda ids: [2**80 + int(each) for each in ids],
        lambda ids: np.where(np.arange(len(ids)) % 2 & (ids == 0), -0.0, ids / 7),
        lambda ids: ids.astype("datetime64[s]"),
        lambda ids: [int(each) // 2 if each % 2 else str(each // 2) for each in ids],
        lambda ids: [divmod(int(each), 10) for each in ids],
        texts,
        lambda ids: np.array(texts(ids)),
        lambda ids: np.array(texts(ids), bytes),
        pd.Series,
        pd.Index,
        lambda ids: pd.Series(ids, dtype="Int64"),
        lambda ids: pd.Series(texts(ids)),
        lambda ids: pd.Series(pd.Categorical(texts(ids), categories=texts(range(999)))),
        pl.Series,
        lambda ids: pl.Series(ids, dtype=pl.Int128),
        lambda ids: pl.Series(texts(ids)),
        lambda ids: pl.Series(texts(ids), dtype=pl.Categorical),
    ],
)
def test_any_kind_of_id_gives_the_same_result(convert):
    log = shared_log("uneven units", 0)
    found = ts.evaluate_policy(**log | {"unit": convert(log["unit"])})
    assert found.units == 300
    assert_allclose(figures(found), figures(ts.evaluate_policy(**log)))


def test_the_order_of_the_rows_does_not_matter():
    log = shared_log("five slots a page", 0)
    order = np.argsort(log["unit"])
    found = ts.evaluate_policy(**log | {name: log[name][order] for name in ("rewards", "logged", "chosen", "unit")})
    shuffled = ts.evaluate_policy(**log)
    assert_allclose(figures(found), figures(shuffled))
    assert found.pareto_k == pytest.approx(shuffled.pareto_k)
    assert "effective units" in str(found)
    assert "from 10,000 rows in 2,000 units" in str(found)


@pytest.mark.parametrize(
    ("rewards", "target", "unit", "message"),
    [
        (np.arange(1000) % 2, 0.5, np.minimum(np.arange(1000), 500), "501 units are worth only 4.0"),
        (np.arange(1000) < 20, 0.5, np.arange(1000) // 10, "only about 2 units"),
        (np.arange(1000) % 2, 0.25, np.arange(1000) // 10, "weights average 0.5"),
        (np.arange(1000) % 2, np.arange(1000) < 500, np.arange(1000) // 500, "2 units are worth only 1.0"),
    ],
)
def test_an_estimate_that_rests_on_a_few_units_warns(rewards, target, unit, message):
    with pytest.warns(ts.UnreliableEstimateWarning, match=message):
        found = ts.evaluate_policy(rewards, 0.5, target, unit=unit)
    assert found.interval[0] < found.value < found.interval[1]


@pytest.mark.parametrize(
    "unit",
    [
        [7, None, 7],
        ["a", np.nan, "a"],
        ["a", pd.NA, "a"],
        np.array([7, np.nan, 7]),
        np.array([7, "NaT", 7], "datetime64[s]"),
        np.ma.masked_equal([7, 0, 7], 0),
        pd.Series([7, None, 7], dtype="Int64"),
        pd.Series(["a", None, "a"]),
        pd.Series(["a", None, "a"], dtype="category"),
        pl.Series([7, None, 7]),
        pl.Series(["a", None, "a"]),
    ],
)
def test_a_missing_id_is_named(unit):
    with pytest.raises(ValueError, match="row 1 has no unit"):
        ts.evaluate_policy([0, 1, 0], 0.5, 0.5, unit=unit)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"unit": [1, 2]}, ValueError, r"3 rewards, so unit must have one ID for each, not shape \(2,\)"),
        ({"unit": 1}, ValueError, "one ID for each"),
        ({"unit": np.eye(3)}, ValueError, "one ID for each"),
        ({"unit": "page"}, TypeError, "a column of IDs"),
        ({"unit": [[1], [1], [2]]}, TypeError, "must hold IDs"),
        ({"unit": ["a", "a", "a"]}, ValueError, "all 3 rows have the same unit"),
        ({"rewards": pd.Series([0, 1, 0])}, ValueError, "rewards and unit have different indexes"),
        ({"logged": pd.Series([0.5] * 3)}, ValueError, "logged and unit have different indexes"),
    ],
)
def test_bad_units_are_named(options, error, message):
    log = {"rewards": [0, 1, 0], "logged": 0.5, "target": 0.5, "unit": pd.Series([1, 1, 2], [2, 1, 0])}
    with pytest.raises(error, match=message):
        ts.evaluate_policy(**log | options)
