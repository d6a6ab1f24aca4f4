"""How a compared arm reads: the headers, cells and notes that `Comparison` and `Analysis` share."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tossup._display import chance, interval, number

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping

    from numpy.typing import NDArray

    from tossup._checks import Floats

OVERRULED = "the lift prior has moved an estimate far outside what its data allow; give the prior heavier tails"
INFINITE_RISK = "the risk is infinite: an arm has too little data to have a mean"
INFINITE_LIFT = "a lift is infinite: the control may be so near 0 that the ratio has no bound"

_ACCURACY = 1e-9  # of a loss, relative to the largest; and of a lift, relative to its interval


def header(level: float, control: object) -> list[str]:
    """The titles of the columns. Those of the lift are left out if there is no control."""
    interval_title = f"{100 * level:g}% interval"
    titles = ["Estimate", interval_title, "Chance best", "Risk"]
    if control is not None:
        titles += [f"Lift vs {control}", interval_title]
    return titles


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
    """The lift, or 0 if it is within the integrator's error of that, as it is between identical arms."""
    return 0.0 if abs(lift) < _ACCURACY * min(high - low, 1) else lift


def _with_interval(value: float, low: float, high: float, **style: bool) -> list[str]:
    return ["", ""] if math.isnan(value) else [number(value, high - low, **style), interval(low, high, **style)]


def risk(loss: float, largest_loss: float, *, is_rate: bool) -> str:
    """The cell for an expected loss. One that is under the integrator's error is shown as a bound."""
    if loss == math.inf:
        return "infinite"
    scale = 100 if is_rate else 1
    floor = _ACCURACY * largest_loss
    return f"<{scale * floor:.0e}" if loss < floor else number(scale * loss)


def prior_note(prior: str, subject: str | None = None, *, minimize: bool) -> str:
    title = "Prior" if subject is None else f"Prior for {subject}"
    note = f"{title}: {prior}."
    if minimize:
        note += " Lower is better."
    return note


def risk_note(noun: str, are_rates: Collection[bool]) -> str:
    if all(are_rates):
        unit = ", in percentage points"
    elif any(are_rates):
        unit = "; for a conversion, in percentage points"
    else:
        unit = ""
    return f"Risk is the expected shortfall from the best {noun}{unit}."


def unbounded(loss: Floats, *lifts: Floats) -> dict[str, np.bool_ | NDArray[np.bool_]]:
    """Each note on an infinite number, with the arms that it applies to."""
    return {INFINITE_RISK: np.isinf(loss), INFINITE_LIFT: np.isinf(lifts).any(axis=0)}
