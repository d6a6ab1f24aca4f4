"""Where a sheet's table starts."""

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

MOST_TITLES = 30  # above a table, or notes below it. Any more are likely to be data


class NoTableError(ValueError):
    """No row has all of the columns' names."""


def _filled(cells: Iterable[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def quoted(cells: Iterable[str]) -> str:
    """A row, for a message."""
    text = " ".join(_filled(cells))
    return repr(text if len(text) <= 60 else text[:57] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def find_header(sheet: Sheet, request: Request, notes: list[str]) -> Header:
    """The first row with all of the names; and of the delimiters that give one, that which gives it most cells."""
    wanted, best, most_merit = {folded(name) for name in request.columns}, None, (0, 0, 0)
    for delimiter in sheet.delimiters:
        rows = sheet.head(delimiter, request.skip, wanted)
        for index, row in enumerate(rows):
            matches = len(wanted.intersection(map(folded, row.cells)))
            merit = matches, -index if matches == len(wanted) else 0, len(_filled(row.cells))
            if merit > most_merit:
                best, most_merit = (delimiter, rows, index), merit
            if matches == len(wanted):
                break
    if best is None:
        raise NoTableError(f"{sheet.title} has no rows")
    delimiter, rows, index = best
    line, names = rows[index].line, [cell.strip().strip("\ufeff") for cell in rows[index].cells]
    places = {name: _places(name, names, sheet.place(line) if line else sheet.title) for name in request.columns}

    if request.skip and line:
        notes.append(f"Skipped the first {counted(request.skip, 'line')} of {sheet.title}, as asked.")
    if index:
        notes.append(_titles(sheet, rows[:index], rows[index]))
    if "" in names:
        notes.append(f"Skipped {counted(names.count(''), 'column')} with no name in {sheet.title}.")
    below = "".join(rows[index + 1].cells) if index + 1 < len(rows) else ""
    if "---" in below and not below.strip("-=+:| "):
        line += 1
        notes.append(f"Skipped the rule on {sheet.place(line)}.")
    numeric = [places[name][0] for name, role in request.columns.items() if role.is_numeric]
    return Header(NO_DELIMITER if delimiter and len(names) == 1 else delimiter, line, names, places, numeric)


def _places(name: str, names: list[str], where: str) -> list[int]:
    places = [place for place, own in enumerate(names) if own == name]
    places = places or [place for place, own in enumerate(names) if folded(own) == folded(name)]
    if not places:
        advice = "" if "".join(names).isascii() else ". If letters are garbled, pass --encoding"
        columns = listing(filter(None, names))
        raise NoTableError(f"there is no column {name!r}; the columns are {columns}, on {where}{advice}")
    return places


def _titles(sheet: Sheet, above: list[Row], header: Row) -> str:
    titles, width = [row.cells for row in above if _filled(row.cells)], len(_filled(header.cells))
    if len(titles) > MOST_TITLES or sum(len(_filled(cells)) >= max(width, 3) for cells in titles) > 2:
        raise ValueError(
            f"the header is on {sheet.place(header.line)}, but the {len(titles):,} rows above it look like data, such "
            f"as {quoted(titles[-1])}. If they are not, pass --skip {above[-1].line}"
        )
    example = f": {quoted(titles[0])}" if titles else ""
    return f"Skipped {counted(len(above), 'line')} above the header of {sheet.title}{example}."
