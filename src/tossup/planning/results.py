"""The results of simulating a design, and their reports."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._display import Report, Result, number
from tossup._estimate import Estimate, ScalarEstimate, estimate
from tossup.planning.description import as_dict, describe
from tossup.planning.rule import scale_of
from tossup.planning.sequential import shipping_rule
from tossup.planning.verdicts import CONTROL, NO_WINNER

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.planning.characteristics import OperatingCharacteristics
    from tossup.planning.design import Design
    from tossup.planning.outcomes import Outcome
    from tossup.planning.runs import RunResults


def _mean(values: NDArray[Any]) -> ScalarEstimate:
    result: ScalarEstimate = estimate(values.mean(), values.std(ddof=1) / math.sqrt(len(values)))
    return result


@dataclass(frozen=True, repr=False, eq=False)
class Simulation(Result):
    """The outcome of each simulated run. The summary properties each carry a ``std_error``.

    Attributes
    ----------
    design : Design
        The one that was simulated.
    days : ndarray of int
        The day on which each run ended, counted from 1.
    winner : ndarray of int
        The index of the arm that the rule named, or -1 if it named none.
    conversions_lost : ndarray
        The expected conversions that sending every visitor to the best arm would have added; for another metric,
        the total of its values.
    rates, successes, trials : ndarray
        The true rates or means, and the final totals and visitors, with axes (run, arm).
    allocation, prob_best : ndarray or None
        With ``keep_paths``, each day's share of traffic and closing P(best), with axes (run, day, arm).
        They are NaN once a run has ended.
    """

    design: Design
    days: NDArray[np.int64]
    winner: NDArray[np.int64]
    conversions_lost: Floats
    rates: Floats
    successes: Floats
    trials: Floats
    allocation: Floats | None
    prob_best: Floats | None
    _outcome: Outcome
    _is_right: NDArray[np.bool_]

    @property
    def mean_days(self) -> ScalarEstimate:
        """The average length of a run."""
        return _mean(self.days)

    @property
    def ship_rate(self) -> ScalarEstimate:
        """The share of runs that named any arm but the first, which is the control."""
        return _mean(self.winner > CONTROL)

    @property
    def right_winner_rate(self) -> ScalarEstimate:
        """The share of runs that named a variant which deserves to ship, or the control where all are worse.

        Under a rule that has no control, it is the share that named a best arm. None is right when all are equal.
        """
        return _mean(self._is_right)

    @property
    def wrong_winner_rate(self) -> ScalarEstimate:
        """The share of runs that named any other winner."""
        return _mean((self.winner != NO_WINNER) & ~self._is_right)

    @property
    def no_winner_rate(self) -> ScalarEstimate:
        """The share of runs that named none, because they ran out of days or gave up."""
        return _mean(self.winner == NO_WINNER)

    @property
    def mean_conversions_lost(self) -> ScalarEstimate:
        """The average of `conversions_lost`."""
        return _mean(self.conversions_lost)

    def to_dict(self) -> dict[str, Any]:
        """The summary as plain JSON types.

        Returns
        -------
        dict
            The "design", the number of "runs", and each summary property's "value" and "std_error".
        """
        found = {name: getattr(self, name) for name in _SUMMARY}
        summary = {name: {"value": float(value), "std_error": value.std_error} for name, value in found.items()}
        return {"design": as_dict(self.design), "runs": len(self.days), **summary}

    def _report(self) -> Report:
        rows = []
        for name, label in _SUMMARY.items():
            if name == "ship_rate" and shipping_rule(self.design.stop) is None:
                continue
            value, percent = getattr(self, name), name.endswith("rate")
            label = label if self._outcome.is_rate else label.replace("Conversions", "Value")
            rows.append([label, number(value, percent=percent), number(value.std_error, percent=percent)])
        half, most = np.quantile(self.days, [0.5, 0.9], method="inverted_cdf")
        notes = [f"Of {len(self.days):,} runs, half ended by day {half}, and 90% by day {most}."]
        if (np.ptp(self.rates, axis=1) == 0).all() and not (self.design.min_lift or self.design.guardrails):
            notes.append("The arms are identical, so every winner is a wrong one.")
        return Report(["", "Average", "Std. error"], rows, [*notes, describe(self.design, self._outcome)])


def simulation_of(design: Design, runs: RunResults) -> Simulation:
    best = runs.rates.min(axis=1, keepdims=True) if design.minimize else runs.rates.max(axis=1, keepdims=True)
    longest = runs.days.max()
    winner_would_be_right = runs.would_be_right[np.arange(len(runs.winner)), runs.winner]
    return Simulation(
        design=design,
        days=runs.days,
        winner=runs.winner,
        conversions_lost=(runs.visitors * np.abs(best - runs.rates)).sum(axis=1),
        rates=runs.rates,
        successes=runs.sums,
        trials=runs.visitors,
        allocation=None if runs.paths is None else runs.paths[:, :longest, 0],
        prob_best=None if runs.paths is None else runs.paths[:, :longest, 1],
        _outcome=runs.outcome,
        _is_right=(runs.winner != NO_WINNER) & winner_would_be_right,
    )


_SUMMARY = {
    "mean_days": "Days",
    "ship_rate": "Ships a variant",
    "right_winner_rate": "Right winner",
    "wrong_winner_rate": "Wrong winner",
    "no_winner_rate": "No winner",
    "mean_conversions_lost": "Conversions lost",
}


@dataclass(frozen=True, repr=False, eq=False)
class Tradeoff(Result):
    """A design's performance at each setting of its rule, from the loosest to the strictest.

    Attributes
    ----------
    design : Design
        The one that was swept.
    thresholds : ndarray
        The rule's ``threshold``, or for `ValueRemaining` its ``level``.
    right_winner_rate, wrong_winner_rate, mean_days : ndarray
        As in a `Simulation`, at each threshold. Each carries a ``std_error``.
    """

    design: Design
    thresholds: Floats
    right_winner_rate: Estimate
    wrong_winner_rate: Estimate
    mean_days: Estimate

    @property
    def limits(self) -> Floats:
        """Each threshold on a scale where less is stricter: a loss, one minus a probability, or 1 / Bayes factor."""
        return scale_of(self.design.stop).convert(self.thresholds)

    def _report(self) -> Report:
        limits = self.limits
        # Show the limits that are nearest to 5 and 1 times each power of ten, as in 0.5, 0.1, 0.05 and 0.01.
        powers_of_ten = 10.0 ** (np.ceil(np.log10(limits[0])) - np.arange(1, 13))
        wanted = np.outer(powers_of_ten, [5, 1]).ravel()
        wanted = wanted[wanted > limits[-1]]
        distances = np.abs(np.log(limits / wanted[:, np.newaxis]))
        shown = np.unique(distances.argmin(axis=1))
        columns = self.right_winner_rate, self.wrong_winner_rate
        rows = [
            [f"{self.thresholds[i]:.9g}", *(f"{share[i]:.1%}" for share in columns), number(self.mean_days[i])]
            for i in shown
        ]
        header = [self.design.stop.tuned.capitalize(), "Right winner", "Wrong winner", "Days"]
        return Report(header, rows, [describe(self.design)])


def tradeoff_of(design: Design, found: OperatingCharacteristics) -> Tradeoff:
    """The tradeoff at the first horizon, which for a sweep is the only one."""
    right, wrong = found.right[0], found.wrong[0]
    days_variance = np.maximum(found.days_squared - found.days**2, 0)
    return Tradeoff(
        design=design,
        thresholds=scale_of(design.stop).convert(found.limits),
        right_winner_rate=estimate(right, np.sqrt(right * (1 - right) / found.runs)),
        wrong_winner_rate=estimate(wrong, np.sqrt(wrong * (1 - wrong) / found.runs)),
        mean_days=estimate(found.days, np.sqrt(days_variance / (found.runs - 1))),
    )


@dataclass(frozen=True, repr=False, eq=False)
class Plan(Result):
    """How long an experiment must be allowed to run, and the lift that it will then find, beside the classical test.

    Attributes
    ----------
    design : Design
        With its ``max_days`` and its rule set. This is the one to run.
    lift : float
        Relative to the baseline.
    with_lift, without_lift : Simulation
        Fresh runs of that design. Without the lift, every variant is at 0, or at a negative ``min_lift``.
    classical_visitors_per_arm : int
        What a test with one look needs for the same targets, allowing for the arms and any guardrails.
    classical_visitors : int
        What that comes to in all, at the design's split.
    classical_power : float
        What that test would really have: its formula ignores any change that a lift makes to the spread.
    power, false_winner_rate : float
        What was asked for.
    """

    design: Design
    lift: float
    with_lift: Simulation
    without_lift: Simulation
    classical_visitors_per_arm: int
    classical_visitors: int
    classical_power: float
    power: float
    false_winner_rate: float

    @property
    def days(self) -> int:
        """The most days that the experiment can take."""
        return self.design.max_days

    @property
    def classical_days(self) -> int:
        """The days that the classical test takes at the same traffic."""
        return math.ceil(self.classical_visitors / self.design.visitors_per_day)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON types.

        Returns
        -------
        dict
            The "days", the "lift", the two targets, both simulations' summaries, and the "classical" test's size.
        """
        return {
            "days": self.days,
            "lift": self.lift,
            "power": self.power,
            "false_winner_rate": self.false_winner_rate,
            "with_lift": self.with_lift.to_dict(),
            "without_lift": self.without_lift.to_dict(),
            "classical": {
                "visitors_per_arm": self.classical_visitors_per_arm,
                "visitors": self.classical_visitors,
                "days": self.classical_days,
            },
        }

    def _report(self) -> Report:
        found = self.with_lift.right_winner_rate
        false = self.without_lift.wrong_winner_rate
        classical_false = self.false_winner_rate
        without = "at the margin" if self.design.min_lift < 0 else "without it"
        labels = "Finds the lift", f"False winner, {without}"
        if shipping_rule(self.design.stop) is not None and self.with_lift.ship_rate >= found:
            false = self.without_lift.ship_rate
            classical_false /= 2  # The other half of a two-sided test's errors keep the control.
            labels = "Ships, with the lift", f"Ships, {without}"
        classical_days = f"{self.classical_days:,}"
        rows = [
            ["Days at most", f"{self.days:,}", classical_days],
            ["Days on average, with the lift", f"{self.with_lift.mean_days:,.1f}", classical_days],
            [f"Days on average, {without}", f"{self.without_lift.mean_days:,.1f}", classical_days],
            [labels[0], f"{found:.1%} ± {found.std_error:.1%}", f"{self.classical_power:.1%}"],
            [labels[1], f"{false:.1%} ± {false.std_error:.1%}", f"{classical_false:.1%}"],
        ]
        notes = [f"{self._aim()} {self._classical_size()}", describe(self.design, self.with_lift._outcome)]
        return Report(["", "This design", "Classical test"], rows, notes)

    def _aim(self) -> str:
        means, is_rate = self.with_lift.rates[0, :2], self.with_lift._outcome.is_rate
        control, treatment = (number(mean, abs(means[1] - means[0]), percent=is_rate) for mean in means)
        allow = f"allow {self.days:,} day{'s' if self.days > 1 else ''}"
        if self.design.min_lift < 0:
            margin = f"{-100 * self.design.min_lift:g}%"
            return f"To show that a variant is at most {margin} worse than {control}, if it is {treatment}, {allow}."
        way = "gain" if (self.lift < 0) == self.design.minimize else "worsening"
        return f"To tell {treatment} from {control}, a {way} of {number(abs(self.lift), percent=True)}, {allow}."

    def _classical_size(self) -> str:
        size = f"{self.classical_visitors:,} visitors"
        if isinstance(self.design.allocation, str):
            size = f"{self.classical_visitors_per_arm:,} visitors an arm, or {self.classical_visitors:,}"
        return f"The classical test looks once, after {size} in all."
