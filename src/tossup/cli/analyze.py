"""Analyse the experiment in CSV files, workbooks, Parquet or JSON Lines."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from tossup.cli._events import EventFiles, add_events, event_files
from tossup.cli._metrics import Chosen, chosen_metrics, successes
from tossup.cli._options import add_level, add_prior, add_reading, lift, reading, save, saved
from tossup.distributions import LiftPrior

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from tossup.files import Role, Table
    from tossup.tables import Analysis, Recommendation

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
    "events": ["unit"],
    "as_of": ["events"],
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
    deciding.add_argument("--min-lift", type=lift, default=0.0, metavar="LIFT", help="the least gain worth shipping")
    deciding.add_argument("--final", action="store_true", help="this is the only look, at the end of a fixed length")
    deciding.add_argument("--design", type=_design, metavar="FILE", help="from plan --save: apply its rule each day")
    deciding.add_argument("--html", type=Path, metavar="FILE", help="write a page with the decision and the results")
    deciding.add_argument("--save-lift-prior", type=Path, metavar="FILE", help="fit one to the experiments of --by")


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


def _values(options: Namespace, metrics: Iterable[Chosen]) -> tuple[dict[str, Role], dict[str, list[str]]]:
    """The columns that these metrics need of their table, and what counts as a success in any of them."""
    from tossup.files import Role
    from tossup.tables.needs import EACH_EVENT

    roles: dict[str, Role] = {}
    named, found = successes(options), {}
    for metric, _, column in metrics:
        needs = metric.needs
        roles = dict.fromkeys(needs.required, Role.NUMBER) | roles
        if needs.is_count:
            roles[needs.outcome] = Role.OUTCOME if needs.is_binary else Role.WHOLE
        if needs.size is not None:
            roles[needs.size] = Role.WHOLE
        if needs.is_binary and column in named and needs.outcome != EACH_EVENT:
            found[needs.outcome] = named[column]
    roles.pop(EACH_EVENT, None)
    return roles, found


def _read_events(
    options: Namespace, tables: Mapping[str, EventFiles], metrics: Iterable[Chosen], exposures: Table, stack: ExitStack
) -> dict[str, Table]:
    """Files that several tables share are read once."""
    from tossup.files import Request, Role, read

    found: dict[str, Table] = {}
    for name, own in tables.items():
        if name in found:
            continue
        names = [other for other in tables if tables[other].source == own.source]
        roles, named = _values(options, (chosen for chosen in metrics if chosen.table in names))
        keys = {own.unit: Role.UNIT} if own.time is None else {own.unit: Role.UNIT, own.time: Role.TIME}
        settings: dict[str, Any] = reading(options) | {"skip": 0, "sheets": [] if own.sheet is None else [own.sheet]}
        request = Request(keys | roles, successes=named, date_format=options.date_format, **settings)
        table = stack.enter_context(read(own.files, request, beside=exposures))
        if own.time is not None and options.time is not None and (table.zone is None) != (exposures.zone is None):
            ours, theirs = (
                f"column {options.time!r} of {options.files[0]!r}",
                f"column {own.time!r} of {own.files[0]!r}",
            )
            zoned, other = (theirs, ours) if table.zone else (ours, theirs)
            raise ValueError(f"the times in {zoned} have a zone, but those in {other} have none; export them alike")
        found |= dict.fromkeys(names, table)
    return found


def _as_of(text: str | None, zone: str | None) -> Any:
    """The files' times have lost their zone, so one that is given with a zone is moved to their clock."""
    from tossup.tables.aggregate.clock import zone_named
    from tossup.tables.aggregate.days import parse_day

    moment: Any = None if text is None else parse_day(text, "--as-of is")
    if zone is not None and getattr(moment, "tzinfo", None) is not None:
        return moment.astimezone(zone_named(zone)).replace(tzinfo=None)
    return moment


def _analysis(options: Namespace, tables: Mapping[str, EventFiles], chosen: Mapping[str, Chosen]) -> Analysis:
    settings = reading(options)
    from tossup.files import Request, Role, read
    from tossup.tables import analyze

    values, named_successes = _values(options, (each for each in chosen.values() if each.table is None))
    roles = dict.fromkeys(options.covariate, Role.NUMBER) | values | dict.fromkeys(options.category, Role.LABEL)
    keys = dict.fromkeys(options.by, Role.LABEL) | dict.fromkeys(options.segments, Role.SEGMENT)
    keys |= {options.unit: Role.UNIT, options.variant: Role.VARIANT, options.time: Role.TIME}
    columns = {name: role for name, role in (keys | roles).items() if name is not None}

    control, (split, in_split) = options.control and normalize("NFC", options.control), _splits(options)
    variants = options.variants and [normalize("NFC", name) for name in options.variants]
    named = {*(variants or ()), *in_split, *[control] * bool(control)}
    origin = _ORIGIN if options.variant is None else None
    request = Request(
        columns, origin, named, bool(variants), named_successes, date_format=options.date_format, **settings
    )
    same = ("unit", "by", "segments", "time", "cumulative", "missing", "impossible", "lift_prior", "design", "level")
    given: dict[str, Any] = {name: getattr(options, name) for name in same}
    given |= {"control": control, "variants": variants, "split": split}
    with ExitStack() as stack:
        rows = stack.enter_context(read(options.files, request))
        events = _read_events(options, tables, chosen.values(), rows, stack)
        metrics: dict[str, Any] = {name: each.metric for name, each in chosen.items()}
        for name, (_, table, _) in chosen.items():
            if table is not None:
                metrics[name] = replace(metrics[name], events=tables[table].events(events[table].relation))
        as_of = _as_of(options.as_of, rows.zone)
        analysis = analyze(rows.relation, origin or options.variant, metrics, as_of=as_of, **given)
        notes = list(dict.fromkeys(note for table in events.values() for note in table.notes))
        for name in analysis.impossible_rows:
            notes.append(
                _impossible_rows(events.get(chosen[name].table or "", rows), analysis, name, options.impossible)
            )
    return replace(analysis, source_notes=(*rows.notes, *notes))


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


def run(options: Namespace) -> Analysis | Decided:
    for option, needed in _APPLIES_TO.items():
        if getattr(options, option) not in (None, []) and not any(getattr(options, name) for name in needed):
            raise ValueError(f"--{option.replace('_', '-')} applies to --{' or --'.join(needed)}, which was not given")
    tables = event_files(options)
    metrics, names = (
        chosen_metrics(options, tables),
        [*options.files, *(n for own in tables.values() for n in own.files)],
    )
    files = [path for path in map(Path, names) if path.exists()]
    for output in (options.html, options.save_lift_prior):
        if output is not None and output.exists() and any(map(output.samefile, files)):
            raise ValueError(f"{str(output)!r} holds the data, and would be overwritten")
    if len(dict(options.guardrail)) < len(options.guardrail):
        raise ValueError("--guardrail names a metric twice")
    analysis = _analysis(options, tables, metrics)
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
