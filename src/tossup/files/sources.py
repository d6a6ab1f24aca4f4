"""From files, in any format that is supported, to sheets of rows."""

from __future__ import annotations

import bz2
import csv
import datetime
import gzip
import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from glob import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import parquet

from tossup._checks import listing
from tossup.files.labels import folded

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from tossup.files.request import Request

Cell = str | float  # a workbook's numbers are numbers already. An empty cell is ""
Row = tuple[int, "Sequence[Cell]"]  # with the number of its last line

MOST_WORKBOOK_BYTES, MOST_UNPACKED_BYTES = 50_000_000, 400_000_000
DELIMITERS = ",;\t|"

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_COMPRESSIONS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": partial(pa.input_stream, compression="zstd"),
}
_UNSUPPORTED = {
    b"%PDF": "a PDF",
    b"SQLite format": "an SQLite database",
    b"ARROW1": "an Arrow or Feather file",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"Rar!": "a RAR archive",
    b"$FL2": "an SPSS file",
    b"<stata_dta>": "a Stata file",
    b"{\\rtf": "an RTF document",
}
_UNSUPPORTED_TEXT = {
    ".json": "JSON",
    ".jsonl": "JSON",
    ".ndjson": "JSON",
    ".xml": "XML",
    ".html": "HTML",
    ".htm": "HTML",
}


@dataclass(frozen=True)
class Sheet:
    title: str  # for messages
    name: str  # as a variant
    path: Path

    def rows(self, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
        raise NotImplementedError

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
                        f"a quote on {self.place(line + 1)} is stray or is never closed: {error}"
                    ) from None
            except UnicodeError:
                raise ValueError(
                    f"{self.title} is not all {self.encoding} text, at or after line {line + 1:,}. Name its encoding "
                    "with --encoding, or save it as UTF-8"
                ) from None

    def place(self, line: int) -> str:
        return f"line {line:,} of {self.title}"


@dataclass(frozen=True)
class Worksheet(Sheet):
    cells: Any
    is_chosen: bool  # by name, or as the only one; so it must have a table

    def rows(self, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
        for line, row in enumerate(self.cells.iter_rows(preserve_errors=True), 1):
            yield line, list(map(_cell, row))


@dataclass(frozen=True)
class Parquet(Sheet):
    def table(self, connection: Any) -> Any:
        return connection.read_parquet(escape(str(self.path)), hive_partitioning=False)

    def rows(self, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
        try:
            with parquet.ParquetFile(self.path) as file:
                yield 0, file.schema_arrow.names
                batches = ([column.to_pylist() for column in batch.columns] for batch in file.iter_batches(1000))
                for line, row in enumerate((row for batch in batches for row in zip(*batch, strict=True)), 1):
                    yield line, list(map(_cell, row))
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.title} is a damaged Parquet file: {error}") from None


def _cell(value: Any) -> Cell:
    if isinstance(value, str | float):
        return value
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return float(value)
    return "" if value is None else str(getattr(value, "value", value))  # a workbook's error is such as #DIV/0!


@contextmanager
def opened(names: Sequence[str], request: Request, notes: list[str]) -> Iterator[tuple[list[Sheet], Path]]:
    """The sheets of all of these files, and a scratch folder that lasts as long as they do."""
    with tempfile.TemporaryDirectory(prefix="tossup-") as folder:
        sheets: list[Sheet] = []
        for number, name in enumerate(names):
            title = "standard input" if name == "-" else repr(name)
            try:
                sheets += _sheets(_unpacked(name, title, Path(folder, str(number))), name, title, request, notes)
            except OSError as error:
                raise ValueError(f"cannot read {title}: {error.strerror or error}") from None
        if request.sheets and not any(isinstance(sheet, Worksheet) for sheet in sheets):
            raise ValueError("--sheet is for workbooks, and none of the files is one")
        yield sheets, Path(folder)


def _unpacked(name: str, title: str, spare: Path) -> Path:
    """A regular file that is not compressed, so that it can be read more than once."""
    path = Path(name)
    if name != "-" and not path.exists():
        raise ValueError(f"there is no file {title}")
    if name == "-" or not path.is_file():
        with (
            spare.with_suffix(".in").open("wb") as copy,
            sys.stdin.buffer if name == "-" else path.open("rb") as stream,
        ):
            shutil.copyfileobj(stream, copy)
        path = spare.with_suffix(".in")
    start = _start(path)
    if decompress := next((reader for magic, reader in _COMPRESSIONS.items() if start.startswith(magic)), None):
        with spare.open("wb") as copy:
            try:
                with decompress(path) as stream:
                    shutil.copyfileobj(stream, copy, 1 << 20)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise ValueError(f"cannot decompress {title}, which may be damaged or cut short: {error}") from None
        path = spare
    if not _start(path):
        raise ValueError(f"{title} is empty")
    return path.resolve()


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(16)


def _sheets(path: Path, name: str, title: str, request: Request, notes: list[str]) -> Sequence[Sheet]:
    start, bare = _start(path), Path(name)
    bare = bare.with_suffix("") if bare.suffix.lower() in (".gz", ".bz2", ".xz", ".zst") else bare
    if start.startswith(b"PAR1"):
        return [Parquet(title, bare.stem, path)]
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _worksheets(path, bare.stem, title, request.sheets, notes)
    kind = next((kind for magic, kind in _UNSUPPORTED.items() if start.startswith(magic)), None)
    kind = kind or _UNSUPPORTED_TEXT.get(bare.suffix.lower())
    kind = kind or ("JSON" if start.replace(b" ", b"").replace(b"\n", b"").startswith((b'{"', b"[{")) else None)
    kind = kind or ("HTML or XML" if start.lower().startswith((b"<?xml", b"<html", b"<!doc", b"<table")) else None)
    if kind:
        raise _unsupported(title, kind)
    import chardet

    encoding = request.encoding or chardet.detect(_beyond_ascii(path), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise _unsupported(title, "binary, or is text that needs --encoding")
    return [Text(title, bare.stem, path, encoding)]


def _beyond_ascii(path: Path) -> bytes:
    """The first block in which the encoding matters."""
    with path.open("rb") as file:
        return next(
            (block for block in iter(partial(file.read, 1 << 16), b"") if not block.isascii() or b"\0" in block), b""
        )


def _unsupported(title: str, kind: str) -> ValueError:
    return ValueError(f"{title} is {kind}, which is not supported. Save it as CSV, a workbook or Parquet")


def _worksheets(path: Path, stem: str, title: str, wanted: Sequence[str], notes: list[str]) -> list[Worksheet]:
    import python_calamine as calamine

    parts = []
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            parts = archive.infolist()
        if not any(part.filename.startswith("xl/") or part.filename == "content.xml" for part in parts):
            raise _unsupported(title, "a ZIP archive, or a document other than a workbook")
    if path.stat().st_size > MOST_WORKBOOK_BYTES or sum(part.file_size for part in parts) > MOST_UNPACKED_BYTES:
        raise ValueError(
            f"{title} is past the limit for workbooks, of {MOST_WORKBOOK_BYTES / 1e6:g} MB, or "
            f"{MOST_UNPACKED_BYTES / 1e6:g} MB unpacked. Save it as CSV"
        )
    try:
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
            names = [_sheet_named(name, book.sheet_names, title) for name in wanted] or shown
            notes += [
                f"Skipped the hidden sheet {name!r} of {title}."
                for name in book.sheet_names
                if name not in shown and not wanted
            ]
            return [
                Worksheet(
                    f"sheet {name!r} of {title}", name if len(names) > 1 else stem, path,
                    book.get_sheet_by_name(name, load_merged_cells=False), bool(wanted) or len(names) == 1,
                )
                for name in names
            ]  # fmt: skip
    except calamine.PasswordError:
        raise ValueError(f"{title} is protected by a password; save a copy without one") from None
    except calamine.CalamineError as error:
        raise ValueError(f"cannot read {title} as a workbook: {error}") from None


def _sheet_named(name: str, names: list[str], title: str) -> str:
    matches = [name] if name in names else [own for own in names if folded(own) == folded(name)]
    if len(matches) != 1:
        raise ValueError(f"{title} has no sheet {name!r}; its sheets are {listing(names)}")
    return matches[0]
