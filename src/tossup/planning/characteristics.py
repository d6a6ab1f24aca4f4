"""A rule's operating characteristics: its error rates and duration at every threshold, from one set of runs.

A run stops on the first day that its stopping statistic is at or under the rule's limit. So it can stop only on a day
when the statistic reaches a new minimum, and it does so under every limit from that minimum up to the previous one.
The runs are therefore played until they meet the strictest limit, and each new minimum is counted towards its range of
limits. A *horizon* is a value of `max_days`. Counting the minima by day gives the results for every horizon too.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup.planning.outcomes import Values
from tossup.planning.rule import is_custom, scale_of
from tossup.planning.runs import NewMinima, Recorder, run
from tossup.planning.stop import GroupSequential

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.planning.design import Design
    from tossup.planning.scenario import Scenario
    from tossup.random import Seed


class OperatingCharacteristics(NamedTuple):
    """How a rule performs under each of its `limits`, which run from the loosest to the strictest.

    `wrong` and `right` are the shares of the runs with such a winner, with axes (horizon, limit). `days` and
    `days_squared` are means over the runs for each limit, up to the last horizon.
    """

    limits: Floats
    runs: int
    wrong: Floats
    right: Floats
    days: Floats
    days_squared: Floats

    def loosest(self, false_winner_rate: float) -> NDArray[np.intp]:
        """For each horizon, the index of the first limit from which all stricter ones meet the rate, or len(limits)."""
        worst_from_strictest = np.maximum.accumulate(self.wrong[:, ::-1], axis=1)
        too_loose: NDArray[np.intp] = (worst_from_strictest > false_winner_rate).sum(axis=1)
        return too_loose


def operating_characteristics(
    design: Design,
    scenario: Scenario,
    horizons: NDArray[np.intp],
    runs: int,
    rng: Seed,
    workers: int,
    *,
    strictest: int = -1,
) -> OperatingCharacteristics:
    """Simulate the design once. The results hold for the limits up to the index `strictest`."""
    if is_custom(design.stop):
        raise TypeError(f"{type(design.stop).__name__} has its own should_stop, so it has no threshold to tune")
    if isinstance(design.stop, GroupSequential):
        raise TypeError("GroupSequential has no threshold to tune; give it an alpha, and simulate the design")
    if design.guardrails or design.min_lift:
        raise ValueError("a threshold is tuned on the metric alone; leave the design's guardrails and min_lift out")
    unit = scenario.outcome.sd if isinstance(scenario.outcome, Values) else 1.0
    limits = scale_of(design.stop).candidate_limits(unit)
    counts = _StopCounts(limits, horizons)
    played = run(design, scenario, runs, rng, workers, recorder=Recorder(limits[strictest], counts.add))
    return counts.averaged(runs=len(played.days))


class _StopCounts:
    """Counts the runs that stop under each limit.

    A range of limits is entered as +1 at its first and -1 just after its last, so a cumulative sum gives the counts.
    """

    def __init__(self, limits: Floats, horizons: NDArray[np.intp]) -> None:
        self._limits, self._horizons = limits, horizons
        self._rising = -limits  # searchsorted needs a rising array.
        self._edges = len(limits) + 1
        self._last_day = int(horizons[-1])
        self._stops = np.zeros((len(horizons), 2, self._edges), np.int64)  # The middle axis is (wrong, right).
        self._saved = np.zeros((2, self._edges), np.int64)  # Stopping saves days, and days squared.
        self._lock = threading.Lock()

    def add(self, minima: NewMinima) -> None:
        change = self._count_at_edges(minima.previous, minima.is_right)
        change -= self._count_at_edges(minima.statistic, minima.is_right)
        days_saved = [self._last_day - minima.day, self._last_day**2 - minima.day**2]
        with self._lock:
            self._stops[np.searchsorted(self._horizons, minima.day)] += change
            self._saved += np.outer(days_saved, change[0] + change[1])

    def _count_at_edges(self, statistics: Floats, is_right: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Count the wrong and the right champions, by the first limit that their statistic does not meet."""
        first_unmet = np.searchsorted(self._rising, -statistics, "right")
        return np.bincount(is_right * self._edges + first_unmet, minlength=2 * self._edges).reshape(2, self._edges)

    def averaged(self, runs: int) -> OperatingCharacteristics:
        stops = self._stops.cumsum(axis=2)[..., :-1]
        shares = stops.cumsum(axis=0) / runs  # A run that has stopped by one horizon has by every later one.
        saved = self._saved.cumsum(axis=1)[:, :-1] / runs
        return OperatingCharacteristics(
            limits=self._limits,
            runs=runs,
            wrong=shares[:, 0],
            right=shares[:, 1],
            days=self._last_day - saved[0],
            days_squared=self._last_day**2 - saved[1],
        )
