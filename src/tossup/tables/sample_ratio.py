"""Tests that the variants' sizes fit the intended split."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import Floats, listing, real_array
from tossup.distributions import Gamma

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike

    from tossup.tables.layout import Layout

MISMATCH = 0.001  # the p-value under which a split is reported as broken

Split = Mapping[Any, float] | Mapping[Any, Mapping[Any, float]]


class SampleRatio:
    """Arrays have an entry for each of the layout's rows."""

    def __init__(self, layout: Layout, split: Split | None, by: Sequence[str], *, adapts: bool) -> None:
        """`by` are the keys that name an experiment. Where the split `adapts` to results, there is nothing to test."""
        self._layout, weights, named = layout, np.ones(len(layout.slot)), np.zeros(len(layout.slot))
        if split is not None:
            weights, named = _weights(layout, split, by)
        self._shares, self._df = weights / layout.across_arms(weights), layout.across_arms(weights > 0) - 1
        self.lacks_an_arm, self._df = self._df + 1 < named, self._df * (not adapts)

    def p_value(self, sizes: Floats) -> Floats:
        """Pearson's test. Anyone in an arm that was to have no share fails it."""
        layout = self._layout
        expected = self._shares * layout.across_arms(sizes)
        statistic = layout.across_arms((sizes - expected) ** 2 / expected)
        p = np.full(len(sizes), np.nan)
        known = (self._df > 0) & (layout.across_arms(~np.isfinite(sizes)) == 0) & (statistic >= 0)
        p[known] = _chi_squared(self._df[known]).sf(statistic[known])
        return np.where(layout.across_arms((sizes > 0) & ~(self._shares > 0)) > 0, 0, p)

    def worst_day(self, slot_sizes: Floats) -> Floats:
        """The least p-value of any one day so far, times the number of days. Days that are too small have none."""
        layout = self._layout
        sizes = layout.today(slot_sizes)
        small = layout.across_arms((self._shares * layout.across_arms(sizes) < 5) & (self._shares > 0)) > 0
        logs = np.log(np.fmin(np.where(small, 1, self.p_value(sizes)), 1) + 1e-300)
        least: Floats = np.exp(np.minimum.accumulate(logs - 1000 * layout.segment) + 1000 * layout.segment)
        return least * layout.day_number

    def across_segments(self, sizes: Floats) -> float:
        """The test of each variant's total over the segments that pass alone, where a small bias may add up."""
        layout = self._layout
        rows = layout.is_latest & (self.p_value(sizes) >= MISMATCH) & (self._shares > 0)
        if len(np.unique(layout.segment[rows])) < 2:
            return 1.0
        found, expected = (
            np.bincount(layout.variant[rows], n[rows]) for n in (sizes, self._shares * layout.across_arms(sizes))
        )
        df = np.count_nonzero(expected) - 1
        return float(_chi_squared(df).sf(np.nansum((found - expected) ** 2 / expected))) if df > 0 else np.nan


def _chi_squared(df: ArrayLike) -> Gamma:
    return Gamma(np.divide(df, 2), 0.5)


def planned_split(weights: Sequence[float], variants: Sequence[Any], control: Any) -> Split | None:
    """A design's weights have no names, but its first arm is the control."""
    if len(set(weights)) == 1:
        return None
    if control is None or len(set(weights[1:])) > 1:
        raise ValueError(f"the design splits traffic as {list(weights)}; say which variant has which share with split")
    return {variant: weights[variant != control] for variant in variants}


def _weights(layout: Layout, split: Mapping[Any, Any], by: Sequence[str]) -> tuple[Floats, Floats]:
    """Each row's share, and the number of arms that its experiment was to have."""
    if not (by and split and all(isinstance(shares, Mapping) for shares in split.values())):
        present, which = np.unique(layout.variant, return_inverse=True)
        shares = _shares(split, [layout.variants[variant] for variant in present])
        return shares[which], np.full(len(layout.slot), np.count_nonzero([*split.values()]), float)
    weights, named = np.empty((2, len(layout.slot)))
    for row, (*segment, variant) in enumerate(layout.labels(*by, "variant")):
        key = tuple(segment) if len(by) > 1 else segment[0]
        if key not in split:
            raise ValueError(f"split has shares for the experiments {listing(split)}, but not for {key!r}")
        weights[row], named[row] = _shares(split[key], [variant])[0], np.count_nonzero([*split[key].values()])
    return weights, named


def _shares(split: Mapping[Any, float], variants: Sequence[Any]) -> Floats:
    given = real_array([*split.values()], "split")
    if not (np.isfinite(given) & (given >= 0)).all() or not given.any() or not all(name in split for name in variants):
        raise ValueError(f"split needs a share, of 0 or more, for each of {listing(variants)}, but is {split!r}")
    return np.array([split[name] for name in variants], dtype=float)
