"""Rows that are running totals over the days, as dashboards often export them.

Adding such rows up would count each user many times. `refuse_running_totals` recognises them when the caller has not
said what they are. `daily_parts` turns them into each day's own part, so that the rest of the stage need not know.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup.tables.aggregate.cells import CellCounts, Cells, MetricCells
from tossup.tables.aggregate.keys import representatives
from tossup.tables.estimate.layout import Layout
from tossup.tables.moments import DENOMINATOR, OUTCOME, Moments

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup._checks import Floats
    from tossup.tables.needs import Needs

# Rows look like running totals if they never fall, and grow by this factor from the first day to the last. Two days of
# even traffic give 2, and flat daily rows give 1, so this lies halfway.
_GROWTH = 1.5


def _layout(cells: Cells) -> Layout:
    keys = cells.keys
    return Layout.of(keys.group_codes(list(keys.groups)), keys.variant.codes, keys.day_codes)


def sizes_of(needs: Needs, metric_cells: MetricCells) -> Floats:
    """Each cell's users, or where aggregated rows do not give those, its exposure."""
    if needs.size is None and needs.has_totals:
        return metric_cells.moments.total(DENOMINATOR)
    return metric_cells.cell_counts.users


def refuse_running_totals(cells: Cells, all_needs: Sequence[Needs]) -> None:
    """Raise if the rows of most groups never fall, and grow as totals would."""
    if not any(needs.has_totals for needs in all_needs):
        return
    layout = _layout(cells)
    rows = layout.today(cells.rows)
    reported = np.flatnonzero(rows > 0)
    reported = reported[np.argsort(layout.arm[reported], kind="stable")]
    is_first = np.diff(layout.arm[reported], prepend=-1) > 0
    is_last, group = np.roll(is_first, -1), layout.group[reported]
    has_several_days = np.bincount(group, ~is_first) > 0
    for needs, metric_cells in zip(all_needs, cells.metrics, strict=True):
        if not needs.has_totals or not has_several_days.any():
            continue
        sizes = layout.today(sizes_of(needs, metric_cells))[reported]
        falls = np.diff(sizes, prepend=0) < 0
        if needs.is_count:
            falls |= np.diff(layout.today(metric_cells.moments.total(OUTCOME))[reported], prepend=0) < 0
        start, end = (np.bincount(group, sizes / rows[reported] * which) for which in (is_first, is_last))
        is_suspect = (np.bincount(group, falls & ~is_first) == 0) & (end >= _GROWTH * start)
        if is_suspect[has_several_days].mean() >= 0.5:
            raise ValueError(
                f"the rows of {needs.outcome!r} grow every day, as running totals would, and adding those up "
                "would count each user many times. Pass cumulative=True (--cumulative) if they are running totals, "
                "or cumulative=False (--no-cumulative) if each holds its own day alone"
            )


def _without_gaps(cells: Cells) -> Cells:
    """Leave out any day on which an arm has no row, though it has one later. Its total then is unknown, not 0."""
    layout = _layout(cells)
    is_reported = layout.today(cells.rows) > 0
    last_look = np.zeros(layout.arm.max() + 1, np.intp)
    np.maximum.at(last_look, layout.arm[is_reported], layout.look[is_reported])
    has_gap = layout.any_arm(~is_reported & (layout.look < last_look[layout.arm]))
    return cells.take(np.flatnonzero(~has_gap[layout.cell_row]))


def daily_parts(cells: Cells, all_needs: Sequence[Needs]) -> Cells:
    """A cell for each arm and day that has a total, with what was added since the day before."""
    cells = _without_gaps(cells)
    layout = _layout(cells)
    reported, report_of_cell = np.unique(layout.cell_row, return_inverse=True)
    previous, metrics = layout.previous[reported], []

    def rises(totals: Floats) -> Floats:
        earlier = totals[previous]
        earlier[previous < 0] = 0
        return totals[reported] - earlier

    for needs, metric_cells in zip(all_needs, cells.metrics, strict=True):
        if not needs.has_totals:
            raise ValueError(f"cumulative needs aggregated rows, but {needs.outcome!r} has no trials, exposure or n")
        if metric_cells.cell_counts.missing.any() or (rises(layout.today(sizes_of(needs, metric_cells))) < 0).any():
            raise ValueError("cumulative says that rows are running totals, but a variant's size falls or is missing")
        totals = layout.moments_today(layout.by_arm(metric_cells.moments))
        if needs.is_count:
            moments = Moments.of_units(rises(totals.total(OUTCOME)), rises(totals.total(DENOMINATOR)))
        else:
            moments = Moments(totals.origins[reported], rises(totals.products), totals.cubes[reported])
        cell_counts = CellCounts(*(layout.today(counts)[reported] for counts in metric_cells.cell_counts))
        if needs.size is not None:
            cell_counts = cell_counts._replace(users=rises(layout.today(metric_cells.cell_counts.users)))
        metrics.append(MetricCells(moments, cell_counts, ()))
    return cells._replace(
        keys=cells.keys.take(representatives(report_of_cell)), rows=layout.today(cells.rows)[reported], metrics=metrics
    )
