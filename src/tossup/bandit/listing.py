"""What a store holds."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tossup._core.serving.evidence import time_of
from tossup._display import Printable, Report
from tossup.bandit import storage
from tossup.bandit.bandit import Bandit
from tossup.bandit.feed import key_of
from tossup.bandit.linear import LinearBandit

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from tossup.bandit.arms import Name
    from tossup.bandit.stores.interface import Record, Storage

_PAGE = 500


class ListedArm(NamedTuple):
    name: str  # of the store
    key: Name
    arm: Name
    status: str
    trials: float
    total: float
    share: float | None  # of the traffic; or None, if that depends on features


@dataclass(frozen=True, repr=False)
class Listing(Printable):
    arms: list[ListedArm]
    problems: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {"arms": [arm._asdict() for arm in self.arms], "problems": self.problems}

    def _report(self) -> Report:
        rows = [
            [
                *map(_shown, row[:4]),
                f"{row.trials:,.0f}",
                f"{row.total:,.0f}" if row.total.is_integer() else f"{row.total:,.2f}",
                "" if row.share is None else f"{row.share:.1%}",
            ]
            for row in self.arms
        ]
        notes = self.problems or ([] if rows else ["It holds no bandits."])
        return Report(["name", "key", "arm", "status", "trials", "reward", "traffic"], rows, notes, labels=4)


def _shown(name: Name) -> str:
    """A string of digits is quoted, to tell it from the integer, which is another name."""
    return f'"{name}"' if isinstance(name, str) and name.removeprefix("-").isdecimal() else str(name)


def list_stores(stores: Iterable[Storage], key: str | None = None) -> Listing:
    """Each bandit as of its last write. With a `key`, only those whose key reads as that."""
    listing = Listing([], [])
    for store in stores:
        for found, record in sorted(_records(store, key, listing.problems), key=_integers_first):
            try:
                listing.arms.extend(_arms(store.name, found, record))
            except ValueError as error:
                listing.problems.append(f"The bandit for {found!r} in {store.name!r} cannot be read: {error}.")
    if key is not None and not (listing.arms or listing.problems):
        raise ValueError(f"there is no bandit with the key {key!r}")
    return listing


def _integers_first(pair: tuple[Name, Record]) -> tuple[bool, Name]:
    return isinstance(pair[0], str), pair[0]


def _records(store: Storage, wanted_key: str | None, problems: list[str]) -> Iterator[tuple[Name, Record]]:
    keys: dict[str, Name] = {}  # by field
    cursor, has_more = None, True
    while has_more:
        changes = store.poll(0, cursor, _PAGE)
        cursor, has_more = changes.cursor, changes.has_more
        for field, _ in changes.fields:
            key = key_of(field)
            if key is None:
                problems.append(f"{store.name!r} has the key {field!r}, which tossup did not write.")
            elif wanted_key in (None, str(key)):
                keys[field] = key
    fields = list(keys)
    for start in range(0, len(fields), _PAGE):
        page = fields[start : start + _PAGE]
        yield from zip([keys[field] for field in page], store.read(page), strict=True)


def _arms(name: str, key: Name, record: Record) -> list[ListedArm]:
    state = storage.load_record(record)
    if state is None:
        return []
    times = [found for found in map(time_of, state.ledger.parts()) if not math.isnan(found)]
    now = max(times, default=time.time())  # its clock may be any
    kind = LinearBandit if state.settings.features else Bandit
    bandit = kind.from_json(storage.dump(storage.STATE, state), clock=lambda: now)
    shares = {}
    if isinstance(bandit, Bandit) and bandit.arms:
        shares = dict(zip(bandit.arms, bandit.allocation().tolist(), strict=True))
    return [
        ListedArm(name, key, arm, "live" if arm in bandit.arms else "retired", **counts, share=shares.get(arm))
        for arm, counts in bandit.evidence().items()
    ]
