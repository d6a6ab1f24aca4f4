"""`Ramp`: a split of traffic that changes by plan."""

from __future__ import annotations

import datetime
import math
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tossup._checks import listing
from tossup._days import day_number, parse_day


class Ramp:
    """A split of traffic that changes by plan, for the ``split=`` of `analyze` and the ``allocation=`` of a `Design`.

    Parameters
    ----------
    steps : mapping
        For the day on which each step begins, the split from then on: each variant's share, or such shares for each
        stratum. A variant that a step leaves out has no share in it. Days are values of the time column. If that holds
        dates, they may also be numbers that count each experiment's first day as 1. For a step that began during a
        day, give its local time too, with no zone, and the sample-ratio check passes over that day.

    Examples
    --------
    >>> ts.Ramp({1: {"A": 9, "B": 1}, 4: {"A": 1, "B": 1}})
    Ramp({1: {'A': 9, 'B': 1}, 4: {'A': 1, 'B': 1}})
    """

    def __init__(self, steps: Mapping[Any, Mapping[Any, Any]]) -> None:
        if not (isinstance(steps, Mapping) and steps and all(isinstance(step, Mapping) for step in steps.values())):
            example = "{1: {'A': 9, 'B': 1}, 4: {'A': 1, 'B': 1}}"
            raise TypeError(f"a Ramp maps the first day of each step to its split, such as {example}, not {steps!r}")
        days = [_read_day(day) for day in steps]
        mixes_dates_and_numbers = len({isinstance(day, datetime.date) for day in days}) > 1
        repeats_a_day = len(set(map(day_number, days))) < len(days)
        if mixes_dates_and_numbers or repeats_a_day:
            raise ValueError(f"a Ramp's steps must begin on different days, all dates or all numbers: {listing(steps)}")
        self._given = dict(steps)
        self._steps = sorted(zip(days, steps.values(), strict=True), key=lambda step: day_number(step[0]))

    @property
    def steps(self) -> list[tuple[Any, Mapping[Any, Any]]]:
        """Each step's first day and its split, in order."""
        return list(self._steps)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ramp) and self._steps == other._steps

    def __hash__(self) -> int:
        return hash(tuple(day for day, _ in self._steps))

    def __repr__(self) -> str:
        return f"Ramp({self._given!r})"


def _read_day(day: Any) -> Any:
    if isinstance(day, np.datetime64):
        day = str(day.astype("datetime64[s]"))
    if isinstance(day, str):
        day = parse_day(day, "a Ramp's step begins on")
    if isinstance(day, datetime.datetime) and day.tzinfo is not None:
        raise ValueError(
            f"a Ramp's step begins at {day}, in a time zone; give it with none, as the clocks read in the zone where "
            "the days are cut, such as by .tz_convert(zone).tz_localize(None)"
        )
    if isinstance(day, int) and abs(day) > sys.float_info.max:
        raise ValueError("a Ramp's step begins on a day whose number is too large for a float")
    if isinstance(day, datetime.date) or (isinstance(day, numbers.Real) and math.isfinite(day)):
        return day
    raise TypeError(f"a Ramp's step begins on a date or a day's number, not on {day!r}")
