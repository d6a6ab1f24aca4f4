"""Tests that the variants' sizes fit the intended split."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup.distributions import Gamma
from tossup.tables.aggregate.keys import combined, members
from tossup.tables.splits import UNCHECKED

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.tables.estimate.layout import Layout
    from tossup.tables.moments import Mask
    from tossup.tables.splits import Plan

MISMATCH = 0.001  # the p-value under which a split is reported as broken
_CHANGED = 0.01  # and that under which it is said to have changed
_LEAST_EXPECTED = 5  # in each arm, for one day's chi-squared test to hold


class _Regime(NamedTuple):
    """One of the splits that are in force in each group."""

    cells: Mask
    shares: Floats  # for each row, among the arms of its look


class _Counts(NamedTuple):
    """Of each row's users, under the intended split."""

    found: Floats
    expected: Floats
    variance: Floats
    has_strays: Mask  # in an arm that was to have no share


class SampleRatio:
    """Sizes are given for each cell, and results are for each row. Without a plan, the split is even."""

    def __init__(self, layout: Layout, plan: Plan | None, *, adapts: bool) -> None:
        """Where the split `adapts` to results, there is nothing to test."""
        self._layout, self._adapts = layout, adapts
        self.lacks_an_arm = np.zeros(layout.size, bool)
        self._regimes = [_Regime(np.ones(len(layout.cell_row), bool), 1 / layout.arms)]
        if plan is None:
            return
        group, self._regimes = layout.group[layout.cell_row], []
        distinct = combined(group, plan.regime + 1)
        cell = members(distinct)
        rank = np.arange(len(cell)) - np.searchsorted(group[cell], group[cell])  # among its group's
        for position in range(rank.max() + 1):
            regime = np.full(layout.group[-1] + 1, UNCHECKED)
            regime[group[cell[rank == position]]] = plan.regime[cell[rank == position]]
            cells, regime = (rank[distinct] == position) & (plan.regime != UNCHECKED), regime[layout.group]
            weights = plan.shares[regime, layout.variant]
            self._regimes.append(_Regime(cells, np.nan_to_num(weights / layout.across_arms(weights))))
            has_begun = layout.any_arm(layout.total(cells) > 0)
            self.lacks_an_arm |= has_begun & (layout.across_arms(weights > 0) < plan.arms[regime])

    def _counts(self, sizes: Floats, *, of_today: bool = False) -> _Counts:
        layout = self._layout
        found, expected, variance = np.zeros((3, layout.size))
        has_strays = np.zeros(layout.size, bool)
        for cells, shares in self._regimes:
            own = layout.today(np.where(cells, sizes, 0))
            own = own if of_today else layout.running(own)
            planned = layout.across_arms(own) * shares
            found, expected, variance = found + own, expected + planned, variance + planned * (1 - shares)
            has_strays |= (own > 0) & (shares == 0)
        return _Counts(found, expected, variance, has_strays)

    def _test(self, counts: _Counts) -> Floats:
        """Pearson's test, with each arm's variance summed over the splits that it had."""
        layout, (found, expected, variance, has_strays) = self._layout, counts
        terms = (found - expected) ** 2 / variance * (1 - expected / layout.across_arms(expected))
        df = (layout.across_arms(variance > 0) - 1) * (not self._adapts)
        df[layout.any_arm(~np.isfinite(found))] = 0
        return np.where(layout.any_arm(has_strays), 0, _chi_squared_tail(layout, layout.across_arms(terms), df))

    def p_value(self, sizes: Floats) -> Floats:
        return self._test(self._counts(sizes))

    def worst_day(self, sizes: Floats) -> Floats:
        """The least p-value of any one day so far, times the number of days. Days that are too small have none."""
        layout, counts = self._layout, self._counts(sizes, of_today=True)
        is_small = layout.any_arm((counts.expected > 0) & (counts.expected < _LEAST_EXPECTED))
        logs = np.log(np.fmin(np.where(is_small, 1, self._test(counts)), 1) + 1e-300)
        floors = 1000 * layout.group  # each group's logs lie below all of the last's, so the minimum starts afresh
        least: Floats = np.exp(np.minimum.accumulate(logs - floors) + floors)
        return least * layout.looks_so_far

    def across_groups(self, sizes: Floats, p_values: Floats) -> float:
        """The test of each variant's total over the groups that pass alone, where a small bias may add up."""
        layout = self._layout
        if layout.group[-1] == 0:
            return 1.0
        counts = self._counts(sizes)
        rows = layout.is_latest & (p_values >= MISMATCH) & (counts.expected > 0)
        if np.count_nonzero(np.bincount(layout.group[rows])) < 2:
            return 1.0
        found, expected = (np.bincount(layout.variant[rows], n[rows]) for n in (counts.found, counts.expected))
        df = np.count_nonzero(expected) - 1
        return float(Gamma(df / 2, 0.5).sf(np.nansum((found - expected) ** 2 / expected))) if df > 0 else np.nan


def has_split_changed(layout: Layout, sizes: Floats) -> Mask:
    """Pearson's test that arms and days are independent so far."""
    today = layout.today(sizes)
    totals = layout.running(today)
    fit = layout.across_arms(layout.running(np.nan_to_num(today**2 / layout.across_arms(today))) / totals)
    df = (layout.arms - 1) * (layout.looks_so_far - 1)
    return _chi_squared_tail(layout, layout.across_arms(totals) * (fit - 1), df) < _CHANGED


def _chi_squared_tail(layout: Layout, statistic: Floats, df: Floats) -> Floats:
    """For rows that have their look's values. It is NaN with no degrees of freedom."""
    statistic, df = statistic[layout.look_starts], df[layout.look_starts]
    is_known = (df > 0) & np.isfinite(statistic)
    tails = np.full(len(df), np.nan)
    tails[is_known] = Gamma(df[is_known] / 2, 0.5).sf(statistic[is_known])
    return tails[layout.look]
