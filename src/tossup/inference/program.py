"""A program is a model as the samplers see it: a log density over coordinates, and a way back to the latents' values.

This kind runs the function itself, and takes gradients by finite differences. `tapes` has the compiled kind.
Only sampled latents have coordinates. A *position* has a row for each coordinate and a column for each particle.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.models.target import PythonTarget, Row, Target
from tossup.inference.arrays import Latent
from tossup.inference.interpreter import Interpreter, Outputs, probe, results_given_values, undefined_parameter
from tossup.inference.labels import declared_labels
from tossup.inference.runs import Output, Results, Run, Undefined, is_constant_zero
from tossup.random import default_rng

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.inference.model import Function
    from tossup.particles.values import AxisLabels
    from tossup.random import Generator

POSITION = int(Row.POSITION)

# A finite difference steps by this share of a coordinate's standard deviation, or of its size if that is more.
_STEP_PER_DEVIATION, _STEP_PER_SIZE = 1e-5, 1e-10
# A particle with a larger coordinate than this has diverged, and the function is not run on it.
_MAX_COORDINATE = 1e100
# Running the function in NumPy takes as long as this many of a tape's operations, for each particle and for each entry.
_RUN_COST, _ENTRY_COST = 3000, 100
# A compiled gradient of more operations than this is costly enough to be run on fewer particles.
_COSTLY_GRADIENT = 20_000
# The test for forward latents uses about this many numbers in all, on between these many particles.
_TESTED_ENTRIES, _MIN_TESTED, _MAX_TESTED = 1e6, 16, 256


class Layout(NamedTuple):
    """Where a model's latents lie among the coordinates."""

    rows: dict[str, slice]  # of each sampled latent
    is_discrete: NDArray[np.bool_]  # for each coordinate
    is_rescaled: NDArray[np.bool_]  # for each coordinate, as `centring` describes
    walk_ranges: Floats  # two rows, of starts and of lengths, with a column for each discrete coordinate
    derived: frozenset[str]
    labels: Mapping[str, AxisLabels]
    may_hide_hierarchy: bool  # whether it has a `factor`, or data that depend on latents, which `centring` cannot see

    @classmethod
    def of(cls, run: Run, sampled: list[str], labels: Mapping[str, AxisLabels]) -> Layout:
        rows, blocks, start = {}, [], 0
        for name in sampled:
            own_blocks = run.sites[name].blocks
            stop = start + sum(block.entries for block in own_blocks)
            rows[name] = slice(start, stop)
            blocks += own_blocks
            start = stop
        entries = [block.entries for block in blocks]
        walk_ranges = [block.walk_range for block in blocks if block.walk_range is not None]
        return cls(
            rows=rows,
            is_discrete=np.array([block.walk_range is not None for block in blocks], bool).repeat(entries),
            is_rescaled=np.array([block.is_rescaled for block in blocks], bool).repeat(entries),
            walk_ranges=np.concatenate(walk_ranges, axis=1) if walk_ranges else np.empty((2, 0)),
            derived=frozenset(run.derived),
            labels=labels,
            may_hide_hierarchy=any(np.ndim(each.data) > len(each.shape) for each in run.observations),
        )

    def latent_at(self, coordinate: int) -> str:
        """The name of the latent to which this coordinate belongs."""
        return next(name for name, rows in self.rows.items() if rows.start <= coordinate < rows.stop)


class PriorDraws(NamedTuple):
    position: Floats
    is_in_range: NDArray[np.bool_]  # whether each draw's parameters are, so that the prior is not cut off there


class Program:
    """One fit's model.

    Attributes
    ----------
    trace_error : str or None
        Why the function could not be compiled.
    pseudo_data : ndarray
        Two rows, with a column for each coordinate, which `centring` describes and changes in place.
    scales : ndarray
        Each coordinate's rough standard deviation, which adaptation keeps up to date.
    may_be_cut_off : bool
        False if every draw from the prior is known to be in range.
    """

    may_be_cut_off = True

    def __init__(self, interpreter: Interpreter, layout: Layout, trace_error: str | None) -> None:
        self.interpreter = interpreter
        self.layout = layout
        self.trace_error = trace_error
        self.dimensions = len(layout.is_discrete)
        self.pseudo_data = np.zeros((2, self.dimensions))
        self.scales = np.ones(self.dimensions)

    @property
    def density_cost(self) -> int:
        """Roughly the arithmetic operations, or their worth in time, in one particle's log density."""
        return _RUN_COST + _ENTRY_COST * self.interpreter.entries

    @property
    def gradient_cost(self) -> int:
        return self.density_cost * (1 + int(np.count_nonzero(~self.layout.is_discrete)))

    @property
    def is_costly(self) -> bool:
        """Whether fewer particles would save much time. In NumPy they would not, since each call has a fixed cost."""
        return self.trace_error is None and self.gradient_cost > _COSTLY_GRADIENT

    @cached_property
    def target(self) -> Target:
        """The log density, as the Cython kernels take it."""
        return PythonTarget(self.dimensions, self._fill_workspace)

    @cached_property
    def _spare_rng(self) -> Generator:
        """It draws the forward latents of runs in which their values are not wanted."""
        return default_rng(0)

    def run_at(
        self,
        position: Floats,
        read: Callable[[Run], Results],
        rng: Generator,
        *,
        given: Outputs | None = None,
        array_type: type[Latent] = Latent,
        with_likelihood: bool = True,
    ) -> Outputs:
        """What `read` takes from the function's runs at this position. The options are those of `NumpyBackend`."""
        return self.interpreter.outputs(
            read,
            position.shape[1],
            rng,
            given=given,
            with_coordinates=self.layout.rows,
            position=position,
            pseudo_data=self.pseudo_data,
            array_type=array_type,
            with_likelihood=with_likelihood,
        )

    def values(self, position: Floats, rng: Generator, workers: int) -> Outputs:
        """The latents and derived quantities at this position."""
        return self.run_at(position, lambda run: run.values(self.layout.rows), rng, with_likelihood=False)

    def importance(self, size: int, rng: Generator, workers: int) -> Outputs:
        """Draws from the prior, as values, with their likelihoods and all else that depends on them."""
        return self.interpreter.outputs(lambda run: results_given_values(run, self.layout.rows), size, rng)

    def prior_draws(self, size: int, rng: Generator) -> PriorDraws:
        """Draws from the prior, as coordinates."""
        sampled = self.layout.rows

        def read(run: Run) -> Results:
            blocks = [block for name in sampled for block in run.sites[name].blocks]
            coordinates = [block.drawn_coordinates() for block in blocks if block.drawn_coordinates]
            position = np.concatenate([z.reshape(len(z), -1) for z in coordinates], axis=1)
            return {"position": position, Output.CUT_OFF: run.cut_off(sampled)}

        outputs = self.interpreter.outputs(read, size, rng, with_likelihood=False)
        position = np.ascontiguousarray(outputs["position"].T)
        if self.pseudo_data.any():
            # Those coordinates are the non-centred ones, so convert them.
            pseudo_data = self.pseudo_data.copy()
            self.reset_pseudo_data()
            terms = self.centring_terms(position)
            self.pseudo_data[...] = pseudo_data
            self.set_rescaled_coordinates(position, terms)
        return PriorDraws(position, is_in_range=outputs[Output.CUT_OFF] == 0)

    def reset_pseudo_data(self) -> None:
        """Make every hierarchy non-centred, which suits the prior."""
        self.pseudo_data[...] = 0

    def centring_terms(self, position: Floats) -> Floats:
        """The deviation, centre and precision of each rescaled coordinate, with axes (3, coordinate, particle)."""

        def read(run: Run) -> Results:
            by_block = []
            for name in self.layout.rows:
                for block in run.sites[name].blocks:
                    if block.centring_terms:
                        terms = np.stack(np.broadcast_arrays(*block.centring_terms), axis=1)
                        by_block.append(terms.reshape(len(terms), 3, -1))
            return {"terms": np.concatenate(by_block, axis=2)}

        outputs = self.run_at(position, read, self._spare_rng, with_likelihood=False)
        return np.moveaxis(outputs["terms"], 0, -1)

    def set_rescaled_coordinates(self, position: Floats, centring_terms: Floats) -> None:
        """Write into the position the coordinates that have these terms, under the present pseudo-data."""
        rows = self.layout.is_rescaled
        deviation, centre, precision = centring_terms
        data_precision, data_shift = self.pseudo_data[:, rows, np.newaxis]
        with np.errstate(all="ignore"):
            root = np.sqrt(precision + data_precision)
            position[rows] = deviation * root - (data_shift - data_precision * centre) / root

    def find_undefined(self, position: Floats) -> str | None:
        """Describe the parameter, if any, that is NaN at most of these points."""
        descriptions = []

        def read(run: Run) -> Results:
            if description := undefined_parameter(run):
                descriptions.append(description)
            return {}

        self.run_at(position, read, self._spare_rng)
        return descriptions[0] if descriptions else None

    def _fill_workspace(self, workspace: Floats, with_gradient: bool) -> None:
        """Write the log densities, and perhaps the gradient, at the workspace's position."""
        position, gradient = workspace[POSITION:].reshape(2, self.dimensions, -1)
        log_densities = workspace[Row.LOG_PRIOR : POSITION]
        log_densities[...] = -np.inf
        gradient[...] = 0
        is_usable = (np.abs(position) < _MAX_COORDINATE).all(axis=0)
        if not is_usable.any():
            return

        # One batch holds each point, and a copy of it for each coordinate that is stepped.
        stepped = np.flatnonzero(~self.layout.is_discrete & with_gradient)
        points = np.repeat(position[:, np.newaxis, is_usable], 1 + len(stepped), axis=1)
        steps = np.maximum(
            _STEP_PER_DEVIATION * self.scales[stepped, np.newaxis], _STEP_PER_SIZE * np.abs(points[stepped, 0])
        )
        points[stepped, 1 + np.arange(len(stepped))] += steps
        batch = points.reshape(self.dimensions, -1)
        outputs = self.run_at(batch, lambda run: run.log_densities(self.layout.rows), self._spare_rng)
        if not outputs:  # The function could run for none of them.
            return

        totals = np.reshape([outputs[Output.LOG_PRIOR], outputs[Output.LOG_LIKELIHOOD]], (2, 1 + len(stepped), -1))
        log_densities[:, is_usable] = totals[:, 0]
        with np.errstate(all="ignore"):
            of_prior, of_likelihood = (totals[:, 1:] - totals[:, :1]) / steps
            gradient[np.ix_(stepped, is_usable)] = of_prior + workspace[Row.POWER, 0] * of_likelihood


def uncompiled(function: Function, *, trace_error: str) -> Program:
    """The program that runs the function. With no graph to tell, a latent after the last of the data is forward."""
    rng = default_rng(0)
    interpreter, run = probe(function, rng)
    observations = len(run.observations)
    sampled = [
        name for name, site in run.sites.items() if site.observations_before < observations or site.must_be_sampled
    ]
    sampled = _without_forward_latents(interpreter, sampled, rng) or list(run.sites)[:1]
    return Program(interpreter, Layout.of(run, sampled, declared_labels(run)), trace_error)


def _without_forward_latents(interpreter: Interpreter, candidates: list[str], rng: Generator) -> list[str]:
    """Drop the candidates on which, by experiment, nothing depends.

    Sampling a forward latent is harmless, unless its parameters can be out of range, which would cut off the prior.
    So from the first such latent on, each is shuffled among the particles, and is forward if that changes nothing.
    """
    size = int(np.clip(_TESTED_ENTRIES / interpreter.entries, _MIN_TESTED, _MAX_TESTED))
    drawn = interpreter.outputs(lambda run: run.values(sampled=()), size, rng, with_likelihood=False)
    has_cut_off = [Undefined(name) in drawn for name in candidates]
    if not any(has_cut_off):
        return candidates
    given = {name: drawn[name] for name in candidates}
    sampled = list(candidates)

    def read(run: Run) -> Results:
        """Everything that is known to matter to the fit."""
        arrays = [each.data for each in run.observations if each.factor is None]
        arrays += [each.log_likelihood for each in run.observations]
        arrays += [run.log_prior_of_values(sampled), run.cut_off(sampled)]
        return {i: array for i, array in enumerate(arrays) if array is not None and not is_constant_zero(array)}

    for name in reversed(candidates[has_cut_off.index(True) :]):
        sampled.remove(name)
        before = interpreter.outputs(read, size, rng, given=given)
        after = interpreter.outputs(read, size, rng, given=given | {name: np.roll(given[name], 1, axis=0)})
        is_unchanged = before.keys() == after.keys() and all(
            np.array_equal(before[key], after[key], equal_nan=True) for key in before
        )
        is_conclusive = all(np.isfinite(values).any() for values in before.values())
        if not (is_unchanged and is_conclusive):
            sampled = [each for each in candidates if each in sampled or each == name]
    return sampled
