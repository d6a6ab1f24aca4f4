"""Distributions as a model sees them: log densities as sums of weight * value, and draws.

The formulas take arrays or `Traced` values alike, so a model gives the same numbers whichever way it runs. Each
continuous variable also has a coordinate z on the whole real line, in which it moves, and which rises with it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tossup._core.models.operations import Op
from tossup.inference.tracing import Traced
from tossup.inference.tracing.symbolic import opaque
from tossup.inference.tracing.ufuncs import record

if TYPE_CHECKING:
    from collections.abc import Sequence

Terms: TypeAlias = list[tuple[Any, Any]]  # (weight, value): a value of no weight adds nothing, even if it is infinite
Random: TypeAlias = Callable[..., Any]  # random(op, *operands) gives draws with the shape of the latent
Shape: TypeAlias = tuple[int, ...]  # of one particle's array
Place: TypeAlias = Callable[["Factor", Shape], "Point"]  # gives a factor coordinates of that shape, or draws it

LEAST, MOST, BELOW_ONE = 1e-300, 1e300, 1 - 2.0**-53  # where a value stops short of a bound, while its z goes on
_MOST_SHAPE = 1e13  # past this, rounding in a Beta's or Gamma's log density would pass 0.1
_HALVINGS = 64  # of the range of arcsinh(x), which leave an interval of under 1e-16 of x


class Point:
    """A value. Where it was made from a coordinate, its logs come from that, and are exact near the bounds."""

    def __init__(self, x: Any, z: Any = None, **logs: Any) -> None:
        self.x = x
        self.deviation: Any = None
        vars(self).update(logs if z is None else {"z": z, **logs})

    @cached_property
    def z(self) -> Any:
        """For a share that was drawn directly. Any other point is given its z."""
        return self.log - self.log_rest

    @cached_property
    def log(self) -> Any:
        return np.log(self.x)

    @cached_property
    def log_rest(self) -> Any:
        return np.log1p(-self.x)

    def less(self, centre: Any) -> Any:
        """The distance from the prior's centre. A rescaled latent knows it with more digits than it has itself."""
        return self.x - centre if self.deviation is None else self.deviation


def log_gamma(x: Any) -> Any:
    return record(Op.GAMMALN, x)


def log_rising(x: Any, k: Any) -> Any:
    return record(Op.LOG_RISING, x, k)


def log_complement(log_chance: Any) -> Any:
    return np.log(-np.expm1(log_chance))


def is_number(values: Any, number: float) -> bool:
    """Whether they are data, and all equal to it."""
    return not isinstance(values, Traced) and bool(np.all(np.equal(values, number)))


class Factor:
    """A continuous variable on the real line. Subclasses set `parameters`, which are broadcast only when used."""

    parameters: tuple[Any, ...]
    is_discrete = False
    dtype: type = float
    event_shape: Shape = ()  # of one value
    support: tuple[Any, Any] = (-math.inf, math.inf)

    def __init__(self, *parameters: Any) -> None:
        self.parameters = parameters

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the parameters together, less the event's."""
        return common_shape([getattr(values, "shape", ()) for values in self.parameters])

    def build(self, place: Place, shape: Shape) -> Any:
        """A latent's value. One with several parts places each."""
        return self.value(place(self, shape))

    def faults(self) -> list[Any]:
        """Where the parameters are out of range. At the very edge, which an underflow can reach, a density is NaN."""
        return [self.parameters[-1] < 0]

    def terms(self, point: Point) -> Terms:
        """The log density, within the support."""
        raise NotImplementedError

    def observed(self, x: Any) -> Terms:
        """The log density of any value."""
        return self.terms(Point(x))

    def log_tail(self, x: Any, *, upper: bool) -> Any:
        """The log of P(X <= x), or of P(X > x)."""
        raise TypeError(f"a {type(self).__name__} has no cdf or sf")

    def quantile(self, log_below: Any, log_above: Any) -> Any:
        """The point with these tails, of which the smaller has the digits. By bisection, which is not worth a tape."""
        if isinstance(log_below, Traced):
            return opaque("draws from that truncated distribution cannot be traced", [log_below], log_below.shape)
        low, high = (np.arcsinh(np.clip(end, -MOST, MOST)) for end in self.support)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            below, above = (self.log_tail(np.sinh(middle), upper=upper) for upper in (False, True))
            is_short = np.where(log_below < log_above, below < log_below, above > log_above)
            low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
        return np.rint(np.sinh(high)) if self.is_discrete else np.sinh(high)

    def at(self, z: Any) -> Point:
        return Point(z, z)

    def jacobian(self, point: Point) -> Terms:
        """log |dx / dz|."""
        return []

    def value(self, point: Point) -> Any:
        """What the model function is given."""
        return point.x

    def draw(self, random: Random) -> Point:
        raise NotImplementedError

    def centre(self) -> tuple[Any, Any] | None:
        """Roughly where z lies, and its precision, if the other latents can move those far."""
        return None


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """As `np.broadcast_shapes`, but quick where they are alike."""
    distinct = set(shapes) - {()}
    return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)


def summed(terms: Terms) -> Any:
    """Each entry's log density."""
    return sum(record(Op.CHAIN, weight, value) for weight, value in terms)


def impossible(*conditions: Any) -> Terms:
    return [(condition, -math.inf) for condition in conditions]


class _Symmetric(Factor):
    """Its last two parameters are a location and a scale."""

    def terms(self, point: Point) -> Terms:
        loc, scale = self.parameters
        return self._terms(point.less(loc), scale)

    def _terms(self, deviation: Any, scale: Any) -> Terms:
        raise NotImplementedError

    def log_tail(self, x: Any, *, upper: bool) -> Any:
        loc, scale = self.parameters[-2:]
        return self._standard_log_cdf((loc - x if upper else x - loc) / scale)

    def _standard_log_cdf(self, z: Any) -> Any:
        raise NotImplementedError

    def _standard(self, random: Random) -> Any:
        raise NotImplementedError

    def draw(self, random: Random) -> Point:
        loc, scale = self.parameters[-2:]
        return self.at(loc + scale * self._standard(random))

    def centre(self) -> tuple[Any, Any]:
        loc, scale = self.parameters[-2:]
        return loc, 1 / (scale * scale)


class Normal(_Symmetric):
    def _terms(self, deviation: Any, scale: Any) -> Terms:
        return [(-0.5 / (scale * scale), deviation * deviation), (-1, np.log(scale)), (-0.5, math.log(2 * math.pi))]

    def _standard_log_cdf(self, z: Any) -> Any:
        return record(Op.LOG_NDTR, z)

    def _standard(self, random: Random) -> Any:
        return random(Op.NORMAL)

    def quantile(self, log_below: Any, log_above: Any) -> Any:
        (loc, scale), z = self.parameters, record(Op.NDTRI_EXP, np.minimum(log_below, log_above))
        return loc + scale * np.where(log_below < log_above, z, -z)


class StudentT(_Symmetric):
    def faults(self) -> list[Any]:
        return [self.parameters[0] < 0, self.parameters[2] < 0]

    def _standard_log_cdf(self, z: Any) -> Any:
        df = self.parameters[0]
        tail = record(Op.BETA_CDF, df / 2, 0.5, df / (df + z * z)) / 2
        return np.where(z < 0, np.log(tail), np.log1p(-tail))

    def terms(self, point: Point) -> Terms:
        df, loc, scale = self.parameters
        deviation, width = point.less(loc), df * scale * scale
        normaliser = log_rising(df / 2, 0.5) - np.log(math.pi * width) / 2
        return [(-(df + 1) / 2, np.log1p(deviation * deviation / width)), (1, normaliser)]

    def _standard(self, random: Random) -> Any:
        half = self.parameters[0] / 2
        return random(Op.NORMAL) * np.sqrt(half) * np.exp(-random(Op.LOG_GAMMA, half) / 2)


class Laplace(_Symmetric):
    def _standard_log_cdf(self, z: Any) -> Any:
        return np.where(z < 0, z - math.log(2), np.log1p(np.exp(-np.abs(z)) / -2))

    def _terms(self, deviation: Any, scale: Any) -> Terms:
        return [(-1 / scale, np.abs(deviation)), (-1, np.log(2 * scale))]

    def _standard(self, random: Random) -> Any:
        return np.log(random(Op.UNIFORM) / random(Op.UNIFORM))


class Logistic(_Symmetric):
    def _standard_log_cdf(self, z: Any) -> Any:
        return -record(Op.SOFTPLUS, -z)

    def _terms(self, deviation: Any, scale: Any) -> Terms:
        return [(1 / scale, deviation), (-2, record(Op.SOFTPLUS, deviation / scale)), (-1, np.log(scale))]

    def _standard(self, random: Random) -> Any:
        return Uniform().draw(random).z


class Positive(Factor):
    """z is the log."""

    support = (0.0, math.inf)

    def log_tail(self, x: Any, *, upper: bool) -> Any:
        return self._log_tail(np.maximum(x, 0), upper=upper)

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        return self._log_survival(x) if upper else log_complement(self._log_survival(x))

    def _log_survival(self, x: Any) -> Any:
        raise NotImplementedError

    def observed(self, x: Any) -> Terms:
        return [*impossible(x < 0), *self.terms(Point(np.abs(x)))]

    def at(self, z: Any) -> Point:
        return Point(record(Op.CLIP, np.exp(z), LEAST, MOST), z, log=z)

    def jacobian(self, point: Point) -> Terms:
        return [(1, point.log)]


class LogNormal(Positive):
    def __init__(self, mu: Any, sigma: Any) -> None:
        self.of_log, self.parameters = Normal(mu, sigma), (mu, sigma)

    def observed(self, x: Any) -> Terms:
        return [*impossible(x <= 0), *self.terms(Point(np.where(x > 0, x, 1)))]

    def terms(self, point: Point) -> Terms:
        in_logs = Point(point.log)
        in_logs.deviation = point.deviation
        return [*self.of_log.terms(in_logs), (-1, point.log)]

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        return self.of_log.log_tail(np.log(x), upper=upper)

    def quantile(self, log_below: Any, log_above: Any) -> Any:
        return np.exp(self.of_log.quantile(log_below, log_above))

    def draw(self, random: Random) -> Point:
        return self.at(self.of_log.draw(random).z)

    def centre(self) -> tuple[Any, Any]:
        return self.of_log.centre()


class Half(Positive):
    """The absolute value of a variable that is symmetric about 0."""

    def __init__(self, whole: _Symmetric) -> None:
        self.whole, self.parameters = whole, whole.parameters

    def _log_survival(self, x: Any) -> Any:
        return np.minimum(self.whole.log_tail(x, upper=True) + math.log(2), 0)

    def terms(self, point: Point) -> Terms:
        return [*self.whole.terms(Point(point.x)), (1, math.log(2))]

    def draw(self, random: Random) -> Point:
        return self.at(np.log(np.abs(self.whole.draw(random).x)))

    def centre(self) -> tuple[Any, Any]:
        return np.log(self.parameters[-1]), 1.0


class Gamma(Positive):
    def faults(self) -> list[Any]:
        shape, rate = self.parameters
        return [shape < 0, shape > _MOST_SHAPE, rate < 0]

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        shape, rate = self.parameters
        if is_number(shape, 1):
            return -rate * x if upper else log_complement(-rate * x)
        return np.log(record(Op.GAMMA_TAIL, shape, rate * x, upper))

    def terms(self, point: Point) -> Terms:
        shape, rate = self.parameters
        return [(shape - 1, point.log), (-rate, point.x), (shape, np.log(rate)), (-1, log_gamma(shape))]

    def draw(self, random: Random) -> Point:
        shape, rate = self.parameters
        return self.at(random(Op.LOG_GAMMA, shape) - np.log(rate))

    def centre(self) -> tuple[Any, Any]:
        shape, rate = self.parameters
        return np.log(shape / rate), shape


class InverseGamma(Gamma):
    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        return super()._log_tail(np.divide(1, x), upper=not upper)

    def observed(self, x: Any) -> Terms:
        return [*impossible(x <= 0), *self.terms(Point(np.where(x > 0, x, 1)))]

    def terms(self, point: Point) -> Terms:
        shape, scale = self.parameters
        return [(-shape - 1, point.log), (-scale, 1 / point.x), (shape, np.log(scale)), (-1, log_gamma(shape))]

    def draw(self, random: Random) -> Point:
        return self.at(-super().draw(random).z)

    def centre(self) -> tuple[Any, Any]:
        centre, precision = super().centre()
        return -centre, precision


class Weibull(Positive):
    def faults(self) -> list[Any]:
        return [parameter < 0 for parameter in self.parameters]

    def _log_survival(self, x: Any) -> Any:
        shape, scale = self.parameters
        return -np.power(x / scale, shape)

    def terms(self, point: Point) -> Terms:
        shape, scale = self.parameters
        log_ratio = point.log - np.log(scale)
        return [(shape - 1, log_ratio), (-1, np.exp(shape * log_ratio)), (1, np.log(shape / scale))]

    def draw(self, random: Random) -> Point:
        shape, scale = self.parameters
        return self.at(np.log(scale) + random(Op.LOG_GAMMA, 1.0) / shape)

    def centre(self) -> tuple[Any, Any]:
        shape, scale = self.parameters
        return np.log(scale), shape * shape


class Lomax(Weibull):
    """A Pareto variable, less its least value."""

    def _log_survival(self, x: Any) -> Any:
        shape, scale = self.parameters
        return -shape * np.log1p(x / scale)

    def terms(self, point: Point) -> Terms:
        shape, scale = self.parameters
        return [(-shape - 1, np.log1p(point.x / scale)), (1, np.log(shape / scale))]

    def draw(self, random: Random) -> Point:
        shape, scale = self.parameters
        return self.at(np.log(scale) + random(Op.LOG_GAMMA, 1.0) - random(Op.LOG_GAMMA, shape))

    def centre(self) -> tuple[Any, Any]:
        shape, scale = self.parameters
        return np.log(scale / shape), shape / (1 + shape)


class Uniform(Factor):
    """On (0, 1), where z is the logit."""

    support = (0.0, 1.0)

    def log_tail(self, x: Any, *, upper: bool) -> Any:
        return np.log(np.clip(1 - x if upper else x, 0, 1))

    def faults(self) -> list[Any]:
        return []

    def terms(self, point: Point) -> Terms:
        return []

    def observed(self, x: Any) -> Terms:
        return [*impossible(x < 0, x > 1), *self.terms(Point(np.clip(x, 0, 1)))]

    def at(self, z: Any) -> Point:
        log_rest = -record(Op.SOFTPLUS, z)
        return Point(record(Op.CLIP, record(Op.EXPIT, z), LEAST, BELOW_ONE), z, log=z + log_rest, log_rest=log_rest)

    def jacobian(self, point: Point) -> Terms:
        return [(1, point.log), (1, point.log_rest)]

    def draw(self, random: Random) -> Point:
        return Point(random(Op.UNIFORM))


class Beta(Uniform):
    def faults(self) -> list[Any]:
        a, b = self.parameters
        return [a < 0, b < 0, a + b > _MOST_SHAPE]

    def log_tail(self, x: Any, *, upper: bool) -> Any:
        a, b = self.parameters
        return np.log(record(Op.BETA_CDF, b, a, 1 - x) if upper else record(Op.BETA_CDF, a, b, x))

    def terms(self, point: Point) -> Terms:
        a, b = self.parameters
        return [(a - 1, point.log), (b - 1, point.log_rest), (1, log_rising(a, b) - log_gamma(b))]

    def draw(self, random: Random) -> Point:
        a, b = self.parameters
        if is_number(a, 1) and is_number(b, 1):
            return super().draw(random)
        return self.at(random(Op.LOG_GAMMA, a) - random(Op.LOG_GAMMA, b))

    def centre(self) -> tuple[Any, Any]:
        a, b = self.parameters
        return np.log(a / b), a * b / (a + b)


class Moved(Factor):
    """loc + scale * another variable, whose coordinate it keeps."""

    def __init__(self, base: Factor, loc: Any, scale: Any = 1.0) -> None:
        self.base, self.loc, self.scale, self.parameters = base, loc, scale, (*base.parameters, loc, scale)
        self.terms, self.at, self.jacobian = base.terms, base.at, base.jacobian  # type: ignore[method-assign]
        self.draw, self.centre = base.draw, base.centre  # type: ignore[method-assign]

    def faults(self) -> list[Any]:
        return [*self.base.faults(), self.scale < 0]

    @property
    def support(self) -> tuple[Any, Any]:  # type: ignore[override]
        low, high = (end if np.isinf(end) else self.loc + self.scale * end for end in self.base.support)
        return low, high

    def log_tail(self, x: Any, *, upper: bool) -> Any:
        return self.base.log_tail((x - self.loc) / self.scale, upper=upper)

    def observed(self, x: Any) -> Terms:
        return [*self.base.observed((x - self.loc) / self.scale), (-1, np.log(self.scale))]

    def value(self, point: Point) -> Any:
        return self.loc + self.scale * point.x


def log_softmax(logits: Any) -> Any:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
