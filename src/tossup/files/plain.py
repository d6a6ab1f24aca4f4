"""Large files that a program wrote go straight through DuckDB.

Their first rows say how each column is written. Any later value that is written otherwise stops the query, and the
files are then read carefully. So both ways give the same table.
"""

from __future__ import annotations

import codecs
import csv
from contextlib import closing, suppress
from functools import partial
from glob import escape
from typing import TYPE_CHECKING, Any

import duckdb

from tossup.files.careful import Survey, batches
from tossup.files.dates import DAY_NUMBER, ISO, MOST_DAYS, UNIX_TIMES, Dates
from tossup.files.labels import MISSING, MISSING_NAMES, TOTALS, is_total
from tossup.files.numbers import OUTCOMES, WORDS, Numbers
from tossup.files.request import Role
from tossup.files.sheets import Parquet, Text

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from tossup.files.careful import Reader
    from tossup.files.layout import Header
    from tossup.files.request import Request

LARGE = 1_000_000  # bytes
_SAMPLED = 3000  # rows
_STOP = "error('a value is not plain')"


def table_of(connection: Any, headers: Sequence[Header], request: Request) -> Any:
    """With the wanted columns, and then any origin. It is None unless the files are large and start plainly."""
    sizes = [header.sheet.path.stat().st_size for header in headers]
    is_small = sum(sizes) < LARGE and not all(isinstance(header.sheet, Parquet) for header in headers)
    may_repeat = request.origin is None and len(set(sizes)) < len(sizes)
    if is_small or request.totals == "drop" or request.date_format or request.decimal == "," or may_repeat:
        return None
    survey, tables = Survey(request), []
    for header in headers:
        with closing(batches(header, request, [], _SAMPLED)) as found:  # type: ignore[type-var]
            batch = next(found, None)
        if batch is None:
            return None
        survey.see(header, batch)
    for header in headers:
        table = _opened(connection, header, request)
        if table is None:
            return None
        kinds = [str(table.types[place]) for place in header.places]
        cells = [f"#{place + 1}" for place in header.places]
        if isinstance(header.sheet, Parquet):  # days follow the column's own zone, which only Arrow keeps
            zones = [getattr(header.sheet.types()[place], "tz", None) for place in header.places]
            cells = [
                f"timezone({duckdb.ConstantExpression(zone)}, {cell})" if zone else cell
                for zone, cell in zip(zones, cells, strict=True)
            ]
        columns = list(
            map(_column, survey.readers(header), request.columns.values(), cells, kinds, [request] * len(cells))
        )
        if None in columns:
            return None
        is_filled = " OR ".join(f"{cell} IS NOT NULL" for cell in cells)
        columns += [str(duckdb.ConstantExpression(header.sheet.name))] * (request.origin is not None)
        is_sound = f"({is_filled})"
        if isinstance(header.sheet, Text) and 0 not in header.places:  # where subtotals are named
            is_sound += f" AND NOT coalesce(#1 >= 'A' AND #1 IN {_among(TOTALS)}, false)"
        if isinstance(header.sheet, Text) and _has_quotes(header.sheet):  # a stray one would swallow lines
            lines = (f"coalesce(contains(#{place + 1}, chr(10)), false)" for place in range(len(header.names)))
            is_sound += f" AND NOT ({' OR '.join(lines)})"
        table = table.filter(f"CASE WHEN {is_sound} THEN true ELSE {_STOP} END")
        tables.append(table.select(", ".join(f'{column} AS "{i}"' for i, column in enumerate(columns))))
    whole, *others = tables
    for table in others:
        if table.types != whole.types:
            return None
        whole = whole.union(table)
    return whole


def _opened(connection: Any, header: Header, request: Request) -> Any:
    sheet = header.sheet
    if isinstance(sheet, Parquet):
        return sheet.table(connection)
    if not isinstance(sheet, Text) or codecs.lookup(sheet.encoding).name not in ("utf-8", "utf-8-sig", "ascii"):
        return None
    if _may_end_in_total(header, request):
        return None
    # Nothing is guessed: an apostrophe or a # must not swallow rows.
    return connection.read_csv(
        escape(str(sheet.path)), columns={f"c{i}": "VARCHAR" for i in range(len(header.names))}, auto_detect=False,
        header=False, skiprows=header.line, sep=header.delimiter, quotechar='"', escapechar='"',
        hive_partitioning=False, compression="none",
    )  # fmt: skip


def _may_end_in_total(header: Header, request: Request) -> bool:
    """By the last row's name, or by numbers that are as large as the sum of those just above."""
    with header.sheet.path.open("rb") as file:
        file.seek(max(header.sheet.path.stat().st_size - 10_000, 0))
        lines = file.read().decode(errors="replace").splitlines()[1:]
    *above, last = list(filter(None, csv.reader(lines, delimiter=header.delimiter))) or [[""]]
    if not last[0] or any(is_total(cell, is_last=True) for cell in last):
        return True
    places = [place for place, role in zip(header.places, request.columns.values(), strict=True) if role.is_numeric]
    pairs = [(_value(last, place), sum(_value(row, place) for row in above)) for place in places]
    given = [value >= 0.99 * total for value, total in pairs if value]
    return bool(given) and all(given)


def _value(row: list[str], place: int) -> float:
    with suppress(ValueError, IndexError):
        return float(row[place]) if row[place].lower() not in MISSING else 0
    return 0


def _has_quotes(sheet: Text) -> bool:
    with sheet.path.open("rb") as file:
        return any(b'"' in block for block in iter(partial(file.read, 1 << 16), b""))


def _among(words: Iterable[str]) -> str:
    return f"({', '.join(str(duckdb.ConstantExpression(word)) for word in sorted(words))})"


def _column(reader: Reader, role: Role, cell: str, kind: str, request: Request) -> str | None:
    """The SQL that reads it, or None if it is not plain."""
    if isinstance(reader, Numbers):
        return (
            _numbers(reader, cell, is_settled=request.decimal is not None) if kind == "VARCHAR" else f"{cell}::DOUBLE"
        )
    if isinstance(reader, Dates):
        return cell if kind.startswith(("DATE", "TIMESTAMP")) else _dates(reader, cell, is_text=kind == "VARCHAR")
    missing = (MISSING_NAMES | {"NA"} if role is Role.VARIANT else MISSING_NAMES) - set(request.variants)
    text = f"nfc_normalize(trim({cell}::VARCHAR))"
    usual = f"WHEN {cell} IN {_among(list(reader.places)[:4])} THEN {cell}" * (
        kind == "VARCHAR" and bool(reader.places)
    )
    return f"CASE {usual} WHEN {text} NOT IN {_among(missing)} THEN {text} END"


def _missing(cell: str) -> str:
    return f"CASE WHEN lower(trim({cell}::VARCHAR)) NOT IN {_among(MISSING)} THEN {_STOP} END"


def _numbers(reader: Numbers, cell: str, *, is_settled: bool) -> str | None:
    if not reader.is_plain or (reader.has_words and reader.has_numbers):
        return None
    if reader.has_words:
        words = OUTCOMES if reader.role is Role.OUTCOME else WORDS
        yes, no = (_among(word for word in words if words[word] == value) for value in (1, 0))
        cases = f"WHEN lower({cell}) IN {yes} THEN 1::DOUBLE WHEN lower({cell}) IN {no} THEN 0"
        return f"CASE {cases} ELSE {_missing(cell)} END"
    number = f"coalesce(try_cast({cell} AS DOUBLE), {_missing(cell)})"
    is_doubtful = f"contains({cell}, '.') AND {cell} LIKE '%.___'"
    return number if is_settled or reader.marks else f"CASE WHEN {is_doubtful} THEN {_STOP} ELSE {number} END"


def _dates(reader: Dates, cell: str, *, is_text: bool) -> str | None:
    form, number = next(iter(reader.kinds), None) if len(reader.kinds) == 1 else None, f"try_cast({cell} AS DOUBLE)"
    if form == ISO:
        fits, time = f"instr({cell}, '-') = 5", cell
        if not reader.has_iso_times:  # dates are grouped far sooner than text
            fits, time = f"{fits} AND strlen({cell}) = 10", f"{cell}::DATE"
    elif form == DAY_NUMBER:
        fits, time = f"{number} BETWEEN 0 AND {MOST_DAYS - 1}", f"trim({cell})" if is_text else cell
    elif form in UNIX_TIMES:
        seconds = f"{number} / {UNIX_TIMES[form]}"
        fits, time = f"{seconds} BETWEEN 1e8 AND 1e11", f"make_timestamp(({seconds} * 1e6)::BIGINT)"
    else:
        return None
    return f"CASE WHEN {fits} THEN {time} ELSE {_missing(cell)} END"
