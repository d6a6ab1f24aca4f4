"""Time tossup beside its baselines, in turns, and print the ratios.

pytest benchmarks                 time everything
pytest benchmarks --write-docs    and put the tables in docs/performance.md
pytest benchmarks --once          only check that each runs, on small inputs, and agrees with its baseline
"""

import os

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ[variable] = "1"

import gc  # noqa: E402
import re  # noqa: E402
import statistics  # noqa: E402
import time  # noqa: E402
from collections import defaultdict  # noqa: E402
from pathlib import Path  # noqa: E402

import pytest  # noqa: E402

from tossup import _core  # noqa: E402

DOCS = Path(__file__).parents[1] / "docs/performance.md"
TABLES = defaultdict(list)
RATIOS = ("Work", "tossup", "Baseline", "Its time", "Ratio", "Target")


def pytest_addoption(parser):
    parser.addoption("--once", action="store_true", help="run each benchmark once, untimed")
    parser.addoption("--write-docs", action="store_true", help="update the tables in docs/performance.md")


def duration(seconds):
    unit, scale = next(
        pair for pair in [("s", 1), ("ms", 1e3), ("µs", 1e6), ("ns", 1e9)] if seconds * pair[1] >= 1 or pair[0] == "ns"
    )
    return f"{seconds * scale:.3g} {unit}"


class Bench:
    def __init__(self, section, once):
        self.section, self.once = section, once

    def size(self, full, small):
        """A size of input: `small` when benchmarks only have to run."""
        return small if self.once else full

    def row(self, header, cells, section=None):
        if header == RATIOS and _core.BUILD == "baseline":  # targets are for wider vectors
            header, cells = header[:-1], cells[:-1]
        TABLES[section or self.section, header].append(cells)

    def note(self, cells, multiple, most):
        """A row whose target is a limit on our time, as a `multiple` of the baseline's."""
        verdict = "" if most is None else f"under {most}x" + ("" if multiple < most else ", **missed**")
        self.row(RATIOS, [*cells, f"{multiple:.2g}x its time".replace("1e+01", "10"), verdict])

    def medians(self, *functions):
        times = [[self._time(function, 1) for function in functions] for _ in range(self.size(5, 1))]
        return [statistics.median(column) for column in zip(*times, strict=True)]

    def race(self, work, ours, baselines, per=(1, 1), rounds=9):
        """Time `ours` against each of `baselines`: {name: (function, target ratio or None)}.

        A call does `per` units of work, for ours and for a baseline. Each round times them all in turn, so
        that a busy machine slows them alike, and the ratio is the median over rounds.
        """
        functions = [ours, *(function for function, _ in baselines.values())]
        first = [self._time(function, 1) for function in functions]
        if self.once:
            return
        repeats = [
            max(int(0.03 / self._time(f, 1)), 1) if t < 0.03 else 1 for f, t in zip(functions, first, strict=True)
        ]
        times = [[self._time(f, n) for f, n in zip(functions, repeats, strict=True)] for _ in range(rounds)]
        for column, (name, (_, target)) in enumerate(baselines.items(), 1):
            ratio = statistics.median(t[column] / per[1] / (t[0] / per[0]) for t in times)
            mine, theirs = (
                statistics.median(t[i] for t in times) / units for i, units in [(0, per[0]), (column, per[1])]
            )
            verdict = (
                ""
                if target is None
                else f"{target:,.3g}x".replace("1e+03", "1,000") + ("" if ratio >= target else ", **missed**")
            )
            shown = f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.2g}x" if ratio < 10 else f"{ratio:.0f}x"
            self.row(RATIOS, [work, duration(mine), name, duration(theirs), shown, verdict])

    @staticmethod
    def _time(function, repeats):
        gc.disable()
        start = time.perf_counter()
        for _ in range(repeats):
            function()
        elapsed = time.perf_counter() - start
        gc.enable()
        return elapsed / repeats

    duration = staticmethod(duration)


@pytest.fixture
def bench(request):
    return Bench(request.module.__name__.removeprefix("test_"), request.config.getoption("--once"))


@pytest.fixture
def data():
    if not os.environ.get("TOSSUP_DATA"):
        pytest.skip("TOSSUP_DATA does not name the folder of real data")
    return Path(os.environ["TOSSUP_DATA"])


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("--once"):
        return
    docs = DOCS.read_text(encoding="utf-8") if config.getoption("--write-docs") else ""
    for (section, header), rows in TABLES.items():
        table = "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
        terminalreporter.write(f"\n{section} ({_core.BUILD} build)\n\n{table}\n")
        marker = f"<!-- {section}, {_core.BUILD} -->" if os.environ.get("TOSSUP_ISA") else f"<!-- {section} -->"
        docs = re.sub(f"{marker}\n(\\|.*\n)*", f"{marker}\n{table}\n", docs)
    if docs:
        DOCS.write_text(docs, encoding="utf-8")
