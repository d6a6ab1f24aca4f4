"""`Model`: what a user's function is given. One run of it serves many particles, as arrays or as a trace."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tossup._checks import ArmError, listing, whole_number
from tossup.distributions import Categorical
from tossup.distributions.labels import align
from tossup.distributions.ranges import ByParticle, as_parameter
from tossup.inference import counts, vectors
from tossup.inference.backends import SHAPES, Trace
from tossup.inference.catalogue import lined_up, recipe_for
from tossup.inference.factors import Factor, Point, Shape, common_shape, impossible
from tossup.inference.labels import check_order, labels_of_data
from tossup.inference.runs import Block, Observation, Run, Site
from tossup.inference.tracing import Traced
from tossup.inference.tracing.symbolic import refuse_masked
from tossup.particles.values import UNNAMED

if TYPE_CHECKING:
    from collections.abc import Iterable

    from numpy.typing import ArrayLike, NDArray


Function: TypeAlias = Callable[..., Any]


class ShapeError(ValueError):
    """The arrays in one of a model's statements do not fit each other."""


class Model:
    """What a model function is given. Every array that it hands out has a row for each particle.

    A scalar latent is a column, of shape ``(particles, 1)``, and a vector of k is ``(particles, k)``. So
    both broadcast against a flat array of data, as they would for a single particle.

    Parameters
    ----------
    run : Run
        Where the latents come from, and where its statements are recorded. `infer` makes models; you do not.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._backend = run, run.backend

    def simulate(
        self,
        name: str,
        distribution: Any,
        size: int | tuple[int, ...] | None = None,
        *,
        ordered: bool = False,
        labels: Iterable[object] | None = None,
    ) -> NDArray[Any]:
        """Declare a latent variable.

        Parameters
        ----------
        name : str
            Its name in the result.
        distribution : distribution
            Its prior: one of tossup's, or a frozen one from `scipy.stats`. Its parameters may depend on other latents.
        size : int or tuple of int, optional
            How many independent values, along one axis or several. By default, as many as the parameters have. Each
            value of a `Dirichlet` or a `MultivariateNormal` is a whole vector.
        ordered : bool
            Whether the values rise along their last axis, as the cut points of ratings do.
        labels : list, optional
            A name for each value along the first axis, whose length they also give.

        Returns
        -------
        ndarray
            With shape ``(particles, *size)``, and then the axes of one value if it has any. Counts are integers.
        """
        where, names = f"simulate({name!r})", read_labels(name, labels)
        if name in self._run.sites:
            raise ValueError(f"{name!r} is simulated twice; give each latent its own name, or use size=")
        if isinstance(distribution, Categorical) and distribution.categories is not None:
            raise ValueError(f"in {where}, a Categorical latent is a code from 0, so leave categories out")
        recipe, wanted = recipe_for(distribution), read_size(size, names)
        rank = recipe.rank(max(len(wanted), 1))
        factor = recipe.factor(rank)
        shape = self._shape(where, rank, factor.shape, wanted, "size")
        if ordered and (factor.is_discrete or factor.event_shape):
            raise ValueError(f"in {where}, only single continuous values can be ordered")
        if ordered and shape[-1] > 1:
            factor = vectors.Ordered(factor, shape[-1])

        site = Site(factor, shape, (names or getattr(distribution, "names", None),), len(self._run.observations))
        seen = factor.event_shape if factor.event_shape and shape == (1,) and not wanted else shape + factor.event_shape
        if name in self._backend.given:
            value = self._given(name, seen)
        else:
            earlier = len(self._backend.sources)
            value = factor.build(partial(self._place, site, self._backend.is_placed(name)), shape)
            site.sources = self._backend.sources[earlier:]
        site.cut_off = self._backend.total(impossible(*factor.faults()), shape)
        if isinstance(factor, vectors.Ordered) and not factor.are_alike:
            site.must_be_sampled, site.cut_off_of_draw = True, self._backend.total(impossible(*factor.disorder), shape)
            if not self._backend.is_placed(name):
                site.cut_off = site.cut_off + site.cut_off_of_draw
        site.value = self._backend.hand_out(value if value.shape[1:] == seen else value[:, 0], factor.dtype)
        self._run.sites[name] = site
        return site.value  # type: ignore[no-any-return]

    def _given(self, name: str, shape: Shape) -> Any:
        values = self._backend.given[name]
        if (values.shape[1:] or (1,)) != shape:
            raise ValueError(
                f"{name!r} had shape {values.shape[1:]} in the fit, and now has {shape}. To predict for new groups, "
                "simulate theirs under another name"
            )
        return values.reshape(len(values), *shape)

    def _place(self, site: Site, is_placed: bool, factor: Factor, shape: Shape) -> Point:
        """Give a factor its coordinates, or draw it.

        A latent whose prior moves with others makes a funnel with them. So its coordinate measures it from its mean
        given them, in its deviations given them, where the data count as one normal observation (Kleppe, 2019).
        """
        backend, entries = self._backend, math.prod(shape)
        centre = factor.centre() if len(factor.shape) > len(shape) and factor.shape[0] > 1 else None
        walk_range = counts.walk_range(factor, shape) if isinstance(factor, counts.Count) else None
        drawn = factor.draw(partial(backend.random, shape)) if not is_placed or isinstance(backend, Trace) else None
        if drawn is not None and not is_placed:
            site.blocks.append(Block(partial(_standardised, drawn, centre), entries, walk_range, centre is not None))
            return drawn

        coordinates, frame, pseudo_data = backend.coordinates(shape), None, None
        if centre is not None:
            (loc, precision), pseudo_data = centre, backend.pseudo_data(shape)
            combined = precision + pseudo_data[0]
            width = 1 / np.sqrt(combined)
            shift = width * (pseudo_data[1] - pseudo_data[0] * loc)
            draw = drawn and (drawn.z - loc) / width - shift  # before any use of the coordinates, which it may replace
            deviation = width * (shift + coordinates)
            point, frame, terms = factor.at(loc + deviation), (deviation, loc, precision), [(-0.5, np.log(combined))]
            point.deviation = deviation
        else:
            draw = drawn and drawn.z
            point, terms = factor.at(coordinates), []
        site.log_prior = site.log_prior + backend.total([*terms, *factor.terms(point), *factor.jacobian(point)], shape)
        site.blocks.append(Block(coordinates, entries, walk_range, centre is not None, draw, frame, pseudo_data))
        return point

    def observe(self, data: ArrayLike, distribution: Any, name: str | None = None) -> None:
        """Condition on data.

        Parameters
        ----------
        data : array_like
            One number, or an array or a column of independent observations. For a `Categorical`, they are its
            categories. For a distribution of vectors, the last axis is one observation.
        distribution : distribution
            As for `simulate`. Its parameters broadcast against the data.
        name : str, optional
            What the result's `predictive` and `loo` call these data.
        """
        where, recipe, labels = self._caller("observe", name), recipe_for(distribution), labels_of_data(data)
        values = read_data(data, distribution, where, may_be_missing=not self._backend.observes)
        is_by_particle = isinstance(values, ByParticle)
        rank = recipe.rank(max(values.ndim - recipe.value_axes - is_by_particle, 1))
        factor, values = recipe.factor(rank), lined_up(values, rank + recipe.value_axes)
        axes = values.ndim - recipe.value_axes
        if values.shape[max(axes, 0) :] != factor.event_shape:
            raise ShapeError(f"in {where}, the data have shape {values.shape}, but each must be {factor.event_shape}")
        shape = self._shape(where, rank, factor.shape, values.shape[:axes], "data")
        if rank > 1 and not is_by_particle and 1 in values.shape[:axes] and values.shape[:axes] != shape:
            raise ShapeError(
                f"in {where}, data of shape {values.shape} would each be counted several times; flatten them"
            )
        labels = check_order(where, labels, getattr(distribution, "names", None))

        log_likelihood = cut_off = 0.0
        if math.prod(shape):
            cut_off = self._backend.total(impossible(*factor.faults()), shape)
            if self._backend.observes:
                log_likelihood = self._backend.total(factor.observed(values), shape)
        self._run.observations.append(Observation(name, where, shape, log_likelihood, cut_off, factor, values, labels))

    def factor(self, log_density: ArrayLike, name: str | None = None) -> None:
        """Add a term to the log likelihood, for a density that no distribution gives.

        Parameters
        ----------
        log_density : array_like
            With a row for each particle, which is summed. A particle whose sum is not finite has no weight.
        name : str, optional
            If it has one, `loo` takes each entry of a row to be the log likelihood of one observation.
        """
        where = self._caller("factor", name)
        check_log_density(log_density, where)
        term = self._rows(where, log_density)
        total = self._backend.total([(1, term)], term.shape[1:] or (1,)) if term.size else 0.0
        self._run.observations.append(Observation(name, where, term.shape[1:] or (1,), total, data=term))

    def condition(self, holds: ArrayLike) -> None:
        """Keep only the particles for which something is true, as if it had been observed.

        Parameters
        ----------
        holds : array_like of bool
            With a row for each particle, all of which must be true.
        """
        where = self._caller("condition", None)
        check_truths(holds, where)
        fails = 1 - self._rows(where, holds)
        total = self._backend.total(impossible(fails), fails.shape[1:] or (1,)) if fails.size else 0.0
        self._run.observations.append(Observation(None, where, fails.shape[1:] or (1,), total))

    def _rows(self, where: str, values: Any) -> Any:
        """As floats, with an axis after that of the particles, unless they are one number."""
        refuse_masked(values)
        values = as_parameter(values, f"the term in {where}")
        if values.ndim and (len(values) != self._backend.size or getattr(values, "axis", 0)):
            raise ShapeError(f"the term in {where} has shape {values.shape}, but needs a row for each particle")
        values = values.like(values.node) if isinstance(values, Traced) else np.array(values)
        return values[:, np.newaxis] if values.ndim == 1 else values

    def _caller(self, method: str, name: str | None) -> str:
        check_data_name(name, [each.name for each in self._run.observations] if name else ())
        caller = sys._getframe(2)
        return f"{method} number {len(self._run.observations) + 1} (line {caller.f_lineno} of {caller.f_code.co_name})"

    def _shape(self, where: str, rank: int, shape: Shape, other: Shape, label: str) -> Shape:
        """Of one particle's entries."""
        try:
            both = common_shape([(self._backend.size, *[1] * rank), shape, other])
        except ValueError:
            both = ()
        if len(both) != rank + 1:
            raise ShapeError(
                f"in {where}, with {self._backend.size:,} particles, the distribution has shape {shape} and "
                f"the {label} {other}, which do not fit. {SHAPES}"
            )
        return both[1:]


def _standardised(drawn: Point, centre: tuple[Any, Any] | None) -> Any:
    """A draw's coordinates, where there are no pseudo-data."""
    return drawn.z if centre is None else (drawn.z - centre[0]) * np.sqrt(centre[1])


def read_labels(name: Any, labels: Iterable[object] | None) -> tuple[str, ...] | None:
    if not isinstance(name, str):
        raise TypeError(f"simulate takes a name and then a distribution, but the name is {name!r}")
    if labels is None:
        return None
    names = tuple(map(str, labels))
    if isinstance(labels, str | set) or not names or len(set(names)) < len(names):
        raise ValueError(f"the labels of {name!r} must be a list of distinct names, not {listing(names, 10)}")
    return names


def read_size(size: Any, labels: tuple[str, ...] | None) -> Shape:
    lengths = () if size is None else size if isinstance(size, tuple | list) else (size,)
    shape = tuple(whole_number(length, "size", 1) for length in lengths)
    if labels and shape[:1] not in ((), (len(labels),)):
        raise ValueError(f"there are {len(labels)} labels, but the size is {size}")
    return shape or ((len(labels),) if labels else ())


def read_data(data: Any, distribution: Any, where: str, *, may_be_missing: bool = False) -> Any:
    if isinstance(data, ByParticle):
        return as_parameter(data, "data")
    if isinstance(distribution, Categorical):
        data = distribution.codes(data)
    values = as_parameter(align([data])[0][0] if isinstance(data, Mapping) else data, f"the data in {where}")
    if not may_be_missing and np.isnan(values).any():
        position = np.argwhere(np.isnan(np.atleast_1d(values)))[0, 0]
        raise ValueError(f"the data in {where} have NaN at position {position}; leave missing values out")
    return values


def check_data_name(name: Any, taken: Iterable[str | None]) -> None:
    if not isinstance(name, str | None):
        raise TypeError(f"the name of some data must be text, not {name!r}")
    if name is not None and name in taken:
        raise ValueError(f"{name!r} names two sets of data; give each its own name, or observe them in one array")


def _kind(values: Any) -> str:
    return str((values if isinstance(values, Traced) else np.asarray(values)).dtype.kind)


def check_log_density(term: Any, where: str) -> None:
    if _kind(term) == "b":
        raise TypeError(f"{where} is given true or false, not a log density. To require something, use m.condition")


def check_truths(holds: Any, where: str) -> None:
    if _kind(holds) != "b":
        raise TypeError(f"{where} takes true or false, such as a > b. For a log density, use m.factor")


def as_returned(returned: Any, is_value: bool) -> Mapping[str, Any]:
    """What a model returned, by name."""
    if is_value:
        return {UNNAMED: returned}
    if not isinstance(returned, Mapping | None):
        raise TypeError(f"a model returns an array, a dict of them, or None, not {type(returned).__name__}")
    return returned or {}


def play(function: Function, run: Run) -> Run:
    """Call the function, which records itself in the run."""
    try:
        with np.errstate(all="ignore"):
            returned = function(Model(run))
    except ArmError as error:
        if len(error.index) > 1:  # that may be one particle's fault
            raise
        after = f" after simulate({next(reversed(run.sites))!r})" if run.sites else ""
        raise ValueError(f"a distribution in the model{after} {error.problem}") from error
    if not run.sites:
        raise ValueError("the model never calls simulate, so there is nothing to infer")
    is_array, size = isinstance(returned, np.ndarray | Traced), run.backend.size
    for name, value in as_returned(returned, is_array).items():
        if name in run.sites and value is not run.sites[name].value:
            raise ValueError(f"the model returns {name!r}, which is already the name of a latent")
        if np.shape(value)[:1] != (size,) or getattr(value, "axis", 0):
            raise ShapeError(f"{name!r} has shape {np.shape(value)}, but needs a row for each of {size:,} particles")
        if name not in run.sites:
            run.derived[name] = value
    return run
