"""Find the posterior's modes, by optimising from many draws from the prior.

The optima serve twice. Chains first start from them, and if they then mix, tempering is not needed. Otherwise the
optima make up for tempering, which favours wide modes and can lose a narrow one that holds most of the mass. An optimum
that the particles do not cover gets a Gaussian, which is kept if importance sampling finds mass in it.

Only a thousandth of the prior may lead to a narrow mode. So many draws are screened, by one gradient each, and half of
the optimisations start from those whose gradients point most directly away from the best draw.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.sampling import bfgs
from tossup.inference import geometry
from tossup.inference.kernel import BLOCK, Kernel
from tossup.random import stream_key

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.random import Generator

_MAX_BFGS_STEPS = 60
# This many points are screened for each draw that the user wants, within this many operations: a few milliseconds.
_SCREENED_PER_DRAW, _MAX_SCREENING_WORK = 1.5, 1e7
# A mode matters unless its log density is lower than the best by the first of these, plus the second for each
# dimension. That allows for one that is a hundred times as wide in every dimension, since log(100) is 4.6.
_MAX_SHORTFALL, _MAX_SHORTFALL_PER_DIMENSION = 10, 5

# Draws are suspected of having lost a mode if they fall this many standard deviations further below it than is usual.
_MAX_EXCESS_GAP = 3

# One search examines at most this many optima, and keeps those with more than this share of the posterior's mass.
_MAX_NEW_MODES, _MIN_MASS = 8, 1e-4
# A mode's Gaussian is refitted this many times, to this many points of its own. As many then weigh it.
_REFITS, _POINTS_PER_MODE = 3, 4 * BLOCK
# A distribution covers a point if its density there is above this quantile of that at its own points.
_COVERED_QUANTILE = 0.1
# A point counts towards a new mode's mass only if that mode's log density there beats the known modes' by this much.
_MIN_LOG_ADVANTAGE = 3
# While a mode is fitted, its discrete coordinates are all but fixed. After that, each has the standard deviation of a
# uniform variable on the interval that rounds to its value.
_FIXED_SCALE, _UNIT_INTERVAL_SCALE = 1e-3, 12**-0.5


class Optima(NamedTuple):
    """Where each optimisation ended. Every array has the optimisations on its last axis."""

    points: Floats
    log_densities: Floats
    covariances: Floats  # as BFGS estimates them

    def may_matter(self, log_density: float) -> NDArray[np.bool_]:
        """Whether each could hold much mass, beside a mode with this log density."""
        dimensions = len(self.points)
        return self.log_densities > log_density - _MAX_SHORTFALL - _MAX_SHORTFALL_PER_DIMENSION * dimensions

    def is_far_above(self, log_density: float) -> bool:
        """Whether the best optimum is too high to be the mode of draws that have this mean log density.

        A normal's draws fall below its mode by half a chi-square, whose mean and variance are both dimensions / 2.
        """
        usual_gap = len(self.points) / 2
        return bool(self.log_densities.max() - log_density > usual_gap + _MAX_EXCESS_GAP * math.sqrt(usual_gap))

    def draw_nearby(self, count: int, rng: Generator) -> Floats | None:
        """Points around the optima that may matter, or None if no optimum has any density."""
        chosen = np.flatnonzero(self.may_matter(self.log_densities.max()))
        if not len(chosen):
            return None
        chosen = np.resize(chosen, count)
        deviations = np.sqrt(np.abs(self.covariances.diagonal().T[:, chosen]))
        points: Floats = self.points[:, chosen] + deviations * rng.standard_normal(deviations.shape)
        return points


def find_optima(kernel: Kernel, total_draws: int) -> Optima:
    """Screen the prior, more thoroughly for a fit of more draws, and optimise from the most promising points."""
    program = kernel.program
    is_discrete = program.layout.is_discrete
    blocks = int(min(_SCREENED_PER_DRAW * total_draws, _MAX_SCREENING_WORK / program.gradient_cost) // BLOCK)
    screened = kernel.evaluate(program.prior_draws(BLOCK * max(blocks, 1), kernel.rng).position)
    position = screened.position
    with np.errstate(all="ignore"):
        log_densities = screened.log_prior + screened.log_likelihood
        is_usable = np.isfinite(log_densities + screened.gradient.sum(axis=0))
        best = np.where(is_usable, log_densities, -np.inf).argmax()

        # A coordinate's scale is the median distance to the best point. A discrete one's is 0, which holds it still.
        to_best = position[:, [best]] - position
        scales = np.sort(np.abs(to_best[:, :BLOCK]), axis=1)[:, BLOCK // 2] * ~is_discrete
        scales[~np.isfinite(scales)] = 1

        # In those units, find the cosine of the angle between each point's gradient and its way to the best point.
        gradients = screened.gradient * scales[:, np.newaxis]
        to_best = to_best / np.where(scales, scales, np.inf)[:, np.newaxis]
        lengths = np.sqrt(_column_dots(gradients, gradients) * _column_dots(to_best, to_best))
        cosines = _column_dots(gradients, to_best) / lengths

    half = (program.target.width or BLOCK) // 2
    pointing_away = np.argpartition(np.where(is_usable & (cosines <= 1), cosines, np.inf), half)[:half]
    pointing_away.sort()  # The order of a partition depends on the CPU, and a seeded fit must not.
    first_usable = np.argsort(~is_usable[: 4 * BLOCK], kind="stable")[: half - 1]
    points = np.ascontiguousarray(position[:, np.concatenate([[best], first_usable, pointing_away])])
    points[is_discrete] = np.rint(points[is_discrete])
    log_densities, covariances = bfgs.maximise(program.target, points, scales, _MAX_BFGS_STEPS)
    return Optima(points, log_densities, covariances)


def _column_dots(first: Floats, second: Floats) -> Floats:
    result: Floats = np.einsum("ij,ij->j", first, second)
    return result


def _fit_mode(kernel: Kernel, optimum: Floats, scales: Floats) -> geometry.Gaussian:
    """A Gaussian centred on an optimum, which is fitted to the gradients around it, starting from these scales."""
    is_discrete = kernel.program.layout.is_discrete
    rows = np.flatnonzero(~is_discrete)
    mode = geometry.diagonal(optimum, np.where(is_discrete, _FIXED_SCALE, scales))
    for _ in range(_REFITS):
        points = geometry.as_mixture([mode]).sample(_POINTS_PER_MODE, stream_key(kernel.rng))
        gradients = kernel.evaluate(points).gradient
        continuous = geometry.fit_by_gradients(points[rows], gradients[rows], kernel.rng)
        mode = geometry.with_rows_from(mode, rows, continuous)
    mode.scales[is_discrete] = _UNIT_INTERVAL_SCALE
    return mode


def missed_modes(
    kernel: Kernel, points: Floats, clusters: list[geometry.Cluster], total_draws: int, *, optima: Optima | None = None
) -> list[geometry.Gaussian]:
    """Gaussians for the modes that the clusters of these points leave out. By default, it finds new optima to try."""
    if kernel.program.layout.is_discrete.all():
        return []
    known = [cluster.gaussian for cluster in clusters]
    mixture = geometry.as_mixture(known, geometry.cluster_shares(clusters))
    log_posterior = kernel.log_density(points)
    log_mixture = mixture.log_density(points)
    covered_above = np.quantile(log_mixture, _COVERED_QUANTILE)
    log_known_mass = np.median(log_posterior - log_mixture)
    optima = optima or find_optima(kernel, total_draws)
    missed: list[geometry.Gaussian] = []
    with np.errstate(all="ignore"):
        is_covered = mixture.log_density(optima.points) > covered_above
        is_candidate = optima.may_matter(np.median(log_posterior)) & ~is_covered
        for _ in range(_MAX_NEW_MODES):
            if not is_candidate.any():
                break
            best = np.where(is_candidate, optima.log_densities, -np.inf).argmax()
            scales = np.sqrt(np.abs(optima.covariances[..., best].diagonal()))
            mode = _fit_mode(kernel, optima.points[:, best].copy(), scales)

            # Estimate, by importance sampling, the mass that only this mode would propose, relative to the known mass.
            proposal = geometry.as_mixture([mode])
            sample = proposal.sample(_POINTS_PER_MODE, stream_key(kernel.rng))
            log_proposal = proposal.log_density(sample)
            log_others = geometry.as_mixture(known + missed).log_density(sample)
            log_weights = kernel.log_density(sample) - log_proposal - log_known_mass
            is_its_own = log_proposal > log_others + _MIN_LOG_ADVANTAGE
            if np.exp(log_weights[is_its_own]).sum() / _POINTS_PER_MODE > _MIN_MASS:
                missed.append(mode)

            # Other optimisations that ended in the same mode need not be examined.
            is_candidate &= proposal.log_density(optima.points) < np.quantile(log_proposal, _COVERED_QUANTILE)
            is_candidate[best] = False
    return missed
