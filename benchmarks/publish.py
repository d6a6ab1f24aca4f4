"""Run the benchmarks on every build that this CPU can run, and write their figures in the docs and the README."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tossup import _core

from ratios import BEST, TODAY, Timing, floor_and_mean, markdown, significant, tables

HERE = Path(__file__).resolve().parent
PAGE, SURFACE, README = (HERE.parent / name for name in ("docs/performance.md", "docs/surface.md", "README.md"))

# The README's name for each work that it shows.
HEADLINES = {
    "P(best) and loss, 2 arms": "P(best) and loss for two arms",
    "A batch of 2 arms, per test": "The same in a batch, per test",
    "`compare`, 2 arms": "`compare`, with all intervals",
    "`choose()` and `update`, 5 arms": "A bandit's choice and update, five arms",
    "Beta(198, 304), per draw": "A Beta draw",
}
# | work | role: label | its time | **ratio** (our time) | ...
RATIO_ROW = re.compile(r"^\| (.+?) \| (.+?): (.+?) \| .+? \| \*\*(.+?)\*\* \((.+?)\)", re.MULTILINE)


def run(files, build, *, fastest):
    """The timings on one build. A build is chosen at import, so each needs its own process."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        selection = [] if fastest else ["-m", "not any_build"]
        command = [sys.executable, "-m", "pytest", "-q", *files, *selection, f"--benchmark-json={results}"]
        status = subprocess.run(command, env={**os.environ, "TOSSUP_ISA": build}).returncode
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            sys.exit(f"The benchmarks failed on the {build} build, so nothing was written.")
        benchmarks = json.loads(results.read_bytes())["benchmarks"] if results.exists() else []
    return [Timing(**benchmark["extra_info"]["timing"]) for benchmark in benchmarks]


def with_table(page, heading, table):
    """The page, with `table` in place of the first under `heading`, or in a new last section."""
    old = re.search(rf"^## {heading}\n(?:[^#|\n].*\n|\n)*((?:\|.*\n)+)", page, re.MULTILINE)
    return page[: old.start(1)] + table + page[old.end(1) :] if old else f"{page}\n## {heading}\n\n{table}"


def with_tables(path, timings):
    page = path.read_text(encoding="utf-8")
    for topic, table in tables(timings).items():
        page = with_table(page, topic, table)
    return page


def headlines(page):
    """The README's table, for the fastest build. It is read from the page, so that a partial run keeps them alike."""
    times, ratios = {}, {}
    for work, role, label, ratio, time in RATIO_ROW.findall(page):
        times[work] = time
        ratios[work, role] = f"**{ratio}** ({label})" if role == TODAY else f"**{ratio}**"
    body = [[name, times[work], ratios[work, TODAY], ratios[work, BEST]] for work, name in HEADLINES.items()]
    return markdown(["Work", "Time", "Against today's code", "Against the best NumPy"], body)


def with_range(readme, pages):
    """The README, with its sentence on all the calls brought up to date from the pages' first build."""
    rows = RATIO_ROW.findall("".join(pages))
    ratios = [float(ratio.removesuffix("x").replace(",", "")) for _, role, _, ratio, _ in rows if role == BEST]
    least, most, mean = (significant(find(ratios), 2) for find in (min, max, statistics.geometric_mean))
    sentence = (
        f"Over all the {len(ratios)} calls and sizes that are timed, it is {least}x to {most}x as fast as the best "
        f"NumPy, and {mean}x on average."
    )
    return re.sub(r"^Over all the \d+ calls.*", sentence, readme, flags=re.MULTILINE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="the files whose tables to rewrite: all by default")
    files = parser.parse_args().files or [HERE]
    if missing := [file for file in files if not file.exists()]:
        parser.error(f"{missing[0]} is not a file of benchmarks")
    if parts := [file for file in files if file.resolve().parent == HERE / "surface"]:
        parser.error(f"{parts[0]} is only part of the surface, whose mean needs the whole folder")

    builds = _core.available_builds()
    timings = [timing for build in builds for timing in run(files, build, fastest=build == builds[0])]
    page = with_tables(PAGE, [timing for timing in timings if not timing.on_surface])
    if on_surface := [timing for timing in timings if timing.on_surface]:
        page = with_table(page, "The floor and the mean", floor_and_mean(on_surface))
        SURFACE.write_text(with_tables(SURFACE, on_surface), encoding="utf-8")
    readme = with_table(README.read_text(encoding="utf-8"), "Speed", headlines(page))
    readme = with_range(readme, [page, SURFACE.read_text(encoding="utf-8")])
    PAGE.write_text(page, encoding="utf-8")
    README.write_text(readme, encoding="utf-8")


if __name__ == "__main__":
    main()
