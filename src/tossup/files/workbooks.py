"""A workbook's sheets."""

from __future__ import annotations

import itertools
import re
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tossup._checks import listing
from tossup.files import sheets
from tossup.files.cells import folded
from tossup.files.sheets import LINE, SEARCHED_ROWS, Row, Sheet, number_column

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Sequence
    from pathlib import Path

    from tossup.files.sheets import Header

MOST_WORKBOOK_BYTES, MOST_UNPACKED_BYTES = 50_000_000, 400_000_000

_FORMULA = re.compile(rb'<c r="([A-Z]+)\d+"[^>]*><f[^>]*>[^<]*</f>(?:<v>([^<]*)</v>)?')


@dataclass(frozen=True)
class Worksheet(Sheet):
    cells: Any
    merges: list[Any]  # the first and the last cell of each, as its row and its column from 0
    is_chosen: bool  # by name, or as the only one; so it must have a table
    uncalculated: frozenset[int]  # the columns of the workbook's formulas, if nothing has worked them out

    def _rows(self, skip: int) -> Iterator[tuple[int, list[Any]]]:
        return itertools.islice(enumerate(self.cells.iter_rows(preserve_errors=True), 1), skip, None)

    def head(self, delimiter: str, skip: int, wanted: Collection[str]) -> list[Row]:
        return [Row(line, list(map(_text, row))) for line, row in itertools.islice(self._rows(skip), SEARCHED_ROWS)]

    def batches(self, header: Header) -> Iterator[Any]:
        for name, (place, *_) in header.places.items():
            if place + self.cells.start[1] in self.uncalculated:
                raise ValueError(
                    f"column {name!r} of {self.title} has formulas that were never calculated. Open the workbook in a "
                    "spreadsheet, and save it"
                )
        rows = self._unmerged(self._rows(header.line), set(header.wanted_places) - set(header.numeric_places))
        while part := list(itertools.islice(rows, sheets.BATCH_ROWS)):
            lines, cells = zip(*part, strict=True)
            columns = {LINE: pa.array(lines)}
            for place, column in enumerate(zip(*cells, strict=True)):
                columns[str(place)] = pa.array(map(_text, column), pa.string())
                if place in header.numeric_places:
                    numbers = [cell if type(cell) in (int, float) else None for cell in column]
                    columns[number_column(place)] = pa.array(numbers, pa.float64())
            yield pa.record_batch(columns)

    def _unmerged(self, rows: Iterator[tuple[int, list[Any]]], places: Collection[int]) -> Iterator[Any]:
        """With each merged cell of these columns in all of its rows."""
        last_lines = {(top + 1, left - self.cells.start[1]): bottom + 1 for (top, left), (bottom, _) in self.merges}
        merged = dict.fromkeys(places, ("", 0))  # each column's latest merged cell, and its last line
        for line, row in rows:
            for place in places:
                if (line, place) in last_lines:
                    merged[place] = row[place], last_lines[line, place]
                elif line <= merged[place][1]:
                    row[place] = merged[place][0]
            yield line, row


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return f"{cell:.0f}"
    return str(getattr(cell, "value", cell))  # an error, such as #DIV/0!, has its text there


def worksheets(path: Path, stem: str, title: str, wanted: Sequence[str], notes: list[str]) -> list[Worksheet]:
    import python_calamine as calamine

    try:
        parts = _parts(path, title)
        uncalculated = _uncalculated(path) if "xl/workbook.xml" in parts else frozenset()
        has_merges = "content.xml" not in parts  # calamine does not read those of .ods
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
            names = [_sheet_named(name, book.sheet_names, title) for name in wanted] or shown
            if not wanted:
                hidden = [name for name in book.sheet_names if name not in shown]
                notes += [f"Skipped the hidden sheet {name!r} of {title}." for name in hidden]
            found = []
            for name in names:
                cells = book.get_sheet_by_name(name, load_merged_cells=has_merges)
                found.append(
                    Worksheet(
                        title=f"sheet {name!r} of {title}",
                        name=name if len(names) > 1 else stem,
                        path=path,
                        cells=cells,
                        merges=cells.merged_cell_ranges if has_merges else [],
                        is_chosen=bool(wanted) or len(names) == 1,
                        uncalculated=uncalculated,
                    )
                )
            return found
    except calamine.PasswordError:
        raise ValueError(f"{title} is protected by a password; save a copy without one") from None
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise ValueError(f"cannot read {title} as a workbook: {error}") from None


def _parts(path: Path, title: str) -> Collection[str]:
    """The names of the files within it, once it is known not to be too large."""
    sizes = {}
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            sizes = {part.filename: part.file_size for part in archive.infolist()}
        if not any(name.startswith("xl/") or name == "content.xml" for name in sizes):
            raise ValueError(
                f"{title} is a ZIP archive, or a document other than a workbook. Unpack it or save it as CSV"
            )
    if path.stat().st_size > MOST_WORKBOOK_BYTES or sum(sizes.values()) > MOST_UNPACKED_BYTES:
        raise ValueError(
            f"{title} is past the limit for workbooks, of {MOST_WORKBOOK_BYTES / 1e6:g} MB, or "
            f"{MOST_UNPACKED_BYTES / 1e6:g} MB unpacked. Save it as CSV"
        )
    return sizes.keys()


def _uncalculated(path: Path) -> frozenset[int]:
    """A program that writes formulas leaves 0 or nothing for their values, and asks for them to be calculated."""
    with zipfile.ZipFile(path) as archive:
        if b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml"):
            return frozenset()
        texts = (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/sheet"))
        found = Counter(
            (cell[1], cell[2] in (None, b"", b"0"))
            for text in texts
            if b"</f>" in text
            for cell in _FORMULA.finditer(text)
        )
    letters = [
        column for (column, is_blank), count in found.items() if is_blank and count > 1 and not found[column, False]
    ]
    return frozenset(sum((letter - 64) * 26**i for i, letter in enumerate(column[::-1])) - 1 for column in letters)


def _sheet_named(name: str, names: list[str], title: str) -> str:
    matches = [name] if name in names else [own for own in names if folded(own) == folded(name)]
    if len(matches) != 1:
        raise ValueError(f"{title} has no sheet {name!r}; its sheets are {listing(names)}")
    return matches[0]
