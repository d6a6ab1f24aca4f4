"""Each kind of store, and workers that share it. The fixtures import the clients, which a wheel's tests lack."""

from contextlib import ExitStack

import pytest

import tossup as ts


@pytest.fixture
def sqlite_server(tmp_path):
    from store_servers import Database

    return Database(f"sqlite:///{tmp_path}/bandits.db")


@pytest.fixture(scope="module")
def postgres_server():
    from servers import running_postgres
    from store_servers import Database

    with running_postgres() as url:
        yield Database(url)


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    from servers import free_port, redis, running_redis
    from store_servers import Redis

    port = free_port()
    with running_redis(port, tmp_path_factory.mktemp("redis")), redis.Redis("127.0.0.1", port) as client:
        yield Redis(client, f"redis://127.0.0.1:{port}")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow), "redis"])
def server(request):
    """An empty `StoreServer` of each kind, from the fixture that has its name."""
    found = request.getfixturevalue(f"{request.param}_server")
    found.clear()
    return found


@pytest.fixture
def worker(server):
    """Makes a worker's `Bandits` on the server. Each must close cleanly, or with the error in `must_fail`."""
    with ExitStack() as stack:

        def worker(arms=("a", "b"), name="test", interval=None, must_fail=None, **options):
            bandits = ts.Bandits(arms, store=server.store(name, interval), **options)
            if must_fail:
                stack.enter_context(pytest.raises(RuntimeError, match=must_fail))
            stack.callback(bandits.close)
            return bandits

        yield worker
