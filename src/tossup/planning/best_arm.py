"""Rules that look for the best of several arms, none of which is a control.

Each computes a stopping statistic for the champion, as `rule` explains, and stops once that is small enough. `Evidence`
holds its error rate however often it is checked. The others name false winners far more often than their thresholds
suggest, unless `Design.calibrate` has set them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tossup._checks import fraction, real_number
from tossup.comparison.arms import check_level
from tossup.comparison.sequential import pivot_bayes_factors
from tossup.planning.rule import TINY, Assessment, BayesFactorRule, LossScale, Rule
from tossup.planning.traffic import read_count

if TYPE_CHECKING:
    from tossup.planning.look import Look


@dataclass(frozen=True)
class Evidence(BayesFactorRule):
    """Stop when the leader beats every other arm, each with a Bayes factor of `threshold` against their being equal.

    False winners are held to ``1 / threshold`` however often it is checked, for any split and number of arms.

    Parameters
    ----------
    threshold : float
        Positive. The default holds them to 5%.
    """

    def _assess(self, look: Look) -> Assessment:
        leader, _, weakest = pivot_bayes_factors(look.posterior, None, minimize=look.minimize)
        return Assessment(1 / np.maximum(weakest, TINY), leader)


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

    def _assess(self, look: Look) -> Assessment:
        return Assessment(1 - look.prob_best().max(axis=-1), look.champion())


@dataclass(frozen=True)
class ExpectedLoss(Rule):
    """Stop when the champion's expected loss is at most `threshold`.

    Parameters
    ----------
    threshold : float
        Positive, and in the metric's own unit: for a conversion rate, 0.001 is a tenth of a point.
    """

    threshold: float
    _scale = LossScale()

    def __post_init__(self) -> None:
        vars(self)["threshold"] = real_number(self.threshold, "threshold")
        if self.threshold <= 0:
            raise ValueError(f"threshold must be positive, not {self.threshold!r}")

    def _assess(self, look: Look) -> Assessment:
        losses, champion = look.expected_loss(), look.champion()
        champions_loss = np.take_along_axis(losses, np.asarray(champion)[..., np.newaxis], axis=-1)[..., 0]
        return Assessment(champions_loss[()], champion)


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

    def _assess(self, look: Look) -> Assessment:
        champion = look.champion()
        if look.arms.shape[-1] == 1:
            return Assessment(np.zeros(np.shape(champion)), champion)  # A single arm cannot be beaten.
        return Assessment(look.arms.chance_beaten(np.asarray(champion), self.threshold, look.minimize), champion)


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
        vars(self)["days"] = read_count(self.days, "days", 1)
        vars(self)["threshold"] = 0.0 if self.threshold == 0 else ProbBest(self.threshold).threshold

    _assess = ProbBest._assess
