"""Inference for models with no closed form, written as plain functions.

From a function to a log density:

factors, counts    distributions as formulas; `catalogue` finds the one for what a model is given
model              `Model`, which the function calls; `backends` run it on `arrays`, or under `tracing`
program, compiled  its log density, gradient and values, from the function itself or from tapes

From a log density to draws:

moves              the kernel's Markov moves, tuned by `geometry` and `centring`
smc                tempering, which finds the posterior; `modes` looks for what it missed
mcmc               warm-up, and the draws that are kept; `evidence` bridges from those
infer, results     the one entry, and what it gives
"""

from tossup.inference.infer import infer
from tossup.inference.model import Model
from tossup.inference.results import Chains, Inferred

__all__ = ["Chains", "Inferred", "Model", "infer"]
