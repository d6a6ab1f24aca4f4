"""Run a model function itself, in NumPy, on any number of particles; and check that it treats each of them alone."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tossup._checks import ArmError, real_array
from tossup.inference.arrays import VECTORISING_ADVICE, Jittered, Latent
from tossup.inference.backends import SHAPE_ADVICE, NumpyBackend
from tossup.inference.model import Function, run_model
from tossup.inference.runs import Output, Results, Run, Undefined

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.random import Generator

# A run's `Results` as NumPy arrays, each with a row for each particle.
Outputs: TypeAlias = "dict[Any, NDArray[Any]]"

# One run has about this many numbers in its widest array, which bounds its memory, and at least this many particles.
_BATCH_ENTRIES, _MIN_BATCH = 1 << 18, 4
# A first run has this many particles. They are few, in case a mistake crosses them with a long axis of data, and a
# prime, so that a reshape is unlikely to fit them by chance.
_PROBE_PARTICLES = 11
# To see whether particles affect each other, those are run again in these subsets: shuffled, and alone.
_SUBSETS = ([9, 5, 8, 2, 6, 1, 3], [10, 7, 4, 0], [0], [1], [2], [3])
# Drawing a particle that the function can run is given up after this many failures in a row.
_MAX_TRIES = 200
# Two results agree if they differ by less than this share of one plus their size.
_TOLERANCE = 1e-9
# This many jittered runs show how much of a result is rounding error.
_JITTERED_RUNS = 4
# NumPy and our distributions raise these for a whole array, where only one particle may be at fault.
_PARTICLE_ERRORS = (np.linalg.LinAlgError, ArmError)


class Interpreter:
    """`entries` is how many numbers one particle's latents and data have, which sets the size of a batch."""

    def __init__(self, function: Function, entries: int) -> None:
        self.function, self.entries = function, entries

    def outputs(
        self,
        read: Callable[[Run], Results],
        size: int,
        rng: Generator,
        *,
        given: Outputs | None = None,
        with_coordinates: Collection[str] = (),
        position: Floats | None = None,
        pseudo_data: Floats | None = None,
        array_type: type[Latent] = Latent,
        with_likelihood: bool = True,
    ) -> Outputs:
        """What `read` takes from runs on `size` particles. The options are those of `NumpyBackend`.

        A batch that fails is halved until the particle at fault is found. That one is drawn again, or else gets NaN.
        """
        parts: list[tuple[NDArray[np.intp], Results]] = []
        batch_size = max(_BATCH_ENTRIES // self.entries, _MIN_BATCH)
        pending = np.array_split(np.arange(size), math.ceil(size / batch_size))[::-1]
        tries = 0
        failure = None
        while pending:
            rows = pending.pop()
            run_rows = rows if len(rows) > 1 else rows.repeat(2)  # A single row would broadcast, and hide mistakes.
            backend = NumpyBackend(
                len(run_rows),
                rng,
                given={name: values[run_rows] for name, values in (given or {}).items()},
                with_coordinates=with_coordinates,
                position=None if position is None else position[:, run_rows],
                pseudo_data=pseudo_data,
                array_type=array_type,
                with_likelihood=with_likelihood,
            )
            try:
                with np.errstate(all="ignore"):
                    parts.append((run_rows, read(run_model(self.function, Run(backend)))))
                tries = 0
            except _PARTICLE_ERRORS as error:
                failure = error
                tries += 1
                if len(rows) > 1:
                    pending += np.array_split(rows, 2)
                elif position is None and not given:  # The prior is cut off there, so draw again.
                    if tries > _MAX_TRIES:
                        raise
                    pending.append(rows)
        if failure is not None and not parts and position is None:
            raise failure
        return _joined(parts, size)

    def check_independence(self, given: Outputs, rng: Generator) -> None:
        """Run the model at these latents, and again at subsets of them, and raise an error if the answers differ.

        That catches what broadcasting would let through: an axis of particles taken for one of data, or an
        operation that mixes the particles.
        """
        shapes = []

        def read(run: Run) -> Results:
            shapes.append(run.shapes())
            if shapes[-1] != shapes[0]:
                raise ValueError(f"the model's latents or shapes change with the number of particles. {SHAPE_ADVICE}")
            return results_given_values(run, run.sites)

        def run_on(rows: NDArray[np.intp], array_type: type[Latent]) -> Outputs:
            latents = {name: values[rows] for name, values in given.items()}
            return self.outputs(read, len(rows), rng, given=latents, array_type=array_type)

        size = len(next(iter(given.values())))
        together = run_on(np.arange(size), Latent)
        for subset in _SUBSETS:
            rows = np.array(subset) % size
            outputs = {key: values[rows] for key, values in together.items()}
            if name := disagreement(outputs, partial(run_on, rows)):
                raise ValueError(
                    f"a particle's {name} depends on the other particles, or on randomness that does not come from "
                    f"simulate. {SHAPE_ADVICE}. {VECTORISING_ADVICE}"
                )

    def explain_impossible(self, size: int, rng: Generator) -> ValueError:
        """The error for a model in which none of `size` draws from the prior had any weight."""
        run = first_run(self.function, rng)
        if undefined := undefined_parameter(run):
            return ValueError(f"{undefined}; leave out or fill the rows whose predictors are missing")
        where, total = "the model", 0.0
        for each in run.observations:
            total = total + each.log_likelihood + each.cut_off
            if each.factor is not None and np.any(np.equal(each.log_likelihood, np.inf)):
                return ValueError(f"the density in {each.where} is infinite; is a datum on its very bound?")
            if where == "the model" and not np.any(np.greater(total, -np.inf)):
                where = each.where
        return ValueError(
            f"none of {size:,} particles from the prior can explain the data in {where}. Check that those data are "
            "possible under their distribution and that its parameters are in range, or widen the prior. With "
            "importance sampling, the prior of an ordered latent must also give draws that are often in order"
        )


def disagreement(outputs: Outputs, reference: Callable[[type[Latent]], Outputs]) -> str | None:
    """The name of an output that differs from the reference's, or None.

    `reference` runs the function on the type of array that it is given. A particle is excused where its parameters are
    out of range, or where jittered runs show that the reference has lost that many digits itself.
    """
    expected = reference(Latent)
    size = len(next(iter(outputs.values())))
    is_in_range = np.ones(size, bool)
    for key, values in expected.items():
        if isinstance(key, Undefined) or key is Output.CUT_OFF:
            is_in_range &= values == 0
    jittered: list[Outputs] = []
    for key, values in outputs.items():
        actual = real_array(values, "a result")
        wanted = real_array(expected.get(key, np.zeros(size)), "a result")
        if actual.shape != wanted.shape:
            return _name(key)
        with np.errstate(all="ignore"):
            gap = np.abs(actual - wanted)
            differs = ~(gap <= _TOLERANCE * (1 + np.abs(wanted))) & np.isfinite(wanted)
            differs[~is_in_range] = False
            if differs.any():
                jittered = jittered or [reference(Jittered) for _ in range(_JITTERED_RUNS)]
                rounding = np.max([np.abs(run.get(key, np.nan) * 1.0 - wanted) for run in jittered], axis=0)
                if (differs & np.isfinite(rounding) & ~(gap <= rounding)).any():
                    return _name(key)
    return None


def first_run(function: Function, rng: Generator, *, with_likelihood: bool = True) -> Run:
    """Run the function on a few draws from the prior. If one of them makes it fail, try again on two at a time."""
    for size in [_PROBE_PARTICLES, *[2] * _MAX_TRIES]:
        try:
            return run_model(function, Run(NumpyBackend(size, rng, with_likelihood=with_likelihood)))
        except _PARTICLE_ERRORS as error:
            failure = error
        except (ValueError, IndexError) as error:
            if SHAPE_ADVICE not in str(error):
                error.add_note(f"The model was running for {size} particles at once. {SHAPE_ADVICE}.")
            raise
    raise failure


def probe(function: Function, rng: Generator) -> tuple[Interpreter, Run]:
    """Run the function on a few particles, so that its own mistakes raise their own errors."""
    run = first_run(function, rng)
    interpreter = Interpreter(function, run.entries())
    interpreter.check_independence({name: np.asarray(site.value) for name, site in run.sites.items()}, rng)
    return interpreter, run


def results_given_values(run: Run, sampled: Collection[str]) -> Results:
    """All that importance sampling needs of a run, in which no latent has coordinates."""
    totals: Results = {
        Output.LOG_LIKELIHOOD: run.log_likelihood(),
        Output.CUT_OFF: run.cut_off(sampled),
        Output.LOG_PRIOR_OF_VALUES: run.log_prior_of_values(run.sites),
    }
    return totals | run.values(sampled)


def undefined_parameter(run: Run) -> str | None:
    """Describe the parameter of the data, if any, that is NaN for most particles."""
    for observation in run.observations:
        if observation.factor is None:
            continue
        for parameter in observation.factor.parameters:
            particles = len(parameter) if np.ndim(parameter) > 1 else 1
            is_nan = np.isnan(parameter).reshape(particles, -1)
            if is_nan.any(axis=1).mean() > 0.5:
                return f"a parameter in {observation.where} is NaN at position {is_nan.sum(axis=0).argmax()}"
    return None


def with_nan_rows(values: NDArray[Any], is_nan: NDArray[np.bool_]) -> NDArray[Any]:
    """A copy in which these particles' rows are NaN."""
    return np.where(is_nan.reshape(-1, *[1] * (values.ndim - 1)), np.nan, values)


def _name(key: object) -> str:
    """What a message calls an output."""
    if isinstance(key, Output):
        return str(key.value)
    return repr(key.name if isinstance(key, Undefined) else key)


def _joined(parts: list[tuple[NDArray[np.intp], Results]], size: int) -> Outputs:
    """Put each batch's results in its rows. A total that a batch leaves out is 0, and a row in no batch is NaN."""
    outputs: Outputs = {}
    is_missing = np.ones(size, bool)
    for rows, part in parts:
        is_missing[rows] = False
        for key, values in part.items():
            if key not in outputs:
                outputs[key] = np.zeros((size, *np.shape(values)[1:]), np.asarray(values).dtype)
            outputs[key][rows] = values
    if is_missing.any():
        return {key: with_nan_rows(values, is_missing) for key, values in outputs.items()}
    return outputs
