"""The metrics that the options of ``analyze`` name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple
from unicodedata import normalize

from tossup.cli._events import located

if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Mapping

    from tossup.cli._events import EventFiles
    from tossup.tables import Metric


class Chosen(NamedTuple):
    metric: Metric  # whose events, if it has any, are still without their frame
    table: str | None  # of events
    column: str  # as the option has it


def chosen_metrics(options: Namespace, tables: Mapping[str, EventFiles]) -> dict[str, Chosen]:
    from tossup.tables import Conversion, Count, Mean, Quantile, Ratio

    found: list[tuple[str, Chosen]] = []

    def add(kind: Any, name: str, column: str, second: str | None = None, **more: Any) -> None:
        """`second` is a column that it is divided by."""
        table, own = located(column, tables)
        if own is None and kind not in (Conversion, Count):
            raise ValueError(f"{column!r} is a table of events; name one of its columns, as {column}.COL")
        if second is not None:
            other_table, other = located(second, tables)
            if other_table != table or other is None:
                raise ValueError(f"{column!r} and {second!r} must be columns of one table")
            second = other
        events = None if table is None else tables[table].events(None)
        columns = [own] if second is None else [own, second]
        metric = kind(*columns, minimize=column in options.minimize, events=events, **more)
        found.append((name, Chosen(metric, table, column)))

    def per(column: str) -> str:
        return "event" if column in options.per_event else "unit"

    covariates = [*options.covariate, *options.category] or None
    for column in options.conversion:
        add(Conversion, column, column, options.trials, prior=options.prior, covariate=covariates, per=per(column))
    for column in options.count:
        add(Count, column, column, options.exposure, n=options.n)
    for column in options.mean:
        spread = {"cap": options.cap, "n": options.n, "variance": options.variance}
        add(Mean, column, column, covariate=covariates, per=per(column), **spread)
    for column, second in options.ratio:
        add(Ratio, f"{column}/{second}", column, second, covariate=covariates, cap=options.cap)
    for column, q in options.quantile:
        add(Quantile, f"{column} p{100 * float(q):g}", column, q=float(q))

    if not found:
        raise ValueError("give at least one of --conversion, --count, --mean, --ratio and --quantile")
    if strays := set(options.minimize) - {chosen.column for _, chosen in found}:
        raise ValueError(f"--minimize names {strays.pop()!r}, which is not one of the metrics")
    if strays := set(options.per_event) - {*options.conversion, *options.mean}:
        raise ValueError(f"--per-event names {strays.pop()!r}, which is not a --conversion or a --mean")
    if strays := tables.keys() - {chosen.table for _, chosen in found}:
        name = strays.pop()
        raise ValueError(f"no metric uses --events {name}; add one, such as --conversion {name} or --mean {name}.COL")
    names = [name for name, _ in found]
    return {
        name if names.count(name) == 1 else f"{name} ({type(chosen.metric).__name__.lower()})": chosen
        for name, chosen in found
    }


def successes(options: Namespace) -> dict[str, list[str]]:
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
