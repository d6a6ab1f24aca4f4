"""From the files that ``analyze`` names to an `Analysis`."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from tossup.cli._metrics import successes
from tossup.cli._options import named_shares, named_splits, reading_options

if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Iterable, Mapping

    from tossup.cli._events import EventFiles
    from tossup.cli._metrics import ChosenMetric
    from tossup.files import Role, Table
    from tossup.tables import Analysis

_SOURCE_COLUMN = "file or sheet"  # Without --variant, this added column holds the variants.


def _splits(options: Namespace) -> tuple[Any, set[str]]:
    """What `analyze` takes as its split, and the variants that it names."""
    from tossup.planning import Ramp

    if sum(map(bool, (options.split, options.ramp, options.stratum))) > 1:
        raise ValueError("give only one of --split, --ramp and --stratum; Python's analyze takes them together")
    if not (options.ramp or options.stratum):
        split = named_shares(options.split)
        return split, set(split or ())
    parts = named_splits(options.ramp or options.stratum)
    variants = {name for shares in parts.values() for name in shares}
    return (Ramp(parts) if options.ramp else parts), variants


def _metric_columns(
    options: Namespace, metrics: Iterable[ChosenMetric]
) -> tuple[dict[str, Role], dict[str, list[str]]]:
    """The columns that these metrics need of their table, and what counts as a success in any of them."""
    from tossup.files import Role
    from tossup.tables.needs import EACH_EVENT

    roles: dict[str, Role] = {}
    named, found = successes(options), {}
    for metric, _, column in metrics:
        needs = metric.needs
        roles = dict.fromkeys(needs.required, Role.NUMBER) | roles  # An earlier metric's stricter role stands.
        if needs.is_count:
            roles[needs.outcome] = Role.OUTCOME if needs.is_binary else Role.WHOLE
        if needs.size is not None:
            roles[needs.size] = Role.WHOLE
        if needs.is_binary and column in named and needs.outcome != EACH_EVENT:
            found[needs.outcome] = named[column]
    roles.pop(EACH_EVENT, None)
    return roles, found


def _read_events(
    options: Namespace,
    tables: Mapping[str, EventFiles],
    metrics: Iterable[ChosenMetric],
    exposures: Table,
    stack: ExitStack,
) -> dict[str, Table]:
    """Read each table of events. Files that several tables share are read once."""
    from tossup.files import Request, Role, read

    found: dict[str, Table] = {}
    for name, own in tables.items():
        if name in found:
            continue
        names = [other for other in tables if tables[other].source == own.source]
        roles, named = _metric_columns(options, (chosen for chosen in metrics if chosen.table in names))
        keys = {own.unit: Role.UNIT} if own.time is None else {own.unit: Role.UNIT, own.time: Role.TIME}
        settings: dict[str, Any] = reading_options(options) | {
            "skip": 0,
            "sheets": [] if own.sheet is None else [own.sheet],
        }
        request = Request(keys | roles, successes=named, date_format=options.date_format, **settings)
        table = stack.enter_context(read(own.files, request, beside=exposures))
        if own.time is not None and options.time is not None and (table.zone is None) != (exposures.zone is None):
            in_exposures = f"column {options.time!r} of {options.files[0]!r}"
            in_events = f"column {own.time!r} of {own.files[0]!r}"
            zoned, other = (in_events, in_exposures) if table.zone else (in_exposures, in_events)
            raise ValueError(f"the times in {zoned} have a zone, but those in {other} have none; export them alike")
        found |= dict.fromkeys(names, table)
    return found


def _as_of(text: str | None, zone: str | None) -> Any:
    """Read --as-of. The files' times have lost their zone, so a time with a zone is moved to their clock."""
    from tossup._days import parse_day
    from tossup.tables.aggregate.clock import zone_named

    moment: Any = None if text is None else parse_day(text, "--as-of is")
    if zone is not None and getattr(moment, "tzinfo", None) is not None:
        return moment.astimezone(zone_named(zone)).replace(tzinfo=None)
    return moment


def analysis_of(options: Namespace, tables: Mapping[str, EventFiles], chosen: Mapping[str, ChosenMetric]) -> Analysis:
    """Read the files, and analyse them."""
    settings = reading_options(options)
    from tossup.files import Request, Role, read
    from tossup.tables import analyze

    values, named_successes = _metric_columns(options, (each for each in chosen.values() if each.table is None))
    roles = dict.fromkeys(options.covariate, Role.NUMBER) | values | dict.fromkeys(options.category, Role.LABEL)
    keys = dict.fromkeys(options.by, Role.LABEL) | dict.fromkeys(options.segments, Role.SEGMENT)
    keys |= {options.unit: Role.UNIT, options.variant: Role.VARIANT, options.time: Role.TIME}
    columns = {name: role for name, role in (keys | roles).items() if name is not None}

    control = options.control and normalize("NFC", options.control)
    variants = options.variants and [normalize("NFC", name) for name in options.variants]
    split, named_variants = _splits(options)
    named_variants.update(variants or ())
    if control:
        named_variants.add(control)
    source_column = _SOURCE_COLUMN if options.variant is None else None
    request = Request(
        columns,
        source_column=source_column,
        variants=named_variants,
        keeps_only_named=bool(variants),
        successes=named_successes,
        date_format=options.date_format,
        **settings,
    )
    with ExitStack() as stack:
        rows = stack.enter_context(read(options.files, request))
        events = _read_events(options, tables, chosen.values(), rows, stack)
        metrics: dict[str, Any] = {name: each.metric for name, each in chosen.items()}
        for name, (_, table, _) in chosen.items():
            if table is not None:
                metrics[name] = replace(metrics[name], events=tables[table].events(events[table].relation))
        analysis = analyze(
            rows.relation,
            source_column or options.variant,
            metrics,
            control=control,
            variants=variants,
            split=split,
            unit=options.unit,
            by=options.by,
            segments=options.segments,
            time=options.time,
            as_of=_as_of(options.as_of, rows.zone),
            cumulative=options.cumulative,
            missing=options.missing,
            impossible=options.impossible,
            lift_prior=options.lift_prior,
            design=options.design,
            level=options.level,
        )
        notes = list(dict.fromkeys(note for table in events.values() for note in table.notes))
        for name in analysis.impossible_rows:
            table = chosen[name].table
            source = events[table] if table else rows
            notes.append(_impossible_rows(source, analysis, name, options.impossible))
    return replace(analysis, source_notes=(*rows.notes, *notes))


def _impossible_rows(table: Table, analysis: Analysis, metric: str, choice: str) -> str:
    """A note with the places of a metric's impossible rows, which only the files know."""
    from tossup.tables.needs import Values

    needs, count = analysis.metrics[metric].needs, analysis.impossible_rows[metric]
    columns = {part: getattr(needs, part) for part in Values._fields if getattr(needs, part) is not None}

    def is_broken(*values: Any) -> Any:
        assert needs.constraint is not None
        return needs.constraint.is_broken(Values(**dict(zip(columns, values, strict=True))))

    places = table.places(list(columns.values()), is_broken)
    where = ", ".join(places) + (f" and {count - len(places):,} more" if count > len(places) else "")
    if choice == "drop":
        return f"Left out the impossible values of {metric!r} on {where}."
    return f"The values of {metric!r} are impossible on {where}. Pass --impossible drop to leave them out."
