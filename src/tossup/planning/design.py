"""`Design`: how an experiment will be run, and the questions that simulating it answers."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from tossup._checks import fraction, real_number, whole_number
from tossup._estimate import estimate
from tossup.distributions import Beta
from tossup.planning.classical import classical_sample_size
from tossup.planning.results import Plan, Simulation, Tradeoff, Verdict
from tossup.planning.runs import Table, run
from tossup.planning.setup import Setup
from tossup.planning.stop import FixedHorizon
from tossup.random import default_rng

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup.random import Seed

RUNS = 10_000
_HORIZONS = 400  # the lengths that `days_needed` tries


class Design(Setup):
    """A conversion experiment that is checked at the end of each day.

    Parameters
    ----------
    visitors_per_day : int
        Across all arms.
    allocation : "even", "thompson" or a list of weights
        How visitors are split: equally, by the chance to be best, or in fixed proportions.
    stop : Rule
        One of the rules in `tossup.stop`.
    min_days, max_days : int
        The first day on which the rule is checked, and the day on which the experiment ends without a
        winner if it has not been met. A `FixedHorizon` sets both to its own length.
    prior : "auto", pair or Beta
        On each arm's rate, for the rule and for Thompson sampling. ``"auto"`` follows each day's overall rate.
    refresh : {"day", "visitor"}
        How often Thompson sampling takes in new results.

    Examples
    --------
    >>> design = ts.Design(visitors_per_day=1000, stop=ts.stop.ProbBest(0.95), max_days=30)
    >>> round(design.simulate([0.04, 0.04], rng=1).wrong_winner_rate, 1)
    0.5
    """

    def simulate(
        self, rates: ArrayLike | Beta, runs: int = RUNS, *, rng: Seed = None, workers: int = 1, keep_paths: bool = False
    ) -> Simulation[Self]:
        """Run the whole experiment many times.

        Parameters
        ----------
        rates : array_like or Beta
            The arms' true conversion rates; or a Beta, with an entry for each arm, from which every run
            draws its own.
        runs : int
            How many experiments to simulate. Standard errors fall with its square root.
        rng : seed or Generator, optional
            Makes the runs repeatable.
        workers : int
            Threads to use, or -1 for one per CPU. The result does not depend on it.
        keep_paths : bool
            Whether to keep each day's allocation and P(best).

        Returns
        -------
        Simulation
            Each run's outcome, and their averages.
        """
        return Simulation._of(self, run(self, rates, runs, rng, workers, keep_paths=keep_paths))

    def sweep(self, rates: ArrayLike | Beta, runs: int = RUNS, *, rng: Seed = None, workers: int = 1) -> Tradeoff[Self]:
        """Error rates and duration at every threshold of the stopping rule, from one set of runs.

        Parameters
        ----------
        rates : array_like or Beta
            As for `simulate`.
        runs : int
            As for `simulate`.
        rng : int or Generator, optional
            A seed or a NumPy generator. By default, fresh entropy.
        workers : int
            The number of threads, or -1 for all CPUs. The result does not depend on it.

        Returns
        -------
        Tradeoff
            From the loosest threshold to the strictest.
        """
        table = Table(self, rates, np.array([self.max_days]), runs, rng, workers)
        right, wrong = (estimate(p, np.sqrt(p * (1 - p) / table.runs)) for p in (table.right[0], table.wrong[0]))
        days_error = np.sqrt(np.maximum(table.days_squared - table.days**2, 0) / (table.runs - 1))
        return Tradeoff(self, self.stop._setting(table.limits), right, wrong, estimate(table.days, days_error))

    def calibrate(
        self,
        rates: ArrayLike | Beta,
        false_winner_rate: float = 0.05,
        runs: int = RUNS,
        *,
        rng: Seed = None,
        workers: int = 1,
    ) -> Self:
        """Find the loosest threshold that holds wrong winners to `false_winner_rate`.

        Raises ValueError if no threshold is strict enough.

        Parameters
        ----------
        rates : array_like or Beta
            As for `simulate`. With equal rates, every winner is a wrong one.
        false_winner_rate : float
            The greatest share of runs that may name a wrong winner.
        runs : int
            How many experiments to simulate: at least ``10 / false_winner_rate``.
        rng : int or Generator, optional
            A seed or a NumPy generator. By default, fresh entropy.
        workers : int
            The number of threads, or -1 for all CPUs. The result does not depend on it.

        Returns
        -------
        Design
            This design, with that threshold in its rule.
        """
        target = _check_error_rate(false_winner_rate, runs)
        table = Table(self, rates, np.array([self.max_days]), runs, rng, workers)
        (index,) = table.loosest(target)
        if index == len(table.limits):
            raise ValueError(
                f"no threshold holds false winners to {target:.3g}: even {self.stop._with_limit(table.limits[-1])} "
                f"names one in {table.wrong[0, -1]:.1%} of runs. Shorten the experiment, calibrate against a gap "
                "between the rates, or use ProbBest"
            )
        return replace(self, stop=self.stop._with_limit(table.limits[index]))

    def days_needed(
        self,
        baseline: float,
        lift: float,
        *,
        power: float = 0.8,
        false_winner_rate: float = 0.05,
        runs: int = RUNS,
        rng: Seed = None,
        workers: int = 1,
    ) -> Plan[Self]:
        """How long two arms must be allowed to run, to find a `lift` over the `baseline` rate with chance `power`.

        For each length, the rule is first calibrated to name a winner between equal arms at `false_winner_rate`,
        which makes the answer comparable with the classical test at that significance.

        Parameters
        ----------
        baseline : float
            The control's true conversion rate.
        lift : float
            Relative to the baseline: 0.25 takes 4% to 5%.
        power : float
            The chance of naming the better arm, given that lift.
        false_winner_rate : float
            The chance of naming a winner between equal arms.
        runs : int
            As for `calibrate`.
        rng : int or Generator, optional
            A seed or a NumPy generator. By default, fresh entropy.
        workers : int
            The number of threads, or -1 for all CPUs. The result does not depend on it.

        Returns
        -------
        Plan
            The calibrated design and its length, beside the classical test's.
        """
        baseline, target = fraction(baseline, "baseline"), _check_error_rate(false_winner_rate, runs)
        rates = [baseline, baseline * (1 + real_number(lift, "lift"))]
        classical = classical_sample_size(*rates, significance=target, power=power)
        if isinstance(self.stop, FixedHorizon):
            raise ValueError(f"at a fixed horizon, the classical test's {classical:,} visitors an arm is the answer")
        generator, usual = default_rng(rng), self.min_days + math.ceil(4 * classical / self.visitors_per_day)
        for longest in sorted({min(usual, self.max_days), self.max_days}):
            horizons = np.unique(np.linspace(self.min_days, longest, _HORIZONS).round().astype(int))
            design = replace(self, max_days=longest)
            null, lifted = (Table(design, r, horizons, runs, generator, workers) for r in ([baseline] * 2, rates))
            indices = null.loosest(target)
            powers = np.pad(lifted.right, [(0, 0), (0, 1)])[np.arange(len(horizons)), indices]
            if (powers >= power).any():
                found = int(np.argmax(powers >= power))
                design = replace(
                    self, max_days=horizons[found], stop=self.stop._with_limit(null.limits[indices[found]])
                )
                found_it, fooled = (
                    design.simulate(r, runs, rng=generator, workers=workers) for r in (rates, [baseline] * 2)
                )
                return Plan(design, found_it, fooled, classical, power, target)
        raise ValueError(
            f"within max_days={self.max_days}, the chance of finding that lift reaches only {powers.max():.0%}; the "
            f"classical test needs {math.ceil(2 * classical / self.visitors_per_day):,} days. "
            "Raise max_days or the traffic"
        )

    def judge(self, successes: ArrayLike, trials: ArrayLike, day: int) -> Verdict:
        """Apply this design to a live experiment.

        Parameters
        ----------
        successes, trials : array_like
            Each arm's total counts so far, with shape ``(..., arms)``.
        day : int
            The day that has just ended, counted from 1.

        Returns
        -------
        Verdict
            The pair ``(stop, winner)``: whether the experiment ends, and the winner's index or -1. For a batch,
            both are lists. Labelled counts give the winner's name, or None.
        """
        day, posterior = whole_number(day, "day", 1), Beta.from_counts(successes, trials, self.prior)
        winner = np.where(day >= self.min_days, self.stop.winner(posterior), -1)
        stop = (winner >= 0) | (day >= self.max_days)
        named = winner if posterior.names is None else np.array([*posterior.names, None])[winner, ...]
        return Verdict(stop.tolist(), named.tolist())


def _check_error_rate(rate: float, runs: int) -> float:
    rate = fraction(rate, "false_winner_rate")
    if rate * whole_number(runs, "runs", 2) < 10:
        raise ValueError(f"a false_winner_rate of {rate:g} takes at least {math.ceil(10 / rate):,} runs to measure")
    return rate
