"""Distributions as a model sees them: log densities as sums of weight * value, and draws.

The formulas take arrays or `Traced` values alike, so a model gives the same numbers whichever way it runs. Each
continuous variable also has a coordinate z on the whole real line, in which it moves.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tossup._core.models.operations import Op
from tossup.inference.tracing.ufuncs import record

Terms: TypeAlias = list[tuple[Any, Any]]  # (weight, value): a value of no weight adds nothing, even if it is infinite
Random: TypeAlias = Callable[..., Any]  # random(op, *operands) gives draws with the shape of the latent

LEAST, MOST, BELOW_ONE = 1e-300, 1e300, 1 - 2.0**-53  # where a value stops short of a bound, while its z goes on
_MOST_SHAPE = 1e13  # past this, rounding in a Beta's or Gamma's log density would pass 0.1


class Point:
    """A value. Where it was made from a coordinate, its logs come from that, and are exact near the bounds."""

    z: Any

    def __init__(self, x: Any, **known: Any) -> None:
        self.x = x
        vars(self).update(known)

    @cached_property
    def log(self) -> Any:
        return np.log(self.x)

    @cached_property
    def log_rest(self) -> Any:
        return np.log1p(-self.x)

    def less(self, centre: Any, *, in_logs: bool = False) -> Any:
        """The distance from the prior's centre. A rescaled latent knows it with more digits than it has itself."""
        return vars(self)["deviation"] if "deviation" in vars(self) else (self.log if in_logs else self.x) - centre


def log_gamma(x: Any) -> Any:
    return record(Op.GAMMALN, x)


def log_rising(x: Any, k: Any) -> Any:
    return record(Op.LOG_RISING, x, k)


class Factor:
    """A continuous variable on the real line. Subclasses set `parameters`, which are broadcast only when used."""

    parameters: tuple[Any, ...]
    is_discrete = False
    dtype: type = float

    def __init__(self, *parameters: Any) -> None:
        self.parameters = parameters

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*map(np.shape, self.parameters))

    def faults(self) -> list[Any]:
        """Where the parameters are out of range."""
        return [self.parameters[-1] <= 0]

    def terms(self, point: Point) -> Terms:
        """The log density, within the support."""
        raise NotImplementedError

    def observed(self, x: Any) -> Terms:
        """The log density of any value."""
        return self.terms(Point(x))

    def at(self, z: Any) -> Point:
        return Point(z, z=z)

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


def impossible(*conditions: Any) -> Terms:
    return [(condition, -math.inf) for condition in conditions]


class Normal(Factor):
    def terms(self, point: Point) -> Terms:
        loc, scale = self.parameters
        return self._terms(point.less(loc), scale)

    def _terms(self, deviation: Any, scale: Any) -> Terms:
        return [(-0.5 / (scale * scale), deviation * deviation), (-1, np.log(scale * math.sqrt(2 * math.pi)))]

    def _standard(self, random: Random) -> Any:
        return random(Op.NORMAL)

    def draw(self, random: Random) -> Point:
        loc, scale = self.parameters[-2:]
        return self.at(loc + scale * self._standard(random))

    def centre(self) -> tuple[Any, Any]:
        loc, scale = self.parameters[-2:]
        return loc, 1 / (scale * scale)


class StudentT(Normal):
    def faults(self) -> list[Any]:
        return [self.parameters[0] <= 0, self.parameters[2] <= 0]

    def terms(self, point: Point) -> Terms:
        df, loc, scale = self.parameters
        deviation, width = point.less(loc), df * scale * scale
        normaliser = log_rising(df / 2, 0.5) - np.log(math.pi * width) / 2
        return [(-(df + 1) / 2, np.log1p(deviation * deviation / width)), (1, normaliser)]

    def _standard(self, random: Random) -> Any:
        half = self.parameters[0] / 2
        return random(Op.NORMAL) * np.sqrt(half) * np.exp(-random(Op.LOG_GAMMA, half) / 2)


class Laplace(Normal):
    def _terms(self, deviation: Any, scale: Any) -> Terms:
        return [(-1 / scale, np.abs(deviation)), (-1, np.log(2 * scale))]

    def _standard(self, random: Random) -> Any:
        return np.log(random(Op.UNIFORM) / random(Op.UNIFORM))


class Logistic(Normal):
    def _terms(self, deviation: Any, scale: Any) -> Terms:
        return [(1 / scale, deviation), (-2, record(Op.SOFTPLUS, deviation / scale)), (-1, np.log(scale))]

    def _standard(self, random: Random) -> Any:
        return Uniform().draw(random).z


class Positive(Factor):
    """z is the log."""

    def observed(self, x: Any) -> Terms:
        return [*impossible(x < 0), *self.terms(Point(np.abs(x)))]

    def at(self, z: Any) -> Point:
        return Point(record(Op.CLIP, np.exp(z), LEAST, MOST), z=z, log=z)

    def jacobian(self, point: Point) -> Terms:
        return [(1, point.log)]


class LogNormal(Positive, Normal):
    def observed(self, x: Any) -> Terms:
        return [*impossible(x <= 0), *self.terms(Point(np.where(x > 0, x, 1)))]

    def terms(self, point: Point) -> Terms:
        mu, sigma = self.parameters
        return [*self._terms(point.less(mu, in_logs=True), sigma), (-1, point.log)]


class Half(Positive):
    """The absolute value of a variable that is symmetric about 0."""

    def __init__(self, whole: Normal) -> None:
        self.whole, self.parameters = whole, whole.parameters

    def terms(self, point: Point) -> Terms:
        return [*self.whole.terms(Point(point.x)), (1, math.log(2))]

    def draw(self, random: Random) -> Point:
        return self.at(np.log(np.abs(self.whole.draw(random).x)))

    def centre(self) -> tuple[Any, Any]:
        return np.log(self.parameters[-1]), 1.0


class Gamma(Positive):
    def faults(self) -> list[Any]:
        shape, rate = self.parameters
        return [shape <= 0, shape > _MOST_SHAPE, rate <= 0]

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
        return [parameter <= 0 for parameter in self.parameters]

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

    def faults(self) -> list[Any]:
        return []

    def terms(self, point: Point) -> Terms:
        return []

    def observed(self, x: Any) -> Terms:
        return [*impossible(x < 0, x > 1), *self.terms(Point(np.clip(x, 0, 1)))]

    def at(self, z: Any) -> Point:
        log_rest = -record(Op.SOFTPLUS, z)
        return Point(record(Op.CLIP, record(Op.EXPIT, z), LEAST, BELOW_ONE), z=z, log=z + log_rest, log_rest=log_rest)

    def jacobian(self, point: Point) -> Terms:
        return [(1, point.log), (1, point.log_rest)]

    def draw(self, random: Random) -> Point:
        point = Point(random(Op.UNIFORM))
        point.z = point.log - point.log_rest
        return point


class Beta(Uniform):
    def faults(self) -> list[Any]:
        a, b = self.parameters
        return [a <= 0, b <= 0, a + b > _MOST_SHAPE]

    def terms(self, point: Point) -> Terms:
        a, b = self.parameters
        return [(a - 1, point.log), (b - 1, point.log_rest), (1, log_rising(a, b) - log_gamma(b))]

    def draw(self, random: Random) -> Point:
        a, b = self.parameters
        if all(isinstance(shape, np.ndarray) and (shape == 1).all() for shape in (a, b)):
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
        return [*self.base.faults(), self.scale <= 0]

    def observed(self, x: Any) -> Terms:
        return [*self.base.observed((x - self.loc) / self.scale), (-1, np.log(self.scale))]

    def value(self, point: Point) -> Any:
        return self.loc + self.scale * point.x


class Dirichlet(Gamma):
    """Independent Gammas over their total. The one coordinate too many keeps the others alike."""

    def __init__(self, concentration: Any) -> None:
        self.parameters = concentration, 1.0

    def value(self, point: Point) -> Any:
        return np.exp(log_softmax(point.z))

    def observed(self, x: Any) -> Terms:
        alpha, each = self.parameters[0], 1 / np.shape(x)[-1]
        unlike_shares = np.abs(np.sum(x, axis=-1, keepdims=True) - 1) > 1e-6
        normaliser = log_gamma(np.sum(alpha, axis=-1, keepdims=True))
        terms = [(alpha - 1, np.log(np.abs(x))), (-1, log_gamma(alpha)), (each, normaliser)]
        return [*impossible(x < 0, unlike_shares), *terms]


def log_softmax(logits: Any) -> Any:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
