"""Student's t as a mixture of normals, and the centre, scale and tails that best predict past experiments' lifts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup._checks import Floats

NARROWEST, WIDEST = 1e-4, 2.0  # a wider spread than this says no more than the weakest conjugate prior does

SPREADS = np.geomspace(NARROWEST / 5, WIDEST, 60)  # those under which a past experiment's likelihood is needed

_SCALES = np.geomspace(NARROWEST, 1, 300)
_DFS = np.array([0.5, 0.7, 1, 1.2, 1.5, 1.8, 2.2, 2.6, 3, 3.5, 4, 5, 6, 8, 12, 20, 30])
_LIFTS = np.geomspace(NARROWEST / 100, 5 * WIDEST, 200)
_SIGNIFICANT = 3.84  # twice a log likelihood ratio that one more parameter reaches by chance in 5% of histories
_FARTHEST_CENTRE = 0.6  # in either direction, so that it stays a lift of under 100% if it is a logarithm
_ROUNDS, _STEPS = 3, 20  # of finding the scale and the centre in turn, and of reweighting for each centre


def spread_weights(spreads: Floats, scale: ArrayLike, df: ArrayLike) -> Floats:
    """Of normals that make up a t, by the trapezoid rule in their logarithms. The last stands for all wider ones."""
    half, step = np.divide(df, 2), np.log(spreads[1] / spreads[0])
    squares = np.square(np.divide(scale, spreads))
    weights: Floats = np.exp(half * (np.log(squares) + 1 - squares))
    weights[..., -1:] /= -np.expm1(-2 * half * step)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def normal_likelihoods(lifts: Floats, errors: Floats) -> Floats:
    """Of measured lifts about 0, with axes (experiment, spread). Each experiment's largest is 1."""
    logs = _log_densities(lifts, errors[:, np.newaxis] ** 2 + SPREADS**2)
    likelihoods: Floats = np.exp(logs - logs.max(axis=1, keepdims=True))
    return likelihoods


def _log_densities(lifts: Floats, variances: Floats) -> Floats:
    return -(lifts[:, np.newaxis] ** 2 / variances + np.log(variances)) / 2


def fit_centre(lifts: Floats, errors: Floats, narrowing: ArrayLike = 1.0) -> float:
    """The likeliest centre of true lifts, if a likelihood-ratio test prefers it to 0; and otherwise 0.

    `narrowing` is each one's true spread as a multiple of a single lift's, which is under 1 for an average of several.
    """
    if not len(lifts):
        return 0.0
    variances = errors[:, np.newaxis] ** 2 + np.square(np.multiply.outer(narrowing, SPREADS))
    candidates = spread_weights(SPREADS, *(grid.reshape(-1, 1) for grid in np.meshgrid(_SCALES[::5], _DFS[::2])))

    def likeliest(centre: float) -> tuple[Floats, float]:
        """The weights of the likeliest t about it, and its log likelihood."""
        logs = _log_densities(lifts - centre, variances)
        tops = logs.max(axis=1, keepdims=True)
        totals = np.log(np.exp(logs - tops) @ candidates.T + 1e-300).sum(axis=0)
        return candidates[totals.argmax()], totals.max() + tops.sum()

    centre = float(np.median(lifts))
    for _ in range(_ROUNDS):
        log_weights = np.log(likeliest(centre)[0] + 1e-300)
        for _ in range(_STEPS):  # the EM algorithm, with each lift's spread as the missing datum
            logs = _log_densities(lifts - centre, variances) + log_weights
            chances = np.exp(logs - logs.max(axis=1, keepdims=True))
            centre = np.average(lifts, weights=(chances / variances).sum(axis=1) / chances.sum(axis=1))
    if 2 * (likeliest(centre)[1] - likeliest(0)[1]) < _SIGNIFICANT:
        return 0.0
    return float(f"{np.clip(centre, -_FARTHEST_CENTRE, _FARTHEST_CENTRE):.3g}")


def fit_student_t(likelihoods: Floats) -> tuple[float, float]:
    """The scale and degrees of freedom nearest to the posterior predictive, from axes (experiment, spread).

    The best fit alone would often have a scale of 0 on a short history, and then no later test could find anything.
    """
    scale, df = (grid.reshape(-1, 1) for grid in np.meshgrid(_SCALES, _DFS))
    weights = spread_weights(SPREADS, scale, df)
    log_posterior = np.log(scale[:, 0])  # a flat prior on the scale
    for block in np.array_split(likelihoods, len(likelihoods) // 256 + 1):
        log_posterior += np.log(block @ weights.T + 1e-300).sum(axis=0)
    posterior = np.exp(log_posterior - log_posterior.max())
    standard = _LIFTS / SPREADS[:, np.newaxis]
    masses = weights @ (standard * np.exp(-(standard**2) / 2))  # of each t, about each lift
    best = np.argmax(np.log(masses + 1e-300) @ (posterior @ masses))
    return float(f"{scale[best, 0]:.3g}"), float(df[best, 0])
