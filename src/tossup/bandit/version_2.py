"""The migration of release 0.2.0's states and deltas. It must go on reading them just as they were written.

That version sent *parcels* of evidence, each of which covered a range of the stamps of one *origin*. A state held
totals, the ranges that it had counted, and some parcels still whole. Here each parcel becomes an entry of its own, and
the rest of the totals becomes one more. A parcel may come again within a larger one, or within later totals, so its ID
keeps its origin and its first stamp, and its sequence number is its last stamp.

The fields of that version are these:

set                  the stamps of `min_share` and `salt`
totals               whether the arms have their evidence. A delta's is in its parcels
time                 to which the evidence has been aged, or null
delays               how many rewards' delays are known, and their shares among the scales of waiting time
arms                 each has a name, a status, perhaps a prior, the stamps `changed` and `cleared`, and its evidence:
  trials, successes
  pending            the trials that were counted as pending, and for each scale their sum of exp(-age / scale)
  rewards to losses  of real rewards but the `largest`: their number, mean, squared deviations and total below 0
  sums               with features, the moments that the kernel's `moments` describes
ledger.counted       for each origin, the ends of the ranges of stamps that are counted
ledger.horizon       the last stamp of any origin that was dropped
ledger.parcels       by origin. Each has its `stamps`, its evidence, and `post`, which says if it is still due
ledger.founders      the origins that name this history
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._core.serving.evidence import BINARY_WIDTH, REAL_WIDTH, REWARD_LIMIT, TRIALS_LIMIT
from tossup.bandit.fields import bounded, stamp
from tossup.bandit.ledger import MIGRATED, Entry, Ledger

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.bandit.ledger import Sums

_PARCEL, _ANY_ORIGIN = f"{MIGRATED}parcel/", "*"
_PENDING, _WAITS = slice(2, 16), slice(3, 16)  # the columns of a row that its `pending` and the shares of `delays` fill
_COUNT, _REWARD, _SQUARES = (0.0, TRIALS_LIMIT), (-REWARD_LIMIT, REWARD_LIMIT), (0.0, 1e200)
_BINARY_FIELDS = {"trials": (0, _COUNT), "successes": (1, _COUNT)}  # each one's column, and its range
_REAL_FIELDS = {
    "trials": (0, _COUNT),
    "rewards": (1, _COUNT),
    "mean": (BINARY_WIDTH, _REWARD),
    "squares": (BINARY_WIDTH + 1, _SQUARES),
    "losses": (BINARY_WIDTH + 2, _SQUARES),
    "largest": (BINARY_WIDTH + 3, _REWARD),
    "largest_weight": (BINARY_WIDTH + 4, _COUNT),
}
_ROUNDING = 1e-6  # the relative error that sums of products may have gathered


def arm_rows(old: dict[str, Any]) -> list[list[Any]]:
    return [
        [arm["name"], arm["status"], arm.get("changed", 0), arm.get("cleared", 0), *(arm.get("prior") or ())]
        for arm in old["arms"]
    ]


def read_ledger(old: dict[str, Any], sums: Sums, *, as_one: bool) -> tuple[Ledger, frozenset[str]]:
    """Also the replicas that are undelivered.

    A store's state is taken `as_one` entry, since no parcel can follow it.
    """
    counted = {str(origin): list(map(stamp, ends)) for origin, ends in old["ledger"]["counted"].items()}
    for origin, ends in counted.items():
        if not ends or len(ends) % 2 or ends != sorted(ends):
            raise ValueError(f"the stamps of {origin!r} are out of order")
    entries, undelivered = {}, set()
    for origin, parcels in old["ledger"]["parcels"].items():
        for parcel in parcels:
            after, first, last = map(stamp, parcel["stamps"])
            if not after < first <= last:
                raise ValueError(f"a parcel of {origin!r} has the stamps {parcel['stamps']}")
            entries[f"{_PARCEL}{origin}/{first}"] = Entry(last, False, _packed(parcel, old, sums, last))
            if parcel["post"] != "kept":
                undelivered.add(f"{_PARCEL}{origin}/{first}")
    if not old["totals"]:
        return Ledger(entries), frozenset(undelivered)

    arms = [arm for arm in old["arms"] if arm["status"] != "deleted"]
    totals = _packed(old | {"arms": arms}, old, sums, 0)
    # A later state of one history has later stamps or, if a slow clock's came last, more evidence.
    size = 1 + int(sum(arm["trials"] + arm.get("successes", 0) + arm.get("rewards", 0) for arm in arms))
    latest = max([0, *(ends[-1] for ends in counted.values())])
    if as_one:
        latest = max([latest, *(entry.sequence for entry in entries.values())])
        return Ledger({f"{MIGRATED}store": Entry(latest + size, False, totals)}), frozenset()
    if not counted:
        return Ledger(entries), frozenset(undelivered)
    rest = sums.add([totals], removed=[entry.evidence for entry in entries.values()])
    size = max(size - int(sum(sums.trials(*(entry.evidence for entry in entries.values())))), 1)
    founder = min(map(str, old["ledger"]["founders"] or counted))
    entries[f"{MIGRATED}totals/{founder}"] = Entry(latest + size, False, rest)
    counted[_ANY_ORIGIN] = [0, stamp(old["ledger"]["horizon"])]
    return Ledger(entries, counted_stamps=counted), frozenset(undelivered)


def without_repeats(ledger: Ledger) -> Ledger:
    """Less the parcels that lie within others, or within the totals."""
    if max(ledger.entries, default="") < MIGRATED:
        return ledger
    parcels: dict[str, list[tuple[int, int, str]]] = {}
    for replica, entry in ledger.entries.items():
        if replica.startswith(_PARCEL):
            origin, _, first_stamp = replica.removeprefix(_PARCEL).rpartition("/")
            parcels.setdefault(origin, []).append((int(first_stamp), entry.sequence, replica))
    repeats = set()
    for origin, found in parcels.items():
        ends = ledger.counted_stamps.get(origin) or ledger.counted_stamps.get(_ANY_ORIGIN, [])
        ranges = list(zip(ends[::2], ends[1::2], strict=True))
        for first, last, replica in sorted(found):
            if any(after < first and last <= until for after, until in ranges):
                repeats.add(replica)
            ranges.append((first, last))
    return ledger._replace(entries={r: entry for r, entry in ledger.entries.items() if r not in repeats})


def _packed(fields: dict[str, Any], old: dict[str, Any], sums: Sums, stamp: int) -> str:
    """One set of totals, or one parcel. It leaves out any arm that has been deleted since `stamp`, unless that is 0."""
    features, names = old["features"], sums.arm_index.names
    columns = _BINARY_FIELDS if sums.layout.width == BINARY_WIDTH else _REAL_FIELDS
    values = np.zeros((len(names) + 1, sums.layout.values))
    rows = dict(zip(names, values[1:], strict=True))
    for arm in fields["arms"]:
        name = arm["name"]
        if name not in rows:
            continue
        row = rows[name]
        for field, (column, limits) in columns.items():
            row[column] = bounded(arm[field], f"arm {name!r}'s {field}", *limits)
        if "pending" in arm:
            row[_PENDING] = _numbers(arm["pending"], f"arm {name!r}'s pending", len(row[_PENDING]), *_COUNT)
        if features is not None:
            row[REAL_WIDTH:] = _numbers(arm["sums"], f"arm {name!r}'s sums", len(row) - REAL_WIDTH, -1e200, 1e200)
            if not _are_possible(row, features + 1):
                raise ValueError(f"no features and rewards could have arm {name!r}'s sums")
    if fields["delays"] is not None:
        delays = _numbers(fields["delays"], "delays", len(values[0, _PENDING]), 0, 1e200)
        values[0, 0], values[0, _WAITS] = delays[0], delays[1:]
    is_timed = fields["time"] is not None or (fields["arms"] and (old["half_life"] or values[:, _PENDING].any()))
    time = bounded(fields["time"], "time", -1e300, 1e300) if is_timed else math.nan
    return sums.layout.pack(sums.arm_index, values, time, stamp)


def _numbers(values: Any, name: str, size: int, least: float, most: float) -> Floats:
    array = np.array(values)
    if array.shape != (size,) or array.dtype.kind not in "fi" or not least <= array.min() <= array.max() <= most:
        raise ValueError(f"{name} must be {size} numbers from {least:g} to {most:g}")
    return array.astype(float)


def _are_possible(row: Floats, size: int) -> bool:
    """Whether a linear arm's sums agree with its statistics, and its sums of products could be those of any vectors."""
    by_reward, products, origin = row[REAL_WIDTH:][:size], np.zeros((size, size)), row[-size:]
    products[np.triu_indices(size)] = row[REAL_WIDTH + size : -size]
    trials, rewards, (mean, _, losses, largest, weight) = row[0], row[1], row[BINARY_WIDTH:REAL_WIDTH]
    paid = abs(rewards * mean) + 2 * losses + abs(largest * weight)
    squares = np.diag(products)
    if not (
        origin[0] in (0, 1)
        and np.abs(origin).max() <= 1e60
        and abs(products[0, 0] - trials) <= _ROUNDING * (trials + 1)
        and abs(by_reward[0] - rewards * mean - largest * weight) <= _ROUNDING * (paid + 1)
        and np.abs(by_reward).max() <= 2e60 * (paid + 1)
        and squares.min() >= -_ROUNDING
    ):
        return False
    scales = np.sqrt(np.abs(squares) + _ROUNDING)
    with np.errstate(over="ignore"):
        cosines = products / scales / scales[:, np.newaxis]
    return bool(np.abs(cosines).max() < 2 and np.linalg.eigvalsh(cosines, UPLO="U")[0] >= -size * _ROUNDING)
