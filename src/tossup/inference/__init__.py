"""Inference for models with no closed form, written as plain functions.

A model function calls `simulate` for each *latent*, which is an unknown, and `observe` for its data. It runs for many
*particles* at once, each of which is one value of all the latents. `infer` runs it once on symbolic arrays, which
record a graph (*tracing*), and compiles the graph and its gradient to *tapes* of instructions for a Cython kernel. If
that fails, it calls the function itself. Either way the samplers see only a `Program`, which gives a log density over
*coordinates*: the latents, mapped to the whole real line.

Two words have a second meaning, which the field also gives them. In the samplers, a *trace* is a chain's draws, and
the *kernel* is the Markov transition.

Start reading at `entry`, which has `infer`.

From a function to a log density:

model          `Model`, whose methods the function calls
runs           what one call of the function records
factors        `Factor`, a distribution as formulas, and the continuous ones
counts         the factors of discrete distributions
vectors        the factors of distributions of vectors and matrices
bounded        the factors of truncated distributions, and of SciPy's that have no formula here
catalogue      finds the factor for a distribution
backends       the two ways to run the function: on NumPy `arrays`, or under `tracing`
stand_ins      lets tracing follow parts of SciPy
labels         follows the labels of pandas data to the latents
interpreter    runs the function in NumPy, in batches of particles
program        `Program`, which gets its log density from the interpreter
recording      reads a traced run, to find what must be compiled
tapes          compiles that, and has `CompiledProgram`
verification   checks the tapes against the function
compiled       `compile_model`, which keeps tapes between fits
unvectorized   models that run one particle at a time

From a log density to draws:

kernel         the Markov kernel: HMC, independence proposals and discrete random walks
adaptation     tunes the kernel's settings
geometry       fits the mass matrix and the proposal's mixture
centring       reparameterises hierarchies
modes          finds the posterior by optimisation
tempering      finds the posterior by sequential Monte Carlo
mcmc           warm-up, and the draws that are kept
evidence       the marginal likelihood, by bridge sampling
diagnostics    warns of a fit that cannot be trusted

From draws to answers:

results        `Inferred` and `Chains`, which `infer` returns
summary        their table, with R-hat and effective sample sizes
replay         runs the function again at a fit's draws
leave_one_out  cross-validation
to_arviz       conversion to ArviZ's groups
"""

from tossup.inference.compiled import CompiledModel, UncompiledModelWarning, compile_model
from tossup.inference.entry import infer
from tossup.inference.leave_one_out import LeaveOneOut
from tossup.inference.model import Model
from tossup.inference.results import Chains, Inferred
from tossup.inference.summary import Summary

__all__ = [
    "Chains",
    "CompiledModel",
    "Inferred",
    "LeaveOneOut",
    "Model",
    "Summary",
    "UncompiledModelWarning",
    "compile_model",
    "infer",
]
