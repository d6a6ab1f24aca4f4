"""Calls from many threads at once. CI also runs these on free-threaded Python, with little else installed."""

import importlib
import pkgutil
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tossup as ts
from tossup import _core

THREADS = 4


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def together(*calls):
    barrier = threading.Barrier(len(calls))
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: (barrier.wait(), call())[1], calls))


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_no_module_turns_the_gil_back_on():
    for package in ("integrating", "sampling", "models", "serving"):
        for module in pkgutil.iter_modules(importlib.import_module(f"{_core.__name__}.{package}").__path__):
            importlib.import_module(f"{_core.__name__}.{package}.{module.name}")
    assert all(getattr(ts, name) is not None for name in ts.__all__)
    assert not sys._is_gil_enabled()


def test_bandits_with_the_same_arms_stay_apart():
    first, second = (ts.Bandit(["a", "b"], prior=(2, 3)) for _ in range(2))
    assert (first._arm_index_now() is not second._arm_index_now()) == bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    together(lambda: first.update("a", 1), lambda: second.update("b", 1))
    assert_array_equal([first.posterior.a, second.posterior.a], [[3, 2], [2, 3]])
    assert [first.choose(key=key, among=["b"]) for key in range(3)] == ["b"] * 3
    with pytest.raises(ValueError, match="set up already"):
        first._arm_index_now().__init__(("a", "b", "c"), 3, np.ones((3, 2)), np.zeros(3, np.int64), ())


@pytest.mark.parametrize("x", [[], [np.ones(3)]], ids=["plain", "linear"])
@pytest.mark.parametrize("seed", [None, 1])
def test_no_update_is_lost_while_arms_change_and_states_sync(x, seed):
    kind, size = (ts.LinearBandit, [3]) if x else (ts.Bandit, [])
    bandit, shared, finished = kind(range(3), *size, rng=seed), kind(range(3), *size), []

    def serve():
        try:
            for _ in range(5000):
                bandit.update(bandit.choose(*x), *x, 1)
                arm, probability = bandit.choose_with_probability(*x, among=[0, 1])
                bandit.update_counts(arm, *x, trials=1)
                bandit.update(bandit.rank(*x, 2, key=7)[1], *x, 0)
                assert 0 < probability <= 1
        finally:
            finished.append(True)

    def maintain():
        while len(finished) < THREADS:
            bandit.retire_arm(0)
            shared.merge(bandit.take_delta())
            bandit.add_arm(0)
            bandit.rebase(shared.to_json())
            assert bandit.allocation(*x).sum() == pytest.approx(1)

    together(maintain, *[serve] * THREADS)
    shared.merge(bandit.take_delta())
    for each in (bandit, shared):
        totals = np.sum([list(arm.values()) for arm in each.evidence().values()], axis=0)
        assert_array_equal(totals, [15_000 * THREADS, 5000 * THREADS])


def test_threads_that_first_use_a_key_together_get_one_bandit():
    bandits = ts.Bandits(["a"])
    together(*[lambda: [bandits[key].update("a", 1) for key in range(500)]] * THREADS)
    assert {bandit.evidence()["a"]["trials"] for bandit in bandits.values()} == {THREADS}


def test_threads_choose_independently():
    bandit = ts.Bandit(range(10))
    assert len(set(together(*[lambda: tuple(bandit.choose(30))] * THREADS))) == THREADS


def test_a_shared_generator_gives_each_draw_once():
    rng = ts.random.default_rng(0)
    draws = together(
        *[lambda: np.concatenate([np.atleast_1d(rng.beta(2, 3, size)) for size in [None, 5, 600] * 100])] * THREADS
    )
    assert len(np.unique(draws)) == np.size(draws)


def test_a_list_may_change_while_it_is_read():
    values, arms, done, bandit = [1.0] * 50, list(range(50)), [], ts.Bandit(range(50))

    def change():
        while not done:
            values[:], arms[:] = [float(i + 1) for i in range(len(values) % 50 + 10)], range(len(arms) % 50 + 1)

    def read():
        try:
            for _ in range(20_000):
                assert 0 <= bandit.choose(among=arms) < 50
                with suppress(ValueError, RuntimeError):
                    assert ts.Beta(values, 1).a.min() == 1
        finally:
            done.append(True)

    together(change, read)


def test_analyses_give_the_same_answers_side_by_side():
    rng = np.random.default_rng(0)
    posterior, prior = ts.Beta.from_counts(rng.binomial(1000, 0.1, (50, 3)), 1000), ts.LiftPrior(sd=0.1)
    particles = ts.Particles({"x": rng.normal(size=5000)}, rng.normal(size=5000))

    def model(m):
        m.observe(3, ts.Binomial(10, m.simulate("p", ts.Beta(1, 1))))

    def analyse():
        return [
            ts.compare(posterior).prob_best.tolist(),
            ts.compare(posterior[0], lift_prior=prior).prob_best.tolist(),
            float(particles.mean("x")),
            float(ts.infer(model, rng=1).mean("p")),
            repr(ts.Design(1000).simulate([0.04, 0.05], runs=50, rng=1)),
        ]

    assert together(*[analyse] * THREADS) == [analyse()] * THREADS
