"""The factors of discrete variables.

A count's coordinate is a real number, and its value is the nearest whole one. So the density of the coordinate is a
step function, and the same proposals and the same bridge sampling serve discrete and continuous latents.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._core.models.operations import Op
from tossup.distributions.categorical import SHARES_TOLERANCE
from tossup.inference.factors import (
    Beta,
    Factor,
    Point,
    Random,
    Shape,
    Terms,
    impossible,
    log_gamma,
    log_rising,
    log_softmax,
    summed,
)
from tossup.inference.tracing import Traced, UntraceableError
from tossup.inference.tracing.ufuncs import record

if TYPE_CHECKING:
    from tossup._checks import Floats

_MAX_COUNT = 2.0**53  # Past this, floats skip whole numbers.


class Count(Factor):
    """A variable on the whole numbers from `least` to `most`."""

    is_discrete = True
    dtype: type = int

    @property
    def least(self) -> Any:
        return 0.0

    @property
    def most(self) -> Any:
        return _MAX_COUNT

    @property
    def support(self) -> tuple[Any, Any]:  # type: ignore[override]
        return self.least, self.most

    def constrain(self, z: Any) -> Point:
        """A value past the support is impossible, but the model must still run, so it is given the nearest."""
        return Point(np.clip(np.rint(z), self.least, self.most), z)

    def jacobian(self, point: Point) -> Terms:
        """Each value has an interval of length 1, so this only rules out coordinates past the support."""
        return impossible(np.rint(point.z) != point.x)

    def log_tail(self, x: Any, *, upper: bool) -> Any:
        inside = self._tail(np.clip(np.floor(x), 0, np.maximum(self.most - 1, 0)), upper=upper)
        before_support, after_support = (1.0, 0.0) if upper else (0.0, 1.0)
        return np.log(np.where(x < 0, before_support, np.where(x >= self.most, after_support, inside)))

    def _tail(self, k: Any, *, upper: bool) -> Any:
        """P(X <= k) or P(X > k), for a whole k from 0 and under `most`. By default it adds up the probabilities."""
        if isinstance(self.most, Traced):
            raise UntraceableError("that distribution's tails cannot be traced where its range depends on a latent")
        counts = (np.full((), float(count)) for count in range(int(np.max(self.most)) + 1))
        return sum(np.where(j > k if upper else j <= k, np.exp(summed(self.observed(j))), 0) for j in counts)

    def observed(self, x: Any) -> Terms:
        whole = np.clip(np.rint(x), self.least, self.most)
        return [*impossible(whole != x), *self.terms(Point(whole))]

    def draw(self, random: Random) -> Point:
        """The coordinate is uniform on the interval that rounds to the count."""
        count = self._draw(random)
        return Point(count, count + (random(Op.UNIFORM) - 0.5))

    def _draw(self, random: Random) -> Any:
        raise NotImplementedError


class _OutOfTrials(Count):
    """The first parameter is the number of trials."""

    @property
    def most(self) -> Any:
        return self.parameters[0]

    def out_of_range(self) -> list[Any]:
        return [self.most < 0, self.most != np.rint(self.most)]

    def _log_choose(self, k: Any) -> Terms:
        """The log of the binomial coefficient, which is 0 for a single trial."""
        if isinstance(self.most, np.ndarray | float) and np.all(self.most <= 1):
            return []
        return [(1, log_rising(self.most - k + 1, k) - log_gamma(k + 1))]


class Binomial(_OutOfTrials):
    def out_of_range(self) -> list[Any]:
        return [*super().out_of_range(), self.parameters[1] < 0, self.parameters[1] > 1]

    def terms(self, point: Point) -> Terms:
        n, p = self.parameters
        return [(point.x, np.log(p)), (n - point.x, np.log1p(-p)), *self._log_choose(point.x)]

    def _tail(self, k: Any, *, upper: bool) -> Any:
        n, p = self.parameters
        rest = np.maximum(n - k, 1)
        return record(Op.BETA_CDF, k + 1, rest, p) if upper else record(Op.BETA_CDF, rest, k + 1, 1 - p)

    def _draw(self, random: Random) -> Any:
        return random(Op.BINOMIAL, *self.parameters)


class LogitBinomial(_OutOfTrials):
    def terms(self, point: Point) -> Terms:
        n, logits = self.parameters
        return [(point.x, logits), (-n, record(Op.SOFTPLUS, logits)), *self._log_choose(point.x)]

    def _as_binomial(self) -> Binomial:
        return Binomial(self.parameters[0], record(Op.EXPIT, self.parameters[1]))

    def _tail(self, k: Any, *, upper: bool) -> Any:
        return self._as_binomial()._tail(k, upper=upper)

    def _draw(self, random: Random) -> Any:
        return self._as_binomial()._draw(random)


class BetaBinomial(_OutOfTrials):
    def out_of_range(self) -> list[Any]:
        return [*super().out_of_range(), *(shape < 0 for shape in self.parameters[1:])]

    def terms(self, point: Point) -> Terms:
        n, a, b = self.parameters
        ways = self._log_choose(point.x)
        return [(1, log_rising(a, point.x)), (1, log_rising(b, n - point.x)), (-1, log_rising(a + b, n)), *ways]

    def _draw(self, random: Random) -> Any:
        return random(Op.BINOMIAL, self.parameters[0], Beta(*self.parameters[1:]).draw(random).x)


class Poisson(Count):
    def out_of_range(self) -> list[Any]:
        return [self.parameters[0] < 0]

    def terms(self, point: Point) -> Terms:
        (rate,) = self.parameters
        return [(point.x, np.log(rate)), (-1, rate), (-1, log_gamma(point.x + 1))]

    def _tail(self, k: Any, *, upper: bool) -> Any:
        return record(Op.GAMMA_TAIL, k + 1, self.parameters[0], not upper)

    def _draw(self, random: Random) -> Any:
        """With this many trials, a Binomial is a Poisson to the last digit for any rate that matters."""
        return random(Op.BINOMIAL, _MAX_COUNT, self.parameters[0] / _MAX_COUNT)


class NegativeBinomial(Count):
    """By its mean and its dispersion."""

    def out_of_range(self) -> list[Any]:
        return [parameter < 0 for parameter in self.parameters]

    def terms(self, point: Point) -> Terms:
        mean, size = self.parameters
        ways = [(1, log_rising(size, point.x)), (-point.x, np.log(size)), (-1, log_gamma(point.x + 1))]
        return [(point.x, np.log(mean)), (-(size + point.x), np.log1p(mean / size)), *ways]

    def _tail(self, k: Any, *, upper: bool) -> Any:
        mean, size = self.parameters
        if upper:
            return record(Op.BETA_CDF, k + 1, size, mean / (mean + size))
        return record(Op.BETA_CDF, size, k + 1, size / (mean + size))

    def _draw(self, random: Random) -> Any:
        mean, size = self.parameters
        return Poisson(np.exp(random(Op.LOG_GAMMA, size)) * (mean / size))._draw(random)


class FailuresBefore(NegativeBinomial):
    """The failures before success number n, which is SciPy's form. It keeps the digits of log(1 - p) for p near 1."""

    def __init__(self, n: Any, p: Any) -> None:
        mean = n * (1 - p) / p
        super().__init__(mean, n)
        self.p = p

    def terms(self, point: Point) -> Terms:
        n, p = self.parameters[1], self.p
        return [(n, np.log(p)), (point.x, np.log1p(-p)), (1, log_rising(n, point.x)), (-1, log_gamma(point.x + 1))]


class Categorical(Count):
    """Its one parameter is probabilities or logits, with the categories on its last axis."""

    def __init__(self, table: Any, *, in_logits: bool) -> None:
        super().__init__(table)
        self.table = table
        self.in_logits = in_logits
        self.log_p = log_softmax(table) if in_logits else np.log(table)

    @property
    def shape(self) -> Shape:
        return tuple(self.table.shape[:-1])

    @property
    def most(self) -> float:
        return self.table.shape[-1] - 1.0  # type: ignore[no-any-return]

    def out_of_range(self) -> list[Any]:
        return [] if self.in_logits else shares_out_of_range(self.table)

    def terms(self, point: Point) -> Terms:
        if isinstance(point.x, Traced) or np.ndim(point.x) > 1 or self.table.ndim != 3:
            return [(point.x == k, self.log_p[..., k]) for k in range(self.table.shape[-1])]
        # With known codes and a row of probabilities for each datum, indexing is quicker than a term for each category.
        codes = np.atleast_1d(point.x).astype(np.intp)
        return [(1, self.log_p[:, np.arange(self.table.shape[1]), codes])]

    def _draw(self, random: Random) -> Any:
        # Invert the cdf: count the cumulative probabilities that a uniform draw exceeds.
        u = random(Op.UNIFORM)
        cumulative = np.cumsum(np.exp(self.log_p), axis=-1)
        code = 0 * u
        for k in range(self.table.shape[-1] - 1):
            code = code + (u > cumulative[..., k]) * 1.0
        return code


def shares_out_of_range(table: Any) -> list[Any]:
    return [np.any(table < 0, axis=-1), np.abs(np.sum(table, axis=-1) - 1) > SHARES_TOLERANCE]


def walk_range(factor: Count, shape: Shape) -> Floats:
    """The range around which each entry's random walk wraps, as a row of starts and a row of lengths.

    Both are 0, for no wrapping, where the support has no end or depends on other latents.
    """
    least, most = factor.least, factor.most
    if any(np.ndim(end) > len(shape) and len(end) > 1 for end in (least, most)):
        least, most = 0.0, math.inf
    length = np.where(most - least < _MAX_COUNT, most - least + 1, 0)
    start = np.where(length, least - 0.5, 0)
    return np.array([np.broadcast_to(row, (1, *shape)).ravel() for row in (start, length)])
