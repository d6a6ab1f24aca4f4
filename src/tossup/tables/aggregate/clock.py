"""Times in any engine as floats, which count microseconds from 1970 or from day 0; and the days that they fall on.

Floats compare and add alike in every engine, and they hold each microsecond exactly until the year 2255.
"""

from __future__ import annotations

import bisect
import datetime
import numbers
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np

from tossup._days import parse_day
from tossup.tables.aggregate.engines import TEXT, Engine, as_list
from tossup.tables.aggregate.keys import CodedColumn
from tossup.tables.needs import DAY

if TYPE_CHECKING:
    from tossup.tables.aggregate.engines import Frame

_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_MOST_DAYS = 100_000  # from day 0. A larger number is more likely a Unix time


@dataclass(frozen=True)
class Clock:
    """What one column's times are."""

    column: str
    has_dates: bool  # or else the numbers of days
    zone: datetime.tzinfo | None = None

    @classmethod
    def read(cls, engine: Engine, frame: Frame, name: str, column: str) -> tuple[Self, Frame]:
        """The clock of a column, and the frame with that column as microseconds."""
        dtype = frame.collect_schema()[name]
        if dtype in (*TEXT, nw.Object):
            frame = _parsed(engine, frame, name, column)
            dtype = frame.collect_schema()[name]
        if dtype.is_numeric():
            days = nw.col(name).cast(nw.Float64).fill_nan(None)
            return cls(column, has_dates=False), frame.with_columns((days * DAY + 0.5).floor().cast(nw.Float64))
        if dtype == nw.Date:
            frame, dtype = engine.with_timestamps(frame, name), nw.Datetime()
        if not isinstance(dtype, nw.Datetime):
            raise TypeError(
                f"the time column {column!r} holds {dtype} values; it needs dates, timestamps or day numbers"
            )
        zone = None if dtype.time_zone is None else zone_named(dtype.time_zone)
        return cls(column, has_dates=True, zone=zone), _with_microseconds(engine, frame, name, has_zone=bool(zone))

    @property
    def _kind(self) -> str:
        if not self.has_dates:
            return "the numbers of days"
        return "times with no zone" if self.zone is None else "times with a zone"

    def require_like(self, events: Clock) -> None:
        if events._kind != self._kind:
            raise TypeError(
                f"the exposures' column {self.column!r} holds {self._kind}, but the events' column {events.column!r} "
                f"holds {events._kind}; convert one of them"
            )

    def require_plausible(self, time: float) -> None:
        if abs(time) > _MOST_DAYS * DAY and not self.has_dates:
            raise ValueError(
                f"the time column {self.column!r} holds {time / DAY:.15g}, which is too large for a day's number; if "
                "it is a Unix time, convert the column to timestamps"
            )

    def microseconds(self, moment: Any) -> float:
        """Of `as_of`. A date is the moment at which it starts, and a time with no zone is on this clock."""
        if isinstance(moment, np.datetime64):
            moment = str(moment.astype("datetime64[us]"))
        if isinstance(moment, str):
            moment = parse_day(moment, "as_of is")
        if not self.has_dates and isinstance(moment, numbers.Real) and np.isfinite(float(moment)):
            return float(round(float(moment) * DAY))
        if self.has_dates and isinstance(moment, datetime.date):
            moment = datetime.datetime.fromisoformat(moment.isoformat())
            if moment.tzinfo is None or self.zone is not None:
                offset = (moment if moment.tzinfo else moment.replace(tzinfo=self.zone)).utcoffset()
                return float((moment.replace(tzinfo=None) - (offset or datetime.timedelta()) - _EPOCH) / _MICROSECOND)
        raise TypeError(f"as_of is {moment!r}, but the time column {self.column!r} holds {self._kind}")

    def moment(self, time: float) -> Any:
        """The inverse of `microseconds`."""
        if not self.has_dates:
            return time / DAY
        moment = _EPOCH + int(time) * _MICROSECOND
        return moment if self.zone is None else moment.replace(tzinfo=datetime.UTC).astimezone(self.zone)

    def offset(self, time: float) -> float:
        """How far the wall clock is then ahead of UTC."""
        return 0.0 if self.zone is None else float(self.moment(time).utcoffset() / _MICROSECOND)


@dataclass(frozen=True)
class Calendar:
    """The days of an experiment on a clock, numbered from 0."""

    clock: Clock
    first: float  # of the times that it covers
    last: float

    def wall_time(self, time: nw.Expr) -> nw.Expr:
        """A time as the wall clock shows it. The clock's offset is taken to change at most once a day."""
        offset, wall_time = self.clock.offset, time + self.clock.offset(self.first)
        for start in range(int(self.first), int(self.last), int(DAY)) if self.clock.zone else ():
            before, after = offset(start), offset(start + DAY)
            if after != before:
                change = self._first_change(start)
                wall_time += nw.when(time >= float(change)).then(after - before).otherwise(0.0)
        return wall_time

    def _first_change(self, start: int) -> int:
        """The first microsecond, in the day from `start`, at which the clock's offset is no longer what it was."""
        before = self.clock.offset(start)
        times = range(start, start + int(DAY) + 1)
        return times[bisect.bisect(times, False, key=lambda time: self.clock.offset(time) != before)]

    def _day_of(self, time: float) -> int:
        return int((time + self.clock.offset(time)) // DAY)

    def day(self, time: nw.Expr) -> nw.Expr:
        return ((self.wall_time(time) / DAY).floor() - self._day_of(self.first)).cast(nw.Int32)

    def days(self, engine: Engine) -> CodedColumn:
        """The days, as midnights. In Spark and Ibis they are dates, since those would give a midnight a zone."""
        values: list[Any] = list(range(self._day_of(self.first), self._day_of(self.last) + 1))
        if self.clock.has_dates:
            epoch = _EPOCH.date() if engine.kind.is_spark_like() or engine.kind.is_ibis() else _EPOCH
            values = [epoch + datetime.timedelta(days=day) for day in values]
        return CodedColumn(np.arange(len(values)), values, nw.new_series("day", values, backend=engine.result_backend))


def zone_named(name: str) -> datetime.tzinfo:
    if offset := re.fullmatch(r"(?:UTC)?([-+]\d\d:?\d\d)", name):
        return datetime.datetime.strptime(offset[1], "%z").tzinfo or datetime.UTC
    return ZoneInfo(name)


def _parsed(engine: Engine, frame: Frame, name: str, column: str) -> Frame:
    """Text as numbers or as timestamps, as its first value shows. Engines do not agree on what an offset means."""
    first = as_list(engine.collect(frame.select(name).drop_nulls().head(1))[name])
    example = parse_day(first[0], f"the time column {column!r} holds") if first and isinstance(first[0], str) else first
    if isinstance(example, float):
        return frame.with_columns(nw.col(name).cast(nw.String).cast(nw.Float64))
    if getattr(example, "tzinfo", None) is not None:
        raise TypeError(
            f"the time column {column!r} holds text with a zone, such as {first[0]!r}; convert it to timestamps"
        )
    return engine.with_timestamps(frame, name)


def _with_microseconds(engine: Engine, frame: Frame, name: str, *, has_zone: bool) -> Frame:
    """The name is our own."""
    native = frame.to_native()
    if engine.kind.is_duckdb():
        native = native.select(f"* REPLACE (epoch_us({name})::DOUBLE AS {name})")
    elif engine.kind.is_spark_like():
        count = f"unix_micros({name})" if has_zone else f"timestampdiff(MICROSECOND, TIMESTAMP_NTZ'1970-01-01', {name})"
        native = native.selectExpr(*(f"double({count}) AS {name}" if own == name else own for own in native.columns))
    elif engine.kind.is_ibis():
        time = native[name]
        native = native.mutate(**{name: time.truncate("s").epoch_seconds().cast("float64") * 1e6 + time.microsecond()})
    else:
        return frame.with_columns(nw.col(name).dt.timestamp("us").cast(nw.Float64))
    return nw.from_native(native)  # type: ignore[no-any-return]
