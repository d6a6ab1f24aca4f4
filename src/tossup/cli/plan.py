"""Find how long an experiment must run, or simulate and calibrate its stopping rule."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tossup.cli._options import add_prior, add_reading, lift, named_splits, rate, reading_options, save

if TYPE_CHECKING:
    import argparse
    from collections.abc import Callable

    from tossup._checks import Floats
    from tossup.planning import Design, Guardrail, Plan, Simulation


_RULES = ("always-valid", "group-sequential", "evidence", "prob-best", "expected-loss", "value-remaining", "fixed")
_DEFAULT_LOSS = 1e-4  # For a conversion rate, this is a hundredth of a point.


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
    """Read one --guardrail. The sign of its change says which way is worse."""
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

    threshold = [] if options.threshold is None else [options.threshold]  # With none, each rule has its own default.
    max_days = Design.max_days if options.max_days is None else options.max_days
    rules: dict[str, Callable[[], stop.Rule]] = {
        "always-valid": lambda: stop.AlwaysValid(*threshold),
        "group-sequential": lambda: stop.GroupSequential(*threshold),
        "evidence": lambda: stop.Evidence(*threshold),
        "prob-best": lambda: stop.ProbBest(*threshold),
        "expected-loss": lambda: stop.ExpectedLoss(*(threshold or [_DEFAULT_LOSS])),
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
    rule_name = options.stop or ("prob-best" if threshold else "always-valid")
    return Design(
        visitors_per_day=options.visitors_per_day,
        allocation=allocation,
        stop=rules[rule_name](),
        min_days=options.min_days,
        max_days=max_days,
        prior=options.prior,
        refresh=options.refresh,
        minimize=options.minimize,
        lift_prior=options.lift_prior,
        min_lift=options.min_lift,
        guardrails=guardrails,
    )


def _sample(options: argparse.Namespace) -> Floats:
    settings = reading_options(options)
    from tossup.files import read_column

    values, notes = read_column(*options.sample, **settings)
    for note in notes:
        print(note, file=sys.stderr)
    return values


def _asks_one_question(options: argparse.Namespace) -> bool:
    if options.rates is not None:  # A sample then gives only the shape of the values.
        return options.baseline is None and not options.lift and not options.arms
    has_one_baseline = (options.baseline is None) != (options.sample is None)
    return has_one_baseline and (options.lift is not None or options.max_days is not None)


def run(options: argparse.Namespace) -> Plan | Simulation:
    from tossup.random import default_rng

    if not _asks_one_question(options):
        raise ValueError("give --baseline and --lift, or --baseline and --max-days, or --rates; --sample is a baseline")
    design = _design(options)
    sample = _sample(options) if options.sample else None
    common: dict[str, Any] = {
        "sd": options.sd,
        "correlation": options.correlation,
        "runs": options.runs,
        "rng": default_rng(options.seed),
        "workers": options.workers,
    }
    result: Plan | Simulation
    if options.rates is None:
        baseline = options.baseline if sample is None else sample
        common.update(power=options.power, arms=options.arms, false_winner_rate=options.false_winner_rate)
        if options.lift is None:
            result = design.detectable_lift(baseline, **common)
        else:
            result = design.days_needed(baseline, options.lift, **common)
    else:
        if options.false_winner_rate is not None:
            design = design.calibrate(options.rates, options.false_winner_rate, sample=sample, **common)
        result = design.simulate(options.rates, sample=sample, **common)
    if options.save is not None:
        save(options.save, result.design.to_json())
    return result
