"""Find the posterior's modes, by climbing from the prior.

Chains first start from where the climbs end. If they then mix, there is one mode, and tempering is not needed.
Otherwise the climbs make up for tempering, which favours wide modes and can lose a narrow one that holds most of the
mass. A summit that its particles do not cover gets a Gaussian, and is kept if importance sampling finds mass in it.

A narrow mode may draw in only a thousandth of the prior. So many draws are screened, by one gradient each, and half of
the climbs start from those whose gradients point most directly away from the best draw.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.sampling.ascent import climb
from tossup.inference import geometry
from tossup.inference.kernel import BLOCK, Kernel
from tossup.random import stream_key

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.random import Generator

_MOST_STEPS = 60  # of a climb
_MOST_MODES = 8
_NEGLIGIBLE = 1e-4  # of the mass
_SCREENING_WORK = 1e7  # operations, which are a few milliseconds


class Summits(NamedTuple):
    """Where each climb ended. The last axis is the climbs."""

    points: Floats
    heights: Floats
    covariances: Floats

    def is_hopeful(self, height: float) -> NDArray[np.bool_]:
        """A mode that is a hundred times as wide in each dimension can matter though it is that much lower."""
        return self.heights > height - 10 - 5 * len(self.points)

    def scattered(self, count: int, rng: Generator) -> Floats | None:
        """Points about each summit that may matter, or None if no climb had any density."""
        chosen = np.flatnonzero(self.is_hopeful(self.heights.max()))
        if not len(chosen):
            return None
        chosen = np.resize(chosen, count)
        deviations = np.sqrt(np.abs(self.covariances.diagonal().T[:, chosen]))
        return self.points[:, chosen] + deviations * rng.standard_normal(deviations.shape)  # type: ignore[no-any-return]


def find_summits(kernel: Kernel, draws: int) -> Summits:
    """More are screened for a fit of more `draws`."""
    program = kernel.program
    blocks = int(min(1.5 * draws, _SCREENING_WORK / program.gradient_cost) // BLOCK)
    screened = kernel.evaluate(program.prior_draws(BLOCK * max(blocks, 1), kernel.rng).position)
    is_discrete, position, climbs = program.layout.is_discrete, screened.position, program.target.width or BLOCK
    with np.errstate(all="ignore"):
        heights = screened.log_prior + screened.log_likelihood
        is_usable = np.isfinite(heights + screened.gradient.sum(axis=0))
        best = np.where(is_usable, heights, -np.inf).argmax()
        offsets = position[:, [best]] - position
        scales = np.sort(np.abs(offsets[:, :BLOCK]), axis=1)[:, BLOCK // 2] * ~is_discrete
        scales[~np.isfinite(scales)] = 1
        slopes, offsets = (
            screened.gradient * scales[:, np.newaxis],
            offsets / np.where(scales, scales, np.inf)[:, np.newaxis],
        )
        cosines = _dots(slopes, offsets) / np.sqrt(_dots(slopes, slopes) * _dots(offsets, offsets))
    by_direction = np.argpartition(np.where(is_usable & (cosines <= 1), cosines, np.inf), climbs // 2)[: climbs // 2]
    others = np.argsort(~is_usable[: 4 * BLOCK], kind="stable")[: climbs // 2 - 1]
    starts = np.ascontiguousarray(position[:, np.concatenate([[best], others, by_direction])])
    starts[is_discrete] = np.rint(starts[is_discrete])
    return Summits(starts, *climb(program.target, starts, scales, _MOST_STEPS))


def _dots(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->j", first, second)  # type: ignore[no-any-return]


def _surround(kernel: Kernel, summit: Floats, scales: Floats) -> geometry.Gaussian:
    """The Gaussian that the gradients about a summit give."""
    discrete = kernel.program.layout.is_discrete
    rows = np.flatnonzero(~discrete)
    part = geometry.Gaussian(summit, np.where(discrete, 1e-3, scales), np.empty((0, len(summit))), np.empty(0))
    for _ in range(3):
        points = geometry.combine([part]).sample(4 * BLOCK, stream_key(kernel.rng))
        fit = geometry.fit_by_gradients(points[rows], kernel.evaluate(points).gradient[rows], kernel.rng)
        part = part._replace(axes=np.zeros((len(fit.axes), len(summit))), stretches=fit.stretches)
        part.scales[rows], part.axes[:, rows] = fit.scales, fit.axes
    part.scales[discrete] = 12**-0.5  # that of a whole number's own interval
    return part


def missed_modes(
    kernel: Kernel, known: list[geometry.Gaussian], shares: Floats, points: Floats, draws: int
) -> list[geometry.Gaussian]:
    """Gaussians for the modes that a mixture, fitted to these points, leaves out."""
    if kernel.program.layout.is_discrete.all():
        return []
    mixture, log_density = geometry.combine(known, shares), kernel.log_density(points)
    fitted = mixture.log_density(points)
    covered, log_mass = np.quantile(fitted, 0.1), np.median(log_density - fitted)
    summits, heights, covariances = climbs = find_summits(kernel, draws)
    with np.errstate(all="ignore"):
        hopeful = climbs.is_hopeful(np.median(log_density)) & ~(mixture.log_density(summits) > covered)
        found: list[geometry.Gaussian] = []
        for _ in range(_MOST_MODES):
            if not hopeful.any():
                break
            best = np.where(hopeful, heights, -np.inf).argmax()
            part = _surround(kernel, summits[:, best].copy(), np.sqrt(np.abs(covariances[..., best].diagonal())))
            own = geometry.combine([part])
            sample = own.sample(4 * BLOCK, stream_key(kernel.rng))
            proposed, others = own.log_density(sample), geometry.combine(known + found).log_density(sample)
            # The mass that it would be the one to propose, as a share of all that is known.
            log_weights = (kernel.log_density(sample) - proposed - log_mass)[proposed > others + 3]
            if np.exp(log_weights).sum() / len(proposed) > _NEGLIGIBLE:
                found.append(part)
            hopeful &= own.log_density(summits) < np.quantile(proposed, 0.1)
            hopeful[best] = False
    return found
