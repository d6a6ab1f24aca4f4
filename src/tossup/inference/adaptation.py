"""Tune the kernel's settings from the particles: the mass matrix, the step size and the length of a trajectory."""

from __future__ import annotations

import math
from dataclasses import replace
from statistics import NormalDist, geometric_mean
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup.inference import geometry
from tossup.inference.centring import recentre
from tossup.inference.kernel import Kernel, Population, Rates, Settings

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup._core.sampling.student_mixture import StudentMixture


class Caution(NamedTuple):
    target_acceptance: float
    jitter: float


# Each time that trajectories go on diverging, the next of these is taken.
_CAUTIONS = [Caution(0.8, 0.25), Caution(0.92, 0.5), Caution(0.98, 0.8), Caution(0.997, 1.2)]

_MOST_STEPS = 512  # leapfrog steps in a trajectory
_MOST_UNTUNED_STEPS, _LEAST_CAUTIOUS_STEPS = 16, 32
_QUARTER_PERIOD = 1.7  # of a standard normal, with a little over for the jitter: the length that forgets its start
_AMPLE = 0.75  # a rate of acceptance at which independence steps leave HMC little to do
_RARE_HMC = 4  # iterations between HMC steps, then
_LEEWAY = 1.5  # the factor by which a search may depart from that slowest direction's length
_MOST_GROWTH = 3  # of the length in one round, since chains that have yet to settle make a direction seem wide
_SETTLED = 0.2  # a change in the log of the step size that ends its search
_NEARLY_AS_GOOD = 0.85  # as a share of the best efficiency
_WALK_DEVIATIONS, _BINARY_WALK = 3, 4  # a random walk's scale, in the particles' deviations; and between two values
_NORMAL = NormalDist()


class Adaptation:
    """Owns the `settings`, and the Gaussian `shape` of the posterior from which they come."""

    def __init__(self, kernel: Kernel) -> None:
        layout, dimensions = kernel.program.layout, kernel.program.dimensions
        self.kernel, self.continuous = kernel, np.flatnonzero(~layout.is_discrete)
        self._points = np.empty((dimensions, 0))  # to which the shape was fitted
        self.shape, self.caution = geometry.standard(dimensions), 0
        self.mixture: StudentMixture | None = None  # fitted to the posterior, even if it is not worth proposing from
        walks = np.zeros((dimensions - len(self.continuous), 4))
        if len(walks):
            walks[:, 0], walks[:, 2:] = np.flatnonzero(layout.is_discrete), layout.walk_ranges.T
        self.settings = Settings(step_size=dimensions**-0.25, jitter=_CAUTIONS[0].jitter, walks=walks)

    @property
    def cost(self) -> int:
        return self.kernel.cost(self.settings)

    @property
    def can_be_more_cautious(self) -> bool:
        return self.caution + 1 < len(_CAUTIONS)

    def be_more_cautious(self) -> None:
        """Aim for shorter steps, on a posterior where trajectories diverge."""
        self.caution += 1
        self.settings.jitter = _CAUTIONS[self.caution].jitter

    def use_quarter_period(self) -> None:
        self.settings.leapfrog_steps = min(math.ceil(_QUARTER_PERIOD / self.settings.step_size), _MOST_UNTUNED_STEPS)

    def correct_step_size(self, rates: Rates) -> None:
        if len(self.continuous):
            self.settings.step_size *= _step_ratio(rates, _CAUTIONS[self.caution].target_acceptance)

    def move(self, population: Population, power: float, *, only_hmc: bool = False) -> float:
        """Make one iteration, and correct the step by how it went. Returns the worst coordinate's autocorrelation."""
        rows, settings = slice(None), self.settings
        if only_hmc:
            rows, settings = self.continuous, replace(settings, proposal=None, walks=settings.walks[:0])  # type: ignore[assignment]
        before = population.position[rows].copy()
        self.correct_step_size(self.kernel.advance(population, settings, np.empty((0, len(population), 1)), 1, power))
        return _autocorrelation(before, population.position[rows])

    def try_proposal(self, population: Population) -> float:
        """Make a few independence steps, and return how often they were accepted."""
        settings, trace = replace(self.settings, inverse_mass=None), np.empty((0, len(population), 1))
        return self.kernel.advance(population, settings, trace, 3).independence_acceptance

    def recentre(self, points: Floats, power: float, *others: Floats) -> None:
        if self.kernel.program.layout.is_rescaled.any():
            recentre(self.kernel.program, points, self.kernel.evaluate(points, power).gradient, *others)

    def fit(self, points: Floats, power: float, *others: Floats) -> None:
        """Rescale the latents, which moves these points and the `others`; and fit the mass matrix to the points."""
        self.recentre(points, power, *others)
        self.fit_mass(points, power)

    def fit_mass(self, points: Floats, power: float, clusters: list[NDArray[np.intp]] | None = None) -> None:
        """And the random walks' scales. With `clusters`, they suit the spread within those, and not between."""
        program, rows, walks = self.kernel.program, self.continuous, self.settings.walks
        gradients = self.kernel.evaluate(points, power, gradient=len(rows) > 0).gradient
        within = points
        if clusters and len(clusters) > 1:
            within = points.copy()
            for members in clusters:
                within[:, members] -= points[:, members].mean(axis=1, keepdims=True) - points.mean(
                    axis=1, keepdims=True
                )
        if not len(walks):
            self.shape = mass = geometry.fit_by_gradients(within, gradients, self.kernel.rng)
        else:
            scales, axes, stretches = points.std(axis=1), np.empty((0, len(points))), np.empty(0)
            walks[:, 1] = np.where(
                walks[:, 3] == 2, _BINARY_WALK, _WALK_DEVIATIONS * scales[program.layout.is_discrete]
            )
            if len(rows):
                _, scales[rows], own_axes, stretches = geometry.fit_by_gradients(
                    within[rows], gradients[rows], self.kernel.rng
                )
                axes = np.zeros((len(own_axes), len(points)))
                axes[:, rows] = own_axes
            self.shape = geometry.Gaussian(points.mean(axis=1), scales, axes, stretches)
            mass = self.shape._replace(scales=scales * ~program.layout.is_discrete)
        program.scales, self._points = self.shape.scales, within
        self.settings.inverse_mass = geometry.combine([mass]) if len(rows) else None

    def settle_step_size(self, population: Population) -> None:
        """Keep the trajectory's length, but for a few steps at most."""
        settings, length = self.settings, self.settings.leapfrog_steps * self.settings.step_size
        for _ in range(8):
            before, settings.leapfrog_steps = settings.step_size, min(math.ceil(length / settings.step_size), 8)
            self.move(population, 1.0, only_hmc=True)
            if abs(math.log(settings.step_size / before)) < _SETTLED:
                break

    def tune_trajectory(self, population: Population, independence_acceptance: float) -> None:
        """Settle the step size. Then find the number of steps that gives the most effective draws for its cost."""
        if not len(self.continuous):
            return
        settings, length, most = self.settings, self.settings.leapfrog_steps * self.settings.step_size, _MOST_STEPS
        is_dense = len(self._points) <= geometry.MOST_DENSE and not len(settings.walks)
        if is_dense:  # the slowest direction sets the length, which is far less noisy than a search
            slowest = math.pi / 2 * (1 + settings.jitter) * geometry.widest_deviation(self.shape, self._points)
            length = min(slowest, _MOST_GROWTH * max(length, _QUARTER_PERIOD))
        settings.hmc_period = _RARE_HMC if independence_acceptance > _AMPLE and not self.caution else 1
        self.settle_step_size(population)
        step_sizes = [settings.step_size]

        def efficiency(steps: int) -> float:
            settings.leapfrog_steps = steps
            correlation = max(self.move(population, 1.0, only_hmc=True), 0) * (1 - independence_acceptance)
            step_sizes.append(settings.step_size)
            settings.step_size = geometric_mean(step_sizes)
            return (1 - correlation) / (1 + correlation) / self.cost

        # Cautious steps are short. Only many of them reach the narrow places, or show by diverging that they cannot.
        least = min(math.ceil(1 / settings.step_size), _LEAST_CAUTIOUS_STEPS) if self.caution else 1
        steps = min(max(round(length / settings.step_size), least), _MOST_STEPS)
        if is_dense:
            least, most = max(least, round(steps / _LEEWAY)), min(math.ceil(_LEEWAY * steps), _MOST_STEPS)
        found = {steps: efficiency(steps)}
        # Each trajectory has costs of its own, so a longer one is worth trying unless it is clearly worse.
        while steps < most and _NEARLY_AS_GOOD * max(found.values()) < found[steps] < _NEARLY_AS_GOOD / self.cost:
            steps = min(math.ceil(1.5 * steps), most)
            found[steps] = efficiency(steps)
        while 2 * (steps := min(found)) // 3 >= least and found[steps] == max(found.values()):
            found[2 * steps // 3] = efficiency(2 * steps // 3)
        settings.leapfrog_steps = max(found, key=found.__getitem__)


def _step_ratio(rates: Rates, goal: float) -> float:
    """Acceptance is about 2 Phi(-c step**2) (Beskos and others, 2013). Near 0 it says only to shorten the step."""
    if rates.out_of_support > 0.9:  # a few are not the step's fault
        return 0.3
    acceptance = min(max(rates.hmc_acceptance / (1 - rates.out_of_support), 1e-3), 0.999)
    ratio = math.sqrt(_NORMAL.inv_cdf(goal / 2) / _NORMAL.inv_cdf(acceptance / 2))
    return 0.25 if acceptance < 0.03 else min(ratio, 2.0)


def _autocorrelation(before: Floats, after: Floats) -> float:
    """The highest correlation of a coordinate with its old self, less what noise adds to the highest of so many."""
    with np.errstate(all="ignore"):
        moved, size = after - before, before.shape[1]
        correlation = 1 - np.einsum("ij,ij->i", moved, moved) / size / (before.var(axis=1) + after.var(axis=1))
        noise = math.sqrt(2 * math.log(min(len(before), 100)) / size) * np.maximum(1 - correlation**2, 0)
    return float(np.nan_to_num(correlation - noise, nan=1.0).max())
