"""What distributions with a known density share: SciPy's methods, derived from a tail and a quantile."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tossup._checks import Floats, points, probabilities
from tossup._core.models import densities
from tossup.distributions.base import Conjugate, Parametric
from tossup.distributions.ranges import model_density

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike

    from tossup._core.family import Family


def log_density(family: Family, *operands: Floats | float) -> Floats:
    """The kernel's, for x and then the family's parameters."""
    shape = np.broadcast_shapes(*map(np.shape, operands))
    out = np.empty(shape)
    columns = [np.require(np.broadcast_to(values, shape).reshape(-1), float, "A") for values in operands]
    densities.log_density(family, columns, out.reshape(-1))
    return out[()]


class Distribution(Parametric):
    """Random variables with known densities. Methods broadcast their argument, as in `scipy.stats`."""

    __slots__ = ()

    def median(self) -> Floats:
        """The median.

        Returns
        -------
        ndarray
            With shape `batch_shape`.
        """
        return self.ppf(0.5)

    def support(self) -> tuple[Floats, Floats]:
        """The lowest and highest possible values.

        Returns
        -------
        low, high : ndarray
            Each with shape `batch_shape`, and infinite where there is no bound.
        """
        low, high = (np.broadcast_to(bound, self.batch_shape)[()] for bound in self.bounds())
        return low, high

    def pdf(self, x: ArrayLike) -> Floats:
        """The density at `x`.

        Parameters
        ----------
        x : array_like
            Values of the variable.

        Returns
        -------
        ndarray
            With the shape of `x` broadcast against the batch.
        """
        with np.errstate(over="ignore"):
            return np.exp(self.logpdf(x))

    def logpdf(self, x: ArrayLike) -> Floats:
        """The log of the density at `x`.

        Parameters
        ----------
        x : array_like
            Values of the variable.

        Returns
        -------
        ndarray
            With the shape of `x` broadcast against the batch.
        """
        if (in_model := model_density.get()) is not None:
            return in_model(self, x)  # type: ignore[no-any-return]
        return self._log_density(points(x))

    def _log_density(self, x: Floats) -> Floats:
        return log_density(self.family, x, *self.kernel_parameters())

    def cdf(self, x: ArrayLike) -> Floats:
        """P(X <= x).

        Parameters
        ----------
        x : array_like
            Values of the variable.

        Returns
        -------
        ndarray
            With the shape of `x` broadcast against the batch.
        """
        return self._tail(points(x), upper=False)

    def sf(self, x: ArrayLike) -> Floats:
        """P(X > x), accurate where `1 - cdf(x)` would round to 0.

        Parameters
        ----------
        x : array_like
            Values of the variable.

        Returns
        -------
        ndarray
            With the shape of `x` broadcast against the batch.
        """
        return self._tail(points(x), upper=True)

    def ppf(self, q: ArrayLike) -> Floats:
        """The quantile function: the inverse of `cdf`.

        Parameters
        ----------
        q : array_like
            Probabilities in the lower tail, from 0 to 1.

        Returns
        -------
        ndarray
            With the shape of `q` broadcast against the batch.
        """
        return self._quantile(probabilities(q), upper=False)

    def isf(self, q: ArrayLike) -> Floats:
        """The inverse of `sf`.

        Parameters
        ----------
        q : array_like
            Probabilities in the upper tail, from 0 to 1.

        Returns
        -------
        ndarray
            With the shape of `q` broadcast against the batch.
        """
        return self._quantile(probabilities(q), upper=True)

    def interval(self, confidence: ArrayLike = 0.95) -> tuple[Floats, Floats]:
        """The equal-tailed interval.

        Parameters
        ----------
        confidence : array_like
            The probability that it holds, from 0 to 1.

        Returns
        -------
        low, high : ndarray
            Each with the shape of `confidence` broadcast against the batch.
        """
        tail = (1 - probabilities(confidence, "confidence")) / 2
        return self.ppf(tail), self.isf(tail)

    def bounds(self) -> tuple[Floats | float, Floats | float]:
        """`support`, before it is broadcast to the batch.

        Returns
        -------
        low, high : float or ndarray
            The lowest and highest possible values.
        """
        return -math.inf, math.inf

    def kernel_parameters(self) -> Sequence[Floats | float]:
        """The parameters of this distribution as a member of its `family`.

        Returns
        -------
        sequence of float or ndarray
            In the order that the kernels take them. Each broadcasts to the batch.
        """
        return tuple(self._parameters)

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        raise NotImplementedError

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        raise NotImplementedError


class Integrable(Distribution, Conjugate):
    """One of the four families that the integrator compares exactly."""

    __slots__ = ()
