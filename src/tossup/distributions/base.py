"""What all distributions share: an immutable array of parameters, which can be indexed, named and pickled.

The array of distributions is the *batch*. Its parameters are usually stacked in one array, with axes (parameter,
*batch), which the kernels read in place. The package's own docstring lists what a new distribution must define.
"""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

from tossup._checks import ArmError, Floats, broadcast, common_shape, listing, real_array, require, whole_number
from tossup._core.family import Family
from tossup._core.models import arrays
from tossup.distributions.labels import (
    NO_LABELS,
    UNLABELLED_TYPES,
    Labels,
    Names,
    align,
    key_by_position,
    names_after_indexing,
)
from tossup.distributions.prior import Prior, auto_prior
from tossup.distributions.ranges import ByParticle, as_parameter, enforce
from tossup.distributions.statistics import Statistics

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from numpy.typing import ArrayLike

    from tossup.random import Generator, Seed

LONGEST_AXIS = sys.maxsize  # NumPy's limit

# A batch up to this size is stacked even if that repeats a parameter. The kernels' quickest route needs it stacked.
_SMALL_BATCH = 1000

_Function = TypeVar("_Function", bound=Callable[..., Any])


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


def _with_all_axes(array: Floats, shape: tuple[int, ...]) -> Floats:
    """A view with as many axes as `shape`, and with none of the repeats that broadcasting makes."""
    return unbroadcast(array.reshape((1,) * (len(shape) - array.ndim) + array.shape))


class Parametric:
    """An immutable array of independent random variables from one family.

    In a comparison the last axis is the arms, and any axes before it are separate experiments.
    """

    __slots__ = ("_labels", "_parameters", "_prior")

    family: ClassVar[Family]  # A special case has that of its general form: an Exponential's is GAMMA.
    parameter_names: ClassVar[tuple[str, ...]]
    _ranges: ClassVar[tuple[arrays.Range, ...]]  # the values that each parameter may take

    # Read-only, with axes (parameter, *batch). Where stacking would repeat values many times, as with
    # one array against another axis, it is a tuple of broadcast views instead. In a model it is a tuple as given.
    _parameters: Floats | tuple[Floats, ...]
    _prior: Prior | None
    _labels: Labels

    def _hold(self, columns: tuple[ArrayLike, ...], prior: Prior | None = None) -> Self:
        """Check and keep a copy of the parameters."""
        self._prior, self._labels = prior, NO_LABELS
        stacked = arrays.stack(columns)
        if stacked is not None and arrays.seal(stacked, self._ranges):  # the usual case: valid, with no labels
            self._parameters = stacked
            return self
        aligned, labels = align(columns)
        if any(isinstance(column, ByParticle) for column in aligned):
            self._parameters = self._checked_in_model(aligned)
            self._labels = labels
            return self
        try:
            self._parameters = self._checked(aligned)
        except ArmError as error:
            raise ArmError(error.index, error.problem, labels.names) from None
        return self._named(labels)

    def _named(self, labels: Labels) -> Self:
        """Take the labels, if there is one for each arm. This is only for an object that is still being built."""
        self._labels = labels if labels.arms and self.batch_shape[-1:] == (len(labels.arms),) else NO_LABELS
        return self

    @property
    def names(self) -> Names | None:
        """The arms' names, if they came from labelled data."""
        return self._labels.names

    @property
    def row_names(self) -> Names | None:
        """The experiments' names, if they came from the index of a frame."""
        return self._labels.rows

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

    def _checked_in_model(self, columns: Sequence[Any]) -> tuple[Any, ...]:
        """Check the parameters that are fixed. Those that depend on a model's latents are kept as they are."""
        checked = []
        for allowed, name, column in zip(self._ranges, self.parameter_names, columns, strict=True):
            values = as_parameter(column, name)
            if not isinstance(values, ByParticle):
                values = enforce(allowed, name, type(self).__name__, values)
            checked.append(values)
        return tuple(checked)

    def _checked(self, columns: Sequence[ArrayLike]) -> Floats | tuple[Floats, ...]:
        """Check and broadcast parameters of any type and shape, with an error that names the arm."""
        given = list(map(real_array, columns, self.parameter_names))
        shape = common_shape(self.parameter_names, given)
        owned = [
            enforce(allowed, name, type(self).__name__, _with_all_axes(column, shape))
            for allowed, name, column in zip(self._ranges, self.parameter_names, given, strict=True)
        ]
        views = tuple(np.broadcast_to(column, shape) for column in owned)
        if math.prod(shape) > _SMALL_BATCH and any(column.shape != shape for column in owned):
            return views
        return read_only_copy(views)

    def _like(self, columns: Sequence[ArrayLike], prior: Prior | None) -> Self:
        """Another of this class, with these parameters."""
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
        names = self.names
        if type(key) is not int:
            key = key_by_position(key, names)
        picked = self._picked(key)
        if names is None or not picked.batch_shape or 0 in picked.batch_shape:
            return picked
        arms = np.broadcast_to(np.arange(len(names)), self.batch_shape)[key]
        keeps_every_row = isinstance(key, tuple) and len(key) == 2 and key[0] is ...
        rows = self._labels.rows if keeps_every_row else None
        return picked._named(Labels(names_after_indexing(names, arms), rows=rows))

    def _picked(self, key: Any) -> Self:
        """The distributions at a NumPy key. A subclass that keeps more than its parameters overrides this."""
        columns = [values[key] for values in self._parameters]
        if type(self._parameters) is np.ndarray:  # Contiguous copies are much quicker to check than views.
            columns = [values.copy() for values in columns]
        prior = None if self._prior is None else self._prior.take(self.batch_shape, key)
        return self._like(columns, prior)

    def _is_in_model(self, x: object) -> bool:
        """Whether the point or a parameter depends on a model's latents."""
        return isinstance(x, ByParticle) or self.depends_on_latents

    def _model_formula(self, method: str, x: ArrayLike) -> Floats:
        """Evaluate a method with the formulas of `tossup.inference`, which a compiled model can trace."""
        return ByParticle.formula(self, method, x)  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and np.array_equal(self._parameters, other._parameters)

    def __hash__(self) -> int:
        # Adding 0 turns -0.0 into 0.0, which it equals.
        return hash((type(self), self.batch_shape, np.add(self._parameters, 0.0).tobytes()))

    def __getstate__(self) -> tuple[Any, ...]:
        return tuple(self._parameters), self._prior, self._labels

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        parameters, prior, labels = state
        self._hold(parameters, prior)._named(labels)

    def __repr__(self) -> str:
        shown = [
            f"{name}={show_array(values)}" for name, values in zip(self.parameter_names, self._parameters, strict=False)
        ]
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
        posterior = object.__new__(cls)
        parameters = prior.update(data)
        if arrays.seal(parameters, cls._ranges):
            posterior._parameters = parameters
            posterior._prior = prior
            posterior._labels = NO_LABELS
            return posterior
        events, trials, _, _ = broadcast(data._fields, *data)
        cls._check_data(events, trials)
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
        # An update adds the counts to the prior's first two parameters, so subtracting those gives the counts back.
        events = self._parameters[0] - self._prior.parameters[0]
        second_count = self._parameters[1] - self._prior.parameters[1]
        if self.family == Family.GAMMA:  # The second count is the exposure.
            data = Statistics.of_counts(events, second_count)
            prior = auto_prior(Family.GAMMA, data)
        else:  # It is the failures of a Beta, or of a Hurdle's chance to buy.
            data = Statistics.of_counts(events, events + second_count)
            prior = auto_prior(Family.BETA, data)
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


def by_label(*, arms_first: bool = False) -> Callable[[_Function], _Function]:
    """Make a class method that builds a distribution, or an `update`, align its arguments and name its result.

    `arms_first` is as for `align`.
    """

    def decorate(method: _Function) -> _Function:
        @wraps(method)
        def aligned_method(owner: Any, *args: Any, **options: Any) -> Any:
            is_constructor = isinstance(owner, type)
            values = (*args, *options.values())
            if UNLABELLED_TYPES.issuperset(map(type, values)) and (is_constructor or owner._labels is NO_LABELS):
                return method(owner, *args, **options)

            # The posterior that is updated goes first, so that its order of arms is the one that is kept.
            (_, *aligned), labels = align([None if is_constructor else owner, *values], arms_first=arms_first)
            old_arms = () if is_constructor else owner._labels.arms or ()
            if labels.arms and old_arms != labels.arms and set(old_arms) == set(labels.arms):
                raise ValueError(
                    f"the index {listing(labels.arms)} is the posterior's in another order. If it labels the arms, "
                    "give both indexes a name, as rename_axis does; if it does not, pass arrays"
                )
            aligned_options = dict(zip(options, aligned[len(args) :], strict=True))
            try:
                result = method(owner, *aligned[: len(args)], **aligned_options)
            except ArmError as error:
                raise ArmError(error.index, error.problem, labels.names) from None
            return result._named(labels if labels.arms else result._labels)

        return aligned_method  # type: ignore[return-value]

    return decorate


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
    """A parameter as a repr shows it."""
    style: Any = {"float_kind": "{:.12g}".format}
    return np.array2string(np.asarray(values), separator=", ", formatter=style)
