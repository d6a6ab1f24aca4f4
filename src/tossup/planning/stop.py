"""Rules for ending an experiment. The same code judges a simulation and the live posterior.

Each rule measures some doubt about the champion, and stops once that is small enough. `Evidence` holds its error rate
however often it is checked. The others name false winners far more often than their thresholds suggest, unless
`Design.calibrate` has set them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tossup._checks import Floats, fraction, real_number, whole_number
from tossup.comparison.arms import check_level, count_arms
from tossup.comparison.sequential import evidence
from tossup.distributions.base import Conjugate
from tossup.distributions.lift_prior import with_lift_prior
from tossup.planning.look import Look

if TYPE_CHECKING:
    from tossup.comparison.dispatch import Posterior
    from tossup.distributions import LiftPrior

__all__ = ["Evidence", "ExpectedLoss", "FixedHorizon", "ProbBest", "Rule", "ValueRemaining"]


class Rule:
    """What the rules share.

    For one of your own, subclass this and write `should_stop`, for a batch of experiments. A `Design` can simulate and
    apply it, but has no threshold to tune.
    """

    threshold: float
    tuned: ClassVar[str] = "threshold"  # the field that calibration sets
    _most_doubt: ClassVar[float] = 1.0

    def should_stop(self, posterior: Posterior, *, minimize: bool = False, lift_prior: LiftPrior | None = None) -> Any:
        """Whether the rule is met, for each experiment. `Design.judge` also applies the limits on days.

        Under a default flat prior, it must also be met by the posterior's `second_opinion`.

        Parameters
        ----------
        posterior : distribution, Particles or array_like
            As for `prob_best`.
        minimize : bool
            Whether lower is better.
        lift_prior : LiftPrior, optional
            How large true lifts tend to be.

        Returns
        -------
        bool or ndarray of bool
            One for each experiment.
        """
        return self._assess(Look(with_lift_prior(posterior, lift_prior), minimize=minimize))[0] <= self._limit()

    def winner(self, posterior: Posterior, *, minimize: bool = False, lift_prior: LiftPrior | None = None) -> Any:
        """The champion's index if the rule is met, and otherwise -1. Of arms with the same data, it names the first.

        Parameters
        ----------
        posterior : distribution, Particles or array_like
            As for `prob_best`.
        minimize : bool
            Whether lower is better.
        lift_prior : LiftPrior, optional
            How large true lifts tend to be.

        Returns
        -------
        int or ndarray of int
            One for each experiment.
        """
        look = Look(with_lift_prior(posterior, lift_prior), minimize=minimize)
        if type(self).should_stop is Rule.should_stop:
            doubt, champion = self._assess(look)
            return np.where(doubt <= self._limit(), champion, -1)[()]
        met = self.should_stop(look.posterior, **({"minimize": True} if minimize else {}))  # type: ignore[arg-type]
        if np.shape(met) != look.arms.shape[:-1]:
            raise TypeError(
                f"{type(self).__name__}.should_stop gave shape {np.shape(met)} for a batch of shape "
                f"{look.arms.shape[:-1]}. It needs an answer for each experiment, so reduce with axis=-1"
            )
        return np.where(met, look.champion(), -1)[()]

    @property
    def _is_custom(self) -> bool:
        return type(self).should_stop is not Rule.should_stop or type(self).winner is not Rule.winner

    def _assess(self, look: Look) -> tuple[Any, Any]:
        """The doubt, and the champion that it is about."""
        count_arms(look.arms.shape)
        doubt, champion = self._doubt(look)
        other = look.posterior.second_opinion() if isinstance(look.posterior, Conjugate) else None
        if other is None:
            return doubt, champion
        other_doubt, other_champion = self._doubt(Look(other, minimize=look.minimize))
        agreed = np.where(champion == other_champion, np.maximum(doubt, other_doubt), self._most_doubt)
        return agreed[()], other_champion

    def _doubt(self, look: Look) -> tuple[Any, Any]:
        raise TypeError(f"{type(self).__name__} must define should_stop")

    def _setting(self, limit: Any) -> Any:
        """The tuned field's value for a limit on doubt, and the other way round."""
        return 1 - limit

    def _limit(self) -> float:
        return float(self._setting(getattr(self, self.tuned)))

    def _with_limit(self, limit: float) -> Self:
        return replace(self, **{self.tuned: float(f"{self._setting(limit):.12g}")})  # type: ignore[type-var]

    def _limits(self, unit: float) -> Floats:
        """The limits that calibration chooses among, the loosest first. `unit` is the size of one outcome."""
        return _round_numbers(0.9, 1e-7)


def _round_numbers(high: float, low: float) -> Floats:
    """Falling, about 1% apart."""
    digits = np.r_[100:200, 200:500:2, 500:1000:5]
    numbers = np.ravel(digits / 10.0 ** np.arange(3 - np.log10(low) // 1, 1 - np.log10(high) // 1, -1)[:, np.newaxis])
    return numbers[(numbers >= low) & (numbers <= high)][::-1]


@dataclass(frozen=True)
class Evidence(Rule):
    """Stop when the leader beats every other arm, each with a Bayes factor of `threshold` against their being equal.

    False winners are held to ``1 / threshold`` however often it is checked, for any split and number of arms.

    Parameters
    ----------
    threshold : float
        Positive. The default holds them to 5%.
    """

    threshold: float = 20.0
    _most_doubt: ClassVar[float] = np.inf

    def __post_init__(self) -> None:
        vars(self)["threshold"] = real_number(self.threshold, "threshold")
        if self.threshold <= 1:
            raise ValueError(f"threshold is a Bayes factor over 1, such as 20 for 5% errors, not {self.threshold!r}")

    def _doubt(self, look: Look) -> tuple[Any, Any]:
        leader, _, weakest = evidence(look.posterior, None, minimize=look.minimize)
        return 1 / np.maximum(weakest, 1e-300), leader

    def _setting(self, limit: Any) -> Any:
        return 1 / limit

    def _limits(self, unit: float) -> Floats:
        return 1 / _round_numbers(1e6, 1.01)[::-1]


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

    def _doubt(self, look: Look) -> tuple[Any, Any]:
        return 1 - look.prob_best().max(axis=-1), look.champion()


@dataclass(frozen=True)
class ExpectedLoss(Rule):
    """Stop when the champion's expected loss is at most `threshold`.

    Parameters
    ----------
    threshold : float
        Positive, and in the metric's own unit: for a conversion rate, 0.001 is a tenth of a point.
    """

    threshold: float
    _most_doubt: ClassVar[float] = np.inf

    def __post_init__(self) -> None:
        vars(self)["threshold"] = real_number(self.threshold, "threshold")
        if self.threshold <= 0:
            raise ValueError(f"threshold must be positive, not {self.threshold!r}")

    def _doubt(self, look: Look) -> tuple[Any, Any]:
        losses, champion = look.expected_loss(), look.champion()
        return np.take_along_axis(losses, np.asarray(champion)[..., np.newaxis], -1)[..., 0][()], champion

    def _setting(self, limit: Any) -> Any:
        return limit

    def _limits(self, unit: float) -> Floats:
        return _round_numbers(0.5 * unit, 1e-13 * unit)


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
    tuned: ClassVar[str] = "level"

    def __post_init__(self) -> None:
        vars(self).update(threshold=real_number(self.threshold, "threshold"), level=check_level(self.level))
        if self.threshold < 0:
            raise ValueError(f"threshold must not be negative, but is {self.threshold!r}")

    def _doubt(self, look: Look) -> tuple[Any, Any]:
        champion = look.champion()
        if look.arms.shape[-1] == 1:
            return 0.0 * champion, champion
        return look.arms.chance_beaten(np.asarray(champion), self.threshold, look.minimize), champion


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

    _doubt = ProbBest._doubt
