"""`Model`: what a user's function is given. Its methods check each statement, and record it in a `Run`.

One run serves many particles. Its `Backend` says whether they are NumPy arrays or traced ones, and where each latent's
value comes from. The `Factor` of each distribution supplies the formulas.
"""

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
from tossup.inference.backends import SHAPE_ADVICE, TracingBackend
from tossup.inference.catalogue import lined_up, recipe_for
from tossup.inference.factors import Factor, Point, Shape, Terms, common_shape, impossible
from tossup.inference.labels import check_order, labels_of_data
from tossup.inference.runs import CoordinateBlock, Observation, Run, Site
from tossup.inference.tracing import Traced
from tossup.inference.tracing.symbolic import refuse_masked
from tossup.particles.values import DEFAULT_NAME

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from numpy.typing import ArrayLike, NDArray

    from tossup._checks import Floats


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
        self._run = run
        self._backend = run.backend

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
        names = read_labels(name, labels)
        where = f"simulate({name!r})"
        backend = self._backend
        if name in self._run.sites:
            raise ValueError(f"{name!r} is simulated twice; give each latent its own name, or use size=")
        if isinstance(distribution, Categorical) and distribution.categories is not None:
            raise ValueError(f"in {where}, a Categorical latent is a code from 0, so leave categories out")
        recipe = recipe_for(distribution)
        wanted_shape = read_size(size, names)
        rank = recipe.rank(max(len(wanted_shape), 1))
        factor = recipe.factor(rank)
        shape = self._entry_shape(where, rank, factor.shape, wanted_shape, "size")
        if ordered and (factor.is_discrete or factor.event_shape):
            raise ValueError(f"in {where}, only single continuous values can be ordered")
        if ordered and shape[-1] > 1:
            factor = vectors.Ordered(factor, shape[-1])

        site = Site(
            factor=factor,
            shape=shape,
            labels=(names or getattr(distribution, "names", None),),
            observations_before=len(self._run.observations),
        )
        # A single vector is (particles, k), and not (particles, 1, k).
        is_single_event = bool(factor.event_shape) and shape == (1,) and not wanted_shape
        visible_shape = factor.event_shape if is_single_event else shape + factor.event_shape
        if name in backend.given:
            value = self._given(name, visible_shape)
        else:
            earlier_sources = len(backend.sources)
            make_point = self._make_point if backend.has_coordinates(name) else self._draw_point
            value = factor.build(partial(make_point, site), shape)
            site.sources = backend.sources[earlier_sources:]

        site.cut_off = backend.total(impossible(*factor.out_of_range()), shape)
        if isinstance(factor, vectors.Ordered) and not factor.is_exchangeable:
            site.must_be_sampled = True
            site.cut_off_of_draw = backend.total(impossible(*factor.out_of_order), shape)
            if not backend.has_coordinates(name):
                site.cut_off = site.cut_off + site.cut_off_of_draw
        site.value = backend.as_latent(value if value.shape[1:] == visible_shape else value[:, 0], factor.dtype)
        self._run.sites[name] = site
        return site.value  # type: ignore[no-any-return]

    def _given(self, name: str, shape: Shape) -> NDArray[Any]:
        values = self._backend.given[name]
        if (values.shape[1:] or (1,)) != shape:
            raise ValueError(
                f"{name!r} had shape {values.shape[1:]} in the fit, and now has {shape}. To predict for new groups, "
                "simulate theirs under another name"
            )
        return values.reshape(len(values), *shape)

    def _draw_point(self, site: Site, factor: Factor, shape: Shape) -> Point:
        """Draw some of a latent's entries from their prior."""
        moving_prior = _moving_prior(factor, shape)
        walk_range = _walk_range(factor, shape)
        point = factor.draw(partial(self._backend.random, shape))
        block = CoordinateBlock(
            entries=math.prod(shape),
            walk_range=walk_range,
            is_rescaled=moving_prior is not None,
            drawn_coordinates=partial(_non_centred, point, moving_prior),
        )
        site.blocks.append(block)
        return point

    def _make_point(self, site: Site, factor: Factor, shape: Shape) -> Point:
        """Compute some of a latent's entries from the next coordinates, and add their density to its log prior."""
        backend = self._backend
        moving_prior = _moving_prior(factor, shape)
        walk_range = _walk_range(factor, shape)
        # Tracing also records a draw from the prior, which a tape can put in place of the coordinates. Its nodes must
        # therefore be made before any that use the coordinates.
        drawn = factor.draw(partial(backend.random, shape)) if isinstance(backend, TracingBackend) else None
        coordinates = backend.coordinates(shape)

        log_scaling: Terms = []
        centring_terms = pseudo_data = None
        if moving_prior is None:
            prior_draw = None if drawn is None else drawn.z
            point = factor.constrain(coordinates)
        else:
            # This inverts the formula in `centring`.
            centre, precision = moving_prior
            pseudo_data = backend.pseudo_data(shape)
            data_precision, data_shift = pseudo_data
            total_precision = precision + data_precision
            scale = 1 / np.sqrt(total_precision)
            offset = scale * (data_shift - data_precision * centre)
            prior_draw = None if drawn is None else (drawn.z - centre) / scale - offset
            deviation = scale * (offset + coordinates)
            point = factor.constrain(centre + deviation)
            point.deviation = deviation
            centring_terms = deviation, centre, precision
            log_scaling = [(-0.5, np.log(total_precision))]

        terms = [*log_scaling, *factor.terms(point), *factor.jacobian(point)]
        site.log_prior = site.log_prior + backend.total(terms, shape)
        block = CoordinateBlock(
            entries=math.prod(shape),
            walk_range=walk_range,
            is_rescaled=moving_prior is not None,
            coordinates=coordinates,
            prior_draw=prior_draw,
            centring_terms=centring_terms,
            pseudo_data=pseudo_data,
        )
        site.blocks.append(block)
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
        where = self._describe_statement("observe", name)
        recipe = recipe_for(distribution)
        labels = labels_of_data(data)
        values = read_data(data, distribution, where, may_be_missing=not self._backend.with_likelihood)
        is_by_particle = isinstance(values, ByParticle)  # The data may themselves depend on latents.
        rank = recipe.rank(max(values.ndim - recipe.value_axes - is_by_particle, 1))
        factor = recipe.factor(rank)
        values = lined_up(values, rank + recipe.value_axes)
        axes = values.ndim - recipe.value_axes
        if values.shape[max(axes, 0) :] != factor.event_shape:
            raise ShapeError(f"in {where}, the data have shape {values.shape}, but each must be {factor.event_shape}")
        shape = self._entry_shape(where, rank, factor.shape, values.shape[:axes], "data")
        if rank > 1 and not is_by_particle and 1 in values.shape[:axes] and values.shape[:axes] != shape:
            raise ShapeError(
                f"in {where}, data of shape {values.shape} would each be counted several times; flatten them"
            )
        labels = check_order(where, labels, getattr(distribution, "names", None))

        log_likelihood = cut_off = 0.0
        if math.prod(shape):
            cut_off = self._backend.total(impossible(*factor.out_of_range()), shape)
            if self._backend.with_likelihood:
                log_likelihood = self._backend.total(factor.observed(values), shape)
        self._run.observations.append(
            Observation(name, where, shape, log_likelihood, cut_off=cut_off, factor=factor, data=values, labels=labels)
        )

    def factor(self, log_density: ArrayLike, name: str | None = None) -> None:
        """Add a term to the log likelihood, for a density that no distribution gives.

        Parameters
        ----------
        log_density : array_like
            With a row for each particle, which is summed. A particle whose sum is not finite has no weight.
        name : str, optional
            If it has one, `loo` takes each entry of a row to be the log likelihood of one observation.
        """
        where = self._describe_statement("factor", name)
        check_log_density(log_density, where)
        term = self._by_particle(where, log_density)
        shape = term.shape[1:] or (1,)
        total = self._backend.total([(1, term)], shape) if term.size else 0.0
        self._run.observations.append(Observation(name, where, shape, log_likelihood=total, data=term))

    def condition(self, holds: ArrayLike) -> None:
        """Keep only the particles for which something is true, as if it had been observed.

        Parameters
        ----------
        holds : array_like of bool
            With a row for each particle, all of which must be true.
        """
        where = self._describe_statement("condition", None)
        check_truths(holds, where)
        fails = 1 - self._by_particle(where, holds)
        shape = fails.shape[1:] or (1,)
        total = self._backend.total(impossible(fails), shape) if fails.size else 0.0
        self._run.observations.append(Observation(name=None, where=where, shape=shape, log_likelihood=total))

    def _by_particle(self, where: str, values: Any) -> Any:
        """A copy as floats, with at least one axis after that of the particles, unless it is a single number."""
        refuse_masked(values)
        values = as_parameter(values, f"the term in {where}")
        if values.ndim and (len(values) != self._backend.size or getattr(values, "axis", 0)):
            raise ShapeError(f"the term in {where} has shape {values.shape}, but needs a row for each particle")
        values = values.like(values.node) if isinstance(values, Traced) else np.array(values)
        return values[:, np.newaxis] if values.ndim == 1 else values

    def _describe_statement(self, method: str, name: str | None) -> str:
        """Check a statement's name, and return how messages refer to it. The user's frame must be two calls up."""
        check_data_name(name, [each.name for each in self._run.observations] if name else ())
        caller = sys._getframe(2)
        return f"{method} number {len(self._run.observations) + 1} (line {caller.f_lineno} of {caller.f_code.co_name})"

    def _entry_shape(self, where: str, rank: int, shape: Shape, other: Shape, label: str) -> Shape:
        """The shape of one particle's entries, when a distribution's `shape` meets the `other` of the size or data."""
        try:
            both = common_shape([(self._backend.size, *[1] * rank), shape, other])
        except ValueError:
            both = ()
        if len(both) != rank + 1:
            raise ShapeError(
                f"in {where}, with {self._backend.size:,} particles, the distribution has shape {shape} and "
                f"the {label} {other}, which do not fit. {SHAPE_ADVICE}"
            )
        return both[1:]


def _moving_prior(factor: Factor, shape: Shape) -> tuple[Any, Any] | None:
    """The centre and precision of a prior that depends on other latents, and so is rescaled; or None."""
    has_particle_axis = len(factor.shape) > len(shape) and factor.shape[0] > 1
    return factor.centre_and_precision() if has_particle_axis else None


def _walk_range(factor: Factor, shape: Shape) -> Floats | None:
    return counts.walk_range(factor, shape) if isinstance(factor, counts.Count) else None


def _non_centred(point: Point, moving_prior: tuple[Any, Any] | None) -> Any:
    """A point's coordinates, where there are no pseudo-data."""
    if moving_prior is None:
        return point.z
    centre, precision = moving_prior
    return (point.z - centre) * np.sqrt(precision)


def read_labels(name: object, labels: Iterable[object] | None) -> tuple[str, ...] | None:
    if not isinstance(name, str):
        raise TypeError(f"simulate takes a name and then a distribution, but the name is {name!r}")
    if labels is None:
        return None
    names = tuple(map(str, labels))
    if isinstance(labels, str | set) or not names or len(set(names)) < len(names):
        raise ValueError(f"the labels of {name!r} must be a list of distinct names, not {listing(names, 10)}")
    return names


def read_size(size: int | Sequence[int] | None, labels: tuple[str, ...] | None) -> Shape:
    """The shape that `simulate` was asked for, by a size or by labels. It is () if neither was given."""
    lengths = []
    if size is not None:
        lengths = list(size) if isinstance(size, tuple | list) else [size]
    shape = tuple(whole_number(length, "size", 1) for length in lengths)
    if not labels:
        return shape
    if shape and shape[0] != len(labels):
        raise ValueError(f"there are {len(labels)} labels, but the size is {size}")
    return shape or (len(labels),)


def read_data(data: Any, distribution: Any, where: str, *, may_be_missing: bool = False) -> Any:
    if isinstance(data, ByParticle):
        return as_parameter(data, "data")
    if isinstance(distribution, Categorical):
        data = distribution.codes(data)
    if isinstance(data, Mapping):
        (data,), _ = align([data])
    values = as_parameter(data, f"the data in {where}")
    if not may_be_missing and np.isnan(values).any():
        position = np.argwhere(np.isnan(np.atleast_1d(values)))[0, 0]
        raise ValueError(f"the data in {where} have NaN at position {position}; leave missing values out")
    return values


def check_data_name(name: object, taken: Iterable[str | None]) -> None:
    if not isinstance(name, str | None):
        raise TypeError(f"the name of some data must be text, not {name!r}")
    if name is not None and name in taken:
        raise ValueError(f"{name!r} names two sets of data; give each its own name, or observe them in one array")


def _dtype_kind(values: Any) -> str:
    return str((values if isinstance(values, Traced) else np.asarray(values)).dtype.kind)


def check_log_density(term: Any, where: str) -> None:
    if _dtype_kind(term) == "b":
        raise TypeError(f"{where} is given true or false, not a log density. To require something, use m.condition")


def check_truths(holds: Any, where: str) -> None:
    if _dtype_kind(holds) != "b":
        raise TypeError(f"{where} takes true or false, such as a > b. For a log density, use m.factor")


def as_returned(returned: object, *, is_single_value: bool) -> Mapping[str, Any]:
    """What a model returned, by name."""
    if is_single_value:
        return {DEFAULT_NAME: returned}
    if not isinstance(returned, Mapping | None):
        raise TypeError(f"a model returns an array, a dict of them, or None, not {type(returned).__name__}")
    return returned or {}


def run_model(function: Function, run: Run) -> Run:
    """Call the function, which records itself in the run."""
    try:
        with np.errstate(all="ignore"):
            returned = function(Model(run))
    except ArmError as error:
        if len(error.index) > 1:  # That may be one particle's fault, which the interpreter deals with.
            raise
        after = f" after simulate({next(reversed(run.sites))!r})" if run.sites else ""
        raise ValueError(f"a distribution in the model{after} {error.problem}") from error
    if not run.sites:
        raise ValueError("the model never calls simulate, so there is nothing to infer")
    size = run.backend.size
    for name, value in as_returned(returned, is_single_value=isinstance(returned, np.ndarray | Traced)).items():
        if name in run.sites and value is not run.sites[name].value:
            raise ValueError(f"the model returns {name!r}, which is already the name of a latent")
        if np.shape(value)[:1] != (size,) or getattr(value, "axis", 0):
            raise ShapeError(f"{name!r} has shape {np.shape(value)}, but needs a row for each of {size:,} particles")
        if name not in run.sites:
            run.derived[name] = value
    return run
