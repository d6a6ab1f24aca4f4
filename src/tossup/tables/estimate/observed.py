"""`Observed`: one metric's data in one layout. It is what `Metric.fit` is given.

A fit usually calls `estimates`, which compares the arms within blocks and adjusts for any covariates. It may also read
the moments themselves, from `so_far`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tossup.tables.aggregate.histograms import Sketch
from tossup.tables.estimate.covariates import Adjustment, adjust
from tossup.tables.estimate.quantiles import BinnedArms
from tossup.tables.estimate.uncertainty import NO_REFERENCE, ArmEstimate, Blocking, Estimates, link, references
from tossup.tables.moments import DENOMINATOR, OUTCOME, Indices, Mask, Moments
from tossup.tables.notes import Code, Note, note

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup._core.models.blocks import VarianceFunction
    from tossup.tables.aggregate.cells import MetricCells
    from tossup.tables.aggregate.keys import Keys
    from tossup.tables.estimate.layout import Layout
    from tossup.tables.needs import Needs


@dataclass(frozen=True, eq=False)
class Grouping:
    """The cells, arranged by experiment and perhaps by some segment columns. All metrics share it."""

    keys: Keys
    layout: Layout
    stratum: Indices  # of each cell
    share: Floats  # for each cell, its arm's planned share of the stratum
    control: int | None  # the control's variant code, if it has any rows
    has_units: bool
    experiment: Indices | None = None  # where the groups are segments to be pooled, each row's experiment

    @property
    def is_pooled(self) -> bool:
        """Whether the groups are segments, whose lifts are pooled, as opposed to whole experiments."""
        return self.experiment is not None

    @cached_property
    def blocking(self) -> Blocking:
        return Blocking.of(self.layout, self.stratum, self.keys.cohort, self.share)

    @cached_property
    def blocking_by_segment(self) -> Blocking:
        """A blocking that takes every segment as a stratum."""
        segment = self.keys.group_codes(list(self.keys.groups))
        if segment.max() == self.layout.group[-1]:
            return self.blocking
        return Blocking.of(self.layout, segment, self.keys.cohort, self.share)

    @cached_property
    def unblocked(self) -> Blocking:
        return Blocking.whole(self.layout)


@dataclass(frozen=True, eq=False)
class Observed:
    """One metric's data. Arrays have an entry for each of the layout's rows, unless they say otherwise."""

    grouping: Grouping
    needs: Needs
    metric_cells: MetricCells
    sketch: Sketch | None
    drops_impossible: bool
    has_constant_split: Mask  # where the cells come from running totals and the split has not changed
    is_planned: bool = False  # whether the sample was planned, as so many independent visitors
    leader_score: Floats | None = (
        None  # if given, the arm with the highest score is the reference, in place of the control
    )

    @property
    def layout(self) -> Layout:
        return self.grouping.layout

    @property
    def is_growing(self) -> bool:
        """Whether a unit's value may grow from day to day."""
        return self.grouping.has_units and not self.needs.is_known_at_once

    @property
    def has_aggregated_rows(self) -> bool:
        """Whether each of the user's rows holds the totals of many independent users."""
        return self.needs.has_totals and not self.grouping.has_units

    @cached_property
    def cells(self) -> Moments:
        """Each cell's moments, about origins that all of an arm's cells share."""
        return self.layout.by_arm(self.metric_cells.moments)

    @cached_property
    def today(self) -> Moments:
        """Each row's moments, of its own day alone."""
        return self.layout.moments_today(self.cells)

    @cached_property
    def so_far(self) -> Moments:
        """Each row's moments, of all days up to its own."""
        return self.layout.running_moments(self.today)

    @cached_property
    def users(self) -> Floats:
        return self.layout.total(self.metric_cells.cell_counts.users)

    @cached_property
    def has_missing(self) -> Mask:
        return self.layout.total(self.metric_cells.cell_counts.missing) > 0

    @cached_property
    def has_impossible(self) -> Mask:
        return self.layout.total(self.metric_cells.cell_counts.impossible) > 0

    @cached_property
    def faults(self) -> list[Note]:
        """The faults in the data that would stop any kind of metric from having an estimate."""
        needs, products = self.needs, self.so_far.products
        columns = (*needs.required, *needs.covariates)
        faults = []
        if needs.missing == "flag":
            faults.append(note(Code.MISSING, self.has_missing, needs.required))
        if not np.isfinite(products.sum()):
            faults.append(note(Code.NOT_FINITE, ~np.isfinite(products.sum(axis=(1, 2))), columns))
        if needs.constraint is not None and not self.drops_impossible:
            faults.append(note(Code.IMPOSSIBLE, self.has_impossible, needs.required, needs.constraint.text, None))
        is_waiting = needs.window is not None and needs.window.is_closed
        return [*faults, note(Code.ALL_WAITING if is_waiting else Code.NO_COMPLETE_ROWS, ~(self.so_far.units > 0))]

    @cached_property
    def is_usable(self) -> Mask:
        """Whether the row has none of the `faults`, and a denominator that is not 0."""
        is_usable: Mask = self.so_far.total(DENOMINATOR) != 0
        for fault in self.faults:
            is_usable[fault.rows] = False
        return is_usable

    @cached_property
    def reference(self) -> Indices:
        """The row that each row is compared with."""
        if self.leader_score is not None:
            return references(self.layout, self.is_usable, self.leader_score, control=None)
        return references(self.layout, self.is_usable, self.users, self.grouping.control)

    @cached_property
    def has_fewer_days(self) -> Mask:
        """Whether the arm gained units on fewer days than some other arm, as when it began late or was stopped."""
        layout = self.layout
        if not layout.has_history:
            return np.zeros(layout.size, bool)
        days = layout.running((layout.today(self.metric_cells.cell_counts.users) > 0).astype(float))
        return (days < layout.most_across_arms(days)) & ~self.has_constant_split

    @cached_property
    def adjustment(self) -> Adjustment | None:
        covariates = self.metric_cells.covariates
        return adjust(self.so_far, covariates, self.is_usable, self.layout) if covariates else None

    def estimates(
        self, variance_function: VarianceFunction, *, adjusted: bool = True, by_segment: bool = False
    ) -> Estimates:
        """Each row's total outcome over its total denominator, with the error of that.

        `adjusted` applies any covariates. `by_segment` makes each segment a stratum, so that differences between
        segments are not counted as noise.
        """
        slopes = centres = np.zeros_like(self.so_far.origins)
        if adjusted and self.adjustment is not None:
            slopes, centres = self.adjustment.slopes, self.adjustment.centres

        def pair_estimates(blocking: Blocking, reference: Indices) -> tuple[ArmEstimate, ArmEstimate]:
            return blocking.pair_estimates(
                self.cells, reference, variance_function, slopes, centres, self.has_constant_split
            )

        def in_pairs(reference: Indices) -> tuple[ArmEstimate, ArmEstimate]:
            found = pair_estimates(
                self.grouping.blocking_by_segment if by_segment else self.grouping.blocking, reference
            )
            if self.needs.variance is None or not self.has_constant_split.any():
                return found
            # A day's rise in a running variance is also of earlier users, so it is no block of its own.
            whole = pair_estimates(self.grouping.unblocked, np.where(self.has_constant_split, reference, NO_REFERENCE))
            own, theirs = np.where(self.has_constant_split, whole, found)
            return ArmEstimate(*own), ArmEstimate(*theirs)

        def alone(rows: Indices) -> ArmEstimate:
            return pair_estimates(self.grouping.unblocked, rows)[0]

        return link(self.layout, self.reference, in_pairs, alone, variance_function)

    @cached_property
    def binned(self) -> BinnedArms:
        assert self.needs.quantile is not None
        sketch = self.sketch or Sketch.empty(self.grouping.keys)
        return BinnedArms.of(sketch, self.needs.quantile, self.grouping.keys, self.grouping.blocking)

    def quantile_estimates(self, design_effects: Floats) -> Estimates:
        """Each row's quantile, with its error. `BinnedArms.pair_estimates` defines the design effects."""

        def in_pairs(reference: Indices) -> tuple[ArmEstimate, ArmEstimate]:
            return self.binned.pair_estimates(reference, design_effects)

        return link(self.layout, self.reference, in_pairs, lambda rows: in_pairs(rows)[0])

    def _in_all_arms(self, values: Floats) -> Floats:
        return self.layout.across_arms(np.where(self.is_usable, values, 0))

    @cached_property
    def _deviation(self) -> Floats:
        squares = self._in_all_arms(self.so_far.squares(OUTCOME))
        return np.sqrt(np.maximum(squares, 0) / self._in_all_arms(self.so_far.units))

    @cached_property
    def coefficient_of_variation(self) -> Floats:
        """The outcome's standard deviation within the arms of each row's look, over the size of its mean."""
        mean = self._in_all_arms(self.so_far.total(OUTCOME)) / self._in_all_arms(self.so_far.units)
        return self._deviation / np.abs(mean)

    @cached_property
    def skewness(self) -> Floats:
        """The outcome's skewness within the arms of each row's look, or NaN if the rows do not show it."""
        if self.needs.variance is not None:
            return np.full(self.layout.size, np.nan)
        third = self._in_all_arms(self.so_far.central_cubes()) / self._in_all_arms(self.so_far.units)
        return np.where(self._deviation > 0, third / self._deviation**3, 0)

    def daily_points(self) -> tuple[Floats, Floats]:
        """The point estimate from each row's own day alone, and the size of the sample behind it."""
        if self.sketch is not None:
            is_rolled_up = self.is_growing and not self.needs.per_event
            if is_rolled_up:  # A quantile of growing totals has no part that belongs to one day.
                nothing = np.zeros(self.layout.size)
                return nothing, nothing
            return self.binned.today()
        is_per_unit = self.is_growing and self.needs.denominator is None and not self.needs.per_event
        sizes = self.so_far.units if is_per_unit else self.today.total(DENOMINATOR)
        return self.today.total(OUTCOME) / sizes, sizes
