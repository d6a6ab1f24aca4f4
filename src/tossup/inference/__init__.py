"""Inference for models with no closed form, written as plain functions.

factors    a distribution as a model sees it: draws, and log densities summed along each row
support    maps between a variable's support and the real line
model      `Model`, which runs the user's function once for all particles
moves      Metropolis moves for a population of particles
smc, mcmc  the two methods built on those moves; `chains` holds the result of the second
infer      the one entry
"""

from tossup.inference.chains import Chains
from tossup.inference.infer import infer
from tossup.inference.model import Model

__all__ = ["Chains", "Model", "infer"]
