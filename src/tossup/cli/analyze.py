"""Analyse the experiment in CSV files, workbooks, Parquet or JSON Lines."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from tossup.cli._options import add_level, add_prior, add_reading, lift, reading, save, saved
from tossup.distributions import LiftPrior

if TYPE_CHECKING:
    from tossup.files import Table
    from tossup.tables import Analysis, Metric, Recommendation

_ORIGIN = "file or sheet"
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
    add_reading(parser)
    add_prior(parser)
    add_level(parser)
    deciding = parser.add_argument_group("deciding")
    deciding.add_argument("--decide", metavar="METRIC", help="say whether to ship, for a gain in this metric")
    deciding.add_argument(
        "--guardrail", type=_guardrail, metavar="METRIC=MARGIN", help="how much another may worsen, as 2%%", **repeated
    )
    deciding.add_argument("--min-lift", type=lift, default=0.0, metavar="LIFT", help="the least gain worth shipping")
    deciding.add_argument("--final", action="store_true", help="this is the only look, at the end of a fixed length")
    deciding.add_argument("--design", type=_design, metavar="FILE", help="from plan --save: apply its rule each day")
    deciding.add_argument("--html", type=Path, metavar="FILE", help="write a page with the decision and the results")
    deciding.add_argument("--save-lift-prior", type=Path, metavar="FILE", help="fit one to the experiments of --by")


def _metrics(options: Namespace) -> dict[str, Metric]:
    from tossup.tables import Conversion, Count, Mean, Quantile, Ratio

    covariates = [*options.covariate, *options.category] or None

    def common(column: str) -> dict[str, Any]:
        return {"minimize": column in options.minimize}

    def adjusted(column: str) -> dict[str, Any]:
        per = "event" if column in options.per_event else "unit"
        return {"covariate": covariates, "per": per, **common(column)}

    spread = {"cap": options.cap, "n": options.n, "variance": options.variance}
    kinds: list[tuple[str, Metric]] = [
        *((c, Conversion(c, options.trials, prior=options.prior, **adjusted(c))) for c in options.conversion),
        *((c, Count(c, options.exposure, n=options.n, **common(c))) for c in options.count),
        *((c, Mean(c, **spread, **adjusted(c))) for c in options.mean),
        *(
            (f"{c}/{per}", Ratio(c, per, covariate=covariates, cap=options.cap, **common(c)))
            for c, per in options.ratio
        ),
        *((f"{c} p{100 * float(q):g}", Quantile(c, float(q), **common(c))) for c, q in options.quantile),
    ]
    if not kinds:
        raise ValueError("give at least one of --conversion, --count, --mean, --ratio and --quantile")
    if strays := set(options.minimize) - {metric.columns[0] for _, metric in kinds}:
        raise ValueError(f"--minimize names {strays.pop()!r}, which is not one of the metrics")
    if strays := set(options.per_event) - {*options.conversion, *options.mean}:
        raise ValueError(f"--per-event names {strays.pop()!r}, which is not a --conversion or a --mean")
    for option, needed in _APPLIES_TO.items():
        if getattr(options, option) not in (None, []) and not any(getattr(options, name) for name in needed):
            raise ValueError(f"--{option.replace('_', '-')} applies to --{' or --'.join(needed)}, which was not given")
    names = [name for name, _ in kinds]
    return {name if names.count(name) == 1 else f"{name} ({type(m).__name__.lower()})": m for name, m in kinds}


def _split(shares: list[str]) -> dict[str, float] | None:
    try:
        split = {normalize("NFC", name): float(share) for name, share in (text.rsplit("=", 1) for text in shares)}
    except ValueError:
        raise ValueError(f"write each share of a split as NAME=SHARE, such as A=0.9, not {shares}") from None
    if len(split) < len(shares):
        raise ValueError(f"a split names a variant twice, in {shares}")
    return split or None


def _splits(options: Namespace) -> tuple[Any, set[str]]:
    """What `analyze` takes as its split, and the variants that it names."""
    from tossup.tables import Ramp

    if sum(map(bool, (options.split, options.ramp, options.stratum))) > 1:
        raise ValueError("give only one of --split, --ramp and --stratum; Python's analyze takes them together")
    if not (options.ramp or options.stratum):
        split = _split(options.split)
        return split, set(split or ())
    given = options.ramp or options.stratum
    parts = {normalize("NFC", key): _split(shares) or {} for key, *shares in given}
    if len(parts) < len(given) or not all(parts.values()):
        raise ValueError("each --ramp or --stratum needs its own day or segment and then shares, as in 4 A=1 B=1")
    return Ramp(parts) if options.ramp else parts, {name for shares in parts.values() for name in shares}


def _design(name: str) -> Any:
    from tossup.planning import Design

    return saved(Design.from_json, name)


def _guardrail(text: str) -> tuple[str, float]:
    name, _, margin = text.rpartition("=")
    if not name:
        raise ArgumentTypeError(f"write METRIC=MARGIN, such as errors=2%, not {text!r}")
    return name, lift(margin)


@dataclass(frozen=True)
class Decided:
    """An analysis, followed by what to do about it."""

    analysis: Analysis
    decision: Recommendation

    def __str__(self) -> str:
        return f"{self.analysis}\n\n{self.decision}"

    def to_dict(self) -> dict[str, Any]:
        return self.analysis.to_dict() | {"decision": self.decision.to_dict()}


def _analysis(options: Namespace, metrics: dict[str, Metric]) -> Analysis:
    settings = reading(options)
    from tossup.files import Request, Role, read
    from tossup.tables import analyze

    roles = {column: Role.NUMBER for metric in metrics.values() for column in metric.columns}
    roles |= dict.fromkeys([*options.count, options.trials, options.n], Role.WHOLE)
    roles |= dict.fromkeys(options.category, Role.LABEL)
    roles |= dict.fromkeys(options.conversion, Role.WHOLE if options.trials else Role.OUTCOME)
    keys = dict.fromkeys([*options.by, options.unit], Role.LABEL) | dict.fromkeys(options.segments, Role.SEGMENT)
    keys |= {options.variant: Role.VARIANT, options.time: Role.TIME}
    columns = {name: role for name, role in (keys | roles).items() if name is not None}

    control, (split, in_split) = options.control and normalize("NFC", options.control), _splits(options)
    variants = options.variants and [normalize("NFC", name) for name in options.variants]
    named = {*(variants or ()), *in_split, *[control] * bool(control)}
    origin = _ORIGIN if options.variant is None else None
    request = Request(
        columns, origin, named, bool(variants), _successes(options), date_format=options.date_format, **settings
    )
    same = ("unit", "by", "segments", "time", "cumulative", "missing", "impossible", "lift_prior", "design", "level")
    given = {name: getattr(options, name) for name in same}
    with read(options.files, request) as table:
        analysis = analyze(
            table.relation, origin or options.variant, metrics, control=control, variants=variants, split=split, **given
        )
        impossible = [_impossible_rows(table, analysis, name, options.impossible) for name in analysis.impossible_rows]
    return replace(analysis, source_notes=(*table.notes, *impossible))


def _impossible_rows(table: Table, analysis: Analysis, metric: str, choice: str) -> str:
    """A note with their lines, which only the files know."""
    from tossup.tables.needs import Values

    needs, count = analysis.metrics[metric].needs, analysis.impossible_rows[metric]
    columns = {part: getattr(needs, part) for part in Values._fields if getattr(needs, part) is not None}

    def is_broken(*values: Any) -> Any:
        assert needs.rule is not None
        return needs.rule.is_broken(Values(**dict(zip(columns, values, strict=True))))

    places = table.places(list(columns.values()), is_broken)
    where = ", ".join(places) + (f" and {count - len(places):,} more" if count > len(places) else "")
    if choice == "drop":
        return f"Left out the impossible values of {metric!r} on {where}."
    return f"The values of {metric!r} are impossible on {where}. Pass --impossible drop to leave them out."


def _successes(options: Namespace) -> dict[str, list[str]]:
    """For each conversion that has them, the values that count as one."""
    if options.success and options.trials:
        raise ValueError("--success is for rows that are each one trial, so it cannot go with --trials")
    found: dict[str, list[str]] = {}
    for text in options.success:
        column, _, value = text.partition("=")
        columns, value = ([column], value) if value and column in options.conversion else (options.conversion, text)
        for column in columns:
            found.setdefault(column, []).append(normalize("NFC", value.strip()))
    return found


def run(options: Namespace) -> Analysis | Decided:
    metrics, files = _metrics(options), [path for path in map(Path, options.files) if path.exists()]
    for output in (options.html, options.save_lift_prior):
        if output is not None and output.exists() and any(map(output.samefile, files)):
            raise ValueError(f"{str(output)!r} holds the data, and would be overwritten")
    if len(dict(options.guardrail)) < len(options.guardrail):
        raise ValueError("--guardrail names a metric twice")
    analysis = _analysis(options, metrics)
    decision = None
    if options.decide or options.guardrail or options.final or options.min_lift:
        if options.by:
            raise ValueError("a decision is about one experiment; use --segments for its parts, in place of --by")
        decision = analysis.decide(
            options.decide, dict(options.guardrail), min_lift=options.min_lift, final=options.final
        )
    if options.save_lift_prior is not None:
        save(options.save_lift_prior, LiftPrior.fit(analysis).to_json())
    if options.html is not None:
        save(options.html, analysis.to_html(None, decision))
    return analysis if decision is None else Decided(analysis, decision)
