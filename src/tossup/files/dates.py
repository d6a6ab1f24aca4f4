"""How a whole column's times are written, and each as ISO 8601 or as a day's number."""

from __future__ import annotations

import datetime
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from tossup.files.labels import MISSING

if TYPE_CHECKING:
    from collections.abc import Callable

    from tossup.files.sheets import Cell

ISO, DAY_NUMBER, _COMPACT = "ISO", "a day's number", "a date as YYYYMMDD"
MOST_DAYS = 100_000  # past which a number is more likely a date without its separators
# Of each unit in a second. Each reads numbers from 1e8 to 1e11 times that, which are the years from 1973 to 5138.
UNIX_TIMES = {"Unix seconds": 1, "Unix milliseconds": 10**3, "Unix microseconds": 10**6, "Unix nanoseconds": 10**9}

_ORDERS = {"day first": "dmy", "month first": "mdy", "year first": "ymd"}
# How they start in English, French, German, Spanish, Italian, Portuguese and Dutch, without accents.
_MONTHS = (
    "jan ene gen", "feb fev", "mar mrz maa mrt", "apr avr abr", "may mai mag mei", "jun juin giu",
    "jul juil lug", "aug aou ago", "sep set", "oct okt ott out", "nov", "dec dez dic",
)  # fmt: skip
_CLOCK = re.compile(
    r"(?:T|,? +|,? +at +)(\d\d?)[:h](\d\d)(?::(\d\d)(?:[.,](\d+))?)? *(?:([ap])\.?m\.?)?"
    r" *(?:(Z|UTC|GMT)?(?:([-+]\d\d?):?(\d\d)?)?)$",
    re.IGNORECASE | re.ASCII,
)
_EPOCH = datetime.datetime(1970, 1, 1)


def _split(text: str) -> tuple[str, str]:
    """The date as it is written, and the rest of an ISO timestamp."""
    clock = _CLOCK.search(text.replace("\u202f", " "))
    if clock is None:
        return text, ""
    hour, minute, second, fraction, half, is_utc, hours_ahead, minutes_ahead = clock.groups()
    hour = int(hour) % 12 + 12 * (half.lower() == "p") if half and int(hour) <= 12 else int(hour)
    zone = f"{hours_ahead[0]}{hours_ahead[1:]:0>2}:{minutes_ahead or '00'}" if hours_ahead else "+00:00" * bool(is_utc)
    rest = f"{hour:02}:{minute}:{second or '00'}{f'.{fraction[:6]}' if fraction else ''}{zone}"
    datetime.time.fromisoformat(rest)
    return text[: clock.start()], "T" + rest


@lru_cache(maxsize=100_000)
def _dates(text: str) -> dict[str, datetime.date]:
    """What it is in each order that makes a date of it. Weekdays and words such as "of" are passed over."""
    bare = (
        unicodedata.normalize("NFKD", text.lower()).encode("ascii", "ignore").decode()
        if not text.isascii()
        else text.lower()
    )
    numbers, words = re.findall(r"\d+", text, re.ASCII), re.findall("[a-z]{3,}", bare)
    named = [
        month for word in words for month, starts in enumerate(_MONTHS, 1) if word.startswith(tuple(starts.split()))
    ]
    if len(numbers) != 3 - bool(named) or ":" in text or len(words) > 2:
        return {}
    is_year_first, found = len(numbers[0]) == 4, {}
    for name, order in _ORDERS.items():
        order = "ymd" if is_year_first else "dmy" if named and len(numbers[-1]) == 4 else order
        parts = dict(zip(order.replace("m", "") if named else order, numbers, strict=True))
        if len(parts["y"]) in (2, 4) and len(parts["d"]) <= 2:
            with suppress(ValueError):
                year = int(parts["y"]) + 2000 * (len(parts["y"]) == 2)
                found[name] = datetime.date(year, named[-1] if named else int(parts["m"]), int(parts["d"]))
    return found


def _compact(value: float) -> str | None:
    """The ISO form of 20261211, with any hours, minutes and seconds after it."""
    digits = f"{value:.0f}"
    if value % 1 == 0 and len(digits) in (8, 10, 12, 14) and digits.startswith("20" if digits[8:] else ("19", "20")):
        with suppress(ValueError):
            time = datetime.datetime.fromisoformat(f"{digits[:8]}T{digits[8:]:0<6}")
            return time.isoformat() if digits[8:] else time.date().isoformat()
    return None


def _kind_of_number(value: float) -> str | None:
    if _compact(value):
        return _COMPACT
    if abs(value) < MOST_DAYS:
        return DAY_NUMBER
    return next((unit for unit, size in UNIX_TIMES.items() if 1e8 * size <= value < 1e11 * size), None)


def _number(text: str) -> float | None:
    return float(text.replace(",", ".")) if re.fullmatch(r"-?\d+([.,]\d+)?", text, re.ASCII) else None


class Dates:
    """One column. It is shown every value, then settled, and then gives each one's time."""

    def __init__(self, column: str, pattern: str | None) -> None:
        self.column, self._pattern, self._order = column, pattern, "day first"
        self.kinds: dict[str, str] = {}  # the first value of each, and where it is
        self.has_iso_times = False
        self._misfits: dict[str, str] = {}  # the first that each order cannot read
        self._doubts: dict[tuple[str, str], str] = {}  # the first that two orders read differently
        self._spans: dict[str, tuple[datetime.date, datetime.date]] = {}
        self._seen: set[str] = set()

    def see(self, cell: Cell, place: Callable[[Cell], str]) -> None:
        text = _text(cell)
        if text.lower() in MISSING:
            return
        try:
            kind = self._kind(text, lambda: f"{text!r:.80} on {place(cell)}")
        except ValueError:
            kind = None
        if kind is None:
            fault = (
                f"does not fit --date-format {self._pattern!r}"
                if self._pattern
                else "is not a date; if it is one, pass --date-format, such as %d/%m/%Y"
            )
            raise ValueError(f"column {self.column!r} holds {text!r:.80} on {place(cell)}, which {fault}")
        if kind not in self.kinds:
            self.kinds[kind] = f"{text!r:.80} on {place(cell)}"

    def _kind(self, text: str, example: Callable[[], str]) -> str | None:
        if self._pattern:
            return "a date" if self._by_pattern(text) else None
        if (number := _number(text)) is not None:
            return _kind_of_number(number)
        if _is_iso(text):
            self.has_iso_times |= len(text) > 10
            return ISO
        date = _split(text)[0]
        dates = _dates(date)
        if dates and date not in self._seen:
            self._seen.add(date)
            for order in _ORDERS.keys() - dates.keys() - self._misfits.keys():
                self._misfits[order] = example()
            for order, day in dates.items():
                low, high = self._spans.get(order, (day, day))
                self._spans[order] = min(low, day), max(high, day)
                for other in (other for other in dates if dates[other] != day and (order, other) not in self._doubts):
                    self._doubts[order, other] = example()
        return "a date" if dates else None

    def _by_pattern(self, text: str) -> str:
        """A time of day need not be in the pattern; and a workbook's own dates need not fit it."""
        if text.isdigit() and len(text) in (5, 7):  # saved as a number, without its first 0
            text = "0" + text
        with suppress(ValueError):
            return datetime.datetime.strptime(text, self._pattern or "").isoformat()
        date, rest = _split(text)
        with suppress(ValueError):
            return datetime.datetime.strptime(date, self._pattern or "").date().isoformat() + rest
        return text if _is_iso(text) else ""

    def settle(self, notes: list[str]) -> None:
        subject, kinds = (
            f"column {self.column!r} holds",
            {"a date" if kind == ISO else kind: v for kind, v in self.kinds.items()},
        )
        if len(kinds) > 1:
            first, second, *_ = (f"{example}, which reads as {kind}" for kind, example in kinds.items())
            raise ValueError(f"{subject} {first}, but also {second}")
        notes += [f"Read column {self.column!r} as {kind}, in UTC." for kind in kinds if kind in UNIX_TIMES]
        orders = [order for order in _ORDERS if order not in self._misfits]
        if not orders:
            raise ValueError(
                f"{subject} dates in different orders: {self._misfits['month first']} and {self._misfits['day first']}"
            )
        spans = {order: high - low for order, (low, high) in self._spans.items() if order in orders}
        if len(spans) > 1 and spans.get("year first", datetime.timedelta()) > 5 * min(spans.values()):
            orders.remove("year first")  # it is rare with two digits, and would have the days for years
        if doubt := next((pair for pair in self._doubts if set(pair) <= set(orders)), None):
            first, second = (_pattern_for(self._doubts[doubt], _ORDERS[order]) for order in doubt)
            raise ValueError(
                f"{subject} {self._doubts[doubt]}, which may have the {doubt[0]} or the {doubt[1]}, and no other value "
                f"settles it. Pass --date-format {first} or --date-format {second}"
            )
        self._order = orders[0]

    def value(self, cell: Cell) -> str | None:
        text = _text(cell)
        if text.lower() in MISSING:
            return None
        if self._pattern:
            return self._by_pattern(text)
        if (number := _number(text)) is not None:
            (kind,) = self.kinds
            if kind in UNIX_TIMES:
                return (_EPOCH + datetime.timedelta(seconds=number / UNIX_TIMES[kind])).isoformat()
            return text.replace(",", ".") if kind == DAY_NUMBER else _compact(number)
        if _is_iso(text):
            return text
        date, rest = _split(text)
        return _dates(date)[self._order].isoformat() + rest


def _text(cell: Cell) -> str:
    return cell.strip() if isinstance(cell, str) else f"{cell:.0f}" if cell.is_integer() else repr(cell)


def _is_iso(text: str) -> bool:
    with suppress(ValueError):
        return text[4:5] == "-" and text[10:11] in "T " and bool(datetime.datetime.fromisoformat(text))
    return False


def _pattern_for(example: str, order: str) -> str:
    """With the example's own separator and length of year."""
    parts = re.search(r"(\d+)(\D+)(\d+)\D+(\d+)", example.partition("' on ")[0])
    if parts is None:
        return "'" + " ".join({"d": "%d", "m": "%b", "y": "%y"}[part] for part in order) + "'"
    codes = {"d": "%d", "m": "%m", "y": "%Y" if len(parts[4]) == 4 else "%y"}
    return repr(parts[2].join(codes[part] for part in order))
