"""A sheet is a table in a file. It gives its first rows as lists, to find the header in, and then batches.

A batch is an Arrow record batch. Each column of cells is named by its position, from "0", and holds text unless the
format has a type for the whole column. Beside them are each row's LINE and, for some formats, the other columns
named here.
"""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from tossup.files.cells import folded

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Mapping, Sequence
    from pathlib import Path

LINE = "line"
FIELDS = "fields"  # This is how many a row of text had, before it was padded or cut to the header's size.
BATCH_ROWS, BATCH_BYTES = 250_000, 4_000_000  # Python's work on a batch this large is small beside Arrow's.
SEARCHED_ROWS = 200  # The header must be among this many.

_SEARCHED_RECORDS = 100_000  # This many lines of JSON are searched for a key that the first ones lack.


def number_column(position: int) -> str:
    """The name of the column for cells that are numbers already, in a format where each cell has its own type."""
    return f"number {position}"


class Row(NamedTuple):
    line: int  # This is its last line, from 1; or 0 for names that are in no row, such as Parquet's.
    cells: Sequence[str]


class Header(NamedTuple):
    delimiter: str
    line: int  # This is the last line before the data.
    names: list[str]
    positions: dict[str, list[int]]  # Each wanted name has several if several columns share it.
    numeric_positions: list[int]

    @property
    def width(self) -> int:
        """The number of columns, up to the last one that has a name."""
        return max(position for position, name in enumerate(self.names, 1) if name)

    @property
    def wanted_positions(self) -> list[int]:
        return sorted({position for positions in self.positions.values() for position in positions})


@dataclass(frozen=True)
class Sheet:
    """One table in a file. Each format has a subclass."""

    title: str  # Messages call it this.
    name: str  # This is its variant, if the files or sheets are the variants.
    path: Path
    delimiters: ClassVar[Sequence[str]] = [""]  # The search for the header tries each of these.
    may_be_edited: ClassVar[bool] = True  # A person may have added blank rows, notes and headers.

    def head(self, delimiter: str, skip: int, wanted: Collection[str]) -> list[Row]:
        """The rows that may be the header, after `skip` lines."""
        raise NotImplementedError

    def batches(self, header: Header) -> Iterator[Any]:
        raise NotImplementedError

    def place(self, line: int) -> str:
        return f"row {line:,} of {self.title}"


@dataclass(frozen=True)
class Parquet(Sheet):
    may_be_edited = False

    def head(self, delimiter: str, skip: int, wanted: Collection[str]) -> list[Row]:
        return [Row(0, parquet.read_schema(self.path).names)]

    def batches(self, header: Header) -> Iterator[Any]:
        line, positions = 1, header.wanted_positions
        with parquet.ParquetFile(self.path, pre_buffer=False, buffer_size=BATCH_BYTES) as file:
            names = [file.schema_arrow.names[position] for position in positions]
            for batch in file.iter_batches(BATCH_ROWS, columns=names, use_threads=False):
                columns = {str(position): _plain(batch[name]) for position, name in zip(positions, names, strict=True)}
                yield pa.record_batch(columns | {LINE: np.arange(line, line + len(batch))})
                line += len(batch)


def _plain(column: Any) -> Any:
    """The column with no dictionary, and with one type for all kinds of text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_text = column.type in (pa.large_string(), pa.string_view(), pa.null())
    return column.cast(pa.string()) if is_text else column


@dataclass(frozen=True)
class JsonLines(Sheet):
    """An object on each line, in UTF-8. A key within a key is a column, such as ``order.amount``."""

    may_be_edited = False
    pointers: dict[str, str] = field(default_factory=dict)  # `head` finds each column's JSON Pointer (RFC 6901).

    def place(self, line: int) -> str:
        return f"line {line:,} of {self.title}"

    def _not_an_object(self, line: int) -> ValueError:
        return ValueError(f"{self.place(line)} is not a whole JSON object. JSON is read only with one on each line")

    def head(self, delimiter: str, skip: int, wanted: Collection[str]) -> list[Row]:
        with self.path.open(encoding="utf-8-sig") as file:
            for line, text in enumerate(itertools.islice(file, _SEARCHED_RECORDS), 1):
                try:
                    found = dict(_pointers(json.loads(text.strip() or "{}")))
                except (ValueError, AttributeError, RecursionError):
                    raise self._not_an_object(line) from None
                if not found.keys() <= self.pointers.keys():
                    self.pointers.update(found)
                    if set(wanted) <= set(map(folded, self.pointers)):
                        break
        return [Row(0, list(self.pointers))]

    def batches(self, header: Header) -> Iterator[Any]:
        positions, pointers, line = header.wanted_positions, list(self.pointers.values()), 1
        # In the query, $1 lists the pointers and $2 the keys as they are written. SQL counts a list's items from 1.
        cells = ", ".join(
            f"coalesce(cells[{i}] ->> '$', '') AS \"{position}\", "
            f'try_cast(cells[{i}]::VARCHAR AS DOUBLE) AS "{number_column(position)}"'
            for i, position in enumerate(positions, 1)
        )
        keys = [f'"{pointers[position].rpartition("/")[2]}":' for position in positions]
        is_respelt = " OR ".join(  # A line that lacks a key may have it in another case.
            f"CASE WHEN cells[{i}] IS NULL THEN contains(lower(text), lower($2[{i}])) > contains(text, $2[{i}]) END"
            for i in range(1, len(positions) + 1)
        )
        query = f"""
            SELECT {cells}, line AS {LINE}, cells IS NULL AS is_faulty, {is_respelt} AS is_respelt
            FROM (SELECT *, CASE WHEN text[1] = '{{' THEN try(json_extract(text, $1)) END AS cells FROM lines)
            WHERE text != ''
        """
        with self.path.open(encoding="utf-8-sig") as file, duckdb.connect(config={"threads": 1}) as connection:
            while texts := [text.strip() for text in file.readlines(BATCH_BYTES)]:
                connection.register("lines", pa.table({"text": texts, "line": np.arange(line, line + len(texts))}))
                found = pa.table(connection.sql(query, params=[[pointers[position] for position in positions], keys]))
                if faulty := found.filter(found["is_faulty"])[LINE][:1].to_pylist():
                    raise self._not_an_object(faulty[0])
                if respelt := found.filter(found["is_respelt"])[LINE][:1].to_pylist():
                    raise ValueError(f"{self.place(respelt[0])} has a key in another case than other lines do")
                yield from found.drop_columns(["is_faulty", "is_respelt"]).combine_chunks().to_batches()
                line += len(texts)


def _pointers(record: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the name and the JSON Pointer of each value in an object, at any depth."""
    for key, value in record.items():
        pointer = "/" + key.replace("~", "~0").replace("/", "~1")
        if isinstance(value, dict):
            yield from ((f"{key}.{name}", pointer + rest) for name, rest in _pointers(value))
        else:
            yield key, pointer
