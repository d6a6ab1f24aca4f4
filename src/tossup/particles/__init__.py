"""Weighted draws, and the estimates that they give.

A *particle* is one draw of some named values, with an importance weight. The estimate of a mean is the weighted average
over the particles, so weights need be known only up to a constant.

particles   `Particles`: the values under their weights, as users see them
weights     `Weights`: their sums, their diagnostics, and estimates under them
values      how arrays and their labels are read, from NumPy or ArviZ
pareto      the fit to the largest weights, which tells whether to trust them, and smoothing
resampling  four ways to turn weights into repeats
"""

from tossup.particles.particles import Particles
from tossup.particles.weights import UnreliableEstimateWarning, Weights

__all__ = ["Particles", "UnreliableEstimateWarning", "Weights"]
