"""Look for modes that the particles have missed.

Tempering favours wide modes, and can lose a narrow one that holds most of the mass. Climbing from the prior has no such
bias. A summit that the particles do not cover gets an ellipsoid, and is kept if importance sampling finds mass in it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup.inference import geometry
from tossup.inference.moves import BLOCK, Mover
from tossup.random import stream_key

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup._core.sampling.ellipsoids import Ellipsoids

_MOST_STEPS = 50
_MOST_MODES = 8
_NEGLIGIBLE = 1e-4  # of the mass


def _climb(mover: Mover, x: Floats, known: Ellipsoids, covered: float) -> tuple[Floats, Floats, Floats]:
    """BFGS from each start at once, until it stops rising or enters the known region.

    Gives the points, their log densities, and each coordinate's scale there.
    """
    scales = (mover.shape.scales * ~mover.program.is_discrete)[:, np.newaxis]
    reach = (np.abs(x - np.median(x, axis=1, keepdims=True)).mean(axis=1) / mover.shape.scales)[:, np.newaxis]
    (dimensions, size), identity = x.shape, np.eye(len(x))

    def evaluate(points: Floats) -> tuple[Floats, Floats]:
        found = mover.evaluate(points)
        height = found.log_prior + found.log_likelihood
        return np.where(np.isfinite(found.gradient.sum(axis=0) + height), height, -np.inf), found.gradient * scales

    (height, slope), inverse = evaluate(x), np.tile(identity, (size, 1, 1))
    length, active = np.ones(size), height > -np.inf
    for _ in range(_MOST_STEPS):
        direction = np.einsum("pij,jp->ip", inverse, slope)
        step = direction * (length / np.maximum(np.abs(direction / reach).max(axis=0), 1))
        active &= (np.sum(step * slope, axis=0) > 1e-3) & ~(known.log_density(x) > covered)
        if not active.any():
            break
        trial = x + np.where(active, step * scales, 0)
        new_height, new_slope = evaluate(trial)
        better = active & (new_height > height)
        fall = slope - new_slope
        curvature = np.sum(step * fall, axis=0)
        bends = better & (curvature > 0)
        turn = identity - np.einsum("ip,jp->pij", step[:, bends], fall[:, bends] / curvature[bends])
        rank_one = np.einsum("ip,jp->pij", step[:, bends], step[:, bends] / curvature[bends])
        inverse[bends] = turn @ inverse[bends] @ turn.transpose(0, 2, 1) + rank_one
        inverse[better & ~bends] *= 3
        x, height, slope = (
            np.where(better, new, old) for new, old in [(trial, x), (new_height, height), (new_slope, slope)]
        )
        length = np.where(better, 1, length / 5)
    return x, height, np.sqrt(np.abs(inverse[:, range(dimensions), range(dimensions)].T)) * scales


def _surround(mover: Mover, summit: Floats, scales: Floats) -> geometry.Ellipsoid:
    """The ellipsoid that the gradients about a summit give."""
    rows, discrete = mover.continuous, mover.program.is_discrete
    centre = np.where(discrete, np.rint(summit), summit)
    part = geometry.Ellipsoid(centre, np.where(discrete, 1e-3, scales), np.empty((0, len(summit))), np.empty(0))
    for _ in range(3):
        points = geometry.combine([part]).sample(4 * BLOCK, stream_key(mover.rng))
        fit = geometry.fit_by_gradients(points[rows], mover.evaluate(points).gradient[rows], mover.rng)
        part = part._replace(axes=np.zeros((len(fit.axes), len(summit))), stretches=fit.stretches)
        part.scales[rows], part.axes[:, rows] = fit.scales, fit.axes
    part.scales[discrete] = 12**-0.5  # that of a whole number's own interval
    return part


def missed_modes(
    mover: Mover, known: list[geometry.Ellipsoid], shares: Floats, points: Floats, log_density: Floats
) -> list[geometry.Ellipsoid]:
    """Ellipsoids for the modes that a mixture, fitted to these points, leaves out."""
    if not len(mover.continuous):
        return []
    mixture = geometry.combine(known, shares)
    fitted = mixture.log_density(points)
    covered, log_mass = np.quantile(fitted, 0.1), np.median(log_density - fitted)
    starts = mover.program.prior_draws(BLOCK, mover.rng)
    starts[mover.program.is_discrete] = np.rint(starts[mover.program.is_discrete])
    with np.errstate(all="ignore"):
        summits, heights, scales = _climb(mover, starts, mixture, covered)
        # A mode that is a hundred times as wide in each dimension can matter though it is that much lower.
        hopeful = (heights > np.median(log_density) - 10 - 5 * len(points)) & ~(mixture.log_density(summits) > covered)
        found: list[geometry.Ellipsoid] = []
        for _ in range(_MOST_MODES):
            if not hopeful.any():
                break
            best = np.where(hopeful, heights, -np.inf).argmax()
            part = _surround(mover, summits[:, best], scales[:, best])
            own = geometry.combine([part])
            sample = own.sample(4 * BLOCK, stream_key(mover.rng))
            proposed, others = own.log_density(sample), geometry.combine(known + found).log_density(sample)
            # The mass that it would be the one to propose, as a share of all that is known.
            log_weights = (mover.log_density(sample) - proposed - log_mass)[proposed > others + 3]
            if np.exp(log_weights).sum() / len(proposed) > _NEGLIGIBLE:
                found.append(part)
            hopeful &= own.log_density(summits) < np.quantile(proposed, 0.1)
            hopeful[best] = False
    return found
