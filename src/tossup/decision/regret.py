"""The loss for picking one arm of an experiment."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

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
        (unlabelled_cost,), labels = align([cost])
        values = np.array(real_array(value, "value"))
        costs = np.array(real_array(unlabelled_cost, "cost"))
        if not (np.isfinite(values) & (values > 0)).all():
            raise ValueError(f"value must be positive and finite, not {value!r}; if less is better, set minimize")
        require(np.isfinite(costs), "has cost = {}; costs must be finite", costs)
        values.flags.writeable = costs.flags.writeable = False
        # The class is frozen, so its fields cannot be assigned in the usual way.
        vars(self).update(value=values[()], cost=costs[()], minimize=bool(minimize), _names=labels.names)


def value_and_cost(regret: Regret, shape: tuple[int, ...], names: Names | None) -> tuple[Floats, Floats]:
    """A regret's value and cost, which broadcast to a posterior with this batch shape and these arms."""
    if regret._names is not None and regret._names != names:
        if names is None:
            raise ValueError(f"the costs are labelled {list(regret._names)}, but the posterior's arms have no names")
        cost_by_name = dict(zip(regret._names, np.moveaxis(regret.cost, -1, 0), strict=True))
        (_, cost_in_order), _ = align([dict.fromkeys(names, 0), cost_by_name])
        regret = Regret(regret.value, cost_in_order)
    value, cost = regret.value, regret.cost
    if not value.ndim and cost.shape in ((), shape):
        return value, cost
    try:
        return np.broadcast_to(value, shape[:-1])[..., np.newaxis], np.broadcast_to(cost, shape)
    except ValueError:
        raise ValueError(
            f"a posterior of shape {shape} needs a value for each experiment and a cost for each arm, "
            f"not shapes {value.shape} and {cost.shape}"
        ) from None


def own_names(posterior: object) -> tuple[str, ...] | None:
    """The names that a posterior gives its arms, if any."""
    if isinstance(posterior, Parametric | Pooled):
        return tuple(posterior.names) if posterior.names else None
    names = as_draws(posterior, draws=2, rng=None).names
    return tuple(names) if names else None
