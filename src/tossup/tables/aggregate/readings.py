"""A metric's values in each independent unit: a row as given, or the total of a unit's events.

With a time column, a unit's values change from day to day. Each event then has two readings, of its unit just after it
and just before it. The differences between their terms add up to each day's change in the moments.
"""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import narwhals.stable.v2 as nw

from tossup.tables.aggregate.engines import Frame, after, before, whole_float
from tossup.tables.aggregate.matching import with_sums
from tossup.tables.aggregate.source import SOUND
from tossup.tables.needs import Values

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from tossup.tables.aggregate.source import Number, Source
    from tossup.tables.needs import Needs


class Limits(NamedTuple):
    """What a metric's values are held against, once a histogram has found it."""

    cap: nw.Expr | None = None
    denominator_cap: nw.Expr | None = None
    quantile: nw.Expr | None = None


class Covariate(NamedTuple):
    value: nw.Expr  # 0 where it is missing
    is_known: nw.Expr | None  # 1 or 0; or None if it always is


class Reading(NamedTuple):
    """A unit that is left out has values of 0."""

    values: Values
    is_present: nw.Expr | None  # 1 or 0; or None if every unit is
    covariates: list[Covariate]


class Checks(NamedTuple):
    """For each row, how many of its events were like this; or None where none can be."""

    missing: nw.Expr | None
    impossible: nw.Expr | None
    negative_denominators: nw.Expr | None


class Units(NamedTuple):
    """`frame` has the keys of the cells. The lists have an entry for each metric."""

    frame: Frame
    readings: list[Reading]
    earlier: list[Reading] | None  # the readings before each event, if a unit's values change from day to day
    checks: list[Checks]
    is_new: nw.Expr | None  # whether an event is its unit's first


def _number(number: Number) -> tuple[nw.Expr, bool]:
    """With null for every missing value; and whether there may be any."""
    value = nw.col(number.name)
    return value.fill_nan(None) if number.may_be_nan else value, number.may_be_null or number.may_be_nan


def given_values(source: Source, needs: Needs) -> tuple[Values, nw.Expr | None, nw.Expr | None]:
    """A row's values; and whether it lacks any and whether it is impossible, or None where no row can."""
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
    if needs.rule is None or is_boolean:
        return values, is_missing, None
    is_impossible = needs.rule.is_broken(values)
    return values, is_missing, is_impossible if is_missing is None else (is_impossible & ~is_missing).fill_null(False)


def event_reading(source: Source, needs: Needs) -> tuple[Reading, Checks]:
    """Of the rows as given. A missing value that is to be flagged is left null, since its arm gets no estimate."""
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
    checks = Checks(*(None if fault is None else indicator(fault) for fault in faults))

    dropped = [reason for reason in reasons if reason is not None]
    is_kept = ~functools.reduce(operator.or_, dropped) if dropped else None
    if is_kept is not None:
        values = Values(*(None if v is None else nw.when(is_kept).then(v).otherwise(0.0) for v in values))  # type: ignore[arg-type]
    covariates = [
        _covariate(source, column, is_kept if needs.window is None else None)
        for column in needs.covariates
        if column not in source.texts
    ]
    return Reading(values, None if is_kept is None else indicator(is_kept), covariates), checks


def _covariate(source: Source, column: str, is_kept: nw.Expr | None) -> Covariate:
    value, may_be_missing = _number(source.covariates[column])
    if not may_be_missing and is_kept is None:
        return Covariate(value, None)
    is_known = ~value.is_null() if is_kept is None else ~value.is_null() & is_kept
    return Covariate(nw.when(is_known).then(value).otherwise(0.0), source.engine.indicator(is_known))


def _lookback_values(source: Source, needs: Needs, limits: Limits) -> list[nw.Expr]:
    """Each row's part in the covariates of `Needs.lookbacks`. A value that is missing or infinite adds nothing."""
    values, is_past = given_values(source, needs)[0], nw.col("is_any_event") > nw.col("is_event")
    if needs.per_event:
        values = _limited(source, Reading(values, None, []), limits).values
    parts = [values.outcome, nw.col("is_any_event") if values.denominator is None else values.denominator]
    return [nw.when(is_past & part.is_finite()).then(part).otherwise(0.0) for part in parts[: len(needs.lookbacks)]]


def _limited(source: Source, reading: Reading, limits: Limits) -> Reading:
    """An infinite value stays so, and is flagged."""

    def where_finite(value: nw.Expr, result: nw.Expr) -> nw.Expr:
        return nw.when(value.is_finite()).then(result).otherwise(value)

    outcome, denominator = reading.values[:2]
    if limits.cap is not None:
        outcome = where_finite(outcome, outcome.clip(0 - limits.cap, limits.cap))
    if limits.denominator_cap is not None and denominator is not None:
        denominator = where_finite(denominator, denominator.clip(0 - limits.denominator_cap, limits.denominator_cap))
    if limits.quantile is not None:
        is_below = source.engine.indicator((outcome <= limits.quantile).fill_null(False))
        outcome = where_finite(outcome, is_below if reading.is_present is None else is_below * reading.is_present)
    return reading._replace(values=reading.values._replace(outcome=outcome, denominator=denominator))


class _Totals:
    """The columns that are added up over each unit's events."""

    def __init__(self, source: Source, limits: Sequence[Limits]) -> None:
        self._source, self._limits = source, limits
        self.columns: dict[str, nw.Expr] = {}
        self.checks: list[Checks] = []
        self._events: list[Reading] = []
        for metric, needs in enumerate(source.needs):
            reading, checks = event_reading(source, needs)
            reading = _limited(source, reading, limits[metric]) if needs.per_event else reading
            self._events.append(reading)
            self.checks.append(checks)
            values = {"outcome": reading.values.outcome, "denominator": reading.values.denominator}
            if checks.missing is not None:
                values = {part: None if value is None else value.fill_null(0.0) for part, value in values.items()}
            if needs.window is None or needs.per_event:
                values["kept"] = reading.is_present
            for i, covariate in enumerate(reading.covariates if source.units is None else ()):
                values |= {f"covariate{i}": covariate.value, f"known{i}": covariate.is_known}
            if needs.lookbacks:
                values |= {f"past{i}": part for i, part in enumerate(_lookback_values(source, needs, limits[metric]))}
            self.columns |= {f"{part}_{metric}": value for part, value in values.items() if value is not None}

    def readings(self, total: Callable[[str], nw.Expr], *, may_be_empty: bool) -> list[Reading]:
        """`total` gives a column's sum over a unit's events so far, of which there are `total("events")`."""
        return [self._reading(metric, total, may_be_empty) for metric in range(len(self._events))]

    def _reading(self, metric: int, total: Callable[[str], nw.Expr], may_be_empty: bool) -> Reading:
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
        covariates = []
        for i, covariate in enumerate(events.covariates if self._source.units is None else ()):
            known = rows if covariate.is_known is None else total(f"known{i}_{metric}")
            is_known = None if covariate.is_known is None else indicator(known > 0)
            covariates.append(Covariate(total(f"covariate{i}_{metric}") / known.clip(1.0), is_known))
        if self._source.units is not None:
            covariates += events.covariates
        if needs.lookbacks:
            past = Reading(Values(*(total(f"past{i}_{metric}") for i in range(len(needs.lookbacks)))), None, [])
            if needs.is_binary and not needs.per_event:
                past = past._replace(values=Values(indicator(past.values.outcome > 0)))
            parts = self._as_total(metric, past).values
            covariates += [Covariate(part, None) for part in parts if part is not None]
        return self._as_total(metric, Reading(Values(outcome, denominator), is_present, covariates))

    def _as_total(self, metric: int, reading: Reading) -> Reading:
        """Limits that are not for each event are for their total."""
        if self._source.needs[metric].per_event:
            return reading
        return _limited(self._source, reading, self._limits[metric])


def rows_as_units(source: Source, limits: Sequence[Limits]) -> Units:
    events = [event_reading(source, needs) for needs in source.needs]
    readings = [_limited(source, reading, limit) for (reading, _), limit in zip(events, limits, strict=True)]
    return Units(source.chosen_rows(), readings, None, [checks for _, checks in events], None)


def final_units(source: Source, groups: Sequence[str], limits: Sequence[Limits]) -> Units:
    """A row for each unit in each of its groups, as from `Source.roll_up`."""
    totals = _Totals(source, limits)
    columns, checks = dict(totals.columns), []
    for metric, own in enumerate(totals.checks):
        named = {f"{part}_{metric}": count for part, count in own._asdict().items()}
        columns |= {name: count for name, count in named.items() if count is not None}
        checks.append(Checks(*(None if count is None else nw.col(name) for name, count in named.items())))
    if source.units is not None:
        by = source.columns.by_keys
        units = with_sums(source.engine, source.units, source.frame.select(*by, "unit", **columns), by, [*columns])
        units = units.with_columns(standing=source.standing())
    else:
        kept = [*source.texts.values(), *source.constants]
        rows = source.frame.filter(source.is_placed()) if source.has_days else source.frame
        units = source.roll_up(rows.select(*groups, "variant", "unit", *kept, **columns), groups, [*columns], kept)
    if source.chosen is not None:
        units = units.filter(source.chosen.fill_null(False) | (nw.col("standing") > SOUND))

    def total(name: str) -> nw.Expr:
        return nw.col("count").cast(nw.Float64) if name == "events" else nw.col(name)

    return Units(units, totals.readings(total, may_be_empty=False), None, checks, None)


def running_units(source: Source, groups: Sequence[str], limits: Sequence[Limits]) -> Units:
    """A row for each event, with the "cohort" of its unit. No unit may be in several variants."""
    totals, keys = _Totals(source, limits), [*groups, "unit"]
    frame = source.chosen_rows().with_columns(events=whole_float(1), **totals.columns)
    if source.keys_may_be_null:
        frame, keys = frame.with_columns(standing=source.standing()), [*keys, "standing"]
    frame = source.engine.with_running_totals(frame, keys, ["events", *totals.columns], [*source.texts.values()])
    readings = totals.readings(lambda name: nw.col(after(name)), may_be_empty=False)
    earlier = totals.readings(lambda name: nw.col(before(name)), may_be_empty=True)
    return Units(frame, readings, earlier, totals.checks, source.engine.indicator(nw.col(before("events")) == 0))


def read_units(source: Source, groups: Sequence[str], limits: Sequence[Limits]) -> Units:
    if not source.has_units:
        return rows_as_units(source, limits)
    return (running_units if source.has_running_totals else final_units)(source, groups, limits)
