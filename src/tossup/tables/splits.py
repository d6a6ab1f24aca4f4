"""The intended split of traffic: `Ramp`, and the shares that a `split=` argument gives to each cell."""

from __future__ import annotations

import datetime
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tossup._checks import Floats, listing, real_array
from tossup.tables.aggregate.days import day_number, parse_day
from tossup.tables.aggregate.keys import Keys, combined, members, positions_by_code
from tossup.tables.moments import least_by_code

if TYPE_CHECKING:
    from tossup.tables.aggregate.source import Columns
    from tossup.tables.moments import Indices

Split: TypeAlias = "Mapping[Any, Any] | Ramp"

UNCHECKED = -1  # the shares of a day during which the split changed


class Ramp:
    """A split of traffic that changes by plan, for the ``split=`` of `analyze`.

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
        if len({isinstance(day, datetime.date) for day in days}) > 1 or len(set(map(day_number, days))) < len(days):
            raise ValueError(f"a Ramp's steps must begin on different days, all dates or all numbers: {listing(steps)}")
        self._given = dict(steps)
        self._steps = sorted(zip(days, steps.values(), strict=True), key=lambda step: day_number(step[0]))

    @property
    def steps(self) -> list[tuple[Any, Mapping[Any, Any]]]:
        """Each step's first day and its split, in order."""
        return list(self._steps)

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
    if isinstance(day, datetime.date) or (isinstance(day, numbers.Real) and math.isfinite(day)):
        return day
    raise TypeError(f"a Ramp's step begins on a date or a day's number, not on {day!r}")


class Plan(NamedTuple):
    """What a split intends for each cell."""

    shares: Floats  # (regime, variant): for each distinct split that is in force somewhere. Each sums to 1 or less
    arms: Floats  # (regime,): how many variants it gives a share to, whether or not they have rows
    regime: Indices  # (cell,), or UNCHECKED
    strata: tuple[str, ...]  # the segment keys that the split depends on
    usual_share: Floats  # (cell,): its variant's in its stratum, averaged over a ramp's steps
    is_ramp: bool


def read_split(split: Split, keys: Keys, columns: Columns, chosen: Sequence[Any] | None) -> Plan:
    reader = _Reader(keys, columns, chosen)
    reader.read(split, np.arange(len(keys.cohort)), is_step=False, unread=tuple(keys.groups))
    shares, strata = np.array(reader.shares), tuple(key for key in columns.segment_keys if key in reader.read_keys)
    usual = np.ones(len(reader.regime))
    if strata:
        for cells in positions_by_code(keys.group_codes([*columns.by_keys, *strata])):
            usual[cells] = shares[np.unique(reader.regime[cells])].mean(axis=0)[keys.variant.codes[cells]]
    regime = np.where(reader.is_checked, reader.regime, UNCHECKED)
    return Plan(shares, np.array(reader.arms, float), regime, strata, usual, reader.is_ramp)


class _Reader:
    """Walks down a split, which may be nested by experiment, by stratum and by day in any order."""

    def __init__(self, keys: Keys, columns: Columns, chosen: Sequence[Any] | None) -> None:
        self._keys, self._columns, self._chosen = keys, columns, chosen
        self.shares: list[Floats] = []
        self.arms: list[int] = []
        self.regime, self.is_checked = np.zeros(len(keys.cohort), np.intp), np.ones(len(keys.cohort), bool)
        self.read_keys: set[str] = set()
        self.is_ramp = False

    def read(self, split: Split, cells: Indices, *, is_step: bool, unread: tuple[str, ...]) -> None:
        if isinstance(split, Ramp):
            for step, own in self._steps(split, cells):
                self.read(step, own, is_step=True, unread=unread)
        elif split and all(isinstance(part, Mapping | Ramp) for part in split.values()):
            names, parts = self._groups(split, cells, unread)
            self.read_keys.update(names)
            for key, own in parts.items():
                self.read(split[key], own, is_step=is_step, unread=tuple(n for n in unread if n not in names))
        else:
            self._add_regime(split, cells, is_step)

    def _add_regime(self, split: Mapping[Any, Any], cells: Indices, is_step: bool) -> None:
        variants = self._keys.variant.values
        present = [variants[code] for code in np.unique(self._keys.variant.codes[cells])]
        given = real_array([*split.values()], "split")
        # A step may leave a variant out, but if it also names one that never appears, that is a misspelling.
        is_complete = all(name in split for name in present) or (is_step and all(name in variants for name in split))
        if not ((np.isfinite(given) & (given >= 0)).all() and given.any() and is_complete):
            raise ValueError(f"split needs a share, of 0 or more, for each of {listing(present)}, but is {split!r}")
        self.regime[cells] = len(self.shares)
        self.shares.append(np.array([split.get(name, 0) for name in variants], float) / given.sum())
        self.arms.append(
            sum(share > 0 for name, share in split.items() if self._chosen is None or name in self._chosen)
        )

    def _groups(
        self, split: Mapping[Any, Any], cells: Indices, unread: tuple[str, ...]
    ) -> tuple[tuple[str, ...], dict[Any, Indices]]:
        """The first of these to have all of its values in the split: `by`, `segments`, both, or one segment column."""
        by, segments = (
            tuple(k for k in keys if k in unread) for keys in (self._columns.by_keys, self._columns.segment_keys)
        )
        candidates = [names for names in (by, segments, by + segments, *((key,) for key in segments)) if names]
        if not candidates:
            raise ValueError(
                f"split has shares for each of {listing(split)}, but no column of by= or segments= says which applies. "
                "For a split that changes by day, pass a Ramp"
            )
        lacking: list[list[Any]] = []
        for names in candidates:
            codes = combined(np.zeros(len(cells), np.intp), *(self._keys.groups[name].codes[cells] for name in names))
            labels = [row if len(names) > 1 else row[0] for row in self._keys.values(names, cells[members(codes)])]
            lacking.append([label for label in labels if label not in split])
            if not lacking[-1]:
                return names, {label: cells[own] for label, own in zip(labels, positions_by_code(codes), strict=True)}
        nearest = min(lacking, key=len)
        raise ValueError(f"split has shares for {listing(split)}, but not for {listing(nearest, 5)}")

    def _steps(self, ramp: Ramp, cells: Indices) -> Iterator[tuple[Mapping[Any, Any], Indices]]:
        keys, self.is_ramp = self._keys, True
        if keys.day is None:
            raise ValueError("a Ramp changes the split by day, so it needs a time column")
        dates = [day for day in keys.day.values if day is not None]
        days = np.array([day_number(day) for day in dates])[keys.cohort]
        has_dates, names_dates = isinstance(dates[0], datetime.date), isinstance(ramp.steps[0][0], datetime.date)
        if names_dates and not has_dates:
            raise ValueError("the Ramp's steps begin on dates, but the time column holds numbers")
        if has_dates and not names_dates:
            experiment = keys.group_codes(self._columns.by_keys)
            days = days - least_by_code(experiment, np.floor(days))[experiment] + 1
        days, starts = np.floor(days[cells]), np.array([day_number(day) for day, _ in ramp.steps])
        step = np.searchsorted(np.floor(starts), days, "right") - 1
        if step.min() < 0:
            earliest = dates[keys.cohort[cells].min()]
            raise ValueError(f"the data begin on {earliest}, before the Ramp's first step, on {ramp.steps[0][0]}")
        self.is_checked[cells] &= (step == 0) | (days >= starts[step])
        for position in np.unique(step):
            yield ramp.steps[position][1], cells[step == position]


def split_of_design(weights: Sequence[float], variants: Sequence[Any], control: Any) -> Split | None:
    """A design's weights have no names, but its first arm is the control."""
    if len(set(weights)) == 1:
        return None
    if control is None or len(set(weights[1:])) > 1:
        raise ValueError(f"the design splits traffic as {list(weights)}; say which variant has which share with split")
    return {variant: weights[variant != control] for variant in variants if variant is not None}
