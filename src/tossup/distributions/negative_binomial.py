"""`NegativeBinomial`, whose probabilities and tails are a Beta's."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tossup.distributions.base import Parameter
from tossup.distributions.count_quantiles import search_quantile
from tossup.distributions.discrete import Discrete
from tossup.distributions.ranges import NON_NEGATIVE, POSITIVE
from tossup.distributions.rates import Beta, Gamma

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tossup._checks import Floats
    from tossup.random import Generator

_LEAST_GUESSED_SHAPE = 0.01  # The kernels leave a Gamma with a smaller shape to SciPy, which is far slower.


class NegativeBinomial(Discrete):
    """A count that varies more than a Poisson's: its variance is ``mean + mean**2 / dispersion``.

    Parameters
    ----------
    mean : array_like
        The mean count, which may be 0.
    dispersion : array_like
        Positive: Stan's phi, and R's size. The larger it is, the nearer the count is to a Poisson's.

    Examples
    --------
    >>> ts.NegativeBinomial(mean=4, dispersion=2).var()
    np.float64(12.0)
    """

    __slots__ = ()
    parameter_names = ("mean", "dispersion")
    _ranges = (NON_NEGATIVE, POSITIVE)

    dispersion = Parameter(1)

    def __init__(self, mean: ArrayLike, dispersion: ArrayLike) -> None:
        self._hold((mean, dispersion))

    def mean(self) -> Floats:
        return self._parameters[0]

    def var(self) -> Floats:
        return self.mean() * (1 + self.mean() / self.dispersion)

    def bounds(self) -> tuple[float, float]:
        return 0.0, math.inf

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        chance = self.dispersion / (self.dispersion + self.mean())
        return np.asarray(rng.negative_binomial(self.dispersion, chance, shape), np.float64)

    def _as_beta(self, counts: Floats) -> tuple[Beta, Floats, NDArray[np.bool_]]:
        """The Beta and the point that give P(X <= k), and whether those are mirrored.

        That chance is the CDF of Beta(dispersion, k + 1) at the chance of success. Over one half, the point has fewer
        digits than its complement, so the shapes are swapped and the complement is used.
        """
        mean, dispersion = self._parameters
        is_mirrored = mean < dispersion
        count_shape = np.minimum(np.maximum(counts, 0), POSITIVE.most) + 1
        beta = Beta(np.where(is_mirrored, count_shape, dispersion), np.where(is_mirrored, dispersion, count_shape))
        return beta, np.minimum(mean, dispersion) / (mean + dispersion), is_mirrored

    def _log_density(self, x: Floats) -> Floats:
        beta, chance, _ = self._as_beta(x)
        mean, dispersion = self._parameters
        found = beta.logpdf(chance) - np.log1p(mean / dispersion) - np.log(dispersion + np.abs(x))
        return np.where((x >= 0) & (x == np.floor(x)), found, -np.inf)[()]

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        beta, chance, is_mirrored = self._as_beta(np.floor(x))
        found = np.where(is_mirrored != upper, beta.sf(chance), beta.cdf(chance))
        return np.where(x < 0, float(upper), np.where(x == np.inf, float(not upper), found))[()]

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        # The guess is the quantile of a Gamma with the same mean and variance.
        with np.errstate(over="ignore", invalid="ignore"):
            scale = 1 + self.mean() / self.dispersion
            gamma = Gamma(np.maximum(self.mean() / scale, _LEAST_GUESSED_SHAPE), 1)
            guess = scale * (gamma.isf(q) if upper else gamma.ppf(q))
        return search_quantile(self, q, guess, upper=upper)
