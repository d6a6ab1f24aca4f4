"""The Markov kernel: run the steps of `sampling/moves.pyx` on a population, with settings that it never changes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.models.target import Row
from tossup._core.sampling import moves
from tossup._core.sampling.moves import Count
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

BLOCK = 64  # a population is a multiple of this, which every target's width divides

_CALL = 2e9  # operations in one call to the kernel, between which Ctrl-C takes effect
_LOG_PRIOR, _COUNTS = int(Row.LOG_PRIOR), int(Count.COUNTS)


class Population:
    """Particles, as the rows of a target's workspace. The densities and gradient are those of the last run."""

    def __init__(self, position: Floats) -> None:
        self.state = np.zeros((POSITION + 2 * len(position), position.shape[1]))
        self.position, self.gradient = self.state[POSITION:].reshape(2, *position.shape)
        self.log_prior, self.log_likelihood = self.state[_LOG_PRIOR:POSITION]
        self.position[...] = position

    def __len__(self) -> int:
        return self.state.shape[1]


@dataclass
class Settings:
    """With no `inverse_mass` there are no HMC steps, and with no `proposal` no independence steps."""

    inverse_mass: StudentMixture | None = None  # of one component
    step_size: float = 1.0
    leapfrog_steps: int = 1
    jitter: float = 0.0  # each trajectory's step is shortened by a uniform draw to this power
    hmc_period: int = 1  # iterations from one HMC step to the next
    proposal: StudentMixture | None = None
    walks: Floats = field(default_factory=lambda: np.empty((0, 4)))  # as `moves.advance` takes them


class Rates(NamedTuple):
    """Of each outcome, over particles and iterations."""

    independence_acceptance: float
    hmc_acceptance: float
    out_of_support: float  # trajectories that ended where there is no density
    divergences: float


class Kernel:
    def __init__(self, program: Program, rng: Generator, workers: int = 1) -> None:
        self.program, self.rng, self.progress = program, rng, Progress("infer")
        self.workers = workers if program.target.width else 1
        self._with_gradient: Settings | None = None

    def cost(self, settings: Settings) -> int:
        """Roughly the operations in one iteration for one particle."""
        program, total = self.program, len(settings.walks) * self.program.density_cost
        if settings.inverse_mass is None:
            return total + program.density_cost
        per_step = program.gradient_cost + program.dimensions * (6 + 2 * settings.inverse_mass.rank)
        return total + (settings.leapfrog_steps + 2) * per_step

    def advance(
        self, population: Population, settings: Settings, trace: Floats, iterations: int, power: float = 1.0
    ) -> Rates:
        """Make so many iterations for each draw of the trace, whose axes are as for `run`."""
        target, size, draws = self.program.target, len(population), trace.shape[2]
        numbers = vars(settings) | {"power": power, "iterations": iterations}
        steps = settings.inverse_mass, settings.proposal, settings.walks
        totals, width = np.zeros((_COUNTS, size)), target.width or size
        # A long run goes a few draws at a time. That depends on the model alone, as the random streams must.
        piece = max(int(_CALL / (self.cost(settings) * iterations * width)), 1)
        for start in range(0, max(draws, 1), piece):
            if draws > 1:
                self.progress.show(f"draw {start:,} of {draws:,} in each chain")
            part, key = trace[:, :, start : start + piece], stream_key(self.rng)

            def work(blocks: slice, part: Floats = part, key: NDArray[np.uint64] = key) -> None:
                moves.advance(target, numbers, *steps, population.state, totals, part, blocks.start, blocks.stop, key)

            blocks = size // width
            together = min(piece // max(part.shape[2], 1), -(-blocks // self.workers))
            in_chunks(work, blocks, max(together, 1), self.workers)
        made = max(draws * iterations, 1)
        accepted, *of_hmc = (totals.sum(axis=1) / size).tolist()
        return Rates(accepted / made, *(total / -(-made // settings.hmc_period) for total in of_hmc))

    def evaluate(self, position: Floats, power: float = 1.0, *, gradient: bool = True) -> Population:
        """The densities, and perhaps the gradient, at a multiple of BLOCK points."""
        if gradient and self._with_gradient is None:
            self._with_gradient = Settings(geometry.combine([geometry.standard(self.program.dimensions)]))
        population, settings = Population(position), self._with_gradient if gradient else None
        self.advance(population, settings or Settings(), np.empty((0, len(population), 0)), 1, power)
        return population

    def log_density(self, position: Floats) -> Floats:
        found = self.evaluate(position, gradient=False)
        with np.errstate(invalid="ignore"):
            total = found.log_prior + found.log_likelihood
        return np.where(total < np.inf, total, -np.inf)

    def run(self, population: Population, settings: Settings, draws: int, iterations: int) -> tuple[Floats, Rates]:
        """Gives a trace, with axes (coordinate, chain, draw) and a last row for the log density."""
        trace = np.empty((self.program.dimensions + 1, len(population), draws))
        return trace, self.advance(population, settings, trace, iterations)
