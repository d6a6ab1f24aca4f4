"""Analyse the experiment in CSV files, workbooks, Parquet or JSON Lines."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tossup.cli._events import add_events, event_files
from tossup.cli._metrics import chosen_metrics
from tossup.cli._options import add_level, add_prior, add_reading, lift, load_saved, save
from tossup.cli._tables import analysis_of
from tossup.distributions import LiftPrior

if TYPE_CHECKING:
    from collections.abc import Mapping

    from tossup.planning import Design
    from tossup.tables import Analysis, Metric, Recommendation

# Each of these options needs one of those that it lists, or it would be ignored silently.
_APPLIES_TO = {
    "trials": ["conversion"],
    "success": ["conversion"],
    "exposure": ["count"],
    "covariate": ["mean", "conversion", "ratio"],
    "category": ["mean", "conversion", "ratio"],
    "cap": ["mean", "ratio"],
    "ramp": ["time"],
    "stratum": ["segments"],
    "n": ["mean", "count"],
    "variance": ["mean"],
    "per_event": ["unit"],
    "date_format": ["time"],
    "events": ["unit"],
    "as_of": ["events"],
    "title": ["html"],
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="one or more, or - for standard input")
    parser.add_argument(
        "--variant", metavar="COL", help="the column that names each row's arm (default: its file or sheet)"
    )
    parser.add_argument("--control", metavar="NAME", help="the variant to measure lift against")
    parser.add_argument("--variants", nargs="+", metavar="NAME", help="compare these, and leave other labels out")
    parser.add_argument("--unit", metavar="COL", help="what was randomised, where rows are its events")
    metrics = parser.add_argument_group("metrics; each may be given several times")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    metrics.add_argument(
        "--conversion", metavar="COL", help="0/1, true/false or yes/no; or counts, with --trials", **repeated
    )
    metrics.add_argument("--count", metavar="COL", help="events for each row", **repeated)
    metrics.add_argument("--mean", metavar="COL", help="any number, such as revenue", **repeated)
    metrics.add_argument("--ratio", nargs=2, metavar=("COL", "PER_COL"), help="one total over another", **repeated)
    metrics.add_argument("--quantile", nargs=2, metavar=("COL", "Q"), help="a percentile, such as 0.9", **repeated)
    metrics.add_argument("--per-event", metavar="COL", help="with --unit: a metric that is not per unit", **repeated)
    metrics.add_argument("--minimize", metavar="COL", help="a metric for which lower is better", **repeated)
    parser.add_argument(
        "--success",
        metavar="[COL=]VALUE",
        help="for --conversion: the value that counts, as against any other",
        **repeated,
    )
    parser.add_argument("--trials", metavar="COL", help="for --conversion, where rows are aggregated")
    parser.add_argument("--exposure", metavar="COL", help="for --count (default: 1 for each row)")
    parser.add_argument("--covariate", metavar="COL", help="a number from before the experiment", **repeated)
    parser.add_argument(
        "--category", metavar="COL", help="a covariate that holds labels, such as a country", **repeated
    )
    parser.add_argument("--cap", type=float, metavar="Q", help="for --mean and --ratio: cut at a quantile, as 0.999")
    parser.add_argument("--n", metavar="COL", help="for --mean and --count: the users in each aggregated row")
    parser.add_argument("--variance", metavar="COL", help="for --mean, with --n: each row's sample variance")
    parser.add_argument("--by", metavar="COL", help="analyse each value of this column apart", **repeated)
    parser.add_argument("--segments", metavar="COL", help="parts of the experiment, whose lifts are pooled", **repeated)
    parser.add_argument("--time", metavar="COL", help="dates, timestamps or day numbers, for a result on each day")
    parser.add_argument("--cumulative", action=BooleanOptionalAction, help="whether rows are running totals")
    parser.add_argument("--split", metavar="NAME=SHARE", help="a variant's intended share (default: even)", **repeated)
    shares: dict[str, Any] = {"nargs": "+", **repeated}
    parser.add_argument("--ramp", metavar=("DAY", "NAME=SHARE"), help="the split from that day on", **shares)
    parser.add_argument("--stratum", metavar=("SEGMENT", "NAME=SHARE"), help="the split in that segment", **shares)
    parser.add_argument(
        "--impossible", choices=["flag", "drop"], default="flag", help="for rows that cannot be (default: flag)"
    )
    parser.add_argument(
        "--missing", choices=["flag", "drop", "zero"], default="flag", help="for empty values (default: flag)"
    )
    parser.add_argument("--date-format", metavar="FORMAT", help="for --time, if it is in doubt: such as %%d/%%m/%%Y")
    add_events(parser)
    add_reading(parser)
    add_prior(parser)
    add_level(parser)
    deciding = parser.add_argument_group("deciding")
    deciding.add_argument("--decide", metavar="METRIC", help="say whether to ship, for a gain in this metric")
    deciding.add_argument(
        "--guardrail", type=_guardrail, metavar="METRIC=MARGIN", help="how much another may worsen, as 2%%", **repeated
    )
    deciding.add_argument(
        "--min-lift",
        type=lift,
        metavar="LIFT",
        help="the least gain worth shipping; --min-lift=-2%% allows a loss of 2%%",
    )
    deciding.add_argument("--final", action="store_true", help="this is the only look, at the end of a fixed length")
    deciding.add_argument("--design", type=_design, metavar="FILE", help="from plan --save: apply its rule each day")
    deciding.add_argument("--html", type=Path, metavar="FILE", help="write a page with the decision and the results")
    deciding.add_argument("--title", metavar="TEXT", help="of that page")
    deciding.add_argument("--save-lift-prior", type=Path, metavar="FILE", help="fit one to the experiments of --by")


def _design(name: str) -> Design:
    from tossup.planning import Design

    return load_saved(Design.from_json, name)


class _Margin(NamedTuple):
    name: str
    margin: float
    sign: str  # This is "+" for a rise and "-" for a fall, as `plan` takes them, or else empty.


def _guardrail(text: str) -> _Margin:
    name, _, margin = text.rpartition("=")
    if not name:
        raise ArgumentTypeError(f"write METRIC=MARGIN, such as errors=2%, not {text!r}")
    return _Margin(name, margin=abs(lift(margin)), sign=margin[0] if margin[0] in "+-" else "")


def _margins(guardrails: list[_Margin], metrics: Mapping[str, Metric]) -> dict[str, float]:
    margins = {name: margin for name, margin, _ in guardrails}
    if len(margins) < len(guardrails):
        raise ValueError("--guardrail names a metric twice")
    for name, _, sign in guardrails:
        if sign == "+" and name in metrics and not metrics[name].minimize:
            raise ValueError(f"--guardrail limits a rise in {name}, so add --minimize {name}, or leave the + out")
        if sign == "-" and name in metrics and metrics[name].minimize:
            raise ValueError(f"--guardrail limits a fall in {name}, but --minimize says that a rise is worse")
    return margins


@dataclass(frozen=True)
class DecidedAnalysis:
    """An analysis, followed by what to do about it."""

    analysis: Analysis
    decision: Recommendation

    def __str__(self) -> str:
        return f"{self.analysis}\n\n{self.decision}"

    def to_dict(self) -> dict[str, Any]:
        return self.analysis.to_dict() | {"decision": self.decision.to_dict()}


def run(options: Namespace) -> Analysis | DecidedAnalysis:
    for option, needed in _APPLIES_TO.items():
        if getattr(options, option) not in (None, []) and not any(getattr(options, name) for name in needed):
            raise ValueError(f"--{option.replace('_', '-')} applies to --{' or --'.join(needed)}, which was not given")
    tables = event_files(options)
    metrics = chosen_metrics(options, tables)
    names = list(options.files)
    for table in tables.values():
        names += table.files
    files = [path for path in map(Path, names) if path.exists()]
    for output in (options.html, options.save_lift_prior):
        if output is not None and output.exists() and any(map(output.samefile, files)):
            raise ValueError(f"{str(output)!r} holds the data, and would be overwritten")
    margins = _margins(options.guardrail, {name: chosen.metric for name, chosen in metrics.items()})
    analysis = analysis_of(options, tables, metrics)
    decision = None
    if options.decide or options.guardrail or options.final or options.min_lift is not None:
        if options.by:
            raise ValueError("a decision is about one experiment; use --segments for its parts, in place of --by")
        decision = analysis.decide(options.decide, margins or None, min_lift=options.min_lift, final=options.final)
    if options.save_lift_prior is not None:
        save(options.save_lift_prior, LiftPrior.fit(analysis).to_json())
    if options.html is not None:
        save(options.html, analysis.to_html(None, decision, title=options.title))
    return analysis if decision is None else DecidedAnalysis(analysis, decision)
