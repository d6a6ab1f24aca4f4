"""A table of events under our own names, and the checks that it fits the exposures."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import narwhals.stable.v2 as nw

from tossup.tables.aggregate.clock import Clock
from tossup.tables.aggregate.engines import TEXT, Engine
from tossup.tables.aggregate.matching import count_known
from tossup.tables.aggregate.source import NumericColumn, read_values
from tossup.tables.needs import DAY

if TYPE_CHECKING:
    from collections.abc import Mapping

    from tossup.tables.aggregate.engines import Frame
    from tossup.tables.events import Events
    from tossup.tables.needs import Needs

# A silence is reported if it lasts over a day, and this many events were expected in it. At a steady rate, the chance
# of that is exp(-20), which leaves room for rates that are far from steady.
_MANY_EVENTS = 20


class Exposures(NamedTuple):
    """What a table of events must agree with."""

    engine: Engine
    unit: str
    key_type: Any
    clock: Clock | None


class EventCounts(NamedTuple):
    """What a report says of a table of events."""

    metrics: tuple[str, ...]  # that are made from it
    events: int
    of_unknown_units: int  # which are missing, or are not among the exposures
    with_no_time: int
    silent_until: Any = None  # the time of its first event, if it seems to start later than its windows do
    silent_after: Any = None  # that of its last, if it seems to end sooner


@dataclass(frozen=True)
class EventTable:
    """`frame` has each event's "unit", the time at which it "happened" if there are times, and its values."""

    exposures: Exposures
    metrics: tuple[str, ...]
    unit: str  # the user's name for that column
    frame: Frame
    values: Mapping[str, NumericColumn]
    count: int
    with_no_time: int = 0
    last: float | None = None  # of the times
    has_only_dates: bool = False  # whether they are all at midnight

    @classmethod
    def read(cls, events: Events, needs: Mapping[str, Needs], exposures: Exposures) -> Self:
        subject, unit = f"the events of {next(iter(needs))!r}", events.unit or exposures.unit
        engine = Engine(events.frame, subject)
        if engine.library != exposures.engine.library:
            raise TypeError(
                f"the exposures are in {exposures.engine.library}, but {subject} are in {engine.library}; the engine "
                "does the join, so both must be in one"
            )
        if (events.time is None) != (exposures.clock is None):
            raise ValueError(f"only events from the exposure on count, so give time= to both analyze and {subject}")
        keys = {"unit": unit} if events.time is None else {"unit": unit, "happened": events.time}
        try:
            frame, values, _ = read_values(engine, keys, list(needs.values()), [], prefix="event")
        except ValueError as error:
            raise ValueError(f"in {subject}, {error}") from None
        key_type, frame = with_widened_keys(engine, frame.lazy())
        if key_type != exposures.key_type:
            raise TypeError(
                f"the exposures' column {exposures.unit!r} holds {exposures.key_type} values, but the events' column "
                f"{unit!r} holds {key_type} values; convert one of them"
            )
        if exposures.clock is None or events.time is None:
            frame = engine.cached(frame)
            return cls(exposures, tuple(needs), unit, frame, values, round(engine.totals(frame, n=nw.len())["n"]))

        clock, frame = Clock.read(engine, frame, "happened", events.time)
        exposures.clock.require_like(clock)
        frame, time = engine.cached(frame), nw.col("happened")
        time_of_day = time - (time / DAY).floor() * DAY
        totals = engine.totals(frame, count=nw.len(), timed=time.count(), last=time.max(), latest=time_of_day.max())
        if not totals["timed"]:
            raise ValueError(f"{subject} have no {'time in ' + repr(events.time) if totals['count'] else 'rows'}")
        clock.require_plausible(totals["last"])
        has_only_dates = clock.zone is None and totals["latest"] == 0
        windows = (metric.window for metric in needs.values() if metric.window is not None)
        if has_only_dates and any(time % DAY for window in windows for time in window if time < math.inf):
            raise ValueError(f"{subject} have only dates in {events.time!r}, so their windows must be whole days")
        return cls(
            exposures=exposures,
            metrics=tuple(needs),
            unit=unit,
            frame=frame,
            values=values,
            count=round(totals["count"]),
            with_no_time=round(totals["count"] - totals["timed"]),
            last=totals["last"],
            has_only_dates=has_only_dates,
        )

    def counts(self, exposures: Frame, first: float, last: float) -> EventCounts:
        """Count what the join leaves out. The table's windows cover the time from `first` to `last`."""
        engine, clock = self.exposures.engine, self.exposures.clock
        known = count_known(engine, self.frame, exposures)
        if not known:
            raise ValueError(
                f"the join matches nothing: none of the {self.count:,} events of {self.metrics[0]!r} has a "
                f"{self.unit!r} that is in the exposures' column {self.exposures.unit!r}"
            )
        if clock is None or self.last is None:
            return EventCounts(self.metrics, self.count, self.count - known, 0)
        before, after = self._gaps(first, last)
        return EventCounts(
            metrics=self.metrics,
            events=self.count,
            of_unknown_units=self.count - known,
            with_no_time=self.with_no_time,
            silent_until=None if before is None else clock.moment(before),
            silent_after=None if after is None else clock.moment(after),
        )

    def _gaps(self, first: float, last: float) -> tuple[float | None, float | None]:
        """Its first and last time in that span, each only if the silence beyond it is too long to be chance."""
        engine, time = self.exposures.engine, nw.col("happened")
        within = self.frame.select("happened").filter(time.is_between(first, last))
        found = engine.totals(within, count=nw.len(), start=time.min(), end=time.max())
        if not found["count"]:
            return None, self.last if self.last is not None and self.last < first - DAY else None
        longest = max(DAY, _MANY_EVENTS * max(found["end"] - found["start"], DAY) / found["count"])
        start = found["start"] if found["start"] - first > longest else None
        return start, found["end"] if last - found["end"] > longest else None


def with_widened_keys(engine: Engine, frame: Frame) -> tuple[Any, Frame]:
    """Cast "unit" to the widest type of its kind, so that tables can be joined. It gives that type and the frame."""
    if engine.kind.is_pandas() and frame.collect_schema()["unit"] in (nw.Categorical, nw.Enum, nw.Object):
        native = frame.to_native()  # whose values may be numbers
        frame = nw.from_native(native.assign(unit=native["unit"].astype(object).convert_dtypes())).lazy()
    given = dtype = frame.collect_schema()["unit"]
    if dtype in TEXT:
        dtype = nw.String()
    elif dtype.is_integer() and dtype != nw.UInt64:
        dtype = nw.Int64()
    if engine.is_dask and dtype == nw.Int64:  # which narwhals would make a type that cannot be missing
        return dtype, nw.from_native(frame.to_native().astype({"unit": "Int64"}))
    return dtype, frame if given == dtype else frame.with_columns(nw.col("unit").cast(dtype))
