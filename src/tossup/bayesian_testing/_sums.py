"""Sums of squares that remember the variance which a plain float would lose."""

from __future__ import annotations

import warnings
from fractions import Fraction
from typing import Self

from tossup.distributions import Statistics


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
    if isinstance(squares, SumOfSquares) and (squares.statistics.events, squares.total) == (n, total):
        return squares.statistics
    if n == 0:
        if total or squares:
            raise ValueError(f"there are no values, but they sum to {total} and their squares to {squares}")
        return Statistics(0, 0, 0.0, 0.0)
    mean, deviations = map(float, Statistics.of_sums(*map(Fraction, (n, total, squares)))[2:])
    rounding = 0 if isinstance(squares, int) and isinstance(total, int) else 1e-13 * squares
    if deviations < -1e10 * rounding:  # sums that were rounded for storage may fall a little short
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
