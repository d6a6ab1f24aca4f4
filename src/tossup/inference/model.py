"""Run a user's model once for all particles."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tossup._checks import ArmError, Floats, real_array, whole_number
from tossup.distributions.ranges import saturating
from tossup.inference.factors import Factor, as_factor
from tossup.inference.support import Support

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tossup.random import Generator

Program: TypeAlias = Callable[["Model"], Mapping[str, Any] | None]

_SHAPES = (
    "Each particle is a row, so keep anything that depends on a latent two-dimensional: "
    "write x[:, [0]] for an entry, and x.sum(axis=1, keepdims=True) for a total"
)


class Site(NamedTuple):
    """One call to `simulate`, and its columns in the matrix of positions."""

    name: str
    columns: slice
    discrete: bool


class Model:
    """What a model function is given. Every array that it hands out has a row for each particle.

    A scalar latent is a column, of shape ``(particles, 1)``, and a vector of k is ``(particles, k)``. So
    both broadcast against a flat array of data, as they would for a single particle.
    """

    def __init__(
        self,
        size: int,
        rng: Generator,
        position: Floats | None = None,
        *,
        movable: bool = True,
        redraw: tuple[str, NDArray[np.bool_]] | None = None,
    ) -> None:
        """Prepare a run that draws from the prior, or that replays the rows of `position`.

        A position holds continuous latents on the real line, and discrete ones as they are. It and the log
        prior are kept only if `movable`. `redraw` names entries of a discrete latent to draw afresh.
        """
        self._size, self._rng, self._given, self._movable, self._redraw = size, rng, position, movable, redraw
        self._sites: list[Site] = []
        self._columns: list[Floats] = []
        self._latents: dict[str, NDArray[Any]] = {}
        self._derived: dict[str, NDArray[Any]] = {}
        self._observed: list[int] = []  # the number of data in each observe
        self._impossible: str | None = None  # the observe that left no particle with any weight
        self._pinned: Any = 0  # each particle's latents that are nearer a bound than a float can show
        self._log_prior, self._log_likelihood, self._log_redraw = np.zeros((3, size))

    def simulate(self, name: str, distribution: Any, size: int | None = None) -> NDArray[Any]:
        """Declare a latent variable with this prior, and return its values.

        It is a vector if the distribution's parameters are, or if `size` gives its length. Counts are integers.
        """
        if not isinstance(name, str):
            raise TypeError(f"simulate takes a name and then a distribution, but the name is {name!r}")
        if name in self._latents:
            raise ValueError(f"{name!r} is simulated twice; give each latent its own name, or use size=")
        factor = as_factor(distribution)
        length = () if size is None else (whole_number(size, "size", 1),)
        shape = self._shape(f"simulate({name!r})", factor, length, "size")
        start = self._sites[-1].columns.stop if self._sites else 0
        site = Site(name, slice(start, start + shape[1]), factor.discrete)
        stored = None if self._given is None else self._given[:, site.columns]
        if stored is not None and stored.shape != shape:
            raise ValueError(f"{name!r} changes its length between runs of the model. {_SHAPES}")

        values: NDArray[Any]
        if factor.discrete:
            stored = self._discrete(name, factor, stored, shape)
            values = stored.astype(np.int64) if factor.whole else stored
        else:
            values, stored = self._continuous(factor, stored, shape)
        values.flags.writeable = False
        self._sites.append(site)
        self._columns.append(stored)
        self._latents[name] = values
        return values

    def observe(self, data: ArrayLike, distribution: Any) -> None:
        """Condition on `data`: one number, or a flat array of independent observations."""
        caller = sys._getframe(1)
        where = f"observe number {len(self._observed) + 1} (line {caller.f_lineno} of {caller.f_code.co_name})"
        factor, values = as_factor(distribution), real_array(data, f"the data in {where}")
        if np.isnan(values).any():
            position = np.argwhere(np.isnan(np.atleast_1d(values)))[0, -1]
            raise ValueError(f"the data in {where} have NaN at position {position}; leave missing values out")
        shape = self._shape(where, factor, values.shape, "data")
        log_likelihood = factor.row_log_density(values, shape)
        if not log_likelihood.max() < np.inf:
            raise ValueError(f"the density in {where} is infinite or undefined; is a datum on its very bound?")
        self._log_likelihood += log_likelihood
        self._observed.append(shape[1])
        if self._impossible is None and self._log_likelihood.max() == -np.inf:
            self._impossible = where

    def _shape(self, where: str, factor: Factor, other: tuple[int, ...], label: str) -> tuple[int, int]:
        try:
            shape = np.broadcast_shapes((self._size, 1), factor.shape, other)
        except ValueError:
            shape = ()
        if len(shape) != 2:
            raise ValueError(
                f"in {where}, with {self._size:,} particles, the distribution has shape {factor.shape} and "
                f"the {label} {other}, which do not fit. Data must be a flat array. {_SHAPES}"
            )
        return shape

    def _continuous(self, factor: Factor, stored: Floats | None, shape: tuple[int, int]) -> tuple[Floats, Floats]:
        """The values, and their coordinates."""
        support = Support(factor)
        if self._movable:
            stored = support.coordinate(factor.draw(self._rng, shape), self._rng) if stored is None else stored
            values, log_prior = support.evaluate(stored)
            self._log_prior += log_prior
        else:
            values = stored = support.inside(factor.draw(self._rng, shape))
        self._pinned += support.pinned
        return values, stored

    def _discrete(self, name: str, factor: Factor, stored: Floats | None, shape: tuple[int, int]) -> Floats:
        values = factor.draw(self._rng, shape) if stored is None else stored.copy()
        if not self._movable:
            return values
        log_prior = factor.row_log_density(values, shape)
        if self._redraw is not None and self._redraw[0] == name:
            values = np.where(self._redraw[1], factor.draw(self._rng, shape), values)
            before, log_prior = log_prior, factor.row_log_density(values, shape)
            self._log_redraw = before - log_prior
        self._log_prior += log_prior
        if log_prior.min() == -np.inf:  # such rows will be rejected, but the model must still run on them
            values = np.where(log_prior[:, np.newaxis] == -np.inf, factor.draw(self._rng, shape), values)
        return values

    def _run(self, program: Program) -> Model:
        token = saturating.set(True)
        try:
            with np.errstate(all="ignore"):
                returned = program(self)
        except ArmError as error:
            after = f" after simulate({self._sites[-1].name!r})" if self._sites else ""
            raise ValueError(f"a distribution in the model{after} {error.problem}") from error
        finally:
            saturating.reset(token)
        if not self._sites:
            raise ValueError("the model never calls simulate, so there is nothing to infer")
        if not isinstance(returned, Mapping | None):
            raise TypeError(f"a model returns a dict of derived quantities, or None, not {type(returned).__name__}")
        for name, value in (returned or {}).items():
            if value is not self._latents.get(name, self):
                self._derive(name, value)
        return self

    def _derive(self, name: str, value: ArrayLike) -> None:
        if name in self._latents:
            raise ValueError(f"the model returns {name!r}, which is already the name of a latent")
        if np.shape(value)[:1] != (self._size,):
            shape = np.shape(value)
            raise ValueError(f"{name!r} has shape {shape}, but needs a row for each of {self._size:,} particles")
        self._derived[name] = np.asarray(value)

    def _position(self) -> Floats:
        return np.concatenate(self._columns, axis=1)

    def _values(self) -> dict[str, NDArray[Any]]:
        """Every latent and derived quantity, with scalars as flat arrays."""
        values = self._latents | self._derived
        return {name: v[:, 0] if v.shape[1:] == (1,) else v for name, v in values.items()}

    def _results(self) -> dict[str, Floats]:
        derived = {repr(name): real_array(values, repr(name)) for name, values in self._derived.items()}
        return {"prior": self._log_prior, "likelihood": self._log_likelihood, **derived}

    def _require_possible(self) -> Model:
        if self._impossible is not None:
            raise ValueError(
                f"none of {self._size:,} particles from the prior can explain the data in {self._impossible}. "
                "Check that those data are possible under their distribution, or widen the prior"
            )
        return self


def check_program(program: Program) -> None:
    """Run the model on a few particles, then again on some of them, and demand the same answers.

    That catches what broadcasting would let through: an axis of particles taken for one of data, or an
    operation that mixes the particles. It does so before either can allocate a huge array.
    """
    from tossup.random import default_rng

    if not callable(program):
        raise TypeError(f"the model must be a function that takes one argument, not {program!r}")
    rng = default_rng(0)
    whole = Model(11, rng)._run(program)
    for rows in ([9, 5, 8, 2, 6, 1, 3], [10, 7, 4, 0]):
        part = Model(len(rows), rng, whole._position()[rows])._run(program)
        wanted, found = whole._results(), part._results()
        shapes = [{name: v.shape[1:] for name, v in results.items()} for results in (wanted, found)]
        if (whole._sites, whole._observed, shapes[0]) != (part._sites, part._observed, shapes[1]):
            raise ValueError(f"the model's shapes change with the number of particles. {_SHAPES}")
        for name, values in wanted.items():
            if not np.allclose(values[rows], found[name], rtol=1e-6, equal_nan=True):
                raise ValueError(
                    f"a particle's {name} depends on the other particles, or on randomness that does not come "
                    f"from simulate. {_SHAPES}"
                )
