"""The result of `compare`, and how it reads."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tossup._display import Printable, Report, chance, interval, json_number, number

if TYPE_CHECKING:
    from tossup._checks import Floats

COLUMNS = (
    "mean",
    "mean_low",
    "mean_high",
    "prob_best",
    "expected_loss",
    "prob_beats_control",
    "lift",
    "lift_low",
    "lift_high",
)

_LISTED = 20  # the experiments that a batch prints


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Printable):
    """What `compare` found. Each array has the posterior's shape, with the arms on its last axis.

    Attributes
    ----------
    names : tuple of str
    mean, mean_low, mean_high : ndarray
        Each arm's posterior mean, and its equal-tailed interval. (A Student's t with no mean shows
        its centre.)
    prob_best : ndarray
    expected_loss : ndarray
        The risk of choosing each arm. It is infinite if an arm has no mean.
    prob_beats_control : ndarray
        The chance to be higher than the control, or lower if `minimize` is set.
    lift, lift_low, lift_high : ndarray
        The median and interval of ``(arm - control) / abs(control)``. These and `prob_beats_control`
        are NaN for the control itself, and for every arm if there is no control.
    control : int or None
        The control's index.
    level : float
        The probability that each interval holds.
    minimize : bool
    prior : str
    is_rate : bool
        Whether the values are conversion rates, which print as percentages.
    std_error : dict of str to ndarray, or None
        The Monte Carlo error of each array above, by name, if the comparison came from draws.
    """

    names: tuple[str, ...]
    mean: Floats
    mean_low: Floats
    mean_high: Floats
    prob_best: Floats
    expected_loss: Floats
    prob_beats_control: Floats
    lift: Floats
    lift_low: Floats
    lift_high: Floats
    control: int | None
    level: float
    minimize: bool
    prior: str
    is_rate: bool
    std_error: dict[str, Floats] | None = None

    def __getitem__(self, experiment: Any) -> Self:
        """The comparison for some of the experiments in a batch."""
        if self.mean.ndim == 1:
            raise TypeError("this is one experiment; index its arrays, as in .prob_best[0], for an arm")
        key = (*experiment, slice(None)) if isinstance(experiment, tuple) else (experiment, slice(None))
        errors = self.std_error and {name: values[key] for name, values in self.std_error.items()}
        return replace(self, std_error=errors, **{name: getattr(self, name)[key] for name in COLUMNS})

    @property
    def champion(self) -> Any:
        """The name of the arm most likely to be best, or an array of them for a batch."""
        best = self.prob_best.argmax(axis=-1)
        return self.names[best] if self.mean.ndim == 1 else np.array(self.names)[best]

    @property
    def summary(self) -> str:
        """One sentence on what the data show."""
        if self.mean.ndim > 1:
            clear = self.prob_best.max(axis=-1) >= self.level
            return (
                f"In {clear.sum():,} of {clear.size:,} experiments, one arm has at least a "
                f"{100 * self.level:g}% chance of being {self._superlative}."
            )
        if len(self.names) == 1:
            return f"{self.names[0]} is the only arm, so there is nothing to compare it with."
        second, best = np.argsort(self.prob_best)[-2:]
        name, odds = self.names[best], chance(self.prob_best[best])
        if self.prob_best[best] - self.prob_best[second] < 5e-4:
            tied = " and ".join(self.names[i] for i in sorted((best, second)))
            return f"No arm leads: {tied} each have a {odds} chance of being {self._superlative}."
        risk = self._risk(best) + (" percentage points" if self.is_rate else "")
        stake = f", and choosing it risks {risk} on average" if math.isfinite(self.expected_loss[best]) else ""
        if self.prob_best[best] >= self.level:
            return f"{name} is probably {self._superlative} ({odds} chance){stake}."
        return f"No arm is clearly {self._superlative}: {name} leads with a {odds} chance{stake}."

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON types. Numbers that are NaN or infinite become None."""
        if self.mean.ndim > 1:
            return {"experiments": [self[i].to_dict() for i in range(len(self.mean))]}
        return {
            "arms": [self._arm_dict(arm) for arm in range(len(self.names))],
            "champion": self.champion,
            "control": None if self.control is None else self.names[self.control],
            "level": self.level,
            "minimize": self.minimize,
            "prior": self.prior,
            "summary": self.summary,
            "notes": self._caveats(),
        }

    def _arm_dict(self, arm: int) -> dict[str, Any]:
        entry: dict[str, Any] = {"name": self.names[arm]}
        entry |= {column: json_number(getattr(self, column)[arm]) for column in COLUMNS}
        if self.std_error is not None:
            entry["std_error"] = {column: json_number(self.std_error[column][arm]) for column in COLUMNS}
        return entry

    @property
    def _superlative(self) -> str:
        return "best (lowest)" if self.minimize else "best"

    def _risk(self, arm: int) -> str:
        if self.std_error is not None and self.expected_loss[arm] == 0:
            return "~0"
        return risk_cell(self.expected_loss[arm], 1e-9 * self.expected_loss.max(), is_rate=self.is_rate)

    def _caveats(self) -> list[str]:
        caveats = []
        if np.isinf(self.expected_loss).any():
            caveats.append("The risk is infinite: an arm has too little data (df <= 1) to have a mean.")
        if np.isinf([self.lift, self.lift_low, self.lift_high]).any():
            caveats.append("A lift is infinite: the control may be so near 0 that the ratio has no bound.")
        if self.std_error is not None:
            error = 100 * self.std_error["prob_best"].max(initial=0)
            caveats.append(f"Estimated from draws: each chance has a standard error of up to {error:.2f} points.")
        return caveats

    def _report(self) -> Report:
        lower = " Lower is better." if self.minimize else ""
        risk = "Risk is the expected shortfall from the best arm"
        risk += ", in percentage points." if self.is_rate else "."
        notes = [self.summary, f"Prior: {self.prior}.{lower} {risk}", *self._caveats()]
        if self.mean.ndim > 1:
            return self._batch_report(notes)
        interval_title = f"{100 * self.level:g}% interval"
        header = ["Arm", "Estimate", interval_title, "Chance best", "Risk"]
        if self.control is not None and len(self.names) > 1:
            header += [f"Lift vs {self.names[self.control]}", interval_title]
        return Report(header, [self._row(arm)[: len(header)] for arm in range(len(self.names))], notes)

    def _row(self, arm: int) -> list[str]:
        mean, low, high, best, _, _, *lift = (float(getattr(self, column)[arm]) for column in COLUMNS)
        estimate = estimate_cells(mean, low, high, is_rate=self.is_rate)
        return [self.names[arm], *estimate, chance(best), self._risk(arm), *lift_cells(*lift)]

    def _batch_report(self, notes: list[str]) -> Report:
        shape = self.mean.shape[:-1]
        rows = []
        for flat in range(min(math.prod(shape), _LISTED)):
            index = tuple(map(int, np.unravel_index(flat, shape)))
            one = self[index]
            name, estimate, _, odds, risk = one._row(int(one.prob_best.argmax()))[:5]
            rows.append([", ".join(map(str, index)), name, estimate, odds, risk])
        if math.prod(shape) > _LISTED:
            notes.append(f"The first {_LISTED} are shown. Index the result for any one in full.")
        return Report(["Experiment", "Leader", "Estimate", "Chance best", "Risk"], rows, notes, labels=2)


def estimate_cells(mean: float, low: float, high: float, *, is_rate: bool) -> list[str]:
    if math.isnan(mean):
        return ["", ""]
    return [number(mean, high - low, percent=is_rate), interval(low, high, percent=is_rate)]


def risk_cell(loss: float, accuracy: float, *, is_rate: bool) -> str:
    scale = 100 if is_rate else 1
    if loss == math.inf:
        return "infinite"
    return f"<{scale * accuracy:.0e}" if loss < accuracy else number(scale * loss)


def lift_cells(median: float, low: float, high: float) -> list[str]:
    if math.isnan(median):
        return ["", ""]
    if abs(median) < 1e-9 * min(high - low, 1):  # between identical arms, that is rounding and no finding
        median = 0
    return [number(median, high - low, percent=True, signed=True), interval(low, high, percent=True, signed=True)]
