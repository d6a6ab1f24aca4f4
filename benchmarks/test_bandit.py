import pickle
import sys
import threading
import time
import timeit

import numpy as np
import pytest

import tossup as ts


def trained(arms):
    bandit = ts.Bandit(range(arms))
    for arm, successes in enumerate(np.random.default_rng(0).binomial(10_000, 0.04, arms)):
        bandit.update_counts(arm, successes, 10_000)
    return bandit


def looped(statement, calls, **names):
    """Many calls in one, since a Python wrapper around each would cost as much as the call."""
    timer = timeit.Timer(statement, globals=names)
    return lambda: timer.timeit(calls)


@pytest.mark.parametrize(("arms", "target"), [(5, 40), (1000, 4)])
def test_choose(bench, arms, target):
    bandit, rng = trained(arms), np.random.default_rng(0)
    a, b = np.array(bandit.posterior.a), np.array(bandit.posterior.b)
    favourite = bandit.allocation().argmax()
    assert bandit.choose(2000).count(favourite) / 2000 == pytest.approx(
        (rng.beta(a, b, (2000, arms)).argmax(1) == favourite).mean(), abs=0.07
    )
    rivals = {"`rng.beta(a, b).argmax()`": (looped("rng.beta(a, b).argmax()", 200, rng=rng, a=a, b=b), target)}
    bench.race(f"`choose()`, {arms:,} arms", looped("bandit.choose()", 200, bandit=bandit), rivals, per=(200, 200))
    ours = looped("bandit.update(bandit.choose(), 0)", 200, bandit=bandit)
    numpys = looped("b[rng.beta(a, b).argmax()] += 1", 200, rng=rng, a=a, b=b)
    bench.race(f"`choose()` and `update`, {arms:,} arms", ours, {"the same in NumPy": (numpys, None)}, per=(200, 200))


def test_update(bench):
    rivals = {"`counts[3] += 1`": (looped("counts[3] += 1", 1000, counts=np.zeros(5)), 1)}
    bench.race("`update`", looped("bandit.update(3, 1)", 1000, bandit=trained(5)), rivals, per=(1000, 1000))


def test_restore(bench):
    mab = pytest.importorskip("mabwiser.mab")
    peer = mab.MAB(list(range(5)), mab.LearningPolicy.ThompsonSampling())
    peer.fit(np.arange(1000) % 5, np.arange(1000) % 7 == 0)
    pickled, state = pickle.dumps(peer), trained(5).to_json()
    rivals = {"mabwiser, unpickle and predict": (lambda: pickle.loads(pickled).predict(), 3)}
    bench.race("Restore from JSON and choose", lambda: ts.Bandit.from_json(state).choose(), rivals)


@pytest.mark.parametrize("busy", [False, True])
def test_latency(bench, busy):
    bandit, clock, done = trained(5), time.perf_counter_ns, threading.Event()
    calls = bench.size(1_000_000, 100)

    def spin():
        while busy and not done.is_set():
            pass

    neighbour = threading.Thread(target=spin)
    neighbour.start()
    for name, call, arguments in [("`choose()`", bandit.choose, ()), ("`update`", bandit.update, (3, 0))]:
        times = [0] * calls
        for i in range(calls):
            start = clock()
            call(*arguments)
            times[i] = clock() - start
        cells = [bench.duration(q / 1e9) for q in np.quantile(times, [0.5, 0.99, 0.999])]
        bench.row(
            ("Call", "Beside a busy thread", "p50", "p99", "p99.9"), [name, "yes" if busy else "no", *cells], "latency"
        )
    done.set()
    neighbour.join()


def test_memory_stays_flat(bench):
    resource = pytest.importorskip("resource")
    run = looped("bandit.update(bandit.choose(), 0)", bench.size(10_000_000, 1000), bandit=trained(5))
    run()
    before = sys.getallocatedblocks(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(5):
        run()
    growth = sys.getallocatedblocks() - before[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before[1]
    assert growth[0] < 100
    bench.row(
        ("Calls", "Python objects gained", "Peak memory gained"),
        ["100,000,000", str(growth[0]), f"{growth[1]} kB"],
        "memory",
    )
