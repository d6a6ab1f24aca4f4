"""Factors that find their own bounds: truncated variables, and SciPy's families that have no formula here."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tossup._core.models.operations import Op
from tossup.inference import counts, factors
from tossup.inference.factors import Factor, Point, Random, Shape, Terms, common_shape, impossible, log_complement
from tossup.inference.tracing import Traced
from tossup.inference.tracing.symbolic import opaque

_PERIODIC = {"vonmises"}  # whose density SciPy repeats along the whole line, though its draws are of one turn


def _is_open(end: Any) -> bool:
    return not isinstance(end, Traced) and bool(np.isinf(end).any())


class _Between(Factor):
    """A continuous variable on its `support`, which has `observed` and a way to be drawn."""

    def _draw(self, random: Random) -> Any:
        raise NotImplementedError

    @property
    def _standard(self) -> Factor:
        """One with as many bounds, whose coordinate this has."""
        open_ends = sum(map(_is_open, self.support))
        return (factors.Uniform, factors.Positive, Factor)[open_ends]()

    def at(self, z: Any) -> Point:
        return self._standard.at(z)

    def value(self, point: Point) -> Any:
        low, high = self.support
        if _is_open(low):
            return point.x if _is_open(high) else high - 1 / point.x
        return low + point.x if _is_open(high) else np.minimum(low + (high - low) * point.x, high)

    def jacobian(self, point: Point) -> Terms:
        low, high = self.support
        if _is_open(low):
            return [] if _is_open(high) else [(-1, point.log)]
        return [*self._standard.jacobian(point), (1, 0.0 if _is_open(high) else np.log(high - low))]

    def terms(self, point: Point) -> Terms:
        return self.observed(self.value(point))

    def draw(self, random: Random) -> Point:
        low, high = self.support
        if any(_is_open(end) and np.isfinite(end).any() for end in (low, high)):
            raise ValueError("a latent is bounded for some of its entries but not for others")
        x = self._draw(random)
        if _is_open(low) and _is_open(high):
            return self.at(x)
        above, below = (1.0 if _is_open(end) else np.maximum(np.abs(x - end), factors.LEAST) for end in (low, high))
        return self.at(np.log(above) - np.log(below))


class _Truncated(Factor):
    """A bound may be None."""

    def __init__(self, base: Factor, low: Any, high: Any) -> None:
        self.base, self.low, self.high = base, low, high
        self.parameters = (*base.parameters, *(end for end in (low, high) if end is not None))
        self.start = np.ceil(low) - 1 if low is not None and base.is_discrete else low  # the last value left out

    @property
    def shape(self) -> Shape:
        return common_shape([self.base.shape, np.shape(self.low), np.shape(self.high)])

    def faults(self) -> list[Any]:
        is_empty = [] if self.low is None or self.high is None else [self.low > self.high]
        return self.base.faults() + is_empty

    def _ends(self) -> tuple[Any, Any]:
        least, most = self.base.support
        if self.low is not None:
            least = self.low if _is_open(least) else np.maximum(least, self.low)
        if self.high is not None:
            most = self.high if _is_open(most) else np.minimum(most, self.high)
        return least, most

    def _log_between(self, start: Any, end: Any) -> Any:
        """The log of P(start < X <= end) before truncation, from the side on which the tails are small."""
        tail = self.base.log_tail
        if start is None or end is None:
            return tail(end, upper=False) if start is None else tail(start, upper=True)
        under_start, under_end = tail(start, upper=False), tail(end, upper=False)
        over_start, over_end = tail(start, upper=True), tail(end, upper=True)
        is_low = under_start < over_start
        larger, smaller = np.where(is_low, under_end, over_start), np.where(is_low, under_start, over_end)
        return larger + log_complement(np.where(smaller < larger, smaller - larger, 0))

    def observed(self, x: Any) -> Terms:
        outside = [] if self.low is None else [x < self.low]
        outside += [] if self.high is None else [x > self.high]
        return [*impossible(*outside), *self.base.observed(x), (-1, self._log_between(self.start, self.high))]

    def log_tail(self, x: Any, *, upper: bool) -> Any:
        x = x if self.start is None else np.maximum(x, self.start)
        x = x if self.high is None else np.minimum(x, self.high)
        part = self._log_between(x, self.high) if upper else self._log_between(self.start, x)
        return part - self._log_between(self.start, self.high)

    def _draw(self, random: Random) -> Any:
        u, log_mass = random(Op.UNIFORM), self._log_between(self.start, self.high)
        below, above = np.log(u) + log_mass, np.log1p(-u) + log_mass
        if self.start is not None:
            below = np.logaddexp(below, self.base.log_tail(self.start, upper=False))
        if self.high is not None:
            above = np.logaddexp(above, self.base.log_tail(self.high, upper=True))
        return np.clip(self.base.quantile(below, above), *self.support)


class _TruncatedContinuous(_Truncated, _Between):
    @property
    def support(self) -> tuple[Any, Any]:  # type: ignore[override]
        return self._ends()


class _TruncatedCount(_Truncated, counts.Count):
    @property
    def least(self) -> Any:
        return np.ceil(self._ends()[0])

    @property
    def most(self) -> Any:
        return np.floor(self._ends()[1])

    def terms(self, point: Point) -> Terms:
        return self.observed(point.x)


def truncated(base: Factor, low: Any, high: Any) -> Factor:
    low, high = (None if not isinstance(end, Traced) and np.isinf(end).all() else end for end in (low, high))
    if low is None and high is None:
        return base
    return (_TruncatedCount if base.is_discrete else _TruncatedContinuous)(base, low, high)


class _Other(Factor):
    """A family of SciPy's, through its own methods. In a trace, what they would give is opaque."""

    def __init__(self, family: Any, *parameters: Any) -> None:
        self.family, self.parameters = family, parameters
        self.low: Any = -math.inf
        self.high: Any = math.inf
        if family.name in _PERIODIC:
            if not factors.is_number(parameters[-1], 1):
                raise ValueError(f"scipy.stats.{family.name} is of an angle, so its scale must be 1")
            self.low, self.high = -math.pi, math.pi
        elif Traced not in map(type, parameters):
            self.low, self.high = family.support(*parameters)

    def faults(self) -> list[Any]:
        return [np.isnan(self.low)]

    def _method(self, name: str, x: Any) -> Any:
        if Traced not in map(type, (x, *self.parameters)):
            return getattr(self.family, name)(x, *self.parameters)
        shape = common_shape([np.shape(x), self.shape])
        return opaque(f"scipy.stats.{self.family.name} cannot be traced", (x, *self.parameters), shape)

    def observed(self, x: Any) -> Terms:
        return [(1, self._method("logpmf" if self.is_discrete else "logpdf", x))]

    def log_tail(self, x: Any, *, upper: bool) -> Any:
        return self._method("logsf" if upper else "logcdf", x)

    def _rvs(self, random: Random) -> Any:
        u = random(Op.UNIFORM)
        if isinstance(u, Traced):
            return self._method("ppf", u)
        parameters = np.broadcast_arrays(u, *self.parameters)[1:]
        valid, seed = ~np.isnan(self.family.support(*parameters)[0]), int(u.flat[0] * 2**52)
        draws, valid = np.full(u.shape, np.nan), np.broadcast_to(valid, u.shape)
        if valid.any():
            chosen, rng = [values[valid] for values in parameters], np.random.default_rng(seed)
            draws[valid] = self.family.rvs(*chosen, size=valid.sum(), random_state=rng)
        return draws


class OtherContinuous(_Other, _Between):
    @property
    def support(self) -> tuple[Any, Any]:  # type: ignore[override]
        return self.low, self.high

    def value(self, point: Point) -> Any:
        """Short of the bounds, where a density may be infinite."""
        return np.clip(super().value(point), np.nextafter(self.low, np.inf), np.nextafter(self.high, -np.inf))

    def _draw(self, random: Random) -> Any:
        return self._rvs(random)


class OtherDiscrete(_Other, counts.Count):
    """The whole number counts from `loc`; or for a family made from a list of values, along that list."""

    def __init__(self, family: Any, *parameters: Any) -> None:
        super().__init__(family, *parameters)
        self.loc, self.listed = parameters[-1], getattr(family, "xk", None)
        self.dtype = int if self.listed is None and factors.is_number(self.loc % 1, 0) else float

    @property
    def least(self) -> Any:
        return np.maximum(np.nan_to_num(self.low - self.loc), -super().most) if self.listed is None else 0.0

    @property
    def most(self) -> Any:
        if self.listed is not None:
            return len(self.listed) - 1.0
        return np.minimum(np.nan_to_num(self.high - self.loc), super().most)

    def value(self, point: Point) -> Any:
        return self.loc + (point.x if self.listed is None else np.take(self.listed, np.nan_to_num(point.x).astype(int)))

    def terms(self, point: Point) -> Terms:
        return self.observed(self.value(point))

    def _draw(self, random: Random) -> Any:
        draws = np.nan_to_num(self._rvs(random) - self.loc)
        return np.rint(draws) if self.listed is None else np.abs(draws[..., np.newaxis] - self.listed).argmin(-1) * 1.0
