"""Sums of squares that remember the variance which a plain float would lose.

The package's public statistics are raw sums, in which the variance of values far from 0 cancels away. So the sum of
squares is a subclass of float, which also carries the statistics from which it was made.
"""

from __future__ import annotations

import warnings
from fractions import Fraction
from typing import Self

from tossup.distributions import Statistics

_ROUNDING = 1e-13  # This is the relative error that a long sum of floats may have.
_STORAGE_SLACK = 1e10  # Sums that were rounded for storage may fall short by this many times that, which is 0.1%.


class SumOfSquares(float):
    """The public statistic, carrying the `Statistics` of the `total` that it belongs to."""

    total: float
    statistics: Statistics

    @classmethod
    def of(cls, value: float, total: float, statistics: Statistics) -> Self:
        squares = cls(value)
        squares.total, squares.statistics = total, statistics
        return squares


def statistics_of(n: float, total: float, squares: float) -> Statistics:
    """The statistics of n values with these sums, in exact arithmetic. Raises ValueError if no values have them."""
    if isinstance(squares, SumOfSquares) and (squares.statistics.events, squares.total) == (n, total):
        return squares.statistics
    if n == 0:
        if total or squares:
            raise ValueError(f"there are no values, but they sum to {total} and their squares to {squares}")
        return Statistics(0, 0, 0.0, 0.0)
    exact = Statistics.of_sums(Fraction(n), Fraction(total), Fraction(squares))
    mean, deviations = float(exact.mean), float(exact.squares)
    rounding = 0 if isinstance(squares, int) and isinstance(total, int) else _ROUNDING * squares
    if deviations < -_STORAGE_SLACK * rounding:
        raise ValueError(f"{n} values that sum to {total} cannot have squares that sum to as little as {squares}")
    if deviations and deviations < rounding and n > 1:
        warnings.warn(
            f"the sum of squares {squares} has no digits left for the variance. Unless the values are all the "
            "same, pass them raw, or subtract an offset before summing",
            RuntimeWarning,
            stacklevel=2,
        )
        deviations = max(rounding, -deviations)
    return Statistics(n, n, mean, deviations if n > 1 else 0.0)
