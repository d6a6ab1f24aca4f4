"""What skew does to the estimate of a mean.

An arm that has missed its few large values has a low mean and a low variance, and so looks surely worse. Two things
guard against that. Its variance is raised towards that of all the arms together. And a positive mean's posterior is
an inverse Gamma, whose spread grows with the mean that it considers.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import Floats, require
from tossup._core.family import Family
from tossup.distributions.base import Parameter, show_array
from tossup.distributions.density import Integrable
from tossup.distributions.means import StudentT
from tossup.distributions.prior import Prior
from tossup.distributions.ranges import NON_NEGATIVE, POSITIVE
from tossup.distributions.rates import Gamma

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup.random import Generator

_UNLUCKY_SCORE = 1.96  # At the edge of a 95% interval, an arm falls this many standard errors short of its true mean.
_HIGHLY_SKEWED = 1  # This is the skewness from which values are called highly skewed (Bulmer, 1979).


def is_skewed_and_positive(skewness: Any, variation: Any) -> Any:
    """Whether values with this skewness and coefficient of variation call for an `InverseGamma` on their mean.

    Positive values are about as skewed as they vary, or more, and a few negative ones change that little. Values that
    are less skewed than half of it lie on both sides of 0.
    """
    return skewness > np.maximum(_HIGHLY_SKEWED, variation / 2)


def with_unseen_tail(own: Floats, pooled: Floats, skewness: Floats | float, n: Floats) -> Floats:
    """An arm's variance, raised towards the `pooled` one as far as bad luck could explain its being lower.

    A sample whose mean is z standard errors low has a variance that is low by the share z * skewness / sqrt(n). So an
    arm with little skew, or with many values, keeps its own. One that has shown no variance takes the pooled.
    """
    share_seen = 1 - _UNLUCKY_SCORE * np.abs(skewness) / np.sqrt(n)
    is_bounded = (share_seen > 0) & (own > 0)
    most = np.where(is_bounded, own / np.where(is_bounded, share_seen, 1), np.inf)
    return np.fmax(own, np.minimum(pooled, most))


class InverseGamma(Integrable):
    """The inverse Gamma distribution, which `analyze` gives to the mean of skewed, positive values.

    It is that of ``scale / G``, where G is a Gamma variable of this `shape`. For n values with a coefficient of
    variation cv, the shape is ``n / cv**2``, and ``scale / shape`` is their mean.

    Parameters
    ----------
    shape, scale : array_like
        Both positive, as in `scipy.stats.invgamma`.
    n : array_like
        How many values it is worth, which `value_of_information` needs.

    Examples
    --------
    >>> from tossup.distributions import InverseGamma
    >>> ts.prob_best(InverseGamma(shape=[300, 30], scale=[600, 75])).round(3)
    array([0.105, 0.895])
    """

    __slots__ = ()
    family = Family.INVERSE_GAMMA
    parameter_names = ("shape", "scale", "n")
    _ranges = (POSITIVE, POSITIVE, NON_NEGATIVE)
    flat_prior = Prior(family, (0.0, 0.0), "flat on the log of the mean")

    shape, scale, n = Parameter(0), Parameter(1), Parameter(2)

    def __init__(self, shape: ArrayLike, scale: ArrayLike, n: ArrayLike = 0.0) -> None:
        self._hold((shape, scale, n))

    def __repr__(self) -> str:
        return f"InverseGamma(shape={show_array(self.shape)}, scale={show_array(self.scale)})"

    def mean(self) -> Floats:
        """The mean. Raises ValueError for a shape of 1 or less, where it is infinite.

        Returns
        -------
        ndarray
            With shape `batch_shape`.
        """
        require(self.shape > 1, "has shape = {}; the mean exists only above 1, so use the median", self.shape)
        return self.scale / (self.shape - 1)

    def var(self) -> Floats:
        with np.errstate(divide="ignore"):
            return self.mean() ** 2 / np.maximum(self.shape - 2, 0)

    def bounds(self) -> tuple[float, float]:
        return 0.0, math.inf

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        return _inverted(self._reciprocal().draw(rng, shape))

    def _reciprocal(self) -> Gamma:
        return Gamma(self.shape, self.scale)

    def _log_density(self, x: Floats) -> Floats:
        is_inside = (x > 0) & (x < np.inf)
        inside = np.where(is_inside, x, 1)
        return np.where(is_inside, self._reciprocal().logpdf(_inverted(inside)) - 2 * np.log(inside), -np.inf)[()]

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        reciprocal = self._reciprocal()
        return (reciprocal.cdf if upper else reciprocal.sf)(_inverted(np.where(x > 0, x, 0)))

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        reciprocal = self._reciprocal()
        return _inverted(reciprocal.ppf(q) if upper else reciprocal.isf(q))


def _inverted(values: Floats) -> Floats:
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / values


def without_skew(posterior: Any) -> Any:
    """Arms with an `InverseGamma` posterior as Student's t, for the methods that take a mean as symmetric.

    A low arm then has the spread that it would have at the arms' overall mean. Any other posterior is unchanged.
    """
    if type(posterior) is not InverseGamma:
        return posterior
    shape = posterior.shape
    means = posterior.scale / posterior.shape
    axis = -1 if shape.ndim else None
    overall = posterior.scale.sum(axis, keepdims=True) / shape.sum(axis, keepdims=True)
    n = np.maximum(posterior.n, shape + 2)  # so that it has a mean, if `n` was left out
    parameters = np.array([n - 1, means, np.maximum(means, overall) / np.sqrt(shape), n])
    prior = replace(StudentT.flat_prior, trial_worth=1.0 if posterior.prior is None else posterior.prior.trial_worth)
    symmetric = StudentT.from_parameters(parameters, prior)
    return symmetric if posterior.names is None else symmetric.with_names(posterior.names)
