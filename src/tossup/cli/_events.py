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
    """One ``--events``."""

    files: tuple[str, ...]
    time: str | None
    unit: str
    sheet: str | None
    window: Any
    lookback: Any

    @property
    def source(self) -> tuple[Any, ...]:
        """The same for those that need to be read only once."""
        return self.files, self.time, self.unit, self.sheet

    def events(self, frame: Any) -> Events:
        from tossup.tables import Events

        return Events(frame, self.time, unit=self.unit, window=self.window, lookback=self.lookback)


def event_files(options: Namespace) -> dict[str, EventFiles]:
    """By their names. A column that is not given is named as the exposures' is."""
    found = {}
    for name, *words in options.events:
        pairs = [word.partition("=") for word in words]
        settings = {key: value for key, _, value in pairs if key in _SETTINGS and value}
        files = tuple(
            word for word, (key, _, value) in zip(words, pairs, strict=True) if not (key in _SETTINGS and value)
        )
        if not files or name in found or len(settings) + len(files) < len(words):
            raise ValueError(
                f"write --events NAME FILE, with a name of its own, and then any of {listing(_SETTINGS)} once each, as "
                f"in: orders orders.csv window=7; not {' '.join([name, *words])!r}"
            )
        window = None
        if "window" in settings:
            start, _, end = settings["window"].rpartition(":")
            window = _duration(start or "0"), _duration(end)
        found[name] = EventFiles(
            files=files,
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
    """The table of events that a metric's column is in, if any; and its name there, unless it is the table itself."""
    if column in tables:
        return column, None
    table, _, name = column.partition(".")
    return (table, name) if table in tables else (None, column)
