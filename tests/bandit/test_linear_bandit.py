import numpy as np
import pytest
from numpy.testing import assert_allclose

import tossup as ts


def mistakes(features, labels, seed):
    bandit, count = ts.LinearBandit(range(labels.max() + 1), features.shape[1], rng=seed), 0
    for i in np.random.default_rng(seed).permutation(len(labels)):
        arm = bandit.choose(features[i])
        bandit.update(arm, features[i], arm == labels[i])
        count += arm != labels[i]
    return count


def test_it_learns_the_digits_with_no_tuning():
    pixels, labels = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    pixels = pixels - pixels.mean(axis=0)
    components = pixels @ np.linalg.svd(pixels, full_matrices=False)[2][:19].T
    features = np.c_[components / np.sqrt((components**2).sum(axis=1).mean()), np.ones(len(labels))]
    average = np.mean([mistakes(features, labels, seed) for seed in range(20)])
    print(average)
    assert average <= 340


@pytest.mark.parametrize(
    ("rates", "visitors"), [(np.linspace(0.02, 0.06, 5), 15_000), (np.linspace(0.3, 0.6, 10), 4000)]
)
def test_features_that_say_nothing_cost_little(rates, visitors):
    regrets = np.zeros(2)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        linear, plain = ts.LinearBandit(range(len(rates)), 20, rng=seed), ts.Bandit(range(len(rates)), rng=seed)
        for x, won in zip(rng.normal(size=(visitors, 20)), (rng.random((visitors, 1)) < rates).tolist(), strict=True):
            first, second = linear.choose(x), plain.choose()
            linear.update(first, x, won[first])
            plain.update(second, won[second])
            regrets += rates[-1] - rates[first], rates[-1] - rates[second]
    print(regrets / 20)
    assert regrets[0] < 1.35 * regrets[1]


def serve(bandit, features, rewards):
    """The arm that each visitor gets. `rewards` has what every arm would have paid them."""
    arms = []
    for x, paid in zip(features, rewards.tolist(), strict=True):
        arms.append(bandit.choose(x))
        bandit.update(arms[-1], x, paid[arms[-1]])
    return np.array(arms)


def regret(means, arms):
    return (means.max(axis=1) - means[np.arange(len(arms)), arms]).sum()


def test_a_category_that_says_nothing_costs_little():
    rates, regrets = np.linspace(0.3, 0.6, 10), np.zeros(2)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        levels, won = np.eye(20)[rng.integers(20, size=4000)], rng.random((4000, 1)) < rates
        regrets[0] += (rates[-1] - rates[serve(ts.LinearBandit(range(10), 20, rng=seed), levels, won)]).sum()
        plain = ts.Bandit(range(10), rng=seed)
        for paid in won.tolist():
            arm = plain.choose()
            plain.update(arm, paid[arm])
            regrets[1] += rates[-1] - rates[arm]
    assert regrets[0] < 1.35 * regrets[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("share", "useless", "levels", "coding"),
    [
        pytest.param(0.2, 0, 0, (0, 1), id="alone"),
        pytest.param(0.2, 5, 0, (0, 1), id="5 useless features"),
        pytest.param(0.2, 20, 0, (0, 1), id="20 useless features"),
        pytest.param(0.03, 5, 0, (0, 1), id="rare"),
        pytest.param(0.03, 5, 0, (7.3, -0.1), id="rare, and not coded as 0 and 1"),
        pytest.param(0.2, 0, 4, (0, 1), id="a new level of a category"),
    ],
)
def test_a_segment_that_arrives_late_gets_its_own_best_arm(share, useless, levels, coding):
    """Arm 1 has been dropped by the time that the visitors for whom it is best start to come."""
    visitors, right = np.arange(30_000), []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        in_segment = (visitors >= 15_000) & (rng.random(len(visitors)) < share)
        columns = [np.where(in_segment, coding[1], coding[0]), rng.normal(size=(len(visitors), useless))]
        if levels:
            columns.append(np.eye(levels)[rng.integers(levels, size=len(visitors))] * ~in_segment[:, np.newaxis])
        features = np.column_stack(columns)
        rates = np.where(in_segment[:, np.newaxis], [0.2, 0.4], [0.2, 0.1])
        bandit = ts.LinearBandit(range(2), features.shape[1], rng=seed)
        arms = serve(bandit, features, rng.random((len(visitors), 1)) < rates)
        right.append(arms[in_segment & (visitors >= 25_000)].mean())
    assert np.mean(right) > 0.95


def test_a_feature_is_explored_as_soon_as_it_first_varies():
    bandit = ts.LinearBandit(["good", "poor"], 1, rng=0)
    bandit.update_batch("good", np.zeros((10_000, 1)), np.arange(10_000) % 5 == 0)
    bandit.update_batch("poor", np.zeros((1000, 1)), np.arange(1000) % 10 == 0)
    assert bandit.choose_with_probability([1])[0] == "good"
    bandit.update("good", [1], 0)
    assert bandit.choose_with_probability([1])[1] < 0.9


def crossing_rates(features):
    return np.c_[0.1 + 0.3 * features[:, 0], 0.4 - 0.3 * features[:, 0]]


@pytest.mark.parametrize("when", [30, 1000])
def test_one_outlying_row_loses_few_clicks(when):
    lost = []
    for seed in range(20):
        rng, bandit = np.random.default_rng(seed), ts.LinearBandit(range(2), 3, rng=seed)
        features = rng.random((10_000, 3))
        won = rng.random((10_000, 1)) < crossing_rates(features)
        before = serve(bandit, features[:when], won[:when])
        bandit.update(seed % 2, [999, 0.5, 0.5], seed // 2 % 2)
        lost.append(regret(crossing_rates(features), np.r_[before, serve(bandit, features[when:], won[when:])]))
    assert np.mean(lost) < 50


@pytest.mark.parametrize("outlier", [999, -1e30])
@pytest.mark.parametrize("way", ["batch", "one by one", "counted first", "first in a delta", "first of its arm"])
def test_an_outlier_hardly_moves_the_fit_however_it_arrives(way, outlier):
    """The worker never chooses, so it has no fit to judge the row by."""
    rng, worker, shared = np.random.default_rng(0), ts.LinearBandit(["a", "b"], 1), ts.LinearBandit([], 1)
    x = rng.random((4000, 1))
    y = rng.random(4000) < 0.1 + 0.8 * x[:, 0]
    slope, intercept = np.polyfit(x[:, 0], y, 1)
    worker.update_batch("b", x[:1000], y[:1000])
    place = 0 if way == "first of its arm" else 2000
    x, y = np.insert(x, place, outlier, axis=0), np.insert(y, place, True)
    if way == "batch":
        worker.update_batch("a", x, y)
    else:
        for i in range(len(x)):
            if way == "first in a delta" and i == place:
                shared.merge(worker.take_delta())
            if way == "counted first":
                worker.update_counts("a", x[i])
            worker.update("a", x[i], y[i], counted=way == "counted first")
    shared.merge(worker.take_delta())
    assert_allclose(shared.coefficients().mean[0], [intercept, slope], rtol=0, atol=0.03)


def test_rewards_far_from_zero_are_not_biased_by_an_outlier():
    rng, bandit = np.random.default_rng(0), ts.LinearBandit(["a"], 1)
    x, y = rng.random((200, 1)), rng.normal(1000, 1, 200)
    x[100] = 1e6
    bandit.update_batch("a", x, y)
    assert bandit.posterior([0.5]).loc[0] == pytest.approx(y.mean(), abs=0.05)


@pytest.mark.kernels
def test_normal_features_and_rare_indicators_keep_their_whole_weight():
    rng, bandit = np.random.default_rng(0), ts.LinearBandit(range(2), 6)
    u = np.c_[np.ones(20_000), rng.normal(size=(20_000, 3)), rng.random((20_000, 3)) < [0.0005, 0.01, 0.999]]
    u[0, 4] = 1  # so that one indicator's origin is its rare value
    y = u @ rng.normal(size=7) + rng.normal(size=len(u))
    for arm in range(2):
        bandit.update_batch(arm, u[arm::2, 1:], y[arm::2])
    fit = bandit.coefficients()
    for arm in range(2):
        mean, _ = closed_form(fit, arm, u[arm::2].T @ u[arm::2], u[arm::2].T @ y[arm::2])
        assert_allclose(fit.mean[arm], mean, rtol=1e-6)


def test_the_long_tail_of_a_real_slope_is_not_taken_for_noise():
    rng, bandit = np.random.default_rng(0), ts.LinearBandit(["a"], 1)
    x = rng.lognormal(0, 1.5, (10_000, 1))
    for row, reward in zip(x, x[:, 0] + rng.normal(size=len(x)), strict=True):
        bandit.update("a", row, reward)
    fit = bandit.coefficients()
    assert_allclose([*fit.mean[0], fit.noise[0]], [0, 1, 1], rtol=0, atol=0.05)


def test_a_long_tailed_feature_still_predicts_clicks():
    rng, bandit = np.random.default_rng(0), ts.LinearBandit(["a"], 1)
    x = rng.lognormal(0, 1, (50_000, 1))
    bandit.update_batch("a", x, rng.random(len(x)) < 0.05 + 0.01 * x[:, 0])
    assert_allclose(bandit.coefficients().mean[0], [0.05, 0.01], rtol=0.15)


def trained(features=4, rows=200, scale=1, origin=0, unit=1, **options):
    rng, bandit = np.random.default_rng(0), ts.LinearBandit(["a", "b", "c"], features, **options)
    for arm in bandit.arms:
        x = rng.normal(size=(rows, features))
        bandit.update_batch(arm, origin + scale * x, unit * (x @ rng.normal(0, 0.1, features) + rng.normal(size=rows)))
    return bandit


def test_the_units_of_features_and_rewards_do_not_matter():
    x, scale, origin = np.array([0.3, -1, 0, 2]), np.array([1e-9, 1, 1e12, -40]), np.array([0, 1.8e9, 0, 7])
    other = trained(scale=scale, origin=origin, unit=1e7)
    merged = ts.LinearBandit([], 4)
    merged.merge(other.take_delta())
    for bandit in (other, merged):
        assert_allclose(bandit.allocation(origin + scale * x), trained().allocation(x), rtol=0, atol=1e-5)


def closed_form(fit, arm, gram, moments):
    precision = fit.prior_precision[arm] + gram
    return np.linalg.solve(precision, fit.prior_precision[arm] @ fit.prior_mean + moments), np.linalg.inv(precision)


@pytest.mark.kernels
@pytest.mark.parametrize("features", [1, 14, 15, 16, 33, 128])
def test_the_posterior_is_the_closed_form(features):
    rng, bandit, sums = np.random.default_rng(0), ts.LinearBandit(range(2), features, rng=0), []
    for arm in range(2):
        u = np.c_[np.ones(400), rng.normal(3, 2, (400, features))]
        y = u @ rng.normal(size=features + 1) + rng.normal(size=400)
        for row, reward in zip(u, y, strict=True):
            bandit.choose(row[1:])
            bandit.update(arm, row[1:], reward)
        sums.append((u.T @ u, u.T @ y))
    fit, posterior = bandit.coefficients(), bandit.posterior(u[0, 1:])
    for arm in range(2):
        mean, covariance = closed_form(fit, arm, *sums[arm])
        assert_allclose(fit.mean[arm], mean, rtol=1e-6, atol=1e-7)
        assert_allclose(fit.covariance[arm] / fit.noise[arm] ** 2, covariance, rtol=1e-6, atol=1e-10)
        assert_allclose(
            posterior[arm].parameters, [u[0] @ mean, fit.noise[arm] * np.sqrt(u[0] @ covariance @ u[0])], rtol=1e-6
        )


def test_ten_million_updates_on_nearly_collinear_features():
    rng, bandit = np.random.default_rng(0), ts.LinearBandit(["a", "b"], 4, rng=0)
    gram, moments, update = np.zeros((5, 5), np.longdouble), np.zeros(5, np.longdouble), bandit.update
    for _ in range(200):
        x = 5 + rng.normal(size=(50_000, 1)) + 1e-4 * rng.normal(size=(50_000, 4))
        y = x @ [1, 2, -1, 0] + rng.normal(size=len(x))
        bandit.choose(x[0])
        for row, reward in zip(x, y.tolist(), strict=True):
            update("a", row, reward)
        u = np.c_[np.ones(len(x)), x]
        gram, moments = gram + u.T @ u, moments + u.T @ y
    fit = bandit.coefficients()
    mean, covariance = closed_form(fit, 0, gram.astype(float), moments.astype(float))
    assert fit.noise[0] == pytest.approx(1, abs=0.002)
    for row in [*u[:5], np.array([1, 4, 5, 6, 7])]:
        found, deviation = bandit.posterior(row[1:])[0], np.sqrt(row @ covariance @ row)
        assert_allclose([found.loc, found.scale], [row @ mean, deviation], rtol=0, atol=0.01 * deviation)


@pytest.mark.kernels
def test_a_probability_is_that_of_the_choice_while_the_bandit_learns():
    """Between fits, the posteriors follow by rank-one updates. They stay near a fresh fit's."""
    bandit, rng = trained(rng=1), np.random.default_rng(1)
    for x in rng.normal(size=(300, 4)):
        arm, probability = bandit.choose_with_probability(x)
        assert probability == bandit.allocation(x)["abc".index(arm)]
        if rng.random() < 0.1:
            fresh = ts.LinearBandit.from_json(bandit.to_json())
            assert probability == pytest.approx(fresh.allocation(x)["abc".index(arm)], abs=0.05)
        bandit.update(arm, x, rng.normal())


LARGE = 128  # with this many features, a fit of three arms is spread over about a dozen requests


def exact_shares(bandit, x):
    return ts.LinearBandit.from_json(bandit.to_json()).allocation(x)


def share_of_a(bandit, x):
    """By the posteriors that choices use, which `allocation` alone would bring up to date first."""
    arm, probability = bandit.choose_with_probability(x)
    shares = bandit.allocation(x)
    assert probability == shares[bandit.arms.index(arm)]
    return shares[bandit.arms.index("a")]


@pytest.mark.kernels
def test_a_large_model_keeps_its_fit_through_a_sync_and_then_catches_up():
    rng, bandit, other = np.random.default_rng(1), trained(LARGE, rng=0), ts.LinearBandit(["a", "b", "c"], LARGE)
    x = rng.normal(0, 0.2, LARGE)
    before = share_of_a(bandit, x)
    assert before == pytest.approx(exact_shares(bandit, x)[0])  # a first batch is fitted at once
    other.update_batch("a", rng.normal(size=(40, LARGE)), rng.normal(1, 1, 40))
    bandit.merge(other.take_delta())
    shares = [share_of_a(bandit, x) for _ in range(30)]
    assert shares[0] == shares[5] == before
    assert shares[-1] == pytest.approx(exact_shares(bandit, x)[0])
    assert abs(shares[-1] - before) > 0.05


@pytest.mark.kernels
def test_a_large_model_misses_no_update_while_it_is_refitted():
    rng, bandit = np.random.default_rng(1), trained(LARGE, rows=1000, rng=0)
    x = rng.normal(0, 0.2, LARGE)
    bandit.choose(x)
    bandit.merge(ts.LinearBandit(["a", "b", "c"], LARGE).take_delta())  # which calls for a fit
    start = share_of_a(bandit, x)
    twin = ts.LinearBandit.from_json(bandit.to_json())
    for _ in range(20):
        for each in (bandit, twin):
            each.update("a", x, 2)
        assert share_of_a(bandit, x) == pytest.approx(twin.allocation(x)[0], abs=0.01)
    assert share_of_a(bandit, x) > start + 0.1


def test_a_large_model_is_not_starved_of_fits_by_frequent_syncs():
    rng, bandit, other = np.random.default_rng(1), trained(LARGE, rng=0), ts.LinearBandit(["a", "b", "c"], LARGE)
    x = rng.normal(0, 0.2, LARGE)
    bandit.choose(x)
    other.update_batch("a", rng.normal(size=(40, LARGE)), rng.normal(1, 1, 40))
    delta = other.take_delta()
    for _ in range(40):
        bandit.merge(delta)
        share = share_of_a(bandit, x)
    assert share == pytest.approx(exact_shares(bandit, x)[0])


def test_a_large_model_does_not_give_one_arm_the_fit_of_another():
    bandit, x = trained(LARGE, rng=0), np.full(LARGE, 0.1)
    bandit.choose(x)
    bandit.retire_arm("b")
    bandit.choose(x)
    changed = ts.LinearBandit.from_json(bandit.to_json())
    changed.retire_arm("c")
    changed.add_arm("b")
    bandit.merge(changed.take_delta())
    assert bandit.arms == ("a", "b")
    assert share_of_a(bandit, x) == pytest.approx(exact_shares(bandit, x)[0])


def test_every_way_of_recording_agrees():
    x, y = np.random.default_rng(0).normal(size=(50, 3)), np.arange(50) % 4
    one, batch, late = (ts.LinearBandit(["a"], 3) for _ in range(3))
    batch.update_batch("a", np.asfortranarray(x), y)
    for row, reward in zip(x, y, strict=True):
        one.update("a", row.tolist(), reward)
        late.update_counts("a", row)
    late.update_batch("a", x[y > 0], y[y > 0], counted=True)
    for other in (batch, late, ts.LinearBandit.from_json(one.to_json())):
        assert_allclose(other.posterior(x[0]).parameters, one.posterior(x[0]).parameters)


def test_many_visitors_at_once():
    bandit, x = trained(), np.random.default_rng(1).normal(size=(20, 4))
    arms, chances = bandit.choose_with_probability(x, among=["a", "c"], key=range(20))
    assert arms == [bandit.choose(row, among=["c", "a"], key=i) for i, row in enumerate(x)]
    assert_allclose(chances, bandit.allocation(x, among=["a", "c"])[range(20), list(map("abc".index, arms))])


def test_with_decay_it_follows_a_reversal():
    now, rng = [0.0], np.random.default_rng(0)
    bandit, right = ts.LinearBandit([-1, 1], 1, half_life=200, clock=lambda: now[0], rng=0), []
    for now[0], x in enumerate(rng.normal(size=(6000, 1))):
        arm, slope = bandit.choose(x), 1 if now[0] < 4000 else -1
        bandit.update(arm, x, slope * arm * x[0] + rng.normal())
        right.append(slope * arm * x[0] > 0)
    assert np.mean(right[-1000:]) > 0.9


def test_a_new_arm_is_explored_and_pending_trials_are_not_failures():
    bandit = ts.LinearBandit(["old"], 2, reward="binary", delay=1e5, rng=0)
    x = np.random.default_rng(0).normal(size=(20_000, 2))
    bandit.update_batch("old", x, np.arange(20_000) % 50 == 0)
    bandit.add_arm("new")
    for row in x[:2000]:
        bandit.update_counts("new", row)
    assert bandit.posterior(x[0]).loc[1] == pytest.approx(0.02, abs=0.002)
    assert 0.3 < bandit.allocation(x[0])[1] < 0.7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.update("a", [1, np.nan, 0, 0], 1), "feature 1 is nan"),
        (lambda b: b.update("a", [1, 2, 3], 1), r"4 features, not of shape \(3,\)"),
        (lambda b: b.update("a", [1, 2, 3, 4], np.nan), "reward nan"),
        (lambda b: b.update("a", list("1234"), 1), "x must"),
        (lambda b: b.update("z", [1, 2, 3, 4], 1), "no arm 'z'"),
        (lambda b: b.update_batch("a", [[1, 2, 3, 4], [1, 2, np.inf, 4]], [1, 1]), "feature 2 is inf"),
        (lambda b: b.update_batch("a", [[1, 2, 3, 4]], [1, 1]), "2 rewards need x of shape"),
        (lambda b: b.update_counts("a", [1] * 5), "4 features"),
        (lambda b: b.choose([1, 2, 3, None]), "feature 3 is nan"),
        (lambda b: b.choose(np.ones((2, 4)), key="user"), "a key for each"),
        (lambda b: b.merge(trained(5).take_delta()), "features=5"),
        (lambda b: ts.LinearBandit(["a"], 129), "from 1 to 128"),
        (lambda b: ts.LinearBandit(range(1000), 128), "at most 305 arms"),
    ],
)
def test_a_bad_call_changes_nothing(call, message):
    bandit = trained()
    before = bandit.to_json()
    with pytest.raises((ValueError, TypeError), match=message):
        call(bandit)
    assert bandit.to_json() == before
