"""Sufficient statistics: all that a conjugate posterior needs to know about the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Rational
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tossup._checks import ArmError, Floats, broadcast, real_array, stack
from tossup._core.models import statistics as kernels
from tossup._core.models.arrays import within

Samples: TypeAlias = ArrayLike | Iterable[ArrayLike] | Mapping[Any, ArrayLike]


class Statistics(NamedTuple):
    """Events in some trials, and the moments of their values. Adding two gives the statistics of all their data.

    Each field is a number, or an array with an entry for each arm.

    Parameters
    ----------
    events : array_like
        Successes, orders or any other observations.
    trials : array_like
        Visitors, or exposure. A trial with no event stands as a value of 0.
    mean : array_like
        Of the events' values. A success is an event of value 1.
    squares : array_like
        The sum of the values' squared deviations from that mean.

    Examples
    --------
    >>> from tossup.distributions import Statistics
    >>> both = Statistics.of_values([1, 2]) + Statistics.of_values([6])
    >>> float(both.mean), float(both.variance)
    (3.0, 7.0)
    """

    events: Any
    trials: Any
    mean: Any
    squares: Any

    @classmethod
    def of_counts(cls, events: Any, trials: Any) -> Self:
        """The statistics of events that are only counted.

        Parameters
        ----------
        events, trials : array_like
            Successes and trials, or events and exposure.

        Returns
        -------
        Statistics
            In which every event has the value 1.
        """
        return tuple.__new__(cls, (events, trials, 1.0, 0.0))  # half the cost of cls(...), on a request's path

    @classmethod
    def of_values(cls, values: ArrayLike, *, zeros_are_events: bool = True) -> Self:
        """Reduce one arm's raw values, each of which is a trial.

        Parameters
        ----------
        values : array_like
            A flat array.
        zeros_are_events : bool
            If false, a 0 is a trial with no event, such as a visitor who bought nothing.

        Returns
        -------
        Statistics
            Of plain numbers.
        """
        return cls(*kernels.reduce(_contiguous(real_array(values, "values")), zeros_are_events))

    @classmethod
    def of_moments(cls, n: Any, mean: Any, variance: Any) -> Self:
        """The statistics of values with a known mean and sample variance.

        Parameters
        ----------
        n, mean, variance : float or ndarray
            The variance has ``n - 1`` in its denominator.

        Returns
        -------
        Statistics
            With an event for every trial.
        """
        n, mean, variance = stack(("n", "mean", "variance"), n, mean, variance)
        if n.ndim and within(n, 2, np.inf):
            return cls(n, n, mean, (n - 1) * variance)
        return cls(n, n, np.where(n == 0, 0, mean), np.where(n <= 1, 0, (n - 1) * variance))

    @classmethod
    def of_sums(cls, n: Any, total: Any, total_of_squares: Any, origin: Any = 0) -> Self:
        """The statistics of values that a database has added up.

        Parameters
        ----------
        n, total, total_of_squares : number or ndarray
            Fractions give an exact result.
        origin : number or ndarray
            What was subtracted from each value first, to keep the variance's digits.

        Returns
        -------
        Statistics
            With an event for every trial.
        """
        names = ("n", "total", "total_of_squares", "origin")
        sums = n, total, total_of_squares, origin
        if isinstance(total, Rational):
            for name, value in zip(names, sums, strict=True):
                if type(value) is int:  # The arithmetic is exact, but its results must fit in floats.
                    real_array(value, name)
        else:
            n, total, total_of_squares, origin = broadcast(names, *sums)
        divisor = n + (n == 0)  # With no values the sums are 0, so any divisor will do.
        return cls(n, n, origin + total / divisor, comoment(divisor, total, total, total_of_squares))

    @property
    def total(self) -> Any:
        """The sum of the values."""
        return self.events * self.mean

    @property
    def variance(self) -> Any:
        """The sample variance of the events' values, or 0 for under two."""
        return self.squares / np.where(self.events > 1, self.events - 1, np.inf)

    def take(self, index: Any) -> Self:
        """Pick some of the arms.

        Parameters
        ----------
        index : int, slice or ndarray
            As for an array.

        Returns
        -------
        Statistics
            Theirs alone.
        """
        return type(self)(*(field[index] if np.ndim(field) else field for field in self))

    def __add__(self, other: Statistics) -> Self:  # type: ignore[override]
        both = stack(self._fields * 2, *self, *other)
        total, more = both.reshape(2, 4, -1)
        kernels.merge_into(total, more)  # This writes to the first four rows of `both`.
        fields = both[:4].tolist() if both.ndim == 1 else both[:4]
        return type(self)(*fields)

    def __radd__(self, other: object) -> Self:
        return self if other == 0 else NotImplemented  # The built-in `sum` starts from 0.


def comoment(n: Any, first: Any, second: Any, products: Any) -> Any:
    """The sum of products of deviations from the means, given the sums of two variables and of their products."""
    return products - first * (second / n)


def _contiguous(values: Floats) -> Floats:
    flags = values.flags
    return values if flags.c_contiguous and flags.aligned else values.copy()


def reduce_samples(
    samples: Samples,
    reduce: Callable[[Floats], Sequence[float] | None],
    allowed: Callable[[Floats], ArrayLike],
    rule: str,
) -> list[Any]:
    """Reduce each arm's values, giving for each statistic a list with an entry for each arm.

    `reduce` gives None if it may have met a value that is not `allowed`, and `rule` says why in the error. A flat
    sequence of numbers is a single arm, whose statistics are plain numbers.
    """
    if type(samples) is not list and (hasattr(samples, "columns") or not isinstance(samples, Iterable)):
        raise TypeError(f"samples must be a list with an array for each arm, not {type(samples).__name__}")
    arms: Any = samples
    is_one_arm = hasattr(arms, "__array__") and np.ndim(arms) == 1 and np.asarray(arms).dtype.kind != "O"
    if not is_one_arm:
        arms = list(arms)
        is_one_arm = not arms or np.ndim(arms[0]) == 0
    statistics = []
    for arm, sample in enumerate([arms] if is_one_arm else arms):
        index = () if is_one_arm else (arm,)
        values = real_array(sample, "samples" if is_one_arm else f"arm {arm}'s samples")
        if values.ndim != 1:
            raise ArmError(index, f"has samples of shape {values.shape}; each arm needs a flat array")
        found = reduce(_contiguous(values))
        if found is None:
            valid = np.asarray(allowed(values))
            if valid.all():
                raise ArmError(index, "has values that are too large to add up")
            position = np.argmin(valid)
            raise ArmError(index, f"has the value {values[position]:.15g} at position {position}; {rule}")
        statistics.append(found)
    return list(statistics[0]) if is_one_arm else list(map(list, zip(*statistics, strict=True)))


def count_successes(values: Floats) -> tuple[int, int] | None:
    """The successes and trials, or None unless every value is 0 or 1."""
    total, _, is_binary = kernels.add_up(values)
    return (int(total), len(values)) if is_binary else None


def count_events(values: Floats) -> tuple[float, int] | None:
    """The events and exposure, or None unless every value is finite and not negative."""
    total, none_negative, _ = kernels.add_up(values)
    return (total, len(values)) if none_negative and total < math.inf else None


def moments_of(values: Floats, *, of_orders: bool = False) -> tuple[float, float, float, float] | None:
    """The trials, events, mean and variance, or None if a value is invalid. With `of_orders`, a 0 is not an event."""
    events, trials, mean, squares = kernels.reduce(values, not of_orders)
    if not math.isfinite(mean + squares) or (of_orders and count_events(values) is None):
        return None
    return trials, events, mean, squares / (events - 1) if events > 1 else 0.0
