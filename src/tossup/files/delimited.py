"""CSV and its kin, in UTF-8. Arrow splits the rows into cells, and every line of the file is accounted for."""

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
from tossup.files.cells import MISSING, as_mask, joined, trimmed
from tossup.files.sheets import FIELDS, LINE, SEARCHED_ROWS, Row, Sheet

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Iterator

    from tossup.files.sheets import Header

NO_DELIMITER = "\x1f"  # for a file of one column, whose values may hold any of the others

_LONGEST_ROW = 4_000_000  # bytes
_MOST_THREADS = 4  # that split blocks. More would only wait for the one that converts them
_NO_FIELD = ["", "Grand total"]  # past the header's fields. Google Analytics marks its total there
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
            reader = _split(itertools.islice(file, skip, skip + 5 * SEARCHED_ROWS), delimiter)
            return [Row(skip + reader.line_num, cells) for cells in itertools.islice(reader, SEARCHED_ROWS)]

    def batches(self, header: Header) -> Iterator[Any]:
        with self.path.open(encoding="utf-8", errors="surrogateescape", newline="") as text:
            start = sum(len(line.encode(errors="surrogateescape")) for line in itertools.islice(text, header.line))
            first: list[str] = next(_split(itertools.islice(text, 1), header.delimiter), [])
        # Rows may end in more or fewer delimiters than the header does.
        split = partial(_Block.split, header=header, size=len(first if len(first) >= header.width else header.names))
        line, unfinished = header.line + 1, b""
        for block in _in_threads(split, self._blocks(start)):
            if unfinished:  # so it was split from the middle of a row
                block = split(unfinished + block.content)
            batch, heights, unfinished = block.batch, block.heights, b""
            lines = line + heights.cumsum() - heights
            batch = batch.append_column(LINE, pa.array(lines))
            for row in batch.take(np.flatnonzero(heights > 1)).to_pylist():
                self._check_quotes(header, row)
            if heights.sum() == block.lines + 1:  # the last line break is within quotes
                unfinished = b"".join(block.content.splitlines(keepends=True)[lines[-1] - line :])
                batch, heights = batch[:-1], heights[:-1]
            elif heights.sum() != block.lines:
                raise ValueError(f"the {block.lines:,} lines from {self.place(line)} gave rows for {heights.sum():,}")
            line += int(heights.sum())
            if len(unfinished) > _LONGEST_ROW:
                break
            if len(batch):
                yield batch
        if unfinished:
            raise ValueError(f"a quote on {self.place(line)} is not closed")

    def _blocks(self, start: int) -> Iterator[bytes]:
        """Each is whole lines."""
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
        cells = [row[str(place)] for place in range(min(row[FIELDS], len(row) - 2))]
        lines = re.split(_LINE_BREAK, header.delimiter.join(cells).rstrip("\r\n"))

        def is_row(fields: list[str]) -> bool:
            return len(fields) >= header.width and all(_may_be_number(fields[i]) for i in header.numeric_places)

        first, second = (line.split(header.delimiter) for line in [*lines, ""][:2])
        is_prose = any(theirs[:1] == " " != ours[:1] for ours, theirs in zip(first, second, strict=False))
        if len(lines) > 1 and is_row(first) and is_row(second) and not is_prose:
            raise ValueError(f"a stray quote on {self.place(row[LINE])} would swallow the rows below it")


class _Block(NamedTuple):
    """Some lines, split into rows."""

    content: bytes
    lines: int  # counted by their ends alone, as a check on the splitting
    batch: Any
    heights: Any  # the number of lines in each row

    @classmethod
    def split(cls, content: bytes, header: Header, size: int) -> _Block:
        if not content.endswith((b"\n", b"\r")):
            content += b"\n"
        schema, ragged = pa.schema((str(place), pa.string()) for place in range(size)), []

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
        if ragged:
            rows = pa.RecordBatch.from_pylist([_as_row(row.text, header, size) for row in ragged], batch.schema)
            positions = [row.number - 1 - earlier for earlier, row in enumerate(ragged)]
            order = np.insert(np.arange(len(batch)), positions, len(batch) + np.arange(len(rows)))
            batch = pa.concat_batches([batch, rows]).take(order)

        lines, heights = _count_lines(content), np.ones(len(batch), np.int64)
        if b'"' in content:
            for cells in batch.columns[:size]:
                if any(map(joined(cells).__contains__, b"\r\n")):
                    heights += pc.count_substring_regex(cells, _LINE_BREAK).to_numpy()
        return cls(content, lines, batch, heights)


def _in_threads(split: Callable[[bytes], _Block], contents: Iterable[bytes]) -> Iterator[_Block]:
    """In order, and only a few ahead."""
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
    """Or a short word for an outcome, as against a part of a sentence."""
    return field.lower() in MISSING or " " not in field.strip() or any(map(str.isdigit, field))


def _with_fields(batch: Any, header: Header) -> Any:
    """Empty fields past the header's are not counted."""
    fields = np.full(len(batch), min(batch.num_columns, len(header.names)), np.int32)
    for place in range(len(header.names), batch.num_columns):
        fields[~as_mask(pc.is_in(trimmed(batch[place]), pa.array(_NO_FIELD)))] = place + 1
    return batch.append_column(FIELDS, pa.array(fields))


def _as_row(text: str, header: Header, size: int) -> dict[str, Any]:
    cells = next(_split([text + "\n"], header.delimiter))  # Arrow takes the break off, even within quotes
    while len(cells) > len(header.names) and cells[-1].strip() in _NO_FIELD:
        cells.pop()
    padded = itertools.chain(cells, itertools.repeat(""))
    return {str(place): next(padded) for place in range(size)} | {FIELDS: len(cells)}
