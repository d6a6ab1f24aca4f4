"""A quantile's two sides of a pair, from the bins of its values.

Values are weighted by block as totals are. The share of them below the quantile is binomial, and its error is carried
back through the histogram (Woodruff, 1952).
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from tossup.tables.aggregate.histograms import Bins, Histogram, Sketch
from tossup.tables.aggregate.keys import Keys, combined, positions_by_code
from tossup.tables.estimate.uncertainty import NO_REFERENCE, Blocking, Side

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.tables.estimate.layout import Layout
    from tossup.tables.moments import Indices

_REACH = 2  # the standard errors over which a quantile's density is measured
_FEWEST_BEYOND = 5  # values on the far side of a quantile, for it to have an error
TIED = 1e-9  # the relative error of a quantile that lies deep in a run of equal values, and so is known
LEAST_ERROR = 1e-50


class BinnedArms(NamedTuple):
    """A sketch, placed in a layout. The arrays have an entry for each of its rows."""

    layout: Layout
    q: float
    bins: Bins
    look: Indices
    block: Indices
    share: Floats
    by_arm: list[Indices]  # each arm's rows of the sketch, in the order of their looks

    @classmethod
    def of(cls, sketch: Sketch, q: float, keys: Keys, blocking: Blocking) -> Self:
        """`keys` are those of the layout's cells."""
        layout, cell = blocking.layout, _matching_cells(sketch.keys, keys)
        kept = np.flatnonzero(cell >= 0)
        kept = kept[np.argsort(layout.cell_row[cell[kept]], kind="stable")]
        row, plot = layout.cell_row[cell[kept]], blocking.cell_plot[cell[kept]]
        block = combined(blocking.plots.stratum[plot], sketch.keys.cohort[kept])
        by_arm = positions_by_code(layout.arm[row])
        by_arm += [kept[:0]] * (layout.arm.max() + 1 - len(by_arm))
        return cls(layout, q, sketch.bins.take(kept), layout.look[row], block, blocking.plots.share[plot], by_arm)

    def sides(self, reference: Indices, design_effects: Floats) -> tuple[Side, Side]:
        """As `Blocking.sides`. A row's design effect is how many times more variable its clustering makes a share."""
        layout, found = self.layout, np.full((2, len(Side._fields), self.layout.size), np.nan)
        rows = np.flatnonzero(reference != NO_REFERENCE)
        for positions in positions_by_code(combined(layout.arm[rows], layout.arm[reference[rows]])):
            own, theirs = rows[positions], reference[rows[positions]]
            pair = self.by_arm[layout.arm[own[0]]], self.by_arm[layout.arm[theirs[0]]]
            for side, (bins, weights, whose) in enumerate(zip(pair, self._weights(*pair), (own, theirs), strict=True)):
                found[side][:, own] = self._measure(bins, weights, layout.look[own], design_effects[whose])
        return Side(*found[0]), Side(*found[1])

    def _weights(self, own: Indices, theirs: Indices) -> tuple[Floats, Floats]:
        """Of each value in these rows of the sketch."""
        if own is theirs:
            return np.ones(len(own)), np.ones(len(own))
        blocks, block = np.unique(np.append(self.block[own], self.block[theirs]), return_inverse=True)
        sizes, per_share = np.zeros((2, 2, len(blocks)))
        places = block[: len(own)], block[len(own) :]
        for side, (rows, place) in enumerate(zip((own, theirs), places, strict=True)):
            sizes[side], per_share[side, place] = (
                np.bincount(place, self.bins.counts[rows], len(blocks)),
                1 / self.share[rows],
            )
        weights = np.nan_to_num(per_share.sum(axis=0) * sizes[::-1] / sizes.sum(axis=0), posinf=0)
        return weights[0, places[0]], weights[1, places[1]]

    def _measure(self, rows: Indices, weights: Floats, looks: Indices, design_effects: Floats) -> Floats:
        """The fields of a `Side` at each of some looks, which are in order."""
        distinct, place = np.unique(self.bins.bin[rows], return_inverse=True)
        counts, masses = np.zeros((2, len(distinct)))
        so_far = Histogram(counts, masses, np.full(len(distinct), np.inf), np.full(len(distinct), -np.inf))
        found, start, squared_weights = np.empty((len(looks), len(Side._fields))), 0, 0.0
        for i, stop in enumerate(np.searchsorted(self.look[rows], looks, "right")):
            new, where, weight = self.bins.take(rows[start:stop]), place[start:stop], weights[start:stop]
            np.add.at(counts, where, new.counts * (weight > 0))
            np.add.at(masses, where, new.counts * weight)
            np.minimum.at(so_far.lows, where, new.lows)
            np.maximum.at(so_far.highs, where, new.highs)
            start, squared_weights = stop, squared_weights + float(new.counts @ weight**2)
            found[i] = _woodruff(so_far, self.q, masses.sum() ** 2 / np.float64(squared_weights), design_effects[i])
        return found.T

    def today(self) -> tuple[Floats, Floats]:
        """Each row's quantile of that day's own values, and their number."""
        layout, (levels, sizes) = self.layout, np.zeros((2, self.layout.size))
        for rows, own in zip(positions_by_code(layout.arm), self.by_arm, strict=True):
            for row, part in zip(
                rows, np.split(own, np.searchsorted(self.look[own], layout.look[rows[1:]])), strict=True
            ):
                histogram = self.bins.take(part).histogram()
                levels[row], sizes[row] = histogram.quantile(self.q), histogram.counts.sum()
        return levels, sizes


def _woodruff(histogram: Histogram, q: float, size: float, design_effect: float) -> tuple[float, ...]:
    if not size > 0:
        return (np.nan,) * len(Side._fields)
    independent = size / design_effect
    reach = _REACH * np.sqrt(q * (1 - q) / independent)
    low, centre, high = histogram.quantile(np.clip([q - reach, q, q + reach], 0, 1))
    # The longer side counts for more, since tails thin out and values tie.
    shorter, longer = sorted([centre - low, high - centre])
    error = max(((2 * longer + shorter) / 3 if shorter > 0 else longer) / _REACH, TIED * abs(centre) + LEAST_ERROR)
    variance = error**2 if round(size * min(q, 1 - q), 6) >= _FEWEST_BEYOND else np.nan
    gaps = max(2 * reach * independent, 2)  # between the values that the error rests on
    return centre, variance, size, size, gaps, 0


def _matching_cells(keys: Keys, cells: Keys) -> Indices:
    """For each of some keys, a cell of the same groups, variant and day; or -1."""
    pairs = [(keys.groups[name], column) for name, column in cells.groups.items()] + [(keys.variant, cells.variant)]
    if keys.day is not None and cells.day is not None:
        pairs.append((keys.day, cells.day))
    count = len(cells.cohort)
    codes = (np.append(theirs.codes, own.codes_among(theirs)) + 1 for own, theirs in pairs)
    both = combined(np.zeros(count + len(keys.cohort), np.intp), *codes)
    cell_of = np.full(both.max() + 1, -1)
    cell_of[both[:count]] = np.arange(count)
    return cell_of[both[count:]]
