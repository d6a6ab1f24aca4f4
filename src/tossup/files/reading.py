"""From the names of files to a lazy table of the wanted columns."""

from __future__ import annotations

from contextlib import suppress
from glob import escape
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb
import numpy as np

from tossup._checks import listing
from tossup.files import careful, plain
from tossup.files.labels import is_total, spelt_twice
from tossup.files.layout import NoTableError, find_header
from tossup.files.request import Request, Role
from tossup.files.sources import opened
from tossup.files.workbooks import Worksheet

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from tossup._checks import Floats
    from tossup.files.layout import Header
    from tossup.files.sheets import Sheet

Found = TypeVar("Found")


def read(
    names: Sequence[str],
    request: Request,
    use: Callable[[Any], Found],
    labels: Callable[[Found], Iterable[Any]] = lambda _: (),
) -> tuple[Found, list[str]]:
    """What `use` makes of the table, and sentences on whatever was skipped or assumed.

    `labels` gives the variants and segments in that result. A large file's are checked there, which needs no further
    pass.
    """
    notes: list[str] = []
    with (
        opened(names, request, notes) as (sheets, folder),
        duckdb.connect(config={"temp_directory": str(folder / "spill")}) as connection,
    ):
        headers = _headers(sheets, request, notes)
        columns = [*request.columns, *filter(None, [request.origin])]

        def used(table: Any) -> Found:
            return use(table.select(*(duckdb.ColumnExpression(str(i)).alias(name) for i, name in enumerate(columns))))

        with suppress(duckdb.Error):  # the careful way finds the cause, and its line
            if (table := plain.table_of(connection, headers, request)) is not None:
                found = used(table)
                seen = {str(name) for name in labels(found)} - set(request.variants)
                has_totals = request.totals != "keep" and any(map(is_total, seen))
                if not has_totals and not spelt_twice(seen | set(request.variants), request.variants):
                    return found, notes
        try:
            clean = careful.write_clean(headers, request, folder, notes)
            return used(connection.read_parquet(escape(str(clean)), hive_partitioning=False)), notes
        except (duckdb.Error, OSError) as error:
            raise ValueError(f"cannot read {listing(names)}: {error}") from None


def _headers(sheets: Sequence[Sheet], request: Request, notes: list[str]) -> list[Header]:
    """Of a workbook's several sheets, those without the table are passed over."""
    headers, faults = [], []
    for sheet in sheets:
        try:
            headers.append(find_header(sheet, request))
        except NoTableError as error:
            if not isinstance(sheet, Worksheet) or sheet.is_chosen:
                raise
            faults.append((sheet, error))
            notes.append(f"Skipped {sheet.title}, which lacks some of the columns.")
    for sheet, fault in faults:
        if not any(header.sheet.path == sheet.path for header in headers):
            raise ValueError(f"no sheet has all of the columns: {fault}")
    names = [header.sheet.name for header in headers]
    if request.origin is not None and len(names) == 1:
        raise ValueError(
            "pass --variant with the column that names each row's arm, or give a file or sheet for each arm"
        )
    if request.origin is not None and len(set(names)) < len(names):
        raise ValueError(
            f"without --variant, the names of files or sheets are the variants, but they repeat: {listing(names)}"
        )
    if len(headers) > 1 and any(isinstance(header.sheet, Worksheet) for header in headers):
        notes.append(f"Read {', '.join(header.sheet.title for header in headers)}; --sheet would choose among them.")
    notes += [note for header in headers for note in header.notes]
    return headers


def read_column(name: str, column: str, **options: Any) -> tuple[Floats, list[str]]:
    """One column of numbers, with NaN where they are missing; and the notes. The options are those of a `Request`."""
    request = Request({column: Role.NUMBER}, **options)
    (values,), notes = read([name], request, lambda table: table.fetchnumpy().values())
    return np.ma.filled(values, np.nan), notes
