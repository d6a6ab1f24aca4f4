"""How a simulated day's visitors are shared among the arms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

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
    adapts: ClassVar[bool] = False

    def guide(self, look: Look) -> Floats:
        """What it takes from one evening's look to the next day, with the runs on its first axis."""
        return look.prob_best()

    def play(self, runs: Runs, live: NDArray[np.intp], guide: Floats, totals: Floats) -> Floats:
        """Add a day to the totals, and return each arm's visitors."""
        today = runs.split(live, guide, self.visitors, not self.adapts)
        runs.serve(live, today * self.slices, totals)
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
