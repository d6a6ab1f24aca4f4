"""`Bandits`, alone and with a real Redis."""

import copy
import multiprocessing
import os
import time
from contextlib import ExitStack

import pytest

import tossup as ts

from servers import eventually, free_port, needs_redis, redis, running_redis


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


@pytest.fixture
def client(tmp_path):
    port = free_port()
    with running_redis(port, tmp_path), redis.Redis("127.0.0.1", port) as client:
        yield client


@pytest.fixture
def worker(client):
    with ExitStack() as stack:

        def worker(arms=("a", "b"), interval=None, **options):
            store = ts.bandit.RedisStore(client, interval=interval)
            stack.callback(store.close)
            return ts.Bandits(arms, store=store, **options)

        yield worker


def sync(*workers):
    for each in workers * 2:
        each.store.sync()


@needs_redis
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


@needs_redis
def test_a_sync_moves_only_the_bandits_that_changed(worker, client):
    first, second = worker(), worker()
    for key in range(500):
        first[key].update("a", 1)
        second[key].update("a", 1)
    sync(first, second)
    traffic = []
    for changed in (0, 2):
        for key in range(changed):
            first[key].update("b", 1)
        client.config_resetstat()
        sync(first, second)
        traffic.append(client.info("stats")["total_net_output_bytes"])
    assert traffic[0] < 500 < traffic[1] < 5000
    assert second[1].evidence() == {"a": {"trials": 2, "total": 2}, "b": {"trials": 1, "total": 1}}


@needs_redis
def test_workers_restore_a_redis_that_has_lost_some_or_all(worker, client):
    first, second = worker(), worker()
    for step in range(1, 7):
        backup = {key: client.dump(key) for key in client.scan_iter()}
        for each in (first, second):
            each["k"].update("a", 1)
            each.store.sync()
        client.flushall()
        for key in backup if step % 2 else ():
            client.restore(key, 0, backup[key])
        sync(first, second)
        assert first["k"].evidence()["a"] == second["k"].evidence()["a"] == {"trials": 2 * step, "total": 2 * step}


@needs_redis
def test_one_bandit_that_cannot_sync_is_reported_and_holds_up_no_other(worker, client):
    first, second = worker(), worker()
    client.hset("{tossup}:states", '"bad"', "{")
    for key in ("bad", "good"):
        first[key].update("a", 1)
    second["good"].choose()
    sync(first, second)
    assert second["good"].evidence()["a"]["trials"] == 1
    assert not first.store.health().ok
    assert "not valid JSON" in first.store.health().problems["bad"]
    client.hdel("{tossup}:states", '"bad"')
    second["bad"].choose()
    sync(first, second)
    assert first.store.health().ok
    assert second["bad"].evidence()["a"]["trials"] == 1


@needs_redis
def test_a_bandit_that_is_let_go_is_delivered_and_comes_back(worker):
    bandits = worker()
    bandits["k"].update("a", 1)
    del bandits["k"]
    bandits["k"].update("a", 1)
    sync(bandits)
    assert bandits["k"].evidence()["a"]["trials"] == 2


@needs_redis
def test_an_older_bandit_can_be_brought_in(worker):
    old, workers = ts.Bandit(["a", "b"]), [worker(), worker()]
    old.update_counts("a", 5, 100)
    for each in workers:
        each["k"] = ts.Bandit.from_json(old.to_json())
    sync(*workers)
    assert workers[0]["k"].evidence() == old.evidence()


@needs_redis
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


@needs_redis
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_of_multiprocessing_syncs_as_it_exits(worker):
    bandits = worker(None, interval=100)
    child = multiprocessing.get_context("fork").Process(target=lambda: bandits["k"].add_arm("a"))
    child.start()
    child.join()
    sync(bandits)
    assert bandits["k"].arms == ("a",)


@needs_redis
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
