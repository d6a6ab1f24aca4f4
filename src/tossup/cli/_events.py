"""``--events``: files of events, whose columns the metrics name as NAME.COL."""

from __future__ import annotations

import datetime
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tossup._checks import listing

if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace
    from collections.abc import Mapping

    from tossup.tables import Events

_SETTINGS = ("time", "unit", "window", "lookback", "sheet")
_UNITS = {"": "days", "d": "days", "h": "hours", "m": "minutes"}


def add_events(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("tables of events; the other files then hold exposures")
    group.add_argument(
        "--events",
        action="append",
        default=[],
        nargs="+",
        metavar=("NAME FILE", "SETTING=VALUE"),
        help="such as: orders orders.csv time=paid_at unit=buyer window=7 lookback=28. A window may be 7:14, or 12h. "
        "A metric's COL is then NAME.COL; or NAME alone, for --conversion and --count",
    )
    group.add_argument("--as-of", metavar="TIME", help="up to which the data are complete (default: their latest)")


@dataclass(frozen=True)
class EventFiles:
    """The files and the settings of one ``--events``."""

    files: tuple[str, ...]
    time: str | None
    unit: str
    sheet: str | None
    window: tuple[datetime.timedelta, datetime.timedelta] | None
    lookback: datetime.timedelta | None

    @property
    def source(self) -> tuple[object, ...]:
        """A key that is the same for tables that can share one reading of their files."""
        return self.files, self.time, self.unit, self.sheet

    def events(self, frame: Any) -> Events:
        from tossup.tables import Events

        return Events(frame, self.time, unit=self.unit, window=self.window, lookback=self.lookback)


def event_files(options: Namespace) -> dict[str, EventFiles]:
    """Read each ``--events``, by its name. Its unit and time columns are by default named as the exposures' are."""
    found = {}
    for name, *words in options.events:
        settings: dict[str, str] = {}
        files = []
        for word in words:
            key, _, value = word.partition("=")
            if key in _SETTINGS and value:
                settings[key] = value
            else:
                files.append(word)
        repeats_a_setting = len(settings) + len(files) < len(words)
        if not files or name in found or repeats_a_setting:
            raise ValueError(
                f"write --events NAME FILE, with a name of its own, and then any of {listing(_SETTINGS)} once each, as "
                f"in: orders orders.csv window=7; not {' '.join([name, *words])!r}"
            )
        window = None
        if "window" in settings:
            start, _, end = settings["window"].rpartition(":")
            window = _duration(start or "0"), _duration(end)
        found[name] = EventFiles(
            files=tuple(files),
            time=settings.get("time", options.time),
            unit=settings.get("unit", options.unit),
            sheet=settings.get("sheet"),
            window=window,
            lookback=_duration(settings["lookback"]) if "lookback" in settings else None,
        )
    return found


def _duration(text: str) -> datetime.timedelta:
    parts = re.fullmatch(r"(\d{1,8}(?:\.\d+)?)([dhm]?)", text)
    if parts is None:
        raise ValueError(f"write a length of time in days, hours or minutes, as 7, 12h or 30m; not {text!r}")
    return datetime.timedelta(**{_UNITS[parts[2]]: float(parts[1])})


def located(column: str, tables: Mapping[str, EventFiles]) -> tuple[str | None, str | None]:
    """Split a metric's NAME.COL into its table of events and its column.

    The table is None for a column of the exposures. The column is None if the metric names only a table.
    """
    if column in tables:
        return column, None
    table, _, name = column.partition(".")
    return (table, name) if table in tables else (None, column)
