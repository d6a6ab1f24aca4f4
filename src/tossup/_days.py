"""Read a day from text, and turn one into a number. A day is a date, a time, or a count of days."""

from __future__ import annotations

import datetime
from typing import Any

_SECONDS_PER_DAY = 86_400


def parse_day(text: str, subject: str) -> datetime.datetime | float:
    """Read a day's number, or an ISO date or time. `subject` begins the message if the text is neither."""
    try:
        return float(text) if text.replace(".", "", 1).isdecimal() else datetime.datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{subject} {text!r}; as text, dates must be written as 2025-01-31") from None


def day_number(day: Any) -> float:
    """Put a date, a time or a number on a scale on which one calendar day is 1."""
    if isinstance(day, datetime.datetime):
        seconds = 3600 * day.hour + 60 * day.minute + day.second
        return day.toordinal() + seconds / _SECONDS_PER_DAY
    return day.toordinal() if isinstance(day, datetime.date) else float(day)
