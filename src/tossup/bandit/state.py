"""A bandit's settings and evidence, and the JSON that stores them. docs/bandit.md gives the format."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tossup._core.integrating.comparison import MIN_SHAPE
from tossup._core.serving.bandit import MOST_REWARD, MOST_TRIALS
from tossup.distributions import Statistics

if TYPE_CHECKING:
    from collections.abc import Iterable

    from tossup._checks import Floats

STATE, DELTA = "tossup.bandit", "tossup.bandit.delta"
VERSION = 1

Name = str | int
NO_RANGE = (math.inf, -math.inf)

_FIELDS = {  # an arm's numbers, and their ranges
    "binary": [("trials", 0.0, MOST_TRIALS), ("successes", 0.0, MOST_TRIALS)],
    "real": [
        ("trials", 0.0, MOST_TRIALS),
        ("rewards", 0.0, MOST_TRIALS),
        ("mean", -MOST_REWARD, MOST_REWARD),
        ("squares", 0.0, 1e200),
    ],
}


def bounded(value: Any, name: str, least: float, most: float) -> float:
    if type(value) not in (float, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def _pair(value: Any, name: str, least: float, most: float) -> tuple[float, float]:
    if not isinstance(value, (list, tuple)) or len(value) != 2:
        raise ValueError(f"{name} must be two numbers, not {value!r}")
    return bounded(value[0], name, least, most), bounded(value[1], name, least, most)


class Settings(NamedTuple):
    reward: str
    prior: tuple[float, float] | None
    min_share: float
    half_life: float | None

    @classmethod
    def checked(cls, reward: Any, prior: Any, min_share: Any, half_life: Any) -> Self:
        if reward == "binary":
            prior = _pair(prior, "the prior's shapes", MIN_SHAPE, 1e11)
        elif reward != "real":
            raise ValueError(f"reward must be 'binary' or 'real', not {reward!r}")
        elif prior is not None:
            prior = _pair(prior, "the prior's rewards", -MOST_REWARD, MOST_REWARD)
            if prior[0] >= prior[1]:
                raise ValueError(f"for real rewards, the prior is a low and a high reward, not {prior}")
        if half_life is not None:
            half_life = bounded(half_life, "half_life", 1e-9, 1e18)
        return cls(reward, prior, bounded(min_share, "min_share", 0, 1), half_life)


class Snapshot(NamedTuple):
    """What a bandit has seen, or the part of it that a delta carries."""

    rows: dict[Name, Statistics]
    retired: frozenset[Name]
    range: tuple[float, ...]  # the lowest and highest real rewards, and the time of the latest
    time: float  # to which it has been decayed

    @classmethod
    def of(cls, names: tuple[Name, ...], live: int, rows: Floats, time: float, *span: float) -> Self:
        statistics = dict(zip(names, map(Statistics._make, rows.tolist()), strict=True))
        return cls(statistics, frozenset(names[live:]), span, time)

    def table(self, names: Iterable[Name]) -> Floats:
        return np.array([self.rows.get(name, Statistics.of_counts(0, 0)) for name in names], dtype=float)


def dump(kind: str, settings: Settings, evidence: Snapshot) -> str:
    fields, arms = [field for field, _, _ in _FIELDS[settings.reward]], []
    for name, (count, trials, *moments) in evidence.rows.items():
        if kind == STATE or trials or count:
            numbers = dict(zip(fields, (max(trials, count), count, *moments), strict=False))
            ahead = {"ahead": count - trials} if count > trials else {}
            arms.append({"name": name, "active": name not in evidence.retired, **numbers, **ahead})
    low, high, range_time = evidence.range
    document = {
        "format": kind,
        "version": VERSION,
        **settings._asdict(),
        "time": None if settings.half_life is None else evidence.time,
        "range": None if low > high else {"low": low, "high": high, "time": range_time},
        "arms": arms,
    }
    return json.dumps(document, separators=(",", ":"), allow_nan=False)


def load(kind: str, text: str | bytes) -> tuple[Settings, Snapshot]:
    subject = "the bandit's state" if kind == STATE else "the delta"
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{subject} is not valid JSON: {error}") from None
    found = document.get("format") if isinstance(document, dict) else None
    if found != kind:
        raise ValueError(f"{subject} must have the format {kind!r}, not {found!r}")
    version = document.get("version")
    if type(version) is not int or version != VERSION:
        raise ValueError(f"{subject} has version {version!r}, but this release of tossup reads version {VERSION}")
    try:
        return _read(document)
    except KeyError as error:
        raise ValueError(f"{subject} is damaged: {error} is missing") from None
    except ValueError as error:
        raise ValueError(f"{subject} is damaged: {error}") from None


def _read(document: dict[str, Any]) -> tuple[Settings, Snapshot]:
    settings = Settings.checked(document["reward"], document["prior"], document["min_share"], document["half_life"])
    time = 0.0 if settings.half_life is None else bounded(document["time"], "time", -1e300, 1e300)
    span, seen = (*NO_RANGE, 0.0), document["range"]
    if seen is not None:
        if not isinstance(seen, dict):
            raise ValueError(f"{seen!r} is not a range")
        low = bounded(seen["low"], "the range's low", -MOST_REWARD, MOST_REWARD)
        high = bounded(seen["high"], "the range's high", low, MOST_REWARD)
        span = (low, high, bounded(seen["time"], "the range's time", -1e300, 1e300))
    if not isinstance(document["arms"], list):
        raise ValueError("arms must be a list")
    fields = _FIELDS[settings.reward]
    rows: dict[Name, Statistics] = {}
    retired = set()
    for arm in document["arms"]:
        if not isinstance(arm, dict) or type(arm["name"]) not in (str, int) or type(arm["active"]) is not bool:
            raise ValueError(f"{arm!r} is not an arm")
        name = arm["name"]
        if name in rows:
            raise ValueError(f"two arms are named {name!r}")
        trials, events, *moments = (bounded(arm[key], f"arm {name!r}'s {key}", *limits) for key, *limits in fields)
        if events > trials:
            raise ValueError(f"arm {name!r} has {events:g} {fields[1][0]} in {trials:g} trials")
        ahead = bounded(arm.get("ahead", 0), f"arm {name!r}'s ahead", 0, trials)
        rows[name] = (Statistics if moments else Statistics.of_counts)(events, trials - ahead, *moments)
        if not arm["active"]:
            retired.add(name)
    return settings, Snapshot(rows, frozenset(retired), span, time)
