"""`Truncated`: a distribution, given that its value lies between two bounds.

Its density is the original's divided by the *mass* between the bounds. Its tails and quantiles are the original's too,
rescaled, so it needs nothing but their SciPy methods.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tossup._checks import Floats, require
from tossup.distributions.base import Parameter, show_array
from tossup.distributions.continuous import Uniform
from tossup.distributions.count_quantiles import search_quantile
from tossup.distributions.density import Distribution
from tossup.distributions.discrete import Discrete
from tossup.distributions.labels import NO_LABELS, align
from tossup.distributions.ranges import ByParticle, as_parameter

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike

    from tossup.random import Generator

# Moments are integrals of the quantile function, by the tanh-sinh rule (Takahasi and Mori, 1974) on each half.
_STEP = 1 / 16
_REACH = 5.0  # The rule then goes out to a tail of 1e-100.
_NEGLIGIBLE = 1e-17  # The sum for a count leaves out tails of this size, which are below a float's precision.
_MOST_TERMS = 10_000_000  # That many take 80 MB.


class Truncated(Distribution):
    """A distribution, given that its value lies from `low` to `high`, inclusive.

    Parameters
    ----------
    distribution : distribution
        One of tossup's for a single number, or a frozen one from `scipy.stats`.
    low, high : array_like, optional
        The bounds. By default there is none on that side.

    Examples
    --------
    >>> ts.Truncated(ts.Poisson(1), low=1).mean().round(4)
    np.float64(1.582)
    """

    __slots__ = ("_distribution",)
    parameter_names = ("low", "high")

    low, high = Parameter(0), Parameter(1)

    def __init__(self, distribution: Any, low: ArrayLike | None = None, high: ArrayLike | None = None) -> None:
        if not (isinstance(distribution, Distribution) or hasattr(distribution, "dist")):
            raise TypeError(f"Truncated takes a distribution of single numbers, not {distribution!r}")
        (_, low, high), labels = align([distribution, low, high])
        bounds = (
            as_parameter(-math.inf if low is None else low, "low"),
            as_parameter(math.inf if high is None else high, "high"),
        )
        self._distribution = distribution
        self._parameters = bounds
        self._prior = None
        self._labels = NO_LABELS
        if self.depends_on_latents:
            return
        mass = self._mass()
        self._parameters = tuple(np.broadcast_to(np.array(bound), mass.shape) for bound in bounds)
        require(mass > 0, "has no probability from {} to {}, or less than a float can hold", self.low, self.high)
        self._named(labels)

    @property
    def distribution(self) -> Any:
        """The one that is truncated."""
        return self._distribution

    @property
    def depends_on_latents(self) -> bool:
        base = self._distribution
        if isinstance(base, Distribution):
            return base.depends_on_latents or super().depends_on_latents
        return any(isinstance(values, ByParticle) for values in (*base.args, *base.kwds.values(), *self._parameters))

    @property
    def is_discrete(self) -> bool:
        """Whether its values are whole numbers."""
        base = self._distribution
        return base.is_discrete if isinstance(base, Truncated) else hasattr(base, "pmf")

    pmf, logpmf = Discrete.pmf, Discrete.logpmf

    def _picked(self, key: Any) -> Self:
        base = self._distribution
        if shape := np.shape(base.support()[0]):
            if not isinstance(base, Distribution):
                raise TypeError("a batch of SciPy's distributions cannot be indexed")
            # The bounds may have widened the batch, so find where each entry lies in the original's own.
            base = base[tuple(np.broadcast_to(axis, self.batch_shape)[key] for axis in np.indices(shape))]
        return type(self)(base, self.low[key], self.high[key])

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) and self._distribution == other._distribution  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash((super().__hash__(), self._distribution))

    def __getstate__(self) -> tuple[Any, ...]:
        return self._distribution, self._parameters, self._labels

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        distribution, (low, high), labels = state
        Truncated.__init__(self, distribution, low, high)
        self._named(labels)

    def __repr__(self) -> str:
        return f"Truncated({self._distribution!r}, low={show_array(self.low)}, high={show_array(self.high)})"

    def bounds(self) -> tuple[Floats, Floats]:
        least, most = self._distribution.support()
        low, high = self.low, self.high
        if self.is_discrete:
            low, high = np.ceil(low), np.floor(high)
        return np.maximum(low, least), np.minimum(high, most)

    def _last_left_out(self) -> Floats:
        """The point whose CDF is the mass that the lower bound cuts off."""
        return np.ceil(self.low) - 1 if self.is_discrete else self.low

    def _between(self, start: Floats, end: Floats) -> Floats:
        """P(start < X <= end) before truncation, from the side on which the tails are small."""
        below, above = self._distribution.cdf, self._distribution.sf
        mass: Floats = np.where(below(start) < 0.5, below(end) - below(start), above(start) - above(end))
        return np.maximum(mass, 0)

    def _mass(self) -> Floats:
        return self._between(self._last_left_out(), self.high)

    def _log_density(self, x: Floats) -> Floats:
        log_density = self._distribution.logpmf(x) if self.is_discrete else self._distribution.logpdf(x)
        return np.where((x >= self.low) & (x <= self.high), log_density - np.log(self._mass()), -np.inf)[()]

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        start = self._last_left_out()
        x = np.clip(x, start, self.high)
        part = self._between(x, self.high) if upper else self._between(start, x)
        return np.asarray(np.minimum(part / self._mass(), 1))[()]

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        found = self._quantile_of_original(q, upper=upper)
        return search_quantile(self, q, found, upper=upper) if self.is_discrete else found

    def _quantile_of_original(self, q: Floats, *, upper: bool) -> Floats:
        """The quantile, up to rounding, as that of the original at the matching probability."""
        base, mass = self._distribution, self._mass()
        below = base.cdf(self._last_left_out()) + mass * (1 - q if upper else q)
        above = base.sf(self.high) + mass * (q if upper else 1 - q)
        found = np.where(below < above, base.ppf(np.minimum(below, 1)), base.isf(np.minimum(above, 1)))
        return np.asarray(np.clip(found, *self.bounds()))[()]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        return np.asarray(self._quantile_of_original(Uniform().draw(rng, shape), upper=False))

    def mean(self) -> Floats:
        return self._expect(lambda x: x, self._distribution.mean)

    def var(self) -> Floats:
        mean = self.mean()
        return self._expect(lambda x: (x - mean) ** 2, self._distribution.var)

    def _expect(self, function: Callable[[Floats], Floats], untruncated: Callable[[], Floats]) -> Floats:
        """The mean of a function. `untruncated` gives the original's own moment, to tell whether it exists."""
        low, high = self.support()
        to_first_axis = (-1,) + (1,) * len(self.batch_shape)
        if not (np.isfinite(low) & np.isfinite(high)).all() and not np.isfinite(untruncated()).all():
            raise ValueError(f"{self!r} keeps a tail that is too heavy to have this moment")
        if self.is_discrete:
            first = self._quantile_of_original(np.array(_NEGLIGIBLE), upper=False)
            last = self._quantile_of_original(np.array(_NEGLIGIBLE), upper=True)
            terms = np.max(last - first, initial=0) + 1
            if terms * math.prod(self.batch_shape) > _MOST_TERMS:
                raise ValueError(f"the moments of truncated counts take up to {_MOST_TERMS:,} terms")
            counts = first + np.arange(terms).reshape(to_first_axis)
            return np.sum(function(counts) * self.pdf(counts), axis=0)  # type: ignore[no-any-return]
        steps = np.arange(-_REACH, _REACH, _STEP).reshape(to_first_axis)
        shares = 1 / (1 + np.exp(-np.pi * np.sinh(steps)))
        rests = 1 / (1 + np.exp(np.pi * np.sinh(steps)))  # 1 - shares, with digits of its own
        weights = _STEP * np.pi * np.cosh(steps) * shares * rests / 2
        both = function(self.ppf(shares / 2)) + function(self.isf(shares / 2))
        return np.sum(weights * both, axis=0)  # type: ignore[no-any-return]
