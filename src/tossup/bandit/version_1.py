"""The migration of release 0.1.0's states and deltas, to version 2. It must read them just as they were written."""

from __future__ import annotations

import math
import os
from typing import Any

from tossup.bandit.arms import stamp_after
from tossup.bandit.fields import bounded

_MOST_TRIALS, _MOST_REWARD = 9e11, 1e90
_ORIGIN = "version 1"


def upgraded(old: dict[str, Any], *, is_state: bool) -> dict[str, Any]:
    """A state's history has one origin, so that a later one covers an earlier. A delta has no name, so is new."""
    time = None if old["half_life"] is None else bounded(old["time"], "time", -1e300, 1e300)
    is_real, span = old["reward"] == "real", old["range"] or {"low": 0, "high": 0}
    low = bounded(span["low"], "the range's low", -_MOST_REWARD, _MOST_REWARD)
    high = bounded(span["high"], "the range's high", low, _MOST_REWARD)
    arms = [_arm(arm, is_real=is_real, has_losses=low < 0) for arm in old["arms"]]
    if is_state and not any(arm["status"] == "live" for arm in arms):
        raise ValueError("a bandit needs arms to choose from, and it has none")
    if is_real and arms and time is None:
        _set_apart(
            max(arms, key=lambda arm: arm["squares"] + arm["rewards"] * arm["mean"] ** 2), max(low, high, key=abs)
        )

    evidence = {"time": time, "delays": None, "arms": arms}
    ledger: dict[str, Any] = {"counted": {}, "parcels": {}, "horizon": 0, "founders": []}
    size = sum(arm["trials"] + arm["rewards" if is_real else "successes"] for arm in arms)
    if is_state and size:
        ledger |= {
            "counted": {_ORIGIN: [0, math.ceil(size if time is None else min(max(time, 1), 1e14))]},
            "founders": [_ORIGIN],
        }
    elif not is_state:
        now = stamp_after(0)
        ledger["parcels"] = {
            os.urandom(8).hex(): [{"stamps": [0, now, now], "open": False, "post": "sent", **evidence}]
        }
        evidence = evidence | {"arms": [{"name": arm["name"], "status": "live"} for arm in arms]}
    settings = {"delay": None, "features": None, "salt": 0, "set": [int(is_state and old["min_share"] != 0), 0]}
    return old | settings | evidence | {"totals": is_state, "ledger": ledger}


def _arm(old: Any, *, is_real: bool, has_losses: bool) -> dict[str, Any]:
    """Its `trials` took in any rewards that had come ahead of theirs."""
    if not isinstance(old, dict) or type(old["active"]) is not bool:
        raise ValueError(f"{old!r} is not an arm")
    name, counted = old["name"], "rewards" if is_real else "successes"
    trials, events = (bounded(old[key], f"arm {name!r}'s {key}", 0, _MOST_TRIALS) for key in ("trials", counted))
    if events > trials:
        raise ValueError(f"arm {name!r} has {events:g} {counted} in {trials:g} trials")
    trials -= bounded(old.get("ahead", 0), f"arm {name!r}'s ahead", 0, trials)
    arm = {"name": name, "status": "live" if old["active"] else "retired", "trials": trials, counted: events}
    if not is_real:
        return arm
    mean = bounded(old["mean"], f"arm {name!r}'s mean", -_MOST_REWARD, _MOST_REWARD)
    squares = bounded(old["squares"], f"arm {name!r}'s squares", 0, 1e200)
    losses = (math.sqrt(events * (squares + events * mean**2)) - events * mean) / 2  # not stored, so the most possible
    return arm | {
        "mean": mean,
        "squares": squares,
        "losses": max(losses, 0) * has_losses,
        "largest": 0,
        "largest_weight": 0,
    }


def _set_apart(arm: dict[str, Any], largest: float) -> None:
    """The largest reward was stored, but not whose it was. One that matters holds most of some arm's squares."""
    rest = arm["rewards"] - 1
    part = (largest - arm["mean"]) ** 2 * arm["rewards"] / rest if rest > 0 else math.inf
    if arm["squares"] / 2 < part <= arm["squares"] * (1 + 1e-9):
        arm["mean"], arm["squares"] = arm["mean"] + (arm["mean"] - largest) / rest, max(arm["squares"] - part, 0)
        arm |= {
            "rewards": rest,
            "largest": largest,
            "largest_weight": 1,
            "losses": max(arm["losses"] + min(largest, 0), 0),
        }
