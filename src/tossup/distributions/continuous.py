"""Further continuous distributions, for use in models."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tossup._checks import Floats, require
from tossup._core.family import Family
from tossup.distributions.base import Parameter
from tossup.distributions.density import Distribution
from tossup.distributions.means import Normal, StudentT
from tossup.distributions.ranges import POSITIVE, REAL, model_density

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
        low, high = self._hold((low, high)).compact()
        if model_density.get() is None or np.ndim(low) < 2:  # in a model, such a particle just has no weight
            require(low < high, "has low = {} and high = {}; Uniform's low must be less than its high", low, high)

    def mean(self) -> Floats:
        return (self.low + self.high) / 2

    def var(self) -> Floats:
        return (self.high - self.low) ** 2 / 12

    def bounds(self) -> tuple[Floats, Floats]:
        low, high = self.compact()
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
        mu, sigma = self.compact()
        return np.asarray(np.exp(rng.normal(mu, sigma, shape)))

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        with np.errstate(divide="ignore"):
            return Normal(self.mu, self.sigma)._tail(np.log(np.maximum(x, 0)), upper=upper)

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        return np.exp(Normal(self.mu, self.sigma)._quantile(q, upper=upper))


class _Half(Distribution):
    """The absolute value of a variable that is symmetric about 0."""

    __slots__ = ()
    parameter_names, _ranges = ("scale",), (POSITIVE,)

    scale = Parameter(0)

    def __init__(self, scale: ArrayLike = 1.0) -> None:
        self._hold((scale,))

    def _whole(self) -> Distribution:
        raise NotImplementedError

    def bounds(self) -> tuple[float, float]:
        return 0.0, math.inf

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        return np.abs(self._whole().draw(rng, shape))

    def _log_density(self, x: Floats) -> Floats:
        return np.where(x < 0, -np.inf, self._whole()._log_density(x) + math.log(2))[()]


class HalfNormal(_Half):
    """The absolute value of ``Normal(0, scale)``: a light-tailed prior for a scale.

    Parameters
    ----------
    scale : array_like
        Positive.
    """

    __slots__ = ()
    family = Family.NORMAL

    def _whole(self) -> Normal:
        return Normal(0, self.scale)

    def mean(self) -> Floats:
        return self.scale * math.sqrt(2 / math.pi)

    def var(self) -> Floats:
        return self.scale**2 * (1 - 2 / math.pi)

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        from scipy import special

        return (special.erfc if upper else special.erf)(np.maximum(x, 0) / (self.scale * math.sqrt(2)))

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        from scipy import special

        return np.abs((special.erfcinv if upper else special.erfinv)(q)) * (self.scale * math.sqrt(2))


class HalfCauchy(_Half):
    """The absolute value of a Cauchy variable: a heavy-tailed prior for a scale, with an infinite mean.

    Parameters
    ----------
    scale : array_like
        Positive. It is also the median.
    """

    __slots__ = ()
    family = Family.STUDENT_T

    def _whole(self) -> StudentT:
        return StudentT(1, 0, self.scale)

    def mean(self) -> Floats:
        return self.scale * np.inf

    var = mean

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        x = np.maximum(x, 0) + 0.0
        return (np.arctan2(self.scale, x) if upper else np.arctan2(x, self.scale)) / (math.pi / 2)

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        below, above = np.sin(q * (math.pi / 2)), np.sin((1 - q) * (math.pi / 2))
        with np.errstate(divide="ignore"):
            return self.scale * (above / below if upper else below / above)
