"""One look at an experiment, or at a batch of them. It computes what rules ask of the posterior, and caches it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tossup.comparison import lift
from tossup.comparison.dispatch import as_arms
from tossup.distributions import Beta, Conjugate, Gamma, Integrable, Pooled

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from tossup._checks import Floats

# Arms with the same data have the same results to this many digits, so rounding to it makes their ties exact.
_DIGITS = 12
_JEFFREYS = 0.5  # Jeffreys' prior adds half of an event to each count.


class Look:
    """The arms' posterior at one moment.

    A posterior that must be sampled always gets the same draws, so that a verdict does not change between calls.
    """

    __slots__ = ("_loss", "_prob_best", "arms", "minimize", "posterior")

    def __init__(self, posterior: Any, *, minimize: bool) -> None:
        self.posterior, self.minimize, self.arms = posterior, minimize, as_arms(posterior, rng=0)
        self._prob_best: Floats | None = None
        self._loss: Floats | None = None

    def prob_best(self) -> Floats:
        if self._prob_best is None:
            self._prob_best = self.arms.rank(self.minimize, True, False)
        return np.asarray(self._prob_best)

    def expected_loss(self) -> Floats:
        if self._loss is None:
            self._prob_best, self._loss = self.arms.rank(self.minimize, True, True)
        return np.asarray(self._loss)

    def champion(self) -> NDArray[np.intp]:
        """The arm most likely to be best; of several with the same data, the first."""
        champion: NDArray[np.intp] = self.prob_best().round(_DIGITS).argmax(axis=-1)
        return champion

    def merits(self) -> Floats:
        """Rank the variants, which follow the control. The one with the least expected loss has the highest merit."""
        losses = np.nan_to_num(self.expected_loss()[..., 1:])
        largest = np.maximum(losses.max(axis=-1, keepdims=True), 1e-300)
        merits: Floats = -(losses / largest).round(_DIGITS)
        return merits

    def chance_of_gain(self, least: float) -> Floats:
        """The chance that each variant improves on the control by more than the fraction `least`."""
        lifts = lift(self.posterior[..., 1:], self.posterior[..., :1], rng=0)
        return np.asarray(lifts.cdf(-least) if self.minimize else lifts.sf(least))

    def second_opinion(self) -> Look | None:
        """The same data under the "auto" prior, or None unless their prior is the flat default."""
        other = self.posterior.second_opinion() if isinstance(self.posterior, Conjugate) else None
        return None if other is None else Look(other, minimize=self.minimize)

    def without_pooling(self) -> Look:
        """The same data without any prior on lifts."""
        pooled = self.posterior
        if not isinstance(pooled, Pooled):
            return self
        return Look(pooled.unpooled if pooled.is_whole else pooled.apart(), minimize=self.minimize)

    def under_jeffreys(self) -> Look | None:
        """The same counts under Jeffreys' prior, which does not draw the arms together. None if they are not counts."""
        rates = self.without_pooling().posterior
        if not isinstance(rates, Beta | Gamma) or rates.prior is None:
            return None
        first, second = rates.parameters
        events = np.maximum(first - rates.prior.parameters[0], 0)
        rest = second - rates.prior.parameters[1]  # These are a Beta's failures, or a Gamma's exposure.
        if isinstance(rates, Beta):
            return Look(Beta(events + _JEFFREYS, np.maximum(rest, 0) + _JEFFREYS), minimize=self.minimize)
        return Look(Gamma(events + _JEFFREYS, np.where(rest > 0, rest, second)), minimize=self.minimize)

    def ask(self, question: Callable[[Look], Floats], which: NDArray[np.bool_]) -> Floats:
        """Answer a costly question for only the experiments in the mask `which`, along one new first axis."""
        if isinstance(self.posterior, Integrable | Pooled):
            return question(Look(self.posterior[which], minimize=self.minimize))
        return question(self)[which]
