"""`Design`: how an experiment will be run, and the questions that simulating it answers."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from tossup._checks import Floats, fraction, real_array, real_number, whole_number
from tossup._core.comparison import MAX_SHAPE
from tossup._core.experiment import Allocation
from tossup._estimate import estimate
from tossup.comparison.exact import check_range
from tossup.distributions import Beta
from tossup.planning.classical import classical_sample_size
from tossup.planning.results import Plan, Simulation, Tradeoff, Verdict
from tossup.planning.runs import Table, run
from tossup.planning.stop import FixedHorizon, ProbBest, Rule
from tossup.random import default_rng

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike

    from tossup.random import Seed

RUNS = 10_000
_MOST_DAYS = 100_000
_HORIZONS = 400  # the lengths that `days_needed` tries


@dataclass(frozen=True)
class Design:
    """A conversion experiment that is checked at the end of each day.

    Parameters
    ----------
    visitors_per_day : int
        Across all arms.
    allocation : "even", "thompson" or a list of weights
    stop : Rule
        One of the rules in `tossup.stop`.
    min_days, max_days : int
        The first day on which the rule is checked, and the day on which the experiment ends without a
        winner if it has not been met. A `FixedHorizon` sets both to its own length.
    prior : pair or Beta
    refresh : {"day", "visitor"}
        How often Thompson sampling takes in new results.

    Examples
    --------
    >>> design = ts.Design(visitors_per_day=1000, stop=ts.stop.ProbBest(0.95), max_days=30)
    >>> round(design.simulate([0.04, 0.04], rng=1).wrong_winner_rate, 1)
    0.5
    """

    visitors_per_day: int
    allocation: Literal["even", "thompson"] | Sequence[float] = "even"
    stop: Rule = ProbBest(0.95)  # noqa: RUF009 (it is frozen)
    _: KW_ONLY
    min_days: int = 1
    max_days: int = 365
    prior: Beta | tuple[float, float] = (1, 1)
    refresh: Literal["day", "visitor"] = "day"

    def __post_init__(self) -> None:
        fields = vars(self)
        if not isinstance(self.stop, Rule):
            raise TypeError(f"stop must be a rule, such as tossup.stop.ProbBest(0.95), not {self.stop!r}")
        for name in ("visitors_per_day", "min_days", "max_days"):
            fields[name] = whole_number(fields[name], name, 1)
        if isinstance(self.stop, FixedHorizon):
            fields["min_days"] = fields["max_days"] = self.stop.days
        if not self.min_days <= self.max_days <= _MOST_DAYS:
            raise ValueError(f"max_days must be from min_days ({self.min_days}) to {_MOST_DAYS:,}, not {self.max_days}")
        if self.visitors_per_day * self.max_days > MAX_SHAPE / 2:
            raise ValueError(f"visitors_per_day times max_days must be at most {MAX_SHAPE / 2:g}")

        if not isinstance(self.allocation, str):
            weights = real_array(self.allocation, "allocation")
            if weights.ndim != 1 or not weights.size or not (np.isfinite(weights) & (weights > 0)).all():
                raise ValueError(f"allocation's weights must be a list of positive numbers, not {self.allocation!r}")
            fields["allocation"] = tuple(weights.tolist())
        elif self.allocation not in ("even", "thompson"):
            raise ValueError(f"allocation must be 'even', 'thompson' or a list of weights, not {self.allocation!r}")
        if self.refresh not in ("day", "visitor"):
            raise ValueError(f"refresh must be 'day' or 'visitor', not {self.refresh!r}")
        if self.refresh == "visitor" and self.allocation != "thompson":
            raise ValueError("refresh='visitor' applies only to allocation='thompson'")
        check_range(Beta._as_prior(self.prior))

    def simulate(
        self, rates: ArrayLike | Beta, runs: int = RUNS, *, rng: Seed = None, workers: int = 1, keep_paths: bool = False
    ) -> Simulation:
        """Run the whole experiment many times.

        Parameters
        ----------
        rates : array_like or Beta
            The arms' true conversion rates; or a Beta, with an entry for each arm, from which every run
            draws its own.
        runs : int
        rng : seed or Generator, optional
        workers : int
            Threads to use, or -1 for one per CPU. The result does not depend on it.
        keep_paths : bool
            Whether to keep each day's allocation and P(best).
        """
        return Simulation.of(self, run(self, rates, runs, rng, workers, keep_paths=keep_paths))

    def sweep(self, rates: ArrayLike | Beta, runs: int = RUNS, *, rng: Seed = None, workers: int = 1) -> Tradeoff:
        """Error rates and duration at every threshold of the stopping rule, from one set of runs."""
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
        """This design, with the loosest threshold at which no more than that share of runs name a wrong winner.

        With equal `rates`, every winner is a wrong one. Raises ValueError if no threshold is strict enough.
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
    ) -> Plan:
        """How long two arms must be allowed to run, to find a `lift` over the `baseline` rate with chance `power`.

        `lift` is relative: 0.25 takes 4% to 5%. For each length, the rule is first calibrated to name a
        winner between equal arms at `false_winner_rate`, which makes the answer comparable with the
        classical test at that significance. The result shows both.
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
        """Apply this design to a live experiment's total counts at the end of `day`, counted from 1."""
        day, posterior = whole_number(day, "day", 1), Beta.from_counts(successes, trials, self.prior)
        winner = np.where(day >= self.min_days, self.stop.winner(posterior), -1)
        return Verdict(((winner >= 0) | (day >= self.max_days)).tolist(), winner.tolist())

    def _protocol(self, limit: float | None) -> dict[str, Any]:
        thompson = Allocation.THOMPSON_DAILY if self.refresh == "day" else Allocation.THOMPSON_PER_VISITOR
        return {
            "allocation": thompson if self.allocation == "thompson" else Allocation.FIXED,
            "doubt": self.stop._doubt,
            "limit": self.stop._limit() if limit is None else limit,
            "tolerance": self.stop.threshold,
            "visitors": self.visitors_per_day,
            "first_day": self.min_days,
            "last_day": self.max_days,
        }

    def _arms(self, count: int) -> Floats:
        """The prior's shapes and the share of traffic, for each arm."""
        prior = Beta._as_prior(self.prior)
        weights = (
            np.ones(count) if isinstance(self.allocation, str) else np.divide(self.allocation, max(self.allocation))
        )
        if len(weights) != count or prior.batch_shape not in [(), (count,)]:
            raise ValueError(
                f"there are {count} rates, but {len(weights)} weights and a prior of shape {prior.batch_shape}"
            )
        return np.array(np.broadcast_arrays(prior.a, prior.b, weights / weights.sum()), order="C")

    def _describe(self) -> str:
        split = {"even": "split evenly", "thompson": f"Thompson sampling refreshed each {self.refresh}"}
        how = split[self.allocation] if isinstance(self.allocation, str) else f"split {list(self.allocation)}"
        prior = Beta.from_counts(0, 0, self.prior)._describe_prior()
        return (
            f"Design: {self.visitors_per_day:,} visitors a day, {how}; {self.stop} from day {self.min_days} "
            f"to day {self.max_days}. Prior: {prior}."
        )


def _check_error_rate(rate: float, runs: int) -> float:
    rate = fraction(rate, "false_winner_rate")
    if rate * whole_number(runs, "runs", 2) < 10:
        raise ValueError(f"a false_winner_rate of {rate:g} takes at least {math.ceil(10 / rate):,} runs to measure")
    return rate
