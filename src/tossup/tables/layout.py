"""Arrange the group-by's cells as rows: one for each arm of each experiment, cumulative over days.

An experiment is one segment, or with a time column, one segment up to one day. A slot is one arm on one day.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from tossup._checks import listing
from tossup.comparison.arms import MAX_ARMS
from tossup.tables.days import read_days

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats

Sums = dict[str, "Floats"]  # by term, such as "x" or "x*y"

_MOST_ROWS = 10_000_000


class Cells(NamedTuple):
    """A row for each combination of the source's keys."""

    keys: nw.DataFrame[Any]  # and for units, "variants": the number that each of them was seen in
    rows: Floats
    sums: list[Sums]  # for each metric


def numbers(frame: nw.DataFrame[Any], name: str) -> Floats:
    return np.asarray(frame[name].cast(nw.Float64).to_numpy(), dtype=float)


def as_list(column: Any) -> list[Any]:
    """With None for every kind of missing value."""
    if (column.dtype.is_integer() or column.dtype == nw.String) and not column.null_count():
        return list(column.to_list())
    pairs = zip(column.to_list(), column.is_null().to_list(), strict=True)
    return [None if null or value != value else value for value, null in pairs]


def _codes(values: list[Any]) -> tuple[NDArray[np.intp], list[Any]]:
    """Number the distinct values in order, and list them. A missing value gets the next number."""
    distinct: set[Any] = set(values) - {None}
    ordered = sorted(distinct) if len(set(map(type, distinct))) < 2 else sorted(distinct, key=str)
    number = {value: i for i, value in enumerate([*ordered, None])}
    return np.fromiter(map(number.__getitem__, values), np.intp, len(values)), ordered


def _dense(major: NDArray[np.intp], minor: NDArray[np.intp]) -> NDArray[np.intp]:
    """Number the distinct pairs in order."""
    return np.unique(major * (minor.max() + 1) + minor, return_inverse=True)[1]


class Layout:
    """The annotated arrays have an entry for each row. Those named for slots have one for each slot."""

    experiment: NDArray[np.intp]
    segment: NDArray[np.intp]
    variant: NDArray[np.intp]  # indices into `variants`
    day: NDArray[np.intp]  # indices into `days`
    slot: NDArray[np.intp]  # the arm's latest
    cell: NDArray[np.intp]  # a cell that holds the arm's segment and variant
    arms: Floats  # how many its experiment has
    is_latest: NDArray[np.bool_]  # whether that is the segment's last day
    unplaced: Floats  # the segment's rows that have no variant, no day or no unit
    mixed: Floats  # the segment's units that are in several variants

    def __init__(self, cells: Cells, *, exact_times: bool) -> None:
        self.cells, keys = cells, cells.keys
        if not len(keys):
            raise ValueError("the data have no rows")
        variant, self.variants = _codes(as_list(keys["variant"]))
        self.has_days = "day" in keys.columns
        days = read_days(as_list(keys["day"]), exact=exact_times) if self.has_days else [0] * len(keys)
        self.cell_day, self.days = day, _ = _codes(days)
        segment = self._groups(sum(name.startswith("by") for name in keys.columns))

        seen_in = numbers(keys, "variants") if "variants" in keys.columns else np.ones(len(keys))
        placed = (variant < len(self.variants)) & (day < len(self.days)) & (seen_in > 0)
        unplaced = np.bincount(segment, cells.rows * ~placed).astype(float)
        mixed = np.ceil(np.bincount(segment, cells.rows * (placed & (seen_in > 1)) / np.maximum(seen_in, 1)).round(6))
        self._placed = np.flatnonzero(placed & (seen_in == 1))
        if not len(self._placed):
            need = "both a variant and a time" if self.has_days else "a variant"
            raise ValueError("every unit is in several variants" if placed.any() else f"no row has {need}")
        arm = _dense(segment, variant)[self._placed]
        _, first, self._slots = np.unique(arm * len(self.days) + day[self._placed], True, True)
        self._slot_cell, self._arm = self._placed[first], arm[first]
        self.slot_segment, self.slot_variant, day = (codes[self._slot_cell] for codes in (segment, variant, day))
        self.slot_experiment = _dense(self.slot_segment, day)
        self.continues = np.append(self._arm[1:] == self._arm[:-1], False)  # whether the next slot is the same arm's
        self.starts = ~np.roll(self.continues, 1)  # whether a slot is its arm's first

        self._spread_over_days()
        self.segment, self.variant = self.slot_segment[self.slot], self.slot_variant[self.slot]
        self.cell, self.day = self._slot_cell[self.slot], day[np.unique(self.slot_experiment, True)[1]][self.experiment]
        self.arms = self.across_arms(np.ones(len(self.slot)))
        self.unplaced, self.mixed = unplaced[self.segment], mixed[self.segment]

    def _groups(self, keys: int) -> NDArray[np.intp]:
        groups = np.zeros(len(self.cells.keys), np.intp)
        for key in range(keys):
            groups = _dense(groups, _codes(as_list(self.cells.keys[f"by{key}"]))[0])
        return groups

    def group(self, keys: int) -> NDArray[np.intp]:
        """Number each row by the first few of its segment's keys."""
        return self._groups(keys)[self.cell]

    def over_segments(self, parts: Layout, keys: int, values: Floats) -> Floats:
        """Each row's sum of its segments' latest values. `parts` has the same data, split by further keys."""
        order = np.lexsort((parts.day, parts.variant, parts.segment))
        ordered, arm = np.where(np.isfinite(values), values, 0)[order], parts._arm[parts.slot][order]
        rises = ordered - np.where(np.diff(arm, prepend=-1), 0, np.roll(ordered, 1))
        theirs = parts.group(keys)[order], parts.variant[order], parts.day[order]
        ours = self.slot_segment, self.slot_variant, self.cell_day[self._slot_cell]
        shape = self.segment.max() + 1, len(self.variants), len(self.days)
        slots = np.searchsorted(np.ravel_multi_index(ours, shape), np.ravel_multi_index(theirs, shape), "right") - 1
        return self.total(np.bincount(slots, rises, len(self._arm)))

    def _spread_over_days(self) -> None:
        """A slot is its arm's latest from its own experiment until the arm's next slot, or the segment's end."""
        own, segment = self.slot_experiment, self.slot_segment
        if (arms := np.bincount(segment, ~self.continues).max()) > MAX_ARMS:
            raise ValueError(f"an experiment has {arms:,.0f} variants, over the limit of {MAX_ARMS:,}")
        segment_end = np.zeros(segment.max() + 1, dtype=np.intp)
        np.maximum.at(segment_end, segment, own + 1)
        spans = np.where(self.continues, np.roll(own, -1), segment_end[segment]) - own
        if spans.sum() > _MOST_ROWS:
            raise ValueError(f"segments, days and variants make {spans.sum():,} rows, over the limit of {_MOST_ROWS:,}")
        slot = np.repeat(np.arange(len(own)), spans)
        experiment = own[slot] + np.arange(len(slot)) - np.repeat(np.cumsum(spans) - spans, spans)
        order = np.argsort(experiment, kind="stable")
        self.slot, self.experiment = slot[order], experiment[order]
        self.is_latest = self.experiment + 1 == segment_end[segment[self.slot]]

    def without_gaps(self) -> Cells:
        """The cells, less those of any day on which an arm that goes on later has none."""
        skipped = (self.slot_experiment[self.slot] != self.experiment) & self.continues[self.slot]
        kept = np.ones(len(self.cells.rows), bool)
        kept[self._placed] = ~np.isin(self.slot_experiment, self.experiment[skipped])[self._slots]
        sums = [{term: values[kept] for term, values in found.items()} for found in self.cells.sums]
        return Cells(nw.maybe_reset_index(self.cells.keys[np.flatnonzero(kept)]), self.cells.rows[kept], sums)

    def variant_index(self, name: Any, role: str) -> int:
        if name not in self.variants:
            raise ValueError(f"{role} {name!r} is not among the variants, which are {listing(self.variants)}")
        return self.variants.index(name)

    def labels(self, *keys: str) -> list[tuple[Any, ...]]:
        """Each row's values of these keys."""
        columns = [as_list(self.cells.keys[key]) for key in keys]
        return [tuple(column[cell] for column in columns) for cell in self.cell.tolist()]

    def by_slot(self, values: Floats, *, add: bool = True) -> Floats:
        """From cells to slots: their sum, or the value that they share."""
        return np.bincount(self._slots, values[self._placed]).astype(float) if add else values[self._slot_cell]

    def total(self, values: NDArray[Any]) -> Floats:
        """Each row's sum over its arm's slots so far. No arm's rounding or NaN reaches another's."""
        totals, reach = values.astype(float), 1
        while (same := self._arm[reach:] == self._arm[:-reach]).any():
            totals[reach:] += np.where(same, totals[:-reach], 0)
            reach *= 2
        return totals[self.slot]

    def today(self, values: Floats) -> Floats:
        """Each row's own day's slot, or 0 if it has none."""
        return np.where(self.slot_experiment[self.slot] == self.experiment, values[self.slot], 0)

    @property
    def day_number(self) -> NDArray[np.intp]:
        """How many days each row's segment has had."""
        number: NDArray[np.intp] = self.experiment - self.experiment[np.searchsorted(self.segment, self.segment)] + 1
        return number

    def across_arms(self, values: NDArray[Any]) -> Floats:
        """Each row's sum over its experiment's arms. Values that are not finite add nothing."""
        return _sums(self.experiment, values)

    def across_day(self, values: NDArray[Any]) -> Floats:
        """The same for each slot, over its segment's slots on that day."""
        return _sums(self.slot_experiment, values)


def _sums(groups: NDArray[np.intp], values: NDArray[Any]) -> Floats:
    return np.bincount(groups, np.where(np.isfinite(values), values, 0))[groups].astype(float)
