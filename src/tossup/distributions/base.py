"""What all distributions share: an immutable array of parameters, indexing, and derived methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tossup._checks import Floats, points, probabilities, require, stack
from tossup._core.arrays import seal

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import ArrayLike


class Parameter:
    """A read-only view of one of a distribution's parameters."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __get__(self, distribution: Distribution | None, owner: type) -> Floats:
        return self if distribution is None else distribution._parameters[self.position]  # type: ignore[no-any-return, return-value]


class Distribution:
    """An array of independent distributions from one family.

    In a comparison the last axis is the arms, and any axes before it are separate experiments.
    Methods broadcast their argument against that array, as in `scipy.stats`.
    """

    __slots__ = ("_parameters", "_prior")

    _names: ClassVar[tuple[str, ...]]
    _positive: ClassVar[tuple[bool, ...]]  # which parameters must exceed 0; all must be finite

    _parameters: Floats  # read-only, with axes (parameter, *batch)
    # The prior behind this posterior, for reports: itself, its parameters, its name, or None if unknown.
    _prior: Distribution | tuple[float, ...] | str | None

    def _hold(self, parameters: Floats, prior: Distribution | tuple[float, ...] | str | None = None) -> Self:
        """Check and keep a new array of parameters."""
        if not seal(parameters, self._positive):
            for name, positive, values in zip(self._names, self._positive, parameters, strict=True):
                rule = "positive and finite" if positive else "finite"
                valid = np.isfinite(values) & ((values > 0) | (not positive))
                require(valid, f"has {name} = {{}}; {type(self).__name__}'s {name} must be {rule}", values)
        self._parameters = parameters
        self._prior = prior
        return self

    def _updated(self, *parameters: ArrayLike) -> Self:
        """The posterior with these parameters, which remembers the first prior."""
        prior = self if self._prior is None else self._prior
        return object.__new__(type(self))._hold(stack(self._names, *parameters), prior)

    def _describe_prior(self) -> str:
        prior = self._prior
        if prior is None:
            return f"as included in the {type(self).__name__} posteriors given"
        if isinstance(prior, str):
            return prior
        if isinstance(prior, Distribution):
            columns = prior._parameters.reshape(len(prior._names), -1)
            if not columns.size or (columns != columns[:, :1]).any():
                return f"a separate {type(prior).__name__} for each arm"
            prior = tuple(columns[:, 0])
        return f"{type(self).__name__}({', '.join(f'{value:.6g}' for value in prior)})"

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the array of distributions."""
        return self._parameters.shape[1:]

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError(f"{self!r} is a single distribution, and has no length")
        return self.batch_shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: Any) -> Self:
        parameters = np.array([values[key] for values in self._parameters], order="C")
        return object.__new__(type(self))._hold(parameters, self._prior)

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and np.array_equal(self._parameters, other._parameters)

    def __hash__(self) -> int:
        return hash((type(self), self.batch_shape, (self._parameters + 0.0).tobytes()))

    def __getstate__(self) -> tuple[Floats, Any]:
        return self._parameters, self._prior

    def __setstate__(self, state: tuple[Floats, Any]) -> None:
        self._hold(np.array(state[0], order="C"), state[1])

    def __repr__(self) -> str:
        style: Any = {"float_kind": "{:.12g}".format}
        shown = (np.array2string(np.asarray(v), separator=", ", formatter=style) for v in self._parameters)
        return f"{type(self).__name__}({', '.join(map('{}={}'.format, self._names, shown))})"

    def mean(self) -> Floats:
        """The mean."""
        raise NotImplementedError

    def var(self) -> Floats:
        """The variance."""
        raise NotImplementedError

    def std(self) -> Floats:
        """The standard deviation."""
        return np.sqrt(self.var())

    def median(self) -> Floats:
        """The median."""
        return self.ppf(0.5)

    def support(self) -> tuple[Floats, Floats]:
        """The lowest and highest possible values."""
        return self.ppf(0.0), self.ppf(1.0)

    def pdf(self, x: ArrayLike) -> Floats:
        """The density at `x`."""
        with np.errstate(over="ignore"):
            return np.exp(self.logpdf(x))

    def logpdf(self, x: ArrayLike) -> Floats:
        """The log of the density at `x`."""
        return self._logpdf(points(x))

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

    def _logpdf(self, x: Floats) -> Floats:
        raise NotImplementedError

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
