"""What distributions with a known density share: SciPy's methods.

A public method first offers its argument to the compiled `evaluate`, which takes plain floats and arrays, and gives
None for anything else. The method then checks the argument, and calls `_log_density`, `_tail` or `_quantile`. By
default those run the same kernels on broadcast arrays. A distribution with no kernels overrides them, and `draw`.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tossup._checks import Floats, points, probabilities
from tossup._core.family import Family
from tossup._core.models import pointwise
from tossup._core.models.pointwise import Method, evaluate
from tossup._core.sampling import generator
from tossup.distributions._extremes import extreme_quantile, extreme_tail
from tossup.distributions.base import Conjugate, Parametric

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, NDArray

    from tossup.random import Generator


# These are looked up once, because a whole call takes only as long as a few such lookups.
_LOGPDF, _PDF, _CDF, _SF, _PPF, _ISF = Method

_NO_KERNELS = Family.CATEGORICAL  # `evaluate` declines this family, so the methods that are written in Python run.


def by_kernel(family: Family, method: Method, *operands: Floats | float) -> Floats:
    """A method at any points and parameters that broadcast together. It is NaN where the kernel has no answer."""
    shape = np.broadcast(*operands).shape
    out = np.empty(shape)
    pointwise.fill(family, method, [_flat(values, shape) for values in operands], out.reshape(-1))
    return out[()]


def _flat(values: Floats | float, shape: tuple[int, ...]) -> Floats:
    return np.require(np.broadcast_to(values, shape).reshape(-1), float, "A")


def _log_of(chance: Floats, complement: Floats) -> Floats:
    """The log of a probability, from whichever of it and its complement has more digits."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(chance < 0.5, np.log(chance), np.log1p(-complement))[()]


class Distribution(Parametric):
    """Random variables with known densities. Methods broadcast their argument, as in `scipy.stats`."""

    __slots__ = ()

    # The family whose kernels give its density, tails, quantiles and draws. That is its `family`, unless it is a
    # special case with shorter formulas of its own.
    _kernel_family: ClassVar[Family] = _NO_KERNELS

    def __init_subclass__(cls) -> None:
        if "family" in vars(cls) and "_kernel_family" not in vars(cls):
            cls._kernel_family = cls.family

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
        found = evaluate(self._kernel_family, _PDF, self._parameters, x)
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
        found = evaluate(self._kernel_family, _LOGPDF, self._parameters, x)
        if found is not None:
            return found
        return self._model_formula("logpdf", x) if self._is_in_model(x) else self._log_density(points(x))

    def _log_density(self, x: Floats) -> Floats:
        """`logpdf`, at points that have been checked. It is -inf outside the support."""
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
        found = evaluate(self._kernel_family, _CDF, self._parameters, x)
        if found is not None:
            return found
        return self._model_formula("cdf", x) if self._is_in_model(x) else self._tail(points(x), upper=False)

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
        found = evaluate(self._kernel_family, _SF, self._parameters, x)
        if found is not None:
            return found
        return self._model_formula("sf", x) if self._is_in_model(x) else self._tail(points(x), upper=True)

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
        return self._model_formula("logcdf", x) if self._is_in_model(x) else _log_of(self.cdf(x), self.sf(x))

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
        return self._model_formula("logsf", x) if self._is_in_model(x) else _log_of(self.sf(x), self.cdf(x))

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
        found = evaluate(self._kernel_family, _PPF, self._parameters, q)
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
        found = evaluate(self._kernel_family, _ISF, self._parameters, q)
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
        found = pointwise.interval(self._kernel_family, self._parameters, confidence)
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
        draws: Floats | None = generator.draw(rng.source, self._kernel_family, tuple(parameters), shape)
        if draws is None:
            raise ValueError(f"{self!r} has a parameter that is too large to draw from")
        return draws

    def _by_kernel(self, method: Method, x: Floats) -> Floats:
        if self._kernel_family is _NO_KERNELS:
            raise NotImplementedError(f"{type(self).__name__} must define _log_density, _tail and _quantile")
        return by_kernel(self._kernel_family, method, x, *self._parameters)

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        """`sf` if `upper`, and otherwise `cdf`, at points that have been checked."""
        return self._by_kernel(_SF if upper else _CDF, x)

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        """`isf` if `upper`, and otherwise `ppf`, at probabilities that have been checked."""
        return self._by_kernel(_ISF if upper else _PPF, q)


class Integrable(Distribution, Conjugate):
    """One of the families that the integrator compares exactly. SciPy answers where their kernels cannot."""

    __slots__ = ()

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        found = np.asarray(super()._tail(x, upper=upper))
        missing = np.isnan(found)
        if missing.any():
            found[missing] = extreme_tail(self.family, *_where(missing, x, *self._parameters), upper=upper)
        return found[()]

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        found = np.asarray(super()._quantile(q, upper=upper))
        missing = np.isnan(found)
        if missing.any():
            picked = _where(missing, q, *self._parameters)
            build = partial(self._like, prior=None)
            found[missing] = extreme_quantile(build, self.family, *picked, upper=upper)
        return found[()]


def _where(mask: NDArray[np.bool_], *operands: Floats) -> list[Floats]:
    return [np.broadcast_to(values, mask.shape)[mask] for values in operands]
