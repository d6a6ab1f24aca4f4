"""Options that several subcommands take."""

from __future__ import annotations

import argparse


def _prior(text: str) -> tuple[float, float]:
    try:
        a, b = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected two shapes, such as 1,1, not {text!r}") from None
    return a, b


def add_prior(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prior",
        type=_prior,
        default=(1, 1),
        metavar="A,B",
        help="shapes of the Beta prior on conversion rates (default: 1,1, which is uniform)",
    )


def add_level(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--level", type=float, default=0.95, help="probability in each interval (default: 0.95)")
