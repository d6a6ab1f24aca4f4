"""Distributions of counts. Their draws are whole numbers held as floats, so that arithmetic cannot overflow."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tossup._checks import points
from tossup._core.family import Family
from tossup._core.models.pointwise import Method
from tossup.distributions.base import Parameter, read_only_copy
from tossup.distributions.density import Distribution, by_kernel
from tossup.distributions.labels import NO_LABELS, UNLABELLED_TYPES, align
from tossup.distributions.ranges import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    REAL,
    ByParticle,
    as_parameter,
    enforce,
)

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike

    from tossup._checks import Floats
    from tossup.distributions.prior import Prior

_LONGEST_TABLE = 10_000_000  # A table of this many probabilities takes 80 MB.


class Discrete(Distribution):
    """A distribution on the whole numbers from 0."""

    __slots__ = ()

    def pmf(self, k: ArrayLike) -> Floats:
        """P(X = k).

        Parameters
        ----------
        k : array_like
            Counts.

        Returns
        -------
        ndarray
            With the shape of `k` broadcast against the batch.
        """
        return self.pdf(k)

    def logpmf(self, k: ArrayLike) -> Floats:
        """The log of P(X = k).

        Parameters
        ----------
        k : array_like
            Counts.

        Returns
        -------
        ndarray
            With the shape of `k` broadcast against the batch.
        """
        return self.logpdf(k)


class _Trials(Discrete):
    """Successes in trials. Their chance is the last parameter, and may be given as its logit.

    The logits are then kept beside it, because a chance near 1 has lost the digits that they still have.
    """

    __slots__ = ("_logits",)
    _logits: Floats | None

    def _hold(self, columns: tuple[ArrayLike, ...], prior: Prior | None = None) -> Self:
        self._logits = None
        return super()._hold(columns, prior)

    def _hold_chance(self, *others: ArrayLike, p: ArrayLike | None, logits: ArrayLike | None) -> None:
        if (p is None) == (logits is None):
            raise TypeError(f"{type(self).__name__} takes either p or logits")
        if p is not None:
            self._hold((*others, p))
            return
        labels = NO_LABELS
        if type(logits) not in UNLABELLED_TYPES and not isinstance(logits, ByParticle):
            (*_, logits), labels = align([*others, logits])
        log_odds = as_parameter(logits, "logits")
        if not isinstance(log_odds, ByParticle):
            log_odds = enforce(REAL, "logits", type(self).__name__, log_odds)
        with np.errstate(over="ignore"):
            self._hold((*others, 1 / (1 + np.exp(-log_odds))))
        self._logits = log_odds
        if labels.arms and not self.depends_on_latents:
            self._named(labels)

    def _picked(self, key: Any) -> Self:
        picked = super()._picked(key)
        if self._logits is not None and not self.depends_on_latents:
            picked._logits = read_only_copy(np.broadcast_to(self._logits, self.batch_shape)[key])
        return picked

    def __getstate__(self) -> tuple[Any, ...]:
        state = super().__getstate__()
        return state if self._logits is None or self.depends_on_latents else (*state, self._logits)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        super().__setstate__(state[:3])
        if len(state) > 3:
            self._logits = read_only_copy(state[3])

    @property
    def logits(self) -> Floats | None:
        """The log odds of success, if they were given."""
        return self._logits

    def pdf(self, x: ArrayLike) -> Floats:
        return super().pdf(x) if self._logits is None else np.exp(self.logpdf(x))

    def logpdf(self, x: ArrayLike) -> Floats:
        if self._logits is None or self._is_in_model(x):
            return super().logpdf(x)
        # p may have rounded to 1, so count whichever of the successes and the failures are the rarer.
        k, n = points(x), self.kernel_parameters()[0]
        rarer_chance = np.exp(-np.logaddexp(0, np.abs(self._logits)))
        rarer_count = np.where(self._logits > 0, n - k, k)
        return by_kernel(self.family, Method.LOGPDF, rarer_count, n, rarer_chance)


class Binomial(_Trials):
    """The number of successes in `n` trials that each succeed with chance `p`.

    Parameters
    ----------
    n : array_like
        Whole numbers of trials, from 0.
    p : array_like
        Each trial's chance of success, from 0 to 1.
    logits : array_like, optional
        ``log(p / (1 - p))``, in place of `p`.
    """

    __slots__ = ()
    family = Family.BINOMIAL
    parameter_names = ("n", "p")
    _ranges = (COUNT, PROBABILITY)

    n, p = Parameter(0), Parameter(1)

    def __init__(self, n: ArrayLike, p: ArrayLike | None = None, *, logits: ArrayLike | None = None) -> None:
        self._hold_chance(n, p=p, logits=logits)

    def mean(self) -> Floats:
        return self.n * self.p

    def var(self) -> Floats:
        return self.n * self.p * (1 - self.p)

    def bounds(self) -> tuple[float, Floats]:
        return 0.0, self.n


class Bernoulli(_Trials):
    """An outcome that is 1 with chance `p`, and otherwise 0.

    Parameters
    ----------
    p : array_like
        The chance of a 1, from 0 to 1.
    logits : array_like, optional
        ``log(p / (1 - p))``, in place of `p`.
    """

    __slots__ = ()
    family = Family.BINOMIAL
    parameter_names = ("p",)
    _ranges = (PROBABILITY,)
    _kernel_family = Family.BERNOULLI

    p = Parameter(0)

    def __init__(self, p: ArrayLike | None = None, *, logits: ArrayLike | None = None) -> None:
        self._hold_chance(p=p, logits=logits)

    def mean(self) -> Floats:
        return self.p

    def var(self) -> Floats:
        return self.p * (1 - self.p)

    def bounds(self) -> tuple[float, float]:
        return 0.0, 1.0

    def kernel_parameters(self) -> Sequence[Floats | float]:
        return 1.0, self.p


class Poisson(Discrete):
    """The number of events, where `rate` of them are expected.

    Parameters
    ----------
    rate : array_like
        The mean count, which may be 0.
    """

    __slots__ = ()
    family = Family.POISSON
    parameter_names = ("rate",)
    _ranges = (NON_NEGATIVE,)

    rate = Parameter(0)

    def __init__(self, rate: ArrayLike) -> None:
        self._hold((rate,))

    def mean(self) -> Floats:
        return self.rate

    def var(self) -> Floats:
        return self.rate

    def bounds(self) -> tuple[float, float]:
        return 0.0, math.inf


class BetaBinomial(Discrete):
    """The number of successes in `n` trials whose common chance of success is ``Beta(a, b)``.

    Parameters
    ----------
    n : array_like
        Whole numbers of trials, from 0.
    a, b : array_like
        The Beta's positive shapes.
    """

    __slots__ = ()
    family = Family.BETA_BINOMIAL
    parameter_names = ("n", "a", "b")
    _ranges = (COUNT, POSITIVE, POSITIVE)

    n, a, b = Parameter(0), Parameter(1), Parameter(2)

    def __init__(self, n: ArrayLike, a: ArrayLike, b: ArrayLike) -> None:
        self._hold((n, a, b))

    def mean(self) -> Floats:
        return self.n * (self.a / (self.a + self.b))

    def var(self) -> Floats:
        total = self.a + self.b
        return self.mean() * (self.b / total) * ((total + self.n) / (total + 1))

    def bounds(self) -> tuple[float, Floats]:
        return 0.0, self.n

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        return self._look_up(x, upper=upper, inverse=False)

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        return self._look_up(q, upper=upper, inverse=True)

    def _look_up(self, values: Floats, *, upper: bool, inverse: bool) -> Floats:
        """With no closed form for the CDF, add up each distribution's probabilities."""
        if self.n.max(initial=0) > _LONGEST_TABLE:
            raise ValueError(f"BetaBinomial's cdf and quantiles take n up to {_LONGEST_TABLE:,}")
        if not self.batch_shape:
            return self._invert(values, upper=upper) if inverse else self._add_up(values, upper=upper)
        owners, values = np.broadcast_arrays(np.arange(self.n.size).reshape(self.batch_shape), values)
        result = np.empty(values.shape)
        for owner, index in enumerate(np.ndindex(self.batch_shape)):
            mine = owners == owner
            result[mine] = self[index]._look_up(values[mine], upper=upper, inverse=inverse)
        return result

    def _add_up(self, x: Floats, *, upper: bool) -> Floats:
        """One distribution's tails. The sums start at that tail's own end, and go as far as the furthest point."""
        n = float(self.n)
        counts_up_to_x = np.minimum(np.maximum(x, -1), n) // 1 + 1
        terms = (n + 1 - counts_up_to_x if upper else counts_up_to_x).astype(np.intp)
        counts = np.arange(-1.0, terms.max(initial=0))  # The first is impossible, and so starts the sums at 0.
        table = self.pdf(n - counts if upper else counts).cumsum()
        table[int(n) + 1 :] = 1
        tails: Floats = np.minimum(table[terms], 1)
        return tails

    def _invert(self, q: Floats, *, upper: bool) -> Floats:
        """One distribution's quantiles, by a search of its table of tails."""
        n = float(self.n)
        sign = -1 if upper else 1  # Upper tails fall, and the search needs a table that rises.
        found = np.searchsorted(sign * self._add_up(np.arange(n + 1), upper=upper), sign * q)
        return np.where(q == (0 if upper else 1), n, found)[()]
