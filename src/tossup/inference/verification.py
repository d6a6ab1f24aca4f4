"""Check a program against the model function, on a few particles.

Tapes are compared with the function twice: on draws from the prior when they are compiled, and on draws from the first
posterior that they give. A mismatch is recorded on the tapes, and later fits then run the function instead. A program
that runs the function has nothing to be compared with, and is checked only for treating each particle alone.

Tapes are checked only once. So no check may use the fit's generator, or a refit would differ from a first fit.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup.inference.interpreter import Outputs, disagreement, results_given_values
from tossup.inference.kernel import BLOCK, Kernel
from tossup.inference.runs import Output, Results, Run
from tossup.inference.tapes import CompiledProgram
from tossup.random import default_rng

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.inference.arrays import Latent
    from tossup.inference.program import Program
    from tossup.random import Generator

# A check runs the function on about this many numbers in all, to stay cheap, but on at least this many particles.
_CHECKED_ENTRIES, _MIN_CHECKED_PARTICLES = 200_000, 8
# The heavy importance draws that are checked come from among the first so many.
_SEARCHED_DRAWS = 1 << 14


def verify_prior(program: CompiledProgram) -> None:
    """Compare new tapes with the function, and record any mismatch."""
    rng = default_rng(0)
    position = program.prior_draws(BLOCK, rng).position
    program.tapes.mismatch = _in_words(_disagreement_at(program, position, rng))


def verify_importance_draws(program: Program, outputs: Outputs, log_weights: Floats) -> bool:
    """Whether the program's results can be used, going by some of the draws that it gave."""
    if isinstance(program, CompiledProgram) and program.tapes.is_verified:
        return True
    rows = _typical_and_heavy(log_weights, _particles_to_check(program))
    outputs = {key: values[rows] for key, values in outputs.items()}
    if not isinstance(program, CompiledProgram):
        program.interpreter.check_independence(_latents(program, outputs), default_rng(0))
        return True
    return _record_verdict(program, _disagreement_on_draws(program, outputs, default_rng(0)))


def verify_chain_draws(program: Program, outputs: Outputs, rows: NDArray[np.intp], position: Floats) -> bool:
    """Whether the program's results can be used, going by a BLOCK of rows of the outputs, which have this position."""
    if not isinstance(program, CompiledProgram):
        latents = {name: values[rows] for name, values in _latents(program, outputs).items()}
        program.interpreter.check_independence(latents, default_rng(0))
        return True
    return program.tapes.is_verified or _record_verdict(program, _disagreement_at(program, position, default_rng(0)))


def _record_verdict(program: CompiledProgram, differing: str | None) -> bool:
    program.tapes.mismatch = _in_words(differing)
    program.tapes.is_verified = program.tapes.mismatch is None
    return program.tapes.is_verified


def _in_words(differing: str | None) -> str | None:
    if differing is None:
        return None
    return f"its trace gives another {differing} than NumPy does, or a variable that it reads has changed"


def _particles_to_check(program: Program) -> int:
    return min(max(_CHECKED_ENTRIES // program.interpreter.entries, _MIN_CHECKED_PARTICLES), BLOCK)


def _typical_and_heavy(log_weights: Floats, count: int) -> NDArray[np.intp]:
    """About `count` rows: the heaviest draw, the heaviest of each of several batches, and as many of the first."""
    half = min(count // 2, len(log_weights))
    batch_size = min(_SEARCHED_DRAWS, len(log_weights)) // half
    batches = log_weights[: half * batch_size].reshape(half, batch_size)
    heaviest = batches.argmax(axis=1) + batch_size * np.arange(half)
    return np.concatenate([[log_weights.argmax()], heaviest, np.arange(half)])


def _latents(program: Program, outputs: Outputs) -> Outputs:
    derived = program.layout.derived
    return {key: values for key, values in outputs.items() if isinstance(key, str) and key not in derived}


def _check_untraced_part(program: CompiledProgram, latents: Outputs, rng: Generator) -> None:
    """The tracer refuses to mix particles, but any values that the function still computes have not been through it."""
    if not program.has_all_values:
        program.interpreter.check_independence(latents, rng)


def _disagreement_on_draws(program: CompiledProgram, outputs: Outputs, rng: Generator) -> str | None:
    """The name of a result that the function does not reproduce, among some draws from `importance`; or None."""
    size = len(outputs[Output.LOG_LIKELIHOOD])
    latents = _latents(program, outputs)

    def read(run: Run) -> Results:
        return results_given_values(run, program.layout.rows)

    def expected(array_type: type[Latent]) -> Outputs:
        return program.interpreter.outputs(read, size, rng, given=latents, array_type=array_type)

    _check_untraced_part(program, latents, rng)
    if program.rejects_draws:  # A latent's value does not show that it was drawn out of order, and then sorted.
        outputs = {key: values for key, values in outputs.items() if key is not Output.CUT_OFF}
    return disagreement(outputs, expected)


def _disagreement_at(program: CompiledProgram, position: Floats, rng: Generator) -> str | None:
    """The name of a result that the function does not reproduce, at the first of a BLOCK of positions; or None."""
    evaluated = Kernel(program, rng).evaluate(position, gradient=False)
    count = _particles_to_check(program)
    position = position[:, :count]
    sampled = program.layout.rows
    outputs = program.values(np.ascontiguousarray(position), rng, workers=1)
    latents = _latents(program, outputs)
    forward = {name: values for name, values in latents.items() if name not in sampled}

    def read(run: Run) -> Results:
        checks: Results = {
            Output.LOG_PRIOR_OF_VALUES: run.log_prior_of_values(forward),
            Output.CUT_OFF: run.cut_off(sampled),
        }
        return run.log_densities(sampled) | checks | run.values(sampled)

    def expected(array_type: type[Latent]) -> Outputs:
        return program.run_at(position, read, rng, given=forward, array_type=array_type)

    _check_untraced_part(program, latents, rng)
    outputs[Output.LOG_PRIOR] = evaluated.log_prior[:count]
    outputs[Output.LOG_LIKELIHOOD] = evaluated.log_likelihood[:count]
    return disagreement(outputs, expected)
