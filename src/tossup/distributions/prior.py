"""A conjugate prior, and the one route from it and the data's statistics to a posterior."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import Floats, stack
from tossup._core.family import Family
from tossup._core.models import conjugate

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import ArrayLike

    from tossup.distributions.statistics import Statistics

# What errors call the four fields of `Statistics`.
_COUNT_NAMES = ("successes", "trials", "mean", "squares")
_MOMENT_NAMES = ("n", "n", "mean", "variance")

_SHORT_AXIS = 8  # Along a shorter axis, adding the columns is many times quicker than NumPy's own sum.
_LEAST_ODDS, _MOST_ODDS = 1e-11, 1e11  # These keep the shapes of an automatic prior within the integrator's range.

AUTO_NAME = "weak, and centred on the overall rate"


@dataclass(frozen=True, eq=False)
class Prior:
    """What was believed before the data. It may be improper, which a distribution cannot be.

    Parameters
    ----------
    family : Family
        The posterior's, as in ``Beta.family``.
    parameters : tuple of array_like
        For `Beta`, `Gamma` and `Normal`, their own. For `StudentT`, the degrees of freedom, the location, the
        number of values that the prior is worth, and their sum of squared deviations. For `Hurdle`, the two
        shapes and the typical order. For `Dirichlet`, a concentration for each category.
    name : str, optional
        Words for a report, where the family and its parameters would not do. Nothing is computed from them.
    sets_unit : bool
        Whether the posterior is in a unit of the prior's own, because the data gave none.
    is_default : bool
        Whether it is a flat prior on a rate that nobody chose. No verdict may rest on that alone.
    trial_worth : float
        How many of the posterior's trials one further visitor counts for, where clustering or covariates change that.
    """

    family: Family
    parameters: tuple[Any, ...]
    name: str | None = None
    sets_unit: bool = False
    is_default: bool = False
    trial_worth: float = 1.0

    def update(self, data: Statistics) -> Floats:
        """Apply Bayes' rule. A distribution's `from_statistics` does this, and checks the result.

        Parameters
        ----------
        data : Statistics
            Its fields broadcast against the prior's parameters.

        Returns
        -------
        ndarray
            The posterior's parameters, along the first axis. They are NaN where the data are impossible.
        """
        operands = (*self.parameters, *data)
        found = conjugate.posterior(self.family, operands)
        if found is None:  # The operands need converting or broadcasting first.
            names = _MOMENT_NAMES if self.family in (Family.NORMAL, Family.STUDENT_T) else _COUNT_NAMES
            stacked = stack(["the prior"] * len(self.parameters) + [*names], *operands)
            found = conjugate.posterior(self.family, tuple(stacked.reshape(len(stacked), -1)))
            assert found is not None
            return found.reshape(len(found), *stacked.shape[1:])
        return found

    def take(self, shape: tuple[int, ...], key: Any) -> Prior:
        """The prior of some of the arms.

        Parameters
        ----------
        shape : tuple of int
            That of the whole batch.
        key : int, slice, ndarray or tuple
            Picks from it, as for an array.

        Returns
        -------
        Prior
            Theirs alone.
        """
        if not any(isinstance(values, np.ndarray | tuple | list) for values in self.parameters):
            return self
        return replace(self, parameters=tuple(np.broadcast_to(values, shape)[key] for values in self.parameters))

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:  # It is cached because formatting costs as much as an integral.
        return self.name or describe(self.family.name.title(), self.parameters)


def is_auto(prior: object) -> bool:
    """Whether a `prior=` argument is "auto". It may be an array, which must not be compared with text."""
    return isinstance(prior, str) and prior == "auto"


def auto_prior(family: Family, data: Statistics, axis: int | tuple[()] = -1) -> Prior:
    """An exponential, or the Beta nearest to one, whose mean is the overall rate of the arms along `axis`.

    A Beta's is mirrored above one half, where it is uniform. Half an event is added, so that there always is a rate.
    With ``axis=()``, the data are each experiment's totals already.
    """
    counts = stack(_COUNT_NAMES[:2], data.events, data.trials)
    if axis == -1 and counts.ndim > 1 and counts.size:
        is_short = counts.shape[-1] < _SHORT_AXIS
        totals = reduce(np.add, np.moveaxis(counts, -1, 0)) if is_short else counts.sum(axis=-1)
        counts = totals[..., np.newaxis]
    events, trials = counts
    with np.errstate(all="ignore"):  # Impossible counts are reported by the update.
        if family == Family.GAMMA:
            return Prior(family, (1.0, trials / (events + 0.5)), AUTO_NAME)
        odds = (events + 0.5) / (trials - events + 0.5)
        odds = np.where(odds > 0, np.clip(odds, _LEAST_ODDS, _MOST_ODDS), 1)
    return Prior(family, (np.maximum(odds, 1), np.maximum(1 / odds, 1)), AUTO_NAME)


def describe(family: str, parameters: Iterable[ArrayLike]) -> str:
    """A prior as it would be written, if all arms share it."""
    columns = [np.asarray(values) for values in parameters]
    if any(not values.size or values.min() != values.max() for values in columns):
        return f"a separate {family} for each arm"
    return f"{family}({', '.join(f'{values.flat[0]:.6g}' for values in columns)})"
