"""From a time column to days: a key that the engine can group by, and then values that sort in time order."""

from __future__ import annotations

import datetime
from collections import Counter
from typing import Any

import narwhals.stable.v2 as nw

TEXT = (nw.String, nw.Categorical, nw.Enum)


def day_key(column: str, dtype: nw.dtypes.DType, *, exact: bool) -> nw.Expr:
    """With `exact`, each moment stays apart, as readings of a running total must."""
    day = nw.col("day")
    if isinstance(dtype, nw.Datetime):  # by the wall clock, since some days have no midnight in their zone
        return day if exact else (day.dt.replace_time_zone(None) if dtype.time_zone else day).dt.truncate("1d")
    if dtype in TEXT:
        text = day.cast(nw.String)
        # Which day a time falls on depends on its offset, but not on its seconds.
        return (
            text if exact else nw.concat_str(text.str.slice(0, 16), text.str.slice(16).str.replace(r"^:?[0-9.,]*", ""))
        )
    if dtype in (nw.Date, nw.Object) or dtype.is_numeric():
        return day if exact or not dtype.is_float() else day.floor()
    raise TypeError(f"the time column {column!r} holds {dtype} values; it needs dates, timestamps or day numbers")


def _parse(text: str) -> datetime.datetime | float:
    try:
        return float(text) if text.replace(".", "", 1).isdecimal() else datetime.datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"the time column holds {text!r}; as text, dates must be written as 2025-01-31") from None


def day_number(day: Any) -> float:
    """Of what `read_days` gives. Whole numbers apart are calendar days apart."""
    if isinstance(day, datetime.datetime):
        return day.toordinal() + (3600 * day.hour + 60 * day.minute + day.second) / 86400
    return day.toordinal() if isinstance(day, datetime.date) else float(day)


def read_days(keys: list[Any], *, exact: bool) -> list[Any]:
    """The day of each key. Times written with several offsets are all moved to the commonest."""
    parsed = {key: _parse(key) for key in keys if isinstance(key, str)}
    zones = Counter(time.tzinfo for time in parsed.values() if isinstance(time, datetime.datetime) and time.tzinfo)
    zone = zones.most_common(1)[0][0] if zones else None
    days: dict[Any, Any] = {}
    for key, time in parsed.items():
        if isinstance(time, float):
            days[key] = time if exact else int(time)
        else:
            local = time.astimezone(zone).replace(tzinfo=None) if time.tzinfo else time
            days[key] = local if exact else local.date()
    for key in keys:
        if not exact and isinstance(key, datetime.datetime) and key.time() != datetime.time():
            raise TypeError(f"the time column holds objects such as {key!r}; convert it to a datetime type")
    return [days.get(key, key) for key in keys]
