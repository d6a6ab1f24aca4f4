"""Which arms there are. Of two workers' words on an arm, the later stands."""

from __future__ import annotations

import math
import sys
import time
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from tossup._core.serving.lineup import Lineup
from tossup.comparison.arms import MAX_ARMS

if TYPE_CHECKING:
    from tossup.bandit.evidence import Name

Status = Literal["live", "retired", "deleted"]
Pair = tuple[float, float]

_ORDER = {"live": 0, "retired": 1, "deleted": 2}
_MOST_DELETED = 256  # that are remembered
_IS_FREE_THREADED = not getattr(sys, "_is_gil_enabled", lambda: True)()


def stamp_after(*others: int) -> int:
    """The time in microseconds, or more if this host's clock is behind."""
    return max(time.time_ns() // 1000, max(others) + 1)


class Entry(NamedTuple):
    status: Status = "live"
    changed: int = 0  # the stamp of that status; 0 for an arm that a constructor named
    cleared: int = 0  # the stamp of its last deletion. Evidence from before then does not count
    prior: Pair | None = None
    is_shared: bool = False  # whether the shared state is known to have this


Roster = dict["Name", Entry]


def with_status(roster: Roster, name: Name, status: Status, prior: Pair | None = None) -> Roster:
    old = roster.get(name, Entry())
    stamp = stamp_after(old.changed)
    entry = Entry(status, stamp, old.cleared, prior or old.prior)
    others = {other: kept for other, kept in roster.items() if other != name}
    return _bounded(others | {name: Entry(status, stamp, stamp) if status == "deleted" else entry})


def joined(ours: Roster, theirs: Roster) -> Roster:
    roster = dict(ours)
    for name, other in theirs.items():
        other = other if other.changed else other._replace(prior=None)  # a constructor's prior is that worker's own
        own = roster.get(name, other)
        latest, earlier = sorted([own, other], key=lambda entry: (entry.changed, _ORDER[entry.status]), reverse=True)
        prior = latest.prior or (earlier.prior if earlier.changed >= latest.cleared else None)
        roster[name] = latest._replace(cleared=max(own.cleared, other.cleared), prior=prior)
    return _bounded(roster)


def less_forgotten(roster: Roster, shared: Roster) -> Roster:
    """An arm that the shared state once had, and now lacks, was deleted so long ago that it is forgotten."""
    if sum(entry.status == "deleted" for entry in shared.values()) < _MOST_DELETED:
        return roster
    return {name: entry for name, entry in roster.items() if name in shared or not entry.is_shared}


def acknowledged(roster: Roster, shared: Roster) -> Roster:
    return {
        name: entry._replace(is_shared=name in shared and shared[name][:3] == entry[:3])
        for name, entry in roster.items()
    }


def _bounded(roster: Roster) -> Roster:
    deleted = sorted((entry.changed, i) for i, entry in enumerate(roster.values()) if entry.status == "deleted")
    forgotten = {i for _, i in deleted[:-_MOST_DELETED]}
    return (
        {name: entry for i, (name, entry) in enumerate(roster.items()) if i not in forgotten} if forgotten else roster
    )


def lined_up(roster: Roster, prior: Pair | None) -> tuple[Roster, Lineup]:
    """The roster, and the kernel's form of it. Equal rosters share their memory."""
    roster, lineup = _lined_up(tuple(roster.items()), prior)
    # Every request counts a reference to its lineup, and threads that write to one count wait on each other.
    return roster, lineup.copy() if _IS_FREE_THREADED else lineup


@lru_cache(maxsize=32)
def _lined_up(entries: tuple[tuple[Name, Entry], ...], prior: Pair | None) -> tuple[Roster, Lineup]:
    roster = dict(entries)
    live, retired, deleted = ([name for name, entry in entries if entry.status == status] for status in _ORDER)
    if retired and not live:  # workers have each retired the arm that the other kept, so the last of those serves
        live = [max(retired, key=lambda name: roster[name].changed)]
        retired.remove(live[0])
    if len(live) > MAX_ARMS:
        raise ValueError(f"a bandit needs 1 to {MAX_ARMS:,} arms to choose from, not {len(live):,}")
    priors = [roster[name].prior or prior or (math.nan, math.nan) for name in live + retired]
    return roster, Lineup((*live, *retired), len(live), np.array(priors, float).reshape(-1, 2), deleted)
