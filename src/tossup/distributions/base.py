"""What all distributions share: an immutable array of parameters, indexing, and derived methods."""

from __future__ import annotations

import copy
import math
import sys
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tossup._checks import ArmError, Floats, broadcast, common_shape, real_array, require, whole_number
from tossup._core.family import Family
from tossup._core.models import arrays
from tossup.distributions.labels import UNNAMED, Labels, Names, align
from tossup.distributions.prior import Prior, auto_prior
from tossup.distributions.ranges import ByParticle, as_parameter, enforce
from tossup.distributions.statistics import Statistics

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence

    from numpy.typing import ArrayLike

    from tossup.random import Generator, Seed

LONGEST_AXIS = sys.maxsize  # NumPy's limit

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


def read_only_copy(values: ArrayLike) -> Floats:
    """A copy in C order that cannot be changed."""
    array = np.array(values, order="C")
    array.flags.writeable = False
    return array


def _aligned(array: Floats, shape: tuple[int, ...]) -> Floats:
    return unbroadcast(array.reshape((1,) * (len(shape) - array.ndim) + array.shape))


class Parametric:
    """An immutable array of independent random variables from one family.

    In a comparison the last axis is the arms, and any axes before it are separate experiments.
    """

    __slots__ = ("_labels", "_parameters", "_prior")

    family: ClassVar[Family]  # the kernels' number for it; a special case shares that of its general one
    parameter_names: ClassVar[tuple[str, ...]]
    _ranges: ClassVar[tuple[arrays.Range, ...]]

    # Read-only, with axes (parameter, *batch). Where stacking would repeat values many times, as with
    # one array against another axis, it is a tuple of broadcast views instead. In a model it is a tuple as given.
    _parameters: Floats | tuple[Floats, ...]
    _prior: Prior | None
    _labels: Labels

    def _hold(self, columns: tuple[ArrayLike, ...], prior: Prior | None = None) -> Self:
        """Check and keep a copy of the parameters."""
        self._prior, self._labels = prior, UNNAMED
        stacked = arrays.stack(columns)
        if stacked is not None and arrays.seal(stacked, self._ranges):
            self._parameters = stacked
            return self
        plain, labels = align(columns)
        if any(isinstance(column, ByParticle) for column in plain):
            self._parameters, self._labels = self._checked_where_fixed(plain), labels
            return self
        try:
            self._parameters = self._checked(plain)
        except ArmError as error:
            raise ArmError(error.index, error.problem, labels.names) from None
        return self._named(labels)

    def _named(self, labels: Labels) -> Self:
        self._labels = labels if labels.arms and self.batch_shape[-1:] == (len(labels.arms),) else UNNAMED
        return self

    @property
    def names(self) -> Names | None:
        """The arms' names, if they came from labelled data."""
        return self._labels.names

    def with_names(self, names: Iterable[object]) -> Self:
        """The same distributions, with their arms named.

        Parameters
        ----------
        names : list
            One for each arm, in order. They are kept as text.

        Returns
        -------
        distribution
            A copy.
        """
        texts = tuple(map(str, names))
        if isinstance(names, str | set) or self.batch_shape[-1:] != (len(texts),) or len(set(texts)) < len(texts):
            raise ValueError(f"a batch of shape {self.batch_shape} needs a list with a distinct name for each arm")
        return copy.copy(self)._named(Labels(texts))

    def _checked_where_fixed(self, columns: Sequence[Any]) -> tuple[Any, ...]:
        given, family = map(as_parameter, columns, self.parameter_names), type(self).__name__
        return tuple(
            column if isinstance(column, ByParticle) else enforce(allowed, name, family, column)
            for allowed, name, column in zip(self._ranges, self.parameter_names, given, strict=True)
        )

    def _checked(self, columns: Sequence[ArrayLike]) -> Floats | tuple[Floats, ...]:
        given = list(map(real_array, columns, self.parameter_names))
        shape = common_shape(self.parameter_names, given)
        owned = [
            enforce(allowed, name, type(self).__name__, _aligned(column, shape))
            for allowed, name, column in zip(self._ranges, self.parameter_names, given, strict=True)
        ]
        views = tuple(np.broadcast_to(column, shape) for column in owned)
        if math.prod(shape) > _SMALL and any(column.shape != shape for column in owned):
            return views
        return read_only_copy(views)

    def _like(self, columns: Sequence[ArrayLike], prior: Prior | None) -> Self:
        """Another of this family."""
        return object.__new__(type(self))._hold(tuple(columns), prior)

    @property
    def parameters(self) -> Floats | tuple[Floats, ...]:
        """A read-only array for each of `parameter_names`, with the batch's shape."""
        return self._parameters

    @property
    def depends_on_latents(self) -> bool:
        """Whether it was made in a model, from parameters that differ by particle."""
        parameters = self._parameters if type(self._parameters) is tuple else [self._parameters]
        return any(isinstance(values, ByParticle) for values in parameters)

    @property
    def prior(self) -> Prior | None:
        """The first prior behind this posterior, or None if it was written down directly."""
        return self._prior

    def describe_prior(self) -> str:
        """Put the prior into words, for a report.

        Returns
        -------
        str
            Such as "Beta(1, 1)".
        """
        return f"as included in the {type(self).__name__} posteriors given" if self._prior is None else str(self._prior)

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
        names, shape = self.names, self.batch_shape
        if isinstance(key, str) or (type(key) is list and key and isinstance(key[0], str)):
            key = ..., (self._position(key) if isinstance(key, str) else list(map(self._position, key)))
        picked = self._picked(key)
        if names is None or not picked.batch_shape or 0 in picked.batch_shape:
            return picked
        arms = np.broadcast_to(np.arange(len(names)), shape)[key].reshape(-1, picked.batch_shape[-1])
        still_arms = (arms == arms[0]).all() and len(set(arms[0])) == arms.shape[1]
        rows = self._labels.rows if isinstance(key, tuple) and len(key) == 2 and key[0] is ... else None
        return picked._named(Labels(tuple(names[arm] for arm in arms[0]), rows=rows) if still_arms else UNNAMED)

    def _picked(self, key: Any) -> Self:
        columns = [values[key] for values in self._parameters]
        if type(self._parameters) is np.ndarray:  # contiguous ones are much quicker to check
            columns = [values.copy() for values in columns]
        return self._like(columns, self._prior and self._prior.take(self.batch_shape, key))

    def _is_in_model(self, x: Any) -> bool:
        return isinstance(x, ByParticle) or self.depends_on_latents

    def _formula(self, method: str, x: Any) -> Floats:
        return ByParticle.formula(self, method, x)  # type: ignore[no-any-return]

    def _position(self, name: str) -> int:
        if name not in (self.names or ()):
            raise KeyError(f"there is no arm named {name!r}; the arms' names are {self.names}")
        return (self.names or ()).index(name)

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and np.array_equal(self._parameters, other._parameters)

    def __hash__(self) -> int:
        return hash((type(self), self.batch_shape, np.add(self._parameters, 0.0).tobytes()))

    def __getstate__(self) -> tuple[Any, ...]:
        return tuple(self._parameters), self._prior, self._labels

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._hold(*state[:2])._named(state[2])

    def __repr__(self) -> str:
        shown = map("{}={}".format, self.parameter_names, map(show_array, self._parameters))
        return f"{type(self).__name__}({', '.join(shown)})"

    def mean(self) -> Floats:
        """The mean.

        Returns
        -------
        ndarray
            With shape `batch_shape`.
        """
        raise NotImplementedError

    def var(self) -> Floats:
        """The variance.

        Returns
        -------
        ndarray
            With shape `batch_shape`.
        """
        raise NotImplementedError

    def std(self) -> Floats:
        """The standard deviation.

        Returns
        -------
        ndarray
            With shape `batch_shape`.
        """
        return np.sqrt(self.var())

    def sample(self, size: int | tuple[int, ...] = (), rng: Seed = None) -> Floats:
        """Make independent draws.

        Parameters
        ----------
        size : int or tuple of int
            How many of each variable. By default one, with no axis for the draws.
        rng : int or Generator, optional
            A seed or a NumPy generator. By default, fresh entropy.

        Returns
        -------
        ndarray
            With shape ``(*size, *batch_shape)``.
        """
        draws = self.draw(_default_rng()(rng), sample_shape(size) + self.batch_shape)
        return draws if draws.ndim else draws[()]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        """`sample`, for arguments that are already checked.

        Parameters
        ----------
        rng : Generator
            The source of the draws, which is advanced.
        shape : tuple of int
            The shape to fill, which the batch broadcasts to.

        Returns
        -------
        ndarray
            Independent draws, with that shape.
        """
        raise NotImplementedError

    def compact(self) -> list[Any]:
        """The parameters, without the repeats that broadcasting made.

        Returns
        -------
        list of ndarray
            Each broadcasts to the batch.
        """
        return [v if isinstance(v, ByParticle) else unbroadcast(np.asarray(v)) for v in self._parameters]


class Conjugate(Parametric):
    """A family of posteriors that follow from a prior and sufficient statistics."""

    __slots__ = ()

    @classmethod
    def from_statistics(cls, data: Statistics, prior: Prior) -> Self:
        """The posterior from data that are already reduced. Every other constructor ends here.

        Parameters
        ----------
        data : Statistics
            Its fields broadcast against each other, and against the prior's parameters.
        prior : Prior
            Of this family, such as another posterior's `prior`.

        Returns
        -------
        distribution
            Of this family.
        """
        if type(prior) is not Prior or prior.family is not cls.family:
            raise TypeError(f"prior must be a Prior of {cls.__name__}'s family, such as a posterior's own, not {prior}")
        if type(data) is not Statistics:
            raise TypeError(f"data must be Statistics, not {data!r}")
        posterior, parameters = object.__new__(cls), prior.update(data)
        if arrays.seal(parameters, cls._ranges):
            posterior._parameters, posterior._prior, posterior._labels = parameters, prior, UNNAMED
            return posterior
        cls._check_data(*broadcast(data._fields, *data)[:2])
        require(~np.isnan(parameters).any(axis=0), f"has values, or a prior, that a {cls.__name__} cannot have")
        return cls.from_parameters(parameters, prior)

    @classmethod
    def from_parameters(cls, parameters: Floats, prior: Prior | None) -> Self:
        """A posterior whose update has been done already.

        Parameters
        ----------
        parameters : ndarray
            Along the first axis, as `Prior.update` gives them.
        prior : Prior or None
            The one that they came from.

        Returns
        -------
        distribution
            Of this family.
        """
        return object.__new__(cls)._hold(tuple(parameters), prior)

    def second_opinion(self) -> Self | None:
        """The same data under ``prior="auto"``, if their prior is only the flat default.

        A flat prior puts an arm with little data far above a low overall rate. So verdicts and stopping rules name a
        winner only if this agrees.

        Returns
        -------
        distribution or None
            None if the prior was chosen.
        """
        if self._prior is None or not self._prior.is_default:
            return None
        first, second = (
            now - before for now, before in zip(self._parameters, self._prior.parameters[:2], strict=False)
        )
        is_gamma = self.family == Family.GAMMA
        data = Statistics.of_counts(first, second if is_gamma else first + second)
        prior = auto_prior(Family.GAMMA if is_gamma else Family.BETA, data)
        return self._like([*prior.update(data), *self._parameters[2:]], None)._named(self._labels)

    @staticmethod
    def _check_data(events: Floats, trials: Floats) -> None:
        """Name the arm whose counts are impossible, if any is."""
        counts = "has {} successes in {} trials; "
        valid = np.isfinite(events) & np.isfinite(trials) & (events >= 0) & (trials >= 0)
        require(valid, counts + "counts must be finite and not negative", events, trials)
        require(events <= trials, counts + "successes cannot exceed trials", events, trials)

    def _updated(self, data: Statistics) -> Self:
        """The posterior after further data, for a family whose prior has the same parameters as itself."""
        belief = Prior(self.family, tuple(self._parameters))
        posterior = self.from_statistics(data, belief)
        posterior._prior = self._prior or belief
        return posterior


@cache
def _default_rng() -> Callable[[Seed], Generator]:
    """Loading NumPy's generators would slow `import tossup`, and an import on each call costs as much as the draws."""
    from tossup.random import default_rng

    return default_rng


def sample_shape(size: int | tuple[int, ...]) -> tuple[int, ...]:
    """Read a `size=` argument."""
    if type(size) is int and 0 <= size <= LONGEST_AXIS:
        return (size,)
    lengths = size if isinstance(size, tuple | list) else [size]
    return tuple(whole_number(length, "size", most=LONGEST_AXIS) for length in lengths)


def show_array(values: ArrayLike) -> str:
    style: Any = {"float_kind": "{:.12g}".format}
    return np.array2string(np.asarray(values), separator=", ", formatter=style)
