"""What every rule for ending an experiment shares. The same code judges a simulation and the live posterior."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tossup._checks import Floats, real_number
from tossup.comparison.arms import count_arms
from tossup.distributions.lift_prior import with_lift_prior
from tossup.planning.look import Look

if TYPE_CHECKING:
    from tossup.comparison.dispatch import Posterior
    from tossup.distributions import LiftPrior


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

    def _winner(self, look: Look) -> Any:
        doubt, champion = self._assess(look)
        return np.where(doubt <= self._limit(), champion, -1)[()]

    def _assess(self, look: Look) -> tuple[Any, Any]:
        """The doubt, and the champion that it is about."""
        count_arms(look.arms.shape)
        doubt, champion = self._doubt(look)
        other = look.second_opinion()
        if other is None:
            return doubt, champion
        other_doubt, other_champion = self._doubt(other)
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
        return round_numbers(0.9, 1e-7)


def round_numbers(high: float, low: float) -> Floats:
    """Falling, about 1% apart."""
    digits = np.r_[100:200, 200:500:2, 500:1000:5]
    numbers = np.ravel(digits / 10.0 ** np.arange(3 - np.log10(low) // 1, 1 - np.log10(high) // 1, -1)[:, np.newaxis])
    return numbers[(numbers >= low) & (numbers <= high)][::-1]


@dataclass(frozen=True)
class BayesFactorRule(Rule):
    """One whose threshold is a Bayes factor, and whose doubt is the reciprocal of one."""

    threshold: float = 20.0
    _most_doubt: ClassVar[float] = np.inf

    def __post_init__(self) -> None:
        vars(self)["threshold"] = real_number(self.threshold, "threshold")
        if self.threshold <= 1:
            raise ValueError(f"threshold is a Bayes factor over 1, such as 20 for 5% errors, not {self.threshold!r}")

    def _setting(self, limit: Any) -> Any:
        return 1 / limit

    def _limits(self, unit: float) -> Floats:
        return 1 / round_numbers(1e6, 1.01)[::-1]
