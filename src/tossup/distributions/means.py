"""Posteriors for the mean of a real-valued metric: Student's t, and Normal where the variance is known.

Under a flat prior, n values with a sample variance s**2 give a posterior that is centred on their mean, with the scale
s / sqrt(n). It is a t with n - 1 degrees of freedom, or a normal if s is taken as known.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from tossup._checks import Floats, require, stack
from tossup._core.family import Family
from tossup._core.models.arrays import seal, within
from tossup.distributions.base import Parameter, by_label, show_array
from tossup.distributions.density import Integrable
from tossup.distributions.prior import Prior, describe
from tossup.distributions.ranges import NON_NEGATIVE, POSITIVE, REAL
from tossup.distributions.statistics import Samples, Statistics, moments_of, reduce_samples

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def _checked_moments(n: ArrayLike, mean: ArrayLike, variance: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """The three as arrays of one shape, with an error that names any arm whose moments are impossible."""
    stacked = stack(("n", "mean", "variance"), n, mean, variance)
    n = stacked[0, ...]
    mean = stacked[1, ...]
    variance = stacked[2, ...]
    if seal(stacked, (NON_NEGATIVE, REAL, NON_NEGATIVE)):
        return n, mean, variance
    require(np.isfinite(n) & (n >= 0), "has n = {}; n must be finite and not negative", n)
    require(np.isfinite(mean), "has mean = {}; the mean must be finite", mean)
    require(np.isfinite(variance) & (variance >= 0), "has variance = {}; it must be finite and not negative", variance)
    return n, mean, variance


def _known_variance(n: Floats, mean: Floats, variance: Floats) -> Statistics:
    """The statistics of two values that have this mean and standard error. One value could not carry a variance."""
    return Statistics.of_moments(2 * (n > 0), mean, 2 * variance / np.where(n > 0, n, 1))


class _MeanPosterior(Integrable):
    """The constructors that `Normal` and `StudentT` share."""

    __slots__ = ()

    flat_prior: ClassVar[Prior]

    @classmethod
    @by_label()
    def from_moments(cls, n: ArrayLike, mean: ArrayLike, variance: ArrayLike, prior: Self | None = None) -> Self:
        """The posterior for the mean of some values, from their moments.

        Parameters
        ----------
        n, mean, variance : array_like
            The number of values in each arm, their mean, and their variance, with ``n - 1`` in its denominator.
        prior : Normal or StudentT, optional
            Of this class. The default is flat, so answers depend on neither the unit nor the origin of the data.

        Returns
        -------
        Normal or StudentT
            The posterior, of this class.
        """
        if prior is not None:
            if not isinstance(prior, cls):
                raise TypeError(f"prior must be a {cls.__name__} or None, not {prior!r}")
            return prior.update(n, mean, variance)
        return cls._from_flat_prior(*_checked_moments(n, mean, variance))

    @classmethod
    @by_label(arms_first=True)
    def from_samples(cls, samples: Samples, prior: Self | None = None) -> Self:
        """The posterior for the mean of raw values.

        Parameters
        ----------
        samples : sequence of array_like
            One array of finite values for each arm. A flat array is a single arm.
        prior : Normal or StudentT, optional
            As for `from_moments`.

        Returns
        -------
        Normal or StudentT
            The posterior, of this class.
        """
        _, n, mean, variance = reduce_samples(samples, moments_of, np.isfinite, "values must be finite")
        return cls.from_moments(n, mean, variance, prior)

    @classmethod
    def _from_flat_prior(cls, n: Floats, mean: Floats, variance: Floats) -> Self:
        raise NotImplementedError

    @by_label()
    def update(self, n: ArrayLike, mean: ArrayLike, variance: ArrayLike) -> Self:
        raise NotImplementedError


_NO_SPREAD = "has {} values with variance 0, which says nothing about how uncertain their mean is"


class Normal(_MeanPosterior):
    """The normal distribution, for a mean whose data are plentiful or have a known variance.

    Parameters
    ----------
    loc, scale : array_like
        The mean and the positive standard deviation.

    Examples
    --------
    >>> ts.Normal.from_moments(n=[400, 100], mean=[5.0, 5.5], variance=4)
    Normal(loc=[5, 5.5], scale=[0.1, 0.2])
    """

    __slots__ = ()
    family = Family.NORMAL
    parameter_names = ("loc", "scale")
    _ranges = (REAL, POSITIVE)
    flat_prior = Prior(family, (0.0, np.inf), "flat on the mean")

    loc, scale = Parameter(0), Parameter(1)

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._hold((loc, scale))

    @classmethod
    def _from_flat_prior(cls, n: Floats, mean: Floats, variance: Floats) -> Self:
        require(n > 0, "has n = {}; with no data, pass a Normal as prior=", n)
        require(variance > 0, _NO_SPREAD, n)
        return cls.from_statistics(_known_variance(n, mean, variance), cls.flat_prior)

    @by_label()
    def update(self, n: ArrayLike, mean: ArrayLike, variance: ArrayLike) -> Self:
        """The posterior after further values.

        Parameters
        ----------
        n, mean, variance : array_like
            The number of further values, their mean, and their variance, which is taken as known.

        Returns
        -------
        Normal
            A new posterior.
        """
        n, mean, variance = _checked_moments(n, mean, variance)
        require((variance > 0) | (n == 0), _NO_SPREAD, n)
        return self._updated(_known_variance(n, mean, variance))

    def mean(self) -> Floats:
        return self.loc

    def var(self) -> Floats:
        return self.scale**2


class StudentT(_MeanPosterior):
    """Student's t distribution, for the mean of data whose variance is estimated too.

    Parameters
    ----------
    df, loc, scale : array_like
        As in `scipy.stats.t`.
    n : array_like
        How many values it is worth, which only `update` needs. A posterior from data has this set. The
        default, 0, is for a belief about the mean alone.

    Examples
    --------
    >>> ts.StudentT.from_samples([[9.0, 10.0, 11.0, 14.0], [12.0, 13.0, 17.0]]).df
    array([3., 2.])
    """

    __slots__ = ()
    family = Family.STUDENT_T
    parameter_names = ("df", "loc", "scale", "n")
    _ranges = (POSITIVE, REAL, POSITIVE, NON_NEGATIVE)
    flat_prior = Prior(family, (-1.0, 0.0, 0.0, 0.0), "flat on the mean and on the log of the variance")

    df = Parameter(0)
    loc = Parameter(1)
    scale = Parameter(2)
    n = Parameter(3)

    def __init__(self, df: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, n: ArrayLike = 0.0) -> None:
        self._hold((df, loc, scale, n))

    def __repr__(self) -> str:
        names = self.parameter_names if self.n.any() else ("df", "loc", "scale")
        shown = [f"{name}={show_array(getattr(self, name))}" for name in names]
        return f"StudentT({', '.join(shown)})"

    @classmethod
    def _from_flat_prior(cls, n: Floats, mean: Floats, variance: Floats) -> Self:
        if not (within(n, 2, np.inf) and within(variance, POSITIVE.least, np.inf)):
            require(n > 1, "has n = {}; it takes at least two values to estimate a variance", n)
            require(variance > 0, _NO_SPREAD, n)
        return cls.from_statistics(Statistics(n, n, mean, (n - 1) * variance), cls.flat_prior)

    @by_label()
    def update(self, n: ArrayLike, mean: ArrayLike, variance: ArrayLike) -> Self:
        """The posterior after further values.

        Parameters
        ----------
        n, mean, variance : array_like
            Of the further values, with ``n - 1`` in the variance's denominator.

        Returns
        -------
        StudentT
            The posterior.

        Notes
        -----
        The conjugate update needs to know how many earlier values this distribution is worth. That is its own
        ``n``, so updating in stages equals one update with all of the data. Where ``n`` is 0, it is a belief
        about the mean alone, and its first update fixes its worth at ``variance / scale**2`` values.
        """
        n, mean, variance = _checked_moments(n, mean, variance)
        require((variance > 0) | (n == 0) | (self.n > 0), _NO_SPREAD, n)
        with np.errstate(over="ignore", invalid="ignore"):
            earlier_n = np.where(self.n > 0, self.n, variance / self.scale / self.scale)
            earlier_variance = np.where(self.n > 0, self.n * self.scale**2, variance)
        belief = Prior(self.family, (self.df, self.loc, earlier_n, self.df * earlier_variance))
        updated = belief.update(Statistics.of_moments(n, mean, variance))
        columns = [np.where(n > 0, new, old) for new, old in zip(updated, self._parameters, strict=True)]
        first_prior = Prior(self.family, belief.parameters, describe("StudentT", self.kernel_parameters()))
        return self._like(columns, self._prior or first_prior)

    def mean(self) -> Floats:
        """The mean. Raises ValueError for 1 degree of freedom or fewer, where there is none.

        Returns
        -------
        ndarray
            With shape `batch_shape`.
        """
        require(self.df > 1, "has df = {}; the mean exists only above 1, so use the median", self.df)
        return self.loc

    def var(self) -> Floats:
        """The variance, which is infinite for 2 degrees of freedom or fewer.

        Returns
        -------
        ndarray
            With shape `batch_shape`.
        """
        require(self.df > 1, "has df = {}; the variance exists only above 1", self.df)
        with np.errstate(divide="ignore"):
            return self.scale**2 * (self.df / np.maximum(self.df - 2, 0))

    def kernel_parameters(self) -> tuple[Floats, ...]:
        return self.df, self.loc, self.scale
