"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, 2024)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.sampling import pareto as kernels

if TYPE_CHECKING:
    from tossup._checks import Floats


class Tail(NamedTuple):
    """A generalised Pareto fit to the weights above `cutoff`, a log weight."""

    k: float
    scale: float
    cutoff: float


def fit_tail(log_weights: Floats, top: float) -> Tail:
    """k is -inf where too few weights differ to have a tail."""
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
        tail = np.flatnonzero(np.exp(log_weights - top) - np.exp(cutoff - top) > 1e-300)
        tail = tail[np.argsort(log_weights[tail], kind="stable")]
        with np.errstate(over="ignore"):
            excess = scale * np.expm1(-k * np.log1p(-(np.arange(len(tail)) + 0.5) / len(tail))) / k
        smoothed[tail] = top + np.minimum(np.log(math.exp(cutoff - top) + excess), 0)
    return smoothed
