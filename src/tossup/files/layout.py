"""Where a sheet's table is, and which of its rows are data."""

from __future__ import annotations

import itertools
from collections import Counter
from contextlib import closing
from functools import lru_cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from tossup._checks import listing
from tossup.files.labels import TOTALS, folded, is_total
from tossup.files.request import Role
from tossup.files.sheets import DELIMITERS, Text

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from tossup.files.request import Request
    from tossup.files.sheets import Cell, Row, Sheet

_SEARCHED = 200  # rows, for the header
_MOST_TITLES = 30
_NO_DELIMITER = "\x1f"


class NoTableError(ValueError):
    """No row has all of the columns' names."""


class Header(NamedTuple):
    sheet: Sheet
    delimiter: str
    line: int
    names: list[str]  # folded, and as wide as the row
    places: list[int]  # of the wanted columns
    notes: list[str]

    @property
    def width(self) -> int:
        """Up to its last name."""
        return max(place for place, name in enumerate(self.names, 1) if name)


def _filled(row: Iterable[Cell]) -> list[Cell]:
    return [cell for cell in row if not isinstance(cell, str) or cell.strip()]


def _text(cell: Cell) -> str:
    return cell.strip().strip("\ufeff") if isinstance(cell, str) else f"{cell:.15g}"


def _quoted(row: Sequence[Cell]) -> str:
    text = " ".join(map(_text, _filled(row)))
    return repr(text if len(text) <= 60 else text[:57] + "...")


def find_header(sheet: Sheet, request: Request) -> Header:
    """The first row with all of the names; and of the delimiters that give one, that which gives it most cells."""
    wanted, best = {folded(name) for name in request.columns}, None
    for delimiter in DELIMITERS if isinstance(sheet, Text) else ",":
        with closing(sheet.rows(delimiter, strict=False)) as rows:  # type: ignore[type-var]
            first = list(itertools.islice((row for row in rows if row[0] > request.skip or not row[0]), _SEARCHED))
        for index, (_, row) in enumerate(first):
            matches = len(wanted.intersection(folded(_text(cell)) for cell in row))
            merit = matches, -index * (matches == len(wanted)), len(_filled(row))
            if best is None or merit > best[0]:
                best = merit, delimiter, first[: index + 1]
    if best is None or not best[0][2]:
        raise NoTableError(f"{sheet.title} has no rows")
    _, delimiter, (*above, (line, row)) = best
    names = [_text(cell) for cell in row]
    places = [_place_of(name, names, sheet.place(line) if line else sheet.title) for name in request.columns]
    sheet.check_columns(dict(zip(places, request.columns, strict=True)))
    notes = _titles(sheet, above, len(_filled(row)), line)
    notes += [f"Skipped the first {request.skip:,} lines of {sheet.title}, as asked."] * bool(request.skip and line)
    if unnamed := names.count(""):
        notes.append(f"Skipped {unnamed:,} column{'s' * (unnamed > 1)} with no name in {sheet.title}.")
    return Header(sheet, delimiter if len(row) > 1 else _NO_DELIMITER, line, list(map(folded, names)), places, notes)


def _place_of(name: str, names: list[str], where: str) -> int:
    places = [place for place, own in enumerate(names) if own == name]
    places = places or [place for place, own in enumerate(names) if folded(own) == folded(name)]
    if not places:
        raise NoTableError(
            f"there is no column {name!r}; the columns are {listing(filter(None, names))}, on {where}"
            + ". If letters are garbled, pass --encoding" * (not "".join(names).isascii())
        )
    if len(places) > 1:
        numbers = " and ".join(str(place + 1) for place in places[:2])
        raise ValueError(f"{where} has two columns named {name!r}, numbers {numbers}; rename or remove one")
    return places[0]


def _titles(sheet: Sheet, above: list[Row], width: int, line: int) -> list[str]:
    titles = [row for _, row in above if _filled(row)]
    if len(titles) > _MOST_TITLES or sum(len(_filled(row)) >= max(width, 3) for row in titles) > 2:
        raise ValueError(
            f"the header is on {sheet.place(line)}, but the {len(titles):,} rows above it look like data, such as "
            f"{_quoted(titles[-1])}. If they are not, pass --skip {line - 1}"
        )
    if not above:
        return []
    count = f"{len(above):,} line{'s' * (len(above) > 1)}"
    return [f"Skipped {count} above the header of {sheet.title}" + (f": {_quoted(titles[0])}." if titles else ".")]


def data_rows(header: Header, request: Request, notes: list[str]) -> Iterator[tuple[Any, ...]]:
    """Each row's wanted cells, and then its line."""
    pick, width, size = itemgetter(*header.places, -1), header.width, len(header.names)
    roles = dict(zip(header.places, request.columns.values(), strict=True))
    variant = next((place for place, role in roles.items() if role is Role.VARIANT), None)
    rows = header.sheet.unmerged(header.sheet.rows(header.delimiter), [p for p, r in roles.items() if not r.is_numeric])
    lone: list[Row] = []  # rows of one cell, which are a footer if no more data follow
    variants: set[Cell] = set()
    for line, row in _less_totals(header, request, _below(header, rows, notes), notes):
        is_lone = width > 1 and not (len(row) > 1 and row[0] and row[-1]) and len(_filled(row)) == 1
        if is_lone and (variant is None or len(row) < width or row[variant] not in variants):
            lone.append((line, row))
            continue
        while lone:
            _check_width(header, *lone[0])
            yield pick([*lone[0][1], lone.pop(0)[0]])
        if len(row) != size:
            _check_width(header, line, row)
        if variant is not None and len(variants) < 10_000:
            variants.add(row[variant])
        yield pick([*row, line])
    if len(lone) > _MOST_TITLES:
        place, example = header.sheet.place(lone[0][0]), _quoted(lone[0][1])
        raise ValueError(f"from {place} on, rows have one field in place of {width}: {example}")
    notes += [f"Skipped {header.sheet.place(line)}, below the table: {_quoted(row)}." for line, row in lone]


def _less_totals(header: Header, request: Request, rows: Iterator[Row], notes: list[str]) -> Iterator[Row]:
    """One total under all of the data is a footer. Others may be data that happen to be called so."""
    if request.totals == "keep":
        yield from rows
        return
    roles = dict(zip(header.places, request.columns.values(), strict=True))
    # A total of separate experiments is one more; and variants that were not chosen are left out later.
    free = {
        place for place, role in roles.items() if role is Role.LABEL or (role is Role.VARIANT and request.is_choosy)
    }
    keys = [place for place, role in roles.items() if role in (Role.VARIANT, Role.SEGMENT) and place not in free]
    first, count, held, names = None, 0, None, set[object]()
    for line, row in rows:
        labels = [row[place] for place in keys if place < len(row)]
        if not TOTALS.isdisjoint(row):
            labels += [cell for place, cell in enumerate(row) if cell in TOTALS and place not in free]
        if first and request.totals is None and (header.width == 1 or len(_filled(row)) > 1):
            raise ValueError(
                f"{header.sheet.place(first[0])} looks like a total of other rows: {_quoted(first[1])}. Pass --totals "
                "drop to leave such rows out, or --totals keep if they are data"
            )
        if any(is_total(cell) and cell not in request.variants for cell in labels):
            first, count = first or (line, row), count + 1
            continue
        if held:
            yield held
            names.update([held[1][0], *held[1][keys[0] : keys[0] + 1]] if keys and len(names) < 10_000 else ())
        held = line, row
    label = next(iter(_filled(held[1])), "") if held else ""
    if held and not first and is_total(label, is_last=True) and label not in {*names, *request.variants}:
        first, count = held, 1
    elif held:
        yield held
    if first:
        more = f", and {count - 1:,} more such rows" * (count > 1)
        notes.append(f"Skipped the total on {header.sheet.place(first[0])}: {_quoted(first[1])}{more}.")


def _below(header: Header, rows: Iterator[Row], notes: list[str]) -> Iterator[Row]:
    """Less those that are blank or repeat the header. With one column, a blank row is an empty cell."""
    sheet, previous, is_text = header.sheet, header.line, isinstance(header.sheet, Text)
    first, skipped = header.places[0], Counter[str]()
    is_name = lru_cache(10_000)(lambda cell: folded(cell) == header.names[first])
    for line, row in rows:
        if line <= header.line:
            continue
        if is_text and line > previous + 1:
            _check_quotes(header, row, previous + 1, line)
        previous = line
        if not (row and str(row[0]).strip()) and not _filled(row):
            skipped["blank row"] += 1
        elif line == header.line + 1 and not "".join(map(str, row)).strip("-=+:| ") and "--" in str(row):
            skipped["rule"] += 1
        elif len(row) > first and is_name(row[first]) and _is_header(header, line, row):
            skipped["repeated header"] += 1
        else:
            if len(header.names) == 1:
                yield from ((blank, [""]) for blank in range(line - skipped.pop("blank row", 0), line))
            yield line, row
    notes += [f"Skipped {count:,} {kind}{'s' * (count > 1)} in {sheet.title}." for kind, count in skipped.items()]


def _is_header(header: Header, line: int, row: Sequence[Cell]) -> bool:
    names = [folded(_text(cell)) for cell in row]
    if not all(header.names[place] in names for place in header.places):
        return False
    if names != header.names:
        raise ValueError(f"{header.sheet.place(line)} starts another table, with other columns. Give each its own file")
    return True


def _check_width(header: Header, line: int, row: Sequence[Cell]) -> None:
    if len(row) < header.width or _filled(row[len(header.names) :]):
        advice = (
            "a second table needs its own file"
            if len(row) < header.width
            else f"a value with {header.delimiter!r} in it needs quotes, and every column a name"
        )
        raise ValueError(
            f"{header.sheet.place(line)} has {len(row):,} field{'s' * (len(row) > 1)}, but the header has "
            f"{header.width:,}: {_quoted(row)}. Every row needs the same number of fields, and {advice}"
        )


def _check_quotes(header: Header, row: Sequence[Cell], start: int, end: int) -> None:
    """A value may run over several lines. If those look like rows, a stray quote has swallowed them."""
    for cell in row:
        first, *inner = str(cell).splitlines() or [""]
        counts = [line.count(header.delimiter) for line in inner[:-1]]
        ends = first.count(header.delimiter) + inner[-1].count(header.delimiter) if inner else 0
        if header.width > 2 and ends == len(header.names) - 1 and set(counts) <= {ends}:
            raise ValueError(f"a stray quote on {header.sheet.place(start)} would swallow the rows up to line {end:,}")
