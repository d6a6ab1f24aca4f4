"""Every reward that a living worker holds, or has delivered, counts exactly once."""

import copy
import json
import pickle

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from numpy.testing import assert_allclose

import tossup as ts


def sync(shared, *workers):
    for worker in workers:
        shared.merge(worker.take_delta())
    for worker in workers:
        worker.rebase(shared.to_json())


def trials(bandit):
    return sum(arm["trials"] for arm in bandit.evidence().values())


def busy(count=1000, arms=("a", "b"), **options):
    bandit = ts.Bandit(arms, **options)
    bandit.update_counts("a", 0, count)
    return bandit


anyone = st.integers(0, 50)


class Fleet(RuleBasedStateMachine):
    """Each report is a different power of 2, so a bandit's count of trials spells out just which it holds."""

    def __init__(self):
        super().__init__()
        self.shared, self.workers = ts.Bandit(["a"]), [ts.Bandit(["a"]) for _ in range(2)]
        self.held = [0, 0]  # the reports that each worker must have
        self.delivered = self.reports = 0
        self.deltas, self.states = [], []

    def pick(self, number):
        return number % len(self.workers), self.workers[number % len(self.workers)]

    @precondition(lambda self: self.reports < 38)
    @rule(number=anyone, arm=st.sampled_from("abc"), and_send=st.booleans())
    def report(self, number, arm, and_send):
        place, worker = self.pick(number)
        if arm not in worker.evidence():
            worker.add_arm(arm)
        worker.update_counts(arm, 0, 2**self.reports)
        self.held[place] |= 2**self.reports
        self.reports += 1
        if and_send:
            self.send(number)

    @rule(number=anyone, arm=st.sampled_from("bc"))
    def retire(self, number, arm):
        if arm in (worker := self.pick(number)[1]).arms:
            worker.retire_arm(arm)

    @rule(number=anyone)
    def send(self, number):
        """The delta may come at any time, often, or never."""
        self.deltas.append(self.pick(number)[1].take_delta())

    @precondition(lambda self: self.deltas)
    @rule(number=anyone, restart=st.booleans())
    def deliver(self, number, restart):
        self.shared.merge(self.deltas[-1 - number % len(self.deltas)])
        self.states.append(self.shared.to_json())
        if restart:
            self.shared = ts.Bandit.from_json(self.states[-1])

    @precondition(lambda self: self.states)
    @rule(number=anyone, age=st.sampled_from([0, 0, 1, 2, 7]))
    def rebase(self, number, age):
        self.pick(number)[1].rebase(self.states[-1 - age % len(self.states)])

    @rule(number=anyone)
    def sync_one(self, number):
        place, worker = self.pick(number)
        sync(self.shared, worker)
        self.delivered |= self.held[place]

    @precondition(lambda self: len(self.workers) < 5)
    @rule(
        number=anyone,
        how=st.sampled_from([copy.copy, lambda w: pickle.loads(pickle.dumps(w)), lambda w: w.spawn(1)[0]]),
    )
    def clone(self, number, how):
        place, worker = self.pick(number)
        self.workers.append(how(worker))
        self.held.append(self.held[place])

    @rule(number=anyone)
    def save_and_restart(self, number):
        place, worker = self.pick(number)
        self.workers[place] = ts.Bandit.from_json(worker.to_json())

    @rule(number=anyone, from_shared=st.booleans())
    def kill(self, number, from_shared):
        place, _ = self.pick(number)
        self.workers[place] = ts.Bandit.from_json(self.shared.to_json()) if from_shared else ts.Bandit(["a"])
        self.held[place] = 0

    @invariant()
    def nothing_is_lost_or_doubled(self):
        self.delivered |= int(trials(self.shared))
        for place, worker in enumerate(self.workers):
            self.held[place] |= int(trials(worker))
        assert [trials(bandit) for bandit in (self.shared, *self.workers)] == [self.delivered, *self.held]
        assert max(self.delivered, *self.held) < 2**self.reports

    def teardown(self):
        sync(self.shared, *self.workers)
        assert trials(self.shared) == np.bitwise_or.reduce([self.delivered, *self.held])
        for worker in self.workers:
            assert worker.evidence() == self.shared.evidence()
            assert set(worker.arms) == set(self.shared.arms)


TestFleet = Fleet.TestCase
TestFleet.settings = settings(max_examples=150, stateful_step_count=60)


@pytest.mark.parametrize("half_life", [None, 50])
@pytest.mark.parametrize("features", [0, 3])
def test_workers_on_a_poor_network_learn_what_one_bandit_would(features, half_life):
    rng, now = np.random.default_rng(0), [0.0]
    kind, size = (ts.LinearBandit, [features]) if features else (ts.Bandit, [])
    single, shared, *workers = (
        kind(range(3), *size, reward="real", half_life=half_life, clock=lambda: now[0]) for _ in range(5)
    )
    deltas = []
    for _ in range(400):
        worker, arm, x = workers[rng.integers(3)], rng.integers(3), [rng.normal(size=features)] * len(size)
        now[0], reward = now[0] + rng.random(), rng.normal() + np.sum(x)
        for bandit in (worker, single):
            bandit.update(arm, *x, reward)
        deltas.append(worker.take_delta())
        if rng.random() < 0.3:
            shared.merge(deltas[-1 - rng.integers(min(len(deltas), 9))])
        if rng.random() < 0.1:
            worker.rebase(shared.to_json())
    sync(shared, *workers)
    for worker in workers:
        assert_allclose(
            [list(arm.values()) for arm in worker.evidence().values()],
            [list(arm.values()) for arm in single.evidence().values()],
        )
        assert_allclose(worker.allocation(*x), single.allocation(*x), rtol=0, atol=1e-8 if half_life is None else 1e-3)


@pytest.mark.parametrize("seed", range(100))
def test_stale_states_and_lost_deltas_cost_nothing(seed):
    rng, (shared, *workers) = np.random.default_rng(seed), (ts.Bandit(["a"]) for _ in range(3))
    states, deltas = [shared.to_json()], []
    for report in range(30):
        worker = workers[rng.random() < 0.2]
        worker.update_counts("a", 0, 2**report)
        for step in rng.integers(4, size=3):
            if step == 0:
                worker.rebase(states[-1 if rng.random() < 0.6 else rng.integers(len(states))])
            elif step == 1 or not deltas:
                deltas.append(worker.take_delta())
            else:
                shared.merge(deltas[-1 if step == 2 else rng.integers(len(deltas))])
                states.append(shared.to_json())
    sync(shared, *workers)
    assert {trials(bandit) for bandit in (shared, *workers)} == {2**30 - 1}


def test_a_delta_counts_once():
    worker, shared = busy(), ts.Bandit(["a", "b"])
    restored, delta = ts.Bandit.from_json(worker.to_json()), worker.take_delta()
    for bandit in (shared, shared, restored, worker):
        bandit.merge(delta)
        assert trials(bandit) == 1000


@pytest.mark.parametrize(
    "mishap", [lambda w: w.take_delta() and w, copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))]
)
def test_a_delta_that_is_lost_is_made_up(mishap):
    worker, shared = mishap(busy()), ts.Bandit(["a", "b"])
    sync(shared, worker)
    assert trials(shared) == trials(worker) == 1000
    assert json.loads(worker.take_delta())["arms"] == []


def test_changes_of_arms_and_min_share_reach_every_worker():
    shared, first, second = ts.Bandit(["a", "b"], min_share=0.1), busy(), busy(arms=["a", "b", "new"])
    first.retire_arm("b")
    first.rebase(shared.to_json())
    assert (first.arms, first.min_share) == (("a",), 0.1)
    second.min_share = 0.2
    sync(shared, first, second)
    for bandit in (shared, first, second):
        assert (bandit.arms, bandit.min_share, trials(bandit)) == (("a", "new"), 0.2, 2000)
    restarted = ts.Bandit(["a", "b"])
    sync(shared, restarted)
    assert restarted.arms == ("a", "new")


def test_a_deleted_arm_stays_deleted_and_may_start_again():
    shared, first, slow = ts.Bandit(["a", "b"]), busy(), busy()
    unaware = ts.Bandit(["a", "b"])
    sync(shared, first, unaware)
    unaware.update_counts("a", 9, 10)
    late = slow.take_delta()
    first.delete_arm("a")
    sync(shared, first)
    shared.merge(late)
    assert list(shared.evidence()) == ["b"]
    first.add_arm("a")
    first.update("a", 1)
    sync(shared, first, unaware)
    sync(shared, first, slow)
    assert slow.evidence()["a"] == {"trials": 1, "total": 1}


@pytest.mark.parametrize("survivor", ["nothing", "a backup"])
@pytest.mark.parametrize("newcomer_first", [False, True])
def test_workers_restore_a_shared_state_that_was_lost(survivor, newcomer_first):
    shared, first, second = ts.Bandit(["a", "b"]), busy(1), busy(2)
    sync(shared, first, second)
    backup = shared.to_json()
    first.update_counts("a", 0, 4)
    sync(shared, first, second)
    shared = ts.Bandit(["a", "b"]) if survivor == "nothing" else ts.Bandit.from_json(backup)
    newcomer = busy(8)
    if newcomer_first:
        sync(shared, newcomer)
    second.update_counts("a", 0, 16)
    for _ in range(3):
        sync(shared, first, second, newcomer)
        assert trials(first) >= 7
    assert trials(shared) == trials(first) == trials(second) == trials(newcomer) == 31


@pytest.mark.parametrize("seed", range(30))
def test_workers_that_adopt_before_they_send_survive_any_number_of_losses(seed):
    rng, workers, reports = np.random.default_rng(seed), [ts.Bandit(["a"]) for _ in range(3)], 0
    history = [ts.Bandit(["a"]).to_json()]

    def exchange(worker):
        worker.rebase(history[-1])
        shared = ts.Bandit.from_json(history[-1])
        sync(shared, worker)
        history.append(shared.to_json())

    for _ in range(5):
        for worker in workers * 2:
            exchange(worker)
        backup = len(history)
        for worker in [*workers, *rng.choice(workers, 6), None, *rng.choice(workers, 6)]:
            if worker is None:
                del history[rng.choice([1, backup]) :]
                continue
            worker.update("a", 1)
            reports += 1
            exchange(worker)
    for worker in workers * 2:
        exchange(worker)
    assert [trials(worker) for worker in workers] == [reports] * 3


def test_state_stays_bounded_over_thousands_of_restarts():
    shared, veteran, sizes = ts.Bandit(["a", "b"]), busy(0), []
    for restart in range(2000):
        worker = busy(1)
        worker.add_arm(restart)
        worker.delete_arm(restart)
        delta = worker.take_delta()
        shared.merge(delta)
        if restart == 0:
            first = delta
        if restart % 400 == 399:
            veteran.update("a", 0)
            sync(shared, veteran)
            sizes.append(len(shared.to_json()))
    shared.merge(first)
    assert trials(shared) == trials(veteran) == 2005
    assert sizes[-1] < 1.1 * sizes[0] < 60_000


def test_state_stays_bounded_when_it_is_restored_on_every_request():
    state = ts.Bandit(["a"]).to_json()
    for _ in range(500):
        bandit = ts.Bandit.from_json(state)
        bandit.update("a", 1)
        state = bandit.to_json()
    shared = ts.Bandit(["a"])
    sync(shared, bandit)
    assert trials(shared) == trials(bandit) == 500
    assert len(state) < 4000


def test_a_worker_that_never_hears_back_stays_bounded():
    shared, worker = ts.Bandit(["a"]), ts.Bandit(["a"])
    for _ in range(500):
        worker.update("a", 1)
        shared.merge(delta := worker.take_delta())
    assert trials(shared) == 500
    assert max(len(delta), len(shared.to_json())) < 1500
