"""Read CSV and other delimited text, in UTF-8.

The file is cut into blocks of whole lines, which Arrow splits into cells on several threads. A quoted value may hold
line breaks, so a block can end within a row; that row is then split again with the next block. The lines are also
counted without Arrow, and the two counts must agree, so that no row is lost silently.
"""

from __future__ import annotations

import csv
import itertools
import os
import re
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tossup.files import sheets
from tossup.files.cells import MISSING, as_mask, raw_bytes, trimmed
from tossup.files.sheets import FIELDS, LINE, SEARCHED_ROWS, Row, Sheet

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Iterator

    from numpy.typing import NDArray

    from tossup.files.sheets import Header

NO_DELIMITER = "\x1f"  # This is for a file of one column, whose values may hold any of the usual delimiters.

_LONGEST_ROW = 4_000_000  # This is in bytes. It bounds how far a quote that is never closed is followed.
_MOST_THREADS = 4  # More threads that split blocks would only wait for the one that converts them.
_LINES_PER_ROW = 5  # The search for the header allows its rows this many lines each, on average.
_NO_FIELD = ["", "Grand total"]  # These are ignored past the header's fields, where Google Analytics marks its total.
_LINE_BREAK = "\r\n|\r|\n"


def _split(lines: Iterable[str], delimiter: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_ROW))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


@dataclass(frozen=True)
class Delimited(Sheet):
    delimiters = ",;\t|"

    def place(self, line: int) -> str:
        return f"line {line:,} of {self.title}"

    def head(self, delimiter: str, skip: int, wanted: Collection[str]) -> list[Row]:
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            reader = _split(itertools.islice(file, skip, skip + _LINES_PER_ROW * SEARCHED_ROWS), delimiter)
            return [Row(skip + reader.line_num, cells) for cells in itertools.islice(reader, SEARCHED_ROWS)]

    def batches(self, header: Header) -> Iterator[Any]:
        with self.path.open(encoding="utf-8", errors="surrogateescape", newline="") as text:
            start = sum(len(line.encode(errors="surrogateescape")) for line in itertools.islice(text, header.line))
            first: list[str] = next(_split(itertools.islice(text, 1), header.delimiter), [])
        # Rows may end in more or fewer delimiters than the header does.
        size = len(first) if len(first) >= header.width else len(header.names)
        split = partial(_Block.split, header=header, size=size)
        line, unfinished = header.line + 1, b""
        for block in _in_threads(split, self._blocks(start)):
            if unfinished:  # This block began within a row, so its own splitting is wrong.
                block = split(unfinished + block.content)
            batch, line_counts, unfinished = block.batch, block.line_counts, b""
            lines = line + line_counts.cumsum() - line_counts  # Each row is numbered by its first line.
            batch = batch.append_column(LINE, pa.array(lines))
            for row in batch.take(np.flatnonzero(line_counts > 1)).to_pylist():
                self._check_quotes(header, row)
            if line_counts.sum() == block.lines + 1:  # The last line break is within quotes.
                unfinished = b"".join(block.content.splitlines(keepends=True)[lines[-1] - line :])
                batch, line_counts = batch[:-1], line_counts[:-1]
            elif line_counts.sum() != block.lines:
                raise ValueError(
                    f"the {block.lines:,} lines from {self.place(line)} gave rows for {line_counts.sum():,}"
                )
            line += int(line_counts.sum())
            if len(unfinished) > _LONGEST_ROW:
                break
            if len(batch):
                yield batch
        if unfinished:
            raise ValueError(f"a quote on {self.place(line)} is not closed")

    def _blocks(self, start: int) -> Iterator[bytes]:
        """Read the file from the byte `start`, in blocks of whole lines."""
        with self.path.open("rb") as file:
            file.seek(start)
            while content := file.read(sheets.BATCH_BYTES):
                if len(content) == sheets.BATCH_BYTES:
                    end = max(content.rfind(b"\n"), content.rfind(b"\r", 0, -1)) + 1
                    if end:
                        file.seek(end - len(content), os.SEEK_CUR)
                    content = content[:end] if end else content + file.readline(_LONGEST_ROW)
                yield content

    def _check_quotes(self, header: Header, row: dict[str, Any]) -> None:
        """A value may run over several lines. If those look like rows, a stray quote has swallowed them."""
        columns = len(row) - 2  # The row also holds its FIELDS and its LINE.
        cells = [row[str(position)] for position in range(min(row[FIELDS], columns))]
        lines = re.split(_LINE_BREAK, header.delimiter.join(cells).rstrip("\r\n"))

        def is_row(fields: list[str]) -> bool:
            return len(fields) >= header.width and all(_may_be_number(fields[i]) for i in header.numeric_positions)

        first, second = (line.split(header.delimiter) for line in [*lines, ""][:2])
        # Prose has a space after a comma, in a field where the real row above it has none.
        is_prose = any(
            below.startswith(" ") and not above.startswith(" ") for above, below in zip(first, second, strict=False)
        )
        if len(lines) > 1 and is_row(first) and is_row(second) and not is_prose:
            raise ValueError(f"a stray quote on {self.place(row[LINE])} would swallow the rows below it")


class _Block(NamedTuple):
    """Some lines, split into rows."""

    content: bytes
    lines: int  # They are counted by their ends alone, as a check on the splitting.
    batch: Any
    line_counts: NDArray[np.int64]  # This is the number of lines in each row.

    @classmethod
    def split(cls, content: bytes, header: Header, size: int) -> _Block:
        if not content.endswith((b"\n", b"\r")):
            content += b"\n"
        schema, ragged = pa.schema((str(position), pa.string()) for position in range(size)), []

        def set_aside(row: Any) -> str:
            """Arrow calls this for each row with another number of fields."""
            ragged.append(row)
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=schema.names, block_size=len(content), use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            pyarrow.csv.ConvertOptions(column_types=schema, check_utf8=False),
        )
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        batch = _with_fields(pa.record_batch(columns, schema=schema), header)
        if ragged:  # Split these rows in Python, and put them back where they were.
            rows = pa.RecordBatch.from_pylist([_as_row(row.text, header, size) for row in ragged], batch.schema)
            positions = [row.number - 1 - earlier for earlier, row in enumerate(ragged)]
            order = np.insert(np.arange(len(batch)), positions, len(batch) + np.arange(len(rows)))
            batch = pa.concat_batches([batch, rows]).take(order)

        lines, line_counts = _count_lines(content), np.ones(len(batch), np.int64)
        if b'"' in content:
            for cells in batch.columns[:size]:
                text = raw_bytes(cells)
                if b"\r" in text or b"\n" in text:
                    line_counts += pc.count_substring_regex(cells, _LINE_BREAK).to_numpy()
        return cls(content, lines, batch, line_counts)


def _in_threads(split: Callable[[bytes], _Block], contents: Iterable[bytes]) -> Iterator[_Block]:
    """Split the blocks on threads, and yield them in order. Only a few are read ahead, which bounds the memory."""
    threads, coming = min(pa.cpu_count(), _MOST_THREADS), deque[Future[_Block]]()
    with ThreadPoolExecutor(threads) as pool:
        for content in contents:
            coming.append(pool.submit(split, content))
            if len(coming) > threads:
                yield coming.popleft().result()
        yield from (block.result() for block in coming)


def _count_lines(content: bytes) -> int:
    codes = np.frombuffer(content, np.uint8)
    is_end = codes == ord("\n")
    if b"\r" in content:
        is_end |= (codes == ord("\r")) & ~np.append(is_end[1:], False)
    return int(np.count_nonzero(is_end))


def _may_be_number(field: str) -> bool:
    """Whether a field could be a number or a one-word outcome, rather than a part of a sentence."""
    return field.lower() in MISSING or " " not in field.strip() or any(map(str.isdigit, field))


def _with_fields(batch: Any, header: Header) -> Any:
    """Add the column FIELDS. Empty fields past the header's are not counted."""
    fields = np.full(len(batch), min(batch.num_columns, len(header.names)), np.int32)
    for position in range(len(header.names), batch.num_columns):
        fields[~as_mask(pc.is_in(trimmed(batch[position]), pa.array(_NO_FIELD)))] = position + 1
    return batch.append_column(FIELDS, pa.array(fields))


def _as_row(text: str, header: Header, size: int) -> dict[str, Any]:
    """Split one ragged row, and pad or cut it to `size` cells."""
    cells = next(_split([text + "\n"], header.delimiter))  # Arrow takes the line break off, even within quotes.
    while len(cells) > len(header.names) and cells[-1].strip() in _NO_FIELD:
        cells.pop()
    padded = itertools.chain(cells, itertools.repeat(""))
    return {str(position): next(padded) for position in range(size)} | {FIELDS: len(cells)}
