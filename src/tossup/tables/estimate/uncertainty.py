"""Every metric's point estimate and its error, by one method.

A block is the units that were first seen on one day, in one stratum. Each arm is compared with a reference arm, usually
the control, within the blocks that the two share. So a swing that all arms share is not counted as noise, and a split
that differs between blocks causes no bias. The variance is a sandwich estimate over independent units, with degrees of
freedom that follow their number. The kernel `_core.models.blocks` has the formulas for one pair.

Each pair may share different blocks, so each pair has its own estimate of the reference. But `compare` needs one
posterior for each arm. `link` therefore gives the reference its average over the pairs, and moves each other arm so
that it keeps its ratio to the reference, or its difference where a ratio makes no sense.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from tossup._core.models.blocks import VarianceFunction, compare_within_blocks
from tossup.tables.aggregate.keys import combine_codes, representatives

if TYPE_CHECKING:
    from collections.abc import Callable

    from tossup._checks import Floats
    from tossup.tables.estimate.layout import Layout
    from tossup.tables.moments import Indices, Mask, Moments

NO_REFERENCE = -1
# A point estimate is safe to divide by, or is clear of a limit, when it is this many standard errors away.
_CLEAR_ERRORS = 3
# The kernel visits each of an arm's blocks for each of its rows. This many visits take about a minute.
_MOST_VISITS = 1_000_000_000


class ArmBlocks(NamedTuple):
    """An arm block is one arm's units in one block. They are listed in the order of their arms, strata and cohorts."""

    arm_start: Indices  # the position of each arm's first, and at the end the number of them all
    block: Indices
    stratum: Indices
    share: Floats  # the arm's planned share of the stratum


class CellSums(NamedTuple):
    """The cells' sums of products. Each cell adds to one arm block on one day."""

    products: Floats
    order: Indices  # the cells, sorted by look
    arm_block: Indices


class Rows(NamedTuple):
    """What to estimate for each of the layout's rows."""

    arm: Indices
    reference: Indices  # a row, which may be its own; or NO_REFERENCE for no estimate
    cells_known: Indices  # how many cells, in `CellSums.order`, are known by the end of the row's look
    origins: Floats  # (row, variable)
    slopes: Floats  # (row, variable): of the outcome on each covariate
    centres: Floats  # (row, variable): the covariates' values that the outcome is adjusted to
    has_constant_split: Mask  # whether to weigh all blocks alike


class Blocking(NamedTuple):
    """How a layout's cells fall into blocks. It serves every metric."""

    layout: Layout
    arm_blocks: ArmBlocks
    cell_arm_block: Indices
    cell_order: Indices
    cells_known: Indices

    @classmethod
    def of(cls, layout: Layout, stratum: Indices, cohort: Indices, share: Floats) -> Self:
        """From each cell's codes, and its arm's planned share of its stratum."""
        arm = layout.arm[layout.cell_row]
        look = layout.look[layout.cell_row]
        block = combine_codes(stratum, cohort)
        cell_arm_block = combine_codes(arm, block)
        cell = representatives(cell_arm_block)
        counts = np.bincount(arm[cell])
        if (visits := counts[layout.arm].sum()) > _MOST_VISITS:
            raise ValueError(
                f"days times the rows of the result come to {visits:,}, over the limit of {_MOST_VISITS:,}"
            )
        arm_start = np.append(0, np.cumsum(counts))
        return cls(
            layout=layout,
            arm_blocks=ArmBlocks(arm_start, block=block[cell], stratum=stratum[cell], share=share[cell]),
            cell_arm_block=cell_arm_block,
            cell_order=np.argsort(look, kind="stable"),
            cells_known=np.cumsum(np.bincount(look))[layout.look],
        )

    @classmethod
    def whole(cls, layout: Layout) -> Self:
        """A blocking that puts all of an arm's cells in one block."""
        zeros = np.zeros(len(layout.cell_row), np.intp)
        return cls.of(layout, stratum=zeros, cohort=zeros, share=np.ones(len(zeros)))

    def pair_estimates(
        self,
        cells: Moments,
        reference: Indices,
        variance_function: VarianceFunction,
        slopes: Floats,
        centres: Floats,
        has_constant_split: Mask,
    ) -> tuple[ArmEstimate, ArmEstimate]:
        """Each row's arm and its reference, on the blocks that they share. The cells must be `Layout.by_arm`."""
        layout = self.layout
        additions = CellSums(np.ascontiguousarray(cells.products), self.cell_order, self.cell_arm_block)
        rows = Rows(
            arm=layout.arm,
            reference=reference,
            cells_known=self.cells_known,
            origins=cells.origins[layout.cell],
            slopes=slopes,
            centres=centres,
            has_constant_split=has_constant_split,
        )
        own, theirs = compare_within_blocks(additions, self.arm_blocks, rows, variance_function)
        return ArmEstimate(*own), ArmEstimate(*theirs)


class ArmEstimate(NamedTuple):
    """One arm of a pair, for each row. The fields are NaN where the pair has no block in common."""

    point: Floats
    variance: Floats  # of that estimate; NaN where too few units are left to show it
    exposure: Floats  # the effective total denominator: that of one unweighted block which would be as precise
    units: Floats  # the effective number of units
    df: Floats  # of that variance
    is_multiplicative: Floats  # 1 if a block's effect multiplies the estimates, as for values that are not negative


class Estimates(NamedTuple):
    """Each row's arm after `link`, as if the arms were independent. The first five fields are as in `ArmEstimate`."""

    point: Floats
    variance: Floats
    exposure: Floats
    units: Floats
    own_df: Floats
    df: Floats  # of its comparison with the reference. The difference of two t's that both have it is nearly a t too
    has_nothing_in_common: Mask


def references(layout: Layout, is_usable: Mask, sizes: Floats, control: int | None) -> Indices:
    """Each usable row's reference: the row of its look's control, or failing that of the arm with the greatest size."""
    leader_score = np.where(is_usable, np.where(layout.variant == control, np.inf, sizes), np.nan)
    is_best = leader_score == layout.most_across_arms(leader_score)
    best = layout.most_across_arms(np.where(is_best, np.arange(layout.size), NO_REFERENCE))
    return np.where(is_usable, best, NO_REFERENCE)


def link(
    layout: Layout,
    reference: Indices,
    in_pairs: Callable[[Indices], tuple[ArmEstimate, ArmEstimate]],
    alone: Callable[[Indices], ArmEstimate],
    variance_function: VarianceFunction = VarianceFunction.CONSTANT,
) -> Estimates:
    """Put all of a look's arms on the mix of blocks that its reference has on average.

    `in_pairs` and `alone` take a reference for each row, and estimate the rows that have one. The reference arm itself
    takes the average of what its pairs found, or is estimated alone if it is in no pair.
    """
    is_reference = reference == np.arange(layout.size)
    own, theirs = in_pairs(np.where(is_reference, NO_REFERENCE, reference))
    is_paired = np.isfinite(own.point + theirs.point)
    theirs = ArmEstimate(*(np.where(is_paired, field, np.nan) for field in theirs))
    pair_df = _satterthwaite(1 / own.exposure, own.df, 1 / theirs.exposure, theirs.df)

    of_reference = _average_reference(layout, own, theirs, pair_df, variance_function)
    of_arm = _moved_with_reference(own, theirs, of_reference, pair_df, variance_function)
    fields = [np.where(is_reference, *both) for both in zip(of_reference, of_arm, strict=True)]

    is_alone = is_reference & ~layout.any_arm(is_paired)
    if is_alone.any():
        arm = alone(np.where(is_alone, reference, NO_REFERENCE))
        of_lone_arm = _Linked(arm.point, arm.variance, arm.exposure, arm.units, own_df=arm.df, df=arm.df)
        fields = [np.where(is_alone, *both) for both in zip(of_lone_arm, fields, strict=True)]
    has_nothing_in_common = (reference != NO_REFERENCE) & ~is_reference & ~is_paired
    return Estimates._make([*fields, has_nothing_in_common])


class _Linked(NamedTuple):
    """The numeric fields of `Estimates`."""

    point: Floats
    variance: Floats
    exposure: Floats
    units: Floats
    own_df: Floats
    df: Floats


def _average_reference(
    layout: Layout, own: ArmEstimate, theirs: ArmEstimate, pair_df: Floats, variance_function: VarianceFunction
) -> _Linked:
    """The reference's estimate over all of its pairs. Every row of a look gets the same one."""

    def mean(values: Floats, weights: Floats) -> Floats:
        return layout.across_arms(values * weights) / layout.across_arms(np.where(np.isnan(values), 0, weights))

    point = mean(theirs.point, theirs.exposure)
    if variance_function == VarianceFunction.BINOMIAL:
        # Scaling might take some arm's share of successes to 1. The reference's lowest estimate avoids that, and still
        # keeps every lift.
        upper_bound = own.point + _CLEAR_ERRORS * np.sqrt(np.nan_to_num(own.variance))
        would_reach_one = upper_bound * point > theirs.point
        point = np.where(layout.any_arm(would_reach_one), layout.least_across_arms(theirs.point), point)
    exposure = layout.most_across_arms(theirs.exposure)
    return _Linked(
        point=point,
        variance=mean(theirs.variance * theirs.exposure, theirs.df) / exposure,
        exposure=exposure,
        units=layout.most_across_arms(theirs.units),
        own_df=layout.most_across_arms(theirs.df),
        df=layout.most_across_arms(np.fmax(pair_df, theirs.df)),
    )


def _moved_with_reference(
    own: ArmEstimate, theirs: ArmEstimate, average: _Linked, pair_df: Floats, variance_function: VarianceFunction
) -> _Linked:
    """Scale or shift each arm by as much as takes its pair's estimate of the reference, `theirs`, to the `average`."""
    is_share = variance_function == VarianceFunction.BINOMIAL
    is_clear_of_zero = theirs.point > _CLEAR_ERRORS * np.sqrt(np.nan_to_num(theirs.variance))
    can_divide = (own.is_multiplicative > 0) & is_clear_of_zero
    scale = np.where(can_divide, average.point / theirs.point, 1)

    # An arm that met only part of the reference must bear the further error of that part.
    inflation = 1 + own.exposure * (1 / theirs.exposure - 1 / average.exposure)
    if variance_function != VarianceFunction.CONSTANT:

        def relative_variance(rate: Floats, exposure: Floats) -> Floats:
            return (1 - rate if is_share else 1) / (rate * exposure)

        of_own = relative_variance(own.point, own.exposure)
        excess = relative_variance(theirs.point, theirs.exposure) - relative_variance(average.point, average.exposure)
        inflation = np.where(can_divide & (of_own > 0), 1 + np.maximum(excess, 0) / of_own, inflation)

    exposure = own.exposure / inflation / scale
    if is_share:  # A share that is scaled up has fewer failures, and so would seem surer than its data are.
        exposure = exposure * np.where(scale > 1, (1 - own.point * scale) / (1 - own.point), 1)
    return _Linked(
        point=np.where(can_divide, own.point * scale, own.point + (average.point - theirs.point)),
        variance=own.variance * inflation * scale * scale,
        exposure=exposure,
        units=own.units / inflation,
        own_df=own.df,
        df=np.fmax(pair_df, own.df),
    )


def _satterthwaite(first: Floats, first_df: Floats, second: Floats, second_df: Floats) -> Floats:
    """The degrees of freedom of the sum of two variances."""
    return (first + second) ** 2 / (first * first / first_df + second * second / second_df)
