"""What the stopping rules share. The same code judges a simulation and a live experiment.

At each look, a rule computes a *stopping statistic*, which falls as the data favour one arm more clearly. That arm is
the *champion*. The rule is met once the statistic is at or under a *limit*. For ``ProbBest(0.95)``, the statistic is
one minus the champion's chance to be best, and the limit is 0.05.

Every rule with a threshold has this form, so one search can calibrate them all. A rule's `Scale` converts between its
own threshold and the limit. The underscored members of `Rule` are for its subclasses; the rest of the package calls
the functions at the end of this module.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from tossup._checks import Floats, real_number
from tossup.comparison.arms import count_arms
from tossup.distributions.lift_prior import with_lift_prior
from tossup.planning.look import Look
from tossup.planning.verdicts import NO_WINNER

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup.comparison.dispatch import Posterior
    from tossup.distributions import LiftPrior


TINY = 1e-300  # A divisor is raised to this, so that it is never 0.

_Value = TypeVar("_Value", float, Floats)


class Assessment(NamedTuple):
    """What a rule makes of one look. Each field has an entry for each experiment."""

    statistic: Floats
    champion: NDArray[np.intp]


class Scale:
    """How a rule's threshold relates to the limit on its statistic."""

    largest_statistic = np.inf

    def convert(self, value: _Value) -> _Value:
        """Turn a threshold into a limit, or a limit into a threshold. Each conversion is its own inverse."""
        raise NotImplementedError

    def candidate_limits(self, unit: float) -> Floats:
        """The limits that calibration chooses among, the loosest first. `unit` is the size of a typical outcome."""
        raise NotImplementedError


class ProbabilityScale(Scale):
    """The threshold is a probability, and the limit is its complement."""

    largest_statistic = 1.0

    def convert(self, value: _Value) -> _Value:
        return 1 - value

    def candidate_limits(self, unit: float) -> Floats:
        return _round_numbers(high=0.9, low=1e-7)


class LossScale(Scale):
    """The threshold is a loss in the metric's own unit, and is itself the limit."""

    def convert(self, value: _Value) -> _Value:
        return value

    def candidate_limits(self, unit: float) -> Floats:
        return _round_numbers(high=0.5 * unit, low=1e-13 * unit)


class BayesFactorScale(Scale):
    """The threshold is a Bayes factor, and the limit is its reciprocal."""

    def convert(self, value: _Value) -> _Value:
        return 1 / value

    def candidate_limits(self, unit: float) -> Floats:
        return 1 / _round_numbers(high=1e6, low=1.01)[::-1]


def _round_numbers(*, high: float, low: float) -> Floats:
    """Numbers with three significant digits, about 1% apart, that fall from `high` to `low`."""
    digits = np.concatenate([np.arange(100, 200), np.arange(200, 500, 2), np.arange(500, 1000, 5)])
    decimal_places = np.arange(3 - np.floor(np.log10(low)), 1 - np.floor(np.log10(high)), -1)
    rising = np.ravel(digits / 10.0 ** decimal_places[:, np.newaxis])
    return rising[(rising >= low) & (rising <= high)][::-1]


class Rule:
    """What the rules share.

    For one of your own, subclass this and write `should_stop`, for a batch of experiments. A `Design` can simulate and
    apply it, but has no threshold to tune.
    """

    threshold: float
    tuned: ClassVar[str] = "threshold"  # This names the field that calibration sets.
    _scale: ClassVar[Scale] = ProbabilityScale()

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
        return self._winner(Look(with_lift_prior(posterior, lift_prior), minimize=minimize)) >= 0

    def winner(self, posterior: Posterior, *, minimize: bool = False, lift_prior: LiftPrior | None = None) -> Any:
        """The winner's index if the rule is met, and otherwise -1. Of arms with the same data, it names the first.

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
            return self._winner(look)
        # A user's own should_stop need not take `minimize`, so it is passed only when it matters.
        met = self.should_stop(look.posterior, minimize=True) if minimize else self.should_stop(look.posterior)
        if np.shape(met) != look.arms.shape[:-1]:
            raise TypeError(
                f"{type(self).__name__}.should_stop gave shape {np.shape(met)} for a batch of shape "
                f"{look.arms.shape[:-1]}. It needs an answer for each experiment, so reduce with axis=-1"
            )
        return np.where(met, look.champion(), NO_WINNER)[()]

    def _winner(self, look: Look) -> NDArray[np.intp]:
        statistic, champion = assess(self, look)
        limit = float(self._scale.convert(getattr(self, self.tuned)))
        return np.where(statistic <= limit, champion, NO_WINNER)[()]

    def _assess(self, look: Look) -> Assessment:
        """Compute the stopping statistic and the champion, under the look's own prior."""
        raise TypeError(f"{type(self).__name__} must define should_stop")


@dataclass(frozen=True)
class BayesFactorRule(Rule):
    """A rule whose threshold is a Bayes factor, and whose stopping statistic is the reciprocal of one."""

    threshold: float = 20.0
    _scale = BayesFactorScale()

    def __post_init__(self) -> None:
        vars(self)["threshold"] = real_number(self.threshold, "threshold")
        if self.threshold <= 1:
            raise ValueError(f"threshold is a Bayes factor over 1, such as 20 for 5% errors, not {self.threshold!r}")


def is_custom(rule: Rule) -> bool:
    """Whether a user has written the rule's `should_stop` or `winner`, so that it has no statistic to tune."""
    return type(rule).should_stop is not Rule.should_stop or type(rule).winner is not Rule.winner


def winner_at(rule: Rule, look: Look) -> NDArray[np.intp]:
    """The arm that the rule names in each experiment, or NO_WINNER."""
    if not is_custom(rule):
        return rule._winner(look)
    # A user's own method need not take `minimize`, so it is passed only when it matters.
    winner: NDArray[np.intp] = (
        rule.winner(look.posterior, minimize=True) if look.minimize else rule.winner(look.posterior)
    )
    return winner


def assess(rule: Rule, look: Look) -> Assessment:
    """Compute the stopping statistic and the champion.

    A flat default prior favours an arm with little data, so the "auto" prior must agree with it. The statistic is then
    the larger of the two, or the largest possible if they have different champions.
    """
    count_arms(look.arms.shape)
    first = rule._assess(look)
    other_look = look.second_opinion()
    if other_look is None:
        return first
    second = rule._assess(other_look)
    larger = np.maximum(first.statistic, second.statistic)
    agreed = np.where(first.champion == second.champion, larger, rule._scale.largest_statistic)
    return Assessment(agreed[()], second.champion)


def scale_of(rule: Rule) -> Scale:
    return rule._scale


def with_limit(rule: Rule, limit: float) -> Rule:
    """A copy of the rule with the threshold that gives this limit, rounded to hide the conversion's error."""
    threshold = float(f"{rule._scale.convert(limit):.12g}")
    return replace(rule, **{rule.tuned: threshold})  # type: ignore[type-var]
