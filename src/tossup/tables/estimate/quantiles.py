"""A quantile and its error, from a histogram of its values, by Woodruff's (1952) method.

Of n values, the share that lies below the true q quantile is binomial, with the standard error sqrt(q (1 - q) / n).
Reading the histogram at q plus and minus a few such errors turns that into an error of the quantile itself. No density
has to be estimated.

Arms are compared in pairs, and their values are weighted by block, just as totals are in `uncertainty`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from tossup.tables.aggregate.histograms import Bins, Histogram, Sketch
from tossup.tables.aggregate.keys import Keys, combine_codes, positions_by_code
from tossup.tables.estimate.uncertainty import NO_REFERENCE, ArmEstimate, Blocking

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.tables.estimate.layout import Layout
    from tossup.tables.moments import Indices

# The histogram is read this many standard errors to each side, so that it is read at about the 95% interval's ends.
_SPAN_ERRORS = 2
# A quantile has no error unless this many values lie beyond it. That is the usual rule for a binomial to be normal.
_FEWEST_BEYOND = 5
# A quantile that lies deep in a run of equal values is known exactly. A posterior needs some width, so its error is
# given as this share of its size, plus the least error in case it is 0.
TIED_RELATIVE_ERROR = 1e-9
LEAST_ERROR = 1e-50


class BinnedArms(NamedTuple):
    """A sketch, placed in a layout. The arrays have an entry for each row of the sketch."""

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
        row, arm_block = layout.cell_row[cell[kept]], blocking.cell_arm_block[cell[kept]]
        block = combine_codes(blocking.arm_blocks.stratum[arm_block], sketch.keys.cohort[kept])
        by_arm = positions_by_code(layout.arm[row])
        while len(by_arm) <= layout.arm.max():  # The last arms may have no values.
            by_arm.append(kept[:0])
        return cls(
            layout=layout,
            q=q,
            bins=sketch.bins.take(kept),
            look=layout.look[row],
            block=block,
            share=blocking.arm_blocks.share[arm_block],
            by_arm=by_arm,
        )

    def pair_estimates(self, reference: Indices, design_effects: Floats) -> tuple[ArmEstimate, ArmEstimate]:
        """Each row's arm and its reference, as from `Blocking.pair_estimates`.

        A row's design effect is the factor by which the likeness of a unit's events raises the variance of a share.
        """
        layout = self.layout
        found = np.full((2, len(ArmEstimate._fields), layout.size), np.nan)
        rows = np.flatnonzero(reference != NO_REFERENCE)
        for positions in positions_by_code(combine_codes(layout.arm[rows], layout.arm[reference[rows]])):
            own, theirs = rows[positions], reference[rows[positions]]
            pair = self.by_arm[layout.arm[own[0]]], self.by_arm[layout.arm[theirs[0]]]
            own_weights, their_weights = self._weights(*pair)
            looks = layout.look[own]
            found[0][:, own] = self._measure(pair[0], own_weights, looks, design_effects[own])
            found[1][:, own] = self._measure(pair[1], their_weights, looks, design_effects[theirs])
        return ArmEstimate(*found[0]), ArmEstimate(*found[1])

    def _weights(self, own: Indices, theirs: Indices) -> tuple[Floats, Floats]:
        """The Mantel-Haenszel weight of each value in two arms' rows of the sketch."""
        if own is theirs:
            return np.ones(len(own)), np.ones(len(own))
        blocks, block = np.unique(np.append(self.block[own], self.block[theirs]), return_inverse=True)
        sizes, per_share = np.zeros((2, 2, len(blocks)))
        places = block[: len(own)], block[len(own) :]
        for side, (rows, place) in enumerate(zip((own, theirs), places, strict=True)):
            sizes[side] = np.bincount(place, self.bins.counts[rows], len(blocks))
            per_share[side, place] = 1 / self.share[rows]
        # As in the kernel, the reciprocals of the planned shares make each stratum count by its size.
        weights = np.nan_to_num(per_share.sum(axis=0) * sizes[::-1] / sizes.sum(axis=0), posinf=0)
        return weights[0, places[0]], weights[1, places[1]]

    def _measure(self, rows: Indices, weights: Floats, looks: Indices, design_effects: Floats) -> Floats:
        """The fields of an `ArmEstimate` at each of some looks, from a histogram that grows from look to look."""
        distinct, place = np.unique(self.bins.bin[rows], return_inverse=True)
        counts, bin_weights = np.zeros((2, len(distinct)))
        so_far = Histogram(counts, bin_weights, np.full(len(distinct), np.inf), np.full(len(distinct), -np.inf))
        found = np.empty((len(looks), len(ArmEstimate._fields)))
        start, squared_weights = 0, 0.0
        for i, stop in enumerate(np.searchsorted(self.look[rows], looks, "right")):
            new, where, weight = self.bins.take(rows[start:stop]), place[start:stop], weights[start:stop]
            np.add.at(counts, where, new.counts * (weight > 0))
            np.add.at(bin_weights, where, new.counts * weight)
            np.minimum.at(so_far.lows, where, new.lows)
            np.maximum.at(so_far.highs, where, new.highs)
            squared_weights += float(new.counts @ weight**2)
            size = bin_weights.sum() ** 2 / np.float64(squared_weights)  # Kish's effective sample size
            found[i] = _woodruff(so_far, self.q, size, design_effects[i])
            start = stop
        return found.T

    def today(self) -> tuple[Floats, Floats]:
        """Each row's quantile of that day's own values, and their number."""
        layout = self.layout
        points, sizes = np.zeros((2, layout.size))
        for rows, own in zip(positions_by_code(layout.arm), self.by_arm, strict=True):
            by_day = np.split(own, np.searchsorted(self.look[own], layout.look[rows[1:]]))
            for row, part in zip(rows, by_day, strict=True):
                histogram = self.bins.take(part).histogram()
                points[row], sizes[row] = histogram.quantile(self.q), histogram.counts.sum()
        return points, sizes


def _woodruff(histogram: Histogram, q: float, size: float, design_effect: float) -> tuple[float, ...]:
    """The fields of an `ArmEstimate`, from a histogram that is worth `size` values."""
    if not size > 0:
        return (np.nan,) * len(ArmEstimate._fields)
    effective_size = size / design_effect
    half_span = _SPAN_ERRORS * np.sqrt(q * (1 - q) / effective_size)
    low, centre, high = histogram.quantile(np.clip([q - half_span, q, q + half_span], 0, 1))
    # The longer side counts for more, since tails thin out and values tie.
    shorter, longer = sorted([centre - low, high - centre])
    half_width = (2 * longer + shorter) / 3 if shorter > 0 else longer
    error = max(half_width / _SPAN_ERRORS, TIED_RELATIVE_ERROR * abs(centre) + LEAST_ERROR)
    beyond = round(size * min(q, 1 - q), 6)  # Without rounding, 50 * (1 - 0.9) would fall short of 5.
    variance = error**2 if beyond >= _FEWEST_BEYOND else np.nan
    df = max(2 * half_span * effective_size, 2)  # the number of gaps between the values that the error rests on
    is_multiplicative = 0
    return centre, variance, size, size, df, is_multiplicative


def _matching_cells(keys: Keys, cells: Keys) -> Indices:
    """For each of some keys, a cell of the same groups, variant and day; or -1."""
    pairs = [(keys.groups[name], column) for name, column in cells.groups.items()] + [(keys.variant, cells.variant)]
    if keys.day is not None and cells.day is not None:
        pairs.append((keys.day, cells.day))
    count = len(cells.cohort)
    codes = (np.append(theirs.codes, own.codes_among(theirs)) + 1 for own, theirs in pairs)
    both = combine_codes(np.zeros(count + len(keys.cohort), np.intp), *codes)
    cell_of = np.full(both.max() + 1, -1)
    cell_of[both[:count]] = np.arange(count)
    return cell_of[both[count:]]
