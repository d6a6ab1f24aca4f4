import itertools
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tossup as ts

import baselines
from contenders import best, contenders, today, yardstick

REWARDS = np.random.default_rng(0).binomial(1, 0.04, 1000).tolist()


def trained(arms):
    bandit = ts.Bandit(range(arms), prior=(1, 1), rng=0)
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


def time_serving(measure, contender, arms):
    # Too few visitors to move the evidence far, so their choices follow the first allocation.
    serve, allocation = contender.run(trained(arms)), trained(arms).allocation()
    choices = [serve([reward]) for reward in REWARDS]
    assert_allclose(np.bincount(choices, minlength=arms) / len(choices), allocation, rtol=0, atol=0.08)
    measure(f"`choose()` and `update`, {arms:,} arms", serve, REWARDS, per=len(REWARDS))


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


def time_latency(measure, work):
    bandit = trained(5)
    rewards = itertools.cycle(REWARDS)

    def learn():
        bandit.update(bandit.choose(), next(rewards))

    measure(f"{work}: p50 / p99 / p99.9", bandit.choose, quantiles=[0.99, 0.999], setup=learn)


def test_latency(measure):
    time_latency(measure, "`choose()`, 5 arms")


@pytest.mark.usefixtures("busy_thread")
def test_latency_beside_a_busy_thread(measure):
    time_latency(measure, "The same beside a busy thread")


@pytest.mark.any_build
def test_memory_stays_flat():
    resource, serve = pytest.importorskip("resource"), server(trained(5))
    serve(REWARDS)
    objects, peak = sys.getallocatedblocks(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(5000):
        serve(REWARDS)
    assert sys.getallocatedblocks() - objects < 100
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.01 * peak
