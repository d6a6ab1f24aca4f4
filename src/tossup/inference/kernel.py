"""The Markov kernel: the transition that moves each particle while leaving the target distribution unchanged.

The target is prior * likelihood ** power, which is the posterior at a power of 1. One *iteration* makes up to three
kinds of Metropolis step, all in `sampling/moves.pyx`: an independence proposal, a random walk for each discrete
coordinate, and Hamiltonian Monte Carlo (HMC) for the continuous ones. A *draw* is a position that is recorded, after
one or more iterations. A *trace* holds the draws, with axes (coordinate, chain, draw) and a last row for the log
density. Each particle is one chain.

The kernel never changes its `Settings`. That is the job of `adaptation`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.models.target import Row
from tossup._core.sampling import moves
from tossup._core.sampling.moves import Statistic
from tossup._parallel import in_chunks
from tossup._progress import Progress
from tossup.inference import geometry
from tossup.inference.program import POSITION
from tossup.random import stream_key

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup._core.sampling.student_mixture import StudentMixture
    from tossup.inference.program import Program
    from tossup.random import Generator

# The size of a population is a multiple of this, because every target's width divides it.
BLOCK = 64
# The columns of `Settings.walks`, which has a row for each discrete coordinate. `moves.advance` explains them.
WALK_COORDINATE, WALK_SCALE, WALK_START, WALK_LENGTH = range(4)
WALK_COLUMNS = 4

# Ctrl-C takes effect only between calls to compiled code, so one call does at most this many operations.
_MAX_WORK_PER_CALL = 2e9
# Apart from its gradient, a leapfrog step costs this many operations for each coordinate, and this many more for each
# of the mass matrix's axes. Starting and ending a trajectory costs about as much as a few more steps.
_LEAPFROG_COST, _AXIS_COST, _OVERHEAD_STEPS = 6, 2, 2
_LOG_PRIOR, _STATISTICS = int(Row.LOG_PRIOR), int(Statistic.STATISTICS)


def round_up_to_block(count: int) -> int:
    return BLOCK * math.ceil(count / BLOCK)


class Population:
    """Particles, with a column each. The densities and the gradient are those of the kernel's last run on them.

    Every attribute is a view of `state`, whose rows are those of a target's workspace.
    """

    def __init__(self, position: Floats) -> None:
        self.state = np.zeros((POSITION + 2 * len(position), position.shape[1]))
        self.position, self.gradient = self.state[POSITION:].reshape(2, *position.shape)
        self.log_prior, self.log_likelihood = self.state[_LOG_PRIOR:POSITION]
        self.position[...] = position

    def __len__(self) -> int:
        return self.state.shape[1]


@dataclass
class Settings:
    """With no `inverse_mass` there are no HMC steps, and with no `proposal` there are no independence steps."""

    inverse_mass: StudentMixture | None = None  # a mixture of one component
    step_size: float = 1.0
    leapfrog_steps: int = 1
    jitter: float = 0.0  # each trajectory's step size is multiplied by a uniform draw to this power
    hmc_period: int = 1  # iterations from one HMC step to the next
    proposal: StudentMixture | None = None
    walks: Floats = field(default_factory=lambda: np.empty((0, WALK_COLUMNS)))


class Rates(NamedTuple):
    """The share of the steps that had each outcome, over all particles and iterations."""

    independence_acceptance: float
    hmc_acceptance: float
    out_of_support: float  # trajectories that ended where there is no density
    divergences: float


class Kernel:
    """Moves populations under one program's density, and evaluates that density."""

    def __init__(self, program: Program, rng: Generator, workers: int = 1) -> None:
        self.program = program
        self.rng = rng
        self.progress = Progress("infer")
        self.workers = workers if program.target.width else 1  # A target in Python would hold the GIL.
        self._gradient_settings: Settings | None = None

    def cost(self, settings: Settings) -> int:
        """Roughly how many operations one iteration takes for one particle."""
        program = self.program
        walk_cost = len(settings.walks) * program.density_cost
        if settings.inverse_mass is None:
            return walk_cost + program.density_cost
        coordinate_cost = _LEAPFROG_COST + _AXIS_COST * settings.inverse_mass.rank
        step_cost = program.gradient_cost + program.dimensions * coordinate_cost
        return walk_cost + (settings.leapfrog_steps + _OVERHEAD_STEPS) * step_cost

    def sample(self, population: Population, settings: Settings, *, draws: int, thinning: int) -> tuple[Floats, Rates]:
        """Return a trace of the posterior, with `thinning` iterations for each draw."""
        trace = np.empty((self.program.dimensions + 1, len(population), draws))
        return trace, self._advance(population, settings, trace, thinning, power=1.0)

    def move(self, population: Population, settings: Settings, *, iterations: int, power: float = 1.0) -> Rates:
        """Move the particles, and record no trace."""
        one_empty_draw = np.empty((0, len(population), 1))
        return self._advance(population, settings, one_empty_draw, iterations, power)

    def evaluate(self, position: Floats, power: float = 1.0, *, gradient: bool = True) -> Population:
        """The densities, and perhaps the gradient, at a multiple of BLOCK points.

        This is a run of no draws. A run begins by finding the densities, and the gradient too if it has a mass matrix.
        """
        if gradient and self._gradient_settings is None:
            identity = geometry.as_mixture([geometry.standard_normal(self.program.dimensions)])
            self._gradient_settings = Settings(inverse_mass=identity)
        settings = self._gradient_settings if gradient else None
        population = Population(position)
        no_draws = np.empty((0, len(population), 0))
        self._advance(population, settings or Settings(), no_draws, thinning=1, power=power)
        return population

    def log_density(self, position: Floats) -> Floats:
        """The posterior's unnormalised log density, which is -inf wherever it is not finite."""
        population = self.evaluate(position, gradient=False)
        with np.errstate(invalid="ignore"):
            total = population.log_prior + population.log_likelihood
        return np.where(total < np.inf, total, -np.inf)

    def _advance(self, population: Population, settings: Settings, trace: Floats, thinning: int, power: float) -> Rates:
        """Fill the trace, making `thinning` iterations for each of its draws."""
        target, size, draws = self.program.target, len(population), trace.shape[2]
        numbers = vars(settings) | {"power": power, "iterations": thinning}
        totals = np.zeros((_STATISTICS, size))
        width = target.width or size
        blocks = size // width
        # Each call has its own random streams. So its length depends on the model alone, and never on the workers.
        draws_per_call = max(int(_MAX_WORK_PER_CALL / (self.cost(settings) * thinning * width)), 1)
        for start in range(0, max(draws, 1), draws_per_call):
            if draws > 1:
                self.progress.show(f"draw {start:,} of {draws:,} in each chain")
            part = trace[:, :, start : start + draws_per_call]
            key = stream_key(self.rng)

            def advance_blocks(chunk: slice, part: Floats = part, key: NDArray[np.uint64] = key) -> None:
                moves.advance(
                    target,
                    numbers,
                    settings.inverse_mass,
                    settings.proposal,
                    settings.walks,
                    population.state,
                    totals,
                    part,
                    chunk.start,
                    chunk.stop,
                    key,
                )

            blocks_per_call = min(draws_per_call // max(part.shape[2], 1), math.ceil(blocks / self.workers))
            in_chunks(advance_blocks, blocks, max(blocks_per_call, 1), self.workers)

        iterations = max(draws * thinning, 1)
        hmc_steps = math.ceil(iterations / settings.hmc_period)
        independence_accepted, hmc_accepted, out_of_support, divergences = (totals.sum(axis=1) / size).tolist()
        return Rates(
            independence_acceptance=independence_accepted / iterations,
            hmc_acceptance=hmc_accepted / hmc_steps,
            out_of_support=out_of_support / hmc_steps,
            divergences=divergences / hmc_steps,
        )
