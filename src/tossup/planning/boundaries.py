"""The boundaries of a group-sequential test, by error spending (Lan and DeMets, 1983).

When a share t of the planned sample is in, the z statistic times sqrt(t) is a Brownian motion at time t. Its drift is 0
if there is no lift. A spending function says how much of an error rate may have been used by each t, and each look's
boundary is the height that is first crossed with the chance that the look adds. So it depends only on the looks so far.

The efficacy boundary spends the chance of a false win. The futility boundary spends the chance of giving up on the
planned lift (Pampallona, Tsiatis and Kim, 2001). The first ignores the second, so a test may go on past futility.
"""

from __future__ import annotations

from functools import lru_cache
from statistics import NormalDist
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from tossup._core.integrating.crossing import heights_crossed
from tossup.distributions import Normal

if TYPE_CHECKING:
    from tossup._checks import Floats

Spending: TypeAlias = Literal["obrien-fleming"] | float

_FAR = 10.0  # This z value stands in for an infinite one, in the search for the drift.


class Schedule(NamedTuple):
    """The looks of one test."""

    shares: tuple[float, ...]  # The share of the planned sample at each look is positive, and never falls.
    is_complete: bool  # The last look ends the test, and so spends all of the error that is left.


def _spent_at_each(schedule: Schedule, error: float, spending: Spending) -> Floats:
    """The part of the `error` rate that each look may use."""
    shares = np.minimum(schedule.shares, 1)
    if schedule.is_complete:
        shares[-1] = 1
    if spending == "obrien-fleming":
        so_far = 2 * Normal(0, 1).cdf(NormalDist().inv_cdf(error / 2) / np.sqrt(shares))
    else:
        so_far = error * shares**spending  # Kim and DeMets (1987)
    return np.diff(so_far, prepend=0)


@lru_cache(maxsize=256)
def efficacy(schedule: Schedule, alpha: float, spending: Spending) -> Floats:
    """The z value at each look above which a variant wins. With no lift, it ever does so with the chance `alpha`."""
    times = np.array(schedule.shares)
    no_floors = np.full(len(times), -np.inf)
    heights = heights_crossed(times, _spent_at_each(schedule, alpha, spending), no_floors)
    boundaries: Floats = heights / np.sqrt(times)
    boundaries.flags.writeable = False
    return boundaries


@lru_cache(maxsize=256)
def futility(schedule: Schedule, alpha: float, beta: float, spending: Spending, drift: float) -> Floats:
    """The z value at each look under which a variant is given up. With this drift, that has the chance `beta`.

    The variant's shortfall from the drift is a Brownian motion too. Its paths end at a floor, where the variant wins.
    """
    times = np.array(schedule.shares)
    floors = drift * times - efficacy(schedule, alpha, spending) * np.sqrt(times)
    shortfalls = heights_crossed(times, _spent_at_each(schedule, beta, spending), floors)
    boundaries: Floats = (drift * times - shortfalls) / np.sqrt(times)
    boundaries.flags.writeable = False
    return boundaries


@lru_cache(maxsize=256)
def planned_drift(schedule: Schedule, alpha: float, beta: float, spending: Spending) -> float:
    """The expected z value of the whole sample at which the power is 1 - beta. The two boundaries then meet."""
    from scipy.optimize import brentq

    last = efficacy(schedule, alpha, spending)[-1]

    def overlap(drift: float) -> float:
        return float(np.clip(futility(schedule, alpha, beta, spending, drift)[-1] - last, -_FAR, _FAR))

    fixed_horizon_drift = -NormalDist().inv_cdf(alpha) - NormalDist().inv_cdf(beta)  # No sequential test needs less.
    return float(brentq(overlap, fixed_horizon_drift - 1, fixed_horizon_drift + _FAR, xtol=1e-6))
