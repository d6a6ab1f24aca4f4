"""What simulating a design gives, and how it reads."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np

from tossup._display import Report, Result, number
from tossup._estimate import Estimate, ScalarEstimate, estimate
from tossup.planning.sequential import shipping_rule
from tossup.planning.setup import Setup
from tossup.planning.storage import as_plain
from tossup.planning.verdicts import CONTROL, NO_WINNER

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.planning.outcomes import Outcome
    from tossup.planning.runs import Outcomes

Design = TypeVar("Design", bound=Setup)  # a result holds the very design that gave it


def _mean(values: NDArray[Any]) -> ScalarEstimate:
    result: ScalarEstimate = estimate(values.mean(), values.std(ddof=1) / math.sqrt(len(values)))
    return result


@dataclass(frozen=True, repr=False, eq=False)
class Simulation(Result, Generic[Design]):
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

    @classmethod
    def _of(cls, design: Design, outcomes: Outcomes) -> Self:
        outcome, rates, would_be_right, days, winner, counts, paths = outcomes
        best = (np.min if design.minimize else np.max)(rates, axis=1, keepdims=True)
        lost = (counts[:, 1] * np.abs(best - rates)).sum(axis=1)
        allocation, prob_best = (None if paths is None else paths[:, : days.max(), i] for i in range(2))
        return cls(
            design=design,
            days=days,
            winner=winner,
            conversions_lost=lost,
            rates=rates,
            successes=counts[:, 0],
            trials=counts[:, 1],
            allocation=allocation,
            prob_best=prob_best,
            _outcome=outcome,
            _is_right=(winner != NO_WINNER) & would_be_right[np.arange(len(winner)), winner],
        )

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
        return {"design": as_plain(self.design), "runs": len(self.days), **summary}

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
        return Report(["", "Average", "Std. error"], rows, [*notes, self.design._describe(self._outcome)])


_SUMMARY = {
    "mean_days": "Days",
    "ship_rate": "Ships a variant",
    "right_winner_rate": "Right winner",
    "wrong_winner_rate": "Wrong winner",
    "no_winner_rate": "No winner",
    "mean_conversions_lost": "Conversions lost",
}


@dataclass(frozen=True, repr=False, eq=False)
class Tradeoff(Result, Generic[Design]):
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
        """The doubt that each threshold allows: the loss itself, one minus a probability, or 1 / evidence."""
        limits: Floats = self.design.stop._setting(self.thresholds)
        return limits

    def _report(self) -> Report:
        limits = self.limits
        wanted = np.outer(10.0 ** (np.ceil(np.log10(limits[0])) - np.arange(1, 13)), [5, 1]).ravel()
        shown = np.unique(np.abs(np.log(limits / wanted[wanted > limits[-1], np.newaxis])).argmin(axis=1))
        columns = self.right_winner_rate, self.wrong_winner_rate
        rows = [
            [f"{self.thresholds[i]:.9g}", *(f"{share[i]:.1%}" for share in columns), number(self.mean_days[i])]
            for i in shown
        ]
        header = [self.design.stop.tuned.capitalize(), "Right winner", "Wrong winner", "Days"]
        return Report(header, rows, [self.design._describe()])


@dataclass(frozen=True, repr=False, eq=False)
class Plan(Result, Generic[Design]):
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
    with_lift: Simulation[Design]
    without_lift: Simulation[Design]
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
        found, false, classical_false = self.with_lift.right_winner_rate, self.without_lift.wrong_winner_rate, 1.0
        without = "at the margin" if self.design.min_lift < 0 else "without it"
        labels = "Finds the lift", f"False winner, {without}"
        if shipping_rule(self.design.stop) is not None and self.with_lift.ship_rate >= found:
            false, classical_false = self.without_lift.ship_rate, 0.5  # the other half of its errors keep the control
            labels = "Ships, with the lift", f"Ships, {without}"
        classical_days = f"{self.classical_days:,}"
        rows = [
            ["Days at most", f"{self.days:,}", classical_days],
            ["Days on average, with the lift", f"{self.with_lift.mean_days:,.1f}", classical_days],
            [f"Days on average, {without}", f"{self.without_lift.mean_days:,.1f}", classical_days],
            [labels[0], f"{found:.1%} ± {found.std_error:.1%}", f"{self.classical_power:.1%}"],
            [labels[1], f"{false:.1%} ± {false.std_error:.1%}", f"{classical_false * self.false_winner_rate:.1%}"],
        ]
        notes = [f"{self._aim()} {self._classical_size()}", self.design._describe(self.with_lift._outcome)]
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
