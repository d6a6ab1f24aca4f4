"""`Bandits`, alone and with each kind of store: a SQLite file, and a real PostgreSQL and Redis on loopback."""

import copy
import json
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import sqlalchemy as sa

import tossup as ts
from tossup.bandit import syncing
from tossup.bandit.stores.interface import Record, Update
from tossup.cli import main

from memory_store import MemoryStore, Server
from servers import eventually, free_port, redis, running_postgres, running_redis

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


class Database:
    parts = ("tossup_states", "tossup_log", "tossup_heads")

    def __init__(self, url):
        self.url, self.engine = url, sa.create_engine(url, poolclass=sa.NullPool)

    def store(self, name, interval):
        return ts.bandit.SQLStore(self.url, name, interval=interval)

    def run(self, statement, *rows):
        with self.engine.begin() as connection:
            result = connection.execute(sa.text(statement), *rows)
            return list(map(dict, result.mappings())) if result.returns_rows else None

    def back_up(self):
        return {table: self.run(f"SELECT * FROM {table}") for table in self.parts}

    def restore(self, backup):
        for table, rows in backup.items():
            self.lose(table)
            if rows:
                self.run(f"INSERT INTO {table} VALUES (:{', :'.join(rows[0])})", rows)

    def lose(self, table):
        self.run(f"DELETE FROM {table}")

    def clear(self):
        for table in self.parts:
            self.run(f"DROP TABLE IF EXISTS {table}")

    def replace(self, field, text):
        self.run("UPDATE tossup_states SET state = :text WHERE key = :field", {"text": text, "field": field})


class Redis:
    parts = tuple(f"{{test}}:v3:{part}" for part in ("states", "log", "changes"))

    def __init__(self, client, url):
        self.client, self.url, self.lose, self.clear = client, url, client.delete, client.flushall

    def store(self, name, interval):
        return ts.bandit.RedisStore(self.client, name, interval=interval)

    def back_up(self):
        return {key: self.client.dump(key) for key in self.client.scan_iter()}

    def restore(self, backup):
        self.clear()
        for key, value in backup.items():
            self.client.restore(key, 0, value)

    def replace(self, field, text):
        self.client.hset(self.parts[0], field, text)


@pytest.fixture(scope="module")
def postgres_server():
    with running_postgres() as url:
        yield Database(url)


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    port = free_port()
    with running_redis(port, tmp_path_factory.mktemp("redis")), redis.Redis("127.0.0.1", port) as client:
        yield Redis(client, f"redis://127.0.0.1:{port}")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow), "redis"])
def server(request, tmp_path):
    if request.param == "sqlite":
        return Database(f"sqlite:///{tmp_path}/bandits.db")
    found = request.getfixturevalue(f"{request.param}_server")
    found.clear()
    return found


only_redis = pytest.mark.parametrize("server", ["redis"], indirect=True)


@pytest.fixture
def worker(server):
    with ExitStack() as stack:

        def worker(arms=("a", "b"), name="test", interval=None, must_fail=None, **options):
            bandits = ts.Bandits(arms, store=server.store(name, interval), **options)
            if must_fail:
                stack.enter_context(pytest.raises(RuntimeError, match=must_fail))
            stack.callback(bandits.close)
            return bandits

        yield worker


def sync(*workers):
    for each in workers * 2:
        each.store.sync()


def trials(bandit):
    return sum(arm["trials"] for arm in bandit.evidence().values())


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


@only_redis
def test_the_default_prefix_refuses_another_collections_key(worker):
    with worker(["red", "blue"], None) as buttons:
        buttons["k"].update("red", 1)
    headlines = worker(["short", "long"], None, must_fail="its own prefix")
    headlines["k"].update("short", 1)
    sync(headlines)
    assert (headlines["k"].arms, worker(None, "tossup")["k"].arms) == (("short", "long"), ("red", "blue"))


@only_redis
def test_what_release_0_2_left_in_redis_opens_whole_while_its_workers_go_on(worker, server):
    snapshots = json.loads((Path(__file__).parents[1] / "data/bandit_v2_redis.json").read_text())
    early = worker(["red", "blue", "old"], "shop")
    for step, snapshot in enumerate(snapshots, 1):
        server.client.hset("{shop}:states", mapping=snapshot["states"])
        server.client.zadd("{shop}:changes", snapshot["changes"])
        first = worker(["red", "blue", "old"], "shop")["home"]
        assert (first.arms, first.min_share) == (("red", "blue"), 0.05)
        assert "".join(first.choose(key=key)[0] for key in range(30)) == snapshot["keys"]
        early[7].update("old", 1)
        reader = worker(None, "shop")
        sync(early, reader)
        assert reader["home"].evidence()["red"] == {"trials": 180 * step, "total": 8 * step}
        assert reader[7].evidence()["old"] == {"trials": 41 * step, "total": 3 * step}
    server.client.delete("{shop}:states", "{shop}:changes")
    assert trials(worker(None, "shop")["home"]) == 680
    assert early.store.health().losses == 0


@pytest.mark.slow
def test_a_process_that_serves_one_request_and_exits_works(worker, server):
    with worker() as bandits:
        bandits["k"].retire_arm("a")
    store = "SQLStore(url" if isinstance(server, Database) else "RedisStore(__import__('redis').from_url(url)"
    script = f"""
import tossup as ts
url = {server.url!r}
bandit = ts.Bandits(["a", "b"], store=ts.bandit.{store}, "test"))["k"]
bandit.update(bandit.choose(), 1)
print(bandit.evidence()["b"]["total"])
"""
    assert [subprocess.check_output([sys.executable, "-c", script]).strip() for _ in range(2)] == [b"1.0", b"2.0"]


def test_the_command_lists_a_store(worker, server, capsys):
    with worker() as plain, worker(["x"], "other", features=1) as linear:
        plain["home"].update_counts("a", 30, 1000)
        plain["home"].retire_arm("b")
        linear[7].update("x", [1], 2.5)
    assert main(["bandits", server.url]) == 0
    assert [line.split() for line in capsys.readouterr().out.splitlines()[1:]] == [
        ["other", "7", "x", "live", "1", "2.50"],
        ["test", "home", "a", "live", "1,000", "30", "100.0%"],
        ["test", "home", "b", "retired", "0", "0"],
    ]
    assert main(["bandits", server.url, "--name", "other", "--key", "7", "--json"]) == 0
    assert [(arm["key"], arm["total"]) for arm in json.loads(capsys.readouterr().out)["arms"]] == [(7, 2.5)]


def test_the_command_names_what_is_wrong_with_a_file(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("not a database, but long enough to have a header")
    for name, message in [("absent.db", "there is no file"), ("notes.txt", "not a database")]:
        assert main(["bandits", str(tmp_path / name)]) == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "absent.db").exists()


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


def test_a_row_that_something_else_wrote_hides_no_other(worker, server, capsys):
    first = worker()
    first["kept"].update("a", 1)
    sync(first)
    first.store.write(0, [Update("home", Record(b""), b"{}")])
    second = worker(None)
    sync(second)
    assert trials(second["kept"]) == 1
    assert list(second.store.health().problems) == ["home"]
    assert main(["bandits", server.url]) == 0
    assert "the key 'home', which tossup did not write" in capsys.readouterr().out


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


def test_closing_restores_a_deleted_file(tmp_path):
    with ts.Bandits(["a"], store=ts.bandit.SQLStore(f"sqlite:///{tmp_path}/a.db", "test", interval=None)) as bandits:
        bandits["key"].update("a", 1)
        sync(bandits)
        (tmp_path / "a.db").unlink()
    with ts.Bandits(["a"], store=ts.bandit.SQLStore(f"sqlite:///{tmp_path}/a.db", "test", interval=None)) as bandits:
        assert trials(bandits["key"]) == 1
