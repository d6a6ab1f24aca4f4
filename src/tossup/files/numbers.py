"""Columns of numbers, as they are written in any country."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from tossup.files.cells import DROP, KEEP, MISSING, Shapes
from tossup.files.request import Role

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.files.cells import Cells

_BOOLEANS = {"true": "1", "false": "0"}
_YES = ["t", "y", "yes", "oui", "vrai", "ja", "wahr", "waar", "sí", "si", "sì", "sim", "verdadero", "vero"]
_NO = ["f", "n", "no", "non", "faux", "nein", "falsch", "nee", "onwaar", "não", "falso"]
_OUTCOMES = _BOOLEANS | dict.fromkeys(_YES, "1") | dict.fromkeys(_NO, "0")

_CODES = "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|ZAR|KRW|SGD|HKD"
_UNIT = rf"%|[A-Z]{{0,2}}[$¢-¥\u20a0-\u20c0]|{_CODES}|kr\.?|Fr\.|zł|Kč|Ft|lei|円|元"
_NUMBER = re.compile(
    rf"""(?:'|=")?                  # how a spreadsheet is told to keep it as text
    (?P<before>[-+(\ ]*(?P<prefix>{_UNIT})?[-(\ ]*)
    (?P<digits>[\d.,][\d.,'\ ]*?)?(?P<power>[eE][-+]?\d+)?
    (?P<after>\ *(?P<suffix>{_UNIT})?[-)]?)"?""",
    re.ASCII | re.VERBOSE,
)
_AS_ASCII = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '")
_AS_ASCII |= {ord(character) + 0xFEE0: ord(character) for character in ",-.0123456789"}  # their full-width forms
# By the decimal mark. Groups are of three digits, or in India of two before the last.
_DIGITS = {
    mark: re.compile(rf"(?:\d*|\d{{1,3}}([{other}' ])(?:(?:\d{{3}}\1)*|(?:\d\d\1)+)\d{{3}})(?:[{mark}]\d*)?", re.ASCII)
    for mark, other in (".,", ",.")
}


class Form(NamedTuple):
    """How the cells of one shape are read."""

    kind: str  # "missing", "word", "whole", "plain" for a program's float, or "styled"
    template: str = ""
    divisor: float = 1  # for its sign and any percent
    unit: str = ""
    mark: str = ""  # the decimal mark that it needs. If it is doubtful, the one that it has
    is_doubtful: bool = False  # whether, as in 1.250, that mark may set off thousands


@lru_cache(maxsize=10_000)
def _form(shape: str, role: Role) -> Form | None:
    """None if it is not a number."""
    words = _OUTCOMES if role is Role.OUTCOME else _BOOLEANS
    if shape.lower() in MISSING:
        return Form("missing")
    if shape.lower() in words:
        return Form("word", words[shape.lower()])
    parts = _NUMBER.fullmatch(shape.translate(_AS_ASCII))
    if parts is None or (parts["prefix"] and parts["suffix"]):
        return None
    unit, signs = parts["prefix"] or parts["suffix"] or "", parts["before"] + parts["after"]
    digits, power, minuses = parts["digits"] or "", parts["power"] or "", signs.count("-") + signs.count("(")
    if minuses > 1 or signs.count("(") != signs.count(")"):
        return None
    if not digits.strip(".,' "):
        is_accountants_zero = "-" in signs and unit not in ("", "%") and not digits and not power
        return Form("styled", "0", unit=unit) if is_accountants_zero else None
    marks = [mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(digits)]
    if not marks:
        return None
    mark = marks[0] if len(marks) == 1 else next((mark for mark in marks if mark in digits), "")

    template = DROP * parts.start("digits")
    for written, character in zip(shape[len(template) :], digits + power, strict=False):
        if character != mark and character in ".,' ":
            template += DROP
        else:
            character = character.replace(",", ".")
            template += KEEP if written == character else character
    kind = "whole" if shape.isdigit() else "plain" if re.fullmatch(r"[-+]?9*\.?9*([eE].*)?", shape) else "styled"
    divisor = (-1 if minuses else 1) * (100 if unit == "%" else 1)
    return Form(kind, template, divisor, unit, mark, is_doubtful=bool(mark) and len(marks) > 1 and not power)


class Numbers:
    """One column, in the files that have one delimiter. `peers` are all such columns, which may settle its doubts."""

    def __init__(self, column: str, role: Role, decimal: str | None, delimiter: str, peers: list[Numbers]) -> None:
        self._column, self._role, self._delimiter, self._peers = column, role, delimiter, peers
        self._mark = decimal  # once it is known for certain
        self._guesses: set[str] = set()  # the marks by which doubtful cells have been read
        self._examples: dict[str, str] = {}  # the first cell of each kind, with each mark, and in doubt
        self._units: dict[str, str] = {}
        self._doubt: dict[str, float] = {}  # what the first doubtful cell is under each mark
        peers.append(self)

    @property
    def _needed_marks(self) -> set[str]:
        return self._examples.keys() & {".", ","}

    def values(self, cells: Cells) -> Any:
        shapes, forms = Shapes(cells.texts), []
        for code, shape in enumerate(shapes.distinct):
            form = _form(shape, self._role)
            if form is None:
                advice = "; name the value that is a success with --success" if self._role is Role.OUTCOME else ""
                raise ValueError(
                    f"column {self._column!r} holds {cells.first(shapes.codes == code)}, which is not a number{advice}"
                )
            forms.append(form)
        sizes = shapes.numbers([form.template for form in forms])
        doubts = [self._see(cells, form, shapes.codes == code, sizes) for code, form in enumerate(forms)]

        guess = self._mark or min(self._needed_marks or self._marks_of_peers() or ".")
        for form, is_doubtful in zip(forms, doubts, strict=True):
            if is_doubtful is not None:
                self._guesses.add(guess)
                if form.mark != guess:
                    sizes[is_doubtful] = np.round(1000 * sizes[is_doubtful])
        if any(form.divisor != 1 for form in forms):
            sizes /= shapes.spread([form.divisor for form in forms])
        return pa.array(sizes, from_pandas=True)

    def _see(self, cells: Cells, form: Form, has_form: Any, sizes: Floats) -> Any:
        """Keep examples of the cells of one form. Gives a mask of those that are doubtful, if any are."""

        def keep(examples: dict[str, str], name: str, is_example: Any) -> None:
            if name not in examples and is_example.any():
                examples[name] = cells.first(is_example)

        keep(self._examples, form.kind, has_form)
        if form.kind in ("missing", "word"):
            return None
        keep(self._examples, "number", has_form)
        if form.unit not in self._units:  # a bare 0 is the same in any unit
            keep(self._units, form.unit, has_form if form.unit else has_form & (sizes != 0))
        is_doubtful = np.zeros_like(has_form)
        if form.is_doubtful:  # thousands do not start with 0
            is_doubtful = has_form & (sizes >= 10 ** (len(form.template.replace(DROP, "")) - len("0.000")))
        if form.mark:
            keep(self._examples, form.mark, has_form & ~is_doubtful)
        if not is_doubtful.any():
            return None
        if not self._doubt:
            value = sizes[is_doubtful][0] / form.divisor
            self._doubt = {mark: value if mark == form.mark else 1000 * value for mark in ".,"}
        keep(self._examples, "doubtful", is_doubtful)
        keep(self._examples, "fraction", is_doubtful & (sizes != np.floor(sizes)))
        return is_doubtful

    def _marks_of_peers(self) -> set[str]:
        return {mark for peer in self._peers for mark in peer._needed_marks}

    def settle(self, notes: list[str]) -> bool:
        """Decide on the decimal mark. Gives whether the values so far were read by it."""
        seen, marks, subject = self._examples, self._needed_marks, f"column {self._column!r} holds"
        if "word" in seen and "number" in seen and self._role is not Role.OUTCOME:
            raise ValueError(f"{subject} {seen['word']}, which is not a number, beside {seen['number']}")
        units = [example for unit, example in self._units.items() if unit or "%" in self._units]
        if len(units) > 1:
            raise ValueError(f"{subject} values in different units: {units[0]} and {units[1]}")
        if len(marks) > 1:
            raise ValueError(f"{subject} both decimal points and decimal commas: {seen['.']} and {seen[',']}")
        if self._mark and marks - {self._mark}:
            raise ValueError(f"{subject} {seen[marks.pop()]}, which does not fit --decimal {self._mark!r}")
        if marks:
            self._mark = marks.pop()
        elif self._doubt and not self._mark:
            self._mark = self._likely_mark()
            notes.append(f"Read {seen['doubtful']} as {self._doubt[self._mark]:.15g}; --decimal would say otherwise.")
        return self._guesses <= {self._mark}

    def _likely_mark(self) -> str:
        """Where every value is whole or doubtful."""
        seen, values, others = self._examples, self._doubt, self._marks_of_peers()
        is_a_programs = self._delimiter == "," and not seen.keys() & {"styled", "whole"}  # always three decimals
        if self._role is Role.WHOLE and "fraction" in seen:  # a count has none, so these are thousands
            mark = max(values, key=lambda mark: abs(values[mark]))
            if others <= {mark}:
                return mark
        elif len(others) == 1:
            return others.pop()
        elif not others and self._role is not Role.WHOLE and is_a_programs:
            return "."
        raise ValueError(
            f"column {self._column!r} holds {seen['doubtful']}, which may be {values['.']:.15g} or {values[',']:.15g}. "
            "Say which mark is the decimal one, with --decimal . or --decimal ,"
        )
