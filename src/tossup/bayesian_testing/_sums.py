"""Sums of squares that remember the variance which a plain float would lose."""

from __future__ import annotations

import warnings
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple, Self

if TYPE_CHECKING:
    from collections.abc import Iterable


class Moments(NamedTuple):
    n: float
    mean: float
    deviations: float  # the sum of their squares

    @classmethod
    def pooled(cls, parts: Iterable[Moments]) -> Self:
        n = mean = deviations = 0.0
        for part in parts:
            if part.n:
                gap, share = part.mean - mean, part.n / (n + part.n)
                deviations += part.deviations + gap * gap * n * share
                n, mean = n + part.n, mean + gap * share
        return cls(n, mean, deviations)


class SumOfSquares(float):
    """The public statistic, carrying the moments of the `total` that it belongs to."""

    total: float
    moments: Moments

    @classmethod
    def of(cls, value: float, total: float, moments: Moments) -> Self:
        squares = cls(value)
        squares.total, squares.moments = total, moments
        return squares


def moments_of(n: float, total: float, squares: float) -> Moments:
    if isinstance(squares, SumOfSquares) and (squares.moments.n, squares.total) == (n, total):
        return squares.moments
    if n == 0:
        if total or squares:
            raise ValueError(f"there are no values, but they sum to {total} and their squares to {squares}")
        return Moments(0, 0.0, 0.0)
    deviations = float(Fraction(squares) - Fraction(total) ** 2 / Fraction(n))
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
    return Moments(n, total / n, deviations if n > 1 else 0.0)
