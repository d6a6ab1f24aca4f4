"""Student's t as a mixture of normals, and the one that best predicts past experiments' lifts."""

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


def spread_weights(spreads: Floats, scale: ArrayLike, df: ArrayLike) -> Floats:
    """Of normals that make up a t, by the trapezoid rule in their logarithms. The last stands for all wider ones."""
    half, step = np.divide(df, 2), np.log(spreads[1] / spreads[0])
    squares = np.square(np.divide(scale, spreads))
    weights: Floats = np.exp(half * (np.log(squares) + 1 - squares))
    weights[..., -1:] /= -np.expm1(-2 * half * step)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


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
