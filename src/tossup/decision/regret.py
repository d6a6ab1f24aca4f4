"""The loss for picking one arm of an experiment."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tossup._checks import Floats, real_array, require

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@dataclass(frozen=True, init=False, eq=False)
class Regret:
    """Choosing arm i loses ``value * (best - X[i]) + cost[i]``.

    Parameters
    ----------
    value : array_like
        What one unit of the metric is worth: one positive number, or one for each experiment in a batch.
    cost : array_like
        The cost of adopting each arm, in the same money. It broadcasts against the posterior.
    minimize : bool
        Whether the lowest arm is the best.
    """

    value: Floats
    cost: Floats
    minimize: bool

    def __init__(self, value: ArrayLike = 1.0, cost: ArrayLike = 0.0, *, minimize: bool = False) -> None:
        values, costs = np.array(real_array(value, "value")), np.array(real_array(cost, "cost"))
        if not (np.isfinite(values) & (values > 0)).all():
            raise ValueError(f"value must be positive and finite, not {value!r}; if less is better, set minimize")
        require(np.isfinite(costs), "has cost = {}; costs must be finite", costs)
        values.flags.writeable = costs.flags.writeable = False
        vars(self).update(value=values[()], cost=costs[()], minimize=bool(minimize))

    def _terms(self, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
        """The value and cost, which broadcast to a posterior with this batch shape."""
        if not self.value.ndim and self.cost.shape in ((), shape):
            return self.value, self.cost
        try:
            return np.broadcast_to(self.value, shape[:-1])[..., np.newaxis], np.broadcast_to(self.cost, shape)
        except ValueError:
            raise ValueError(
                f"a posterior of shape {shape} needs a value for each experiment and a cost for each arm, "
                f"not shapes {self.value.shape} and {self.cost.shape}"
            ) from None
