"""`Events`: a table of events, and which of them count for a unit."""

from __future__ import annotations

import datetime
import math
import numbers
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tossup.tables.needs import DAY, Window

Duration: TypeAlias = "float | datetime.timedelta | np.timedelta64"

_MOST_DAYS = 36_500  # A window of over a century was more likely given in seconds.


@dataclass(frozen=True, eq=False)
class Events:
    """A table of events, such as orders, which `analyze` joins to the exposures. Any metric takes it as ``events=``.

    Parameters
    ----------
    frame : DataFrame
        A row for each event, in the same engine as the exposures. Filter it there first, to choose some kinds.
    time : str, optional
        The column that says when each happened. It may be left out only if the exposures have no times either.
    unit : str, optional
        The column that says whose it is, if that is not named as `analyze`'s `unit` is.
    window : float, timedelta or pair of those, optional
        How long after a unit's first exposure its events count, in days. A pair gives the start too, so that
        ``(7, 14)`` is the second week. The start is in the window and the end is not. A unit counts only once its whole
        window has passed. With no window, all events from the exposure on count.
    lookback : float or timedelta, optional
        Makes each metric's value over that long before the exposure a covariate, which narrows its intervals.

    Examples
    --------
    >>> import pandas as pd
    >>> exposures = pd.DataFrame({"user": [1, 2, 3, 4], "page": ["old", "new"] * 2, "day": [0, 0, 1, 1]})
    >>> orders = ts.Events(pd.DataFrame({"user": [2, 2, 4, 3], "day": [0, 3, 5, 9]}), time="day", window=7)
    >>> result = ts.analyze(exposures, "page", {"orders": ts.Count(events=orders)}, unit="user", time="day")
    >>> result.as_of, result.waiting
    (9.0, {'orders': 0})
    """

    frame: Any = field(repr=False)
    time: str | None = None
    _: KW_ONLY
    unit: str | None = None
    window: Duration | tuple[Duration, Duration] | None = None
    lookback: Duration | None = None

    def __post_init__(self) -> None:
        if self.time is None and (self.window is not None or self.lookback is not None):
            raise ValueError("a window or a lookback needs the events' time column")
        if self.span.start >= self.span.end:
            raise ValueError(f"a window must end after it starts, but it is {self.window!r}")

    @property
    def span(self) -> Window:
        """The window and the lookback, in microseconds from the exposure."""
        lookback = 0 if self.lookback is None else _microseconds(self.lookback, "lookback")
        if self.window is None:
            return Window(lookback=lookback)
        ends = self.window if isinstance(self.window, tuple | list) else (0, self.window)
        if len(ends) != 2:
            raise ValueError(f"a window is its length, or its start and its end, not {self.window!r}")
        return Window(start=_microseconds(ends[0], "window"), end=_microseconds(ends[1], "window"), lookback=lookback)


def _microseconds(duration: Any, name: str) -> float:
    days: Any
    if isinstance(duration, np.timedelta64):
        days = duration / np.timedelta64(1, "D")
    elif isinstance(duration, datetime.timedelta):
        days = duration / datetime.timedelta(days=1)
    elif isinstance(duration, numbers.Real) and not isinstance(duration, bool):
        days = duration
    else:
        raise TypeError(f"a {name} is a number of days or a timedelta, not {duration!r}")
    if not (math.isfinite(days) and 0 <= days <= _MOST_DAYS):
        raise ValueError(f"a {name} must be from 0 to {_MOST_DAYS:,} days, not {duration!r}")
    return float(round(days * DAY))
