import itertools
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tossup as ts

import baselines
from contenders import best, contenders, today, yardstick

REWARDS = np.random.default_rng(0).binomial(1, 0.04, 1000).tolist()


def trained(arms, seed=0):
    bandit = ts.Bandit(range(arms), rng=seed)
    for arm, successes in enumerate(np.random.default_rng(0).binomial(10_000, 0.04, arms)):
        bandit.update_counts(arm, successes, 10_000)
    return bandit


# Each server takes a bandit's evidence, and gives a function that makes a choice for each reward and learns from it.
# The loop is inside, since a Python call around each choice would cost as much as the choice.


def server(bandit):
    def serve(rewards):
        for reward in rewards:
            arm = bandit.choose()
            bandit.update(arm, reward)
        return arm

    return serve


def array_server(bandit):
    a, b, beta = np.array(bandit.posterior.a), np.array(bandit.posterior.b), baselines.RNG.beta

    def serve(rewards):
        for reward in rewards:
            arm = beta(a, b).argmax()
            (a if reward else b)[arm] += 1
        return arm

    return serve


def scalar_server(bandit):
    a, b, beta = bandit.posterior.a.tolist(), bandit.posterior.b.tolist(), baselines.RNG.beta

    def serve(rewards):
        for reward in rewards:
            draws = list(map(beta, a, b))
            arm = draws.index(max(draws))
            (a if reward else b)[arm] += 1
        return arm

    return serve


def time_serving(measure, contender, arms, work=None, among=None):
    # Too few visitors to move the evidence far, so their choices follow the first allocation.
    allocation, choices = trained(arms).allocation(among=among), []
    for seed in range(40):
        serve = contender.run(trained(arms, seed))
        choices += [serve([reward]) for reward in REWARDS[:50]]
    assert_allclose(np.bincount(choices, minlength=arms) / len(choices), allocation, rtol=0, atol=0.08)
    measure(work or f"`choose()` and `update`, {arms:,} arms", serve, REWARDS, per=len(REWARDS))


@contenders(server, best("five scalar draws", scalar_server), today("`rng.beta(a, b).argmax()`", array_server))
def test_few_arms(measure, contender):
    time_serving(measure, contender, 5)


@contenders(server, best("`rng.beta(a, b).argmax()`", array_server))
def test_many_arms(measure, contender):
    time_serving(measure, contender, 1000)


def update(bandit):
    for reward in REWARDS:
        bandit.update(3, reward)


def add_to_lists(trials, totals):
    for reward in REWARDS:
        trials[3] += 1
        totals[3] += reward


@pytest.mark.any_build
@contenders(update, yardstick("two additions to lists", add_to_lists))
def test_update(measure, contender):
    bandit, trials, totals = ts.Bandit(range(5)), [0] * 5, [0] * 5
    update(bandit)
    add_to_lists(trials, totals)
    assert bandit.evidence()[3] == {"trials": trials[3], "total": totals[3]}
    state = [bandit] if contender.run is update else [trials, totals]
    measure("`update`", contender.run, *state, per=len(REWARDS))


def count_impressions(bandit):
    for _ in REWARDS:
        bandit.update_counts(3, trials=1)


@pytest.mark.any_build
@contenders(count_impressions, yardstick("`update`", update))
def test_impressions(measure, contender):
    bandit = ts.Bandit(range(5))
    contender.run(bandit)
    assert bandit.evidence()[3]["trials"] == len(REWARDS)
    measure("Counting an impression", contender.run, bandit, per=len(REWARDS))


def slates(bandit):
    def serve(rewards):
        for reward in rewards:
            slate = bandit.rank(3)
            bandit.update(slate[0], reward)
        return slate[0]

    return serve


def array_slates(bandit):
    a, b, beta = np.array(bandit.posterior.a), np.array(bandit.posterior.b), baselines.RNG.beta

    def serve(rewards):
        for reward in rewards:
            slate = beta(a, b).argpartition((-3, -2, -1))[:-4:-1]
            (a if reward else b)[slate[0]] += 1
        return slate[0]

    return serve


@contenders(slates, best("`rng.beta` and `argpartition`", array_slates))
def test_slates(measure, contender):
    time_serving(measure, contender, 100, "`rank(3)` and `update`, 100 arms")


IN_STOCK = [arm for arm in range(100) if arm % 5]


def stock_server(bandit):
    def serve(rewards):
        for reward in rewards:
            arm = bandit.choose(among=IN_STOCK)
            bandit.update(arm, reward)
        return arm

    return serve


def array_stock_server(bandit):
    a, b, beta, stock = (
        np.array(bandit.posterior.a),
        np.array(bandit.posterior.b),
        baselines.RNG.beta,
        np.array(IN_STOCK),
    )

    def serve(rewards):
        for reward in rewards:
            arm = stock[beta(a[stock], b[stock]).argmax()]
            (a if reward else b)[arm] += 1
        return arm

    return serve


@contenders(stock_server, best("`rng.beta` on a ready array of indices", array_stock_server))
def test_eligible_arms(measure, contender):
    time_serving(measure, contender, 100, "`choose(among=...)` and `update`, 80 of 100 arms", IN_STOCK)


def serve_keys(bandits, keys):
    for key, reward in zip(keys, itertools.cycle(REWARDS)):
        bandit = bandits[key]
        bandit.update(bandit.choose(), reward)


@pytest.mark.any_build
@contenders(10_000, yardstick("one bandit", 1))
def test_bandits_by_key(measure, contender):
    names, bandits = [f"article {i}" for i in range(contender.run)], ts.Bandits(range(5))
    tracemalloc.start()
    serve_keys(bandits, names)
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert contender.run == 1 or size < 4000 * len(bandits)
    keys = [names[i] for i in baselines.RNG.integers(len(names), size=50_000)]
    measure("`choose()` and `update` among 10,000 bandits", serve_keys, bandits, keys, per=len(keys))


@pytest.fixture
def client(tmp_path_factory):
    redis, path = pytest.importorskip("redis"), tmp_path_factory.mktemp("redis") / "socket"
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    command = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL) as server,
        redis.Redis(unix_socket_path=str(path)) as client,
    ):
        while not path.exists() and server.poll() is None:
            time.sleep(0.01)
        yield client
        server.terminate()


@pytest.mark.any_build
@contenders(10_000, yardstick("10 of 10", 10))
def test_syncing(measure, contender, client, size):
    bandits = ts.Bandits(range(5), store=ts.bandit.RedisStore(client, interval=None))

    def sync(keys):
        serve_keys(bandits, keys)
        bandits.store.sync()

    sync(range(size(contender.run, 10)))
    measure("Syncing 10 changed bandits of 10,000, for each", sync, range(10), per=10)
    bandits.store.close()
    assert bandits.store.health().ok


@pytest.fixture(params=["Redis", "SQLite"])
def store(request, tmp_path):
    if request.param == "SQLite":
        return ts.bandit.SQLStore(f"sqlite:///{tmp_path}/bandits.db", "timed", interval=None)
    return ts.bandit.RedisStore(request.getfixturevalue("client"), interval=None)


@pytest.mark.any_build
def test_syncing_many(measure, store):
    bandits, keys = ts.Bandits(range(5), store=store), range(500)

    def sync():
        serve_keys(bandits, keys)
        bandits.store.sync()

    measure(f"Syncing 500 changed bandits through a `{type(store).__name__}`, for each", sync, per=len(keys))
    bandits.close()
    assert bandits.store.health().ok


@pytest.fixture
def busy_thread():
    done = threading.Event()

    def spin():
        while not done.is_set():
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    yield
    done.set()
    thread.join()


def time_latency(measure, work, bandit):
    rewards = itertools.cycle(REWARDS)

    def learn():
        bandit.update(bandit.choose(), next(rewards))

    measure(f"{work}: p50 / p99 / p99.9", bandit.choose, quantiles=[0.99, 0.999], setup=learn)


def test_latency(measure):
    time_latency(measure, "`choose()`, 5 arms", trained(5))


@pytest.mark.usefixtures("busy_thread")
def test_latency_beside_a_busy_thread(measure):
    time_latency(measure, "The same beside a busy thread", trained(5))


def test_latency_while_syncing(measure, client):
    bandits = ts.Bandits(range(5), store=ts.bandit.RedisStore(client, interval=0.001))
    time_latency(measure, "The same while it syncs without pause", bandits["key"])
    bandits.store.close()


@pytest.mark.any_build
def test_memory_stays_flat():
    resource, serve = pytest.importorskip("resource"), server(trained(5))
    serve(REWARDS)
    objects, peak = sys.getallocatedblocks(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(5000):
        serve(REWARDS)
    assert sys.getallocatedblocks() - objects < 100
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.01 * peak
