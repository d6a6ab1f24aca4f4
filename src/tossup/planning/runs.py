"""Play many experiments a day at a time, from a design's allocation and rule and a model of the outcome."""

from __future__ import annotations

import math
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import Floats, whole_number
from tossup._parallel import in_chunks, thread_count
from tossup._progress import Progress
from tossup.distributions import Beta
from tossup.distributions.lift_prior import with_lift_prior
from tossup.planning.judging import best_arm, checkpoints, judge_looks, requirements
from tossup.planning.look import Look
from tossup.planning.outcomes import Conversions, Outcome
from tossup.planning.sequential import Boundaries, shipping_rule
from tossup.planning.tally import Tally
from tossup.planning.traffic import steps_of
from tossup.planning.truth import Truth, guardrail_means, right_winners
from tossup.planning.verdicts import NO_WINNER, Verdicts
from tossup.random import default_rng, stream_key

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from tossup.planning.setup import Setup
    from tossup.random import Seed

_MOST_CELLS = 100_000_000  # in the results of one call
_MOST_TOGETHER = 5000  # runs. Each has a stream of its own, of 3 kB
_LONGEST_RUN, _LONGEST_DAY = 10.0, 0.2  # seconds, roughly: for one run to its end, and for a day of those together


class Outcomes(NamedTuple):
    outcome: Outcome
    rates: Floats
    would_be_right: NDArray[np.bool_]  # (run, arm): to name it the winner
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


class Recorder(NamedTuple):
    """For runs that go on until their doubt reaches a `limit` that is stricter than the rule's own."""

    limit: float
    enter: Callable[[Records], None]


def run(
    design: Setup,
    truth: Truth,
    runs: int,
    rng: Seed,
    workers: int,
    *,
    keep_paths: bool = False,
    recorder: Recorder | None = None,
) -> Outcomes:
    """Simulate `runs` experiments."""
    runs, generator = whole_number(runs, "runs", 2), default_rng(rng)
    means, last_day = truth.means, design.max_days
    keys = [stream_key(generator) for _ in range(1 + len(design.guardrails))]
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

    rates = means.sample(runs, generator) if isinstance(means, Beta) else np.atleast_2d(means)
    guardrails = guardrail_means(design, truth, arms)
    found = Outcomes(
        outcome=truth.outcome,
        rates=np.broadcast_to(rates, (runs, arms)),
        would_be_right=np.broadcast_to(right_winners(design, rates, guardrails), (runs, arms)),
        days=np.zeros(runs, np.int64),
        winner=np.full(runs, NO_WINNER, np.int64),
        counts=np.empty((runs, 2, arms)),
        paths=np.full((runs, last_day, 2, arms), np.nan) if keep_paths else None,
    )
    together = min(math.ceil(runs / thread_count(workers)), _MOST_TOGETHER, math.ceil(_LONGEST_DAY / seconds))
    with Progress("simulating runs") as progress:
        cohorts = _Cohorts(design, found, guardrails, keys, recorder, progress)
        in_chunks(cohorts.play, runs, together, workers, abandoned=cohorts.abandoned)
    return found


class _Cohorts:
    """Plays some of the runs side by side, so that each day's look is one batch."""

    def __init__(
        self,
        design: Setup,
        found: Outcomes,
        guardrails: list[Floats],
        keys: list[NDArray[np.uint64]],
        recorder: Recorder | None,
        progress: Progress,
    ) -> None:
        self.design, self.found, self.guardrails, self.keys = design, found, guardrails, keys
        self.recorder, self.progress, self.abandoned = recorder, progress, threading.Event()
        arms = found.rates.shape[1]
        self.steps, self.prior = steps_of(design.allocation, arms), design._prior(found.outcome, arms)
        self.allocations = [design._allocation(found.outcome)] * len(self.steps.shares)
        if isinstance(found.outcome, Conversions) and (found.rates == found.rates[0]).all():
            self.allocations = [self.allocations[0].for_rates(shares, found.rates[0]) for shares in self.steps.shares]
        self.boundaries: list[Boundaries] = []  # of each metric, by day
        if shipping_rule(design.stop) is not None and recorder is None:
            days = np.arange(1, design.max_days + 1)
            self.boundaries = [checkpoints(design, each, arms - 1, days).boundaries for each in requirements(design)]

    def play(self, rows: slice) -> None:
        design, found, adapts = self.design, self.found, self.allocations[0].adapts
        tally, *guardrails = self._tallies(rows)
        live = np.arange(len(found.rates[rows]))
        least = np.full(len(live), np.inf)
        guide = None  # for a split that adapts, what it took from the last look
        if adapts and (self.prior or design.refresh == "visitor"):
            guide = self.allocations[0].guide(self._look(tally)[0])

        for day, step in enumerate(self.steps.of_day(np.arange(1, design.max_days + 1)).tolist(), start=1):
            allocation, own = self.allocations[step], rows.start + live
            if guide is None or not adapts:
                guide = np.broadcast_to(self.steps.shares[step], (len(live), found.rates.shape[1]))
            today = allocation.play(tally.runs, live, guide, tally.of_step(step))
            for guardrail in guardrails:
                guardrail.runs.serve(live, today * guardrail.outcome.slices, guardrail.of_step(step))

            winner, is_over = np.full(len(live), NO_WINNER), np.zeros(len(live), bool)
            if adapts or found.paths is not None or day >= design.min_days:
                look, is_ready = self._look(tally)
                if day >= design.min_days:
                    winner, is_over = self._judge(day, look, is_ready, guardrails, own, least)
                if found.paths is not None:
                    found.paths[own, day - 1] = np.stack([today / design.visitors_per_day, look.prob_best()], axis=1)
                if adapts:
                    guide = allocation.guide(look)
            is_over |= day == design.max_days
            if is_over.any():
                ended, going, totals = own[is_over], np.flatnonzero(~is_over), tally.totals()[:, is_over]
                found.days[ended], found.winner[ended] = day, winner[is_over]
                found.counts[ended, 0], found.counts[ended, 1] = totals[0], totals[1] / found.outcome.slices
                live, least = live[going], least[going]
                guide = guide.take(going, axis=0) if adapts else None
                for each in (tally, *guardrails):
                    each.keep(going)
            if not len(live) or self.abandoned.is_set():
                return
            self.progress.show(f"day {day:,}; {rows.stop - len(live):,} of {len(found.days):,} ended")

    def _tallies(self, rows: slice) -> list[Tally]:
        """Of the metric to improve, and then of each guardrail."""
        rates = self.found.rates[rows]
        outcomes = [self.found.outcome, *(each._outcome() for each in self.design.guardrails.values())]
        return [
            Tally(outcome, np.broadcast_to(means, rates.shape), key, rows.start, self.steps)
            for outcome, means, key in zip(outcomes, [rates, *self.guardrails], self.keys, strict=True)
        ]

    def _look(self, tally: Tally) -> tuple[Look, Any]:
        posterior, is_ready = tally.outcome.posterior(tally.effective_totals(), self.prior)
        return Look(posterior, minimize=self.design.minimize), is_ready

    def _judge(
        self, day: int, look: Look, is_ready: Any, guardrails: list[Tally], own: NDArray[np.intp], least: Floats
    ) -> Verdicts:
        """`least` is each run's least doubt so far, and is kept up for a recorder."""
        design = self.design
        if design.lift_prior is not None:
            look = Look(with_lift_prior(look.posterior, design.lift_prior), minimize=design.minimize)
        if self.boundaries:
            return self._shipping_verdicts(day, look, is_ready, guardrails)
        if self.recorder is None:
            winner = np.where(is_ready, best_arm(design, look, day), NO_WINNER)
        else:
            doubt, champion = design.stop._assess(look)
            doubt = np.where(is_ready, doubt, np.inf)
            if (new := np.flatnonzero(doubt < least)).size:
                is_right = self.found.would_be_right[own[new], champion[new]]
                self.recorder.enter(Records(day, is_right, doubt[new], least[new]))
                least[new] = doubt[new]
            winner = np.where(doubt <= self.recorder.limit, champion, NO_WINNER)
        return Verdicts(winner, winner != NO_WINNER)

    def _shipping_verdicts(self, day: int, look: Look, is_ready: Any, guardrails: list[Tally]) -> Verdicts:
        looks = [look]
        for guardrail, tally in zip(self.design.guardrails.values(), guardrails, strict=True):
            posterior, has_posterior = tally.outcome.posterior(tally.effective_totals(), None)
            looks.append(Look(posterior, minimize=guardrail.minimize))
            is_ready = is_ready & has_posterior
        todays = [Boundaries(*(each[day - 1] for each in by_day)) for by_day in self.boundaries]
        winner, is_settled = judge_looks(self.design, looks, todays)
        if is_ready is True:
            return Verdicts(winner, is_settled)
        return Verdicts(np.where(is_ready, winner, NO_WINNER), is_settled & is_ready)
