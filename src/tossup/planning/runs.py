"""Drive the simulation kernel: true rates, seeds, chunks, and the table of outcomes by threshold."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import Floats, real_array, require, whole_number
from tossup._core.serving import experiment as kernels
from tossup._parallel import in_chunks
from tossup._progress import Progress
from tossup.distributions import Beta
from tossup.random import default_rng, stream_key

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike, NDArray

    from tossup.planning.setup import Setup
    from tossup.random import Seed

_MOST_ARMS = 1000
_MOST_CELLS = 100_000_000  # in the results of one call
_LONGEST_RUN = 10.0  # seconds, roughly, for one run that reaches its last day


class Outcomes(NamedTuple):
    rates: Floats
    days: NDArray[np.int64]
    winner: NDArray[np.int64]
    counts: Floats
    paths: Floats | None


def is_right(rates: Floats, winner: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each run named a best arm. Where all arms are equal, any winner is a false one."""
    chosen = np.take_along_axis(rates, winner[:, np.newaxis], axis=1)[:, 0]
    right: NDArray[np.bool_] = (winner >= 0) & (chosen == rates.max(axis=1)) & (chosen > rates.min(axis=1))
    return right


def _true_rates(rates: ArrayLike | Beta, runs: int, rng: np.random.Generator) -> Floats:
    values = None if isinstance(rates, Beta) else np.array(real_array(rates, "rates"))
    shape = rates.batch_shape if values is None else values.shape  # type: ignore[union-attr]
    if not shape or shape[:-1] not in ([()] if values is None else [(), (runs,)]) or not 2 <= shape[-1] <= _MOST_ARMS:
        raise ValueError(
            f"rates must give 2 to {_MOST_ARMS:,} arms, as a list, a row for each run, or a Beta with an entry "
            f"for each arm, such as Beta([2, 2], 50); its shape is {shape}"
        )
    if runs * shape[-1] > _MOST_CELLS:
        raise ValueError(f"runs times arms must be at most {_MOST_CELLS:,}, not {runs * shape[-1]:,}")
    if values is None:
        return rates.sample(runs, rng)  # type: ignore[union-attr]
    require((values >= 0) & (values <= 1), "has the rate {}; rates are from 0 to 1, so write 4% as 0.04", values)
    return np.broadcast_to(values, (runs, shape[-1]))


def run(
    design: Setup,
    rates: ArrayLike | Beta,
    runs: int,
    rng: Seed,
    workers: int,
    *,
    keep_paths: bool = False,
    limit: float | None = None,
    on_records: Callable[[Floats, NDArray[np.bool_]], None] | None = None,
) -> Outcomes:
    """Simulate `runs` experiments. `on_records` gets each chunk's records, and whether each is right."""
    runs, generator = whole_number(runs, "runs", 2), default_rng(rng)
    key, truth = stream_key(generator), _true_rates(rates, runs, generator)
    size, protocol = truth.shape[1], design._protocol(limit)
    arms, last_day = design._arms(size), protocol["last_day"]

    per_visitor = protocol["allocation"] == kernels.Allocation.THOMPSON_PER_VISITOR
    seconds = last_day * size * (1e-6 + 1e-8 * design.visitors_per_day * per_visitor)
    if seconds > _LONGEST_RUN:
        advice = 'use refresh="day"' if per_visitor else "lower max_days"
        raise ValueError(f"one run of this design is too long to simulate; {advice}")
    if keep_paths and runs * last_day * size > _MOST_CELLS:
        raise ValueError(f"paths need runs * days * arms of at most {_MOST_CELLS:,}, not {runs * last_day * size:,}")

    days, winner = np.empty((2, runs), dtype=np.int64)
    counts = np.empty((runs, 2, size))
    paths = np.full((runs, last_day, 2, size), np.nan) if keep_paths else None

    def work(rows: slice) -> None:
        records = None if on_records is None else np.empty(((rows.stop - rows.start) * last_day, 5))
        written = kernels.simulate(
            protocol, arms, truth[rows], key, rows.start, days[rows], winner[rows], counts[rows],
            None if paths is None else paths[rows], records,
        )  # fmt: skip
        if written < 0:
            raise ValueError("a posterior is past the range that can be integrated")
        if on_records is not None and records is not None:
            row, champion = records[:written, [0, 2]].astype(int).T
            on_records(records[:written], is_right(truth[rows][row], champion))

    with Progress("simulating runs") as progress:
        in_chunks(work, runs, min(max(int(0.1 / seconds), 1), 200), workers, progress)
    return Outcomes(truth, days, winner, counts, paths)


class Table:
    """What would have happened under every limit on doubt, from one set of runs that ignore them all.

    `wrong` and `right` are the shares of runs with such a winner by each horizon, with axes (horizon,
    limit). `days` and `days_squared` are means for each limit, up to the last horizon.
    """

    def __init__(
        self, design: Setup, rates: ArrayLike | Beta, horizons: NDArray[Any], runs: int, rng: Seed, workers: int
    ) -> None:
        self.limits = design.stop._limits()
        # A record settles a range of limits, so it is entered as +1 at the first and -1 after the last.
        changes = np.zeros((2, len(horizons), len(self.limits) + 1), dtype=np.int64)
        saved = np.zeros((2, len(self.limits) + 1), dtype=np.int64)
        last, lock = int(horizons[-1]), threading.Lock()

        def enter(records: Floats, right: NDArray[np.bool_]) -> None:
            day = records[:, 1].astype(np.int64)
            cell = right.astype(int), np.searchsorted(horizons, day)
            with lock:
                for column, sign in [(4, 1), (3, -1)]:
                    edge = np.searchsorted(-self.limits, -records[:, column], side="right")
                    np.add.at(changes, (*cell, edge), sign)
                    np.add.at(saved[0], edge, sign * (last - day))
                    np.add.at(saved[1], edge, sign * (last**2 - day**2))

        outcomes = run(design, rates, runs, rng, workers, limit=self.limits[-1], on_records=enter)
        self.runs = len(outcomes.days)
        self.wrong, self.right = changes.cumsum(axis=2)[..., :-1].cumsum(axis=1) / self.runs
        self.days, self.days_squared = [[last], [last**2]] - saved.cumsum(axis=1)[:, :-1] / self.runs

    def loosest(self, false_winner_rate: float) -> NDArray[np.intp]:
        """For each horizon, the first limit from which all stricter ones meet the rate; or len(limits)."""
        worst = np.maximum.accumulate(self.wrong[:, ::-1], axis=1)
        found: NDArray[np.intp] = (worst > false_winner_rate).sum(axis=1)
        return found
