"""An analysis as printed text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup._display import Report
from tossup.comparison import cells
from tossup.tables.aggregate.keys import combine_codes
from tossup.tables.estimate.sample_ratio import MISMATCH_P_VALUE
from tossup.tables.render import remarks
from tossup.tables.render.assembly import json_value

if TYPE_CHECKING:
    from tossup.tables.moments import Indices
    from tossup.tables.render.result_table import ResultTable, Row

# A report of up to this many rows is printed whole. 30 metrics of 5 arms, overall and in 5 segments, have 900.
_MOST_ROWS = 1000
# A longer report of many experiments prints only this many of them.
_MOST_GROUPS = 20


def printed(results: ResultTable) -> Report:
    columns = results.columns
    shown, omission = _shown_rows(results)
    rows, keys = results.rows(shown), [*results.by, *results.segments]
    notes = [caution.text for caution in remarks.cautions(results)] + remarks.summary(results) + omission
    if results.time is not None:
        days = {row[results.time] for row in rows}
        if len(days) > 1:
            keys.append(results.time)
        last = "each group's last day" if len(days) > 1 else remarks.day_name(days.pop())
        advice = " To stop on a good day, ask decide." if results.design is None else ""
        notes.append(f"These are the results up to {last}.{advice}")

    rivals = combine_codes(columns["look"][shown], columns["metric_code"][shown])
    largest_losses = np.full(len(shown), -np.inf)
    np.fmax.at(largest_losses, rivals, columns["expected_loss"][shown])
    header = [*map(str, keys), "Metric", "Variant", "n", *cells.header(results.level, results.control)]
    table = [
        [*(_key(results, row, key) for key in keys), *_cells(results, row, largest)][: len(header)]
        for row, largest in zip(rows, largest_losses[rivals], strict=True)
    ]
    notes += remarks.assumptions(results)
    notes.append(cells.risk_note("variant", [metric.is_percentage for metric in results.metrics.values()]))
    if results.control is not None:
        header.append("Finding")
        rate = f"{100 * (1 - results.level):.3g}%"
        table = [[*line, row["finding"] or ""] for line, row in zip(table, rows, strict=True)]
        notes.append(
            f"Findings allow for the number of comparisons, so that at most {rate} of them are luck, on average."
        )
    return Report(header, table, notes, labels=len(keys) + 2)


def _shown_rows(results: ResultTable) -> tuple[Indices, list[str]]:
    """The latest rows that are printed, and a sentence on any that are not."""
    columns = results.columns
    latest = np.flatnonzero(columns["is_latest"])
    if len(latest) <= _MOST_ROWS:
        return results.control_first(latest), []
    is_shown, count = columns["overall"][latest], results.count_experiments()
    if count > 1:
        looks = np.unique(columns["look"][latest[is_shown]])[:_MOST_GROUPS]
        is_shown = np.isin(columns["look"][latest], looks)
        which = f"the overall results of {len(looks):,} of the {count:,} groups"
    elif results.control is not None and results.segments:
        is_shown |= np.isin(columns["finding"][latest], ["better", "worse"])
        which = "the overall results, and the segments that have a finding"
    else:
        which = "the first of the overall results"
    shown = results.control_first(latest[is_shown])[:_MOST_ROWS]
    return shown, [f"These {len(shown):,} of {len(latest):,} rows are {which}. The table has them all."]


def _key(results: ResultTable, row: Row, name: str) -> str:
    return str(json_value(row[name])) if results.is_about(row, name) else "(all)"


def _cells(results: ResultTable, row: Row, largest_loss: float) -> list[str]:
    is_rate = results.metrics[row["metric"]].is_percentage
    risk = cells.risk(row["expected_loss"], largest_loss, is_rate=is_rate)
    size = f"{row['n']:,.0f}{'!' if row['srm_p_value'] < MISMATCH_P_VALUE else ''}"
    return [row["metric"], str(row["variant"]), size, *cells.row(row, risk, is_rate=is_rate)]
