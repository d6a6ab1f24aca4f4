"""An analysis as printed text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup._display import Report
from tossup.comparison import cells
from tossup.tables.aggregate.keys import combined
from tossup.tables.estimate.sample_ratio import MISMATCH
from tossup.tables.render import remarks
from tossup.tables.render.assembly import plain

if TYPE_CHECKING:
    from tossup.tables.moments import Indices
    from tossup.tables.render.rows import Row, Tabulation

_MOST_ROWS = 1000  # that are printed whole: 30 metrics of 5 arms, overall and in 5 segments, have 900
_MOST_GROUPS = 20  # that are printed of more than that


def printed(analysis: Tabulation) -> Report:
    columns, (shown, omission) = analysis._columns, _shown_rows(analysis)
    rows, keys = analysis._rows(shown), [*analysis.by, *analysis.segments]
    notes = [caution.text for caution in remarks.cautions(analysis)] + remarks.summary(analysis) + omission
    if analysis.time is not None:
        days = {row[analysis.time] for row in rows}
        if len(days) > 1:
            keys.append(analysis.time)
        last = "each group's last day" if len(days) > 1 else remarks.day_name(days.pop())
        advice = " To stop on a good day, ask decide." if analysis.design is None else ""
        notes.append(f"These are the results up to {last}.{advice}")

    rivals = combined(columns["look"][shown], columns["metric_code"][shown])
    largest_losses = np.full(len(shown), -np.inf)
    np.fmax.at(largest_losses, rivals, columns["expected_loss"][shown])
    header = [*keys, "Metric", "Variant", "n", *cells.header(analysis.level, analysis.control)]
    table = [
        [*(_key(analysis, row, key) for key in keys), *_cells(analysis, row, largest)][: len(header)]
        for row, largest in zip(rows, largest_losses[rivals], strict=True)
    ]
    notes += remarks.basis(analysis)
    notes.append(cells.risk_note("variant", [metric.is_percentage for metric in analysis.metrics.values()]))
    if analysis.control is not None:
        header.append("Finding")
        rate = f"{100 * (1 - analysis.level):.3g}%"
        table = [[*line, row["finding"] or ""] for line, row in zip(table, rows, strict=True)]
        notes.append(
            f"Findings allow for the number of comparisons, so that at most {rate} of them are luck, on average."
        )
    return Report(header, table, notes, labels=len(keys) + 2)


def _shown_rows(analysis: Tabulation) -> tuple[Indices, list[str]]:
    """The latest rows that are printed, and a sentence on any that are not."""
    columns = analysis._columns
    latest = np.flatnonzero(columns["is_latest"])
    if len(latest) <= _MOST_ROWS:
        return analysis._control_first(latest), []
    is_shown, count = columns["overall"][latest], analysis._count_experiments()
    if count > 1:
        looks = np.unique(columns["look"][latest[is_shown]])[:_MOST_GROUPS]
        is_shown = np.isin(columns["look"][latest], looks)
        which = f"the overall results of {len(looks):,} of the {count:,} groups"
    elif analysis.control is not None and analysis.segments:
        is_shown |= np.isin(columns["finding"][latest], ["better", "worse"])
        which = "the overall results, and the segments that have a finding"
    else:
        which = "the first of the overall results"
    shown = analysis._control_first(latest[is_shown])[:_MOST_ROWS]
    return shown, [f"These {len(shown):,} of {len(latest):,} rows are {which}. The table has them all."]


def _key(analysis: Tabulation, row: Row, name: str) -> str:
    return str(plain(row[name])) if analysis._is_about(row, name) else "(all)"


def _cells(analysis: Tabulation, row: Row, largest_loss: float) -> list[str]:
    is_rate = analysis.metrics[row["metric"]].is_percentage
    risk = cells.risk(row["expected_loss"], largest_loss, is_rate=is_rate)
    size = f"{row['n']:,.0f}{'!' if row['srm_p_value'] < MISMATCH else ''}"
    return [row["metric"], str(row["variant"]), size, *cells.row(row, risk, is_rate=is_rate)]
