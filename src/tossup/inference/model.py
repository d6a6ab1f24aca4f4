"""`Model`: what a user's function is given. One run of it serves many particles, as arrays or as a trace."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tossup._checks import ArmError, real_array, whole_number
from tossup._core.models.operations import Op
from tossup.distributions import Categorical
from tossup.distributions.ranges import model_density
from tossup.inference import counts, factors
from tossup.inference.arrays import Latent, plain
from tossup.inference.backends import SHAPES, Backend, Site
from tossup.inference.catalogue import as_factor
from tossup.inference.factors import Factor, Point, Terms, impossible
from tossup.inference.tracing import Traced
from tossup.inference.tracing.ufuncs import record
from tossup.particles.values import UNNAMED

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


Function: TypeAlias = Callable[["Model"], Any]


class Model:
    """What a model function is given. Every array that it hands out has a row for each particle.

    A scalar latent is a column, of shape ``(particles, 1)``, and a vector of k is ``(particles, k)``. So
    both broadcast against a flat array of data, as they would for a single particle.

    Parameters
    ----------
    backend : Backend
        Where the latents come from, and how sums are taken. `infer` makes models; you do not.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._sites: list[Site] = []
        self._coordinates: list[Any] = []
        self._frames: list[tuple[Any, Any, Any]] = []  # each rescaled site's deviation, centre and precision
        self._hop_ranges: list[Any] = []
        self._latents: dict[str, Any] = {}
        self._derived: dict[str, Any] = {}
        self._observed: list[int] = []  # the number of data in each observe
        self._impossible: str | None = None  # the call that left no particle with any weight
        self._undefined: str | None = None  # a parameter that is NaN for most particles
        self._log_prior = self._log_likelihood = backend.total([], 1)

    def simulate(self, name: str, distribution: Any, size: int | None = None) -> NDArray[Any]:
        """Declare a latent variable.

        Parameters
        ----------
        name : str
            Its name in the result.
        distribution : distribution
            Its prior: one of tossup's, or a frozen one from `scipy.stats`. Its parameters may depend on other latents.
        size : int, optional
            The length of a vector of independent entries. By default, that of the distribution's parameters.

        Returns
        -------
        ndarray
            With shape ``(particles, entries)``. Counts are integers, and a `Dirichlet` gives its shares.
        """
        if not isinstance(name, str):
            raise TypeError(f"simulate takes a name and then a distribution, but the name is {name!r}")
        if name in self._latents:
            raise ValueError(f"{name!r} is simulated twice; give each latent its own name, or use size=")
        factor, where = as_factor(distribution), f"simulate({name!r})"
        if isinstance(factor, factors.Dirichlet) and size not in (None, factor.shape[-1]):
            raise ValueError(f"in {where}, a Dirichlet is one row of shares and takes no size; simulate each in a loop")
        if isinstance(distribution, Categorical) and distribution.categories is not None:
            raise ValueError(f"in {where}, a Categorical latent is a code from 0, so leave categories out")
        entries = self._entries(where, factor.shape, () if size is None else (whole_number(size, "size", 1),), "size")
        centre = factor.centre() if len(factor.shape) == 2 and factor.shape[0] > 1 else None
        start = self._sites[-1].rows.stop if self._sites else 0
        site = Site(name, start, entries, factor.is_discrete, centre is not None)

        point, terms = self._place(site, factor, centre)
        self._add(where, impossible(*factor.faults()), entries, to_prior=not self._backend.draws)
        self._log_prior = self._log_prior + self._backend.total(
            [*terms, *factor.terms(point), *factor.jacobian(point)], entries
        )
        if isinstance(factor, counts.Count):
            self._hop_ranges.append(counts.hop_range(factor, entries))
        self._sites.append(site)
        values = self._latents[name] = _handed_out(factor.value(point), factor.dtype)
        return values  # type: ignore[no-any-return]

    def _place(self, site: Site, factor: Factor, centre: tuple[Any, Any] | None) -> tuple[Point, Terms]:
        """The latent's value, and the log Jacobian of rescaling it.

        A latent whose prior moves with others makes a funnel with them. So its coordinate measures it from its mean
        given them, in its deviations given them, where the data count as one normal observation (Kleppe, 2019).
        """
        backend = self._backend
        drawn = factor.draw(lambda op, *args: backend.random(op, site.entries, *args)) if backend.draws else None
        coordinate = backend.coordinates(site) if drawn is None else drawn.z
        if centre is None:
            self._coordinates.append(coordinate)
            return drawn or factor.at(coordinate), []

        (loc, precision), (data_precision, data_pull) = centre, backend.pseudo_data(site)
        combined = precision + data_precision
        width, pull = np.sqrt(1 / combined), data_pull - data_precision * loc
        if drawn is None:
            deviation = width * (width * pull + coordinate)
            point = factor.at(loc + deviation)
            vars(point)["deviation"] = deviation
        else:
            point, deviation = drawn, drawn.z - loc
            coordinate = deviation / width - width * pull
        self._coordinates.append(coordinate)
        self._frames.append((deviation, loc, precision))
        return point, [(-0.5, np.log(combined))]

    def observe(self, data: ArrayLike, distribution: Any) -> None:
        """Condition on data.

        Parameters
        ----------
        data : array_like
            One number, or a flat array or a column of independent observations. For a `Categorical`, they are its
            categories; for a `Dirichlet`, one set of shares or a row for each.
        distribution : distribution
            As for `simulate`. Its parameters broadcast against the data.
        """
        where, factor = self._caller("observe"), as_factor(distribution)
        values = _data(data, distribution, where)
        for row in values if isinstance(factor, factors.Dirichlet) and values.ndim == 2 else [values]:
            entries = self._entries(where, factor.shape, row.shape, "data")
            if self._backend.audits:
                self._audit(where, factor)
            if self._backend.observes and entries:
                self._add(where, [*impossible(*factor.faults()), *factor.observed(row)], entries)
        self._observed.append(entries)

    def _audit(self, where: str, factor: Factor) -> None:
        for parameter in getattr(factor, "parameters", ()):
            undefined = np.atleast_2d(np.isnan(parameter))
            if self._undefined is None and undefined.any(axis=1).mean() > 0.5:
                self._undefined = f"a parameter in {where} is NaN at position {undefined.sum(axis=0).argmax()}"

    def factor(self, log_density: ArrayLike) -> None:
        """Add a term to the log likelihood, for a density that no distribution gives.

        Parameters
        ----------
        log_density : array_like
            With a row for each particle, which is summed. A particle whose sum is not finite has no weight.
        """
        where = self._caller("factor")
        term = log_density if isinstance(log_density, Traced) else real_array(log_density, f"the term in {where}")
        if term.ndim and len(term) != self._backend.size:
            raise ValueError(f"the term in {where} has shape {term.shape}, but needs a row for each particle")
        term = term.reshape(len(term), -1) if term.ndim else term
        self._observed.append(term.shape[1] if term.ndim else 1)
        self._add(where, [(1, term)], self._observed[-1])

    def _caller(self, method: str) -> str:
        caller = sys._getframe(2)
        return f"{method} number {len(self._observed) + 1} (line {caller.f_lineno} of {caller.f_code.co_name})"

    def _add(self, where: str, terms: Terms, entries: int, *, to_prior: bool = False) -> None:
        total = self._backend.total(terms, entries)
        if to_prior:
            self._log_prior = self._log_prior + total
            return
        self._log_likelihood = self._log_likelihood + total
        if self._backend.draws and not isinstance(total, Traced):
            if (total == np.inf).any() and not where.startswith("factor"):
                raise ValueError(f"the density in {where} is infinite; is a datum on its very bound?")
            if self._impossible is None and not (self._log_likelihood > -np.inf).any():
                self._impossible = where

    def _entries(self, where: str, shape: tuple[int, ...], other: tuple[int, ...], label: str) -> int:
        try:
            both = np.broadcast_shapes((self._backend.size, 1), shape, other)
        except ValueError:
            both = ()
        if len(both) != 2:
            raise ValueError(
                f"in {where}, with {self._backend.size:,} particles, the distribution has shape {shape} and "
                f"the {label} {other}, which do not fit. Data must be a flat array. {SHAPES}"
            )
        return int(both[1])

    def _run(self, function: Function) -> Model:
        token = model_density.set(_log_density)
        try:
            with np.errstate(all="ignore"):
                returned = function(self)
        except ArmError as error:
            after = f" after simulate({self._sites[-1].name!r})" if self._sites else ""
            raise ValueError(f"a distribution in the model{after} {error.problem}") from error
        finally:
            model_density.reset(token)
        if not self._sites:
            raise ValueError("the model never calls simulate, so there is nothing to infer")
        if isinstance(returned, np.ndarray | Traced):
            returned = {UNNAMED: returned[...]}
        if not isinstance(returned, Mapping | None):
            raise TypeError(f"a model returns an array, a dict of them, or None, not {type(returned).__name__}")
        for name, value in (returned or {}).items():
            if value is not self._latents.get(name, self):
                self._derive(name, value)
        return self

    def _derive(self, name: str, value: Any) -> None:
        if name in self._latents:
            raise ValueError(f"the model returns {name!r}, which is already the name of a latent")
        if np.shape(value)[:1] != (self._backend.size,):
            shape, size = np.shape(value), self._backend.size
            raise ValueError(f"{name!r} has shape {shape}, but needs a row for each of {size:,} particles")
        self._derived[name] = value

    def _values(self) -> dict[str, Any]:
        """Every latent and derived quantity, with scalars as flat arrays."""
        values = {
            name: v if isinstance(v, Traced) else np.asarray(v) for name, v in (self._latents | self._derived).items()
        }
        return {name: v[:, 0] if v.shape[1:] == (1,) else v for name, v in values.items()}


def _handed_out(values: Any, dtype: type) -> Any:
    if isinstance(values, Traced):
        return values.like(values.node, dtype=dtype)
    array = np.asarray(np.nan_to_num(values) if dtype is int else values, dtype).view(Latent)
    array.setflags(write=False)
    return array


def _data(data: Any, distribution: Any, where: str) -> Any:
    if isinstance(data, Traced):
        return data * 1.0
    if isinstance(distribution, Categorical):
        data = distribution.codes(data)
    values = real_array(data, f"the data in {where}")
    if not isinstance(data, Latent) and np.isnan(values).any():
        position = np.argwhere(np.isnan(np.atleast_1d(values)))[0, -1]
        raise ValueError(f"the data in {where} have NaN at position {position}; leave missing values out")
    return values


def _log_density(distribution: Any, x: Any) -> Any:
    """A distribution's `logpdf`, when it is called inside a model."""
    factor, x = as_factor(distribution), x if isinstance(x, Traced) else real_array(plain(x), "x")
    total: Any = np.zeros(np.broadcast_shapes(factor.shape, x.shape))
    for weight, value in [*impossible(*factor.faults()), *factor.observed(x)]:
        total = total + record(Op.CHAIN, weight, value)
    return total if isinstance(total, Traced) else total.view(Latent)
