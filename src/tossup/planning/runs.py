"""Simulate many runs of an experiment, a day at a time.

Runs are played side by side in *cohorts*, so that each day's look is one batch for the kernels. Each day, the design's
allocation sends visitors to the arms, their outcomes are added to the totals, and the rule judges the posterior. Runs
that end leave the cohort. Each run has a random stream of its own, so the results do not depend on the cohorts.
"""

from __future__ import annotations

import math
import threading
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.serving.experiment import Runs
from tossup._parallel import in_chunks, thread_count
from tossup._progress import Progress
from tossup.distributions import Beta
from tossup.distributions.lift_prior import with_lift_prior
from tossup.distributions.prior import is_auto
from tossup.planning.allocation import Allocation, ConstantThompson, DailyThompson
from tossup.planning.guardrail import guardrail_outcome
from tossup.planning.judging import best_arm_winner, checkpoints, judge_looks, requirements
from tossup.planning.look import Look
from tossup.planning.outcomes import Conversions, Outcome, rate_prior
from tossup.planning.rule import TINY, assess
from tossup.planning.scenario import Scenario, guardrail_means, right_winners
from tossup.planning.sequential import Boundaries, shipping_rule
from tossup.planning.traffic import Steps, information, read_count, steps_of
from tossup.planning.verdicts import NO_WINNER, Verdicts
from tossup.random import default_rng, stream_key

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.distributions import Prior
    from tossup.planning.design import Design
    from tossup.random import Seed

_MOST_CELLS = 100_000_000  # An array of results with this many takes 800 MB.
_LARGEST_COHORT = 5000  # Each run in a cohort holds a random stream of 3 kB.
# These rough costs, in seconds, are of one arm on one day of a run, and of a visitor who is served singly.
_SECONDS_PER_ARM, _SECONDS_PER_VISITOR = 1e-6, 1e-8
_MOST_SECONDS_PER_RUN = 10.0  # A design that costs more is refused.
_MOST_SECONDS_PER_DAY = 0.2  # A cohort's day is kept this short, since Ctrl-C takes effect between days.


class RunResults(NamedTuple):
    """What happened in each run. The first axis of every array is the run."""

    outcome: Outcome
    rates: Floats
    would_be_right: NDArray[np.bool_]  # For each arm, this says whether naming it as the winner would be right.
    days: NDArray[np.int64]
    winner: NDArray[np.int64]
    sums: Floats  # These are each arm's conversions, or the total of its values.
    visitors: Floats
    paths: Floats | None  # The axes are (run, day, [share of traffic, P(best)], arm).


class NewMinima(NamedTuple):
    """The runs whose stopping statistic has reached a new minimum today. `characteristics` explains their use."""

    day: int
    is_right: NDArray[np.bool_]  # The champion would be a right winner.
    statistic: Floats
    previous: Floats  # This is the minimum before today.


class Recorder(NamedTuple):
    """Asks for the runs to go on until they meet this `limit`, in place of the rule's own, and for their minima."""

    limit: float
    record: Callable[[NewMinima], None]


def run(
    design: Design,
    scenario: Scenario,
    runs: int,
    rng: Seed,
    workers: int,
    *,
    keep_paths: bool = False,
    recorder: Recorder | None = None,
) -> RunResults:
    """Simulate `runs` experiments."""
    runs = read_count(runs, "runs", 2)
    generator = default_rng(rng)
    means, last_day = scenario.means, design.max_days
    keys = [stream_key(generator) for _ in range(1 + len(design.guardrails))]  # Each metric has its own streams.
    shape = means.batch_shape if isinstance(means, Beta) else means.shape
    if shape[:-1] not in [(), (runs,)]:
        raise ValueError(f"rates has {shape[0]:,} rows, but there are {runs:,} runs")
    arms = shape[-1]
    if runs * arms > _MOST_CELLS:
        raise ValueError(f"runs times arms must be at most {_MOST_CELLS:,}, not {runs * arms:,}")
    served_singly = design.visitors_per_day if design.refresh == "visitor" else 0
    seconds_per_day = arms * (_SECONDS_PER_ARM + _SECONDS_PER_VISITOR * served_singly)
    if seconds_per_day * last_day > _MOST_SECONDS_PER_RUN:
        advice = 'use refresh="day"' if served_singly else "lower max_days"
        raise ValueError(f"one run of this design is too long to simulate; {advice}")
    if keep_paths and runs * last_day * arms > _MOST_CELLS:
        raise ValueError(f"paths need runs * days * arms of at most {_MOST_CELLS:,}, not {runs * last_day * arms:,}")

    rates = means.sample(runs, generator) if isinstance(means, Beta) else np.atleast_2d(means)
    guardrails = guardrail_means(design, scenario, arms)
    results = RunResults(
        outcome=scenario.outcome,
        rates=np.broadcast_to(rates, (runs, arms)),
        would_be_right=np.broadcast_to(right_winners(design, rates, guardrails), (runs, arms)),
        days=np.zeros(runs, np.int64),
        winner=np.full(runs, NO_WINNER, np.int64),
        sums=np.empty((runs, arms)),
        visitors=np.empty((runs, arms)),
        paths=np.full((runs, last_day, 2, arms), np.nan) if keep_paths else None,
    )
    runs_per_thread = math.ceil(runs / read_count(thread_count(workers), "workers", 1))
    cohort_size = min(runs_per_thread, _LARGEST_COHORT, math.ceil(_MOST_SECONDS_PER_DAY / seconds_per_day))
    with Progress("simulating runs") as progress:
        simulator = _Simulator(design, results, guardrails, keys, recorder, progress)
        in_chunks(simulator.play_cohort, runs, cohort_size, workers, abandoned=simulator.abandoned)
    return results


def _prior_of(design: Design, outcome: Outcome, arms: int) -> Prior | None:
    """The design's prior on conversion rates, or None for "auto"."""
    if is_auto(design.prior):
        return None
    if not isinstance(outcome, Conversions):
        raise ValueError("the design's prior is for conversion rates; leave it out for any other metric")
    prior = rate_prior(design.prior)
    if prior.batch_shape not in [(), (arms,)]:
        raise ValueError(f"there are {arms} rates, but a prior of shape {prior.batch_shape}")
    return prior.prior


def _allocation_of(design: Design, outcome: Outcome) -> Allocation:
    if design.refresh == "visitor" and not isinstance(outcome, Conversions):
        raise ValueError("refresh='visitor' simulates only conversions, with no covariate; use refresh='day'")
    kind: type[Allocation] = Allocation
    if design.allocation == "thompson":
        kind = DailyThompson if design.refresh == "day" else ConstantThompson
    return kind(design.visitors_per_day, outcome.trials_per_visitor, design.minimize)


class _MetricTotals:
    """One metric's totals in the runs of a cohort that have not ended. `outcomes` describes their axes."""

    def __init__(self, outcome: Outcome, means: Floats, key: NDArray[np.uint64], first_run: int, steps: Steps) -> None:
        self.outcome = outcome
        self.runs = Runs(key, first_run, *np.broadcast_arrays(*outcome.distribution(means)))
        self._by_step = [np.zeros((outcome.statistics, *means.shape))]
        # An analysis weights each step by its information. This is one visitor's part of that, by step and arm.
        self._weights = information(steps.shares)[:, np.newaxis] / steps.shares

    def of_step(self, step: int) -> Floats:
        """The totals that a day in this step of a ramp adds to."""
        if step == len(self._by_step):
            self._by_step.append(np.zeros_like(self._by_step[0]))
        return self._by_step[step]

    def keep(self, runs: NDArray[np.intp]) -> None:
        """Drop all but these runs."""
        self._by_step = [totals.take(runs, axis=1) for totals in self._by_step]

    def overall(self) -> Floats:
        return self._by_step[0] if len(self._by_step) == 1 else np.sum(self._by_step, axis=0)

    def effective(self) -> Floats:
        """The totals of a constant split that would give the same estimate and precision as these.

        `analyze` compares the arms within each day, so under a ramp a mean is a weighted one, and its sample size is
        Kish's effective one: the squared sum of the weights over the sum of their squares.
        """
        if len(self._by_step) == 1:
            return self._by_step[0]
        by_step = np.array(self._by_step)
        weights = self._weights[: len(by_step), np.newaxis]
        sums, visitors = by_step[:, 0], by_step[:, 1]
        weighted_sum = (weights * sums).sum(axis=0)
        total_weight = (weights * visitors).sum(axis=0)
        scale = total_weight / np.maximum((weights**2 * visitors).sum(axis=0), TINY)
        effective_visitors = scale * total_weight

        effective: Floats = by_step.sum(axis=0)
        effective[2:] *= effective_visitors / np.maximum(effective[1], 1)  # Any squares shrink with the sample.
        effective[0] = scale * weighted_sum
        effective[1] = effective_visitors
        return effective


class _Simulator:
    """Plays cohorts of runs, perhaps on several threads, and fills in their rows of the `results`."""

    def __init__(
        self,
        design: Design,
        results: RunResults,
        guardrail_means: list[Floats],
        keys: list[NDArray[np.uint64]],
        recorder: Recorder | None,
        progress: Progress,
    ) -> None:
        self.design, self.results, self.guardrail_means, self.keys = design, results, guardrail_means, keys
        self.recorder, self.progress = recorder, progress
        self.abandoned = threading.Event()
        self.arms = results.rates.shape[1]
        self.steps = steps_of(design.allocation, self.arms)
        self.prior = _prior_of(design, results.outcome, self.arms)

        allocation = _allocation_of(design, results.outcome)
        self.allocations = [allocation] * len(self.steps.shares)  # There is one for each step.
        if isinstance(results.outcome, Conversions) and (results.rates == results.rates[0]).all():
            self.allocations = [allocation.for_rates(shares, results.rates[0]) for shares in self.steps.shares]

        self.boundaries: list[Boundaries] = []  # A shipping rule has these for each metric, with an entry for each day.
        if shipping_rule(design.stop) is not None and recorder is None:
            days = np.arange(1, design.max_days + 1)
            for requirement in requirements(design):
                self.boundaries.append(checkpoints(design, requirement, self.arms - 1, days).boundaries)

    def play_cohort(self, rows: slice) -> None:
        design, results, adapts = self.design, self.results, self.allocations[0].adapts
        metric, *guardrails = self._new_totals(rows)
        live = np.arange(len(results.rates[rows]))  # These are the positions in the cohort of the runs still going.
        minima = np.full(len(live), np.inf)
        guide = None
        if adapts and (self.prior or design.refresh == "visitor"):  # The prior guides the first day.
            first_look, _ = self._look(metric)
            guide = self.allocations[0].guide(first_look)

        step_by_day = self.steps.of_day(np.arange(1, design.max_days + 1)).tolist()
        for day, step in enumerate(step_by_day, start=1):
            allocation, live_rows = self.allocations[step], rows.start + live
            if guide is None or not adapts:
                guide = np.broadcast_to(self.steps.shares[step], (len(live), self.arms))
            visitors = allocation.play(metric.runs, live, guide, metric.of_step(step))
            for guardrail in guardrails:
                guardrail.runs.serve(live, visitors * guardrail.outcome.trials_per_visitor, guardrail.of_step(step))

            winner, is_over = np.full(len(live), NO_WINNER), np.zeros(len(live), bool)
            if adapts or results.paths is not None or day >= design.min_days:
                look, is_ready = self._look(metric)
                if day >= design.min_days:
                    winner, is_over = self._judge(day, look, is_ready, guardrails, live_rows, minima)
                if results.paths is not None:
                    shares = visitors / design.visitors_per_day
                    results.paths[live_rows, day - 1] = np.stack([shares, look.prob_best()], axis=1)
                if adapts:
                    guide = allocation.guide(look)

            is_over |= day == design.max_days
            if is_over.any():
                self._record_end(live_rows[is_over], day, winner[is_over], metric.overall()[:, is_over])
                going = np.flatnonzero(~is_over)
                live, minima = live[going], minima[going]
                guide = guide.take(going, axis=0) if adapts else None
                for totals in (metric, *guardrails):
                    totals.keep(going)
            if not len(live) or self.abandoned.is_set():
                return
            self.progress.show(f"day {day:,}; {rows.stop - len(live):,} of {len(results.days):,} ended")

    def _record_end(self, rows: NDArray[np.intp], day: int, winner: NDArray[np.intp], totals: Floats) -> None:
        results = self.results
        results.days[rows] = day
        results.winner[rows] = winner
        results.sums[rows] = totals[0]
        results.visitors[rows] = totals[1] / results.outcome.trials_per_visitor

    def _new_totals(self, rows: slice) -> list[_MetricTotals]:
        """Empty totals for the metric to improve, and then for each guardrail."""
        rates = self.results.rates[rows]
        outcomes = [self.results.outcome, *map(guardrail_outcome, self.design.guardrails.values())]
        return [
            _MetricTotals(outcome, np.broadcast_to(means, rates.shape), key, rows.start, self.steps)
            for outcome, means, key in zip(outcomes, [rates, *self.guardrail_means], self.keys, strict=True)
        ]

    def _look(self, metric: _MetricTotals) -> tuple[Look, NDArray[np.bool_] | bool]:
        """A look at the metric to improve, and whether each run has data enough to be judged."""
        posterior, is_ready = metric.outcome.posterior(metric.effective(), self.prior)
        return Look(posterior, minimize=self.design.minimize), is_ready

    def _judge(
        self,
        day: int,
        look: Look,
        is_ready: NDArray[np.bool_] | bool,
        guardrails: list[_MetricTotals],
        rows: NDArray[np.intp],
        minima: Floats,
    ) -> Verdicts:
        """Give today's verdicts. With a recorder, this also updates `minima`, each run's least statistic so far."""
        design = self.design
        if design.lift_prior is not None:
            look = Look(with_lift_prior(look.posterior, design.lift_prior), minimize=design.minimize)
        if self.boundaries:
            return self._shipping_verdicts(day, look, is_ready, guardrails)
        if self.recorder is None:
            winner = np.where(is_ready, best_arm_winner(design, look, day), NO_WINNER)
        else:
            statistic, champion = assess(design.stop, look)
            statistic = np.where(is_ready, statistic, np.inf)
            lower = np.flatnonzero(statistic < minima)
            if lower.size:
                is_right = self.results.would_be_right[rows[lower], champion[lower]]
                self.recorder.record(NewMinima(day, is_right, statistic=statistic[lower], previous=minima[lower]))
                minima[lower] = statistic[lower]
            winner = np.where(statistic <= self.recorder.limit, champion, NO_WINNER)
        return Verdicts(winner, is_settled=winner != NO_WINNER)

    def _shipping_verdicts(
        self, day: int, look: Look, is_ready: NDArray[np.bool_] | bool, guardrails: list[_MetricTotals]
    ) -> Verdicts:
        looks = [look]
        for guardrail, totals in zip(self.design.guardrails.values(), guardrails, strict=True):
            posterior, has_posterior = totals.outcome.posterior(totals.effective(), prior=None)
            looks.append(Look(posterior, minimize=guardrail.minimize))
            is_ready = is_ready & has_posterior
        today = day - 1
        boundaries = [
            Boundaries(passing[today], failing[today], futile[today]) for passing, failing, futile in self.boundaries
        ]
        winner, is_settled = judge_looks(self.design, looks, boundaries)
        if is_ready is True:
            return Verdicts(winner, is_settled)
        return Verdicts(np.where(is_ready, winner, NO_WINNER), is_settled & is_ready)
