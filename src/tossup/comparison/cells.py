"""How a compared arm reads: the headers, cells and notes that `Comparison` and `Analysis` share."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._display import chance, interval, number

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping

    from tossup._checks import Floats

OVERRULED = "the lift prior has moved an estimate far outside what its data allow; give the prior heavier tails"
INFINITE_RISK = "the risk is infinite: an arm has too little data to have a mean"
INFINITE_LIFT = "a lift is infinite: the control may be so near 0 that the ratio has no bound"

_ACCURACY = 1e-9  # of a loss, relative to the largest; and of a lift, relative to its interval


def header(level: float, control: object) -> list[str]:
    title = f"{100 * level:g}% interval"
    return ["Estimate", title, "Chance best", "Risk", *([] if control is None else [f"Lift vs {control}", title])]


def row(numbers: Mapping[str, float], risk_cell: str, *, is_rate: bool) -> list[str]:
    """The cells under `header`. Those whose numbers are NaN or absent are blank."""
    mean, low, high, best = (numbers[name] for name in ("mean", "mean_low", "mean_high", "prob_best"))
    lift, lift_low, lift_high = (numbers.get(name, math.nan) for name in ("lift", "lift_low", "lift_high"))
    lift = without_rounding(lift, lift_low, lift_high)
    return [
        *_with_interval(mean, low, high, percent=is_rate),
        *(["", ""] if math.isnan(best) else [chance(best), risk_cell]),
        *_with_interval(lift, lift_low, lift_high, percent=True, signed=True),
    ]


def without_rounding(lift: float, low: float, high: float) -> float:
    """Between identical arms, a lift is 0 but for the integrator's error."""
    return 0.0 if abs(lift) < _ACCURACY * min(high - low, 1) else lift


def _with_interval(value: float, low: float, high: float, **style: bool) -> list[str]:
    return ["", ""] if math.isnan(value) else [number(value, high - low, **style), interval(low, high, **style)]


def risk(loss: float, largest_loss: float, *, is_rate: bool) -> str:
    """A loss, or a bound on one that is lost in the integrator's error."""
    scale, floor = 100 if is_rate else 1, _ACCURACY * largest_loss
    if loss == math.inf:
        return "infinite"
    return f"<{scale * floor:.0e}" if loss < floor else number(scale * loss)


def prior_note(prior: str, subject: str | None = None, *, minimize: bool) -> str:
    return f"Prior{'' if subject is None else f' for {subject}'}: {prior}.{' Lower is better.' * bool(minimize)}"


def risk_note(noun: str, are_rates: Collection[bool]) -> str:
    unit = ", in percentage points" if all(are_rates) else "; for a conversion, in percentage points" * any(are_rates)
    return f"Risk is the expected shortfall from the best {noun}{unit}."


def unbounded(loss: Floats, *lifts: Floats) -> dict[str, Any]:
    """Why a number is infinite, and for which arms."""
    return {INFINITE_RISK: np.isinf(loss), INFINITE_LIFT: np.isinf(lifts).any(axis=0)}
