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
from tossup.tables.aggregate.engines import float_literal
from tossup.tables.aggregate.event_tables import EventCounts, EventTable, Exposures, with_widened_keys
from tossup.tables.aggregate.exposures import first_exposures
from tossup.tables.aggregate.matching import with_numbered_units, with_their_units
from tossup.tables.aggregate.source import NumericColumn, Source
from tossup.tables.needs import DAY, EACH_EVENT, Window

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from tossup.tables.aggregate.engines import Engine, Frame
    from tossup.tables.aggregate.source import KeyColumns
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


class JoinedSources(NamedTuple):
    units: Source  # with a row for each, on the day of its exposure, and no metrics
    # Each source comes with the positions of its metrics. A metric whose units are all waiting has no source.
    sources: list[tuple[list[int], Source]]
    metrics: int  # their number
    mixed_units: int
    join: Join


def join_events(
    native: Any,
    columns: KeyColumns,
    needs: Mapping[str, Needs],
    events: Mapping[str, Events],
    variants: Sequence[Any] | None,
    impossible: Impossible,
    as_of: Any,
) -> JoinedSources:
    """Join each table of events to the exposures in `native`.

    `needs` has every metric, and `events` has those that are made from a table of events.
    """
    source, exposures = _read_exposures(native, columns, needs, variants, impossible)
    engine, clock = source.engine, exposures.clock
    with_unit, tables = _read_tables(source.frame, exposures, needs, events)
    table_of = {name: table for table in tables for name in table.metrics}
    complete = with_unit.drop_nulls(["variant"] if clock is None else ["variant", "exposed"])
    extent = _measure_exposures(engine, complete, has_times=clock is not None)

    window_ends = {name: own.span.end for name, own in events.items() if own.span.is_closed}
    moment, calendar = math.inf, None
    if clock is not None:
        moment, calendar = _calendar(clock, extent.first, extent.last, tables, window_ends, as_of)
        if as_of is not None:
            complete = complete.filter(nw.col("exposed") < moment)

    is_waiting = {
        f"waiting{i}": _start(table_of[name]) + end > moment for i, (name, end) in enumerate(window_ends.items())
    }
    units, counts = first_exposures(source, complete, is_waiting, may_repeat=extent.may_repeat)
    if not counts["units"]:
        raise ValueError("every unit is in several variants" if counts["mixed"] else "no row has a chosen variant")
    join = Join(
        as_of=None if clock is None else clock.moment(moment),
        is_as_of_given=as_of is not None,
        waiting={name: counts[key] for name, key in zip(window_ends, is_waiting, strict=True)},
        repeated_units=counts["repeated"],
        incomplete_exposures=round(engine.totals(source.frame, rows=nw.len())["rows"] - extent.rows),
        tables=tuple(table.counts(with_unit, *_time_needed(table, events, extent, moment)) for table in tables),
    )

    units = _with_cohorts(replace(units, columns=columns), calendar)
    joiner = _Joiner(units, calendar, as_of=moment, until=math.inf if as_of is None else moment)
    sources = []
    for names in _grouped_by(needs, lambda name: (id(table_of.get(name)), needs[name].window)):
        if join.waiting.get(names[0]) != counts["units"]:
            positions = [list(needs).index(name) for name in names]
            sources.append((positions, joiner.source([needs[name] for name in names], table_of.get(names[0]))))
    return JoinedSources(
        units=replace(units, columns=columns._replace(unit=None), needs=[], texts={}),
        sources=sources,
        metrics=len(needs),
        mixed_units=counts["mixed"],
        join=join,
    )


def _read_exposures(
    native: Any, columns: KeyColumns, needs: Mapping[str, Needs], variants: Sequence[Any] | None, impossible: Impossible
) -> tuple[Source, Exposures]:
    """Every row of the exposures, with any time in the column "exposed"; and what the events must agree with."""
    assert columns.unit is not None
    times = {} if columns.time is None else {"exposed": columns.time}
    source = Source.read(
        native, columns._replace(time=None), [*needs.values()], variants, impossible, is_cumulative=False, others=times
    )
    key_type, frame = with_widened_keys(source.engine, source.frame)
    clock = None
    if columns.time is not None:
        clock, frame = Clock.read(source.engine, frame, "exposed", columns.time)
    return replace(source, frame=frame), Exposures(source.engine, columns.unit, key_type, clock)


def _read_tables(
    rows: Frame, exposures: Exposures, needs: Mapping[str, Needs], events: Mapping[str, Events]
) -> tuple[Frame, list[EventTable]]:
    """The exposures' rows that have a unit, and each distinct table of events, ready to be joined."""
    tables = [
        EventTable.read(events[names[0]], {name: needs[name] for name in names}, exposures)
        for names in _grouped_by(events, lambda name: (id(events[name].frame), events[name].time, events[name].unit))
    ]
    rows, *frames = with_numbered_units(exposures.engine, rows.drop_nulls(["unit"]), [table.frame for table in tables])
    return rows, [replace(table, frame=frame) for table, frame in zip(tables, frames, strict=True)]


class _Extent(NamedTuple):
    """Of the complete exposures."""

    rows: float
    may_repeat: bool  # whether a unit may have several
    first: float  # of their times, or 0 if they have none
    last: float


def _measure_exposures(engine: Engine, rows: Frame, *, has_times: bool) -> _Extent:
    terms = {"rows": nw.len()}
    if not engine.kind.is_ibis():  # PostgreSQL refuses this count.
        terms["units"] = nw.col("unit").n_unique()
    if has_times:
        terms |= {"first": nw.col("exposed").min(), "last": nw.col("exposed").max()}
    totals = engine.totals(rows, **terms)
    if not totals["rows"]:
        raise ValueError("no exposure has a variant, a unit and a time")
    may_repeat = totals.get("units") != totals["rows"]
    return _Extent(totals["rows"], may_repeat, first=totals.get("first", 0), last=totals.get("last", 0))


def _time_needed(table: EventTable, events: Mapping[str, Events], extent: _Extent, as_of: float) -> tuple[float, float]:
    """The first and the last time that any window on this table covers."""
    windows = [events[name].span for name in table.metrics]
    first = extent.first + min(window.start for window in windows)
    last = extent.last + max(window.end for window in windows)
    return first, min(as_of, last)


def _with_cohorts(units: Source, calendar: Calendar | None) -> Source:
    """Put each unit on the day of its exposure."""
    if calendar is None:
        return units
    frame = units.frame.with_columns(cohort=calendar.day(nw.col("exposed"))).with_columns(day=nw.col("cohort"))
    return replace(units, frame=units.engine.cached(frame), days=calendar.days(units.engine))


def _grouped_by(metrics: Mapping[str, Any], key: Callable[[str], Any]) -> list[list[str]]:
    """The metrics' names, in a list for each distinct key."""
    groups: dict[Any, list[str]] = {}
    for name in metrics:
        groups.setdefault(key(name), []).append(name)
    return list(groups.values())


def _calendar(
    clock: Clock, first: float, last: float, tables: Sequence[EventTable], window_ends: Mapping[str, float], as_of: Any
) -> tuple[float, Calendar]:
    """The time of `as_of`, and the days on which anything may become known. `first` and `last` are of the exposures."""
    clock.require_plausible(max(-first, last))
    end = max([last, *(table.last for table in tables if table.last is not None)])
    moment = end if as_of is None else clock.microseconds(as_of)
    if as_of is not None and moment <= first:
        raise ValueError(f"as_of is {as_of}, which is not after the first exposure, at {clock.moment(first)}")
    last_known = max([end, *(last + window_end for window_end in window_ends.values())])
    return moment, Calendar(clock, first, min(moment, last_known))


def _start(table: EventTable) -> nw.Expr:
    """The time from which a unit's windows are measured. An event that has only a date may be late in that day."""
    exposed = nw.col("exposed")
    return (exposed / DAY).floor() * DAY if table.has_only_dates else exposed


def _reads_single_events(needs: Needs) -> bool:
    """Whether each event is capped or binned on its own, or may be shown as an impossible row."""
    return bool(needs.per_event and (needs.cap or needs.quantile)) or needs.constraint is not None


@dataclass(frozen=True)
class _Joiner:
    """Makes the source for each table and window, from one row for each unit."""

    units: Source
    calendar: Calendar | None
    as_of: float
    until: float  # before which an event must be, where there is no window

    def source(self, needs: Sequence[Needs], table: EventTable | None) -> Source:
        """The source of some metrics that share a table and a window, or that all use the exposures' own columns."""
        covariates = dict.fromkeys(column for own in needs for column in own.covariates)
        texts = {column: name for column, name in self.units.texts.items() if column in covariates}
        source, engine = replace(self.units, needs=needs, texts=texts), self.units.engine
        if table is None:
            return replace(source, units=source.frame)

        window = needs[0].window or Window()
        is_known_at_once = window.is_closed or self.calendar is None
        keys = [*source.columns.keys()] if self.calendar is None else [*source.columns.keys(), "cohort", "start"]
        own = [*texts.values(), *(source.values[column].name for column in covariates if column not in texts)]
        units = engine.cached(self._counted(table, window).select(*keys, *own))
        values = {column: table.values[column] for each in needs for column in each.required if column != EACH_EVENT}
        names = [number.name for number in values.values()]

        # An event carries its unit's other columns only if it must, since a narrow join is quicker.
        if not is_known_at_once:
            keys += own
        elif not any(map(_reads_single_events, needs)):
            keys = [key for key in keys if key in (*source.columns.by_keys, "unit", "start")]
        times = [] if self.calendar is None else ["happened"]
        events, flags = table.frame.select("unit", *times, *names), ["is_event", "is_any_event"]
        rows = with_their_units(engine, events, units.select(keys), source.columns.by_keys)
        rows = self._in_window(rows, window).select(*keys, *names, *flags)
        if not is_known_at_once:
            rows = nw.concat([rows, units.select(*keys, **dict.fromkeys([*names, *flags], float_literal(0)))])
        return replace(
            source,
            frame=engine.cached(rows),
            values=values
            | {EACH_EVENT: NumericColumn("is_any_event", may_be_null=False, may_be_nan=False, is_boolean=True)},
            units=units if is_known_at_once else None,
            has_other_rows=bool(window.lookback) or not is_known_at_once,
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
        is_event = float_literal(1)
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
        return events.with_columns(is_event=is_event, is_any_event=float_literal(1))
