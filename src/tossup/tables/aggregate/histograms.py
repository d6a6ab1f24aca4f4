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
from tossup.tables.aggregate.engines import Frame, Table, float_array, float_literal
from tossup.tables.aggregate.keys import CodedColumn, Keys, combine_codes, positions_by_code, representatives
from tossup.tables.aggregate.unit_values import Thresholds, UnitValues, final_units, read_units, rows_as_units

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import ArrayLike

    from tossup._checks import Floats
    from tossup.tables.aggregate.source import Source
    from tossup.tables.moments import Indices

# This many bins span a factor of e, so each is 0.1% wide.
_BINS_PER_E = 1000
# If the bin at the quantile holds over this share of the values, a second pass makes finer bins there.
_CROWDED_SHARE = 0.01
# A value's distance from the centre has the first of these added, so that its logarithm is finite. The second makes
# that logarithm positive, so that the bin's sign can say which side of the centre it is on.
_TINY = 1e-300
_LOG_OFFSET = 700

GroupValues = tuple[Any, ...]  # a group's values of some keys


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
        """Whether the bin at this quantile holds too many different values to interpolate well."""
        ends = np.cumsum(self.counts)
        at = np.searchsorted(ends, q * ends[-1])
        return bool(self.counts[at] > max(_CROWDED_SHARE * ends[-1], 2) and self.lows[at] < self.highs[at])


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
    """Group the frame's "x" into bins by the logarithm of its distance from `centre`. Each row adds its "count"."""
    x = nw.col("x")
    side = 1 - 2 * source.engine.indicator(x < centre)
    log_distance = ((x - centre).abs() + _TINY).log() + _LOG_OFFSET
    bins = side * (log_distance * _BINS_PER_E).floor()
    sums = nw.col("count").sum(), x.min().alias("low"), x.max().alias("high")
    table = source.engine.collect(frame.select(*keys, "x", "count", bin=bins).group_by(*keys, "bin").agg(*sums))
    return table, Bins(
        float_array(table, "bin").astype(np.intp), *(float_array(table, n) for n in ("count", "low", "high"))
    )


def by_group(columns: Sequence[CodedColumn], bins: Bins) -> dict[GroupValues, Histogram]:
    """A histogram for each combination of these columns."""
    codes = combine_codes(np.zeros(len(bins.bin), np.intp), *(column.codes for column in columns))
    labels = [tuple(column.values[column.codes[row]] for column in columns) for row in representatives(codes)]
    return {label: bins.take(rows).histogram() for label, rows in zip(labels, positions_by_code(codes), strict=True)}


def _fine_bins(source: Source, values: Callable[[Source], Frame], keys: Sequence[str], q: float) -> tuple[Table, Bins]:
    """Where an experiment's bins are too coarse near its quantile q, a second pass measures them from there."""
    by = source.columns.by_keys
    table, bins = _bins(source, values(source), keys, nw.lit(0.0, nw.Float64))
    experiments = by_group([CodedColumn.of(table, key) for key in by], bins)
    centres = {label: float(found.quantile(q)) for label, found in experiments.items() if found.is_crowded(q)}
    if not centres:
        return table, bins
    source, found = source.with_constants(by, {"centre": centres}, default=0)
    return _bins(source, values(source), keys, found["centre"])


def _values(
    source: Source, frame: Frame, keys: Sequence[str], unit_values: UnitValues, value: nw.Expr, count: int
) -> Frame:
    """The finite values, of rows that count."""
    is_wanted = (
        value.is_finite() if unit_values.is_present is None else value.is_finite() & (unit_values.is_present > 0)
    )
    frame = frame.filter(is_wanted & source.is_placed(with_day="day" in frame.collect_schema()))
    return frame.select(*keys, *source.constants, x=value, count=float_literal(count))


def _with_one_metric(source: Source, metric: int) -> Source:
    return replace(source, needs=[replace(source.needs[metric], covariates=())], texts={})


def find_caps(source: Source, metric: int, *, of_denominator: bool) -> dict[GroupValues, Cap]:
    """For each experiment, the metric's quantile of the sizes that are not 0, in all of its arms and days together."""
    needs, by = source.needs[metric], source.columns.by_keys
    assert needs.cap is not None

    def sizes(source: Source) -> Frame:
        is_rolled_up = source.has_units and not needs.per_event
        units = final_units(source, by, [Thresholds()]) if is_rolled_up else rows_as_units(source, [Thresholds()])
        value = units.metrics[0].values.denominator if of_denominator else units.metrics[0].values.outcome
        assert value is not None
        return _values(source, units.frame, by, units.metrics[0], value.abs(), count=1).filter(nw.col("x") > 0)

    table, bins = _fine_bins(_with_one_metric(source, metric), sizes, by, needs.cap)
    column, caps = needs.denominator if of_denominator else needs.outcome, {}
    for label, found in by_group([CodedColumn.of(table, key) for key in by], bins).items():
        cap, middles = float(found.quantile(needs.cap)), (found.lows + found.highs) / 2
        # The share of each bin that lies above the cap, taking its values as evenly spread.
        above = np.where(found.highs > found.lows, (found.highs - cap) / (found.highs - found.lows), found.highs > cap)
        cut = found.counts @ np.clip(above, 0, 1) / found.counts.sum()
        lost = found.counts @ np.maximum(middles - cap, 0) / (found.counts @ middles)
        caps[label] = Cap(str(column), cap, share_of_values=float(cut), share_of_total=float(lost))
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
        units = read_units(source, groups, [Thresholds()]) if is_rolled_up else rows_as_units(source, [Thresholds()])
        arrivals = _values(source, units.frame, keys, units.metrics[0], units.metrics[0].values.outcome, count=1)
        if units.earlier is None:
            return arrivals
        # When an event changes a unit's total, the unit leaves the bin of its earlier total.
        departures = _values(source, units.frame, keys, units.earlier[0], units.earlier[0].values.outcome, count=-1)
        return nw.concat([arrivals, departures])

    table, bins = _fine_bins(_with_one_metric(source, metric), values, keys, needs.quantile)
    found = read_keys(source, table, groups, has_cohorts=has_cohorts)
    if source.units is not None:  # a cohort's windows may close on two days, and the first must not await the second
        found = found._replace(cohort=combine_codes(found.cohort, found.day_codes))
    return Sketch(found, bins)
