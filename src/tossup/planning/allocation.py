"""How a simulated day's visitors are shared among the arms."""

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


@dataclass(frozen=True)
class Allocation:
    """In fixed shares, which are met as nearly as whole visitors allow."""

    visitors: int
    slices: float  # as for an `Outcome`
    minimize: bool
    tables: Floats | None = None
    adapts: ClassVar[bool] = False

    def for_rates(self, shares: Floats, rates: Floats) -> Self:
        """For runs that all convert at these rates, whose days can then be drawn from tables."""
        least = np.floor(shares * self.visitors * (1 + 1e-15))
        return self if self.adapts else replace(self, tables=_binomial_tables(least, rates))

    def guide(self, look: Look) -> Floats:
        """What it takes from one evening's look to the next day, with the runs on its first axis."""
        return look.prob_best()

    def play(self, runs: Runs, live: NDArray[np.intp], guide: Floats, totals: Floats) -> Floats:
        """Add a day to the totals, and return each arm's visitors."""
        today = runs.split(live, guide, self.visitors, not self.adapts)
        if self.tables is None:
            runs.serve(live, today * self.slices, totals)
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
    """As the kernel takes them, or None if they would be too large or are not needed."""
    reach = 9 * np.sqrt(trials * chances * (1 - chances)) + 30
    if reach.max() * len(reach) > 100_000 or not ((chances > 0) & (chances < 1)).all():
        return None
    n, p, least = (
        column[:, np.newaxis] for column in (trials, chances, np.floor(np.maximum(trials * chances - reach, 0)))
    )
    counts = least + np.arange(2 ** math.ceil(math.log2(2 * reach.max() + 1)) - 1)
    with np.errstate(divide="ignore"):
        logs = np.c_[0 * n, np.log(np.maximum(n - counts, 0) / (counts + 1) * (p / (1 - p))).cumsum(axis=1)]
    cumulative = np.exp(logs - logs.max(axis=1, keepdims=True)).cumsum(axis=1)
    return np.hstack([n, least, cumulative / cumulative[:, -1:]])
