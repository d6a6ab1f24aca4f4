"""A `State` as JSON. docs/sharing.md gives the format."""

from __future__ import annotations

import json
import math
from functools import lru_cache
from typing import Any

import numpy as np

from tossup._core.integrating.comparison import MIN_SHAPE
from tossup._core.serving.linear import MOST_FEATURES, pitch_of
from tossup._core.serving.rows import BINARY_WIDTH, REAL_WIDTH, REWARD_LIMIT, TRIALS_LIMIT
from tossup.bandit.evidence import LARGEST, OPENED, Evidence, Name
from tossup.bandit.fields import bounded, pair, stamp
from tossup.bandit.ledger import MOST_ROOM, ROOM, Account, Ledger, Parcel
from tossup.bandit.roster import Entry, Pair, Roster
from tossup.bandit.state import Dial, Settings, State
from tossup.bandit.version_1 import upgraded

STATE, DELTA = "tossup.bandit", "tossup.bandit.delta"
VERSION = 2

_COUNT, _REWARD, _SQUARES = (0.0, TRIALS_LIMIT), (-REWARD_LIMIT, REWARD_LIMIT), (0.0, 1e200)
_BINARY = {"trials": (0, _COUNT), "successes": (1, _COUNT)}  # each field's column, and its range
_REAL = {
    "trials": (0, _COUNT),
    "rewards": (1, _COUNT),
    **dict(zip(["mean", "squares", "losses"], enumerate([_REWARD, _SQUARES, _SQUARES], BINARY_WIDTH), strict=True)),
    "largest": (LARGEST, _REWARD),
    "largest_weight": (LARGEST + 1, _COUNT),
}
_LONGEST_DELAY = 4.0**11


def read_prior(prior: Any, reward: str) -> Pair | None:
    if prior is None:
        return None
    if reward == "binary":
        return pair(prior, "the prior's shapes", MIN_SHAPE, 1e11)
    low, high = pair(prior, "the prior's rewards", *_REWARD)
    if low >= high:
        raise ValueError(f"for real rewards, the prior is a low and a high reward, not {(low, high)}")
    return low, high


def read_settings(reward: Any, prior: Any, half_life: Any, delay: Any, features: Any) -> Settings:
    if reward not in ("binary", "real"):
        raise ValueError(f"reward must be 'binary' or 'real', not {reward!r}")
    if features is not None and (type(features) is not int or not 1 <= features <= MOST_FEATURES):
        raise ValueError(f"features must be a whole number from 1 to {MOST_FEATURES}, not {features!r}")
    half_life = None if half_life is None else bounded(half_life, "half_life", 1e-9, 1e18)
    delay = None if delay is None else bounded(delay, "delay, in the clock's unit,", 0.25, _LONGEST_DELAY)
    return _one_copy(Settings(reward, read_prior(prior, reward), half_life, delay, features))


@lru_cache
def _one_copy(settings: Settings) -> Settings:
    return settings


def dump(kind: str, state: State) -> str:
    settings, ledger = state.settings, state.ledger
    totals = _evidence_fields(state.totals, settings)
    known = {arm["name"]: arm for arm in totals["arms"]}
    totals["arms"] = [{"name": name, **_entry_fields(e), **known.get(name, {})} for name, e in state.roster.items()]
    document = {
        "format": kind,
        "version": VERSION,
        **settings._asdict(),
        "min_share": state.min_share.value,
        "salt": state.salt.value,
        "set": [state.min_share.stamp, state.salt.stamp],
        "totals": state.evidence is not None,
        **totals,
        "ledger": {
            "counted": {o: [end for s in a.stretches for end in s] for o, a in ledger.accounts.items() if a.stretches},
            "parcels": {o: [_parcel_fields(p, settings) for p in kept] for o, kept in ledger.parcels().items()},
            "horizon": ledger.horizon,
            "founders": sorted(ledger.founders),
            "room": ledger.room,
            "wary": ledger.wary,
        },
    }
    return json.dumps(document, separators=(",", ":"), allow_nan=False)


def _entry_fields(entry: Entry) -> dict[str, Any]:
    optional = {"changed": entry.changed, "cleared": entry.cleared, "prior": entry.prior, "shared": entry.is_shared}
    return {"status": entry.status, **{name: value for name, value in optional.items() if value}}


def _parcel_fields(parcel: Parcel, settings: Settings) -> dict[str, Any]:
    stamps = [parcel.after, parcel.first, parcel.until]
    return {
        "stamps": stamps,
        "open": parcel.is_open,
        "post": parcel.post,
        **_evidence_fields(parcel.evidence, settings),
    }


def _evidence_fields(evidence: Evidence, settings: Settings) -> dict[str, Any]:
    (delays, *rows), arms = evidence.rows[:, :REAL_WIDTH].tolist(), []
    fields = _BINARY if settings.width == BINARY_WIDTH else _REAL
    for name, row in zip(evidence.names, rows, strict=True):
        arm = {"name": name, **{field: row[column] for field, (column, _) in fields.items()}}
        arms.append(arm | {"pending": row[OPENED:BINARY_WIDTH]} if row[OPENED] else arm)
    if settings.features is not None:
        for arm, sums in zip(arms, evidence.rows[1:, _stored_sums(settings.features)].tolist(), strict=True):
            arm["sums"] = sums
    return {
        "time": None if math.isnan(evidence.time) else evidence.time,
        "delays": [delays[0], *delays[OPENED + 1 : BINARY_WIDTH]] if delays[0] else None,
        "arms": arms,
    }


@lru_cache
def _stored_sums(features: int) -> Any:
    """The columns of reward * u, of the upper triangle of u u', and of the origin."""
    pitch, (i, j) = pitch_of(features), np.triu_indices(features + 1)
    return REAL_WIDTH + np.r_[: features + 1, pitch * (i + 1) + j, pitch * (features + 2) + np.arange(features + 1)]


def load(kind: str, text: str | bytes) -> State:
    subject = "the bandit's state" if kind == STATE else "the delta"
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{subject} is not valid JSON: {error}") from None
    found = document.get("format") if isinstance(document, dict) else None
    if found != kind:
        raise ValueError(f"{subject} must have the format {kind!r}, not {found!r}")
    version = document.get("version")
    if type(version) is not int or not 1 <= version <= VERSION:
        raise ValueError(f"{subject} has version {version!r}, but this release of tossup reads up to version {VERSION}")
    try:
        state = _read(upgraded(document, is_state=kind == STATE) if version == 1 else document)
    except KeyError as error:
        raise ValueError(f"{subject} is damaged: {error} is missing") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{subject} is damaged: {error}") from None
    if kind == STATE and state.evidence is None:
        raise ValueError(f"{subject} is damaged: it has no totals")
    return state


def _read(document: dict[str, Any]) -> State:
    settings = read_settings(*(document[name] for name in Settings._fields))
    min_share = bounded(document["min_share"], "min_share", 0, 1)
    dials = zip([min_share, stamp(document["salt"])], map(stamp, document["set"]), strict=True)
    roster: Roster = {}
    for arm in document["arms"]:
        if _name(arm) in roster:
            raise ValueError(f"two arms are named {arm['name']!r}")
        if arm["status"] not in ("live", "retired", "deleted"):
            raise ValueError(f"arm {arm['name']!r} has the status {arm['status']!r}")
        stamps, prior = (stamp(arm.get(name, 0)) for name in ("changed", "cleared")), arm.get("prior")
        roster[arm["name"]] = Entry(arm["status"], *stamps, read_prior(prior, settings.reward), "shared" in arm)  # type: ignore[call-arg, arg-type]
    arms = [arm for arm in document["arms"] if arm["status"] != "deleted"]
    evidence = _read_evidence(document | {"arms": arms}, settings) if document["totals"] else None
    return State(settings, *map(Dial._make, dials), roster, _read_ledger(document["ledger"], settings), evidence)  # type: ignore[call-arg, arg-type]


def _name(arm: Any) -> Name:
    if not isinstance(arm, dict) or type(arm["name"]) not in (str, int):
        raise ValueError(f"{arm!r} is not an arm")
    return arm["name"]  # type: ignore[no-any-return]


def _read_ledger(fields: dict[str, Any], settings: Settings) -> Ledger:
    accounts = {}
    for origin, ends in fields["counted"].items():
        if not ends or ends != sorted(map(stamp, ends)):
            raise ValueError(f"the stamps of {origin!r} are out of order")
        accounts[origin] = Account(tuple(zip(ends[::2], ends[1::2], strict=True)))
    for origin, stored in fields["parcels"].items():
        parcels = []
        for parcel in stored:
            after, first, until = map(stamp, parcel["stamps"])
            if not (after < first <= until and parcel["post"] in ("kept", "sent", "unsent", "resent")):
                raise ValueError(f"a parcel of {origin!r} has the stamps {parcel['stamps']}, and is {parcel['post']!r}")
            parcels.append(
                Parcel(after, first, until, bool(parcel["open"]), parcel["post"], _read_evidence(parcel, settings))
            )
        if parcels:
            accounts[origin] = accounts.get(origin, Account())._replace(parcels=tuple(parcels))
    room, wary = (
        int(bounded(fields["room"], "room", ROOM, MOST_ROOM)),
        int(bounded(fields["wary"], "wary", 0, MOST_ROOM)),
    )
    return Ledger(accounts, stamp(fields["horizon"]), frozenset(map(str, fields["founders"])), room, wary)


def _read_evidence(fields: dict[str, Any], settings: Settings) -> Evidence:
    names, rows = tuple(map(_name, fields["arms"])), np.zeros((len(fields["arms"]) + 1, settings.width))
    columns = _BINARY if settings.width == BINARY_WIDTH else _REAL
    for row, name, arm in zip(rows[1:], names, fields["arms"], strict=True):
        for field, (column, limits) in columns.items():
            row[column] = bounded(arm[field], f"arm {name!r}'s {field}", *limits)
        if "pending" in arm:
            row[OPENED:BINARY_WIDTH] = _numbers(
                arm["pending"], f"arm {name!r}'s pending", BINARY_WIDTH - OPENED, *_COUNT
            )
        if settings.features is not None:
            places = _stored_sums(settings.features)
            row[places] = _numbers(arm["sums"], f"arm {name!r}'s sums", len(places), -1e200, 1e200)
    if fields["delays"] is not None:
        delays = _numbers(fields["delays"], "delays", BINARY_WIDTH - OPENED, 0, 1e200)
        rows[0, 0], rows[0, OPENED + 1 : BINARY_WIDTH] = delays[0], delays[1:]
    is_timed = fields["time"] is not None or (names and (settings.half_life or rows[:, OPENED].any()))
    return Evidence(names, rows, bounded(fields["time"], "time", -1e300, 1e300) if is_timed else math.nan)


def _numbers(values: Any, name: str, size: int, least: float, most: float) -> Any:
    array = np.array(values)
    if array.shape != (size,) or array.dtype.kind not in "fi" or not least <= array.min() <= array.max() <= most:
        raise ValueError(f"{name} must be {size} numbers from {least:g} to {most:g}")
    return array
