"""Posteriors for the mean of a real-valued metric: Student's t, and Normal where the variance is known."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np

from tossup._checks import Floats, require, stack
from tossup._core.densities import Kind
from tossup.distributions._data import Samples, moments, reduce_samples
from tossup.distributions._rules import POSITIVE, REAL
from tossup.distributions._tails import verified_quantile
from tossup.distributions.base import Integrable, Parameter

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup.random import Generator


def _checked_moments(n: ArrayLike, mean: ArrayLike, variance: ArrayLike) -> tuple[Floats, Floats, Floats]:
    size, centre, spread = stack(("n", "mean", "variance"), n, mean, variance)
    require(np.isfinite(size) & (size >= 0), "has n = {}; n must be finite and not negative", size)
    require(np.isfinite(centre), "has mean = {}; the mean must be finite", centre)
    require(np.isfinite(spread) & (spread >= 0), "has variance = {}; it must be finite and not negative", spread)
    return size, centre, spread


class _MeanPosterior(Integrable):
    __slots__ = ()

    @classmethod
    def from_moments(cls, n: ArrayLike, mean: ArrayLike, variance: ArrayLike, prior: Self | None = None) -> Self:
        """The posterior for the mean of `n` values that have this `mean` and `variance`.

        `variance` is that of the values, with ``n - 1`` in its denominator. The default prior is flat,
        so answers depend on neither the unit nor the origin of the data.
        """
        if prior is not None:
            if not isinstance(prior, cls):
                raise TypeError(f"prior must be a {cls.__name__} or None, not {prior!r}")
            return prior.update(n, mean, variance)
        return cls._from_flat_prior(*_checked_moments(n, mean, variance))

    @classmethod
    def from_samples(cls, samples: Samples, prior: Self | None = None) -> Self:
        """The posterior from raw values, given as one array for each arm."""
        n, mean, variance = reduce_samples(samples, np.isfinite, "values must be finite", moments)
        return cls.from_moments(n, mean, variance, prior)

    @classmethod
    def _from_flat_prior(cls, n: Floats, mean: Floats, variance: Floats) -> Self:
        raise NotImplementedError

    def update(self, n: ArrayLike, mean: ArrayLike, variance: ArrayLike) -> Self:
        raise NotImplementedError


_FLAT = "flat on the mean and on the log of the variance"
_NO_SPREAD = "has {} values with variance 0, which says nothing about how uncertain their mean is"


class Normal(_MeanPosterior):
    """The normal distribution, for a mean whose data are plentiful or have a known variance.

    Examples
    --------
    >>> ts.Normal.from_moments(n=[400, 100], mean=[5.0, 5.5], variance=4)
    Normal(loc=[5, 5.5], scale=[0.1, 0.2])
    """

    __slots__ = ()
    _family, _density, _names, _rules = 2, Kind.NORMAL, ("loc", "scale"), (REAL, POSITIVE)

    loc, scale = Parameter(0), Parameter(1)

    def __init__(self, loc: ArrayLike, scale: ArrayLike) -> None:
        self._hold((loc, scale))

    @classmethod
    def _from_flat_prior(cls, n: Floats, mean: Floats, variance: Floats) -> Self:
        require(n > 0, "has n = {}; with no data, pass a Normal as prior=", n)
        require(variance > 0, _NO_SPREAD, n)
        return object.__new__(cls)._hold((mean, np.sqrt(variance / n)), "flat on the mean")

    def update(self, n: ArrayLike, mean: ArrayLike, variance: ArrayLike) -> Self:
        """The posterior after `n` further values with this `mean`, taking their `variance` as known."""
        n, mean, variance = _checked_moments(n, mean, variance)
        require((variance > 0) | (n == 0), _NO_SPREAD, n)
        evidence = n * self.scale**2 / np.where(n == 0, 1, variance)  # their precision over ours
        loc = _weighted_mean(self.loc, mean, evidence)
        return self._updated(loc, self.scale / np.sqrt(1 + evidence))

    def mean(self) -> Floats:
        return self.loc

    def var(self) -> Floats:
        return self.scale**2

    def _draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        loc, scale = self._compact()
        return np.asarray(rng.normal(loc, scale, shape))

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        from scipy import special

        return special.ndtr((self.loc - x if upper else x - self.loc) / self.scale)

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        from scipy import special

        return self.loc + (-self.scale if upper else self.scale) * special.ndtri(q)


class StudentT(_MeanPosterior):
    """Student's t distribution, for the mean of data whose variance is estimated too.

    Examples
    --------
    >>> ts.StudentT.from_samples([[9.0, 10.0, 11.0, 14.0], [12.0, 13.0, 17.0]]).df
    array([3., 2.])
    """

    __slots__ = ()
    _family, _density = 3, Kind.STUDENT_T
    _names, _rules = ("df", "loc", "scale"), (POSITIVE, REAL, POSITIVE)

    df, loc, scale = Parameter(0), Parameter(1), Parameter(2)

    def __init__(self, df: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        self._hold((df, loc, scale))

    @classmethod
    def _from_flat_prior(cls, n: Floats, mean: Floats, variance: Floats) -> Self:
        require(n > 1, "has n = {}; it takes at least two values to estimate a variance", n)
        require(variance > 0, _NO_SPREAD, n)
        parameters = (n - 1, mean, np.sqrt(variance / n))
        return object.__new__(cls)._hold(parameters, _FLAT)

    def update(self, n: ArrayLike, mean: ArrayLike, variance: ArrayLike) -> Self:
        """The posterior after `n` further values with this `mean` and `variance`.

        The conjugate update needs to know how many earlier values this distribution is worth. One that came
        from data is worth ``df + 1``, so updating in stages equals one update with all of the data. One that
        you wrote down is a belief about the mean alone, worth ``variance / scale**2`` values.
        """
        n, mean, variance = _checked_moments(n, mean, variance)
        earlier = self.df + 1
        if self._prior != _FLAT:
            require((variance > 0) | (n == 0), _NO_SPREAD, n)
            earlier = np.where(n == 0, 1, variance / self.scale**2)
        total = earlier + n
        squares = (
            self.df * earlier * self.scale**2
            + np.maximum(n - 1, 0) * variance
            + earlier * n / total * (mean - self.loc) ** 2
        )
        df = self.df + n
        return self._updated(df, _weighted_mean(self.loc, mean, n / earlier), np.sqrt(squares / df / total))

    def mean(self) -> Floats:
        """The mean. Raises ValueError for 1 degree of freedom or fewer, where there is none."""
        require(self.df > 1, "has df = {}; the mean exists only above 1, so use the median", self.df)
        return self.loc

    def var(self) -> Floats:
        """The variance, which is infinite for 2 degrees of freedom or fewer."""
        require(self.df > 1, "has df = {}; the variance exists only above 1", self.df)
        with np.errstate(divide="ignore"):
            return self.scale**2 * (self.df / np.maximum(self.df - 2, 0))

    def _estimate(self) -> Floats:
        return self.loc

    def _draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        df, loc, scale = self._compact()
        return np.asarray(loc + scale * rng.standard_t(df, shape))

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        from scipy import special

        return special.stdtr(self.df, (self.loc - x if upper else x - self.loc) / self.scale)

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        from scipy import special

        guess = self.loc + (-self.scale if upper else self.scale) * special.stdtrit(self.df, q)
        return verified_quantile(self, q, guess, upper=upper)


def _weighted_mean(old: Floats, new: Floats, odds: Floats) -> Floats:
    """The mean that gives `new` `odds` times the weight of `old`, measured from the heavier of the two."""
    return np.where(odds < 1, old + (new - old) * (odds / (1 + odds)), new + (old - new) / (1 + odds))
