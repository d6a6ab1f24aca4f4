"""Whose evidence a bandit's totals hold, so that none is counted twice and none is lost.

Each bandit, in each process, is an origin. It seals what it gathers into parcels, each of which covers a stretch of its
own stamps, and it sends them in every delta until a shared state shows that they have come. An account lists the
stretches of one origin that are counted.

Parcels are never split, and stretches are either nested or apart. So that an origin which hears nothing need not hold
ever more parcels, it joins all but its first and last into one. Those are called open, and whoever counts one keeps it,
to take it away when a larger one comes.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping

    from tossup.bandit.evidence import Evidence

Stretch = tuple[int, int]  # the stamps after the first, up to the second
# All but the first are due to the shared state. The last was kept before, and may be settled there, so is never joined.
Post = Literal["kept", "sent", "unsent", "resent"]

ROOM, MOST_ROOM = 256, 8192  # accounts. Once one is dropped, all parcels as old as its last are taken as counted
_HOUR = 3600 * 10**6
_WARY = 64  # the parcels that are kept whole after a sign that history is missing, to go on top of it when it comes
_MOST_INHERITED = 8  # the origins, other than its own, whose parcels a bandit carries
_MOST_STRETCHES = 1024


@dataclass(frozen=True, slots=True, eq=False)
class Parcel:
    after: int  # the origin's last stamp before it, or 0
    first: int  # the stamps at which its first and last parts were sealed
    until: int
    is_open: bool
    post: Post
    evidence: Evidence


class Account(NamedTuple):
    stretches: tuple[Stretch, ...] = ()  # those whose parcels are no longer kept
    parcels: tuple[Parcel, ...] = ()

    @property
    def reach(self) -> tuple[Stretch, ...]:
        return (
            _united([*self.stretches, *((p.after, p.until) for p in self.parcels)]) if self.parcels else self.stretches
        )

    @property
    def is_due(self) -> bool:
        return any(parcel.post != "kept" for parcel in self.parcels)

    def settled(self, which: Callable[[Parcel], bool]) -> Account:
        done = [(parcel.after, parcel.until) for parcel in self.parcels if which(parcel)]
        return Account(_united([*self.stretches, *done]), tuple(p for p in self.parcels if not which(p)))


class Change(NamedTuple):
    added: Parcel
    replaced: list[Parcel]


Parcels = dict[str, tuple[Parcel, ...]]  # by origin


@dataclass(frozen=True, slots=True)
class Ledger:
    accounts: Mapping[str, Account] = field(default_factory=dict)
    horizon: int = 0  # the last stamp of any account that has been dropped
    founders: frozenset[str] = frozenset()  # the first origin that was settled, which names this history
    room: int = ROOM
    wary: int = 0

    def parcels(self, *, due: bool = False) -> Parcels:
        found = (
            (o, tuple(p for p in a.parcels if p.post != "kept" or not due))
            for o, a in self.accounts.items()
            if a.parcels
        )
        return {origin: parcels for origin, parcels in found if parcels}

    def mapped(self, change: Callable[[Parcel], Parcel]) -> Ledger:
        changed = {o: a._replace(parcels=tuple(map(change, a.parcels))) for o, a in self.accounts.items() if a.parcels}
        return replace(self, accounts={**self.accounts, **changed}) if changed else self

    def due(self) -> Ledger:
        """The parcels that are due; and the latest stretch, from which a shared state can tell if it has gone back."""
        accounts = {origin: Account((), parcels) for origin, parcels in self.parcels(due=True).items()}
        ends = [(account.stretches[-1][::-1], origin) for origin, account in self.accounts.items() if account.stretches]
        if accounts and ends:
            (until, after), origin = max(ends)
            accounts[origin] = accounts.get(origin, Account())._replace(stretches=((after, until),))
        return Ledger(accounts, founders=self.founders)

    def sealed(self, origin: str, after: int, stamp: int, evidence: Evidence, half_life: float) -> Ledger:
        """With a further parcel of this bandit's own."""
        accounts = dict(self.accounts)
        inherited = sorted(
            (o for o, a in accounts.items() if a.is_due and o != origin), key=lambda o: accounts[o].reach[-1]
        )
        for old in inherited[:-_MOST_INHERITED]:  # saved and restored so often that their origins must be gone
            account = accounts[old]
            if account.stretches or any(parcel.post != "unsent" for parcel in account.parcels):
                accounts[old] = account.settled(lambda _: True)
                continue
            for parcel in accounts.pop(old).parcels:
                evidence = evidence.plus(parcel.evidence, half_life)
        account = accounts.get(origin, Account(((0, after),) * (after > 0)))
        parcels = list(account.parcels)
        if len(parcels) > 1 and all(parcel.is_open and parcel.post in ("sent", "unsent") for parcel in parcels[-2:]):
            last, middle = parcels.pop(), parcels.pop()
            parcels.append(replace(middle, until=last.until, evidence=middle.evidence.plus(last.evidence, half_life)))
        parcels.append(Parcel(after, stamp, stamp, account.is_due, "unsent", evidence))
        return replace(self, accounts=accounts | {origin: account._replace(parcels=tuple(parcels))})._bounded()

    def absorb(self, incoming: Parcels, *, settle: bool, is_stranger: bool = False) -> tuple[Ledger, list[Change]]:
        """Count what is new of these. A stranger has followed some history that this lacks."""
        accounts, wary, room = dict(self.accounts), self.wary, self.room
        changes: list[Change] = []
        for origin, parcels in incoming.items():
            account = accounts.get(origin, Account(((0, self.horizon),) * (self.horizon > 0)))
            reach = account.reach
            if all(_holds(reach, parcel.first - 1, parcel.until) for parcel in parcels):
                continue
            if origin not in accounts and parcels[0].after and parcels[-1].until - self.horizon < _HOUR:
                room = min(room + 2, MOST_ROOM)  # it is alive, and was dropped only for want of room
            is_missing = is_stranger or not _holds(reach, 0, parcels[0].after)
            wary = wary or _WARY * (settle and is_missing)
            is_new = origin not in accounts
            for parcel in parcels:
                account = _absorbed(account, parcel, changes, remember=is_new)
            accounts[origin] = account
        if not changes and accounts == self.accounts:
            return self, changes
        ledger = replace(self, accounts=accounts, room=room, wary=max(wary - settle, 0))
        return (ledger._settled(incoming) if settle and not ledger.wary else ledger), changes

    def _settled(self, incoming: Parcels) -> Ledger:
        """Keep only what is due, and the open parcels that their origins may yet enlarge."""
        accounts = dict(self.accounts)
        for origin in self.parcels():
            past = incoming[origin][0].after if origin in incoming else 0
            accounts[origin] = accounts[origin].settled(
                lambda p, past=past: p.until <= past or (p.post == "kept" and not p.is_open)  # type: ignore[misc]
            )
        return replace(self, accounts=accounts)._bounded()

    def _bounded(self) -> Ledger:
        accounts, horizon, room = dict(self.accounts), self.horizon, self.room
        founders = self.founders or frozenset([o for o, account in accounts.items() if account.stretches][:1])
        if len(accounts) > room:
            ends = sorted((account.reach[-1][1], origin) for origin, account in accounts.items() if not account.is_due)
            for end, origin in ends[: len(accounts) - room]:
                room -= room > ROOM and ends[-1][0] - end > 24 * _HOUR
                horizon = max(horizon, end)
                del accounts[origin]
        return Ledger(accounts, horizon, founders, room, self.wary)

    def is_related(self, other: Ledger) -> bool:
        return not self.founders.isdisjoint(other.founders)

    def covers(self, other: Ledger) -> bool:
        """Whether it holds all of the other's evidence, but for the parcels that the other keeps."""
        forgotten = self.horizon * self.is_related(other)
        return other.horizon <= forgotten and all(
            _holds(own.reach if own else ((0, forgotten),), *stretch)
            for origin, account in other.accounts.items()
            if (own := self.accounts.get(origin)) != account
            for stretch in account.stretches
        )

    def is_apart(self, other: Ledger) -> bool:
        """Whether they share nothing but parcels that they keep."""
        both = self.accounts.keys() & other.accounts.keys()
        return not self.is_related(other) and not any(
            max(ours[0], theirs[0]) < min(ours[1], theirs[1])
            for origin in both
            for ours in self.accounts[origin].stretches
            for theirs in other.accounts[origin].stretches
        )

    def carries_on(self, other: Ledger) -> bool:
        """Whether it has settled more of some origin that both know."""
        shared = {origin: account for origin, account in self.accounts.items() if origin in other.accounts}
        return not other.covers(Ledger(shared))

    def united(self, other: Ledger) -> Ledger:
        """Of two that are apart, less the parcels that they keep."""
        stretches: dict[str, tuple[Stretch, ...]] = {}
        for origin, account in (*self.accounts.items(), *other.accounts.items()):
            stretches[origin] = _united(stretches.get(origin, ()) + account.stretches)
        accounts = {origin: Account(found) for origin, found in stretches.items() if found}
        return Ledger(accounts, max(self.horizon, other.horizon), self.founders | other.founders, self.room)

    def made_wary(self) -> Ledger:
        return replace(self, wary=_WARY)

    def times(self) -> Iterator[float]:
        return (parcel.evidence.time for account in self.accounts.values() for parcel in account.parcels)


def _absorbed(account: Account, parcel: Parcel, changes: list[Change], *, remember: bool) -> Account:
    """With `remember`, the origin's account had been dropped, so an open parcel is kept though it is counted."""
    inside = [kept for kept in account.parcels if parcel.first <= kept.first and kept.until <= parcel.until]
    enlarges = bool(inside) and inside[0].first == parcel.first and inside[0].until < parcel.until
    if _holds(account.reach, parcel.first - 1, parcel.until) and not enlarges:
        return account._replace(parcels=(*account.parcels, parcel)) if remember and parcel.is_open else account
    is_fresh = not any(low < parcel.until and parcel.first <= high for low, high in account.stretches)
    if is_fresh or enlarges:
        changes.append(Change(parcel, inside))
    outside = [kept for kept in account.parcels if kept not in inside]
    return account._replace(parcels=tuple(sorted([*outside, parcel], key=lambda kept: kept.first)))


def _holds(stretches: Iterable[Stretch], after: int, until: int) -> bool:
    return after == until or any(low <= after and until <= high for low, high in stretches)


def _united(stretches: Iterable[Stretch]) -> tuple[Stretch, ...]:
    found: list[Stretch] = []
    for low, high in sorted(stretches):
        if found and low <= found[-1][1]:
            low, high = found[-1][0], max(found.pop()[1], high)
        found.append((low, high))
    return tuple(found if len(found) <= _MOST_STRETCHES else [(found[0][0], found[1][1]), *found[2:]])
