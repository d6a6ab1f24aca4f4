"""What days do to a comparison: running totals, swings that all arms share, and a split that changes.

Sums here have an entry for each of the layout's slots, unless they are said to be by row.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.tables.layout import Layout, Sums

_GROWTH = 1.5  # of a row's size from the first day to the last, past which steady growth looks like a running total
_CHANGED = 0.01  # the p-value under which the split is taken to have changed


def _rises(layout: Layout, values: Floats) -> Floats:
    return values - np.where(layout.starts, 0, np.roll(values, 1))


def look_cumulative(layout: Layout, sizes: Floats, rows: Floats, events: Floats | None) -> bool:
    """Whether the rows of most segments never fall, and grow as totals would."""
    per_row = sizes / rows
    falls = (_rises(layout, sizes) < 0) | (events is not None and _rises(layout, events) < 0)
    start, end = (np.bincount(layout.slot_segment, per_row * which) for which in (layout.starts, ~layout.continues))
    lasted = np.bincount(layout.slot_segment, layout.continues) > 0
    suspect = (np.bincount(layout.slot_segment, falls) == 0) & (end >= _GROWTH * start)
    return bool(lasted.any() and suspect[lasted].mean() >= 0.5)


def from_running_totals(layout: Layout, sums: Sums, size: str) -> Sums:
    """Each day's own part, as one row."""
    if (sums["rows"] < sums["all rows"]).any() or (_rises(layout, sums[size]) < 0).any():
        raise ValueError("cumulative says that rows are running totals, but a variant's size falls or is missing")
    kept = ("rows", "all rows", "invalid", "x centre")
    daily = {term: values if term in kept else _rises(layout, values) for term, values in sums.items()}
    if "y" in daily:
        x, y = daily["x"], daily["y"]
        daily |= {"x*x": x * x, "x*y": x * y, "y*y": y * y}
    return daily


def _day_rates(layout: Layout, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Fit each rate as its day's times its arm's. Gives the day's, and the weight in that of each unit of exposure."""
    arm, own = np.cumsum(layout.starts), np.ones(len(x))
    x, y = (np.where(np.isfinite(x + y), values, 0) for values in (x, y))
    day_events = layout.across_day(x)
    for _ in range(30):
        exposure = layout.across_day(own * y)
        weight, rates = (np.nan_to_num(part / exposure, posinf=0) for part in (own, day_events))
        own = np.nan_to_num(np.bincount(arm, x) / np.bincount(arm, rates * y), posinf=0)[arm]
    return rates, weight


def scatter(layout: Layout, sums: Sums, *, binomial: bool) -> tuple[Floats, Floats]:
    """By row, how much the events x vary about their exposures y, as a chi-square; and its degrees of freedom.

    It is the sandwich variance over the model's. Each exposure is first multiplied by its day's overall rate.
    """
    x, rows = sums["x"], sums["rows"]
    y, xy, yy = (sums["y"], sums["x*y"], sums["y*y"]) if "y" in sums else (rows, x, rows)
    swing, weight = _day_rates(layout, x, y) if layout.has_days else (np.ones(len(x)), np.zeros(len(x)))
    events, expected, squares = layout.total(x), layout.total(swing * y), layout.total(swing**2 * yy)
    ratio, df = events / expected, expected**2 / squares - 1
    residual = layout.total(sums["x*x"]) - 2 * ratio * layout.total(swing * xy) + ratio**2 * squares
    excess = np.maximum(residual, 0) * (df + 1) / (events * (1 - binomial * events / layout.total(y)))
    df *= 1 - layout.total(swing * yy * weight) / expected  # a row helps to set its own day's rate
    return excess, np.where(np.isfinite(excess), df, 0)


def dispersion(layout: Layout, excess: Floats, df: Floats, significance: float) -> Floats:
    """By row, how many times more the events vary than chance would have them; or 1."""
    from scipy import special

    all_df, all_excess = layout.across_arms(df), layout.across_arms(excess)
    found = (all_df > 0.99) & (special.chdtrc(all_df, all_excess) < significance)
    if not found.any():
        return np.ones(len(found))
    # An arm takes the pooled estimate, unless many rows show more. Student's t allows for that estimate's error.
    pooled = all_excess / all_df
    estimate = np.fmax(pooled, np.where(np.isfinite(excess), (excess + 30 * pooled) / (df + 30), 0))
    return np.where(found, np.maximum(estimate * (special.stdtrit(all_df, 0.975) / special.ndtri(0.975)) ** 2, 1), 1)


def split_has_changed(layout: Layout, sizes: Floats) -> NDArray[np.bool_]:
    """By row, Pearson's test that arms and days are independent so far."""
    from scipy import special

    totals = layout.total(sizes)
    fit = layout.across_arms(layout.total(np.nan_to_num(sizes**2 / layout.across_day(sizes))) / totals)
    df = (layout.arms - 1) * (layout.day_number - 1)
    changed: NDArray[np.bool_] = (df > 0) & (special.chdtrc(df, layout.across_arms(totals) * (fit - 1)) < _CHANGED)
    return changed


class Matched(NamedTuple):
    """By row. The sums are scaled to the sizes that give their means the right variance."""

    own: Sums
    reference: Sums  # the reference arm's, on the same mix of days
    reference_row: NDArray[np.intp]


def match_days(layout: Layout, sums: Sums, sizes: Floats, control: int | None) -> Matched:
    """Weigh each arm's days, and the reference's, by Mantel and Haenszel's n m / (n + m).

    The reference is the control, or else the largest arm. Its own mix of days is that which matches all the others.
    """
    ends = np.flatnonzero(layout.is_latest)
    rank = np.where(layout.variant[ends] == control, np.inf, np.nan_to_num(layout.total(sizes)[ends]))
    ends, chosen = ends[np.argsort(rank, kind="stable")], np.zeros(layout.segment.max() + 1, np.intp)
    chosen[layout.segment[ends]] = layout.variant[ends]  # the last of each segment stands
    is_reference = layout.slot_variant == chosen[layout.slot_segment]
    own = np.arange(len(sizes))
    partner = layout.across_day(own * is_reference).astype(np.intp)
    theirs, ours = (
        layout.across_day(sizes * is_reference),
        np.where(is_reference, layout.across_day(sizes) - sizes, sizes),
    )
    weights = np.nan_to_num(ours * theirs / (ours + theirs))
    weight = layout.total(weights)

    def means(slots: NDArray[np.intp]) -> tuple[Sums, Floats]:
        def mean(values: Floats) -> Floats:
            return layout.total(np.where(weights > 0, weights * values / sizes[slots], 0)) / weight

        return {term: mean(values[slots]) for term, values in sums.items()}, mean(weights) / weight

    (own_means, own_variance), (their_means, their_variance) = means(own), means(partner)
    row = layout.across_arms(np.arange(len(weight)) * is_reference[layout.slot]).astype(np.intp)
    size = 1 / (own_variance + np.maximum(their_variance - own_variance[row], 0))
    own_sums, their_sums = ({term: size * v for term, v in found.items()} for found in (own_means, their_means))
    return Matched(own_sums, their_sums, row)
