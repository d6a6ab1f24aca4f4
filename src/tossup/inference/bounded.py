"""Factors whose support is known only from their parameters: truncated ones, and SciPy's that have no formula here.

Each borrows its coordinate from the standard factor with as many bounds: none, one or two.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tossup._core.models.operations import Op
from tossup.inference import counts, factors
from tossup.inference.factors import Factor, Point, Random, Shape, Terms, common_shape, impossible, log_complement
from tossup.inference.tracing import Traced
from tossup.inference.tracing.symbolic import opaque

# SciPy repeats these densities along the whole line, though their draws are within one turn.
_PERIODIC = {"vonmises"}


def _is_unbounded(end: Any) -> bool:
    return not isinstance(end, Traced) and bool(np.isinf(end).any())


class _OnInterval(Factor):
    """A continuous variable on any interval. A subclass gives `support`, `observed` and `_draw`.

    A point's x is that of the standard factor, which `value` maps to the interval.
    """

    def _draw(self, random: Random) -> Any:
        raise NotImplementedError

    @property
    def _standard(self) -> Factor:
        """The factor with as many bounds, whose coordinate this one has."""
        has_no_low, has_no_high = map(_is_unbounded, self.support)
        if has_no_low and has_no_high:
            return Factor()
        return factors.Positive() if has_no_low or has_no_high else factors.Uniform()

    def constrain(self, z: Any) -> Point:
        return self._standard.constrain(z)

    def value(self, point: Point) -> Any:
        low, high = self.support
        if _is_unbounded(low):
            return point.x if _is_unbounded(high) else high - 1 / point.x
        return low + point.x if _is_unbounded(high) else np.minimum(low + (high - low) * point.x, high)

    def jacobian(self, point: Point) -> Terms:
        low, high = self.support
        if _is_unbounded(low):
            return [] if _is_unbounded(high) else [(-1, point.log)]
        return [*self._standard.jacobian(point), (1, 0.0 if _is_unbounded(high) else np.log(high - low))]

    def terms(self, point: Point) -> Terms:
        return self.observed(self.value(point))

    def draw(self, random: Random) -> Point:
        low, high = self.support
        if any(_is_unbounded(end) and np.isfinite(end).any() for end in (low, high)):
            raise ValueError("a latent is bounded for some of its entries but not for others")
        x = self._draw(random)
        if _is_unbounded(low) and _is_unbounded(high):
            return self.constrain(x)
        from_low = 1.0 if _is_unbounded(low) else np.maximum(np.abs(x - low), factors.TINY)
        from_high = 1.0 if _is_unbounded(high) else np.maximum(np.abs(x - high), factors.TINY)
        return self.constrain(np.log(from_low) - np.log(from_high))


class _Truncated(Factor):
    """Another factor, given that low <= X <= high. Either bound may be None."""

    def __init__(self, base: Factor, low: Any, high: Any) -> None:
        self.base, self.low, self.high = base, low, high
        self.parameters = (*base.parameters, *(end for end in (low, high) if end is not None))
        self.start = low  # the largest value that is left out
        if low is not None and base.is_discrete:
            self.start = np.ceil(low) - 1

    @property
    def shape(self) -> Shape:
        return common_shape([self.base.shape, np.shape(self.low), np.shape(self.high)])

    def out_of_range(self) -> list[Any]:
        is_empty = [] if self.low is None or self.high is None else [self.low > self.high]
        return self.base.out_of_range() + is_empty

    def _bounds(self) -> tuple[Any, Any]:
        least, most = self.base.support
        if self.low is not None:
            least = self.low if _is_unbounded(least) else np.maximum(least, self.low)
        if self.high is not None:
            most = self.high if _is_unbounded(most) else np.minimum(most, self.high)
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
        """Invert the base's cdf at a uniform point of the part that is kept, working with the logs of both tails."""
        u = random(Op.UNIFORM)
        log_mass = self._log_between(self.start, self.high)
        below, above = np.log(u) + log_mass, np.log1p(-u) + log_mass
        if self.start is not None:
            below = np.logaddexp(below, self.base.log_tail(self.start, upper=False))
        if self.high is not None:
            above = np.logaddexp(above, self.base.log_tail(self.high, upper=True))
        return np.clip(self.base.quantile(below, above), *self.support)


class _TruncatedContinuous(_Truncated, _OnInterval):
    @property
    def support(self) -> tuple[Any, Any]:  # type: ignore[override]
        return self._bounds()


class _TruncatedCount(_Truncated, counts.Count):
    @property
    def least(self) -> Any:
        return np.ceil(self._bounds()[0])

    @property
    def most(self) -> Any:
        return np.floor(self._bounds()[1])

    def terms(self, point: Point) -> Terms:
        return self.observed(point.x)


def truncated(base: Factor, low: Any, high: Any) -> Factor:
    low, high = (None if not isinstance(end, Traced) and np.isinf(end).all() else end for end in (low, high))
    if low is None and high is None:
        return base
    return (_TruncatedCount if base.is_discrete else _TruncatedContinuous)(base, low, high)


class _ScipyFamily(Factor):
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

    def out_of_range(self) -> list[Any]:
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
        low, _ = self.family.support(*parameters)
        is_valid = np.broadcast_to(~np.isnan(low), u.shape)  # SciPy's support is NaN for parameters out of range.
        rng = np.random.default_rng(int(u.flat[0] * 2**52))  # One of our draws seeds SciPy's.
        draws = np.full(u.shape, np.nan)
        if is_valid.any():
            valid_parameters = [values[is_valid] for values in parameters]
            draws[is_valid] = self.family.rvs(*valid_parameters, size=is_valid.sum(), random_state=rng)
        return draws


class ScipyContinuous(_ScipyFamily, _OnInterval):
    @property
    def support(self) -> tuple[Any, Any]:  # type: ignore[override]
        return self.low, self.high

    def value(self, point: Point) -> Any:
        """Short of the bounds, where a density may be infinite."""
        return np.clip(super().value(point), np.nextafter(self.low, np.inf), np.nextafter(self.high, -np.inf))

    def _draw(self, random: Random) -> Any:
        return self._rvs(random)


class ScipyDiscrete(_ScipyFamily, counts.Count):
    """A point's x counts from `loc`. For a family made from a list of values, it is a position in that list."""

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
        if self.listed is None:
            return self.loc + point.x
        return self.loc + np.take(self.listed, np.nan_to_num(point.x).astype(int))

    def terms(self, point: Point) -> Terms:
        return self.observed(self.value(point))

    def _draw(self, random: Random) -> Any:
        draws = np.nan_to_num(self._rvs(random) - self.loc)
        if self.listed is None:
            return np.rint(draws)
        nearest = np.abs(draws[..., np.newaxis] - self.listed).argmin(axis=-1)
        return nearest.astype(float)
