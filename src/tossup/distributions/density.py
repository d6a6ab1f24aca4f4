"""What distributions with a known density share: SciPy's methods, derived from a tail and a quantile."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tossup._checks import Floats, points, probabilities
from tossup._core.models import pointwise
from tossup._core.models.pointwise import Method, evaluate
from tossup._core.sampling import generator
from tossup.distributions._extremes import extreme_quantile, extreme_tail
from tossup.distributions.base import Conjugate, Parametric

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, NDArray

    from tossup._core.family import Family
    from tossup.random import Generator


_LOGPDF, _PDF, _CDF, _SF, _PPF, _ISF = Method  # looked up once, since a whole call takes only a few such lookups


def by_kernel(family: Family, method: Method, *operands: Floats | float) -> Floats:
    """A method at any points and parameters that broadcast together. It is NaN where the kernel has no answer."""
    shape = np.broadcast(*operands).shape
    out = np.empty(shape)
    pointwise.fill(family, method, [_flat(values, shape) for values in operands], out.reshape(-1))
    return out[()]


def _flat(values: Floats | float, shape: tuple[int, ...]) -> Floats:
    return np.require(np.broadcast_to(values, shape).reshape(-1), float, "A")


def _log_of(chance: Floats, complement: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(chance < 0.5, np.log(chance), np.log1p(-complement))[()]


class Distribution(Parametric):
    """Random variables with known densities. Methods broadcast their argument, as in `scipy.stats`."""

    __slots__ = ()

    _formulas: ClassVar[Family]  # whose kernels give its density, tails and quantiles: its `family`, or a special case

    def __init_subclass__(cls) -> None:
        if "family" in vars(cls) and "_formulas" not in vars(cls):
            cls._formulas = cls.family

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
        found = evaluate(self._formulas, _PDF, self._parameters, x)
        if found is not None:
            return found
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
        found = evaluate(self._formulas, _LOGPDF, self._parameters, x)
        if found is not None:
            return found
        return self._formula("logpdf", x) if self._is_in_model(x) else self._log_density(points(x))

    def _log_density(self, x: Floats) -> Floats:
        return self._by_kernel(_LOGPDF, x)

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
        found = evaluate(self._formulas, _CDF, self._parameters, x)
        if found is not None:
            return found
        return self._formula("cdf", x) if self._is_in_model(x) else self._tail(points(x), upper=False)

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
        found = evaluate(self._formulas, _SF, self._parameters, x)
        if found is not None:
            return found
        return self._formula("sf", x) if self._is_in_model(x) else self._tail(points(x), upper=True)

    def logcdf(self, x: ArrayLike) -> Floats:
        """The log of `cdf`: in a model, the term for a value that is censored from the left.

        Parameters
        ----------
        x : array_like
            Values of the variable.

        Returns
        -------
        ndarray
            With the shape of `x` broadcast against the batch. It may be -inf for a chance under 1e-300.
        """
        return self._formula("logcdf", x) if self._is_in_model(x) else _log_of(self.cdf(x), self.sf(x))

    def logsf(self, x: ArrayLike) -> Floats:
        """The log of `sf`: in a model, the term for a value that is censored from the right.

        Parameters
        ----------
        x : array_like
            Values of the variable.

        Returns
        -------
        ndarray
            With the shape of `x` broadcast against the batch. It may be -inf for a chance under 1e-300.
        """
        return self._formula("logsf", x) if self._is_in_model(x) else _log_of(self.sf(x), self.cdf(x))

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
        found = evaluate(self._formulas, _PPF, self._parameters, q)
        return self._quantile(probabilities(q), upper=False) if found is None else found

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
        found = evaluate(self._formulas, _ISF, self._parameters, q)
        return self._quantile(probabilities(q), upper=True) if found is None else found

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
        found = pointwise.interval(self._formulas, self._parameters, confidence)
        if found is not None:
            return found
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

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        if 0 in shape:
            return np.empty(shape)
        # Stacked parameters are read as they are. Broadcast ones would be written out in full.
        parameters = self.compact() if type(self._parameters) is tuple else self._parameters
        draws: Floats | None = generator.draw(rng.source, self._formulas, tuple(parameters), shape)
        if draws is None:
            raise ValueError(f"{self!r} has a parameter that is too large to draw from")
        return draws

    def _by_kernel(self, method: Method, x: Floats) -> Floats:
        return by_kernel(self._formulas, method, x, *self._parameters)

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        return self._by_kernel(_SF if upper else _CDF, x)

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        return self._by_kernel(_ISF if upper else _PPF, q)


class Integrable(Distribution, Conjugate):
    """One of the four families that the integrator compares exactly. SciPy answers where their kernels cannot."""

    __slots__ = ()

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        found = np.asarray(super()._tail(x, upper=upper))
        missing = np.isnan(found)
        if missing.any():
            found[missing] = extreme_tail(self.family, *_picked(missing, x, *self._parameters), upper=upper)
        return found[()]

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        found = np.asarray(super()._quantile(q, upper=upper))
        missing = np.isnan(found)
        if missing.any():
            picked, build = _picked(missing, q, *self._parameters), partial(self._like, prior=None)
            found[missing] = extreme_quantile(build, self.family, *picked, upper=upper)
        return found[()]


def _picked(mask: NDArray[np.bool_], *operands: Floats) -> list[Floats]:
    return [np.broadcast_to(values, mask.shape)[mask] for values in operands]
