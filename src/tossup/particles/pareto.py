"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, 2024)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.sampling import weights as kernels

if TYPE_CHECKING:
    from tossup._checks import Floats


class Tail(NamedTuple):
    """A generalised Pareto fit to the weights above `cutoff`, a log weight."""

    k: float
    scale: float
    cutoff: float


def _largest(values: Floats, count: int) -> Floats:
    """The `count` largest values in order, found in a workspace a few times that size."""
    workspace = values[: 4 * count].copy()
    read = filled = len(workspace)
    while True:
        workspace[:count] = np.sort(workspace[:filled])[-count:]
        if read == len(values):
            return workspace[:count]
        seen, kept = kernels.collect_above(values[read:], workspace[0], workspace[count:])
        read, filled = read + seen, count + kept


def fit_tail(log_weights: Floats, top: float) -> Tail:
    """Fit by Zhang and Stephens' (2009) method. k is -inf where too few weights differ to have a tail."""
    largest = _largest(log_weights, int(min(len(log_weights) / 5, 3 * math.sqrt(len(log_weights)))) + 1)
    cutoff = float(largest[0])
    excess = np.exp(largest[1:] - top) - math.exp(cutoff - top)
    excess = excess[excess > 1e-300]
    size = len(excess)
    if size < 5 or excess[0] == excess[-1]:
        return Tail(-math.inf, 0.0, cutoff)

    # Average theta = k / scale over a grid of its prior, weighted by the profile likelihood.
    points = 30 + math.isqrt(size)
    quartile = excess[int(size / 4 + 0.5) - 1]
    theta = (np.sqrt(points / (np.arange(points) + 0.5)) - 1) / (3 * quartile) - 1 / excess[-1]
    theta, k = theta[theta != 0], np.empty(np.count_nonzero(theta))
    kernels.mean_log1p(theta, excess, k)
    log_likelihood = size * (np.log(theta / k) - k)
    belief = np.exp(log_likelihood - log_likelihood.max())
    best = belief @ theta / belief.sum()
    shape = float(np.log1p(best * excess).mean())
    return Tail((size * shape + 5) / (size + 10), shape / best, cutoff)  # shrunk towards 1/2 by ten draws


def smooth(log_weights: Floats, top: float) -> Floats:
    """Replace the largest weights with the quantiles of their fit, none above the largest."""
    k, scale, cutoff = fit_tail(log_weights, top)
    smoothed = log_weights.copy()
    if k > -math.inf:
        tail = np.flatnonzero(np.exp(log_weights - top) - math.exp(cutoff - top) > 1e-300)
        tail = tail[np.argsort(log_weights[tail], kind="stable")]
        with np.errstate(over="ignore"):
            excess = scale * np.expm1(-k * np.log1p(-(np.arange(len(tail)) + 0.5) / len(tail))) / k
        smoothed[tail] = top + np.minimum(np.log(math.exp(cutoff - top) + excess), 0)
    return smoothed
