"""Every reward that a living worker holds, or has delivered, counts exactly once."""

import copy
import json
import pickle
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tossup as ts
from tossup.bandit import ledger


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
    assert json.loads(worker.take_delta())["entries"] == {}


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


def test_many_workers_count_once_in_any_order():
    shared, deltas = ts.Bandit(["a", "b"]), [busy(1).take_delta() for _ in range(600)]
    for delta in np.random.default_rng(0).permutation(deltas * 2).tolist():
        shared.merge(delta)
    assert trials(shared) == 600


@pytest.mark.parametrize("error", [-30, -3e6, 3e6])
def test_no_clock_decides_what_counts(monkeypatch, error):
    shared, right_time = ts.Bandit(["a", "b"]), time.time_ns
    for workers, count, lead in [(300, 1, 0), (20, 10, error), (20, 100, 0)]:
        monkeypatch.setattr(time, "time_ns", lambda lead=lead: right_time() + int(1e9 * lead))
        for _ in range(workers):
            shared.merge(busy(count).take_delta())
    assert trials(shared) == 2500


def test_state_stays_bounded_over_thousands_of_restarts(monkeypatch):
    monkeypatch.setattr(ledger, "MOST_OPEN", 64)
    monkeypatch.setattr(ledger, "MOST_REMEMBERED", 512)
    shared, veteran, sizes = ts.Bandit(["a", "b"]), busy(0), []
    for restart in range(2000):
        worker = busy(1)
        worker.add_arm(restart)
        worker.delete_arm(restart)
        shared.merge(worker.take_delta())
        if restart % 200 == 199:
            veteran.update("a", 0)
            sync(shared, veteran)
            sizes.append(len(shared.to_json()))
    assert trials(shared) == trials(veteran) == 2010
    assert max(sizes) < 1.2 * sizes[2] < 50_000


def test_a_reader_of_a_state_that_is_restored_on_every_request_counts_it_once():
    state, reader = ts.Bandit(["a"]).to_json(), ts.Bandit(["a"])
    for request in range(1, 401):
        bandit = ts.Bandit.from_json(state)
        bandit.update("a", 1)
        state = bandit.to_json()
        if request in (3, 12, 20, 100, 400):
            reader.rebase(state)
            assert trials(reader) == request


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
