"""Time tossup beside its baselines with pytest-benchmark, and print the ratios.

    pytest benchmarks                        time everything on one build
    pytest benchmarks --benchmark-disable    run each once on small inputs, to check that the baselines agree
    python benchmarks/publish.py             time every build, and write the docs

Each ``test_<topic>.py`` makes one table. A benchmark names its contenders, measures one, and checks its answer::

    @contenders(ours, best("one line of NumPy", numpys), today("20,000 draws", sampled, atol=0.01))
    def test_work(measure, contender):
        answer = measure("The work, per test", contender.run, tests, per=len(tests))
        assert_allclose(answer, ours(tests), rtol=1e-9, atol=contender.atol)
"""

import os

# The libraries read these as they load.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ[variable] = "1"

from dataclasses import asdict  # noqa: E402
from functools import partial  # noqa: E402
from pathlib import Path  # noqa: E402

import numpy as np  # noqa: E402
import pytest  # noqa: E402

from tossup import _core  # noqa: E402

from ratios import OURS, Timing, floor_and_mean, tables  # noqa: E402

TIMINGS = []

# Until glibc has freed a large block, it returns temporaries to the system and faults them in again on every call. That
# can treble NumPy's time, and would make it depend on which benchmarks ran before.
np.empty(30_000_000, dtype=np.uint8)


@pytest.fixture
def measure_as(benchmark, request):
    """`measure`, with the contender as a first argument."""
    topic = request.path.stem.removeprefix("test_").replace("_", "-").capitalize()
    on_surface = request.path.parent.name == "surface"

    def measure_as(contender, work, function, *args, per=1, quantiles=(), setup=None):
        if quantiles:
            result = benchmark.pedantic(function, args, setup=setup, rounds=200_000)
        else:
            result = benchmark(function, *args)
        if benchmark.enabled:
            role, label = (contender.role, contender.label) if contender else (OURS, "")
            units, stats = per(result) if callable(per) else per, benchmark.stats.stats
            tail = tuple(np.quantile(stats.data, quantiles) / units)
            TIMINGS.append(Timing(topic, work, role, label, _core.BUILD, stats.median / units, tail, on_surface))
            benchmark.extra_info["timing"] = asdict(TIMINGS[-1])
        return result

    return measure_as


@pytest.fixture
def measure(measure_as, request):
    """Time a call as this benchmark's contender, or as tossup if it has none, and return the call's result.

    ``measure(work, function, *args, per=1, quantiles=(), setup=None)``

    work
        The row's name, which pairs tossup with its baselines.
    per
        The units of work in a call, or a function that finds them from its result, such as its effective draws.
        Calls that take under a microsecond go in a loop of their own, with its length here.
    quantiles, setup
        Time single calls, each after an untimed `setup()`, and report these quantiles after the median.

    pytest-benchmark's marker sets the rest, as in ``@pytest.mark.benchmark(timer=time.process_time)``.
    """
    contender = request.getfixturevalue("contender") if "contender" in request.fixturenames else None
    return partial(measure_as, contender)


@pytest.fixture
def size(benchmark):
    """Choose a size of input: ``size(full, small)`` is `small` when nothing is timed."""
    return lambda full, small: full if benchmark.enabled else small


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("TOSSUP_DATA"):
        pytest.skip("TOSSUP_DATA does not name the folder of real data")
    return Path(os.environ["TOSSUP_DATA"])


def pytest_terminal_summary(terminalreporter):
    surface = [timing for timing in TIMINGS if timing.on_surface]
    others = [timing for timing in TIMINGS if not timing.on_surface]
    for topic, table in [*tables(others).items(), *tables(surface).items()]:
        terminalreporter.section(topic)
        terminalreporter.write(table)
    if surface:
        terminalreporter.section("The whole surface")
        terminalreporter.write(floor_and_mean(surface))
