"""Play many experiments a day at a time, from a design's allocation and rule and a model of the outcome."""

from __future__ import annotations

import math
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import Floats, real_array, whole_number
from tossup._core.serving.experiment import Runs
from tossup._parallel import in_chunks, thread_count
from tossup._progress import Progress
from tossup.distributions import Beta
from tossup.distributions.lift_prior import with_lift_prior
from tossup.planning.look import Look
from tossup.planning.outcomes import Conversions, Deviation, Outcome, outcome_model
from tossup.random import default_rng, stream_key

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike, NDArray

    from tossup.planning.setup import Setup
    from tossup.random import Seed

_MOST_ARMS = 1000
_MOST_CELLS = 100_000_000  # in the results of one call
_MOST_TOGETHER = 5000  # runs. Each has a stream of its own, of 3 kB
_LONGEST_RUN, _LONGEST_DAY = 10.0, 0.2  # seconds, roughly: for one run to its end, and for a day of those together


class Truth(NamedTuple):
    """What the simulated visitors are really like."""

    means: Floats | Beta  # by arm, or by run and arm
    outcome: Outcome


class Outcomes(NamedTuple):
    outcome: Outcome
    rates: Floats
    days: NDArray[np.int64]
    winner: NDArray[np.int64]
    counts: Floats  # (run, [total, visitors], arm)
    paths: Floats | None  # (run, day, [share of traffic, P(best)], arm)


class Records(NamedTuple):
    """The runs whose doubt has reached a new low today. From those, the outcome under any looser limit follows."""

    day: int
    is_right: NDArray[np.bool_]
    doubt: Floats
    previous: Floats


def read_truth(rates: ArrayLike | Beta, sd: Deviation, sample: ArrayLike | None, correlation: float) -> Truth:
    means = rates if isinstance(rates, Beta) else np.array(real_array(rates, "rates"))
    values = means.mean() if isinstance(means, Beta) else means
    if not 2 <= (values.shape or [0])[-1] <= _MOST_ARMS or values.ndim > 2 - isinstance(means, Beta) or not values.size:
        raise ValueError(
            f"rates must give 2 to {_MOST_ARMS:,} arms, as a list, a row for each run, or a Beta with an entry "
            f"for each arm, such as Beta([2, 2], 50); its shape is {values.shape}"
        )
    outcome = outcome_model(float(np.nan_to_num(values[..., 0].mean())), sd, sample, correlation)
    outcome.check(values)
    return Truth(means, outcome)


def is_right(rates: Floats, winner: NDArray[Any], *, minimize: bool) -> NDArray[np.bool_]:
    """Whether each run named a best arm. Where all arms are equal, any winner is a false one."""
    rates = -rates if minimize else rates
    chosen = np.take_along_axis(rates, winner[:, np.newaxis], axis=1)[:, 0]
    right: NDArray[np.bool_] = (winner >= 0) & (chosen == rates.max(axis=1)) & (chosen > rates.min(axis=1))
    return right


def run(
    design: Setup,
    truth: Truth,
    runs: int,
    rng: Seed,
    workers: int,
    *,
    keep_paths: bool = False,
    limit: float | None = None,
    on_records: Callable[[Records], None] | None = None,
) -> Outcomes:
    """Simulate `runs` experiments. A `limit` on doubt takes the place of the rule's own."""
    runs, generator = whole_number(runs, "runs", 2), default_rng(rng)
    means, key, last_day = truth.means, stream_key(generator), design.max_days
    shape = means.batch_shape if isinstance(means, Beta) else means.shape
    if shape[:-1] not in [(), (runs,)]:
        raise ValueError(f"rates has {shape[0]:,} rows, but there are {runs:,} runs")
    arms = shape[-1]
    if runs * arms > _MOST_CELLS:
        raise ValueError(f"runs times arms must be at most {_MOST_CELLS:,}, not {runs * arms:,}")
    per_visitor = design.refresh == "visitor"
    seconds = arms * (1e-6 + 1e-8 * design.visitors_per_day * per_visitor)
    if seconds * last_day > _LONGEST_RUN:
        advice = 'use refresh="day"' if per_visitor else "lower max_days"
        raise ValueError(f"one run of this design is too long to simulate; {advice}")
    if keep_paths and runs * last_day * arms > _MOST_CELLS:
        raise ValueError(f"paths need runs * days * arms of at most {_MOST_CELLS:,}, not {runs * last_day * arms:,}")

    found = Outcomes(
        truth.outcome,
        means.sample(runs, generator) if isinstance(means, Beta) else np.broadcast_to(means, (runs, arms)),
        np.zeros(runs, np.int64),
        np.full(runs, -1, np.int64),
        np.empty((runs, 2, arms)),
        np.full((runs, last_day, 2, arms), np.nan) if keep_paths else None,
    )
    together = min(math.ceil(runs / thread_count(workers)), _MOST_TOGETHER, math.ceil(_LONGEST_DAY / seconds))
    with Progress("simulating runs") as progress:
        cohorts = _Cohorts(design, found, key, limit, on_records, progress)
        in_chunks(cohorts.play, runs, together, workers, abandoned=cohorts.abandoned)
    return found


class _Cohorts:
    """Plays some of the runs side by side, so that each day's look is one batch."""

    def __init__(
        self,
        design: Setup,
        found: Outcomes,
        key: NDArray[np.uint64],
        limit: float | None,
        on_records: Callable[[Records], None] | None,
        progress: Progress,
    ) -> None:
        self.design, self.found, self.key, self.limit = design, found, key, limit
        self.on_records, self.progress, self.abandoned = on_records, progress, threading.Event()
        arms = found.rates.shape[1]
        self.shares, self.prior = design._shares(arms), design._prior(found.outcome, arms)
        self.allocation = design._allocation(found.outcome)
        if isinstance(found.outcome, Conversions) and (found.rates == found.rates[0]).all():
            self.allocation = self.allocation.for_rates(self.shares, found.rates[0])

    def play(self, rows: slice) -> None:
        design, found, allocation = self.design, self.found, self.allocation
        rates = found.rates[rows]
        values, chances = np.broadcast_arrays(*found.outcome.law(rates))
        runs, live = Runs(self.key, rows.start, values, chances), np.arange(len(rates))
        totals, least = np.zeros((found.outcome.statistics, *rates.shape)), np.full(len(rates), np.inf)
        guide = np.broadcast_to(self.shares, rates.shape)
        if allocation.adapts and (self.prior or design.refresh == "visitor"):
            guide = allocation.guide(self._look(totals)[0])

        for day in range(1, design.max_days + 1):
            today, own = allocation.play(runs, live, guide[: len(live)], totals), rows.start + live
            winner = np.full(len(live), -1)
            if allocation.adapts or found.paths is not None or day >= design.min_days:
                look, ready = self._look(totals)
                if day >= design.min_days:
                    winner = self._judge(day, look, ready, own, least)
                if found.paths is not None:
                    found.paths[own, day - 1] = np.stack([today / design.visitors_per_day, look.prob_best()], axis=1)
                guide = allocation.guide(look) if allocation.adapts else guide
            over = (winner >= 0) | (day == design.max_days)
            if over.any():
                ended, going = own[over], np.flatnonzero(~over)
                found.days[ended], found.winner[ended] = day, winner[over]
                found.counts[ended, 0], found.counts[ended, 1] = totals[0, over], totals[1, over] / found.outcome.slices
                live, totals, least = live[going], totals.take(going, axis=1), least[going]
                guide = guide.take(going, axis=0) if allocation.adapts else guide
            if not len(live) or self.abandoned.is_set():
                return
            self.progress.show(f"day {day:,}; {rows.stop - len(live):,} of {len(found.days):,} ended")

    def _look(self, totals: Floats) -> tuple[Look, Any]:
        posterior, ready = self.found.outcome.posterior(totals, self.prior)
        return Look(posterior, minimize=self.design.minimize), ready

    def _judge(self, day: int, look: Look, ready: Any, own: NDArray[np.intp], least: Floats) -> Any:
        """Each run's winner, or -1. `least` is its least doubt so far, and is kept up."""
        design, rule = self.design, self.design.stop
        if design.lift_prior is not None:
            look = Look(with_lift_prior(look.posterior, design.lift_prior), minimize=design.minimize)
        if rule._is_custom:
            return np.where(ready, winner_by(rule, look.posterior, minimize=design.minimize), -1)
        doubt, champion = rule._assess(look)
        doubt = np.where(ready, doubt, np.inf)
        if self.on_records is not None and (new := np.flatnonzero(doubt < least)).size:
            right = is_right(self.found.rates[own[new]], champion[new], minimize=design.minimize)
            self.on_records(Records(day, right, doubt[new], least[new]))
            least[new] = doubt[new]
        return np.where(doubt <= (rule._limit() if self.limit is None else self.limit), champion, -1)


def winner_by(rule: Any, posterior: Any, *, minimize: bool) -> Any:
    """A rule of the user's own need not know of `minimize` unless it is used."""
    return rule.winner(posterior, minimize=True) if minimize else rule.winner(posterior)
