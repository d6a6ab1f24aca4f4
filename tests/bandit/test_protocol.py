"""The invariants of docs/protocol.md, on bounds so small that workers are compacted and forgotten all the time.

Each report is one trial of an arm of its own, so a bandit's evidence shows just which it holds, and how often.
"""

import copy
import json
import warnings
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import tossup as ts
from tossup.bandit import ledger, replica

from memory_store import MemoryStore, Server

pytestmark = pytest.mark.usefixtures("kills_workers")
REPORTS = range(150)
anyone = st.integers(0, 50)
reached = Counter()


def set_bounds(monkeypatch, **bounds):
    for module in (ledger, replica):
        for name, value in bounds.items():
            if hasattr(module, name):
                monkeypatch.setattr(module, name, value)


def held(bandit):
    trials = {arm: counts["trials"] for arm, counts in bandit.evidence().items() if counts["trials"]}
    assert set(trials.values()) <= {1}, "some evidence is counted twice"
    return set(trials)


def note_what_was_reached(text):
    base = json.loads(text).get("base", {})
    reached.update(name for name in ("open", "closed", "horizon", "open_horizon") if base.get(name))


class Deltas(RuleBasedStateMachine):
    """Deltas are repeated, reordered and lost; states come late; and workers are copied and killed."""

    may_refuse = True

    def __init__(self):
        super().__init__()
        self.shared, self.workers = ts.Bandit(REPORTS), [ts.Bandit(REPORTS) for _ in range(2)]
        self.reports, self.own, self.delivered = iter(REPORTS), [set(), set()], set()
        self.deltas, self.states, self.has_refused = [], [self.shared.to_json()], False

    def merge(self, delta):
        try:
            self.shared.merge(delta)
        except ValueError:
            assert self.may_refuse
            self.has_refused = True
        self.states.append(self.shared.to_json())

    def adopt(self, worker, state):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            worker.rebase(state)
        assert self.may_refuse or not caught
        self.has_refused |= bool(caught)

    @rule(number=anyone, and_send=st.booleans())
    def report(self, number, and_send):
        place, arm = number % len(self.workers), next(self.reports)
        self.workers[place].update(arm, 0)
        self.own[place].add(arm)
        if and_send:
            self.deltas.append(self.workers[place].take_delta())

    @rule(count=st.integers(1, 2))
    def workers_come_and_go(self, count):
        for _ in range(count):
            worker, arm = ts.Bandit(REPORTS), next(self.reports)
            worker.update(arm, 0)
            self.deltas.append(worker.take_delta())
            self.merge(self.deltas[-1])
            assert arm in held(self.shared)

    @precondition(lambda self: self.deltas)
    @rule(number=anyone, restart=st.booleans())
    def deliver(self, number, restart):
        self.merge(self.deltas[-1 - number % len(self.deltas)])
        if restart:
            self.shared = ts.Bandit.from_json(self.states[-1])

    @rule(number=anyone, age=st.sampled_from([0, 0, 1, 2, 7]))
    def rebase(self, number, age):
        self.adopt(self.workers[number % len(self.workers)], self.states[-1 - age % len(self.states)])

    @rule(number=anyone)
    def sync(self, number):
        worker = self.workers[number % len(self.workers)]
        self.merge(worker.take_delta())
        self.adopt(worker, self.states[-1])

    @precondition(lambda self: len(self.workers) < 4)
    @rule(number=anyone)
    def clone(self, number):
        self.workers.append(copy.copy(self.workers[number % len(self.workers)]))
        self.own.append(set(self.own[number % len(self.own)]))

    @rule(number=anyone, from_shared=st.booleans())
    def kill(self, number, from_shared):
        place = number % len(self.workers)
        self.workers[place] = ts.Bandit.from_json(self.states[-1]) if from_shared else ts.Bandit(REPORTS)
        self.own[place] = set()

    @invariant()
    def nothing_is_doubled_or_taken_back(self):
        assert held(self.shared) >= self.delivered
        self.delivered = held(self.shared)
        for worker in self.workers:
            held(worker)

    def teardown(self):
        for number in [*range(len(self.workers))] * 2:
            self.sync(number)
        note_what_was_reached(self.states[-1])
        assert self.has_refused or held(self.shared) >= set().union(*self.own)
        assert all(held(worker) == held(self.shared) for worker in self.workers)


class Stores(RuleBasedStateMachine):
    """Writes are lost, unanswered and late.

    With `may_lose`, the store also goes back, is emptied, and splits in two.
    """

    may_lose = may_refuse = True

    def __init__(self):
        super().__init__()
        self.server, self.second_master, self.backups = Server(), None, [Server()]
        self.workers, self.own, self.stopped = [self.new_worker() for _ in range(3)], [set(), set(), set()], set()
        self.reports, self.has_refused, self.has_lost = iter(REPORTS), False, False

    def new_worker(self):
        return ts.Bandits(REPORTS, store=MemoryStore(self.server))

    def stored(self):
        return held(self.new_worker()["key"])

    @rule(number=st.integers(0, 2), fault=st.sampled_from([None, None, "lost", "unanswered", "late", "no sync"]))
    def report(self, number, fault):
        self.workers[number]["key"].update(arm := next(self.reports), 0)
        self.own[number].add(arm)
        if fault != "no sync":
            self.workers[number].store.fault = fault
            self.sync(number)

    @rule(number=st.integers(0, 2))
    def sync(self, number):
        with suppress(TimeoutError):
            self.workers[number].store.sync()

    @rule(number=st.integers(0, 2))
    def late_writes_arrive(self, number):
        for updates in self.workers[number].store.late:
            self.server.write(0, updates)

    @rule(count=st.integers(1, 2), are_killed=st.booleans())
    def workers_come_and_go(self, count, are_killed):
        for _ in range(count):
            worker = self.new_worker()
            worker["key"].update(arm := next(self.reports), 0)
            worker.store.sync() if are_killed else worker.close()
            self.stopped.add(arm)
            assert arm in self.stored()

    @rule(number=st.integers(0, 2))
    def let_go_of_a_bandit_that_is_in_use(self, number):
        bandit = self.workers[number]["key"]
        del self.workers[number]["key"]
        self.sync(number)
        bandit.update(arm := next(self.reports), 0)
        self.stopped |= self.own[number] | {arm}
        self.own[number] = set()

    @precondition(lambda self: self.may_lose)
    @rule()
    def back_up(self):
        self.backups.append(copy.deepcopy(self.server))

    @precondition(lambda self: self.may_lose)
    @rule(number=anyone)
    def go_back(self, number):
        self.server.become(self.backups[number % len(self.backups)])
        self.has_lost = True

    @precondition(lambda self: self.may_lose)
    @rule(number=st.integers(0, 2))
    def change_masters(self, number):
        store = self.workers[number].store
        self.second_master = self.second_master or copy.deepcopy(self.server)
        store.server = self.second_master if store.server is self.server else self.server
        self.has_lost = True

    @invariant()
    def nothing_is_doubled(self):
        self.stored()
        for worker in self.workers:
            for bandit in worker.values():
                held(bandit)

    def teardown(self):
        for worker in self.workers * 2:
            worker.store.server, worker.store.fault = self.server, None
            worker.store.sync()
        healths, stored = [worker.store.health() for worker in self.workers], self.stored()
        note_what_was_reached(self.server.texts.get('"key"', ["{}"])[0])
        has_refused = any(health.unplaced for health in healths)
        if not self.has_lost:
            assert self.may_refuse or not has_refused
            assert has_refused or stored == self.stopped.union(*self.own)
            assert not any(health.losses for health in healths)
        for own, health in zip(self.own, healths, strict=True):
            assert own <= stored or (self.may_refuse and (health.losses or health.unplaced))


TIGHT = {"MOST_OPEN": 2, "FEWEST_OPEN": 2, "MOST_REMEMBERED": 2, "MOST_CLOSED": 1, "MOST_REMEMBERED_CLOSED": 1}
ONLY_CLOSED = {"MOST_CLOSED": 1, "MOST_REMEMBERED_CLOSED": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "traits", "bounds", "must_reach"),
    [
        (Deltas, {"may_refuse": False}, {}, []),
        (Deltas, {}, TIGHT | {"MOST_CLOSED": 8}, ["open", "open_horizon"]),
        (Stores, {"may_lose": False, "may_refuse": False}, ONLY_CLOSED, ["closed", "horizon"]),
        (Stores, {"may_refuse": False}, ONLY_CLOSED, ["closed", "horizon"]),
        (Stores, {"may_lose": False}, TIGHT, ["open", "open_horizon"]),
        (Stores, {}, TIGHT, ["open", "open_horizon"]),
    ],
    ids=["deltas", "deltas, forgetting", "store", "losing store", "store, forgetting", "losing store, forgetting"],
)
def test_the_invariants_hold(monkeypatch, machine, traits, bounds, must_reach):
    set_bounds(monkeypatch, **bounds)
    reached.clear()
    run_state_machine_as_test(
        type(machine.__name__, (machine,), traits), settings=settings(max_examples=100, stateful_step_count=40)
    )
    assert all(reached[name] > 5 for name in must_reach)


def test_an_idle_worker_is_taken_out_of_the_base_again(monkeypatch):
    set_bounds(monkeypatch, MOST_OPEN=2, FEWEST_OPEN=2)
    shared, veteran = ts.Bandit(REPORTS), ts.Bandit(REPORTS)
    for arm in range(60):
        worker = ts.Bandit(REPORTS) if arm % 10 else veteran
        worker.update(arm, 0)
        shared.merge(worker.take_delta())
    assert held(shared) == set(range(60))


def test_a_delta_from_a_forgotten_worker_is_refused_aloud(monkeypatch):
    set_bounds(monkeypatch, **TIGHT)
    shared, workers = ts.Bandit(REPORTS), [ts.Bandit(REPORTS) for _ in range(20)]
    deltas = [worker.update(arm, 0) or worker.take_delta() for arm, worker in enumerate(workers)]
    for delta in deltas[1:]:
        shared.merge(delta)
    for delta in deltas[:2]:  # one was never counted and one was, and nothing can tell them apart
        with pytest.raises(ValueError, match="up to 1 trials are left out"):
            shared.merge(delta)
    with pytest.warns(RuntimeWarning, match="left out"):
        workers[0].rebase(shared.to_json())
    workers[0].update(99, 0)
    with pytest.warns(RuntimeWarning, match="left out"):
        workers[0].rebase(shared.to_json())
    shared.merge(workers[0].take_delta())
    assert held(shared) == {*range(1, 20), 99}
