"""Options that several subcommands take."""

from __future__ import annotations

import argparse
from typing import Any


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


def add_level(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--level", type=float, default=0.95, help="probability in each interval (default: 0.95)")
