"""Adaptation: tune the kernel's settings from the particles themselves.

HMC has three settings. The *mass matrix* undoes the posterior's scales and correlations, so that it looks like a
standard normal. The *step size* of the leapfrog integrator is set to reach a *target acceptance* rate. The *trajectory
length* is the step size times the number of leapfrog steps. On a standard normal a trajectory is a circle, and after a
quarter of its period the position is independent of where it began. That is the first guess at the length, which a
search then improves.

All chains share the settings, so a single iteration gives enough draws to judge them by. `mcmc` and `tempering` decide
when to adapt. Nothing is adapted while the draws that are kept are made.
"""

from __future__ import annotations

import math
from dataclasses import replace
from statistics import NormalDist, geometric_mean
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup.inference import centring, geometry
from tossup.inference.kernel import (
    WALK_COLUMNS,
    WALK_COORDINATE,
    WALK_LENGTH,
    WALK_SCALE,
    WALK_START,
    Kernel,
    Population,
    Rates,
    Settings,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup._core.sampling.student_mixture import StudentMixture


class _StepSizeGoal(NamedTuple):
    target_acceptance: float
    jitter: float  # as in `Settings`


# The first target is Stan's default. While trajectories diverge, the next is taken, as a user of Stan would raise
# adapt_delta. More jitter gives some trajectories far shorter steps, which can enter the narrowest places.
_GOALS = [_StepSizeGoal(0.8, 0.25), _StepSizeGoal(0.92, 0.5), _StepSizeGoal(0.98, 0.8), _StepSizeGoal(0.997, 1.2)]

# The step size's search stops once its log changes by less than this. It makes at most this many tries, each of at
# most this many leapfrog steps.
_STEP_SIZE_TOLERANCE, _MAX_STEP_SIZE_TRIES, _MAX_TRIAL_STEPS = 0.2, 8, 8
# One correction multiplies the step size by at most this.
_MAX_STEP_GROWTH = 2.0
# A rate of acceptance below this says only that the step is too long, which is then multiplied by this.
_MIN_INFORMATIVE_ACCEPTANCE, _SHRINK_IF_REJECTED = 0.03, 0.25
# The same holds if more than this share of trajectories leave the support. A few that do are not the step's fault.
_MAX_OUT_OF_SUPPORT, _SHRINK_IF_OUTSIDE = 0.9, 0.3

# A standard normal's quarter period is pi / 2. This has a little more, since jitter shortens the steps.
_QUARTER_PERIOD = 1.7
# Limits on the leapfrog steps in a trajectory: in all, before the search has run, and on the minimum that a raised
# target imposes.
_MAX_STEPS, _MAX_UNTUNED_STEPS, _MAX_REQUIRED_STEPS = 512, 16, 32
# The length grows by at most this factor in a round, since chains that have yet to converge make a direction seem wide.
_MAX_LENGTH_GROWTH = 3
# The search tries lengths that are this factor apart. With a dense mass matrix it goes only one such step either way.
_SEARCH_FACTOR = 1.5
# Efficiency is measured with noise, so anything above this share of the best counts as just as good.
_NEARLY_AS_GOOD = 0.85
# The noise in the largest of many correlations is allowed for as if there were at most this many.
_MAX_COMPARED_COORDINATES = 100

# Independence proposals are judged on this many iterations. If more than this share are accepted, they leave HMC little
# to do, and it runs only once in this many iterations.
_PROPOSAL_TRIALS, _HIGH_INDEPENDENCE_ACCEPTANCE, _RARE_HMC_PERIOD = 3, 0.75, 4
# A random walk's scale is this many of the particles' standard deviations. With only two values it is fixed, and wide
# enough that either is as likely to be proposed.
_WALK_DEVIATIONS, _BINARY_WALK_SCALE = 3, 4

_NORMAL = NormalDist()


class Adaptation:
    """Owns a kernel's settings, and the approximations of the posterior from which they come.

    Attributes
    ----------
    gaussian : geometry.Gaussian
        The approximation that gives the mass matrix.
    mixture : StudentMixture or None
        The latest mixture fitted to the posterior, even if it is not worth proposing from.
    """

    def __init__(self, kernel: Kernel) -> None:
        layout, dimensions = kernel.program.layout, kernel.program.dimensions
        self.kernel = kernel
        self.gaussian = geometry.standard_normal(dimensions)
        self.mixture: StudentMixture | None = None
        self._continuous = np.flatnonzero(~layout.is_discrete)
        self._fitted_points = np.empty((dimensions, 0))
        self._goal = 0  # a position in _GOALS

        walks = np.zeros((dimensions - len(self._continuous), WALK_COLUMNS))
        if len(walks):
            walks[:, WALK_COORDINATE] = np.flatnonzero(layout.is_discrete)
            walks[:, WALK_START], walks[:, WALK_LENGTH] = layout.walk_ranges
        # The best step size falls as this power of the dimensions (Beskos and others, 2013).
        self.settings = Settings(step_size=dimensions**-0.25, jitter=_GOALS[0].jitter, walks=walks)

    @property
    def cost(self) -> int:
        """Roughly how many operations one iteration takes for one particle."""
        return self.kernel.cost(self.settings)

    def approximation(self) -> StudentMixture:
        """The best approximation of the posterior so far."""
        return self.mixture or geometry.as_mixture([self.gaussian])

    @property
    def has_raised_target_acceptance(self) -> bool:
        return self._goal > 0

    @property
    def can_raise_target_acceptance(self) -> bool:
        return self._goal + 1 < len(_GOALS)

    def raise_target_acceptance(self) -> None:
        """Aim for shorter steps, on a posterior where trajectories diverge."""
        self._goal += 1
        self.settings.jitter = _GOALS[self._goal].jitter

    def use_quarter_period(self) -> None:
        """Set the trajectory's length to the one that suits a standard normal."""
        self.settings.leapfrog_steps = min(math.ceil(_QUARTER_PERIOD / self.settings.step_size), _MAX_UNTUNED_STEPS)

    def correct_step_size(self, rates: Rates) -> None:
        if len(self._continuous):
            self.settings.step_size *= _step_size_ratio(rates, _GOALS[self._goal].target_acceptance)

    def move(self, population: Population, power: float = 1.0, *, only_hmc: bool = False) -> float:
        """Make one iteration, and correct the step size by how it went. Return the worst autocorrelation."""
        rows: slice | NDArray[np.intp] = slice(None)
        settings = self.settings
        if only_hmc:
            rows = self._continuous
            settings = replace(settings, proposal=None, walks=settings.walks[:0])
        before = population.position[rows].copy()
        self.correct_step_size(self.kernel.move(population, settings, iterations=1, power=power))
        return _worst_autocorrelation(before, population.position[rows])

    def try_proposal(self, population: Population) -> float:
        """Make a few iterations with no HMC, and return how often independence proposals were accepted."""
        settings = replace(self.settings, inverse_mass=None)
        return self.kernel.move(population, settings, iterations=_PROPOSAL_TRIALS).independence_acceptance

    def fit(self, points: Floats, power: float = 1.0, *, also_move: Floats | None = None) -> None:
        """Recentre the latents, and then fit the mass matrix."""
        self.recentre(points, power, also_move=also_move)
        self.fit_mass_matrix(points, power)

    def recentre(self, points: Floats, power: float = 1.0, *, also_move: Floats | None = None) -> None:
        """Change the coordinates of any hierarchy to suit these points. They and `also_move` are converted in place."""
        if self.kernel.program.layout.is_rescaled.any():
            gradients = self.kernel.evaluate(points, power).gradient
            centring.recentre(self.kernel.program, points, gradients, also_move)

    def fit_mass_matrix(
        self, points: Floats, power: float = 1.0, *, clusters: list[geometry.Cluster] | None = None
    ) -> None:
        """Fit it, and the random walks' scales. With `clusters`, it suits the spread within them, and not between."""
        program = self.kernel.program
        has_continuous = len(self._continuous) > 0
        gradients = self.kernel.evaluate(points, power, gradient=has_continuous).gradient
        within = points
        if clusters and len(clusters) > 1:
            within = points.copy()
            overall_mean = points.mean(axis=1, keepdims=True)
            for members, _ in clusters:
                within[:, members] -= points[:, members].mean(axis=1, keepdims=True) - overall_mean
        if len(self.settings.walks):
            self._fit_with_discrete(points, within, gradients)
            # A scale of 0 keeps HMC from moving a discrete coordinate.
            inverse_mass = self.gaussian._replace(scales=self.gaussian.scales * ~program.layout.is_discrete)
        else:
            self.gaussian = inverse_mass = geometry.fit_by_gradients(within, gradients, self.kernel.rng)
        program.scales = self.gaussian.scales
        self._fitted_points = within
        self.settings.inverse_mass = geometry.as_mixture([inverse_mass]) if has_continuous else None

    def _fit_with_discrete(self, points: Floats, within: Floats, gradients: Floats) -> None:
        """Discrete coordinates have no gradients, so their scales are the points' standard deviations."""
        rows, walks = self._continuous, self.settings.walks
        scales = points.std(axis=1)
        walk_scales = _WALK_DEVIATIONS * scales[self.kernel.program.layout.is_discrete]
        walks[:, WALK_SCALE] = np.where(walks[:, WALK_LENGTH] == 2, _BINARY_WALK_SCALE, walk_scales)
        self.gaussian = geometry.diagonal(points.mean(axis=1), scales)
        if len(rows):
            continuous = geometry.fit_by_gradients(within[rows], gradients[rows], self.kernel.rng)
            self.gaussian = geometry.with_rows_from(self.gaussian, rows, continuous)

    def tune_trajectory(self, population: Population, *, independence_acceptance: float) -> None:
        """Tune the step size, and then the number of leapfrog steps."""
        if not len(self._continuous):
            return
        settings = self.settings
        length = settings.leapfrog_steps * settings.step_size
        is_dense = self.kernel.program.dimensions <= geometry.MAX_DENSE_DIMENSIONS and not len(settings.walks)
        if is_dense:
            # The quarter period of the widest direction is far less noisy than a search. On average, jitter divides a
            # step by 1 + jitter.
            widest = geometry.widest_deviation(self.gaussian, self._fitted_points)
            quarter_period = math.pi / 2 * (1 + settings.jitter) * widest
            length = min(quarter_period, _MAX_LENGTH_GROWTH * max(length, _QUARTER_PERIOD))
        if independence_acceptance > _HIGH_INDEPENDENCE_ACCEPTANCE and not self.has_raised_target_acceptance:
            settings.hmc_period = _RARE_HMC_PERIOD
        else:
            settings.hmc_period = 1
        self._tune_step_size(population)

        min_steps, max_steps = 1, _MAX_STEPS
        if self.has_raised_target_acceptance:
            # The steps are short. Only many of them reach the narrow places, or show by diverging that they cannot.
            min_steps = min(math.ceil(1 / settings.step_size), _MAX_REQUIRED_STEPS)
        steps = min(max(round(length / settings.step_size), min_steps), _MAX_STEPS)
        if is_dense:
            min_steps = max(min_steps, round(steps / _SEARCH_FACTOR))
            max_steps = min(math.ceil(_SEARCH_FACTOR * steps), _MAX_STEPS)
        self._search_steps(population, independence_acceptance, start=steps, min_steps=min_steps, max_steps=max_steps)

    def _tune_step_size(self, population: Population) -> None:
        """Correct it until it stops changing, on trajectories of the present length or a few steps if that is less."""
        settings = self.settings
        length = settings.leapfrog_steps * settings.step_size
        for _ in range(_MAX_STEP_SIZE_TRIES):
            before = settings.step_size
            settings.leapfrog_steps = min(math.ceil(length / before), _MAX_TRIAL_STEPS)
            self.move(population, only_hmc=True)
            if abs(math.log(settings.step_size / before)) < _STEP_SIZE_TOLERANCE:
                break

    def _search_steps(
        self, population: Population, independence_acceptance: float, *, start: int, min_steps: int, max_steps: int
    ) -> None:
        """Choose the number of leapfrog steps that gives the most effective draws for each operation."""
        settings = self.settings
        step_sizes = [settings.step_size]

        def measure_efficiency(steps: int) -> float:
            settings.leapfrog_steps = steps
            # An accepted independence proposal leaves no correlation, whatever HMC does.
            correlation = max(self.move(population, only_hmc=True), 0) * (1 - independence_acceptance)
            # Each move also corrects the step size, and the mean of those corrections is less noisy than the last.
            step_sizes.append(settings.step_size)
            settings.step_size = geometric_mean(step_sizes)
            effective_draws = (1 - correlation) / (1 + correlation)  # as for an autoregression of order 1
            return effective_draws / self.cost

        steps = start
        efficiency = {steps: measure_efficiency(steps)}
        # Each trajectory has fixed costs, so a longer one is worth trying unless the last was clearly worse.
        while steps < max_steps:
            is_competitive = efficiency[steps] > _NEARLY_AS_GOOD * max(efficiency.values())
            can_improve = efficiency[steps] < _NEARLY_AS_GOOD / self.cost  # Its draws are not yet independent.
            if not (is_competitive and can_improve):
                break
            steps = min(math.ceil(_SEARCH_FACTOR * steps), max_steps)
            efficiency[steps] = measure_efficiency(steps)
        # Then try shorter ones, for as long as the shortest is the best.
        steps = start
        while efficiency[steps] == max(efficiency.values()):
            steps = int(steps / _SEARCH_FACTOR)
            if steps < min_steps:
                break
            efficiency[steps] = measure_efficiency(steps)
        settings.leapfrog_steps = max(efficiency, key=lambda steps: efficiency[steps])


def _step_size_ratio(rates: Rates, target_acceptance: float) -> float:
    """The factor by which to change the step size. Acceptance is about 2 Phi(-c step**2) (Beskos and others, 2013)."""
    if rates.out_of_support > _MAX_OUT_OF_SUPPORT:
        return _SHRINK_IF_OUTSIDE
    acceptance = min(rates.hmc_acceptance / (1 - rates.out_of_support), 0.999)  # At 1, the ratio would be infinite.
    if acceptance < _MIN_INFORMATIVE_ACCEPTANCE:
        return _SHRINK_IF_REJECTED
    ratio = math.sqrt(_NORMAL.inv_cdf(target_acceptance / 2) / _NORMAL.inv_cdf(acceptance / 2))
    return min(ratio, _MAX_STEP_GROWTH)


def _worst_autocorrelation(before: Floats, after: Floats) -> float:
    """The highest correlation, over the particles, of a coordinate with its value before the move.

    The highest of n noisy estimates is too high by about sqrt(2 log n) standard errors, which are subtracted.
    """
    dimensions, size = before.shape
    with np.errstate(all="ignore"):
        jumps = after - before
        mean_squared_jump = np.einsum("ij,ij->i", jumps, jumps) / size
        correlation = 1 - mean_squared_jump / (before.var(axis=1) + after.var(axis=1))
        compared = min(dimensions, _MAX_COMPARED_COORDINATES)
        noise = math.sqrt(2 * math.log(compared) / size) * np.maximum(1 - correlation**2, 0)
    return float(np.nan_to_num(correlation - noise, nan=1.0).max())
