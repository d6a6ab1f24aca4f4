"""Find how long an experiment must run, or simulate and calibrate its stopping rule."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tossup.cli._options import add_prior, add_reading, lift, named_splits, rate, reading, save

if TYPE_CHECKING:
    import argparse
    from collections.abc import Callable

    from tossup.planning import Design, Guardrail, Plan, Simulation


_RULES = ("always-valid", "group-sequential", "evidence", "prob-best", "expected-loss", "value-remaining", "fixed")


def deviation(text: str) -> float | str:
    return text if text == "poisson" else float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    question = parser.add_argument_group(
        "the question", "A baseline with --lift finds the days; with --max-days alone, the lift. --rates simulates."
    )
    question.add_argument("--baseline", type=rate, help="the control's rate, such as 4%%; or with --sd, its mean")
    question.add_argument(
        "--lift", type=lift, help="the relative lift to find: 25%% takes 4%% to 5%%; write a fall as --lift=-20%%"
    )
    question.add_argument("--power", type=rate, help="the chance to ship it (default: 0.8)")
    question.add_argument("--arms", type=int, metavar="N", help="with a baseline (default: 2, or one for each weight)")
    question.add_argument("--rates", type=rate, nargs="+", metavar="RATE", help="the arms' true rates, or their means")
    question.add_argument(
        "--false-winner-rate",
        type=rate,
        metavar="RATE",
        help="the two-sided error rate (default: 0.05 with a baseline; with --rates, none is set)",
    )
    metric = parser.add_argument_group("the metric, if it is not a conversion rate")
    metric.add_argument("--sd", type=deviation, help="one visitor's standard deviation; or poisson, for plain counts")
    metric.add_argument(
        "--sample", nargs=2, metavar=("FILE", "COL"), help="past values, a row for each visitor, in place of a baseline"
    )
    metric.add_argument("--correlation", type=rate, default=0.0, help="with a covariate that the analysis will use")
    metric.add_argument("--minimize", action="store_true", help="lower is better")
    design = parser.add_argument_group("the design")
    design.add_argument("--visitors-per-day", type=int, required=True, metavar="N", help="across all arms")
    design.add_argument("--allocation", default="even", help="even (the default), thompson, or weights such as 9,1")
    design.add_argument(
        "--ramp", nargs="+", action="append", default=[], metavar=("DAY", "NAME=SHARE"),
        help="in place of --allocation, the split from that day on, with the control first",
    )  # fmt: skip
    design.add_argument(
        "--guardrail", nargs="+", action="append", default=[], metavar=("METRIC=CHANGE", "baseline=X [sd=X]"),
        help="a metric that may rise or fall by so much, as in errors=+5%% baseline=10%% or spend=-2%% baseline=3 sd=9",
    )  # fmt: skip
    design.add_argument("--min-lift", type=lift, default=0.0, metavar="LIFT", help="as for analyze")
    design.add_argument("--refresh", choices=["day", "visitor"], default="day", help="for Thompson sampling")
    design.add_argument(
        "--stop",
        choices=_RULES,
        help="the rule (default: always-valid, which a plan makes group-sequential; or with a --threshold, prob-best)",
    )  # fmt: skip
    design.add_argument("--threshold", type=rate, help="the rule's (defaults: 20, 0.025, 20, 0.95, 0.0001, 0.01, 0)")
    design.add_argument("--min-days", type=int, default=1, metavar="N", help="(default: 1)")
    design.add_argument("--max-days", type=int, metavar="N", help="(default: 365)")
    add_prior(parser)
    add_reading(parser)
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the design, for analyze --design")
    parser.add_argument("--runs", type=int, default=10_000, metavar="N", help="runs to simulate (default: 10000)")
    parser.add_argument("--seed", type=int, help="for a repeatable result")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="threads, or -1 for all (default: 1)")


def _guardrail(words: list[str]) -> tuple[str, Guardrail]:
    """The sign of its change says which way is worse."""
    from tossup.planning import Guardrail

    name, _, change = words[0].rpartition("=")
    readers: dict[str, Callable[[str], Any]] = {"baseline": rate, "sd": deviation, "correlation": rate}
    try:
        fields = {key: readers[key](value) for key, value in (word.split("=") for word in words[1:])}
        margin = abs(rate(change))
    except (KeyError, ValueError):
        fields = {}
    if not (name and "baseline" in fields and change.startswith(("+", "-"))):
        raise ValueError(
            "write a guardrail with the signed change that it may suffer, and its baseline, as in "
            f"--guardrail errors=+5% baseline=10%, not {' '.join(words)!r}"
        )
    return name, Guardrail(margin=margin, minimize=change.startswith("+"), **fields)


def _design(options: argparse.Namespace) -> Design:
    from tossup.planning import Design, Ramp, stop

    threshold = [] if options.threshold is None else [options.threshold]
    max_days = Design.max_days if options.max_days is None else options.max_days
    rules: dict[str, Callable[[], stop.Rule]] = {
        "always-valid": lambda: stop.AlwaysValid(*threshold),
        "group-sequential": lambda: stop.GroupSequential(*threshold),
        "evidence": lambda: stop.Evidence(*threshold),
        "prob-best": lambda: stop.ProbBest(*threshold),
        "expected-loss": lambda: stop.ExpectedLoss(*threshold or [1e-4]),
        "value-remaining": lambda: stop.ValueRemaining(*threshold),
        "fixed": lambda: stop.FixedHorizon(max_days, *threshold),
    }
    allocation = [rate(w) for w in options.allocation.split(",")] if "," in options.allocation else options.allocation
    if options.ramp:
        if allocation != "even":
            raise ValueError("give only one of --allocation and --ramp")
        allocation = Ramp(named_splits(options.ramp))
    guardrails = dict(map(_guardrail, options.guardrail))
    if len(guardrails) < len(options.guardrail):
        raise ValueError("--guardrail names a metric twice")
    return Design(
        options.visitors_per_day, allocation, rules[options.stop or ("prob-best" if threshold else "always-valid")](),
        min_days=options.min_days, max_days=max_days, prior=options.prior, refresh=options.refresh,
        minimize=options.minimize, lift_prior=options.lift_prior, min_lift=options.min_lift, guardrails=guardrails,
    )  # fmt: skip


def _sample(options: argparse.Namespace) -> Any:
    settings = reading(options)
    from tossup.files import read_column

    values, notes = read_column(*options.sample, **settings)
    for note in notes:
        print(note, file=sys.stderr)
    return values


def run(options: argparse.Namespace) -> Plan[Design] | Simulation[Design]:
    from tossup.random import default_rng

    has_baseline = (options.baseline is not None) + (options.sample is not None and options.rates is None)
    has_question = options.lift is not None or options.max_days is not None
    if not (
        has_baseline == 1 and has_question
        if options.rates is None
        else not (has_baseline or options.lift or options.arms)
    ):
        raise ValueError("give --baseline and --lift, or --baseline and --max-days, or --rates; --sample is a baseline")
    design, sample = _design(options), options.sample and _sample(options)
    common: dict[str, Any] = {"sd": options.sd, "correlation": options.correlation, "workers": options.workers}
    common |= {"runs": options.runs, "rng": default_rng(options.seed)}
    error_rate = {} if options.false_winner_rate is None else {"false_winner_rate": options.false_winner_rate}
    result: Plan[Design] | Simulation[Design]
    if options.rates is None:
        baseline = options.baseline if sample is None else sample
        common |= {"power": options.power, "arms": options.arms, **error_rate}
        is_lift_wanted = options.lift is None
        result = (
            design.detectable_lift(baseline, **common)
            if is_lift_wanted
            else design.days_needed(baseline, options.lift, **common)
        )
    else:
        design = design.calibrate(options.rates, sample=sample, **error_rate, **common) if error_rate else design
        result = design.simulate(options.rates, sample=sample, **common)
    if options.save is not None:
        save(options.save, result.design.to_json())
    return result
