"""Read a workbook's sheets, with calamine."""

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

# A workbook is held in memory whole, unlike the other formats, so its size is limited.
MOST_WORKBOOK_BYTES, MOST_UNPACKED_BYTES = 50_000_000, 400_000_000

# This matches a cell with a formula in an .xlsx. The groups are its column's letters and its saved value.
_FORMULA = re.compile(rb'<c r="([A-Z]+)\d+"[^>]*><f[^>]*>[^<]*</f>(?:<v>([^<]*)</v>)?')


@dataclass(frozen=True)
class Worksheet(Sheet):
    cells: Any
    merges: list[Any]  # Each merged range is its first and last cell, as a row and a column from 0.
    is_chosen: bool  # It was named, or is the only sheet, so it must have the table.
    uncalculated: frozenset[int]  # These columns of the workbook have formulas that nothing has calculated.

    def _rows(self, skip: int) -> Iterator[tuple[int, list[Any]]]:
        return itertools.islice(enumerate(self.cells.iter_rows(preserve_errors=True), 1), skip, None)

    def head(self, delimiter: str, skip: int, wanted: Collection[str]) -> list[Row]:
        return [Row(line, list(map(_text, row))) for line, row in itertools.islice(self._rows(skip), SEARCHED_ROWS)]

    def batches(self, header: Header) -> Iterator[Any]:
        for name, (position, *_) in header.positions.items():
            if position + self.cells.start[1] in self.uncalculated:
                raise ValueError(
                    f"column {name!r} of {self.title} has formulas that were never calculated. Open the workbook in a "
                    "spreadsheet, and save it"
                )
        rows = self._unmerged(self._rows(header.line), set(header.wanted_positions) - set(header.numeric_positions))
        while part := list(itertools.islice(rows, sheets.BATCH_ROWS)):
            lines, cells = zip(*part, strict=True)
            columns = {LINE: pa.array(lines)}
            for position, column in enumerate(zip(*cells, strict=True)):
                columns[str(position)] = pa.array(map(_text, column), pa.string())
                if position in header.numeric_positions:
                    numbers = [cell if type(cell) in (int, float) else None for cell in column]
                    columns[number_column(position)] = pa.array(numbers, pa.float64())
            yield pa.record_batch(columns)

    def _unmerged(self, rows: Iterator[tuple[int, list[Any]]], positions: Collection[int]) -> Iterator[Any]:
        """Yield the rows, with each merged cell of these columns repeated in all of its rows."""
        last_lines = {(top + 1, left - self.cells.start[1]): bottom + 1 for (top, left), (bottom, _) in self.merges}
        merged = dict.fromkeys(positions, ("", 0))  # This is each column's latest merged cell, and its last line.
        for line, row in rows:
            for position in positions:
                if (line, position) in last_lines:
                    merged[position] = row[position], last_lines[line, position]
                elif line <= merged[position][1]:
                    row[position] = merged[position][0]
            yield line, row


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return f"{cell:.0f}"
    return str(getattr(cell, "value", cell))  # An error, such as #DIV/0!, has its text in `value`.


def worksheets(path: Path, stem: str, title: str, wanted: Sequence[str], notes: list[str]) -> list[Worksheet]:
    """Open the `wanted` sheets, or by default all that are visible. `stem` names the variant of a single sheet."""
    import python_calamine as calamine

    try:
        members = _archive_members(path, title)
        uncalculated = _uncalculated(path) if "xl/workbook.xml" in members else frozenset()
        has_merges = "content.xml" not in members  # calamine does not read the merged cells of an .ods.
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


def _archive_members(path: Path, title: str) -> Collection[str]:
    """The names of the files within a workbook. One that is too large is refused."""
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
    """Find the columns of an .xlsx whose formulas were never calculated.

    A program that writes formulas leaves 0 or nothing for their values, and asks for them to be calculated on loading.
    """
    with zipfile.ZipFile(path) as archive:
        if b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml"):
            return frozenset()
        blank: Counter[bytes] = Counter()
        calculated = set()
        for name in archive.namelist():
            text = archive.read(name) if name.startswith("xl/worksheets/sheet") else b""
            if b"</f>" not in text:
                continue
            for cell in _FORMULA.finditer(text):
                letters, value = cell.groups()
                if value in (None, b"", b"0"):
                    blank[letters] += 1
                else:
                    calculated.add(letters)
    # A single blank formula may be a total under a column of plain values.
    return frozenset(
        _column_index(letters) for letters, count in blank.items() if count > 1 and letters not in calculated
    )


def _column_index(letters: bytes) -> int:
    """Turn a column's letters into its index, so that A is 0 and AA is 26."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1


def _sheet_named(name: str, names: list[str], title: str) -> str:
    matches = [name] if name in names else [own for own in names if folded(own) == folded(name)]
    if len(matches) != 1:
        raise ValueError(f"{title} has no sheet {name!r}; its sheets are {listing(names)}")
    return matches[0]
