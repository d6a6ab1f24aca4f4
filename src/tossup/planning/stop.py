"""Rules for ending an experiment. One object serves in a simulation and on the live posterior.

Each rule measures some doubt about the champion, the arm most likely to be best, and stops once that is
small enough. Checking a rule every day makes false winners far more common than its threshold suggests:
`Design.calibrate` finds the threshold that gives the error rate you want.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tossup._checks import Floats, fraction, real_number, whole_number
from tossup._core.serving.experiment import Doubt
from tossup.comparison import expected_loss, prob_best, value_remaining
from tossup.comparison.arms import check_level
from tossup.distributions.base import Conjugate

if TYPE_CHECKING:
    from tossup.comparison.dispatch import Posterior

__all__ = ["ExpectedLoss", "FixedHorizon", "ProbBest", "Rule", "ValueRemaining"]


class Rule:
    """What the four rules share."""

    threshold: float
    _doubt: ClassVar[Doubt] = Doubt.NOT_BEST
    tuned: ClassVar[str] = "threshold"  # the field that calibration sets

    def should_stop(self, posterior: Posterior, *, minimize: bool = False) -> Any:
        """Whether the rule is met, for each experiment. `Design.judge` also applies the limits on days.

        Under a default flat prior, it must also be met by the posterior's `second_opinion`.

        Parameters
        ----------
        posterior : distribution, Particles or array_like
            As for `prob_best`.
        minimize : bool
            Whether lower is better.

        Returns
        -------
        bool or ndarray of bool
            One for each experiment.
        """
        met = self._is_met(posterior, minimize=minimize)
        other: Any = posterior.second_opinion() if isinstance(posterior, Conjugate) and np.any(met) else None
        if other is None:
            return met
        same = _champion(posterior, minimize=minimize) == _champion(other, minimize=minimize)
        return met & self._is_met(other, minimize=minimize) & (same | (self._limit() == 1))  # a limit of 1 always stops

    def _is_met(self, posterior: Posterior, *, minimize: bool) -> Any:
        raise NotImplementedError

    def winner(self, posterior: Posterior, *, minimize: bool = False) -> Any:
        """The champion's index if the rule is met, and otherwise -1.

        Arms with the same data are equally good choices. This names the first, and a simulation any of them.

        Parameters
        ----------
        posterior : distribution, Particles or array_like
            As for `prob_best`.
        minimize : bool
            Whether lower is better.

        Returns
        -------
        int or ndarray of int
            One for each experiment.
        """
        other: Any = posterior.second_opinion() if isinstance(posterior, Conjugate) else None
        champion = _champion(posterior if other is None else other, minimize=minimize)
        return np.where(self.should_stop(posterior, minimize=minimize), champion, -1)[()]

    def _setting(self, limit: Any) -> Any:
        """The tuned field's value for a limit on doubt, and the other way round."""
        return 1 - limit

    def _limit(self) -> float:
        return float(self._setting(getattr(self, self.tuned)))

    def _with_limit(self, limit: float) -> Self:
        return replace(self, **{self.tuned: float(f"{self._setting(limit):.12g}")})  # type: ignore[type-var]

    def _limits(self) -> Floats:
        """The limits that calibration chooses among: round numbers about 1% apart, the loosest first."""
        return _round_numbers(0.9, 1e-7)


def _champion(posterior: Posterior, *, minimize: bool) -> Any:
    return prob_best(posterior, minimize=minimize).round(12).argmax(axis=-1)


def _round_numbers(high: float, low: float) -> Floats:
    digits = np.r_[100:200, 200:500:2, 500:1000:5]
    numbers = np.ravel(digits / 10.0 ** np.arange(15, 2, -1)[:, np.newaxis])[::-1]
    return numbers[(numbers >= low) & (numbers <= high)]


@dataclass(frozen=True)
class ProbBest(Rule):
    """Stop when an arm's chance to be best reaches `threshold`.

    Parameters
    ----------
    threshold : float
        A probability, strictly between 0 and 1.
    """

    threshold: float = 0.95

    def __post_init__(self) -> None:
        vars(self)["threshold"] = check_level(fraction(self.threshold, "threshold"))

    def _is_met(self, posterior: Posterior, *, minimize: bool) -> Any:
        return 1 - prob_best(posterior, minimize=minimize).max(axis=-1) <= self._limit()


@dataclass(frozen=True)
class ExpectedLoss(Rule):
    """Stop when the champion's expected loss is at most `threshold`.

    Parameters
    ----------
    threshold : float
        Positive, and in the metric's own unit: for a conversion rate, 0.001 is a tenth of a point.
    """

    threshold: float
    _doubt: ClassVar[Doubt] = Doubt.LOSS

    def __post_init__(self) -> None:
        vars(self)["threshold"] = real_number(self.threshold, "threshold")
        if self.threshold <= 0:
            raise ValueError(f"threshold must be positive, not {self.threshold!r}")

    def _is_met(self, posterior: Posterior, *, minimize: bool) -> Any:
        champion = prob_best(posterior, minimize=minimize).argmax(axis=-1, keepdims=True)
        losses = np.asarray(expected_loss(posterior, minimize=minimize))
        return np.take_along_axis(losses, np.asarray(champion), axis=-1)[..., 0][()] <= self.threshold

    def _setting(self, limit: Any) -> Any:
        return limit

    def _limits(self) -> Floats:
        return _round_numbers(0.5, 1e-13)


@dataclass(frozen=True)
class ValueRemaining(Rule):
    """Stop when, with probability `level`, no arm beats the champion by more than the fraction `threshold`.

    Calibration sets `level`. The threshold says what gain you care about, and even at 0 it would stop as
    often as ``ProbBest(level)`` does.

    Parameters
    ----------
    threshold : float
        The gain that is too small to matter, as a fraction of the champion.
    level : float
        How sure to be that no more than that remains.
    """

    threshold: float = 0.01
    level: float = 0.95
    _doubt: ClassVar[Doubt] = Doubt.VALUE_REMAINING
    tuned: ClassVar[str] = "level"

    def __post_init__(self) -> None:
        vars(self).update(threshold=real_number(self.threshold, "threshold"), level=check_level(self.level))
        if self.threshold < 0:
            raise ValueError(f"threshold must not be negative, but is {self.threshold!r}")

    def _is_met(self, posterior: Posterior, *, minimize: bool) -> Any:
        return value_remaining(posterior, self.level, minimize=minimize) <= self.threshold


@dataclass(frozen=True)
class FixedHorizon(Rule):
    """Look once, after `days`. The champion wins if its chance to be best reaches `threshold`.

    Parameters
    ----------
    days : int
        The experiment's length, from 1.
    threshold : float
        A probability. At the default, 0, the champion always wins.
    """

    days: int
    threshold: float = 0.0

    def __post_init__(self) -> None:
        vars(self)["days"] = whole_number(self.days, "days", 1)
        vars(self)["threshold"] = 0.0 if self.threshold == 0 else ProbBest(self.threshold).threshold

    _is_met = ProbBest._is_met
