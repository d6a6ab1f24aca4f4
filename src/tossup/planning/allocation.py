"""How a simulated day's visitors are sent to the arms, and their outcomes drawn.

The kernel `Runs` holds each run's random stream. `live` gives the positions in it of the runs that have not ended. A
day's *guide* says where each run's visitors go: it is the arms' shares, or for `ConstantThompson` their posteriors.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup._core.serving.experiment import Runs
    from tossup.planning.look import Look

# A table of a binomial CDF covers this many deviations, plus this many counts, on each side of the mean. What lies
# beyond is too unlikely for a uniform draw to reach, even where the mean is small and the tail is a Poisson's.
_TABLE_DEVIATIONS, _TABLE_MARGIN = 9, 30
_MOST_TABLE_ENTRIES = 100_000  # Larger tables would not stay in the cache.


@dataclass(frozen=True)
class Allocation:
    """Visitors are sent in fixed shares, which are met as nearly as whole visitors allow."""

    visitors: int
    trials_per_visitor: float
    minimize: bool
    tables: Floats | None = None
    adapts: ClassVar[bool] = False

    def for_rates(self, shares: Floats, rates: Floats) -> Self:
        """A copy for runs that all convert at these rates. It draws from tables of the CDF, which is faster."""
        fewest = np.floor(shares * self.visitors * (1 + 1e-15))  # A whole number must not be rounded down.
        return self if self.adapts else replace(self, tables=_binomial_tables(fewest, rates))

    def guide(self, look: Look) -> Floats:
        """The next day's guide, from this evening's look. The runs are on its first axis."""
        return look.prob_best()

    def play(self, runs: Runs, live: NDArray[np.intp], guide: Floats, totals: Floats) -> Floats:
        """Add a day to the totals, and return each arm's visitors."""
        today = runs.split(live, guide, self.visitors, not self.adapts)
        if self.tables is None:
            runs.serve(live, today * self.trials_per_visitor, totals)
        else:
            runs.serve_from_tables(live, today, totals, self.tables)
        return today


class DailyThompson(Allocation):
    """Each visitor goes to an arm with its chance to be best as of last night."""

    adapts = True


class ConstantThompson(DailyThompson):
    """Each visitor's choice takes in all earlier results."""

    def guide(self, look: Look) -> Floats:
        return np.moveaxis(np.asarray(look.posterior.parameters), 0, -1)

    def play(self, runs: Runs, live: NDArray[np.intp], guide: Floats, totals: Floats) -> Floats:
        return runs.serve_each(live, np.moveaxis(guide, -1, 0), self.visitors, totals, self.minimize)


def _binomial_tables(trials: Floats, chances: Floats) -> Floats | None:
    """Tabulate each arm's binomial CDF, or return None if it is too large or its outcome is certain.

    A row holds the trials, the first count, and then the CDF from that count on. The kernel needs the number of counts
    to be a power of two.
    """
    reach = _TABLE_DEVIATIONS * np.sqrt(trials * chances * (1 - chances)) + _TABLE_MARGIN
    if reach.max() * len(reach) > _MOST_TABLE_ENTRIES or not ((chances > 0) & (chances < 1)).all():
        return None
    n, p = trials[:, np.newaxis], chances[:, np.newaxis]
    first_count = np.floor(np.maximum(trials * chances - reach, 0))[:, np.newaxis]
    size = 2 ** math.ceil(math.log2(2 * reach.max() + 1))
    counts = first_count + np.arange(size - 1)
    ratios = np.maximum(n - counts, 0) / (counts + 1) * (p / (1 - p))  # Each is P(count + 1) / P(count).
    with np.errstate(divide="ignore"):
        log_masses = np.hstack([np.zeros_like(n), np.log(ratios).cumsum(axis=1)])
    cumulative = np.exp(log_masses - log_masses.max(axis=1, keepdims=True)).cumsum(axis=1)
    return np.hstack([n, first_count, cumulative / cumulative[:, -1:]])
