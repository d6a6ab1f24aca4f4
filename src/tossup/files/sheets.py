"""A sheet: rows of cells, from text or from Parquet."""

from __future__ import annotations

import csv
import datetime
from dataclasses import dataclass
from decimal import Decimal
from glob import escape
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import parquet

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Mapping, Sequence
    from pathlib import Path

Cell = str | float  # a workbook's numbers are numbers already. An empty cell is ""
Row = tuple[int, "Sequence[Cell]"]  # with the number of its last line

DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Sheet:
    title: str  # for messages
    name: str  # as a variant
    path: Path

    def rows(self, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
        raise NotImplementedError

    def unmerged(self, rows: Iterator[Row], columns: Collection[int]) -> Iterator[Row]:
        """With each merged cell of these columns in all of its rows."""
        return rows

    def check_columns(self, names: Mapping[int, str]) -> None:
        """Raise if the values at these places cannot be trusted."""

    def place(self, line: int) -> str:
        return f"row {line:,} of {self.title}"


@dataclass(frozen=True)
class Text(Sheet):
    encoding: str

    def rows(self, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
        csv.field_size_limit(2_000_000)
        with self.path.open(encoding=self.encoding, newline="") as file:
            reader, line = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict), 0
            try:
                for row in reader:
                    line = reader.line_num
                    yield line, row
            except csv.Error as error:
                if strict:
                    raise ValueError(
                        f"a quote on {self.place(line + 1)} is stray, unclosed, or escaped other than by doubling: "
                        f"{error}"
                    ) from None
            except UnicodeError:
                raise ValueError(
                    f"{self.title} is not all {self.encoding} text, at or after line {line + 1:,}. Name its encoding "
                    "with --encoding, or save it as UTF-8"
                ) from None

    def place(self, line: int) -> str:
        return f"line {line:,} of {self.title}"


@dataclass(frozen=True)
class Parquet(Sheet):
    def types(self) -> list[Any]:
        return list(parquet.read_schema(self.path).types)

    def table(self, connection: Any) -> Any:
        return connection.read_parquet(escape(str(self.path)), hive_partitioning=False)

    def rows(self, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
        try:
            with parquet.ParquetFile(self.path) as file:
                yield 0, file.schema_arrow.names
                batches = ([column.to_pylist() for column in batch.columns] for batch in file.iter_batches(1000))
                for line, row in enumerate((row for batch in batches for row in zip(*batch, strict=True)), 1):
                    yield line, list(map(as_cell, row))
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.title} is a damaged Parquet file: {error}") from None


def as_cell(value: Any) -> Cell:
    if isinstance(value, str | float):
        return value
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return float(value)
    if type(value).__name__ == "CellError":  # a workbook's, such as #DIV/0!
        return str(value.value)
    return "" if value is None else str(value)


def unsupported(title: str, kind: str) -> ValueError:
    return ValueError(f"{title} is {kind}, which is not supported. Save it as CSV, a workbook or Parquet")
