"""Rows that are running totals over the days: how to recognise them, and each day's own part of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup.tables.aggregate.cells import Cells, Measured, Tallies
from tossup.tables.aggregate.keys import members
from tossup.tables.estimate.layout import Layout
from tossup.tables.moments import DENOMINATOR, OUTCOME, Moments

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup._checks import Floats
    from tossup.tables.needs import Needs

_GROWTH = 1.5  # of a row's size from the first day to the last, past which steady growth looks like a running total


def _layout(cells: Cells) -> Layout:
    keys = cells.keys
    return Layout.of(keys.group_codes(list(keys.groups)), keys.variant.codes, keys.day_codes)


def sizes_of(needs: Needs, measured: Measured) -> Floats:
    """Each cell's users, or where aggregated rows do not give those, its exposure."""
    if needs.size is None and needs.has_totals:
        return measured.moments.total(DENOMINATOR)
    return measured.tallies.users


def refuse_running_totals(cells: Cells, every: Sequence[Needs]) -> None:
    """Raise if the rows of most groups never fall, and grow as totals would."""
    if not any(needs.has_totals for needs in every):
        return
    layout = _layout(cells)
    rows = layout.today(cells.rows)
    read = np.flatnonzero(rows > 0)
    read = read[np.argsort(layout.arm[read], kind="stable")]
    is_first = np.diff(layout.arm[read], prepend=-1) > 0
    is_last, group = np.roll(is_first, -1), layout.group[read]
    has_lasted = np.bincount(group, ~is_first) > 0
    for needs, measured in zip(every, cells.metrics, strict=True):
        if not needs.has_totals or not has_lasted.any():
            continue
        sizes = layout.today(sizes_of(needs, measured))[read]
        falls = np.diff(sizes, prepend=0) < 0
        if needs.is_count:
            falls |= np.diff(layout.today(measured.moments.total(OUTCOME))[read], prepend=0) < 0
        start, end = (np.bincount(group, sizes / rows[read] * which) for which in (is_first, is_last))
        is_suspect = (np.bincount(group, falls & ~is_first) == 0) & (end >= _GROWTH * start)
        if is_suspect[has_lasted].mean() >= 0.5:
            raise ValueError(
                f"the rows of {needs.outcome!r} grow every day, as running totals would, and adding those up "
                "would count each user many times. Pass cumulative=True (--cumulative) if they are running totals, "
                "or cumulative=False (--no-cumulative) if each holds its own day alone"
            )


def _without_gaps(cells: Cells) -> Cells:
    """Pass over any day on which an arm that goes on later has no reading, which is not a day with no traffic."""
    layout = _layout(cells)
    has_reading = layout.today(cells.rows) > 0
    last_look = np.zeros(layout.arm.max() + 1, np.intp)
    np.maximum.at(last_look, layout.arm[has_reading], layout.look[has_reading])
    has_gap = layout.any_arm(~has_reading & (layout.look < last_look[layout.arm]))
    return cells.take(np.flatnonzero(~has_gap[layout.cell_row]))


def daily_parts(cells: Cells, every: Sequence[Needs]) -> Cells:
    """A cell for each reading, with what was added since the one before."""
    cells = _without_gaps(cells)
    layout = _layout(cells)
    read, reading = np.unique(layout.cell_row, return_inverse=True)
    previous, metrics = layout.previous[read], []

    def rises(totals: Floats) -> Floats:
        earlier = totals[previous]
        earlier[previous < 0] = 0
        return totals[read] - earlier

    for needs, measured in zip(every, cells.metrics, strict=True):
        if not needs.has_totals:
            raise ValueError(f"cumulative needs aggregated rows, but {needs.outcome!r} has no trials, exposure or n")
        if measured.tallies.missing.any() or (rises(layout.today(sizes_of(needs, measured))) < 0).any():
            raise ValueError("cumulative says that rows are running totals, but a variant's size falls or is missing")
        totals = layout.moments_today(layout.by_arm(measured.moments))
        if needs.is_count:
            moments = Moments.of_units(rises(totals.total(OUTCOME)), rises(totals.total(DENOMINATOR)))
        else:
            moments = Moments(totals.origins[read], rises(totals.products), totals.cubes[read])
        tallies = Tallies(*(layout.today(counts)[read] for counts in measured.tallies))
        if needs.size is not None:
            tallies = tallies._replace(users=rises(layout.today(measured.tallies.users)))
        metrics.append(Measured(moments, tallies, ()))
    return cells._replace(keys=cells.keys.take(members(reading)), rows=layout.today(cells.rows)[read], metrics=metrics)
