"""Fit Gaussians to particles: one for HMC's inverse mass matrix, and a mixture for independence proposals.

HMC works best on a standard normal, and a mass matrix is the linear change of coordinates that brings the posterior
nearest to one. `fit_by_gradients` finds it. An independence proposal must instead cover every mode, so `cluster`
divides the particles, and fits a Gaussian to each part.

Arrays of points, and of the gradients of the log density at them, have a row for each coordinate and a column for each
particle. In the formulas, x is the points less their mean, and g is the gradients less theirs.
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

# Up to this many dimensions, a dense covariance is fitted and modes are told apart. Its cost grows with their square.
MAX_DENSE_DIMENSIONS = 64

# An inverse mass is at most this many times as wide as the particles, however flat the density between them.
_MAX_WIDENING = 3
# An axis that would be stretched or shrunk by less than this factor is not worth its cost in each leapfrog step.
_MIN_STRETCH = 1.3
# A covariance is fitted densely only from at least this many points for each dimension.
_POINTS_PER_DIMENSION = 3
# A low-rank fit first looks in this many directions of x, and as many of g. It doubles the number while at least this
# share of it needs stretching, and there are this many points for each.
_FIRST_RANK, _SHARE_STRETCHED, _POINTS_PER_RANK = 4, 0.75, 16
_POWER_ITERATIONS = 2

# A gradient's usual size is the upper quartile over about this many particles. No particle's may be more than this
# many times the upper quartile of all.
_TYPICAL_SAMPLE, _MAX_GRADIENT_RATIO = 32, 4

_MAX_CLUSTERS = 32
# Along each line, this many evenly spaced quantiles are tried as places to split, besides the widest gap.
_CANDIDATE_SPLITS = 64
# Beyond the BIC's penalty, a split must gain this much log likelihood for each point. Draws from chains are
# correlated, so the BIC alone would split too readily.
_MIN_GAIN_PER_POINT = 0.05

# These only keep the arithmetic finite.
_ROUNDING, _TINY, _MIN_VARIANCE = 1e-15, 1e-300, 1e-14


class Gaussian(NamedTuple):
    """A standard normal that is stretched along a few orthonormal axes, then scaled, and then moved to its centre.

    `sampling/student_mixture.pyx` has the formula.
    """

    centre: Floats
    scales: Floats  # one for each coordinate
    axes: Floats  # a row for each
    stretches: Floats  # one for each axis


class Cluster(NamedTuple):
    members: NDArray[np.intp]  # the columns of its points
    gaussian: Gaussian


def diagonal(centre: Floats, scales: Floats) -> Gaussian:
    return Gaussian(centre, scales, axes=np.empty((0, len(centre))), stretches=np.empty(0))


def standard_normal(dimensions: int) -> Gaussian:
    return diagonal(np.zeros(dimensions), np.ones(dimensions))


def with_rows_from(whole: Gaussian, rows: NDArray[np.intp], part: Gaussian) -> Gaussian:
    """The whole, with the scales and correlations of a Gaussian that was fitted to just these coordinates."""
    scales = whole.scales.copy()
    scales[rows] = part.scales
    axes = np.zeros((len(part.axes), len(scales)))
    axes[:, rows] = part.axes
    return Gaussian(whole.centre, scales, axes, part.stretches)


def as_mixture(components: Sequence[Gaussian], shares: Floats | None = None) -> StudentMixture:
    """The same components as Student's t's, which the kernel takes. By default their shares are equal."""
    dimensions = len(components[0].centre)
    rank = max(len(component.axes) for component in components)
    axes = np.zeros((len(components), rank, dimensions))
    stretches = np.ones((len(components), rank))
    for k, component in enumerate(components):
        axes[k, : len(component.axes)] = component.axes
        stretches[k, : len(component.axes)] = component.stretches
    centres = np.array([component.centre for component in components])
    scales = np.array([component.scales for component in components])
    if shares is None:
        shares = np.ones(len(components))
    # Heavy tails cover a skewed posterior. In many dimensions they also spread the radius, and so waste proposals,
    # unless the degrees of freedom grow too.
    degrees_of_freedom = 5.0 + 2 * dimensions
    return StudentMixture(shares / shares.sum(), centres, scales, axes, stretches, degrees_of_freedom)


def _root_mean_square(rows: Floats) -> Floats:
    result: Floats = np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1])
    return result


def _standard_deviations(x: Floats, centre: Floats) -> Floats:
    """Each coordinate's, but no less than the least that floats can show about its centre."""
    return np.maximum(_root_mean_square(x), _ROUNDING * np.abs(centre) + 1e-150)


def _made_positive(eigenvalues: Floats) -> Floats:
    """Raise any that rounding has left near or below 0. They must be in ascending order."""
    result: Floats = np.maximum(eigenvalues, _ROUNDING * eigenvalues[-1] + _TINY)
    return result


def _matrix_power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    result: Floats = (vectors * _made_positive(values) ** exponent) @ vectors.T
    return result


def _clipped_and_centred(gradients: Floats) -> Floats:
    """Gradients less their mean. The few steepest are scaled down first, or they alone would set the mass matrix."""
    gradients = np.where(np.abs(gradients) < 1e100, gradients, 0)
    stride = max(gradients.shape[1] // _TYPICAL_SAMPLE, 1)
    sample = np.sort(np.abs(gradients[:, ::stride]), axis=1)
    typical = sample[:, [3 * sample.shape[1] // 4]] + 1e-50
    sizes = _root_mean_square((gradients / typical).T)
    quartile = 3 * len(sizes) // 4
    limit = _MAX_GRADIENT_RATIO * np.partition(sizes, quartile)[quartile] + _TINY
    gradients *= limit / np.maximum(sizes, limit)
    gradients -= gradients.mean(axis=1, keepdims=True)
    return gradients


def _principal_directions(deviations: Floats, count: int, rng: Generator) -> Floats:
    """Columns that span the directions of most variance, by a randomised power iteration."""
    basis: Floats = deviations @ rng.standard_normal((deviations.shape[1], count))
    for _ in range(_POWER_ITERATIONS):
        orthonormal, _ = np.linalg.qr(basis)
        basis = deviations @ (deviations.T @ orthonormal)
    return basis


def _axes_and_stretches(x: Floats, g: Floats) -> tuple[Floats, Floats]:
    """Those of the geometric mean of Cov(x) and the inverse of Cov(g), in the directions where it is not near 1.

    With R for the square root of Cov(x), that mean is R (R Cov(g) R) ** -0.5 R.
    """
    root = _matrix_power(x @ x.T / x.shape[1], 0.5)
    g = root @ g
    ridge = np.eye(len(g)) / _MAX_WIDENING**4
    covariance = root @ _matrix_power(g @ g.T / g.shape[1] + ridge, -0.5) @ root
    variances, axes = np.linalg.eigh(covariance)
    stretches = np.sqrt(_made_positive(variances))
    is_kept = np.abs(np.log(stretches)) > math.log(_MIN_STRETCH)
    return axes.T[is_kept], stretches[is_kept]


def fit_by_gradients(points: Floats, gradients: Floats, rng: Generator) -> Gaussian:
    """The Gaussian that best makes the points, and their gradients, look like a standard normal's.

    It is the geometric mean of the points' covariance and the inverse of the gradients', as in nutpie (Seyboldt,
    Carlson and Carpenter). For a normal posterior that is exact, even if the points are few or have not converged.
    """
    centre = points.mean(axis=1)
    x = points - centre[:, np.newaxis]
    g = _clipped_and_centred(gradients)

    # First fit each coordinate alone. Its scale is sqrt(sd(x) / sd(g)), within the limit on widening.
    deviations = _standard_deviations(x, centre)
    scales = deviations / np.sqrt(np.hypot(deviations * _root_mean_square(g), 1 / _MAX_WIDENING**2))
    x /= scales[:, np.newaxis]
    g *= scales[:, np.newaxis]

    # Then fit the correlations: all of them if that is affordable, or else those within the principal directions.
    dimensions, size = x.shape
    if dimensions <= min(MAX_DENSE_DIMENSIONS, size // _POINTS_PER_DIMENSION):
        return Gaussian(centre, scales, *_axes_and_stretches(x, g))
    rank = _FIRST_RANK
    while True:
        # A basis has 2 * rank columns. Once that is half of the dimensions, all of them cost little more.
        is_full_rank = dimensions <= min(4 * rank, size // _POINTS_PER_DIMENSION)
        if is_full_rank:
            directions = np.eye(dimensions)
        else:
            directions = np.hstack([_principal_directions(x, rank, rng), _principal_directions(g, rank, rng)])
        basis, _ = np.linalg.qr(directions)
        axes, stretches = _axes_and_stretches(basis.T @ x, basis.T @ g)
        if is_full_rank or len(axes) < _SHARE_STRETCHED * rank or _POINTS_PER_RANK * rank > size:
            return Gaussian(centre, scales, axes @ basis.T, stretches)
        rank *= 2


def widest_deviation(gaussian: Gaussian, points: Floats) -> float:
    """The points' largest standard deviation in any direction, in coordinates that make the Gaussian standard."""
    x = points / gaussian.scales[:, np.newaxis]
    x += gaussian.axes.T @ ((1 / gaussian.stretches - 1)[:, np.newaxis] * (gaussian.axes @ x))
    return math.sqrt(np.linalg.eigvalsh(np.atleast_2d(np.cov(x)))[-1])


def _fit_by_moments(points: Floats) -> Gaussian:
    """The Gaussian with the points' mean and covariance. Its axes are in order from the narrowest to the widest."""
    centre = points.mean(axis=1)
    x = points - centre[:, np.newaxis]
    scales = _standard_deviations(x, centre)
    x /= scales[:, np.newaxis]
    variances, axes = np.linalg.eigh(x @ x.T / x.shape[1])
    return Gaussian(centre, scales, axes.T, np.sqrt(np.maximum(variances, _MIN_VARIANCE)))


def _log_volume(gaussian: Gaussian) -> float:
    """Half the log determinant of its covariance. Up to a constant, that is minus its points' mean log likelihood."""
    return float(np.log(gaussian.scales).sum() + np.log(gaussian.stretches).sum())


def _best_split(points: Floats, gaussian: Gaussian, min_size: int) -> NDArray[np.bool_]:
    """Which points are below the threshold, on some line, whose two sides are best fitted by two normals.

    The lines are the coordinates, the two widest axes, the narrowest, and the log distance from the centre. That last
    one separates a narrow mode from a wide one around it.
    """
    size = points.shape[1]
    x = (points - gaussian.centre[:, np.newaxis]) / gaussian.scales[:, np.newaxis]
    whitened = gaussian.axes @ x / gaussian.stretches[:, np.newaxis]
    log_radius = np.log(_root_mean_square(whitened.T) + _TINY)
    log_radius = (log_radius - log_radius.mean()) / (log_radius.std() + _TINY)
    lines = np.vstack([x, whitened[-2:], whitened[:1], log_radius])
    ordered = np.sort(lines, axis=1)

    # A candidate split is the number of points below it.
    evenly_spaced = np.linspace(min_size, size - min_size, _CANDIDATE_SPLITS).astype(int)
    widest_gaps = np.diff(ordered[:, min_size - 1 : size - min_size + 1], axis=1).argmax(axis=1) + min_size
    splits = np.union1d(evenly_spaced, widest_gaps)

    def side_misfit(count: NDArray[np.intp], total: Floats, total_of_squares: Floats) -> Floats:
        """Minus the log likelihood of one side, up to a constant, with its share of the points as its weight."""
        variance = np.maximum(total_of_squares / count - (total / count) ** 2, _MIN_VARIANCE)
        result: Floats = count * (np.log(variance) / 2 - np.log(count))
        return result

    sums, squares = np.cumsum(ordered, axis=1), np.cumsum(ordered**2, axis=1)
    sums_below, squares_below = sums[:, splits - 1], squares[:, splits - 1]
    misfit = side_misfit(splits, sums_below, squares_below)
    misfit += side_misfit(size - splits, sums[:, -1:] - sums_below, squares[:, -1:] - squares_below)
    line, best = np.unravel_index(misfit.argmin(), misfit.shape)
    is_below: NDArray[np.bool_] = lines[line] < ordered[line, splits[best]]
    return is_below


def _split(points: Floats, whole: Cluster) -> list[Cluster] | None:
    """The cluster's two parts, if they fit far better than it by the Bayesian information criterion (BIC)."""
    dimensions, size = points.shape
    members = whole.members
    min_size = _POINTS_PER_DIMENSION * dimensions + 8  # A few more keep a fit stable in one or two dimensions.
    if len(members) <= 2 * min_size:
        return None
    is_below = _best_split(points[:, members], whole.gaussian, min_size)
    sides = [members[is_below], members[~is_below]]
    # A chain that stands still repeats its point, and a few such would look like a sharp mode.
    if min(len(np.unique(points[:, side].sum(axis=0))) for side in sides) < min_size:
        return None
    parts = [Cluster(side, _fit_by_moments(points[:, side])) for side in sides]
    misfit = sum(len(side) * (_log_volume(gaussian) - math.log(len(side) / len(members))) for side, gaussian in parts)
    added_parameters = (dimensions + 1) * (dimensions + 2) / 2  # a weight, a mean and a covariance
    penalty = added_parameters / 2 * math.log(size)
    is_better = misfit + penalty < len(members) * (_log_volume(whole.gaussian) - _MIN_GAIN_PER_POINT)
    return parts if is_better else None


def cluster(points: Floats) -> list[Cluster]:
    """Divide the points in two, and each part again, for as long as that improves the fit."""
    pending = [Cluster(np.arange(points.shape[1]), _fit_by_moments(points))]
    done: list[Cluster] = []
    while pending:
        whole = pending.pop(0)
        has_room = len(pending) + len(done) + 2 <= _MAX_CLUSTERS
        parts = _split(points, whole) if has_room else None
        if parts:
            pending += parts
        else:
            done.append(whole)
    return done


def cluster_shares(clusters: list[Cluster]) -> Floats:
    """The share of the points that each cluster has."""
    sizes = np.array([len(members) for members, _ in clusters])
    shares: Floats = sizes / sizes.sum()
    return shares
