"""The result of `compare`, and how it reads."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tossup._display import Report, Result, chance, frozen, json_number
from tossup.comparison import cells
from tossup.comparison.arms import COLUMNS
from tossup.comparison.ranking import prob_best
from tossup.distributions import Conjugate, LiftPrior, Pooled

if TYPE_CHECKING:
    from collections.abc import Mapping

    from tossup._checks import Floats

_LISTED = 20  # the experiments that a batch prints
_TIE = 5e-4  # chances this close are called a tie: it is half of the last digit that is printed
_ALLOWED_BY_DATA = 1 - 1e-4  # a pooled estimate outside this interval of the arm's own data gets a note


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """What `compare` found. Each array has the posterior's shape, with the arms on its last axis.

    Attributes
    ----------
    names : tuple of str
        The arms, in the order of the last axis.
    mean, mean_low, mean_high : ndarray
        Each arm's posterior mean, and its equal-tailed interval. (A Student's t with no mean shows
        its centre.)
    prob_best : ndarray
        Each arm's chance to be the best.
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
        Whether lower is better.
    prior : str
        The prior, in words.
    is_rate : bool
        Whether the values are conversion rates, which print as percentages.
    std_error : mapping of str to ndarray, or None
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
    std_error: Mapping[str, Floats] | None = None
    # A conjugate or pooled posterior is kept, so that the summary can check what its prior has done.
    _posterior: Any = None

    def __getitem__(self, experiment: Any) -> Self:
        """The comparison for some of the experiments in a batch."""
        if self.mean.ndim == 1:
            raise TypeError("this is one experiment; index its arrays, as in .prob_best[0], for an arm")
        key = (*experiment, slice(None)) if isinstance(experiment, tuple) else (experiment, slice(None))
        columns = {name: getattr(self, name)[key] for name in COLUMNS}
        errors = None if self.std_error is None else {name: values[key] for name, values in self.std_error.items()}
        posterior = None if self._posterior is None else self._posterior[key]
        return replace(self, std_error=errors, _posterior=posterior, **columns)

    @property
    def champion(self) -> Any:
        """The name of the arm most likely to be best, or an array of them for a batch."""
        best = self.prob_best.argmax(axis=-1)
        return self.names[best] if self.mean.ndim == 1 else np.array(self.names)[best]

    @property
    def summary(self) -> str:
        """What the data show, in a sentence or two."""
        if self.mean.ndim > 1:
            clear = (np.minimum(self.prob_best, self._second_opinion) >= self.level).any(axis=-1)
            return (
                f"In {clear.sum():,} of {clear.size:,} experiments, one arm has at least a "
                f"{100 * self.level:g}% chance of being {self._superlative}."
            )
        if len(self.names) == 1:
            return f"{self.names[0]} is the only arm, so there is nothing to compare it with."
        second, best = np.argsort(self.prob_best)[-2:]
        name, chance_text = self.names[best], chance(self.prob_best[best])
        if self.prob_best[best] >= self.level > self._second_opinion[best]:
            return (
                f"No arm is clearly {self._superlative}: {name} has a {chance_text} chance under the flat prior, but "
                f"{chance(self._second_opinion[best])} under prior='auto'."
            )
        if self.prob_best[best] - self.prob_best[second] < _TIE:
            tied = " and ".join(self.names[i] for i in sorted((best, second)))
            return (
                f"No arm leads: {tied} each have a {chance_text} chance of being {self._superlative}."
                f"{self._beats_control_sentence()}"
            )
        risk = self._risk(best) + (" percentage points" if self.is_rate else "")
        stake = f", and choosing it risks {risk} on average" if math.isfinite(self.expected_loss[best]) else ""
        if self.prob_best[best] >= self.level:
            return f"{name} is probably {self._superlative} ({chance_text} chance){stake}."
        return (
            f"No arm is clearly {self._superlative}: {name} leads with a {chance_text} chance{stake}."
            f"{self._beats_control_sentence()}"
        )

    @cached_property
    def _second_opinion(self) -> Floats:
        """Each arm's chance to be best under prior="auto", if the prior was left out. Otherwise it is `prob_best`."""
        other = self._under_auto_prior()
        return self.prob_best if other is None else frozen(prob_best(other, minimize=self.minimize, rng=0))

    def _under_auto_prior(self) -> Any:
        """The posterior of the same data under prior="auto", or None if there is no default prior to doubt."""
        return self._posterior.second_opinion() if isinstance(self._posterior, Conjugate) else None

    def _beats_control_sentence(self) -> str:
        """A sentence to append, on which arms clearly beat the control. It is empty if none does."""
        if self.control is None:
            return ""
        winners = np.flatnonzero(self.prob_beats_control >= self.level).tolist()
        other = self._under_auto_prior()
        if other is not None:  # a win must not rest on the flat prior
            winners = [
                arm
                for arm in winners
                if prob_best(other[[arm, self.control]], minimize=self.minimize, rng=0)[0] >= self.level
            ]
        if not winners:
            return ""
        *others, last = (self.names[arm] for arm in winners)
        control = self.names[self.control]
        if not others:
            return f" {last} probably beats the control, {control}."
        quantifier = "both" if len(others) == 1 else "all"
        return f" {', '.join(others)} and {last} {quantifier} probably beat the control, {control}."

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON types. Numbers that are NaN or infinite become None.

        Returns
        -------
        dict
            A record for each of the "arms", with the settings, summary and notes. A batch gives a list of such
            dicts under "experiments".
        """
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
        return cells.risk(self.expected_loss[arm], self.expected_loss.max(), is_rate=self.is_rate)

    def _caveats(self) -> list[str]:
        arms_by_note = cells.unbounded(self.expected_loss, self.lift, self.lift_low, self.lift_high)
        if isinstance(self._posterior, Pooled) and isinstance(self._posterior.description, LiftPrior):
            low, high = self._posterior.apart().interval(_ALLOWED_BY_DATA)
            arms_by_note[cells.OVERRULED] = (self.mean < low) | (self.mean > high)
        caveats = [f"{note[0].upper()}{note[1:]}." for note, where in arms_by_note.items() if where.any()]
        if self.std_error is not None:
            error = 100 * self.std_error["prob_best"].max(initial=0)
            caveats.append(f"Estimated from draws: each chance has a standard error of up to {error:.2f} points.")
        return caveats

    def _report(self) -> Report:
        basis = f"{cells.prior_note(self.prior, minimize=self.minimize)} {cells.risk_note('arm', [self.is_rate])}"
        notes = [self.summary, basis, *self._caveats()]
        if self.mean.ndim > 1:
            return self._batch_report(notes)
        control = None if self.control is None or len(self.names) == 1 else self.names[self.control]
        header = ["Arm", *cells.header(self.level, control)]
        return Report(header, [self._row(arm)[: len(header)] for arm in range(len(self.names))], notes)

    def _row(self, arm: int) -> list[str]:
        numbers = {column: float(getattr(self, column)[arm]) for column in COLUMNS}
        return [self.names[arm], *cells.row(numbers, self._risk(arm), is_rate=self.is_rate)]

    def _batch_report(self, notes: list[str]) -> Report:
        shape = self.mean.shape[:-1]
        rows = []
        for flat in range(min(math.prod(shape), _LISTED)):
            index = tuple(map(int, np.unravel_index(flat, shape)))
            one = self[index]
            name, estimate, _, chance_text, risk = one._row(int(one.prob_best.argmax()))[:5]
            rows.append([", ".join(map(str, index)), name, estimate, chance_text, risk])
        if math.prod(shape) > _LISTED:
            notes.append(f"The first {_LISTED} are shown. Index the result for any one in full.")
        return Report(["Experiment", "Leader", "Estimate", "Chance best", "Risk"], rows, notes, labels=2)
