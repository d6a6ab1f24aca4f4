"""The default bandit on traffic whose rates swing together, and in slates whose slots are not seen alike."""

import signal
import time
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tossup as ts

START = 1.8e9  # on the hour


def swing(hour, size=0.3):
    return (1 + size * np.sin(2 * np.pi * (hour // 24) / 7)) * (1 + size * np.sin(2 * np.pi * hour / 24))


class Site:
    """Workers serve 2,000 visitors an hour between them, and sync each hour. A late reward may reach any of them."""

    def __init__(self, seed, arms, workers=1, delay=0, **options):
        self.rng, self.now, self.due, self.delay = np.random.default_rng(seed), START, {}, delay
        self.is_real = options.get("reward") == "real"
        self.shared, *self.workers = (
            ts.Bandit(arms, **{"clock": lambda: self.now} | options) for _ in range(workers + 1)
        )

    def serve(self, hour, rates, shares=None):
        """Returns the arms' visitors."""
        rng, visitors, self.now = self.rng, 0, START + 3600 * hour
        for arm, count, shown in self.due.pop(hour, ()):
            self.pay(self.workers[rng.integers(len(self.workers))], arm, count, shown)
        for worker in self.workers:
            counts = rng.multinomial(2000 // len(self.workers), worker.allocation() if shares is None else shares)
            visitors = visitors + counts
            for arm, count, paid in zip(worker.arms, counts, rng.binomial(counts, rates), strict=True):
                if self.delay:
                    worker.update_counts(arm, trials=count)
                    waits = np.bincount(rng.exponential(self.delay, paid).astype(int), minlength=1)
                    self.pay(worker, arm, waits[0], self.now)
                    for wait in np.flatnonzero(waits[1:]) + 1:
                        self.due.setdefault(hour + wait, []).append((arm, waits[wait], self.now))
                elif self.is_real:
                    worker.update_batch(arm, np.r_[rng.exponential(50, paid), np.zeros(count - paid)])
                else:
                    worker.update_counts(arm, paid, count)
        if len(self.workers) > 1:
            for worker in self.workers:
                self.shared.merge(worker.take_delta())
            state = self.shared.to_json()
            for worker in self.workers:
                worker.rebase(state)
        return visitors

    def pay(self, worker, arm, count, shown):
        rewards = self.rng.exponential(50, count) if self.is_real else np.ones(count)
        worker.update_batch(arm, rewards, counted=True, when=shown)


KINDS = {
    "plain": {},
    "late": {"delay": 6},
    "decay": {"half_life": 3 * 86_400},
    "real": {"reward": "real"},
    "workers": {"workers": 2},
    "all at once": {"delay": 2, "half_life": 7 * 86_400, "reward": "real", "workers": 2},
}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "size"), [*((kind, 0.3) for kind in KINDS), ("real", 0)])
def test_equal_arms_are_seldom_told_apart(kind, size):
    """It is asked each day for a week. When rates swing, plain totals would be sure on some day in most runs."""
    runs, sure = 200 if kind in ("plain", "real") else 60, 0
    for seed in range(runs):
        site, most = Site(seed, range(2), **KINDS[kind]), 0
        for hour in range(168):
            site.serve(hour, [0.04 * swing(hour, size)] * 2)
            if hour % 24 == 23:
                most = max(most, site.workers[0].allocation().max())
        sure += most > 0.999
    print(f"{kind}: sure in {sure} of {runs} runs")
    assert sure < 0.03 * runs + (runs < 100)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_posterior_compares_arms_within_hours(kind):
    """The worse arm is given the good hours. A quarter's lift must be found, and with honest odds.

    The shares flip twice a day, and the history of them is too short for waits of many hours, as docs/bandit.md says.
    """
    lifts, covered, options = [], 0, KINDS[kind] | ({"delay": 2} if kind == "late" else {})
    for seed in range(20):
        site = Site(seed, range(2), **options)
        for hour in range(168):
            level = swing(hour)
            site.serve(hour, np.array([0.04, 0.05]) * level, [0.9, 0.1] if level > 1 else [0.1, 0.9])
        draws = site.workers[0].posterior.sample(4000, rng=1)
        low, middle, high = np.quantile(draws[:, 1] / draws[:, 0] - 1, [0.025, 0.5, 0.975])
        lifts.append(middle)
        covered += low < 0.25 < high
    print(f"{kind}: a lift of {np.mean(lifts):.3f}, covered in {covered} of 20 runs")
    assert np.mean(lifts) == pytest.approx(0.25, abs=0.05)
    assert covered >= 16


def clicks_lost_with_arriving_arms(seed, size, **options):
    rates, site, lost = np.random.default_rng(seed).normal(0.04, 0.004, 10), Site(seed, range(2), **options), 0
    for hour in range(336):
        arms = min(2 + hour // 30, 10)
        site.workers[0].add_arm(arms - 1, exist_ok=True)
        now = rates[:arms] * swing(hour, size)
        lost += site.serve(hour, now) @ (now.max() - now)
    return lost


@pytest.mark.slow
@pytest.mark.parametrize(("size", "most"), [(0, 1.1), (0.3, 0.6)])
def test_arriving_arms_lose_fewer_clicks_than_by_plain_totals(size, most):
    """A bandit whose clock stands still has only one period, and so goes by the plain totals."""
    ours, plain = (
        np.mean([clicks_lost_with_arriving_arms(seed, size, **options) for seed in range(200)])
        for options in ({}, {"clock": lambda: START})
    )
    print(ours, plain)
    assert ours < most * plain


def test_steady_traffic_goes_back_to_the_plain_counts():
    is_plain = 0
    for seed in range(30):
        site = Site(seed, range(2), prior=(1, 1))
        for hour in range(72):
            site.serve(hour, [0.04, 0.042])
        counts = site.workers[0].evidence().values()
        is_plain += site.workers[0].posterior.a.tolist() == [1 + arm["total"] for arm in counts]
    assert is_plain >= 24


def test_what_is_known_of_swings_is_saved_and_stays_small():
    tracemalloc.start()
    bandits = [ts.Bandit(range(5)) for _ in range(200)]
    for bandit in bandits:
        bandit.update(bandit.choose(), 1)
    print(tracemalloc.get_traced_memory()[0] / 200)
    assert tracemalloc.get_traced_memory()[0] < 4000 * len(bandits)
    tracemalloc.stop()
    site = Site(0, range(5), delay=6)
    for hour in range(500):
        site.serve(hour, [0.04 * swing(hour)] * 5)
    text = site.workers[0].to_json()
    print(len(text))
    assert len(text) < 4000
    assert_allclose(ts.Bandit.from_json(text, clock=lambda: site.now).allocation(), site.workers[0].allocation())


SEEN = np.array([1, 0.5, 0.25])


def serve_slates(bandit, rng, pages, rates, batch=50):
    for _ in range(pages // batch):
        slates = np.array([bandit.rank(3) for _ in range(batch)])
        for position, slot in enumerate(slates.T):
            arms, counts = np.unique(slot, return_counts=True)
            clicks = rng.binomial(counts, rates[arms] * SEEN[position])
            for arm, count, clicked in zip(arms.tolist(), counts.tolist(), clicks.tolist(), strict=True):
                bandit.update_counts(arm, clicked, count, position=position)


@pytest.mark.slow
def test_the_first_slots_clicks_do_not_lock_in_a_wrong_arm():
    rates, sure_and_wrong, right, seen = np.linspace(0.04, 0.06, 10), 0, 0, []
    for seed in range(30):
        bandit = ts.Bandit(range(10), rng=seed)
        serve_slates(bandit, np.random.default_rng(seed), 100_000, rates, batch=250)
        shares = bandit.allocation()
        sure_and_wrong += shares[:-1].max() > 0.99
        right += shares.argmax() == 9
        seen.append(bandit.visibility)
    print(sure_and_wrong, right, np.mean(seen, axis=0), np.std(seen, axis=0))
    assert_allclose(np.mean(seen, axis=0), SEEN, rtol=0.1)
    assert sure_and_wrong <= 1
    assert right >= 22


def test_arms_that_never_change_places_are_not_told_apart():
    bandit = ts.Bandit(["top", "bottom"])
    bandit.update_counts("top", 800, 10_000, position=0)
    bandit.update_counts("bottom", 400, 10_000, position=1)
    assert_allclose(bandit.allocation(), 0.5)


@pytest.mark.parametrize("reward", ["binary", "real"])
def test_slots_are_shared_and_take_late_rewards(reward):
    single, shared, shown, paid = (ts.Bandit(["a", "b"], reward=reward) for _ in range(4))
    for arm, rate in [("a", 0.04), ("b", 0.08)]:
        for position, trials in enumerate([20_000, 5000, 1000] if arm == "a" else [1000, 5000, 20_000]):
            clicks = round(trials * rate * SEEN[position])
            single.update_batch(arm, np.arange(trials) < clicks, position=position)
            shown.update_counts(arm, trials=trials, position=position)
            paid.update_batch(arm, [1] * clicks, counted=True, position=position)
    for worker in (shown, paid):
        shared.merge(worker.take_delta())
    for bandit in (single, ts.Bandit.from_json(shared.to_json())):
        assert_allclose(bandit.visibility, SEEN, rtol=0.02)
        assert_allclose(bandit.posterior.mean(), [0.04, 0.08], rtol=0.02)
        assert bandit.evidence()["a"]["trials"] == 26_000


def test_a_linear_bandit_tells_slots_from_features():
    """It puts each visitor's favourite first, so the slots' plain rates would overstate their decline."""
    rng, bandit = np.random.default_rng(0), ts.LinearBandit(range(4), 1, reward="binary", rng=0)
    slopes = np.array([-0.15, -0.05, 0.05, 0.15])
    for x in rng.uniform(-1, 1, (30_000, 1)):
        for position, arm in enumerate(bandit.rank(x, 3)):
            bandit.update(arm, x, rng.random() < (0.2 + slopes[arm] * x[0]) * SEEN[position], position=position)
    print(bandit.visibility, bandit.coefficients().mean)
    assert_allclose(bandit.visibility, SEEN, rtol=0.15)
    assert bandit.rank([0.8], 3, key=1) == [3, 2, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"position": -1}, "from 0 to 999"),
        ({"position": 1000}, "from 0 to 999"),
        ({"position": 1.0}, "whole number"),
        ({"counted": True}, "position="),
    ],
)
def test_a_bad_position_changes_nothing(options, message):
    bandit = ts.Bandit(["a"])
    bandit.update_counts("a", trials=5, position=1)
    before = bandit.to_json()
    with pytest.raises((TypeError, ValueError), match=message):
        bandit.update("a", 1, **options)
    assert bandit.to_json() == before


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there is no timer")
def test_many_draws_are_bounded_and_can_be_interrupted():
    bandit = ts.Bandit(range(2000))
    with pytest.raises(ValueError, match="at most 500,000 draws"):
        bandit.rank_with_probability(3, draws=1_000_000)
    ticks = []

    def interrupt_at_the_second_tick(*_):
        ticks.append(time.monotonic())
        if len(ticks) == 2:
            raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGALRM, interrupt_at_the_second_tick)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)  # ticks that came during one long step would count as one
    try:
        with pytest.raises(KeyboardInterrupt):
            bandit.rank_with_probability(3, draws=500_000)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def test_adding_many_arms_builds_the_kernels_tables_once(monkeypatch):
    bandit, installs = ts.Bandit([]), []
    monkeypatch.setattr(bandit, "_install", lambda *args, install=bandit._install: installs.append(install(*args)))
    for arm in range(10_000):
        bandit.add_arm(arm)
    bandit.update(9999, 1)
    assert (len(bandit.arms), len(installs)) == (10_000, 1)


def test_a_first_hour_with_no_rewards_does_not_bury_the_arm_that_ran_alone():
    shares = []
    for seed in range(10):
        site = Site(seed, ["better"])
        site.serve(0, [0])
        site.workers[0].add_arm("worse")
        for hour in range(1, 72):
            site.serve(hour, [0.05, 0.04])
        shares.append(site.workers[0].allocation()[0])
    assert min(shares) > 0.9


@pytest.mark.parametrize("hours", [range(336), range(335, -1, -1)], ids=["oldest first", "newest first"])
def test_the_past_can_be_loaded_into_a_live_bandit(hours):
    """The arms are equal. The first had the traffic while rates were low, and the second while they were high."""
    bandit = ts.Bandit(range(2), clock=lambda: START + 3600 * 336)
    bandit.update(0, 0)
    for hour in hours:
        rate, visitors = (0.03, [1800, 200]) if hour < 168 else (0.06, [200, 1800])
        for arm, trials in enumerate(visitors):
            bandit.update_counts(arm, rate * trials, trials, when=START + 3600 * hour)
    assert_allclose(bandit.posterior.mean(), 0.045, rtol=0.1)


@pytest.mark.slow
def test_arms_in_low_slots_have_honest_posteriors():
    rates, errors = np.array([0.03, 0.04, 0.05, 0.06, 0.045]), []
    for seed in range(30):
        bandit = ts.Bandit(range(5), rng=seed, clock=lambda: START)
        serve_slates(bandit, np.random.default_rng(seed), 100_000, rates, batch=250)
        errors.append((bandit.posterior.mean() - rates) / bandit.posterior.std())
    print(np.abs(errors).max(axis=1).round(1))
    assert np.mean(np.abs(errors) > 3) < 0.05


def test_a_clock_that_gives_no_number_is_named():
    with pytest.raises(TypeError, match="clock must give a number"):
        ts.Bandit(["a"], clock=time.gmtime).update("a", 1)
