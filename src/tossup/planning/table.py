"""What would have happened under every threshold, from one set of runs."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup.planning.runs import Recorder, Records, run
from tossup.planning.stop import GroupSequential

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup.planning.setup import Setup
    from tossup.planning.truth import Truth
    from tossup.random import Seed


class Table:
    """The runs go on until the strictest limit on doubt is met, and so pass through all the others.

    `wrong` and `right` are the shares of runs with such a winner by each horizon, with axes (horizon,
    limit). `days` and `days_squared` are means for each limit, up to the last horizon.
    """

    def __init__(
        self,
        design: Setup,
        truth: Truth,
        horizons: NDArray[Any],
        runs: int,
        rng: Seed,
        workers: int,
        strictest: int = -1,
    ) -> None:
        if design.stop._is_custom:
            raise TypeError(f"{type(design.stop).__name__} has its own should_stop, so it has no threshold to tune")
        if isinstance(design.stop, GroupSequential):
            raise TypeError("GroupSequential has no threshold to tune; give it an alpha, and simulate the design")
        if design.guardrails or design.min_lift:
            raise ValueError("a threshold is tuned on the metric alone; leave the design's guardrails and min_lift out")
        self.limits = design.stop._limits(getattr(truth.outcome, "sd", 1.0))
        # A record settles a range of limits, so it is entered as +1 at the first and -1 after the last.
        edges = len(self.limits) + 1
        changes, saved = np.zeros((len(horizons), 2, edges), np.int64), np.zeros((2, edges), np.int64)
        last, lock, rising = int(horizons[-1]), threading.Lock(), -self.limits

        def enter(records: Records) -> None:
            first, after = (
                np.bincount(records.is_right * edges + np.searchsorted(rising, -doubt, "right"), minlength=2 * edges)
                for doubt in (records.previous, records.doubt)
            )
            change = (first - after).reshape(2, edges)
            with lock:
                changes[np.searchsorted(horizons, records.day)] += change
                saved[:] += np.outer([last - records.day, last**2 - records.day**2], change[0] + change[1])

        self.runs = len(run(design, truth, runs, rng, workers, recorder=Recorder(self.limits[strictest], enter)).days)
        self.wrong, self.right = np.moveaxis(changes.cumsum(axis=2)[..., :-1].cumsum(axis=0) / self.runs, 1, 0)
        self.days, self.days_squared = [[last], [last**2]] - saved.cumsum(axis=1)[:, :-1] / self.runs

    def loosest(self, false_winner_rate: float) -> NDArray[np.intp]:
        """For each horizon, the first limit from which all stricter ones meet the rate; or len(limits)."""
        worst = np.maximum.accumulate(self.wrong[:, ::-1], axis=1)
        found: NDArray[np.intp] = (worst > false_winner_rate).sum(axis=1)
        return found
