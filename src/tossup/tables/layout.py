"""Arrange the group-by's cells as rows: one for each arm of each experiment, cumulative over days.

An experiment is one segment, or with a time column, one segment up to one day.
"""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable

    import narwhals.stable.v2 as nw
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.tables.reduce import Cells


def _codes(column: nw.Series[Any], read: Callable[[Any], Any] | None = None) -> tuple[NDArray[np.intp], list[Any]]:
    """Number a column's distinct values in order. The last number is for missing values."""
    values = [
        None if null or value != value else value
        for value, null in zip(column.to_list(), column.is_null().to_list(), strict=True)
    ]
    if read is not None:
        values = [None if value is None else read(value) for value in values]
    distinct: set[Any] = set(values) - {None}
    ordered = [*(sorted(distinct) if len(set(map(type, distinct))) < 2 else sorted(distinct, key=str)), None]
    numbers = {value: i for i, value in enumerate(ordered)}
    return np.array([numbers[value] for value in values], dtype=np.intp), ordered


def _dense(major: NDArray[np.intp], minor: NDArray[np.intp]) -> NDArray[np.intp]:
    """Number the distinct pairs in order."""
    return np.unique(major * (minor.max() + 1) + minor, return_inverse=True)[1]


def read_day(day: Any) -> Any:
    """Something that sorts in time order."""
    if isinstance(day, datetime.datetime) and day.time() != datetime.time():
        raise TypeError(f"the time column holds objects such as {day!r}; convert it to a datetime type")
    if isinstance(day, float) and not day.is_integer():
        raise ValueError(f"the time column holds {day!r}; day numbers must be whole")
    if not isinstance(day, str):
        return day
    try:
        return int(day) if day.isdecimal() else datetime.date.fromisoformat(day)
    except ValueError:
        raise ValueError(f"the time column holds {day!r}; as text, dates must be written as 2025-01-31") from None


class Layout:
    """Every array attribute has an entry for each row."""

    experiment: NDArray[np.intp]
    variant: NDArray[np.intp]  # indices into `variants`
    cell: NDArray[np.intp]  # the arm's latest cell, which holds its segment and variant
    day_cell: NDArray[np.intp]  # a cell that holds the experiment's day
    is_latest: NDArray[np.bool_]  # whether that is the segment's last day
    unplaced: Floats  # the segment's rows that have no variant or no day

    def __init__(self, cells: Cells) -> None:
        keys = cells.keys
        if not len(keys):
            raise ValueError("the data have no rows")
        variant, variants = _codes(keys["variant"])
        day, days = _codes(keys["day"], read_day) if "day" in keys.columns else (np.zeros_like(variant), [0, None])
        segment = np.zeros_like(variant)
        for name in keys.columns:
            if name.startswith("by"):
                segment = _dense(segment, _codes(keys[name])[0])
        self.variants = variants[:-1]

        placed = (variant < len(variants) - 1) & (day < len(days) - 1)
        if not placed.any():
            raise ValueError(
                "no row has both a variant and a time" if "day" in keys.columns else "no row has a variant"
            )
        unplaced = np.bincount(segment, cells.rows * ~placed).astype(float)
        arm = _dense(segment, variant)
        self._order = np.flatnonzero(placed)[np.lexsort((day[placed], arm[placed]))]
        segment, variant, day, self._arm = (codes[self._order] for codes in (segment, variant, day, arm))

        # A cell is its arm's latest from its own experiment until the arm's next cell, or the segment's end.
        own = _dense(segment, day)
        segment_end = np.zeros(segment.max() + 1, dtype=np.intp)
        np.maximum.at(segment_end, segment, own + 1)
        continues = np.append(self._arm[1:] == self._arm[:-1], False)
        spans = np.where(continues, np.roll(own, -1), segment_end[segment]) - own
        source = np.repeat(np.arange(len(own)), spans)
        experiment = own[source] + np.arange(len(source)) - np.repeat(np.cumsum(spans) - spans, spans)
        by_experiment = np.argsort(experiment, kind="stable")
        self._source, self.experiment = source[by_experiment], experiment[by_experiment]

        self.variant, self.cell = variant[self._source], self._order[self._source]
        self.day_cell = self._order[np.unique(own, return_index=True)[1]][self.experiment]
        self.is_latest = self.experiment + 1 == segment_end[segment[self._source]]
        self.unplaced = unplaced[segment[self._source]]

    def total(self, values: Floats) -> Floats:
        """Each row's sum over its arm's cells so far. No arm's rounding or NaN reaches another's."""
        totals, reach = values[self._order], 1
        while (same := self._arm[reach:] == self._arm[:-reach]).any():
            totals[reach:] += np.where(same, totals[:-reach], 0)
            reach *= 2
        return totals[self._source]

    def across_arms(self, values: NDArray[Any]) -> Floats:
        """Each row's sum over its experiment's arms."""
        return np.bincount(self.experiment, values)[self.experiment].astype(float)
