"""`Bandits`, alone and on a store in memory."""

import copy
import threading

import pytest

import tossup as ts
from tossup.bandit import syncing

from memory_store import MemoryStore, Server
from store_servers import sync, trials

pytestmark = pytest.mark.usefixtures("kills_workers")


def test_bandits_are_made_on_first_use():
    bandits = ts.Bandits(lambda key: [f"{key} a", f"{key} b"], reward="real", rng=1)
    bandits[1].update("1 a", 2.5)
    assert (bandits.get(2), list(bandits), bandits[2].arms) == (None, [1], ("2 a", "2 b"))
    assert copy.deepcopy(bandits)[1].evidence() == bandits[1].evidence()
    assert isinstance(ts.Bandits(["a"], features=3)["key"], ts.LinearBandit)
    with pytest.raises(TypeError, match="string or an integer"):
        bandits[1, 2]
    with pytest.raises(ValueError, match="reward must be"):
        ts.Bandits(["a"], reward="cash")


def test_separate_collections_assign_users_independently():
    first, second = ts.Bandits(["a", "b"]), ts.Bandits(["a", "b"])
    same = [
        sum(one["k"].choose(key=k) == first["k"].choose(key=k) for k in range(4000))
        for one in (second, copy.copy(first))
    ]
    assert same == [pytest.approx(2000, abs=150), 4000]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ts.bandit.SQLStore("bandits.db", "test"), "must be a database's URL"),
        (lambda: ts.bandit.SQLStore("sqlite://", "test"), "in memory"),
        (lambda: ts.bandit.SQLStore("mysql:///bandits", "test"), "not mysql"),
        (lambda: ts.Bandits(["a"], max_keys=5), "needs a store"),
        (
            lambda: ts.Bandits(["a"], store=ts.bandit.SQLStore("sqlite:///unused.db", "test"))["k" * 3000],
            "at most 2,000",
        ),
    ],
)
def test_a_bad_setting_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_evidence_that_may_have_gone_with_a_backup_is_reported():
    server = Server()

    def come_and_go(workers):
        for _ in range(workers):
            with ts.Bandits(["a"], store=MemoryStore(server)) as bandits:
                bandits["key"].update("a", 1)

    come_and_go(1)
    backup = copy.deepcopy(server)
    come_and_go(5)
    living = ts.Bandits(["a"], store=MemoryStore(server))
    assert trials(living["key"]) == 6
    sync(living)
    server.become(backup)
    come_and_go(45)
    sync(living)
    assert not living.store.health().ok
    with pytest.raises(RuntimeError, match="some may be lost"):
        living.close()


def test_a_request_does_not_wait_for_a_store_that_hangs(monkeypatch):
    monkeypatch.setattr(syncing, "_LONGEST_WAIT", 0.05)
    store, answers = MemoryStore(Server(), interval=60), threading.Event()
    monkeypatch.setattr(store, "poll", lambda *args, poll=store.poll: answers.wait() and poll(*args))
    bandits = ts.Bandits(["a"], store=store)
    bandits["key"].update("a", 1)
    assert "did not answer" in store.health().error
    answers.set()
    bandits.close()
    assert list(store.server.texts) == ['"key"']
