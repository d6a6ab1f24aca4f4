"""Run a model function itself, in NumPy, on any number of particles; and check that it treats each of them alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tossup._checks import ArmError, real_array
from tossup.inference.arrays import ONE_AT_A_TIME, Jittered, Latent
from tossup.inference.backends import SHAPES, Arrays
from tossup.inference.model import Function, play
from tossup.inference.runs import Output, Run, Undefined

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.random import Generator

Outputs: TypeAlias = "dict[Any, NDArray[Any]]"  # each with a row for each particle

_BATCH = 1 << 18  # numbers in the widest array of one run
_FEWEST = 4  # particles in a batch
_PROBES = 11  # particles in a first run: few, in case an axis of them meets one of data, and a prime
_SUBSETS = ([9, 5, 8, 2, 6, 1, 3], [10, 7, 4, 0], [0], [1], [2], [3])
_MOST_TRIES = 200  # at drawing particles that the function can run
_TOLERANCE = 1e-9  # between two results, as a share of their size or of 1
_JITTERS = 4  # runs that show how much of a result is rounding
# NumPy and our distributions raise these for a whole array, where only one particle is at fault.
_OF_ONE_PARTICLE = (np.linalg.LinAlgError, ArmError)


class Interpreter:
    """`entries` is how many numbers one particle's latents and data have, which sets the size of a batch."""

    def __init__(self, function: Function, entries: int) -> None:
        self.function, self.entries = function, entries

    def outputs(
        self,
        read: Callable[[Run], Mapping[Any, Any]],
        size: int,
        rng: Generator,
        *,
        given: Outputs | None = None,
        placed: Collection[str] = (),
        position: Floats | None = None,
        pseudo_data: Floats | None = None,
        kind: type[Latent] = Latent,
        observes: bool = True,
    ) -> Outputs:
        """What `read` takes from runs on all of these particles. One that the function cannot run gets NaN."""
        parts: list[tuple[NDArray[np.intp], Mapping[Any, Any]]] = []
        batches = -(-size // max(_BATCH // self.entries, _FEWEST))
        pending, tries, failure = np.array_split(np.arange(size), batches)[::-1], 0, None
        while pending:
            rows = pending.pop()
            run_rows = rows if len(rows) > 1 else rows.repeat(2)  # a single row would broadcast
            backend = Arrays(
                len(run_rows),
                rng,
                given={name: values[run_rows] for name, values in (given or {}).items()},
                placed=placed,
                position=None if position is None else position[:, run_rows],
                pseudo_data=pseudo_data,
                kind=kind,
                observes=observes,
            )
            try:
                with np.errstate(all="ignore"):
                    parts.append((run_rows, read(play(self.function, Run(backend)))))
                tries = 0
            except _OF_ONE_PARTICLE as error:
                failure, tries = error, tries + 1
                if len(rows) > 1:
                    pending += np.array_split(rows, 2)
                elif position is None and not given:  # the prior is cut off there, so draw again
                    if tries > _MOST_TRIES:
                        raise
                    pending.append(rows)
        if failure is not None and not parts and position is None:
            raise failure
        return _joined(parts, size)

    def disagreement(self, found: Outputs, expected: Callable[..., Outputs]) -> str | None:
        """The name of a result that differs, at a particle for which the function gives it without losing its digits.

        `expected` takes the `kind` of array to run on.
        """
        wanted = expected(kind=Latent)
        size = len(next(iter(found.values())))
        is_defined = np.ones(size, bool)
        for key, values in wanted.items():
            if isinstance(key, Undefined) or key is Output.CUT_OFF:
                is_defined &= values == 0
        jittered: list[Outputs] = []
        for key in found:
            ours, theirs = (real_array(each.get(key, np.zeros(size)), "a result") for each in (found, wanted))
            if ours.shape != theirs.shape:
                return _name(key)
            with np.errstate(all="ignore"):
                gap = np.abs(ours - theirs)
                differs = ~(gap <= _TOLERANCE * (1 + np.abs(theirs))) & np.isfinite(theirs)
                differs[~is_defined] = False
                if differs.any():
                    jittered = jittered or [expected(kind=Jittered) for _ in range(_JITTERS)]
                    rounding = np.max([np.abs(each.get(key, np.nan) * 1.0 - theirs) for each in jittered], axis=0)
                    if (differs & np.isfinite(rounding) & ~(gap <= rounding)).any():
                        return _name(key)
        return None

    def check_independence(self, given: Outputs, rng: Generator) -> None:
        """Run the model on some particles, and again on parts of them, and demand the same answers.

        That catches what broadcasting would let through: an axis of particles taken for one of data, or an
        operation that mixes the particles.
        """
        layouts = []

        def read(run: Run) -> dict[Any, Any]:
            layouts.append(run.layout())
            if layouts[-1] != layouts[0]:
                raise ValueError(f"the model's latents or shapes change with the number of particles. {SHAPES}")
            return results_given_values(run, run.sites)

        def results(rows: Any, kind: type[Latent] = Latent) -> Outputs:
            return self.outputs(read, len(rows), rng, given={k: v[rows] for k, v in given.items()}, kind=kind)

        size = len(next(iter(given.values())))
        whole = results(np.arange(size))
        for subset in _SUBSETS:
            rows = np.array(subset) % size
            found = {key: values[rows] for key, values in whole.items()}
            if name := self.disagreement(found, lambda kind, rows=rows: results(rows, kind)):
                raise ValueError(
                    f"a particle's {name} depends on the other particles, or on randomness that does not come from "
                    f"simulate. {SHAPES}. {ONE_AT_A_TIME}"
                )

    def explain_impossible(self, size: int, rng: Generator) -> ValueError:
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


def first_run(function: Function, rng: Generator, *, observes: bool = True) -> Run:
    """On a few draws from the prior."""
    for size in [_PROBES, *[2] * _MOST_TRIES]:
        try:
            return play(function, Run(Arrays(size, rng, observes=observes)))
        except _OF_ONE_PARTICLE as error:
            failure = error
        except (ValueError, IndexError) as error:
            if SHAPES not in str(error):
                error.add_note(f"The model was running for {size} particles at once. {SHAPES}.")
            raise
    raise failure


def probe(function: Function, rng: Generator) -> tuple[Interpreter, Run]:
    """Run the function on a few particles, so that its own mistakes raise their own errors."""
    run = first_run(function, rng)
    interpreter = Interpreter(function, run.entries())
    interpreter.check_independence({name: np.asarray(site.value) for name, site in run.sites.items()}, rng)
    return interpreter, run


def results_given_values(run: Run, sampled: Collection[str]) -> dict[Any, Any]:
    """All that importance sampling needs of a run, in which no latent has coordinates."""
    totals = {
        Output.LOG_LIKELIHOOD: run.log_likelihood(),
        Output.CUT_OFF: run.cut_off(sampled),
        Output.PRIOR_OF_DRAWS: run.log_prior_of_values(run.sites),
    }
    return totals | run.values(sampled)


def undefined_parameter(run: Run) -> str | None:
    """The parameter of the data, if any, that is NaN for most particles."""
    for each in run.observations:
        for parameter in () if each.factor is None else each.factor.parameters:
            undefined = np.isnan(parameter).reshape(len(parameter) if np.ndim(parameter) > 1 else 1, -1)
            if undefined.any(axis=1).mean() > 0.5:
                return f"a parameter in {each.where} is NaN at position {undefined.sum(axis=0).argmax()}"
    return None


def _name(key: Any) -> str:
    return str(key.value) if isinstance(key, Output) else repr(key.name if isinstance(key, Undefined) else key)


def _joined(parts: list[tuple[NDArray[np.intp], Mapping[Any, Any]]], size: int) -> Outputs:
    """A total that a part leaves out is 0 there."""
    found: Outputs = {}
    is_missing = np.ones(size, bool)
    for rows, part in parts:
        is_missing[rows] = False
        for key, values in part.items():
            if key not in found:
                found[key] = np.zeros((size, *np.shape(values)[1:]), np.asarray(values).dtype)
            found[key][rows] = values
    if is_missing.any():
        for key, values in found.items():
            found[key] = np.where(is_missing.reshape(-1, *[1] * (values.ndim - 1)), np.nan, values)
    return found
