"""From the files that ``analyze`` names to an `Analysis`."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from tossup.cli._metrics import successes
from tossup.cli._options import named_shares, named_splits, reading

if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Iterable, Mapping

    from tossup.cli._events import EventFiles
    from tossup.cli._metrics import Chosen
    from tossup.files import Role, Table
    from tossup.tables import Analysis

_ORIGIN = "file or sheet"


def _splits(options: Namespace) -> tuple[Any, set[str]]:
    """What `analyze` takes as its split, and the variants that it names."""
    from tossup.planning import Ramp

    if sum(map(bool, (options.split, options.ramp, options.stratum))) > 1:
        raise ValueError("give only one of --split, --ramp and --stratum; Python's analyze takes them together")
    if not (options.ramp or options.stratum):
        split = named_shares(options.split)
        return split, set(split or ())
    parts = named_splits(options.ramp or options.stratum)
    return Ramp(parts) if options.ramp else parts, {name for shares in parts.values() for name in shares}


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
    from tossup._days import parse_day
    from tossup.tables.aggregate.clock import zone_named

    moment: Any = None if text is None else parse_day(text, "--as-of is")
    if zone is not None and getattr(moment, "tzinfo", None) is not None:
        return moment.astimezone(zone_named(zone)).replace(tzinfo=None)
    return moment


def analysis_of(options: Namespace, tables: Mapping[str, EventFiles], chosen: Mapping[str, Chosen]) -> Analysis:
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
