"""Whose evidence a bandit holds: a counter CRDT with an entry for each replica (Shapiro and others, 2011).

A *replica* is one bandit in one process. Its *entry* holds all that it has ever gathered, with a *sequence number* that
it raises each time that grows. Two ledgers *join* by keeping each replica's later entry, so messages may be repeated,
reordered or lost. The evidence is the sum of the entries.

Entries would pile up as workers restart, so the shared state *compacts* old ones into one sum, the *base*. It keeps
their sequence numbers for a while, and then forgets those too. A *horizon* is the greatest ID that has been forgotten,
so a replica whose ID is past it has certainly not been. A replica that stops gracefully *closes* its entry. That one
can never change or come late, so it is compacted and forgotten far sooner.

docs/protocol.md states the invariants, and tests/bandit/test_protocol.py checks them.
"""

from __future__ import annotations

import math
import os
import re
from typing import TYPE_CHECKING, NamedTuple

from tossup._core.serving.evidence import time_of, without_deleted
from tossup.bandit.arms import stamp_after

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping, Sequence

    from tossup._core.serving.arm_index import ArmIndex
    from tossup._core.serving.evidence import Layout

MOST_OPEN = 1024  # entries. Each may be a living worker's, which can be restored exactly only while it is kept whole
MOST_OPEN_BYTES, FEWEST_OPEN = 1 << 20, 16  # since an entry with many features is large
MOST_CLOSED = 8  # entries. They are kept so that two histories can still be joined after a short split
MOST_REMEMBERED = 8192  # sequence numbers of open entries in the base. They take 30 bytes each
MOST_REMEMBERED_CLOSED = 32
MOST_FOUNDERS = 16

MIGRATED = "v2/"  # starts the ID of evidence from an earlier format. It sorts past any horizon, and is never compacted
_STAMP_DIGITS = 14
_STAMP = re.compile(f"[0-9a-f]{{{_STAMP_DIGITS}}}")


def new_replica(horizon: str) -> str:
    """An ID past the horizon. IDs start with the time, so that those of workers yet to start will be past it too."""
    return f"{stamp_after(birth_of(horizon)):0{_STAMP_DIGITS}x}{os.urandom(6).hex()}"


def birth_of(replica: str) -> int:
    """The stamp in an ID, or 0 if it has none."""
    found = _STAMP.match(replica)
    return int(found[0], 16) if found else 0


class Entry(NamedTuple):
    sequence: int
    is_closed: bool
    evidence: str  # packed


class Sums(NamedTuple):
    """Arithmetic on one bandit's packed evidence."""

    layout: Layout
    arm_index: ArmIndex

    def add(self, added: Sequence[str | None], removed: Sequence[str] = ()) -> str:
        return self.layout.combine(self.arm_index, [part for part in added if part is not None], removed)

    def trials(self, *parts: str) -> list[float]:
        """In each part, as of one time."""
        latest = max((time for time in map(time_of, parts) if not math.isnan(time)), default=math.nan)
        return [self.layout.trials(self.arm_index, part, latest) for part in parts]


class Ledger(NamedTuple):
    """A value: no method changes it, or its mappings."""

    entries: Mapping[str, Entry] = {}  # by replica, with the one that was last written at the end
    base: str | None = None
    compacted: Mapping[str, int] = {}  # the sequence numbers of the open entries that are in the base
    compacted_closed: Mapping[str, int] = {}
    horizon: str = ""
    open_horizon: str = ""  # the same, among entries that had not been closed
    founders: frozenset[str] = frozenset()  # the first replica of this history, and of any that have joined it
    counted_stamps: Mapping[str, list[int]] = {}  # what a state of version 2 had counted, as version_2.py explains

    def parts(self) -> list[str]:
        """The packed evidence that adds up to the whole."""
        parts = [entry.evidence for entry in self.entries.values()]
        return parts if self.base is None else [self.base, *parts]

    def sequence_of(self, replica: str) -> int:
        """The latest that is known to be counted, or 0."""
        if replica in self.entries:
            return self.entries[replica].sequence
        return self.compacted.get(replica) or self.compacted_closed.get(replica, 0)

    def lacks(self, replica: str, entry: Entry) -> bool:
        if replica in self.entries:
            known = self.entries[replica]  # closing changes no evidence, so it keeps the number
            return (known.sequence, known.is_closed) < (entry.sequence, entry.is_closed)
        return self.sequence_of(replica) < entry.sequence

    def with_entry(self, replica: str, entry: Entry) -> Ledger:
        entries = dict(self.entries)
        entries.pop(replica, None)
        entries[replica] = entry
        return self._replace(entries=entries)

    def without_deleted(self, arm_index: ArmIndex) -> Ledger:
        entries = {
            replica: entry._replace(evidence=without_deleted(arm_index, entry.evidence))
            for replica, entry in self.entries.items()
        }
        return self._replace(entries=entries, base=self.base and without_deleted(arm_index, self.base))

    def is_related(self, other: Ledger) -> bool:
        return not self.founders.isdisjoint(other.founders)

    def holds_base_of(self, other: Ledger) -> bool:
        """Whether it has counted all that the other has compacted."""
        if other.base is None:
            return True
        horizon = self.horizon if self.is_related(other) else ""
        if other.horizon > horizon:
            return False
        for ours, theirs in (self.compacted, other.compacted), (self.compacted_closed, other.compacted_closed):
            for replica, sequence in theirs.items() - ours.items():
                known = self.sequence_of(replica)
                if known < sequence and (known or replica > horizon):
                    return False
        return True

    def is_apart_from(self, other: Ledger) -> bool:
        """Whether neither base holds anything that the other ledger has."""
        return not self.is_related(other) and not any(
            second.sequence_of(replica)
            for first, second in [(self, other), (other, self)]
            for replica in [*first.compacted, *first.compacted_closed]
        )

    def compact(self, sums: Sums) -> Ledger:
        """Within its bounds. Only the shared state may do this, since two different bases cannot be joined."""
        ledger = self
        if self.entries and not self.founders:
            ledger = self._replace(founders=frozenset([min(self.entries)]))
        old = self._surplus()
        if not old:
            return ledger
        entries, compacted, closed = dict(self.entries), dict(self.compacted), dict(self.compacted_closed)
        base = sums.add([self.base, *(entries[replica].evidence for replica in old)])
        for replica in old:
            entry = entries.pop(replica)
            (closed if entry.is_closed else compacted)[replica] = entry.sequence

        horizon, open_horizon = self.horizon, self.open_horizon
        for replica in list(closed)[:-MOST_REMEMBERED_CLOSED]:
            horizon = max(horizon, replica)
            del closed[replica]
        if len(compacted) > MOST_REMEMBERED:
            # The lowest IDs of the older half go, so that one fast clock does not carry the horizon into the future.
            older = sorted(list(compacted)[: len(compacted) - MOST_REMEMBERED // 2])
            for replica in older[: len(compacted) - MOST_REMEMBERED * 7 // 8]:
                open_horizon = max(open_horizon, replica)
                del compacted[replica]
        horizon = max(horizon, open_horizon)
        return Ledger(entries, base, compacted, closed, horizon, open_horizon, ledger.founders, self.counted_stamps)

    def _surplus(self) -> list[str]:
        """The replicas to compact."""
        if len(self.entries) <= min(MOST_CLOSED, FEWEST_OPEN):
            return []
        closed = [replica for replica, entry in self.entries.items() if entry.is_closed]
        sizes = {
            replica: len(entry.evidence)
            for replica, entry in self.entries.items()
            if not (entry.is_closed or replica.startswith(MIGRATED))
        }
        room = max(FEWEST_OPEN, min(MOST_OPEN, MOST_OPEN_BYTES * len(sizes) // max(sum(sizes.values()), 1)))
        idle = list(sizes)[: len(sizes) - room + room // 8] if len(sizes) > room else []  # several, to do this seldom
        return closed[:-MOST_CLOSED] + idle


class Claims(NamedTuple):
    """What a replica knows of the entries that it holds, which their ledger cannot show."""

    undelivered: Collection[str]  # the replicas whose entries it has never seen in a shared state
    own: str | None = None
    earlier: Sequence[Entry] = ()  # of its own entry: the last that it has seen there, and the one before this


class Joined(NamedTuple):
    ledger: Ledger
    has_new_base: bool  # whether the first ledger lacked something in the second's base
    unplaced: list[str]  # a sentence on each piece of evidence that could not be counted safely


def join(first: Ledger, second: Ledger, claims: Claims, sums: Sums) -> Joined:
    """All the evidence of both. One ledger's base is built upon: the first's, if that loses nothing."""
    unplaced: list[str] = []
    if first.holds_base_of(second):
        return Joined(_with_entries_of(first, second, claims, sums, unplaced), False, unplaced)
    if first.is_apart_from(second):
        both = _with_entries_of(first, second, claims, sums, unplaced)._replace(
            base=sums.add([first.base, second.base]),
            compacted={**second.compacted, **first.compacted},
            compacted_closed={**second.compacted_closed, **first.compacted_closed},
            horizon=max(first.horizon, second.horizon),
            open_horizon=max(first.open_horizon, second.open_horizon),
        )
        return Joined(both, True, unplaced)
    if not second.holds_base_of(first):
        assert first.base is not None
        assert second.base is not None
        kept, other = sums.trials(first.base, second.base)
        unplaced.append(
            f"two histories of the shared state have each compacted what the other lacks, and only the larger can "
            f"stand; up to {min(kept, other):,.0f} trials of stopped or idle workers are lost"
        )
        if kept >= other:
            return Joined(_with_entries_of(first, second, claims, sums, unplaced), False, unplaced)
    return Joined(_with_entries_of(second, first, claims, sums, unplaced), True, unplaced)


def _with_entries_of(host: Ledger, guest: Ledger, claims: Claims, sums: Sums, unplaced: list[str]) -> Ledger:
    entries, base, compacted = dict(host.entries), host.base, host.compacted
    for replica, entry in guest.entries.items():
        if entries.get(replica) == entry or not host.lacks(replica, entry):
            continue
        counted, is_undelivered = host.sequence_of(replica), replica in claims.undelivered and not entry.is_closed
        if counted and replica not in entries:
            # Its earlier entry is in the base. The replica itself can say what that held, so that it comes out again.
            earlier = [old.evidence for old in claims.earlier if replica == claims.own and old.sequence == counted]
            if not earlier:
                unplaced.append(_too_late(entry, sums))
                continue
            base = sums.add([base], removed=earlier[:1])
            compacted = {other: sequence for other, sequence in compacted.items() if other != replica}
        elif not counted and _may_be_forgotten(host, guest, replica, is_undelivered or replica == claims.own):
            if is_undelivered:
                unplaced.append(_too_late(entry, sums))
            continue
        entries.pop(replica, None)
        entries[replica] = entry

    founders = host.founders
    if not guest.founders <= founders:
        founders = frozenset(sorted(founders | guest.founders)[:MOST_FOUNDERS])
    stamps = host.counted_stamps
    if guest.counted_stamps:
        stamps = {**guest.counted_stamps, **stamps}
        stamps |= {origin: ends for origin, ends in guest.counted_stamps.items() if ends[-1] > stamps[origin][-1]}
    return Ledger(entries, base, compacted, host.compacted_closed, host.horizon, host.open_horizon, founders, stamps)


def _may_be_forgotten(host: Ledger, guest: Ledger, replica: str, is_surely_open: bool) -> bool:
    """Of a replica that the host does not know. One that a copy has yet to deliver is never closed."""
    if is_surely_open:
        return replica <= host.open_horizon
    return replica <= host.horizon and host.is_related(guest)


def _too_late(entry: Entry, sums: Sums) -> str:
    return (
        f"up to {sums.trials(entry.evidence)[0]:,.0f} trials are left out, since they come from a worker that the "
        "shared state has forgotten, and may have been counted before. Rebase workers more often, and check "
        "their clocks"
    )
