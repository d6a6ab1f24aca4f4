"""Compare conversion rates, given as counts."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from tossup._checks import ArmError
from tossup.cli._options import add_level, add_prior
from tossup.comparison import Comparison, compare
from tossup.distributions import Beta

if TYPE_CHECKING:
    import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arms", nargs="+", metavar="NAME=SUCCESSES/TRIALS", help="an arm, such as A=197/500")
    parser.add_argument("--control", metavar="NAME", help="the arm to measure lift against (default: the first)")
    parser.add_argument("--minimize", action="store_true", help="a lower rate is better")
    add_prior(parser)
    add_level(parser)


def _read_arm(text: str) -> tuple[str, float, float]:
    name, _, counts = text.rpartition("=")
    try:
        successes, trials = map(float, counts.split("/"))
    except ValueError:
        name = ""
    if not name:
        raise ValueError(f"cannot read the arm {text!r}; write NAME=SUCCESSES/TRIALS, such as A=1970/5000")
    # 1.000 is a thousand in much of the world, so a decimal point needs an exponent to be trusted.
    if re.search(r"\.\d*\s*(/|$)", counts) or successes % 1 > 0 or trials % 1 > 0:
        raise ValueError(f"arm {name!r} has the counts {counts}; write whole numbers with no separators")
    return name, successes, trials


def run(options: argparse.Namespace) -> Comparison:
    names, successes, trials = zip(*map(_read_arm, options.arms), strict=True)
    try:
        posterior = Beta.from_counts(successes, trials, options.prior)
    except ArmError as error:
        raise ArmError(error.index, error.problem, names) from None
    control = 0 if options.control is None else options.control
    return compare(posterior, names, control, options.level, minimize=options.minimize, lift_prior=options.lift_prior)
