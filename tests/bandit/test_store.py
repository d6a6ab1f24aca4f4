"""The contract of a store. Each test runs on every kind in the `server` fixture, with real servers on loopback."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

import tossup as ts
from tossup.bandit.stores.interface import Update

from servers import eventually
from store_servers import Database, sync, trials

pytestmark = pytest.mark.usefixtures("kills_workers")


@pytest.mark.parametrize("x", [[], [[1, 2]]])
def test_workers_share_evidence_and_arms(worker, x):
    first, second, reader = (worker(arms, **{"features": 2} if x else {}) for arms in (["a", "b"], ["a", "c"], None))
    first["k"].update("a", *x, 1)
    first["k"].retire_arm("b")
    second["k"].update("c", *x, 0)
    second[7].update("a", *x, 1)
    sync(first, second, reader)
    assert (set(first), set(reader)) == ({"k"}, {"k", 7})
    for each in (first, second, reader):
        assert set(each["k"].arms) == {"a", "c"}
        assert [each["k"].evidence()[arm]["trials"] for arm in "abc"] == [1, 0, 1]
        assert [each["k"].choose(*x, key=k) for k in range(50)] == [first["k"].choose(*x, key=k) for k in range(50)]
        assert each.store.health().ok


def test_writers_that_race_never_replace_the_same_text(worker):
    """Each adds 1 to a number, by compare-and-set, so a write that is not atomic loses an addition."""
    stores, additions = [worker().store for _ in range(4)], 20

    def add_up(store):
        positions = []
        while len(positions) < additions:
            (old,) = store.read(['"count"'])
            (position,) = store.write(0, [Update('"count"', old, b"%d" % (int(old.text or 0) + 1))]).positions
            if position:
                positions.append(position)
        return positions

    with ThreadPoolExecutor(len(stores)) as pool:
        positions = [position for found in pool.map(add_up, stores) for position in found]
    total = len(stores) * additions
    assert sorted(positions) == list(range(1, total + 1))
    assert int(stores[0].read(['"count"'])[0].text) == total


def test_an_arm_can_be_retired_for_every_key(worker):
    """By the recipe in the manual, with more keys than one poll lists."""
    serving, keys = worker(), range(1100)
    for key in keys:
        serving[key].update("b", 1)
    serving.store.sync()
    with worker(None) as everything:
        everything.store.sync()
        for bandit in list(everything.values()):
            bandit.retire_arm("b")
    serving.store.sync()
    assert {serving[key].arms for key in keys} == {("a",)}


@pytest.mark.parametrize("has_timed_out", [False, True])
def test_a_round_moves_only_the_bandits_that_changed(worker, monkeypatch, has_timed_out):
    first, second = worker(), worker()
    for key in range(1100):
        first[key].update("a", 1)
        second[key].update("a", 1)
    sync(first, second)
    first[0].update("b", 1)
    if has_timed_out:
        with monkeypatch.context() as patch:
            write = first.store.write
            patch.setattr(first.store, "write", lambda *args: write(*args) / 0)
            with pytest.raises(TypeError):
                first.store.sync()
        assert not first.store.health().ok
    before = [each.store.health() for each in (first, second)]
    first[1].update("b", 1)
    sync(first, second)
    for each, old in zip((first, second), before, strict=True):
        assert each.store.health().ok
        assert each.store.health().reads - old.reads <= 2
    assert [trials(second[key]) for key in range(3)] == [3, 3, 2]
    assert trials(worker()[1099]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("has_landed", [False, True])
def test_a_write_that_timed_out_counts_once_however_many_workers_pass(worker, monkeypatch, has_landed):
    slow = worker()
    slow["k"].update_counts("a", 0, 500)
    write = slow.store.write

    def time_out(*args):
        if has_landed:
            write(*args)
        raise TimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(slow.store, "write", time_out)
        with pytest.raises(TimeoutError):
            slow.store.sync()
    for _ in range(60):  # enough for the first of them to be forgotten
        with worker() as brief:
            brief["k"].update("b", 1)
    sync(slow)
    assert trials(worker()["k"]) == 560
    assert len(slow.store.read(['"k"'])[0].text) < 3500


def test_a_store_that_goes_back_is_restored_and_reported(worker, server, caplog):
    old = worker()
    old["k"].update_counts("a", 0, 10)
    sync(old)
    backup = server.back_up()
    old["k"].update_counts("a", 0, 100)
    old["other"].update("a", 1)
    sync(old)
    server.restore(backup)
    new = worker()
    for _ in range(5):  # so that the store has gone past where it was
        new["k"].update_counts("a", 0, 200)
        new.store.sync()
    old.store.sync()
    new["k"].update("a", 0)
    sync(new, old)
    assert [trials(each[key]) for each in (old, new, worker()) for key in ("k", "other")] == [1111, 1] * 3
    assert (old.store.health().losses, new.store.health().losses) == (1, 0)
    assert "has lost writes" in caplog.text


@pytest.mark.parametrize("part", [0, 1, 2, "all"])
def test_a_store_that_loses_a_part_of_itself_is_restored_and_reported(worker, server, part):
    workers = [worker(), worker()]
    with worker() as stopped:
        stopped[0].update_counts("a", 0, 4000)
    for each in workers:
        for key in range(5):
            each[key].update("a", 1)
    sync(*workers)
    server.clear() if part == "all" else server.lose(server.parts[part])
    if part == "all" and isinstance(server, Database):
        for each in workers:
            with pytest.raises(sa.exc.SQLAlchemyError, match="tossup_"):
                each.store.sync()
    workers.append(worker())
    workers[-1][0].update_counts("a", 0, 30)
    sync(*workers[::-1])
    for each in (*workers, worker()):
        assert [trials(each[key]) for key in range(5)] == [4032, 2, 2, 2, 2]
    assert [each.store.health().losses > 0 for each in workers[:2]] == [True, True]


def test_what_two_masters_accepted_is_all_kept(worker, server):
    first, second = worker(), worker()
    for each in (first, second):
        each["k"].update_counts("a", 0, 1)
    sync(first, second)
    before = server.back_up()
    for each, count in [(first, 20), (second, 300)]:
        server.restore(before)
        for _ in range(3):
            each["k"].update_counts("a", 0, count)
            each.store.sync()
    sync(first, second)
    assert trials(first["k"]) == trials(second["k"]) == trials(worker()["k"]) == 962
    assert first.store.health().losses == 1


def test_a_bandit_that_cannot_sync_is_reported_and_holds_up_no_other(worker, server):
    first = worker()
    first["bad"].update("a", 1)
    sync(first)
    [good_text] = first.store.read(['"bad"'])
    server.replace('"bad"', "{")
    for key in ("bad", "good"):
        first[key].update("a", 1)
    with pytest.raises(RuntimeError, match=r"1 bandits could not be delivered. For 'bad'.* not valid JSON"):
        first.close()
    assert trials(worker()["good"]) == 1
    assert (first.store.health().ok, list(first.store.health().problems)) == (False, ["bad"])
    server.replace('"bad"', good_text.text.decode())
    first.close()
    assert (first.store.health().ok, trials(worker()["bad"])) == (True, 2)


def test_only_the_write_of_a_fast_clock_is_refused(worker):
    right = worker()
    right["k"].update_counts("a", trials=1)
    sync(right)
    fast = worker(clock=lambda: time.time() + 2 * 86_400, must_fail="48.0 hours ahead of the store's")
    fast["k"].update_counts("a", trials=1)
    sync(fast)
    right["k"].update_counts("a", trials=100)
    sync(right)
    assert (right.store.health().ok, fast.store.health().ok, trials(worker()["k"])) == (True, False, 101)


def test_evidence_from_a_fast_clock_that_wrote_first_stops_no_other(worker):
    with worker(clock=lambda: time.time() + 2 * 86_400, half_life=86_400) as fast:
        fast["k"].update("a", 1)
    with worker(half_life=86_400) as right:
        right["k"].update_counts("a", 0, 100)
    assert "cannot be from this clock" in right.store.health().problems["k"]
    assert trials(worker(half_life=86_400)["k"]) == pytest.approx(101, abs=0.1)


@pytest.mark.parametrize("max_keys", [None, 5])
def test_a_key_that_is_new_to_a_worker_has_the_arms_that_the_store_knows(worker, max_keys):
    early = worker(max_keys=max_keys)
    early["held"].choose()
    operator = worker()
    for key in ("k", "held"):
        operator[key].retire_arm("a")
        operator[key].add_arm("c")
    sync(operator)
    assert set(worker(max_keys=max_keys)["k"].choose(200)) == {"b", "c"}
    assert early["held"].choose(among=["c"]) == "c"
    early["k"].update("c", 1)
    with pytest.raises(ValueError, match="there is no arm 'd'"):
        early["k"].update("d", 1)
    sync(early, operator)
    assert trials(operator["k"]) == 1


def test_a_new_arm_of_a_stored_bandit_does_not_wait_for_the_next_round(worker):
    with worker() as old:
        old["k"].choose()
    worker(["a", "b", "c"], interval=100)["k"].choose()
    eventually(lambda: "c" in worker()["k"].arms)


def test_a_bandit_that_is_let_go_of_while_in_use_is_delivered(worker):
    bandits = worker()
    in_use = bandits["k"]
    in_use.update("a", 1)
    del bandits["k"]
    sync(bandits)
    in_use.update("a", 1)
    bandits["k"].update("a", 1)
    del bandits["k"]
    bandits["k"].update("a", 1)
    sync(bandits)
    assert trials(bandits["k"]) == trials(worker()["k"]) == 4


def test_max_keys_frees_cold_bandits_and_loses_nothing(worker):
    bandits = worker(max_keys=10, interval=0.005)
    hot = bandits["hot"]

    def serve():
        for key in range(120):
            bandits[key % 40].update("a", 1)
            bandits["hot"].update("a", 1)

    threads = [threading.Thread(target=serve) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    bandits.close()
    reader = worker()
    assert [trials(reader[key]) for key in ("hot", *range(40))] == [360] + [9] * 40
    assert (len(bandits), bandits.store.health().freed >= 100) == (10, True)
    for key in range(50, 90):
        hot = bandits["hot"]
        hot.choose()
        bandits[key].choose()
    assert bandits.get("hot") is hot


def test_an_update_after_closing_is_delivered_at_once(worker):
    with worker() as bandits:
        bandit = bandits["k"]
    for _ in range(3):
        bandit.update("a", 1)
    assert trials(worker()["k"]) == 3


def test_stores_with_different_names_stay_apart(worker):
    names = ["test", "test2", "te'st; {*}%"]
    for count, name in enumerate(names, 1):
        with worker([f"arm {count}"], name) as bandits:
            bandits["k'é\0"].update_counts(f"arm {count}", 0, count)
    assert [list(worker(None, name)["k'é\0"].evidence().items()) for name in names] == [
        [(f"arm {count}", {"trials": count, "total": 0})] for count in (1, 2, 3)
    ]


def test_an_older_bandit_can_be_brought_in(worker):
    old, workers = ts.Bandit(["a", "b"]), [worker(), worker()]
    old.update_counts("a", 5, 100)
    for each in workers:
        each["k"] = ts.Bandit.from_json(old.to_json())
    sync(*workers)
    assert workers[0]["k"].evidence() == old.evidence()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_syncing_goes_on_in_forked_children(worker):
    bandits = worker(interval=0.01)

    def serve():
        bandits["k"].update("b", 1)
        eventually(lambda: bandits["k"].evidence()["b"]["trials"] == 4)

    children = [multiprocessing.get_context("fork").Process(target=serve) for _ in range(4)]
    for child in children:
        bandits["k"].update("a", 1)
        child.start()
    for child in children:
        child.join()
        assert child.exitcode == 0
    eventually(lambda: [arm["trials"] for arm in bandits["k"].evidence().values()] == [4, 4])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_of_multiprocessing_syncs_as_it_exits(worker):
    bandits = worker(None, interval=100)
    child = multiprocessing.get_context("fork").Process(target=lambda: bandits["k"].add_arm("a"))
    child.start()
    child.join()
    sync(bandits)
    assert bandits["k"].arms == ("a",)


def test_a_deploy_changes_settings_but_not_one_that_was_set(worker):
    def deploy(**options):
        time.sleep(0.002)
        bandits = worker(**options)
        bandits["k"].choose()
        sync(bandits)
        return bandits["k"]

    deploy(min_share=0.02, prior={"a": (1, 99)})
    second = deploy(min_share=0.05, prior=(2, 2))
    assert (second.min_share, second.posterior) == (0.05, ts.Beta([2, 2], 2))
    operator = worker()
    operator["k"].min_share = 0.3
    sync(operator)
    assert deploy(min_share=0.05).min_share == 0.3


def test_a_clock_that_is_hours_fast_does_not_age_a_short_half_life(worker):
    healthy = worker(half_life=3600)
    fast = worker(half_life=3600, clock=lambda: time.time() + 20 * 3600, must_fail="20.0 hours ahead")
    healthy["key"].update_counts("a", 0, 100)
    sync(healthy)
    fast["key"].update("a", 1)
    sync(fast, healthy)
    assert trials(healthy["key"]) == pytest.approx(100, rel=0.05)


def test_a_bandit_of_another_kind_is_not_brought_in(worker):
    with pytest.raises(ValueError, match=r"half_life=3600\.0 does not fit"):
        worker()["key"] = ts.Bandit(["a", "b"], half_life=3600)
