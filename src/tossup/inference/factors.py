"""Distributions as a model sees them. Each is a `Factor` of the joint density, written as formulas.

A log density is a list of `Terms`, and stands for the sum of weight * value. A Beta's is (a - 1) * log(x), plus
(b - 1) * log(1 - x), plus a constant. Keeping the two sides apart lets a sum over many data skip any term whose weight
is 0, and take a weight that they all share out of the sum.

A latent's value is called x. It also has a *coordinate* z on the whole real line, in which the samplers move, and which
rises with x. That is x itself, its log or its logit, by its support. A `Point` holds both.

The formulas take numbers, NumPy arrays and `Traced` ones alike, which is what `Any` means here and in `counts`,
`vectors` and `bounded`. So a model gives the same numbers whichever way it runs, and tracing finds the gradients. They
must not branch on a parameter's value, except through `np.where` or `is_number`.

To add a distribution:

1. Subclass `Factor` for the real line, `Positive`, `Uniform` for (0, 1), or `counts.Count`. Write `terms` and `draw`
   (`_draw` for a count). Write `out_of_range`, unless the only rule is that the last parameter is not negative.
2. Write `log_tail` if it is to be truncated or censored, and `centre_and_precision` if it may be a hierarchy's prior.
3. Add it to the tables in `catalogue`, and to `OURS` in `tests/inference/test_factors.py`.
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

# Pairs of a weight and a value. A value whose weight is 0 adds nothing, even if it is infinite or NaN.
Terms: TypeAlias = list[tuple[Any, Any]]
# random(op, *operands) gives draws, by one of the tape's random operations, with the shape of the latent.
Random: TypeAlias = Callable[..., Any]
# The shape of one particle's array.
Shape: TypeAlias = tuple[int, ...]
# make_point(factor, shape) gives independent entries of that factor, from the next coordinates or by drawing them.
MakePoint: TypeAlias = Callable[["Factor", Shape], "Point"]

# A value stops at these, short of 0, infinity and 1, while its coordinate goes on.
TINY, HUGE, BELOW_ONE = 1e-300, 1e300, 1 - 2.0**-53
# Past this shape parameter, rounding in a Beta's or Gamma's log density would exceed 0.1.
_MAX_SHAPE = 1e13
# Halving the range of arcsinh(x) this many times leaves an interval of under 1e-16 of x.
_HALVINGS = 64


class Point:
    """A value x, with its coordinate z, log(x) as `log`, and log(1 - x) as `log1m`.

    Those that are not given are computed when first read. Logs that come from a coordinate are exact near the bounds.
    """

    def __init__(self, x: Any, z: Any = None, **logs: Any) -> None:
        self.x = x
        self.deviation: Any = None  # A rescaled latent's z less its prior's centre, which `Model` sets.
        vars(self).update(logs)  # This fills in the cached properties.
        if z is not None:
            self.z = z

    @cached_property
    def z(self) -> Any:
        """The logit. Only a point that was drawn from `Uniform` lacks its z."""
        return self.log - self.log1m

    @cached_property
    def log(self) -> Any:
        return np.log(self.x)

    @cached_property
    def log1m(self) -> Any:
        return np.log1p(-self.x)

    def deviation_from(self, centre: Any) -> Any:
        """The distance from the prior's centre. A rescaled latent knows it with more digits than it has itself."""
        return self.x - centre if self.deviation is None else self.deviation


def log_gamma(x: Any) -> Any:
    return record(Op.GAMMALN, x)


def log_rising(x: Any, k: Any) -> Any:
    """log Gamma(x + k) - log Gamma(x), which keeps its digits where x is large."""
    return record(Op.LOG_RISING, x, k)


def log_complement(log_p: Any) -> Any:
    """log(1 - p), from log(p)."""
    return np.log(-np.expm1(log_p))


def is_number(values: Any, number: float) -> bool:
    """Whether the values are known, as traced ones are not, and are all equal to this number."""
    return not isinstance(values, Traced) and bool(np.all(np.equal(values, number)))


class Factor:
    """A distribution's formulas. The defaults are for a continuous variable on the whole real line.

    The `parameters` are not broadcast against each other, so that work on one that all entries share is done once.
    """

    parameters: tuple[Any, ...]
    is_discrete = False
    dtype: type = float
    event_shape: Shape = ()  # of one value
    support: tuple[Any, Any] = (-math.inf, math.inf)

    def __init__(self, *parameters: Any) -> None:
        self.parameters = parameters

    @property
    def shape(self) -> tuple[int, ...]:
        """The parameters' shape when broadcast together, without the axes of one value."""
        return common_shape([getattr(values, "shape", ()) for values in self.parameters])

    def build(self, make_point: MakePoint, shape: Shape) -> Any:
        """Make a latent's value. A distribution of vectors calls `make_point` for each of its independent parts."""
        return self.value(make_point(self, shape))

    def out_of_range(self) -> list[Any]:
        """Masks of where the parameters are out of range. At the very edge, as after underflow, a density is NaN."""
        return [self.parameters[-1] < 0]

    def terms(self, point: Point) -> Terms:
        """The log density of a point that is known to be in the support."""
        raise NotImplementedError

    def observed(self, x: Any) -> Terms:
        """The log density of any value, which is -inf outside the support."""
        return self.terms(Point(x))

    def log_tail(self, x: Any, *, upper: bool) -> Any:
        """The log of P(X <= x), or of P(X > x)."""
        raise TypeError(f"a {type(self).__name__} has no cdf or sf")

    def quantile(self, log_below: Any, log_above: Any) -> Any:
        """The x with these logs of P(X <= x) and P(X > x). The smaller is used, since it has more digits.

        By default it is found by bisection, which would make too long a tape.
        """
        if isinstance(log_below, Traced):
            return opaque("draws from that truncated distribution cannot be traced", [log_below], log_below.shape)
        low, high = (np.arcsinh(np.clip(end, -HUGE, HUGE)) for end in self.support)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            below, above = (self.log_tail(np.sinh(middle), upper=upper) for upper in (False, True))
            is_short = np.where(log_below < log_above, below < log_below, above > log_above)
            low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
        return np.rint(np.sinh(high)) if self.is_discrete else np.sinh(high)

    def constrain(self, z: Any) -> Point:
        """The point that has this coordinate."""
        return Point(z, z)

    def jacobian(self, point: Point) -> Terms:
        """The terms of log |dx / dz|, which turn a density of x into one of z."""
        return []

    def value(self, point: Point) -> Any:
        """What the model function is given."""
        return point.x

    def draw(self, random: Random) -> Point:
        """A random point. Drawing z itself, where that is possible, keeps the digits near a bound."""
        raise NotImplementedError

    def centre_and_precision(self) -> tuple[Any, Any] | None:
        """Roughly the mean of z and one over its variance, which `centring` uses; or None to leave z as it is."""
        return None


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """As `np.broadcast_shapes`, but quick where they are alike."""
    distinct = set(shapes) - {()}
    return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)


def summed(terms: Terms) -> Any:
    """Each entry's log density."""
    return sum(record(Op.CHAIN, weight, value) for weight, value in terms)


def impossible(*conditions: Any) -> Terms:
    """Terms that make the log density -inf wherever any of these masks is true."""
    return [(condition, -math.inf) for condition in conditions]


class _Symmetric(Factor):
    """A symmetric distribution whose last two parameters are a location and a scale."""

    def terms(self, point: Point) -> Terms:
        loc, scale = self.parameters
        return self._terms(point.deviation_from(loc), scale)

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
        return self.constrain(loc + scale * self._standard(random))

    def centre_and_precision(self) -> tuple[Any, Any]:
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
        loc, scale = self.parameters
        z = record(Op.NDTRI_EXP, np.minimum(log_below, log_above))
        return loc + scale * np.where(log_below < log_above, z, -z)


class StudentT(_Symmetric):
    def out_of_range(self) -> list[Any]:
        df, _, scale = self.parameters
        return [df < 0, scale < 0]

    def _standard_log_cdf(self, z: Any) -> Any:
        df = self.parameters[0]
        tail = record(Op.BETA_CDF, df / 2, 0.5, df / (df + z * z)) / 2
        return np.where(z < 0, np.log(tail), np.log1p(-tail))

    def terms(self, point: Point) -> Terms:
        df, loc, scale = self.parameters
        deviation, width = point.deviation_from(loc), df * scale * scale
        normaliser = log_rising(df / 2, 0.5) - np.log(math.pi * width) / 2
        return [(-(df + 1) / 2, np.log1p(deviation * deviation / width)), (1, normaliser)]

    def _standard(self, random: Random) -> Any:
        # A t is a normal over the root of an independent Gamma(df / 2) that is scaled to have mean 1.
        half_df = self.parameters[0] / 2
        return random(Op.NORMAL) * np.sqrt(half_df) * np.exp(-random(Op.LOG_GAMMA, half_df) / 2)


class Laplace(_Symmetric):
    def _standard_log_cdf(self, z: Any) -> Any:
        return np.where(z < 0, z - math.log(2), np.log1p(np.exp(-np.abs(z)) / -2))

    def _terms(self, deviation: Any, scale: Any) -> Terms:
        return [(-1 / scale, np.abs(deviation)), (-1, np.log(2 * scale))]

    def _standard(self, random: Random) -> Any:
        return np.log(random(Op.UNIFORM) / random(Op.UNIFORM))  # This is the difference of two exponentials.


class Logistic(_Symmetric):
    def _standard_log_cdf(self, z: Any) -> Any:
        return -record(Op.SOFTPLUS, -z)

    def _terms(self, deviation: Any, scale: Any) -> Terms:
        return [(1 / scale, deviation), (-2, record(Op.SOFTPLUS, deviation / scale)), (-1, np.log(scale))]

    def _standard(self, random: Random) -> Any:
        return Uniform().draw(random).z


class Positive(Factor):
    """A variable above 0, whose coordinate is its log. A subclass gives its tails by either of the private methods."""

    support = (0.0, math.inf)

    def log_tail(self, x: Any, *, upper: bool) -> Any:
        return self._log_tail(np.maximum(x, 0), upper=upper)

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        return self._log_survival(x) if upper else log_complement(self._log_survival(x))

    def _log_survival(self, x: Any) -> Any:
        raise NotImplementedError

    def observed(self, x: Any) -> Terms:
        return [*impossible(x < 0), *self.terms(Point(np.abs(x)))]

    def constrain(self, z: Any) -> Point:
        return Point(record(Op.CLIP, np.exp(z), TINY, HUGE), z, log=z)

    def jacobian(self, point: Point) -> Terms:
        return [(1, point.log)]


class LogNormal(Positive):
    def __init__(self, mu: Any, sigma: Any) -> None:
        super().__init__(mu, sigma)
        self.of_log = Normal(mu, sigma)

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
        return self.constrain(self.of_log.draw(random).z)

    def centre_and_precision(self) -> tuple[Any, Any]:
        return self.of_log.centre_and_precision()


class Half(Positive):
    """The absolute value of a variable that is symmetric about 0."""

    def __init__(self, whole: _Symmetric) -> None:
        super().__init__(*whole.parameters)
        self.whole = whole

    def _log_survival(self, x: Any) -> Any:
        return np.minimum(self.whole.log_tail(x, upper=True) + math.log(2), 0)

    def terms(self, point: Point) -> Terms:
        return [*self.whole.terms(Point(point.x)), (1, math.log(2))]

    def draw(self, random: Random) -> Point:
        return self.constrain(np.log(np.abs(self.whole.draw(random).x)))

    def centre_and_precision(self) -> tuple[Any, Any]:
        return np.log(self.parameters[-1]), 1.0


class Gamma(Positive):
    """Its parameters are a shape and a rate."""

    def out_of_range(self) -> list[Any]:
        shape, rate = self.parameters
        return [shape < 0, shape > _MAX_SHAPE, rate < 0]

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
        return self.constrain(random(Op.LOG_GAMMA, shape) - np.log(rate))

    def centre_and_precision(self) -> tuple[Any, Any]:
        shape, rate = self.parameters
        return np.log(shape / rate), shape


class InverseGamma(Gamma):
    """Its parameters are a shape and a scale."""

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        return super()._log_tail(np.divide(1, x), upper=not upper)

    def observed(self, x: Any) -> Terms:
        return [*impossible(x <= 0), *self.terms(Point(np.where(x > 0, x, 1)))]

    def terms(self, point: Point) -> Terms:
        shape, scale = self.parameters
        return [(-shape - 1, point.log), (-scale, 1 / point.x), (shape, np.log(scale)), (-1, log_gamma(shape))]

    def draw(self, random: Random) -> Point:
        return self.constrain(-super().draw(random).z)

    def centre_and_precision(self) -> tuple[Any, Any]:
        centre, precision = super().centre_and_precision()
        return -centre, precision


class Weibull(Positive):
    """Its parameters are a shape and a scale."""

    def out_of_range(self) -> list[Any]:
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
        return self.constrain(np.log(scale) + random(Op.LOG_GAMMA, 1.0) / shape)

    def centre_and_precision(self) -> tuple[Any, Any]:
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
        return self.constrain(np.log(scale) + random(Op.LOG_GAMMA, 1.0) - random(Op.LOG_GAMMA, shape))

    def centre_and_precision(self) -> tuple[Any, Any]:
        shape, scale = self.parameters
        return np.log(scale / shape), shape / (1 + shape)


class Uniform(Factor):
    """Uniform on (0, 1), with the logit as its coordinate. It is also the base of other variables on that range."""

    support = (0.0, 1.0)

    def log_tail(self, x: Any, *, upper: bool) -> Any:
        return np.log(np.clip(1 - x if upper else x, 0, 1))

    def out_of_range(self) -> list[Any]:
        return []

    def terms(self, point: Point) -> Terms:
        return []

    def observed(self, x: Any) -> Terms:
        return [*impossible(x < 0, x > 1), *self.terms(Point(np.clip(x, 0, 1)))]

    def constrain(self, z: Any) -> Point:
        log1m = -record(Op.SOFTPLUS, z)
        return Point(record(Op.CLIP, record(Op.EXPIT, z), TINY, BELOW_ONE), z, log=z + log1m, log1m=log1m)

    def jacobian(self, point: Point) -> Terms:
        return [(1, point.log), (1, point.log1m)]

    def draw(self, random: Random) -> Point:
        return Point(random(Op.UNIFORM))


class Beta(Uniform):
    def out_of_range(self) -> list[Any]:
        a, b = self.parameters
        return [a < 0, b < 0, a + b > _MAX_SHAPE]

    def log_tail(self, x: Any, *, upper: bool) -> Any:
        a, b = self.parameters
        return np.log(record(Op.BETA_CDF, b, a, 1 - x) if upper else record(Op.BETA_CDF, a, b, x))

    def terms(self, point: Point) -> Terms:
        a, b = self.parameters
        return [(a - 1, point.log), (b - 1, point.log1m), (1, log_rising(a, b) - log_gamma(b))]

    def draw(self, random: Random) -> Point:
        a, b = self.parameters
        if is_number(a, 1) and is_number(b, 1):
            return super().draw(random)
        return self.constrain(random(Op.LOG_GAMMA, a) - random(Op.LOG_GAMMA, b))

    def centre_and_precision(self) -> tuple[Any, Any]:
        a, b = self.parameters
        return np.log(a / b), a * b / (a + b)


class LocationScale(Factor):
    """loc + scale * another variable, whose coordinate it keeps."""

    def __init__(self, base: Factor, loc: Any, scale: Any = 1.0) -> None:
        super().__init__(*base.parameters, loc, scale)
        self.base, self.loc, self.scale = base, loc, scale
        # Points are those of the base. Only `value` and the methods that take an x apply the shift and the scale.
        self.terms = base.terms  # type: ignore[method-assign]
        self.constrain = base.constrain  # type: ignore[method-assign]
        self.jacobian = base.jacobian  # type: ignore[method-assign]
        self.draw = base.draw  # type: ignore[method-assign]
        self.centre_and_precision = base.centre_and_precision  # type: ignore[method-assign]

    def out_of_range(self) -> list[Any]:
        return [*self.base.out_of_range(), self.scale < 0]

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
