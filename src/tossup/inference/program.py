"""A model function, checked and made ready for the samplers. `compiled` has the faster kind.

Positions have a row for each coordinate and a column for each particle.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import Floats, real_array
from tossup._core.models import target as targets
from tossup._core.models.target import Row
from tossup.inference.backends import SHAPES, Arrays
from tossup.inference.model import Function, Model

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from numpy.typing import NDArray

    from tossup.random import Generator

POSITION = int(Row.POSITION)

_BATCH = 1 << 18  # numbers in the widest array of one run in NumPy
_DIFFERENCE = 1e-5  # the step of a finite difference, in the posterior's deviations


class Program:
    """Runs the function itself, on arrays, with gradients from finite differences.

    Attributes
    ----------
    stopped_by : str or None
        Why the function could not be compiled.
    pseudo_data : ndarray
        What rescales the latents whose priors depend on others. `centring` changes it in place.
    scales : ndarray
        Each coordinate's rough deviation, which the samplers keep up to date.
    """

    def __init__(self, function: Function, first: Model, stopped_by: str | None = None) -> None:
        self.stopped_by = stopped_by
        self.function, self.sites, self.derived = function, first._sites, frozenset(first._derived)
        self.dimensions, self.hop_ranges = self.sites[-1].rows.stop, first._hop_ranges
        lengths = [site.entries for site in self.sites]
        self.is_discrete = np.repeat([site.is_discrete for site in self.sites], lengths)
        self.is_rescaled = np.repeat([site.is_rescaled for site in self.sites], lengths)
        self.pseudo_data, self.scales = np.zeros((2, self.dimensions)), np.ones(self.dimensions)
        self._entries: int = self.dimensions + sum(first._observed)

    @cached_property
    def density_cost(self) -> int:
        """Roughly the arithmetic operations, or their worth in time, in one particle's log density."""
        return 3000 + 100 * self._entries

    @cached_property
    def cost(self) -> int:
        """The same for its gradient."""
        return self.density_cost * (1 + int(np.count_nonzero(~self.is_discrete)))

    @cached_property
    def target(self) -> targets.Target:
        return targets.Interpreted(self.dimensions, self._evaluate)

    def _batches(self, size: int) -> Iterator[slice]:
        """None has a single particle, whose row would broadcast."""
        edges = np.linspace(0, size, -(-size // max(_BATCH // self._entries, 4)) + 1).astype(int)
        return map(slice, edges, edges[1:])

    def _replay(self, position: Floats) -> Model:
        run = Model(Arrays(position.shape[1], position, self.pseudo_data))._run(self.function)
        if run._sites != self.sites:
            raise ValueError("the model must simulate the same latents, in the same order, on every run")
        return run

    def _draw(self, size: int, rng: Generator, *, observe: bool) -> Iterator[Model]:
        for batch in self._batches(size):
            backend = Arrays(batch.stop - batch.start, None, self.pseudo_data, rng)
            backend.observes = observe
            yield Model(backend)._run(self.function)

    def prior_draws(self, size: int, rng: Generator) -> Floats:
        return np.hstack([position_of(run) for run in self._draw(size, rng, observe=False)])

    def explain_impossible(self, size: int, rng: Generator) -> ValueError:
        if undefined := self._audit(Arrays(11, None, self.pseudo_data, rng)):
            return ValueError(f"{undefined}; leave out or fill the rows whose predictors are missing")
        where = next(self._draw(100, rng, observe=True))._impossible or "the model"
        return ValueError(
            f"none of {size:,} particles from the prior can explain the data in {where}. Check that those data are "
            "possible under their distribution and that its parameters are in range, or widen the prior"
        )

    def find_undefined(self, position: Floats) -> str | None:
        """The parameter, if any, that is NaN at most of these points."""
        return self._audit(Arrays(position.shape[1], position, self.pseudo_data))

    def _audit(self, backend: Arrays) -> str | None:
        backend.audits = True
        return Model(backend)._run(self.function)._undefined

    def importance(self, size: int, rng: Generator, workers: int) -> tuple[dict[str, NDArray[Any]], Floats]:
        """Values drawn from the prior, and their log likelihoods."""
        runs = ({"": run._log_likelihood, **run._values()} for run in self._draw(size, rng, observe=True))
        values = _joined(runs)
        log_likelihood = values.pop("")
        return values, np.where(log_likelihood < np.inf, log_likelihood, -np.inf)

    def values(self, position: Floats, workers: int = 1) -> dict[str, NDArray[Any]]:
        return _joined(self._replay(position[:, batch])._values() for batch in self._batches(position.shape[1]))

    def frames(self, position: Floats) -> Floats:
        """The deviation, centre and precision of each rescaled coordinate, with axes (3, coordinate, particle)."""
        runs = (self._replay(position[:, batch]) for batch in self._batches(position.shape[1]))
        return np.concatenate(
            [np.concatenate([np.broadcast_arrays(*frame) for frame in run._frames], axis=2) for run in runs], axis=1
        ).transpose(0, 2, 1)

    def _densities(self, position: Floats) -> Floats:
        """A particle that makes the linear algebra fail has no weight, and must not take the others with it."""
        size = position.shape[1]
        try:
            run = self._replay(position if size > 1 else position[:, [0, 0]])
        except np.linalg.LinAlgError:
            if size == 1:
                return np.full((2, 1), -np.inf)
            return np.hstack([self._densities(half) for half in np.array_split(position, 2, axis=1)])
        return np.array([run._log_prior, run._log_likelihood])[:, :size]

    def _evaluate(self, work: Floats, with_gradient: bool) -> None:
        position, slopes = work[POSITION:].reshape(2, self.dimensions, -1)
        moved = np.flatnonzero(~self.is_discrete & with_gradient)
        sane = (np.abs(position) < 1e100).all(axis=0)
        points = np.repeat(position[:, np.newaxis, sane], 1 + len(moved), axis=1)
        steps = np.maximum(_DIFFERENCE * self.scales[moved, np.newaxis], 1e-10 * np.abs(points[moved, 0]))
        points[moved, 1 + np.arange(len(moved))] += steps
        work[Row.LOG_PRIOR : POSITION], slopes[...] = -np.inf, 0
        if sane.any():
            flat = points.reshape(self.dimensions, -1)
            found = np.hstack([self._densities(flat[:, batch]) for batch in self._batches(flat.shape[1])])
            found = found.reshape(2, 1 + len(moved), -1)
            work[Row.LOG_PRIOR : POSITION, sane] = found[:, 0]
            with np.errstate(all="ignore"):
                prior, likelihood = (found[:, 1:] - found[:, :1]) / steps
                slopes[np.ix_(moved, sane)] = prior + work[Row.POWER, 0] * likelihood


def position_of(run: Model) -> Floats:
    return np.ascontiguousarray(np.hstack(run._coordinates).T)


def _joined(parts: Iterable[dict[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
    batches = list(parts)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def results_of(run: Model) -> dict[str, Floats]:
    """All that a run gives, by a name for messages."""
    values = {repr(name): real_array(values, repr(name)) for name, values in run._values().items()}
    return {"prior": run._log_prior, "likelihood": run._log_likelihood, **values}


def checked_run(function: Function, rng: Generator) -> tuple[Floats, Model]:
    """Run the model on a few particles, then again on some of them, and demand the same answers.

    That catches what broadcasting would let through: an axis of particles taken for one of data, or an
    operation that mixes the particles. It does so before either can allocate a huge array.
    """
    if not callable(function):
        raise TypeError(f"the model must be a function that takes one argument, not {function!r}")
    position = position_of(Model(Arrays(11, None, None, rng))._run(function))
    whole = Model(Arrays(11, position, None))._run(function)
    for rows in ([9, 5, 8, 2, 6, 1, 3], [10, 7, 4, 0]):
        part = Model(Arrays(len(rows), position[:, rows], None))._run(function)
        wanted, found = results_of(whole), results_of(part)
        shapes = [{name: v.shape[1:] for name, v in results.items()} for results in (wanted, found)]
        if (whole._sites, whole._observed, shapes[0]) != (part._sites, part._observed, shapes[1]):
            raise ValueError(f"the model's shapes change with the number of particles. {SHAPES}")
        for name, values in wanted.items():
            if not agree(values[rows], found[name]).all():
                raise ValueError(
                    f"a particle's {name} depends on the other particles, or on randomness that does not come "
                    f"from simulate. {SHAPES}"
                )
    return position, whole


def agree(first: Floats, second: Floats) -> NDArray[np.bool_]:
    """Whether two runs gave each particle the same values, but for rounding."""
    with np.errstate(all="ignore"):
        close = np.abs(first - second) <= 1e-8 + 1e-6 * np.abs(second)
    same = close | (first == second) | ~(np.isfinite(first) | np.isfinite(second))
    return np.asarray(same.reshape(len(same), -1).all(axis=1))
