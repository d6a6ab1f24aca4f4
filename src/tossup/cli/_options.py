"""Options that several subcommands take."""

from __future__ import annotations

import argparse
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from unicodedata import normalize

from tossup.distributions import LiftPrior

if TYPE_CHECKING:
    from collections.abc import Callable

_Saved = TypeVar("_Saved")


def rate(text: str) -> float:
    """A fraction, written as 0.04 or as 4%."""
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def lift(text: str) -> float:
    """A relative change. A bare number of 1 or more could be meant either way."""
    value = rate(text)
    if abs(value) >= 1 and not text.endswith("%"):
        raise argparse.ArgumentTypeError(
            f"does {text} mean {text}%? Write {text}%, or {100 * value:g}% if it is a fraction"
        )
    return value


def named_shares(shares: list[str]) -> dict[str, float] | None:
    """Read a split from words such as A=0.9, or return None if there are none."""
    try:
        split = {normalize("NFC", name): float(share) for name, share in (text.rsplit("=", 1) for text in shares)}
    except ValueError:
        raise ValueError(f"write each share of a split as NAME=SHARE, such as A=0.9, not {shares}") from None
    if len(split) < len(shares):
        raise ValueError(f"a split names a variant twice, in {shares}")
    return split or None


def named_splits(given: list[list[str]]) -> dict[str, dict[str, float]]:
    """Read each --ramp or --stratum as a split, keyed by the day or the segment that is its first word."""
    parts = {normalize("NFC", key): named_shares(shares) or {} for key, *shares in given}
    if len(parts) < len(given) or not all(parts.values()):
        raise ValueError("each --ramp or --stratum needs its own day or segment and then shares, as in 4 A=1 B=1")
    return parts


def load_saved(read: Callable[[bytes], _Saved], name: str) -> _Saved:
    """What `read` makes of the file that an option names."""
    try:
        return read(Path(name).read_bytes())
    except (OSError, ValueError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {name!r}: {getattr(error, 'strerror', error)}") from None


def save(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ValueError(f"cannot write {str(path)!r}: {error.strerror}") from None


def _lift_prior(text: str) -> LiftPrior:
    try:
        return LiftPrior(lift(text)) if re.fullmatch(r"[\d.e+-]+%?", text) else load_saved(LiftPrior.from_json, text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _prior(text: str) -> tuple[float, float] | str:
    if text == "auto":
        return text
    try:
        a, b = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected auto or two shapes, such as 1,1, not {text!r}") from None
    return a, b


class Once(argparse.Action):
    """Stores a value, and refuses a second, which would silently replace it."""

    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, name: Any = None
    ) -> None:
        given = vars(options).setdefault("given", set())
        if self.dest in given:
            parser.error(f"{name} is given twice, but takes one value")
        given.add(self.dest)
        setattr(options, self.dest, value)


def add_prior(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prior",
        type=_prior,
        default="auto",
        metavar="A,B",
        help="shapes of the Beta prior on conversion rates, such as 1,1 (default: auto, at the overall rate)",
    )
    parser.add_argument(
        "--lift-prior",
        type=_lift_prior,
        metavar="SD|FILE",
        help="how large true lifts tend to be: their standard deviation, such as 5%%, or a saved prior",
    )


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not an encoding; try utf-8, utf-16 or windows-1252") from None
    return name


def _lines(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number of lines, not {text!r}")
    return int(text)


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files, where they do not settle it themselves")
    group.add_argument("--sheet", action="append", default=[], metavar="NAME", help="of a workbook (default: all)")
    group.add_argument("--skip", type=_lines, default=0, metavar="N", help="lines above the header")
    group.add_argument("--encoding", type=_encoding, help="of text other than UTF-8, UTF-16 or Windows-1252")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: a point or a comma")
    group.add_argument("--totals", choices=["drop", "keep"], help="for rows that look like totals of others")


def reading_options(options: argparse.Namespace) -> dict[str, Any]:
    """The options of `add_reading`, as arguments for a `Request`. Call it before importing `tossup.files`."""
    for package in ("duckdb", "pyarrow", "chardet", "python_calamine", "xopen"):
        if find_spec(package) is None:
            raise ValueError(f"reading files needs {package}: install tossup with its 'cli' extra")
    return {
        "sheets": options.sheet,
        "skip": options.skip,
        "encoding": options.encoding,
        "decimal": options.decimal,
        "totals": options.totals,
    }


def add_level(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--level", type=float, default=0.95, help="probability in each interval (default: 0.95)")
