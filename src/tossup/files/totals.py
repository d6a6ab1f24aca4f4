"""Rows, and whole sheets, that are sums of others.

A name such as "Total" only makes a row a suspect. Subtotals add up to the data once for each of their levels, and so
does a grand total. So the suspects are totals if, in every column of numbers, they add up to the same whole multiple of
the other rows. That needs no knowledge of how the rows were grouped, and one pass over any number of them.
"""

from __future__ import annotations

import itertools
import math
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tossup.files.cells import as_mask, encoded, has_no_text, joined, trimmed
from tossup.files.header import counted
from tossup.files.request import Role
from tossup.files.rows import row_text
from tossup.files.sheets import LINE

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping, Sequence

    from tossup.files.request import Request
    from tossup.files.sheets import Header, Sheet

SUSPICION = "suspicion"  # the column that holds each row's

_WORDS = "(sub-?|sous-|grand )?totals?|total général|totale|totaal|summe|gesamt|(gesamt)?ergebnis|合計"
_LETTERS = b"lLmMnN" + "合".encode()[:1]  # every name has one of these bytes. Numbers, times and hashes have none
_ROUNDING = 1e-4  # by which a total may differ from the sum of values that were each rounded
_OVERLAP = 0.05  # by which one may fall short of a sum that counts some users twice
_LEAST_SIZE = 1.5  # rows for each total that no word vouches for: halfway from a row of data to the sum of two
_MANY_TERMS = 9  # that are not 0. A row may be the sum of fewer by chance, and of more hardly ever


class Suspicion(IntEnum):
    NONE = 0
    EMPTY_LABEL = 1  # before the numbers, as SQL's ROLLUP leaves one
    NO_VARIANT = 2
    PHRASE = 3  # a cell such as "North total", "Show total" or "All devices"
    WORD = 4  # a cell such as "Total" or "Total: Search"
    WORD_AND_NO_VARIANT = 5  # so the row could not be analysed anyway
    FIRST_ROW = 6  # where the sheet has no variants
    LAST_ROW = 7  # unless other rows have its variant


_NAMED = {Suspicion.WORD, Suspicion.WORD_AND_NO_VARIANT}
_ENDS = {Suspicion.FIRST_ROW, Suspicion.LAST_ROW}
_PATTERNS = {
    Suspicion.PHRASE: rf"^\W*(({_WORDS}|all)\s.*|.*\s({_WORDS})|all|overall|sum)\W*$",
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

    def is_multiple_of(self, other: Tally, *, least_size: float, is_near_enough: bool) -> bool:
        """`least_size` is the number of the other rows that each of these must stand for, on average."""
        is_given = ~np.isnan(self.sums)
        ours, theirs = self.sums[is_given], other.sums[is_given]
        if not (ours.any() and np.isfinite([ours, theirs]).all() and theirs.any()):
            return False
        column = abs(theirs).argmax()
        levels = round(ours[column] / theirs[column])
        if not (1 <= levels <= self.rows and levels * other.rows >= least_size * self.rows):
            return False
        return np.allclose(ours, levels * theirs, _OVERLAP, 0) if is_near_enough else _are_equal(ours, levels * theirs)


def _example(batch: Any, row: int) -> tuple[int, str]:
    return batch[LINE][row].as_py(), row_text(batch, row)


def _that_add_up(tallies: Mapping[Suspicion, Tally], named: set[Suspicion]) -> set[Suspicion]:
    """The fewest kinds of suspect, with those that are `named`, that are totals of all the other rows; or none."""
    unnamed = sorted(tallies.keys() & {Suspicion.EMPTY_LABEL, Suspicion.NO_VARIANT, Suspicion.PHRASE})
    choices = [{*named, *more} for count in range(len(unnamed) + 1) for more in itertools.combinations(unnamed, count)]
    if not named:
        choices = [*choices[1:], *({end} for end in sorted(tallies.keys() & _ENDS))]
    aside = tallies.keys() & {Suspicion.WORD_AND_NO_VARIANT}  # these may be totals of rows that the file lacks
    for kinds in choices:
        if not (rest := tallies.keys() - kinds - aside):
            continue
        suspects, with_aside, others = (Tally.of([tallies[k] for k in own]) for own in (kinds, kinds | aside, rest))
        # If no suspect is larger than the other rows, they are just more such rows, which happen to tie.
        if (with_aside.largest > others.largest).any() and suspects.is_multiple_of(
            others, least_size=0 if named else _LEAST_SIZE, is_near_enough=kinds == {Suspicion.PHRASE}
        ):
            return kinds
    return set()


def _are_equal(first: Any, second: Any) -> bool:
    pairs = zip(first, second, strict=True)
    return all(a == b if a.is_integer() and b.is_integer() else math.isclose(a, b, rel_tol=_ROUNDING) for a, b in pairs)


class Totals:
    """The totals of one sheet."""

    def __init__(self, sheet: Sheet, header: Header, request: Request) -> None:
        self._sheet, self._request, self._choice = sheet, request, request.totals
        self._roles = {str(place): role for name, role in request.columns.items() for place in header.places[name]}
        self._first_number = min(header.numeric_places, default=0)
        self._examples: dict[Suspicion, tuple[int, str]] = {}  # the line and the text of the first

    def _is_searched(self, role: Role | None) -> bool:
        """A total of separate experiments is one more, and variants that were not chosen are left out later."""
        if role is Role.VARIANT:
            return not self._request.is_choosy
        return role not in (Role.LABEL, Role.UNIT)

    def marked(self, batch: Any) -> Any:
        """With the suspicion that each row's cells raise."""
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        suspicions = np.zeros(len(batch), np.int8)
        for name in filter(str.isdigit, batch.schema.names):
            role, column = self._roles.get(name), columns[name]
            if self._choice == "keep" or not self._is_searched(role) or column.type != pa.string():
                continue
            if int(name) < self._first_number and role is not Role.VARIANT:
                np.maximum(suspicions, has_no_text(column), out=suspicions)
            if not any(map(joined(column).__contains__, _LETTERS)):
                continue
            cells = encoded(column)
            if role in (Role.VARIANT, Role.SEGMENT):  # which saves doing it again
                columns[name] = cells
            for suspicion, pattern in _PATTERNS.items():
                is_name = as_mask(pc.match_substring_regex(cells.dictionary, pattern, ignore_case=True))
                if not is_name.any():
                    continue
                is_name &= ~as_mask(pc.is_in(trimmed(cells.dictionary), pa.array(self._request.variants, pa.string())))
                is_suspect = is_name[cells.indices.to_numpy()]
                suspicions[is_suspect] = np.maximum(suspicions[is_suspect], suspicion)
                if role is Role.TIME:  # the name is no date
                    columns[name] = pc.if_else(is_suspect, "", columns[name])
        return pa.record_batch(columns | {SUSPICION: suspicions})

    def suspicions(self, batch: Any, variants: Any) -> Any:
        """Of a batch that is `marked`, now that its variants have been read. The first row of each kind is kept."""
        suspicions = batch[SUSPICION].to_numpy()
        if variants is not None and variants.dictionary.null_count and self._choice != "keep":
            raised = np.where(suspicions == Suspicion.WORD, Suspicion.WORD_AND_NO_VARIANT, Suspicion.NO_VARIANT)
            suspicions = np.where(as_mask(variants.dictionary_decode().is_null()), raised.astype(np.int8), suspicions)
        for suspicion in set(Suspicion) - {Suspicion.NONE, *self._examples} if suspicions.any() else ():
            for row in np.flatnonzero(suspicions == suspicion)[:1]:
                self._examples[suspicion] = _example(batch, row)
        self._examples.setdefault(Suspicion.FIRST_ROW, _example(batch, 0))
        self._examples[Suspicion.LAST_ROW] = _example(batch, len(batch) - 1)
        return suspicions

    def ends(self, first_places: Mapping[str, str]) -> dict[Suspicion, int]:
        """The lines that are suspects for their place alone. `first_places` are those of the variants."""
        first, last = (self._examples[end][0] for end in (Suspicion.FIRST_ROW, Suspicion.LAST_ROW))
        if self._choice == "keep":
            return {}
        if self._request.variant is None:
            return {Suspicion.FIRST_ROW: first, Suspicion.LAST_ROW: last}
        places = [place for name, place in first_places.items() if name not in self._request.variants]
        return {Suspicion.LAST_ROW: last} if self._sheet.place(last) in places else {}

    def suspects_to_drop(self, tallies: Mapping[Suspicion, Tally]) -> Collection[Suspicion]:
        """A word for a total vouches for the fewest other suspects that make its sum come out. Others are in doubt."""
        dropped = _NAMED & tallies.keys()
        if dropped == tallies.keys():  # a word that is in every row says nothing
            return ()
        if dropped:
            found = _that_add_up(tallies, {min(dropped)})
            if not found and Suspicion.WORD in dropped:
                self._ask(Suspicion.WORD, "has a name for a total", "But such rows do not add up to the others")
            dropped |= found
        while found := _that_add_up({kind: tally for kind, tally in tallies.items() if kind not in dropped}, set()):
            doubtful = found - {Suspicion.NO_VARIANT}
            if self._request.variant is None and Tally.of(list(tallies.values())).terms > _MANY_TERMS:
                doubtful -= _ENDS
            if doubtful:
                self._ask(max(doubtful), "may be a total", "Such rows add up to the others")
            dropped |= found
        return dropped

    def _ask(self, suspicion: Suspicion, claim: str, evidence: str) -> None:
        if self._choice is None:
            line, text = self._examples[suspicion]
            raise ValueError(
                f"{self._sheet.place(line)} {claim}: {text}. {evidence}. Pass --totals drop to leave them out, or "
                "--totals keep if they are data"
            )

    def note(self, dropped: Collection[Suspicion], count: int) -> str:
        line, text = min(self._examples[suspicion] for suspicion in dropped)
        more = f", and {counted(count - 1, 'more such row')}" if count > 1 else ""
        return f"Skipped the total on {self._sheet.place(line)}: {text}{more}."


def sums_up(first: Tally, second: Tally) -> bool:
    """Whether one sheet seems to be a summary of another."""
    few, many = sorted([first.rows, second.rows])
    return many > 5 * few and max(first.terms, second.terms) > _MANY_TERMS and _are_equal(first.sums, second.sums)
