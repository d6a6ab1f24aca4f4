"""Whether a lift fades or grows over the days.

Each day gives one gap between a variant and the control. If the lift is steady, those gaps have no trend. Two weighted
regressions look for one: on the day's number, for a steady drift; and on its reciprocal, for a novelty that wears off
quickly. Each slope gets a t test, with the larger of its classical and its robust (HC2) variance. The days are the
independent units, so day-to-day noise of any kind is allowed for. A Bonferroni correction covers the two tests, the
metrics and the variants.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tossup.distributions import StudentT
from tossup.tables.moments import least_by_code, sum_by_code
from tossup.tables.notes import Code, Note

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.tables.estimate.layout import Layout
    from tossup.tables.moments import Mask

FALSE_TRENDS = 0.01  # the chance that an experiment reports any, among all of its metrics and variants
_FEWEST_DAYS = 4  # A line through fewer leaves at most one degree of freedom.
_ROUNDING = 1e-9  # A slope under this share of the control's mean is rounding, however well it fits.


def trends(
    layout: Layout, points: Floats, sizes: Floats, days: Floats, is_control: Mask, is_asked: Mask, metrics: int
) -> list[Note]:
    """A note for each of the asked rows whose arm has a trend.

    `points` and `sizes` are of each row's own day alone, and `days` has that day's number. `metrics` is how many
    metrics the analysis has.
    """
    # Each row's control row, and the weight of a difference between the two.
    control = layout.across_arms(np.arange(layout.size) * is_control).astype(np.intp)
    weights = sizes * sizes[control] / (sizes + sizes[control])
    is_used = layout.any_arm(is_control) & ~is_control & (sizes > 0) & (sizes[control] > 0)
    rows = np.flatnonzero(is_used & np.isfinite(points + points[control]))
    arm, arms = layout.arm[rows], layout.arm.max() + 1
    own, theirs, weights, days = points[rows], points[control[rows]], weights[rows], days[rows]

    def total(values: Floats | Mask) -> Floats:
        return sum_by_code(arm, values, arms)

    def mean(values: Floats) -> Floats:
        return total(weights * values) / total(weights)

    # A constant lift multiplies a mean that may itself drift. Means of both signs can be compared only by their gap.
    base, is_multiplicative = mean(theirs), total(np.minimum(own, theirs) < 0) == 0
    ratio = np.where(is_multiplicative & (base > 0), mean(own) / base, 1)
    gaps = own - ratio[arm] * theirs
    count = total(np.ones(len(rows)))
    rounding = (_ROUNDING * base) ** 2

    def t_statistic(times: Floats) -> Floats:
        times = times - mean(times)[arm]
        spread = total(weights * times * times)
        slope = total(weights * times * gaps) / spread
        residuals = gaps - mean(gaps)[arm] - slope[arm] * times
        leverage = weights * (1 / total(weights)[arm] + times * times / spread[arm])
        classical = total(weights * residuals**2) / (count - 2) / spread
        robust = total((weights * times * residuals) ** 2 / (1 - leverage)) / spread**2
        return np.abs(slope) / np.sqrt(np.fmax(classical, robust) + rounding)

    age = days - least_by_code(arm, days)[arm] + 1
    scores = [t_statistic(age), t_statistic(1 / age)]  # a steady drift, and a novelty that wears off quickly
    score = np.fmax(*scores)

    asked = np.flatnonzero(is_asked & (count >= _FEWEST_DAYS)[layout.arm] & np.isfinite(score)[layout.arm])
    p_values = 2 * len(scores) * StudentT(count[layout.arm[asked]] - 2).sf(score[layout.arm[asked]])
    notes = []
    for row in asked[p_values * metrics * (layout.arms[asked] - 1) < FALSE_TRENDS]:
        own_days = np.flatnonzero(arm == layout.arm[row])
        # The note gives the lift in the first third of the days, and in the last.
        third = math.ceil(len(own_days) / 3)
        first, last = (
            float(weights[part] @ (own - theirs)[part] / abs(weights[part] @ theirs[part]))
            for part in (own_days[:third], own_days[-third:])
        )
        notes.append(Note(_direction(first, last), np.array([row]), (first, last)))
    return notes


def _direction(first: float, last: float) -> Code:
    """Only a lift that is mostly above 0 is said to fade or to grow."""
    if first + last > 0:
        return Code.LIFT_FADES if last < first else Code.LIFT_GROWS
    return Code.LIFT_FALLS if last < first else Code.LIFT_RISES
