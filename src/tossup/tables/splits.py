"""The intended split of traffic: the shares that a `split=` argument gives to each cell.

A split may differ by experiment, by stratum and by day. Each mapping of variants to shares that is in force somewhere
is called a regime. A stratum is a segment that has a split of its own.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tossup._checks import Floats, listing, real_array
from tossup._days import day_number
from tossup.planning import Ramp
from tossup.planning.traffic import ramp_arm_names
from tossup.tables.aggregate.keys import Keys, combine_codes, positions_by_code, representatives
from tossup.tables.moments import least_by_code

if TYPE_CHECKING:
    from tossup.tables.aggregate.source import KeyColumns
    from tossup.tables.moments import Indices

Split: TypeAlias = "Mapping[Any, Any] | Ramp"

UNCHECKED = -1  # the regime of a day during which the split changed


class SplitPlan(NamedTuple):
    """What a split intends for each cell."""

    shares: Floats  # (regime, variant): for each distinct split that is in force somewhere. Each sums to 1 or less
    arms: Floats  # (regime,): how many variants it gives a share to, whether or not they have rows
    regime: Indices  # (cell,), or UNCHECKED
    strata: tuple[str, ...]  # the segment keys that the split depends on
    usual_share: Floats  # (cell,): its variant's in its stratum, averaged over a ramp's steps
    is_ramp: bool


def read_split(
    split: Split, keys: Keys, columns: KeyColumns, chosen: Sequence[Any] | None, *, from_first_day: bool
) -> SplitPlan:
    """Find each cell's regime.

    With `from_first_day`, a ramp counts each experiment's first day as 1, even if the time column holds numbers.
    """
    reader = _Reader(keys, columns, chosen, from_first_day)
    reader.read(split, np.arange(len(keys.cohort)), is_step=False, unread=tuple(keys.groups))
    shares, strata = np.array(reader.shares), tuple(key for key in columns.segment_keys if key in reader.read_keys)
    usual = np.ones(len(reader.regime))
    if strata:
        for cells in positions_by_code(keys.group_codes([*columns.by_keys, *strata])):
            usual[cells] = shares[np.unique(reader.regime[cells])].mean(axis=0)[keys.variant.codes[cells]]
    regime = np.where(reader.is_checked, reader.regime, UNCHECKED)
    return SplitPlan(
        shares=shares,
        arms=np.array(reader.arms, float),
        regime=regime,
        strata=strata,
        usual_share=usual,
        is_ramp=reader.is_ramp,
    )


class _Reader:
    """Walks down a split, which may be nested by experiment, by stratum and by day in any order."""

    def __init__(self, keys: Keys, columns: KeyColumns, chosen: Sequence[Any] | None, from_first_day: bool) -> None:
        self._keys, self._columns, self._chosen, self._from_first_day = keys, columns, chosen, from_first_day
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
        """Find which columns the split's keys are values of, and the cells that have each value.

        The candidates are tried in order: those of `by`, those of `segments`, both together, and each segment column
        alone.
        """
        by = tuple(key for key in self._columns.by_keys if key in unread)
        segments = tuple(key for key in self._columns.segment_keys if key in unread)
        candidates = [names for names in (by, segments, by + segments, *((key,) for key in segments)) if names]
        if not candidates:
            raise ValueError(
                f"split has shares for each of {listing(split)}, but no column of by= or segments= says which applies. "
                "For a split that changes by day, pass a Ramp"
            )
        lacking: list[list[Any]] = []
        for names in candidates:
            codes = combine_codes(
                np.zeros(len(cells), np.intp), *(self._keys.groups[name].codes[cells] for name in names)
            )
            labels = [
                row if len(names) > 1 else row[0] for row in self._keys.values(names, cells[representatives(codes)])
            ]
            lacking.append([label for label in labels if label not in split])
            if not lacking[-1]:
                return names, {label: cells[own] for label, own in zip(labels, positions_by_code(codes), strict=True)}
        nearest = min(lacking, key=len)
        raise ValueError(f"split has shares for {listing(split)}, but not for {listing(nearest, 5)}")

    def _steps(self, ramp: Ramp, cells: Indices) -> Iterator[tuple[Mapping[Any, Any], Indices]]:
        """Each step of the ramp that has cells, with those cells."""
        self.is_ramp = True
        keys = self._keys
        if keys.day is None:
            raise ValueError("a Ramp changes the split by day, so it needs a time column")
        dates = [day for day in keys.day.values if day is not None]
        days = np.array([day_number(day) for day in dates])[keys.cohort]
        has_dates, names_dates = isinstance(dates[0], datetime.date), isinstance(ramp.steps[0][0], datetime.date)
        if names_dates and not has_dates:
            raise ValueError("the Ramp's steps begin on dates, but the time column holds numbers")
        if self._from_first_day or (has_dates and not names_dates):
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


def split_of_design(weights: Sequence[float] | Ramp, variants: Sequence[Any], control: Any) -> Split | None:
    """The split that a design's allocation implies, or None if it is even. Its first weight is the control's."""
    if isinstance(weights, Ramp):
        names = ramp_arm_names(weights)
        if not set(variants) <= set(names) or control not in (None, names[0]):
            raise ValueError(
                f"the design's Ramp has the control {names[0]!r} and then {listing(names[1:])}, but the data have "
                f"{listing(variants)} with the control {control!r}; give the ramp by the data's names as split"
            )
        return weights
    if len(set(weights)) == 1:
        return None
    if control is None or len(set(weights[1:])) > 1:
        raise ValueError(f"the design splits traffic as {list(weights)}; say which variant has which share with split")
    return {variant: weights[0] if variant == control else weights[1] for variant in variants if variant is not None}
