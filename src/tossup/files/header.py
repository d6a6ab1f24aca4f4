"""Find a sheet's header, below any titles."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tossup._checks import listing
from tossup.files.cells import folded
from tossup.files.delimited import NO_DELIMITER
from tossup.files.sheets import Header

if TYPE_CHECKING:
    from collections.abc import Iterable

    from tossup.files.request import Request
    from tossup.files.sheets import Row, Sheet

MOST_TITLES = 30  # More titles above a table than this, or more notes below it, are likely to be data.
_LONGEST_QUOTE = 60  # A message quotes this many characters of a row.


class NoTableError(ValueError):
    """No row has all of the columns' names."""


def _filled(cells: Iterable[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def quoted(cells: Iterable[str]) -> str:
    """A row, for a message."""
    text = " ".join(_filled(cells))
    return repr(text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def find_header(sheet: Sheet, request: Request, notes: list[str]) -> Header:
    """Find the first row with all of the wanted names.

    If several delimiters give one, the delimiter that gives it the most cells is chosen. If no row has them all, the
    error is about the row that has the most.
    """
    wanted = {folded(name) for name in request.columns}
    best, best_score = None, (0, 0, 0)
    for delimiter in sheet.delimiters:
        rows = sheet.head(delimiter, request.skip, wanted)
        for index, row in enumerate(rows):
            matches = len(wanted.intersection(map(folded, row.cells)))
            earliness = -index if matches == len(wanted) else 0
            score = matches, earliness, len(_filled(row.cells))
            if score > best_score:
                best, best_score = (delimiter, rows, index), score
            if matches == len(wanted):
                break
    if best is None:
        raise NoTableError(f"{sheet.title} has no rows")
    delimiter, rows, index = best
    line, names = rows[index].line, [cell.strip().strip("\ufeff") for cell in rows[index].cells]
    positions = {
        name: _positions_of(name, names, sheet.place(line) if line else sheet.title) for name in request.columns
    }

    if request.skip and line:
        notes.append(f"Skipped the first {counted(request.skip, 'line')} of {sheet.title}, as asked.")
    if index:
        notes.append(_note_on_titles(sheet, rows[:index], rows[index]))
    if "" in names:
        notes.append(f"Skipped {counted(names.count(''), 'column')} with no name in {sheet.title}.")
    below = "".join(rows[index + 1].cells) if index + 1 < len(rows) else ""
    if "---" in below and not below.strip("-=+:| "):  # Markdown and SQL shells draw a rule under the header.
        line += 1
        notes.append(f"Skipped the rule on {sheet.place(line)}.")
    numeric = [positions[name][0] for name, role in request.columns.items() if role.is_numeric]
    if delimiter and len(names) == 1:
        delimiter = NO_DELIMITER
    return Header(delimiter=delimiter, line=line, names=names, positions=positions, numeric_positions=numeric)


def _positions_of(name: str, names: list[str], where: str) -> list[int]:
    """The positions of the columns with this name; or failing that, with this name in another case or spacing."""
    positions = [position for position, own in enumerate(names) if own == name]
    positions = positions or [position for position, own in enumerate(names) if folded(own) == folded(name)]
    if not positions:
        advice = "" if "".join(names).isascii() else ". If letters are garbled, pass --encoding"
        columns = listing(filter(None, names))
        raise NoTableError(f"there is no column {name!r}; the columns are {columns}, on {where}{advice}")
    return positions


def _note_on_titles(sheet: Sheet, above: list[Row], header: Row) -> str:
    """Say that the rows above the header were skipped, or refuse if they look like data."""
    titles, width = [row.cells for row in above if _filled(row.cells)], len(_filled(header.cells))
    # A title is seldom as wide as the table, unless it is a label and a value. Three such rows are taken for data.
    wide_rows = sum(len(_filled(cells)) >= max(width, 3) for cells in titles)
    if len(titles) > MOST_TITLES or wide_rows >= 3:
        raise ValueError(
            f"the header is on {sheet.place(header.line)}, but the {len(titles):,} rows above it look like data, such "
            f"as {quoted(titles[-1])}. If they are not, pass --skip {above[-1].line}"
        )
    example = f": {quoted(titles[0])}" if titles else ""
    return f"Skipped {counted(len(above), 'line')} above the header of {sheet.title}{example}."
