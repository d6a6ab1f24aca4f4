"""A model, made ready for the samplers. This kind runs the function itself; `tapes` has the faster kind.

A latent on which the likelihood depends is sampled, and has coordinates. Any other is a forward latent, which is drawn
from its prior afterwards. Positions have a row for each coordinate and a column for each particle.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._core.models import target as targets
from tossup._core.models.target import Row
from tossup.inference.interpreter import Interpreter, Outputs, results_given_values, undefined_parameter
from tossup.inference.labels import declared_labels
from tossup.inference.runs import Output, Run, is_nothing

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.particles.values import Labels
    from tossup.random import Generator

POSITION = int(Row.POSITION)

_DIFFERENCE = 1e-5  # the step of a finite difference, in the posterior's deviations
_RUN_COST, _ENTRY_COST = 3000, 100  # of NumPy, for each particle and each of its entries, in a tape's operations


class Layout(NamedTuple):
    """Where a model's latents lie among the coordinates."""

    rows: dict[str, slice]  # of each sampled latent
    is_discrete: NDArray[np.bool_]
    is_rescaled: NDArray[np.bool_]
    walk_ranges: Floats  # with axes (start or length, discrete coordinate)
    derived: frozenset[str]
    labels: Mapping[str, Labels]
    has_free_terms: bool  # which could hide a hierarchy: a `factor`, or data that depend on latents

    @classmethod
    def of(cls, run: Run, sampled: list[str], labels: Mapping[str, Labels]) -> Layout:
        rows, blocks, start = {}, [], 0
        for name in sampled:
            own = run.sites[name].blocks
            rows[name] = slice(start, start := start + sum(block.entries for block in own))
            blocks += own
        kinds = np.array([(block.walk_range is not None, block.is_rescaled) for block in blocks], bool)
        is_discrete, is_rescaled = kinds.repeat([block.entries for block in blocks], axis=0).T
        walks = [block.walk_range for block in blocks if block.walk_range is not None]
        walk_ranges = np.concatenate(walks, axis=1) if walks else np.empty((2, 0))
        has_free_terms = any(np.ndim(each.data) > len(each.shape) for each in run.observations)
        return cls(rows, is_discrete, is_rescaled, walk_ranges, frozenset(run.derived), labels, has_free_terms)


class PriorDraws(NamedTuple):
    position: Floats
    is_in_range: NDArray[np.bool_]  # whether the model's parameters are, which is where its prior is not cut off


class Program:
    """One fit's model. Gradients come from finite differences.

    Attributes
    ----------
    stopped_by : str or None
        Why the function could not be compiled.
    pseudo_data : ndarray
        What rescales the latents whose priors depend on others. `centring` changes it in place.
    scales : ndarray
        Each coordinate's rough deviation, which the samplers keep up to date.
    """

    may_be_cut_off = True

    def __init__(self, interpreter: Interpreter, layout: Layout, stopped_by: str | None) -> None:
        self.interpreter, self.layout, self.stopped_by = interpreter, layout, stopped_by
        self.dimensions = len(layout.is_discrete)
        self.pseudo_data, self.scales = np.zeros((2, self.dimensions)), np.ones(self.dimensions)

    @property
    def density_cost(self) -> int:
        """Roughly the arithmetic operations, or their worth in time, in one particle's log density."""
        return _RUN_COST + _ENTRY_COST * self.interpreter.entries

    @property
    def gradient_cost(self) -> int:
        return self.density_cost * (1 + int(np.count_nonzero(~self.layout.is_discrete)))

    @cached_property
    def target(self) -> targets.Target:
        return targets.Interpreted(self.dimensions, self._evaluate)

    @cached_property
    def _rng(self) -> Generator:
        """For forward latents, where their values are not wanted."""
        from tossup.random import default_rng

        return default_rng(0)

    def at(self, position: Floats, read: Callable[[Run], Any], rng: Generator, **options: Any) -> Outputs:
        """What `read` takes from the function's runs at these positions."""
        sources: dict[str, Any] = {"placed": self.layout.rows, "position": position, "pseudo_data": self.pseudo_data}
        return self.interpreter.outputs(read, position.shape[1], rng, **sources, **options)

    def importance(self, size: int, rng: Generator, workers: int) -> Outputs:
        """Draws from the prior, and all that depends on them."""
        return self.interpreter.outputs(lambda run: results_given_values(run, self.layout.rows), size, rng)

    def prior_draws(self, size: int, rng: Generator) -> PriorDraws:
        sampled = self.layout.rows

        def read(run: Run) -> dict[Any, Any]:
            blocks = [block.coordinates() for name in sampled for block in run.sites[name].blocks]
            position = np.concatenate([z.reshape(len(z), -1) for z in blocks], axis=1)
            return {"position": position, Output.CUT_OFF: run.cut_off(sampled)}

        found = self.interpreter.outputs(read, size, rng, observes=False)
        position = np.ascontiguousarray(found["position"].T)
        if self.pseudo_data.any():  # those coordinates are for none
            self._rescale(position)
        return PriorDraws(position, found[Output.CUT_OFF] == 0)

    def _rescale(self, position: Floats) -> None:
        kept = self.pseudo_data.copy()
        self.pseudo_data[...] = 0
        frames = self.frames(position)
        self.pseudo_data[...] = kept
        self.move_to_pseudo_data(position, frames)

    def move_to_pseudo_data(self, position: Floats, frames: Floats) -> None:
        """Give the rescaled coordinates, in place, the values at which the present pseudo-data have these frames."""
        rows, (deviation, centre, precision) = self.layout.is_rescaled, frames
        data_precision, data_pull = self.pseudo_data[:, rows, np.newaxis]
        with np.errstate(all="ignore"):
            root = np.sqrt(precision + data_precision)
            position[rows] = deviation * root - (data_pull - data_precision * centre) / root

    def values(self, position: Floats, rng: Generator, workers: int) -> Outputs:
        return self.at(position, lambda run: run.values(self.layout.rows), rng, observes=False)

    def frames(self, position: Floats) -> Floats:
        """The deviation, centre and precision of each rescaled coordinate, with axes (3, coordinate, particle)."""

        def read(run: Run) -> dict[str, Any]:
            frames = [block.frame for name in self.layout.rows for block in run.sites[name].blocks if block.frame]
            each = [np.stack(np.broadcast_arrays(*frame), axis=1).reshape(len(frame[0]), 3, -1) for frame in frames]
            return {"frames": np.concatenate(each, axis=2)}

        return np.moveaxis(self.at(position, read, self._rng, observes=False)["frames"], 0, -1)

    def find_undefined(self, position: Floats) -> str | None:
        """The parameter, if any, that is NaN at most of these points."""
        found: list[str | None] = []
        self.at(position, lambda run: found.append(undefined_parameter(run)) or {}, self._rng)  # type: ignore[func-returns-value]
        return next(filter(None, found), None)

    def _densities(self, run: Run) -> dict[Any, Any]:
        return {Output.LOG_PRIOR: run.log_prior(self.layout.rows), Output.LOG_LIKELIHOOD: run.log_likelihood()}

    def _evaluate(self, work: Floats, with_gradient: bool) -> None:
        position, slopes = work[POSITION:].reshape(2, self.dimensions, -1)
        moved = np.flatnonzero(~self.layout.is_discrete & with_gradient)
        sane = (np.abs(position) < 1e100).all(axis=0)
        points = np.repeat(position[:, np.newaxis, sane], 1 + len(moved), axis=1)
        steps = np.maximum(_DIFFERENCE * self.scales[moved, np.newaxis], 1e-10 * np.abs(points[moved, 0]))
        points[moved, 1 + np.arange(len(moved))] += steps
        work[Row.LOG_PRIOR : POSITION], slopes[...] = -np.inf, 0
        if sane.any() and (totals := self.at(points.reshape(self.dimensions, -1), self._densities, self._rng)):
            found = np.reshape(list(totals.values()), (2, 1 + len(moved), -1))
            work[Row.LOG_PRIOR : POSITION, sane] = found[:, 0]
            with np.errstate(all="ignore"):
                prior, likelihood = (found[:, 1:] - found[:, :1]) / steps
                slopes[np.ix_(moved, sane)] = prior + work[Row.POWER, 0] * likelihood


def uncompiled(interpreter: Interpreter, first: Run, stopped_by: str, rng: Generator) -> Program:
    """With no graph to tell, a latent is taken to be forward if it follows the last of the data."""
    statements = len(first.observations)
    sampled = [
        name for name, site in first.sites.items() if site.observations_before < statements or site.must_be_sampled
    ]
    sampled = _without_forecasts(interpreter, sampled, rng) or list(first.sites)[:1]
    return Program(interpreter, Layout.of(first, sampled, declared_labels(first)), stopped_by)


def _without_forecasts(interpreter: Interpreter, sampled: list[str], rng: Generator) -> list[str]:
    """An earlier latent changes the fit if its parameters can be out of range. So those are tried: is one forward?"""
    size = int(np.clip(1e6 / interpreter.entries, 16, 256))
    drawn = interpreter.outputs(lambda run: run.values(()), size, rng, observes=False)
    is_cut = [any(key.name == name for key in drawn if not isinstance(key, str)) for name in sampled]
    if not any(is_cut):
        return sampled

    def inputs(run: Run) -> dict[Any, Any]:
        """Of every statement that is known to matter."""
        found = [each.data if each.factor is None else each.log_likelihood for each in run.observations]
        found += [each.log_likelihood for each in run.observations]
        found += [run.log_prior_of_values(kept), run.cut_off(kept)]
        return {i: values for i, values in enumerate(found) if values is not None and not is_nothing(values)}

    given, kept = {name: drawn[name] for name in sampled}, list(sampled)
    for name in reversed(sampled[is_cut.index(True) :]):
        kept.remove(name)
        before = interpreter.outputs(inputs, size, rng, given=given)
        after = interpreter.outputs(inputs, size, rng, given=given | {name: np.roll(given[name], 1, axis=0)})
        is_same = before.keys() == after.keys() and all(np.array_equal(before[i], after[i], True) for i in before)
        if not (is_same and all(np.isfinite(values).any() for values in before.values())):
            kept = [each for each in sampled if each in kept or each == name]
    return kept
