"""Tables of events, joined to the exposures in the engine.

Each table and window gives a `Source` of its own, whose rows are the events that count and any in the lookback. A row's
"day" is the one at whose end it is known, and its "cohort" is the day of its unit's exposure. With a window, all of a
unit's events are known on the day that the window closes. With none, each is known on its own day, and a further row on
the day of the exposure brings the unit in.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import narwhals.stable.v2 as nw

from tossup.tables.aggregate.clock import Calendar, Clock
from tossup.tables.aggregate.engines import whole_float
from tossup.tables.aggregate.event_tables import EventCounts, EventTable, Exposures, with_plain_keys
from tossup.tables.aggregate.exposures import first_exposures
from tossup.tables.aggregate.matching import with_quick_keys, with_their_units
from tossup.tables.aggregate.source import Number, Source
from tossup.tables.needs import DAY, EACH_EVENT, Window

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from tossup.tables.aggregate.engines import Frame
    from tossup.tables.aggregate.source import Columns
    from tossup.tables.events import Events
    from tossup.tables.needs import Impossible, Needs


class Join(NamedTuple):
    """What the joins found and left out."""

    as_of: Any  # None if there are no times
    is_as_of_given: bool
    waiting: dict[str, int]  # for each metric with a window, the units for which it has not passed
    repeated_units: int  # that were exposed more than once
    incomplete_exposures: int  # rows with no unit, variant or time
    tables: tuple[EventCounts, ...]


class Joined(NamedTuple):
    units: Source  # with a row for each, on the day of its exposure, and no metrics
    sources: list[tuple[list[int], Source]]  # with the places of their metrics; but none whose units are all waiting
    metrics: int
    mixed_units: int
    join: Join


def join_events(
    native: Any,
    columns: Columns,
    needs: Mapping[str, Needs],
    events: Mapping[str, Events],
    variants: Sequence[Any] | None,
    impossible: Impossible,
    as_of: Any,
) -> Joined:
    """`needs` has every metric, and `events` those that are made from a table of events."""
    assert columns.unit is not None
    times = {} if columns.time is None else {"exposed": columns.time}
    source = Source.read(
        native, columns._replace(time=None), [*needs.values()], variants, impossible, is_cumulative=False, others=times
    )
    engine, clock = source.engine, None
    key_type, given = with_plain_keys(engine, source.frame)
    if columns.time is not None:
        clock, given = Clock.read(engine, given, "exposed", columns.time)
    exposures = Exposures(engine, columns.unit, key_type, clock)
    tables = [
        EventTable.read(events[names[0]], {name: needs[name] for name in names}, exposures)
        for names in _alike(events, lambda name: (id(events[name].frame), events[name].time, events[name].unit))
    ]
    known, *frames = with_quick_keys(engine, given.drop_nulls(["unit"]), [own.frame for own in tables])
    tables = [replace(table, frame=frame) for table, frame in zip(tables, frames, strict=True)]
    table_of = {name: table for table in tables for name in table.metrics}

    rows, time = known.drop_nulls(["variant", *times]), nw.col("exposed")
    ends = {} if clock is None else {"first": time.min(), "last": time.max()}
    distinct = {} if engine.kind.is_ibis() else {"units": nw.col("unit").n_unique()}  # which PostgreSQL refuses
    totals = engine.totals(rows, rows=nw.len(), **distinct, **ends)
    if not totals["rows"]:
        raise ValueError("no exposure has a variant, a unit and a time")
    lengths = {name: own.span.end for name, own in events.items() if own.span.is_closed}
    moment, calendar = math.inf, None
    if clock is not None:
        moment, calendar = _calendar(clock, totals["first"], totals["last"], tables, lengths, as_of)
        if as_of is not None:
            rows = rows.filter(time < moment)

    waits = {f"waiting{i}": _start(table_of[name]) + lengths[name] > moment for i, name in enumerate(lengths)}
    units, counts = first_exposures(source, rows, waits, may_repeat=totals.get("units") != totals["rows"])
    if not counts["units"]:
        raise ValueError("every unit is in several variants" if counts["mixed"] else "no row has a chosen variant")

    def needed(table: EventTable) -> tuple[float, float]:
        spans = [events[name].span for name in table.metrics]
        start, end = min(span.start for span in spans), max(span.end for span in spans)
        return totals.get("first", 0) + start, min(moment, totals.get("last", 0) + end)

    join = Join(
        as_of=None if clock is None else clock.moment(moment),
        is_as_of_given=as_of is not None,
        waiting={name: counts[key] for name, key in zip(lengths, waits, strict=True)},
        repeated_units=counts["repeated"],
        incomplete_exposures=round(engine.totals(given, rows=nw.len())["rows"] - totals["rows"]),
        tables=tuple(table.counts(known, *needed(table)) for table in tables),
    )
    units = replace(units, columns=columns)
    if calendar is not None:
        frame = units.frame.with_columns(cohort=calendar.day(time)).with_columns(day=nw.col("cohort"))
        units = replace(units, frame=engine.kept(frame), days=calendar.days(engine))
    joiner = _Joiner(units, calendar, moment, until=math.inf if as_of is None else moment)
    sources = [
        ([list(needs).index(name) for name in names], joiner.source([needs[n] for n in names], table_of.get(names[0])))
        for names in _alike(needs, lambda name: (id(table_of.get(name)), needs[name].window))
        if join.waiting.get(names[0]) != counts["units"]
    ]
    alone = replace(units, columns=columns._replace(unit=None), needs=[], texts={})
    return Joined(alone, sources, len(needs), counts["mixed"], join)


def _alike(metrics: Mapping[str, Any], key: Callable[[str], Any]) -> list[list[str]]:
    groups: dict[Any, list[str]] = {}
    for name in metrics:
        groups.setdefault(key(name), []).append(name)
    return list(groups.values())


def _calendar(
    clock: Clock, first: float, last: float, tables: Sequence[EventTable], lengths: Mapping[str, float], as_of: Any
) -> tuple[float, Calendar]:
    """The time of `as_of`, and the days on which anything may become known. `first` and `last` are of the exposures."""
    clock.require_plausible(max(-first, last))
    end = max([last, *(table.last for table in tables if table.last is not None)])
    moment = end if as_of is None else clock.microseconds(as_of)
    if as_of is not None and moment <= first:
        raise ValueError(f"as_of is {as_of}, which is not after the first exposure, at {clock.moment(first)}")
    return moment, Calendar(clock, first, min(moment, max([end, *(last + length for length in lengths.values())])))


def _start(table: EventTable) -> nw.Expr:
    """The time from which a unit's windows are measured. An event that has only a date may be late in that day."""
    exposed = nw.col("exposed")
    return (exposed / DAY).floor() * DAY if table.has_only_dates else exposed


@dataclass(frozen=True)
class _Joiner:
    units: Source
    calendar: Calendar | None
    as_of: float
    until: float  # before which an event must be, where there is no window

    def source(self, needs: Sequence[Needs], table: EventTable | None) -> Source:
        """Of metrics that share a table and a window, or that are all made from the exposures' own columns."""
        covariates = dict.fromkeys(column for own in needs for column in own.covariates)
        texts = {column: name for column, name in self.units.texts.items() if column in covariates}
        source, engine = replace(self.units, needs=needs, texts=texts), self.units.engine
        if table is None:
            return replace(source, units=source.frame)

        window = needs[0].window or Window()
        is_settled = window.is_closed or self.calendar is None
        keys = [*source.columns.keys()] if self.calendar is None else [*source.columns.keys(), "cohort", "start"]
        own = [*texts.values(), *(source.values[column].name for column in covariates if column not in texts)]
        units = engine.kept(self._counted(table, window).select(*keys, *own))
        values = {column: table.values[column] for each in needs for column in each.required if column != EACH_EVENT}
        names = [number.name for number in values.values()]

        # An event needs its unit's other keys only where it is binned, capped, shown or added up on its own.
        if not is_settled:
            keys += own
        elif not any((each.per_event and (each.cap or each.quantile)) or each.rule is not None for each in needs):
            keys = [key for key in keys if key in (*source.columns.by_keys, "unit", "start")]
        times = [] if self.calendar is None else ["happened"]
        events, flags = table.frame.select("unit", *times, *names), ["is_event", "is_any_event"]
        rows = with_their_units(engine, events, units.select(keys), source.columns.by_keys)
        rows = self._in_window(rows, window).select(*keys, *names, *flags)
        if not is_settled:
            rows = nw.concat([rows, units.select(*keys, **dict.fromkeys([*names, *flags], whole_float(0)))])
        return replace(
            source,
            frame=engine.kept(rows),
            values=values | {EACH_EVENT: Number("is_any_event", may_be_null=False, may_be_nan=False, is_boolean=True)},
            units=units if is_settled else None,
            has_other_rows=bool(window.lookback) or not is_settled,
        )

    def _counted(self, table: EventTable, window: Window) -> Frame:
        """The units whose windows have passed, each on the day of its window's last microsecond."""
        if self.calendar is None:
            return self.units.frame
        units, closing = self.units.frame.with_columns(start=_start(table)), nw.col("start") + window.end
        if not window.is_closed:
            return units
        return units.filter(closing <= self.as_of).with_columns(day=self.calendar.day(closing - 1))

    def _in_window(self, events: Frame, window: Window) -> Frame:
        """The events that count, for which "is_event" is 1, and those in the lookback."""
        is_event = whole_float(1)
        if self.calendar is not None:
            time, lag = nw.col("happened"), nw.col("happened") - nw.col("start")
            is_wanted = (lag >= window.start) & (lag < window.end if window.is_closed else time < self.until)
            if window.lookback:
                is_wanted |= (lag >= -window.lookback) & (lag < 0)
                is_event = self.units.engine.indicator(lag >= 0)
            events = events.filter(is_wanted)
            if not window.is_closed:
                events = events.with_columns(day=self.calendar.day(time))
                events = events.with_columns(day=nw.when(lag >= 0).then(nw.col("day")).otherwise(nw.col("cohort")))
        return events.with_columns(is_event=is_event, is_any_event=whole_float(1))
