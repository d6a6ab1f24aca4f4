from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

from tossup.bayesian_testing._models import DISCRETE, Variant
from tossup.bayesian_testing._variants import checked_states
from tossup.bayesian_testing.experiments.base import BaseDataTest

if TYPE_CHECKING:
    from collections.abc import Iterable

    from tossup.bayesian_testing._solvers import Answer, Options


class DiscreteDataTest(BaseDataTest, model=DISCRETE):
    """The mean of values that are each one of `states`, under a Dirichlet prior. Sampled.

    Parameters
    ----------
    states : iterable of float
        The possible values, all different, such as the ratings 1 to 5.
    """

    def __init__(self, states: Iterable[float]) -> None:
        super().__init__()
        self.states = checked_states(states)

    @staticmethod
    def check_if_numerical(values: Iterable[Any]) -> bool:
        """Whether all of the values are numbers.

        Parameters
        ----------
        values : iterable
            Candidates for `states`.

        Returns
        -------
        bool
            True also if there are none.
        """
        return all(isinstance(value, numbers.Number) for value in values)

    def _states(self) -> list[float]:
        return self.states

    def _solve(self, options: Options) -> tuple[Answer, list[float]]:
        variants = [variant | {"states": self.states} for variant in self.data.values()]
        return DISCRETE.solve(variants, options) if variants else super()._solve(options)

    def _observed(self, name: str, variant: Variant) -> dict[str, Any]:
        counts = dict(zip(self.states, variant["concentration"], strict=True))
        total = sum(state * count for state, count in counts.items())
        size = sum(counts.values())
        return {"variant": name, "concentration": counts, "average_value": total / size if size else None}
