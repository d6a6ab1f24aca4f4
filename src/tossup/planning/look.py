"""One look at an experiment, or at a batch of them: what rules and allocations may ask, each worked out once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tossup.comparison.dispatch import as_arms

if TYPE_CHECKING:
    from tossup._checks import Floats


class Look:
    """A sampled posterior gets the same draws every time, so that a verdict does not change from call to call."""

    __slots__ = ("_loss", "_prob_best", "arms", "minimize", "posterior")

    def __init__(self, posterior: Any, *, minimize: bool) -> None:
        self.posterior, self.minimize, self.arms = posterior, minimize, as_arms(posterior, rng=0)
        self._prob_best: Any = None
        self._loss: Any = None

    def prob_best(self) -> Floats:
        if self._prob_best is None:
            self._prob_best = self.arms.rank(self.minimize, True, False)
        return np.asarray(self._prob_best)

    def expected_loss(self) -> Floats:
        if self._loss is None:
            self._prob_best, self._loss = self.arms.rank(self.minimize, True, True)
        return np.asarray(self._loss)

    def champion(self) -> Any:
        """The arm most likely to be best; of several with the same data, the first."""
        return self.prob_best().round(12).argmax(axis=-1)
