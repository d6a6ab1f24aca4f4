"""One sheet's part of the table. Its values are written to a temporary file, which DuckDB then reads."""

from __future__ import annotations

import csv
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from tossup.files.request import Role
from tossup.files.rows import Rows
from tossup.files.sheets import LINE
from tossup.files.sources import wrong_encoding
from tossup.files.times import DAY, SECOND
from tossup.files.totals import SUSPICION, ColumnSums, Suspicion, Totals

if TYPE_CHECKING:
    from collections.abc import Iterator
    from pathlib import Path

    from tossup.files.columns import Columns
    from tossup.files.request import Request
    from tossup.files.sheets import Header, Sheet


class Fingerprint(NamedTuple):
    """Enough about a sheet to tell whether another repeats it, or sums it up."""

    totals: ColumnSums
    digest: int | None  # This is the same for the same rows, in any order.


class Part:
    """One sheet's rows. Making a part converts the sheet. Once the columns are settled, `open` makes its `relation`."""

    def __init__(self, sheet: Sheet, header: Header, request: Request, columns: Columns, path: Path) -> None:
        self.sheet, self._request, self._columns, self._path = sheet, request, columns, path
        # The columns get plain names, so that none of the user's is ever read as SQL.
        self.aliases = {name: f"column{i}" for i, name in enumerate(request.columns)}
        self._numeric = [self.aliases[name] for name, role in request.columns.items() if role.is_numeric]
        self._rows, self._totals = Rows(sheet, header, request.variant), Totals(sheet, header, request)
        self._with_gaps: set[str] = set()  # These are the aliases of the columns in which some value is missing.
        self.relation: duckdb.DuckDBPyRelation
        writer = None
        with explained(sheet), pa.OSFile(str(path), "w") as file:
            for batch in _one_ahead(map(self._totals.marked, self._rows)):
                values = self._values(batch, header)
                writer = writer or pa.ipc.new_stream(file, values.schema)
                writer.write_batch(values)
        if writer is None:
            raise ValueError(f"{sheet.title} has no rows below its header")

    def _values(self, batch: Any, header: Header) -> Any:
        values = {alias: self._columns.values(name, batch, self.sheet, header) for name, alias in self.aliases.items()}
        self._with_gaps |= {alias for alias, own in values.items() if getattr(own, "dictionary", own).null_count}
        variants = None if self._request.variant is None else values[self.aliases[self._request.variant]]
        suspicions = self._totals.suspicions(batch, variants)
        return pa.record_batch(values | {LINE: batch[LINE].cast(pa.uint32()), SUSPICION: suspicions})

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """DuckDB calls this for each pass over the rows."""
        return pa.ipc.open_stream(pa.OSFile(str(self._path))).__arrow_c_stream__(requested_schema)

    def open(self, connection: duckdb.DuckDBPyConnection, notes: list[str], *, may_repeat: bool) -> Fingerprint:
        """Make the relation, without the totals; and check that no other row is lost."""
        self.relation, variant = connection.from_arrow(self), self._request.variant
        first_seen = {} if variant is None else self._columns.labels[variant].first_seen
        for end, line in self._totals.ends(first_seen).items():
            raised = f"CASE WHEN {LINE} = {line} AND {SUSPICION} = 0 THEN {end:d} ELSE {SUSPICION} END"
            self.relation = self.relation.select(f"* REPLACE ({raised} AS {SUSPICION})")
        notes += self._rows.notes()
        skipped, sums_by_suspicion = self._rows.skipped.total(), self._sums_by_suspicion()
        if dropped := self._totals.suspects_to_drop(sums_by_suspicion):
            self.relation = self.relation.filter(f"{SUSPICION} NOT IN {[int(suspicion) for suspicion in dropped]}")
            count = sum(sums_by_suspicion.pop(suspicion).rows for suspicion in dropped)
            notes.append(self._totals.note(dropped, count))
            skipped += count
        sums = ColumnSums.of(list(sums_by_suspicion.values()))
        if sums.rows + skipped != self._rows.count:
            counts = f"{sums.rows:,} were read and {skipped:,} skipped"
            raise ValueError(f"{self.sheet.title} has {self._rows.count:,} rows, but {counts}")
        notes += self._notes_on_gaps(sums.rows)
        return Fingerprint(sums, digest=self._digest() if may_repeat else None)

    def _sums_by_suspicion(self) -> dict[Suspicion, ColumnSums]:
        terms = [f"sum({name}), max({name}), count_if({name} != 0)" for name in self._numeric]
        found = {}
        grouped = self.relation.aggregate(", ".join([SUSPICION, "count(*)", *terms]), SUSPICION)
        for suspicion, rows, *numbers in grouped.fetchall():
            sums, largest, nonzero = np.array(numbers, float).reshape(-1, 3).T
            most_nonzero = int(np.nan_to_num(nonzero).max(initial=0))
            found[Suspicion(suspicion)] = ColumnSums(rows=rows, sums=sums, largest=largest, terms=most_nonzero)
        return found

    def _notes_on_gaps(self, rows: int) -> Iterator[str]:
        for name, role in self._request.columns.items():
            if role in (Role.VARIANT, Role.TIME) and self.aliases[name] in self._with_gaps:
                gaps = self.relation.filter(f"{self.aliases[name]} IS NULL")
                count, line = gaps.aggregate(f"count(*), min({LINE})").fetchall()[0]
                if role is Role.VARIANT and count >= rows - count > 1:
                    self._refuse_names_given_once(name, line)
                if count:
                    place = self.sheet.place(line)
                    yield f"Left out {count:,} of {rows:,} rows, which have no {name!r}; the first is {place}."

    def _refuse_names_given_once(self, column: str, line: int) -> None:
        """Refuse a sheet that names each variant only on its first row, as a pivot table or a merged cell does."""
        alias = self.aliases[column]
        if self.relation.aggregate(f"count({alias}) = count(DISTINCT {alias})").fetchall()[0][0]:
            raise ValueError(
                f"column {column!r} names each variant only once, and is empty on {self.sheet.place(line)} and other "
                "rows. Repeat the name in each row, as a pivot table does with Repeat All Item Labels"
            )

    def _digest(self) -> int:
        """Hash the rows. Times count only to the minute, since some formats keep no more."""
        roles = self._request.columns
        cells = [
            f"{alias} // {60 * SECOND}" if roles[name] is Role.TIME else alias for name, alias in self.aliases.items()
        ]
        return self.relation.aggregate(f"sum(hash(row({', '.join(cells)})))").fetchall()[0][0]  # type: ignore[no-any-return]

    def named(self) -> duckdb.DuckDBPyRelation:
        """The relation, with the names and types that the request asked for."""
        columns = []
        for name, alias in self.aliases.items():
            if name in self._columns.times:
                is_numbered = self._columns.times[name].has_day_numbers
                alias = f"({alias} / {DAY})::VARCHAR" if is_numbered else f"make_timestamp({alias})"
            columns.append(duckdb.SQLExpression(alias).alias(name))
        if self._request.source_column is not None:
            columns.append(duckdb.ConstantExpression(self.sheet.name).alias(self._request.source_column))
        return self.relation.select(*columns)


def _one_ahead(batches: Iterator[Any]) -> Iterator[Any]:
    """Another thread prepares the next batch while this one is converted."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


@contextmanager
def explained(sheet: Sheet) -> Iterator[None]:
    """Turn the libraries' errors into messages that name the sheet."""
    try:
        yield
    except (pa.ArrowException, UnicodeError, OSError, OverflowError, csv.Error) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise wrong_encoding(sheet.title, "UTF-8") from None
        raise ValueError(f"cannot read {sheet.title}, which may be damaged: {error}") from None
