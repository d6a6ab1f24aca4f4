"""One metric's data in one layout, and the estimates that its fit may ask for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tossup.tables.aggregate.histograms import Sketch
from tossup.tables.estimate.covariates import Adjustment, adjust
from tossup.tables.estimate.quantiles import BinnedArms
from tossup.tables.estimate.uncertainty import NO_REFERENCE, Blocking, Estimates, Side, link, references
from tossup.tables.moments import DENOMINATOR, OUTCOME, Indices, Mask, Moments
from tossup.tables.notes import Code, Note, note

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup._core.models.blocks import Variation
    from tossup.tables.aggregate.cells import Measured
    from tossup.tables.aggregate.keys import Keys
    from tossup.tables.estimate.layout import Layout
    from tossup.tables.needs import Needs


@dataclass(frozen=True, eq=False)
class Grouping:
    """The cells, arranged by some of their groups. It serves every metric."""

    keys: Keys
    layout: Layout
    stratum: Indices  # of each cell
    share: Floats  # its arm's planned share of that
    control: int | None  # the variant's code
    has_units: bool
    parent: Indices | None = None  # where the groups are segments to be pooled, each row's experiment

    @cached_property
    def blocking(self) -> Blocking:
        return Blocking.of(self.layout, self.stratum, self.keys.cohort, self.share)

    @cached_property
    def blocking_by_segment(self) -> Blocking:
        """With every segment as a stratum."""
        segment = self.keys.group_codes(list(self.keys.groups))
        if segment.max() == self.layout.group[-1]:
            return self.blocking
        return Blocking.of(self.layout, segment, self.keys.cohort, self.share)

    @cached_property
    def unblocked(self) -> Blocking:
        return Blocking.whole(self.layout)


@dataclass(frozen=True, eq=False)
class Observed:
    """Arrays have an entry for each of the layout's rows."""

    grouping: Grouping
    needs: Needs
    measured: Measured
    sketch: Sketch | None
    drops_impossible: bool
    is_steady: Mask  # where the cells come from running totals, and the split has not changed
    is_planned: bool = False  # whether the sample was planned, as so many independent visitors
    merit: Floats | None = None  # if given, the arm with the most is the reference, in place of the control

    @property
    def layout(self) -> Layout:
        return self.grouping.layout

    @property
    def is_growing(self) -> bool:
        """Whether a unit's value may grow from day to day."""
        return self.grouping.has_units and not self.needs.is_settled

    @cached_property
    def cells(self) -> Moments:
        return self.layout.by_arm(self.measured.moments)

    @cached_property
    def today(self) -> Moments:
        return self.layout.moments_today(self.cells)

    @cached_property
    def so_far(self) -> Moments:
        return self.layout.running_moments(self.today)

    @cached_property
    def users(self) -> Floats:
        return self.layout.total(self.measured.tallies.users)

    @cached_property
    def has_missing(self) -> Mask:
        return self.layout.total(self.measured.tallies.missing) > 0

    @cached_property
    def has_impossible(self) -> Mask:
        return self.layout.total(self.measured.tallies.impossible) > 0

    @cached_property
    def faults(self) -> list[Note]:
        """Those that the data have, whatever is made of them."""
        needs, products = self.needs, self.so_far.products
        columns = (*needs.required, *needs.covariates)
        faults = []
        if needs.missing == "flag":
            faults.append(note(Code.MISSING, self.has_missing, needs.required))
        if not np.isfinite(products.sum()):
            faults.append(note(Code.NOT_FINITE, ~np.isfinite(products.sum(axis=(1, 2))), columns))
        if needs.rule is not None and not self.drops_impossible:
            faults.append(note(Code.IMPOSSIBLE, self.has_impossible, needs.required, needs.rule.text, None))
        is_waiting = needs.window is not None and needs.window.is_closed
        return [*faults, note(Code.ALL_WAITING if is_waiting else Code.NO_COMPLETE_ROWS, ~(self.so_far.units > 0))]

    @cached_property
    def is_usable(self) -> Mask:
        """Whether it has none of those faults, and something to divide by."""
        is_usable: Mask = self.so_far.total(DENOMINATOR) != 0
        for fault in self.faults:
            is_usable[fault.rows] = False
        return is_usable

    @cached_property
    def reference(self) -> Indices:
        if self.merit is not None:
            return references(self.layout, self.is_usable, self.merit, None)
        return references(self.layout, self.is_usable, self.users, self.grouping.control)

    @cached_property
    def has_fewer_days(self) -> Mask:
        """Whether units joined it on fewer days than they did some other arm, as when it began late or was stopped."""
        layout = self.layout
        if not layout.has_history:
            return np.zeros(layout.size, bool)
        days = layout.running((layout.today(self.measured.tallies.users) > 0).astype(float))
        return (days < layout.most_across_arms(days)) & ~self.is_steady

    @cached_property
    def adjustment(self) -> Adjustment | None:
        covariates = self.measured.covariates
        return adjust(self.so_far, covariates, self.is_usable, self.layout) if covariates else None

    def estimates(self, variation: Variation, *, adjusted: bool = True, by_segment: bool = False) -> Estimates:
        """With `by_segment`, differences between segments are not noise, whether or not their splits differ."""
        slopes = centres = np.zeros_like(self.so_far.origins)
        if adjusted and self.adjustment is not None:
            slopes, centres = self.adjustment.slopes, self.adjustment.centres

        def sides(blocking: Blocking, reference: Indices) -> tuple[Side, Side]:
            return blocking.sides(self.cells, reference, variation, slopes, centres, self.is_steady)

        def in_pairs(reference: Indices) -> tuple[Side, Side]:
            found = sides(self.grouping.blocking_by_segment if by_segment else self.grouping.blocking, reference)
            if self.needs.variance is None or not self.is_steady.any():
                return found
            # A day's rise in a running variance is also of earlier users, so it is no block of its own.
            whole = sides(self.grouping.unblocked, np.where(self.is_steady, reference, NO_REFERENCE))
            own, theirs = np.where(self.is_steady, whole, found)
            return Side(*own), Side(*theirs)

        def alone(rows: Indices) -> Side:
            return sides(self.grouping.unblocked, rows)[0]

        return link(self.layout, self.reference, in_pairs, alone, variation)

    @cached_property
    def binned(self) -> BinnedArms:
        assert self.needs.quantile is not None
        sketch = self.sketch or Sketch.empty(self.grouping.keys)
        return BinnedArms.of(sketch, self.needs.quantile, self.grouping.keys, self.grouping.blocking)

    def quantile_estimates(self, design_effects: Floats) -> Estimates:
        def in_pairs(reference: Indices) -> tuple[Side, Side]:
            return self.binned.sides(reference, design_effects)

        return link(self.layout, self.reference, in_pairs, lambda rows: in_pairs(rows)[0])

    def _in_all_arms(self, values: Floats) -> Floats:
        return self.layout.across_arms(np.where(self.is_usable, values, 0))

    @cached_property
    def _deviation(self) -> Floats:
        squares = self._in_all_arms(self.so_far.squares(OUTCOME))
        return np.sqrt(np.maximum(squares, 0) / self._in_all_arms(self.so_far.units))

    @cached_property
    def variation(self) -> Floats:
        """The outcome's deviation within the arms of each row's look, over its mean."""
        mean = self._in_all_arms(self.so_far.total(OUTCOME)) / self._in_all_arms(self.so_far.units)
        return self._deviation / np.abs(mean)

    @cached_property
    def skewness(self) -> Floats:
        """The outcome's, within those arms; or NaN if the rows do not show it."""
        if self.needs.variance is not None:
            return np.full(self.layout.size, np.nan)
        third = self._in_all_arms(self.so_far.central_cubes()) / self._in_all_arms(self.so_far.units)
        return np.where(self._deviation > 0, third / self._deviation**3, 0)

    def daily_levels(self) -> tuple[Floats, Floats]:
        """What each day alone added: its level, and the size that is from."""
        if self.sketch is not None:
            is_rolled_up = self.is_growing and not self.needs.per_event
            return (np.zeros(self.layout.size),) * 2 if is_rolled_up else self.binned.today()
        is_per_unit = self.is_growing and self.needs.denominator is None and not self.needs.per_event
        sizes = self.so_far.units if is_per_unit else self.today.total(DENOMINATOR)
        return self.today.total(OUTCOME) / sizes, sizes
