"""From the names of files to a lazy table of the wanted columns, with every row accounted for."""

from __future__ import annotations

import itertools
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np

from tossup._checks import listing
from tossup.files.columns import Columns
from tossup.files.header import NoTableError, find_header
from tossup.files.parts import Part, explained
from tossup.files.request import Request, Role
from tossup.files.sheets import LINE
from tossup.files.sources import sheets_of
from tossup.files.totals import sums_up
from tossup.files.workbooks import Worksheet

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from tossup._checks import Floats
    from tossup.files.sheets import Header, Sheet

_LISTED = 5  # A note lists the places of this many rows.


@dataclass(frozen=True)
class Table:
    """What was read. It lasts as long as the `read` that gave it."""

    relation: duckdb.DuckDBPyRelation  # It has the wanted columns, and any source column.
    notes: list[str]  # These say what was skipped or assumed.
    zone: str | None  # If its times had zones, they are now on this zone's wall clock.
    _parts: Sequence[Part]
    _connection: duckdb.DuckDBPyConnection

    def places(self, columns: Sequence[str], is_wanted: Callable[..., Any]) -> list[str]:
        """Where the first few rows of some kind are. `is_wanted` makes a narwhals condition of those columns."""
        import narwhals.stable.v2 as nw

        found = []
        for part in self._parts:
            condition = is_wanted(*(nw.col(part.aliases[name]) for name in columns))
            rows = nw.from_native(part.relation).filter(condition).to_native()
            found += [part.sheet.place(line) for (line,) in rows.select(LINE).order(LINE).limit(_LISTED).fetchall()]
        return found[:_LISTED]


@contextmanager
def read(names: Sequence[str], request: Request, beside: Table | None = None) -> Iterator[Table]:
    """The rows of all of these files. They are kept in a temporary folder, and never all in memory.

    A table that is read `beside` another can be joined to it, and has its times on the same clock.
    """
    with tempfile.TemporaryDirectory(prefix="tossup-") as folder, ExitStack() as stack:
        if beside is None:
            connection = stack.enter_context(duckdb.connect(config={"temp_directory": str(Path(folder, "spill"))}))
        else:
            connection = beside._connection
        try:
            yield _read(names, request, Path(folder), connection, None if beside is None else beside.zone)
        except (duckdb.Error, OSError) as error:
            raise ValueError(f"cannot read {listing(names)}: {error}") from None


def read_column(name: str, column: str, **options: Any) -> tuple[Floats, list[str]]:
    """One column of numbers, with NaN where they are missing; and the notes. The options are those of a `Request`."""
    with read([name], Request({column: Role.NUMBER}, **options)) as table:
        (values,) = table.relation.fetchnumpy().values()
    return np.ma.filled(values, np.nan), table.notes


def _read(
    names: Sequence[str], request: Request, folder: Path, connection: duckdb.DuckDBPyConnection, zone: str | None
) -> Table:
    notes: list[str] = []
    sheets = [sheet for i, name in enumerate(names) for sheet in sheets_of(name, request, folder / f"file{i}", notes)]
    headers, columns = _headers(sheets, request, notes), Columns(request, zone)

    def converted() -> list[Part]:
        return [
            Part(sheet, header, request, columns, folder / f"sheet{i}") for i, (sheet, header) in enumerate(headers)
        ]

    parts = converted()
    if not columns.settle(notes):  # Some guess was wrong, so convert again with what is now known.
        parts = converted()
    may_repeat = len(parts) > 1 and request.source_column is None
    fingerprints = [part.open(connection, notes, may_repeat=may_repeat) for part in parts]
    if may_repeat:
        for (first, ours), (second, theirs) in itertools.combinations(zip(parts, fingerprints, strict=True), 2):
            both = f"{first.sheet.title} and {second.sheet.title}"
            if ours.digest == theirs.digest:
                raise ValueError(f"{both} have the same rows, which would count twice")
            if sums_up(ours.totals, theirs.totals):
                raise ValueError(
                    f"{both} have the same totals, so one seems to sum up the other. Give only one, as by --sheet"
                )
    relation = reduce(duckdb.DuckDBPyRelation.union, [part.named() for part in parts])
    zones = (times.zone for times in columns.times.values() if times.has_zones)
    return Table(relation, notes, zone=next(zones, None), _parts=parts, _connection=connection)


def _headers(sheets: Sequence[Sheet], request: Request, notes: list[str]) -> list[tuple[Sheet, Header]]:
    """Find each sheet's header. Of a workbook's several sheets, those without the table are skipped."""
    if request.sheets and not any(isinstance(sheet, Worksheet) for sheet in sheets):
        raise ValueError("--sheet is for workbooks, and none of the files is one")
    found, faults = [], []
    for sheet in sheets:
        try:
            with explained(sheet):
                found.append((sheet, find_header(sheet, request, notes)))
        except NoTableError as error:
            if not isinstance(sheet, Worksheet) or sheet.is_chosen:
                raise
            faults.append((sheet, error))
            notes.append(f"Skipped {sheet.title}, which lacks some of the columns.")
    sheets = [sheet for sheet, _ in found]
    for sheet, fault in faults:
        if not any(other.path == sheet.path for other in sheets):
            raise ValueError(f"no sheet has all of the columns: {fault}")
    names = [sheet.name for sheet in sheets]
    if request.source_column is not None and len(names) == 1:
        raise ValueError("pass --variant with the column that names each row's arm, or give a file or sheet for each")
    if request.source_column is not None and len(set(names)) < len(names):
        raise ValueError(
            f"without --variant, the names of files or sheets are the variants, but they repeat: {listing(names)}"
        )
    if len(sheets) > 1 and any(isinstance(sheet, Worksheet) for sheet in sheets):
        notes.append(f"Read {', '.join(sheet.title for sheet in sheets)}; --sheet would choose among them.")
    return found
