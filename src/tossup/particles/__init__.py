"""Weighted draws, and the estimates that they give."""

from tossup.particles.particles import Particles
from tossup.particles.weights import UnreliableEstimateWarning, Weights

__all__ = ["Particles", "UnreliableEstimateWarning", "Weights"]
