"""Drive the kernel's Markov moves, and tune their step, length and metric from the particles."""

from __future__ import annotations

import math
from statistics import NormalDist, geometric_mean
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.models.target import Row
from tossup._core.sampling import moves as kernels
from tossup._core.sampling.moves import Count
from tossup._parallel import in_chunks
from tossup._progress import Progress
from tossup.inference import geometry
from tossup.inference.centring import recentre
from tossup.inference.program import POSITION
from tossup.random import stream_key

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup._core.sampling.ellipsoids import Ellipsoids
    from tossup.inference.program import Program
    from tossup.random import Generator

BLOCK = 64  # a population is a multiple of this, which every target's width divides

_MOST_LEAPS, _CAREFUL_LEAPS = 512, 32
_AMPLE = 0.75  # a rate of acceptance at which jumps leave glides little to do
_CALL = 2e9  # operations in one call to the kernel, between which Ctrl-C takes effect
# Glides grow more careful in these steps while they diverge: the acceptance aimed at, and the steps' jitter.
_CARE = [(0.8, 0.25), (0.92, 0.5), (0.98, 0.8), (0.997, 1.2)]


class Population:
    """Particles, as the rows of a target's workspace. The densities and gradient are those of the last run."""

    def __init__(self, position: Floats) -> None:
        self.state = np.zeros((POSITION + 2 * len(position), position.shape[1]))
        self.position, self.gradient = self.state[POSITION:].reshape(2, *position.shape)
        self.log_prior, self.log_likelihood = self.state[Row.LOG_PRIOR : POSITION]
        self.position[...] = position

    def __len__(self) -> int:
        return self.state.shape[1]


class Rates(NamedTuple):
    """Of each outcome, over particles and iterations."""

    jumps: float
    glides: float
    walls: float
    divergences: float


class Mover:
    """The settings of the moves, and the means to improve them."""

    def __init__(self, program: Program, rng: Generator, workers: int) -> None:
        self.program, self.rng, self.progress = program, rng, Progress("infer")
        self.workers = workers if program.target.width else 1
        self.continuous = np.flatnonzero(~program.is_discrete)
        self.shape = geometry.Ellipsoid(
            program.scales * 0, program.scales, np.empty((0, program.dimensions)), np.empty(0)
        )
        self.metric = geometry.combine([self.shape])
        self.mixture: Ellipsoids | None = None  # to jump by
        self.reference: Ellipsoids | None = None  # the same, even if jumps are not worth making
        self.hops = np.zeros((program.dimensions - len(self.continuous), 4))
        if len(self.hops):
            self.hops[:, 0], self.hops[:, 2:] = np.flatnonzero(program.is_discrete), np.hstack(program.hop_ranges).T
        self.step, self.leaps, self.care = 1 / program.dimensions**0.25, 1, 0
        self.period = 1  # iterations from one glide to the next

    @property
    def cost(self) -> int:
        """Roughly the operations in one iteration for one particle."""
        gradients = self.leaps + 2 if len(self.continuous) else 1
        per_step: int = self.program.cost + self.program.dimensions * (6 + 2 * len(self.shape.axes))
        return gradients * per_step + len(self.hops) * self.program.density_cost

    def _advance(
        self, population: Population, power: float, trace: Floats, iterations: int, *, glide: bool, rest: bool
    ) -> Rates:
        target, size, draws = self.program.target, len(population), trace.shape[2]
        plan = {"power": power, "step": self.step, "jitter": _CARE[self.care][1], "leaps": self.leaps}
        plan |= {"iterations": iterations, "period": self.period}
        totals, width = np.zeros((Count.COUNTS, size)), target.width or size
        moves = (self.metric if glide else None, self.mixture if rest else None, self.hops if rest else self.hops[:0])
        # A long run goes a few draws at a time. That depends on the model alone, as the random streams must.
        piece = max(int(_CALL / (self.cost * iterations * width)), 1)
        for start in range(0, max(draws, 1), piece):
            if draws > 1:
                self.progress.show(f"draw {start:,} of {draws:,} in each chain")
            part, key = trace[:, :, start : start + piece], stream_key(self.rng)

            def work(blocks: slice, part: Floats = part, key: NDArray[np.uint64] = key) -> None:
                kernels.advance(target, plan, *moves, population.state, totals, part, blocks.start, blocks.stop, key)

            blocks = size // width
            together = min(piece // max(part.shape[2], 1), -(-blocks // self.workers))
            in_chunks(work, blocks, max(together, 1), self.workers)
        jumps, *glides = (totals.mean(axis=1) / max(draws * iterations, 1)).tolist()
        return Rates(jumps, *(rate * min(self.period, draws * iterations) for rate in glides))

    def evaluate(self, position: Floats, power: float = 1.0, *, gradient: bool = True) -> Population:
        """The densities, and perhaps the gradient, at a multiple of BLOCK points."""
        population = Population(position)
        self._advance(population, power, np.empty((0, len(population), 0)), 1, glide=gradient, rest=False)
        return population

    def log_density(self, position: Floats) -> Floats:
        found = self.evaluate(position, gradient=False)
        with np.errstate(invalid="ignore"):
            total = found.log_prior + found.log_likelihood
        return np.where(total < np.inf, total, -np.inf)

    def run(self, population: Population, chains: int, draws: int, iterations: int) -> tuple[Floats, Rates]:
        """Trace the first `chains`, with axes (coordinate, chain, draw) and a last row for the log density."""
        trace = np.empty((self.program.dimensions + 1, chains, draws))
        return trace, self._advance(population, 1.0, trace, iterations, glide=len(self.continuous) > 0, rest=True)

    def move(self, population: Population, power: float, *, only_glide: bool = False) -> float:
        """Make one iteration, and correct the step by how it went. Returns the worst coordinate's autocorrelation."""
        rows = self.continuous if only_glide else slice(None)
        before, trace = population.position[rows].copy(), np.empty((0, len(population), 1))
        rates = self._advance(population, power, trace, 1, glide=len(self.continuous) > 0, rest=not only_glide)
        if len(self.continuous):
            self.step *= _step_ratio(rates, _CARE[self.care][0])
        return _memory(before, population.position[rows])

    def try_jumps(self, population: Population) -> float:
        """Make a few jumps, and return how often they were accepted."""
        return self._advance(population, 1.0, np.empty((0, len(population), 1)), 3, glide=False, rest=True).jumps

    @property
    def can_take_care(self) -> bool:
        return self.care + 1 < len(_CARE)

    def take_care(self) -> bool:
        """Shorten the steps, for a posterior on which glides diverge. False if they are as short as they get."""
        can, self.care = self.can_take_care, self.care + self.can_take_care
        return can

    def recentre(self, points: Floats, power: float, *others: Floats) -> None:
        if self.program.is_rescaled.any():
            recentre(self.program, points, self.evaluate(points, power).gradient, *others)

    def fit(self, points: Floats, power: float, clusters: list[NDArray[np.intp]] | None = None) -> None:
        """Fit the metric and the hops. With `clusters`, they suit the spread within those, and not between."""
        program, rows = self.program, self.continuous
        gradients = self.evaluate(points, power, gradient=len(rows) > 0).gradient
        centre, scales = points.mean(axis=1), points.std(axis=1) if len(self.hops) else np.empty(len(points))
        self.hops[:, 1] = np.where(self.hops[:, 3] == 2, 4, 3 * scales[program.is_discrete])
        axes, stretches = np.empty((0, len(points))), np.empty(0)
        if len(rows):
            within = points[rows]
            for members in clusters if clusters and len(clusters) > 1 else ():
                within[:, members] -= within[:, members].mean(axis=1, keepdims=True)
            _, scales[rows], own_axes, stretches = geometry.fit_by_gradients(within, gradients[rows], self.rng)
            axes = np.zeros((len(own_axes), len(points)))
            axes[:, rows] = own_axes
        self.shape, program.scales = geometry.Ellipsoid(centre, scales, axes, stretches), scales
        self.metric = geometry.combine([self.shape._replace(scales=scales * ~program.is_discrete)])

    def tune(self, population: Population, jump_rate: float) -> None:
        """Settle the step. Then find the number of leaps that gives the most effective draws for its cost."""
        if not len(self.continuous):
            return
        length, self.period = self.leaps * self.step, 4 if jump_rate > _AMPLE and not self.care else 1
        for _ in range(8):
            self.leaps = min(math.ceil(length / self.step), 8)
            step = self.step
            self.move(population, 1.0, only_glide=True)
            if abs(math.log(self.step / step)) < 0.2:
                break

        steps = [self.step]

        def efficiency(leaps: int) -> float:
            self.leaps = leaps
            memory = max(self.move(population, 1.0, only_glide=True), 0) * (1 - jump_rate)
            steps.append(self.step)
            self.step = geometric_mean(steps)
            return (1 - memory) / (1 + memory) / self.cost

        # Careful steps are short. Only a glide of many reaches the narrow places, or shows by diverging that it cannot.
        least = min(math.ceil(1 / self.step), _CAREFUL_LEAPS) if self.care else 1
        leaps = min(max(round(length / self.step), least), _MOST_LEAPS)
        found = {leaps: efficiency(leaps)}
        # Each glide has costs of its own, so a longer one is worth trying unless it is clearly worse.
        while leaps < _MOST_LEAPS and found[leaps] > 0.85 * max(found.values()) and found[leaps] * self.cost < 0.85:
            leaps = min(math.ceil(1.5 * leaps), _MOST_LEAPS)
            found[leaps] = efficiency(leaps)
        while 2 * (leaps := min(found)) // 3 >= least and found[leaps] == max(found.values()):
            found[2 * leaps // 3] = efficiency(2 * leaps // 3)
        self.leaps = max(found, key=found.__getitem__)


def _step_ratio(rates: Rates, goal: float) -> float:
    """Acceptance is about 2 Phi(-c step**2) (Beskos and others, 2013)."""
    if rates.walls > 0.9:  # a few are not the step's fault
        return 0.3
    acceptance, quantile = min(max(rates.glides / (1 - rates.walls), 1e-3), 0.999), NormalDist().inv_cdf
    ratio = math.sqrt(quantile(goal / 2) / quantile(acceptance / 2))
    return 0.25 if acceptance < 0.03 else min(ratio, 2.0)


def _memory(before: Floats, after: Floats) -> float:
    """The highest correlation of a coordinate with its old self, less what noise adds to the highest of so many."""
    with np.errstate(all="ignore"):
        moved = after - before
        correlation = 1 - np.einsum("ij,ij->i", moved, moved) / before.shape[1] / (
            before.var(axis=1) + after.var(axis=1)
        )
        noise = math.sqrt(2 * math.log(min(len(before), 100)) / before.shape[1]) * np.maximum(1 - correlation**2, 0)
    return float(np.nan_to_num(correlation - noise, nan=1.0).max())
