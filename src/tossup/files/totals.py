"""Rows, and whole sheets, that are sums of others.

A name such as "Total" only makes a row a suspect. Subtotals add up to the data once for each of their levels, and so
does a grand total. So the suspects are totals if, in every column of numbers, they add up to the same whole multiple of
the other rows. That needs no knowledge of how the rows were grouped, and one pass over any number of them.
"""

from __future__ import annotations

import math
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tossup.files.cells import as_mask, encoded, joined, trimmed
from tossup.files.header import counted
from tossup.files.request import Role
from tossup.files.rows import row_text
from tossup.files.sheets import LINE

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping, Sequence

    from tossup.files.request import Request
    from tossup.files.sheets import Header, Sheet

SUSPICION = "suspicion"  # the column that holds each row's

_WORDS = "(sub-?|sous-|grand )?totals?|total général|totale|totaal|summe|gesamt(ergebnis)?|合計"
_LETTERS = (
    b"l",
    b"L",
    b"m",
    b"M",
    "合".encode()[:1],
)  # every such name has one, and numbers, times and hashes have none
_ROUNDING = 1e-4  # by which a total may differ from the sum of values that were each rounded
_FEW_TERMS, _MANY_TERMS = 2, 9  # that are not 0. A row is the sum of fewer by chance, and of that many hardly ever


class Suspicion(IntEnum):
    NONE = 0
    PHRASE = 1  # a cell such as "North total", "Show total" or "All"
    WORD = 2  # a cell such as "Total" or "Total: Search"
    NO_VARIANT = 3  # such a word, in a row that could not be analysed anyway


_PATTERNS = {
    Suspicion.PHRASE: rf"^\W*(({_WORDS})\s.*|.*\s({_WORDS})|all( days)?|overall|sum)\W*$",
    Suspicion.WORD: rf'^[\s"]*({_WORDS})\s*([:(\x{{2013}}\x{{2014}}].*|- .*|(for|of) .*)?[\s"]*$',
}


class Tally(NamedTuple):
    """Of some rows. The arrays have an entry for each column of numbers, which is NaN if the rows have none."""

    rows: int
    sums: Any
    largest: Any
    terms: int  # the most numbers in any column that are not 0

    @classmethod
    def of(cls, tallies: Sequence[Tally]) -> Tally:
        rows, sums, largest, terms = zip(*tallies, strict=True)
        has_numbers = ~np.isnan(sums).all(axis=0)
        return cls(
            sum(rows), np.where(has_numbers, np.nansum(sums, axis=0), np.nan), np.fmax.reduce(largest), sum(terms)
        )

    def is_multiple_of(self, other: Tally) -> bool:
        is_given = ~np.isnan(self.sums)
        ours, theirs = self.sums[is_given], other.sums[is_given]
        if not (ours.any() and np.isfinite([ours, theirs]).all() and theirs.any()):
            return False
        column = abs(theirs).argmax()
        levels = round(ours[column] / theirs[column])
        return 1 <= levels <= self.rows and _are_equal(ours, levels * theirs)


def _may_name_a_total(column: Any) -> bool:
    return column.type == pa.string() and any(map(joined(column).__contains__, _LETTERS))


def _are_equal(first: Any, second: Any) -> bool:
    pairs = zip(first, second, strict=True)
    return all(a == b if a.is_integer() and b.is_integer() else math.isclose(a, b, rel_tol=_ROUNDING) for a, b in pairs)


class End(NamedTuple):
    """The first or the last row of a sheet."""

    line: int
    numbers: Any
    is_named: bool  # whether it has a variant
    is_known: bool  # whether that is one that other rows have, or that the user has named


class Totals:
    """The totals of one sheet."""

    def __init__(self, sheet: Sheet, header: Header, request: Request) -> None:
        self._sheet, self._request, self._choice = sheet, request, request.totals
        self._roles = {str(place): role for name, role in request.columns.items() for place in header.places[name]}
        self._examples: dict[Suspicion, tuple[str, str]] = {}

    def _is_searched(self, role: Role | None) -> bool:
        """A total of separate experiments is one more, and variants that were not chosen are left out later."""
        if role is Role.VARIANT:
            return not self._request.is_choosy
        return role is not Role.LABEL

    def marked(self, batch: Any) -> Any:
        """With each row's suspicion."""
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        suspicions = np.zeros(len(batch), np.int8)
        for name in filter(str.isdigit, batch.schema.names):
            role = self._roles.get(name)
            if self._choice == "keep" or not self._is_searched(role) or not _may_name_a_total(columns[name]):
                continue
            cells = encoded(columns[name])
            if role in (Role.VARIANT, Role.SEGMENT):  # which saves doing it again
                columns[name] = cells
            for suspicion, pattern in _PATTERNS.items():
                is_name = as_mask(pc.match_substring_regex(cells.dictionary, pattern, ignore_case=True))
                if not is_name.any():
                    continue
                is_name &= ~as_mask(pc.is_in(trimmed(cells.dictionary), pa.array(self._request.variants, pa.string())))
                rows = np.flatnonzero(is_name[cells.indices.to_numpy()])
                suspicions[rows] = np.maximum(suspicions[rows], suspicion)
                if len(rows) and suspicion not in self._examples:
                    place = self._sheet.place(batch[LINE][rows[0]].as_py())
                    self._examples[suspicion] = place, row_text(batch, rows[0])
                if role is Role.TIME:  # the name is no date
                    columns[name] = pc.if_else(is_name[cells.indices.to_numpy()], "", columns[name])
        return pa.record_batch(columns | {SUSPICION: suspicions})

    def suspects_to_drop(self, tallies: Mapping[Suspicion, Tally]) -> Collection[Suspicion]:
        none, phrase, word, no_variant = Suspicion

        def together(*suspicions: Suspicion) -> Tally | None:
            found = [tallies[suspicion] for suspicion in suspicions if suspicion in tallies]
            return Tally.of(found) if found else None

        def are_totals(*suspicions: Suspicion, of: Sequence[Suspicion]) -> bool:
            """If no suspect is larger than the other rows, they are just more such rows, which happen to tie."""
            suspects, named, others = together(*suspicions), together(*suspicions, no_variant), together(*of)
            if suspects is None or named is None or others is None:
                return False
            return bool((named.largest > others.largest).any()) and suspects.is_multiple_of(others)

        dropped, doubt = {no_variant}, None
        if word in tallies and (none in tallies or phrase in tallies):  # a word that is in every row says nothing
            dropped.add(word)
            if not are_totals(word, of=[none, phrase]):
                if are_totals(phrase, word, of=[none]):
                    return tallies.keys() - {none}
                place, text = self._examples[word]
                doubt = f"{place} has a name for a total: {text}. But such rows do not add up to the others"
        if are_totals(phrase, of=[none]):
            dropped.add(phrase)
            place, text = self._examples[phrase]
            doubt = f"{place} may be a total: {text}. Such rows add up to the others"
        if doubt and self._choice is None:
            raise ValueError(f"{doubt}. Pass --totals drop to leave them out, or --totals keep if they are data")
        return dropped & tallies.keys()

    def note(self, dropped: Collection[Suspicion], count: int) -> str:
        place, text = self._examples[min(min(dropped), Suspicion.WORD)]
        more = f", and {counted(count - 1, 'more such row')}" if count > 1 else ""
        return f"Skipped the total on {place}: {text}{more}."

    def is_sum(self, end: End, tally: Tally) -> bool:
        """Whether a row that no name makes a suspect is the sum of all the others, and is to be left out."""
        is_given = ~np.isnan(end.numbers)
        numbers = end.numbers[is_given]
        if self._choice == "keep" or end.is_known or tally.terms <= _FEW_TERMS:
            return False
        if not (numbers.any() and _are_equal(numbers, tally.sums[is_given] - numbers)):
            return False
        if self._choice is None and (end.is_named or tally.terms <= _MANY_TERMS):
            raise ValueError(
                f"{self._sheet.place(end.line)} is the sum of the other rows. Pass --totals drop to leave it out, or "
                "--totals keep if it is data"
            )
        return True


def sums_up(first: Tally, second: Tally) -> bool:
    """Whether one sheet seems to be a summary of another."""
    few, many = sorted([first.rows, second.rows])
    return many > 5 * few and max(first.terms, second.terms) > _MANY_TERMS and _are_equal(first.sums, second.sums)
