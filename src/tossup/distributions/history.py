"""Empirical Bayes for `LiftPrior`: the Student's t that best predicts the true lifts of future experiments.

A t is a mixture of normals with one centre, whose standard deviations are here called *spreads*. Under one of those
normals, a measured lift is normal too, with the variance ``spread**2 + error**2``. So each past experiment is reduced
once to its likelihood under each of `SPREADS`. Its likelihood under any t is then a weighted sum of those, and a whole
grid of t's is tried with one matrix product.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup._checks import Floats

NARROWEST = 1e-4  # No experiment can tell lifts of under 0.01% from none.
WIDEST = 2.0  # A wider spread than this says no more than the weakest conjugate prior does.

SPREADS = np.geomspace(NARROWEST / 5, WIDEST, 60)  # Each is about 20% wider than the last.

# The candidate t's have every pairing of these scales and degrees of freedom.
_SCALES = np.geomspace(NARROWEST, 1, 300)
_DFS = np.array([0.5, 0.7, 1, 1.2, 1.5, 1.8, 2.2, 2.6, 3, 3.5, 4, 5, 6, 8, 12, 20, 30])
_LIFTS = np.geomspace(NARROWEST / 100, 5 * WIDEST, 200)  # the sizes of lift at which two t's are compared

_SIGNIFICANT = 3.84  # This is the 95th percentile of a chi-squared with 1 degree of freedom.
_FARTHEST_CENTRE = 0.6  # The centre may be the log of a ratio, and must still stand for a lift of under 100%.
_ROUNDS = 3  # The scale and the centre are fitted in turn this many times. Each hardly depends on the other.
_EM_STEPS = 20  # for the centre, in each round
_EXPERIMENTS_AT_ONCE = 256  # This bounds the matrix of experiments by candidates, at about 10 MB.
_TINY = 1e-300  # It is added to a likelihood that may have underflowed, to keep its log finite.


def spread_weights(spreads: Floats, scale: ArrayLike, df: ArrayLike) -> Floats:
    """The weights of the normals that make up a t. The `spreads` must be evenly spaced in their logs.

    The weights are the trapezoid rule for the t's mixing density, under which ``(scale / spread)**2`` is Gamma with
    both parameters ``df / 2``. The last one also takes the geometric series of all wider spreads.
    """
    half_df = np.divide(df, 2)
    step = np.log(spreads[1] / spreads[0])
    precisions = np.square(np.divide(scale, spreads))
    weights: Floats = np.exp(half_df * (np.log(precisions) + 1 - precisions))
    weights[..., -1:] /= -np.expm1(-2 * half_df * step)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def normal_likelihoods(lifts: Floats, errors: Floats) -> Floats:
    """The likelihoods of measured lifts about 0, with axes (experiment, spread). Each experiment's largest is 1."""
    logs = _log_densities(lifts, errors[:, np.newaxis] ** 2 + SPREADS**2)
    likelihoods: Floats = np.exp(logs - logs.max(axis=1, keepdims=True))
    return likelihoods


def _candidates(scales: Floats, dfs: Floats) -> tuple[Floats, Floats]:
    """Every pairing of a scale and a df, as two columns."""
    scale, df = np.meshgrid(scales, dfs)
    return scale.reshape(-1, 1), df.reshape(-1, 1)


def three_digits(value: float) -> float:
    """Round a fitted number, so that a prior is short to print and to store."""
    return float(f"{value:.3g}")


def _log_densities(lifts: Floats, variances: Floats) -> Floats:
    return -(lifts[:, np.newaxis] ** 2 / variances + np.log(variances)) / 2


def fit_centre(lifts: Floats, errors: Floats, narrowing: ArrayLike = 1.0) -> float:
    """The likeliest centre of true lifts, if a likelihood-ratio test prefers it to 0; and otherwise 0.

    `narrowing` is each one's true spread as a multiple of a single lift's, which is under 1 for an average of several.
    """
    if not len(lifts):
        return 0.0
    variances = errors[:, np.newaxis] ** 2 + np.square(np.multiply.outer(narrowing, SPREADS))
    candidates = spread_weights(SPREADS, *_candidates(_SCALES[::5], _DFS[::2]))  # A coarse grid is enough here.

    def likeliest(centre: float) -> tuple[Floats, float]:
        """The weights of the likeliest t about it, and its log likelihood."""
        logs = _log_densities(lifts - centre, variances)
        peaks = logs.max(axis=1, keepdims=True)
        totals = np.log(np.exp(logs - peaks) @ candidates.T + _TINY).sum(axis=0)
        return candidates[totals.argmax()], totals.max() + peaks.sum()

    centre = float(np.median(lifts))
    for _ in range(_ROUNDS):
        log_weights = np.log(likeliest(centre)[0] + _TINY)
        for _ in range(_EM_STEPS):  # the EM algorithm, with each lift's spread as the missing datum
            logs = _log_densities(lifts - centre, variances) + log_weights
            responsibilities = np.exp(logs - logs.max(axis=1, keepdims=True))
            precisions = (responsibilities / variances).sum(axis=1) / responsibilities.sum(axis=1)
            centre = np.average(lifts, weights=precisions)
    if 2 * (likeliest(centre)[1] - likeliest(0)[1]) < _SIGNIFICANT:
        return 0.0
    return three_digits(np.clip(centre, -_FARTHEST_CENTRE, _FARTHEST_CENTRE))


def fit_student_t(likelihoods: Floats) -> tuple[float, float]:
    """The scale and df of the t nearest to the posterior predictive. `likelihoods` has axes (experiment, spread).

    The best fit alone would often have a scale of 0 on a short history, and then no later test could find anything.
    """
    scale, df = _candidates(_SCALES, _DFS)
    weights = spread_weights(SPREADS, scale, df)
    log_posterior = np.log(scale[:, 0])  # This is a flat prior on the scale, whose grid is even in its log.
    for block in np.array_split(likelihoods, len(likelihoods) // _EXPERIMENTS_AT_ONCE + 1):
        log_posterior += np.log(block @ weights.T + _TINY).sum(axis=0)
    posterior = np.exp(log_posterior - log_posterior.max())
    standard = _LIFTS / SPREADS[:, np.newaxis]
    masses = weights @ (standard * np.exp(-(standard**2) / 2))  # with axes (candidate, lift)
    predictive = posterior @ masses
    best = np.argmax(np.log(masses + _TINY) @ predictive)  # the least Kullback-Leibler divergence from it
    return three_digits(scale[best, 0]), float(df[best, 0])
