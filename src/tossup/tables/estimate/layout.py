"""`Layout`: the rows of a result, and the sums that lead from cells to them.

group   an experiment, or a segment of one
arm     a variant in a group
look    a group at the end of one of its days
row     an arm at a look. It holds all of the arm's data so far. An arm has rows from the day that it first appears.

With the arms A and B and two days, one group has two looks and four rows: (day 1, A), (day 1, B), (day 2, A) and (day
2, B). The second stage works on flat arrays over all the rows of all groups, so that it has no Python loop over groups
or days. `running` sums down an arm's days, and `across_arms` sums over a look's arms.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tossup._core.models.accumulation import accumulate
from tossup.comparison.arms import MAX_ARMS
from tossup.tables.aggregate.keys import combine_codes, representatives
from tossup.tables.moments import Indices, Mask, Moments, least_by_code, sum_by_code

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats

_MOST_ROWS = 10_000_000  # Beyond this, a column of ids has more likely been given as a segment or as the time.


@dataclass(frozen=True, eq=False)
class Layout:
    """Rows are in the order of their groups, days and variants. Arrays have an entry for each, unless they say not."""

    look: Indices
    group: Indices
    arm: Indices
    variant: Indices  # the code that the cells have for it
    day: Indices  # the code that the cells have for the look's day
    previous: Indices  # the arm's row at the look before, or -1
    is_latest: Mask  # whether the look is its group's last
    cell: Indices  # one of the arm's cells
    cell_row: Indices  # for each cell, the row of its arm on its day

    @classmethod
    def of(cls, group: Indices, variant: Indices, day: Indices) -> Self:
        """From each cell's codes. Those of the groups have no gaps."""
        cell_arm, cell_look = combine_codes(group, variant), combine_codes(group, day)
        arm_cell, look_cell = representatives(cell_arm), representatives(cell_look)
        if (arms := np.bincount(group[arm_cell]).max()) > MAX_ARMS:
            raise ValueError(f"an experiment has {arms:,} variants, over the limit of {MAX_ARMS:,}")
        first_look = least_by_code(cell_arm, cell_look)
        last_look = np.cumsum(np.bincount(group[look_cell])) - 1  # of each group
        spans = last_look[group[arm_cell]] - first_look + 1
        if spans.sum() > _MOST_ROWS:
            raise ValueError(f"segments, days and variants make {spans.sum():,} rows, over the limit of {_MOST_ROWS:,}")

        # List each arm's rows together, and then sort them by look.
        starts, arm = np.cumsum(spans) - spans, np.repeat(np.arange(len(spans)), spans)
        age = np.arange(len(arm)) - starts[arm]
        order = np.argsort(first_look[arm] + age, kind="stable")
        row_of = representatives(order)
        arm, age = arm[order], age[order]
        look, cell = first_look[arm] + age, arm_cell[arm]
        return cls(
            look=look,
            group=group[cell],
            arm=arm,
            variant=variant[cell],
            day=day[look_cell][look],
            previous=np.where(age > 0, row_of[order - 1], -1),
            is_latest=look == last_look[group[cell]],
            cell=cell,
            cell_row=row_of[starts[cell_arm] + cell_look - first_look[cell_arm]],
        )

    @property
    def size(self) -> int:
        return len(self.look)

    @cached_property
    def look_starts(self) -> Indices:
        """The first row of each look."""
        return np.flatnonzero(np.diff(self.look, prepend=-1))

    @cached_property
    def arms(self) -> Floats:
        """The number of arms in each row's look."""
        return sum_by_code(self.look)[self.look]

    @cached_property
    def first_rows(self) -> Indices:
        """The first row of each row's group."""
        return np.searchsorted(self.group, self.group)

    @cached_property
    def looks_so_far(self) -> Indices:
        return self.look - self.look[self.first_rows] + 1

    @cached_property
    def has_history(self) -> bool:
        """Whether any arm has more than one look."""
        return bool((self.previous >= 0).any())

    def today(self, values: NDArray[Any]) -> Floats:
        """From cells to rows: the sum over each arm's cells of that day alone."""
        return sum_by_code(self.cell_row, values, self.size)

    def running(self, values: Floats) -> Floats:
        """From rows to rows: the sum over each arm's days so far."""
        if not self.has_history:
            return values
        flat = np.ascontiguousarray(values, float).reshape(self.size, -1)
        return accumulate(flat, self.previous).reshape(values.shape)

    def total(self, values: NDArray[Any]) -> Floats:
        """From cells to rows: the sum over each arm's cells so far."""
        return self.running(self.today(values)) if values.any() else np.zeros(self.size)

    def by_arm(self, cells: Moments) -> Moments:
        """The cells' moments, about origins that all of an arm's share."""
        arm = self.arm[self.cell_row]
        return cells.about(cells.shared_origins(arm, self.arm.max() + 1)[arm])

    def moments_today(self, cells: Moments) -> Moments:
        """From cells to rows, as `today`. The cells must have been through `by_arm`."""
        return cells.merged(self.cell_row, cells.origins[self.cell])

    def running_moments(self, today: Moments) -> Moments:
        return Moments(today.origins, self.running(today.products), self.running(today.cubes))

    def across_arms(self, values: NDArray[Any]) -> Floats:
        """Each row's sum over its look's rows. Values that are not finite add nothing."""
        finite = values if values.dtype == bool else np.where(np.isfinite(values), values, 0)
        return sum_by_code(self.look, finite)[self.look]

    def most_across_arms(self, values: Floats) -> Floats:
        """Each row's largest value among its look's rows, apart from NaN."""
        return np.fmax.reduceat(values, self.look_starts)[self.look]

    def least_across_arms(self, values: Floats) -> Floats:
        """Each row's least value among its look's rows, apart from NaN."""
        return np.fmin.reduceat(values, self.look_starts)[self.look]

    def any_arm(self, holds: Mask) -> Mask:
        """For each row, whether the condition holds for any row of its look."""
        return self.across_arms(holds) > 0
