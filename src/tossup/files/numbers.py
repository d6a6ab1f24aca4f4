"""How a whole column's numbers are written, and their values."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, NamedTuple

from tossup.files.labels import MISSING
from tossup.files.request import Role

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from tossup.files.sheets import Cell

WORDS = {"true": 1.0, "false": 0.0}
OUTCOMES = {
    **WORDS,
    **dict.fromkeys(
        ["t", "y", "yes", "oui", "vrai", "ja", "wahr", "waar", "sí", "si", "sì", "sim", "verdadero", "vero"], 1.0
    ),
    **dict.fromkeys(["f", "n", "no", "non", "faux", "nein", "falsch", "nee", "onwaar", "não", "falso"], 0.0),
}

_CODES = "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|ZAR|KRW|SGD|HKD"
_UNIT = rf"%|[A-Z]{{0,2}}[$¢-¥\u20a0-\u20c0]|{_CODES}|kr\.?|Fr\.|zł|Kč|Ft|lei|円|元"
_WRITTEN = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+]?) *(?P<before>{_UNIT})? *(?(open)|(?P<late>\()?)(?P<inner>-?) *"
    rf"(?P<digits>[\d.,][\d.,' ]*?)?(?P<power>[eE][-+]?\d+)? *(?P<after>{_UNIT})?(?P<trailing>-?)(?P<close>\))?",
    re.ASCII,
)
_SAME = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '") | {
    0xFF10 + i: ord("0") + i for i in range(-4, 10)
}  # and full-width digits
# By the decimal mark. Groups are of three digits, or in India of two before the last.
_DIGITS = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}([{other}' ])(?:(?:\d{{3}}\1)*|(?:\d\d\1)+)\d{{3}})(?:[{mark}]\d*)?", re.ASCII
    )
    for mark, other in (".,", ",.")
}
_PLAIN = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}


class Written(NamedTuple):
    values: dict[str, float]  # under each decimal mark that it may have
    unit: str


def _written(text: str) -> Written | None:
    text = text.translate(_SAME).removeprefix("'")
    parts = _WRITTEN.fullmatch(text[2:-1] if text.startswith('="') and text.endswith('"') else text)
    if (
        parts is None
        or bool(parts["open"] or parts["late"]) != bool(parts["close"])
        or (parts["before"] and parts["after"])
    ):
        return None
    unit, digits = parts["before"] or parts["after"] or "", parts["digits"] or ""
    minuses = [parts["sign"] == "-", *(bool(parts[name]) for name in ("inner", "trailing", "close"))]
    if sum(minuses) > 1 or not digits.strip(".,' "):
        is_dash = not digits and not parts["power"] and unit not in ("", "%") and text.count("-") == 1
        return Written({".": 0.0, ",": 0.0}, unit) if is_dash else None  # an accountant's zero
    values = {}
    for mark, pattern in _DIGITS.items():
        if pattern.fullmatch(digits):
            plain = digits.translate(_PLAIN[mark])
            power = int((parts["power"] or "e0")[1:8]) - 2 * (unit == "%")
            values[mark] = float(f"{'-' * any(minuses)}{plain}e{power}")
    return Written(values, unit) if values else None


class Numbers:
    """One column. It is shown every value, then settled, and then gives each one's number."""

    def __init__(self, column: str, role: Role) -> None:
        self.column, self.role, self.mark = column, role, "."
        self._examples: dict[str, str] = {}  # the first of each kind of value, and where it is
        self._units: dict[str, str] = {}
        self._doubtful: dict[str, float] = {}  # the first value that the mark changes

    @property
    def is_plain(self) -> bool:
        """Whether all so far are floats as a program writes them, or words."""
        return not self._examples.keys() & {"styled", ","}

    @property
    def marks(self) -> set[str]:
        """Those that some value must have."""
        return self._examples.keys() & {".", ","}

    @property
    def has_words(self) -> bool:
        return "word" in self._examples

    @property
    def has_numbers(self) -> bool:
        return "number" in self._examples

    def see(self, cell: Cell, place: Callable[[Cell], str]) -> None:
        text = cell.strip() if isinstance(cell, str) else "1" if cell else "0"
        unit, kinds = "" if text.strip("0.,") else None, ["number"]
        if text.lower() in MISSING:
            return
        if text.lower() in (OUTCOMES if self.role is Role.OUTCOME else WORDS):
            unit, kinds = None, ["word"]
        elif not (text.isascii() and text.isdigit()):
            written = _written(text)
            if written is None:
                raise ValueError(f"column {self.column!r} holds {text!r:.80} on {place(cell)}, which is not a number")
            unit = written.unit or unit
            kinds += written.values if len(written.values) == 1 else ()
            kinds += ["styled"] * bool(
                text.strip("0123456789.eE+-") or text.endswith("-") or " " in text or "," in text or text.count(".") > 1
            )
            if len(set(written.values.values())) > 1:
                kinds += ["doubt", *["not round"] * (not text.rstrip("% ").endswith("000"))]
                self._doubtful = self._doubtful or written.values
        elif unit is not None and isinstance(cell, str):
            kinds.append("whole")
        for kind in kinds:
            if kind not in self._examples:
                self._examples[kind] = f"{_shown(cell)} on {place(cell)}"
        if unit is not None and unit not in self._units and isinstance(cell, str):
            self._units[unit] = f"{_shown(cell)} on {place(cell)}"

    def settle(self, given: str | None, others: Collection[str], delimiter: str, notes: list[str]) -> None:
        """`others` are the marks that any column of the same files must have."""
        seen, subject = self._examples, f"column {self.column!r} holds"
        if "word" in seen and "number" in seen and self.role is not Role.OUTCOME:
            raise ValueError(f"{subject} {seen['word']}, which is not a number, beside {seen['number']}")
        units = {unit: example for unit, example in self._units.items() if unit or "%" in self._units}
        if len(units) > 1:
            raise ValueError(f"{subject} values in different units: {' and '.join(list(units.values())[:2])}")
        if len(self.marks) > 1:
            raise ValueError(f"{subject} both decimal points and decimal commas: {seen['.']} and {seen[',']}")
        if given and self.marks - {given}:
            raise ValueError(f"{subject} {seen[self.marks.pop()]}, which does not fit --decimal {given!r}")
        self.mark = given or next(iter(self.marks), ".")
        if "doubt" in seen and not (given or self.marks):
            self.mark = self._likely_mark(set(others), delimiter)
            notes.append(f"Read {seen['doubt']} as {self._doubtful[self.mark]:.15g}; --decimal would say otherwise.")

    def _likely_mark(self, others: set[str], delimiter: str) -> str:
        """Where every value is whole, or is like 1.234."""
        seen, values = self._examples, self._doubtful
        grouped = max(values, key=lambda mark: abs(values[mark]))
        if self.role is Role.WHOLE and others <= {grouped} and "not round" in seen:
            return grouped
        if len(others) == 1 and (self.role is not Role.WHOLE or grouped in others or "not round" not in seen):
            return others.pop()
        is_program_s = delimiter == "," and not others and "styled" not in seen and "whole" not in seen
        if self.role is not Role.WHOLE and is_program_s:
            return "."
        raise ValueError(
            f"column {self.column!r} holds {seen['doubt']}, which may be {values['.']:.15g} or {values[',']:.15g}. "
            "Say which mark is the decimal one, with --decimal . or --decimal ,"
        )

    def value(self, cell: Cell) -> float | None:
        if not isinstance(cell, str):
            return None if math.isnan(cell) else cell
        text = cell.strip()
        if text.isascii() and text.isdigit():
            return float(text)
        written = _written(text)
        return OUTCOMES.get(text.lower()) if written is None else written.values[self.mark]


def _shown(cell: Cell) -> str:
    return f"{cell.strip()!r:.80}" if isinstance(cell, str) else f"{cell:.15g}"
