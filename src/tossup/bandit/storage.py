"""A `State` as JSON. docs/protocol.md gives the format."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tossup._core.integrating.comparison import MIN_SHAPE
from tossup._core.serving.evidence import REWARD_LIMIT
from tossup._core.serving.linear import MOST_FEATURES
from tossup.bandit import version_1, version_2
from tossup.bandit.arms import STATUSES, Arm, ArmTable, Name, Pair, arm_table
from tossup.bandit.fields import bounded, pair, stamp
from tossup.bandit.ledger import Entry, Ledger
from tossup.bandit.state import SHARED, Delivery, Register, Settings, State

if TYPE_CHECKING:
    from tossup.bandit.stores.interface import Record

STATE, DELTA = "tossup.bandit", "tossup.bandit.delta"
VERSION = 3

_LONGEST_DELAY = 4.0**11  # the last of the kernel's scales of waiting time
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def read_prior(prior: Any, reward: str) -> Pair | None:
    if prior is None:
        return None
    if reward == "binary":
        return pair(prior, "the prior's shapes", MIN_SHAPE, 1e11)
    low, high = pair(prior, "the prior's rewards", -REWARD_LIMIT, REWARD_LIMIT)
    if low >= high:
        raise ValueError(f"for real rewards, the prior is a low and a high reward, not {(low, high)}")
    return low, high


def read_settings(reward: Any, prior: Any, half_life: Any, delay: Any, features: Any) -> Settings:
    if reward not in ("binary", "real"):
        raise ValueError(f"reward must be 'binary' or 'real', not {reward!r}")
    return _read_settings(reward, read_prior(prior, reward), half_life, delay, features)


@lru_cache(typed=True)
def _read_settings(reward: str, prior: Pair | None, half_life: Any, delay: Any, features: Any) -> Settings:
    if features is not None and (type(features) is not int or not 1 <= features <= MOST_FEATURES):
        raise ValueError(f"features must be a whole number from 1 to {MOST_FEATURES}, not {features!r}")
    half_life = None if half_life is None else bounded(half_life, "half_life", 1e-9, 1e18)
    delay = None if delay is None else bounded(delay, "delay, in the clock's unit,", 0.25, _LONGEST_DELAY)
    return Settings(reward, prior, half_life, delay, features)


def dump(kind: str, state: State) -> str:
    settings, ledger, delivery = state.settings, state.ledger, state.delivery
    document = {
        "format": kind,
        "version": VERSION,
        "reward": settings.reward,
        "prior": settings.prior,
        "half_life": settings.half_life,
        "delay": settings.delay,
        "features": settings.features,
        "min_share": state.min_share,
        "salt": state.salt,
        "arms": state.arms.stored_rows,
        "swings": state.swings,
        "founders": sorted(ledger.founders),
        "entries": ledger.entries,
    }
    if ledger.base is not None:
        document["base"] = {
            "evidence": ledger.base,
            "open": ledger.compacted,
            "closed": ledger.compacted_closed,
            "horizon": ledger.horizon,
            "open_horizon": ledger.open_horizon,
        }
    if ledger.counted_stamps:
        document["counted_stamps"] = ledger.counted_stamps
    if delivery != SHARED:
        document["delivery"] = delivery._asdict() | {
            "undelivered": sorted(delivery.undelivered),
            "missing": sorted(delivery.missing),
            "shared_arms": [name for name in state.arms.arms if name in delivery.shared_arms],
        }
    return _encode(document)


def load(kind: str, text: str | bytes, *, is_from_store: bool = False) -> State:
    """The packed evidence is checked when the kernel reads it."""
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
        if version == VERSION:
            return _read(document)
        if version == 1:
            document = version_1.upgraded(document, is_state=kind == STATE)
        if kind == STATE and not document["totals"]:
            raise ValueError("it has no totals")
        return _read_version_2(document, is_delta=kind == DELTA, is_from_store=is_from_store)
    except KeyError as error:
        raise ValueError(f"{subject} is damaged: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"{subject} is damaged: {error}") from None


def load_record(record: Record) -> State | None:
    """What a store has for one key, in either format or in both."""
    state = load(STATE, record.text.decode()) if record.text else None
    if record.legacy is None:
        return state
    legacy = load(STATE, record.legacy, is_from_store=True)
    if state is None:
        return legacy
    return state.merged(legacy, follows=True)[0]._replace(delivery=SHARED, swings=state.swings)


def _read_head(document: dict[str, Any], min_share: Any, salt: Any, arms: Any) -> tuple[Any, ...]:
    """The settings, the registers and the arms."""
    settings = read_settings(
        document["reward"], document["prior"], document["half_life"], document["delay"], document["features"]
    )
    (share, share_stamp), (salt, salt_stamp) = min_share, salt
    return (
        settings,
        Register(bounded(share, "min_share", 0, 1), stamp(share_stamp)),
        Register(stamp(salt), stamp(salt_stamp)),
        _read_arms(tuple(map(tuple, arms)), settings.reward),
    )


@lru_cache(64)
def _read_arms(rows: tuple[tuple[Any, ...], ...], reward: str) -> ArmTable:
    arms: dict[Name, Arm] = {}
    for name, status, changed, cleared, *prior in rows:
        if type(name) not in (str, int):
            raise ValueError(f"{name!r} is not the name of an arm")
        if name in arms:
            raise ValueError(f"two arms are named {name!r}")
        if status not in STATUSES:
            raise ValueError(f"arm {name!r} has the status {status!r}")
        arms[name] = Arm(status, stamp(changed), stamp(cleared), read_prior(prior or None, reward))
    return arm_table(arms)


def _read(document: dict[str, Any]) -> State:
    head = _read_head(document, document["min_share"], document["salt"], document["arms"])
    entries = {replica: _entry(*fields) for replica, fields in document["entries"].items()}
    ledger = Ledger(entries, founders=frozenset(map(_text, document["founders"])))
    if "base" in document:
        base = document["base"]
        ledger = ledger._replace(
            base=_text(base["evidence"]),
            compacted=_sequences(base["open"]),
            compacted_closed=_sequences(base["closed"]),
            horizon=_text(base["horizon"]),
            open_horizon=_text(base["open_horizon"]),
        )
    if "counted_stamps" in document:
        stamps = {origin: list(map(stamp, ends)) for origin, ends in document["counted_stamps"].items() if ends}
        ledger = ledger._replace(counted_stamps=stamps)
    delivery, swings = SHARED, document["swings"]
    if "delivery" in document:
        fields = document["delivery"]
        delivery = Delivery(
            undelivered=frozenset(map(_text, fields["undelivered"])),
            missing=frozenset(map(_text, fields["missing"])),
            is_base_missing=bool(fields["is_base_missing"]),
            shared_arms=frozenset(fields["shared_arms"]),
            is_alone=bool(fields["is_alone"]),
            sender=None if fields["sender"] is None else _text(fields["sender"]),
            earlier=tuple(_entry(*entry) for entry in fields["earlier"]),
        )
    return State._make((*head, ledger, delivery, None if swings is None else _text(swings)))


def _read_version_2(old: dict[str, Any], *, is_delta: bool, is_from_store: bool) -> State:
    share_stamp, salt_stamp = old["set"]
    head = _read_head(old, (old["min_share"], share_stamp), (old["salt"], salt_stamp), version_2.arm_rows(old))
    state = State._make((*head, Ledger(), SHARED, None))
    ledger, undelivered = version_2.read_ledger(old, state.sums, as_one=is_from_store)
    delivery = Delivery(
        undelivered=undelivered,
        shared_arms=frozenset(arm["name"] for arm in old["arms"] if "shared" in arm),
        is_alone=not (is_delta or is_from_store or old["ledger"]["founders"]),
    )
    return state._replace(ledger=ledger, delivery=delivery)


def _text(value: Any) -> str:
    if type(value) is not str:
        raise ValueError(f"{value!r:.80} is not text")
    return value


def _entry(sequence: Any, is_closed: Any, evidence: Any) -> Entry:
    if type(sequence) is not int or sequence < 1 or type(is_closed) is not bool or type(evidence) is not str:
        raise ValueError(f"{[sequence, is_closed, evidence]!r:.80} is not an entry")
    return Entry(sequence, is_closed, evidence)


def _sequences(found: Any) -> dict[str, int]:
    if not set(map(type, found.values())) <= {int} or min(found.values(), default=1) < 1:
        raise ValueError("a sequence number must be a whole number from 1")
    return found  # type: ignore[no-any-return]
