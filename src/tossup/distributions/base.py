"""What all distributions share: an immutable array of parameters, indexing, and derived methods."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from tossup._checks import Floats, broadcast, points, probabilities, whole_number
from tossup._core import arrays, densities
from tossup.distributions._rules import Rule, enforce

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from numpy.typing import ArrayLike

    from tossup.random import Generator, Seed

# The prior behind a posterior, kept for reports: itself, its parameters, its name, or None if unknown.
Prior: TypeAlias = "Parametric | tuple[float, ...] | str | None"

_SMALL = 1000  # parameters up to this many are stacked even if that repeats them


class Parameter:
    """A read-only view of one of a distribution's parameters."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __get__(self, distribution: Any, owner: type) -> Floats:
        values: Floats = self if distribution is None else distribution._parameters[self.position]  # type: ignore[assignment]
        return values


def unbroadcast(array: Floats) -> Floats:
    """The smallest view of `array` that broadcasts back to it."""
    return array[(*(slice(None) if stride else slice(0, 1) for stride in array.strides), ...)]


class Parametric:
    """An immutable array of independent random variables from one family.

    In a comparison the last axis is the arms, and any axes before it are separate experiments.
    """

    __slots__ = ("_parameters", "_prior")

    _names: ClassVar[tuple[str, ...]]
    _rules: ClassVar[tuple[Rule, ...]]

    # Read-only, with axes (parameter, *batch). Where stacking would repeat values many times, as with
    # particles against observations, it is a tuple of broadcast views instead.
    _parameters: Floats | tuple[Floats, ...]
    _prior: Prior

    def _hold(self, columns: tuple[ArrayLike, ...], prior: Prior = None) -> Self:
        """Check and keep a copy of the parameters."""
        stacked = arrays.stack(columns)
        if stacked is not None and arrays.seal(stacked, self._rules):
            self._parameters = stacked
        else:
            self._parameters = self._checked(broadcast(self._names, *columns))
        self._prior = prior
        return self

    def _checked(self, columns: Sequence[Floats]) -> Floats | tuple[Floats, ...]:
        shape = columns[0].shape
        owned = [
            enforce(rule, name, type(self).__name__, unbroadcast(column))
            for rule, name, column in zip(self._rules, self._names, columns, strict=True)
        ]
        views = tuple(np.broadcast_to(column, shape) for column in owned)
        if math.prod(shape) > _SMALL and any(column.shape != shape for column in owned):
            return views
        stacked = np.array(views, order="C")
        stacked.flags.writeable = False
        return stacked

    def _like(self, columns: Sequence[ArrayLike], prior: Prior) -> Self:
        """Another of this family."""
        return object.__new__(type(self))._hold(tuple(columns), prior)

    def _updated(self, *columns: ArrayLike) -> Self:
        """The posterior with these parameters, which remembers the first prior."""
        return self._like(columns, self if self._prior is None else self._prior)

    def _describe_prior(self) -> str:
        prior = self._prior
        if prior is None:
            return f"as included in the {type(self).__name__} posteriors given"
        if isinstance(prior, str):
            return prior
        if isinstance(prior, Parametric):
            if any(not values.size or values.min() != values.max() for values in prior._parameters):
                return f"a separate {type(prior).__name__} for each arm"
            prior = tuple(values.flat[0] for values in prior._parameters)
        return _name_prior(type(self).__name__, prior)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the array of distributions."""
        return self._parameters[0].shape

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError(f"{self!r} is a single distribution, and has no length")
        return self.batch_shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: Any) -> Self:
        return self._like([values[key] for values in self._parameters], self._prior)

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and np.array_equal(self._parameters, other._parameters)

    def __hash__(self) -> int:
        return hash((type(self), self.batch_shape, np.add(self._parameters, 0.0).tobytes()))

    def __getstate__(self) -> tuple[Any, ...]:
        return tuple(self._parameters), self._prior

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._hold(*state)

    def __repr__(self) -> str:
        shown = map("{}={}".format, self._names, map(show_array, self._parameters))
        return f"{type(self).__name__}({', '.join(shown)})"

    def mean(self) -> Floats:
        """The mean."""
        raise NotImplementedError

    def var(self) -> Floats:
        """The variance."""
        raise NotImplementedError

    def std(self) -> Floats:
        """The standard deviation."""
        return np.sqrt(self.var())

    def sample(self, size: int | tuple[int, ...] = (), rng: Seed = None) -> Floats:
        """Independent draws, with shape ``(*size, *batch_shape)``. `rng` is a seed or a generator."""
        from tossup.random import default_rng

        return self._draw(default_rng(rng), (*sample_shape(size), *self.batch_shape))[()]

    def _draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        """Fill `shape`, which the batch broadcasts to."""
        raise NotImplementedError

    def _compact(self) -> list[Floats]:
        return [unbroadcast(np.asarray(values)) for values in self._parameters]


@functools.lru_cache(maxsize=64)  # formatting costs as much as an integral
def _name_prior(family: str, parameters: tuple[float, ...]) -> str:
    return f"{family}({', '.join(f'{value:.6g}' for value in parameters)})"


def sample_shape(size: int | tuple[int, ...]) -> tuple[int, ...]:
    return tuple(whole_number(n, "size") for n in (size if isinstance(size, tuple | list) else [size]))


def show_array(values: ArrayLike) -> str:
    style: Any = {"float_kind": "{:.12g}".format}
    return np.array2string(np.asarray(values), separator=", ", formatter=style)


class Distribution(Parametric):
    """Random variables with known densities. Methods broadcast their argument, as in `scipy.stats`."""

    __slots__ = ()

    _density: ClassVar[densities.Kind]

    def median(self) -> Floats:
        """The median."""
        return self.ppf(0.5)

    def support(self) -> tuple[Floats, Floats]:
        """The lowest and highest possible values."""
        low, high = (np.broadcast_to(bound, self.batch_shape)[()] for bound in self._bounds())
        return low, high

    def pdf(self, x: ArrayLike) -> Floats:
        """The density at `x`."""
        with np.errstate(over="ignore"):
            return np.exp(self.logpdf(x))

    def logpdf(self, x: ArrayLike) -> Floats:
        """The log of the density at `x`."""
        operands = np.broadcast_arrays(points(x), *self._density_parameters())
        out = np.zeros(operands[0].shape)
        columns = [np.require(np.broadcast_to(v, v.shape).reshape(-1, 1), requirements="A") for v in operands]
        densities.add_log_density(self._density, columns, np.ones(1), out.reshape(-1))
        return out[()]

    def cdf(self, x: ArrayLike) -> Floats:
        """P(X <= x)."""
        return self._tail(points(x), upper=False)

    def sf(self, x: ArrayLike) -> Floats:
        """P(X > x), accurate where `1 - cdf(x)` would round to 0."""
        return self._tail(points(x), upper=True)

    def ppf(self, q: ArrayLike) -> Floats:
        """The quantile function: the inverse of `cdf`."""
        return self._quantile(probabilities(q), upper=False)

    def isf(self, q: ArrayLike) -> Floats:
        """The inverse of `sf`."""
        return self._quantile(probabilities(q), upper=True)

    def interval(self, confidence: ArrayLike = 0.95) -> tuple[Floats, Floats]:
        """The equal-tailed interval that holds this much of the probability."""
        tail = (1 - probabilities(confidence, "confidence")) / 2
        return self.ppf(tail), self.isf(tail)

    def _bounds(self) -> tuple[Floats | float, Floats | float]:
        return -math.inf, math.inf

    def _density_parameters(self) -> Sequence[Floats | float]:
        """The operands of the kernel that `_density` names."""
        return tuple(self._parameters)

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        raise NotImplementedError

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        raise NotImplementedError


class Integrable(Distribution):
    """One of the four families that the integrator compares exactly."""

    __slots__ = ()

    _family: ClassVar[int]  # as in _core/law.pxd

    def _estimate(self) -> Floats:
        """The number that a report shows for each arm."""
        return self.mean()
