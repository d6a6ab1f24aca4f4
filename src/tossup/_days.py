"""A day as text, and as a number."""

from __future__ import annotations

import datetime
from typing import Any


def parse_day(text: str, subject: str) -> datetime.datetime | float:
    try:
        return float(text) if text.replace(".", "", 1).isdecimal() else datetime.datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{subject} {text!r}; as text, dates must be written as 2025-01-31") from None


def day_number(day: Any) -> float:
    """Of a date, a time or a number. Whole numbers apart are calendar days apart."""
    if isinstance(day, datetime.datetime):
        return day.toordinal() + (3600 * day.hour + 60 * day.minute + day.second) / 86400
    return day.toordinal() if isinstance(day, datetime.date) else float(day)
