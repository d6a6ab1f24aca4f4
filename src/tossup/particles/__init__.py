"""Weighted draws, and the estimates that they give.

weights     `Weights`: the one owner of a set of weights, their diagnostics, and estimates under them
pareto      the fit to their tail, and smoothing
resampling  four ways to turn weights into repeats, on one scan
values      named values, and the quantities that are read from them
particles   `Particles`: those values under those weights
"""

from tossup.particles.particles import Particles
from tossup.particles.weights import UnreliableEstimateWarning, Weights

__all__ = ["Particles", "UnreliableEstimateWarning", "Weights"]
