"""Read columns of numbers, as they are written in any country.

The *mark* is the decimal separator, a point or a comma. Most cells show which it is, but one such as 1.250 is
*ambiguous*: it may be 1.25 or 1,250. Such a cell is first read as if its separator were the mark, and is multiplied by
1,000 if the best guess is the other mark. Once every cell has been seen, `Numbers.settle` decides for certain.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from tossup.files.cells import DROP, KEEP, MISSING, Shapes
from tossup.files.request import Role

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.files.cells import Cells

_BOOLEANS = {"true": "1", "false": "0"}
_YES = ["t", "y", "yes", "oui", "vrai", "ja", "wahr", "waar", "sí", "si", "sì", "sim", "verdadero", "vero"]
_NO = ["f", "n", "no", "non", "faux", "nein", "falsch", "nee", "onwaar", "não", "falso"]
_OUTCOMES = _BOOLEANS | dict.fromkeys(_YES, "1") | dict.fromkeys(_NO, "0")

_CODES = "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|ZAR|KRW|SGD|HKD"
_UNIT = rf"%|[A-Z]{{0,2}}[$¢-¥\u20a0-\u20c0]|{_CODES}|kr\.?|Fr\.|zł|Kč|Ft|lei|円|元"
_NUMBER = re.compile(
    rf"""(?:'|=")?                  # These tell a spreadsheet to keep it as text.
    (?P<before>[-+(\ ]*(?P<prefix>{_UNIT})?[-(\ ]*)
    (?P<digits>[\d.,][\d.,'\ ]*?)?(?P<power>[eE][-+]?\d+)?
    (?P<after>\ *(?P<suffix>{_UNIT})?[-)]?)"?""",
    re.ASCII | re.VERBOSE,
)
_AS_ASCII = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '")
_AS_ASCII |= {
    ord(character) + 0xFEE0: ord(character) for character in ",-.0123456789"
}  # These are the full-width forms.
# These are the patterns of the digits under each decimal mark.
# Groups are of three digits, or in India of two before the last.
_DIGITS = {
    mark: re.compile(rf"(?:\d*|\d{{1,3}}([{other}' ])(?:(?:\d{{3}}\1)*|(?:\d\d\1)+)\d{{3}})(?:[{mark}]\d*)?", re.ASCII)
    for mark, other in (".,", ",.")
}


class NumberFormat(NamedTuple):
    """How the cells of one shape are read."""

    # A "plain" number is a float as a program writes it. A "styled" one has a unit, groups of digits or a comma.
    kind: Literal["missing", "word", "whole", "plain", "styled"]
    template: str = ""  # It leaves the magnitude, with no sign or unit.
    divisor: float = 1  # This applies the sign, and any percent.
    unit: str = ""
    mark: str = ""  # This is the decimal mark that the shape needs, or if it is ambiguous, the separator that it has.
    is_ambiguous: bool = False


@lru_cache(maxsize=10_000)
def _format_of(shape: str, role: Role) -> NumberFormat | None:
    """How to read the cells of this shape, or None if they are not numbers."""
    words = _OUTCOMES if role is Role.OUTCOME else _BOOLEANS
    if shape.lower() in MISSING:
        return NumberFormat("missing")
    if shape.lower() in words:
        return NumberFormat("word", words[shape.lower()])
    parts = _NUMBER.fullmatch(shape.translate(_AS_ASCII))
    if parts is None or (parts["prefix"] and parts["suffix"]):
        return None
    unit, signs = parts["prefix"] or parts["suffix"] or "", parts["before"] + parts["after"]
    digits, power, minuses = parts["digits"] or "", parts["power"] or "", signs.count("-") + signs.count("(")
    if minuses > 1 or signs.count("(") != signs.count(")"):
        return None
    if not digits.strip(".,' "):
        is_accountants_zero = "-" in signs and unit not in ("", "%") and not digits and not power
        return NumberFormat("styled", "0", unit=unit) if is_accountants_zero else None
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
    kind: Literal["whole", "plain", "styled"] = "styled"
    if shape.isdigit():
        kind = "whole"
    elif re.fullmatch(r"[-+]?9*\.?9*([eE].*)?", shape):
        kind = "plain"
    divisor = (-1 if minuses else 1) * (100 if unit == "%" else 1)
    is_ambiguous = bool(mark) and len(marks) > 1 and not power
    return NumberFormat(kind, template=template, divisor=divisor, unit=unit, mark=mark, is_ambiguous=is_ambiguous)


class Numbers:
    """One column, in the files that have one delimiter. `peers` are all such columns, which may show its mark."""

    def __init__(self, column: str, role: Role, decimal: str | None, delimiter: str, peers: list[Numbers]) -> None:
        self._column, self._role, self._delimiter, self._peers = column, role, delimiter, peers
        self._mark = decimal  # This is None until it is known for certain.
        self._guesses: set[str] = set()  # Ambiguous cells have been read with these marks.
        # These quote the first cell of each `kind`, the first that needs each mark, the first "number", the first that
        # is "ambiguous", and the first ambiguous one that would be a "fraction" if its separator were the mark.
        self._examples: dict[str, str] = {}
        self._units: dict[str, str] = {}  # These quote the first cell with each unit.
        self._readings: dict[str, float] = {}  # This is the first ambiguous cell's value under each mark.
        peers.append(self)

    @property
    def _needed_marks(self) -> set[str]:
        return self._examples.keys() & {".", ","}

    def values(self, cells: Cells) -> Any:
        shapes, forms = Shapes(cells.texts), []
        for code, shape in enumerate(shapes.distinct):
            form = _format_of(shape, self._role)
            if form is None:
                advice = "; name the value that is a success with --success" if self._role is Role.OUTCOME else ""
                raise ValueError(
                    f"column {self._column!r} holds {cells.first(shapes.codes == code)}, which is not a number{advice}"
                )
            forms.append(form)
        magnitudes = shapes.numbers([form.template for form in forms])
        ambiguous_masks = [self._see(cells, form, shapes.codes == code, magnitudes) for code, form in enumerate(forms)]

        guess = self._mark or min(self._needed_marks or self._marks_of_peers() or ".")
        for form, is_ambiguous in zip(forms, ambiguous_masks, strict=True):
            if is_ambiguous is not None:
                self._guesses.add(guess)
                if form.mark != guess:
                    magnitudes[is_ambiguous] = np.round(1000 * magnitudes[is_ambiguous])
        if any(form.divisor != 1 for form in forms):
            magnitudes /= shapes.spread([form.divisor for form in forms])
        return pa.array(magnitudes, from_pandas=True)

    def _see(
        self, cells: Cells, form: NumberFormat, has_form: NDArray[np.bool_], magnitudes: Floats
    ) -> NDArray[np.bool_] | None:
        """Keep examples of the cells of one form. Return a mask of those that are ambiguous, if any are."""

        def keep(examples: dict[str, str], name: str, is_example: NDArray[np.bool_]) -> None:
            if name not in examples and is_example.any():
                examples[name] = cells.first(is_example)

        keep(self._examples, form.kind, has_form)
        if form.kind in ("missing", "word"):
            return None
        keep(self._examples, "number", has_form)
        if form.unit not in self._units:  # A bare 0 is the same in any unit.
            keep(self._units, form.unit, has_form if form.unit else has_form & (magnitudes != 0))
        is_ambiguous = np.zeros_like(has_form)
        if form.is_ambiguous:  # Thousands do not start with 0, so a cell such as 0.125 is not ambiguous after all.
            leading_digits = len(form.template.replace(DROP, "")) - len(".000")
            is_ambiguous = has_form & (magnitudes >= 10 ** (leading_digits - 1))
        if form.mark:
            keep(self._examples, form.mark, has_form & ~is_ambiguous)
        if not is_ambiguous.any():
            return None
        if not self._readings:
            value = magnitudes[is_ambiguous][0] / form.divisor
            self._readings = {mark: value if mark == form.mark else 1000 * value for mark in ".,"}
        keep(self._examples, "ambiguous", is_ambiguous)
        keep(self._examples, "fraction", is_ambiguous & (magnitudes != np.floor(magnitudes)))
        return is_ambiguous

    def _marks_of_peers(self) -> set[str]:
        return {mark for peer in self._peers for mark in peer._needed_marks}

    def settle(self, notes: list[str]) -> bool:
        """Decide on the decimal mark. Return whether the values so far were read by it."""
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
        elif self._readings and not self._mark:
            self._mark = self._likely_mark()
            notes.append(
                f"Read {seen['ambiguous']} as {self._readings[self._mark]:.15g}; --decimal would say otherwise."
            )
        return self._guesses <= {self._mark}

    def _likely_mark(self) -> str:
        """Choose the mark for a column in which every value is whole or ambiguous, or refuse to guess."""
        seen, values, others = self._examples, self._readings, self._marks_of_peers()
        # Comma-separated values that always have three decimals were written by a program, with a decimal point.
        is_from_a_program = self._delimiter == "," and not seen.keys() & {"styled", "whole"}
        if self._role is Role.WHOLE and "fraction" in seen:  # A count has no fraction, so these are thousands.
            mark = max(values, key=lambda mark: abs(values[mark]))
            if others <= {mark}:
                return mark
        elif len(others) == 1:
            return others.pop()
        elif not others and self._role is not Role.WHOLE and is_from_a_program:
            return "."
        raise ValueError(
            f"column {self._column!r} holds {seen['ambiguous']}, which may be {values['.']:.15g} or "
            f"{values[',']:.15g}. Say which mark is the decimal one, with --decimal . or --decimal ,"
        )
