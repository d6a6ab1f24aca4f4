"""Expressions for a metric's values in each independent unit. Nothing is computed until `cells` sums them.

`read_units` picks one of three cases.

rows_as_units   Each row is a unit.
final_units     Rows are events, and a unit's values are the totals of all of its events.
running_units   The same, but a time column means that those totals are needed at the end of each day.

In the last case, a row for each unit on each day would be far too many. Instead each event has two sets of values: its
unit's just after it, and just before it. A term such as the square of the outcome changes by the difference between the
two. Those differences add up to each day's change in the moments, so one group-by still serves for all days.
"""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import narwhals.stable.v2 as nw

from tossup.tables.aggregate.engines import Frame, after, before, float_literal
from tossup.tables.aggregate.matching import with_sums
from tossup.tables.aggregate.source import PLACED
from tossup.tables.needs import Values

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from tossup.tables.aggregate.source import NumericColumn, Source
    from tossup.tables.needs import Needs


class Thresholds(NamedTuple):
    """The numbers that a histogram has found for a metric: its caps, or the quantile that events are compared with."""

    cap: nw.Expr | None = None
    denominator_cap: nw.Expr | None = None
    quantile: nw.Expr | None = None


class Covariate(NamedTuple):
    value: nw.Expr  # 0 where it is missing
    is_known: nw.Expr | None  # 1 or 0; or None if it always is


class UnitValues(NamedTuple):
    """One metric's values in each unit. A unit that is left out has values of 0."""

    values: Values
    is_present: nw.Expr | None  # 1 or 0; or None if every unit is
    covariates: list[Covariate]


class FaultCounts(NamedTuple):
    """For each row, how many of its events had each fault; or None where none can."""

    missing: nw.Expr | None
    impossible: nw.Expr | None
    negative_denominators: nw.Expr | None


class Units(NamedTuple):
    """`frame` has the keys of the cells. The lists have an entry for each metric."""

    frame: Frame
    metrics: list[UnitValues]
    earlier: list[UnitValues] | None  # the values before each event, if a unit's values change from day to day
    fault_counts: list[FaultCounts]
    is_new: nw.Expr | None  # whether an event is its unit's first


def _number(number: NumericColumn) -> tuple[nw.Expr, bool]:
    """The column with null for every missing value, and whether there may be any."""
    value = nw.col(number.name)
    if number.may_be_nan:
        return value.fill_nan(None), True
    return value, number.may_be_null


def given_values(source: Source, needs: Needs) -> tuple[Values, nw.Expr | None, nw.Expr | None]:
    """A row's values, whether it lacks any, and whether it is impossible. The last two are None if no row can be."""
    absences: list[nw.Expr] = []

    def read(column: str | None, is_needless: Any = None) -> Any:
        if column is None:
            return None
        value, may_be_missing = _number(source.values[column])
        if is_needless is not None:
            value = nw.when(is_needless).then(0.0).otherwise(value)
        if may_be_missing and needs.missing == "zero":
            return value.fill_null(0.0)
        if may_be_missing:
            absences.append(value.is_null())
        return value

    size = read(needs.size)
    variance = read(needs.variance, size == 1)  # one value has no variance, and needs none
    values = Values(read(needs.outcome), read(needs.denominator), size, variance)
    is_missing = functools.reduce(operator.or_, absences) if absences else None
    is_boolean = needs.is_binary and source.values[needs.outcome].is_boolean
    if needs.constraint is None or is_boolean:
        return values, is_missing, None
    is_impossible = needs.constraint.is_broken(values)
    if is_missing is not None:  # A row that lacks a value is counted as missing, and not also as impossible.
        is_impossible = (is_impossible & ~is_missing).fill_null(False)
    return values, is_missing, is_impossible


def row_values(source: Source, needs: Needs) -> tuple[UnitValues, FaultCounts]:
    """The values and faults of each row as it was given.

    A row that is dropped gets values of 0. A missing value that is to be flagged stays null, since its arm gets no
    estimate anyway.
    """
    indicator = source.engine.indicator
    values, is_missing, is_impossible = given_values(source, needs)
    is_negative = None
    if values.denominator is not None and not needs.is_count:
        is_negative = (values.denominator < 0).fill_null(False)
    faults = [is_missing, is_impossible, is_negative]
    reasons = [is_missing if needs.missing == "drop" else None, is_impossible if source.impossible == "drop" else None]
    if source.has_other_rows:
        faults = [None if fault is None else fault & (nw.col("is_event") > 0) for fault in faults]
        reasons.append(nw.col("is_event") == 0)
    fault_counts = FaultCounts(*(None if fault is None else indicator(fault) for fault in faults))

    dropped = [reason for reason in reasons if reason is not None]
    is_kept = ~functools.reduce(operator.or_, dropped) if dropped else None
    if is_kept is not None:
        values = Values(*(None if v is None else nw.when(is_kept).then(v).otherwise(0.0) for v in values))  # type: ignore[arg-type]
    covariates = [
        _covariate(source, column, is_kept if needs.window is None else None)
        for column in needs.covariates
        if column not in source.texts
    ]
    return UnitValues(values, None if is_kept is None else indicator(is_kept), covariates), fault_counts


def _covariate(source: Source, column: str, is_kept: nw.Expr | None) -> Covariate:
    value, may_be_missing = _number(source.covariates[column])
    if not may_be_missing and is_kept is None:
        return Covariate(value, is_known=None)
    is_known = ~value.is_null() if is_kept is None else ~value.is_null() & is_kept
    return Covariate(nw.when(is_known).then(value).otherwise(0.0), source.engine.indicator(is_known))


def _lookback_values(source: Source, needs: Needs, thresholds: Thresholds) -> list[nw.Expr]:
    """Each row's part in the covariates of `Needs.lookbacks`. A value that is missing or infinite adds nothing."""
    values, _, _ = given_values(source, needs)
    is_past = nw.col("is_any_event") > nw.col("is_event")  # It is an event, but not one that counts.
    if needs.per_event:
        values = _with_thresholds(source, UnitValues(values, is_present=None, covariates=[]), thresholds).values
    parts = [values.outcome, nw.col("is_any_event") if values.denominator is None else values.denominator]
    return [nw.when(is_past & part.is_finite()).then(part).otherwise(0.0) for part in parts[: len(needs.lookbacks)]]


def _with_thresholds(source: Source, unit_values: UnitValues, thresholds: Thresholds) -> UnitValues:
    """Apply any caps; or for a quantile, replace the outcome by whether it is at or below the quantile.

    An infinite value stays infinite, so that it is still flagged.
    """

    def where_finite(value: nw.Expr, result: nw.Expr) -> nw.Expr:
        return nw.when(value.is_finite()).then(result).otherwise(value)

    def capped(value: nw.Expr, cap: nw.Expr) -> nw.Expr:
        return where_finite(value, value.clip(0 - cap, cap))

    outcome, denominator = unit_values.values.outcome, unit_values.values.denominator
    if thresholds.cap is not None:
        outcome = capped(outcome, thresholds.cap)
    if thresholds.denominator_cap is not None and denominator is not None:
        denominator = capped(denominator, thresholds.denominator_cap)
    if thresholds.quantile is not None:
        is_below = source.engine.indicator((outcome <= thresholds.quantile).fill_null(False))
        if unit_values.is_present is not None:
            is_below = is_below * unit_values.is_present
        outcome = where_finite(outcome, is_below)
    return unit_values._replace(values=unit_values.values._replace(outcome=outcome, denominator=denominator))


class _Totals:
    """The columns that are added up over each unit's events, and the way from their totals to `UnitValues`."""

    def __init__(self, source: Source, thresholds: Sequence[Thresholds]) -> None:
        self._source, self._thresholds = source, thresholds
        self.columns: dict[str, nw.Expr] = {}
        self.fault_counts: list[FaultCounts] = []
        self._events: list[UnitValues] = []
        for metric, needs in enumerate(source.needs):
            unit_values, fault_counts = row_values(source, needs)
            if needs.per_event:
                unit_values = _with_thresholds(source, unit_values, thresholds[metric])
            self._events.append(unit_values)
            self.fault_counts.append(fault_counts)
            values = {"outcome": unit_values.values.outcome, "denominator": unit_values.values.denominator}
            if fault_counts.missing is not None:
                values = {part: None if value is None else value.fill_null(0.0) for part, value in values.items()}
            if needs.window is None or needs.per_event:
                values["kept"] = unit_values.is_present
            for i, covariate in enumerate(unit_values.covariates if source.units is None else ()):
                values |= {f"covariate{i}": covariate.value, f"known{i}": covariate.is_known}
            if needs.lookbacks:
                for i, part in enumerate(_lookback_values(source, needs, thresholds[metric])):
                    values[f"past{i}"] = part
            self.columns |= {f"{part}_{metric}": value for part, value in values.items() if value is not None}

    def metrics(self, total: Callable[[str], nw.Expr], *, may_be_empty: bool) -> list[UnitValues]:
        """`total` gives a column's sum over a unit's events so far, of which there are `total("events")`."""
        return [self._unit_values(metric, total, may_be_empty) for metric in range(len(self._events))]

    def _unit_values(self, metric: int, total: Callable[[str], nw.Expr], may_be_empty: bool) -> UnitValues:
        needs, events, indicator = self._source.needs[metric], self._events[metric], self._source.engine.indicator
        count = total("events" if events.is_present is None else f"kept_{metric}")
        # A unit that is joined to its events is there from its exposure.
        rows = count if needs.window is None else total("events")
        may_be_absent = may_be_empty or (events.is_present is not None and needs.window is None)
        is_present = indicator(rows > 0) if may_be_absent else None
        outcome, denominator = total(f"outcome_{metric}"), None
        if events.values.denominator is not None:
            denominator = total(f"denominator_{metric}")
        elif needs.per_event:
            denominator = count
        elif needs.is_binary:
            outcome = indicator(outcome > 0)
        covariates = self._covariates(metric, total, rows)
        if needs.lookbacks:
            covariates += self._lookback_covariates(metric, total)
        return self._as_total(metric, UnitValues(Values(outcome, denominator), is_present, covariates))

    def _covariates(self, metric: int, total: Callable[[str], nw.Expr], rows: nw.Expr) -> list[Covariate]:
        """A unit's covariate is the mean of its known values, unless the unit has a row of its own."""
        given = self._events[metric].covariates
        if self._source.units is not None:
            return list(given)
        covariates = []
        for i, covariate in enumerate(given):
            known = rows if covariate.is_known is None else total(f"known{i}_{metric}")
            is_known = None if covariate.is_known is None else self._source.engine.indicator(known > 0)
            covariates.append(Covariate(total(f"covariate{i}_{metric}") / known.clip(1.0), is_known))
        return covariates

    def _lookback_covariates(self, metric: int, total: Callable[[str], nw.Expr]) -> list[Covariate]:
        """The metric's own outcome and any denominator, made from the events before the exposure."""
        needs = self._source.needs[metric]
        past = Values(*(total(f"past{i}_{metric}") for i in range(len(needs.lookbacks))))
        if needs.is_binary and not needs.per_event:
            past = Values(self._source.engine.indicator(past.outcome > 0))
        parts = self._as_total(metric, UnitValues(past, is_present=None, covariates=[])).values
        return [Covariate(part, is_known=None) for part in parts if part is not None]

    def _as_total(self, metric: int, unit_values: UnitValues) -> UnitValues:
        """Apply the thresholds to a unit's totals, unless they were applied to each event."""
        if self._source.needs[metric].per_event:
            return unit_values
        return _with_thresholds(self._source, unit_values, self._thresholds[metric])


def rows_as_units(source: Source, thresholds: Sequence[Thresholds]) -> Units:
    events = [row_values(source, needs) for needs in source.needs]
    metrics = [
        _with_thresholds(source, unit_values, own) for (unit_values, _), own in zip(events, thresholds, strict=True)
    ]
    return Units(
        frame=source.chosen_rows(),
        metrics=metrics,
        earlier=None,
        fault_counts=[counts for _, counts in events],
        is_new=None,
    )


def final_units(source: Source, groups: Sequence[str], thresholds: Sequence[Thresholds]) -> Units:
    """A row for each unit in each of its groups, as from `Source.roll_up`."""
    totals = _Totals(source, thresholds)
    columns, fault_counts = dict(totals.columns), []
    for metric, own in enumerate(totals.fault_counts):
        named = {f"{part}_{metric}": count for part, count in own._asdict().items()}
        columns |= {name: count for name, count in named.items() if count is not None}
        fault_counts.append(FaultCounts(*(None if count is None else nw.col(name) for name, count in named.items())))
    if source.units is not None:
        by = source.columns.by_keys
        units = with_sums(source.engine, source.units, source.frame.select(*by, "unit", **columns), by, [*columns])
        units = units.with_columns(placement=source.placement())
    else:
        kept = [*source.texts.values(), *source.constants]
        rows = source.frame.filter(source.is_placed()) if source.has_days else source.frame
        units = source.roll_up(rows.select(*groups, "variant", "unit", *kept, **columns), groups, [*columns], kept)
    if source.chosen is not None:
        units = units.filter(source.chosen.fill_null(False) | (nw.col("placement") > PLACED))

    def total(name: str) -> nw.Expr:
        return nw.col("count").cast(nw.Float64) if name == "events" else nw.col(name)

    return Units(
        frame=units,
        metrics=totals.metrics(total, may_be_empty=False),
        earlier=None,
        fault_counts=fault_counts,
        is_new=None,
    )


def running_units(source: Source, groups: Sequence[str], thresholds: Sequence[Thresholds]) -> Units:
    """A row for each event, with the "cohort" of its unit. No unit may be in several variants."""
    totals, keys = _Totals(source, thresholds), [*groups, "unit"]
    frame = source.chosen_rows().with_columns(events=float_literal(1), **totals.columns)
    if source.keys_may_be_null:
        frame, keys = frame.with_columns(placement=source.placement()), [*keys, "placement"]
    frame = source.engine.with_running_totals(frame, keys, ["events", *totals.columns], [*source.texts.values()])
    metrics = totals.metrics(lambda name: nw.col(after(name)), may_be_empty=False)
    earlier = totals.metrics(lambda name: nw.col(before(name)), may_be_empty=True)
    return Units(frame, metrics, earlier, totals.fault_counts, source.engine.indicator(nw.col(before("events")) == 0))


def read_units(source: Source, groups: Sequence[str], thresholds: Sequence[Thresholds]) -> Units:
    if not source.has_units:
        return rows_as_units(source, thresholds)
    if source.has_running_totals:
        return running_units(source, groups, thresholds)
    return final_units(source, groups, thresholds)
