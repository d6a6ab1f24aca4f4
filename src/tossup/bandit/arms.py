"""Which arms there are: a last-writer-wins register for each name."""

from __future__ import annotations

import math
import sys
import time
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from tossup._core.serving.arm_index import ArmIndex
from tossup.comparison.arms import MAX_ARMS

if TYPE_CHECKING:
    from collections.abc import Mapping

Name = str | int
Status = Literal["live", "retired", "deleted"]
Pair = tuple[float, float]

STATUSES = ("live", "retired", "deleted")  # of two changes with one stamp, the later in this list stands
_MOST_DELETED = 256  # that are remembered, so that a late delta does not bring them back
_CACHED_TABLES = 64  # most collections have one or two, which all their bandits share
_IS_FREE_THREADED = not getattr(sys, "_is_gil_enabled", lambda: True)()


def stamp_after(*others: int) -> int:
    """The time in microseconds, or more if this host's clock is behind: a hybrid logical clock."""
    return max(time.time_ns() // 1000, max(others) + 1)


class Arm(NamedTuple):
    status: Status = "live"
    changed: int = 0  # the stamp of that status; 0 for an arm that a constructor named
    cleared: int = 0  # the stamp of its last deletion. Evidence from before then is void
    prior: Pair | None = None


class ArmTable:
    """It never changes, and `arm_table` gives equal ones as one object, so that what follows from it can be cached."""

    def __init__(self, rows: tuple[tuple[Name, Arm], ...]) -> None:
        self.rows, self.arms = rows, dict(rows)
        self.names = frozenset(self.arms)
        self.live, self.retired, self.deleted = (
            [name for name, arm in rows if arm.status == status] for status in STATUSES
        )
        self._indexes: dict[Pair | None, ArmIndex] = {}

    def arm_index(self, prior: Pair | None) -> ArmIndex:
        """The kernel's form of it, where `prior` is that of the arms with none of their own."""
        if prior not in self._indexes:
            self._indexes[prior] = self._make_index(prior)
        # Every request counts a reference to its arm index, and threads that write to one count wait on each other.
        return self._indexes[prior].copy() if _IS_FREE_THREADED else self._indexes[prior]

    def _make_index(self, prior: Pair | None) -> ArmIndex:
        live, retired = list(self.live), list(self.retired)
        if retired and not live:  # workers have each retired the arm that the other kept, so the last of those serves
            live = [max(retired, key=lambda name: self.arms[name].changed)]
            retired.remove(live[0])
        check_live_arms(len(live))
        arms = [self.arms[name] for name in live + retired]
        priors = np.array([arm.prior or prior or (math.nan, math.nan) for arm in arms], float).reshape(-1, 2)
        cleared = np.array([arm.cleared for arm in arms], np.int64)
        return ArmIndex((*live, *retired), len(live), priors, cleared, self.deleted)

    @cached_property
    def stored_rows(self) -> list[list[Name | float]]:
        return [[name, arm.status, arm.changed, arm.cleared, *(arm.prior or ())] for name, arm in self.rows]

    def with_changes(self, changes: Mapping[Name, Arm]) -> ArmTable:
        """The arms that change move to the end."""
        return arm_table({name: arm for name, arm in self.rows if name not in changes} | dict(changes))

    def changed_arm(self, name: Name, status: Status, prior: Pair | None = None, after: int = 0) -> Arm:
        old = self.arms.get(name, Arm())
        stamp = stamp_after(old.changed, after)
        return Arm(status, stamp, stamp) if status == "deleted" else Arm(status, stamp, old.cleared, prior or old.prior)

    def without_forgotten(self, shared: ArmTable, once_shared: frozenset[Name]) -> ArmTable:
        """An arm that the shared state once had, and now lacks, was deleted so long ago that it is forgotten."""
        if len(shared.deleted) < _MOST_DELETED:
            return self
        earliest = min(shared.arms[name].changed for name in shared.deleted)
        gone = once_shared - shared.names
        return arm_table({name: arm for name, arm in self.rows if name not in gone or arm.changed > earliest})


def check_live_arms(count: int) -> None:
    if count > MAX_ARMS:
        raise ValueError(f"a bandit needs 1 to {MAX_ARMS:,} arms to choose from, not {count:,}")


def arm_table(arms: Mapping[Name, Arm]) -> ArmTable:
    deleted = [name for name, arm in arms.items() if arm.status == "deleted"]
    forgotten = set(sorted(deleted, key=lambda name: arms[name].changed)[:-_MOST_DELETED])
    return _one_copy(tuple((name, arm) for name, arm in arms.items() if name not in forgotten))


_one_copy = lru_cache(_CACHED_TABLES)(ArmTable)
NO_ARMS = arm_table({})


@lru_cache(_CACHED_TABLES)
def joined(ours: ArmTable, theirs: ArmTable) -> ArmTable:
    """Of two words on an arm, the later stands."""
    arms = dict(ours.arms)
    for name, other in theirs.rows:
        if not other.changed:  # a constructor's prior is that worker's own
            other = other._replace(prior=None)
        own = arms.get(name, other)
        earlier, later = sorted([other, own], key=lambda arm: (arm.changed, STATUSES.index(arm.status)))
        prior = later.prior
        if prior is None and earlier.changed >= later.cleared:
            prior = earlier.prior
        arms[name] = later._replace(cleared=max(own.cleared, other.cleared), prior=prior)
    return arm_table(arms)


@lru_cache(_CACHED_TABLES)
def has_deletions(old: ArmTable, new: ArmTable) -> bool:
    return any(name not in new.arms or new.arms[name].cleared > arm.cleared for name, arm in old.rows)
