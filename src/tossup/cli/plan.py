"""Find how long an experiment must run, or simulate and calibrate its stopping rule."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tossup.cli._options import add_prior

if TYPE_CHECKING:
    import argparse
    from collections.abc import Callable

    from tossup.planning import Design, Plan, Simulation


def rate(text: str) -> float:
    """A fraction, written as 0.04 or as 4%."""
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    question = parser.add_argument_group("the question: give --baseline and --lift, or --rates")
    question.add_argument("--baseline", type=rate, help="the control's rate, such as 0.04 or 4%%")
    question.add_argument(
        "--lift", type=rate, help="the relative lift to find: 25%% takes 4%% to 5%%; write a fall as --lift=-20%%"
    )
    question.add_argument("--power", type=rate, default=0.8, help="the chance to find it (default: 0.8)")
    question.add_argument("--rates", type=rate, nargs="+", metavar="RATE", help="simulate arms with these true rates")
    question.add_argument(
        "--false-winner-rate",
        type=rate,
        metavar="RATE",
        help="the error rate to calibrate the rule to (default: 0.05 with --lift, and no calibration with --rates)",
    )
    design = parser.add_argument_group("the design")
    design.add_argument("--visitors-per-day", type=int, required=True, metavar="N", help="across all arms")
    design.add_argument("--allocation", default="even", help="even (the default), thompson, or weights such as 9,1")
    design.add_argument("--refresh", choices=["day", "visitor"], default="day", help="for Thompson sampling")
    design.add_argument(
        "--stop", choices=["prob-best", "expected-loss", "value-remaining", "fixed"], default="prob-best",
        help="the rule (default: prob-best); fixed looks once, on the last day",
    )  # fmt: skip
    design.add_argument("--threshold", type=rate, help="the rule's (defaults: 0.95, 0.0001, 0.01 and 0, in that order)")
    design.add_argument("--min-days", type=int, default=1, metavar="N", help="(default: 1)")
    design.add_argument("--max-days", type=int, default=365, metavar="N", help="(default: 365)")
    add_prior(parser)
    parser.add_argument("--runs", type=int, default=10_000, metavar="N", help="runs to simulate (default: 10000)")
    parser.add_argument("--seed", type=int, help="for a repeatable result")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="threads, or -1 for all (default: 1)")


def run(options: argparse.Namespace) -> Plan[Design] | Simulation[Design]:
    from tossup.planning import Design, stop
    from tossup.random import default_rng

    given = (options.baseline is not None, options.lift is not None, options.rates is not None)
    if given not in [(True, True, False), (False, False, True)]:
        raise ValueError("give either --baseline and --lift, or --rates")
    threshold = [] if options.threshold is None else [options.threshold]
    rules: dict[str, Callable[[], stop.Rule]] = {
        "prob-best": lambda: stop.ProbBest(*threshold),
        "expected-loss": lambda: stop.ExpectedLoss(*threshold or [1e-4]),
        "value-remaining": lambda: stop.ValueRemaining(*threshold),
        "fixed": lambda: stop.FixedHorizon(options.max_days, *threshold),
    }
    allocation = [rate(w) for w in options.allocation.split(",")] if "," in options.allocation else options.allocation
    design = Design(
        options.visitors_per_day, allocation, rules[options.stop](),
        min_days=options.min_days, max_days=options.max_days, prior=options.prior, refresh=options.refresh,
    )  # fmt: skip
    effort = {"runs": options.runs, "rng": default_rng(options.seed), "workers": options.workers}
    error_rate = {} if options.false_winner_rate is None else {"false_winner_rate": options.false_winner_rate}
    if options.rates is None:
        return design.days_needed(options.baseline, options.lift, power=options.power, **error_rate, **effort)
    if error_rate:
        design = design.calibrate(options.rates, **error_rate, **effort)
    return design.simulate(options.rates, **effort)
