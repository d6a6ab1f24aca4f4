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

from tossup.files.cells import as_mask, encoded, has_no_text, raw_bytes, trimmed
from tossup.files.header import counted
from tossup.files.request import Role
from tossup.files.rows import row_text
from tossup.files.sheets import LINE

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping, Sequence

    from tossup._checks import Floats
    from tossup.files.request import Request
    from tossup.files.sheets import Header, Sheet

SUSPICION = "suspicion"  # This column holds each row's `Suspicion`.

_WORDS = "(sub-?|sous-|grand )?totals?|total général|totale|totaal|summe|gesamt|(gesamt)?ergebnis|合計"
# Every name for a total has one of these bytes. Numbers, times and hashes have none, so their columns are passed over.
_LETTERS = b"lLmMnN" + "合".encode()[:1]
_ROUNDING = 1e-4  # A total may differ by this fraction from the sum of values that were each rounded.
_OVERLAP = 0.05  # A total of users may fall this far short of a sum that counts some of them twice.
# A total that no word marks must stand for this many rows, which is halfway from a row of data to the sum of two.
_LEAST_SIZE = 1.5
_MANY_TERMS = 9  # A row may by chance be the sum of this many numbers other than 0, but hardly ever of more.
_SUMMARY_RATIO = 5  # A sheet that sums up another is taken to have under a fifth of its rows.


class Suspicion(IntEnum):
    """Why a row may be a total."""

    NONE = 0
    EMPTY_LABEL = 1  # A label before the numbers is empty, as SQL's ROLLUP leaves it.
    NO_VARIANT = 2
    PHRASE = 3  # It has a cell such as "North total", "Show total" or "All devices".
    WORD = 4  # It has a cell such as "Total" or "Total: Search".
    WORD_AND_NO_VARIANT = 5  # Such a row could not be analysed anyway.
    FIRST_ROW = 6  # This applies only where the sheet has no column of variants.
    LAST_ROW = 7  # This does not apply if other rows have its variant.


_NAMED = {Suspicion.WORD, Suspicion.WORD_AND_NO_VARIANT}
_ENDS = {Suspicion.FIRST_ROW, Suspicion.LAST_ROW}
_PATTERNS = {
    Suspicion.PHRASE: rf"^\W*(({_WORDS}|all)\s.*|.*\s({_WORDS})|all|overall|sum)\W*$",
    Suspicion.WORD: rf'^[\s"]*({_WORDS})\s*([:(\x{{2013}}\x{{2014}}].*|- .*|(for|of) .*)?[\s"]*$',
}


class ColumnSums(NamedTuple):
    """The sums of some rows. The arrays have an entry for each column of numbers, which is NaN if it is empty."""

    rows: int
    sums: Floats
    largest: Floats
    terms: int  # This counts the numbers other than 0, in the column that has the most.

    @classmethod
    def of(cls, groups: Sequence[ColumnSums]) -> ColumnSums:
        """Combine several groups of rows."""
        rows, sums, largest, terms = zip(*groups, strict=True)
        has_numbers = ~np.isnan(sums).all(axis=0)
        return cls(
            rows=sum(rows),
            sums=np.where(has_numbers, np.nansum(sums, axis=0), np.nan),
            largest=np.fmax.reduce(largest),
            terms=sum(terms),
        )

    def is_multiple_of(self, other: ColumnSums, *, least_size: float, allows_overlap: bool) -> bool:
        """Whether, in every column, these sums are the same whole multiple of the `other` rows' sums.

        That multiple is the number of levels of totals. `least_size` is the number of the other rows that each of these
        must stand for, on average.
        """
        is_given = ~np.isnan(self.sums)
        ours, theirs = self.sums[is_given], other.sums[is_given]
        if not (ours.any() and np.isfinite([ours, theirs]).all() and theirs.any()):
            return False
        column = abs(theirs).argmax()
        levels = round(ours[column] / theirs[column])
        if not (1 <= levels <= self.rows and levels * other.rows >= least_size * self.rows):
            return False
        if allows_overlap:
            return np.allclose(ours, levels * theirs, rtol=_OVERLAP, atol=0)
        return _are_equal(ours, levels * theirs)


def _example(batch: Any, row: int) -> tuple[int, str]:
    return batch[LINE][row].as_py(), row_text(batch, row)


def _that_add_up(groups: Mapping[Suspicion, ColumnSums], named: set[Suspicion]) -> set[Suspicion]:
    """Find the fewest kinds of suspect that, with those that are `named`, are totals of all the other rows."""
    unnamed = sorted(groups.keys() & {Suspicion.EMPTY_LABEL, Suspicion.NO_VARIANT, Suspicion.PHRASE})
    choices = [{*named, *more} for count in range(len(unnamed) + 1) for more in itertools.combinations(unnamed, count)]
    if not named:
        del choices[0]  # It is the empty set.
        choices += [{end} for end in sorted(groups.keys() & _ENDS)]
    aside = groups.keys() & {Suspicion.WORD_AND_NO_VARIANT}  # These may be totals of rows that the file lacks.

    def combined(kinds: Collection[Suspicion]) -> ColumnSums:
        return ColumnSums.of([groups[kind] for kind in kinds])

    for kinds in choices:
        rest = groups.keys() - kinds - aside
        if not rest:
            continue
        others = combined(rest)
        # If no suspect is larger than the other rows, they are just more such rows, which happen to tie.
        if not (combined(kinds | aside).largest > others.largest).any():
            continue
        least_size = 0 if named else _LEAST_SIZE
        if combined(kinds).is_multiple_of(others, least_size=least_size, allows_overlap=kinds == {Suspicion.PHRASE}):
            return kinds
    return set()


def _are_equal(first: Floats, second: Floats) -> bool:
    """Whole numbers must be equal exactly, and others to within rounding."""
    pairs = zip(first, second, strict=True)
    return all(a == b if a.is_integer() and b.is_integer() else math.isclose(a, b, rel_tol=_ROUNDING) for a, b in pairs)


class Totals:
    """Finds the totals of one sheet."""

    def __init__(self, sheet: Sheet, header: Header, request: Request) -> None:
        self._sheet, self._request, self._choice = sheet, request, request.totals
        self._roles = {str(place): role for name, role in request.columns.items() for place in header.positions[name]}
        self._first_number = min(header.numeric_positions, default=0)
        self._examples: dict[Suspicion, tuple[int, str]] = {}  # These are the first such row's line and text.

    def _is_searched(self, role: Role | None) -> bool:
        """Whether a name for a total is looked for in a column with this role.

        A total of separate experiments is just one more experiment, and variants that were not chosen are left out
        later.
        """
        if role is Role.VARIANT:
            return not self._request.keeps_only_named
        return role not in (Role.LABEL, Role.UNIT)

    def marked(self, batch: Any) -> Any:
        """Add the column SUSPICION, from the text of each row's cells."""
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        suspicions = np.zeros(len(batch), np.int8)
        for name in filter(str.isdigit, batch.schema.names):
            role, column = self._roles.get(name), columns[name]
            if self._choice == "keep" or not self._is_searched(role) or column.type != pa.string():
                continue
            if int(name) < self._first_number and role is not Role.VARIANT:
                np.maximum(suspicions, has_no_text(column), out=suspicions)  # True is EMPTY_LABEL.
            content = raw_bytes(column)
            if not any(letter in content for letter in _LETTERS):
                continue
            cells = encoded(column)
            if role in (Role.VARIANT, Role.SEGMENT):  # `Cells` then need not encode it again.
                columns[name] = cells
            for suspicion, pattern in _PATTERNS.items():
                is_name = as_mask(pc.match_substring_regex(cells.dictionary, pattern, ignore_case=True))
                if not is_name.any():
                    continue
                is_name &= ~as_mask(pc.is_in(trimmed(cells.dictionary), pa.array(self._request.variants, pa.string())))
                is_suspect = is_name[cells.indices.to_numpy()]
                suspicions[is_suspect] = np.maximum(suspicions[is_suspect], suspicion)
                if role is Role.TIME:  # The name would be refused as a date.
                    columns[name] = pc.if_else(is_suspect, "", columns[name])
        return pa.record_batch(columns | {SUSPICION: suspicions})

    def suspicions(self, batch: Any, variants: Any) -> Any:
        """Complete the suspicions of a `marked` batch, now that its variants are read. Keep an example of each."""
        suspicions = batch[SUSPICION].to_numpy()
        if variants is not None and variants.dictionary.null_count and self._choice != "keep":
            raised = np.where(suspicions == Suspicion.WORD, Suspicion.WORD_AND_NO_VARIANT, Suspicion.NO_VARIANT)
            suspicions = np.where(as_mask(variants.dictionary_decode().is_null()), raised.astype(np.int8), suspicions)
        if suspicions.any():
            for suspicion in set(Suspicion) - {Suspicion.NONE, *self._examples}:
                rows = np.flatnonzero(suspicions == suspicion)
                if len(rows):
                    self._examples[suspicion] = _example(batch, rows[0])
        self._examples.setdefault(Suspicion.FIRST_ROW, _example(batch, 0))
        self._examples[Suspicion.LAST_ROW] = _example(batch, len(batch) - 1)
        return suspicions

    def ends(self, first_seen: Mapping[str, str]) -> dict[Suspicion, int]:
        """The lines that are suspects only for being first or last. `first_seen` has each variant's first place."""
        first, last = (self._examples[end][0] for end in (Suspicion.FIRST_ROW, Suspicion.LAST_ROW))
        if self._choice == "keep":
            return {}
        if self._request.variant is None:
            return {Suspicion.FIRST_ROW: first, Suspicion.LAST_ROW: last}
        places = [place for name, place in first_seen.items() if name not in self._request.variants]
        return {Suspicion.LAST_ROW: last} if self._sheet.place(last) in places else {}

    def suspects_to_drop(self, groups: Mapping[Suspicion, ColumnSums]) -> Collection[Suspicion]:
        """Decide which kinds of suspect are totals, or ask the user.

        Rows with a word for a total are dropped if their sum comes out, along with the fewest other suspects that it
        needs. Any other suspects that add up are uncertain.
        """
        dropped = _NAMED & groups.keys()
        if dropped == groups.keys():  # A word that is in every row says nothing.
            return ()
        if dropped:
            found = _that_add_up(groups, {min(dropped)})
            if not found and Suspicion.WORD in dropped:
                self._ask(Suspicion.WORD, "has a name for a total", "But such rows do not add up to the others")
            dropped |= found
        while found := _that_add_up({kind: group for kind, group in groups.items() if kind not in dropped}, set()):
            uncertain = found - {Suspicion.NO_VARIANT}
            if self._request.variant is None and ColumnSums.of(list(groups.values())).terms > _MANY_TERMS:
                uncertain -= _ENDS
            if uncertain:
                self._ask(max(uncertain), "may be a total", "Such rows add up to the others")
            dropped |= found
        return dropped

    def _ask(self, suspicion: Suspicion, claim: str, evidence: str) -> None:
        """Raise an error that asks for --totals, unless it was given."""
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


def sums_up(first: ColumnSums, second: ColumnSums) -> bool:
    """Whether one sheet seems to be a summary of another."""
    few, many = sorted([first.rows, second.rows])
    return (
        many > _SUMMARY_RATIO * few
        and max(first.terms, second.terms) > _MANY_TERMS
        and _are_equal(first.sums, second.sums)
    )
