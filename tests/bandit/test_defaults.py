"""What the default prior, real rewards, late rewards and clocks do to traffic, in simulation."""

import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tossup as ts


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_new_arms_start_from_what_the_others_earn(data):
    arms = pd.read_csv(data / "upworthy_exploratory.csv.gz")
    true_prior, earned = ts.Beta.fit_prior(arms["clicks"], arms["impressions"]), {}
    for name, prior in {"default": None, "uniform": (1, 1), "true": true_prior}.items():
        rng = np.random.default_rng(0)
        rates, bandit, total = true_prior.sample(1600, rng), ts.Bandit(range(100), prior, rng=1), 0
        for oldest in range(1500):
            for luck in rng.random(200):
                arm = bandit.choose()
                bandit.update(arm, luck < rates[arm])
                total += rates[arm]
            bandit.add_arm(oldest + 100)
            bandit.delete_arm(oldest)
        earned[name] = total / 300_000
    print(earned)
    assert earned["uniform"] < 0.7 * earned["true"]
    assert earned["default"] > max(0.033, 0.97 * earned["true"])


@pytest.mark.parametrize("rate", [0.001, 0.3, 0.99])
def test_a_new_arm_is_explored_but_does_not_take_over(rate):
    bandit = ts.Bandit(["a", "b", "c"])
    for arm in bandit.arms:
        bandit.update_counts(arm, round(1e6 * rate), 1e6)
    bandit.add_arm("new")
    assert bandit.posterior.mean()[-1] == pytest.approx(rate, rel=1e-3)
    assert 0.3 < bandit.allocation()[-1] < 0.7


def test_an_arm_may_have_its_own_prior():
    bandit = ts.Bandit(["a", "b"], {"b": (2, 3)})
    bandit.add_arm("c", ts.Beta(5, 6))
    assert ts.Bandit.from_json(bandit.to_json()).posterior == ts.Beta([1, 2, 5], [1, 3, 6])
    real = ts.Bandit(["a"], (0, 10), reward="real")
    real.add_arm("b", (20, 40))
    assert real.posterior.loc.tolist() == [5, 30]


@pytest.mark.parametrize("order", [5e4, 5e12, -5e4])
@pytest.mark.parametrize(("paid", "trials"), [(40, 2000), (1, 100), (0, 100), (0, 0)])
def test_one_reward_hardly_moves_another_arm(order, paid, trials):
    bandit = ts.Bandit(["a", "b"], reward="real")
    bandit.update_batch("a", [50] * paid + [0] * (trials - paid))
    bandit.update_batch("b", [50] * 800 + [0] * 19_200)
    before = bandit.posterior[0]
    bandit.update("b", order)
    assert_allclose([bandit.posterior.loc[0], bandit.posterior.scale[0]], [before.loc, before.scale], rtol=0.01)
    assert order < 0 or bandit.allocation()[1] > 0.75


def test_a_huge_order_on_the_best_arm_costs_little(data):
    customers = pd.read_csv(data / "hillstrom.csv.gz")
    spend = [values.to_numpy() for _, values in customers.groupby("treatment")["spend"]]
    gaps, regrets = np.array([spend[0].mean() - values.mean() for values in spend]), []
    for seed in range(10):
        rng, bandit, regret = np.random.default_rng(seed), ts.Bandit(range(3), reward="real", rng=seed), 0
        for batch in range(1000):
            if batch == 500:
                bandit.update(0, 50_000)
            counts = np.bincount(bandit.choose(200), minlength=3)
            for arm, count in enumerate(counts):
                bandit.update_batch(arm, rng.choice(spend[arm], count))
            regret += counts @ gaps
        regrets.append(regret)
    print(np.mean(regrets))
    assert np.mean(regrets) < 16_000


def test_an_impression_may_earn_several_rewards():
    bandit = ts.Bandit(["a", "b"], reward="real")
    for arm, rewards in [("a", [10]), ("b", [5, 5, 5])]:
        bandit.update_counts(arm, trials=1000)
        bandit.update_batch(arm, rewards * 1000, counted=True)
    assert_allclose(bandit.posterior.loc, [10, 15], rtol=1e-3)
    assert bandit.allocation()[1] > 0.999999


def test_more_successes_than_impressions_are_reported_once_the_counts_are_in():
    alone = ts.Bandit(["a"])
    alone.update_counts("a", trials=100)
    with pytest.warns(RuntimeWarning, match="500 successes in 100 trials"):
        alone.update_batch("a", [1] * 500, counted=True)

    shared, paid, shown = (ts.Bandit(["a"]) for _ in range(3))
    paid.update_batch("a", [1] * 500, counted=True)
    shown.update_counts("a", trials=100)
    for worker in (paid, shown):
        shared.merge(worker.take_delta())
    with pytest.warns(RuntimeWarning, match="500 successes in 100 trials"):
        paid.rebase(shared.to_json())
    shown.update_counts("a", trials=9000)
    shared.merge(shown.take_delta())
    paid.rebase(shared.to_json())
    assert paid.problems() == []


def week(seed, draw_delays, rates=(0.02, 0.03), dated=True, **options):
    """The share of a week's visitors that go to a new arm, beside one that is well known."""
    rng, clock, due, share = np.random.default_rng(seed), Clock(), {}, 0
    bandit = ts.Bandit(range(2), clock=clock, rng=seed, **options)
    bandit.update_counts(0, 100_000 * rates[0], 100_000)
    for hour in range(168):
        clock.now = 1.8e9 + 3600 * hour
        for arm, shown in due.pop(hour, ()):
            bandit.update(arm, 1, counted=True, when=shown if dated else None)
        counts = np.bincount(bandit.choose(500), minlength=2)
        share += counts[1] / 500 / 168
        for arm, count in enumerate(counts.tolist()):
            bandit.update_counts(arm, trials=count)
            for delay in draw_delays(rng, rng.binomial(count, rates[arm])):
                due.setdefault(hour + 1 + int(delay), []).append((arm, clock.now))
    return share


DELAYS = {
    "24 hours": lambda rng, n: rng.exponential(24, n),
    "72 hours": lambda rng, n: rng.exponential(72, n),
    "an hour": lambda rng, n: rng.exponential(1, n),
    "always 24 hours": lambda rng, n: np.full(n, 24),
    "at once, or in days": lambda rng, n: rng.exponential(72, n) * (rng.random(n) < 0.3),
}


@pytest.mark.parametrize(("delays", "least"), [*zip(DELAYS, [0.85, 0.7, 0.85, 0.7, 0.85], strict=True)])
def test_pending_trials_do_not_count_as_failures(delays, least):
    better, worse = (np.mean([week(s, DELAYS[delays], (0.02, rate)) for s in range(30)]) for rate in (0.03, 0.01))
    print(f"{delays}: a better arm gets {better:.0%}, and a worse one {worse:.0%}")
    assert better > least
    assert worse < 0.15


@pytest.mark.parametrize("hours", [24, 72])
def test_a_stated_delay_serves_where_times_are_not_known(hours):
    delays = DELAYS[f"{hours} hours"]
    assert np.mean([week(seed, delays, dated=False, delay=3600 * hours) for seed in range(12)]) > 0.85


@pytest.mark.parametrize("delay", [0.5, 7, 1000, 3e6])
def test_a_pending_trial_counts_for_the_part_of_its_wait_that_has_passed(delay):
    clock = Clock()
    bandit = ts.Bandit(["pending", "complete"], (1, 1), delay=delay, clock=clock)
    bandit.update_counts("pending", trials=1000)
    bandit.update_counts("complete", 0, 1000)
    for share in (0, 0.3, 1, 3, 30):
        clock.now = share * delay
        assert_allclose(bandit.posterior.b - 1, [1000 * (1 - np.exp(-share)), 1000], rtol=0, atol=40)


def test_clock_skew_does_not_compound():
    bandit = ts.Bandit(["a"], half_life=86_400, clock=lambda: 1.8e9)
    bandit.update_counts("a", 0, 10_000)
    state = bandit.to_json()
    for second in range(0, 86_401, 24):
        now = 1.8e9 + second - 60 * (second % 48 > 0)
        state = ts.Bandit.from_json(state, clock=lambda now=now: now).to_json()
    assert ts.Bandit.from_json(state, clock=lambda: now).evidence()["a"]["trials"] == pytest.approx(5000)


def test_time_within_a_tick_is_not_lost():
    clock = Clock()
    bandit = ts.Bandit(["a"], half_life=100, clock=clock)
    for step in range(1000):
        clock.now = step * 1e-3
        bandit.update("a", 0)
    assert bandit.evidence()["a"]["trials"] == pytest.approx(np.exp2(-np.arange(1000) * 1e-5).sum(), rel=1e-12)


def test_a_reading_from_another_clock_is_an_error_that_changes_nothing():
    other, bandit = (ts.Bandit(["a"], half_life=1e12, clock=clock) for clock in (lambda: 30, time.time))
    for each in (other, bandit):
        each.update_counts("a", 1, 10)
    calls = [
        lambda: ts.Bandit.from_json(other.to_json()),
        lambda: bandit.merge(other.take_delta()),
        lambda: bandit.rebase(other.to_json()),
        lambda: bandit.update("a", 1, counted=True, when=time.monotonic()),
        lambda: bandit.update("a", 1, counted=True, when=1000 * time.time()),
        lambda: bandit.update_counts("a", trials=1, when=np.nan),
        lambda: ts.Bandit.from_json(bandit.to_json(), clock=lambda: 30),
        lambda: other.update("a", 1, when=time.time()),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="must come from the same clock"):
            call()
    assert [each.evidence()["a"]["trials"] for each in (other, bandit)] == pytest.approx([10, 10])


def test_a_fast_clock_is_reported():
    fast, right = (ts.Bandit(["a"], half_life=600, clock=lambda lead=lead: 1.8e9 + lead) for lead in (3600, 0))
    fast.update("a", 1)
    with pytest.warns(RuntimeWarning, match="ahead of this clock"):
        right.rebase(fast.to_json())
