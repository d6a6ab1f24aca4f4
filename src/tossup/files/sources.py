"""From files, in any format that is supported, to sheets of rows."""

from __future__ import annotations

import bz2
import gzip
import lzma
import shutil
import sys
import tempfile
import zlib
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tossup.files.sheets import Parquet, Sheet, Text, unsupported
from tossup.files.workbooks import Worksheet, worksheets

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from tossup.files.request import Request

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
        return worksheets(path, bare.stem, title, request.sheets, notes)
    kind = next((kind for magic, kind in _UNSUPPORTED.items() if start.startswith(magic)), None)
    kind = kind or _UNSUPPORTED_TEXT.get(bare.suffix.lower())
    kind = kind or ("JSON" if start.replace(b" ", b"").replace(b"\n", b"").startswith((b'{"', b"[{")) else None)
    kind = kind or ("HTML or XML" if start.lower().startswith((b"<?xml", b"<html", b"<!doc", b"<table")) else None)
    if kind:
        raise unsupported(title, kind)
    import chardet

    encoding = request.encoding or chardet.detect(_beyond_ascii(path), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise unsupported(title, "binary, or is text that needs --encoding")
    return [Text(title, bare.stem, path, encoding)]


def _beyond_ascii(path: Path) -> bytes:
    """The first block in which the encoding matters."""
    with path.open("rb") as file:
        return next(
            (block for block in iter(partial(file.read, 1 << 16), b"") if not block.isascii() or b"\0" in block), b""
        )
