"""The factors of discrete variables. A coordinate is a real number, and its value is the nearest whole one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tossup._core.models.operations import Op
from tossup.inference.factors import Beta, Factor, Point, Random, Terms, impossible, log_gamma, log_rising, log_softmax
from tossup.inference.tracing import Traced
from tossup.inference.tracing.ufuncs import record

_MOST_COUNT = 2.0**53


class Count(Factor):
    """A variable on the whole numbers from 0 to `most`."""

    is_discrete = True
    dtype: type = int

    @property
    def least(self) -> Any:
        return 0.0

    @property
    def most(self) -> Any:
        return _MOST_COUNT

    def at(self, z: Any) -> Point:
        """A value past the support is impossible, but the model must still run, so it is given the nearest."""
        whole = np.rint(z)
        return Point(np.clip(whole, self.least, self.most), z=z, whole=whole)

    def jacobian(self, point: Point) -> Terms:
        return impossible(vars(point)["whole"] != point.x)

    def observed(self, x: Any) -> Terms:
        whole = np.clip(np.rint(x), self.least, self.most)
        return [*impossible(whole != x), *self.terms(Point(whole))]

    def draw(self, random: Random) -> Point:
        count = self._draw(random)
        return Point(count, z=count + (random(Op.UNIFORM) - 0.5), whole=count)

    def _draw(self, random: Random) -> Any:
        raise NotImplementedError


class _OutOfTrials(Count):
    """The first parameter is the number of trials."""

    @property
    def most(self) -> Any:
        return self.parameters[0]

    def faults(self) -> list[Any]:
        return [self.most < 0, self.most != np.rint(self.most)]

    def _log_choose(self, k: Any) -> Terms:
        if isinstance(self.most, np.ndarray | float) and np.all(self.most <= 1):
            return []
        return [(1, log_rising(self.most - k + 1, k) - log_gamma(k + 1))]


class Binomial(_OutOfTrials):
    def faults(self) -> list[Any]:
        return [*super().faults(), self.parameters[1] < 0, self.parameters[1] > 1]

    def terms(self, point: Point) -> Terms:
        n, p = self.parameters
        return [(point.x, np.log(p)), (n - point.x, np.log1p(-p)), *self._log_choose(point.x)]

    def _draw(self, random: Random) -> Any:
        return random(Op.BINOMIAL, *self.parameters)


class LogitBinomial(_OutOfTrials):
    def terms(self, point: Point) -> Terms:
        n, logits = self.parameters
        return [(point.x, logits), (-n, record(Op.SOFTPLUS, logits)), *self._log_choose(point.x)]

    def _draw(self, random: Random) -> Any:
        return random(Op.BINOMIAL, self.parameters[0], record(Op.EXPIT, self.parameters[1]))


class BetaBinomial(_OutOfTrials):
    def faults(self) -> list[Any]:
        return [*super().faults(), *(shape <= 0 for shape in self.parameters[1:])]

    def terms(self, point: Point) -> Terms:
        n, a, b = self.parameters
        ways = self._log_choose(point.x)
        return [(1, log_rising(a, point.x)), (1, log_rising(b, n - point.x)), (-1, log_rising(a + b, n)), *ways]

    def _draw(self, random: Random) -> Any:
        return random(Op.BINOMIAL, self.parameters[0], Beta(*self.parameters[1:]).draw(random).x)


class Poisson(Count):
    def faults(self) -> list[Any]:
        return [self.parameters[0] < 0]

    def terms(self, point: Point) -> Terms:
        (rate,) = self.parameters
        return [(point.x, np.log(rate)), (-1, rate), (-1, log_gamma(point.x + 1))]

    def _draw(self, random: Random) -> Any:
        """With this many trials, a Binomial is a Poisson to the last digit for any rate that matters."""
        return random(Op.BINOMIAL, _MOST_COUNT, self.parameters[0] / _MOST_COUNT)


class NegativeBinomial(Count):
    """The failures before success number n, as in SciPy."""

    def faults(self) -> list[Any]:
        n, p = self.parameters
        return [n <= 0, p <= 0, p > 1]

    def terms(self, point: Point) -> Terms:
        n, p = self.parameters
        return [(n, np.log(p)), (point.x, np.log1p(-p)), (1, log_rising(n, point.x)), (-1, log_gamma(point.x + 1))]

    def _draw(self, random: Random) -> Any:
        n, p = self.parameters
        return Poisson(np.exp(random(Op.LOG_GAMMA, n)) * (1 - p) / p)._draw(random)


class Categorical(Count):
    """Its one parameter has axes (particle, entry, category), and is probabilities or logits."""

    def __init__(self, table: Any, *, in_logits: bool) -> None:
        self.table, self.in_logits = table, in_logits
        self.log_p = log_softmax(table) if in_logits else np.log(table)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.table.shape[:-1])

    @property
    def most(self) -> float:
        return self.table.shape[-1] - 1.0  # type: ignore[no-any-return]

    def faults(self) -> list[Any]:
        if self.in_logits:
            return []
        return [np.any(self.table < 0, axis=-1), np.abs(np.sum(self.table, axis=-1) - 1) > 1e-6]

    def terms(self, point: Point) -> Terms:
        if isinstance(point.x, Traced) or np.ndim(point.x) == 2:
            return [(point.x == k, self.log_p[..., k]) for k in range(self.table.shape[-1])]
        codes = np.atleast_1d(point.x).astype(np.intp)
        return [(1, self.log_p[:, np.arange(self.table.shape[1]), codes])]

    def _draw(self, random: Random) -> Any:
        u, below = random(Op.UNIFORM), np.cumsum(np.exp(self.log_p), axis=-1)
        return sum(((u > below[..., k]) * 1.0 for k in range(self.table.shape[-1] - 1)), 0 * u)


def hop_range(factor: Count, entries: int) -> Any:
    """For each entry, where the coordinates' range begins and how long it is; or 0 if it is open, or can change."""
    least, most = factor.least, factor.most
    if any(isinstance(end, Traced) or (np.ndim(end) == 2 and len(end) > 1) for end in (least, most)):
        least, most = 0.0, math.inf
    length = np.where(most - least < _MOST_COUNT, most - least + 1, 0)
    return np.broadcast_to(np.where(length, least - 0.5, 0), (1, entries))[0], np.broadcast_to(length, (1, entries))[0]
