"""What a report says of the joins of exposures to events."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tossup.tables.needs import DAY
from tossup.tables.render.assembly import json_value

if TYPE_CHECKING:
    from collections.abc import Mapping

    from tossup.tables.aggregate.joins import Join
    from tossup.tables.metrics import Metric
    from tossup.tables.needs import Window


def as_json(join: Join) -> dict[str, Any]:
    tables = [
        own._asdict()
        | {
            "metrics": list(own.metrics),
            "silent_until": json_value(own.silent_until),
            "silent_after": json_value(own.silent_after),
        }
        for own in join.tables
    ]
    return join._asdict() | {"as_of": json_value(join.as_of), "tables": tables}


def moment_text(time: Any) -> str:
    return f"day {time:g}" if isinstance(time, float) else str(time.replace(microsecond=0))


def _days(duration: float) -> str:
    count, unit = (duration / DAY, "day") if duration >= DAY else (24 * duration / DAY, "hour")
    return f"{count:g} {unit}" if count == 1 else f"{count:g} {unit}s"


def warnings(join: Join) -> list[str]:
    texts = []
    if join.incomplete_exposures:
        texts.append(f"Left out: {join.incomplete_exposures:,} exposures that lack a unit, a variant or a time.")
    for table in join.tables:
        subject = f"events of {', '.join(table.metrics)}"
        if table.with_no_time:
            texts.append(f"Left out: {table.with_no_time:,} of the {table.events:,} {subject}, which have no time.")
        if table.silent_until is not None:
            texts.append(
                f"There are no {subject} until {moment_text(table.silent_until)}. If that table starts late, leave out "
                "the units that were exposed before then."
            )
        if table.silent_after is not None:
            texts.append(
                f"There are no {subject} for a long time after {moment_text(table.silent_after)}, though the data are "
                f"as of {moment_text(join.as_of)}. If that table is complete only until then, pass that time as as_of."
            )
    return texts


def assumptions(join: Join, metrics: Mapping[str, Metric]) -> list[str]:
    texts = [] if join.as_of is None else [f"The data are as of {moment_text(join.as_of)}."]
    names: dict[tuple[Window, int | None], list[str]] = {}
    for name, metric in metrics.items():
        if metric.events is not None and join.as_of is not None:
            window = metric.events.span
            if metric.needs.quantile is not None:  # which takes no covariate
                window = window._replace(lookback=0)
            names.setdefault((window, join.waiting.get(name)), []).append(name)
    texts += [f"For {', '.join(own)}, {_window(*key)}." for key, own in names.items()]
    if join.repeated_units:
        texts.append(f"{join.repeated_units:,} units were exposed more than once, and each counts from its first.")
    for table in join.tables:
        if table.of_unknown_units:
            texts.append(
                f"{table.of_unknown_units:,} of the {table.events:,} events of {', '.join(table.metrics)} are of no "
                "unit among the exposures, and are left out."
            )
    return texts


def _window(window: Window, waiting: int | None) -> str:
    if not window.is_closed:
        text = "events count from the exposure with no window, so a variant that only makes them come sooner also gains"
    elif window.start:
        text = f"events count from {_days(window.start)} to {_days(window.end)} after the exposure"
    else:
        text = f"events count for {_days(window.end)} from the exposure"
    if waiting is not None:
        text += f", and {waiting:,} units are still waiting for that to pass"
    if window.lookback:
        text += f"; the {_days(window.lookback)} before it give a covariate"
    return text
