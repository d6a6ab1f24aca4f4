"""Read every row in Python: once to see how each column is written, and again to write a clean table."""

from __future__ import annotations

import itertools
import pickle
import re
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import parquet

from tossup.files.audit import Audit
from tossup.files.dates import Dates
from tossup.files.labels import label, spelt_twice
from tossup.files.layout import data_rows
from tossup.files.numbers import Numbers
from tossup.files.request import Role
from tossup.files.sheets import Text

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from pathlib import Path

    from tossup.files.layout import Header
    from tossup.files.request import Request
    from tossup.files.sheets import Cell

Columns = list[tuple[Any, ...]]  # the wanted ones' cells, and then their lines

_BATCH = 4000  # rows: few enough to stay in the cache
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d")
_MOST_LABELS = 20_000  # that are checked. Past that, a column is not of variants


class Labels:
    """A column of names, with the same steps as those of numbers and dates."""

    def __init__(self, column: str, role: Role, request: Request) -> None:
        self._column, self._role, self._request = column, role, request
        self.places: dict[str, str] = {}

    def see(self, cell: Cell, place: Callable[[Cell], str]) -> None:
        if self._role is Role.LABEL and isinstance(cell, str) and "E+" in cell and _ROUNDED.fullmatch(cell):
            raise ValueError(
                f"column {self._column!r} holds {cell!r} on {place(cell)}, which a spreadsheet has rounded. Export it "
                "again, with that column as text"
            )
        if self._role is not Role.LABEL and len(self.places) < _MOST_LABELS:
            name = self.value(cell)
            if name is not None and name not in self.places:
                self.places[name] = place(cell)

    def settle(self) -> None:
        if self._role is Role.VARIANT and (pair := spelt_twice(self.places, self._request.variants)):
            first, second = (f"{name!r} on {self.places[name]}" for name in pair)
            raise ValueError(
                f"column {self._column!r} holds both {first} and {second}. Spell them alike; or if they are different "
                "variants, name both with --variants"
            )

    def value(self, cell: Cell) -> str | None:
        return label(cell, self._role, self._request.variants)


Reader = Labels | Numbers | Dates


class Survey:
    """How the columns are written. Sheets with different delimiters may have come from different countries."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._labels = {name: Labels(name, role, request) for name, role in request.columns.items()}
        self._readers: dict[str, list[Reader]] = {}

    def readers(self, header: Header) -> list[Reader]:
        delimiter = header.delimiter if isinstance(header.sheet, Text) else ""
        if delimiter not in self._readers:
            self._readers[delimiter] = [
                Numbers(name, role) if role.is_numeric
                else Dates(name, self._request.date_format) if role is Role.TIME
                else self._labels[name]
                for name, role in self._request.columns.items()
            ]  # fmt: skip
        return self._readers[delimiter]

    def see(self, header: Header, batch: Columns) -> None:
        for reader, cells in zip(self.readers(header), batch, strict=False):
            lines = dict(zip(reversed(cells), reversed(batch[-1]), strict=True))  # the first of each value
            place = partial(lambda lines, cell: header.sheet.place(lines[cell]), lines)
            for cell in dict.fromkeys(cells):
                reader.see(cell, place)

    def settle(self, notes: list[str]) -> None:
        for delimiter, readers in self._readers.items():
            marks = {mark for reader in readers if isinstance(reader, Numbers) for mark in reader.marks}
            for reader in readers:
                if isinstance(reader, Numbers):
                    reader.settle(self._request.decimal, marks, delimiter, notes)
                elif isinstance(reader, Dates):
                    reader.settle(notes)
                else:
                    reader.settle()


def batches(header: Header, request: Request, notes: list[str], size: int = _BATCH) -> Iterator[Columns]:
    rows = data_rows(header, request, notes)
    while batch := list(itertools.islice(rows, size)):
        yield list(zip(*batch, strict=True))


def write_clean(headers: Sequence[Header], request: Request, folder: Path, notes: list[str]) -> Path:
    """A Parquet file of the wanted columns, and then of any origin. Memory holds one batch at a time."""
    survey, counts, audits = Survey(request), [], []
    with (folder / "cells").open("w+b") as spool:
        for header in headers:
            count = 0
            for batch in batches(header, request, notes):
                survey.see(header, batch)
                pickle.dump(batch, spool)
                count += 1
            if not count:
                raise ValueError(f"{header.sheet.title} has no rows below its header")
            counts.append(count)
        survey.settle(notes)

        kinds = [pa.float64() if role.is_numeric else pa.string() for role in request.columns.values()]
        schema = pa.schema((str(i), kind) for i, kind in enumerate(kinds + [pa.string()] * bool(request.origin)))
        spool.seek(0)
        with parquet.ParquetWriter(folder / "clean", schema) as writer:
            for header, count in zip(headers, counts, strict=True):
                audits.append(Audit(header.sheet, request, may_repeat=len(headers) > 1 and not request.origin))
                for left in reversed(range(count)):
                    *cells, lines = pickle.load(spool)
                    columns = audits[-1].passed(
                        list(map(_values, survey.readers(header), cells)), lines, is_last=not left
                    )
                    columns += [[header.sheet.name] * len(columns[0])] * bool(request.origin)
                    writer.write_batch(pa.record_batch(columns, schema=schema))
                notes += audits[-1].notes()
    for earlier, later in itertools.combinations(audits * (not request.origin), 2):
        later.require_unlike(earlier)
    return folder / "clean"


def _values(reader: Reader, cells: Sequence[Cell]) -> list[Any]:
    return list(map({cell: reader.value(cell) for cell in set(cells)}.__getitem__, cells))
