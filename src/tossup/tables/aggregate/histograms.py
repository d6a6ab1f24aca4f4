"""Quantiles from a group-by, which every engine can do lazily and alike.

Values fall into bins of equal relative width. Each keeps its count and its two ends, and the ranks between them are
interpolated. That is exact for ties and for sparse tails, and elsewhere it errs by a small part of a standard error.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np

from tossup.tables.aggregate.cells import read_keys
from tossup.tables.aggregate.engines import Frame, Table, numbers, whole_float
from tossup.tables.aggregate.keys import Coded, Keys, combined, members, positions_by_code
from tossup.tables.aggregate.readings import Limits, Reading, final_units, read_units, rows_as_units

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import ArrayLike

    from tossup._checks import Floats
    from tossup.tables.aggregate.source import Source
    from tossup.tables.moments import Indices

_BINS = 1000  # to a factor of e
_CROWDED = 0.01  # the share of the values in one bin that calls for finer ones

Label = tuple[Any, ...]  # a group's values of some keys


class Histogram(NamedTuple):
    """Bins in the order of their values."""

    counts: Floats
    weights: Floats  # of all the values in each
    lows: Floats
    highs: Floats

    def quantile(self, q: ArrayLike) -> Any:
        """With equal weights, as `np.quantile`. It is NaN if there are no values."""
        is_filled = (self.counts > 0) & (self.weights > 0)
        counts, weights, lows, highs = (field[is_filled] for field in self)
        if not len(counts):
            return np.full(np.shape(q), np.nan)
        ends, half = np.cumsum(weights), weights / counts / 2  # each value lies at the middle of its own weight
        places = np.column_stack([ends - weights + half, ends - half]).ravel()
        wanted = places[0] + np.multiply(q, places[-1] - places[0])
        return np.interp(wanted, places, np.column_stack([lows, highs]).ravel())

    def is_crowded(self, q: float) -> bool:
        ends = np.cumsum(self.counts)
        at = np.searchsorted(ends, q * ends[-1])
        return bool(self.counts[at] > max(_CROWDED * ends[-1], 2) and self.lows[at] < self.highs[at])


class Bins(NamedTuple):
    """A row for each bin of each group. A count is negative where units' totals have left the bin on that day."""

    bin: Indices  # in the order of the values
    counts: Floats
    lows: Floats
    highs: Floats

    def take(self, rows: Indices) -> Self:
        return type(self)(*(field[rows] for field in self))  # type: ignore[arg-type]

    def histogram(self) -> Histogram:
        """Of all the rows together."""
        place = np.unique(self.bin, return_inverse=True)[1]
        counts = np.bincount(place, self.counts).astype(float)
        lows, highs = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
        np.minimum.at(lows, place, self.lows)
        np.maximum.at(highs, place, self.highs)
        return Histogram(counts, counts, lows, highs)


class Sketch(NamedTuple):
    """A quantile's values, by the keys of the cells."""

    keys: Keys
    bins: Bins

    @classmethod
    def empty(cls, keys: Keys) -> Self:
        none = np.zeros(0, np.intp)
        return cls(keys.take(none), Bins(none, *np.zeros((3, 0))))


class Cap(NamedTuple):
    """Where one column of a metric was cut, in one experiment."""

    column: str
    value: float  # the largest size that is left
    share_of_values: float  # that were cut, among those that are not 0
    share_of_total: float  # that was cut away, of the sum of their sizes


def _bins(source: Source, frame: Frame, keys: Sequence[str], centre: nw.Expr) -> tuple[Table, Bins]:
    """Of the frame's "x", each of which has a "count"."""
    x = nw.col("x")
    side = 1 - 2 * source.engine.indicator(x < centre)
    bins = side * ((((x - centre).abs() + 1e-300).log() + 700) * _BINS).floor()
    sums = nw.col("count").sum(), x.min().alias("low"), x.max().alias("high")
    table = source.engine.collect(frame.select(*keys, "x", "count", bin=bins).group_by(*keys, "bin").agg(*sums))
    return table, Bins(numbers(table, "bin").astype(np.intp), *(numbers(table, n) for n in ("count", "low", "high")))


def by_group(columns: Sequence[Coded], bins: Bins) -> dict[Label, Histogram]:
    codes = combined(np.zeros(len(bins.bin), np.intp), *(column.codes for column in columns))
    labels = [tuple(column.values[column.codes[row]] for column in columns) for row in members(codes)]
    return {label: bins.take(rows).histogram() for label, rows in zip(labels, positions_by_code(codes), strict=True)}


def _fine_bins(source: Source, values: Callable[[Source], Frame], keys: Sequence[str], q: float) -> tuple[Table, Bins]:
    """Where an experiment's bins are too coarse near its quantile q, a second pass measures them from there."""
    by = source.columns.by_keys
    table, bins = _bins(source, values(source), keys, nw.lit(0.0, nw.Float64))
    experiments = by_group([Coded.of(table, key) for key in by], bins)
    centres = {label: float(found.quantile(q)) for label, found in experiments.items() if found.is_crowded(q)}
    if not centres:
        return table, bins
    source, found = source.with_constants(by, {"centre": centres}, default=0)
    return _bins(source, values(source), keys, found["centre"])


def _values(source: Source, frame: Frame, keys: Sequence[str], reading: Reading, value: nw.Expr, count: int) -> Frame:
    """The finite values, of rows that count."""
    is_wanted = value.is_finite() if reading.is_present is None else value.is_finite() & (reading.is_present > 0)
    frame = frame.filter(is_wanted & source.is_placed(with_day="day" in frame.collect_schema()))
    return frame.select(*keys, *source.constants, x=value, count=whole_float(count))


def _alone(source: Source, metric: int) -> Source:
    return replace(source, needs=[replace(source.needs[metric], covariates=())], texts={})


def find_caps(source: Source, metric: int, *, of_denominator: bool) -> dict[Label, Cap]:
    """For each experiment, the metric's quantile of the sizes that are not 0, in all of its arms and days together."""
    needs, by = source.needs[metric], source.columns.by_keys
    assert needs.cap is not None

    def sizes(source: Source) -> Frame:
        is_rolled_up = source.has_units and not needs.per_event
        units = final_units(source, by, [Limits()]) if is_rolled_up else rows_as_units(source, [Limits()])
        value = units.readings[0].values.denominator if of_denominator else units.readings[0].values.outcome
        assert value is not None
        return _values(source, units.frame, by, units.readings[0], value.abs(), 1).filter(nw.col("x") > 0)

    table, bins = _fine_bins(_alone(source, metric), sizes, by, needs.cap)
    column, caps = needs.denominator if of_denominator else needs.outcome, {}
    for label, found in by_group([Coded.of(table, key) for key in by], bins).items():
        cap, middles = float(found.quantile(needs.cap)), (found.lows + found.highs) / 2
        above = np.where(found.highs > found.lows, (found.highs - cap) / (found.highs - found.lows), found.highs > cap)
        cut = found.counts @ np.clip(above, 0, 1) / found.counts.sum()
        lost = found.counts @ np.maximum(middles - cap, 0) / (found.counts @ middles)
        caps[label] = Cap(str(column), cap, float(cut), float(lost))
    return caps


def sketch(source: Source, metric: int, groups: Sequence[str]) -> Sketch:
    """The bins of a quantile's values in each arm, on each day."""
    needs = source.needs[metric]
    assert needs.quantile is not None
    is_rolled_up = source.has_units and not needs.per_event
    keys, has_cohorts = [*groups, "variant"], is_rolled_up or source.units is not None
    if source.has_days:
        keys += ["day", "cohort"] if has_cohorts else ["day"]

    def values(source: Source) -> Frame:
        units = read_units(source, groups, [Limits()]) if is_rolled_up else rows_as_units(source, [Limits()])
        arrivals = _values(source, units.frame, keys, units.readings[0], units.readings[0].values.outcome, 1)
        if units.earlier is None:
            return arrivals
        departures = _values(source, units.frame, keys, units.earlier[0], units.earlier[0].values.outcome, -1)
        return nw.concat([arrivals, departures])

    table, bins = _fine_bins(_alone(source, metric), values, keys, needs.quantile)
    found = read_keys(source, table, groups, has_cohorts=has_cohorts)
    if source.units is not None:  # a cohort's windows may close on two days, and the first must not await the second
        found = found._replace(cohort=combined(found.cohort, found.day_codes))
    return Sketch(found, bins)
