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
from tossup.files.totals import SUSPICION, Suspicion, Tally, Totals

if TYPE_CHECKING:
    from collections.abc import Iterator
    from pathlib import Path

    from tossup.files.columns import Columns
    from tossup.files.request import Request
    from tossup.files.sheets import Header, Sheet


class Summary(NamedTuple):
    tally: Tally
    digest: int | None  # the same for the same rows, in any order


class Part:
    """Making one converts the sheet. Once the columns are settled, `open` makes its `relation`."""

    def __init__(self, sheet: Sheet, header: Header, request: Request, columns: Columns, path: Path) -> None:
        self.sheet, self._request, self._columns, self._path = sheet, request, columns, path
        self.aliases = {name: f"column{i}" for i, name in enumerate(request.columns)}  # so that no name is read as SQL
        self._numeric = [self.aliases[name] for name, role in request.columns.items() if role.is_numeric]
        self._rows, self._totals = Rows(sheet, header, request.variant), Totals(sheet, header, request)
        self._with_gaps: set[str] = set()  # the aliases of the columns in which some value is missing
        self.relation: Any = None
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
        """DuckDB calls this for each pass."""
        return pa.ipc.open_stream(pa.OSFile(str(self._path))).__arrow_c_stream__(requested_schema)

    def open(self, connection: Any, notes: list[str], *, may_repeat: bool) -> Summary:
        """Make the relation, without the totals; and check that no other row is lost."""
        self.relation, variant = connection.from_arrow(self), self._request.variant
        for end, line in self._totals.ends(
            {} if variant is None else self._columns.labels[variant].first_places
        ).items():
            raised = f"CASE WHEN {LINE} = {line} AND {SUSPICION} = 0 THEN {end:d} ELSE {SUSPICION} END"
            self.relation = self.relation.select(f"* REPLACE ({raised} AS {SUSPICION})")
        notes += self._rows.notes()
        skipped, tallies = self._rows.skipped.total(), self._tallies()
        if dropped := self._totals.suspects_to_drop(tallies):
            self.relation = self.relation.filter(f"{SUSPICION} NOT IN {[int(suspicion) for suspicion in dropped]}")
            count = sum(tallies.pop(suspicion).rows for suspicion in dropped)
            notes.append(self._totals.note(dropped, count))
            skipped += count
        tally = Tally.of(list(tallies.values()))
        if tally.rows + skipped != self._rows.count:
            counts = f"{tally.rows:,} were read and {skipped:,} skipped"
            raise ValueError(f"{self.sheet.title} has {self._rows.count:,} rows, but {counts}")
        notes += self._gaps(tally.rows)
        return Summary(tally, self._digest() if may_repeat else None)

    def _tallies(self) -> dict[Suspicion, Tally]:
        terms = [f"sum({name}), max({name}), count_if({name} != 0)" for name in self._numeric]
        found = {}
        for suspicion, rows, *numbers in self.relation.aggregate(
            ", ".join([SUSPICION, "count(*)", *terms]), SUSPICION
        ).fetchall():
            sums, largest, counts = np.array(numbers, float).reshape(-1, 3).T
            found[Suspicion(suspicion)] = Tally(rows, sums, largest, int(np.nan_to_num(counts).max(initial=0)))
        return found

    def _gaps(self, rows: int) -> Iterator[str]:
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
        """As a pivot table gives them, or a merged cell."""
        alias = self.aliases[column]
        if self.relation.aggregate(f"count({alias}) = count(DISTINCT {alias})").fetchall()[0][0]:
            raise ValueError(
                f"column {column!r} names each variant only once, and is empty on {self.sheet.place(line)} and other "
                "rows. Repeat the name in each row, as a pivot table does with Repeat All Item Labels"
            )

    def _digest(self) -> int:
        """With times to the minute, as some formats have them."""
        roles = self._request.columns
        cells = [
            f"{alias} // {60 * SECOND}" if roles[name] is Role.TIME else alias for name, alias in self.aliases.items()
        ]
        return self.relation.aggregate(f"sum(hash(row({', '.join(cells)})))").fetchall()[0][0]  # type: ignore[no-any-return]

    def named(self) -> Any:
        """The relation as the request has it."""
        columns = []
        for name, alias in self.aliases.items():
            if name in self._columns.times:
                is_numbered = self._columns.times[name].has_day_numbers
                alias = f"({alias} / {DAY})::VARCHAR" if is_numbered else f"make_timestamp({alias})"
            columns.append(duckdb.SQLExpression(alias).alias(name))
        if self._request.origin is not None:
            columns.append(duckdb.ConstantExpression(self.sheet.name).alias(self._request.origin))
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
