"""One metric's totals in the simulated runs that are still going."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup._core.serving.experiment import Runs
from tossup.planning.traffic import information

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.planning.outcomes import Outcome
    from tossup.planning.traffic import Steps


class Tally:
    """Totals have axes (statistic, run, arm). The statistics are the sum, the visitors, and perhaps the squares."""

    def __init__(self, outcome: Outcome, means: Floats, key: NDArray[np.uint64], first_run: int, steps: Steps) -> None:
        self.outcome = outcome
        self.runs = Runs(key, first_run, *np.broadcast_arrays(*outcome.law(means)))
        self.by_step = [np.zeros((outcome.statistics, *means.shape))]
        self._weights = information(steps.shares)[:, np.newaxis] / steps.shares  # of a visitor, by step and arm

    def of_step(self, step: int) -> Floats:
        """The totals that a day of this step of a ramp adds to."""
        if step == len(self.by_step):
            self.by_step.append(np.zeros_like(self.by_step[0]))
        return self.by_step[step]

    def keep(self, runs: NDArray[np.intp]) -> None:
        self.by_step = [totals.take(runs, axis=1) for totals in self.by_step]

    def totals(self) -> Floats:
        return self.by_step[0] if len(self.by_step) == 1 else np.sum(self.by_step, axis=0)

    def effective_totals(self) -> Floats:
        """What they are worth to `analyze`, which compares the arms within each day, and so within each step."""
        if len(self.by_step) == 1:
            return self.by_step[0]
        by_step, weights = np.array(self.by_step), self._weights[: len(self.by_step), np.newaxis]
        total, visitors = ((weights * by_step[:, statistic]).sum(axis=0) for statistic in (0, 1))
        scale = visitors / np.maximum((weights**2 * by_step[:, 1]).sum(axis=0), 1e-300)
        effective = by_step.sum(axis=0)
        effective[2:] *= scale * visitors / np.maximum(effective[1], 1)
        effective[0], effective[1] = scale * total, scale * visitors
        return effective  # type: ignore[no-any-return]
