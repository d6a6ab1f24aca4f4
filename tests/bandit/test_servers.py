"""What is particular to SQLite, PostgreSQL and Redis, and `tossup bandits`, which opens them by their URLs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import tossup as ts
from tossup.bandit.stores.interface import Record, Update
from tossup.cli import main

from store_servers import Database, sync, trials

pytestmark = pytest.mark.usefixtures("kills_workers")

only_redis = pytest.mark.parametrize("server", ["redis"], indirect=True)
with_a_url = pytest.mark.parametrize(
    "server", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow), "redis"], indirect=True
)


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


def test_closing_restores_a_deleted_file(tmp_path):
    with ts.Bandits(["a"], store=ts.bandit.SQLStore(f"sqlite:///{tmp_path}/a.db", "test", interval=None)) as bandits:
        bandits["key"].update("a", 1)
        sync(bandits)
        (tmp_path / "a.db").unlink()
    with ts.Bandits(["a"], store=ts.bandit.SQLStore(f"sqlite:///{tmp_path}/a.db", "test", interval=None)) as bandits:
        assert trials(bandits["key"]) == 1


@pytest.mark.slow
@with_a_url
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


@with_a_url
def test_the_command_lists_a_store(worker, server, capsys):
    with worker() as plain, worker(["x"], "other", features=1) as linear:
        plain["home"].update_counts("a", 30, 1000)
        plain["home"].retire_arm("b")
        linear[7].update("x", [1], 2.5)
        linear["8"].update("x", [1], 1)
    assert main(["bandits", server.url]) == 0
    assert [line.split() for line in capsys.readouterr().out.splitlines()[1:]] == [
        ["other", "7", "x", "live", "1", "2.50"],
        ["other", '"8"', "x", "live", "1", "1"],
        ["test", "home", "a", "live", "1,000", "30", "100.0%"],
        ["test", "home", "b", "retired", "0", "0"],
    ]
    assert main(["bandits", server.url, "--name", "other", "--key", "7", "--json"]) == 0
    assert [(arm["key"], arm["total"]) for arm in json.loads(capsys.readouterr().out)["arms"]] == [(7, 2.5)]


@with_a_url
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


def test_the_command_names_what_is_wrong_with_a_file(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("not a database, but long enough to have a header")
    for name, message in [("absent.db", "there is no file"), ("notes.txt", "not a database")]:
        assert main(["bandits", str(tmp_path / name)]) == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "absent.db").exists()
