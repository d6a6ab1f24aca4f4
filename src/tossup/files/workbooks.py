"""A workbook's sheets."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tossup._checks import listing
from tossup.files.labels import folded
from tossup.files.sheets import Sheet, as_cell, unsupported

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Mapping, Sequence
    from pathlib import Path

    from tossup.files.sheets import Cell, Row

MOST_WORKBOOK_BYTES, MOST_UNPACKED_BYTES = 50_000_000, 400_000_000

_FORMULA = re.compile(rb'<c r="([A-Z]+)\d+"[^>]*><f[^>]*>[^<]*</f>(?:<v>([^<]*)</v>)?')


@dataclass(frozen=True)
class Worksheet(Sheet):
    cells: Any
    is_chosen: bool  # by name, or as the only one; so it must have a table
    uncalculated: frozenset[int]  # the columns of the workbook's formulas, if nothing has worked them out

    def rows(self, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
        for line, row in enumerate(self.cells.iter_rows(preserve_errors=True), 1):
            yield line, list(map(as_cell, row))

    def unmerged(self, rows: Iterator[Row], columns: Collection[int]) -> Iterator[Row]:
        left = self.cells.start[1]
        filling: dict[int, tuple[Cell, int]] = {}
        ends = {
            (top + 1, column - left): bottom + 1 for (top, column), (bottom, _) in self.cells.merged_cell_ranges or ()
        }
        for line, row in rows:
            filling |= {column: (row[column], ends[line, column]) for column in columns if (line, column) in ends}
            filling = {column: (cell, end) for column, (cell, end) in filling.items() if line <= end}
            yield line, [filling.get(column, (cell,))[0] for column, cell in enumerate(row)] if filling else row

    def check_columns(self, names: Mapping[int, str]) -> None:
        for place, name in names.items():
            if place + self.cells.start[1] in self.uncalculated:
                raise ValueError(
                    f"column {name!r} of {self.title} has formulas that were never calculated. Open the workbook in a "
                    "spreadsheet, and save it"
                )


def worksheets(path: Path, stem: str, title: str, wanted: Sequence[str], notes: list[str]) -> list[Worksheet]:
    import python_calamine as calamine

    parts = []
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            parts = archive.infolist()
        if not any(part.filename.startswith("xl/") or part.filename == "content.xml" for part in parts):
            raise unsupported(title, "a ZIP archive, or a document other than a workbook")
    if path.stat().st_size > MOST_WORKBOOK_BYTES or sum(part.file_size for part in parts) > MOST_UNPACKED_BYTES:
        raise ValueError(
            f"{title} is past the limit for workbooks, of {MOST_WORKBOOK_BYTES / 1e6:g} MB, or "
            f"{MOST_UNPACKED_BYTES / 1e6:g} MB unpacked. Save it as CSV"
        )
    is_xlsx = any(part.filename == "xl/workbook.xml" for part in parts)
    has_merges = is_xlsx or not parts  # calamine has them for that and for .xls
    try:
        uncalculated = _uncalculated(path) if is_xlsx else frozenset()
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
            names = [_sheet_named(name, book.sheet_names, title) for name in wanted] or shown
            notes += [
                f"Skipped the hidden sheet {name!r} of {title}."
                for name in book.sheet_names
                if name not in shown and not wanted
            ]
            return [
                Worksheet(
                    f"sheet {name!r} of {title}", name if len(names) > 1 else stem, path,
                    book.get_sheet_by_name(name, load_merged_cells=has_merges), bool(wanted) or len(names) == 1,
                    uncalculated,
                )
                for name in names
            ]  # fmt: skip
    except calamine.PasswordError:
        raise ValueError(f"{title} is protected by a password; save a copy without one") from None
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cannot read {title} as a workbook: {error}") from None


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
