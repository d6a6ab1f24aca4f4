"""From files, in any format that is supported, to sheets."""

from __future__ import annotations

import codecs
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from xopen import xopen

from tossup.files.delimited import Delimited
from tossup.files.sheets import JsonLines, Parquet, Sheet
from tossup.files.workbooks import worksheets

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup.files.request import Request

ENCODING_SAMPLE = 10_000_000  # The encoding is guessed from this many bytes.

_COPY_SIZE = 1 << 20
_PARQUET_START, _ZIP_START, _XLS_START = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_OTHER_FORMATS = {b"[{": "a JSON array", b"<?xml": "XML", b"<html": "HTML", b"<!doc": "HTML", b"<table": "HTML"}


def sheets_of(name: str, request: Request, scratch: Path, notes: list[str]) -> Sequence[Sheet]:
    """Open a file by its content, not its name. Any copies are written to `scratch`, with any suffix."""
    title, bare = "standard input" if name == "-" else repr(name), Path(name)
    if bare.suffix.lower() in (".gz", ".bz2", ".xz", ".zst"):
        bare = bare.with_suffix("")
    path = _unpacked(name, title, scratch)
    start = _start(path, 4)
    if not start:
        raise ValueError(f"{title} is empty")
    if start == _PARQUET_START:
        return [Parquet(title, bare.stem, path)]
    if start in (_ZIP_START, _XLS_START):
        return worksheets(path, bare.stem, title, request.sheets, notes)

    path = _as_utf8(path, title, request.encoding, scratch.with_suffix(".utf8"), notes)
    start = b"".join(_start(path, 100).removeprefix(codecs.BOM_UTF8).split()).lower()
    for prefix, kind in _OTHER_FORMATS.items():
        if start.startswith(prefix):
            raise _unsupported(title, kind)
    if start.startswith(b'{"'):
        return [JsonLines(title, bare.stem, path)]
    return [Delimited(title, bare.stem, path)]


def _unsupported(title: str, kind: str) -> ValueError:
    return ValueError(f"{title} is {kind}, which is not supported. Save it as CSV, a workbook, Parquet or JSON Lines")


def _start(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _unpacked(name: str, title: str, copy: Path) -> Path:
    """The file itself if it is regular and not compressed, or else such a copy, which can be read more than once."""
    path = Path(name)
    if name != "-" and not path.exists():
        raise ValueError(f"there is no file {title}")
    try:
        with sys.stdin.buffer if name == "-" else path.open("rb") as file, xopen(file, "rb", threads=0) as stream:
            if stream is file and name != "-" and path.is_file():
                return path
            with copy.open("wb") as target:
                shutil.copyfileobj(stream, target, _COPY_SIZE)
    except Exception as error:  # Each decompressor has errors of its own.
        cause = getattr(error, "strerror", None) or f"it may be damaged or cut short ({error})"
        raise ValueError(f"cannot read {title}: {cause}") from None
    return copy


def _as_utf8(path: Path, title: str, encoding: str | None, copy: Path, notes: list[str]) -> Path:
    """The file itself if it is in UTF-8, or else a copy that is."""
    if encoding is None:
        import chardet

        with path.open("rb") as file:
            sample = file.read(ENCODING_SAMPLE) + file.readline(ENCODING_SAMPLE)  # This cuts no character in two.
        found = chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS)
        if (encoding := found["encoding"]) is None:
            raise _unsupported(title, f"binary ({found['mime_type']})")
        if not encoding.lower().startswith(("ascii", "utf")):
            notes.append(f"Read {title} as {encoding}; --encoding would say otherwise.")
    if codecs.lookup(encoding).name in ("ascii", "utf-8", "utf-8-sig"):
        return path
    try:
        with path.open(encoding=encoding, newline="") as text, copy.open("w", encoding="utf-8", newline="") as target:
            shutil.copyfileobj(text, target, _COPY_SIZE)
    except UnicodeError:
        raise wrong_encoding(title, encoding) from None
    return copy


def wrong_encoding(title: str, encoding: str) -> ValueError:
    return ValueError(f"{title} is not all {encoding} text. Name its encoding with --encoding, such as windows-1252")
