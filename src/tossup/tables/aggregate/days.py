"""From a time column to days: a key that the engine can group by, and then values that sort in time order."""

from __future__ import annotations

import datetime
from collections import Counter
from typing import Any

import narwhals.stable.v2 as nw

from tossup._days import parse_day
from tossup.tables.aggregate.engines import TEXT, Engine


def with_day_keys(engine: Engine, frame: Any, column: str, dtype: nw.dtypes.DType, *, exact: bool) -> Any:
    """Make the frame's "day" alike within a day. With `exact`, each moment stays apart, as for running totals."""
    if not (isinstance(dtype, nw.Datetime) or dtype in (*TEXT, nw.Date, nw.Object) or dtype.is_numeric()):
        raise TypeError(f"the time column {column!r} holds {dtype} values; it needs dates, timestamps or day numbers")
    if dtype in TEXT:
        text = nw.col("day").cast(nw.String)
        # Which day a time falls on depends on its offset, but not on its seconds.
        minutes = nw.concat_str(text.str.slice(0, 16), text.str.slice(16).str.replace_all(r"^:?[0-9.,]*", ""))
        return frame.with_columns(day=text if exact else minutes)
    if exact:
        return frame
    if isinstance(dtype, nw.Datetime):
        return engine.with_days(frame, dtype)
    return frame.with_columns(nw.col("day").floor()) if dtype.is_float() else frame


def read_days(keys: list[Any], *, exact: bool) -> list[Any]:
    """The day of each key. Times written with several offsets are all moved to the commonest."""
    parsed = {key: parse_day(key, "the time column holds") for key in keys if isinstance(key, str)}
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
