"""The loss for picking one arm of an experiment."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import Floats, real_array, require
from tossup.comparison.draws import as_draws
from tossup.distributions import Parametric, Pooled
from tossup.distributions.labels import Names, align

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
        The cost of adopting each arm, in the same money. It broadcasts against the posterior, or is labelled by arm.
    minimize : bool
        Whether the lowest arm is the best.
    """

    value: Floats
    cost: Floats
    minimize: bool
    _names: Names | None = field(repr=False)

    def __init__(self, value: ArrayLike = 1.0, cost: ArrayLike = 0.0, *, minimize: bool = False) -> None:
        (plain,), labels = align([cost])
        values, costs = np.array(real_array(value, "value")), np.array(real_array(plain, "cost"))
        if not (np.isfinite(values) & (values > 0)).all():
            raise ValueError(f"value must be positive and finite, not {value!r}; if less is better, set minimize")
        require(np.isfinite(costs), "has cost = {}; costs must be finite", costs)
        values.flags.writeable = costs.flags.writeable = False
        vars(self).update(value=values[()], cost=costs[()], minimize=bool(minimize), _names=labels.names)

    def _terms(self, shape: tuple[int, ...], names: Names | None) -> tuple[Floats, Floats]:
        """The value and cost, which broadcast to a posterior with this batch shape and these arms."""
        if self._names is not None and self._names != names:
            if names is None:
                raise ValueError(f"the costs are labelled {list(self._names)}, but the posterior's arms have no names")
            (_, cost), _ = align(
                [dict.fromkeys(names, 0), dict(zip(self._names, np.moveaxis(self.cost, -1, 0), strict=True))]
            )
            return Regret(self.value, cost)._terms(shape, names)
        if not self.value.ndim and self.cost.shape in ((), shape):
            return self.value, self.cost
        try:
            return np.broadcast_to(self.value, shape[:-1])[..., np.newaxis], np.broadcast_to(self.cost, shape)
        except ValueError:
            raise ValueError(
                f"a posterior of shape {shape} needs a value for each experiment and a cost for each arm, "
                f"not shapes {self.value.shape} and {self.cost.shape}"
            ) from None


def own_names(posterior: Any) -> tuple[str, ...] | None:
    own = posterior.names if isinstance(posterior, Parametric | Pooled) else as_draws(posterior, 2, None).names
    return tuple(own) if own else None
