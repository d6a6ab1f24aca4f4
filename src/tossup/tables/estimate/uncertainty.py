"""Every metric's estimate and its error, by one method.

Each arm meets a reference arm within the blocks that they share: the days on which units were first seen, in each
stratum. So a swing that all arms share is not noise, and a split that differs between blocks is no bias. The error is
a sandwich over independent units, with degrees of freedom that follow their number. `_core.models.blocks` has the
formulas. Here the pairs are linked through their reference, into one estimate for each arm.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from tossup._core.models.blocks import Variation, compare_within_blocks
from tossup.tables.aggregate.keys import combined, members

if TYPE_CHECKING:
    from collections.abc import Callable

    from tossup._checks import Floats
    from tossup.tables.estimate.layout import Layout
    from tossup.tables.moments import Indices, Mask, Moments

NO_REFERENCE = -1
_CLEAR = 3  # standard errors above 0, from which a level is safe to divide by
_MOST_VISITS = 1_000_000_000  # to a block, by all of a metric's rows together: about a minute's work


class Plots(NamedTuple):
    """A plot is one arm's part of one block. They are in the order of their arms, strata and cohorts."""

    arm_start: Indices  # each arm's first, and last their number
    block: Indices
    stratum: Indices
    share: Floats  # the arm's planned share of the stratum


class Additions(NamedTuple):
    """The cells, each of which adds to one plot on one day."""

    products: Floats
    order: Indices  # by look
    plot: Indices


class Rows(NamedTuple):
    """What to estimate for each of the layout's rows."""

    arm: Indices
    reference: Indices  # a row, which may be its own; or NO_REFERENCE for no estimate
    cells_known: Indices  # by the end of its look, in the order of the `Additions`
    origins: Floats  # (row, variable)
    slopes: Floats  # the same, of the outcome on each covariate
    centres: Floats  # the same: the covariates' values that the outcome is adjusted to
    is_steady: Mask  # whether to weigh all blocks alike


class Blocking(NamedTuple):
    """How a layout's cells fall into blocks. It serves every metric."""

    layout: Layout
    plots: Plots
    cell_plot: Indices
    cell_order: Indices
    cells_known: Indices

    @classmethod
    def of(cls, layout: Layout, stratum: Indices, cohort: Indices, share: Floats) -> Self:
        """From each cell's codes, and its arm's planned share of its stratum."""
        arm, look, block = layout.arm[layout.cell_row], layout.look[layout.cell_row], combined(stratum, cohort)
        cell_plot = combined(arm, block)
        cell, counts = members(cell_plot), np.bincount(arm[members(cell_plot)])
        if (visits := counts[layout.arm].sum()) > _MOST_VISITS:
            raise ValueError(
                f"days times the rows of the result come to {visits:,}, over the limit of {_MOST_VISITS:,}"
            )
        plots = Plots(np.append(0, np.cumsum(counts)), block[cell], stratum[cell], share[cell])
        return cls(layout, plots, cell_plot, np.argsort(look, kind="stable"), np.cumsum(np.bincount(look))[layout.look])

    @classmethod
    def whole(cls, layout: Layout) -> Self:
        """With one block."""
        zeros = np.zeros(len(layout.cell_row), np.intp)
        return cls.of(layout, zeros, zeros, np.ones(len(zeros)))

    def sides(
        self, cells: Moments, reference: Indices, variation: Variation, slopes: Floats, centres: Floats, is_steady: Mask
    ) -> tuple[Side, Side]:
        """Each row's arm and its reference, on the blocks that they share. The cells must be `Layout.by_arm`."""
        layout = self.layout
        additions = Additions(np.ascontiguousarray(cells.products), self.cell_order, self.cell_plot)
        rows = Rows(layout.arm, reference, self.cells_known, cells.origins[layout.cell], slopes, centres, is_steady)
        own, theirs = compare_within_blocks(additions, self.plots, rows, variation)
        return Side(*own), Side(*theirs)


class Side(NamedTuple):
    """One arm of a pair. It is NaN where the pair has no block in common."""

    level: Floats
    variance: Floats  # of that level; NaN where too few units are left to show it
    exposure: Floats  # the total denominator of an arm in one block that would be as precise
    units: Floats  # and its number of equal units
    df: Floats  # of that variance
    is_multiplicative: Floats  # 1 if a block's effect multiplies the levels, as for values that are not negative


class Estimates(NamedTuple):
    """Of each row's arm, as if the arms were independent. The first fields are those of a `Side`."""

    level: Floats
    variance: Floats
    exposure: Floats
    units: Floats
    own_df: Floats
    df: Floats  # of its comparison with the reference. The difference of two t's that both have it is nearly a t too
    has_nothing_in_common: Mask


def references(layout: Layout, is_usable: Mask, sizes: Floats, control: int | None) -> Indices:
    """For each usable row, that of its look's control, or else of its largest arm."""
    merit = np.where(is_usable, np.where(layout.variant == control, np.inf, sizes), np.nan)
    is_best = merit == layout.most_across_arms(merit)
    best = layout.most_across_arms(np.where(is_best, np.arange(layout.size), NO_REFERENCE))
    return np.where(is_usable, best, NO_REFERENCE)


def link(
    layout: Layout,
    reference: Indices,
    in_pairs: Callable[[Indices], tuple[Side, Side]],
    alone: Callable[[Indices], Side],
    variation: Variation = Variation.CONSTANT,
) -> Estimates:
    """Put all of a look's arms on the mix of blocks that its reference has on average.

    The two functions measure the rows that they are given a reference for. A row that is its own reference takes
    what its pairs found, or stands alone if there are none. If some arm's share of successes would then
    reach 1, they are put on the mix where the reference is lowest, which keeps every lift.
    """
    is_reference = reference == np.arange(layout.size)
    own, theirs = in_pairs(np.where(is_reference, NO_REFERENCE, reference))
    is_paired = np.isfinite(own.level + theirs.level)
    theirs = Side(*(np.where(is_paired, field, np.nan) for field in theirs))

    def mean(values: Floats, weights: Floats) -> Floats:
        return layout.across_arms(values * weights) / layout.across_arms(np.where(np.isnan(values), 0, weights))

    level, exposure = mean(theirs.level, theirs.exposure), layout.most_across_arms(theirs.exposure)
    if is_share := variation == Variation.BINOMIAL:
        is_too_high = (own.level + _CLEAR * np.sqrt(np.nan_to_num(own.variance))) * level > theirs.level
        level = np.where(layout.any_arm(is_too_high), layout.least_across_arms(theirs.level), level)
    variance = mean(theirs.variance * theirs.exposure, theirs.df) / exposure
    pair_df = _satterthwaite(1 / own.exposure, own.df, 1 / theirs.exposure, theirs.df)
    most = (layout.most_across_arms(field) for field in (theirs.units, theirs.df, np.fmax(pair_df, theirs.df)))
    of_reference = level, variance, exposure, *most

    # An arm that met only part of the reference bears the further error of that part.
    dilution = 1 + own.exposure * (1 / theirs.exposure - 1 / exposure)
    can_divide = (own.is_multiplicative > 0) & (theirs.level > _CLEAR * np.sqrt(np.nan_to_num(theirs.variance)))
    scale = np.where(can_divide, level / theirs.level, 1)
    if variation != Variation.CONSTANT:  # a rate's relative variance depends on its level
        of_own, of_theirs, of_whole = (
            (1 - rate if is_share else 1) / (rate * size)
            for rate, size in ((own.level, own.exposure), (theirs.level, theirs.exposure), (level, exposure))
        )
        dilution = np.where(can_divide & (of_own > 0), 1 + np.maximum(of_theirs - of_whole, 0) / of_own, dilution)
    # A share that is scaled up has fewer failures, and so would seem surer than its data are.
    failures_left = np.where(scale > 1, (1 - own.level * scale) / (1 - own.level), 1) if is_share else 1
    of_arm = (
        np.where(can_divide, own.level * scale, own.level + (level - theirs.level)),
        own.variance * dilution * scale * scale,
        own.exposure / dilution / scale * failures_left,
        own.units / dilution,
        own.df,
        np.fmax(pair_df, own.df),
    )
    fields = [np.where(is_reference, *both) for both in zip(of_reference, of_arm, strict=True)]

    is_alone = is_reference & ~layout.any_arm(is_paired)
    if is_alone.any():
        side = alone(np.where(is_alone, reference, NO_REFERENCE))
        fields = [np.where(is_alone, *both) for both in zip((*side[:5], side.df), fields, strict=True)]
    return Estimates._make([*fields, (reference != NO_REFERENCE) & ~is_reference & ~is_paired])


def _satterthwaite(first: Floats, first_df: Floats, second: Floats, second_df: Floats) -> Floats:
    """The degrees of freedom of the sum of two variances."""
    return (first + second) ** 2 / (first * first / first_df + second * second / second_df)
