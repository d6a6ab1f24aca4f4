"""Further continuous distributions, for use in models."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tossup._checks import Floats, require
from tossup._core.family import Family
from tossup.distributions.base import Parameter
from tossup.distributions.density import Distribution
from tossup.distributions.ranges import POSITIVE, REAL

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike


class Uniform(Distribution):
    """The uniform distribution from `low` to `high`.

    Parameters
    ----------
    low, high : array_like
        The finite ends, with ``low < high``.
    """

    __slots__ = ()
    family = Family.UNIFORM
    parameter_names = ("low", "high")
    _ranges = (REAL, REAL)

    low, high = Parameter(0), Parameter(1)

    def __init__(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> None:
        low, high = self._hold((low, high)).compact()
        if not self.depends_on_latents:
            require(low < high, "has low = {} and high = {}; Uniform's low must be less than its high", low, high)

    def mean(self) -> Floats:
        return (self.low + self.high) / 2

    def var(self) -> Floats:
        return (self.high - self.low) ** 2 / 12

    def bounds(self) -> tuple[Floats, Floats]:
        low, high = self.compact()
        return low, high


class Exponential(Distribution):
    """The exponential distribution, whose mean is ``1 / rate``.

    Parameters
    ----------
    rate : array_like
        Events per unit of time, which must be positive. SciPy's scale is its reciprocal.
    """

    __slots__ = ()
    family = Family.GAMMA
    parameter_names = ("rate",)
    _ranges = (POSITIVE,)
    _kernel_family = Family.EXPONENTIAL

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


class LogNormal(Distribution):
    """The distribution of a value whose log is ``Normal(mu, sigma)``.

    Parameters
    ----------
    mu, sigma : array_like
        The mean and the positive standard deviation of the log.
    """

    __slots__ = ()
    family = Family.LOG_NORMAL
    parameter_names = ("mu", "sigma")
    _ranges = (REAL, POSITIVE)

    mu, sigma = Parameter(0), Parameter(1)

    def __init__(self, mu: ArrayLike = 0.0, sigma: ArrayLike = 1.0) -> None:
        self._hold((mu, sigma))

    def mean(self) -> Floats:
        return np.exp(self.mu + self.sigma**2 / 2)

    def var(self) -> Floats:
        return self.mean() ** 2 * np.expm1(self.sigma**2)

    def bounds(self) -> tuple[float, float]:
        return 0.0, math.inf


class _Half(Distribution):
    """The absolute value of a variable that is symmetric about 0."""

    __slots__ = ()
    parameter_names = ("scale",)
    _ranges = (POSITIVE,)

    scale = Parameter(0)

    def __init__(self, scale: ArrayLike = 1.0) -> None:
        self._hold((scale,))

    def bounds(self) -> tuple[float, float]:
        return 0.0, math.inf


class HalfNormal(_Half):
    """The absolute value of ``Normal(0, scale)``: a light-tailed prior for a scale.

    Parameters
    ----------
    scale : array_like
        Positive.
    """

    __slots__ = ()
    family = Family.NORMAL
    _kernel_family = Family.HALF_NORMAL

    def mean(self) -> Floats:
        return self.scale * math.sqrt(2 / math.pi)

    def var(self) -> Floats:
        return self.scale**2 * (1 - 2 / math.pi)


class HalfCauchy(_Half):
    """The absolute value of a Cauchy variable: a heavy-tailed prior for a scale, with an infinite mean.

    Parameters
    ----------
    scale : array_like
        Positive. It is also the median.
    """

    __slots__ = ()
    family = Family.STUDENT_T
    _kernel_family = Family.HALF_CAUCHY

    def mean(self) -> Floats:
        return self.scale * np.inf

    var = mean
