"""Decide which of the rows below a header are data."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tossup.files.cells import as_mask, folded, trimmed
from tossup.files.header import MOST_TITLES, counted, quoted
from tossup.files.sheets import FIELDS, LINE

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tossup.files.sheets import Header, Sheet

_COMPARED = 100  # A row that may be a note is compared with this many rows above it.


def cells_of(batch: Any) -> list[Any]:
    """A batch's columns of cells, without those that describe its rows."""
    return [batch[name] for name in batch.schema.names if name.isdigit()]


def row_text(batch: Any, row: int) -> str:
    return quoted(str(column[row].as_py() or "") for column in cells_of(batch))


def _filled_counts(batch: Any) -> Any:
    """The number of cells in each row that are not blank."""
    return sum(as_mask(pc.not_equal(trimmed(column), "")).astype(int) for column in cells_of(batch))


class Rows:
    """A sheet's batches, less blank rows, repeated headers and the notes below the table."""

    def __init__(self, sheet: Sheet, header: Header, variant: str | None) -> None:
        self._sheet, self._header = sheet, header
        self._variant = None if variant is None else str(header.positions[variant][0])
        self.count = 0  # This counts all of the rows below the header, skipped or not.
        self.skipped: Counter[str] = Counter()
        self._footer: list[str] = []

    def __iter__(self) -> Iterator[Any]:
        held: list[Any] = []  # The latest batches are held back, since they may end in the notes below the table.
        for batch in self._sheet.batches(self._header):
            self.count += len(batch)
            held.append(self._without_gaps(batch) if self._sheet.may_be_edited else batch)
            while sum(map(len, held[1:])) > MOST_TITLES + _COMPARED:
                yield from self._checked([held.pop(0)])
        if held and self._sheet.may_be_edited:
            held = [self._without_footer(pa.concat_batches(held))]
        yield from self._checked(held)

    def notes(self) -> list[str]:
        counts = [counted(count, kind) for kind, count in self.skipped.items() if count and kind != "note"]
        return [f"Skipped {count} in {self._sheet.title}." for count in counts] + self._footer

    def _without_gaps(self, batch: Any) -> Any:
        """Drop blank rows and repeated headers.

        Only the rows whose first wanted cell is blank, or is the column's name, need a closer look.
        """
        names, positions = self._header.names, self._header.wanted_positions
        first = self._variant or str(positions[0])
        column, name = batch[first], names[int(first)]
        is_blank = pc.or_(pc.equal(column, ""), pc.ascii_is_space(column))
        rows = np.flatnonzero(as_mask(pc.or_(is_blank, pc.ends_with(column, name))))
        if not len(rows):
            return batch
        suspects, is_kept = batch.take(rows), np.ones(len(batch), bool)
        kinds = {"repeated header": np.ones(len(rows), bool)}
        for position in positions:
            cells = suspects[str(position)].dictionary_encode()
            is_name = [folded(cell).strip('"') == folded(names[position]) for cell in cells.dictionary.to_pylist()]
            kinds["repeated header"] &= np.array(is_name)[cells.indices.to_numpy()]
        if len(names) > 1:  # With one column, a blank row is an empty cell.
            kinds["blank row"] = _filled_counts(suspects) == 0
        self._check_widths(suspects.filter(kinds["repeated header"]))
        for kind, is_kind in kinds.items():
            self.skipped[kind] += int(is_kind.sum())
            is_kept[rows[is_kind]] = False
        return batch.filter(is_kept)

    def _without_footer(self, batch: Any) -> Any:
        """Drop the notes at the end of the last batch."""
        end = len(batch)
        if self._header.width == 1:  # Only blank rows can be told from data.
            end = int(np.flatnonzero(_filled_counts(batch)).max(initial=-1)) + 1
            self.skipped["blank row"] += len(batch) - end
            return batch[:end]
        while end and self._is_note(batch, end - 1):
            end -= 1
            if len(batch) - end > MOST_TITLES:
                return batch
        self.skipped["note"] += len(batch) - end
        for row in range(end, len(batch)):
            place = self._sheet.place(batch[LINE][row].as_py())
            self._footer.append(f"Skipped {place}, below the table: {row_text(batch, row)}.")
        return batch[:end]

    def _is_note(self, batch: Any, row: int) -> bool:
        """Whether the row has one cell, which is unlike those above it. For variants, only the same name is alike."""
        filled = [name for name in batch.schema.names if name.isdigit() and batch[name][row].as_py().strip()]
        if len(filled) != 1:
            return False
        if FIELDS in batch.schema.names and batch[FIELDS][row].as_py() < self._header.width:
            return True
        cells = trimmed(batch[filled[0]][max(row - _COMPARED, 0) : row + 1])
        if filled[0] != self._variant:  # Compare patterns, in which each word or number is one character.
            cells = pc.replace_substring_regex(pc.replace_substring_regex(cells, r"\pL+", "a"), r"\d+", "9")
        return bool(pc.index(cells, cells[-1]).as_py() == len(cells) - 1)

    def _checked(self, batches: list[Any]) -> Iterator[Any]:
        """Refuse rows of the wrong width, and two columns of one name that differ."""
        for batch in filter(len, batches):
            self._check_widths(batch)
            for name, (first, *twins) in self._header.positions.items():
                for twin in twins:
                    row = pc.index(pc.equal(batch[str(first)], batch[str(twin)]), False).as_py()
                    if row >= 0:
                        raise ValueError(
                            f"{self._sheet.title} has two columns named {name!r}, numbers {first + 1} and {twin + 1}, "
                            f"which differ on {self._sheet.place(batch[LINE][row].as_py())}; rename or remove one"
                        )
            yield batch

    def _check_widths(self, batch: Any) -> None:
        if FIELDS not in batch.schema.names:
            return
        header, fields = self._header, batch[FIELDS].to_numpy()
        is_wrong = (fields < header.width) | (fields > len(header.names))
        if is_wrong.any():
            row = int(is_wrong.argmax())
            advice = "A second table needs its own file"
            if fields[row] > header.width:
                advice += f", a value with {header.delimiter!r} in it needs quotes, and every column needs a name"
            raise ValueError(
                f"{self._sheet.place(batch[LINE][row].as_py())} has {counted(fields[row], 'field')}, but the header "
                f"has {header.width:,}: {row_text(batch, row)}. {advice}"
            )
