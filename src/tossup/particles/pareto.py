"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, 2024).

The largest weights are fitted with a generalised Pareto distribution. Its shape k says how heavy their tail is: the
weights have a finite variance only below 0.5, and estimates converge too slowly to use above 0.7. Smoothing replaces
those weights with the fit's evenly spaced quantiles, which vary less. Throughout, `top` is the largest log weight.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.sampling import pareto as kernels

if TYPE_CHECKING:
    from tossup._checks import Floats

_LEAST_EXCESS = 1e-300  # A weight that is no further above the cutoff is tied with it. The kernel's fit agrees.


class Tail(NamedTuple):
    """A generalised Pareto fit to the weights above `cutoff`, a log weight."""

    k: float
    scale: float
    cutoff: float


def fit_tail(log_weights: Floats, top: float) -> Tail:
    """Fit the largest weights. k is -inf where too few weights differ to have a tail."""
    largest = kernels.Largest(len(log_weights))
    largest.add(log_weights)
    logs = largest.in_order()
    weights = np.exp(logs - top)
    return Tail(*kernels.fit(weights - weights[0]), float(logs[0]))


def smooth(log_weights: Floats, top: float, fitted: Tail | None = None) -> Floats:
    """Replace the largest weights with the quantiles of their fit, none above the largest."""
    k, scale, cutoff = fitted or fit_tail(log_weights, top)
    smoothed = log_weights.copy()
    if k > -math.inf:
        tail = np.flatnonzero(np.exp(log_weights - top) - np.exp(cutoff - top) > _LEAST_EXCESS)
        tail = tail[np.argsort(log_weights[tail], kind="stable")]
        fractions = (np.arange(len(tail)) + 0.5) / len(tail)
        with np.errstate(over="ignore"):
            excess = scale * np.expm1(-k * np.log1p(-fractions)) / k  # the fit's quantiles
        smoothed[tail] = top + np.minimum(np.log(math.exp(cutoff - top) + excess), 0)
    return smoothed
