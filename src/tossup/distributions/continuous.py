"""Further continuous distributions, for use in models."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tossup._checks import Floats, require
from tossup._core.family import Family
from tossup.distributions.base import Parameter
from tossup.distributions.density import Distribution
from tossup.distributions.means import Normal
from tossup.distributions.ranges import POSITIVE, REAL

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike

    from tossup.random import Generator


class Uniform(Distribution):
    """The uniform distribution from `low` to `high`.

    Parameters
    ----------
    low, high : array_like
        The finite ends, with ``low < high``.
    """

    __slots__ = ()
    family, parameter_names, _ranges = Family.UNIFORM, ("low", "high"), (REAL, REAL)

    low, high = Parameter(0), Parameter(1)

    def __init__(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> None:
        low, high = self._hold((low, high))._compact()
        require(low < high, "has low = {} and high = {}; Uniform's low must be less than its high", low, high)

    def mean(self) -> Floats:
        return (self.low + self.high) / 2

    def var(self) -> Floats:
        return (self.high - self.low) ** 2 / 12

    def bounds(self) -> tuple[Floats, Floats]:
        low, high = self._compact()
        return low, high

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        return rng.uniform(*self.bounds(), shape)

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        return np.clip((self.high - x if upper else x - self.low) / (self.high - self.low), 0, 1)

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        width = self.high - self.low
        return self.high - q * width if upper else self.low + q * width


class Exponential(Distribution):
    """The exponential distribution, whose mean is ``1 / rate``.

    Parameters
    ----------
    rate : array_like
        Events per unit of time, which must be positive. SciPy's scale is its reciprocal.
    """

    __slots__ = ()
    family, parameter_names, _ranges = Family.GAMMA, ("rate",), (POSITIVE,)

    rate = Parameter(0)

    def __init__(self, rate: ArrayLike = 1.0) -> None:
        self._hold((rate,))

    def mean(self) -> Floats:
        return 1 / self.rate

    def var(self) -> Floats:
        return self.mean() ** 2

    def bounds(self) -> tuple[float, float]:
        return 0.0, math.inf

    def kernel_parameters(self) -> Sequence[Floats | float]:
        return 1.0, self.rate

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        return np.asarray(rng.standard_gamma(1.0, shape) / self.rate)

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        exponent = -self.rate * np.maximum(x, 0)
        return np.exp(exponent) if upper else -np.expm1(exponent)

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        with np.errstate(divide="ignore"):
            return np.abs(np.log(q) if upper else np.log1p(-q)) / self.rate


class LogNormal(Distribution):
    """The distribution of a value whose log is ``Normal(mu, sigma)``.

    Parameters
    ----------
    mu, sigma : array_like
        The mean and the positive standard deviation of the log.
    """

    __slots__ = ()
    family, parameter_names, _ranges = Family.LOG_NORMAL, ("mu", "sigma"), (REAL, POSITIVE)

    mu, sigma = Parameter(0), Parameter(1)

    def __init__(self, mu: ArrayLike = 0.0, sigma: ArrayLike = 1.0) -> None:
        self._hold((mu, sigma))

    def mean(self) -> Floats:
        return np.exp(self.mu + self.sigma**2 / 2)

    def var(self) -> Floats:
        return self.mean() ** 2 * np.expm1(self.sigma**2)

    def bounds(self) -> tuple[float, float]:
        return 0.0, math.inf

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        mu, sigma = self._compact()
        return np.asarray(np.exp(rng.normal(mu, sigma, shape)))

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        with np.errstate(divide="ignore"):
            return Normal(self.mu, self.sigma)._tail(np.log(np.maximum(x, 0)), upper=upper)

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        return np.exp(Normal(self.mu, self.sigma)._quantile(q, upper=upper))
