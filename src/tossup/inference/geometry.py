"""Fit Gaussians to particles: one for HMC's inverse mass matrix, and a mixture for independence proposals.

Points have a row for each coordinate and a column for each particle.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.sampling.student_mixture import StudentMixture

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.random import Generator

MOST_DENSE = 64  # dimensions in which a whole covariance is fitted, and modes are told apart
MOST_CLUSTERS = 32

_TYPICAL_OF = 32  # particles, whose upper quartile is a gradient's usual size
_WIDEST = (
    3  # an inverse mass is at most this many times as wide as the particles, however flat the density between them
)
_ROUND = 1.3  # an axis that would be stretched by less than this is not worth its cost


class Gaussian(NamedTuple):
    """The image of a standard normal: stretched along orthonormal axes, then scaled and moved."""

    centre: Floats
    scales: Floats
    axes: Floats
    stretches: Floats


def standard(dimensions: int) -> Gaussian:
    return Gaussian(np.zeros(dimensions), np.ones(dimensions), np.empty((0, dimensions)), np.empty(0))


def combine(parts: Sequence[Gaussian], shares: Floats | None = None) -> StudentMixture:
    """The kernel's mixture. Its t's have tails heavy enough to cover a skewed posterior, at little cost."""
    dimensions, rank = len(parts[0].centre), max(len(part.axes) for part in parts)
    axes, stretches = np.zeros((len(parts), rank, dimensions)), np.ones((len(parts), rank))
    for k, part in enumerate(parts):
        axes[k, : len(part.axes)], stretches[k, : len(part.axes)] = part.axes, part.stretches
    centres, scales = np.array([part.centre for part in parts]), np.array([part.scales for part in parts])
    shares = np.ones(len(parts)) if shares is None else shares
    return StudentMixture(shares / shares.sum(), centres, scales, axes, stretches, 5.0 + 2 * dimensions)


def _spread(deviations: Floats) -> Floats:
    spread: Floats = np.sqrt(np.einsum("ij,ij->i", deviations, deviations) / deviations.shape[1])
    return spread


def _floor(centre: Floats) -> Floats:
    """The least scale that floats can show."""
    return 1e-15 * np.abs(centre) + 1e-150


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    result: Floats = (vectors * np.maximum(values, 1e-15 * values[-1] + 1e-300) ** exponent) @ vectors.T
    return result


def _tamed(gradients: Floats) -> Floats:
    """Gradients less their mean, with the few steepest scaled down, which would otherwise set the mass matrix alone."""
    gradients = np.where(np.abs(gradients) < 1e100, gradients, 0)
    some = np.sort(np.abs(gradients[:, :: max(gradients.shape[1] // _TYPICAL_OF, 1)]), axis=1)
    sizes = _spread((gradients / (some[:, [3 * some.shape[1] // 4]] + 1e-50)).T)
    most = 4 * np.partition(sizes, 3 * len(sizes) // 4)[3 * len(sizes) // 4] + 1e-300
    gradients *= most / np.maximum(sizes, most)
    gradients -= gradients.mean(axis=1, keepdims=True)
    return gradients


def _main_directions(deviations: Floats, count: int, rng: Generator) -> Floats:
    """Columns that span the directions of most variance, by a randomised power iteration."""
    basis: Floats = deviations @ rng.standard_normal((deviations.shape[1], count))
    for _ in range(2):
        basis = deviations @ (deviations.T @ np.linalg.qr(basis)[0])
    return basis


def _stretches(x: Floats, g: Floats) -> tuple[Floats, Floats]:
    """The axes and stretches of the geometric mean of x's covariance and the inverse of g's, where it is not round."""
    root = _power(x @ x.T / x.shape[1], 0.5)
    g = root @ g
    covariance = root @ _power(g @ g.T / g.shape[1] + np.eye(len(g)) / _WIDEST**4, -0.5) @ root
    variances, axes = np.linalg.eigh(covariance)
    stretches = np.sqrt(np.maximum(variances, 1e-15 * variances[-1] + 1e-300))
    kept = np.abs(np.log(stretches)) > math.log(_ROUND)
    return axes.T[kept], stretches[kept]


def fit_by_gradients(points: Floats, gradients: Floats, rng: Generator) -> Gaussian:
    """The Gaussian that best makes the points, and their gradients, look like a standard normal's.

    It is the geometric mean of the points' covariance and the inverse of the gradients', as in nutpie (Seyboldt,
    Carlson and Carpenter). For a normal posterior that is exact, even if the points are few or have not settled.
    """
    centre = points.mean(axis=1)
    x, g = points - centre[:, np.newaxis], _tamed(gradients)
    spread = np.maximum(_spread(x), _floor(centre))
    scales = spread / np.sqrt(np.hypot(spread * _spread(g), 1 / _WIDEST**2))
    x /= scales[:, np.newaxis]
    g *= scales[:, np.newaxis]
    (dimensions, size), count = x.shape, 4
    if dimensions <= min(MOST_DENSE, size // 3):
        return Gaussian(centre, scales, *_stretches(x, g))
    while True:  # look in more directions for as long as a good part of them need stretching
        whole = dimensions <= min(4 * count, size // 3)
        directions = [np.eye(dimensions)] if whole else [_main_directions(part, count, rng) for part in (x, g)]
        basis = np.linalg.qr(np.hstack(directions))[0]
        axes, stretches = _stretches(basis.T @ x, basis.T @ g)
        if whole or len(axes) < 0.75 * count or 16 * count > size:
            return Gaussian(centre, scales, axes @ basis.T, stretches)
        count *= 2


def widest_deviation(part: Gaussian, deviations: Floats) -> float:
    """That of these points about their mean, in the direction in which it is the most times the Gaussian's own."""
    x = deviations / part.scales[:, np.newaxis]
    x += part.axes.T @ ((1 / part.stretches - 1)[:, np.newaxis] * (part.axes @ x))
    return math.sqrt(np.linalg.eigvalsh(np.atleast_2d(np.cov(x)))[-1])


def fit_by_moments(points: Floats) -> Gaussian:
    centre = points.mean(axis=1)
    x = points - centre[:, np.newaxis]
    scales = np.maximum(_spread(x), _floor(centre))
    x /= scales[:, np.newaxis]
    variances, axes = np.linalg.eigh(x @ x.T / x.shape[1])
    return Gaussian(centre, scales, axes.T, np.sqrt(np.maximum(variances, 1e-14)))


def _log_volume(part: Gaussian) -> float:
    return float(np.log(part.scales).sum() + np.log(part.stretches).sum())


def _best_cut(points: Floats, part: Gaussian, least: int) -> NDArray[np.bool_]:
    """The threshold, on any coordinate, main axis or the radius, whose two sides are best fitted by two normals."""
    x = (points - part.centre[:, np.newaxis]) / part.scales[:, np.newaxis]
    white = part.axes @ x / part.stretches[:, np.newaxis]
    log_radius = np.log(_spread(white.T) + 1e-300)
    lines = np.vstack([x, white[-2:], white[:1], (log_radius - log_radius.mean()) / (log_radius.std() + 1e-300)])
    ordered, size = np.sort(lines, axis=1), points.shape[1]
    below = np.unique(np.linspace(least, size - least, 64).astype(int))
    gaps = np.diff(ordered[:, least - 1 : size - least + 1], axis=1).argmax(axis=1) + least
    below = np.union1d(below, gaps)
    sums, squares = np.cumsum(ordered, axis=1), np.cumsum(ordered**2, axis=1)
    misfit = np.zeros((len(lines), len(below)))
    for n, total, square in [
        (below, sums[:, below - 1], squares[:, below - 1]),
        (size - below, sums[:, -1:] - sums[:, below - 1], squares[:, -1:] - squares[:, below - 1]),
    ]:
        misfit += n * (np.log(np.maximum(square / n - (total / n) ** 2, 1e-14)) / 2 - np.log(n))
    line, cut = np.unravel_index(misfit.argmin(), misfit.shape)
    side: NDArray[np.bool_] = lines[line] < ordered[line, below[cut]]
    return side


def cluster(points: Floats) -> list[tuple[NDArray[np.intp], Gaussian]]:
    """Divide the points for as long as two normals fit a part far better than one, by the Bayesian criterion."""
    dimensions, size = points.shape
    least, penalty = 3 * dimensions + 8, (dimensions + 1) * (dimensions + 2) / 4 * math.log(size)
    pending = [(np.arange(size), fit_by_moments(points))]
    done: list[tuple[NDArray[np.intp], Gaussian]] = []
    while pending:
        members, whole = found = pending.pop(0)
        if len(members) > 2 * least and len(pending) + len(done) + 2 <= MOST_CLUSTERS:
            side = _best_cut(points[:, members], whole, least)
            halves = [members[side], members[~side]]
            # A chain that stands still repeats its point, and a few such would look like a sharp mode.
            if min(len(np.unique(points[:, half].sum(axis=0))) for half in halves) >= least:
                parts = [(half, fit_by_moments(points[:, half])) for half in halves]
                misfit = sum(
                    len(half) * (_log_volume(part) - math.log(len(half) / len(members))) for half, part in parts
                )
                if misfit + penalty < len(members) * (_log_volume(whole) - 0.05):
                    pending += parts
                    continue
        done.append(found)
    return done
