"""From timings to tables of ratios, with a column for each build."""

import statistics
from dataclasses import dataclass

OURS, BEST, TODAY, PEER, YARDSTICK = "tossup", "Best NumPy", "Today", "Peer", "Yardstick"


@dataclass(frozen=True)
class Timing:
    """One contender's time for a unit of work: the median, and any further quantiles."""

    topic: str
    work: str
    role: str
    label: str
    build: str
    seconds: float
    tail: tuple[float, ...] = ()
    on_surface: bool = False


def significant(value, digits):
    return f"{float(f'{value:.{digits}g}'):,g}"


def duration(seconds):
    for unit, scale in [("s", 1), ("ms", 1e3), ("µs", 1e6)]:
        if seconds * scale >= 1:
            return f"{significant(seconds * scale, 3)} {unit}"
    return f"{significant(seconds * 1e9, 3)} ns"


def cell(ours, baseline):
    """Our time on one build, after its ratio to a baseline's time from the same process."""
    if ours is None:
        return ""
    times = " / ".join(map(duration, [ours.seconds, *ours.tail]))
    if baseline is None:
        return times
    if baseline.role == YARDSTICK:
        return f"{significant(ours.seconds / baseline.seconds, 2)}x its time ({times})"
    return f"**{significant(baseline.seconds / ours.seconds, 2)}x** ({times})"


def grouped(timings, key):
    groups = {}
    for timing in timings:
        groups.setdefault(key(timing), []).append(timing)
    return groups


def rows(work, timings, builds):
    """A row for each of a work's baselines, or one row if it has none."""
    ours = {timing.build: timing for timing in timings if timing.role == OURS}
    baselines = grouped((timing for timing in timings if timing.role != OURS), lambda t: f"{t.role}: {t.label}")
    if not baselines:
        yield [work, "", "", *(cell(ours.get(build), None) for build in builds)]
    for name, theirs in baselines.items():
        by_build = {timing.build: timing for timing in theirs}
        cells = [cell(ours.get(build), by_build.get(build)) for build in builds]
        yield [work, name, duration(theirs[0].seconds), *cells]


def markdown(header, body):
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def tables(timings):
    """A Markdown table for each topic."""
    found = {}
    for topic, of_topic in grouped(timings, lambda timing: timing.topic).items():
        builds = list(grouped(of_topic, lambda timing: timing.build))
        works = grouped(of_topic, lambda timing: timing.work)
        body = [row for work, of_work in works.items() for row in rows(work, of_work, builds)]
        found[topic] = markdown(["Work", "Against", "Its time", *(f"`{build}`" for build in builds)], body)
    return found


def speedups(timings):
    """For one build's timings, how many times faster tossup is at each work than the best NumPy."""
    ours = {timing.work: timing.seconds for timing in timings if timing.role == OURS}
    return {t.work: t.seconds / ours[t.work] for t in timings if t.role == BEST and t.work in ours}


def floor_and_mean(timings):
    """A Markdown table with a row for each build: its worst ratio, and the geometric mean of them all."""
    body = []
    for build, of_build in grouped(timings, lambda timing: timing.build).items():
        if ratios := speedups(of_build):
            worst = min(ratios, key=ratios.get)
            floor = f"**{significant(ratios[worst], 2)}x** ({worst})"
            mean = f"**{significant(statistics.geometric_mean(ratios.values()), 2)}x**"
            slower = sum(ratio < 1 for ratio in ratios.values())
            body.append([f"`{build}`", floor, mean, f"{slower} of {len(ratios)}"])
    return markdown(["Build", "Worst ratio", "Geometric mean", "Rows under 1x"], body)
