"""Read dates from text, and find the order of their day, month and year.

A date such as 03/04/2026 fits several orders. Each date rules out the orders that it does not fit, and the column is
accepted if all of the orders that are left read every date alike.
"""

from __future__ import annotations

import datetime
import itertools
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

_ORDERS = {"day first": "dmy", "month first": "mdy", "year first": "ymd"}
# The months' names start so in English, French, German, Spanish, Italian, Portuguese and Dutch, without accents.
_MONTHS = (
    "jan ene gen", "feb fev", "mar mrz maa mrt", "apr avr abr", "may mai mag mei", "jun juin giu",
    "jul juil lug", "aug aou ago", "sep set", "oct okt ott out", "nov", "dec dez dic",
)  # fmt: skip
# If reading the year first spreads the dates this many times as widely as another order, it has taken days for years.
_IMPLAUSIBLE_SPAN = 5


@lru_cache(maxsize=10_000)
def readings(text: str) -> dict[str, datetime.datetime]:
    """The date that this text is, in each order that it fits. Weekdays and words such as "of" are ignored."""
    bare = unicodedata.normalize("NFKD", text.lower()).encode("ascii", "ignore").decode()
    numbers, words = re.findall(r"\d+", text, re.ASCII), re.findall("[a-z]{3,}", bare)
    if re.fullmatch(r"(19|20)\d{6}", text):
        numbers = [text[:4], text[4:6], text[6:]]
    months = [n for word in words for n, starts in enumerate(_MONTHS, 1) if word.startswith(tuple(starts.split()))]
    if len(numbers) != (2 if months else 3) or ":" in text or len(words) > 2 or max(map(len, numbers)) > 4:
        return {}
    found = {}
    for name, order in _ORDERS.items():
        if len(numbers[0]) == 4:
            order = "ymd"
        elif months and len(numbers[-1]) == 4:
            order = "dmy"
        numbered_parts = order.replace("m", "") if months else order  # A month that is named has no number.
        parts = dict(zip(numbered_parts, numbers, strict=True))
        if len(parts["y"]) in (2, 4) and len(parts["d"]) <= 2:
            year = int(parts["y"]) if len(parts["y"]) == 4 else 2000 + int(parts["y"])
            with suppress(ValueError):
                found[name] = datetime.datetime(year, months[-1] if months else int(parts["m"]), int(parts["d"]))
    return found


class Dates:
    """The dates of one column, in the files that have one delimiter."""

    def __init__(self, pattern: str | None) -> None:
        self._pattern = pattern  # This is the user's --date-format, if any.
        self._orders = list(_ORDERS)  # These fit every date so far.
        self._seen: dict[str, str] = {}  # This quotes each date's first cell, with its place.
        self._misfits: dict[str, str] = {}  # This quotes the first date that ruled out each other order.
        self._guesses: set[tuple[str, str]] = set()  # Each is a date and an order in which it has been read.

    def see(self, text: str, example: Callable[[], str]) -> bool:
        """Take note of a text, and return whether it is a date. `example` quotes its cell for a message."""
        if self._pattern:
            return self.value(text) is not None
        if text not in self._seen and readings(text):
            self._seen[text] = example()
            for order in set(self._orders) - readings(text).keys():
                self._orders.remove(order)
                self._misfits[order] = self._seen[text]
        return text in self._seen

    def value(self, text: str) -> datetime.datetime | None:
        """Read a date that has been seen, in the likeliest order so far."""
        if self._pattern:
            return _by_pattern(text, self._pattern)
        order = self._orders[0] if self._orders else min(readings(text))
        self._guesses.add((text, order))
        return readings(text)[order]

    def settle(self, subject: str) -> bool:
        """Decide on the order. Return whether the values so far were read by it."""
        if not self._orders:
            first, second = self._misfits["month first"], self._misfits["day first"]
            raise ValueError(f"{subject} dates in different orders: {first} and {second}")
        if self._seen and len(self._orders) > 1 and "year first" in self._orders:
            spans = {order: _span([readings(text)[order] for text in self._seen]) for order in self._orders}
            if spans["year first"] > _IMPLAUSIBLE_SPAN * min(spans.values()):
                self._orders.remove("year first")
        for pair, text in itertools.product(itertools.combinations(self._orders, 2), self._seen):
            if readings(text)[pair[0]] != readings(text)[pair[1]]:
                first, second = (_pattern_for(text, _ORDERS[order]) for order in pair)
                raise ValueError(
                    f"{subject} {self._seen[text]}, which may have the {pair[0]} or the {pair[1]}, and no other value "
                    f"settles it. Pass --date-format {first!r} or --date-format {second!r}"
                )
        return all(readings(text)[order] == readings(text)[self._orders[0]] for text, order in self._guesses)


def _span(days: list[datetime.datetime]) -> datetime.timedelta:
    return max(days) - min(days)


@lru_cache(maxsize=10_000)
def _by_pattern(text: str, pattern: str) -> datetime.datetime | None:
    """Read a date by the user's format.

    The text may have lost its time of day, which is read apart. A workbook's own dates are in ISO form, whatever the
    format says.
    """
    if text.isdigit() and len(text) in (5, 7):  # It was saved as a number, and lost its first 0.
        text = "0" + text
    without_time = re.sub(r"(T|,? +(at +)?)%[HI].*", "", pattern)
    for attempt in (pattern, without_time, "%Y-%m-%d"):
        with suppress(ValueError):
            return datetime.datetime.strptime(text, attempt).replace(tzinfo=None)
    return None


def _pattern_for(text: str, order: str) -> str:
    """The --date-format to suggest for this order, with the date's own separator and length of year."""
    parts = re.search(r"(\d+)(\D+)(\d+)\D+(\d+)", text)
    if parts is None:
        return " ".join({"d": "%d", "m": "%b", "y": "%y"}[part] for part in order)
    codes = {"d": "%d", "m": "%m", "y": "%Y" if len(parts[4]) == 4 else "%y"}
    return parts[2].join(codes[part] for part in order)
