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


def closed_form(fit, gram, moments):
    precision = fit.prior_precision + gram
    return np.linalg.solve(precision, fit.prior_precision @ fit.prior_mean + moments), np.linalg.inv(precision)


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
        mean, covariance = closed_form(fit, *sums[arm])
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
    mean, covariance = closed_form(fit, gram.astype(float), moments.astype(float))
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
