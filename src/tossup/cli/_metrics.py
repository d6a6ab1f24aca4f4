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


class ChosenMetric(NamedTuple):
    """A metric, and where its data are."""

    metric: Metric  # If it has events, they get their frame once the files are read.
    table: str | None  # This names its table of events, if it has one.
    column: str  # This is as the user wrote it, such as orders.amount.


def chosen_metrics(options: Namespace, tables: Mapping[str, EventFiles]) -> dict[str, ChosenMetric]:
    from tossup.tables import Conversion, Count, Mean, Quantile, Ratio

    found: list[tuple[str, ChosenMetric]] = []

    def add(kind: Any, name: str, column: str, denominator: str | None = None, **more: Any) -> None:
        """Add a metric of this class. `more` holds its other arguments."""
        table, own = located(column, tables)
        if own is None and kind not in (Conversion, Count):
            raise ValueError(f"{column!r} is a table of events; name one of its columns, as {column}.COL")
        if denominator is not None:
            other_table, other = located(denominator, tables)
            if other_table != table or other is None:
                raise ValueError(f"{column!r} and {denominator!r} must be columns of one table")
            denominator = other
        events = None if table is None else tables[table].events(None)
        columns = [own] if denominator is None else [own, denominator]
        metric = kind(*columns, minimize=column in options.minimize, events=events, **more)
        found.append((name, ChosenMetric(metric, table, column)))

    def per(column: str) -> str:
        return "event" if column in options.per_event else "unit"

    covariates = [*options.covariate, *options.category] or None
    for column in options.conversion:
        add(Conversion, column, column, options.trials, prior=options.prior, covariate=covariates, per=per(column))
    for column in options.count:
        add(Count, column, column, options.exposure, n=options.n)
    for column in options.mean:
        add(
            Mean,
            column,
            column,
            covariate=covariates,
            per=per(column),
            cap=options.cap,
            n=options.n,
            variance=options.variance,
        )
    for column, denominator in options.ratio:
        add(Ratio, f"{column}/{denominator}", column, denominator, covariate=covariates, cap=options.cap)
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
    by_name = {}
    for name, chosen in found:
        if names.count(name) > 1:  # One column has several metrics, which their kinds tell apart.
            name = f"{name} ({type(chosen.metric).__name__.lower()})"
        by_name[name] = chosen
    return by_name


def successes(options: Namespace) -> dict[str, list[str]]:
    """For each conversion that has them, the values that count as one."""
    if options.success and options.trials:
        raise ValueError("--success is for rows that are each one trial, so it cannot go with --trials")
    found: dict[str, list[str]] = {}
    for text in options.success:
        column, _, value = text.partition("=")
        if value and column in options.conversion:
            columns = [column]
        else:  # The whole text is the value, even if it holds an equals sign.
            columns, value = options.conversion, text
        for column in columns:
            found.setdefault(column, []).append(normalize("NFC", value.strip()))
    return found
