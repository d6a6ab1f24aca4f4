"""The sample-ratio check: whether the variants' sizes fit the intended split.

If an even split gives 50,000 and 48,500 users, chance is not the cause. Some users were lost or misassigned, and those
are seldom typical, so the comparison is biased. This is called a sample-ratio mismatch (SRM). The test is Pearson's
chi-squared test of the users found against the users expected.

A regime is one split that is in force for some cells: a step of a ramp, or the split of one stratum. Where a group has
several regimes, each arm's expected count and its variance are summed over them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup.distributions import Gamma
from tossup.tables.aggregate.keys import combine_codes, representatives
from tossup.tables.splits import UNCHECKED

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.tables.estimate.layout import Layout
    from tossup.tables.moments import Mask
    from tossup.tables.splits import SplitPlan

# Under this p-value a split is reported as broken. It is strict because every analysis is tested, and a mismatch stops
# any decision.
MISMATCH_P_VALUE = 0.001
# Under this one the split is said to have changed over the days, which stops nothing.
_CHANGED_P_VALUE = 0.01
# A day is tested only if each arm expects this many users, which is the usual rule for a chi-squared test.
_LEAST_EXPECTED = 5
# Logs are taken of p-values plus the first of these, so no log is further below 0 than the second.
_TINY = 1e-300
_LOG_RANGE = 1000


class _Regime(NamedTuple):
    """One of the splits that are in force in each group."""

    cells: Mask
    shares: Floats  # for each row, among the arms of its look


class _Counts(NamedTuple):
    """Of each row's users, under the intended split."""

    found: Floats
    expected: Floats
    variance: Floats
    has_unplanned_users: Mask  # in an arm that was to have no share


class SampleRatio:
    """The tests in one layout. They take a size for each cell, and give a result for each row."""

    def __init__(self, layout: Layout, plan: SplitPlan | None, *, adapts: bool) -> None:
        """Without a plan, the split is even. If it `adapts` to the results, there is nothing to test."""
        self._layout, self._adapts = layout, adapts
        self.lacks_an_arm = np.zeros(layout.size, bool)
        self._regimes = [_Regime(np.ones(len(layout.cell_row), bool), 1 / layout.arms)]
        if plan is None:
            return
        # Number each group's regimes from 0. One `_Regime` then holds the first of every group, another the second.
        group = layout.group[layout.cell_row]
        distinct = combine_codes(group, plan.regime + 1)
        cell = representatives(distinct)
        rank = np.arange(len(cell)) - np.searchsorted(group[cell], group[cell])
        self._regimes = []
        for position in range(rank.max() + 1):
            examples = cell[rank == position]
            regime_of_group = np.full(layout.group[-1] + 1, UNCHECKED)
            regime_of_group[group[examples]] = plan.regime[examples]
            regime = regime_of_group[layout.group]
            cells = (rank[distinct] == position) & (plan.regime != UNCHECKED)
            weights = plan.shares[regime, layout.variant]
            self._regimes.append(_Regime(cells, np.nan_to_num(weights / layout.across_arms(weights))))
            has_begun = layout.any_arm(layout.total(cells) > 0)
            self.lacks_an_arm |= has_begun & (layout.across_arms(weights > 0) < plan.arms[regime])

    def _counts(self, sizes: Floats, *, of_today: bool = False) -> _Counts:
        layout = self._layout
        found, expected, variance = np.zeros((3, layout.size))
        has_unplanned_users = np.zeros(layout.size, bool)
        for cells, shares in self._regimes:
            own = layout.today(np.where(cells, sizes, 0))
            own = own if of_today else layout.running(own)
            planned = layout.across_arms(own) * shares
            found += own
            expected += planned
            variance += planned * (1 - shares)
            has_unplanned_users |= (own > 0) & (shares == 0)
        return _Counts(found, expected, variance, has_unplanned_users)

    def _test(self, counts: _Counts) -> Floats:
        """Pearson's test, with each arm's variance summed over the splits that it had."""
        layout = self._layout
        found, expected, variance, has_unplanned_users = counts
        terms = (found - expected) ** 2 / variance * (1 - expected / layout.across_arms(expected))
        df = np.zeros(layout.size) if self._adapts else layout.across_arms(variance > 0) - 1
        df[layout.any_arm(~np.isfinite(found))] = 0
        return np.where(
            layout.any_arm(has_unplanned_users), 0, _chi_squared_tail(layout, layout.across_arms(terms), df)
        )

    def p_value(self, sizes: Floats) -> Floats:
        """The test of all the users so far."""
        return self._test(self._counts(sizes))

    def worst_day(self, sizes: Floats) -> Floats:
        """The least p-value of any single day so far, with a Bonferroni correction. Small days are not tested."""
        layout, counts = self._layout, self._counts(sizes, of_today=True)
        is_small = layout.any_arm((counts.expected > 0) & (counts.expected < _LEAST_EXPECTED))
        logs = np.log(np.fmin(np.where(is_small, 1, self._test(counts)), 1) + _TINY)
        # Each group's logs are moved below all of the previous group's, so that one running minimum serves them all.
        floors = _LOG_RANGE * layout.group
        least: Floats = np.exp(np.minimum.accumulate(logs - floors) + floors)
        return least * layout.looks_so_far

    def p_value_across_groups(self, sizes: Floats, p_values: Floats) -> float:
        """The test of each variant's total over the groups that pass alone, where a small bias may add up."""
        layout = self._layout
        if layout.group[-1] == 0:
            return 1.0
        counts = self._counts(sizes)
        rows = layout.is_latest & (p_values >= MISMATCH_P_VALUE) & (counts.expected > 0)
        if np.count_nonzero(np.bincount(layout.group[rows])) < 2:
            return 1.0
        found, expected = (np.bincount(layout.variant[rows], n[rows]) for n in (counts.found, counts.expected))
        df = np.count_nonzero(expected) - 1
        return float(Gamma(df / 2, 0.5).sf(np.nansum((found - expected) ** 2 / expected))) if df > 0 else np.nan


def has_split_changed(layout: Layout, sizes: Floats) -> Mask:
    """Whether the arms' shares have differed between the days so far, by Pearson's test of independence."""
    today = layout.today(sizes)
    totals = layout.running(today)
    # Pearson's statistic is n * (sum(count**2 / (day's total * arm's total)) - 1), whose sum can run over the days.
    ratio_sum = layout.across_arms(layout.running(np.nan_to_num(today**2 / layout.across_arms(today))) / totals)
    df = (layout.arms - 1) * (layout.looks_so_far - 1)
    return _chi_squared_tail(layout, layout.across_arms(totals) * (ratio_sum - 1), df) < _CHANGED_P_VALUE


def _chi_squared_tail(layout: Layout, statistic: Floats, df: Floats) -> Floats:
    """For rows that have their look's values. It is NaN with no degrees of freedom."""
    statistic, df = statistic[layout.look_starts], df[layout.look_starts]
    is_known = (df > 0) & np.isfinite(statistic)
    tails = np.full(len(df), np.nan)
    tails[is_known] = Gamma(df[is_known] / 2, 0.5).sf(statistic[is_known])
    return tails[layout.look]
